"""The processor time of `find_passes`, against skyfield's `find_events`, for six hours.

python benchmarks/passes.py [FILE_OR_PRESET]

skyfield is timed on a sample of the objects, and its time is scaled to all of them. The time of
`find_passes` includes reading the file, and that of skyfield does not.
"""

import resource
import sys
import time
from datetime import timedelta

import numpy as np
import pandas as pd
from skyfield.api import EarthSatellite, load, wgs84
from timing import print_table

import raenv
from raenv.orbits.loading import load_orbits

LATITUDE_DEG, MASK_DEG, DURATION = 50, 10, timedelta(hours=6)
SAMPLE_SIZE = 500


def measure_skyfield(orbits, indices):
    """Return the CPU seconds for the satellites at `indices`, and a table of their rises."""
    timescale, site = load.timescale(builtin=True), wgs84.latlon(LATITUDE_DEG, 0)
    interval = timescale.from_datetimes([orbits.epoch, orbits.epoch + DURATION])
    seconds, rises = 0.0, []
    for index in indices:
        propagator = orbits.element_sets[index].create_propagator()
        satellite = EarthSatellite.from_satrec(propagator, timescale)
        start = time.process_time()
        times, events = satellite.find_events(site, *interval, MASK_DEG)
        seconds += time.process_time() - start
        rises += [(orbits.names[index], rise.utc_datetime()) for rise in times[events == 0]]
    return seconds, pd.DataFrame(rises, columns=["satellite", "rise_time"])


if __name__ == "__main__":
    source = sys.argv[1] if len(sys.argv) > 1 else "starlink"
    start = time.process_time()
    passes = raenv.find_passes(
        source,
        latitude_deg=LATITUDE_DEG,
        longitude_deg=0,
        duration_s=DURATION.total_seconds(),
        elevation_deg=MASK_DEG,
    )
    seconds = time.process_time() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes *= 1 if sys.platform == "darwin" else 1024

    orbits = load_orbits(source)
    sample = np.random.default_rng(0).permutation(len(orbits))[:SAMPLE_SIZE]
    sample_seconds, rises = measure_skyfield(orbits, sample)
    skyfield_seconds = sample_seconds * len(orbits) / len(sample)
    pairs = rises.reset_index().merge(passes, how="left", on="satellite")
    errors_s = (pairs.rise_time_x - pairs.rise_time_y).dt.total_seconds().abs().fillna(np.inf)
    rows = {
        "Objects": len(orbits),
        "Passes": len(passes),
        "find_passes, CPU s": f"{seconds:.2f}",
        "Peak memory of the process, MB": f"{peak_bytes / 1e6:.0f}",
        f"skyfield, CPU s, scaled from {len(sample)} objects": f"{skyfield_seconds:.1f}",
        "Speed-up": f"{skyfield_seconds / seconds:.1f}",
        f"Largest difference in {len(rises)} rise times, s": (
            f"{errors_s.groupby(pairs['index']).min().max():.2f}"
        ),
    }
    print_table(f"Passes of {source}", ("Quantity", "Value"), rows.items())
