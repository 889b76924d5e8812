"""`raenv train`: train one or more runs, and compare them with the baseline policies."""

import functools
import itertools
import multiprocessing
import os
import signal
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from raenv.core.lookup import load_system, make_task
from raenv.core.system import System
from raenv.evaluation.comparison import EvaluationOptions, evaluate_policies
from raenv.parallel.jobs import run_jobs
from raenv.policies import run_directories
from raenv.policies.agents import Agent
from raenv.policies.run_groups import list_run_directories
from raenv.utils.errors import UsageError, validate_integer
from raenv_agents import seed_groups, training
from raenv_baselines.general.selection import (
    GENERAL_BASELINES,
    classify_difference,
    format_reward_difference,
    list_simple_baselines,
    select_best_row,
)


class TrainingResult(NamedTuple):
    table: pd.DataFrame
    summary: str


def start_training(
    env_id: str,
    settings: dict[str, Any],
    algorithm: str,
    hyperparameters: dict[str, Any],
    seeds: range,
    output_directory: Path | None,
    workers: dict[str, Any],
) -> TrainingResult:
    """Train a run for each of `seeds`, and compare the runs with the baseline policies."""
    task = make_task(env_id, settings)
    validate_integer("--seeds", len(seeds), 1, 10_000)
    if output_directory is None:
        candidates = (Path("runs", f"{task.id}-{algorithm}-{n}") for n in itertools.count(1))
        output_directory = next(directory for directory in candidates if not directory.exists())
    training.validate_output_directory(output_directory)
    # Create all runs first, so that --resume also finds those that had not started.
    directories = seed_groups.create_runs(task, output_directory, algorithm, seeds, hyperparameters)
    quoted = f'"{output_directory}"' if " " in str(output_directory) else output_directory
    # Loading a run never imports a module, so the command must name it.
    command = f"raenv train {env_id}" if ":" in env_id else "raenv train"
    print(
        f"Saving to {output_directory}. If it is stopped: {command} --resume {quoted}", flush=True
    )
    return _train_and_compare(task, algorithm, directories, workers)


def resume_training(
    output_directory: Path,
    env_id: str | None,
    steps: int | None,
    workers: dict[str, Any],
    device: str | None = None,
) -> TrainingResult:
    """Resume the runs in `output_directory`, and compare them with the baseline policies.

    `env_id`, if set, must match theirs. `steps` extends their step budget.
    `device` replaces their stored torch device.
    """
    env_id = env_id and load_system(env_id).id  # this imports a user's system
    seed_groups.create_missing_runs(output_directory)
    directories = list_run_directories(output_directory.absolute()) or [output_directory]
    saved_runs = [run_directories.SavedRun(directory) for directory in directories]
    task, *_ = [training.restore_task(run, {}) for run in saved_runs]  # each may be migrated
    if env_id not in (None, task.id):
        raise UsageError(f"{output_directory} was trained on {task.id}, not {env_id}.")
    training.extend_runs(saved_runs, steps, device)
    return _train_and_compare(task, saved_runs[0].metadata["algorithm"], directories, workers)


def _train_run(task: System, directory: Path) -> None:
    try:
        training.finish_run(task, directory)
    except SystemExit:
        if multiprocessing.parent_process():
            os._exit(128 + signal.SIGTERM)  # or the worker would start the next seed
        raise


def _stop_with_workers(signal_number: int, _: object) -> None:
    """Forward SIGTERM and exit immediately: joblib's shutdown kills workers while they save."""
    for worker in multiprocessing.active_children():
        worker.terminate()
    os._exit(128 + signal_number)


def _train_and_compare(
    task: System, algorithm: str, directories: list[Path], workers: dict[str, Any]
) -> TrainingResult:
    jobs = [functools.partial(_train_run, task, directory.absolute()) for directory in directories]
    previous_handler = signal.signal(signal.SIGTERM, _stop_with_workers)
    try:
        n_jobs = -1 if workers["n_jobs"] is None else workers["n_jobs"]  # a training is long
        list(run_jobs(jobs, n_jobs, workers["scheduler"]))
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    baselines = list_simple_baselines(task)
    # The named rules act in every slot and with 8 bits, whatever suits the learner.
    rule_settings: dict[str, Any] = {"action_levels": None, "control_period_slots": 1}
    overrides = {name: value for name, value in rule_settings.items() if name in task.user_settings}
    names = dict.fromkeys([*task.rivals, *baselines])
    agents = [Agent(name, **({} if name in GENERAL_BASELINES else overrides)) for name in names]
    agents.append(Agent(directories if len(directories) > 1 else directories[0], algorithm))
    settings = training.get_comparison_settings(task)
    options = EvaluationOptions(baseline=algorithm, **workers)
    table = evaluate_policies(task.id, settings, agents, options)
    return summarize_comparison(table, algorithm, baselines)


def summarize_comparison(
    table: pd.DataFrame, algorithm: str, baselines: list[str]
) -> TrainingResult:
    """Compare the row `algorithm` with the best of `baselines`, counting only feasible rows."""
    has_constraints = "feasible" in table
    feasible_names = set(table["agent"][table["feasible"]] if has_constraints else table["agent"])
    candidates = [name for name in baselines if name in feasible_names]
    best_row = select_best_row(table, candidates or baselines)
    if algorithm not in feasible_names:
        verdict = f"{algorithm} is not feasible: it violates a constraint. " + (
            f"The best feasible simple baseline tried is {best_row['agent']}"
            if candidates
            else "No simple baseline tried is feasible"
        )
    elif not candidates:
        verdict = f"{algorithm} is feasible, and no simple baseline tried is"
    else:
        verdict = (
            f"{algorithm} {classify_difference(best_row)} the best "
            f"{'feasible ' * has_constraints}simple baseline tried, {best_row['agent']}: its lead "
            f"in reward is {format_reward_difference(best_row)}"
        )
    reported_rows = table[~table["agent"].isin(baselines) | (table["agent"] == best_row["agent"])]
    return TrainingResult(
        reported_rows.reset_index(drop=True), f"{verdict}. Those tried were {', '.join(baselines)}."
    )
