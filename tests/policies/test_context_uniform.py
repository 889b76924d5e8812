"""A policy's random numbers do not depend on the other environments in its batch."""

import numpy as np
import pytest
from helpers import CHANNEL, LEO, MIMO

import raenv
from raenv.core.lookup import make_task
from raenv.evaluation.rollout import run_rollout
from raenv.policies.policy import Context


class CoinPolicy(raenv.Policy):
    def decide(self, observations, context):
        draws = context.uniform(len(observations), self.task.actions.values)
        return (draws[:, 0] < 0.3).astype(int) if self.task.ues_decide else 2 * draws - 1


@pytest.mark.parametrize(
    ("env_id", "settings", "per_terminal"),
    [
        (MIMO, {"inactive_ues": 500}, False),
        (CHANNEL, {"nodes": 3, "traffic": "poisson"}, False),
        (CHANNEL, {"nodes": 3, "traffic": "poisson"}, True),
        (LEO, {"arrivals": 1, "preambles": 4, "detector": "ideal", "max_attempts": 2}, False),
    ],
)
def test_seed_metrics_are_independent_of_batch(env_id, settings, per_terminal):
    policy = CoinPolicy(make_task(env_id, settings))
    policy.per_terminal = per_terminal

    def get_metrics(seeds):
        return run_rollout(policy, seeds, range(30)).counts.compute_metrics(seeds.index(1))

    single_metrics, batch_metrics = get_metrics([1]), get_metrics([0, 1])
    assert single_metrics["throughput"] > 0
    for name in ("throughput", "delay_ms", "attempts", "reward"):
        assert batch_metrics[name] == single_metrics[name]


def make_context(env_indices):
    return Context([np.random.default_rng(seed) for seed in range(3)], np.array(env_indices).copy)


def test_uniform_uses_env_indices_when_row_count_equals_env_count():
    expected = [*np.random.default_rng(0).random(1), *np.random.default_rng(2).random(2)]
    assert make_context([0, 2, 2]).uniform(3, 1)[:, 0].tolist() == expected


def test_uniform_rejects_wrong_row_count():
    with pytest.raises(raenv.UsageError, match="rows=2, but expected 4"):
        make_context([0, 0, 1, 2]).uniform(2, 1)
