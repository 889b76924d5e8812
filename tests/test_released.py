"""Runs, models and results saved by earlier releases can be evaluated and resumed."""

import json
import shutil

import pandas as pd
import pytest
from released import make_0_2_0 as v2
from released import make_0_3_0 as v3
from released.make_format_1 import HERE, RUNS, SCORING
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import raenv
from raenv.policies.run_directories import SavedRun
from raenv_agents import training
from raenv_baselines.benchmark.entries import Entry

parametrize_runs = pytest.mark.parametrize("name", RUNS)


@pytest.mark.compiled
@parametrize_runs
def test_format_1_run_reproduces_stored_scores(name):
    env_id, algorithm, _, settings, hooks = RUNS[name]
    stored = json.loads((HERE / name / "run.json").read_text())["settings"]
    overrides = settings | hooks
    if "controls" in settings:
        overrides |= {key: stored[key] for key in ("delay_scale_ms", "deadline_ms")}
    model = training.get_algorithm_class(algorithm).load(HERE / name / "model.zip")
    table = raenv.compare(env_id, [HERE / name, model], **overrides, **SCORING)
    for metric, score in json.loads((HERE / "scores.json").read_text())[name].items():
        assert list(table[metric]) == pytest.approx([score, score], abs=0.003)


@pytest.mark.compiled
@parametrize_runs
def test_format_1_run_resumes_with_settings_and_history(name, tmp_path):
    run = shutil.copytree(HERE / name, tmp_path / name)
    # PPO finishes its rollouts, and the longest here has 512 steps.
    training.resume(run, 512, **RUNS[name][-1])
    before, after = (
        json.loads((directory / "run.json").read_text()) for directory in (HERE / name, run)
    )
    assert after["timesteps"] == before["timesteps"] + 512
    assert before["settings"].items() <= after["settings"].items()
    task = training.restore_task(SavedRun(run), RUNS[name][-1])
    assert before["settings"].items() <= task.settings.serialize_values().items()
    original_lines, resumed_lines = (
        (directory / "history.csv").read_text().splitlines() for directory in (HERE / name, run)
    )
    assert [line.split(",")[0] for line in resumed_lines[: len(original_lines)]] == [
        line.split(",")[0] for line in original_lines
    ]


def assert_scores(name, env_id, agent, **settings):
    stored = json.loads((v2.HERE / "scores.json").read_text())[name]
    assert v2.scores_of(env_id, agent, **settings) == pytest.approx(stored, abs=0.003)


@pytest.mark.compiled
@pytest.mark.parametrize("name", v2.RUNS)
def test_run_of_0_2_0_scores_and_resumes(name, tmp_path):
    env_id, algorithm, _, settings = v2.RUNS[name]
    settings = {key: value for key, value in settings.items() if key != "snr_db"}  # unused
    assert_scores(name, env_id, v2.HERE / name, **settings)
    model = training.get_algorithm_class(algorithm).load(v2.HERE / name / "model.zip")
    assert_scores(name, env_id, model, **settings)
    run = training.resume(shutil.copytree(v2.HERE / name, tmp_path / name), 64)
    before, after = (
        json.loads((directory / "run.json").read_text()) for directory in (v2.HERE / name, run)
    )
    assert after["timesteps"] >= before["timesteps"] + 64
    assert before["settings"].items() <= after["settings"].items()
    if name == "four-pools":  # its action keeps the meaning that it was trained with
        throughputs = pd.read_csv(run / "history.csv")["throughput"]
        assert throughputs.iloc[-1] == pytest.approx(throughputs.iloc[-2], abs=0.05)
        assert "centres_partition" not in after


def test_model_of_0_2_0_is_evaluated_with_stored_wrappers():
    assert_scores("stacked", "LeoRach-v0", PPO.load(v2.HERE / "stacked.zip"), arrivals=30)
    model = PPO.load(v2.HERE / "stacked.zip", env=v2.stacked())
    assert_scores("stacked", "LeoRach-v0", model, arrivals=30)
    assert model.learn(128, reset_num_timesteps=False).num_timesteps == 1024 + 128


def test_model_of_0_2_0_requires_normalization_statistics():
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        v2.scores_of("LeoRach-v0", PPO.load(v2.HERE / "normalized.zip"), arrivals=30)
    env = VecNormalize.load(v2.HERE / "normalized.pkl", v2.unscaled())
    model = PPO.load(v2.HERE / "normalized.zip", env=env)
    assert_scores("normalized", "LeoRach-v0", model, arrivals=30)
    assert model.learn(128, reset_num_timesteps=False).num_timesteps == 1024 + 128


@pytest.mark.compiled
@pytest.mark.parametrize("name", v3.RUNS)
def test_run_of_0_3_0_scores_loads_and_resumes(name, tmp_path):
    env_id, _, settings = v3.RUNS[name]
    run_directory = v3.DIRECTORY / name
    expected = json.loads((v3.DIRECTORY / "scores.json").read_text())[name]
    for agent in (run_directory, PPO.load(run_directory / "model.zip")):
        assert v3.compute_scores(env_id, agent, **settings) == pytest.approx(expected, abs=0.003)
    resumed = training.resume(shutil.copytree(run_directory, tmp_path / name), 64)
    before, after = (
        json.loads((directory / "run.json").read_text()) for directory in (run_directory, resumed)
    )
    assert after["timesteps"] >= before["timesteps"] + 64
    assert before["settings"].items() <= after["settings"].items()


def test_benchmark_results_of_0_3_0_load_completely():
    directory = v3.DIRECTORY / "benchmark"
    stored = json.loads((directory / "results.json").read_text())
    entry = Entry.load(directory)
    assert entry.score().value == pytest.approx(0.289, abs=5e-4)
    assert entry.score(held_out=True).value == pytest.approx(0.264, abs=5e-4)
    for column in ("task", "seed", "seconds"):
        assert list(entry.table[column]) == [result[column] for result in stored["finished"]]


@pytest.mark.slow
def test_benchmark_of_0_3_0_resumes_from_its_run_directories(cli, tmp_path):
    directory = shutil.copytree(v3.DIRECTORY / "benchmark", tmp_path / "benchmark")
    stored = json.loads((directory / "results.json").read_text())
    del stored["finished"][1]
    (directory / "results.json").write_text(json.dumps(stored))
    cli("benchmark", *v3.BENCHMARK_ARGUMENTS, "--out", directory, "--jobs", 1)
    assert Entry.load(directory).score().value == pytest.approx(0.289, abs=0.003)
