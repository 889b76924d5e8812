"""The most hourly devices at 99% delivery: python examples/iot_capacity.py [SECONDS [PLANES...]]"""

import sys

import pandas as pd

import raenv

duration_s = float(sys.argv[1]) if sys.argv[1:] else 21_600
plane_counts = [int(text) for text in sys.argv[2:]] or [2, 4, 8, 16]


def find_max_devices(agent, planes):
    """Bisect the device count on a logarithmic scale, to within 10%."""
    orbits = raenv.Walker(planes, 6, altitude_km=600, inclination_deg=97.8, pattern="star")
    settings = {"orbits": orbits, "duration_s": duration_s, "seeds": 4}
    low, high = 30, 15_000
    while high > 1.1 * low:
        devices = round((low * high) ** 0.5)
        loss = raenv.compare("LeoIot-v0", agent, devices=devices, **settings)["failure_rate"][0]
        low, high = (devices, high) if loss <= 0.01 else (low, devices)
    return low


table = pd.DataFrame(
    {"agent": agent, "satellites": 6 * planes, "devices": find_max_devices(agent, planes)}
    for agent in ("immediate", "uniform-spread")
    for planes in plane_counts
).pivot(index="satellites", columns="agent", values="devices")
print(table)
axes = table.plot(marker="o", logy=True, xlabel="Satellites", ylabel="Devices at 99% delivery")
axes.figure.savefig("iot-capacity.png", dpi=130)
