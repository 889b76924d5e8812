"""The table's error against the waveform, and its run time, with several root sequences.

python benchmarks/roots.py
"""

import time

import gymnasium as gym
from timing import print_table

import raenv

METRICS = ["delay_ms", "attempts", "throughput", "pusch_utilization"]

if __name__ == "__main__":
    rows = []
    for preambles, arrivals, slots in ((128, 40, 2000), (1040, 400, 300)):
        settings = {"preambles": preambles, "arrivals": arrivals}
        gym.make("LeoRach-v0", **settings)  # trains the detector, and measures its tables
        start = time.perf_counter()
        raenv.compare("LeoRach-v0", "p-star", **settings)
        seconds = time.perf_counter() - start
        options = {
            "seeds": 2,
            "slots": slots,
            "warmup": slots // 2,
            "sweep": {"phy": ["table", "waveform"]},
        }
        table, waveform = raenv.compare("LeoRach-v0", "p-star", **options, **settings)[
            METRICS
        ].to_numpy()
        differences = (
            f"{actual:.4g} ({actual / expected - 1:+.1%})"
            for actual, expected in zip(table, waveform, strict=True)
        )
        rows.append((preambles, arrivals, f"{seconds:.1f}", *differences))
    headers = ("Preambles", "New UEs", "Seconds for a default compare", *METRICS)
    print_table("P* on the tables, and its gap from the waveform", headers, rows)
