"""Delay and failures over a day: python examples/orbit_day.py [ELEMENT_FILE [SECONDS]]"""

import sys

import raenv

orbits = sys.argv[1] if sys.argv[1:] else "sparse"
day = {
    "orbits": orbits,
    "orbit_speedup": 1,
    "duration_s": float(sys.argv[2]) if sys.argv[2:] else 86_400,
}
cell = {"scenario": "leo-wakeup", "slot_ms": 80, "arrivals": 0.4, "deadline_ms": 86_400_000}
agents = {"At once": "p-star", "Within 60 s": raenv.Agent("p-star", wake_window_ms=60_000)}
ues = raenv.records("LeoRach-v0", agents, seeds=1, warmup=0, **cell, **day)
print(ues.groupby("agent")[["delay_ms", "coverage_wait_ms", "admitted"]].mean())

figure = raenv.figure("page", height=4)
for axes, metric in zip(figure.subplots(2), ["delay_ms", "failure_rate"], strict=True):
    raenv.plot_timeline(ues, metric, axes, bins=720)
    axes.get_legend().remove()
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, fontsize=8)
figure.savefig("orbit-day.png", dpi=150)
