"""A cell under `orbits`: the link follows the serving satellite's true position and velocity.

Vectors are east (x), north (y) and up (z) from the centre of the cell.
"""

import math
from collections.abc import Sequence

import numpy as np

from raenv.core import coverage
from raenv.core.records import DueUe, Records
from raenv.core.slot import Option
from raenv.core.timeline import Timeline
from raenv.leo import geometry, slot
from raenv.leo import records as leo
from raenv.leo.channel import SNR_STEP_DB
from raenv.leo.geometry import EARTH_RADIUS_KM, LIGHT_KM_PER_MS
from raenv.leo.observations import observe_satellite
from raenv.leo.options.satellite_pass import (
    get_current_geometry,
    locate_satellite,
    set_pool_geometry,
)
from raenv.leo.records import Geometry, TrackPoint

# Linear interpolation between this many points of a pass in low orbit is accurate to about 30 m.
TRACK_POINTS = 129


class State(leo.State, coverage.State):
    satellite: TrackPoint
    geometry: Geometry


class OrbitsEnv(leo.LeoEnv):
    state: State


def fill_track(
    track: np.ndarray, timeline: Timeline, satellite: int, slots: range, seed: int
) -> None:
    """Write samples of `satellite` during `slots` to the records `track`."""
    positions_km, velocities_km_per_s = timeline.compute_track(satellite, slots, seed, len(track))
    track["position_km"] = positions_km
    track["velocity"] = velocities_km_per_s / (1000 * LIGHT_KM_PER_MS)
    radii_km = np.linalg.norm(positions_km + np.array([0, 0, EARTH_RADIUS_KM]), axis=1)
    track["mask_range_km"] = geometry.compute_slant_range_km(
        radii_km - EARTH_RADIUS_KM, timeline.mask_deg
    )


def follow_and_begin(env: OrbitsEnv, due: Sequence[DueUe]) -> None:
    state = env.state
    follow_track(env, env.arrays.tracks[env.env_index], state.window_start, state.window_stop)
    for pool in env.pools:
        set_pool_geometry(env, pool, state.geometry)
    slot.begin(env, due)


def follow_track(env: OrbitsEnv, track: Sequence[TrackPoint], start: int, stop: int) -> None:
    """Set the state's satellite and geometry, for a `track` from the slot `start` to `stop`.

    The SNR is `snr_db` at the mask, and follows the free-space loss.
    """
    satellite, current = env.state.satellite, env.state.geometry
    interpolate_track(track, max(env.state.slot - start, 0) / (stop - start), satellite)
    position = satellite.position_km
    range_km = math.sqrt(position[0] ** 2 + position[1] ** 2 + position[2] ** 2)
    gain_db = max(20 * math.log10(satellite.mask_range_km / range_km), 0.0)
    current.elevation_deg = math.degrees(math.asin(min(max(position[2] / range_km, 0.0), 1.0)))
    current.rtt_ms = 2 * range_km / LIGHT_KM_PER_MS
    current.snr_db = env.arrays.pass_geometry[0].snr_db + gain_db
    current.table = min(round(gain_db / SNR_STEP_DB), len(env.arrays.detection_cdf) - 1)


def interpolate_track(track: Sequence[TrackPoint], elapsed: float, satellite: TrackPoint) -> None:
    index = int(elapsed * (len(track) - 1))
    before, after, weight = track[index], track[index + 1], elapsed * (len(track) - 1) - index
    satellite.mask_range_km = interpolate(before.mask_range_km, after.mask_range_km, weight)
    for axis in range(3):
        satellite.position_km[axis] = interpolate(
            before.position_km[axis], after.position_km[axis], weight
        )
        satellite.velocity[axis] = interpolate(before.velocity[axis], after.velocity[axis], weight)


def interpolate(start: float, end: float, weight: float) -> float:
    return start + weight * (end - start)


def get_serving_geometry(env: OrbitsEnv) -> Geometry:
    return env.state.geometry


def get_serving_satellite(env: OrbitsEnv) -> TrackPoint:
    return env.state.satellite


def compute_true_link(satellite: TrackPoint, x_km: float, y_km: float) -> tuple[float, float]:
    """Return the RTT in ms to a ground point, and its Doppler shift divided by the carrier."""
    x, y, z = geometry.convert_ground_point(x_km, y_km)
    position, velocity = satellite.position_km, satellite.velocity
    x, y, z = x - position[0], y - position[1], z - EARTH_RADIUS_KM - position[2]
    range_km = math.sqrt(x**2 + y**2 + z**2)
    approach = (x * velocity[0] + y * velocity[1] + z * velocity[2]) / range_km
    return 2 * range_km / LIGHT_KM_PER_MS, approach


def observe_with_window(env: OrbitsEnv, seen: leo.Observation) -> None:
    observe_satellite(env, seen)
    coverage.observe_window(env, seen)


ORBITS = Option(
    {
        slot.begin: follow_and_begin,
        get_current_geometry: get_serving_geometry,
        locate_satellite: get_serving_satellite,
        geometry.compute_link: compute_true_link,
    },
    Records(state=State),
)
WINDOW_OBSERVATIONS = Option({observe_satellite: observe_with_window})
