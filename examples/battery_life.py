"""Battery life against the reporting period: python examples/battery_life.py [SECONDS]"""

import sys

import raenv

agents = {
    "iridium": raenv.Agent("p-star", orbits="iridium"),
    "sparse": raenv.Agent("p-star", orbits="sparse"),
    "sparse, wake window of 60 s": raenv.Agent("p-star", orbits="sparse", wake_window_ms=60_000),
}
cell = {"scenario": "leo-wakeup", "orbit_speedup": 1, "slot_ms": 640, "deadline_ms": 86_400_000}
sensors = {"devices": 5000, "traffic": "periodic", "battery_wh": 5}
run = {"duration_s": float(sys.argv[1]) if sys.argv[1:] else 86_400, "seeds": 3, "warmup": 0}
periods = {"period_ms": [minutes * 60_000 for minutes in (15, 30, 60, 120, 360, 720, 1440)]}
table = raenv.compare("LeoRach-v0", agents, sweep=periods, **cell, **sensors, **run)
table["period (h)"] = table["period_ms"] / 3_600_000
print(table[["agent", "period (h)", "battery_life_days", "energy_mj", "failure_rate"]].to_string())

figure = raenv.plot(table, "battery_life_days", x="period (h)")
figure.savefig("battery-life.png", dpi=200)
