"""The driver's steps for parked UEs, which are kept in a linked list for each group.

A UE that is postponed by one slot would be read back from the timing wheel in reverse order, after
the retries that were scheduled later and before those that were scheduled earlier. Each UE gets a
rank that reproduces this order, so parking changes no random draw.
"""

from collections.abc import Sequence

import numpy as np

from raenv.core import parking
from raenv.core.records import NEVER, DueUe
from raenv.core.slot import Option
from raenv.engine import arrivals, drivers
from raenv.engine.memory import Batch, get_env
from raenv.engine.retries import read_bucket


def read_bucket_and_groups(batch: Batch, env_index: int) -> int:
    """List this slot's bucket, with the UEs of open groups and the expired ones inserted."""
    state, ues, listed = batch.states[env_index], batch.ues[env_index], batch.index_list
    parking.close_groups(get_env(batch, env_index, False))
    bucket_size, released_count = arrivals.read_due_bucket(batch, env_index), 0
    for group in range(batch.config[0].parking_groups):
        is_due = not state.is_group_closed[group] or state.parked_deadlines[group] <= state.slot
        if is_due and state.parked_counts[group]:
            released_count = _release_ues(batch, env_index, group, released_count)
    _sort_by_key(batch.scratch[:released_count], batch.bins)
    late_count, direction = bucket_size - state.early_count, _get_direction(state.slot)
    for index in range(late_count):
        ues[listed[index]].due_rank = -direction * (state.max_rank + late_count - index)
    for index in range(bucket_size - 1, late_count - 1, -1):
        ues[listed[index]].due_rank = direction * (state.max_rank + 1 + index)
        listed[index + released_count] = listed[index]
    for index in range(released_count):
        listed[late_count + index] = batch.bins[index]
    state.max_rank += bucket_size
    return bucket_size + released_count


def _get_direction(slot: int) -> int:
    """Return the sign that makes the ranks ascend along the due UEs of `slot`."""
    return 1 - 2 * (slot & 1)


def _release_ues(batch: Batch, env_index: int, group: int, count: int) -> int:
    """Append the due UEs of `group` to `batch.bins` from index `count`, and return its new size."""
    state, ues = batch.states[env_index], batch.ues[env_index]
    ue_index, parked_count = state.parked_heads[group], state.parked_counts[group]
    state.parked_counts[group] = 0
    for _ in range(parked_count):
        ue = ues[ue_index]
        next_index = ue.next_parked
        if state.is_group_closed[group] and state.slot < _get_deadline(batch, env_index, ue_index):
            _link_ue(batch, env_index, group, ue_index)
        else:
            ue.due_slot, ue.parking_group = state.slot, 0
            batch.bins[count] = ue_index
            batch.scratch[count] = _get_direction(state.slot) * ue.due_rank
            count += 1
        ue_index = next_index
    return count


def _get_deadline(batch: Batch, env_index: int, ue_index: int) -> int:
    ue = batch.ues[env_index, ue_index]
    return ue.arrival_slot + batch.classes[env_index, ue.ue_class].deadline_slots


def _link_ue(batch: Batch, env_index: int, group: int, ue_index: int) -> None:
    state = batch.states[env_index]
    earliest = state.parked_deadlines[group] if state.parked_counts[group] else NEVER
    state.parked_deadlines[group] = min(earliest, _get_deadline(batch, env_index, ue_index))
    batch.ues[env_index, ue_index].next_parked = state.parked_heads[group]
    state.parked_heads[group] = ue_index
    state.parked_counts[group] += 1


def _sort_by_key(keys: np.ndarray, values: np.ndarray) -> None:
    """Sort `keys` and `values` in place by Shell's method, since a kernel cannot allocate."""
    step = 1
    while 9 * step < len(keys):
        step = 3 * step + 1
    while step > 0:
        for first in range(step, len(keys)):
            key, value, index = keys[first], values[first], first
            while index >= step and keys[index - step] > key:
                keys[index], values[index] = keys[index - step], values[index - step]
                index -= step
            keys[index], values[index] = key, value
        step //= 3


def rank_newcomers(batch: Batch, env_index: int, due: Sequence[DueUe]) -> None:
    arrivals.count_overflows(batch, env_index, due)
    state, buckets, pages = (
        batch.states[env_index],
        batch.buckets[env_index],
        batch.pages[env_index],
    )
    state.early_count = read_bucket(state, buckets, pages, state.slot + 1, batch.index_list, False)
    for sender in due[len(due) - state.newcomers :]:
        state.max_rank += 1
        batch.ues[env_index, sender.ue].due_rank = _get_direction(state.slot) * state.max_rank


def park_or_schedule(batch: Batch, env_index: int, sender: DueUe) -> None:
    ue, state = batch.ues[env_index, sender.ue], batch.states[env_index]
    if sender.postponed_slots == 1:
        ue.due_slot = state.slot  # it is not due again until it is released
        _link_ue(batch, env_index, ue.parking_group, sender.ue)
    else:
        ue.parking_group = 0
        arrivals.schedule_sender(batch, env_index, sender)


def count_parked_ues(batch: Batch, env_index: int) -> int:
    return batch.states[env_index].parked_counts[: batch.config[0].parking_groups].sum()


PARKING = Option(
    {
        arrivals.read_due_bucket: read_bucket_and_groups,
        arrivals.count_overflows: rank_newcomers,
        arrivals.schedule_sender: park_or_schedule,
        drivers.count_unscheduled_ues: count_parked_ues,
    }
)
