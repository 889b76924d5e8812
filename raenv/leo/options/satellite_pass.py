"""A satellite that rises and sets, so that its round trip and SNR change."""

from collections.abc import Sequence
from typing import Any

from raenv.core.records import DueUe
from raenv.core.slot import Option
from raenv.leo import geometry, slot
from raenv.leo.records import Geometry, LeoEnv, Pool


def move_satellites(env: LeoEnv) -> None:
    """Move each satellite along its pass."""
    steps = env.arrays.pass_geometry
    elapsed_steps = int(env.state.slot * env.config.geometry_steps_per_slot)
    last_step = len(steps) - 1
    for pool in env.pools:
        step = pool.pass_start + elapsed_steps
        current = steps[
            step % len(steps) if env.config.passes_repeat else min(max(step, 0), last_step)
        ]
        set_pool_geometry(env, pool, current)


def set_pool_geometry(env: LeoEnv, pool: Pool, current: Geometry) -> None:
    pool.rtt_ms, pool.elevation_deg = current.rtt_ms, current.elevation_deg
    pool.table, pool.snr_db = current.table, current.snr_db
    pool.path_gain_db = current.snr_db - env.arrays.pass_geometry[0].snr_db


def get_current_geometry(env: LeoEnv) -> Geometry:
    """Return the geometry of a single satellite in this slot, with or without a pass."""
    steps = env.arrays.pass_geometry
    step = int(env.state.slot * env.config.geometry_steps_per_slot)
    return steps[min(max(step, 0), len(steps) - 1)]


def locate_satellite(env: Any) -> geometry.Satellite:
    """Return that satellite as the first argument of `geometry.compute_link`."""
    return geometry.compute_satellite_state(env.config.altitude_km, get_current_geometry(env).angle)


def move_and_begin(env: LeoEnv, due: Sequence[DueUe]) -> None:
    move_satellites(env)
    slot.begin(env, due)


PASS = Option({slot.begin: move_and_begin})
