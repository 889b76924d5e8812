"""UEs with a position in the beam's footprint, and a persistent error in their estimate of it."""

import math
from collections.abc import Sequence

import numpy as np

from raenv.core import parts, records
from raenv.core.devices import Device
from raenv.core.records import DueUe, Int32, PerDevice, Records
from raenv.core.slot import Option, newcomers
from raenv.core.streams import normal, uniform
from raenv.leo import geometry, link, slot
from raenv.leo import records as leo
from raenv.leo.options.satellite_pass import get_current_geometry, locate_satellite


class Config(leo.Config):
    altitude_km: float
    footprint_km: float
    position_error_m: float
    gnss_outage: float
    carrier_ghz: float
    link_fn: int


class Ue(records.Ue):
    has_position: PerDevice[bool]
    # From the centre of the middle beam. The satellite flies along x; with `orbits`, x is east.
    x_km: PerDevice[float]
    y_km: PerDevice[float]
    estimated_x_km: PerDevice[float]
    estimated_y_km: PerDevice[float]
    distance_m: PerDevice[float]  # from the centre of its own beam
    # The results of `link_fn`, or 0.
    timing_error_us: PerDevice[float]
    doppler_hz: PerDevice[float]
    gain_db: PerDevice[float]


class Attempt(leo.Attempt):
    rtt_ms: float
    timing_error_us: float  # positive if late
    doppler_hz: float
    gain_db: float  # relative to a UE at the centre of its beam
    # `peaks` sets the rest.
    lag: Int32  # of its first tap, from the start of its zone, before the Doppler shift
    is_received: bool
    is_outside_zone: bool


class FootprintEnv(leo.LeoEnv):
    config: Config
    ues: Sequence[Ue]


def assign_positions_and_begin(env: FootprintEnv, due: Sequence[DueUe]) -> None:
    for newcomer in newcomers(env, due):
        if not env.ues[newcomer.ue].has_position:  # a device keeps its position
            assign_position(env, env.ues[newcomer.ue])
    slot.begin(env, due)


def assign_position(env: FootprintEnv, ue: Ue) -> None:
    """Draw a UE's position and errors from the traffic stream, which all policies share."""
    config, stream = env.config, env.state.traffic_stream
    (centre_x_km, centre_y_km), (x, y) = link.beam_centre_km(env, ue), draw_disc_position(env, ue)
    ue.has_position, ue.distance_m = True, 1000 * config.footprint_km * math.hypot(x, y)
    ue.estimated_x_km = ue.x_km = centre_x_km + config.footprint_km * x
    ue.estimated_y_km = ue.y_km = centre_y_km + config.footprint_km * y
    if config.link_fn:
        errors = env.scratch[:3]
        parts.call_on_triple(config, config.link_fn, ue.x_km, ue.y_km, uniform(stream), errors)
        ue.timing_error_us, ue.doppler_hz, ue.gain_db = errors[0], errors[1], errors[2]
    elif config.gnss_outage and uniform(stream) < config.gnss_outage:
        ue.estimated_x_km, ue.estimated_y_km = centre_x_km, centre_y_km
    elif config.position_error_m:
        ue.estimated_x_km += config.position_error_m / 1000 * normal(stream)
        ue.estimated_y_km += config.position_error_m / 1000 * normal(stream)


def draw_disc_position(env: FootprintEnv, ue: Ue) -> tuple[float, float]:
    """Draw a uniform point of the unit disc."""
    stream = env.state.traffic_stream
    radius, angle = math.sqrt(uniform(stream)), 2 * math.pi * uniform(stream)
    return radius * math.cos(angle), radius * math.sin(angle)


def get_device_position(env: FootprintEnv, device: Device) -> tuple[float, float]:
    return np.float64(device.x), np.float64(device.y)


def receive_over_links(env: FootprintEnv, attempts: Sequence[Attempt]) -> None:
    satellite = locate_satellite(env)
    for attempt in attempts:
        update_link(env, attempt, satellite)
    slot.step1_receive(env, attempts)


def update_link(env: FootprintEnv, attempt: Attempt, satellite: geometry.Satellite) -> None:
    """Set the attempt's link. A UE compensates for the delay and Doppler that it estimates."""
    ue = env.ues[attempt.ue]
    rtt_ms, doppler = geometry.compute_link(satellite, ue.x_km, ue.y_km)
    attempt.rtt_ms, attempt.gain_db = rtt_ms, ue.gain_db
    attempt.timing_error_us, attempt.doppler_hz = ue.timing_error_us, ue.doppler_hz
    if not env.config.link_fn:
        centre_ms = env.pools[env.resources[attempt.resource].pool].rtt_ms
        attempt.gain_db = 20 * math.log10(centre_ms / rtt_ms)
    if env.config.position_error_m or env.config.gnss_outage:
        estimated_rtt_ms, estimated_doppler = geometry.compute_link(
            satellite, ue.estimated_x_km, ue.estimated_y_km
        )
        attempt.timing_error_us = 1000 * (rtt_ms - estimated_rtt_ms)
        attempt.doppler_hz = 1e9 * env.config.carrier_ghz * (doppler - estimated_doppler)


def get_attempt_rtt_ms(env: FootprintEnv, attempt: Attempt) -> float:
    return attempt.rtt_ms


def compute_path_gain_db(env: FootprintEnv, attempt: Attempt) -> float:
    return link.path_gain_db(env, attempt) + attempt.gain_db


def compute_ue_snr_db(env: FootprintEnv, ue: Ue) -> float:
    """Return the UE's SNR. The gain from `link_fn` replaces the free-space loss in the beam."""
    x_km, y_km = link.beam_centre_km(env, ue) if env.config.link_fn else (ue.x_km, ue.y_km)
    current = get_current_geometry(env)
    rtt_ms, _ = geometry.compute_link(locate_satellite(env), x_km, y_km)
    return current.snr_db + 20 * math.log10(current.rtt_ms / rtt_ms) + ue.gain_db


FOOTPRINT = Option(
    {
        slot.begin: assign_positions_and_begin,
        slot.step1_receive: receive_over_links,
        slot.round_trip_ms: get_attempt_rtt_ms,
        link.path_gain_db: compute_path_gain_db,
        link.snr_db: compute_ue_snr_db,
    },
    Records(config=Config, ue=Ue, attempt=Attempt),
)
DEVICE_POSITIONS = Option({draw_disc_position: get_device_position})
