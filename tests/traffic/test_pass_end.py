"""Traffic at the end of a satellite pass."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO

import raenv

PASS = {"satellite_pass": True, "pass_ms": 1000, "slot_ms": 50, "detector": "ideal"}


@pytest.mark.parametrize(
    "settings",
    [
        {"traffic": np.linspace(0, 3999, 1000)},
        {"traffic": "burst", "burst_ms": 4000},
        {"traffic": "uniform", "burst_ms": 4000},
        {"traffic": lambda time_ms: 1, "traffic_ms": 4000},
        {"ue_classes": {"alarm": {"traffic": "burst", "burst_ms": 4000}, "meter": {}}},
    ],
)
def test_finite_traffic_longer_than_pass_is_rejected(settings):
    with pytest.raises(raenv.UsageError, match=r"4,000 ms.* ends after 1,000 ms.* pass_ms=4000 "):
        gym.make(LEO, **PASS, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"traffic": np.linspace(0, 999, 300)},
        {"traffic": "uniform", "burst_ms": 1000, "burst_ues": 300},
    ],
)
def test_finite_traffic_as_long_as_pass_is_complete(settings):
    assert len(raenv.records(LEO, "conventional", seeds=1, **PASS, **settings)) == 300


def test_saturated_traffic_ends_with_pass():
    env = gym.make(LEO, traffic="saturated", devices=3, **PASS)
    env.reset(seed=0)
    action = np.ones(env.action_space.shape, np.float32)
    # The pass has 20 slots, and the last requests need a few more.
    step_count = next(step for step in range(1, 100) if env.step(action)[2])
    counts = env.unwrapped.counts()
    assert 20 <= step_count < 25
    assert counts["arrived"] == counts["admitted"] + counts["gave_up"] >= 55
