"""The table of tuned hyperparameters, and the values that are derived from a task."""

import pytest
from helpers import CHANNEL, LEO, LEO_UE, MIMO, MIMO_BS

from raenv.core.lookup import make_task
from raenv.policies.algorithms import ALGORITHMS
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.tuned_hyperparameters import ALL, PROFILES

LONG_BARRING = {"controls": "barring", "control_period_slots": 16}
DISCRETE_BARRING = LONG_BARRING | {"action_levels": 8}


def test_profile_entries_name_known_algorithms():
    assert {name for profile in PROFILES.values() for name in profile} == {ALL, *ALGORITHMS}


@pytest.mark.parametrize(
    ("env_id", "settings", "algorithm", "expected"),
    [
        (LEO, {}, "ppo", {"steps": 520_000, "gamma": 0.9, "batch_size": 512}),
        (MIMO, {}, "ppo", {"steps": 2_100_000, "n_envs": 256, "n_epochs": 2}),
        (CHANNEL, {"nodes": 1}, "ppo", {"steps": 1_500_000, "n_envs": 1024, "gamma": 0}),
        (LEO, {"scenario": "leo-beams"}, "a2c", {"per_beam": True, "steps": 200_000}),
        (LEO, LONG_BARRING, "ppo", {"steps": 300_000, "gamma": 0.8, "n_steps": 128}),
        (LEO, LONG_BARRING, "sac", {"steps": 150_000, "gamma": 0.8}),
        (LEO, DISCRETE_BARRING | {"failure_penalty": 4}, "dqn", {"reward_scale": 1 / 64}),
        (MIMO_BS, DISCRETE_BARRING, "dqn", {"reward_scale": 1 / 16, "n_steps": 4}),
    ],
)
def test_later_profiles_override_earlier_ones(env_id, settings, algorithm, expected):
    actual = get_tuned_hyperparameters(make_task(env_id, settings), algorithm, {})
    assert {name: actual[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("algorithm", "terminal_count", "overrides", "expected_shape"),
    [
        ("ppo", 64, {}, (128, 4)),
        ("ppo", 4096, {}, (8, 2)),
        ("ppo", 64, {"gamma": 0.9}, (16, 32)),
        ("ppo", 64, {"n_envs": 3}, (3, 32)),
        ("a2c", 64, {}, (16, 32)),
        ("dqn", 8, {}, (2, 32)),
    ],
)
def test_per_terminal_rollout_shape(algorithm, terminal_count, overrides, expected_shape):
    task = make_task(LEO_UE, {"max_ues": terminal_count})
    actual = get_tuned_hyperparameters(task, algorithm, {"per_terminal": True} | overrides)
    assert (actual["n_envs"], actual["n_steps"]) == expected_shape
