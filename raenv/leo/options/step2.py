"""Options of Step 2: tabulated probabilities, limited grants, and UEs that are agents."""

from collections.abc import Sequence

from raenv.core.slot import Option
from raenv.core.streams import below
from raenv.leo import slot
from raenv.leo.records import Attempt, LeoEnv, Preamble
from raenv.leo.settings import MAX_GRANTS_PER_PREAMBLE


def send_rars_by_table(env: LeoEnv) -> None:
    """Set the RARs' probabilities from a table, such as that of P*."""
    for pool_index, pool in enumerate(env.pools):
        table = env.arrays.probabilities[pool_index % env.config.pool_count]
        row = min(round(pool.estimated_ues * pool.initial_size / pool.size), len(table) - 1)
        rars = env.arrays.rars[env.env_index, pool_index]
        for estimate in range(1, len(rars)):
            rars[estimate].probability = table[row, estimate - 1]
    slot.step2_answer(env)


FIXED_RULE = Option({slot.step2_answer: send_rars_by_table})


def send_limited_rars(env: LeoEnv) -> None:
    """Send each satellite's RARs, up to `max_grants`."""
    slot.step2_answer(env)
    config = env.config
    for first in range(0, len(env.pools), config.pool_count):
        requested_count = 0
        for pool in env.pools[first : first + config.pool_count]:
            requested_count += pool.grants
        if requested_count > config.max_grants or config.rar_subframes > 1:
            start = env.pools[first].first
            allocate_grants(env, env.resources[start : start + config.preambles])


def allocate_grants(env: LeoEnv, preambles: Sequence[Preamble]) -> None:
    """Allocate grants in rounds of one per preamble, and fill the subframes in order."""
    config, granted_count = env.config, 0
    start = pick_detected_preamble(env, preambles) if config.preambles_differ else 0
    for grant_index in range(MAX_GRANTS_PER_PREAMBLE):
        for index in range(start - len(preambles), start):
            preamble = preambles[index]
            if preamble.grants > grant_index and granted_count == config.max_grants:
                env.pools[preamble.pool].grants -= preamble.grants - grant_index
                preamble.grants = grant_index
            if config.rar_subframes > 1 and grant_index == 0:
                preamble.subframe = granted_count // config.grants_per_subframe
            granted_count += preamble.grants > grant_index


def pick_detected_preamble(env: LeoEnv, preambles: Sequence[Preamble]) -> int:
    """Return the index of a uniformly random preamble that is due a RAR."""
    count = 0
    for preamble in preambles:
        count += preamble.grants > 0
    remaining = below(env.state.protocol_stream, count)
    for index in range(len(preambles)):
        remaining -= preambles[index].grants > 0
        if remaining < 0:
            return index
    return 0


def resolve_after_subframes(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Delay the feedback of each attempt by the subframe of its RAR."""
    slot.step4_resolve_contention(env, attempts)
    for attempt in attempts:
        preamble = env.resources[attempt.resource]
        if preamble.grants > 0:
            attempt.feedback_ms += preamble.subframe * env.config.step2_ms


LIMITED_GRANTS = Option(
    {slot.step2_answer: send_limited_rars, slot.step4_resolve_contention: resolve_after_subframes}
)


def mark_deciding_ues(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    """Mark the attempts that decide. Action 0 defers, and k sends Msg3 at power level k."""
    for attempt in attempts:
        attempt.decides = env.resources[attempt.resource].grants > 0 and attempt.action > 0


def mark_permitted_ues(env: LeoEnv, attempts: Sequence[Attempt]) -> None:
    slot.step2_follow_rars(env, attempts)
    mark_deciding_ues(env, attempts)


FREE_UES = Option({slot.step2_follow_rars: mark_deciding_ues})
BOUND_UES = Option({slot.step2_follow_rars: mark_permitted_ues})
