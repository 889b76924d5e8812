"""Creation of the runs of `raenv train --seeds N`, which continues after an interruption."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from raenv.core.system import System
from raenv.policies.run_directories import SavedRun, save_metadata
from raenv.policies.run_groups import list_run_directories
from raenv_agents.resuming import restore_task
from raenv_agents.training import create_run

# The first run has this key in its `run.json`, until all the other runs exist.
_PENDING_SEEDS = "pending_seeds"


def create_runs(
    task: System,
    output_directory: Path,
    algorithm: str,
    seeds: Sequence[int],
    hyperparameters: Mapping[str, object],
) -> list[Path]:
    """Save an untrained run for each of `seeds`, and return their directories."""
    if len(seeds) == 1:
        create_run(task, output_directory, algorithm, seeds[0], hyperparameters)
        return [output_directory]
    directories = [output_directory / f"seed-{seed}" for seed in seeds]
    pending = {_PENDING_SEEDS: list(seeds[1:])}
    create_run(task, directories[0], algorithm, seeds[0], hyperparameters, pending)
    _create_pending_runs(task, SavedRun(directories[0]))
    return directories


def create_missing_runs(output_directory: Path) -> None:
    """Create the runs that an interrupted `create_runs` did not reach."""
    for run in map(SavedRun, list_run_directories(output_directory)[:1]):
        if _PENDING_SEEDS in run.metadata:
            _create_pending_runs(restore_task(run, {}), run)


def _create_pending_runs(task: System, first_run: SavedRun) -> None:
    metadata, output_directory = first_run.metadata, first_run.directory.parent
    existing_directories = set(list_run_directories(output_directory))
    for seed in metadata.pop(_PENDING_SEEDS):
        if (directory := output_directory / f"seed-{seed}") not in existing_directories:
            create_run(task, directory, metadata["algorithm"], seed, metadata["hyperparameters"])
    save_metadata(first_run.directory, metadata)
