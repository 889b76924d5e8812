"""The table's error against the waveform, with timing errors that cross zones.

python benchmarks/position_errors.py
"""

from timing import print_table

import raenv

COMPARE_OPTIONS = {"seeds": 2, "slots": 700, "warmup": 200, "sweep": {"phy": ["auto", "waveform"]}}
CASES = (
    ("p-star", {"position_error_m": 300, "arrivals": 30}),
    ("p-star", {"position_error_m": 1000, "arrivals": 10}),
    ("p-star", {"position_error_m": 5000, "arrivals": 10, "root_index": 129}),
    ("p-star", {"gnss_outage": 0.2, "arrivals": 15}),
    ("conventional", {"position_error_m": 1000, "arrivals": 10}),
)

if __name__ == "__main__":
    rows = []
    for agent, settings in CASES:
        results = raenv.compare("LeoRach-v0", agent, footprint_km=25, **COMPARE_OPTIONS, **settings)
        table, waveform = results.to_dict("records")
        differences = [
            f"{table[name] / waveform[name] - 1:+.1%}" for name in ("delay_ms", "attempts")
        ]
        failures = f"{table['failure_rate']:.3f}", f"{waveform['failure_rate']:.3f}"
        rows.append((agent, settings, *differences, *failures))
    headers = ("Agent", "Settings", "Delay", "Attempts", "Failures", "The waveform's")
    print_table("The table's gap from the waveform", headers, rows)
