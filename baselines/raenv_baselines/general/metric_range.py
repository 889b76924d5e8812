"""The range over which a constant action can trade the reward for one metric."""

from typing import Literal

import numpy as np

from raenv.core.constraints import Constraint
from raenv.core.system import System
from raenv.utils.errors import UsageError
from raenv.utils.progress import track_progress
from raenv_baselines.fitting.evaluator import CandidateEvaluator
from raenv_baselines.general.piecewise_constant import BestConstant

# Without a floor on the throughput, the least energy, for example, would be that of silence.
_MIN_THROUGHPUT_FRACTION = 0.8
_ENV_COUNT, _MIN_RANGE_ERRORS = 16, 4


class _MetricEvaluator(CandidateEvaluator):
    """Scores the margin by which a candidate meets the first constraint, if it meets the others."""

    def evaluate(
        self, candidates: np.ndarray, env_count: int = 1, length_factor: int = 1
    ) -> np.ndarray:
        violations = np.arcsinh(self.measure(candidates, env_count, length_factor).violations)
        scores, others = -violations[:, 0], violations[:, 1:].max(axis=1, initial=0)
        return np.where(others > 0, scores.min() - others, scores)


def find_metric_range(
    task: System, metric: str, direction: Literal["<=", ">="]
) -> tuple[float, float]:
    """Return the value of `metric` under `best-constant`, and the best one that a constant attains.

    The second is the highest if `direction` is ">=", and otherwise the lowest.
    """
    parameters = BestConstant.load_or_fit(task)
    start, error = _measure_metric(task, parameters, metric)
    constraints = [Constraint(metric, direction, start), *task.constraints]
    if "throughput" in task.all_metrics.keys() - {each.metric for each in constraints}:
        throughput, _ = _measure_metric(task, parameters, "throughput")
        constraints.append(Constraint("throughput", ">=", _MIN_THROUGHPUT_FRACTION * throughput))
    policy = BestConstant.create_unfitted(task.with_settings(constraints=[*map(str, constraints)]))
    with track_progress(f"Finding the range of {metric}", policy.search_seconds) as advance:
        parameters = policy.search_parameters(_MetricEvaluator(policy, 0, advance))
    end, _ = _measure_metric(task, parameters, metric)
    if not constraints[0].compute_violation(end) < -_MIN_RANGE_ERRORS * error:
        raise UsageError(
            f"x={metric!r} is {start:.4g} at the best reward, and no constant action is clearly "
            "better; expected a metric that can be traded. Swap x and y, or give a list of limits."
        )
    return start, end


def _measure_metric(task: System, parameters: np.ndarray, metric: str) -> tuple[float, float]:
    """Return `metric` under the constant `parameters`, and its standard error."""
    # The violation of an upper limit of 0 is the metric itself.
    policy = BestConstant.create_unfitted(task.with_settings(constraints=f"{metric}<=0"))
    evaluator = CandidateEvaluator(policy, injects_overload=False)
    measurements = evaluator.measure(parameters[None], _ENV_COUNT)
    return measurements.violations.item(), measurements.errors.item()
