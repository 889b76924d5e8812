"""The benchmark results of one training algorithm, and their JSON file."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from raenv.utils.caching import save_text
from raenv.utils.errors import UsageError
from raenv_baselines.benchmark import aggregates
from raenv_baselines.benchmark.aggregates import Interval
from raenv_baselines.benchmark.reference_scores import (
    SUITE_DATA_DIRECTORY,
    ReferenceTable,
    deserialize_references,
    load_bundled_references,
    serialize_references,
)
from raenv_baselines.benchmark.suite import SPLITS

# Format 1 lacks `fingerprints` and each training's `step_count`.
FORMAT = 2
RESULTS_FILE = "results.json"
BUNDLED_ENTRY_DIRECTORY = SUITE_DATA_DIRECTORY / "entries"


class TrainingResult(NamedTuple):
    """The result of one training on `task` with `seed`.

    Attributes:
        steps: the step budget.
        rewards: the mean evaluation reward, by split.
        seconds: the CPU time of the training.
        code: the fingerprint of the training function; in format 1, a digest of its source.
        raenv: the version of raenv that ran it.
        step_count: the environment steps that it took; None in format 1.
    """

    task: str
    seed: int
    steps: int
    rewards: dict[str, float]
    seconds: float
    code: str | None
    raenv: str
    step_count: int | None = None


@dataclass(repr=False)
class Entry:
    """The return value of `raenv.benchmark`. `Entry.load` reads a saved one.

    Attributes:
        name: the name of the algorithm.
        suite: the version of the suite.
        quick: whether each step budget was divided by 16.
        tasks: the names of the selected tasks.
        trainings: the planned number of trainings for each task.
        ladders: the baseline policies' rewards and the upper bound, by task and split.
        finished: the results of the finished trainings.
        fingerprints: those of the training function. There are several if training changes
            the function's own state, such as a cache.
    """

    name: str
    suite: int
    quick: bool
    tasks: list[str]
    trainings: int
    ladders: ReferenceTable
    finished: list[TrainingResult] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, source: str | os.PathLike[str]) -> Entry:
        """Read an entry.

        Args:
            source: an output directory, its `results.json`, or the name of a bundled entry.
        """
        path = _resolve_results_path(source)
        try:
            data = json.loads(path.read_bytes())
            if (version := data.pop("format")) in range(1, FORMAT + 1):
                data["ladders"] = deserialize_references(data["ladders"])
                data["finished"] = [TrainingResult(**fields) for fields in data["finished"]]
                return cls(**data)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} is not a benchmark results file: {error!r}") from None
        raise UsageError(f"{path} has format {version}; this raenv reads formats 1 to {FORMAT}.")

    def save(self, path: Path) -> None:
        """Write the entry to `path` as JSON."""
        results = sorted(self.finished, key=lambda result: (result.task, result.seed))
        data = vars(self) | {
            "ladders": serialize_references(self.ladders),
            "finished": [result._asdict() for result in results],
        }
        save_text(path, json.dumps({"format": FORMAT} | data, indent=1) + "\n")

    @property
    def missing(self) -> list[tuple[str, int]]:
        """The task and seed of each unfinished training."""
        finished = {(result.task, result.seed) for result in self.finished}
        planned = ((task, seed) for seed in range(self.trainings) for task in self.tasks)
        return [pair for pair in planned if pair not in finished]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each finished training, with its step budget, step count and scores."""
        rows = []
        for result in self.finished:
            if result.task in self.tasks and result.seed < self.trainings:
                row = {name: getattr(result, name) for name in ("task", "seed", "steps", "seconds")}
                for split, prefix in zip(SPLITS, ("", "held_out_"), strict=True):
                    reference = self.ladders[result.task][split]
                    row[f"{prefix}reward"] = result.rewards[split]
                    row[f"{prefix}score"] = reference.normalize_reward(result.rewards[split])
                row["step_count"] = np.nan if result.step_count is None else result.step_count
                rows.append(row)
        rows.sort(key=lambda row: (self.tasks.index(row["task"]), row["seed"]))
        return pd.DataFrame(rows)

    def scores(self, held_out: bool = False) -> np.ndarray:
        """Return the scores with shape (tasks, trainings); with `held_out`, of that split."""
        if self.missing:  # omitting failed trainings would bias the score upward
            raise UsageError(
                f"Entry {self.name!r} has {len(self.missing)} unfinished trainings, so no score."
            )
        column = "held_out_score" if held_out else "score"
        return self.table[column].to_numpy().reshape(len(self.tasks), self.trainings)

    def score(self, held_out: bool = False) -> Interval:
        """Return the interquartile mean of the scores; with `held_out`, of that split."""
        return aggregates.estimate_interquartile_mean(self.scores(held_out))

    def probability_of_beating(
        self, other: Entry | str | os.PathLike[str], held_out: bool = False
    ) -> Interval:
        """Return the probability that a training outscores one of `other`, on a random task.

        Args:
            other: an entry, or any `source` of `load`.
            held_out: compare the scores on the held-out settings.
        """
        other = load_comparable_entry(self, other)
        task_indices = [other.tasks.index(task) for task in self.tasks]
        return aggregates.estimate_improvement_probability(
            self.scores(held_out), other.scores(held_out)[task_indices]
        )

    def why_not_against(self, other: Entry) -> str:
        """Return the reason why `other` is not comparable with this entry, or an empty string."""
        if other.suite != self.suite:
            return f"which has suite={other.suite}; expected suite={self.suite}"
        if other.quick != self.quick:
            return f"which has quick={other.quick}; expected quick={self.quick}"
        if missing_tasks := [task for task in self.tasks if task not in other.tasks]:
            return f"which has no results for {', '.join(missing_tasks)}"
        return f"which has {len(other.missing)} unfinished trainings" if other.missing else ""

    def __repr__(self) -> str:
        if self.missing:
            return f"{self.name} has {len(self.missing)} unfinished trainings."
        return f"{self.name} scores {self.score()}, and {self.score(True)} on held-out settings."


def list_bundled_entries() -> dict[str, Path]:
    """Return the path of each bundled entry, by name."""
    return {path.stem: path for path in sorted(BUNDLED_ENTRY_DIRECTORY.glob("*.json"))}


def load_bundled_entries() -> list[Entry]:
    return [Entry.load(path) for path in list_bundled_entries().values()]


def update_bundled_entries() -> None:
    """Store the bundled reference scores in each bundled entry."""
    for path in list_bundled_entries().values():
        replace(Entry.load(path), ladders=load_bundled_references()).save(path)


def load_comparable_entry(entry: Entry, source: Entry | str | os.PathLike[str]) -> Entry:
    """Return the entry of `source`. Raise `UsageError` if it is not comparable with `entry`."""
    other = source if isinstance(source, Entry) else Entry.load(source)
    if reason := entry.why_not_against(other):
        raise UsageError(f"Entry {entry.name!r} is not comparable with {other.name!r}, {reason}.")
    return other


def _resolve_results_path(source: str | os.PathLike[str]) -> Path:
    bundled_paths, path = list_bundled_entries(), Path(source).expanduser()
    if isinstance(source, str) and source in bundled_paths:
        if path.exists():
            raise UsageError(
                f"{source!r} names both the bundled entry {bundled_paths[source]} and "
                f"{path.absolute()}. Pass one of these paths."
            )
        return bundled_paths[source]
    path = path / RESULTS_FILE if path.is_dir() else path
    if not path.is_file():
        raise UsageError(f"{path} does not exist. Bundled entries: {', '.join(bundled_paths)}.")
    return path
