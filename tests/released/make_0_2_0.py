"""Makes the runs and models in `0.2.0`, and their scores. Run it with raenv at commit aa82560."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import raenv
from raenv_agents import training

HERE = Path(__file__).with_name("0.2.0")
SCORING = {"seeds": 2, "slots": 100, "warmup": 20}
SMALL = {"steps": 2048, "n_envs": 4, "n_steps": 16, "net_arch": [8]}
TERMINALS = SMALL | {"n_envs": 1, "per_terminal": True}
CLASSES = {
    "urgent": {"arrivals": 4, "deadline_ms": 100, "preambles": 24, "weight": 5},
    "tolerant": {"arrivals": 30},
}
FOUR = {name: {"arrivals": 8, "preambles": 20} for name in "abc"} | {"d": {"arrivals": 8}}
# The id, the algorithm, its hyperparameters and the settings.
RUNS = {
    "per-terminal": ("CrowdedMimo-v0", "ppo", TERMINALS, {"inactive_ues": 3000}),
    "recurrent": (
        "CrowdedMimo-v0",
        "recurrent-ppo",
        TERMINALS | {"lstm_hidden_size": 4},
        {"scenario": "mimo-small"},
    ),
    "classes": ("LeoRach-v0", "ppo", SMALL, {"ue_classes": CLASSES}),
    "constellation": ("LeoConstellation-v0", "ppo", SMALL, {"arrivals": 30}),
    "four-pools": ("LeoRach-v0", "ppo", SMALL, {"ue_classes": FOUR, "controls": "partition"}),
    "idle-setting": ("LeoRach-v0", "ppo", SMALL, {"detector": "ideal", "snr_db": -12}),
}


def stacked():
    def make():
        return gym.wrappers.RescaleAction(gym.make("LeoRach-v0", arrivals=30), 0.0, 1.0)

    return VecFrameStack(DummyVecEnv([make]), 3)


def unscaled():
    return raenv.make_sb3_env("LeoRach-v0", arrivals=30)


def scores_of(env_id, agent, **settings):
    table = raenv.compare(env_id, agent, **settings, **SCORING)
    return table[["throughput", "reward"]].iloc[0].to_dict()


if __name__ == "__main__":
    scores = {}
    for name, (env_id, algorithm, sizes, settings) in RUNS.items():
        run = training.train(
            env_id, HERE / name, algorithm=algorithm, hyperparameters=sizes, **settings
        )
        for events in (run / "tensorboard").iterdir():  # their names hold the machine's
            shutil.move(events, events.with_name("events.out.tfevents.0"))
        (run / ".lock").unlink(missing_ok=True)
        scores[name] = scores_of(env_id, run, **settings)
    options = {"n_steps": 128, "learning_rate": 1e-2, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
    for name, env in {"stacked": stacked(), "normalized": VecNormalize(unscaled())}.items():
        model = PPO("MlpPolicy", env, **options).learn(1024)
        model.save(HERE / f"{name}.zip")
        scores[name] = scores_of("LeoRach-v0", model, arrivals=30)
    env.save(HERE / "normalized.pkl")
    (HERE / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")
