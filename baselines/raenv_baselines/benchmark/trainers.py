"""The interface between the benchmark and a training algorithm, and that of a user's function."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from raenv.envs.step_counter import count_steps
from raenv.utils.errors import UsageError
from raenv_baselines.benchmark.entries import Entry
from raenv_baselines.benchmark.identity import compute_training_fingerprint, matches_format_1_entry
from raenv_baselines.benchmark.suite import SuiteTask

type TrainFunction = Callable[[str, dict[str, Any], int, int], object]


class Trainer(Protocol):
    """A training algorithm with all its hyperparameters."""

    def compute_fingerprint(self) -> str:
        """Return a key that changes with the algorithm or a hyperparameter."""

    def is_source_of(self, stored_entry: Entry, output_directory: Path) -> bool:
        """Return whether it verifiably produced `stored_entry`, which has no fingerprint."""

    def find_checkpoint_conflict(self, entry: Entry, output_directory: Path) -> str | None:
        """Describe a checkpoint that `entry` would resume and that another trainer wrote."""

    def train_agent(
        self, task: SuiteTask, seed: int, step_budget: int, output_directory: Path
    ) -> tuple[object, int]:
        """Return the trained agent and the number of environment steps that it took."""


@dataclass(frozen=True)
class FunctionTrainer:
    """The `Trainer` for the `train` argument of `raenv.benchmark`."""

    train: TrainFunction

    def __post_init__(self) -> None:
        try:
            inspect.signature(self.train, annotation_format=Format.STRING).bind("", {}, 0, 0)
        except TypeError:
            raise UsageError(
                f"train={self.train!r} must be a function that takes (env_id, settings, seed, "
                "steps) and returns an agent."
            ) from None

    def compute_fingerprint(self) -> str:
        return compute_training_fingerprint(self.train)

    def is_source_of(self, stored_entry: Entry, output_directory: Path) -> bool:
        return matches_format_1_entry(self.train, stored_entry)

    def find_checkpoint_conflict(self, entry: Entry, output_directory: Path) -> str | None:
        return None

    def train_agent(
        self, task: SuiteTask, seed: int, step_budget: int, output_directory: Path
    ) -> tuple[object, int]:
        with count_steps() as get_step_count:
            agent = self.train(task.env_id, task.get_settings(), seed, step_budget)
            return agent, get_step_count()
