"""The base classes of the baselines whose parameters are fitted to the reward."""

import itertools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from raenv.core.system import System
from raenv.utils.progress import track_progress
from raenv_baselines.fitting import feasibility, storage
from raenv_baselines.fitting.cost import estimate_search_seconds
from raenv_baselines.fitting.evaluator import CandidateEvaluator, ParametricPolicy
from raenv_baselines.fitting.search import (
    MappedEvaluator,
    SearchScale,
    maximize_reward,
    screen_range,
)

_MAX_DEFAULT_BUDGET_SECONDS = 18
_CONSTRAINED_BUDGET_FRACTION = 0.5
# "action" is the control of a system that does not declare what its values mean.
_PROBABILITY_CONTROLS = ("probability", "barring", "retry", "threshold", "action")


class FittedPolicy(ParametricPolicy):
    """A policy that loads or fits its `parameters`. `fitted` has them in physical units."""

    # Each policy that builds on another's fit searches on other seeds than that one.
    seed_stage: ClassVar[int] = 0

    def __init__(self, task: System) -> None:
        self._initialize(task)
        parameters = self.load_or_fit(task)
        self.set_parameters(parameters[None])
        self.fitted = self.describe_parameters(parameters)
        if task.constraints:
            policy = self.create_unfitted(task)
            if feasibility.is_clearly_infeasible(policy, parameters):
                self.caveats += ("its fit found no feasible candidate, and kept the nearest one",)

    def _initialize(self, task: System) -> None:
        """Set the attributes that do not depend on the parameters."""
        ParametricPolicy.__init__(self, task)

    @abstractmethod
    def search_parameters(self, evaluator: CandidateEvaluator) -> np.ndarray:
        """Return the best parameter vector that a search within `search_seconds` finds."""

    @property
    @abstractmethod
    def budget_seconds(self) -> float:
        """The work that a fit without constraints may do, according to `cost`."""

    @property
    def search_seconds(self) -> float:
        """The work of `search_parameters`; less under constraints, as it starts from other fits."""
        return self.budget_seconds * (_CONSTRAINED_BUDGET_FRACTION if self.task.constraints else 1)

    @property
    def imitations(self) -> Sequence[np.ndarray]:
        """The parameters that imitate each baseline that this one generalizes."""
        return ()

    @abstractmethod
    def describe_parameters(self, parameters: np.ndarray) -> dict[str, Any]:
        """Return `parameters` by name, in physical units."""

    @classmethod
    def supports_task(cls, task: System) -> bool:
        """Return whether the policy is a baseline on a `task` that has its id and its control."""
        return True

    @classmethod
    def create_unfitted(cls, task: System) -> Self:
        """Create the policy without parameters, on the variant of `task` that its fit runs on."""
        policy = cls.__new__(cls)
        policy._initialize(task.for_fitting())
        return policy

    @classmethod
    def load_or_fit(cls, task: System) -> np.ndarray:
        """Return the parameters for `task`: bundled, cached, or from a new search."""
        policy = cls.create_unfitted(task)
        if (parameters := storage.find_bundled_parameters(policy)) is not None:
            return parameters
        return storage.load_cached_parameters(policy, policy.budget_seconds, policy.fit_uncached)

    def load_unconstrained_parameters(self) -> np.ndarray:
        """Return the fit without constraints, which the fits under all limits share."""
        return self.load_or_fit(self.task.with_settings(constraints=()))

    def fit_uncached(self) -> np.ndarray:
        if self.task.constraints:
            unconstrained = self.load_unconstrained_parameters()
            if feasibility.is_clearly_feasible(self, unconstrained):
                return unconstrained
        label = f"Fitting {storage.get_agent_name(self) or type(self).__name__}, on first use only"
        with track_progress(label, self.search_seconds) as advance:
            evaluator = CandidateEvaluator(self, self.seed_stage, advance)
            parameters = self.search_parameters(evaluator)
            if self.task.constraints:
                parameters = feasibility.select_feasible_parameters(
                    self, parameters, evaluator, self.imitations
                )
        return parameters.round(6)


def get_probability_mask(task: System) -> np.ndarray:
    """Return which units of the action are probabilities, for which 0.001 is far from 0.01."""
    mask = np.zeros(len(task.actions.default_units()), bool)
    if not task.actions.is_quantized:
        for name, columns in task.actions.columns.items():
            mask[columns] = name in _PROBABILITY_CONTROLS
    return mask


class ParameterRange(NamedTuple):
    """The bounds and the initial value of a parameter that is searched on a logarithmic scale."""

    low: float
    high: float
    start: float

    @property
    def start_unit(self) -> float:
        return np.log(self.start / self.low) / np.log(self.high / self.low)

    def to_value(self, unit: np.ndarray) -> np.ndarray:
        """Map `unit` from [0, 1] to [`low`, `high`]."""
        return self.low * (self.high / self.low) ** unit


class TunedRule(FittedPolicy):
    """A rule with `parameter_ranges`, and a constant for each control not in `rule_controls`."""

    # A rule may replace them in `_initialize`, such as with one for each class.
    parameter_ranges: Mapping[str, ParameterRange] = {}
    rule_controls: ClassVar[tuple[str, ...]] = ()
    # Without screening, the search begins at each range's `start`.
    uses_screening: ClassVar[bool] = True

    def _initialize(self, task: System) -> None:
        super()._initialize(task)
        self._free_controls = {
            name: range(columns.start, columns.stop)
            for name, columns in task.actions.columns.items()
            if name not in self.rule_controls
        }
        self._free_columns = list(itertools.chain(*self._free_controls.values()))

    def set_parameters(self, parameters: np.ndarray) -> None:
        super().set_parameters(parameters)
        self.values = {
            name: parameter_range.to_value(parameters[:, index])
            for index, (name, parameter_range) in enumerate(self.parameter_ranges.items())
        }
        self.units = np.tile(self.task.actions.default_units(), (len(parameters), 1))
        self.units[:, self._free_columns] = parameters[:, len(self.parameter_ranges) :]

    def describe_parameters(self, parameters: np.ndarray) -> dict[str, Any]:
        self.set_parameters(parameters[None])
        rule_values = {name: float(f"{value[0]:.3g}") for name, value in self.values.items()}
        actions = self.task.actions
        controls = zip(actions.columns, actions.describe(self.units[0]).items(), strict=True)
        return rule_values | dict(item for name, item in controls if name in self._free_controls)

    @property
    def budget_seconds(self) -> float:
        range_count = len(self.parameter_ranges)
        dimension = max(range_count + len(self._free_columns), 2)
        default_seconds = min(1.5 * dimension, _MAX_DEFAULT_BUDGET_SECONDS)
        episode_count = 70 * (range_count + len(self._free_controls)) * self._env_count
        return max(default_seconds, estimate_search_seconds(self.task, 12, episode_count))

    @property
    def _env_count(self) -> int:
        return 4 if self.task.varies_by_episode else 1

    def search_parameters(self, evaluator: CandidateEvaluator) -> np.ndarray:
        start_units = [bounds.start_unit for bounds in self.parameter_ranges.values()]
        default = np.r_[start_units, self.task.actions.default_units()[self._free_columns]]
        if self.task.constraints:
            default = self.load_unconstrained_parameters()
        sizes = [1] * len(start_units) + [len(columns) for columns in self._free_controls.values()]
        groups = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *sizes]))]
        is_probability = get_probability_mask(self.task)[self._free_columns]
        scale = SearchScale(np.r_[np.zeros(len(start_units), bool), is_probability])
        mapped_evaluator = MappedEvaluator(evaluator, scale.to_values)
        start, budget = scale.to_coordinates(default), self.search_seconds
        if self.uses_screening:
            start = screen_range(mapped_evaluator, start, groups, self._env_count, 0.6 * budget)
        # Screening moves a control's values together, so it ends closer if each control has one.
        sigma = 0.02 if len(default) == len(groups) <= 2 and not self.task.constraints else 0.1
        return scale.to_values(maximize_reward(mapped_evaluator, start, sigma, budget))
