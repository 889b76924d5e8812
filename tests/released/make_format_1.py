"""Makes the run folders in `format-1`, and their scores. Run it with raenv at commit 4df3c2f."""

import json
import shutil
from pathlib import Path

import raenv
from raenv_agents import training

HERE = Path(__file__).with_name("format-1")
SCORING = {"seeds": 2, "slots": 100, "warmup": 20}


def thrifty(outcomes):
    return outcomes.admitted - 0.1 * outcomes.energy


def log_share(seen):
    return seen.share**0.25


PPO = {"steps": 2048, "n_envs": 4, "net_arch": [8]}
DQN = PPO | {"learning_starts": 100}
# The id, the algorithm, its hyperparameters, the settings and the hooks.
RUNS = {
    "ppo": ("LeoRach-v0", "ppo", PPO, {"arrivals": 20}, {}),
    "ppo-hook": ("LeoRach-v0", "ppo", PPO, {}, {"reward_fn": thrifty}),
    "ppo-barring": ("LeoRach-v0", "ppo", PPO, {"controls": ["probability", "barring"]}, {}),
    "dqn": ("CrowdedMimo-v0", "dqn", DQN, {}, {}),
    "dqn-hook": ("CrowdedMimo-v0", "dqn", DQN, {"inactive_ues": 5000}, {"features": [log_share]}),
}

if __name__ == "__main__":
    scores = {}
    for name, (env_id, algorithm, sizes, settings, hooks) in RUNS.items():
        given = settings | hooks
        run = training.train(
            env_id, HERE / name, algorithm=algorithm, hyperparameters=sizes, **given
        )
        for events in (run / "tensorboard").iterdir():  # their names hold the machine's
            shutil.move(events, events.with_name("events.out.tfevents.0"))
        (run / ".lock").unlink(missing_ok=True)
        table = raenv.compare(env_id, run, **given, **SCORING)
        scores[name] = table[["throughput", "reward"]].iloc[0].to_dict()
    (HERE / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")
