"""Options of Step 1: the preamble choice, power ramping, and the detection models."""

from collections.abc import Sequence

from raenv.core import parts
from raenv.core.records import DueUe
from raenv.core.slot import Option
from raenv.core.streams import invert_cdf, uniform
from raenv.leo import slot
from raenv.leo.callbacks import compute_ramping_probability
from raenv.leo.channel import SNR_STEP_DB, compute_sinr_db
from raenv.leo.records import Attempt, LeoEnv, Pool, Preamble


def pick_by_callback(env: LeoEnv, ue: DueUe | Attempt, pool: Pool) -> int:
    draw = uniform(env.state.protocol_stream)
    return int(parts.call_for_ue(env, ue.ue, env.config.preamble_fn, ue.number, pool.size, draw))


PREAMBLE_FN = Option({slot.step1_pick_preamble: pick_by_callback})


def drop_missed_preambles(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    slot.step1_hear(env, attempts)
    for attempt in attempts:
        if not draw_reception(env, attempt):
            env.resources[attempt.resource].heard -= 1


def draw_reception(env: LeoEnv, attempt: Attempt) -> bool:
    if env.config.detects_only_singles and env.resources[attempt.resource].contenders > 1:
        return True  # a UE too weak to be detected still causes a collision
    probability = get_reception_probability(env, attempt)
    return probability >= 1 or uniform(env.state.channel_stream) < probability


def get_reception_probability(env: LeoEnv, attempt: Attempt) -> float:
    if env.config.detection_fn:
        return parts.call_for_ue(env, attempt.ue, env.config.detection_fn, attempt.number, 0, 0)
    return compute_ramping_probability(attempt.number)


RAMPING = Option({slot.step1_hear: drop_missed_preambles})


def detect_among_neighbours(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Classify preambles whose zones can receive a tag from an adjacent zone."""
    for first in range(0, len(env.resources), env.config.preambles):
        preambles = env.resources[first : first + env.config.preambles]
        tables = env.arrays.detection_cdf[env.pools[preambles[0].pool].table]
        for index, preamble in enumerate(preambles):
            previous_count = preambles[index - 1].heard if index > 0 else 0
            next_count = preambles[index + 1].heard if index + 1 < len(preambles) else 0
            confusion = tables[min(previous_count + next_count, len(tables) - 1)]
            draw = uniform(env.state.channel_stream)
            preamble.estimate = invert_cdf(confusion, preamble.heard, preamble.heard, draw)


TAGS = Option({slot.step1_detect: detect_among_neighbours})


def detect_by_root(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Classify each root's preambles, with the UEs on the other roots as interference."""
    for first in range(0, len(env.resources), env.config.preambles):
        preambles = env.resources[first : first + env.config.preambles]
        total_count, roots = count_received_ues(preambles), env.config.root_count
        for root in range(roots):
            root_preambles = preambles[root::roots]
            detect_with_interference(
                env, root_preambles, total_count - count_received_ues(root_preambles)
            )


def count_received_ues(preambles: Sequence[Preamble]) -> int:
    ue_count = 0
    for preamble in preambles:
        ue_count += preamble.heard
    return ue_count


def detect_with_interference(
    env: LeoEnv, preambles: Sequence[Preamble], interferers: float
) -> None:
    """Classify one root's `preambles` by the table for the SINR with `interferers` UEs."""
    config, tables = env.config, env.arrays.detection_cdf
    effective_snr_db = compute_sinr_db(
        env.pools[preambles[0].pool].snr_db, interferers * config.mean_power
    )
    step = round((effective_snr_db - config.lowest_snr_db) / SNR_STEP_DB)
    confusion = tables[min(max(step, 0), len(tables) - 1), 0]
    for preamble in preambles:
        draw = uniform(env.state.channel_stream)
        preamble.estimate = invert_cdf(confusion, preamble.heard, preamble.heard, draw)


SEVERAL_ROOTS = Option({slot.step1_detect: detect_by_root})


def run_receiver(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Call `LeoSystem.in_python`, which sets each preamble's estimate from the waveform."""
    parts.in_python(env.config, env.env_index)


WAVEFORM = Option({slot.step1_detect: run_receiver})
