"""Probes of a policy's warm-up time, and of its recovery from overload.

Pairs of probe runs receive the same traffic. One of each starts empty, and the other gets extra
arrivals until its backlog stops growing. Once their backlogs converge, the initial state no longer
matters, and that level is the stationary one. A pair that does not converge is bistable.
The runs that started empty then continue until the devices' ages and all metrics have converged.

With coverage gaps, the probes run with the gaps closed, and only the backlog is probed. Each
measured run also starts a whole gap and pass early.
"""

import contextlib
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from raenv.core.records import NEVER, TRAFFIC_CHUNK
from raenv.core.system import System
from raenv.engine.binding import SlotError
from raenv.engine.memory import get_max_batch_size
from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.evaluation.stationarity import (
    average_age_biases,
    compute_ratios,
    estimate_age_bias,
    subtract_counters,
)
from raenv.policies.policy import Policy
from raenv.traffic.sources import MIN_WARMUP_SLOTS
from raenv.utils.seeds import derive_fitting_seed

MAX_WARMUP, MAX_AGE_WARMUP = 50_000, 100_000
_MAX_OVERLOAD_SLOTS, _SLOTS_PER_SAMPLE = 16_384, 16
# With gaps, deadlines are too long to limit the backlog of an overload.
_MAX_OVERLOAD_SLOTS_WITH_GAPS = 1_024
# An overloaded environment whose backlog stays high for this many slots does not recover.
_RECOVERY_TIMEOUT, _RECOVERY_TIMEOUT_IF_SLOW = 8_000, 1_500
_OVERLOAD_UE_CAPACITY = 8_192  # enough for a typical overload, to avoid reallocations
_FIRST_SEED = 1 << 90
# Ages that have not converged after the longer of these, over all environments, count as starved.
_AGE_TIMEOUT_SLOTS, _AGE_TIMEOUT_INTERVALS = 16_384, 100
_MAX_AGE_BIAS, _AGE_PERIODS_WITH_GAPS = 0.005, 5
_FIRST_BLOCK_SLOTS, _BATCHES_PER_BLOCK, _MIN_DRIFT = 256, 8, 0.01
_FUNCTION_LEAD_IN = 1 << 20  # longer than any probe


class Transient(NamedTuple):
    """The result of the probes.

    Attributes:
        rise_slots: until the backlog of an empty system is within 5% of its level.
        recovers: whether each overloaded environment returned to that level.
        min_slots: the minimum warm-up for state other than the backlog; infinite if none suffices.
        target_slots: the warm-up that this state gets by default.
    """

    rise_slots: int = 0
    recovers: bool = True
    min_slots: float = 0
    target_slots: int = 0

    @property
    def warmup(self) -> int:
        """After three rise times, an exponential transient has shrunk to 0.01%."""
        return max(min(3 * self.rise_slots, MAX_WARMUP), self.target_slots, MIN_WARMUP_SLOTS)

    def has_ended_by(self, slots: float) -> bool:
        return max(self.rise_slots, self.min_slots) <= slots


class _ProbeRun:
    """The probe environments, and samples of their cumulative counters.

    The first `count` environments start empty. Unless the traffic is saturated, each has a copy
    with the same arrivals, which gets extra ones if `has_overload` is set.
    """

    def __init__(self, policy: Policy, has_overload: bool) -> None:
        self.task = task = policy.task
        low, high = task.traffic.load_range
        self.is_costly = task.is_slow or high > 500
        count = 8 if task.draws_load else 2
        self.count = count = 1 if self.is_costly else min(count, -(-get_max_batch_size(task) // 2))
        self.has_backlog = not all(source.saturates for source in task.traffic.sources)
        copies = 1 + self.has_backlog
        seeds = [derive_fitting_seed(_FIRST_SEED + pair) for pair in range(count)] * copies
        # Before slot 0 a traffic function keeps its first value, as it does in the warm-up.
        lead_in = _FUNCTION_LEAD_IN * task.traffic.has_function
        self.simulator = simulator = make_policy_simulator(
            policy,
            seeds,
            range(-lead_in, NEVER),
            lead_in=lead_in,
            without_bursts=True,
            without_gaps=True,
        )
        simulator.reserve_capacity(_OVERLOAD_UE_CAPACITY * self.has_backlog)
        extra_arrivals = has_overload * max(task.resources, math.ceil(low / 2))
        simulator.set_extra_arrivals(slice(count, None), extra_arrivals)
        simulator.restart(range(len(seeds)), np.tile(np.linspace(1, 0, count), copies).tolist())
        self._steps = iter_steps(policy, simulator, seeds)
        # (environments, 1 + classes). Samples are stored as floats, which copy faster than records.
        self._counters = simulator.batch.counters[1:].T
        self.slots, self._samples = [0], [np.zeros_like(self._counters[..., None].view(float))]

    def close(self) -> None:
        self._steps.close()  # type: ignore[attr-defined]

    def advance_to(self, slot: float) -> int:
        """Run until there is a sample at or after `slot`, and return the last sample's slot."""
        slot_counts, values = self._counters["slots"], self._counters[..., None].view(float)
        while self.slots[-1] < slot:
            next(self._steps)
            if (current_slot := int(slot_counts.item(0))) >= self.slots[-1] + _SLOTS_PER_SAMPLE:
                self.slots.append(current_slot)
                self._samples.append(values.copy())
        return self.slots[-1]

    def _stack_samples(self, indices: Iterable[int]) -> np.ndarray:
        samples = np.array([self._samples[index] for index in indices])
        return samples.view(self._counters.dtype)[..., 0]

    def get_counts(self, edges: ArrayLike) -> np.ndarray:
        """Return the counts between these slots, as (intervals, `count`, 1 + classes)."""
        samples = self._stack_samples(np.searchsorted(self.slots, edges))[:, : self.count]
        return subtract_counters(samples[1:], samples[:-1])

    def get_mean_backlog(self, start: float, stop: float) -> np.ndarray:
        first, last = np.searchsorted(self.slots, [start, stop])
        first = min(first, last - 1)
        earlier, later = self._stack_samples([first, last])["occupancy"][..., 0]
        return (later - earlier) / (self.slots[last] - self.slots[first])

    def estimate_rise_slots(self, levels: np.ndarray) -> np.ndarray:
        """Return when each cold-start backlog's last-quarter mean reaches 95% of `levels`."""
        slots = np.array(self.slots)
        sums = self._stack_samples(range(len(slots)))["occupancy"][:, : self.count, 0]
        last = np.arange(1, len(slots))
        first = last * 3 // 4
        means = (sums[last] - sums[first]) / (slots[last] - slots[first])[:, None]
        reached = means >= 0.95 * levels - 0.25
        return np.where(reached.any(axis=0), slots[last][reached.argmax(axis=0)], slots[-1])


def _is_near(higher: np.ndarray, lower: np.ndarray) -> np.ndarray:
    return higher <= 1.1 * lower + 2 * np.sqrt(lower) + 1


def probe_transient(policy: Policy, available_slots: float | None = None) -> Transient:
    """Run the probe environments, which are the same whatever seeds the policy is scored on.

    Args:
        available_slots: the warm-up, if the user has fixed it. The probes then only test that one.
    """
    if policy.task.traffic.slots != NEVER:
        return Transient()
    try:
        return _run_probes(policy, available_slots, has_overload=True)
    except SlotError:  # a user's system may have capacity only for its own traffic
        return _run_probes(policy, available_slots, has_overload=False)


def _run_probes(policy: Policy, available_slots: float | None, has_overload: bool) -> Transient:
    task, station = policy.task, policy.station
    learning_slots = max(policy.learning_slots, station.learning_slots if station else 0)
    with contextlib.closing(_ProbeRun(policy, has_overload)) as run:
        transient = _probe_backlog(run) if run.has_backlog else Transient()
        transient = transient._replace(min_slots=learning_slots, target_slots=learning_slots)
        run.simulator.pause(slice(run.count, None))
        max_slots = MAX_WARMUP if available_slots is None else available_slots
        if task.has_gaps and task.settings.device_total and available_slots is None:
            # The initial ages assume that no packet has waited for coverage.
            min_slots = min(_AGE_PERIODS_WITH_GAPS * task.traffic.period_slots, MAX_AGE_WARMUP)
            transient = transient._replace(target_slots=max(learning_slots, min_slots))
        if task.has_gaps or not transient.has_ended_by(max_slots):
            return transient
        if task.settings.device_total and available_slots is None:
            if (age_slots := _probe_ages(run, max(transient.rise_slots, learning_slots))) is None:
                return transient._replace(min_slots=math.inf)
            transient = transient._replace(target_slots=max(learning_slots, age_slots))
        # A run that collapses would look like a transient, and the row describes the lower level.
        if not transient.recovers:
            return transient
        return _probe_metrics(run, transient, available_slots or MAX_WARMUP / 2)


def _probe_backlog(run: _ProbeRun) -> Transient:
    count, overload_end_slot, next_check = run.count, NEVER, TRAFFIC_CHUNK - _SLOTS_PER_SAMPLE
    is_converged, levels = np.zeros(count, bool), np.zeros(count)
    max_overload_slots = _MAX_OVERLOAD_SLOTS_WITH_GAPS if run.task.has_gaps else _MAX_OVERLOAD_SLOTS
    timeout = _RECOVERY_TIMEOUT_IF_SLOW if run.is_costly else _RECOVERY_TIMEOUT
    while True:
        slot = run.advance_to(next_check)
        if overload_end_slot == NEVER:
            next_check += TRAFFIC_CHUNK
            late = run.get_mean_backlog(slot * 0.9, slot)
            early = run.get_mean_backlog(slot * 0.6, slot * 0.7)
            if _is_near(late, early)[count:].all() or slot > max_overload_slots:
                run.simulator.set_extra_arrivals(slice(None), 0)
                overload_end_slot = slot + -slot % TRAFFIC_CHUNK
                next_check = overload_end_slot + 128
            continue
        elapsed = slot - overload_end_slot
        next_check = slot + max(64, elapsed // 8)
        backlog = run.get_mean_backlog(slot - max(64, elapsed // 4), slot)
        cold, overloaded = backlog.reshape(2, count)
        levels = np.where(is_converged, levels, cold)
        is_converged |= _is_near(overloaded, cold)
        if is_converged.all() or elapsed > MAX_WARMUP:
            break
        late, early = (run.get_mean_backlog(slot - elapsed * n / 4, slot) for n in (1, 3))
        is_flat = (_is_near(late, early) & _is_near(early, late)).reshape(2, count).all(axis=0)
        if elapsed > max(timeout, 4 * overload_end_slot) and (is_converged | is_flat).all():
            break
    rises = run.estimate_rise_slots(levels)
    # Where there are two levels, a run that fell to the other says nothing of the transient.
    counted = rises if is_converged.all() or run.task.draws_load else rises[~is_converged]
    return Transient(int(counted.max()), bool(is_converged.all()))


def _probe_ages(run: _ProbeRun, start: int) -> int | None:
    """Return the slots after which the initial ages no longer matter, or None on a timeout."""
    slot = run.advance_to(max(start, MIN_WARMUP_SLOTS - _SLOTS_PER_SAMPLE))
    while True:
        checkpoints = [run.simulator.counts.make_checkpoint(index) for index in range(run.count)]
        by_environment = zip(checkpoints, run.get_counts([slot / 2, slot])[0], strict=True)
        biases = average_age_biases(
            [estimate_age_bias(run.task, state, slot, counts) for state, counts in by_environment]
        )
        has_converged = True
        for bias, source in zip(biases, run.task.traffic.sources, strict=False):
            excess = bias.relative_bias / min(0.4 * bias.tolerance, _MAX_AGE_BIAS)
            if excess <= 1 or not source.is_endless:
                continue
            has_converged = False
            interval = bias.device_count / bias.delivery_rate if bias.delivery_rate else 0
            timeout = max(_AGE_TIMEOUT_SLOTS, _AGE_TIMEOUT_INTERVALS * interval) / run.count
            # With random deliveries, the bias falls by a factor of e in each mean interval.
            if slot > timeout or slot + interval * math.log(excess) > MAX_AGE_WARMUP:
                return None
        if has_converged:
            oldest = max(
                group.ages.max(initial=0) for state in checkpoints for group in state.devices
            )
            return min(slot, 2 * int(oldest))
        slot = run.advance_to(slot * 9 / 8)


def _probe_metrics(run: _ProbeRun, transient: Transient, max_slots: float) -> Transient:
    """Extend `transient` until no metric drifts, for up to `max_slots` beyond its end.

    A block of slots is compared with a later one, and its length doubles until the two agree.
    A gap of half the threshold also doubles it, so that a noisy metric gets a second test.
    """
    period, block, converged_block = run.task.period_slots, _FIRST_BLOCK_SLOTS, 0
    origin = max(transient.rise_slots, transient.target_slots)
    while period <= MAX_WARMUP:
        early_edges = origin + np.linspace(block, 2 * block, _BATCHES_PER_BLOCK + 1)
        late_edges = early_edges + math.ceil(2 * block / period) * period
        run.advance_to(late_edges[-1])
        gap = _compute_max_gap(run.task, run.get_counts(early_edges), run.get_counts(late_edges))
        block *= 2
        if gap > 1:
            converged_block = block
        if gap <= 0.5 or block > max_slots:
            break
    if converged_block > max_slots:
        return transient._replace(min_slots=math.inf)
    if not converged_block:
        return transient
    return transient._replace(
        min_slots=origin + converged_block, target_slots=origin + 4 * converged_block
    )


def _compute_max_gap(task: System, early: np.ndarray, late: np.ndarray) -> float:
    """Return the largest gap of any metric, relative to the most that noise would explain.

    Args:
        early, late: counters of the shape (batches, environments, 1 + classes).
    """
    (batch_count, env_count, _), max_gap = early.shape, 0.0
    for numerator, denominator, *_ in compute_ratios(task, np.array([early, late])).values():
        numerators, denominators = np.asarray(numerator), np.asarray(denominator)
        if not denominators.any():
            continue
        levels = numerators.sum(axis=(0, 1)) / np.maximum(denominators.sum(axis=(0, 1)), 1e-300)
        gaps = np.diff(numerators - levels * denominators, axis=0)[0]
        noise = 5 * math.sqrt(gaps.var(axis=0, ddof=1).mean() / (batch_count * env_count))
        if env_count > 1:  # slow fluctuations, unlike a transient, differ between environments
            noise = max(noise, 4 * gaps.mean(axis=0).std(ddof=1) / math.sqrt(env_count))
        if abs(gaps.mean()) > _MIN_DRIFT * abs(numerators.mean()):
            max_gap = max(max_gap, abs(gaps.mean()) / noise if noise else math.inf)
    return max_gap
