"""The last step of a fit under constraints, which moves its result to just within the limits.

The search ends near a limit, on either side of it. This step measures a few candidates on many
environments, and interpolates between a feasible and an infeasible one.
"""

from collections.abc import Sequence

import numpy as np

from raenv_baselines.fitting.cost import estimate_episode_cost
from raenv_baselines.fitting.evaluator import CandidateEvaluator, ParametricPolicy
from raenv_baselines.fitting.measurements import Measurements

_SEED_STAGE, _LENGTH_FACTOR = 3, 2
_MIN_ENV_COUNT, _MAX_ENV_COUNT = 8, 64
_MARGIN = 2  # in standard errors
_ROUND_COUNT, _SHORTLIST_LENGTH, _RECENT_BATCH_COUNT = 4, 4, 6
_TYPICAL_CANDIDATE_COUNT, _WORK_FRACTION = 20, 0.3
_MIN_RELATIVE_GAIN = 5e-4


def _measure_on_fixed_seeds(
    policy: ParametricPolicy, candidates: np.ndarray, env_count: int = _MIN_ENV_COUNT
) -> Measurements:
    return CandidateEvaluator(policy, _SEED_STAGE).measure(candidates, env_count, _LENGTH_FACTOR)


def is_clearly_feasible(policy: ParametricPolicy, parameters: np.ndarray) -> bool:
    """Return whether `parameters` satisfy each constraint by more than the sampling error."""
    measurements = _measure_on_fixed_seeds(policy, parameters[None])
    return bool(measurements.compute_max_violations(_MARGIN)[0] <= 0)


def is_clearly_infeasible(policy: ParametricPolicy, parameters: np.ndarray) -> bool:
    """Return whether `parameters` violate a constraint by more than the sampling error."""
    measurements = _measure_on_fixed_seeds(policy, parameters[None])
    return bool(measurements.compute_max_violations(-_MARGIN)[0] > 0)


def select_feasible_parameters(
    policy: ParametricPolicy,
    result: np.ndarray,
    evaluator: CandidateEvaluator,
    imitations: Sequence[np.ndarray],
) -> np.ndarray:
    """Return the best parameters near `result` that are feasible with a margin for sampling error.

    If none are, return those with the least violation.

    Args:
        result: the parameters that a search has found.
        evaluator: that search's, whose `history` has the alternatives.
        imitations: of other baselines' fits. They need no margin, since those fits have one.
    """
    histories = evaluator.history, evaluator.history[-_RECENT_BATCH_COUNT:]
    candidates = np.vstack([result, *imitations, *map(_shortlist_candidates, histories)])
    seconds_per_env = (
        _TYPICAL_CANDIDATE_COUNT * _LENGTH_FACTOR * estimate_episode_cost(policy.task)[1]
    )
    affordable_count = _WORK_FRACTION * evaluator.work_seconds / seconds_per_env
    env_count = int(np.clip(affordable_count, _MIN_ENV_COUNT, _MAX_ENV_COUNT))
    best, previous_pair = None, np.zeros(0)
    for _ in range(_ROUND_COUNT):
        candidates = np.unique(candidates, axis=0)
        measurements = _measure_on_fixed_seeds(policy, candidates, env_count)
        rewards, violations = measurements.rewards, measurements.compute_max_violations(_MARGIN)
        for imitation in imitations:
            is_imitation = (candidates == imitation).all(axis=1)
            violations[is_imitation] = measurements.compute_max_violations()[is_imitation]
        if (violations > 0).all():
            return candidates[violations.argmin()] if best is None else best
        inner = np.where(violations <= 0, rewards, -np.inf).argmax()
        best, is_better = candidates[inner], rewards > rewards[inner]
        if not is_better.any():
            break
        outer = np.where(is_better, violations, np.inf).argmin()
        gain = rewards[outer] - rewards[inner]
        share = violations[inner] / (violations[inner] - violations[outer])
        share = share or 0.5  # a metric that is at its limit of 0 gives no slope
        pair = candidates[[inner, outer]]
        is_small_gain = share * gain < _MIN_RELATIVE_GAIN * abs(rewards[inner])
        if is_small_gain or np.array_equal(pair, previous_pair):
            break
        # A metric may be far from linear between the two, so the points surround the estimate.
        shares = np.interp([0.8, 1, 1.4], [0, 1, 2], [0, share, 1])[:, None]
        candidates, previous_pair = np.vstack([pair, best + shares * (pair[1] - best)]), pair
    assert best is not None
    return best


def _shortlist_candidates(history: Sequence[tuple[np.ndarray, Measurements]]) -> np.ndarray:
    """Return a few candidates of `history`, spread over its front of reward against violation."""
    candidates = np.concatenate([batch for batch, _ in history])
    rewards = np.concatenate([measurements.rewards for _, measurements in history])
    violations = np.concatenate([each.compute_max_violations() for _, each in history])
    order = np.lexsort([-rewards, violations])
    front = order[rewards[order] >= np.maximum.accumulate(rewards[order])]
    feasible_count = max(int((violations[front] <= 0).sum()), 1)
    # The most feasible, some up to the limit, and one beyond it.
    positions = np.linspace(0, feasible_count - 1, _SHORTLIST_LENGTH - 1).round().astype(int)
    return candidates[front[[*positions, (feasible_count + len(front) - 1) // 2]]]
