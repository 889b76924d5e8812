"""Run times of the working tree against those of a release from the git history.

python benchmarks/release.py 0.3.0 [compile] [train] [per-terminal] [waveform] [short] [reproduce]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_table

RELEASES = {"0.1.0": "4df3c2f", "0.2.0": "aa82560", "0.3.0": "e848172"}
ROOT = Path(__file__).parents[1]
FIRST_STEP = (
    "import gymnasium as g; e = g.make('raenv:{}'); e.reset(); e.step(e.action_space.sample())"
)
WAVEFORM = """
import time, gymnasium as gym, raenv
env = gym.make("LeoRach-v0", phy="waveform", episode_slots=10**6)
agent, observation = raenv.make_agent("p-star", env), env.reset(seed=0)[0]
for steps in (300, 3000):
    start = time.perf_counter()
    for _ in range(steps):
        observation = env.step(agent.predict(observation)[0])[0]
print("seconds", time.perf_counter() - start)
"""
SHORT_COMPARISON = """
import time, raenv
for _ in range(2):
    start = time.process_time()
    raenv.compare("LeoRach-v0", "p-star", seeds=2, slots=130, residual_doppler_hz=600)
print("seconds", time.process_time() - start)
"""
TRAIN, ONE_STEP = ["-m", "raenv", "train"], ["--steps", "1"]
# Each job's arguments, the extra arguments of its cache warm-up run, and its repeat count.
JOBS = {
    "compile": {
        f"To the first step of {name}": (["-c", FIRST_STEP.format(name)], None, 3)
        for name in ("LeoRach-v0", "CrowdedMimo-v0")
    },
    "train": {
        f"`raenv train {' '.join(arguments)}`": ([*TRAIN, *arguments], ONE_STEP, 1)
        for arguments in (["LeoRach-v0"], ["CrowdedMimo-v0", "--set", "inactive_ues=30000"])
    },
    "per-terminal": {
        f"`raenv train {name} --per-terminal`": ([*TRAIN, name, "--per-terminal"], ONE_STEP, 1)
        for name in ("LeoRachUe-v0", "CrowdedMimo-v0", "LeoConstellation-v0")
    },
    "short": {"`compare`, 2 seeds of 130 slots with Doppler": (["-c", SHORT_COMPARISON], None, 1)},
    "waveform": {'3,000 slots with `phy="waveform"`': (["-c", WAVEFORM], [], 2)},
    "reproduce": {"`raenv reproduce leo`": (["-m", "raenv", "reproduce", "leo"], None, 1)},
}


def measure_seconds(source, arguments, warmup_arguments):
    """Time Python with `arguments` on the tree `source`, in an empty directory and cache."""
    with tempfile.TemporaryDirectory() as working_directory:
        paths = os.pathsep.join(
            str(source / subdirectory) for subdirectory in ("", "agents", "baselines")
        )
        environment = os.environ | {
            "PYTHONPATH": paths,
            "RAENV_CACHE": f"{working_directory}/cache",
        }
        for extra_arguments in [[]] if warmup_arguments is None else [warmup_arguments, []]:
            start, command = time.perf_counter(), [sys.executable, *arguments, *extra_arguments]
            process = subprocess.run(
                command, cwd=working_directory, env=environment, check=True, capture_output=True
            )
        reported_time = re.search(rb"^seconds (.*)", process.stdout, re.MULTILINE)
        return float(reported_time[1]) if reported_time else time.perf_counter() - start


if __name__ == "__main__":
    release, *groups = sys.argv[1:]
    with tempfile.TemporaryDirectory() as release_directory:
        archive = subprocess.run(
            ["git", "archive", RELEASES[release]], cwd=ROOT, check=True, capture_output=True
        )
        subprocess.run(["tar", "-x", "-C", release_directory], input=archive.stdout, check=True)
        rows = []
        for group in groups or JOBS:
            for name, (arguments, warmup_arguments, repeat_count) in JOBS[group].items():
                pairs = [
                    [
                        measure_seconds(source, arguments, warmup_arguments)
                        for source in (Path(release_directory), ROOT)
                    ]
                    for _ in range(repeat_count)
                ]
                before, now = map(min, zip(*pairs, strict=True))
                rows.append((name, f"{before:.1f}", f"{now:.1f}", f"{now / before:.2f}"))
    print_table(f"Seconds, against {release}", ("", release, "Now", "Ratio"), rows)
