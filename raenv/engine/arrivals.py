"""The driver's work before a system's slot: new arrivals, due retries and the episode's end."""

from collections.abc import Sequence

import numpy as np

from raenv.compiler.intrinsics import select_branchless
from raenv.core import slot as stage
from raenv.core.records import (
    ADMITTED,
    GAVE_UP,
    GONE,
    POSTPONED,
    TRAFFIC_CHUNK,
    WAITING,
    DueUe,
    State,
    Ue,
    UeClass,
)
from raenv.core.slot import StageError
from raenv.core.streams import below
from raenv.engine.counters import count_finished
from raenv.engine.memory import BUCKETS, Batch, RecordArray, get_env
from raenv.engine.retries import read_bucket, schedule_ue

MAX_POSTPONED_SLOTS = 10**9


def open_slot(batch: Batch, env_index: int) -> bool:
    """Run the next slot of environment `env_index` up to its first decision.

    Return False, with nothing changed, if Python must first supply more traffic or memory.
    """
    if not can_open_slot(batch, env_index):
        return False
    state, due = batch.states[env_index], batch.due[: list_due_ues(batch, env_index)]
    state.attempt_count = len(due)  # so that `env.attempts` spans every due UE
    env = get_env(batch, env_index, state.measuring)
    state.attempt_count = 0
    stage.begin(env, due)
    count_overflows(batch, env_index, due)
    if state.attempt_count < len(due):
        schedule_postponed(batch, env_index, due)
    return True


def can_open_slot(batch: Batch, env_index: int) -> bool:
    config, state, logs = batch.config[0], batch.states[env_index], batch.logs
    in_flight = state.backlog + batch.arrivals[env_index, state.slot & (TRAFFIC_CHUNK - 1)]
    return not (
        state.slot >= state.traffic_until
        or in_flight > batch.ues.shape[1]
        or (config.logs_ues and logs.ues.shape[1] < state.logged + 2 * batch.ues.shape[1])
        or (config.logs_rewards and 2 * logs.rewards_used[0] > len(logs.rewards))
    )


def list_due_ues(batch: Batch, env_index: int) -> int:
    """Write the slot's retries and then its new requests to `batch.due`, and return their count."""
    config, state = batch.config[0], batch.states[env_index]
    arrival_count = batch.arrivals[env_index, state.slot & (TRAFFIC_CHUNK - 1)]
    state.measuring = config.measure_from <= state.slot < config.measure_to
    state.attempt_count = state.turn = state.resolved = state.contention_end = 0
    ues, classes = batch.ues[env_index], batch.classes[env_index]
    buckets, pages = batch.buckets[env_index], batch.pages[env_index]
    state.backlog -= batch.departures[env_index, state.slot & (BUCKETS - 1)]
    batch.departures[env_index, state.slot & (BUCKETS - 1)] = 0
    bucket_size = read_due_bucket(batch, env_index)
    bucket_ues, free_ues = batch.index_list[:bucket_size], batch.free_ues[env_index]
    update_due_ues(batch, env_index, bucket_ues)
    count = _collect_due_ues(state, classes, ues, buckets, pages, free_ues, bucket_ues, batch.due)
    state.newcomers = start_requests(batch, env_index, arrival_count, batch.due[count:])
    return count + state.newcomers


def read_due_bucket(batch: Batch, env_index: int) -> int:
    """Move the UEs of this slot's bucket to `batch.index_list`, and return their count."""
    state, buckets, pages = (
        batch.states[env_index],
        batch.buckets[env_index],
        batch.pages[env_index],
    )
    return read_bucket(state, buckets, pages, state.slot, batch.index_list, True)


def get_elapsed_slots(state: State) -> int:
    """Return the count that `episode_slots` and the control period refer to."""
    return state.slot


# `device_cycle` replaces the next three steps.


def count_overflows(batch: Batch, env_index: int, due: Sequence[DueUe]) -> None:
    """Count the packets that the UEs in `due` dropped in this slot. Only devices have queues."""


def update_due_ues(batch: Batch, env_index: int, bucket_ues: np.ndarray) -> None:
    """End the requests among `bucket_ues` that cannot continue."""
    if batch.config[0].has_deadline:
        _drop_expired_ues(batch, env_index, bucket_ues)


def start_requests(batch: Batch, env_index: int, arrival_count: int, due: Sequence[DueUe]) -> int:
    """Write the slot's new requests to the start of `due`, and return their count."""
    config, state = batch.config[0], batch.states[env_index]
    accepted = arrival_count
    if config.has_terminals and not config.assigns_idle_terminals:
        accepted = min(arrival_count, config.max_ues - state.backlog)
    counters = batch.counters[int(state.measuring), env_index]
    counters.arrived += arrival_count
    counters.blocked += arrival_count - accepted
    if config.has_classes:
        _assign_classes(batch, env_index, arrival_count, due[:accepted])
    else:
        batch.classes[env_index, 0].blocked = arrival_count - accepted
    ues, free_ues = batch.ues[env_index], batch.free_ues[env_index]
    _allocate_records(state, ues, free_ues, batch.zero_ue[0], due[:accepted])
    return accepted


def _collect_due_ues(
    state: State,
    classes: Sequence[UeClass],
    ues: Sequence[Ue],
    buckets: np.ndarray,
    pages: np.ndarray,
    free_ues: np.ndarray,
    bucket_ues: np.ndarray,
    due: Sequence[DueUe],
) -> int:
    """Write the UEs that are due in this slot to `due`, free the finished, and return the count."""
    slot, count, free_count = state.slot, 0, state.free_ue_count
    for ue_index in bucket_ues:
        ue = ues[ue_index]
        if ue.due_slot != slot:
            schedule_ue(state, buckets, pages, ue_index, ue.due_slot)
            continue
        is_active = ue.status < ADMITTED
        classes[ue.ue_class].postponed -= ue.status == POSTPONED
        ue.status = select_branchless(is_active, WAITING, GONE)
        ue.attempts += 1
        sender = due[count]
        sender.ue, sender.ue_class = ue_index, ue.ue_class
        sender.resource, sender.number, sender.postponed_slots = 0, ue.attempts, 0
        free_ues[free_count] = ue_index
        count += is_active
        free_count += 1 - is_active
    state.backlog -= free_count - state.free_ue_count
    state.free_ue_count = free_count
    return count


def _allocate_records(
    state: State, ues: RecordArray[Ue], free_ues: np.ndarray, zero_ue: Ue, due: Sequence[DueUe]
) -> None:
    """Assign a UE record to each new request in `due`."""
    slot, free_count, used_count = state.slot, state.free_ue_count, state.ues_used
    for index in range(len(due)):
        sender = due[index]
        excess = index - free_count
        sender.ue = free_ues[free_count - 1 - index] if excess < 0 else used_count + excess
        sender.resource, sender.number, sender.postponed_slots = 0, 1, 0
        ues[sender.ue] = zero_ue
        ue = ues[sender.ue]
        ue.arrival_slot, ue.attempts, ue.status = slot, 1, WAITING
        ue.ue_class = sender.ue_class
    state.backlog += len(due)
    state.ues_used += max(len(due) - free_count, 0)
    state.free_ue_count = max(free_count - len(due), 0)


def _assign_classes(
    batch: Batch, env_index: int, arrival_count: int, accepted: Sequence[DueUe]
) -> None:
    """Assign classes to the `accepted` requests, which are a random subset of the arrivals."""
    config, state, classes = batch.config[0], batch.states[env_index], batch.classes[env_index]
    counts = batch.class_arrivals[env_index, state.slot & (TRAFFIC_CHUNK - 1)]
    # Until it gets a terminal, a new UE counts as blocked.
    for ue_class in range(len(classes)):
        classes[ue_class].blocked = counts[ue_class]
    for ue_class in range(config.class_count):
        batch.counters[2 + ue_class, env_index].arrived += counts[ue_class] * state.measuring
    if config.has_terminals and len(accepted) < arrival_count:
        _sample_classes(state, classes, arrival_count, accepted)
        for ue_class in range(config.class_count):
            blocked = classes[ue_class].blocked * state.measuring
            batch.counters[2 + ue_class, env_index].blocked += blocked
    else:
        _assign_all_classes(classes, accepted)


def _assign_all_classes(classes: Sequence[UeClass], accepted: Sequence[DueUe]) -> None:
    first = 0
    for class_index, ue_class in enumerate(classes):
        for sender in accepted[first : first + ue_class.blocked]:
            sender.ue_class = class_index
        first, ue_class.blocked = first + ue_class.blocked, 0


def _sample_classes(
    state: State, classes: Sequence[UeClass], arrival_count: int, accepted: Sequence[DueUe]
) -> None:
    for index, sender in enumerate(accepted):
        rank, ue_class = below(state.protocol_stream, arrival_count - index), 0
        while rank >= classes[ue_class].blocked:
            rank -= classes[ue_class].blocked
            ue_class += 1
        classes[ue_class].blocked -= 1
        sender.ue_class = ue_class


def schedule_postponed(batch: Batch, env_index: int, due: Sequence[DueUe]) -> None:
    state, ues, classes = batch.states[env_index], batch.ues[env_index], batch.classes[env_index]
    postponed = 0
    for sender in due:
        if sender.postponed_slots:
            if not 0 < sender.postponed_slots <= MAX_POSTPONED_SLOTS:
                raise StageError("begin", "set postponed_slots out of range; expected 0 to 10**9")
            postponed += 1
            postpone_ue(state, classes[sender.ue_class], ues[sender.ue], sender.postponed_slots)
            schedule_sender(batch, env_index, sender)
    if state.attempt_count + postponed != len(due):
        raise StageError("begin", "must call transmit(env, due) once, with all of due")


def schedule_sender(batch: Batch, env_index: int, sender: DueUe) -> None:
    state, due_slot = batch.states[env_index], batch.ues[env_index, sender.ue].due_slot
    schedule_ue(state, batch.buckets[env_index], batch.pages[env_index], sender.ue, due_slot)


def postpone_ue(state: State, ue_class: UeClass, ue: Ue, slot_count: int) -> None:
    """Make a due `ue` wait for `slot_count` slots or until its deadline, without an attempt."""
    ue.attempts -= 1
    ue.status = POSTPONED
    ue_class.postponed += 1
    ue.due_slot = min(state.slot + slot_count, ue.arrival_slot + ue_class.deadline_slots)


def _drop_expired_ues(batch: Batch, env_index: int, bucket_ues: np.ndarray) -> None:
    """Fail the postponed UEs that have reached their deadline, by an attempt of zero duration."""
    state, attempts = batch.states[env_index], batch.attempts[env_index]
    count = 0
    for ue_index in bucket_ues:
        ue = batch.ues[env_index, ue_index]
        ue_class = batch.classes[env_index][ue.ue_class]
        if ue.status == POSTPONED and state.slot >= ue.arrival_slot + ue_class.deadline_slots:
            attempt = attempts[count]
            attempt.ue, attempt.ue_class, attempt.admitted = ue_index, ue.ue_class, False
            attempt.feedback_ms, attempt.due_after_slots = 0, 1
            ue.due_slot, ue.status = state.slot + 1, GAVE_UP
            batch.finished[count] = count
            count += 1
            ue_class.expired += 1
            ue_class.postponed -= 1
    if count:
        count_finished(batch, env_index, attempts, batch.finished[:count])


def has_ended(batch: Batch, env_index: int) -> bool:
    """Return whether the episode ends at this decision, and write the flags to `batch.ended`."""
    config, state, counters = batch.config[0], batch.states[env_index], batch.counters[1, env_index]
    terminated = state.slot >= config.traffic_slots and state.backlog == 0
    is_fully_measured = (
        state.slot >= config.measure_to
        and counters.arrived == counters.admitted + counters.gave_up + counters.blocked
    )
    has_all_slots = get_elapsed_slots(state) >= config.episode_slots
    is_past_limit = has_all_slots and _has_served_bursts(batch, env_index)
    truncated = not terminated and (is_past_limit or is_fully_measured)
    batch.ended[0, env_index], batch.ended[1, env_index] = terminated, truncated
    return terminated or truncated


def _has_served_bursts(batch: Batch, env_index: int) -> bool:
    for ue_class in range(batch.config[0].class_count):
        counters = batch.counters[2 + ue_class, env_index]
        if batch.classes[env_index, ue_class].is_burst and (
            counters.arrived > counters.admitted + counters.gave_up + counters.blocked
        ):
            return False
    return True
