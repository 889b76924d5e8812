"""Environments that run beside a training, and measure the policy that is being trained."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.policies.policy import Policy

_MAX_STAGGER_STEPS = 20_000


class ProbeStep(NamedTuple):
    rewards: np.ndarray  # (environments,), summed over the UEs
    costs: np.ndarray  # (environments, constraints)
    outcomes: np.ndarray  # (environments, outcomes)


class Probe:
    """A batch that runs `policy`, one slot or control period in each step, in endless episodes.

    Args:
        measured: the slots of each episode that incur costs.
    """

    def __init__(self, policy: Policy, env_seeds: list[int], measured: range) -> None:
        self.simulator = make_policy_simulator(policy, env_seeds, measured)
        self._policy, self._env_seeds = policy, env_seeds
        self.simulator.restart(range(self.simulator.size))
        self._steps = self._iter_steps()

    def _iter_steps(self) -> Iterator[ProbeStep]:
        while True:
            for _ in iter_steps(self._policy, self.simulator, self._env_seeds):
                yield self._finish_step()
            yield self._finish_step()  # all episodes have ended in the same step

    def _finish_step(self) -> ProbeStep:
        simulator = self.simulator
        rewards = simulator.rewards * simulator.task.resources_per_reward
        step = ProbeStep(rewards, simulator.counts.pop_costs(), simulator.outcomes.copy())
        if ended_indices := np.flatnonzero(simulator.batch.ended.any(axis=0)).tolist():
            simulator.restart(ended_indices)
        return step

    def step(self) -> ProbeStep:
        return next(self._steps)

    def sum_steps(self, slot_count: int) -> ProbeStep:
        """Run `slot_count` slots, and return each environment's sums, sorted by its last slot."""
        step_count = math.ceil(slot_count / self.simulator.batch.config["hold_slots"][0])
        steps, order = [self.step() for _ in range(step_count)], self.get_slots().argsort()
        return ProbeStep(*(np.sum(values, axis=0)[order] for values in zip(*steps, strict=True)))

    def get_slots(self) -> np.ndarray:
        """Return the current slot of each environment's episode."""
        return self.simulator.batch.states["slot"]

    def stagger_episodes(self) -> None:
        """Spread the episodes' starts evenly, so that each step samples all phases of one."""
        simulator = self.simulator
        length = min(simulator.measured.stop, simulator.task.traffic.slots)
        steps = itertools.islice(self._steps, _MAX_STAGGER_STEPS)
        for env_index in range(1, simulator.size):
            while self.get_slots()[0] < length * env_index // simulator.size and next(steps, None):
                pass
            simulator.restart([env_index])
