"""Beam hopping: the receivers are assigned to the beams with the highest scores.

Each receiver has its own preamble pools, so a dark beam costs almost no CPU time.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from raenv.core import parking, records
from raenv.core.records import NO_INDEX, DueUe, Int8, Int32, PerDevice, Records
from raenv.core.slot import Option, newcomers
from raenv.core.streams import uniform
from raenv.leo import geometry, link, slot
from raenv.leo import records as leo
from raenv.leo.controls import apply_action
from raenv.leo.observations import observe_satellite
from raenv.leo.options import step1
from raenv.leo.options.satellite_pass import get_current_geometry, locate_satellite
from raenv.leo.records import Beam
from raenv.leo.setting_groups import MAX_BEAMS
from raenv.station.slot import NOT_CONTROLLED, fraction

RATE_SLOTS = 32  # the time constant of the estimated rates
HOT_SPOT_WIDTH = 0.5  # its standard deviation, in beam spacings

ForEachBeam = Annotated[list[float], ("f4", MAX_BEAMS)]


class Config(leo.Config):
    altitude_km: float
    footprint_km: float
    receivers: int
    leakage: float  # the share of a UE's power that reaches an adjacent beam
    hot_spot_share: float
    hot_spot_ms: float
    hot_spot_radius: float  # of its path, in beam spacings
    beams_at: int  # where the control starts in the action


class State(leo.State):
    lighting_count: int  # receiver assignments in this episode
    hot_spot_phase: float


class Ue(records.Ue):
    has_beam: PerDevice[bool]
    beam: PerDevice[Int8]


class Pool(leo.Pool):
    first_root: Int32
    interference: float  # from the adjacent beams, in UEs at the target power


class Observation(leo.Observation):
    dark_: ForEachBeam
    rate_: ForEachBeam
    expected_: ForEachBeam
    backlog_: ForEachBeam


class BeamsEnv(leo.LeoEnv):
    config: Config
    state: State
    ues: Sequence[Ue]
    pools: Sequence[Pool]


def assign_beams_and_begin(env: BeamsEnv, due: Sequence[DueUe]) -> None:
    """Assign beams and receivers, and postpone each UE in a dark beam by one slot."""
    beams = env.arrays.beams[env.env_index]
    if env.config.hot_spot_share:
        move_hot_spot(env, beams)
    for newcomer in newcomers(env, due):
        ue = env.ues[newcomer.ue]
        if not ue.has_beam:  # a device keeps its beam
            ue.has_beam, ue.beam = True, draw_beam_index(beams, uniform(env.state.traffic_stream))
    update_receivers(env, beams)
    for beam_index, beam in enumerate(beams):
        beam.due, beam.waited, beam.sending = count_absent_ues(env, beam_index), beam.waiting, 0
        if beam.receiver != NO_INDEX:
            configure_beam_pools(env, beam)
    for sender in due:
        beam = beams[env.ues[sender.ue].beam]
        beam.due += 1
        if beam.receiver == NO_INDEX:
            wait_for_receiver(env, sender)
    for beam in beams:
        beam.waiting = beam.due if beam.receiver == NO_INDEX else 0
    slot.begin(env, due)


# `PARKED_BEAMS` replaces the next three steps.


def update_receivers(env: BeamsEnv, beams: Sequence[Beam]) -> None:
    assign_receivers(env, beams)


def count_absent_ues(env: BeamsEnv, beam_index: int) -> int:
    """Count the UEs that wait in a beam, and are not among the due UEs."""
    return 0


def wait_for_receiver(env: BeamsEnv, sender: DueUe) -> None:
    sender.postponed_slots = 1


def move_hot_spot(env: BeamsEnv, beams: Sequence[Beam]) -> None:
    """Update the beams' shares: a Gaussian circles the middle beam, over a uniform base."""
    config, total = env.config, 0.0
    revolutions = env.state.hot_spot_phase + env.state.slot * config.slot_ms / config.hot_spot_ms
    x = config.hot_spot_radius * math.cos(2 * math.pi * revolutions)
    y = config.hot_spot_radius * math.sin(2 * math.pi * revolutions)
    for beam in beams:
        total += math.exp(-((beam.x - x) ** 2 + (beam.y - y) ** 2) / (2 * HOT_SPOT_WIDTH**2))
        beam.cumulative_share = total
    for beam_index, beam in enumerate(beams):
        uniform_share = (beam_index + 1) / len(beams)
        beam.cumulative_share = uniform_share + config.hot_spot_share * (
            beam.cumulative_share / total - uniform_share
        )


def draw_beam_index(beams: Sequence[Beam], draw: float) -> int:
    """Return the beam index of a new UE, from a uniform `draw`."""
    low, high = 0, len(beams) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if draw < beams[middle].cumulative_share else (middle + 1, high)
    return low


def assign_receivers(env: BeamsEnv, beams: Sequence[Beam]) -> None:
    for beam in beams:
        beam.receiver = NO_INDEX
    for receiver in range(env.config.receivers):
        beam = beams[receiver if env.config.receivers == len(beams) else find_best_dark_beam(beams)]
        env.state.lighting_count += 1
        beam.receiver, beam.last_lighting = receiver, env.state.lighting_count


def find_best_dark_beam(beams: Sequence[Beam]) -> int:
    """Return the index of the dark beam with the top score, or the least recently lit on a tie."""
    best_index, best_score, lighting = 0, -1.0, 0
    for beam_index, beam in enumerate(beams):
        is_better = beam.score > best_score or (
            beam.score == best_score and beam.last_lighting < lighting
        )
        if is_better and beam.receiver == NO_INDEX:
            best_index, best_score, lighting = beam_index, beam.score, beam.last_lighting
    return best_index


def configure_beam_pools(env: BeamsEnv, beam: Beam) -> None:
    """Give the pools of the beam's receiver its roots, and the geometry of its centre."""
    current, start = get_current_geometry(env), env.arrays.pass_geometry[0]
    rtt_ms, snr_db = current.rtt_ms, current.snr_db
    if env.config.footprint_km:
        rtt_ms, _ = geometry.compute_link(locate_satellite(env), beam.x_km, beam.y_km)
        snr_db += 20 * math.log10(current.rtt_ms / rtt_ms)
    first_pool = beam.receiver * env.config.pool_count
    for pool in env.pools[first_pool : first_pool + env.config.pool_count]:
        pool.rtt_ms, pool.snr_db, pool.path_gain_db = rtt_ms, snr_db, snr_db - start.snr_db
        pool.first_root = beam.first_root


def get_beam_pool(env: BeamsEnv, ue: DueUe) -> int:
    receiver = env.arrays.beams[env.env_index, env.ues[ue.ue].beam].receiver
    return receiver * env.config.pool_count + link.pool_of(env, ue)


def get_beam_centre_km(env: BeamsEnv, ue: Ue) -> tuple[float, float]:
    beam = env.arrays.beams[env.env_index, ue.beam]
    return beam.x_km, beam.y_km


def receive_in_beams(env: BeamsEnv, attempts: Sequence[leo.Attempt]) -> None:
    beams, pool_count = env.arrays.beams[env.env_index], env.config.pool_count
    for attempt in attempts:
        beams[env.ues[attempt.ue].beam].sending += 1
    for beam in beams:
        if beam.receiver != NO_INDEX:
            for pool in env.pools[beam.receiver * pool_count : (beam.receiver + 1) * pool_count]:
                pool.interference = env.config.leakage * count_adjacent_senders(beams, beam)
    slot.step1_receive(env, attempts)
    for beam in beams:
        beam.dark_slots += 1
        if beam.receiver != NO_INDEX:
            estimated_ues = 0
            for pool in env.pools[beam.receiver * pool_count : (beam.receiver + 1) * pool_count]:
                estimated_ues += pool.estimated_ues
            update_rate(beam, estimated_ues / env.config.preambles)


def count_adjacent_senders(beams: Sequence[Beam], beam: Beam) -> int:
    senders = 0
    for neighbour in beam.neighbours:
        if neighbour != NO_INDEX:
            senders += beams[neighbour].sending
    return senders


def update_rate(beam: Beam, load: float) -> None:
    """Update the beam's rate from `load`, which has accumulated since it was last lit."""
    weight = 1 - math.exp(-beam.dark_slots / RATE_SLOTS)
    beam.rate += weight * (load / beam.dark_slots - beam.rate)
    beam.dark_slots = 0


def detect_with_beam_interference(
    env: BeamsEnv, preambles: Sequence[leo.Preamble], interferers: float
) -> None:
    step1.detect_with_interference(
        env, preambles, interferers + env.pools[preambles[0].pool].interference
    )


def apply_with_scores(env: BeamsEnv, action: np.ndarray) -> None:
    apply_action(env, action)
    if env.config.beams_at != NOT_CONTROLLED:
        for beam_index, beam in enumerate(env.arrays.beams[env.env_index]):
            beam.score = fraction(action[env.config.beams_at + beam_index])


BEAMS = Option(
    {
        slot.begin: assign_beams_and_begin,
        link.pool_of: get_beam_pool,
        link.beam_centre_km: get_beam_centre_km,
        slot.step1_receive: receive_in_beams,
        step1.detect_with_interference: detect_with_beam_interference,
        apply_action: apply_with_scores,
    },
    Records(config=Config, state=State, ue=Ue, pool=Pool),
)


# The engine parks the UEs of a dark beam, so that no slot visits them. Beam n is group n + 1.


def close_dark_beams(env: Any) -> None:
    beams = env.arrays.beams[env.env_index]
    assign_receivers(env, beams)
    for beam_index, beam in enumerate(beams):
        env.state.is_group_closed[beam_index + 1] = beam.receiver == NO_INDEX


def keep_receivers(env: BeamsEnv, beams: Sequence[Beam]) -> None:
    """`close_dark_beams` has assigned them already."""


def count_parked_ues(env: Any, beam_index: int) -> int:
    return env.state.parked_counts[beam_index + 1]


def park_in_beam(env: BeamsEnv, sender: DueUe) -> None:
    parking.park(env, sender, int(env.ues[sender.ue].beam) + 1)


PARKED_BEAMS = Option(
    {
        parking.close_groups: close_dark_beams,
        update_receivers: keep_receivers,
        count_absent_ues: count_parked_ues,
        wait_for_receiver: park_in_beam,
    },
    parking.PARKING_RECORDS,
)


# the true state, for oracle policies


def observe_beams(env: BeamsEnv, seen: Observation) -> None:
    for index in range(env.config.pool_count):
        observe_mean_pool(env, index, seen)
    beams, max_class = env.arrays.beams[env.env_index], env.arrays.rars.shape[2] - 1
    round_slots = len(beams) / env.config.receivers
    for index, beam in enumerate(beams):
        seen.dark_[index] = beam.dark_slots / (beam.dark_slots + round_slots)
        seen.rate_[index] = beam.rate
        seen.expected_[index] = min(beam.rate * (beam.dark_slots + 1), max_class)
        # The UEs that became due in this slot estimate those of the next.
        seen.backlog_[index] = beam.waiting + max(beam.due - beam.waited, 0)


def observe_mean_pool(env: BeamsEnv, pool_index: int, seen: Observation) -> None:
    """Write the entries of pool `pool_index`, as means over the lit beams."""
    config, size = env.config, env.pools[pool_index].size
    rars, feedback = env.arrays.rars[env.env_index], env.arrays.feedback[env.env_index]
    for estimate in range(rars.shape[1]):
        preamble_count = 0
        for index in range(pool_index, len(env.pools), config.pool_count):
            preamble_count += rars[index, estimate].preambles
        seen.class_[pool_index, estimate] = preamble_count / (size * config.receivers)
    decoded = collided = unused = recent = slow = long = 0.0
    for index in range(pool_index, len(env.pools), config.pool_count):
        outcomes, pool = feedback[index, env.state.slot % feedback.shape[1]], env.pools[index]
        decoded += outcomes.decoded
        collided += outcomes.collided
        unused += outcomes.unused
        recent += pool.recent_load
        slow += pool.slow_load
        long += pool.long_load
    seen.grants_decoded[pool_index] = decoded / config.receivers
    seen.grants_collided[pool_index] = collided / config.receivers
    seen.grants_unused[pool_index] = unused / config.receivers
    seen.recent_load[pool_index] = recent / config.receivers
    seen.load_trend[pool_index] = (recent - slow) / config.receivers
    seen.long_load[pool_index] = long / config.receivers
    seen.elevation = env.pools[pool_index].elevation_deg / 90


BEAM_OBSERVATIONS = Option({observe_satellite: observe_beams}, Records(seen=Observation))
