"""Samples of a policy's observations and actions, for imitation learning."""

import numpy as np

from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.policies.policy import Context, Policy
from raenv.utils.seeds import derive_fitting_seed


class _RecordingPolicy(Policy):
    """Delegates to `policy`, and records its observations and actions at every fourth step."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.task)
        self._policy, self.per_terminal = policy, policy.per_terminal
        self.uses_default_terminals = policy.uses_default_terminals
        self.observations: list[np.ndarray] = []
        self.actions: list[np.ndarray] = []

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        outputs = self._policy.decide(observations, context)
        if context.step % 4 == 0:
            inputs, targets = self.task.actions.extract_samples(observations, np.asarray(outputs))
            self.observations.append(inputs.astype(float))
            self.actions.append(targets)
        return outputs


def record_demonstration(
    policy: Policy, env_count: int = 4, sample_count: int = 4_000
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `sample_count` observations over the range of loads, and `policy`'s actions.

    An action is a station's normalized controls, or the probabilities of a UE's choices from 1 on.
    """
    recorder, task = _RecordingPolicy(policy), policy.task
    seeds = [derive_fitting_seed(index) for index in range(env_count)]
    simulator = make_policy_simulator(
        recorder, seeds, range(min(max(task.period_slots, 500), 2_000))
    )
    simulator.restart(range(len(seeds)), np.linspace(0, 1, len(seeds)).tolist())
    for _ in iter_steps(recorder, simulator, seeds):
        pass
    if not any(map(len, recorder.observations)):  # no UE ever had to decide
        return np.zeros((1, len(task.bounds))), np.zeros((1, task.actions.slot_values))
    observations, actions = np.concatenate(recorder.observations), np.concatenate(recorder.actions)
    rows = np.random.default_rng(0).permutation(len(observations))[:sample_count]
    return observations[rows], actions[rows]
