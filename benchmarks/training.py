"""The overhead of the simulator and the hooks in PPO training, on one core.

python benchmarks/training.py
"""

import itertools

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from timing import measure_rates, pin_to_one_core, print_table

from raenv.core.lookup import make_task
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.training import create_model

IDS = ("LeoRach-v0", "LeoRachUe-v0", "CrowdedMimo-v0")
SB3_DEFAULTS = {
    "n_envs": 4,
    "n_steps": 2048,
    "batch_size": 64,
    "n_epochs": 10,
    "net_arch": [64, 64],
}
SETUPS = {
    "SB3's default sizes": SB3_DEFAULTS,
    "`raenv train`'s sizes with SB3's ten epochs": {"n_epochs": 10},
    "`raenv train`'s sizes": {},
}


class StubEnv(VecEnv):
    """An environment with the spaces of `real` that replays one recorded step."""

    render_mode = None

    def __init__(self, real):
        super().__init__(real.num_envs, real.observation_space, real.action_space)
        real.reset()
        self._step = real.step(np.array([real.action_space.sample()] * real.num_envs))

    def reset(self):
        return self._step[0]

    def step_wait(self):
        return self._step[0], self._step[1].copy(), self._step[2], self._step[3]

    def get_attr(self, attr_name, indices=None):
        return [getattr(self, attr_name)] * self.num_envs

    def _ignore_call(self, *args, **kwargs):
        return []

    step_async = close = set_attr = env_method = env_is_wrapped = _ignore_call


def make_ppo_job(env_id, overrides, free=False, **hooks):
    """Return a job that trains `raenv train`'s PPO with the hyperparameter `overrides`."""
    task = make_task(env_id, hooks)
    values = get_tuned_hyperparameters(task, "ppo", {"anneal": False} | overrides)
    model = create_model(task, "ppo", values, seed=0)
    if free:
        model.set_env(StubEnv(model.get_env()))
    rollout_steps = values["n_envs"] * values["n_steps"]
    steps = rollout_steps * (1 if overrides is SB3_DEFAULTS else 8 if task.ues_decide else 20)
    model.learn(steps)

    def run_job():
        model.learn(steps, reset_num_timesteps=False)
        return steps

    return run_job


def make_hooks(env_id):
    entry, cost = make_task(env_id, {}).base_names[1], 0 if env_id == "CrowdedMimo-v0" else 1
    return {
        "reward_fn": lambda o: o.admitted - cost * (o.gave_up + o.waited_ms / 200),
        "features": lambda observation: observation[entry] ** 2,
    }


if __name__ == "__main__":
    pin_to_one_core()
    rows = []
    for env_id, (setup, overrides) in itertools.product(IDS, SETUPS.items()):
        jobs = {
            "free": make_ppo_job(env_id, overrides, free=True),
            "real": make_ppo_job(env_id, overrides),
            "hooked": make_ppo_job(env_id, overrides, **make_hooks(env_id)),
        }
        free, real, hooked = measure_rates(jobs, 3).values()
        shares = f"{real / free:.0%}", f"{1 - hooked / real:.0%}"
        rows.append((f"{env_id}, {setup}", f"{real:,.0f}", *shares))
    headers = (
        "",
        "Steps a second",
        "Of a free environment's",
        "Slower with a reward and a feature",
    )
    print_table("PPO through make_sb3_env", headers, rows)
