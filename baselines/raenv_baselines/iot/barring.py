"""Rules that hold the load of a window at a fitted target, in the satellite or in the UEs."""

from abc import abstractmethod
from typing import Any

import numpy as np

from raenv.catalog.registry import IOT, IOT_UE
from raenv.core.system import System
from raenv.engine.layout import make_class_records
from raenv.policies.policy import Context, TwoSidedPolicy
from raenv.utils.errors import UsageError
from raenv_baselines.fitting.policies import ParameterRange, TunedRule
from raenv_baselines.iot.repetition import encode_send_probabilities
from raenv_baselines.leo.barring import update_backlog_estimate


class AccessRule(TwoSidedPolicy, TunedRule):
    """The subclass sets the access probability. The station's other controls are constants."""

    ids = (IOT, IOT_UE)
    rule_controls = ("barring", "probability")
    task: Any

    def _initialize(self, task: System) -> None:
        if not (task.ues_decide or "barring" in task.actions.columns):
            raise UsageError(f"it needs 'barring' among controls={task.settings.controls}.")
        super()._initialize(task)

    @abstractmethod
    def compute_ue_probabilities(self, known: Any, context: Context, **values: Any) -> np.ndarray:
        """Return the probability that each UE sends."""

    @abstractmethod
    def compute_barring(self, known: Any, context: Context, **values: Any) -> np.ndarray:
        """Return the next window's access probability, of shape (rows, classes or 1)."""

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, rows = self.task.known(observations), self.get_parameter_rows(context)
        values = {name: column[rows] for name, column in self.values.items()}
        probabilities = np.minimum(self.compute_ue_probabilities(known, context, **values), 1)
        return encode_send_probabilities(self.task, known.broadcast_replicas, probabilities)

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        values = {name: column[:, None] for name, column in self.values.items()}
        barring = self.compute_barring(self.task.known(observations), context, **values)
        units = self.units.repeat(len(observations) // len(self.units), axis=0)
        units[:, self.task.actions.columns["barring"]] = np.minimum(barring, 1)
        return self.task.actions.from_units(units)


class DynamicAcb(AccessRule):
    """Admits a target load, from the load that the satellite estimates from its idle resources."""

    # The target is in replicas per resource.
    parameter_ranges = {"target": ParameterRange(0.05, 4, 1), "gain": ParameterRange(0.02, 1, 0.2)}

    def _initialize(self, task: System) -> None:
        if task.ues_decide:
            self.parameter_ranges = {**self.parameter_ranges, "gain": ParameterRange(0.5, 20, 3)}
        super()._initialize(task)
        self._pool_indices = make_class_records(task)["pool"]

    def compute_ue_probabilities(self, known: Any, context: Context, **values: Any) -> np.ndarray:
        """A UE has no memory, so it responds to the broadcast moving average of the load."""
        return (values["target"] / np.maximum(known.load, values["target"])) ** values["gain"]

    def compute_barring(self, known: Any, context: Context, **values: Any) -> np.ndarray:
        load_ratio = known.pool_loads[:, self._pool_indices] / values["target"]
        return 1 / update_backlog_estimate(context, load_ratio, values["gain"])


class OracleBacklog(AccessRule):
    """Reads the true number of UEs that are due, and admits enough to meet a target load."""

    oracle = True
    parameter_ranges = {"target": ParameterRange(0.05, 3, 0.8)}  # UEs per resource

    def compute_ue_probabilities(self, known: Any, context: Context, **values: Any) -> np.ndarray:
        return values["target"] * self.task.resources / np.maximum(context.truths[:, 0], 1)

    def compute_barring(self, known: Any, context: Context, **values: Any) -> np.ndarray:
        due_counts = context.truths[:, :2].sum(axis=1, keepdims=True)
        return values["target"] * self.task.resources / np.maximum(due_counts, 1)
