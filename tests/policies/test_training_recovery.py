"""Training and resuming without the stored device, with locked files, and under torch defaults."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from helpers import CHANNEL
from test_torch_defaults import assert_same_result, user_defaults  # noqa: F401

import raenv
from raenv.utils.caching import load_arrays
from raenv_agents import training

HYPERPARAMETERS = {"steps": 8, "n_envs": 1, "n_steps": 4, "n_epochs": 1}


@pytest.fixture(autouse=True)
def skip_reference_evaluation(monkeypatch):
    """Replace the comparisons before and after a training, which take most of its time."""
    monkeypatch.setattr(
        training, "evaluate_policies", lambda *_, **__: pd.DataFrame({"reward": [0.0]})
    )


def train_run(run_directory):
    return training.train(CHANNEL, run_directory, hyperparameters=HYPERPARAMETERS, nodes=1)


def read_description(run_directory):
    return json.loads((run_directory / "run.json").read_text())


def read_timesteps(path):
    return pd.read_csv(path)["timesteps"].tolist()


@pytest.fixture
def gpu_run(tmp_path):
    """Return a finished run whose stored device does not exist on any machine."""
    description = read_description(run_directory := train_run(tmp_path / "run"))
    description["hyperparameters"]["device"] = "cuda:99"
    (run_directory / "run.json").write_text(json.dumps(description))
    return run_directory


def test_resume_without_stored_device_modifies_nothing(gpu_run):
    expected = read_description(gpu_run)
    with pytest.raises(raenv.UsageError, match=r"device=cuda:99 cannot be used.*device=cpu"):
        training.resume(gpu_run, 4)
    assert read_description(gpu_run) == expected


def test_resume_accepts_another_device(gpu_run):
    description = read_description(training.resume(gpu_run, 4, device="cpu"))
    assert (description["timesteps"], description["hyperparameters"]["device"]) == (12, "cpu")


def test_command_line_resume_accepts_only_a_device(gpu_run, cli, monkeypatch):
    def finish_without_comparison(task, algorithm, run_directories, workers):
        sys.exit(training.finish_run(task, *run_directories))

    monkeypatch.setattr("raenv.cli.training._train_and_compare", finish_without_comparison)
    command = "train", "--resume", gpu_run, "--steps", 4
    assert "only --steps and --hyper device" in cli(*command, "--hyper", "gamma=0.5", status=2)
    assert "device=cuda:99 cannot be used" in cli(*command, status=2)
    cli(*command, "--hyper", "device=cpu")
    assert read_description(gpu_run)["timesteps"] == 12


def lock_file(name, failure_count):
    """Return a patch under which the first `failure_count` replacements of a file fail."""
    replace, failures = os.replace, iter(range(failure_count))

    def replace_unless_locked(source, destination):
        if Path(destination).name == name and next(failures, None) is not None:
            raise PermissionError(13, "Access is denied", str(destination))
        replace(source, destination)

    return mock.patch("os.replace", replace_unless_locked)


@pytest.mark.parametrize("name", ["history.csv", "model.zip", "policy.safetensors"])
def test_locked_file_is_written_at_next_checkpoint(name, tmp_path, monkeypatch):
    train_run(tmp_path)
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", -1)
    with lock_file(name, 2):
        training.resume(tmp_path, 8)
    assert read_description(tmp_path)["timesteps"] == 16
    assert read_timesteps(tmp_path / "history.csv") == [4, 8, 12, 16]
    assert not (tmp_path / "history.pending.csv").exists()


def test_history_locked_until_end_loses_no_rows(tmp_path):
    train_run(tmp_path)
    with lock_file("history.csv", 99):
        training.resume(tmp_path, 4)
    assert read_timesteps(tmp_path / "history.pending.csv") == [4, 8, 12]
    training.resume(tmp_path, 4)
    assert read_timesteps(tmp_path / "history.csv") == [4, 8, 12, 16]


@pytest.mark.slow
def test_training_ignores_torch_defaults(user_defaults, tmp_path_factory):  # noqa: F811
    def train_weights():
        run_directory = training.resume(train_run(tmp_path_factory.mktemp("run")), 4)
        return load_arrays(run_directory / "policy.safetensors")

    assert_same_result(train_weights, user_defaults)
