"""Run directories: unfinished, corrupt, moved and resumed."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import LEO, MIMO, QUICK
from released.make_format_1 import HERE
from stable_baselines3 import DQN, PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raenv
from raenv.core.lookup import make_task
from raenv.policies import run_directories
from raenv.policies.agents import bind_agent
from raenv_agents import training
from raenv_agents.resuming import restore_task

HYPERPARAMETERS = {"steps": 512, "n_envs": 4}


def bind_run(run, env_id=LEO, **settings):
    return bind_agent(run, "run", make_task(env_id, settings), None)[0]


def test_directory_of_seed_runs_yields_one_row(tmp_path):
    output_directory, task = tmp_path / "mine", make_task(LEO, {})
    seed_directories = [output_directory / f"seed-{seed}" for seed in (9, 10)]
    for seed, run_directory in enumerate(seed_directories):
        training.create_run(task, run_directory, "ppo", seed, HYPERPARAMETERS)
    training.finish_run(task, seed_directories[0])
    with pytest.raises(raenv.UsageError, match="seed-10 has had none of its steps"):
        raenv.compare(LEO, output_directory, **QUICK)
    training.finish_run(task, seed_directories[1])
    table = raenv.compare(LEO, str(output_directory), **QUICK)
    pd.testing.assert_frame_equal(table, raenv.compare(LEO, {"mine": seed_directories}, **QUICK))


def test_unfinished_run_has_caveat(tmp_path):
    run = training.train(LEO, tmp_path, hyperparameters=HYPERPARAMETERS)
    assert bind_run(run).caveats == ()
    training.extend_runs([run_directories.SavedRun(run)], 1000)
    assert bind_run(run).caveats == ("its training stopped at 512 of 1,512 steps",)


@pytest.mark.parametrize("released", [False, True])
def test_corrupt_weights_are_rejected(released, tmp_path):
    if released:
        run = shutil.copytree(HERE / "ppo", tmp_path / "run")
    else:
        run = training.train(LEO, tmp_path, hyperparameters=HYPERPARAMETERS)
    content = (run / run_directories.WEIGHTS).read_bytes()
    (run / run_directories.WEIGHTS).write_bytes(content[:-600] + bytes(512) + content[-88:])
    with pytest.raises(raenv.UsageError, match="damaged"):
        bind_run(run)


def test_resume_tolerates_corrupt_history_but_not_corrupt_model(tmp_path):
    run = training.train(LEO, tmp_path, hyperparameters=HYPERPARAMETERS)
    (run / run_directories.HISTORY).write_text("")
    training.resume(run, 256)
    assert list(pd.read_csv(run / run_directories.HISTORY)["timesteps"]) == [640, 768]
    content = (run / run_directories.MODEL).read_bytes()
    (run / run_directories.MODEL).write_bytes(content[: len(content) // 2])
    with pytest.raises(raenv.UsageError, match="scored but not resumed"):
        training.resume(run, 256)
    assert bind_run(run).caveats == ()


@pytest.mark.parametrize(("env_id", "algorithm"), [(LEO, "ppo"), (LEO, "sac"), (MIMO, "dqn")])
def test_diverged_training_raises_and_is_not_saved(env_id, algorithm, tmp_path):
    values = (
        HYPERPARAMETERS
        | {"learning_rate": 1e30}
        | ({} if algorithm == "ppo" else {"learning_starts": 9})
    )
    with pytest.raises(raenv.UsageError, match="diverged"):
        training.train(env_id, tmp_path, algorithm=algorithm, hyperparameters=values)
    assert run_directories.SavedRun(tmp_path).metadata["timesteps"] == 0


def test_resume_does_not_increase_learning_rate(tmp_path):
    run = training.resume(training.train(LEO, tmp_path, hyperparameters=HYPERPARAMETERS), 2048)
    events = EventAccumulator(str(run / run_directories.TENSORBOARD)).Reload()
    rates = [event.value for event in events.Scalars("train/learning_rate") if event.step > 512]
    assert rates == pytest.approx([5e-3 / 50] * 15)


def test_extended_schedules_continue_from_current_values():
    model = training.create_model(
        task := make_task(MIMO, {}), "dqn", training.get_tuned_hyperparameters(task, "dqn", {}), 0
    )
    model.num_timesteps, model._total_timesteps = 100, 1000
    before = model.lr_schedule(0.9), model.exploration_schedule(0.9), model.lr_schedule(0)
    training.rescale_schedules(model, 10_000)
    after = model.lr_schedule(0.99), model.exploration_schedule(0.99), model.lr_schedule(0)
    assert after == pytest.approx(before)


def test_dqn_resume_restores_replay_buffer_size(tmp_path, monkeypatch):
    values = HYPERPARAMETERS | {"learning_starts": 100}
    run, buffer_sizes = training.train(MIMO, tmp_path, algorithm="dqn", hyperparameters=values), []
    monkeypatch.setattr(
        DQN, "train", lambda self, **_: buffer_sizes.append(4 * self.replay_buffer.size())
    )
    training.resume(run, 64)
    assert buffer_sizes == [528, 544, 560, 576]


@pytest.mark.compiled
@pytest.mark.filterwarnings("error:.*n_steps")
def test_dqn_uses_scaled_n_step_rewards_on_long_control_period(tmp_path):
    arguments = {"scenario": "tr37868-acb"}
    run = training.train(LEO, tmp_path, algorithm="dqn", hyperparameters={"steps": 64}, **arguments)
    saved_run = run_directories.SavedRun(run)
    scaled_env = training._make_training_env(
        make_task(LEO, arguments), saved_run.metadata["hyperparameters"]
    )
    assert training.load_model(saved_run, scaled_env).replay_buffer.n_steps == 4
    rewards = []
    for env in (scaled_env, raenv.make_sb3_env(LEO, scaled_env.num_envs, **arguments)):
        env.seed(0), env.reset()
        rewards.append([env.step(np.full(env.num_envs, 15))[1] for _ in range(60)])
    assert np.min(rewards[1]) < -50  # a collapse
    np.testing.assert_allclose(rewards[0], np.divide(rewards[1], 160), rtol=1e-5)
    with pytest.raises(raenv.UsageError, match="reward_scale=0 must be"):
        training.get_tuned_hyperparameters(scaled_env.task, "dqn", {"reward_scale": 0})


def test_run_stores_copy_of_trace(tmp_path, monkeypatch):
    for directory_name, count in (("first", 300), ("second", 3)):
        (tmp_path / directory_name).mkdir()
        (tmp_path / directory_name / "t.csv").write_text(
            "\n".join(map(str, ["arrival_ms", *range(count)]))
        )
    monkeypatch.chdir(tmp_path / "first")
    run = training.train(LEO, tmp_path / "run", hyperparameters=HYPERPARAMETERS, traffic="t.csv")
    run_copy = training.resume(shutil.copytree(run, tmp_path / "twin"), 256)
    assert bind_run(run, traffic="t.csv").trained_with == {}
    monkeypatch.chdir(tmp_path / "second")
    training.resume(run, 256)
    assert (run / run_directories.HISTORY).read_text() == (
        run_copy / run_directories.HISTORY
    ).read_text()
    assert bind_run(run, traffic="t.csv").trained_with == {"traffic": str(run / "trace.csv")}


def test_run_stores_trace_column_names(tmp_path):
    (path := tmp_path / "t.csv").write_text("when,hits\n0,30\n7,2")
    trace = raenv.Trace(path, time="when", unit="ms", count="hits")
    classes = {"logged": {"traffic": trace}}
    ue_class_run = training.train(
        LEO, tmp_path / "class", hyperparameters=HYPERPARAMETERS, ue_classes=classes
    )
    assert restore_task(run_directories.SavedRun(ue_class_run), {}).traffic.count_arrivals() == 32
    run = training.train(LEO, tmp_path / "run", hyperparameters=HYPERPARAMETERS, traffic=trace)
    assert bind_run(run, traffic=trace).trained_with == {}
    assert "hits" in bind_run(run, traffic=replace(trace, count=False)).trained_with["traffic"]
    path.unlink()
    assert (
        restore_task(
            run_directories.SavedRun(training.resume(run, 256)), {}
        ).traffic.count_arrivals()
        == 32
    )


def test_run_of_0_2_0_resumes_without_trace_column_names(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "released/0.2.0/trace", tmp_path / "run")
    task = restore_task(run_directories.SavedRun(training.resume(run, 256)), {})
    assert list(task.traffic.sources[0].trace_slots) == [0, 0, 0, 2, 8, 8]


def test_policy_kwargs_are_applied(tmp_path):
    keywords = {"activation_fn": torch.nn.ReLU, "net_arch": {"pi": [7], "vf": [5]}}
    run = training.train(
        LEO, tmp_path, hyperparameters=HYPERPARAMETERS | {"policy_kwargs": keywords}
    )
    model = PPO.load(run / run_directories.MODEL)
    for network in (model.policy, bind_run(run).network):
        assert (network.activation_fn, network.action_net.in_features) == (torch.nn.ReLU, 7)
    with pytest.raises(raenv.UsageError, match="cannot hold features_extractor_class"):
        training.get_tuned_hyperparameters(
            bind_run(run).task, "ppo", {"policy_kwargs": {"features_extractor_class": PPO}}
        )


def test_cli_parses_policy_kwargs_and_validates_device(cli):
    command = ("train", MIMO, "--steps", 256, "--out", "run", "--hyper", "n_envs=4", "--hyper")
    assert "device=cuda:99 cannot be used" in cli(*command, "device=cuda:99", status=2)
    cli(*command, "policy_kwargs.activation_fn=ELU")
    stored = json.loads(Path("run/run.json").read_text())["hyperparameters"]["policy_kwargs"]
    assert stored == {"activation_fn": "ELU"}


def test_training_uses_requested_device(tmp_path, monkeypatch):
    devices, load = [], PPO.load
    monkeypatch.setattr(
        PPO, "load", lambda *arguments: devices.append(arguments[2]) or load(*arguments)
    )
    training.train(LEO, tmp_path, hyperparameters=HYPERPARAMETERS | {"device": "auto"})
    assert devices == ["auto"]
