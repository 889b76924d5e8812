"""Accumulating finished UEs in the counters, the UE log and the delay histogram."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raenv.compiler.intrinsics import out_of_line
from raenv.core import slot as stage
from raenv.core.records import Attempt, Config, Counters, State, Ue
from raenv.engine.memory import DELAY_BINS, EXACT_DELAY_BINS, Batch, get_env


@out_of_line
def count_finished(
    batch: Batch, env_index: int, attempts: Sequence[Attempt], indices: np.ndarray
) -> None:
    """Count the UEs whose last attempts are at `indices` in `attempts`."""
    config, state, ues = batch.config[0], batch.states[env_index], batch.ues[env_index]
    counters = batch.counters[int(state.measuring), env_index]
    counters.overhang += _compute_overhang(config, attempts, indices)
    count = len(indices)
    if not config.measures_all:
        count = _find_measured(config, ues, attempts, indices)
    measured = indices[:count]
    if config.logs_ues:
        for index in measured:
            entry, attempt = batch.logs.ues[env_index, state.logged], attempts[index]
            entry.ue = ues[attempt.ue]
            entry.delay_ms = compute_delay_ms(config, state.slot, entry.ue, attempt)
            entry.energy_mj = compute_request_mj(config, entry.ue, entry.delay_ms)
            state.logged += 1
    # Group 0 has the UEs in no named class, and group 1 + n has class n.
    for group in range(int(config.class_count == batch.classes.shape[1]), 1 + config.class_count):
        selected = measured
        if config.has_classes:
            selected = batch.bins[: _select_group(config, attempts, measured, group, batch.bins)]
        count_group(batch, env_index, group, attempts, selected)


def compute_delay_ms(config: Config, slot: int, ue: Ue, last_attempt: Attempt) -> float:
    return (slot - ue.arrival_slot) * config.slot_ms + last_attempt.feedback_ms


def compute_request_mj(config: Config, ue: Ue, delay_ms: float) -> float:
    """Return the energy of the finished request of `ue`. `energy` replaces this step."""
    return 0.0


def _compute_overhang(config: Config, attempts: Sequence[Attempt], indices: np.ndarray) -> float:
    """Return the excess of the backlog sum, in slots, from rounding feedback times up to slots."""
    held_slots, feedback_ms = 0, 0.0
    for index in indices:
        held_slots += attempts[index].due_after_slots
        feedback_ms += attempts[index].feedback_ms
    return held_slots - feedback_ms * config.slots_per_ms


def _find_measured(
    config: Config, ues: Sequence[Ue], attempts: Sequence[Attempt], indices: np.ndarray
) -> int:
    """Move the UEs that arrived in measured slots to the front of `indices`; return their count."""
    count = 0
    for index in indices:
        arrival_slot = ues[attempts[index].ue].arrival_slot
        indices[count] = index
        count += (config.measure_from <= arrival_slot) & (arrival_slot < config.measure_to)
    return count


def _select_group(
    config: Config,
    attempts: Sequence[Attempt],
    indices: np.ndarray,
    group: int,
    selected: np.ndarray,
) -> int:
    count, class_index = 0, group - 1 if group else config.class_count
    for index in indices:
        selected[count] = index
        count += min(attempts[index].ue_class, config.class_count) == class_index
    return count


def count_group(
    batch: Batch, env_index: int, group: int, attempts: Sequence[Attempt], indices: np.ndarray
) -> None:
    """Add the UEs to the histogram of `group`, and to the overall and per-class counters."""
    config, state, delays_ms = batch.config[0], batch.states[env_index], batch.scratch
    sums = _sum_attempts(config, state.slot, batch.ues[env_index], attempts, indices, delays_ms)
    for row in (1, 1 + group):
        env = get_env(batch, env_index, row)
        _add_sums(env.counters, sums)
        for index in indices:
            stage.count_ue(env, env.ues[attempts[index].ue])
        if not group:
            break
    histogram = batch.delays[group, env_index]
    _add_to_histogram(config, state, histogram, delays_ms[: sums.admitted], batch.bins)


class _Sums(NamedTuple):
    admitted: int
    gave_up: int
    attempts: int
    success_attempts: int
    energy: float
    energy_mj: float
    delay: float
    success_delay: float


def _sum_attempts(
    config: Config,
    slot: int,
    ues: Sequence[Ue],
    attempts: Sequence[Attempt],
    indices: np.ndarray,
    delays_ms: np.ndarray,
) -> _Sums:
    """Sum over the UEs at `indices`, and write the delays of the admitted ones to `delays_ms`."""
    admitted = attempt_sum = success_sum = 0
    total_ms = admitted_ms = energy = energy_mj = 0.0
    for index in indices:
        attempt = attempts[index]
        ue, success = ues[attempt.ue], int(attempt.admitted)
        delays_ms[admitted] = delay_ms = compute_delay_ms(config, slot, ue, attempt)
        admitted += success
        attempt_sum, success_sum = attempt_sum + ue.attempts, success_sum + success * ue.attempts
        total_ms, admitted_ms = total_ms + delay_ms, admitted_ms + success * delay_ms
        energy += np.float64(ue.energy)
        energy_mj += compute_request_mj(config, ue, delay_ms)
    gave_up = len(indices) - admitted
    return _Sums(
        admitted, gave_up, attempt_sum, success_sum, energy, energy_mj, total_ms, admitted_ms
    )


def _add_sums(counters: Counters, sums: _Sums) -> None:
    counters.admitted += sums.admitted
    counters.gave_up += sums.gave_up
    counters.attempts += sums.attempts
    counters.success_attempts += sums.success_attempts
    counters.energy += sums.energy
    counters.energy_mj += sums.energy_mj
    counters.delay += sums.delay
    counters.success_delay += sums.success_delay


def _add_to_histogram(
    config: Config, state: State, histogram: np.ndarray, delays_ms: np.ndarray, bins: np.ndarray
) -> None:
    max_bin = 0
    for index in range(len(delays_ms)):
        steps = max(int(delays_ms[index] * config.delay_bins_per_ms + (1 - 1e-9)), 0)
        bins[index], max_bin = min(steps, 2**31 - 1), max(max_bin, steps)
    # A separate loop, or the compiler would compute the logarithm of short delays too.
    if max_bin > EXACT_DELAY_BINS:
        for index in range(len(delays_ms)):
            if bins[index] > EXACT_DELAY_BINS:
                bins[index] = _compute_log_bin(bins[index])
        max_bin = _compute_log_bin(max_bin)
    state.last_delay_bin = max(state.last_delay_bin, max_bin)
    for index in range(len(delays_ms)):
        entry, delay_ms = histogram[bins[index]], delays_ms[index]
        entry.count += 1
        entry.delay_ms += delay_ms


def _compute_log_bin(steps: int) -> int:
    return min(EXACT_DELAY_BINS + int(128 * math.log(steps / EXACT_DELAY_BINS)), DELAY_BINS - 1)
