"""A reward that weighs energy against delay, and one more entry in the observation.

python examples/own_reward.py [STEPS]
"""

import sys

from stable_baselines3 import PPO

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000


def compute_energy_reward(outcomes):
    """Return the rewards. Each field of `outcomes` is an array with one entry per reward."""
    net_admitted = outcomes.admitted - outcomes.gave_up
    return net_admitted - outcomes.waited_ms / 1000 - 0.15 * outcomes.energy


def compute_collided_share(observation):
    return observation.shares[:, 2:].sum(axis=1)


hooks = {"reward_fn": compute_energy_reward, "features": [compute_collided_share]}
env = raenv.make_sb3_env("LeoRach-v0", n_envs=64, **hooks)
model = PPO(
    "MlpPolicy",
    env,
    learning_rate=2e-3,
    n_steps=64,
    batch_size=1024,
    n_epochs=4,
    gamma=0.9,
    policy_kwargs={"net_arch": [32, 32], "log_std_init": -1},
    seed=0,
).learn(steps)

# Both rows are scored with `compute_energy_reward`.
table = raenv.compare("LeoRach-v0", ["p-star", model], baseline="p-star", n_jobs=2, **hooks)
print(table[["agent", "reward", "reward_diff", "reward_diff_ci", "energy", "delay_ms"]])
