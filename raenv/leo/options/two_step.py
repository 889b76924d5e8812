"""Two-step random access (3GPP Release 16): a preamble and a payload at once, as MsgA.

MsgB admits a UE whose payload is decoded. Where only the preamble is detected, it is a fallback
RAR, and Steps 3 and 4 follow. Clause numbers are those of TS 38.321.
"""

from collections.abc import Sequence

import numpy as np

from raenv.core import parts, records
from raenv.core import slot as stage
from raenv.core.records import DueUe, Records
from raenv.core.slot import Option, get_pool_resources, newcomers
from raenv.core.streams import uniform
from raenv.leo import link, slot
from raenv.leo import records as leo
from raenv.leo.controls import apply_action
from raenv.leo.options import capture
from raenv.station.slot import NOT_CONTROLLED, fraction


class Config(leo.Config):
    two_step_attempts: int
    unit_count: int
    two_step: int  # the address of the user's callback, or 0
    two_step_at: int  # where the control is in the action


class State(leo.State):
    two_step_probability: float


class Counters(leo.Counters):
    admitted_in_two_steps: float


class Ue(records.Ue):
    prefers_two_step: bool
    has_msgb: bool  # its last attempt needed no Step 3


class Attempt(leo.Attempt):
    has_msgb: bool
    payload_energy: float


class TwoStepEnv(leo.LeoEnv):
    config: Config
    state: State
    counters: Counters
    ues: Sequence[Ue]


def choose_and_begin(env: TwoStepEnv, due: Sequence[DueUe]) -> None:
    """Choose two-step or four-step access for each new request."""
    for newcomer in newcomers(env, due):
        ue, probability = env.ues[newcomer.ue], env.state.two_step_probability
        if env.config.two_step:
            probability = parts.call_for_ue(
                env, newcomer.ue, env.config.two_step, link.snr_db(env, ue), 0, 0
            )
        ue.prefers_two_step = uniform(env.state.protocol_stream) < probability
    slot.begin(env, due)


def get_procedure_pool(env: TwoStepEnv, ue: DueUe) -> int:
    """Return the UE's pool. The last is for two steps, and for all UEs if it is the only one."""
    if env.ues[ue.ue].prefers_two_step and ue.number <= env.config.two_step_attempts:
        return env.config.pool_count - 1
    return link.pool_of(env, ue)


def is_msga(env: TwoStepEnv, attempt: Attempt) -> bool:
    return (env.resources[attempt.resource].pool + 1) % env.config.pool_count == 0


def decode_and_respond(env: TwoStepEnv, attempts: Sequence[Attempt]) -> None:
    for attempt in attempts:
        attempt.has_msgb = False
    for pool_index in range(env.config.pool_count - 1, len(env.pools), env.config.pool_count):
        preambles = get_pool_resources(env.resources, env.pools[pool_index])
        for unit in range(env.config.unit_count):
            receive_unit(env, attempts, preambles[unit :: env.config.unit_count])
    for attempt in attempts:
        if attempt.has_msgb:
            suppress_fallback_rar(env, env.resources[attempt.resource])
    slot.respond(env, attempts)
    for attempt in attempts:
        if attempt.has_msgb:
            attempt.decides, attempt.action = False, 0


def receive_unit(
    env: TwoStepEnv, attempts: Sequence[Attempt], preambles: Sequence[leo.Preamble]
) -> None:
    """Receive the payloads of all UEs on `preambles`, which share one PUSCH unit."""
    count = 0
    for preamble in preambles:
        for attempt_index in range(preamble.first, preamble.first + preamble.contenders):
            env.indices[count] = attempt_index
            count += 1
    decode_payloads(env, attempts, env.indices[:count])
    loss, is_used = env.config.harq_failure_probability, False
    for attempt_index in env.indices[:count]:
        attempt = attempts[attempt_index]
        is_detected = env.resources[attempt.resource].estimate > 0 and link.is_in_time(env, attempt)
        is_lost = loss > 0 and uniform(env.state.channel_stream) < loss
        attempt.has_msgb = attempt.has_msgb and is_detected and not is_lost
        is_used |= attempt.has_msgb
    env.counters.grants += 1
    env.counters.decoded_grants += is_used


def decode_payloads(env: TwoStepEnv, attempts: Sequence[Attempt], senders: np.ndarray) -> None:
    """Decode a payload if it is the only one on its unit."""
    for attempt_index in senders:
        attempts[attempt_index].has_msgb = len(senders) == 1
        attempts[attempt_index].payload_energy = env.config.step3_ms


def decode_payloads_by_power(
    env: TwoStepEnv, attempts: Sequence[Attempt], senders: np.ndarray
) -> None:
    """Send each payload at a random power level, and run the Step 3 receiver on them."""
    powers = env.scratch[: len(senders)]
    for sender_index, attempt_index in enumerate(senders):
        attempt = attempts[attempt_index]
        attempt.action = capture.choose_level(env, 1.0, uniform(env.state.protocol_stream))
        attempt.payload_energy = capture.compute_step3_energy(env, attempt)
        powers[sender_index] = capture.draw_received_power(env, attempt)
    if len(senders):
        capture.decode_powers(env, powers)
    for sender_index, attempt_index in enumerate(senders):
        attempts[attempt_index].has_msgb = powers[sender_index] > 0
        attempts[attempt_index].action = 1


def suppress_fallback_rar(env: TwoStepEnv, preamble: leo.Preamble) -> None:
    """Move a preamble with a successRAR to class 0, which gets no fallbackRAR.

    A fallbackRAR addresses every UE on its preamble, and takes precedence (5.1.4a).
    """
    rars = env.arrays.rars[env.env_index, preamble.pool]
    rars[preamble.estimate].preambles -= 1
    rars[0].preambles += 1
    preamble.estimate = 0


def resolve_after_msga(env: TwoStepEnv, attempts: Sequence[Attempt]) -> None:
    """Admit the UEs with a MsgB, and delay each MsgA's feedback by its payload, `step3_ms`."""
    slot.step4_resolve_contention(env, attempts)
    for attempt in attempts:
        env.ues[attempt.ue].has_msgb = attempt.has_msgb
        if attempt.has_msgb:
            msgb_ms = env.config.feedback_ms[leo.DEFERRED]  # MsgB comes when a RAR would
            attempt.admitted = True
            attempt.feedback_ms = slot.round_trip_ms(env, attempt) + msgb_ms
        if is_msga(env, attempt):
            attempt.feedback_ms += env.config.step3_ms
            attempt.energy = np.float64(attempt.energy) + attempt.payload_energy
            attempt.transmit_ms = np.float64(attempt.transmit_ms) + env.config.step3_ms


def draw_backoff_unless_switching(env: TwoStepEnv, attempt: Attempt) -> float:
    """Return the backoff: 0 when a UE switches to four steps (5.1.4a and 5.1.5)."""
    has_four_step_pool = env.config.pool_count > 1
    is_last_msga = is_msga(env, attempt) and attempt.number == env.config.two_step_attempts
    return 0.0 if has_four_step_pool and is_last_msga else slot.step4_back_off(env, attempt)


def count_procedure(env: TwoStepEnv, ue: Ue) -> None:
    stage.count_ue(env, ue)  # type: ignore[arg-type]
    env.counters.admitted_in_two_steps += ue.status == records.ADMITTED and ue.has_msgb


def apply_with_two_step_probability(env: TwoStepEnv, action: np.ndarray) -> None:
    apply_action(env, action)
    if env.config.two_step_at != NOT_CONTROLLED:
        env.state.two_step_probability = fraction(action[env.config.two_step_at])


TWO_STEP = Option(
    {
        slot.begin: choose_and_begin,
        link.pool_of: get_procedure_pool,
        slot.respond: decode_and_respond,
        slot.step4_resolve_contention: resolve_after_msga,
        slot.step4_back_off: draw_backoff_unless_switching,
        stage.count_ue: count_procedure,
        apply_action: apply_with_two_step_probability,
    },
    Records(config=Config, state=State, counters=Counters, ue=Ue, attempt=Attempt),
)
PAYLOADS_BY_POWER = Option({decode_payloads: decode_payloads_by_power})
