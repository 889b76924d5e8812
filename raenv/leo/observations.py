"""What the satellite and a UE observe, with the delayed feedback on grants.

`raenv.leo.systems` selects the entries of each id.
"""

from collections.abc import Sequence
from typing import Any

from raenv.core.slot import get_pool_resources, slots_until
from raenv.leo.records import Attempt, LeoEnv, Observation, Pool
from raenv.station.observations import FAST_EMA_SLOTS, LONG_EMA_SLOTS, SLOW_EMA_SLOTS

AGE_SCALE_MS = 200
_DECODED = -1  # replaces a grant's sender count once the grant is counted as decoded


def count_classes(env: LeoEnv) -> None:
    """Count each pool's preambles of each class, and from those estimate its UEs."""
    for pool_index, pool in enumerate(env.pools):
        rars = env.arrays.rars[env.env_index, pool_index]
        for rar in rars:
            rar.preambles = 0
        for preamble in get_pool_resources(env.resources, pool):
            rars[preamble.estimate].preambles += 1
        pool.estimated_ues = 0
        for estimate, rar in enumerate(rars):
            pool.estimated_ues += estimate * rar.preambles
        update_load_averages(pool)


def update_load_averages(pool: Pool) -> None:
    """Update the pool's moving averages of the estimated UEs per preamble."""
    load = pool.estimated_ues / pool.size
    pool.recent_load += (load - pool.recent_load) / FAST_EMA_SLOTS
    pool.slow_load += (load - pool.slow_load) / SLOW_EMA_SLOTS
    pool.long_load += (load - pool.long_load) / LONG_EMA_SLOTS


def observe_satellite(env: LeoEnv, seen: Observation) -> None:
    for pool_index, pool in enumerate(env.pools):
        for estimate, rar in enumerate(env.arrays.rars[env.env_index, pool_index]):
            seen.class_[pool_index, estimate] = rar.preambles * (1 / pool.size)
        feedback = env.arrays.feedback[env.env_index, pool_index]
        outcomes = feedback[env.state.slot % len(feedback)]
        seen.grants_decoded[pool_index] = outcomes.decoded
        seen.grants_collided[pool_index] = outcomes.collided
        seen.grants_unused[pool_index] = outcomes.unused
        seen.recent_load[pool_index] = pool.recent_load
        seen.load_trend[pool_index] = pool.recent_load - pool.slow_load
        seen.long_load[pool_index] = pool.long_load
        seen.pool_share[pool_index] = pool.size / len(env.resources)
        seen.elevation = pool.elevation_deg / 90


def observe_ue(env: LeoEnv, attempt: Attempt, seen: Observation) -> None:
    preamble = env.resources[attempt.resource]
    pool = env.pools[preamble.pool]
    for estimate in range(seen.class_.shape[1]):
        seen.class_[0, estimate] = 0
    seen.class_[0, preamble.estimate] = 1
    seen.load = pool.estimated_ues / pool.size
    observe_request(env, attempt, seen)


def observe_request(env: Any, attempt: Attempt, seen: Any) -> None:
    age_ms = (env.state.slot - env.ues[attempt.ue].arrival_slot) * env.config.slot_ms
    seen.attempts = attempt.number / env.classes[attempt.ue_class].max_attempts
    seen.age = age_ms / (age_ms + AGE_SCALE_MS)


def count_grants(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Count the grants of the preambles of `attempts` by outcome, and reset their senders."""
    previous_resource = -1
    for attempt in attempts:
        preamble = env.resources[attempt.resource]
        pool, senders = env.pools[preamble.pool], preamble.senders
        claimed = preamble.grants if attempt.resource != previous_resource else 0
        pool.claimed_grants += claimed
        env.state.outcome.grants += claimed
        pool.used_grants += senders[attempt.grant] > 0
        was_decoded = senders[attempt.grant] == _DECODED
        pool.decoded_grants += attempt.admitted and not was_decoded
        senders[attempt.grant] = _DECODED if attempt.admitted or was_decoded else 0
        previous_resource = attempt.resource
    for attempt in attempts:
        env.resources[attempt.resource].senders[attempt.grant] = 0


def report_grants(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Schedule the outcomes of the slot's grants to reach the satellite after their delay."""
    slot = env.state.slot
    for pool_index, pool in enumerate(env.pools):
        feedback, share = env.arrays.feedback[env.env_index, pool_index], 1 / pool.size
        outcomes = feedback[slot % len(feedback)]
        outcomes.decoded = outcomes.collided = outcomes.unused = 0
        delay = slots_until(env.config, pool.rtt_ms + env.config.step3_outcome_ms)
        pending = feedback[(slot + delay) % len(feedback)]
        pending.decoded += pool.decoded_grants * share
        pending.collided += (pool.used_grants - pool.decoded_grants) * share
        pending.unused += (pool.grants - pool.used_grants) * share
        env.state.outcome.grants += pool.grants - pool.claimed_grants  # the false alarms
        env.counters.grants += pool.grants
        env.counters.decoded_grants += pool.decoded_grants
        pool.claimed_grants = pool.used_grants = pool.decoded_grants = 0
