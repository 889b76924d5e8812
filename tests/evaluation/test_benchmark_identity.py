"""The benchmark reports only the results of the given training, within its step budget."""

import functools
import inspect
import json
import shutil
import sys
import threading
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import ConvertCallback

import raenv
from raenv.policies.run_directories import SavedRun
from raenv.utils.caching import compute_digest
from raenv_agents import training
from raenv_baselines.benchmark import runner
from raenv_baselines.benchmark.algorithms import AlgorithmTrainer, benchmark_algorithm
from raenv_baselines.benchmark.entries import Entry, list_bundled_entries
from raenv_baselines.benchmark.identity import compute_training_fingerprint
from raenv_baselines.benchmark.suite import QUICK_DIVISOR, SUITE, SuiteTask

TASK, STEP_BUDGET = "LeoRachUe-v0", 32
OPTIONS = {"tasks": TASK, "quick": True, "n_jobs": 1}
SMALL_ROLLOUT = {"n_envs": 2, "n_steps": 4}
RUN_DIRECTORY = Path("out", "runs", TASK, "seed-0")
CONSTANT_REWARD = 0.25


@pytest.fixture(autouse=True)
def use_small_suite(monkeypatch, tmp_path):
    """Shrink the budget, skip the report, and take an agent's `reward` attribute as its reward."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(SUITE, TASK, SuiteTask(TASK, STEP_BUDGET * QUICK_DIVISOR, {}))
    monkeypatch.setattr(SuiteTask, "evaluate_agent", lambda _, agent, __: get_agent_reward(agent))
    monkeypatch.setattr(runner, "write_report", lambda *_: None)


def get_agent_reward(agent):
    return getattr(agent, "reward", 0.0)


def make_agent(reward):
    agent = functools.partial(len)
    agent.reward = reward
    return agent


def train_with_argument(env_id, settings, seed, steps, reward):
    return make_agent(float(str(reward)))


def train_with_global(env_id, settings, seed, steps):
    return make_agent(CONSTANT_REWARD)


def train_self_contained(env_id, settings, seed, steps):
    return functools.partial(len)


def get_rewards(entry):
    return list(entry.table["reward"])


def make_partial(reward):
    return functools.partial(train_with_argument, reward=reward)


def make_closure(reward):
    lock = threading.Lock()  # cannot be pickled

    def train(env_id, settings, seed, steps):
        with lock:
            return make_agent(float(str(reward)))

    return train


def make_edited_function(reward):
    namespace = {"make_agent": make_agent, "__name__": "__main__"}
    exec(f"def train(*_): return make_agent({reward})", namespace)
    return namespace["train"]


@pytest.mark.parametrize("make_train", [make_partial, make_closure, make_edited_function])
@pytest.mark.parametrize("value_type", [float, Path])
def test_different_function_gets_separate_score_and_directory(make_train, value_type):
    first, second = make_train(value_type("0.1")), make_train(value_type("0.5"))
    assert get_rewards(raenv.benchmark(first, **OPTIONS)) == [0.1]
    assert get_rewards(raenv.benchmark(second, trainings=2, **OPTIONS)) == [0.5, 0.5]
    assert get_rewards(raenv.benchmark(first, **OPTIONS)) == [0.1]
    stored_entries = map(Entry.load, sorted(Path("results").iterdir()))
    assert list(map(get_rewards, stored_entries)) == [[0.1], [0.5, 0.5]]


def test_explicit_directory_rejects_edited_global_and_keeps_results(monkeypatch):
    raenv.benchmark(train_with_global, "out", **OPTIONS)
    stored_bytes = Path("out/results.json").read_bytes()
    monkeypatch.setattr(sys.modules[__name__], "CONSTANT_REWARD", 0.5)
    with pytest.raises(raenv.UsageError, match="different code or arguments"):
        raenv.benchmark(train_with_global, "out", **OPTIONS)
    assert Path("out/results.json").read_bytes() == stored_bytes


def test_corrected_function_reuses_directory_without_results():
    with pytest.raises(raenv.UsageError, match="1 of 1 trainings failed"):
        raenv.benchmark(make_partial("typo"), "out", **OPTIONS)
    assert get_rewards(raenv.benchmark(make_partial(0.5), "out", **OPTIONS)) == [0.5]


def test_fingerprint_ignores_library_state():
    def train(env_id, settings, seed, steps):
        model = A2C("MlpPolicy", raenv.make_sb3_env(env_id, **settings))
        raenv.compare(env_id, model.learn(steps))
        return model

    expected = compute_training_fingerprint(train)
    gym.make(TASK, arrivals=17).reset()
    assert compute_training_fingerprint(train) == expected


def convert_to_format_1(code):
    path = Path("out/results.json")
    data = json.loads(path.read_text()) | {"format": 1}
    del data["fingerprints"]
    for result in data["finished"]:
        del result["step_count"]
        result["code"] = code
    path.write_text(json.dumps(data))


def test_format_1_resumes_with_identical_self_contained_source():
    raenv.benchmark(train_self_contained, "out", **OPTIONS)
    convert_to_format_1(compute_digest(inspect.getsource(train_self_contained)))
    entry = raenv.benchmark(train_self_contained, "out", trainings=2, **OPTIONS)
    assert [result.step_count for result in entry.finished] == [None, 0]


@pytest.mark.parametrize(
    ("train", "stored_function"),
    [
        (train_self_contained, train_with_global),
        (train_with_global, train_with_global),
        (make_partial(0.1), train_with_argument),
    ],
)
def test_unverifiable_format_1_results_are_not_reused(train, stored_function):
    raenv.benchmark(train, "out", **OPTIONS)
    convert_to_format_1(compute_digest(inspect.getsource(stored_function)))
    with pytest.raises(raenv.UsageError, match="format 1 results"):
        raenv.benchmark(train, "out", **OPTIONS)
    assert len(Entry.load("out").finished) == 1


def test_function_steps_are_counted_and_limited():
    def train(env_id, settings, seed, steps):
        env = gym.make_vec(env_id, 2, **settings)
        env.reset(seed=seed)
        for _ in range(steps // 2 - 1 + seed):
            env.step(env.action_space.sample())
        return make_agent(0)

    with pytest.raises(raenv.UsageError, match=r"1 of 3 .*seed 2.* took 34 .* steps=32"):
        raenv.benchmark(train, "out", trainings=3, **OPTIONS)
    assert list(Entry.load("out").table["step_count"]) == [30, 32]


@pytest.mark.parametrize(
    ("algorithm", "task_name", "overrides", "rollout_size", "steps"),
    [
        ("ppo", "SharedChannel-v0", {"n_steps": 512}, 262_144, 262_144),
        ("ppo", "SharedChannel-v0", {"n_steps": 100}, 102_400, 204_800),
        ("dqn", TASK, {"n_envs": 3, "train_freq": 5}, 15, 262_140),
    ],
)
def test_plan_fits_rollouts_into_budget(algorithm, task_name, overrides, rollout_size, steps):
    plan = AlgorithmTrainer(algorithm, overrides).plan_training(SUITE[task_name].make_task(), 2**18)
    assert (plan.rollout_size, plan.overrides["steps"]) == (rollout_size, steps)


def run_a2c(**hyperparameters):
    return benchmark_algorithm("a2c", SMALL_ROLLOUT | hyperparameters, Path("out"), **OPTIONS)[0]


def test_rollout_above_budget_is_rejected_before_training():
    with pytest.raises(raenv.UsageError, match="takes 34 steps; the budget is 32"):
        run_a2c(n_steps=17)
    assert not Path("out").exists()


@pytest.mark.slow
def test_algorithm_stays_within_budget_and_rejects_stale_runs():
    assert list(run_a2c(n_steps=5).table["step_count"]) == [30]
    assert SavedRun(RUN_DIRECTORY).metadata["timesteps"] == 30
    Path("out/results.json").unlink()
    with pytest.raises(raenv.UsageError, match="n_steps=5; expected n_steps=3"):
        run_a2c(n_steps=3)
    assert list(run_a2c(n_steps=5).table["step_count"]) == [30]
    convert_to_format_1("source digest")
    shutil.rmtree("out/runs")
    with pytest.raises(raenv.UsageError, match="format 1 results"):
        run_a2c(n_steps=5)


@pytest.mark.slow
def test_run_resumed_in_mid_rollout_stops_at_budget():
    task = SUITE[TASK].make_task()
    training.create_run(task, RUN_DIRECTORY, "a2c", 0, SMALL_ROLLOUT | {"steps": STEP_BUDGET})
    stop_early = ConvertCallback(lambda variables, _: variables["self"].num_timesteps < 10)
    training.finish_run(task, RUN_DIRECTORY, stop_early)
    Path("out/.lock").touch()
    assert SavedRun(RUN_DIRECTORY).metadata["timesteps"] == 10
    assert list(run_a2c().table["step_count"]) == [STEP_BUDGET]


@pytest.mark.slow
def test_benchmark_resumes_after_sigkill_during_run_creation():
    RUN_DIRECTORY.mkdir(parents=True)
    for path in (Path("out/.lock"), RUN_DIRECTORY / ".lock", RUN_DIRECTORY / "model.zip"):
        path.touch()
    assert list(run_a2c().table["step_count"]) == [STEP_BUDGET]


def test_name_of_bundled_entry_and_directory_is_ambiguous(tmp_path):
    raenv.benchmark(make_partial(0.1), "ppo", **OPTIONS)
    with pytest.raises(raenv.UsageError) as error:
        Entry.load("ppo")
    assert str(tmp_path / "ppo") in str(error.value)
    assert str(list_bundled_entries()["ppo"]) in str(error.value)
    assert get_rewards(Entry.load("./ppo")) == [0.1]
    # The default comparison with the bundled entries does not go through their names.
    assert get_rewards(raenv.benchmark(make_partial(0.2), tasks=TASK, n_jobs=1)) == [0.2] * 3
