"""One slot of the constellation: the UEs choose, and each satellite runs the LEO procedure.

Each satellite has its own pools of preambles. The UEs that have no choice are one more class for
each satellite, after the user's.
"""

from collections.abc import Sequence
from typing import Any

from raenv.constellation.advance import advance
from raenv.constellation.records import (
    COLLIDED,
    DEFERRED,
    IS_NEW,
    WAITED,
    Attempt,
    ConstellationEnv,
    UeObservation,
    get_class_pools,
    get_selected_pool,
)
from raenv.core.records import NO_RESOURCE, DueUe
from raenv.core.slot import Slot, newcomers, transmit
from raenv.core.streams import uniform
from raenv.leo import slot as leo
from raenv.leo.observations import observe_request, report_grants
from raenv.leo.options.satellite_pass import move_satellites


def begin(env: Any, due: Sequence[DueUe]) -> None:
    """Move the satellites, broadcast their loads, and fix the actions of background UEs."""
    config, slot = env.config, env.state.slot
    move_satellites(env)
    for pool in env.pools:
        pool.elevation_share = pool.elevation_deg / 90
        if slot % config.broadcast_slots == 0:
            pool.broadcast_load = pool.recent_load
    for new in newcomers(env, due):
        env.ues[new.ue].waits, env.ues[new.ue].last_outcome = 0, IS_NEW
    for attempt in transmit(env, due):
        if attempt.ue_class >= config.class_count:
            attempt.decides, attempt.action = False, 1 + attempt.ue_class - config.class_count


def observe_ue(env: ConstellationEnv, attempt: Attempt, seen: UeObservation) -> None:
    for satellite, pool in enumerate(get_class_pools(env, attempt)):
        seen.elevation_[satellite] = pool.elevation_share
        seen.load_[satellite] = pool.broadcast_load
    observe_request(env, attempt, seen)
    outcome = env.ues[attempt.ue].last_outcome
    seen.last_waited, seen.last_deferred = outcome == WAITED, outcome == DEFERRED
    seen.last_collided = outcome == COLLIDED


# The UEs decide here: an action of 0 waits, and k picks satellite k - 1.


def send(env: Any, attempts: Sequence[Attempt]) -> None:
    """Step 1: each UE that does not wait picks a preamble of its satellite."""
    for attempt in attempts:
        attempt.resource = NO_RESOURCE
        if attempt.action:
            pool = get_selected_pool(env, attempt)
            attempt.resource = pool.first + leo.step1_pick_preamble(env, attempt, pool)


def respond(env: Any, attempts: Sequence[Attempt]) -> None:
    """Each satellite detects its preambles, and takes Step 2."""
    leo.step1_receive(env, attempts[: count_senders(attempts)])
    leo.step2_answer(env)


def resolve(env: Any, attempts: Sequence[Attempt]) -> None:
    """Steps 3 and 4, by each satellite's probabilities.

    For the difference credit, a UE that has sent is replayed as if it had waited. Its preamble's
    class is then one lower.
    """
    senders, withdrawn_count = attempts[: count_senders(attempts)], 0
    for attempt in attempts:
        attempt.waits = attempt.action == 0
    for attempt in senders:
        withdrawn_count += attempt.waits
    for attempt in senders:
        preamble, draw = env.resources[attempt.resource], uniform(env.state.channel_stream)
        estimate = preamble.estimate - (withdrawn_count if preamble.estimate > 1 else 0)
        rar = env.arrays.rars[env.env_index, preamble.pool, estimate]
        attempt.action = 0 if attempt.waits else leo.step2_choose(env, rar.probability, draw)
    leo.resolve(env, senders)
    for attempt in attempts:
        if attempt.waits:
            attempt.energy, attempt.feedback_ms, attempt.backoff_ms = 0, env.config.slot_ms, 0
            if env.ues[attempt.ue].waits < env.config.max_waits:
                attempt.number = 0


def end(env: Any, attempts: Sequence[Attempt]) -> None:
    """Report the grants, and store each UE's outcome."""
    report_grants(env, attempts)
    for attempt in attempts:
        ue = env.ues[attempt.ue]
        ue.waits += attempt.waits
        ue.last_outcome = WAITED if attempt.waits else COLLIDED if attempt.sent else DEFERRED


def count_senders(attempts: Sequence[Attempt]) -> int:
    """Count the `attempts` that are on a preamble. They precede those that wait."""
    count = len(attempts)
    while count and attempts[count - 1].resource == NO_RESOURCE:
        count -= 1
    return count


SLOT = Slot(
    begin, resolve, respond=respond, observe_ue=observe_ue, end=end, send=send, advance=advance
)
