"""The single Gymnasium environment."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.step_counter import add_steps
from raenv.envs.training_metadata import record_training
from raenv.envs.view import METADATA, View, validate_actions
from raenv.envs.wrapper_chain import AnyEnv, find_callers
from raenv.parallel import pickling

_INTEGER_TYPES = (int, np.int64)
_MAX_CACHED_LEVELS = 1024


def _run_query(env: AnyEnv, query: Callable[[AnyEnv], bytes]) -> bytes:
    """Run a query of `workers.query_worker` on `env`."""
    return query(env)


class RandomAccessEnv(View, gymnasium.Env[np.ndarray, Any]):
    """One environment of `env_id`, with `settings`. `help(env)` shows what the id means."""

    metadata = METADATA

    def __init__(self, env_id: str, render_mode: str | None = None, **settings: object) -> None:
        self._init_from_id(env_id, 1, render_mode, settings)
        self.observation_space = make_observation_space(self.task)
        self.action_space = make_action_space(self.task)
        self._action_shape = self.task.actions.shape
        # A cache of `for_slot` for each value of a scalar discrete action.
        actions, self._slot_values = self.task.actions, {}
        if actions.shape == () and actions.sizes:
            levels = np.arange(min(actions.sizes[0], _MAX_CACHED_LEVELS))
            self._slot_values = dict(enumerate(actions.for_slot(levels).ravel().tolist()))
        self._is_episode_over = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. `options` are settings for this and all later episodes."""
        callers = self._apply_reset_settings(options)
        # Minari needs the same keys in every info, so it cannot take an episode's metrics.
        self._reports_metrics = not any(
            getattr(wrapper, "_record_infos", False) for wrapper in callers.wrappers
        )
        super().reset(seed=seed)
        self.simulators.seed([self.np_random])
        self._restart_envs([0])
        record_training(callers.model, self, [0])
        self._is_episode_over = False
        return self.simulator.get_observations()[0], self._make_reset_info()

    def set_wrapper_attr(self, name: str, value: object, *, force: bool = True) -> bool:
        """Set an attribute, or a setting from the next reset on. Any other name is an error."""
        if self._is_setting(name):
            self.change_settings({name: value})
            return True
        if not hasattr(self, name) and not name.startswith("_"):
            self.task.settings_class.check_names([name])
        setattr(self, name, value)
        return True

    def get_wrapper_attr(self, name: str) -> Any:
        """Return an attribute, or a setting's value for the next episode."""
        if name == "run_wrapped_query":  # every wrapper forwarded the lookup, so is on the stack
            return functools.partial(_run_query, [self, *find_callers(self).wrappers][-1])
        return self.next_setting(name) if self._is_setting(name) else getattr(self, name)

    def has_wrapper_attr(self, name: str) -> bool:
        try:
            self.get_wrapper_attr(name)
        except AttributeError:
            return False
        return True

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        simulator = self.simulator
        if not self._has_reset:
            self._require_reset()
        if type(action) in _INTEGER_TYPES and action in self._slot_values:
            simulator.actions[0, 0] = self._slot_values[action]
        else:
            action = validate_actions(action, self._action_shape)
            simulator.actions[:] = self.task.actions.for_slot(action)
        has_ended = simulator.act()
        add_steps(1)
        outcomes = simulator.outcomes
        info = {name: outcomes.item(column) for name, column in self._reward_columns}
        if self.task.constraints:
            info["cost"] = simulator.counts.pop_costs()[0]
        terminated = truncated = False
        if has_ended or self._is_episode_over:
            self._is_episode_over = True
            terminated, truncated = simulator.batch.ended[:, 0].tolist()
            if self._reports_metrics:
                info["metrics"] = self.metrics()
        if self.render_mode == "human":
            self.render()
        reward = simulator.rewards.item(0)
        return simulator.get_observations()[0], reward, terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        return super().action_masks()[0]

    def serialize_task(self) -> bytes:
        """Return the task for another process. Plain pickle cannot serialize its hooks."""
        return pickling.dumps(self.task)

    def render(self) -> Any:
        return self._render_env()

    def close(self) -> None:
        self._close_renderers()
