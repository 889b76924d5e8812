"""Short episodes that detect the errors in a user's slot which no single slot reveals."""

from typing import Any, NamedTuple

import numpy as np

from raenv.compiler.compiling import is_builtin
from raenv.compiler.kernels import Kernel
from raenv.core.lookup import make_task
from raenv.core.system import System
from raenv.engine.base_simulator import BaseSimulator
from raenv.engine.terminals import with_terminals
from raenv.utils.caching import Arrays, compute_digest, load_or_compute_arrays
from raenv.utils.errors import UsageError

# Uncompiled code is about 1,000 times slower, so these episodes are short and have few UEs.
_SLOT_COUNT, _FIRST_USE_SLOT_COUNT, _MAX_ARRIVALS, _MAX_RESOURCE_SLOTS = 60, 15, 12, 20_000
_MIN_ADMITTED = 10
_CHECKED: set[str] = set()


class _Trajectory(NamedTuple):
    steps: list[tuple[int, np.ndarray]]  # the slot, and the observations with the reward last
    metrics: dict[str, Any]


class _Probe(BaseSimulator):
    """A simulator that runs one short episode under random actions."""

    def __init__(self, task: System, slot_count: int, **options: Any) -> None:
        super().__init__(task, 1, without_bursts=bool(task.traffic.burst_slots), **options)
        slot_count = min(slot_count, _MAX_RESOURCE_SLOTS // task.resources)
        self.batch.config["episode_slots"] = max(slot_count, 1)
        self.set_max_arrivals(_MAX_ARRIVALS)
        self.has_nonzero_credit = False

    def _read_reward_log(self) -> np.ndarray:
        rows = super()._read_reward_log()
        (silent,) = (~rows["is_real"]).nonzero()
        real = rows["reward"][rows["is_real"]][silent - np.arange(len(silent))]
        self.has_nonzero_credit |= bool((real != rows["reward"][silent]).any())
        return rows

    def run_episode(self) -> _Trajectory:
        rng, steps = np.random.default_rng(0), []
        self.seed([0])
        self.restart([0])
        while not self.batch.ended.any():
            self._draw_actions(rng)
            self.act()
            values = np.append(self.get_observations(), self.rewards)
            steps.append((int(self.batch.states["slot"][0]), values))
        return _Trajectory(steps, self.counts.compute_metrics(0))

    def _draw_actions(self, rng: np.random.Generator) -> None:
        if self.batch.station:
            actions = self.task.host.actions
            policy_actions = actions.from_units(rng.random((1, actions.slot_values)))
            self.set_station_actions(actions.from_policy(policy_actions))
        if self.batch.ue:
            choice_count = self.task.actions.slot_values + 1
            self.actions[:] = 1 / choice_count if self.by_slot else rng.integers(choice_count)


def _describe_difference(task: System, first: _Trajectory, second: _Trajectory) -> str:
    """Describe the first difference between two trajectories, or return "" if there is none."""
    names = list(task.bounds)
    for (slot, actual), (_, expected) in zip(first.steps, second.steps, strict=False):
        if actual.shape != expected.shape:
            return f"the UEs that decide in slot {slot}"
        for index in np.flatnonzero(~np.isclose(actual, expected, 1e-4, 1e-6))[:1]:
            name = "the reward" if index == len(actual) - 1 else names[index % len(names)]
            return f"{name} in slot {slot}, {actual[index]:g} against {expected[index]:g}"
    for name, value in first.metrics.items():
        if not np.isclose(value, other := second.metrics.get(name, np.nan), 1e-4, 1e-6):
            return f"the metric {name}, {value:g} against {other:g}"
    return ""


def _check_slot(task: System, slot_count: int, by_slot: bool) -> None:
    probe = _Probe(task, slot_count, by_slot=by_slot)
    trajectory, counts = probe.run_episode(), probe.counts.count_requests(0)
    total = sum(counts[name] for name in ("admitted", "gave_up", "blocked", "waiting"))
    if total != counts["arrived"]:
        raise UsageError(
            f"{task.id} does not conserve its UEs: {counts}. A stage may have written to a field "
            "that raenv updates, such as a UE's status or one of these counters."
        )
    if diff := _describe_difference(task, trajectory, probe.run_episode()):
        raise UsageError(
            f"On {task.id} a seed does not repeat its episode: it differs in {diff}. Reset what "
            "is in `env.arrays` in start_episode, and draw only from the environment's streams."
        )
    python_probe = _Probe(task, slot_count, by_slot=by_slot, as_python=True)
    if diff := _describe_difference(task, trajectory, python_probe.run_episode()):
        raise UsageError(
            f"{task.id} runs differently when compiled and as Python: in {diff}. "
            "Look for an integer overflow, or an array that is read before it is filled."
        )


def _check_credit(task: System, slot_count: int) -> None:
    reference, probe = (
        _Probe(
            with_terminals(task),
            slot_count,
            by_slot=True,
            assigns_idle_terminals=True,
            credit=credit,
        )
        for credit in ("contention", "difference")
    )
    if diff := _describe_difference(task, reference.run_episode(), probe.run_episode()):
        raise UsageError(
            f"On {task.id} the difference credit changes the episode: in {diff}. It calls resolve "
            "again, so that may change only its attempts, their UEs, resource and pool, env.state "
            "and env.counters. Move the rest to the stage `end`."
        )
    if not probe.has_nonzero_credit and probe.counts.count_requests(0)["admitted"] >= _MIN_ADMITTED:
        raise UsageError(
            f"On {task.id} every difference credit is 0, so nothing could be learned from it: "
            "resolve does not read `action`. Read it there, or pass credit='team'."
        )


def check_on_first_use(task: System, kernel: Kernel, by_slot: bool, has_credit: bool) -> None:
    """Check `kernel` if it contains a user's code and has no cached result."""
    callback_keys = [callback.key for callback in task.user_parts.values()]
    if not kernel.key or (not callback_keys and all(is_builtin(step) for _, step in kernel.steps)):
        return

    def run_checks() -> Arrays:
        if has_credit:
            _check_credit(task, _SLOT_COUNT)
        _check_slot(task, _FIRST_USE_SLOT_COUNT, by_slot)
        return {"passed": np.ones(1)}

    if (key := compute_digest(kernel.key, callback_keys, has_credit)) not in _CHECKED:
        load_or_compute_arrays("checked", key, run_checks)
        _CHECKED.add(key)


def check(env_id: str, **settings: object) -> list[str]:
    """Run short episodes, and raise a `UsageError` at the first error in the slot's code.

    Args:
        env_id: an environment id, such as that of a user-defined system.
        settings: the environment's settings, including any callbacks.

    Returns:
        A description of each check that passed.
    """
    task = make_task(env_id, settings)
    _check_slot(task, _SLOT_COUNT, by_slot=True)
    passed = [
        "indices, waits and observations are in range",
        "UEs are conserved",
        "a seed repeats",
        "compiled code gives what Python gives",
    ]
    if "ue" in task.decider_tasks:
        _check_credit(task, _SLOT_COUNT)
        passed += ["the difference credit leaves the episode as it is, and is not always zero"]
    return passed
