"""Runs of 0.3.0 whose settings are rejected today are migrated when they resume."""

import json
import shutil
import warnings

import pytest
from released.make_0_3_0_rejected import DIRECTORY, RUNS

import raenv
from raenv.policies.run_directories import SavedRun
from raenv_agents import training
from raenv_agents.resuming import restore_task

# The warning of each run, and the stored settings that change.
MIGRATIONS = {
    "burst-after-pass": (r"pass_ms=500.0 lost .* with pass_ms=1000,", {"pass_ms": 1000}),
    "trace-after-pass": (r"pass_ms=500.0 lost .* with pass_ms=1000,", {"pass_ms": 1000}),
    "node-range": (r"nodes=\(2, 3\) lost .* with device=False", {}),
    "default-node-range": (r"nodes=\(4, 16\) lost .* with device=False", {}),
}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_rejected_run_scores_and_resumes(name, tmp_path):
    message, changes = MIGRATIONS[name]
    run = shutil.copytree(DIRECTORY / name, tmp_path / name)
    files, before = read_files(run), SavedRun(run).metadata
    with pytest.warns(UserWarning, match=message):
        task = restore_task(SavedRun(run), {})
    expected = before["settings"] | changes | {"traffic": None}
    assert expected.items() <= (task.settings.serialize_values() | {"traffic": None}).items()
    assert len(raenv.records(task.id, run, seeds=1, **task.user_settings)) == (
        40 if changes else 12
    )
    assert read_files(run) == files

    with pytest.warns(UserWarning, match=message):
        training.resume(run, 1)
    after = json.loads((run / "run.json").read_text())
    assert after["timesteps"] > before["timesteps"]
    assert after["settings"] == before["settings"] | changes
    assert read_files(run).get("trace.csv") == files.get("trace.csv")
    with warnings.catch_warnings(action="error"):  # the migration was saved
        resumed_task = restore_task(SavedRun(run), {})
    assert resumed_task.settings.serialize_values() == task.settings.serialize_values()
    trained_with = SavedRun(run).policy(task).trained_with
    assert trained_with == ({"pass_ms": "500 and 1000"} if changes else {})


def test_pass_that_the_caller_shortens_is_not_migrated():
    with pytest.raises(raenv.UsageError, match="pass ends after 600 ms"):
        restore_task(SavedRun(DIRECTORY / "burst-after-pass"), {"pass_ms": 600})


def test_unfinished_run_saves_its_migration(tmp_path):
    run = SavedRun(shutil.copytree(DIRECTORY / "node-range", tmp_path / "run"))
    run.metadata["hyperparameters"]["steps"] = run.metadata["timesteps"] + 1
    with pytest.warns(UserWarning, match="device=False"):
        restore_task(run, {})
    training.extend_runs([run], steps=None)
    assert SavedRun(run.directory).load_traffic().device is False
