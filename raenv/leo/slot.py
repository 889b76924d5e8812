"""One slot of the four-step random-access procedure, from Step 1 (Msg1) to Step 4 (Msg4).

Any step can be replaced by its name, as `options` does. By default one pool holds all preambles.
"""

from collections.abc import Sequence

from raenv.core.records import DueUe
from raenv.core.slot import Slot, get_pool_resources, transmit
from raenv.core.streams import below, invert_cdf, uniform
from raenv.leo.callbacks import draw_uniform_backoff, pick_uniform_preamble
from raenv.leo.controls import apply_action
from raenv.leo.link import pool_of
from raenv.leo.observations import (
    count_classes,
    count_grants,
    observe_satellite,
    observe_ue,
    report_grants,
)
from raenv.leo.records import (
    ADMITTED,
    COLLIDED,
    DEFERRED,
    NO_RAR,
    Attempt,
    LeoEnv,
    Pool,
    Preamble,
    Rar,
)


def begin(env: LeoEnv, due: Sequence[DueUe]) -> None:
    """Step 1: each UE that is due sends a preamble."""
    for ue in due:
        if not ue.postponed_slots:
            pool = env.pools[pool_of(env, ue)]
            ue.resource = pool.first + step1_pick_preamble(env, ue, pool)
    step1_receive(env, transmit(env, due))


def step1_pick_preamble(env: LeoEnv, ue: DueUe | Attempt, pool: Pool) -> int:
    return pick_uniform_preamble(ue.number, pool.size, uniform(env.state.protocol_stream))


def step1_receive(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Estimate how many UEs are on each preamble."""
    step1_hear(env, attempts)
    step1_detect(env, attempts)
    count_classes(env)


def step1_hear(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Count the UEs that reach the detector on each preamble: by default, all."""
    for preamble in env.resources:
        preamble.heard = preamble.contenders


def step1_detect(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Draw each preamble's class from the detector's confusion matrix."""
    for pool in env.pools:
        confusion = env.arrays.detection_cdf[pool.table, 0]
        for preamble in get_pool_resources(env.resources, pool):
            draw = uniform(env.state.channel_stream)
            preamble.estimate = invert_cdf(confusion, preamble.heard, preamble.heard, draw)


# The satellite decides here, on LeoRach-v0.


def respond(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Step 2: the satellite answers, and each UE sends Msg3 with its RAR's probability."""
    step2_answer(env)
    step2_follow_rars(env, attempts)


def step2_answer(env: LeoEnv) -> None:
    for pool_index, pool in enumerate(env.pools):
        rars = env.arrays.rars[env.env_index, pool_index]
        step2_send_rars(rars, get_pool_resources(env.resources, pool), pool)


def step2_send_rars(rars: Sequence[Rar], preambles: Sequence[Preamble], pool: Pool) -> None:
    """Give each preamble the grants of its class. A probability of 0 withholds the RAR."""
    pool.grants = 0
    for rar in rars:
        rar.granted = rar.grants if rar.probability > 0 else 0
        pool.grants += rar.granted * rar.preambles
    for preamble in preambles:
        preamble.grants = rars[preamble.estimate].granted


def step2_follow_rars(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    for attempt in attempts:
        preamble = env.resources[attempt.resource]
        rar = env.arrays.rars[env.env_index, preamble.pool, preamble.estimate]
        attempt.action = step2_choose(env, rar.probability, uniform(env.state.policy_stream))


def step2_choose(env: LeoEnv, probability: float, draw: float) -> int:
    """Return 1 to send Msg3, or 0 to defer."""
    return 1 if draw < probability else 0


# The UEs decide here, on LeoRachUe-v0.


def resolve(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Run Steps 3 and 4 for the attempts on some of the preambles."""
    step3_send(env, attempts)
    step3_decode(env, attempts)
    count_grants(env, attempts)
    step4_resolve_contention(env, attempts)
    for attempt in attempts:
        if not attempt.admitted:
            attempt.backoff_ms = step4_back_off(env, attempt)


def step3_send(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Send Msg3 for each UE that has a RAR and does not defer, on one of its preamble's grants."""
    for attempt in attempts:
        preamble = env.resources[attempt.resource]
        attempt.grant = 0
        if preamble.grants > 1:
            attempt.grant = below(env.state.protocol_stream, preamble.grants)
        attempt.sent = preamble.grants > 0 and attempt.action > 0
        attempt.energy = env.config.step1_ms + attempt.sent * step3_energy(env, attempt)
        preamble.senders[attempt.grant] += attempt.sent


def step3_energy(env: LeoEnv, attempt: Attempt) -> float:
    """Return the energy of one Msg3, in ms at the power of Step 1."""
    return env.config.step3_ms


def step3_decode(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Admit each UE that is the only sender on its grant."""
    for attempt in attempts:
        senders = env.resources[attempt.resource].senders[attempt.grant]
        attempt.admitted = attempt.sent and senders == 1


def step4_resolve_contention(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Set when each UE learns its outcome, from Msg4 or when its timer expires."""
    for attempt in attempts:
        has_rar, rtt_ms = env.resources[attempt.resource].grants > 0, round_trip_ms(env, attempt)
        if attempt.sent:
            outcome, round_trips = ADMITTED if attempt.admitted else COLLIDED, 2
        else:
            outcome, round_trips = DEFERRED if has_rar else NO_RAR, 1
        attempt.collided = outcome == COLLIDED
        attempt.feedback_ms = round_trips * rtt_ms + env.config.feedback_ms[outcome]


def round_trip_ms(env: LeoEnv, attempt: Attempt) -> float:
    return env.pools[env.resources[attempt.resource].pool].rtt_ms


def step4_back_off(env: LeoEnv, attempt: Attempt) -> float:
    """Return how long a UE waits after a failed attempt, in ms."""
    max_backoff_ms = env.classes[attempt.ue_class].backoff_ms
    return draw_uniform_backoff(attempt.number, max_backoff_ms, uniform(env.state.protocol_stream))


SLOT = Slot(begin, resolve, observe_satellite, apply_action, respond, observe_ue, report_grants)
