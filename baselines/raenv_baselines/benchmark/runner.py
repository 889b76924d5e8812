"""`benchmark`: runs the trainings of the suite, and saves each result as soon as it is scored."""

import functools
import os
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import raenv
from raenv.core.setting_values import to_tuple
from raenv.parallel.jobs import run_jobs
from raenv.policies.agents import Agent
from raenv.utils.caching import save_text
from raenv.utils.errors import UsageError, make_lookup_error, validate_integer
from raenv_baselines.benchmark.entries import (
    RESULTS_FILE,
    Entry,
    TrainingResult,
    load_bundled_entries,
    load_comparable_entry,
)
from raenv_baselines.benchmark.output_directory import choose_default_directory, lock_directory
from raenv_baselines.benchmark.reference_scores import load_bundled_references
from raenv_baselines.benchmark.report import write_report
from raenv_baselines.benchmark.suite import SPLITS, SUITE, VERSION, SuiteTask
from raenv_baselines.benchmark.trainers import FunctionTrainer, Trainer, TrainFunction

FAILURES_FILE = "failures.txt"
# Step counts and CPU time are per process, and a Dask worker may run jobs in several threads.
_TRAINING_LOCK = threading.Lock()

type PathArgument = str | os.PathLike[str]
type EntrySources = PathArgument | Entry | Sequence[PathArgument | Entry]


class _TrainingFailure(NamedTuple):
    label: str
    message: str
    traceback: str


def benchmark(
    train: TrainFunction,
    out: PathArgument | None = None,
    *,
    name: str | None = None,
    trainings: int | None = None,
    quick: bool = False,
    tasks: str | Sequence[str] | None = None,
    against: EntrySources | None = None,
    n_jobs: int = -1,
    scheduler: str | None = None,
) -> Entry:
    """Train on each task of the suite, score the agents, and write a report.

    A second call with the same `train` runs only the missing trainings. If a training fails, the
    others still run and are saved, and `UsageError` is raised at the end.

    Args:
        train: called as `train(env_id, settings, seed, steps)`, with a dict of settings and the
            step budget. It returns an agent: anything that `compare` takes. A training that takes
            more than `steps` environment steps fails.
        out: the output directory for `results.json`, `report.md` and `ladders.png`. It must not
            contain results of another function, or of other arguments. The default is a directory
            in results/ that meets this condition.
        name: the name of the entry; by default that of `train`.
        trainings: the number of trainings for each task, with seeds from 0 up; by default 3, or 1
            if `quick`.
        quick: divide each step budget by 16, for a trial run.
        tasks: the names of the tasks to run; by default all.
        against: the entries to compare with, their directories, or the names of bundled ones; by
            default all bundled entries, unless `quick`.
        n_jobs: the number of local workers; -1 for every core.
        scheduler: the address of a Dask scheduler to use instead.
    """
    trainer = FunctionTrainer(train)
    name = str(name or getattr(train, "__name__", "entry").strip("<>"))
    entry = create_entry(name, trainings, quick, tasks)
    run_entry(entry, trainer, out, against, n_jobs, scheduler)
    return entry


def create_entry(
    name: str, trainings: int | None, quick: bool, tasks: str | Sequence[str] | None
) -> Entry:
    """Return an entry without results. The parameters are those of `benchmark`."""
    default_count = 1 if quick else 3
    count = validate_integer("trainings", default_count if trainings is None else trainings, 1, 100)
    task_names = list(SUITE) if tasks is None else to_tuple(tasks)
    for task_name in task_names or [""]:
        if not isinstance(task_name, str) or task_name not in SUITE:
            raise make_lookup_error("task of the suite", task_name, SUITE)
    ordered_names = [task_name for task_name in SUITE if task_name in task_names]
    return Entry(name, VERSION, bool(quick), ordered_names, count, load_bundled_references())


def run_entry(
    entry: Entry,
    trainer: Trainer,
    out: PathArgument | None,
    against: EntrySources | None,
    n_jobs: int,
    scheduler: str | None,
) -> Path:
    """Fill `entry` with stored and new results, and return the output directory."""
    baseline_entries = _load_baseline_entries(entry, against)
    entry.fingerprints = [trainer.compute_fingerprint()]
    directory = choose_default_directory(entry, trainer) if out is None else Path(out).expanduser()
    results_path = directory / RESULTS_FILE
    with lock_directory(directory, entry, trainer):
        if results_path.exists() and (stored_entry := Entry.load(results_path)).finished:
            entry.finished = stored_entry.finished
            entry.fingerprints = stored_entry.fingerprints or entry.fingerprints
        try:
            failures = _run_missing_trainings(entry, trainer, directory, n_jobs, scheduler)
        finally:
            # State that the function changed itself, such as a cache, must not block a resume.
            if (fingerprint := trainer.compute_fingerprint()) not in entry.fingerprints:
                entry.fingerprints.append(fingerprint)
                entry.save(results_path)
        if failures:
            raise UsageError(
                f"{len(failures)} of {len(entry.tasks) * entry.trainings} trainings failed; the "
                f"first, {failures[0].label}, with {failures[0].message} See "
                f"{directory / FAILURES_FILE}. The other results are saved, and the same call runs "
                "only the missing trainings."
            )
        write_report(directory, entry, baseline_entries)
    return directory


def _load_baseline_entries(entry: Entry, against: EntrySources | None) -> list[Entry]:
    if against is not None:
        return [load_comparable_entry(entry, source) for source in to_tuple(against)]
    bundled_entries = load_bundled_entries()
    for bundled_entry in bundled_entries:
        bundled_entry.name += " (bundled)"
    return [other for other in bundled_entries if not entry.why_not_against(other)]


def _run_missing_trainings(
    entry: Entry, trainer: Trainer, directory: Path, n_jobs: int, scheduler: str | None
) -> list[_TrainingFailure]:
    run_training = functools.partial(
        _train_and_evaluate, trainer, entry.fingerprints[0], entry.quick, directory.absolute()
    )
    jobs = [functools.partial(run_training, SUITE[task], seed) for task, seed in entry.missing]
    total_count = len(entry.tasks) * entry.trainings
    entry.save(directory / RESULTS_FILE)
    (directory / FAILURES_FILE).unlink(missing_ok=True)
    _log_progress(f"Running {len(jobs)} of {total_count} trainings. Output directory: {directory}")
    failures: list[_TrainingFailure] = []
    results = run_jobs(jobs, n_jobs, scheduler, in_order=False)
    for finished_count, result in enumerate(results, total_count - len(jobs) + 1):
        prefix = f"[{finished_count}/{total_count}]"
        if isinstance(result, _TrainingFailure):
            failures.append(result)
            tracebacks = (f"{failure.label}\n{failure.traceback}" for failure in failures)
            save_text(directory / FAILURES_FILE, "\n".join(tracebacks))
            _log_progress(f"{prefix} {result.label} failed: {result.message}")
        else:
            entry.finished.append(result)
            entry.save(directory / RESULTS_FILE)
            reference = entry.ladders[result.task]["trained"]
            score = reference.normalize_reward(result.rewards["trained"])
            _log_progress(
                f"{prefix} {result.task}, seed {result.seed}, scores {score:.2f} after "
                f"{result.step_count:,} of {result.steps:,} steps."
            )
    return failures


def _log_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _validate_agent(returned: object) -> None:
    """Reject anything but one policy, and settings that would change the evaluation task."""
    if returned is None:
        raise UsageError("train returned None; expected an agent.")
    agent = Agent(returned)
    if agent.has_multiple_trainings or agent.stations:
        raise UsageError("train returned several policies or a station; expected one policy.")
    for name, value in agent.settings.items():
        if name != "features" and (name, value) != ("reward_fn", None):
            raise UsageError(
                f"train returned an agent with {name}={value!r}; the only settings allowed are "
                "features and reward_fn=None."
            )


def _train_and_evaluate(
    trainer: Trainer, fingerprint: str, quick: bool, directory: Path, task: SuiteTask, seed: int
) -> TrainingResult | _TrainingFailure:
    step_budget = task.get_step_budget(quick)
    try:
        with _TRAINING_LOCK:
            start_time = time.process_time()
            agent, step_count = trainer.train_agent(task, seed, step_budget, directory)
            seconds = round(time.process_time() - start_time, 1)
            if step_count > step_budget:
                raise UsageError(
                    f"The training took {step_count:,} environment steps; the budget is "
                    f"steps={step_budget:,}. Stable-Baselines3 finishes its last rollout, so pass "
                    "it a multiple of the rollout size."
                )
            _validate_agent(agent)
            rewards = {split: round(task.evaluate_agent(agent, split), 6) for split in SPLITS}
    except Exception as error:  # the user's code can raise anything
        message = f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}."
        return _TrainingFailure(f"{task.name}, seed {seed}", message, traceback.format_exc())
    return TrainingResult(
        task.name, seed, step_budget, rewards, seconds, fingerprint, raenv.__version__, step_count
    )
