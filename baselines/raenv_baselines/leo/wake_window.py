"""The scheme that spreads the UEs of a coverage gap over a fitted wake window."""

from typing import Any, Self

import numpy as np

from raenv.core.orbit_settings import MAX_WAKE_WINDOW_MS
from raenv.core.system import System
from raenv.policies.policy import Context
from raenv.utils.errors import UsageError
from raenv_agents.step3 import PStar
from raenv_baselines.fitting.cost import estimate_search_seconds
from raenv_baselines.fitting.evaluator import CandidateEvaluator
from raenv_baselines.fitting.policies import FittedPolicy

_ENV_COUNT = 32
# The first grid is in mean times between coverage windows. The second multiplies its best point.
_COARSE_GRID = np.r_[0, 2.0 ** np.arange(-7, 1)]
_FINE_GRID = 2.0 ** np.linspace(-0.75, 0.75, 7)


class WakeTuned(FittedPolicy):
    """P* with the `wake_window_ms` that maximises the reward. It bars no UE."""

    ids = PStar.ids
    fits_settings = True

    @classmethod
    def supports_task(cls, task: System) -> bool:
        return task.has_intermittent_coverage and "wake_window_ms" not in task.user_settings

    @classmethod
    def create_unfitted(cls, task: System) -> Self:
        if task.timeline is None:
            raise UsageError(
                "Agent 'wake-tuned' fits wake_window_ms, which has no effect with orbits=None; "
                "expected orbits, as in scenario='leo-wakeup'."
            )
        return super().create_unfitted(task.with_settings(wake_window_ms=0))

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        return PStar.scheme_settings(task) | _to_settings(cls.load_or_fit(task))

    def _initialize(self, task: System) -> None:
        super()._initialize(task)
        self._p_star = PStar(task)

    def describe_parameters(self, parameters: np.ndarray) -> dict[str, Any]:
        return _to_settings(parameters)

    def make_candidate_task(self) -> System:
        return self.task.with_settings(**_to_settings(self.parameters[0]))

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._p_star.decide(observations, context)

    @property
    def budget_seconds(self) -> float:
        candidate_count = len(_COARSE_GRID) + len(_FINE_GRID)
        return estimate_search_seconds(self.task, 2, candidate_count * _ENV_COUNT)

    def search_parameters(self, evaluator: CandidateEvaluator) -> np.ndarray:
        assert self.task.timeline
        best = np.array([self.task.timeline.cycle_slots * self.task.settings.slot_ms])
        for grid in (_COARSE_GRID, _FINE_GRID):
            candidates = np.unique((best * grid).clip(max=MAX_WAKE_WINDOW_MS))[:, None]
            best = candidates[evaluator.evaluate(candidates, _ENV_COUNT).argmax()]
        return best


def _to_settings(parameters: np.ndarray) -> dict[str, Any]:
    return {"wake_window_ms": round(parameters[0])}
