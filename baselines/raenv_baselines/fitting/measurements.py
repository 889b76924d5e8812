"""The rewards and constraint violations of a batch of candidates, and their ranking."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raenv.core.system import System
from raenv.evaluation.stationarity import compute_ratios

_UNDEFINED_VIOLATION = 1e9  # of a ratio whose denominator is 0
_MULTIPLIER_BATCH_COUNT = 3
# The multiplier while no candidate is feasible, as a multiple of the median reward.
_MAX_RELATIVE_MULTIPLIER = 1_000
# The share of the multiplier that also penalizes the distance from the limit, on either side.
_DISTANCE_WEIGHT = 0.5


class Measurements(NamedTuple):
    """The results of candidates that ran on the same traffic.

    Attributes:
        rewards: (candidates,).
        violations: (candidates, constraints), as fractions of the limits; negative within them.
        errors: the standard errors of `violations`, or 0 with one environment.
    """

    rewards: np.ndarray
    violations: np.ndarray
    errors: np.ndarray

    def compute_max_violations(self, error_count: float = 0) -> np.ndarray:
        """Return each candidate's largest violation, after adding `error_count` standard errors.

        The values are compressed far from 0, where a collapse would dwarf all other differences.
        """
        bounds = self.violations + error_count * self.errors
        return np.arcsinh(bounds.max(axis=1, initial=-np.inf))

    def estimate_multiplier(self) -> float | None:
        """Return the reward per unit of violation at the limit, if the candidates lie across it.

        It is the slope, at 0, of the upper convex hull of the rewards over the violations.
        """
        rewards, violations = self.rewards, self.compute_max_violations()
        if violations[rewards.argmax()] <= 0 or (violations > 0).all():
            return None
        inner, outer = np.ix_(violations <= 0, violations > 0)
        slopes = (rewards[outer] - rewards[inner]) / (violations[outer] - violations[inner])
        # Each feasible candidate has a tangent to the infeasible ones. The hull's is the flattest.
        return float(slopes.max(axis=1).min())


def compute_scores(history: Sequence[Measurements]) -> np.ndarray:
    """Return the rewards of the last batch of `history`, with an exact penalty for violations.

    Discarding the infeasible candidates instead would discard half of those at the limit, since a
    short run measures a violation with noise. The multiplier is the median of recent batches'.
    """
    rewards, violations = history[-1].rewards, history[-1].compute_max_violations()
    if violations[rewards.argmax()] <= 0:
        return rewards
    recent = history[-_MULTIPLIER_BATCH_COUNT:]
    if multipliers := list(filter(None, map(Measurements.estimate_multiplier, recent))):
        return rewards - np.median(multipliers) * (violations + _DISTANCE_WEIGHT * abs(violations))
    multiplier = _MAX_RELATIVE_MULTIPLIER * (np.median(abs(rewards)) or 1)
    return rewards - multiplier * (violations - violations.min())


def estimate_violations(task: System, counters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `violations` and `errors` of `Measurements`.

    Args:
        counters: (candidates, environments, 1 + classes), in the order of the environments' loads.
    """
    candidate_count, env_count, _ = counters.shape
    ratios = compute_ratios(task, counters) if task.constraints else {}
    violations = np.full((candidate_count, len(task.constraints)), _UNDEFINED_VIOLATION)
    errors = np.zeros_like(violations)
    for index, constraint in enumerate(task.constraints):
        numerators, denominators = map(np.asarray, ratios[constraint.metric][:2])
        is_defined = denominators.sum(axis=1) > 0
        numerators, denominators = numerators[is_defined], denominators[is_defined]
        values, scale = (
            numerators.sum(axis=1) / denominators.sum(axis=1),
            abs(constraint.limit) or 1,
        )
        violations[is_defined, index] = constraint.compute_violation(values) / scale
        # Successive differences leave out the variance between the strata of the load.
        differences = np.diff(numerators - values[:, None] * denominators, axis=1)
        variances = np.square(differences).sum(axis=1) / (2 * max(env_count - 1, 1))
        errors[is_defined, index] = (
            np.sqrt(variances / env_count) / denominators.mean(axis=1) / scale
        )
    return violations, errors
