"""A curriculum: PPO trains on a light load first, and then on increasing loads.

python examples/load_curriculum.py [STEPS]
"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import raenv

steps = int(sys.argv[1]) if sys.argv[1:] else 600_000
LOADS = (20, 35, 45, 52)


class Curriculum(BaseCallback):
    """Each environment takes the new load when its episode ends."""

    def _on_rollout_start(self):
        stage = self.num_timesteps * len(LOADS) // steps
        self.training_env.set_attr("arrivals", LOADS[stage])

    def _on_step(self):
        return True


env = raenv.make_sb3_env("LeoRach-v0", n_envs=64, arrivals=LOADS[0], episode_slots=200)
options = {"n_steps": 64, "batch_size": 1024, "n_epochs": 4, "learning_rate": 3e-3, "gamma": 0.9}
model = PPO("MlpPolicy", env, policy_kwargs={"log_std_init": -1}, seed=0, **options)
model.learn(steps, Curriculum())

table = raenv.compare("LeoRach-v0", ["p-star", model], sweep={"arrivals": LOADS})
print(table[["agent", "arrivals", "delay_ms", "delay_ms_ci", "failure_rate", "trained_with"]])
