"""The highest load that an agent can carry."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from raenv.core.lookup import load_system
from raenv.core.setting_values import to_tuple
from raenv.core.system import System
from raenv.evaluation.comparison import EvaluationOptions, evaluate_policies
from raenv.evaluation.plan import plan_rows, resolve_seeds
from raenv.evaluation.statistics import Estimate, pool_ratio
from raenv.parallel.jobs import run_jobs
from raenv.policies.agents import Agent, normalize_agents
from raenv.traffic.models.steady import Steady
from raenv.utils.errors import UsageError
from raenv.utils.progress import report_if_slow

# The search covers this factor to each side of the default load, and ends at this relative step.
_SEARCH_FACTOR, _RESOLUTION = 64, 0.004


def capacity(
    env_id: str,
    agents: object,
    failure_rate: float = 0.01,
    *,
    seeds: int | Sequence[int] | None = None,
    slots: int | None = None,
    n_jobs: int | None = 1,
    scheduler: str | None = None,
    **settings: object,
) -> pd.DataFrame:
    """Find each agent's highest load within `failure_rate` at which it recovers from overload.

    A row has the `agent`, the `setting` that is the load, and its `capacity`. The 95% interval is
    from `capacity_low` to `capacity_high`. `limited_by` is "failures" or "recovery". A capacity is
    0 or infinite if it is not within a factor of 64 of the default load.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        agents: names, run directories, models or functions, as in `compare`. A fitted baseline is
            refitted at each load.
        failure_rate: the share of UEs that may give up or be blocked, between 0 and 1.
        seeds: a count or a list of at least two evaluation seeds; by default 8.
        slots: the slots to measure at each load, as in `compare`.
        n_jobs: local workers, of which each takes an agent; -1 for every core.
        scheduler: the address of a Dask scheduler to use instead.
        settings: the environment's, with steady traffic and without the load.
    """
    if not isinstance(failure_rate, numbers.Real) or not 0 < failure_rate < 1:
        raise UsageError(f"failure_rate={failure_rate!r} must be a share between 0 and 1.")
    agent_list = normalize_agents(agents)
    setting = load_system(env_id).settings_class.load_setting
    if setting in settings or any(setting in agent.settings for agent in agent_list):
        raise UsageError(f"capacity searches over {setting}, so it cannot be set. Remove it.")
    rows = plan_rows(env_id, agent_list, None, settings, None)
    tasks = [row.policies[0].task for row in rows]
    for task in tasks:
        if task.settings.ue_classes or not isinstance(task.traffic.sources[0], Steady):
            raise UsageError(
                f"capacity needs one steady load, but got traffic={task.settings.traffic!r} and "
                f"{len(task.class_names)} ue_classes; expected 'poisson', 'binomial' or 'fixed', "
                "and no ue_classes."
            )
    seeds = resolve_seeds(8 if seeds is None else seeds, rows)
    if len(seeds) < 2:
        raise UsageError(f"seeds={seeds}: capacity needs at least two seeds for its interval.")
    options = EvaluationOptions(seeds=seeds, slots=slots, per_seed=True)
    search = functools.partial(_search_capacity, env_id, settings, failure_rate, options)
    jobs = [
        functools.partial(search, agent, _get_load_setting(task))
        for agent, task in zip(agent_list, tasks, strict=True)
    ]
    with report_if_slow(f"Searching for the highest {setting}"):
        return pd.DataFrame(run_jobs(jobs, n_jobs, scheduler))


class _LoadSetting(NamedTuple):
    setting: str
    default_load: float
    is_integer: bool


def _get_load_setting(task: System) -> _LoadSetting:
    """Return the name of the load setting, its value in `task`, and whether it is an integer."""
    setting = task.settings.load_setting
    default_load = max(to_tuple(getattr(task.settings, setting)))
    try:
        task.with_settings(**{setting: math.floor(default_load) + 0.5})
    except UsageError:
        return _LoadSetting(setting, default_load, True)
    return _LoadSetting(setting, default_load, False)


def _search_capacity(
    env_id: str,
    settings: dict[str, Any],
    max_failure_rate: float,
    options: EvaluationOptions,
    agent: Agent,
    load_setting: _LoadSetting,
) -> dict[str, Any]:
    setting, default_load, is_integer = load_setting

    @functools.cache
    def measure_load(load: float) -> tuple[float, float, bool]:
        rows = evaluate_policies(env_id, settings | {setting: load}, [agent], options)
        loss = _estimate_loss_rate(rows)
        loss_rate, half_width = np.nan_to_num([loss.value, loss.half_width])  # NaN: no arrivals
        return loss_rate, half_width, bool(rows["recovers"].all())

    def round_load(load: float) -> float:
        return round(load) if is_integer and load < math.inf else float(f"{load:.4g}")

    def is_feasible(load: float, interval_sign: int = 0) -> bool:
        loss_rate, half_width, recovers = measure_load(round_load(load))
        return recovers and loss_rate + interval_sign * half_width <= max_failure_rate

    load_range = default_load / _SEARCH_FACTOR, default_load * _SEARCH_FACTOR
    max_feasible, min_infeasible = _find_boundary(is_feasible, default_load, 1.5, load_range)
    # The interval contains each load whose loss rate's interval contains `max_failure_rate`.
    low_start, high_start = max(max_feasible, load_range[0]), min(min_infeasible, load_range[1])
    factor = 1 + _RESOLUTION
    low, _ = _find_boundary(lambda load: is_feasible(load, 1), low_start, factor, load_range)
    _, high = _find_boundary(lambda load: is_feasible(load, -1), high_start, factor, load_range)
    limited_by = ""
    if min_infeasible < math.inf:
        limited_by = "failures" if measure_load(round_load(min_infeasible))[2] else "recovery"
    return {
        "agent": agent.name,
        "setting": setting,
        "capacity": round_load(max_feasible) if limited_by else math.inf,
        "capacity_low": round_load(low),
        "capacity_high": round_load(high),
        "limited_by": limited_by,
    }


def _estimate_loss_rate(rows: pd.DataFrame) -> Estimate:
    """Estimate the share of arrivals that give up or are blocked, from `compare`'s per-seed rows.

    `failure_rate` and `blocked_rate` cannot be added: their denominators differ, and a UE that
    finds no idle terminal counts in both.
    """
    finished = rows["failure_rate_weight"]
    arrived = rows.get("blocked_rate_weight", finished)
    lost = (rows["failure_rate"].fillna(0) * finished).round() + arrived - finished
    shape = -1, rows["seed"].nunique()  # (trainings, seeds)
    return pool_ratio(lost.to_numpy().reshape(shape), arrived.to_numpy().reshape(shape), True)


def _find_boundary(
    is_feasible: Callable[[float], bool],
    start: float,
    factor: float,
    load_range: tuple[float, float],
) -> tuple[float, float]:
    """Return adjacent feasible and infeasible loads, by exponential search and bisection."""
    low, high, load = 0.0, math.inf, start
    while True:
        low, high = (load, high) if is_feasible(load) else (low, load)
        if high <= low * (1 + _RESOLUTION) or high <= load_range[0] or low >= load_range[1]:
            return low, high
        if low and high < math.inf:
            load = math.sqrt(low * high)
        else:
            load = min(low * factor, load_range[1]) if low else max(high / factor, load_range[0])
            factor = min(factor**2, 2)
