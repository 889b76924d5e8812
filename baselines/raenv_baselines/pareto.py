"""Pareto fronts: agents that are fitted or trained under a range of limits on one metric."""

import contextlib
import functools
import io
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from raenv.catalog.registry import AGENTS
from raenv.core.constraints import Constraint, is_ratio_of_sums
from raenv.core.lookup import make_task
from raenv.core.setting_values import to_tuple
from raenv.core.system import System
from raenv.evaluation.comparison import CONSTRAINED_METRICS, EvaluationOptions, evaluate_policies
from raenv.evaluation.plan import plan_rows
from raenv.parallel.jobs import run_jobs
from raenv.policies.agents import Agent, normalize_agents
from raenv.policies.algorithms import ALGORITHMS
from raenv.utils.errors import UsageError, make_lookup_error, validate_integer
from raenv.utils.progress import track_progress
from raenv_baselines.fitting.policies import FittedPolicy
from raenv_baselines.general.metric_range import find_metric_range

type Direction = Literal["<=", ">="]

_DIRECTIONS: dict[str, Direction] = {"higher": ">=", "lower": "<="}
_MAX_LIMIT_COUNT = 100


class _Point(NamedTuple):
    """A row of the result: `agent` with all its settings, under the name `name` and `limit`."""

    name: str
    agent: Agent
    limit: Constraint | None = None


def find_pareto_front(
    env_id: str,
    agents: object,
    x: str = "pusch_utilization",
    y: str = "delay_ms",
    *,
    limits: int | Sequence[float] = 4,
    direction: Direction | None = None,
    baseline: str | None = None,
    seeds: int | Sequence[int] | None = None,
    slots: int | None = None,
    hyperparameters: Mapping[str, Any] | None = None,
    output_directory: str | Path | None = None,
    n_jobs: int | None = -1,
    **settings: object,
) -> pd.DataFrame:
    """Return `compare`'s rows for a range of limits on the metric `x`.

    A fitted baseline, or an algorithm such as "ppo", maximizes the reward without a limit and
    under each limit. Any other agent gets one row. `constraints` has a row's limit as text, and
    `limit` as a number. `dominated` says whether a feasible row is at least as good in `x`, and
    better in `y` by more than both intervals. `raenv.plot(table, y, x=x)` draws the result.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        agents: as in `compare`, and the names of algorithms to train.
        x: the metric to limit, which must be a ratio of sums.
        y: the metric that is traded for it. The reward should value this one.
        limits: a list of limits, or their count. They are then spread from the value of `x` at
            the best reward towards the best value that a constant action attains. A fixed agent's
            value in that range replaces the nearest limit.
        direction: ">=" or "<="; by default the side on which `x` is better.
        baseline: an agent's name; adds the paired differences from its row without a limit.
        seeds: a count or a list of evaluation seeds, as in `compare`.
        slots: the slots to measure, as in `compare`.
        hyperparameters: of the algorithms, where they differ from the tuned ones, such as `steps`.
        output_directory: for the algorithms' run directories; by default a new one in `runs`.
        n_jobs: local workers; -1 for every core.
        settings: the environment's. Its `constraints`, on other metrics, apply to every row.
    """
    agent_list = normalize_agents(agents)
    algorithms = list(filter(_is_algorithm, agent_list))
    optimized = [agent for agent in agent_list if agent in algorithms or _is_fitted(agent)]
    if not optimized:
        raise UsageError(
            f"agents={[agent.name for agent in agent_list]} are all fixed; expected at least one "
            "fitted baseline, such as 'best-constant', or algorithm, such as 'ppo'."
        )
    if not algorithms and (hyperparameters or output_directory):
        raise UsageError(
            "hyperparameters and output_directory have no effect, since agents has no algorithm; "
            f"expected one of {', '.join(ALGORITHMS)}."
        )
    tasks = [make_task(env_id, settings | agent.settings) for agent in optimized]
    _validate_metrics(tasks, x, y)
    direction, limits = _resolve_direction(tasks[0], x, direction), _validate_limits(limits)
    if algorithms:
        output_directory = _validate_output_directory(output_directory, tasks[0])
    options = EvaluationOptions(seeds=seeds, slots=slots, n_jobs=None if n_jobs == -1 else n_jobs)

    # This validates the arguments early, and makes the fits that all limits start from.
    existing = [agent for agent in agent_list if agent not in algorithms]
    if baseline is not None and baseline not in [agent.name for agent in agent_list]:
        agent_list.insert(0, Agent(baseline))
        existing.insert(0, agent_list[0])
    table = evaluate_policies(env_id, settings, existing or [Agent("best-constant")], options)
    if isinstance(limits, int):
        fixed_names = [agent.name for agent in agent_list if agent not in optimized]
        fixed_values = table[x][table["agent"].isin(fixed_names)]
        limits = _spread_limits(*find_metric_range(tasks[0], x, direction), limits, fixed_values)
    constraints = sorted(
        (Constraint(x, direction, limit) for limit in limits), key=lambda c: -c.sign * c.limit
    )

    points = []
    for agent in agent_list:
        points.append(_Point(agent.name, agent))
        if agent in optimized:
            other_constraints = tasks[optimized.index(agent)].settings.constraints
            points += [_add_limit(agent, limit, other_constraints) for limit in constraints]
    train = functools.partial(_train_agent, env_id, settings, hyperparameters)
    jobs: list[Callable[[], None]] = []
    for index, point in enumerate(points):
        if _is_algorithm(point.agent):
            directory = Path(output_directory or "", f"{index}-{point.agent.policy}").absolute()
            jobs.insert(0, functools.partial(train, point.agent, directory))  # the longest first
            points[index] = point._replace(
                agent=Agent(directory, point.agent.name, **point.agent.settings)
            )
        elif point.limit:
            jobs.append(functools.partial(_fit_agent, env_id, settings, point.agent))
    with track_progress(f"Optimizing {len(jobs)} points of the front", len(jobs)) as advance:
        for _ in run_jobs(jobs, n_jobs, in_order=False):
            advance(1)

    options = options._replace(baseline=baseline)
    table = evaluate_policies(env_id, settings, [point.agent for point in points], options)
    return _label_rows(table, points, tasks[0], constraints[0], y)


def _is_algorithm(agent: Agent) -> bool:
    return isinstance(agent.policy, str) and agent.policy in ALGORITHMS and not agent.stations


def _is_fitted(agent: Agent) -> bool:
    is_named = isinstance(agent.policy, str) and agent.policy in AGENTS and not agent.stations
    return is_named and issubclass(AGENTS.load(agent.policy), FittedPolicy)


def _validate_metrics(tasks: Sequence[System], x: str, y: str) -> None:
    if x == y:
        raise UsageError(f"x and y are both {x!r}; expected two different metrics.")
    for task in tasks:
        metrics = task.list_metric_columns()
        for parameter, name in (("x", x), ("y", y)):
            if name not in metrics:
                raise make_lookup_error(f"metric for {parameter}", name, metrics)
        if not is_ratio_of_sums(metrics[x]):
            raise UsageError(f"x={x!r} cannot be limited; expected a ratio of sums. Swap x and y.")
        if any(constraint.metric == x for constraint in task.constraints):
            raise UsageError(
                f"constraints={task.settings.constraints} limits x={x!r}; expected only other "
                "metrics. Pass the limits on x as limits."
            )


def _resolve_direction(task: System, x: str, direction: Direction | None) -> Direction:
    resolved = direction or _DIRECTIONS.get(task.list_metric_columns()[x].better)
    if resolved not in _DIRECTIONS.values():
        raise UsageError(
            f"direction={direction!r} must be '>=' or '<='. It can be left out only if the metric "
            f"x={x!r} declares which side is better."
        )
    assert resolved is not None
    return resolved


def _validate_limits(limits: Any) -> int | list[float]:
    if isinstance(limits, numbers.Number):
        return validate_integer("limits, unless it is a list,", limits, 1, _MAX_LIMIT_COUNT)
    values = to_tuple(limits)
    is_finite = all(isinstance(value, numbers.Real) and math.isfinite(value) for value in values)
    if not (values and is_finite) or len(set(values)) < len(values):
        raise UsageError(f"limits={limits!r} must be a count, or a list of distinct numbers.")
    return list(map(float, values))


def _validate_output_directory(directory: str | Path | None, task: System) -> Path:
    if directory is None:
        candidates = (Path("runs", f"{task.id}-pareto-{n}") for n in itertools.count(1))
        return next(candidate for candidate in candidates if not candidate.exists())
    if (path := Path(directory)).is_file() or any(path.glob("*")):
        raise UsageError(f"output_directory={str(path)!r} must be an empty or a new directory.")
    return path


def _spread_limits(start: float, end: float, count: int, fixed_values: pd.Series) -> list[float]:
    """Return `count` round limits between `start` and `end`, with `fixed_values` among them."""
    # The last limit stays short of `end`, which may be attainable only by chance.
    step = (end - start) / (count + 0.5)
    limits = {index: start + index * step for index in range(1, count + 1)}
    for value in fixed_values:
        if 0 < (position := (value - start) / step) < count + 0.5:
            limits[max(round(position), 1)] = value
    scale = 10 ** (1 - math.floor(math.log10(abs(step))))
    round_inwards = math.ceil if step > 0 else math.floor
    return list(
        {float(f"{round_inwards(limit * scale) / scale:.12g}") for limit in limits.values()}
    )


def _add_limit(agent: Agent, limit: Constraint, other_constraints: Sequence[str]) -> _Point:
    constraints = (*other_constraints, str(limit))
    return _Point(
        agent.name, Agent(agent, f"{agent.name}, {limit}", constraints=constraints), limit
    )


def _fit_agent(env_id: str, settings: dict[str, Any], agent: Agent) -> None:
    """Put the fit of `agent` into the cache."""
    with contextlib.redirect_stderr(io.StringIO()):  # the workers' progress bars would overlap
        plan_rows(env_id, [agent], None, settings, None)


def _train_agent(
    env_id: str,
    settings: dict[str, Any],
    hyperparameters: Mapping[str, Any] | None,
    agent: Agent,
    directory: Path,
) -> None:
    from raenv_agents.training import train  # only an algorithm needs torch

    options = {"algorithm": agent.policy, "hyperparameters": hyperparameters}
    with contextlib.redirect_stderr(io.StringIO()):
        train(env_id, directory, **options, **settings | agent.settings)


def _label_rows(
    table: pd.DataFrame, points: Sequence[_Point], task: System, limit: Constraint, y: str
) -> pd.DataFrame:
    """Give the rows of each front one name, and add `constraints`, `limit` and `dominated`."""
    table["agent"] = [point.name for point in points]
    table.insert(1, "constraints", [str(point.limit or "") for point in points])
    table.insert(2, "limit", [point.limit.limit if point.limit else math.nan for point in points])
    table.attrs[CONSTRAINED_METRICS] = list(dict.fromkeys([*table.attrs[CONSTRAINED_METRICS], y]))
    if better := task.list_metric_columns()[y].better:
        x_costs = limit.sign * table[limit.metric].to_numpy()
        y_costs = (1 if better == "lower" else -1) * table[y].to_numpy()
        half_widths = np.nan_to_num(table[f"{y}_ci"].to_numpy())
        is_better = y_costs + half_widths < (y_costs - half_widths)[:, None]
        dominates = is_better & (x_costs <= x_costs[:, None]) & table["feasible"].to_numpy()
        table["dominated"] = dominates.any(axis=1)
    return table
