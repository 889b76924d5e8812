"""Seeded simulations of the coverage of the benchmark's 95% confidence intervals."""

import numpy as np
import pytest
from scipy import stats

from raenv_baselines.benchmark.aggregates import (
    estimate_improvement_probability,
    estimate_interquartile_mean,
)
from raenv_baselines.benchmark.entries import Entry

REPETITION_COUNT, MIN_COVERAGE = 400, 0.93


def get_score_moments(name, held_out=False):
    """Return each task's mean and standard deviation in a bundled entry, as columns."""
    scores = Entry.load(name).scores(held_out)
    return scores.mean(axis=1, keepdims=True), scores.std(axis=1, ddof=1, keepdims=True)


def compute_coverage(intervals, true_value):
    return np.mean([interval.low <= true_value <= interval.high for interval in intervals])


@pytest.mark.slow
@pytest.mark.parametrize("training_count", [3, 5])
@pytest.mark.parametrize("held_out", [False, True])
@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_score_interval_covers_population_interquartile_mean(name, held_out, training_count):
    means, deviations = get_score_moments(name, held_out)
    population = means + deviations * stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    shape = REPETITION_COUNT, len(means), training_count
    samples = np.random.default_rng(1).normal(means, deviations, shape)
    intervals = map(estimate_interquartile_mean, samples)
    coverage = compute_coverage(intervals, stats.trim_mean(population.ravel(), 0.25))
    assert coverage >= MIN_COVERAGE


def test_score_interval_of_one_task_equals_t_interval():
    scores = np.array([0.2, 0.5, 0.6])
    expected = stats.ttest_1samp(scores, 0).confidence_interval()
    value, low, high = estimate_interquartile_mean(scores[None])
    assert value == pytest.approx(scores.mean())
    assert (high - low) == pytest.approx(expected.high - expected.low, rel=0.15)


@pytest.mark.parametrize("task_count", [1, 10])
@pytest.mark.parametrize("mean_difference", [0, 1, 2.5])
def test_improvement_interval_covers_true_probability(mean_difference, task_count):
    shape = 2, REPETITION_COUNT, task_count, 3
    scores, baseline_scores = np.random.default_rng(1).normal(size=shape)
    pairs = zip(scores + mean_difference, baseline_scores, strict=True)
    intervals = [estimate_improvement_probability(*pair) for pair in pairs]
    assert compute_coverage(intervals, stats.norm.cdf(mean_difference / 2**0.5)) >= MIN_COVERAGE


def test_improvement_interval_has_nonzero_width_when_all_scores_exceed_baseline():
    interval = estimate_improvement_probability(np.ones((1, 3)), np.zeros((1, 3)))
    assert interval == pytest.approx((1, 0.025 ** (1 / 3), 1))
