"""The contention resolution schemes that are compared with MLP-SUCRe."""

import functools
from typing import Any

import numpy as np

from raenv.catalog.registry import MIMO
from raenv.core.hooks import Columns
from raenv.core.system import System
from raenv.mimo.systems import CrowdedMimo
from raenv.policies.policy import Context, TwoSidedPolicy
from raenv.utils.errors import UsageError
from raenv_agents.mlp_training import collect_dataset
from raenv_agents.sucre import (
    MimoRule,
    Samples,
    Sucre,
    generate_strongest_ue_dataset,
    is_above_threshold,
)
from raenv_baselines.fitting.policies import ParameterRange, TunedRule

_SOFT_SAMPLE_COUNT, _SOFT_SEED = 400_000, 30_003
_DEFAULT_LOAD, _MIN_LOAD = 1.0, 0.05  # new UEs per pilot and slot
# The `log_strength` at which each of `SucreCurve`'s three thresholds applies.
_CURVE_KNOTS = (-2, -0.3, 0.7)
_TRAFFIC_AND_HOOKS = (
    *("scenario", "traffic", "burst_ues", "burst_ms", "wave_ms", "activation_probability"),
    *("traffic_ms", "reward_fn", "features", "alarm_ms", "alarm_period_ms", "ue_classes"),
    "constraints",
)


class Aloha(MimoRule):
    """Every UE repeats, so only a UE that is alone on its pilot is admitted."""

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return np.ones(len(observations))


class OracleStrongest(MimoRule):
    """The UE with the highest true strength repeats."""

    oracle = True

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return context.truths[:, 0]


class SucreTuned(TwoSidedPolicy, TunedRule):
    """Repeat if ρβτ > c·(α̂ − ω̄), with c fitted to the reward."""

    ids = Sucre.ids
    parameter_ranges = {"c": ParameterRange(0.02, 1, 0.3)}
    rule_controls = ("probability",)
    task: Any

    def _initialize(self, task: System) -> None:
        if "probability" not in task.actions.columns:
            self.parameter_ranges = {}  # c is fitted as one of the station's controls
        super()._initialize(task)

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        rows = self.broadcast_parameter_rows(context, len(observations))
        return self.task.actions.from_units(self.units)[rows]

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        task = self.task
        fraction = self.values["c"][self.get_parameter_rows(context)]
        return is_above_threshold(task.known(observations), fraction, task.mean_interference)


class SucreCurve(TunedRule):
    """Repeat if `root_share` is above a threshold that is piecewise linear in the UE's strength."""

    ids = (MIMO,)
    parameter_ranges = {
        "weak": ParameterRange(0.2, 1, 0.41),
        "middling": ParameterRange(0.2, 1, 0.58),
        "strong": ParameterRange(0.2, 1, 0.46),
    }
    rule_controls = ("probability",)
    uses_screening = False  # its optimum is too flat for the short screening runs

    @property
    def budget_seconds(self) -> float:
        return 2 * super().budget_seconds

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, rows = self.task.known(observations), self.get_parameter_rows(context)
        weak, medium, strong = (self.values[name][rows] for name in self.parameter_ranges)
        position = np.interp(known.log_strength, _CURVE_KNOTS, (-1, 0, 1))
        threshold = medium + abs(position) * (np.where(position < 0, weak, strong) - medium)
        return (known.root_share > threshold).astype(float)


class Acbpc(MimoRule):
    """ACBPC: under power control, repeat with probability 1 over the contenders (reconstructed)."""

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return super().scheme_settings(task) | {"power_control": True}

    def __init__(self, task: System) -> None:
        if not task.settings.power_control:
            raise UsageError(
                "it counts contenders by their power, so it needs power_control=True, not False."
            )
        super().__init__(task)
        self._interference = self.task.mean_interference

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        in_cell_power = self.task.known(observations).alpha_hat - self._interference
        return 1 / np.maximum(np.rint(in_cell_power / self.task.resources), 1)


class StrongestProbabilityEstimator:
    """P[strongest | strength, α̂], from kernel estimates of the two classes' densities."""

    BIN_COUNT = 96

    def __init__(self, task: CrowdedMimo, samples: Samples) -> None:
        from scipy.ndimage import gaussian_filter

        known, labels = task.known(samples[0]), samples[1]
        self._min_log_strength = float(known.log_strength.min())
        self._bins_per_unit = (self.BIN_COUNT - 1) / max(float(np.ptp(known.log_strength)), 1e-3)
        cells, cell_count = self._find_cells(known), self.BIN_COUNT**2
        counts = [np.bincount(cells, weights, cell_count) for weights in (labels, None)]
        # A wide kernel with a small weight regularises the cells that have few samples.
        strongest_density, total_density = (
            gaussian_filter(grid, 1, mode="nearest")
            + 0.01 * gaussian_filter(grid, 6, mode="nearest", truncate=20)
            for grid in np.reshape(counts, (2, self.BIN_COUNT, self.BIN_COUNT)).astype(float)
        )
        self._probabilities = np.minimum(strongest_density / total_density, 1).ravel()

    def _find_cells(self, known: Columns) -> np.ndarray:
        row = (known.log_strength - self._min_log_strength) * self._bins_per_unit
        row = np.minimum(np.maximum(row, 0), self.BIN_COUNT - 1).astype(np.intp)
        return row * self.BIN_COUNT + (known.root_share * (self.BIN_COUNT - 1)).astype(np.intp)

    def __call__(self, known: Columns) -> np.ndarray:
        return self._probabilities[self._find_cells(known)]


@functools.cache
def fit_estimator_over_all_loads(interference: bool) -> StrongestProbabilityEstimator:
    """Fit the estimator on MLP-SUCRe's training data, with or without `interference`."""
    split = collect_dataset(interference)
    return StrongestProbabilityEstimator(split.task, split.training)


class Bayes(MimoRule):
    """The MAP decision, from densities estimated on MLP-SUCRe's data (reconstructed)."""

    def __init__(self, task: System) -> None:
        super().__init__(task)
        self._estimator = fit_estimator_over_all_loads(task.settings.interference)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._estimator(self.task.known(observations)) > 0.5


class SoftSucre(MimoRule):
    """softSUCRe: repeat with P[strongest] at this load (reconstructed)."""

    def __init__(self, task: System) -> None:
        super().__init__(task)
        settings = task.settings
        # The assumed load is the mean of the load range, or a default if a class has no range.
        has_load = all(ue_class.settings.has_load for ue_class in task.classes)
        load = np.mean(task.traffic.load_range) if has_load else _DEFAULT_LOAD * task.resources
        ignored_names = {*settings.find_unused(), *_TRAFFIC_AND_HOOKS}
        overrides = {name: value for name, value in settings if name not in ignored_names}
        population = round(max(load, _MIN_LOAD * task.resources) * 1000)
        steady_task = CrowdedMimo(overrides | {"inactive_ues": population})
        samples = generate_strongest_ue_dataset(steady_task, _SOFT_SAMPLE_COUNT, _SOFT_SEED)
        self._estimator = StrongestProbabilityEstimator(steady_task, samples)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._estimator(self.task.known(observations))
