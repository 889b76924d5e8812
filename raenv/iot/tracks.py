"""Uncompiled code for `passes`: the footprint's elevation mask, and the satellites' tracks."""

import functools
import math

import numpy as np

from raenv.core.records import build_dtype
from raenv.core.timeline import Timeline
from raenv.iot.passes import Pass
from raenv.leo import geometry
from raenv.leo.coverage import compute_altitude_range_km
from raenv.leo.options.orbits import TRACK_POINTS
from raenv.orbits.elements import Orbits
from raenv.orbits.geometry import compute_ecef_states
from raenv.orbits.passes import compute_passes
from raenv.traffic import CoverageWindow
from raenv.utils.errors import UsageError
from raenv.utils.times import DAY_S

# The mask is computed on a sphere, from which distances on the ellipsoid differ by under this.
_FLATTENING_FACTOR = 1.02


def compute_footprint_mask_deg(orbits: Orbits, mask_deg: float, footprint_km: float) -> float:
    """Return the least elevation at the centre of a satellite above `mask_deg` in the footprint."""
    if not footprint_km:
        return mask_deg
    altitudes_km = np.linspace(*compute_altitude_range_km(orbits), 16)
    angles = np.array([geometry.compute_central_angle(each, mask_deg) for each in altitudes_km])
    angles += _FLATTENING_FACTOR * footprint_km / geometry.EARTH_RADIUS_KM
    radius_ratios = geometry.EARTH_RADIUS_KM / (geometry.EARTH_RADIUS_KM + altitudes_km)
    elevations_deg = np.degrees(np.arctan2(np.cos(angles) - radius_ratios, np.sin(angles)))
    return math.floor(10 * elevations_deg.min()) / 10


def estimate_pass_capacity(timeline: Timeline) -> int:
    """Return a count well above the passes that overlap one window, from those of one day."""
    start_s = timeline.origin_s
    passes = compute_passes(
        timeline.orbits, timeline.site, timeline.mask_deg, start_s, start_s + DAY_S
    )
    risen_counts = passes.rise_s.searchsorted(passes.set_s)
    ended_counts = np.sort(passes.set_s).searchsorted(passes.rise_s)
    return 2 * int((risen_counts - ended_counts).max(initial=0)) + 8


def load_passes(
    rows: np.ndarray,
    timeline: Timeline,
    window: CoverageWindow,
    first_slot: int,
    seed: int,
    mask_deg: float,
) -> int:
    """Write the passes that overlap `window` to the `Pass` records `rows`, and return their count.

    Args:
        first_slot: `window.start`, or an earlier slot from which a probe stretches the window.
        mask_deg: the elevation mask of a UE.
    """
    start_s, last_s = (timeline.get_time_s(slot, seed) for slot in (window.start, window.stop - 1))
    passes = compute_passes(timeline.orbits, timeline.site, timeline.mask_deg, start_s, last_s)
    if (count := len(passes.satellite)) > len(rows):
        raise UsageError(
            f"{count} satellites of {timeline.orbits.source} pass during one window; expected at "
            f"most {len(rows)}, from the first day. Choose a later start_time."
        )
    for index, identity in enumerate(zip(*(column.tolist() for column in passes[:3]), strict=True)):
        rows[index] = _build_pass(timeline.orbits, mask_deg, *identity)
    slot_s = timeline.slot_s * (window.stop - window.start) / (window.stop - first_slot)
    rows["rise_slot"][:count] = first_slot + (passes.rise_s - start_s) / slot_s
    rows["set_slot"][:count] = first_slot + (passes.set_s - start_s) / slot_s
    rows["max_step_km"][:count] *= slot_s
    return count


@functools.lru_cache(maxsize=4096)
def _build_pass(
    orbits: Orbits, mask_deg: float, satellite: int, rise_s: float, set_s: float
) -> np.void:
    """Return the fields of a `Pass` that are the same in every episode, for slots of one second."""
    times_s = np.linspace(rise_s, set_s, TRACK_POINTS)
    positions_km, velocities_km_per_s = compute_ecef_states(orbits, satellite, times_s)
    altitude_km = np.linalg.norm(positions_km, axis=1).mean() - geometry.EARTH_RADIUS_KM
    row = np.zeros(1, build_dtype(Pass))
    row["satellite"], row["track_km"] = satellite, positions_km
    row["key"] = np.random.SeedSequence([satellite, round(rise_s) % 2**63]).generate_state(1, "u8")
    row["mask_range_km"] = geometry.compute_slant_range_km(altitude_km, mask_deg)
    row["max_step_km"] = np.linalg.norm(velocities_km_per_s, axis=1).max()
    return row[0]
