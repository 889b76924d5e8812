"""Step 3 with a receiver that separates UEs by their power: capture, SIC, or the user's."""

from collections.abc import Sequence

import numpy as np

from raenv.core import parts
from raenv.core.receivers import cancel_successively, decode_capture
from raenv.core.slot import Option
from raenv.core.streams import exponential, normal
from raenv.leo import link, slot
from raenv.leo.records import Attempt, LeoEnv


def choose_level(env: LeoEnv, probability: float, draw: float) -> int:
    """Return 0 to defer, or k to send Msg3 at a random power level k."""
    return 1 + int(draw / probability * env.config.level_count) if draw < probability else 0


def compute_step3_energy(env: LeoEnv, attempt: Attempt) -> float:
    return env.config.step3_ms * env.config.level_powers[max(attempt.action - 1, 0)]


def send_at_levels(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Send Msg3, whose time on the air differs from its `energy` by its power level."""
    slot.step3_send(env, attempts)
    for attempt in attempts:
        attempt.transmit_ms = env.config.step1_ms + attempt.sent * env.config.step3_ms


def decode_by_power(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    first = 0
    while first < len(attempts):
        preamble = env.resources[attempts[first].resource]
        for grant in range(preamble.grants):
            decode_grant(env, attempts[first : first + preamble.contenders], grant)
        first += preamble.contenders


def decode_grant(env: LeoEnv, attempts: Sequence[Attempt], grant: int) -> None:
    """Run the receiver on the `attempts` of one preamble that sent Msg3 on `grant`."""
    powers, sender_count = env.scratch, 0
    for attempt in attempts:
        if attempt.sent and attempt.grant == grant:
            powers[sender_count] = draw_received_power(env, attempt)
            sender_count += 1
    if sender_count:
        decode_powers(env, powers[:sender_count])
    sender_count = 0
    for attempt in attempts:
        if attempt.sent and attempt.grant == grant:
            attempt.admitted = powers[sender_count] > 0
            sender_count += 1


def draw_received_power(env: LeoEnv, attempt: Attempt) -> float:
    """Draw the power of one Msg3 relative to the noise, with its power error and fading."""
    config, stream = env.config, env.state.channel_stream
    power_db = config.step3_snr_db + link.path_gain_db(env, attempt)
    if config.power_error_db:
        power_db += config.power_error_db * normal(stream)
    power = 10.0 ** (power_db / 10) * config.level_powers[attempt.action - 1]
    return power * exponential(stream) if config.step3_fades else power


def decode_powers(env: LeoEnv, powers: np.ndarray) -> None:
    """Replace each of the `powers` on one grant by 1 if it is decoded, or else 0."""
    config = env.config
    if config.step3_receiver:
        parts.call_on_array(config, config.step3_receiver, powers)
    elif config.cancels:
        cancel_successively(powers, config.sinr_threshold, config.sic_residue)
    else:
        decode_capture(powers, config.sinr_threshold)


BY_POWER = Option(
    {
        slot.step2_choose: choose_level,
        slot.step3_send: send_at_levels,
        slot.step3_energy: compute_step3_energy,
        slot.step3_decode: decode_by_power,
    }
)
