"""`compare` and `records`: agents' results as data frames."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from raenv.catalog.registry import AGENTS
from raenv.core.metrics import is_collapsed
from raenv.core.records import ADMITTED, NEVER
from raenv.evaluation.plan import Row, plan_rows, resolve_seeds
from raenv.evaluation.scoring import MeasurementWindow, Training, evaluate_rows
from raenv.evaluation.statistics import Estimate, estimate_mean, pool_statistics
from raenv.policies.agents import Agent, normalize_agents
from raenv.utils.errors import make_lookup_error

ResultRow = dict[str, Any]
TEXT_NOTES = ("window", "trained_with", "caveats", "settings", "fitted")
# The key in a table's `attrs` of the metrics that it shows by default because they have a limit.
CONSTRAINED_METRICS = "constrained_metrics"
# The key in the `attrs` of `records` of each episode's start time and gaps.
COVERAGE = "coverage"


class EvaluationOptions(NamedTuple):
    """The keywords of `compare` that are not settings of the environment."""

    sweep: Mapping[str, Any] | None = None
    seeds: int | Sequence[int] | None = None
    slots: int | None = None
    warmup: int | None = None
    n_jobs: int | None = 1
    scheduler: str | None = None
    per_seed: bool = False
    baseline: str | None = None
    deterministic: bool | None = None


def compare(
    env_id: str,
    agents: object,
    *,
    sweep: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    slots: int | None = None,
    warmup: int | None = None,
    n_jobs: int | None = 1,
    scheduler: str | None = None,
    per_seed: bool = False,
    baseline: str | None = None,
    deterministic: bool | None = None,
    **settings: object,
) -> pd.DataFrame:
    """Evaluate `agents` on the same environments, with a row for each agent and sweep point.

    Each metric comes with `<metric>_ci`, the half-width of its 95% interval over the seeds and
    the trainings. `steady`, `recovers` and `collapsed` say what state the row describes. With
    `constraints`, `feasible` is False for a row that violates one by more than its interval.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        agents: names, run directories, SB3 models, objects with `predict`, functions from a batch
            of observations to a batch of actions, or `Agent`s. A dict names the rows. A list
            under one name is one row, of several trainings.
        sweep: settings, each with a list of values; several form a product.
        seeds: a count or a list; by default 8, or 64 for a range of loads. These environments never
            occur in training.
        slots: slots measured; by default 2,000, rounded up to whole periods of the traffic. UEs
            that arrive in them are followed to their end. Traffic that ends is measured in full
            instead; if it is mixed with endless traffic, these slots are added to its length.
        warmup: slots run before; by default until the system is in its steady state.
        n_jobs, scheduler: local workers, or a Dask scheduler's address. -1 is every core, and None
            the same if the work turns out long.
        per_seed: return a row for each seed instead of the means.
        baseline: a row's name; adds the paired differences `<metric>_diff` from it.
        deterministic: by default UE policies are sampled, and DQN and the satellite greedy.
        settings: any that `raenv list ID` shows.
    """
    options = EvaluationOptions(
        sweep, seeds, slots, warmup, n_jobs, scheduler, per_seed, baseline, deterministic
    )
    return evaluate_policies(env_id, settings, normalize_agents(agents), options)


def evaluate_policies(
    env_id: str, settings: Mapping[str, Any], agents: Sequence[Agent], options: EvaluationOptions
) -> pd.DataFrame:
    """Return the table of `compare`, with the `settings` separate from the `options`.

    It takes no task, since `settings` may be valid only with a sweep point or an agent's overrides.
    """
    agent_list, baseline = list(agents), options.baseline
    window = MeasurementWindow(options.slots, options.warmup)
    names: list[Any] = [agent.name for agent in agent_list]
    if baseline is not None and baseline not in names:
        if baseline not in AGENTS:
            raise make_lookup_error("baseline", baseline, names)
        agent_list.insert(0, Agent(baseline))
        names.insert(0, agent_list[0].name)
    rows = plan_rows(env_id, agent_list, options.sweep, settings, options.deterministic)
    seed_list = resolve_seeds(options.seeds, rows)
    results = evaluate_rows(
        rows, seed_list, window, False, n_jobs=options.n_jobs, scheduler=options.scheduler
    )
    result_rows: list[ResultRow] = []
    constrained_metrics = [
        constraint.metric for row in rows for constraint in row.policies[0].task.constraints
    ]
    for first_index in range(0, len(rows), len(agent_list)):
        point = slice(first_index, first_index + len(names))
        trainings = dict(zip(names, results[point], strict=True))
        estimates = {name: _pool_estimates(trainings[name]) for name in names}
        for row in rows[point]:
            name = row.agent.name
            if options.per_seed:
                metric_rows = _iter_seed_rows(trainings[name], trainings.get(baseline), seed_list)
            else:
                metric_rows = iter([_build_mean_row(estimates[name], estimates.get(baseline))])
            footnotes = _collect_footnotes(row, trainings[name], window)
            for metrics in metric_rows:
                if constrained_metrics:
                    metrics["feasible"] = _is_feasible(row, metrics)
                steady = metrics.get("steady", footnotes["steady"])
                result_rows.append(row.labels | metrics | footnotes | {"steady": steady})
    table = _drop_unused_columns(pd.DataFrame(result_rows), window, agent_list)
    if constrained_metrics:
        table.attrs[CONSTRAINED_METRICS] = list(dict.fromkeys(constrained_metrics))
    return table


def _is_feasible(row: Row, metrics: ResultRow) -> bool:
    """Return whether `metrics` satisfy each constraint of `row`, within their intervals if any."""
    return all(
        constraint.is_satisfied(
            metrics[constraint.metric], metrics.get(f"{constraint.metric}_ci", 0)
        )
        for constraint in row.policies[0].task.constraints
    )


def _pool_estimates(trainings: list[Training]) -> dict[str, Estimate]:
    return {
        name: pool_statistics(
            [[episode.statistics[name] for episode in run.episodes] for run in trainings]
        )
        for name in trainings[0].episodes[0].statistics
    }


def _build_mean_row(
    estimates: dict[str, Estimate], baseline: dict[str, Estimate] | None
) -> ResultRow:
    result_row: ResultRow = {}
    for name, estimate in estimates.items():
        value, half_width = estimate.value, estimate.half_width
        result_row |= {name: value, f"{name}_ci": half_width}
        # Only the reward can be negative. For the rest, such an interval is a bound.
        is_bound = name != "reward" and 0 <= value < half_width
        result_row[f"{name}_upper"] = value + half_width if is_bound else math.nan
        if baseline is not None:
            difference = math.nan, math.nan
            if name in baseline:
                difference = estimate.compute_difference(baseline[name])
            result_row[f"{name}_diff"], result_row[f"{name}_diff_ci"] = difference
    return result_row


def _iter_seed_rows(
    trainings: list[Training], baseline: list[Training] | None, seeds: list[int]
) -> Iterator[ResultRow]:
    for training_index, training in enumerate(trainings):
        for seed_index, (seed, episode) in enumerate(zip(seeds, training.episodes, strict=True)):
            result_row: ResultRow = {"training": training_index, "seed": seed}
            for name, statistic in episode.statistics.items():
                result_row |= {name: statistic.value, f"{name}_weight": statistic.denominator}
                if baseline is not None and name in baseline[0].episodes[0].statistics:
                    values = [run.episodes[seed_index].statistics[name].value for run in baseline]
                    result_row[f"{name}_diff"] = statistic.value - estimate_mean(values).value
            yield result_row | {"steady": episode.steady and training.warmed_up}


def _collect_footnotes(row: Row, trainings: list[Training], window: MeasurementWindow) -> ResultRow:
    task = row.policies[0].task
    sums = [episode.sums for run in trainings for episode in run.episodes]
    collapsed = task.traffic.slots == NEVER and is_collapsed(sums, task.resources)
    return {
        "steady": all(
            run.warmed_up and episode.steady for run in trainings for episode in run.episodes
        ),
        "recovers": all(run.recovers for run in trainings) and not collapsed,
        "collapsed": collapsed,
        "warmup": max(run.warmup for run in trainings),
        "window": window.describe_slots(task),
    } | row.notes


def _drop_unused_columns(
    table: pd.DataFrame, window: MeasurementWindow, agents: list[Agent]
) -> pd.DataFrame:
    unused = [name for name in TEXT_NOTES if table[name].eq("").all()]
    unused += [name for name in table if name.endswith("_upper") and table[name].isna().all()]
    if table["warmup"].eq(window.start).all():
        unused.append("warmup")
    if "training" in table and not any(agent.has_multiple_trainings for agent in agents):
        unused.append("training")
    return table.drop(columns=unused)


def records(
    env_id: str,
    agents: object,
    *,
    sweep: Mapping[str, Any] | None = None,
    seeds: int | Sequence[int] | None = None,
    slots: int | None = None,
    warmup: int | None = None,
    n_jobs: int | None = 1,
    scheduler: str | None = None,
    deterministic: bool | None = None,
    **settings: object,
) -> pd.DataFrame:
    """Return a row for each UE behind the per-UE metrics of `compare`.

    The columns are `agent`, any swept settings, `seed`, `arrival_ms`, `admitted`, `delay_ms`,
    `attempts`, `energy` and `distance_m`. LEO UEs have no position, so their distance is NaN.
    A system with an energy model, such as LEO, adds `energy_mj`.
    With classes there is a column `ue_class` too, and with devices one named `device`, their index.
    With `orbits`, `coverage_wait_ms` is the part of the delay that the UE slept in gaps, and
    `attrs["coverage"]` has each episode's `start_utc` and `gaps_ms`.
    If a trace identifies the devices, `device_id` has the file's identifiers as text.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        agents: names, run directories, models or functions, as in `compare`.
        sweep: settings, each with a list of values.
        seeds: a count or a list of evaluation seeds.
        slots: the slots to measure, as in `compare`.
        warmup: the slots to run before those; by default until the steady state.
        n_jobs: local workers; -1 for every core.
        scheduler: the address of a Dask scheduler to use instead.
        deterministic: as in `compare`.
        settings: any that `raenv list ID` shows.
    """
    agent_list, window = normalize_agents(agents), MeasurementWindow(slots, warmup)
    rows = plan_rows(env_id, agent_list, sweep, settings, deterministic)
    seed_list = resolve_seeds(seeds, rows)
    results = evaluate_rows(rows, seed_list, window, True, n_jobs=n_jobs, scheduler=scheduler)
    frames, coverage = [], []
    for row, runs in zip(rows, results, strict=True):
        for training, (policy, run) in enumerate(zip(row.policies, runs, strict=True)):
            for seed, (*_, log, passes) in zip(seed_list, run.episodes, strict=True):
                assert log is not None
                log = log[np.argsort(log["ue"]["arrival_slot"], kind="stable")]
                ues = log["ue"]
                columns = {
                    "training": training,
                    "seed": seed,
                    "arrival_ms": ues["arrival_slot"] * float(policy.task.settings.slot_ms),
                    "admitted": ues["status"] == ADMITTED,
                    "delay_ms": log["delay_ms"],
                    "attempts": ues["attempts"].astype(int),
                    "energy": ues["energy"].astype(float),
                }
                if policy.task.has_energy_model():
                    columns["energy_mj"] = log["energy_mj"]
                if policy.task.has_gaps:
                    columns["coverage_wait_ms"] = ues["coverage_wait_ms"]
                    coverage.append(row.labels | {"seed": seed} | passes)
                if policy.task.settings.device_total:
                    columns["device"] = ues["device"].astype(int)
                if device_ids := policy.task.traffic.device_ids:
                    columns["device_id"] = pd.Series(ues["device"]).map(device_ids).astype("str")
                if policy.task.class_names:
                    class_names = [
                        ue_class.name or "background" for ue_class in policy.task.classes
                    ]
                    columns["ue_class"] = np.array(class_names, object)[ues["ue_class"]]
                frames.append(pd.DataFrame(row.labels | columns | policy.task.record_columns(ues)))
    table = pd.concat(frames, ignore_index=True)
    if coverage:
        table.attrs[COVERAGE] = coverage
    has_trainings = any(agent.has_multiple_trainings for agent in agent_list)
    return table if has_trainings else table.drop(columns="training")
