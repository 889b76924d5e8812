"""Statistics of scores with shape (tasks, trainings), after Agarwal et al. (arXiv:2108.13264).

The confidence intervals cover the variation between trainings, on a fixed set of tasks. They are
not that paper's percentile bootstrap, whose coverage is 76% with three trainings.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

_TAIL_PROBABILITIES = (0.025, 0.975)
_TRIMMED_FRACTION = 0.25
_DRAW_COUNT = 1_000
# Equally likely points of the standard normal distribution.
_NORMAL_QUANTILES = stats.norm.ppf((np.arange(16) + 0.5) / 16)


class Interval(NamedTuple):
    """An estimate `value` and its 95% confidence limits, which are NaN with one training."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        limits = "" if math.isnan(self.low) else f" ({self.low:.3f} to {self.high:.3f})"
        return f"{self.value:.3f}{limits}"


def estimate_interquartile_mean(scores: np.ndarray) -> Interval:
    """Return the mean of the middle half of `scores`, with a generalized confidence interval.

    Each draw gives every task a normal distribution, whose parameters follow the chi-squared and
    t pivots of its scores, and yields the interquartile mean of their mixture. For a single task
    the result is Student's t interval, up to sampling error.
    """
    value = float(stats.trim_mean(scores, _TRIMMED_FRACTION, axis=None))
    task_count, training_count = scores.shape
    if training_count < 2:
        return Interval(value, math.nan, math.nan)
    rng, shape = np.random.default_rng(0), (_DRAW_COUNT, task_count)
    degrees_of_freedom = training_count - 1
    variance_ratios = degrees_of_freedom / rng.chisquare(degrees_of_freedom, shape)
    deviations = scores.std(axis=1, ddof=1) * np.sqrt(variance_ratios)
    means = rng.normal(scores.mean(axis=1), deviations / math.sqrt(training_count))
    mixtures = means[..., None] + deviations[..., None] * _NORMAL_QUANTILES
    points = mixtures.reshape(_DRAW_COUNT, -1)
    points.sort()  # several times faster than `trim_mean`
    trimmed_count = int(points.shape[1] * _TRIMMED_FRACTION)
    draws = points[:, trimmed_count:-trimmed_count].mean(axis=1)
    # Trimming shifts the draws away from `value`, so the longer side sets both limits.
    half_width = float(np.abs(np.quantile(draws, _TAIL_PROBABILITIES) - value).max())
    return Interval(value, value - half_width, value + half_width)


def estimate_improvement_probability(scores: np.ndarray, baseline_scores: np.ndarray) -> Interval:
    """Return P(score > baseline score) on a uniformly random task. A tie counts one half.

    The estimate averages over pairings of the trainings, so it varies no more than the win rate
    of a single pairing. The interval is Clopper and Pearson's for that many independent pairs.
    """
    value = float(1 + np.sign(scores[:, :, None] - baseline_scores[:, None, :]).mean()) / 2
    training_count = min(scores.shape[1], baseline_scores.shape[1])
    if training_count < 2:
        return Interval(value, math.nan, math.nan)
    pair_count = len(scores) * training_count
    wins, losses = value * pair_count, (1 - value) * pair_count
    low = stats.beta.ppf(_TAIL_PROBABILITIES[0], wins, losses + 1) if wins else 0
    high = stats.beta.ppf(_TAIL_PROBABILITIES[1], wins + 1, losses) if losses else 1
    return Interval(value, float(low), float(high))
