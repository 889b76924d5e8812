"""Train PPO on a batch of environments, and compare it with the paper's agents.

python examples/quickstart.py [STEPS]
"""

import sys

from stable_baselines3 import PPO

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 120_000

env = raenv.make_sb3_env("LeoRach-v0", n_envs=64, arrivals=40)
options = {"n_steps": 32, "batch_size": 512, "n_epochs": 4, "learning_rate": 3e-3, "gamma": 0.8}
model = PPO("MlpPolicy", env, seed=0, **options).learn(steps, progress_bar=True)

agents = ["conventional", "p-star", model]
table = raenv.compare("LeoRach-v0", agents, sweep={"arrivals": [20, 30, 40]})
print(table[["agent", "arrivals", "delay_ms", "delay_ms_ci", "pusch_utilization"]])
raenv.plot(table, "delay_ms").savefig("delay.png")
