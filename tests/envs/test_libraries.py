"""Compatibility of each adapter with other libraries and with Python features."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import LEO, LEO_UE, MIMO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import raenv

EXAMPLES = Path(__file__).parents[2] / "examples"
SB3_ADAPTERS = {
    "turns": lambda **settings: raenv.make_sb3_env(MIMO, 3, 0, **settings),
    "terminals": lambda **settings: raenv.make_sb3_env(MIMO, 3, 0, per_terminal=True, **settings),
    "dummy": lambda **settings: make_vec_env(MIMO, 3, 0, env_kwargs=settings),
}


def make_constant_model(env, retransmits):
    """Return a model whose UEs always retransmit if `retransmits`, and otherwise never."""
    model = PPO("MlpPolicy", env, n_steps=16, batch_size=16 * env.num_envs, n_epochs=1, seed=0)
    model.policy.action_net.bias.data[int(retransmits)] = 100
    return model


@pytest.mark.parametrize("view", SB3_ADAPTERS)
def test_sb3_scores_rank_good_policy_above_bad_policy(view):
    scores = []
    for retransmits in (True, False):
        env, eval_env = (SB3_ADAPTERS[view](inactive_ues=1000, episode_slots=8) for _ in range(2))
        model, callback = (
            make_constant_model(env, retransmits),
            EvalCallback(eval_env, eval_freq=16, verbose=0),
        )
        evaluated = evaluate_policy(model, eval_env)[0]
        model.learn(64 * env.num_envs, callback)
        logged = np.mean([episode["r"] for episode in model.ep_info_buffer])
        scores.append([evaluated, callback.best_mean_reward, logged])
    good, bad = np.array(scores)
    assert (good > bad + 0.1).all()


@pytest.mark.parametrize("credit", ["difference", "team", "individual", "contention"])
def test_every_terminal_reports_environment_return(credit):
    env = SB3_ADAPTERS["terminals"](episode_slots=10, credit=credit)
    env.reset()
    for _ in range(20):
        infos = env.step(np.ones(env.num_envs, int))[3]
    returns = [info["episode"]["r"] for info in infos]
    assert returns == pytest.approx([10 * info["metrics"]["reward"] for info in infos])
    assert min(returns) > 0


def test_env_method_addresses_environments_by_terminal_index():
    env = SB3_ADAPTERS["terminals"](traffic="fixed")
    first_indices = [0, env.terminals, 2 * env.terminals]
    assert all(env.env_method("set_wrapper_attr", "inactive_ues", 2000))
    assert env.get_attr("inactive_ues", first_indices) == [2000] * 3
    env.env_method("set_wrapper_attr", "inactive_ues", 4000, indices=first_indices[1] + 1)
    env.env_method("change_settings", {"inactive_ues": 6000}, indices=-1)
    assert env.env_method("get_wrapper_attr", "inactive_ues", indices=first_indices) == [
        2000,
        4000,
        6000,
    ]
    env.reset()
    assert [counts["arrived"] for counts in env.env_method("counts", indices=first_indices)] == [
        2,
        4,
        6,
    ]
    np.testing.assert_array_equal(
        env.env_method("truths", indices=first_indices), env.truths()[first_indices]
    )
    with pytest.raises(raenv.UsageError, match="whole batch"):
        env.env_method("totals", indices=0)


@pytest.mark.parametrize("make", [raenv.parallel_env, raenv.aec_env])
def test_pettingzoo_spaces_are_available_as_dicts(make):
    env = make(MIMO, max_ues=4, station=True)
    base_env = env.unwrapped  # skrl reads the spaces here
    assert list(base_env.observation_spaces) == list(base_env.action_spaces) == env.possible_agents
    for agent in env.possible_agents:
        assert base_env.observation_spaces[agent] is env.observation_space(agent)
        assert base_env.action_spaces[agent] is env.action_space(agent)


@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_batch_renders_each_environment(mode):
    frames = []
    for vectorization_mode in (None, "sync"):
        env = gym.make_vec(LEO, 2, vectorization_mode, render_mode=mode)
        env.set_attr("arrivals", 20)
        env.reset(seed=0)
        for _ in range(3):
            env.step(np.ones(env.action_space.shape))
        frames.append(env.render())
    np.testing.assert_equal(*frames)
    assert not np.array_equal(*frames[0])


def test_record_video_supports_batch(tmp_path):
    env = gym.make_vec(LEO, 2, render_mode="rgb_array")
    env = gym.wrappers.vector.RecordVideo(env, tmp_path / "videos", video_length=2)
    env.reset(seed=0)
    for _ in range(3):
        env.step(env.action_space.sample())
    env.close()
    (video,) = (tmp_path / "videos").glob("*.mp4")
    assert video.stat().st_size > 1000


def test_only_batch_with_scalar_rewards_is_vector_env():
    env = gym.make_vec(LEO, 2, episode_slots=3)
    env = gym.wrappers.vector.NormalizeReward(gym.wrappers.vector.RecordEpisodeStatistics(env))
    env.reset(seed=0)
    for _ in range(3):
        info = env.step(env.action_space.sample())[4]
    np.testing.assert_allclose(info["episode"]["r"], 3 * info["metrics"]["reward"])
    terminals = raenv.batched_env(MIMO, 2)
    assert not isinstance(terminals, gym.vector.VectorEnv)
    with pytest.raises((TypeError, AssertionError), match="VectorEnv"):
        gym.wrappers.vector.RecordEpisodeStatistics(terminals)
    terminals.close()


@pytest.mark.parametrize("env_id", [LEO, LEO_UE, MIMO])
@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_infos_match_sync_vector_env(env_id, mode):
    native = gym.make_vec(env_id, 3, autoreset_mode=mode, episode_slots=3)
    sync_env = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, episode_slots=3)
    np.testing.assert_equal(native.reset(seed=0), sync_env.reset(seed=0))
    native.action_space.seed(0)
    episode_count = 0
    while episode_count < 6:
        actions = native.action_space.sample()
        actual, expected = native.step(actions), sync_env.step(actions)
        for info in (actual[4], expected[4]):
            info["final_obs"] = list(info.get("final_obs", ()))
        np.testing.assert_equal(actual, expected)
        episode_count += actual[3].sum()


@pytest.mark.slow
def test_working_directory_is_searched_only_for_named_module(python, tmp_path):
    (tmp_path / "slotted_aloha.py").write_text((EXAMPLES / "slotted_aloha.py").read_text())
    (tmp_path / "mine.py").write_text(
        "import pandas, raenv\nfrom slotted_aloha import Aloha\n"
        "class Mine(Aloha): pass\nraenv.register('Mine-v0', Mine)"
    )
    for name in ("numexpr", "bottleneck", "cv2", "lz4", "psutil"):  # optional imports
        (tmp_path / f"{name}.py").write_text(f"open('{name}.ran', 'w')\nraise ImportError")
    command = "compare mine:Mine-v0 --agents random --sweep arrivals=4,8 --slots 50 --warmup 0"
    outputs = [
        python("-P", "-m", "raenv", *command.split(), "--jobs", jobs).stdout for jobs in (1, 2)
    ]
    assert "loss_rate" in outputs[0]
    assert outputs[0] == outputs[1]
    assert not list(tmp_path.glob("*.ran"))


@pytest.mark.slow
def test_warm_cache_is_read_on_full_disk(python):
    pytest.importorskip("resource")
    gym.make(MIMO)
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    step = f"import gymnasium as gym; print(gym.make('raenv:{MIMO}').reset(seed=0)[0])"
    process = python("-c", f"{full_disk}; {step}")
    assert process.stdout == f"{gym.make(MIMO).reset(seed=0)[0]}\n"
    assert "compiling" not in process.stderr


CUSTOM_RECORDS_SCRIPT = """
from typing import NamedTuple

import numpy as np

import raenv
import raenv.protocol
from raenv.protocol import transmit


class Settings(raenv.Settings):
    best: float = raenv.setting(0.5, "The probability of a slot.", 0, 1)


class State(raenv.protocol.State):
    probability: float


class Arrays(NamedTuple):
    factor: np.ndarray


def begin(env, due):
    env.state.probability = env.config.best * env.arrays.factor[env.env_index]
    transmit(env, due)


def observe_ue(env, attempt, seen):
    seen.probability = env.state.probability


def resolve(env, attempts):
    for attempt in attempts:
        attempt.admitted = attempt.action == 1 and env.state.probability == 0.125


class Mine(raenv.System):
    settings_class = Settings
    records = raenv.Records(state=State)
    slot = raenv.Slot(begin, resolve, observe_ue=observe_ue)
    resources = 1

    def arrays(self, size):
        return Arrays(np.full(size, 0.5))

    def observation_bounds(self):
        return {"probability": (0, 1)}


raenv.register("Mine-v0", Mine)
options = {"sweep": {"best": [0.25, 0.5]}, "traffic": "fixed", "slots": 20, "warmup": 0, "seeds": 2}
for n_jobs in (2, 1):  # run the workers before any annotation is evaluated
    table = raenv.compare("Mine-v0", lambda seen: seen[:, 0] > 0, n_jobs=n_jobs, **options)
    print(table["failure_rate"].tolist())
"""


@pytest.mark.slow
def test_script_records_settings_and_arrays_are_sent_to_workers(python, tmp_path):
    (tmp_path / "script.py").write_text(CUSTOM_RECORDS_SCRIPT)
    assert python("script.py").stdout.splitlines() == ["[0.0, 1.0]"] * 2


DEFERRED_ANNOTATIONS_SCRIPT = """
from typing import TYPE_CHECKING

import raenv

if TYPE_CHECKING:
    from elsewhere import Array, Outcomes, Time


class Rule:
    def predict(self, seen: Array, deterministic: bool = True) -> Array:
        return seen[:, 0] > 0


def backoff(attempt: int, backoff_ms: Time, draw: float) -> Time:
    return draw * backoff_ms


def reward(outcomes: Outcomes) -> Array:
    return 2 * outcomes.admitted


def traffic(time_ms: Time) -> float:
    return 10.0


def feature(seen: Array) -> Array:
    return seen.must_decide


hooks = {"backoff_fn": backoff, "reward_fn": reward, "traffic": traffic, "features": feature}
options = {"slots": 20, "warmup": 0, "seeds": 2, **hooks}
for n_jobs in (1, 2):
    table = raenv.compare("LeoRachUe-v0", [Rule(), Rule()], n_jobs=n_jobs, **options)
    print(table["reward"].tolist(), table["reward"].min() > 0)
"""


@pytest.mark.slow
def test_type_checking_annotations_are_not_evaluated(python, tmp_path):
    (tmp_path / "script.py").write_text(DEFERRED_ANNOTATIONS_SCRIPT)
    in_process, in_workers = python("script.py").stdout.splitlines()
    assert in_process == in_workers
    assert in_process.endswith("True")
