import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import IDS, LEO, MIMO, QUICK, get_agent_scores, make_covered_settings
from PIL import Image
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import raenv
from raenv_agents import training

HYPERPARAMETERS = {"steps": 512, "n_envs": 4}


def test_list_prints_ids_agents_scenarios_and_settings(cli):
    output = cli("list")
    assert all(name in output for name in (*IDS, *raenv.AGENTS, *raenv.SCENARIOS))
    assert "contention_timer_ms" in cli("list", LEO)


def test_compare_output_files_match_python_api(cli):
    Path("my.toml").write_text("backoff_ms = 9\nmax_attempts = 3\n[sweep]\nsnr_db = [-10]")
    output = cli(
        *("compare", LEO, "--agents", "p-star, random", "--config", "my.toml"),
        *("--set", "backoff_ms=5", "--sweep", "arrivals=10,20", "--seeds", "2", "--slots", "50"),
        *("--csv", "out/a.csv", "--json", "a.json", "--plot", "a.png", "--baseline", "p-star"),
    )
    options = {"arrivals": 20, "backoff_ms": 5, "max_attempts": 3, "seeds": 2, "slots": 50}
    expected = pytest.approx(get_agent_scores(LEO, "random", **options)["delay_ms"])
    assert pd.read_csv("out/a.csv")["delay_ms"].iloc[-1] == expected
    assert json.loads(Path("a.json").read_text())[-1]["delay_ms"] == expected
    assert Image.open("a.png").width > 500
    assert "pusch_utilization" in output


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compare Leo", "Did you mean 'LeoRach-v0'"),
        (f"compare {LEO} --set arrivals", "NAME=VALUE"),
        (f"compare {LEO} --set arrivals=many", "arrivals='many'"),
        (f"compare {LEO} --set seeds=3", "Unknown setting 'seeds'"),
        (f"compare {LEO} --slots x", "--slots"),
        (f"compare {LEO} --config none.toml", "none.toml"),
        (f"compare {LEO} --metrics delay", "Did you mean 'delay_ms'"),
        (f"compare {LEO} --plot a.xyz", ".png"),
        (f"train {LEO} --algo dqn", "action_levels"),
        (f"train {MIMO} --algo sac", "continuous"),
        (f"train {LEO} --hyper gama=0.5", "Did you mean 'gamma'"),
        (f"train {LEO} --hyper learning_rate=fast", "cannot use"),
        (f"train {LEO} --seed -1", "seed=-1"),
        ("train --resume nowhere", "not a run directory"),
        ("train", "environment id"),
        ("reproduce leo --only fig99", "Did you mean 'fig9'"),
        ("compar", "compare"),
    ],
)
def test_usage_error_prints_one_line_and_writes_nothing(cli, command, message):
    output = cli(*command.split(), status=2)
    assert message in output
    # The notice of a first compile depends on the order of the tests.
    assert output.count("\n") - output.count("on first use only...\n") == 1
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_train_learns_saves_and_resumes(cli, python, request):
    output = cli("train", LEO, "--steps", 250_000, "--out", "run", "--csv", "table.csv")
    delay = pd.read_csv("table.csv").set_index("agent")["delay_ms"]
    assert "the best simple baseline" in output
    assert delay["ppo"] < delay["p-star"]
    tags = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert {"network/delay_ms", "reference/delay_ms", "rollout/ep_rew_mean"} <= set(tags)

    script = f"""if True:
        import pickle, torch, gymnasium as gym, raenv
        env = gym.make("{LEO}")
        pickle.load = pickle.loads = torch.load = None
        print(raenv.make_agent("run", env).predict(env.reset(seed=0)[0])[0].tolist())"""
    observation = gym.make(LEO).reset(seed=0)[0]
    action = PPO.load("run/model.zip").predict(observation, deterministic=True)[0]
    assert json.loads(python("-c", script).stdout) == action.tolist()

    assert "never overwritten" in cli("train", LEO, "--out", "run", status=2)
    assert "--steps" in cli("train", "--resume", "run", status=2)
    initial_steps = json.loads(Path("run/run.json").read_text())["timesteps"]
    request.getfixturevalue("short_evaluation")
    cli("train", "--resume", "run", "--steps", 4096)
    assert json.loads(Path("run/run.json").read_text())["timesteps"] == initial_steps + 4096
    assert list(pd.read_csv("run/history.csv")["timesteps"]) == list(
        range(2048, initial_steps + 4097, 2048)
    )


@pytest.mark.slow
def test_ppo_learns_to_resolve_overload(tmp_path):
    run = training.train(MIMO, tmp_path, hyperparameters={"steps": 1_500_000}, inactive_ues=30_000)
    learned, sucre = raenv.compare(MIMO, [run, "sucre"], inactive_ues=30_000, seeds=2)["throughput"]
    assert learned > 2 * sucre


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "algorithm"), [(LEO, "a2c"), (LEO, "sac"), (LEO, "td3"), (MIMO, "dqn")]
)
def test_other_algorithms_train_reload_and_resume(env_id, algorithm, tmp_path):
    hyperparameters = HYPERPARAMETERS | ({} if algorithm == "a2c" else {"learning_starts": 100})
    run = training.train(env_id, tmp_path, algorithm=algorithm, hyperparameters=hyperparameters)
    training.resume(run, 128)
    model = training.get_algorithm_class(algorithm).load(run / "model.zip")
    assert model.num_timesteps == 640
    assert raenv.compare(env_id, [run, model], **QUICK)["reward"].nunique() == 1


@pytest.mark.parametrize("n_envs", [1, 16, 64])
def test_dqn_update_rate_is_independent_of_env_count(n_envs):
    values = training.get_tuned_hyperparameters(
        gym.make(MIMO).unwrapped.task, "dqn", {"n_envs": n_envs}
    )
    assert values["train_freq"] * n_envs / values["gradient_steps"] == values["samples_per_update"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_resumable_run(stop, tmp_path):
    command = [sys.executable, "-m", "raenv", "train", LEO, "--steps", "99999999", "--out", "run"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (tmp_path / "run" / "tensorboard").exists():
            time.sleep(0.1)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + stop
    assert json.loads((tmp_path / "run" / "run.json").read_text())["timesteps"] > 0
    assert np.isfinite(
        get_agent_scores(LEO, training.resume(tmp_path / "run", 64), **QUICK)["reward"]
    )


@pytest.mark.slow
def test_sigterm_saves_the_run_of_each_worker(tmp_path):
    command = [sys.executable, "-m", "raenv", "train", LEO, "--steps", "99999999", "--out", "run"]
    command += ["--seeds", "2", "--jobs", "2"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and len(list(tmp_path.glob("run/*/tensorboard"))) < 2:
            time.sleep(0.1)
        process.terminate()
        assert "Traceback" not in process.communicate()[1]  # the workers hold the pipe too
    assert process.returncode == 128 + signal.SIGTERM
    steps = [json.loads(path.read_text())["timesteps"] for path in tmp_path.glob("run/*/run.json")]
    assert min(steps) > 0


@pytest.mark.slow
def test_run_reports_missing_hooks_and_invalid_metadata(tmp_path):
    hooks = {
        "reward_fn": lambda outcomes: outcomes.admitted,
        "features": {"busy": lambda observation: observation.load},
    }
    run = training.train(LEO, tmp_path, hyperparameters=HYPERPARAMETERS, **hooks)
    for missing in hooks:
        with pytest.raises(raenv.UsageError, match=f"trained with {missing}="):
            raenv.compare(
                LEO, run, **{name: hook for name, hook in hooks.items() if name != missing}
            )
    assert get_agent_scores(LEO, training.resume(run, 64, **hooks), **hooks, **QUICK)["reward"] > 0
    description = json.loads((run / "run.json").read_text())
    for text, message in ((json.dumps(description | {"format": 99}), "newer"), ("{", "damaged")):
        (run / "run.json").write_text(text)
        with pytest.raises(raenv.UsageError, match=message):
            raenv.compare(LEO, run, **hooks)


@pytest.mark.parametrize("env_id", IDS)
def test_watch_renders_gif_and_text_frames(cli, env_id):
    cli("watch", env_id, "--frames", 4, "--every", 3, "--out", "run.gif")
    assert Image.open("run.gif").n_frames == 4
    options = [f"--set={name}={value}" for name, value in make_covered_settings(env_id).items()]
    assert "slot 2 " in cli("watch", env_id, "--agent", "random", "--frames", 2, *options)


def test_record_video_wrapper_writes_mp4(tmp_path):
    env = gym.make(LEO, render_mode="rgb_array", episode_slots=3)
    env = gym.wrappers.RecordVideo(env, str(tmp_path / "videos"), disable_logger=True)
    env.reset(seed=0)
    for _ in range(3):
        env.step(env.action_space.sample())
    env.close()
    assert next((tmp_path / "videos").glob("*.mp4")).stat().st_size > 1000
