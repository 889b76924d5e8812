"""`compare` runs a `VecNormalize` model and a recurrent one exactly as a manual loop does.

python examples/normalized_and_recurrent.py [STEPS]     (needs sb3-contrib)
"""

import sys

import gymnasium as gym
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 100_000
options = {"n_steps": 64, "batch_size": 256, "learning_rate": 2e-3, "gamma": 0.9, "seed": 0}

normalizer = VecNormalize(raenv.make_sb3_env("LeoRach-v0", n_envs=16))
normalized = PPO("MlpPolicy", normalizer, **options).learn(steps)

env = raenv.make_sb3_env("LeoRach-v0", n_envs=16)
policy_kwargs = {"lstm_hidden_size": 16, "net_arch": [32]}
recurrent = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=policy_kwargs, **options).learn(steps)


def run_episode(model, preprocess):
    """Return the mean reward per slot of `model` on evaluation seed 0 of `compare`."""
    env = gym.make("LeoRach-v0", episode_slots=500)
    observation, _ = env.reset(seed=raenv.evaluation_seed(0))
    state, rewards = None, []
    for slot in range(500):
        episode_start = np.array([slot == 0])
        inputs = preprocess(observation)
        action, state = model.predict(inputs, state, episode_start, deterministic=True)
        observation, reward, *_ = env.step(action)
        rewards.append(reward)
    return np.mean(rewards)


table = raenv.compare("LeoRach-v0", [normalized, recurrent], seeds=1, slots=500, warmup=0)
table["manual_reward"] = (
    run_episode(normalized, normalizer.normalize_obs),
    run_episode(recurrent, np.asarray),
)
print(table[["agent", "reward", "manual_reward"]])
np.testing.assert_allclose(table["reward"], table["manual_reward"])
