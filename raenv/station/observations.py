"""The layout of a station's observation, which has entries for each pool of resources."""

from collections.abc import Mapping

from raenv.core.definition import Bounds
from raenv.core.device_classes import get_pool_suffixes
from raenv.station.settings import StationSettings

# The time constants of the exponential moving averages.
FAST_EMA_SLOTS, SLOW_EMA_SLOTS, LONG_EMA_SLOTS = 8, 64, 512


def expand_bounds_by_pool(settings: StationSettings, bounds: Bounds) -> Bounds:
    """Repeat `bounds` for each pool, adding `pool_share` if the partition is controlled."""
    if "partition" in settings.controls:
        bounds = bounds | {"pool_share": (0, 1)}
    suffixes = get_pool_suffixes(settings)
    return {name + suffix: limits for suffix in suffixes for name, limits in bounds.items()}


def map_pool_entries(
    settings: StationSettings, row_lengths: Mapping[str, int]
) -> dict[str, tuple[str, int]]:
    """Return the field of `seen`, and the index in it, of each pool's observation entries.

    Args:
        row_lengths: the number of entries per pool, for each field.
    """
    locations: dict[str, tuple[str, int]] = {}
    for pool, suffix in enumerate(get_pool_suffixes(settings)):
        for field, length in row_lengths.items():
            names = [f"{field}{n}" for n in range(length)] if length > 1 else [field]
            locations |= {name + suffix: (field, pool * length + n) for n, name in enumerate(names)}
    return locations
