"""API contracts of every id in the Gymnasium and Stable-Baselines3 adapters."""

import copy
import pickle
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import (
    CHANNEL,
    CONSTELLATION,
    IDS,
    LEO,
    LEO_UE,
    UE_IDS,
    get_agent_scores,
    make_load_settings,
    make_terminal_settings,
    record_random_trace,
    run_agent_episode,
)
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common import env_checker, evaluation
from stable_baselines3.common.monitor import Monitor

import raenv

pytestmark = pytest.mark.parametrize("env_id", IDS)


@pytest.mark.filterwarnings("error")
def test_library_checkers_pass(env_id):
    check_env(gym.make(env_id).unwrapped, skip_render_check=True)
    env_checker.check_env(gym.make(env_id))
    env = gym.make(env_id)
    assert len(env.unwrapped.observation_names) == env.observation_space.shape[0]


def test_only_equal_seeds_repeat_an_episode(env_id):
    env = gym.make(env_id)
    first, second = record_random_trace(env, 200, seed=1), record_random_trace(env, 200)
    assert np.array_equal(record_random_trace(env, 200, seed=1), first)
    assert np.array_equal(record_random_trace(gym.make(env_id), 200, seed=1), first)
    unseeded = [record_random_trace(gym.make(env_id), 200) for _ in range(2)]
    traces = [first, second, record_random_trace(env, 200, seed=2), *unseeded]
    assert len({trace.tobytes() for trace in traces}) == len(traces)


def test_sub_environments_differ_and_are_independent_of_batch_size(env_id):
    def record_sub_environments(size, seed):
        env = raenv.make_sb3_env(env_id, size, seed, **make_load_settings(env_id, 1))
        actions = [np.full((size, *env.action_space.shape), step % 7 == 0) for step in range(500)]
        observation_rows = np.hstack(
            [env.reset(), *(env.step(1.0 * action)[0] for action in actions)]
        )
        return [env_trace.tobytes() for env_trace in observation_rows]

    assert len({*record_sub_environments(4, 0), *record_sub_environments(4, 1)}) == 8
    assert record_sub_environments(2, 0) == record_sub_environments(4, 0)[:2]


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode)[:2])
def test_native_batch_matches_sync_vector_env(env_id, mode):
    native = gym.make_vec(env_id, 3, autoreset_mode=mode, episode_slots=3)
    sync_env = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, episode_slots=3)
    np.testing.assert_equal(native.reset(seed=5), sync_env.reset(seed=5))
    native.action_space.seed(0)
    episode_count = 0
    for _ in range(700 if env_id == CONSTELLATION else 300):
        action = native.action_space.sample()
        *actual, actual_info = native.step(action)
        *expected, expected_info = sync_env.step(action)
        np.testing.assert_equal(actual, expected)
        if actual[3].any():
            episode_count += 1
            if "final_obs" in expected_info:
                np.testing.assert_equal(
                    *(list(i["final_obs"]) for i in (actual_info, expected_info))
                )
            actual, expected = (
                i.get("final_info", i)["metrics"] for i in (actual_info, expected_info)
            )
            np.testing.assert_equal(actual, expected)
    assert episode_count > 1


def test_batch_supports_step_limit_and_manual_reset(env_id):
    assert gym.make_vec(env_id, 2).metadata["autoreset_mode"] == gym.vector.AutoresetMode.NEXT_STEP
    env = gym.make_vec(env_id, 2, max_episode_steps=2, autoreset_mode="Disabled")
    env.reset(seed=0)
    action = env.action_space.sample()
    assert [env.step(action)[3].all() for _ in range(2)] == [False, True]
    with pytest.raises(raenv.UsageError, match="reset_mask"):
        env.step(action)
    env.reset(options={"reset_mask": np.array([True, True])})
    assert not env.step(action)[3].any()


def test_global_random_state_is_unchanged(env_id):
    def serialize_random_states():
        return pickle.dumps(
            [random.getstate(), np.random.get_bit_generator().state, torch.get_rng_state().numpy()]
        )

    before = serialize_random_states()
    env = gym.make(
        env_id, **({"phy": "waveform"} if env_id in (LEO, LEO_UE, CONSTELLATION) else {})
    )
    record_random_trace(env, 5, seed=0)
    raenv.compare(env_id, "random", seeds=1, slots=5, warmup=0)
    assert serialize_random_states() == before


@pytest.mark.slow
def test_arrivals_are_independent_of_policy(env_id):
    agents = ["random", gym.make(env_id).unwrapped.task.rivals[0]]
    settings = make_load_settings(env_id, 1) | {"nodes": 9} if env_id == CHANNEL else {}
    ues = raenv.records(env_id, agents, seeds=2, slots=300, **settings)
    first, second = (
        group[["seed", "arrival_ms", "distance_m"]].sort_values(
            ["seed", "arrival_ms", "distance_m"]
        )
        for _, group in ues.groupby("agent")
    )
    np.testing.assert_array_equal(first, second)


@given(
    factor=st.sampled_from([0, 0.01, 1, 5, 100]),
    attempts=st.integers(1, 12),
    max_ues=st.none() | st.integers(1, 300),
    seed=st.integers(0, 99),
)
def test_ues_are_conserved_and_observations_stay_in_bounds(env_id, factor, attempts, max_ues, seed):
    limit = make_terminal_settings(env_id, max_ues) if max_ues else {}
    env = gym.make(env_id, max_attempts=attempts, **make_load_settings(env_id, factor) | limit)
    observation, _ = env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(60):
        assert observation.dtype == np.float32
        assert observation in env.observation_space
        counts = env.unwrapped.counts()
        assert counts["arrived"] == sum(
            counts[n] for n in ("admitted", "gave_up", "blocked", "waiting")
        )
        observation = env.step(env.action_space.sample())[0]
    assert np.isfinite([env.observation_space.low, env.observation_space.high]).all()


@pytest.mark.parametrize("make", [gym.make, gym.make_vec, raenv.make_sb3_env])
def test_returned_values_are_not_overwritten(env_id, make):
    env = make(env_id)
    env.reset()
    first = env.step(
        np.ones((*getattr(env, "num_envs", 0) * [1], *env.unwrapped.task.actions.shape))
    )
    snapshot = copy.deepcopy(first)
    for _ in range(20):
        env.step(np.zeros((*getattr(env, "num_envs", 0) * [1], *env.unwrapped.task.actions.shape)))
    np.testing.assert_equal(first, snapshot)


@pytest.mark.parametrize("make", [gym.make, lambda env_id: gym.make_vec(env_id, 2)])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copies_continue_identically(env_id, make, clone):
    env = make(env_id)
    record_random_trace(env, 100, seed=3)
    env_copy = clone(env)
    assert np.array_equal(
        record_random_trace(env, 600, False), record_random_trace(env_copy, 600, False)
    )
    assert np.array_equal(record_random_trace(env, 50), record_random_trace(env_copy, 50))


@pytest.mark.parametrize("factor", [0, 1])
def test_time_limit_truncates_and_reports_metrics(env_id, factor):
    env = Monitor(gym.make(env_id, episode_slots=20, **make_load_settings(env_id, factor)))
    _, info = run_agent_episode(env, "random")
    assert info["truncated"] is True
    assert info["terminated"] is False
    assert np.isfinite(list(info["metrics"].values())).all()
    assert ("delay_ms" in info["metrics"]) == (factor > 0)


@pytest.mark.filterwarnings("error")
def test_sb3_adapter_reports_episode_ends(env_id):
    env = raenv.make_sb3_env(env_id, 2, seed=0, episode_slots=3)
    agent, observations, total, done = raenv.make_agent("random", env, 0), env.reset(), 0, [False]
    while not done[0]:
        observations, rewards, done, infos = env.step(agent.predict(observations)[0])
        total += rewards[0]
    assert infos[0]["TimeLimit.truncated"]
    assert infos[0]["terminal_observation"] in env.observation_space
    assert not np.array_equal(infos[0]["terminal_observation"], observations[0])
    assert infos[0]["episode"]["r"] == pytest.approx(total, abs=1e-4)
    assert infos[0]["metrics"]["backlog"] > 0
    assert np.isfinite(evaluation.evaluate_policy(agent, env, 2)[0])


def test_vector_wrappers_preserve_metrics(env_id):
    wrappers = gym.wrappers.vector
    env = gym.make_vec(env_id, 2, episode_slots=2)
    env = wrappers.DictInfoToList(
        wrappers.RecordEpisodeStatistics(wrappers.NormalizeObservation(env))
    )
    env.reset(seed=0)
    truncated = [False]
    while not truncated[0]:
        *_, truncated, infos = env.step(env.action_space.sample())
    assert {"metrics", "episode"} <= infos[0].keys()


def transmit_by_age(observation_rows):
    return (observation_rows[:, 1] * 1000).astype(int) % 7 == 0


def test_episode_metrics_match_compare(env_id):
    """Stepping per decision and per slot gives the same metrics."""
    # Each of these agents is deterministic.
    agent = transmit_by_age if env_id == CHANNEL else gym.make(env_id).unwrapped.task.rivals[0]
    settings = {"detector": "threshold", "arrivals": 20} if env_id in (LEO, LEO_UE) else {}
    env = gym.make(env_id, episode_slots=100, **settings)
    total, info = run_agent_episode(env, raenv.make_agent(agent, env), raenv.evaluation_seed(4))
    compared = get_agent_scores(env_id, agent, seeds=[4], slots=100, warmup=0, **settings)
    for metric in ("throughput", "collision_rate", "backlog", "reward"):
        assert info["metrics"][metric] == pytest.approx(compared[metric])
    per_step = env.unwrapped.task.resources if env_id in UE_IDS else 1
    assert total / 100 / per_step == pytest.approx(info["metrics"]["reward"], rel=1e-3)


def test_invalid_action_leaves_state_unchanged(env_id):
    for env in (gym.make(env_id), gym.make_vec(env_id, 2)):
        record_random_trace(env, 10, seed=0)
        env_copy, valid_action = copy.deepcopy(env), np.asarray(env.action_space.sample(), float)
        nan = valid_action.copy()
        nan.flat[-1] = np.nan
        for invalid_action in (
            nan,
            valid_action[..., None],
            "1",
            None,
            *([valid_action + env.unwrapped.task.actions.count] if env_id in UE_IDS else []),
        ):
            with pytest.raises(raenv.UsageError, match="action"):
                env.step(invalid_action)
        assert np.array_equal(
            record_random_trace(env, 50, False), record_random_trace(env_copy, 50, False)
        )


def test_rendering_leaves_trajectory_unchanged(env_id):
    rgb_env, ansi_env = (gym.make(env_id, render_mode=mode) for mode in ("rgb_array", "ansi"))
    for env in (rgb_env, ansi_env):
        env.reset(seed=0)
    initial_frame = rgb_env.render()
    traces = [
        record_random_trace(env, 900, seed=0) for env in (rgb_env, ansi_env, gym.make(env_id))
    ]
    frame = rgb_env.render()
    assert (frame.dtype, frame.shape) == (np.uint8, initial_frame.shape)
    assert (frame != initial_frame).any()
    lines = ansi_env.render().splitlines()  # many random nodes produce only collisions
    assert "x" in lines[2] if env_id == CHANNEL else "+" in lines[-2]
    assert np.array_equal(
        record_random_trace(rgb_env, 50, False), record_random_trace(ansi_env, 50, False)
    )
    assert np.array_equal(traces[0], traces[2])
