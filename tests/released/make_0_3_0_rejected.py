"""Writes runs in `0.3.0` whose settings later releases reject. Run it with raenv at e848172."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from raenv_agents import training

DIRECTORY = Path(__file__).with_name("0.3.0")
HYPERPARAMETERS = {"steps": 32, "n_envs": 2, "n_steps": 16, "net_arch": [4]}
PASS = {"satellite_pass": True, "pass_ms": 500, "slot_ms": 50, "detector": "ideal"}
PASS_TRACE = "time_ms\n" + "".join(f"{25 * row}\n" for row in range(40))
DEVICE_TRACE = "time_ms,device\n" + "".join(f"{row},{'abc'[row % 3]}\n" for row in range(12))
# The id, the trace and the other settings of each PPO run.
RUNS = {
    "burst-after-pass": (
        "LeoRach-v0",
        None,
        PASS | {"traffic": "burst", "burst_ms": 1000, "burst_ues": 40},
    ),
    "trace-after-pass": ("LeoRach-v0", PASS_TRACE, PASS),
    "node-range": ("SharedChannel-v0", DEVICE_TRACE, {"nodes": (2, 3), "deadline_ms": 10}),
    "default-node-range": ("SharedChannel-v0", DEVICE_TRACE, {"deadline_ms": 10}),
}

if __name__ == "__main__":
    for name, (env_id, trace, settings) in RUNS.items():
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            if trace:
                Path("log.csv").write_text(trace)
                settings = settings | {"traffic": "log.csv"}
            run = training.train(env_id, name, hyperparameters=HYPERPARAMETERS, **settings)
            # The names of TensorBoard's files contain the host name.
            ignore = shutil.ignore_patterns("tensorboard", ".lock")
            shutil.copytree(run, DIRECTORY / name, ignore=ignore)
