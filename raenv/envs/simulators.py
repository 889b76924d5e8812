"""The simulators of a view's environments, each of which can change settings at a reset."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raenv.core.metrics import Totals
from raenv.core.setting_values import format_settings
from raenv.core.system import System
from raenv.engine.base_simulator import MAX_ENVIRONMENTS
from raenv.engine.simulator import Simulator
from raenv.utils.errors import UsageError, validate_integer

_GET_OBSERVATIONS = operator.methodcaller("get_observations")


def _describe_interface(task: System) -> object:
    sides = [(side.bounds, side.actions.sizes, side.actions.shape) for side in (task, task.host)]
    return sides, task.class_names, len(task.constraints)


class Placement(NamedTuple):
    """The simulator that runs an environment, and the environment's row in it."""

    simulator: Simulator
    row: int


class Simulators:
    """A batch of environments, grouped into one simulator for each set of settings.

    Args:
        fixed_settings: settings that cannot change, in addition to those that define the spaces.
        isolate_envs: whether each environment gets a separate simulator.
        simulator_class, options: the class of each simulator, and its keyword arguments.
    """

    def __init__(
        self,
        task: System,
        num_envs: int,
        fixed_settings: Sequence[str] = (),
        isolate_envs: bool = False,
        simulator_class: Callable[..., Simulator] = Simulator,
        **options: Any,
    ) -> None:
        self._make_simulator = functools.partial(simulator_class, **options)
        self.num_envs = validate_integer(
            "The number of environments", num_envs, 1, MAX_ENVIRONMENTS
        )
        self._fixed_settings, self._isolate_envs = fixed_settings, isolate_envs
        self.placements = self._make_placements(task, self.num_envs)
        self._next_placements: dict[int, Placement] = {}
        self._retired_totals: list[Totals] = []
        self._groups: dict[Simulator, tuple[np.ndarray, np.ndarray]] = {}
        self._update_groups()

    def _make_placements(self, task: System, count: int) -> list[Placement]:
        if self._isolate_envs:
            return [Placement(self._make_simulator(task, 1), 0) for _ in range(count)]
        simulator = self._make_simulator(task, count)
        return [Placement(simulator, row) for row in range(count)]

    def _update_groups(self) -> None:
        members: dict[Simulator, list[tuple[int, int]]] = {}
        for env_index, (simulator, row) in enumerate(self.placements):
            members.setdefault(simulator, []).append((env_index, row))
        pending_simulators = {placement.simulator for placement in self._next_placements.values()}
        groups = {simulator: tuple(np.transpose(pairs)) for simulator, pairs in members.items()}
        for simulator in self._groups.keys() - members.keys():
            if simulator in pending_simulators:
                groups[simulator] = (np.zeros(0, int), np.zeros(0, int))
            else:
                self._retired_totals = [
                    functools.reduce(
                        Totals.add_totals, self._retired_totals, simulator.counts.get_totals()
                    )
                ]
        self._groups = groups  # type: ignore[assignment]
        # The fast path, for a batch in which one simulator runs all environments.
        self._single_simulator = self.placements[0].simulator if len(members) == 1 else None

    def get_next_task(self, env_index: int) -> System:
        """Return the task of the next episode of environment `env_index`."""
        return self._next_placements.get(env_index, self.placements[env_index]).simulator.task

    def change_settings(self, changes: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
        """Apply `(env_index, settings)` changes at the next reset: all, or none if one fails."""
        groups: dict[tuple[System, int], tuple[Mapping[str, Any], list[int]]] = {}
        for env_index, settings in changes:
            if settings:
                key = self.get_next_task(env_index), id(settings)
                groups.setdefault(key, (settings, []))[1].append(env_index)
        placements: dict[int, Placement] = {}
        for (old_task, _), (settings, env_indices) in groups.items():
            new_task = old_task.with_settings(**settings)
            names = [*self._fixed_settings, *old_task.host.interface_settings]
            if _describe_interface(new_task) != _describe_interface(old_task) or any(
                getattr(new_task.settings, name) != getattr(old_task.settings, name)
                for name in names
            ):
                raise UsageError(
                    f"{format_settings(settings)} would change the observation, the action or the "
                    "agents, or the number of constraints. Make a new environment for it."
                )
            placements |= zip(
                sorted(env_indices), self._make_placements(new_task, len(env_indices)), strict=True
            )
        self._next_placements |= placements

    def get_generator(self, env_index: int) -> np.random.Generator:
        """Return the generator from which environment `env_index` draws its episodes' seeds."""
        simulator, row = self.placements[env_index]
        simulator.seed_generators[row] = generator = np.random.default_rng(
            simulator.seed_generators[row]
        )
        return generator

    def seed(self, seeds: Sequence[int | np.random.Generator | None]) -> None:
        """Set each environment's seed or generator. An entry of None changes nothing."""
        for (simulator, row), seed in zip(self.placements, seeds, strict=True):
            if seed is not None:
                simulator.seed_generators[row] = np.random.default_rng(seed)

    def restart_envs(self, env_indices: list[int]) -> None:
        moved_indices = [index for index in env_indices if index in self._next_placements]
        for env_index in moved_indices:
            source, target = self.placements[env_index], self._next_placements.pop(env_index)
            source.simulator.pause(source.row)
            target.simulator.seed_generators[target.row] = source.simulator.seed_generators[
                source.row
            ]
            self.placements[env_index] = target
        if moved_indices:
            self._update_groups()
        for simulator, rows in self._group_rows(env_indices).items():
            simulator.restart(rows)

    def pause_envs(self, env_indices: list[int]) -> None:
        for simulator, rows in self._group_rows(env_indices).items():
            simulator.pause(rows)

    def _group_rows(self, env_indices: list[int]) -> dict[Simulator, list[int]]:
        rows: dict[Simulator, list[int]] = {}
        for env_index in env_indices:
            simulator, row = self.placements[env_index]
            rows.setdefault(simulator, []).append(row)
        return rows

    def step(self, actions: np.ndarray) -> bool:
        """Step with one row of `actions` for each environment. Return whether any has ended."""
        if self._single_simulator is not None:
            return bool(self._single_simulator.step(actions))
        for simulator, (env_indices, rows) in self._groups.items():
            simulator.validate_actions(actions[env_indices], rows)
        has_ended = False
        for simulator, (env_indices, rows) in self._groups.items():
            has_ended |= bool(simulator.step(actions[env_indices], rows))
        return has_ended

    def gather_rows(self, get_rows: Callable[[Simulator], np.ndarray]) -> np.ndarray:
        """Return one row for each environment, where `get_rows` returns a simulator's rows."""
        if self._single_simulator is not None:
            return get_rows(self._single_simulator)
        groups = [
            (env_indices, get_rows(simulator)[rows])
            for simulator, (env_indices, rows) in self._groups.items()
        ]
        values = np.empty((self.num_envs, *groups[0][1].shape[1:]), groups[0][1].dtype)
        for env_indices, group_values in groups:
            values[env_indices] = group_values
        return values

    def get_observations(self) -> np.ndarray:
        return self.gather_rows(_GET_OBSERVATIONS)

    def get_outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the last step's rewards and outcomes. The next step overwrites both."""
        if self._single_simulator is not None:
            return self._single_simulator.rewards, self._single_simulator.outcomes
        rewards = self.gather_rows(lambda simulator: simulator.rewards)
        return rewards, self.gather_rows(lambda simulator: simulator.outcomes)

    def pop_costs(self) -> np.ndarray:
        """Return the last step's costs, as (environments, constraints). Call it once per step."""
        return self.gather_rows(lambda simulator: simulator.counts.pop_costs())

    def sum_totals(self) -> Totals:
        active_totals = [simulator.counts.get_totals() for simulator in self._groups]
        return functools.reduce(Totals.add_totals, active_totals + self._retired_totals)
