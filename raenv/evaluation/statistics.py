"""Estimates with 95% intervals, over evaluation seeds and trainings together."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaincinv, stdtrit

from raenv.core.metrics import Percentile, Ratio, Statistic

# Below this event count, the variance over seeds is unreliable.
_MIN_EVENT_COUNT = 10


class Estimate(NamedTuple):
    value: float
    # (trainings, seeds): each run's influence on `value`, like a sample's deviation from its mean.
    deviations: np.ndarray
    # The lower limit of `half_width` that a small event count implies.
    min_half_width: float = 0

    @property
    def half_width(self) -> float:
        """Half-width of the 95% interval. NaN with one seed, unless it bounds a zero count."""
        spread = _compute_half_width(self.deviations)
        if self.value == 0 < self.min_half_width:
            return self.min_half_width
        return float(np.maximum(spread, self.min_half_width))

    def compute_difference(self, other: Estimate) -> tuple[float, float]:
        """Return `self - other` and its half-width. Seeds are paired; trainings are not."""
        if other is self:
            return self.value - self.value, 0 * self.half_width
        spread = _compute_half_width(self.deviations, -other.deviations)
        min_width = max(self.min_half_width, other.min_half_width)
        result = np.array([self.value - other.value, np.maximum(spread, min_width)])
        result[abs(result) < 1e-12 * abs(self.value)] = 0  # rounding error
        return result[0], result[1]


def pool_statistics(runs: Sequence[Sequence[Statistic]]) -> Estimate:
    """Pool one metric over all UEs or slots of `runs[training][seed]`."""
    grid: Any = runs
    if isinstance(runs[0][0], Percentile):
        return _pool_percentile(grid)
    numerators, denominators, *_ = np.array(grid, float).transpose(2, 0, 1)
    return pool_ratio_array(grid[0][0]._replace(numerator=numerators, denominator=denominators))


def pool_ratio_array(ratio: Ratio) -> Estimate:
    """Pool a `ratio` whose numerator and denominator have the shape (trainings, seeds)."""
    numerators, denominators = np.asarray(ratio.numerator), np.asarray(ratio.denominator)
    estimate = pool_ratio(numerators, denominators, ratio.counts_events)
    if ratio.maximum == math.inf or numerators.sum() <= ratio.maximum * denominators.sum():
        return estimate
    # Clip the value, and scale the interval so that its lower end stays where it is.
    excess, half_width = estimate.value - ratio.maximum, estimate.half_width
    scale = max(1 - excess / half_width, 0) if half_width > 0 else 1
    return Estimate(ratio.maximum, estimate.deviations * scale)


def pool_ratio(
    numerators: np.ndarray, denominators: np.ndarray, counts_events: bool = False
) -> Estimate:
    """Estimate sum(`numerators`) / sum(`denominators`), both of shape (trainings, seeds).

    With `counts_events`, a rare event gets an upper bound.
    """
    if not denominators.sum():
        return Estimate(math.nan, np.full(numerators.shape, math.nan))
    value, by_seed = numerators.sum() / denominators.sum(), denominators.mean(axis=0)
    # The jackknife over seeds. Where all denominators are equal, it is the plain deviation.
    other_means = (by_seed.sum() - by_seed) / max(len(by_seed) - 1, 1)
    residuals = numerators - value * denominators
    deviations = residuals / np.where(other_means > 0, other_means, math.nan)
    # Trainings share their environments, so a second one need not add independent trials.
    trial_count = by_seed.sum()
    events = min(value, abs(1 - value)) * trial_count
    min_width = 0.0
    if counts_events and events < _MIN_EVENT_COUNT:  # Poisson's bound
        min_width = min((gammaincinv(events + 1, 0.975) - events) / trial_count, 1)
    return Estimate(float(value), deviations, float(min_width))


def _pool_percentile(runs: Sequence[Sequence[Percentile]]) -> Estimate:
    """Pool by Woodruff's method: map the interval of the share below it through the CDF."""
    level, histograms = runs[0][0].level, [run.histogram for training in runs for run in training]
    histogram = np.zeros((max(map(len, histograms)), 2))
    for run_histogram in histograms:
        histogram[: len(run_histogram)] += run_histogram
    pooled = Percentile(histogram, level)
    last_bin = pooled.bin
    counts = np.array([(run[: last_bin + 1, 0].sum(), run[:, 0].sum()) for run in histograms])
    below = pool_ratio(*counts.T.reshape(2, len(runs), -1))
    spread = below.half_width
    if not spread > 0:
        return Estimate(pooled.value, below.deviations)
    ends = [Percentile(histogram, min(level + side, 1)).value for side in (-spread, spread)]
    max_distance = max(abs(end - pooled.value) for end in ends)
    return Estimate(pooled.value, -below.deviations * max_distance / spread)


def _compute_half_width(*rows: np.ndarray) -> float:
    """Return the half-width of a sum of row means. Seeds and trainings are crossed effects.

    Each random effect's variance is estimated as in a two-way analysis of variance, and the degrees
    of freedom are Satterthwaite's. With one training in each row this is Student's interval.
    """
    seed_count = rows[0].shape[1]
    if seed_count < 2:
        return math.nan
    variance = np.sum([row.mean(axis=0) for row in rows], axis=0).var(ddof=1) / seed_count
    dof_denominator, min_dof, min_width = variance**2 / (seed_count - 1), seed_count - 1, 0.0
    for row in rows:
        if (dof := len(row) - 1) == 0:
            continue
        centred = row - row.mean(axis=0)
        between = centred.mean(axis=1).var(ddof=1) / len(row)
        noise = centred.var(axis=1, ddof=1).sum() / dof / row.size
        if between > noise:
            variance += between - noise
            dof_denominator += between**2 / dof + noise**2 / dof / (seed_count - 1)
            min_dof = min(min_dof, dof)
        if dof == 1:  # two trainings often agree by chance, which understates the variance
            min_width = max(min_width, stdtrit(1, 0.975) * math.sqrt(between))
    if not variance > 0:
        return float(variance)
    quantile = stdtrit(max(variance**2 / dof_denominator, min_dof), 0.975)
    return float(max(quantile * math.sqrt(variance), min_width))


def estimate_mean(samples: ArrayLike, weights: ArrayLike = 1) -> Estimate:
    """Estimate the weighted mean of `samples`, (trainings, seeds) or (seeds,), without NaNs."""
    samples = np.atleast_2d(np.asarray(samples, float))
    weights = np.where(np.isnan(samples), 0, weights)
    samples, weights = (values[:, weights.any(axis=0)] for values in (samples, weights))
    return pool_ratio(np.nan_to_num(samples) * weights, weights)
