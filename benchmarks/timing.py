"""Single-core timing, in rounds that interleave the jobs."""

import os
import sys
import time

import numpy as np


def pin_to_one_core():
    import torch

    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def measure_rates(jobs, rounds=5):
    """Return each job's median work per CPU second. A job returns its work count."""
    measured = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.process_time()
            work_count = job()
            measured[name].append(work_count / (time.process_time() - start))
    return {name: float(np.median(values[1:])) for name, values in measured.items()}


def print_table(title, headers, rows):
    print(f"\n{title}\n\n| {' | '.join(headers)} |\n|{'---|' * len(headers)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def run_selected(**benchmarks):
    """Run the `benchmarks` named on the command line, or all if it names none."""
    for name, benchmark in benchmarks.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
