"""The base class of all environments: settings, metrics and rendering."""

import pkgutil
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from raenv.core.device_classes import DOTTED_PREFIX
from raenv.core.lookup import make_task
from raenv.core.metrics import Totals
from raenv.core.settings import BaseSettings
from raenv.core.system import System, format_help
from raenv.envs.simulators import Simulators
from raenv.envs.step_counter import attach_to_parent_counter
from raenv.envs.wrapper_chain import AnyEnv, Callers, find_callers, get_declared_attributes
from raenv.utils.errors import UsageError, make_lookup_error

RENDER_MODES = ["rgb_array", "human", "ansi"]
METADATA: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 10}


# The options that PettingZoo's tests, Minari and Gymnasium's batches pass to `reset`.
_LIBRARY_OPTIONS = ("options", "minari_autoseed", "reset_mask")


class ResetNeeded(UsageError, gymnasium.error.ResetNeeded):
    """A `UsageError` that is also Gymnasium's `ResetNeeded`."""


class NoSuchSetting(UsageError, AttributeError):
    """A `UsageError` that is also an `AttributeError`, so that `hasattr` works."""


def extract_settings(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the settings among the `options` of a reset."""
    if not isinstance(options or {}, Mapping):
        raise UsageError(f"options={options!r} must be a dict of settings.")
    return {name: value for name, value in (options or {}).items() if name not in _LIBRARY_OPTIONS}


def validate_actions(actions: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return `actions` as an array, or raise unless they are numbers of shape `shape`."""
    values = np.asarray(actions)
    if values.shape != shape or values.dtype.kind not in "biuf":
        raise UsageError(
            f"The action must be numbers of shape {shape}, not {values.dtype} of shape "
            f"{values.shape}."
        )
    return values


def _get_class_setting(settings: BaseSettings, name: str) -> Any:
    """Return the value of `ue_classes.CLASS.KEY`, which the class sets or inherits."""
    class_name, _, key = name.removeprefix(DOTTED_PREFIX).partition(".")
    if class_name not in settings.ue_classes:
        raise NoSuchSetting(str(make_lookup_error("class", class_name, settings.ue_classes)))
    (ue_class,) = (member for member in settings.classes if member.name == class_name)
    values = {class_key: getattr(ue_class.settings, class_key) for class_key in settings.class_keys}
    values["weight"] = ue_class.weight
    if settings.resource_setting:
        values[settings.resource_setting] = ue_class.reserve
    if key not in values:
        raise NoSuchSetting(str(make_lookup_error("key of a class", key, values)))
    return values[key]


class TaskAttributes:
    """The attributes that an environment derives from its `task`, for users' wrappers."""

    task: System

    @property
    def settings(self) -> Any:
        return self.task.settings

    @property
    def observation_names(self) -> list[str]:
        return list(self.task.bounds)

    def encode_action(self, **values: ArrayLike | Mapping[str, ArrayLike]) -> np.ndarray:
        """Return the station's action for the physical `values`, such as `probability=`."""
        return self.task.host.actions.encode(values)

    def decode_action(self, action: ArrayLike) -> dict[str, np.ndarray]:
        """Return the physical values of the station's `action`, as keywords of `encode_action`.

        For a batch of actions, each array has a row for each action.
        """
        return self.task.host.actions.decode(np.asarray(action))


class View(TaskAttributes):
    """An environment's settings, metrics and rendering, for any library's interface.

    Settings are attributes too, unless the class defines the name. An assignment to one takes
    effect at the next reset.
    """

    # Whether each UE has a separate row or agent name, so that its policy may be stateful.
    per_terminal = False
    # Whether `render` gives a frame of each environment, and not only of the first.
    _renders_every_env = False
    _setting_attributes: frozenset[str] = frozenset()

    def _init_from_id(
        self, env_id: str, env_count: int, render_mode: str | None, overrides: dict[str, Any]
    ) -> None:
        self._init_from_task(make_task(env_id, overrides), env_count, render_mode)

    def _init_from_task(
        self, task: System, env_count: int, render_mode: str | None, **options: Any
    ) -> None:
        if render_mode not in (None, *RENDER_MODES):
            raise make_lookup_error("render_mode", render_mode, RENDER_MODES)
        self.render_mode = render_mode
        # A simulator records render data only for its first environment.
        isolate_envs = self._renders_every_env and render_mode in ("rgb_array", "ansi")
        self.simulators = Simulators(
            task,
            env_count,
            isolate_envs=isolate_envs,
            is_rendering=render_mode is not None,
            **options,
        )
        self._renderers: dict[int, Any] = {}
        self.task = task
        self.simulator = self.simulators.placements[0].simulator
        self._reward_columns = [
            (name, task.outcome_names.index(name)) for name in task.reward_parts
        ]
        self._setting_names = frozenset(task.settings_class.model_fields)
        self._has_reset = False
        self.__doc__ = format_help(type(task))
        self._setting_attributes = self._setting_names - get_declared_attributes(type(self))

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            if name in self._setting_attributes or name.startswith(DOTTED_PREFIX):
                return self.next_setting(name)
            return object.__getattribute__(self, name)

        def __setattr__(self, name: str, value: object) -> None:
            if name in self._setting_attributes or name.startswith(DOTTED_PREFIX):
                self.change_settings({name: value})
            else:
                object.__setattr__(self, name, value)

    def next_setting(self, name: str, index: int = 0) -> Any:
        """Return the value of the setting `name` in environment `index`'s next episode."""
        settings = self.simulators.get_next_task(index).settings
        if name.startswith(DOTTED_PREFIX):
            return _get_class_setting(settings, name)
        return getattr(settings, name)

    def _is_setting(self, name: str) -> bool:
        return name in self._setting_names or name.startswith(DOTTED_PREFIX)

    def change_settings(
        self, settings: Mapping[str, Any], indices: Iterable[int] | None = None
    ) -> None:
        """Use `settings` from the next reset on, in the environments at `indices`, or in all."""
        env_indices = range(self.simulators.num_envs) if indices is None else indices
        self.simulators.change_settings((env_index, settings) for env_index in env_indices)

    def _apply_reset_settings(
        self, options: Mapping[str, Any] | None, indices: Iterable[int] | None = None
    ) -> Callers:
        """Apply the settings that were assigned on wrappers, and then those in `options`."""
        callers = find_callers(self)
        for wrapper in callers.wrappers:
            self.change_settings(self._pop_wrapper_settings(wrapper))
        self.change_settings(extract_settings(options), indices)
        return callers

    def _pop_wrapper_settings(self, wrapper: AnyEnv) -> dict[str, Any]:
        """Remove and return the settings that SB3's `set_attr` assigned on `wrapper`."""
        attributes: dict[str, Any] = wrapper.__dict__
        names = [name for name in attributes if self._is_setting(name)]
        return {
            name: attributes.pop(name)
            for name in names
            if name not in get_declared_attributes(type(wrapper))
        }

    def _restart_envs(self, env_indices: list[int]) -> None:
        attach_to_parent_counter()
        self.simulators.restart_envs(env_indices)
        self._has_reset = True
        self.simulator = self.simulators.placements[0].simulator
        self.task = self.simulator.task

    def _make_reset_info(self) -> dict[str, Any]:
        """Return the info of `reset`, which has the keys of a step's info."""
        info: dict[str, Any] = dict.fromkeys(self.task.reward_parts, 0.0)
        if constraints := self.task.constraints:
            info["cost"] = np.zeros(len(constraints))
        return info

    def metrics(self, index: int = 0) -> dict[str, Any]:
        """Return the metrics of the current episode of environment `index`."""
        simulator, row = self.simulators.placements[index]
        return simulator.counts.compute_metrics(row)

    def counts(self, index: int = 0) -> dict[str, int]:
        """Return the current episode's request counts by status, in environment `index`."""
        simulator, row = self.simulators.placements[index]
        return simulator.counts.count_requests(row)

    def totals(self) -> Totals:
        """Return the sums from which the metrics are computed, over all episodes so far."""
        return self.simulators.sum_totals()

    def truths(self) -> np.ndarray:
        """Return the true state for the latest observations, for oracles."""
        return self.simulators.gather_rows(lambda simulator: simulator.get_truths())

    def action_masks(self) -> Any:
        """Return whether each discrete action is available, for the latest observations.

        Only an empty choice of satellite is not. The last axis runs over the actions.
        """
        self._require_reset()
        return self.task.actions.compute_masks(self.simulators.get_observations())

    def _require_reset(self) -> None:
        if not self._has_reset:
            raise ResetNeeded("Call reset() before step() or render().")

    def _render_env(self, env_index: int = 0) -> Any:
        """Render the last completed slot of environment `env_index`."""
        if self.render_mode is None:
            raise UsageError(
                f"Cannot render with render_mode=None; expected one of {RENDER_MODES}."
            )
        self._require_reset()
        simulator = self.simulators.placements[env_index].simulator
        renderer = self._renderers.get(env_index)
        if renderer is None or renderer.task is not simulator.task:
            if renderer:
                renderer.close()
            renderer = pkgutil.resolve_name(simulator.task.renderer_path)(simulator.task)
            self._renderers[env_index] = renderer
        renderer.traffic_seed = simulator.traffic_seeds[0]
        return renderer.render(simulator.batch, self.render_mode)

    def _close_renderers(self) -> None:
        while self._renderers:
            self._renderers.popitem()[1].close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_renderers": {}}
