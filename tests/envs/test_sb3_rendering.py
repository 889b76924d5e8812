"""An SB3 batch renders each of its environments, as `VecEnv` specifies."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL
from stable_baselines3.common.vec_env.base_vec_env import tile_images

import raenv
from raenv.utils.seeds import derive_training_seed

SETTINGS = {"nodes": 2, "erasure_probability": 0.5, "render_mode": "rgb_array"}


@pytest.mark.slow
def test_get_images_returns_the_frame_of_each_environment():
    batch, single = raenv.make_sb3_env(CHANNEL, 2, 0, **SETTINGS), gym.make(CHANNEL, **SETTINGS)
    batch.reset()
    single.reset(seed=derive_training_seed(0, 1))
    for action in (1, 0, 1, 1):
        batch.step(np.array([0, action]))
        single.step(action)
    first, second = batch.get_images()
    assert np.array_equal(second, single.render())
    assert not np.array_equal(first, second)
    assert np.array_equal(batch.render(), tile_images([first, second]))


@pytest.mark.slow
def test_get_images_returns_a_frame_for_each_terminal():
    batch = raenv.make_sb3_env(CHANNEL, 2, 0, per_terminal=True, **SETTINGS)
    batch.reset()
    batch.step(np.array([0, 0, 1, 1]))
    frames = batch.get_images()
    assert [np.array_equal(frame, frames[0]) for frame in frames] == [True, True, False, False]


def test_get_images_returns_none_without_rgb_frames():
    assert raenv.make_sb3_env(CHANNEL, 3, nodes=2).get_images() == [None] * 3
