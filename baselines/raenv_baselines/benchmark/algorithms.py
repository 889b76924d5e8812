"""Benchmarking an algorithm of `raenv train`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from stable_baselines3.common.callbacks import BaseCallback

from raenv.core.setting_values import format_settings
from raenv.core.system import System
from raenv.engine.terminals import make_terminal_task
from raenv.envs.step_counter import count_steps
from raenv.policies import run_directories
from raenv.policies.algorithms import get_algorithm_class
from raenv.utils.caching import compute_digest
from raenv.utils.errors import UsageError, validate_integer
from raenv_agents import training
from raenv_agents.hyperparameters import get_tuned_hyperparameters, requires_per_terminal
from raenv_baselines.benchmark.entries import BUNDLED_ENTRY_DIRECTORY, Entry
from raenv_baselines.benchmark.runner import create_entry, run_entry
from raenv_baselines.benchmark.suite import SUITE, SuiteTask


def benchmark_algorithm(
    algorithm: str,
    hyperparameters: dict[str, Any],
    out: Path | None = None,
    *,
    trainings: int | None = None,
    quick: bool = False,
    tasks: Sequence[str] | None = None,
    against: Sequence[str] | None = None,
    n_jobs: int = -1,
    scheduler: str | None = None,
) -> tuple[Entry, Path]:
    """Return the entry of `algorithm` and its output directory. The options are `benchmark`'s."""
    entry = create_entry(
        f"{algorithm} {format_settings(hyperparameters)}".strip(), trainings, quick, tasks
    )
    trainer = AlgorithmTrainer(algorithm, hyperparameters)
    trainer.validate_tasks(entry)
    return entry, run_entry(entry, trainer, out, against, n_jobs, scheduler)


def rebuild_entry(algorithm: str) -> None:
    """Overwrite the bundled entry of `algorithm` with the result of `raenv benchmark`."""
    entry, _ = benchmark_algorithm(algorithm, {})
    entry.save(BUNDLED_ENTRY_DIRECTORY / f"{algorithm}.json")


class TrainingPlan(NamedTuple):
    """The hyperparameter `overrides` for one task, and the steps between two updates."""

    overrides: dict[str, Any]
    rollout_size: int


@dataclass(frozen=True)
class AlgorithmTrainer:
    """The `Trainer` for `raenv benchmark`. It saves a run directory for each training."""

    algorithm: str
    hyperparameters: dict[str, Any]

    def validate_tasks(self, entry: Entry) -> None:
        """Raise `UsageError` before any training if a task of `entry` cannot be trained."""
        get_algorithm_class(self.algorithm)
        if "steps" in self.hyperparameters:
            steps = self.hyperparameters["steps"]
            raise UsageError(f"steps={steps} is not allowed: the suite sets each step budget.")
        errors = {}
        for name in entry.tasks:
            try:
                self.plan_training(
                    SUITE[name].make_task(), SUITE[name].get_step_budget(entry.quick)
                )
            except UsageError as error:
                errors[name] = error
        for name, first_error in errors.items():
            supported = ",".join(task for task in entry.tasks if task not in errors)
            hint = f" The other tasks are supported: --tasks {supported}." if supported else ""
            raise UsageError(f"On {name}: {first_error}{hint}")

    def plan_training(self, task: System, step_budget: int) -> TrainingPlan:
        """Fit a whole number of rollouts into `step_budget`, with fewer environments if needed."""
        needs_terminals = requires_per_terminal(task, self.algorithm)
        overrides = ({"per_terminal": True} if needs_terminals else {}) | self.hyperparameters
        values = get_tuned_hyperparameters(task, self.algorithm, overrides)
        rollout_size = _compute_rollout_size(task, values)
        if rollout_size > step_budget and "n_envs" not in overrides:
            overrides["n_envs"] = max(1, values["n_envs"] * step_budget // rollout_size)
            values = get_tuned_hyperparameters(task, self.algorithm, overrides)
            rollout_size = _compute_rollout_size(task, values)
        if rollout_size > step_budget:
            raise UsageError(
                f"One rollout with n_envs={values['n_envs']} takes {rollout_size:,} steps; the "
                f"budget is {step_budget:,}. Lower n_envs or {_get_rollout_parameter(values)}."
            )
        steps = step_budget - step_budget % rollout_size
        return TrainingPlan(overrides | {"steps": steps}, rollout_size)

    def compute_fingerprint(self) -> str:
        return compute_digest(self.algorithm, format_settings(self.hyperparameters))

    def is_source_of(self, stored_entry: Entry, output_directory: Path) -> bool:
        for result in stored_entry.finished:
            run_directory = _get_run_directory(output_directory, result.task, result.seed)
            if not (run_directory / run_directories.METADATA).exists():
                return False
            if self._find_mismatch(run_directory, SUITE[result.task], result.seed, result.steps):
                return False
        return True

    def find_checkpoint_conflict(self, entry: Entry, output_directory: Path) -> str | None:
        for name in entry.tasks:
            step_budget = SUITE[name].get_step_budget(entry.quick)
            for seed in range(entry.trainings):
                run_directory = _get_run_directory(output_directory, name, seed)
                if mismatch := self._find_mismatch(run_directory, SUITE[name], seed, step_budget):
                    return f"contains the run {run_directory}, which has {mismatch}"
        return None

    def _find_mismatch(
        self, run_directory: Path, suite_task: SuiteTask, seed: int, step_budget: int
    ) -> str | None:
        """Describe the first value in which an existing run differs from the planned one."""
        if not (run_directory / run_directories.METADATA).exists():
            return None
        metadata, task = run_directories.SavedRun(run_directory).metadata, suite_task.make_task()
        values = get_tuned_hyperparameters(
            task, self.algorithm, self.plan_training(task, step_budget).overrides
        )
        expected = {"algorithm": self.algorithm, "id": task.id, "seed": seed}
        expected["given"] = suite_task.get_settings()
        actual = {key: metadata.get(key) for key in expected} | metadata["hyperparameters"]
        expected |= json.loads(json.dumps(values))
        for key in expected | actual:
            if actual.get(key) != expected.get(key):
                return f"{key}={actual.get(key)!r}; expected {key}={expected.get(key)!r}"
        if metadata["timesteps"] > step_budget:
            return f"timesteps={metadata['timesteps']}; expected at most {step_budget}"
        return None

    def train_agent(
        self, task: SuiteTask, seed: int, step_budget: int, output_directory: Path
    ) -> tuple[Path, int]:
        system = task.make_task()
        run_directory = _get_run_directory(output_directory, task.name, seed)
        plan = self.plan_training(system, step_budget)
        if not (run_directory / run_directories.METADATA).exists():
            training.create_run(system, run_directory, self.algorithm, seed, plan.overrides)
        is_resumed = _read_timesteps(run_directory) > 0
        with count_steps() as get_step_count:
            training.finish_run(system, run_directory, _StepLimitCallback(plan))
            # A resumed run took some steps in another process, and refills its replay buffer.
            return run_directory, _read_timesteps(run_directory) if is_resumed else get_step_count()


class _StepLimitCallback(BaseCallback):
    """Cuts the last rollout short where a run was resumed from the middle of one."""

    def __init__(self, plan: TrainingPlan) -> None:
        super().__init__()
        self._plan, self._is_aligned = plan, True

    def _on_training_start(self) -> None:
        self._is_aligned = self.model.num_timesteps % self._plan.rollout_size == 0

    def _on_step(self) -> bool:
        return self._is_aligned or self.num_timesteps < self._plan.overrides["steps"]


def _get_run_directory(output_directory: Path, task_name: str, seed: int) -> Path:
    return output_directory / "runs" / task_name / f"seed-{seed}"


def _read_timesteps(run_directory: Path) -> int:
    return run_directories.SavedRun(run_directory).metadata["timesteps"]


def _get_rollout_parameter(hyperparameters: dict[str, Any]) -> str:
    """Return the name of the hyperparameter that sets each environment's steps per rollout."""
    return "train_freq" if "train_freq" in hyperparameters else "n_steps"


def _compute_rollout_size(task: System, hyperparameters: dict[str, Any]) -> int:
    row_count = hyperparameters["n_envs"]
    if hyperparameters.get("per_terminal"):
        row_count *= make_terminal_task(task.id, task.user_settings).settings.terminal_count
    name = _get_rollout_parameter(hyperparameters)
    return row_count * validate_integer(name, hyperparameters[name], 1, 10**12)
