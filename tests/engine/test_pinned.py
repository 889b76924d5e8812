"""A short trajectory of every id and scenario, value by value.

A change here alters users' results, and so needs an entry in the changelog.
"""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL, IDS, get_agent_scores, record_random_trace

import raenv

PINNED_DIRECTORY = Path(__file__).with_name("trajectories")


def list_cases():
    yield from (pytest.param(env_id, marks=pytest.mark.compiled) for env_id in IDS)
    for name, (env_id, _) in raenv.SCENARIOS.items():
        # The shared channel's slots are cheap in Python, and each `history` is another kernel.
        marker = pytest.mark.slow if env_id == CHANNEL else pytest.mark.compiled
        yield pytest.param(name, marks=marker)


@pytest.mark.parametrize("name", list(list_cases()))
def test_trajectory_matches_stored_values(name):
    """RAENV_PIN=1 overwrites the stored trajectory."""
    env_id, settings = (name, {}) if name in IDS else (raenv.SCENARIOS[name][0], {"scenario": name})
    trace = record_random_trace(gym.make(env_id, **settings), 400, seed=7).astype(np.float32)
    result = get_agent_scores(env_id, "random", seeds=1, slots=100, warmup=20, **settings)
    scores = result[["reward", "delay_ms", "energy"]].to_numpy(float)
    path = PINNED_DIRECTORY / f"{name}.npz"
    if os.environ.get("RAENV_PIN"):
        np.savez_compressed(path, trace=trace, scores=scores)
    with np.load(path) as expected:
        np.testing.assert_allclose(trace, expected["trace"], rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(scores, expected["scores"], rtol=1e-4, atol=1e-4)
