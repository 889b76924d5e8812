"""The constellation under `orbits`: each choice follows a real pass, or is empty."""

from collections.abc import Sequence
from typing import Any

from raenv.constellation import records, slot
from raenv.constellation.advance import advance
from raenv.constellation.records import Attempt, PerSatellite, get_class_pools, get_selected_pool
from raenv.core.coverage import SERVICE_SCALE_S, scale_slots
from raenv.core.records import Record, Records
from raenv.core.slot import Option, get_pool_resources
from raenv.leo import slot as leo
from raenv.leo.options import satellite_pass
from raenv.leo.options.orbits import follow_track


class Pool(records.Pool):
    # The slots in which its satellite is a choice. Both are 0 if the choice is empty.
    track_start: int
    track_stop: int
    time_left: float  # as it is observed


class UeObservation(Record):
    time_left_: PerSatellite


def has_track(pool: Pool) -> bool:
    return pool.track_start < pool.track_stop


def follow_tracks(env: Any) -> None:
    pool_count = env.config.pool_count
    for choice, track in enumerate(env.arrays.tracks[env.env_index]):
        pools = env.pools[choice * pool_count : (choice + 1) * pool_count]
        if has_track(pools[0]):
            follow_track(env, track, pools[0].track_start, pools[0].track_stop)
            for pool in pools:
                satellite_pass.set_pool_geometry(env, pool, env.state.geometry)
                remaining_slots = pool.track_stop - env.state.slot
                pool.time_left = scale_slots(env.config, remaining_slots, SERVICE_SCALE_S)


def observe_with_time_left(env: Any, attempt: Attempt, seen: Any) -> None:
    slot.observe_ue(env, attempt, seen)
    pools: Any = get_class_pools(env, attempt)
    for choice, pool in enumerate(pools):
        seen.time_left_[choice] = pool.time_left


def convert_empty_choice(env: Any, attempt: Attempt) -> None:
    """Make a UE that has picked an empty choice wait."""
    if attempt.action and not records.is_in_view(get_selected_pool(env, attempt)):
        attempt.action = 0


def convert_and_advance(env: Any, attempt: Attempt) -> float:
    convert_empty_choice(env, attempt)
    return advance(env, attempt)


def convert_and_send(env: Any, attempts: Sequence[Attempt]) -> None:
    for attempt in attempts:
        convert_empty_choice(env, attempt)
    slot.send(env, attempts)


def detect_in_view(env: Any, attempts: Sequence[Attempt]) -> None:
    """An empty choice has no false alarms, and its preambles do not count in `collision_rate`."""
    leo.step1_detect(env, attempts)
    for pool in env.pools:
        if not has_track(pool):
            if env.state.slot < env.config.traffic_slots:
                env.counters.covered_resources -= pool.size
            for preamble in get_pool_resources(env.resources, pool):
                preamble.estimate = 0


CHOICES_IN_VIEW = Option(
    {
        satellite_pass.move_satellites: follow_tracks,
        records.is_in_view: has_track,
        slot.observe_ue: observe_with_time_left,
        advance: convert_and_advance,
        slot.send: convert_and_send,
        leo.step1_detect: detect_in_view,
    },
    Records(pool=Pool, seen=UeObservation),
)
