"""Tests of whether metrics still depend on the start of a run: their drift, and devices' ages."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from raenv.core.metrics import Ratio, Totals
from raenv.core.records import NEVER
from raenv.core.system import System
from raenv.engine.totals import Checkpoint
from raenv.evaluation.statistics import Estimate, pool_ratio_array
from raenv.traffic.models.function import FunctionTraffic

# The significance level for each metric. A stationary row has about ten independent ones.
_DRIFT_P_VALUE = 5e-4
_MIN_SEEDS_FOR_DRIFT = 4
# The least relative drift that counts. Rounding in a deterministic schedule is not monotonic.
_MIN_MONOTONIC_DRIFT, _MIN_DRIFT = 5e-4, 0.02
# At equal delivery rates, one age in 160,000 exceeds this many mean delivery intervals.
_STARVATION_INTERVALS = 12
_MAX_PARTIAL_PERIOD = 0.05  # as a fraction of the measured slots


def compute_ratios(task: System, counters: np.ndarray) -> dict[str, Ratio]:
    """Return each ratio metric of `counters`, with arrays as numerator and denominator.

    The last axis of `counters` has the row of all UEs and then of each class.
    """
    overall, *classes = (
        Totals({name: group[name] for name in counters.dtype.names or ()}, np.zeros((1, 2)))
        for group in np.moveaxis(counters, -1, 0)
    )
    statistics = task.statistics(Totals(overall.sums, overall.delays, tuple(classes)))
    return {name: ratio for name, ratio in statistics.items() if isinstance(ratio, Ratio)}


def subtract_counters(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Return the counts between two snapshots. Jain's index is not additive, and becomes 0 / 0."""
    difference = np.zeros_like(later)
    for name in set(later.dtype.names or ()) - {"fairness_numerator", "fairness_denominator"}:
        difference[name] = later[name] - earlier[name]
    return difference


def is_window_representative(task: System, measured: range) -> bool:
    """Return whether the traffic in `measured` represents that of a longer window."""
    if task.traffic.slots != NEVER:  # finite traffic is measured in full
        return True
    if task.traffic.burst_slots:  # more slots dilute the burst
        return False
    period = task.period_slots
    if task.timeline:  # passes have no exact period
        if len(measured) < task.timeline.representative_slots:
            return False
        period = 1 if task.timeline.draws_start else task.traffic.period_slots
    rounded_slot_count = max(round(len(measured) / period), 1) * period
    return abs(len(measured) - rounded_slot_count) <= _MAX_PARTIAL_PERIOD * len(measured) and all(
        source.is_stationary_over(measured)
        for source in task.traffic.sources
        if isinstance(source, FunctionTraffic)
    )


class DriftTest:
    """Compares an early and the last quarter of the `measured` slots, paired by seed.

    The two lie whole periods of the traffic apart. The first quarter is left out, because per-UE
    counters lack the UEs that arrived during the warm-up.

    Attributes:
        slots: those at which each environment needs a checkpoint.
    """

    def __init__(self, task: System, measured: range) -> None:
        self._task, length = task, len(measured)
        self._lag = length // 2 // task.period_slots * task.period_slots
        if task.has_gaps:  # the quarters would have different gaps
            self._lag = 0
        late = measured.stop - length // 4, measured.stop
        early = late[0] - self._lag, late[1] - self._lag
        self._halfway = measured.start + length // 2
        self._edges = (*early, *late)
        self._skipped_ms = (early[0] - measured.start) * task.settings.slot_ms
        self.slots = (measured.start, measured.start + length // 4, self._halfway, *self._edges)

    def select_counters(self, checkpoints: dict[int, Checkpoint]) -> np.ndarray:
        """Return one environment's input to `has_drift`."""
        return np.array([checkpoints[slot].counters for slot in (*self._edges, self._halfway)])

    def has_drift(self, counters_by_seed: Sequence[np.ndarray]) -> bool:
        """Return whether any metric differs significantly between the two quarters."""
        seed_count = len(counters_by_seed)
        if seed_count < _MIN_SEEDS_FOR_DRIFT or not self._lag:
            return False
        stacked = np.stack(counters_by_seed, axis=1)[:, None]  # (slots, 1, seeds, 1 + classes)
        edges, halfway = stacked[:-1], stacked[-1]
        early, middle, late = map(self._pool_counters, subtract_counters(edges[1:], edges[:-1]))
        scale = stdtrit(seed_count - 1, 1 - _DRIFT_P_VALUE / 2) / stdtrit(seed_count - 1, 0.975)
        for name in early.keys() - self._get_censored_metrics(edges[-1]):
            difference, half_width = late[name].compute_difference(early[name])
            steps = np.diff([block[name].value for block in (early, middle, late)])
            min_drift = _MIN_MONOTONIC_DRIFT if steps.prod() > 0 else _MIN_DRIFT
            min_difference = min_drift * abs(late[name].value)
            if abs(difference) > scale * half_width and abs(difference) > min_difference:
                return True
        # Inequality that fades with time makes a longer window fairer than its first half.
        first_half, full_window = map(self._pool_counters, (halfway, edges[-1]))
        if "fairness" not in full_window:
            return False
        difference, half_width = full_window["fairness"].compute_difference(first_half["fairness"])
        return bool(difference > scale * half_width and difference > _MIN_MONOTONIC_DRIFT)

    def _pool_counters(self, counters: np.ndarray) -> dict[str, Estimate]:
        ratios = compute_ratios(self._task, counters)
        return {name: pool_ratio_array(ratio) for name, ratio in ratios.items()}

    def _get_censored_metrics(self, counters: np.ndarray) -> set[str]:
        """Return the per-UE metrics if UEs of the warm-up may still finish in the early quarter."""
        sums = {name: counters[name].sum(axis=(0, 1)) for name in counters.dtype.names or ()}
        success_ms = sums["success_delay"] / np.maximum(sums["admitted"], 1)
        failure_ms = (sums["delay"] - sums["success_delay"]) / np.maximum(sums["gave_up"], 1)
        if max(10 * success_ms.max(), 2 * failure_ms.max()) <= self._skipped_ms:
            return set()
        suffixes = ["", *(f"_{name}" for name in self._task.class_names)]
        return {
            name + suffix
            for name, metric in self._task.all_metrics.items()
            for suffix in suffixes
            if metric.is_per_ue and metric.per != "device_slots"
        }


class AgeBias(NamedTuple):
    """How far the mean age of information of one class may be from its long-run value.

    Attributes:
        relative_bias: as a fraction of the long-run value.
        device_count, delivery_rate: the devices present, and their deliveries per slot in all.
    """

    relative_bias: float
    device_count: float
    delivery_rate: float

    @property
    def tolerance(self) -> float:
        """The bias that is accepted: about half of the interval that eight seeds give."""
        return max(0.5 / math.sqrt(max(self.device_count, 1)), 0.00125)


def estimate_age_bias(
    task: System, checkpoint: Checkpoint, elapsed_slots: int, counters: np.ndarray
) -> list[AgeBias]:
    """Return each class's bias in one environment, `elapsed_slots` after the run began.

    A device's age is exact from its first delivery on. Until then it rests on the initial age,
    which assumes that each earlier packet was delivered at once. A starved device's age is
    limited only by the length of the run.

    Args:
        counters: of slots near the `checkpoint`, for all UEs and then for each class.
    """
    biases = []
    by_class = counters[1:] if task.class_names else counters
    for source, devices, sums in zip(
        task.traffic.sources, checkpoint.devices, by_class, strict=False
    ):
        ages, admitted, finished = (
            devices.ages,
            sums["admitted"],
            sums["admitted"] + sums["gave_up"],
        )
        interval_slots = sums["device_slots"] / admitted if admitted else math.inf
        initial_error = 1.0
        is_stationary = source.needs_devices or (source.has_load and not source.period_ms)
        if admitted and is_stationary and not source.saturates:
            delay_slots = sums["success_delay"] / admitted / task.settings.slot_ms
            initial_error = min(sums["gave_up"] / finished + delay_slots / interval_slots, 1)
        is_initial = ages > elapsed_slots
        is_starved = ages > max(elapsed_slots / 2, _STARVATION_INTERVALS * interval_slots)
        errors = np.where(is_starved, 1, is_initial * initial_error)
        delivery_rate = admitted / max(counters[0]["slots"], 1)
        biases.append(AgeBias(errors.sum() / max(len(ages), 1), len(ages), delivery_rate))
    return biases


def average_age_biases(by_environment: Sequence[Sequence[AgeBias]]) -> list[AgeBias]:
    """Return each class's mean over the environments."""
    by_class = zip(*by_environment, strict=True)
    return [AgeBias(*np.mean(biases, axis=0).tolist()) for biases in by_class]
