"""The proportional-integral controller of the Lagrange multipliers.

It needs no tuning for a metric. Its error is a t-statistic, and its output is the logarithm of the
penalty's standard deviation over the reward's.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_PROPORTIONAL_GAIN, _INTEGRAL_GAIN = 2.0, 0.1
# In standard errors: the target's distance within the limit, and the error's saturation.
_MARGIN, _SATURATION = 0.7, 3.0
# The weight is 0 at an output of 0, and grows exponentially on this scale.
_WEIGHT_SCALE = 0.05
# The anti-windup bound, a weight of 4.5. A larger one would not move the policy any faster.
_MAX_INTEGRAL = 4.5
_VARIANCE_DECAY = 0.8


@dataclass
class MultiplierController:
    """Each array has an entry for each constraint."""

    integrals: np.ndarray
    weights: np.ndarray  # the penalty's standard deviation over the reward's
    cost_variances: np.ndarray
    reward_variance: float = 0

    @classmethod
    def create_initial(cls, constraint_count: int) -> Self:
        return cls(*np.zeros((3, constraint_count)))

    @property
    def multipliers(self) -> np.ndarray:
        """The reward that one unit of each cost is worth."""
        variances = np.where(self.cost_variances > 0, self.cost_variances, np.inf)
        return self.weights * np.sqrt((self.reward_variance or 1) / variances)

    def update_multipliers(self, rewards: np.ndarray, costs: np.ndarray) -> None:
        """Adapt to each environment's sums of `rewards` and `costs`, sorted by its current slot."""
        decay = _VARIANCE_DECAY * bool(self.reward_variance or self.cost_variances.any())
        self.reward_variance += (1 - decay) * (_estimate_variance(rewards) - self.reward_variance)
        self.cost_variances += (1 - decay) * (_estimate_variance(costs) - self.cost_variances)
        t_statistics = compute_t_statistics(costs, self.cost_variances)
        errors = np.clip((t_statistics + _MARGIN) / _SATURATION, -1, 1) * (self.cost_variances > 0)
        self.integrals = np.clip(self.integrals + _INTEGRAL_GAIN * errors, 0, _MAX_INTEGRAL)
        outputs = np.maximum(self.integrals + _PROPORTIONAL_GAIN * errors, 0)
        self.weights = _WEIGHT_SCALE * np.expm1(outputs)


def compute_t_statistics(costs: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
    """Return the mean of each column of `costs` in standard errors, or 0 if it is all zeros."""
    variances = _estimate_variance(costs) if variances is None else variances
    return costs.mean(axis=0) / np.sqrt(np.where(variances > 0, variances, np.inf) / len(costs))


def _estimate_variance(samples: np.ndarray) -> np.ndarray:
    """Return the variance of `samples` about their trend, which the phase of a burst causes.

    A small share of the squared mean is added, so that a constant nonzero cost has a scale.
    """
    return np.square(np.diff(samples, axis=0)).mean(axis=0) / 2 + (samples.mean(axis=0) / 1e3) ** 2
