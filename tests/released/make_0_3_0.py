"""Writes the runs and benchmark results in `0.3.0`. Run it with raenv at commit e848172."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import raenv
from raenv_agents import training

DIRECTORY = Path(__file__).with_name("0.3.0")
EVALUATION_OPTIONS = {"seeds": 2, "slots": 100, "warmup": 20}
SMALL = {"steps": 2048, "n_envs": 4, "n_steps": 16, "net_arch": [8]}
# The id, the hyperparameters and the settings of each PPO run.
RUNS = {
    "per-terminal": ("LeoRachUe-v0", SMALL | {"per_terminal": True}, {"scenario": "leo-small"}),
    "per-beam": ("LeoRach-v0", SMALL, {"scenario": "leo-beams"}),
    "shared-channel": ("SharedChannel-v0", SMALL, {}),
}
BENCHMARK_ARGUMENTS = ["--algo", "a2c", "--quick", "--tasks", "mimo-mixed", "--trainings", "2"]


def compute_scores(env_id, agent, **settings):
    table = raenv.compare(env_id, agent, **settings, **EVALUATION_OPTIONS)
    return table[["throughput", "reward"]].iloc[0].to_dict()


if __name__ == "__main__":
    scores = {}
    for name, (env_id, hyperparameters, settings) in RUNS.items():
        run = training.train(env_id, DIRECTORY / name, hyperparameters=hyperparameters, **settings)
        scores[name] = compute_scores(env_id, run, **settings)
    (DIRECTORY / "scores.json").write_text(json.dumps(scores, indent=1) + "\n")
    command = [sys.executable, "-m", "raenv", "benchmark", *BENCHMARK_ARGUMENTS]
    subprocess.run([*command, "--out", DIRECTORY / "benchmark"], check=True)
    for events in list(DIRECTORY.rglob("events.out.*")):  # their names contain the host name
        shutil.move(events, events.with_name("events.out.tfevents.0"))
    for lock in list(DIRECTORY.rglob("*.lock")):
        lock.unlink()
