"""`traffic_group_size` shares seeds within a group, and subtracts the others' mean reward."""

import numpy as np
import pytest
from helpers import LEO, LEO_UE

import raenv
from raenv.core.lookup import make_task
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.training import create_model


@pytest.mark.parametrize("seed", [0, None])
def test_equal_actions_get_zero_reward_in_every_episode(seed):
    env = raenv.make_sb3_env(LEO, 4, seed, traffic_group_size=2, episode_slots=5)
    env.reset()
    returns = []
    for _ in range(12):
        observations, rewards, _, infos = env.step(np.zeros((4, 6)))
        assert not rewards.any()
        assert np.array_equal(observations[0], observations[1])
        assert not np.array_equal(observations[1], observations[2])
        returns += [info["episode"]["r"] for info in infos if "episode" in info]
    assert len(returns) == 8
    assert len(set(returns)) == 4


def test_reward_is_the_difference_from_the_mean_of_the_others():
    env = raenv.make_sb3_env(LEO, 3, 0, traffic_group_size=3, episode_slots=20)
    env.reset()
    actions = np.linspace(-0.5, 1, 3)[:, None].repeat(6, axis=1)
    steps = [env.step(actions) for _ in range(20)]
    returns = np.array([info["episode"]["r"] for info in steps[-1][3]])
    expected = [returns[index] - np.delete(returns, index).mean() for index in range(3)]
    assert np.ptp(returns) > 0.1
    assert sum(step[1] for step in steps) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("env_id", "env_count", "settings", "message"),
    [
        (LEO, 6, {}, "must divide n_envs=6"),
        (LEO_UE, 4, {}, "aligned in time"),
        (LEO, 4, {"traffic": "burst"}, "aligned in time"),
    ],
)
def test_invalid_group_is_rejected(env_id, env_count, settings, message):
    with pytest.raises(raenv.UsageError, match=f"traffic_group_size=4.*{message}"):
        raenv.make_sb3_env(env_id, env_count, traffic_group_size=4, **settings)


def test_hyperparameter_groups_the_training_environments():
    task = make_task(LEO, {})
    values = get_tuned_hyperparameters(task, "ppo", {"n_envs": 4, "traffic_group_size": 2})
    observations = create_model(task, "ppo", values, seed=0).env.reset()
    assert len(np.unique(observations, axis=0)) == 2
