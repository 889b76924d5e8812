"""The cost model behind a fit's budget.

Work is computed from simulated slots and UEs, in nominal CPU seconds. No clock is read, so a fit
gives the same parameters on any machine.
"""

import math

import numpy as np

from raenv.core.records import NEVER
from raenv.core.system import System

MIN_WARMUP_SLOTS, MIN_MEASURED_SLOTS = 250, 500
STEP_SECONDS = 3e-5  # the Python overhead of one step of a batch
_SLOT_US = 0.2
_MAX_SECONDS_PER_PERIOD = 0.3


def compute_work_seconds(
    task: System, slot_count: float, attempt_count: float, backlog_slot_sum: float
) -> float:
    """Estimate CPU seconds from `slot_count`, `attempt_count` and `backlog_slot_sum`."""
    resource_us, attempt_us, backlog_us = task.cost_us
    settings = task.settings
    if getattr(settings, "has_barring", False):
        # A barred UE draws again after each wait, which costs more once the UEs outgrow the cache.
        mean_backlog = backlog_slot_sum / max(slot_count, 1)
        draw_us = float(np.interp(mean_backlog, (2_000, 20_000), (0.012, 0.06)))
        backlog_us += draw_us * min(settings.slot_ms / settings.barring_ms, 1)
    slot_us = _SLOT_US + resource_us * task.resources
    total_us = slot_count * slot_us + attempt_count * attempt_us + backlog_slot_sum * backlog_us
    return total_us * 1e-6


def _estimate_max_barred_slots(task: System) -> float:
    """Estimate how long barring can hold a UE under a candidate that is not pruned."""
    if not getattr(task.settings, "has_barring", False):
        return 0
    return min((task.settings.deadline_ms or math.inf) / task.settings.slot_ms, 2_500)


def _estimate_traffic_seconds(task: System, slot_count: float) -> float:
    traffic = task.traffic
    ue_count: float = traffic.count_arrivals()
    if ue_count >= NEVER:
        ue_count = slot_count * sum(traffic.load_range) / 2
    attempt_count = ue_count * min(task.settings.max_attempts / 2, 5)
    backlog_slot_sum = ue_count * _estimate_max_barred_slots(task) / 2
    return compute_work_seconds(task, slot_count, attempt_count, backlog_slot_sum)


def round_to_periods(task: System, slot_count: int) -> int:
    """Round `slot_count` up to a multiple of the traffic's period, within a cost limit."""
    max_slot_count = int(_MAX_SECONDS_PER_PERIOD / _estimate_traffic_seconds(task, 1))
    rounded = math.ceil(slot_count / task.period_slots) * task.period_slots
    return min(rounded, max(slot_count, max_slot_count))


def estimate_episode_cost(task: System) -> tuple[float, float]:
    """Estimate the slot count and the CPU seconds of one candidate in one environment."""
    barred_slots = _estimate_max_barred_slots(task)
    if task.traffic.slots == NEVER:
        slot_count = MIN_WARMUP_SLOTS + barred_slots + round_to_periods(task, MIN_MEASURED_SLOTS)
        return slot_count, _estimate_traffic_seconds(task, slot_count)
    seconds = _estimate_traffic_seconds(task, task.traffic.slots)
    seconds += compute_work_seconds(task, barred_slots, 0, 0)
    return task.traffic.slots + barred_slots, seconds


def estimate_search_seconds(task: System, batch_count: int, episode_count: int) -> float:
    """Estimate the CPU seconds of `episode_count` episodes that run in `batch_count` batches."""
    slot_count, episode_seconds = estimate_episode_cost(task)
    return batch_count * slot_count * STEP_SECONDS + episode_count * episode_seconds
