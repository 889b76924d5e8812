"""Traffic from a function of time, and from a trace of arrival times.

python examples/own_traffic.py
"""

import numpy as np

import raenv


def compute_arrival_rate(time_ms):
    """Return the mean new UEs per slot at `time_ms`: a light load with a one-second alarm."""
    return 70 if 4_000 <= time_ms < 5_000 else 15


# A trace is an array of times in ms, as here, or the path of a CSV file.
times_ms = np.random.default_rng(0).exponential(500, 8_000)

agents = ["dra", "p-star"]
table = raenv.compare("LeoRach-v0", agents, traffic=compute_arrival_rate, traffic_ms=8_000)
print(table[["agent", "delay_ms", "pusch_utilization", "failure_rate"]])

table = raenv.compare("LeoRach-v0", agents, sweep={"traffic": [times_ms, 2 * times_ms]})
print(table[["agent", "traffic", "delay_ms", "pusch_utilization", "failure_rate"]])
