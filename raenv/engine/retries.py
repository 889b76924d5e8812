"""The driver's work after a system's slot: UEs leave, or join the retry queue.

The queue is a timing wheel, whose bucket is the slot modulo `BUCKETS`. A bucket's UEs are stored in
pages of one cache line, each starting with a link to the previous page. A linked list through the
UE records would wait for one cache miss per UE.
"""

from collections.abc import Sequence

import numpy as np

from raenv.compiler.intrinsics import compute_dot_product, select_branchless
from raenv.core import slot as stage
from raenv.core.records import (
    ADMITTED,
    GAVE_UP,
    NO_INDEX,
    WAITING,
    Attempt,
    Config,
    Counters,
    Outcome,
    Resource,
    State,
    Ue,
    UeClass,
)
from raenv.engine.counters import count_finished
from raenv.engine.memory import BUCKETS, HISTORY_SLOTS, PAGE, PER_SLOT, Batch, Logs, get_env
from raenv.engine.rewards import assign_reward


def close_slot(batch: Batch, env_index: int) -> None:
    """Update the UEs from their attempts, schedule retries, and assign the remaining reward."""
    config, state = batch.config[0], batch.states[env_index]
    env = get_env(batch, env_index, state.measuring)
    attempts, buckets, pages = env.attempts, batch.buckets[env_index], batch.pages[env_index]
    stage.end(env, attempts)
    count = _partition_attempts(env.ues, attempts, batch.finished, batch.index_list)
    finished, retrying = batch.finished[:count], batch.index_list[: len(attempts) - count]
    _enqueue_ues(state, buckets, pages, env.ues, attempts, retrying)
    # A finished UE holds its terminal until its feedback. Without terminals, a count suffices.
    free_ues, departures = batch.free_ues[env_index], batch.departures[env_index]
    held = finished
    if not config.has_terminals:
        count = _release_records(state, free_ues, departures, attempts, finished, batch.index_list)
        held = batch.index_list[:count]
    _enqueue_ues(state, buckets, pages, env.ues, attempts, held)
    count_finished(batch, env_index, attempts, finished)

    counters = env.counters
    add_class_outcomes(config, state, env.classes)
    assign_remaining_reward(batch, env_index)
    count_slots(config, state, counters, 1)
    counters.sent += len(attempts)
    counters.collisions += state.collisions
    if config.is_rendering and env_index == 0:
        _record_history(batch.logs, state, batch.counters[1:, 0], attempts, env.resources, env.ues)
    state.slot += 1


def assign_remaining_reward(batch: Batch, env_index: int) -> float:
    """Assign and return the reward for the slot's outcomes that no contention's reward covered."""
    outcome = batch.states[env_index].outcome
    if batch.config[0].reward_grouping == PER_SLOT or compute_dot_product(outcome, outcome) > 0:
        return assign_reward(batch, env_index, NO_INDEX, outcome)
    return 0.0


def count_slots(config: Config, state: State, counters: Counters, slot_count: int) -> None:
    """Count `slot_count` slots from this one on, all with the current backlog."""
    occupancy = slot_count * state.backlog
    counters.occupancy += occupancy
    counters.occupancy_moment += (counters.slots + (slot_count - 1) / 2) * occupancy
    counters.slots += slot_count
    counters.traffic_slots += min(max(config.traffic_slots - state.slot, 0), slot_count)


def add_class_outcomes(config: Config, state: State, classes: Sequence[UeClass]) -> None:
    for ue_class in classes:
        add_waiting(config, ue_class, state.outcome)
        if config.has_classes:
            add_waiting(config, ue_class, ue_class.outcome)
        ue_class.expired = 0


def add_waiting(config: Config, ue_class: UeClass, outcome: Outcome) -> None:
    """Add to `outcome` the blocked, expired and postponed UEs of `ue_class` in this slot."""
    outcome.blocked += ue_class.blocked
    outcome.gave_up += ue_class.expired
    outcome.waited_ms += ue_class.postponed * config.slot_ms


def _partition_attempts(
    ues: Sequence[Ue], attempts: Sequence[Attempt], finished: np.ndarray, retrying: np.ndarray
) -> int:
    """Update the UE records, split the attempt indices by outcome, and count the finished."""
    count = 0
    for index in range(len(attempts)):
        attempt = attempts[index]
        ue, final_status = ues[attempt.ue], select_branchless(attempt.admitted, ADMITTED, GAVE_UP)
        add_attempt_energy(ue, attempt)
        ue.status = select_branchless(attempt.finished > 0, final_status, WAITING)
        ue.attempts -= attempt.number == 0
        finished[count] = retrying[index - count] = index
        count += attempt.finished
    return count


def add_attempt_energy(ue: Ue, attempt: Attempt) -> None:
    ue.energy = ue.energy + attempt.energy


def _enqueue_ues(
    state: State,
    buckets: np.ndarray,
    pages: np.ndarray,
    ues: Sequence[Ue],
    attempts: Sequence[Attempt],
    indices: np.ndarray,
) -> None:
    for index in indices:
        attempt = attempts[index]
        ues[attempt.ue].due_slot = due_slot = state.slot + attempt.due_after_slots
        schedule_ue(state, buckets, pages, attempt.ue, due_slot)


def _release_records(
    state: State,
    free_ues: np.ndarray,
    departures: np.ndarray,
    attempts: Sequence[Attempt],
    indices: np.ndarray,
    held: np.ndarray,
) -> int:
    """Free finished UEs' records; list in `held` and count those due beyond the timing wheel."""
    count = 0
    for index in indices:
        attempt = attempts[index]
        if attempt.due_after_slots < BUCKETS:
            departures[(state.slot + attempt.due_after_slots) & (BUCKETS - 1)] += 1
            free_ues[state.free_ue_count] = attempt.ue
            state.free_ue_count += 1
        else:
            held[count] = index
            count += 1
    return count


def _record_history(
    logs: Logs,
    state: State,
    counters: np.ndarray,
    attempts: Sequence[Attempt],
    resources: Sequence[Resource],
    ues: Sequence[Ue],
) -> None:
    for group, row in enumerate(logs.history[state.slot & (HISTORY_SLOTS - 1)]):
        sums = counters[group]
        row.backlog = (
            sums.arrived - sums.admitted - sums.gave_up - sums.blocked if group else state.backlog
        )
        row.admitted, row.success_delay = sums.admitted, sums.success_delay
        row.attempt_count = len(attempts)
    for index in range(len(attempts)):
        logs.last_attempts[index] = attempts[index]
        logs.last_ues[index] = ues[attempts[index].ue]
    for index in range(len(resources)):
        logs.last_resources[index] = resources[index]


def schedule_ue(state: State, buckets: np.ndarray, pages: np.ndarray, ue: int, slot: int) -> None:
    """Insert the UE index `ue` into the bucket of `slot`."""
    bucket = slot & (BUCKETS - 1)
    last = buckets[bucket]
    if last & (PAGE - 1) == PAGE - 1:
        page = state.free_page
        if page == NO_INDEX:
            page = state.pages_used * PAGE
            state.pages_used += 1
        else:
            state.free_page = pages[page]
        pages[page] = last
        last = page
    pages[last + 1] = ue
    buckets[bucket] = last + 1


def read_bucket(
    state: State, buckets: np.ndarray, pages: np.ndarray, slot: int, output: np.ndarray, erase: bool
) -> int:
    """Write the UEs in the bucket of `slot` to `output`, and return their count.

    Some may be due a multiple of `BUCKETS` slots later.
    """
    bucket = slot & (BUCKETS - 1)
    last, count = buckets[bucket], 0
    while last != NO_INDEX:
        page = last & -PAGE
        for entry in range(last, page, -1):
            output[count] = pages[entry]
            count += 1
        last = pages[page]
        if erase:
            pages[page], state.free_page = state.free_page, page
    if erase:
        buckets[bucket] = NO_INDEX
    return count
