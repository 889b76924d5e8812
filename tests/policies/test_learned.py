"""Stable-Baselines3 models in `compare`."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import LEO, MIMO, QUICK, get_agent_scores
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import raenv


def train_model(env, algorithm=PPO, policy="MlpPolicy"):
    model = algorithm(policy, env, n_steps=32, batch_size=32, n_epochs=1, seed=0).learn(64)
    with torch.no_grad():  # make the action sensitive to the observation
        model.policy.action_net.weight.mul_(50)
    return model


def run_manual_rollout(model, env, slots):
    env.seed(raenv.evaluation_seed(0))
    observations, state, start = env.reset(), None, np.ones(1, bool)
    for _ in range(slots):
        action, state = model.predict(observations, state, start, deterministic=True)
        observations, _, start, infos = env.step(action)
    return infos[0]["metrics"]["reward"]


@pytest.mark.parametrize("kind", ["normalized", "recurrent", "stacked"])
def test_compare_matches_manual_rollout(kind):
    env = DummyVecEnv([lambda: gym.make(LEO, episode_slots=60)])
    if kind == "recurrent":
        model = train_model(env, RecurrentPPO, "MlpLstmPolicy")
    else:
        env = VecNormalize(VecFrameStack(env, 3) if kind == "stacked" else env)
        model = train_model(env)
        env.training = False
    actual = get_agent_scores(LEO, model, seeds=1, slots=60, warmup=0)["reward"]
    assert actual == pytest.approx(run_manual_rollout(model, env, 60))


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_missing_normalization_statistics_raise(algorithm, tmp_path):
    env = VecNormalize(raenv.make_sb3_env(LEO, 2, seed=0))
    model = (
        train_model(env) if algorithm is PPO else SAC("MlpPolicy", env, buffer_size=99).learn(20)
    )
    model.save(tmp_path / "model")
    env.save(tmp_path / "statistics")
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        raenv.compare(LEO, algorithm.load(tmp_path / "model"), **QUICK)
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        raenv.compare(LEO, algorithm.load(tmp_path / "model", gym.make(LEO)), **QUICK)
    env = VecNormalize.load(tmp_path / "statistics", raenv.make_sb3_env(LEO, 2))
    reloaded = algorithm.load(tmp_path / "model", env)
    assert (
        get_agent_scores(LEO, reloaded, **QUICK)["reward"]
        == get_agent_scores(LEO, model, **QUICK)["reward"]
    )


@pytest.mark.parametrize("algorithm", [PPO, SAC])
def test_unwrapped_model_loads_with_or_without_env(algorithm, tmp_path):
    env = gym.make(LEO)
    model = (
        train_model(env) if algorithm is PPO else SAC("MlpPolicy", env, buffer_size=99).learn(20)
    )
    model.save(tmp_path / "model")
    models = [model, algorithm.load(tmp_path / "model"), algorithm.load(tmp_path / "model", env)]
    assert raenv.compare(LEO, models, **QUICK)["reward"].nunique() == 1


def test_stateful_model_is_rejected_on_sequential_ue_env():
    recurrent = train_model(gym.make(MIMO), RecurrentPPO, "MlpLstmPolicy")
    stacked = train_model(VecFrameStack(raenv.make_sb3_env(MIMO), 2))
    for model in (recurrent, stacked):
        with pytest.raises(raenv.UsageError, match="parallel_env"):
            raenv.compare(MIMO, model, **QUICK)


def test_training_setting_mismatch_is_reported_or_rejected():
    model = train_model(gym.make(LEO, arrivals=30))
    table = raenv.compare(LEO, model, sweep={"arrivals": [20, 30]}, **QUICK)
    assert list(table["trained_with"]) == ["arrivals=30", ""]
    with pytest.raises(raenv.UsageError, match=r"controls=\['probability'\].*\['grants'\]"):
        raenv.compare(LEO, model, controls="grants")
    with pytest.raises(raenv.UsageError, match="trained on LeoRach-v0"):
        raenv.compare(MIMO, model)


def test_ue_policy_is_sampled_from_env_rng():
    model = PPO("MlpPolicy", gym.make(MIMO), seed=0)
    with torch.no_grad():
        model.policy.action_net.weight.zero_()
        model.policy.action_net.bias[:] = torch.tensor([0.7, 0.3]).log()
    sampled, expected = raenv.compare(
        MIMO, [model, lambda observations: np.full(len(observations), 0.3)], **QUICK
    )["recall"]
    assert sampled == expected == pytest.approx(0.3, abs=0.05)
    assert get_agent_scores(MIMO, model, deterministic=True, **QUICK)["recall"] == 0
    greedy = DQN("MlpPolicy", gym.make(MIMO), seed=0, buffer_size=9)
    greedy.exploration_rate = 1
    assert (
        get_agent_scores(MIMO, greedy, **QUICK)["recall"]
        == get_agent_scores(MIMO, greedy.policy, **QUICK)["recall"]
    )
    assert get_agent_scores(MIMO, greedy, deterministic=False, **QUICK)["recall"] == pytest.approx(
        0.5, abs=0.05
    )


def test_stochastic_station_policy_is_reproducible():
    model = train_model(gym.make(LEO))
    options = {"slots": 30, "warmup": 0, "per_seed": True}
    single_seed, two_seeds = (
        raenv.compare(LEO, model, seeds=s, deterministic=False, **options) for s in ([1], 2)
    )
    pd.testing.assert_series_equal(single_seed.iloc[0], two_seeds.iloc[1], check_names=False)
    assert single_seed["reward"][0] != raenv.compare(LEO, model, seeds=[1], **options)["reward"][0]


@pytest.mark.parametrize("make", [gym.make, lambda env_id: raenv.make_sb3_env(env_id, 2)])
def test_metrics_callback_reports_each_rollout_before_episode_end(make):
    callback = raenv.MetricsCallback({"delay_ms": 51.4})
    model = PPO("MlpPolicy", make(LEO), n_steps=32, batch_size=32, n_epochs=1, seed=0)
    model.learn(96 * model.n_envs, callback)
    steps, delays = (
        [entry[key] for entry in callback.history] for key in ("timesteps", "delay_ms")
    )
    assert steps == [32 * model.n_envs * n for n in (1, 2, 3)]
    assert 25 < delays[0] < delays[2]


@pytest.mark.parametrize("moment", ["_on_rollout_start", "_on_rollout_end", "_on_step"])
@pytest.mark.parametrize("order", [1, -1])
def test_metrics_callback_tracks_replaced_env(moment, order):
    def swap_env(self):
        if self.model.num_timesteps == 128:
            light_load_env = raenv.make_sb3_env(LEO, 1, seed=1, arrivals=5)
            self.model.set_env(light_load_env, force_reset=False)
            self.model._last_obs = light_load_env.reset()
        return True

    swapper = type("Swapper", (BaseCallback,), {"_on_step": lambda _: True, moment: swap_env})()
    callback = raenv.MetricsCallback()
    model = PPO("MlpPolicy", raenv.make_sb3_env(LEO), n_steps=64, n_epochs=1, seed=0)
    model.learn(256, [swapper, callback][::order])
    successes = [entry["successes_per_slot"] for entry in callback.history]
    assert len(successes) == 4
    assert min(successes) > 0
    assert successes[1] > 10
    assert successes[3] == pytest.approx(5, abs=1.5)
