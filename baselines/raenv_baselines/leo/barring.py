"""Access class barring and preamble partitioning, each combined with P*."""

from typing import Any, ClassVar

import numpy as np

from raenv.catalog.registry import SATELLITE
from raenv.core.hooks import Columns
from raenv.core.system import System
from raenv.engine.layout import make_class_records
from raenv.policies.policy import Context
from raenv.utils.errors import UsageError
from raenv_agents.step3 import PStar
from raenv_baselines.fitting.policies import ParameterRange, TunedRule

_TARGET_LOAD = ParameterRange(0.4, 3, 1)  # UEs per preamble
_GAP_BACKLOG = ParameterRange(1, 10_000, 300)  # what a gap of `GAP_SCALE_S` adds to the estimate


class PStarWithControl(TunedRule):
    """P* sets the Step 3 probabilities, and the subclass sets its `control`."""

    ids = (SATELLITE,)
    control: ClassVar[str]
    # Per-class parameters, whose values have shape (rows, classes).
    class_parameter_ranges: ClassVar[dict[str, ParameterRange]] = {}

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return PStar.scheme_settings(task)

    def _initialize(self, task: System) -> None:
        if self.control not in task.actions.columns:
            raise UsageError(f"it needs {self.control!r} among controls={task.settings.controls}.")
        self._class_suffixes = [f"_{name}" for name in task.class_names] or [""]
        class_ranges = {
            name + suffix: parameter_range
            for name, parameter_range in self.class_parameter_ranges.items()
            for suffix in self._class_suffixes
        }
        self.parameter_ranges = class_ranges | dict(type(self).parameter_ranges)
        super()._initialize(task)
        self._p_star = PStar(task)
        self._pool_indices = make_class_records(task)["pool"]

    @property
    def budget_seconds(self) -> float:
        """Longer if collisions are detected as idle, since a rule then fails in rare episodes."""
        return super().budget_seconds * (8 if self.task.settings.detector == "singles" else 1)

    def set_parameters(self, parameters: np.ndarray) -> None:
        super().set_parameters(parameters)
        self._parameter_columns = {
            name: self.values[name][:, None] for name in type(self).parameter_ranges
        }
        self._parameter_columns |= {
            name: np.column_stack([self.values[name + suffix] for suffix in self._class_suffixes])
            for name in self.class_parameter_ranges
        }

    def compute_control_units(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """Return the values of `control` in [0, 1]. By default they are fitted constants."""
        return self.units[:, self.task.actions.columns[self.control]]

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        columns = self.task.actions.columns
        units = self.units.repeat(len(observations) // len(self.units), axis=0)
        if "probability" in columns:
            known = self.task.known(observations)
            units[:, columns["probability"]] = self._p_star.compute_class_probabilities(known)
        units[:, columns[self.control]] = self.compute_control_units(observations, context)
        return self.task.actions.from_units(units)


class FixedPartition(PStarWithControl):
    """One partition of the preambles throughout, and no barring."""

    control = "partition"
    rule_controls = ("probability", "barring")


class Barring(PStarWithControl):
    control = "barring"
    rule_controls = ("probability", "barring")

    def compute_barring(self, known: Columns, context: Context, **values: np.ndarray) -> np.ndarray:
        """Return the probability that a new UE of each class may start in the next slot."""
        raise NotImplementedError

    def compute_control_units(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self.compute_barring(
            self.task.known(observations), context, **self._parameter_columns
        )


class FixedAcb(Barring):
    """One barring probability throughout, for each class."""

    class_parameter_ranges = {"barring": ParameterRange(0.01, 1, 0.4)}

    def compute_barring(self, known: Columns, context: Context, **values: np.ndarray) -> np.ndarray:
        return values["barring"]


def update_backlog_estimate(
    context: Context, load_ratio: np.ndarray, gain: np.ndarray
) -> np.ndarray:
    """Update and return `context.state`: the estimated backlog per slot, over the target load.

    A `load_ratio` above 1, of the admitted load to the target, means that it was underestimated.
    """
    is_episode_start = context.episode_start[:, None]
    backlog = 1 if context.state is None else np.where(is_episode_start, 1, context.state)
    context.state = np.minimum(np.maximum(backlog * np.maximum(load_ratio, 0.1) ** gain, 1), 1e4)
    return context.state


class DynamicAcb(Barring):
    """Admits a target load from a backlog that it estimates from the estimated classes.

    No slot shows the UEs that a coverage gap has gathered, so its length raises the estimate.
    """

    class_parameter_ranges = {"target": _TARGET_LOAD}
    parameter_ranges = {"gain": ParameterRange(0.005, 1, 0.06)}

    def _initialize(self, task: System) -> None:
        if task.settings.detector == "singles":
            # This detector reports only single UEs, which occupy at most 1/e of the preambles.
            self.class_parameter_ranges = {"target": ParameterRange(0.05, 0.4, 0.2)}  # type: ignore[misc]
        super()._initialize(task)
        if task.has_intermittent_coverage:
            self.parameter_ranges = self.parameter_ranges | {"gap_backlog": _GAP_BACKLOG}

    def compute_barring(self, known: Columns, context: Context, **values: np.ndarray) -> np.ndarray:
        load_ratio = known.pool_loads[:, self._pool_indices] / values["target"]
        backlog = update_backlog_estimate(context, load_ratio, values["gain"])
        if "gap_backlog" in self.values:
            gap = np.where(known.time_served == 0, known.previous_gap, 0)
            gathered = self.values["gap_backlog"] * gap / np.maximum(1 - gap, 1e-7)
            context.state = backlog = backlog + gathered[:, None]
        return 1 / backlog


class OracleAcb(Barring):
    """Reads the true UE counts of the next slot, and admits enough to meet a target load."""

    oracle = True
    class_parameter_ranges = {"target": _TARGET_LOAD}

    def _initialize(self, task: System) -> None:
        if task.settings.detector == "singles":
            self.class_parameter_ranges = {"target": ParameterRange(0.1, 1.5, 0.5)}  # type: ignore[misc]
        super()._initialize(task)

    def compute_barring(self, known: Columns, context: Context, **values: np.ndarray) -> np.ndarray:
        starting, retrying = context.truths.T[:2, :, None]
        free_capacity = np.maximum(values["target"] * self.task.resources - retrying, 0)
        return np.minimum(free_capacity / np.maximum(starting, 1), 1)


class DynamicPartition(PStarWithControl):
    """The first class's reserve follows its estimated UEs, and the second is barred by its load."""

    control = "partition"
    rule_controls = ("probability", "barring", "partition")
    parameter_ranges = {
        "least_share": ParameterRange(0.01, 0.5, 0.05),
        "gain": ParameterRange(0.5, 8, 2.6),
        "most_share": ParameterRange(0.2, 1, 0.77),
        "target": ParameterRange(0.4, 3, 1.15),
        "slope": ParameterRange(0.2, 10, 1.5),
    }

    @classmethod
    def supports_task(cls, task: System) -> bool:
        has_controls = {"barring", "partition"} <= task.actions.columns.keys()
        return has_controls and len(task.class_names) == len(task.settings.pools) == 2

    def _initialize(self, task: System) -> None:
        if not self.supports_task(task):
            raise UsageError(
                "it needs two ue_classes in two pools, and 'barring' and 'partition' in controls, "
                f"not ue_classes={task.class_names} and controls={task.settings.controls}."
            )
        super()._initialize(task)
        self._share_index = next(i for i, name in enumerate(task.bounds) if "pool_share" in name)
        self._load_index = [i for i, name in enumerate(task.bounds) if "recent_load" in name][1]

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        columns, values = self.task.actions.columns, self.values
        known = self.task.known(observations)
        units = self.units.repeat(len(observations) // len(self.units), axis=0)
        if "probability" in columns:
            units[:, columns["probability"]] = self._p_star.compute_class_probabilities(known)
        # The reserved class's estimated UEs, divided by the total number of preambles.
        reserved = known.pool_loads[:, 0] * observations[:, self._share_index]
        share = np.minimum(values["least_share"] + values["gain"] * reserved, values["most_share"])
        excess = observations[:, self._load_index] - values["target"]
        barring = np.clip(1 - values["slope"] * excess, 0, 1)
        units[:, columns["partition"]] = share[:, None]
        units[:, columns["barring"]] = np.where(self._pool_indices == 0, 1, barring[:, None])
        return self.task.actions.from_units(units)
