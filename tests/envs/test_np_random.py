"""`np_random` is the generator behind an environment's episodes, as Gymnasium specifies."""

import copy

import gymnasium as gym
import numpy as np
from helpers import CHANNEL, record_random_trace

import raenv

SETTINGS = {"nodes": 2, "erasure_probability": 0.5}


def record_episode(env, seed=None):
    return record_random_trace(env, 30, seed).tolist()


def test_assigned_generator_reproduces_episodes_of_its_seed():
    env = gym.make(CHANNEL, **SETTINGS)
    expected = [record_episode(env, seed=5), record_episode(env)]
    assert expected[0] != expected[1]
    gym.Wrapper(env).np_random = np.random.default_rng(5)
    assert [record_episode(env), record_episode(env)] == expected


def test_generator_copy_repeats_next_episode():
    env = gym.make(CHANNEL, **SETTINGS)
    env.reset(seed=5)
    generator = copy.deepcopy(env.np_random)
    expected = record_episode(env)
    env.np_random = generator
    assert record_episode(env) == expected


def test_np_random_seed_repeats_an_unseeded_episode():
    env = gym.make(CHANNEL, **SETTINGS)
    expected = record_episode(env)
    assert record_episode(env, seed=env.np_random_seed) == expected


def test_vector_env_accepts_shared_or_separate_generators():
    env = gym.make_vec(CHANNEL, 2, **SETTINGS)
    expected = record_episode(env, seed=[3, 8])
    env.set_attr("np_random", [np.random.default_rng(3), np.random.default_rng(8)])
    assert record_episode(env) == expected
    episodes = []
    for seed in (1, 1, 2):
        env.np_random = np.random.default_rng(seed)
        episodes.append(record_episode(env))
    assert episodes[0] == episodes[1] != episodes[2]


def test_sb3_batch_accepts_generator_for_one_environment():
    batch, single = raenv.make_sb3_env(CHANNEL, 2, **SETTINGS), gym.make(CHANNEL, **SETTINGS)
    batch.set_attr("np_random", generator := np.random.default_rng(5), indices=1)
    assert [env_generator is generator for env_generator in batch.get_attr("np_random")] == [
        False,
        True,
    ]
    batch.reset()
    single.reset(seed=5)
    for action in [1, 0] * 15:
        assert np.array_equal(batch.step(np.full(2, action))[0][1], single.step(action)[0])
