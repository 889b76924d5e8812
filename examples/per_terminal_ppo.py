"""Shared-parameter PPO with one sub-environment per terminal, against the papers' agents.

python examples/per_terminal_ppo.py [STEPS] [SEED]
"""

import sys

from stable_baselines3 import PPO

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
seed = int(sys.argv[2]) if sys.argv[2:] else 0
# Most terminals are idle in most slots, so the batches are large.
options = {"n_steps": 64, "batch_size": 2048, "n_epochs": 4, "learning_rate": 2e-3}

for env_id, scenario, paper_agent in (
    ("CrowdedMimo-v0", "mimo-small", "mlp-sucre"),
    ("LeoRachUe-v0", "leo-small", "p-star"),
):
    env = raenv.make_sb3_env(env_id, n_envs=8, per_terminal=True, scenario=scenario)
    model = PPO("MlpPolicy", env, seed=seed, **options).learn(steps)
    table = raenv.compare(env_id, model, baseline=paper_agent, scenario=scenario)
    print(table[["agent", "reward", "reward_diff", "reward_diff_ci"]])
