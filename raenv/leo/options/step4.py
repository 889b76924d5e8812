"""Options of Step 4: hybrid automatic repeat request (HARQ; TR 37.868) and `backoff_fn`."""

from collections.abc import Sequence

import numpy as np

from raenv.core import parts
from raenv.core.slot import Option
from raenv.core.streams import uniform
from raenv.leo import slot
from raenv.leo.records import ADMITTED, COLLIDED, Attempt, LeoEnv


def resolve_with_harq(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    slot.step4_resolve_contention(env, attempts)
    for attempt in attempts:
        if attempt.admitted:
            apply_retransmissions(env, attempt)


def apply_retransmissions(env: LeoEnv, attempt: Attempt) -> None:
    """Apply the retransmissions of Msg3 and Msg4 to an attempt that won its contention.

    Each also takes a round trip. The contention timer restarts with each Msg3. It expires if all
    transmissions of a message are lost, or if Msg4 arrives too late.
    """
    config, rtt_ms = env.config, slot.round_trip_ms(env, attempt)
    max_transmissions, loss_count = config.harq_transmissions, draw_consecutive_losses(env)
    repeats = min(loss_count, max_transmissions - 1)
    attempt.feedback_ms += repeats * (config.step3_harq_ms + rtt_ms)
    attempt.energy = np.float64(attempt.energy) + repeats * slot.step3_energy(env, attempt)
    attempt.transmit_ms = np.float64(attempt.transmit_ms) + repeats * config.step3_ms
    if loss_count < max_transmissions:
        loss_count = draw_consecutive_losses(env)
    timer_ms = config.feedback_ms[COLLIDED] - config.feedback_ms[ADMITTED]
    msg4_delay_ms = loss_count * (config.step4_harq_ms + rtt_ms)
    attempt.admitted = loss_count < max_transmissions and msg4_delay_ms <= timer_ms + 1e-9
    attempt.feedback_ms += msg4_delay_ms if attempt.admitted else timer_ms


def draw_consecutive_losses(env: LeoEnv) -> int:
    config, stream, loss_count = env.config, env.state.channel_stream, 0
    while (
        loss_count < config.harq_transmissions and uniform(stream) < config.harq_failure_probability
    ):
        loss_count += 1
    return loss_count


def draw_backoff_by_callback(env: LeoEnv, attempt: Attempt) -> float:
    max_backoff_ms = env.classes[attempt.ue_class].backoff_ms
    draw = uniform(env.state.protocol_stream)
    callback = env.config.backoff_fn
    return parts.call_for_ue(env, attempt.ue, callback, attempt.number, max_backoff_ms, draw)


BACKOFF_FN = Option({slot.step4_back_off: draw_backoff_by_callback})
HARQ = Option({slot.step4_resolve_contention: resolve_with_harq})
