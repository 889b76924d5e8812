"""Time per slot and memory per environment against the numbers of beams, lit beams and UEs.

python benchmarks/beams.py
"""

import functools
import time
import tracemalloc

import gymnasium as gym
import numpy as np
from timing import print_table

ENVS, SLOTS, ROUNDS = 8, 300, 3
# Beams, lit beams, and new UEs in a slot for each lit beam.
CASES = ((7, 1, 20), (7, 2, 20), (7, 6, 20), (127, 2, 20), (127, 18, 20), (127, 36, 20))


def measure_slot_cost(beams, lit_beams, load):
    """Return the due UEs per slot, µs per slot and kB per environment, under round robin."""
    settings = {"beams": beams, "lit_beams": lit_beams, "arrivals": load * lit_beams}
    settings |= {"scenario": "leo-beams", "beam_loads": "equal", "episode_slots": 10**6}
    make_envs = functools.partial(
        gym.make_vec, "raenv:LeoRach-v0", ENVS, footprint_km=5, **settings
    )
    make_envs().reset(seed=0)  # compiles, and measures the detector
    tracemalloc.start()
    envs, action = make_envs(), np.zeros((ENVS, beams), np.float32)
    envs.reset(seed=0)
    for _ in range(SLOTS):
        envs.step(action)
    batch = envs.unwrapped.simulator.batch
    kilobytes = tracemalloc.get_traced_memory()[0] / ENVS / 1e3
    tracemalloc.stop()
    seconds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        for _ in range(SLOTS):
            envs.step(action)
        seconds.append(time.process_time() - start)
    due = batch.arrays.beams["due"].sum() / ENVS
    return f"{due:,.0f}", f"{1e6 * min(seconds) / ENVS / SLOTS:.0f}", f"{kilobytes:,.0f}"


if __name__ == "__main__":
    rows = [
        (beams, lit, load * lit, *measure_slot_cost(beams, lit, load)) for beams, lit, load in CASES
    ]
    headers = ("Beams", "Lit", "New UEs", "Due UEs", "µs a slot", "kB")
    print_table(f"Each of {ENVS} environments in `make_vec`", headers, rows)
