"""A run directory whose creation was interrupted can be created again."""

import pytest
from helpers import LEO

import raenv
from raenv.core.lookup import make_task
from raenv.policies import run_directories
from raenv_agents import training

HYPERPARAMETERS = {"steps": 64, "n_envs": 1}


def create_run(run_directory):
    training.create_run(make_task(LEO, {}), run_directory, "a2c", 7, HYPERPARAMETERS)


def write_files(directory, names):
    for name in names:
        (directory / name).write_text("original")


@pytest.mark.parametrize(
    "names",
    [
        [".lock"],
        [".lock", ".4242-model.zip"],
        [".lock", "trace.csv.gz", "model.zip", "policy.safetensors", ".4242-run.json"],
    ],
)
def test_files_left_by_sigkill_do_not_block_creation(names, tmp_path):
    write_files(tmp_path, names)
    create_run(tmp_path)
    assert run_directories.SavedRun(tmp_path).metadata["seed"] == 7


def test_exception_does_not_block_creation_after_lock_file_is_removed(tmp_path, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run_directories, "save_metadata", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            create_run(tmp_path)
    (tmp_path / ".lock").unlink(missing_ok=True)  # as filelock does on Windows
    create_run(tmp_path)
    assert run_directories.SavedRun(tmp_path).remaining_steps == 64


@pytest.mark.parametrize(
    "names", [["model.zip"], [".lock", "run.json"], [".lock", "model.zip", "history.csv"]]
)
def test_existing_model_or_run_is_not_overwritten(names, tmp_path):
    write_files(tmp_path, names)
    with pytest.raises(raenv.UsageError, match=tmp_path.name):
        create_run(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        names, "original"
    )
