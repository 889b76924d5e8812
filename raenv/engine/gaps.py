"""The driver's steps for coverage gaps: UEs sleep, and the clock jumps from event to event.

No stage of the system runs in a gap. The engine visits only the slots in which a packet arrives or
a timer expires, so queues, deadlines and terminals behave as if every slot had run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.compiler.intrinsics import out_of_line
from raenv.core import slot as stage
from raenv.core.coverage import Config, State, Ue, UeClass, count_slept_slots, sleep_until
from raenv.core.records import NO_INDEX, POSTPONED, TRAFFIC_CHUNK, Attempt, DueUe, Outcome
from raenv.core.slot import Option
from raenv.core.streams import uniform
from raenv.engine import arrivals, counters, device_cycle, retries
from raenv.engine.memory import BUCKETS, Batch, get_env
from raenv.engine.rewards import assign_reward
from raenv.engine.timers import get_next_timer_slot, pop_timer, push_timer


def skip_gap_and_open(batch: Batch, env_index: int) -> bool:
    """Run the rest of the gap, if there is one, and open the next covered slot."""
    state = batch.states[env_index]
    first_slot = state.slot
    while state.slot < state.window_start and _run_gap_slot(batch, env_index):
        state.held = 0  # the station decides as soon as coverage returns
    # Not at a stall for memory, which depends on the batch and would change the rounding.
    if state.slot > first_slot and state.slot >= min(state.window_start, state.traffic_until):
        assign_reward(batch, env_index, NO_INDEX, state.outcome)
    return state.slot >= state.window_start and arrivals.open_slot(batch, env_index)


def _run_gap_slot(batch: Batch, env_index: int) -> bool:
    """Run one slot of a gap, and skip to the next event. Return False at a stall."""
    config, state = batch.config[0], batch.states[env_index]
    next_arrival = state.next_arrival
    if state.slot < state.sparse_until:
        next_arrival = _load_arrivals(batch, env_index)
    if not arrivals.can_open_slot(batch, env_index):
        return False
    state.next_arrival = next_arrival
    due = batch.due[: arrivals.list_due_ues(batch, env_index)]
    arrivals.count_overflows(batch, env_index, due)
    env = get_env(batch, env_index, state.measuring)
    for sender in due:
        ue = env.ues[sender.ue]
        sleep_until(env, sender, state.window_start)
        _start_sleep(batch, env_index, ue)
        arrivals.postpone_ue(state, env.classes[sender.ue_class], ue, sender.postponed_slots)
        push_timer(batch, env_index, sender.ue, ue.due_slot)
    slot_count = _find_next_event(batch, env_index) - state.slot
    retries.add_class_outcomes(config, state, env.classes)
    retries.count_slots(config, state, env.counters, slot_count)
    state.slot += 1
    skip_slots(batch, env_index, slot_count - 1)
    return True


@out_of_line
def list_due_ues_out_of_line(batch: Batch, env_index: int) -> int:
    """Share one copy between gaps and covered slots, which saves a third of the compile time."""
    return arrivals.list_due_ues(batch, env_index)


def skip_slots(batch: Batch, env_index: int, slot_count: int) -> None:
    """Advance by `slot_count` slots in which nothing happens, and charge their waits."""
    config, state = batch.config[0], batch.states[env_index]
    for ue_class in batch.classes[env_index]:
        add_skipped_waiting(config, ue_class, state.outcome, slot_count * config.slot_ms)
        if config.has_classes:
            add_skipped_waiting(config, ue_class, ue_class.outcome, slot_count * config.slot_ms)
    state.slot += slot_count


def add_skipped_waiting(
    config: Config, ue_class: UeClass, outcome: Outcome, wait_ms: float
) -> None:
    outcome.waited_ms += (ue_class.postponed - ue_class.uncharged) * wait_ms


def _load_arrivals(batch: Batch, env_index: int) -> int:
    """Write this slot's rows of `Gaps.arrivals` to the chunk, and return the next row's index."""
    state, rows = batch.states[env_index], batch.gaps.arrivals[env_index]
    offset, stop = state.slot & (TRAFFIC_CHUNK - 1), state.next_arrival
    by_class = batch.class_arrivals[env_index, offset]
    for class_index in range(len(by_class)):
        by_class[class_index] = 0
    while rows[stop].slot == state.slot:
        if len(by_class):
            by_class[rows[stop].ue_class] += 1
        stop += 1
    batch.arrivals[env_index, offset] = stop - state.next_arrival
    load_named_packets(batch, env_index, rows[state.next_arrival : stop])
    return stop


def _find_next_event(batch: Batch, env_index: int) -> int:
    state = batch.states[env_index]
    next_slot = state.slot + 1
    # After one revolution, the timing wheel holds only the UEs that are due in the next slot.
    if (
        state.slot >= state.sparse_until
        or next_slot < state.gap_start + BUCKETS
        or batch.buckets[env_index, next_slot & (BUCKETS - 1)] != NO_INDEX
    ):
        return next_slot
    arrival_slot = batch.gaps.arrivals[env_index, state.next_arrival].slot
    return min(
        arrival_slot, get_next_timer_slot(batch, env_index, arrival_slot), state.traffic_until
    )


def read_bucket_and_timers(batch: Batch, env_index: int) -> int:
    """List the UEs that are due in this slot, and move the bucket's others to the heap."""
    state, ues = batch.states[env_index], batch.ues[env_index]
    buckets, pages = batch.buckets[env_index], batch.pages[env_index]
    # An oracle's observation reads the next slot's bucket too.
    while get_next_timer_slot(batch, env_index, state.slot + 2) <= state.slot + 1:
        ue_index = pop_timer(batch, env_index)
        retries.schedule_ue(state, buckets, pages, ue_index, ues[ue_index].due_slot)
    count = 0
    for ue_index in batch.index_list[: arrivals.read_due_bucket(batch, env_index)]:
        if ues[ue_index].due_slot == state.slot:
            batch.index_list[count] = ue_index
            count += 1
        else:
            push_timer(batch, env_index, ue_index, ues[ue_index].due_slot)
    return count


def update_and_wake(batch: Batch, env_index: int, bucket_ues: np.ndarray) -> None:
    """Wake the due UEs, and move those that `begin` has not had yet to the end of `bucket_ues`."""
    arrivals.update_due_ues(batch, env_index, bucket_ues)
    slot, classes = batch.states[env_index].slot, batch.classes[env_index]
    old_count = new_count = 0
    for ue_index in bucket_ues:
        ue = batch.ues[env_index, ue_index]
        if ue.is_asleep:
            _wake_ue(batch.config[0], classes[ue.ue_class], ue, slot)
        if ue.status == POSTPONED and not ue.has_begun:
            batch.bins[new_count] = ue_index
            new_count += 1
        else:
            bucket_ues[old_count] = ue_index
            old_count += 1
    for index in range(new_count):
        bucket_ues[old_count + index] = batch.bins[index]


def _wake_ue(config: Config, ue_class: UeClass, ue: Ue, slot: int) -> None:
    """Wake `ue`. One that has just expired is due again in the next slot, and sleeps until then."""
    ue_class.asleep -= not ue.has_woken
    ue.has_woken = True
    if ue.due_slot == slot:
        ue.sleep_ms += (slot - ue.sleep_slot) * config.slot_ms
        ue.slept_slots = count_slept_slots(ue, slot)
        ue_class.uncharged -= ue.uncharged
        ue.is_asleep, ue.uncharged = False, 0
    elif _has_only_slept(ue, slot, ue.arrival_slot, ue.slept_at_arrival):
        ue_class.uncharged -= 1
        ue.uncharged -= 1


def spread_and_begin(env: Any, due: Sequence[DueUe]) -> None:
    """Postpone the UEs that have just woken by the wake window, and count the newcomers."""
    config, state = env.config, env.state
    state.newcomers = 0
    for sender in due:
        ue = env.ues[sender.ue]
        state.newcomers += not ue.has_begun
        if ue.has_woken:
            sender.postponed_slots = config.wake_delay_slots
            if config.wake_window_slots:
                draw = uniform(state.protocol_stream)
                sender.postponed_slots += int(draw * config.wake_window_slots)
        ue.has_begun, ue.has_woken = True, False
    stage.begin(env, due)


def schedule_with_sleepers(batch: Batch, env_index: int, due: Sequence[DueUe]) -> None:
    for sender in due:
        if sender.postponed_slots and batch.ues[env_index, sender.ue].is_asleep:
            _start_sleep(batch, env_index, batch.ues[env_index, sender.ue])
    arrivals.schedule_postponed(batch, env_index, due)


def _has_only_slept(ue: Ue, slot: int, arrival_slot: int, slept_at_arrival: int) -> bool:
    """Return whether a packet of `ue` has been asleep in every slot since `arrival_slot`."""
    return count_slept_slots(ue, slot) - slept_at_arrival == slot - arrival_slot


def _start_sleep(batch: Batch, env_index: int, ue: Ue) -> None:
    """Count `ue` as asleep, and its packets that wait for their first coverage as uncharged."""
    slot, ue_class = batch.states[env_index].slot, batch.classes[env_index, ue.ue_class]
    ue.uncharged = int(_has_only_slept(ue, slot, ue.arrival_slot, ue.slept_at_arrival))
    ue.uncharged += count_uncovered_packets(batch, env_index, ue)
    ue.has_woken = False
    ue_class.uncharged += ue.uncharged
    ue_class.asleep += 1


def add_charged_waiting(config: Config, ue_class: UeClass, outcome: Outcome) -> None:
    retries.add_waiting(config, ue_class, outcome)
    outcome.waited_ms -= ue_class.uncharged * config.slot_ms


def close_covered_slot(batch: Batch, env_index: int) -> None:
    state = batch.states[env_index]
    sums = batch.counters[int(state.measuring), env_index]
    if state.slot < batch.config[0].traffic_slots:
        sums.covered_slots += 1
        sums.covered_ms += batch.config[0].slot_ms
        sums.covered_resources += batch.resources.shape[1]
    state.covered_slots += 1
    retries.close_slot(batch, env_index)


def get_covered_slots(state: State) -> int:
    return state.covered_slots


@out_of_line
def count_finished_with_waits(
    batch: Batch, env_index: int, attempts: Sequence[Attempt], indices: np.ndarray
) -> None:
    config, slot = batch.config[0], batch.states[env_index].slot
    for index in indices:
        ue = batch.ues[env_index, attempts[index].ue]
        wait_ms = (count_slept_slots(ue, slot) - ue.slept_at_arrival) * config.slot_ms
        # A packet that expires in a queue is counted later, and a dropped one has no wait.
        delay_ms = counters.compute_delay_ms(config, slot, ue, attempts[index])
        ue.coverage_wait_ms = min(wait_ms, delay_ms)
        ue.sleep_ms += ue.is_asleep * (slot - ue.sleep_slot) * config.slot_ms
    counters.count_finished(batch, env_index, attempts, indices)


def count_coverage_wait(env: Any, ue: Ue) -> None:
    stage.count_ue(env, ue)
    env.counters.coverage_wait += ue.coverage_wait_ms


# `DEVICE_GAPS` replaces the next two steps.


def load_named_packets(batch: Batch, env_index: int, rows: np.ndarray) -> None:
    """Write the devices of the arrivals `rows` to the chunk."""


def count_uncovered_packets(batch: Batch, env_index: int, ue: Ue) -> int:
    """Count the queued packets of `ue` that have been asleep since their arrival."""
    return 0


def _load_device_packets(batch: Batch, env_index: int, rows: np.ndarray) -> None:
    offset, count = batch.states[env_index].slot & (TRAFFIC_CHUNK - 1), 0
    for row in rows:
        if row.device != NO_INDEX:
            batch.packets.named[env_index, count] = row.device
            count += 1
    batch.packets.first_named[env_index, offset] = 0
    batch.packets.first_named[env_index, offset + 1] = count


def _count_ages_and_skip(batch: Batch, env_index: int, slot_count: int) -> None:
    device_cycle.count_ages(batch, env_index, batch.states[env_index].slot, slot_count)
    skip_slots(batch, env_index, slot_count)


def _count_uncovered_in_queue(batch: Batch, env_index: int, device: Any) -> int:
    queue, count = batch.packets.queues[env_index, device.device], 0
    slot, slept_slots = batch.states[env_index].slot, batch.gaps.queues[env_index, device.device]
    for position in range(device.queued):
        index = (device.queue_head + position) % len(queue)
        count += _has_only_slept(device, slot, queue[index], slept_slots[index])
    return count


@out_of_line
def _receive_and_stamp(batch: Batch, env_index: int, device: Any, due: Sequence[DueUe]) -> bool:
    """Receive a packet, and store with it how long its device has slept so far."""
    slept_slots, queued = count_slept_slots(device, batch.states[env_index].slot), device.queued
    has_started = device_cycle.receive_packet(batch, env_index, device, due)
    if has_started:
        device.slept_at_arrival = slept_slots
    elif device.queued > queued:
        queue = batch.gaps.queues[env_index, device.device]
        queue[(device.queue_head + queued) % len(queue)] = slept_slots
        device.uncharged += device.is_asleep
        batch.classes[env_index, device.ue_class].uncharged += device.is_asleep
    return has_started


def _pop_with_stamp(batch: Batch, env_index: int, device: Any) -> int:
    device.slept_at_arrival = batch.gaps.queues[env_index, device.device, device.queue_head]
    return device_cycle.pop_packet(batch, env_index, device)


GAPS = Option(
    {
        arrivals.open_slot: skip_gap_and_open,
        arrivals.list_due_ues: list_due_ues_out_of_line,
        arrivals.read_due_bucket: read_bucket_and_timers,
        arrivals.update_due_ues: update_and_wake,
        arrivals.schedule_postponed: schedule_with_sleepers,
        arrivals.get_elapsed_slots: get_covered_slots,
        retries.add_waiting: add_charged_waiting,
        retries.close_slot: close_covered_slot,
        counters.count_finished: count_finished_with_waits,
        stage.begin: spread_and_begin,
        stage.count_ue: count_coverage_wait,
    }
)
DEVICE_GAPS = Option(
    {
        load_named_packets: _load_device_packets,
        skip_slots: _count_ages_and_skip,
        count_uncovered_packets: _count_uncovered_in_queue,
        device_cycle.receive_packet: _receive_and_stamp,
        device_cycle.pop_packet: _pop_with_stamp,
    }
)
