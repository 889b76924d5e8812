"""Shaping a station's per-UE costs, so that a discounting learner gains nothing by postponing them.

A per-UE cost is counted when its UE finishes. So a station could lower the discounted sum by
keeping UEs that will fail in the procedure for longer. Every finished UE is therefore refunded the
mean cost of a failure. No action changes the long-run number of finished UEs, so the optimum stays.
"""

import numpy as np

from raenv.core.system import System

_DECAY = 0.999  # the weight that the earlier steps keep in each step


class CostShaper:
    """Estimates the cost of a failure by regressing each step's costs on its finished UEs."""

    def __init__(self, task: System) -> None:
        metrics = task.list_metric_columns()
        constrained = [metrics[constraint.metric] for constraint in task.constraints]
        self._is_per_ue = np.array([metric.of_ues or metric.per == "ue" for metric in constrained])
        self._columns = [task.outcome_names.index(name) for name in ("gave_up", "admitted")]
        self._moments = np.zeros((2, 2 + len(constrained)))

    def shape_costs(self, costs: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """Return `costs`, of shape (rows, constraints), less the refunds for `outcomes`."""
        if not self._is_per_ue.any():
            return costs
        finished = outcomes[:, self._columns]
        self._moments = _DECAY * self._moments + finished.T @ np.hstack([finished, costs])
        failure_costs = np.linalg.lstsq(self._moments[:, :2], self._moments[:, 2:])[0][0]
        return costs - np.outer(finished.sum(axis=1), failure_costs * self._is_per_ue)
