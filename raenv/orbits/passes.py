"""The passes of a constellation over a site, during any interval."""

import functools
import math
import warnings
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from raenv.orbits.elements import MAX_AGE_DAYS, Orbits
from raenv.orbits.geometry import Site
from raenv.orbits.loading import OrbitsSource, describe_omission, load_orbits
from raenv.orbits.search import STEP_S, Passes, search_grid
from raenv.utils.errors import UsageError, validate_number
from raenv.utils.times import DAY_S

if TYPE_CHECKING:
    import pandas as pd

# The unit of caching. It is a multiple of STEP_S.
BLOCK_S = DAY_S / 4
# How far beyond an interval a rise or set is searched: for every satellite, then for slow ones.
_MARGINS_S = (900.0, DAY_S)
_MAX_BATCH_SAMPLES = 200_000
# The search for a first pass covers this many days, divided by the number of satellites.
_COVERAGE_SATELLITE_DAYS = 2000


def find_passes(
    orbits: OrbitsSource,
    *,
    latitude_deg: float,
    longitude_deg: float,
    start_time: str | datetime | None = None,
    duration_s: float = DAY_S,
    elevation_deg: float = 10.0,
) -> pd.DataFrame:
    """Return a row for each pass over a site that overlaps an interval, in the order of rising.

    Args:
        orbits: the path of a TLE or OMM file, a `Walker`, a dict of its arguments, or a preset.
        latitude_deg: the site's geodetic latitude on WGS84, positive to the north.
        longitude_deg: its longitude, positive to the east.
        start_time: the start of the interval, as ISO 8601 text or a datetime; UTC if it has no
            zone. The default is the epoch of the elements.
        duration_s: the length of the interval.
        elevation_deg: the elevation mask. A satellite rises and sets when it crosses the mask.

    Returns:
        The columns `satellite`, `rise_time`, `set_time` and `max_elevation_deg`. They describe the
        whole pass, even outside the interval. Times are in UTC, and are `NaT` if they lie more
        than a day outside it, as for a geostationary satellite.
    """
    import pandas as pd

    site = Site(latitude_deg, longitude_deg)
    mask_deg = validate_number("elevation_deg", elevation_deg, 0, 90)
    duration_s = validate_number("duration_s", duration_s, 0, 366 * DAY_S)
    orbits = load_orbits(orbits)
    start_s = orbits.to_seconds(orbits.epoch if start_time is None else start_time, duration_s)
    passes = _sort_by_rise(_search_interval(orbits, site, mask_deg, start_s, start_s + duration_s))
    if not len(passes.satellite):
        validate_coverage(orbits, site, mask_deg)

    def to_timestamps(times_s: np.ndarray) -> pd.DatetimeIndex:
        times_ms = np.where(np.isfinite(times_s), np.round(1000 * times_s), np.nan)
        return pd.Timestamp(orbits.epoch) + pd.TimedeltaIndex(times_ms.astype("timedelta64[ms]"))

    columns = {
        "satellite": np.array(orbits.names)[passes.satellite],
        "rise_time": to_timestamps(passes.rise_s),
        "set_time": to_timestamps(passes.set_s),
        "max_elevation_deg": passes.max_elevation_deg,
    }
    return pd.DataFrame(columns)


def compute_passes(
    orbits: Orbits, site: Site, mask_deg: float, start_s: float, end_s: float
) -> Passes:
    """Return the passes that overlap an interval, sorted by rise, from cached blocks of time.

    A rise or set outside the interval is exact, or infinite if it is more than a day outside.
    """
    blocks = range(math.floor(start_s / BLOCK_S), math.floor(end_s / BLOCK_S) + 1)
    parts = [_search_block(orbits, site, mask_deg, block) for block in blocks]
    block_starts_s = np.repeat(blocks, [len(part.satellite) for part in parts]) * BLOCK_S
    passes = Passes.concatenate(parts)
    order = np.argsort(passes.satellite, kind="stable")
    passes, block_starts_s = passes.select(order), block_starts_s[order]
    # A pass that spans several blocks is in each of them.
    is_repeat = np.zeros(len(order), bool)
    is_repeat[1:] = (
        (passes.satellite[1:] == passes.satellite[:-1])
        & (passes.rise_s[1:] < block_starts_s[1:])
        & (passes.set_s[:-1] > block_starts_s[1:])
    )
    merged = passes.select(~is_repeat)._replace(
        set_s=passes.set_s[~np.roll(is_repeat, -1)],
        max_elevation_deg=np.maximum.reduceat(passes.max_elevation_deg, np.flatnonzero(~is_repeat)),
    )
    return _sort_by_rise(merged.select_overlapping(start_s, end_s))


def validate_coverage(orbits: Orbits, site: Site, mask_deg: float) -> None:
    """Raise `UsageError` if no satellite rises above `mask_deg` in the days after the epoch."""
    find_next_pass_s(orbits, site, mask_deg, 0.0)


def find_next_pass_s(orbits: Orbits, site: Site, mask_deg: float, time_s: float) -> float:
    """Return the first time from `time_s` on with a satellite in view, or raise `UsageError`."""
    days = min(math.ceil(_COVERAGE_SATELLITE_DAYS / len(orbits)), MAX_AGE_DAYS)
    for block in range(math.floor(time_s / BLOCK_S), math.ceil((time_s + days * DAY_S) / BLOCK_S)):
        passes = _search_block(orbits, site, mask_deg, block).select_overlapping(time_s, math.inf)
        if len(passes.rise_s):
            return max(time_s, float(passes.rise_s.min()))
    reach_deg = max(90 - abs(90 - row.inclination_deg) for row in orbits.element_sets)
    raise UsageError(
        f"The site at latitude_deg={site.latitude_deg:g}, longitude_deg={site.longitude_deg:g} is "
        f"never covered: no satellite of {orbits.source} rises above elevation_deg={mask_deg:g} in "
        f"{24 * days} hours. Their ground tracks reach a latitude of {reach_deg:.1f}°. Move the "
        "site, or lower elevation_deg."
    )


def _sort_by_rise(passes: Passes) -> Passes:
    return passes.select(np.lexsort((passes.satellite, passes.rise_s)))


@functools.lru_cache(maxsize=1024)
def _search_block(orbits: Orbits, site: Site, mask_deg: float, block: int) -> Passes:
    return _search_interval(orbits, site, mask_deg, block * BLOCK_S, (block + 1) * BLOCK_S)


def _search_interval(
    orbits: Orbits, site: Site, mask_deg: float, start_s: float, end_s: float
) -> Passes:
    """Return the passes that overlap an interval. Those of one satellite are in time order."""
    satellites = np.arange(len(orbits))
    parts, failures = [], []
    for margin_s in _MARGINS_S:
        steps = range(
            math.floor((start_s - margin_s) / STEP_S), math.ceil((end_s + margin_s) / STEP_S)
        )
        batch_count = math.ceil(len(satellites) * len(steps) / _MAX_BATCH_SAMPLES)
        batches = np.array_split(satellites, min(batch_count, len(satellites)))
        found, failed = zip(
            *(search_grid(orbits, site, mask_deg, batch, steps) for batch in batches), strict=True
        )
        failures += [orbits.names[index] for index in np.concatenate(failed)]
        passes = Passes.concatenate(found).select_overlapping(start_s, end_s)
        is_incomplete = np.isinf(passes.set_s - passes.rise_s) & (margin_s < _MARGINS_S[-1])
        satellites = np.unique(passes.satellite[is_incomplete])
        parts.append(passes.select(~np.isin(passes.satellite, satellites)))
        if not len(satellites):
            break
    if failures:
        omission = describe_omission(failures, "that SGP4 cannot propagate to the requested time")
        warnings.warn(f"Orbits {orbits.source}: {omission}", stacklevel=1)
    return Passes.concatenate(parts)
