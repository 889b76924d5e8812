"""A model's bound `predict` is evaluated as the model, behind its training wrappers."""

import functools

import numpy as np
import pytest
from helpers import LEO
from released import make_0_2_0
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import raenv

SHORT = {"seeds": 2, "slots": 30, "warmup": 10, "arrivals": 30}


def test_bound_predict_gives_the_row_of_its_model():
    env = VecNormalize.load(make_0_2_0.HERE / "normalized.pkl", make_0_2_0.unscaled())
    model = PPO.load(make_0_2_0.HERE / "normalized.zip", env=env)
    greedy = functools.partial(model.predict, deterministic=True)
    agents = [model, model.predict, greedy, lambda observations: greedy(np.array(observations))]
    expected, bound, partial, unwrapped = raenv.compare(LEO, agents, **SHORT)["reward"]
    assert bound == partial == expected != unwrapped


def test_bound_predict_without_its_statistics_is_rejected():
    model = PPO.load(make_0_2_0.HERE / "normalized.zip")
    with pytest.raises(raenv.UsageError, match="statistics are lost"):
        raenv.compare(LEO, model.predict, **SHORT)
