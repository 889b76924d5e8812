"""`raenv train --seeds N` that is killed while it creates its runs still trains every seed."""

import pytest
from helpers import LEO

from raenv.cli import training as train_command
from raenv.policies import run_directories
from raenv.policies.run_groups import list_run_directories

HYPERPARAMETERS = {"steps": 64, "n_envs": 1}


@pytest.fixture(autouse=True)
def skip_training(monkeypatch):
    """Make the commands return the directories that they would train."""
    monkeypatch.setattr(train_command, "_train_and_compare", lambda *arguments: arguments[2])


def start_training(output_directory):
    return train_command.start_training(
        LEO, {"arrivals": 30}, "a2c", HYPERPARAMETERS, range(3, 6), output_directory, {}
    )


def start_and_interrupt(output_directory, run_name):
    save_metadata = run_directories.save_metadata

    def save_or_interrupt(directory, metadata):
        if directory.name == run_name:
            raise KeyboardInterrupt
        save_metadata(directory, metadata)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_directories, "save_metadata", save_or_interrupt)
        start_training(output_directory)


def read_runs(directories):
    files = (run_directories.METADATA, run_directories.WEIGHTS)
    return {path.name: [(path / file).read_bytes() for file in files] for path in directories}


@pytest.mark.parametrize("run_name", ["seed-4", "seed-5"])
def test_resume_creates_the_missing_seeds(run_name, tmp_path):
    start_and_interrupt(tmp_path / "killed", run_name)
    assert len(list_run_directories(tmp_path / "killed")) < 3
    directories = train_command.resume_training(tmp_path / "killed", None, None, {})
    assert read_runs(directories) == read_runs(start_training(tmp_path / "complete"))


def test_directory_without_a_complete_run_can_be_used_again(tmp_path):
    start_and_interrupt(tmp_path, "seed-3")
    assert list(read_runs(start_training(tmp_path))) == ["seed-3", "seed-4", "seed-5"]
