"""Train one shared policy turn by turn with SB3, then run it with every UE as an agent.

python examples/turns_to_pettingzoo.py [STEPS]
"""

import sys

import numpy as np
from stable_baselines3 import PPO

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000

turn_env = raenv.make_sb3_env("CrowdedMimo-v0", n_envs=256)
options = {"n_steps": 64, "batch_size": 2048, "n_epochs": 2, "learning_rate": 3e-3, "gamma": 0.9}
model = PPO("MlpPolicy", turn_env, seed=0, **options).learn(steps)

env = raenv.parallel_env("CrowdedMimo-v0", episode_slots=2000)
observations, _ = env.reset(seed=0)
while env.agents:
    # The layout is the same in both interfaces. Idle terminals' actions are ignored.
    actions, _ = model.predict(np.stack([observations[agent] for agent in env.agents]))
    observations, rewards, terminations, truncations, infos = env.step(
        dict(zip(env.agents, actions, strict=True))
    )

print(f"Throughput in PettingZoo: {infos['ue_0']['metrics']['throughput']:.3f}")
print(raenv.compare("CrowdedMimo-v0", ["mlp-sucre", model])[["agent", "throughput"]])
