"""Rules by which a UE picks a satellite. None of them picks an empty choice."""

from typing import Any

import numpy as np

from raenv.catalog.registry import CONSTELLATION
from raenv.core.system import System
from raenv.policies.policy import Context, Policy
from raenv.utils.errors import UsageError
from raenv_baselines.fitting.policies import ParameterRange, TunedRule


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    """Convert `weights` of shape (satellites, rows) to probabilities (rows, 1 + satellites)."""
    probabilities = np.zeros((1 + len(weights), weights.shape[1]))
    np.divide(weights, weights.sum(axis=0), out=probabilities[1:])
    return probabilities.T


def _transpose_contiguous(values: np.ndarray) -> np.ndarray:
    """Return `values` with shape (satellites, rows), since NumPy is slow along short rows."""
    return np.ascontiguousarray(values.T)


def _compute_excess_costs(costs: np.ndarray, known: Any) -> np.ndarray:
    """Subtract each UE's least cost from `costs` (satellites, rows). An empty choice gets inf."""
    if not (is_in_view := known.is_in_view.T).all():
        # An idle terminal observes no satellite, and its action is ignored.
        costs = np.where(is_in_view | ~is_in_view.any(axis=0), costs, np.inf)
    return costs - costs.min(axis=0)


def _pick_least_cost(costs: np.ndarray, known: Any) -> np.ndarray:
    """Return probabilities that are uniform over the least `costs` (rows, satellites) in view."""
    return _normalize_weights(_compute_excess_costs(_transpose_contiguous(costs), known) == 0)


class HighestElevation(Policy):
    """Picks the satellite with the highest elevation, which is the nearest."""

    ids = (CONSTELLATION,)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known = self.task.known(observations)
        return _pick_least_cost(-known.elevations_deg, known)


class LongestInView(Policy):
    """Picks the satellite with the longest time left in view. It needs `orbits`."""

    ids = (CONSTELLATION,)

    def __init__(self, task: System) -> None:
        super().__init__(task)
        if not task.settings.has_orbits:
            raise UsageError(
                "Agent 'longest-in-view' needs orbits, as in orbits='starlink': with orbits=None, "
                "a UE does not observe the time left."
            )

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known = self.task.known(observations)
        return _pick_least_cost(-known.times_left_s, known)


class LeastLoaded(Policy):
    """Picks the satellite that last broadcast the lowest load."""

    ids = (CONSTELLATION,)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known = self.task.known(observations)
        return _pick_least_cost(known.loads, known)


class SoftmaxTuned(TunedRule):
    """Picks a satellite with probability ∝ exp(−a·load − b·RTT), for fitted a and b."""

    ids = (CONSTELLATION,)
    parameter_ranges = {"a": ParameterRange(0.05, 20, 1), "b": ParameterRange(0.001, 2, 0.03)}
    rule_controls = ("probability",)
    task: Any

    @property
    def budget_seconds(self) -> float:
        """Longer, since a slot costs as much as ten slots of a single satellite."""
        return 6 * super().budget_seconds

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, rows = self.task.known(observations), self.get_parameter_rows(context)
        costs = self.values["a"][rows] * _transpose_contiguous(known.loads)
        costs += self.values["b"][rows] * _transpose_contiguous(known.rtts_ms)
        return _normalize_weights(np.exp(-_compute_excess_costs(costs, known)))


class SoftmaxWait(SoftmaxTuned):
    """Picks with probability ∝ exp(−a·load), where waiting counts as a load of `wait_load`."""

    parameter_ranges = {"a": ParameterRange(0.05, 20, 2), "wait_load": ParameterRange(0.2, 6, 1.5)}

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, rows = self.task.known(observations), self.get_parameter_rows(context)
        loads = np.empty((self.task.actions.count, len(observations)))
        loads[0] = self.values["wait_load"][rows]
        loads[1:] = np.where(known.is_in_view, known.loads, np.inf).T
        weights = np.exp(self.values["a"][rows] * (loads.min(axis=0) - loads))
        return (weights / weights.sum(axis=0)).T
