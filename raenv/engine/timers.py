"""A binary heap of the UEs that are due beyond the timing wheel, so that no slot visits them.

Timers with the same slot expire in the order of their insertion.
"""

import numpy as np

from raenv.engine.memory import Batch


def push_timer(batch: Batch, env_index: int, ue_index: int, due_slot: int) -> None:
    state, timers = batch.states[env_index], batch.gaps.timers[env_index]
    key = (np.int64(due_slot) << 32) + (int(state.timer_sequence) & 0xFFFFFFFF)
    index = np.int64(state.timer_count)
    state.timer_sequence += 1
    state.timer_count += 1
    while index > 0:
        parent = (index - 1) // 2
        if timers[parent].key <= key:
            break
        timers[index] = timers[parent]
        index = parent
    timers[index].key, timers[index].ue = key, ue_index


def get_next_timer_slot(batch: Batch, env_index: int, default: int) -> int:
    """Return the slot of the earliest timer, or `default` if there is none."""
    if batch.states[env_index].timer_count:
        return batch.gaps.timers[env_index, 0].key >> 32
    return default


def pop_timer(batch: Batch, env_index: int) -> int:
    """Remove the earliest timer, and return its UE's index."""
    state, timers = batch.states[env_index], batch.gaps.timers[env_index]
    state.timer_count -= 1
    ue_index, count, index = timers[0].ue, state.timer_count, 0
    while 2 * index + 1 < count:
        child = 2 * index + 1 + int(timers[2 * index + 2].key < timers[2 * index + 1].key)
        if timers[count].key <= timers[child].key:
            break
        timers[index] = timers[child]
        index = child
    timers[index] = timers[count]
    return ue_index
