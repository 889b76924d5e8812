"""Record P* into a Minari data set, and learn a policy from that data alone.

python examples/offline_minari.py [STEPS]     (needs minari[create,hdf5])

The data set is written to the directory `datasets`.
"""

import itertools
import os
import sys
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import torch
from torch import nn

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 10_000
ENV_ID = "LeoRach-v0"
os.environ["MINARI_DATASETS_PATH"] = str(Path("datasets").absolute())
torch.manual_seed(0)

env = minari.DataCollector(gym.make(ENV_ID, arrivals=(10, 55)), record_infos=True)
agent = raenv.make_agent("p-star", env)
for episode in range(steps // 500):
    observation, done = env.reset(seed=episode)[0], False
    while not done:
        observation, _, terminated, truncated, _ = env.step(agent.predict(observation)[0])
        done = terminated or truncated
names = (f"raenv/p-star-v{version}" for version in itertools.count())
name = next(name for name in names if not Path("datasets", name).exists())
env.create_dataset(name, algorithm_name="p-star", description="P* over a range of loads")

episodes = list(minari.load_dataset(name).iterate_episodes())
observations = torch.from_numpy(np.concatenate([episode.observations[:-1] for episode in episodes]))
actions = torch.from_numpy(np.concatenate([episode.actions for episode in episodes]))

# Behaviour cloning: the simplest offline method.
clone = nn.Sequential(
    nn.Linear(observations.shape[1], 32), nn.Tanh(), nn.Linear(32, actions.shape[1])
)
optimizer = torch.optim.Adam(clone.parameters(), 1e-2)
for _ in range(steps // 10):
    rows = torch.randint(len(observations), (256,))
    optimizer.zero_grad()
    nn.functional.mse_loss(clone(observations[rows]), actions[rows]).backward()
    optimizer.step()

table = raenv.compare(ENV_ID, {"p-star": "p-star", "cloned": clone})
print(table[["agent", "delay_ms", "delay_ms_ci", "reward"]])
