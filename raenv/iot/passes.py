"""Under `orbits`, each UE has its own passes, and sends to its highest satellite.

The engine's windows cover every time at which a point of the footprint can see a satellite. Within
one, a UE sleeps until a satellite rises at its own position. Vectors are in ECEF.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from raenv.core import coverage
from raenv.core.records import DueUe, Float32, Int32, PerDevice, Record, Records
from raenv.core.slot import Option
from raenv.core.streams import draw_bits, uniform
from raenv.iot import link, observations, propagation
from raenv.iot import records as iot
from raenv.leo.geometry import EARTH_RADIUS_KM, LIGHT_KM_PER_MS, convert_ground_point
from raenv.leo.options.orbits import TRACK_POINTS, interpolate
from raenv.orbits.geometry import WGS84_FLATTENING, WGS84_RADIUS_KM

Vector = Annotated[np.ndarray, ("f8", 3)]
Key = Annotated[int, "u8"]


class Pass(Record):
    """A satellite, from its rise over the footprint until it sets there."""

    satellite: Int32  # an index into `Orbits.names`
    key: Key  # random bits that identify the pass
    rise_slot: float
    set_slot: float
    mask_range_km: float  # its range at `elevation_deg`
    max_step_km: float  # the most that it moves in one slot
    track_km: Annotated[np.ndarray, ("f8", (TRACK_POINTS, 3))]  # at equally spaced times


class Arrays(NamedTuple):
    passes: np.ndarray  # (envs, capacity): those that overlap the engine's window


class Config(iot.Config):
    has_devices: bool
    mask_sine: float
    site_axes: Annotated[np.ndarray, ("f8", (3, 3))]  # east, north and up at the centre


class State(coverage.State):
    pass_count: Int32


class Ue(iot.Ue):
    # As in `Device`. Without devices, each UE draws them.
    x: PerDevice[Float32]
    y: PerDevice[Float32]
    is_located: PerDevice[bool]
    up: PerDevice[Vector]
    position_km: PerDevice[Vector]
    link_key: PerDevice[Key]  # with a pass's key, the seed of its draws for that pass
    pass_key: PerDevice[Key]  # of its satellite's pass
    set_slot: PerDevice[int]  # the first in which that satellite is below its mask


def select_highest_satellite(env: Any, sender: DueUe) -> None:
    """Link the UE to its highest satellite. If it has none in view, it sleeps."""
    config, ue, slot = env.config, env.ues[sender.ue], env.state.slot
    passes = env.arrays.passes[env.env_index, : env.state.pass_count]
    if not ue.is_located:
        locate_ue(config, ue)
    highest_index, max_sine, range_km = -1, config.mask_sine, 0.0
    for index, candidate in enumerate(passes):
        if candidate.rise_slot <= slot < candidate.set_slot:
            height_km, distance_km = compute_offset_km(candidate, ue, slot)
            if height_km > max_sine * distance_km:
                highest_index, max_sine, range_km = index, height_km / distance_km, distance_km
    if highest_index < 0:
        coverage.sleep_until(env, sender, find_next_rise(env, passes, ue))
        return
    highest = passes[highest_index]
    if ue.pass_key != highest.key:
        ue.satellite, ue.pass_key = highest.satellite, highest.key
        ue.set_slot = find_crossing(config, highest, ue, slot, True)
        ue.link_stream.counter = ue.link_key ^ highest.key
        propagation.draw_variates(ue)
    ue.elevation_deg = math.degrees(math.asin(min(max_sine, 1.0)))
    ue.rtt_ms = 2 * range_km / LIGHT_KM_PER_MS
    ue.time_left_ms = max(ue.set_slot - slot, 1) * config.slot_ms
    ue.free_space_snr_db = config.snr_db + 20 * math.log10(highest.mask_range_km / range_km)


def locate_ue(config: Any, ue: Ue) -> None:
    """Put `ue` on the WGS84 ellipsoid, with its `x` east and its `y` north of the centre."""
    if not config.has_devices:
        radius, angle = math.sqrt(uniform(ue.link_stream)), 2 * math.pi * uniform(ue.link_stream)
        ue.x, ue.y = radius * math.cos(angle), radius * math.sin(angle)
    ue.is_located, ue.link_key = True, draw_bits(ue.link_stream)
    axes, up, radius_km = config.site_axes, ue.up, config.footprint_km
    x, y, z = convert_ground_point(radius_km * np.float64(ue.x), radius_km * np.float64(ue.y))
    for axis in range(3):
        up[axis] = (x * axes[0, axis] + y * axes[1, axis] + z * axes[2, axis]) / EARTH_RADIUS_KM
    polar_ratio = (1 - WGS84_FLATTENING) ** 2
    normal_km = WGS84_RADIUS_KM / math.sqrt(1 - (1 - polar_ratio) * up[2] ** 2)
    for axis in range(3):
        ue.position_km[axis] = normal_km * up[axis]
    ue.position_km[2] *= polar_ratio


def compute_offset_km(satellite_pass: Pass, ue: Ue, slot: int) -> tuple[float, float]:
    """Return the satellite's height above the horizontal plane of `ue` in `slot`, and its range."""
    duration = satellite_pass.set_slot - satellite_pass.rise_slot
    position = (slot - satellite_pass.rise_slot) / duration * (TRACK_POINTS - 1)
    index, track = min(int(position), TRACK_POINTS - 2), satellite_pass.track_km
    height_km = squared_range = 0.0
    for axis in range(3):
        offset_km = interpolate(track[index, axis], track[index + 1, axis], position - index)
        offset_km -= ue.position_km[axis]
        height_km += offset_km * ue.up[axis]
        squared_range += offset_km**2
    return height_km, math.sqrt(squared_range)


def find_crossing(config: Config, satellite_pass: Pass, ue: Ue, slot: int, is_in_view: bool) -> int:
    """Return the first slot from `slot` on in which `is_in_view` is wrong, or one after the pass.

    Each step skips the slots that the satellite needs at least to reach the cone of the mask.
    """
    max_change_km = (1 + config.mask_sine) * satellite_pass.max_step_km
    while slot < satellite_pass.set_slot:
        height_km, range_km = compute_offset_km(satellite_pass, ue, slot)
        clearance_km = height_km - config.mask_sine * range_km
        if (clearance_km > 0) != is_in_view:
            break
        slot += 1 + int(abs(clearance_km) / max_change_km)
    return slot


def find_next_rise(env: Any, passes: Sequence[Pass], ue: Ue) -> int:
    """Return the next slot with a satellite in view of `ue`, or the end of the engine's window."""
    next_slot = env.state.window_stop
    for candidate in passes:
        first_slot = max(env.state.slot + 1, math.ceil(candidate.rise_slot))
        if first_slot < next_slot:
            slot = find_crossing(env.config, candidate, ue, first_slot, False)
            if slot < candidate.set_slot:
                next_slot = min(next_slot, slot)
    return next_slot


def count_further_satellites(env: Any, attempts: Sequence[iot.Attempt]) -> None:
    """For `collision_rate`, count the resources of each satellite that has received a replica."""
    if env.state.slot < env.config.traffic_slots:
        for pool in env.pools:
            env.counters.covered_resources += max(pool.satellite_count - 1, 0) * pool.size
    observations.count_window(env, attempts)


def observe_with_times(env: iot.IotEnv, seen: iot.Observation) -> None:
    observations.observe_satellite(env, seen)
    coverage.observe_window(env, seen)


PASSES = Option(
    {
        link.select_satellite: select_highest_satellite,
        observations.count_window: count_further_satellites,
        observations.observe_satellite: observe_with_times,
    },
    Records(Config, State, ue=Ue),
)
