"""The baselines for coverage gaps: the tuned wake window, and barring from the gap's length."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO

import raenv
from raenv.core.lookup import make_task
from raenv_baselines.fitting.evaluator import CandidateEvaluator
from raenv_baselines.general.selection import list_simple_baselines
from raenv_baselines.leo.barring import DynamicAcb
from raenv_baselines.leo.wake_window import WakeTuned

WAKEUP = {"scenario": "leo-wakeup"}


@pytest.mark.parametrize(
    ("settings", "is_listed"),
    [
        (WAKEUP, True),
        (WAKEUP | {"wake_window_ms": 100}, False),
        (WAKEUP | {"orbits": "iridium"}, False),
        ({"scenario": "leo-burst"}, False),
    ],
)
def test_wake_window_is_a_baseline_only_if_it_has_gaps_and_is_free(settings, is_listed):
    assert ("wake-tuned" in list_simple_baselines(make_task(LEO, settings))) == is_listed


def test_wake_window_without_orbits_is_an_error():
    with pytest.raises(raenv.UsageError, match="no effect with orbits=None"):
        raenv.compare(LEO, "wake-tuned")


def test_dynamic_acb_bars_more_after_a_longer_gap():
    policy = DynamicAcb.create_unfitted(task := make_task(LEO, WAKEUP))
    policy.set_parameters(np.full((1, 3), 0.5))  # `gap_backlog` is 100
    observations, names = np.zeros((4, len(task.bounds))), list(task.bounds)
    observations[:, names.index("previous_gap")] = 0, 0.5, 0.75, 0.75
    observations[:, names.index("time_served")] = 0, 0, 0, 0.1
    barrings = (policy.predict(observations)[0].ravel() + 1) / 2
    assert barrings == pytest.approx([1, 1 / 101, 1 / 301, 1], abs=1e-6)


@pytest.mark.compiled
def test_each_candidate_runs_with_its_own_wake_window():
    policy, windows_ms = WakeTuned.create_unfitted(make_task(LEO, WAKEUP)), [[0], [800], [4000]]
    rewards = CandidateEvaluator(policy).evaluate(np.array(windows_ms), 4)
    assert rewards.argmax() == 1
    assert CandidateEvaluator(policy).evaluate(np.array(windows_ms[2:]), 4) == rewards[2]


@pytest.mark.compiled
def test_wake_tuned_is_p_star_with_its_fitted_setting():
    with pytest.warns(UserWarning, match="made with wake_window_ms="):
        fitted = raenv.make_agent("wake-tuned", gym.make(LEO, **WAKEUP)).fitted
    agents = ["wake-tuned", raenv.Agent("p-star", "same", **fitted), "p-star"]
    table = raenv.compare(LEO, agents, seeds=2, slots=4_000, warmup=0, **WAKEUP)
    assert table["settings"][0] == table["settings"][1]
    assert table["reward"][0] == table["reward"][1] > table["reward"][2]
    assert table["failure_rate"][0] < 0.01 < table["failure_rate"][2]
