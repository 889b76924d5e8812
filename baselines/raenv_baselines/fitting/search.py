"""Search for the parameters with the highest reward: a screening of their range, then CMA-ES."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

_GRID_POINT_COUNT, _SOBOL_POINT_COUNT, _TOP_COUNT = 17, 32, 3
_RESCREENING_FRACTION = 0.6
_MAX_DEFICIT = 0.5  # as a fraction of the best reward: several times the noise of a small system
_FINALIST_COUNT, _FINAL_FRACTION = 5, 0.15
_MAX_FULL_COVARIANCE_DIMENSION = 100
_TOLERANCE, _CONVERGED_GENERATION_COUNT = 0.004, 4
# The mean of a linear and a logarithmic scale, which resolves both 0.9 and 0.001.
_PROBABILITIES = np.r_[0, np.geomspace(1e-6, 1, 2000)]
_COORDINATES = (_PROBABILITIES + np.log1p(_PROBABILITIES / 3e-4) / np.log1p(1 / 3e-4)) / 2


class Evaluator(Protocol):
    """The interface of `CandidateEvaluator`."""

    @property
    def work_seconds(self) -> float: ...

    def evaluate(
        self, candidates: np.ndarray, env_count: int = 1, length_factor: int = 1
    ) -> np.ndarray: ...


class MappedEvaluator(NamedTuple):
    """Applies `transform` to the candidates, and passes them to `evaluator`."""

    evaluator: Evaluator
    transform: Callable[[np.ndarray], np.ndarray]

    @property
    def work_seconds(self) -> float:
        return self.evaluator.work_seconds

    def evaluate(
        self, candidates: np.ndarray, env_count: int = 1, length_factor: int = 1
    ) -> np.ndarray:
        return self.evaluator.evaluate(self.transform(candidates), env_count, length_factor)


class SearchScale(NamedTuple):
    """Maps values in [0, 1] to coordinates in [0, 1] that expand the small probabilities."""

    is_probability: np.ndarray

    def to_coordinates(self, values: np.ndarray) -> np.ndarray:
        expanded = np.interp(values, _PROBABILITIES, _COORDINATES)
        return np.where(self.is_probability, expanded, values)

    def to_values(self, coordinates: np.ndarray) -> np.ndarray:
        probabilities = np.interp(coordinates, _COORDINATES, _PROBABILITIES)
        return np.where(self.is_probability, probabilities, coordinates)


def screen_range(
    evaluator: Evaluator,
    default: np.ndarray,
    groups: Sequence[slice],
    env_count: int,
    budget_seconds: float,
) -> np.ndarray:
    """Return the best point of a coarse grid on [0, 1], and of finer ones around its best points.

    Args:
        default: the point whose groups are varied first.
        groups: the parameters that move together, such as the values of one control.
        env_count: the environments for each point of the coarse grid.
        budget_seconds: the work after which no further refinement begins.
    """
    from scipy.stats import qmc

    def replace_group(point: np.ndarray, group: slice, values: float | np.ndarray) -> np.ndarray:
        point = point.copy()
        point[group] = np.clip(values, 0, 1)
        return point

    def rank_points(points: list[np.ndarray], env_count: int) -> list[np.ndarray]:
        distinct = np.unique(points, axis=0)
        rewards = evaluator.evaluate(distinct, env_count)
        # Points far behind are not measured again. Most are overloaded, and so cost the most.
        min_reward = min(np.median(rewards), rewards.max() - _MAX_DEFICIT * abs(rewards.max()))
        order = np.argsort(-rewards, kind="stable")
        return list(distinct[order[: max((rewards >= min_reward).sum(), _TOP_COUNT)]])

    grid = np.linspace(0, 1, _GRID_POINT_COUNT)
    points = [default, *(replace_group(default, group, x) for group in groups for x in grid)]
    if len(groups) > 1:
        points += list(qmc.Sobol(len(default), rng=0).random(_SOBOL_POINT_COUNT))
    points = rank_points(points, env_count)
    # The rewards of a small system are too noisy to rank once, and cheap to measure again.
    repeat_count = min(int(_RESCREENING_FRACTION * budget_seconds / evaluator.work_seconds), 16)
    if repeat_count > 1:
        points = rank_points(points, env_count * repeat_count)
    single_columns = [slice(index, index + 1) for index in range(len(default))]
    for level, step in enumerate(grid[1] / np.array([2, 2, 4, 8])):
        if level and evaluator.work_seconds > budget_seconds:
            break
        top_points, best = points[:_TOP_COUNT], points[0]
        points = list(top_points)
        for point, group, sign in itertools.product(top_points, groups, (-1, 1)):
            points.append(replace_group(point, group, point[group] + sign * step))
        if level < 2 and len(default) > 1:
            # Rounded values have plateaus that small steps cannot cross, so these steps are long.
            points += [replace_group(best, group, x) for group in groups for x in grid[::2]]
            points += [replace_group(best, column, x) for column in single_columns for x in (0, 1)]
        points = rank_points(points, env_count * (1 + level // 2))
    return points[0]


def maximize_reward(
    evaluator: Evaluator,
    start: np.ndarray,
    sigma: float,
    budget_seconds: float,
    bounds: tuple[float, float] = (0, 1),
    tolerance: float = _TOLERANCE,
) -> np.ndarray:
    """Run CMA-ES from `start`, and return the best of its late means and `start`.

    Args:
        sigma: the standard deviation of the first generation.
        budget_seconds: the limit on `evaluator.work_seconds`. The search gets at least a fifth of
            it, whatever has been spent before.
        bounds: the minimum and maximum of each parameter.
        tolerance: the search has converged once, in several successive generations, the best
            reward exceeds the median by less than this fraction. 0 spends the whole budget.
    """
    from cmaes import CMA, SepCMA

    dimension, initial_seconds = len(start), evaluator.work_seconds
    seconds = max(budget_seconds - initial_seconds, budget_seconds / 5)
    population_size, generation_count = (
        (8, 16) if dimension <= 2 else (16, 50) if dimension <= 16 else (24, 60)
    )
    optimizer_class = CMA if dimension <= _MAX_FULL_COVARIANCE_DIMENSION else SepCMA
    # The library needs two dimensions. An unused one has no effect.
    mean = np.resize(start, max(dimension, 2))
    optimizer = optimizer_class(mean, sigma, seed=0, population_size=population_size)
    means, env_count, converged_count = [start], 1, 0
    search_seconds = (1 - _FINAL_FRACTION) * seconds
    while (
        evaluator.work_seconds - initial_seconds < search_seconds
        and len(means) <= 2 * generation_count
        # The first generations may be flat only because `sigma` has yet to adapt.
        and (converged_count < _CONVERGED_GENERATION_COUNT or len(means) <= generation_count // 4)
    ):
        previous_seconds = evaluator.work_seconds
        samples = np.array([optimizer.ask() for _ in range(population_size)])
        clipped = samples.clip(*bounds)
        rewards = evaluator.evaluate(clipped[:, :dimension], env_count)
        # The reward is constant outside the bounds, so only a penalty leads the search back.
        penalties = np.square(samples - clipped).sum(axis=1) * (rewards.std() + 1e-12)
        optimizer.tell(list(zip(samples, penalties - rewards, strict=True)))
        means.append(optimizer.mean[:dimension].clip(*bounds))
        is_flat = rewards.max() - np.median(rewards) < tolerance * abs(rewards.max())
        converged_count = converged_count + 1 if is_flat else 0
        seconds_per_env = (evaluator.work_seconds - previous_seconds) / env_count
        env_count = int(np.clip(search_seconds / generation_count / seconds_per_env, 1, 64))
    # The mean fluctuates around the optimum, so its recent average is usually the best.
    averages = [np.mean(means[-max(1, len(means) // divisor) :], axis=0) for divisor in (2, 4, 10)]
    finalists = np.array([*averages, means[-1], start])
    # After an early convergence the finalists nearly tie, so they do not get the unspent budget.
    final_seconds = _FINAL_FRACTION * min(seconds, evaluator.work_seconds / (1 - _FINAL_FRACTION))
    affordable_runs = final_seconds / seconds_per_env * population_size
    env_count = int(np.clip(affordable_runs / _FINALIST_COUNT / 3, 1, 64))
    return finalists[evaluator.evaluate(finalists, env_count, 3).argmax()]
