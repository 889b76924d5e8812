"""A DQN barring controller for a burst of 100,000 UEs. Step 3 is left to P*.

python examples/dqn_barring.py [STEPS]
"""

import sys

from stable_baselines3 import DQN

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 200_000

scenario = {"scenario": "leo-burst", "controls": "barring"}
discrete_control = {"action_levels": 16, "control_period_slots": 10}
env = raenv.make_sb3_env("LeoRach-v0", n_envs=16, **scenario, **discrete_control)
model = DQN(
    "MlpPolicy",
    env,
    learning_rate=1e-3,
    batch_size=256,
    gamma=0.8,
    train_freq=1,  # counted in steps of all 16 environments
    target_update_interval=2_000,
    exploration_fraction=0.3,
    seed=0,
).learn(steps)

# The classical controller keeps its continuous action, updated in every slot.
agents = ["p-star", "dynamic-acb", raenv.Agent(model, "DQN", **discrete_control)]
table = raenv.compare("LeoRach-v0", agents, **scenario)
print(table[["agent", "failure_rate", "failure_rate_ci", "delay_ms", "reward"]])
