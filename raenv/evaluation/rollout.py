"""Rollouts of one policy on a batch of environments."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from raenv.engine.simulator import Simulator, group_by_terminal
from raenv.policies.policy import Context, Policy
from raenv.utils.progress import ProgressLog

_STEPS_PER_REPORT = 32_768


def run_rollout(
    policy: Policy,
    env_seeds: Sequence[int],
    measured: range,
    log: bool = False,
    lead_in: int = 0,
    checkpoints: Sequence[int] = (),
) -> Simulator:
    """Run until each environment has been measured.

    `lead_in` slots run before slot 0, and `log` keeps each finished UE. The counts are
    copied at the start of each slot in `checkpoints`.
    """
    simulator = make_policy_simulator(
        policy, env_seeds, measured, log=log, lead_in=lead_in, checkpoints=checkpoints
    )
    simulator.restart(range(simulator.size))
    first_slot, slots = min(simulator.first_slots), simulator.batch.states["slot"]
    total = min(simulator.measured.stop, policy.task.traffic.slots) - first_slot
    progress, last_slot = ProgressLog(total), first_slot
    for step in iter_steps(policy, simulator, env_seeds):
        if step % _STEPS_PER_REPORT == 0:
            progress.advance((slot := int(slots.min())) - last_slot)
            last_slot = slot
    return simulator


def make_policy_simulator(
    policy: Policy, env_seeds: Sequence[int], measured: range, **options: Any
) -> Simulator:
    """Create a seeded simulator for the task of `policy`. The caller must restart it."""
    simulator = Simulator(
        policy.task,
        len(env_seeds),
        by_slot=True,
        measured=measured,
        truth=policy.oracle,
        assigns_idle_terminals=policy.uses_default_terminals,
        **options,
    )
    simulator.seed(env_seeds)
    return simulator


def iter_steps(policy: Policy, simulator: Simulator, env_seeds: Sequence[int]) -> Iterator[int]:
    """Step `simulator` with `policy` until all environments end, and yield the step count."""
    apply_policy = _apply_terminal_policy if policy.per_terminal else _apply_decider_policy
    get_env_indices = simulator.get_row_env_indices if simulator.by_slot else None
    if policy.per_terminal:
        get_env_indices = np.arange(simulator.size).repeat(policy.task.settings.terminal_count).copy
    context = _make_context(env_seeds, 1, get_env_indices)
    station_context = _make_context(env_seeds, 2)
    if policy.per_terminal:
        context.episode_start = context.episode_start.repeat(policy.task.settings.terminal_count)
    no_episode_start = np.zeros_like(context.episode_start)
    with policy.running(env_seeds[0]):
        while True:
            apply_policy(policy, simulator, context)
            if policy.station:
                _apply_station_policy(policy.station, simulator, station_context)
            context.episode_start = no_episode_start
            context.step += 1
            if simulator.act():
                ended = simulator.batch.ended.any(axis=0)
                if ended.all():
                    return
                simulator.pause(ended)
            yield context.step


def _make_context(
    env_seeds: Sequence[int], stream: int, get_env_indices: Callable[[], np.ndarray] | None = None
) -> Context:
    generators = [np.random.default_rng([seed, stream]) for seed in env_seeds]
    context = Context(generators, get_env_indices)
    context.episode_start = np.ones(len(env_seeds), bool)
    return context


def _apply_decider_policy(policy: Policy, simulator: Simulator, context: Context) -> None:
    if simulator.rows:
        if policy.oracle:
            context.truths = simulator.get_truths()
        outputs = policy.decide(simulator.get_observations(), context)
        simulator.set_actions(policy.task.actions.from_policy(outputs))


def _apply_terminal_policy(policy: Policy, simulator: Simulator, context: Context) -> None:
    """Query `policy` for all terminals, so that its state evolves as in the multi-agent API."""
    if policy.oracle:
        context.truths = np.concatenate(group_by_terminal(simulator, simulator.get_truths(), 0))
    observations = group_by_terminal(simulator, simulator.get_observations())
    outputs = np.asarray(policy.decide(observations.reshape(-1, observations.shape[-1]), context))
    decider_outputs = outputs[simulator.get_row_terminals()]
    simulator.set_actions(policy.task.actions.from_policy(decider_outputs))


def _apply_station_policy(policy: Policy, simulator: Simulator, context: Context) -> None:
    if simulator.is_station_due():
        context.truths = simulator.get_station_truths()
        outputs = policy.decide(simulator.get_station_observations(), context)
        simulator.set_station_actions(policy.task.actions.from_policy(outputs))
        context.episode_start = np.zeros(simulator.size, bool)
        context.step += 1
