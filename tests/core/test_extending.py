"""Subclasses of the bundled systems."""

import runpy
from pathlib import Path
from typing import Literal

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    LEO,
    MIMO,
    QUICK,
    get_agent_scores,
    make_constant_station_policy,
    record_random_trace,
)

import raenv
from raenv.compiler.copying import copy_function
from raenv.leo import slot
from raenv.leo.systems import LeoRach
from raenv.protocol import Control, fraction
from raenv_agents import training

EXAMPLE = Path(__file__).parents[2] / "examples" / "extended_leo.py"
EXAMPLE_ID = "Patient-v0"


@pytest.fixture
def example_namespace():
    return runpy.run_path(EXAMPLE)


@pytest.mark.compiled
def test_example_subclass_supports_cnn_p_star(example_namespace):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    table = raenv.compare(EXAMPLE_ID, "cnn-p-star", sweep={"growth": [1, 4]}, **QUICK)
    assert table["delay_ms"][0] == get_agent_scores(LEO, "cnn-p-star", **QUICK)["delay_ms"]
    assert table["mean_backoff"][0] == pytest.approx(10, rel=0.03)
    assert table["mean_backoff"][1] > 20


@pytest.mark.compiled
def test_example_subclass_supports_gymnasium_and_training(example_namespace, tmp_path):
    env = gym.make(EXAMPLE_ID)
    assert env.unwrapped.observation_names[-1] == "reported"
    assert record_random_trace(env, 100, seed=0)[-2] > 0
    native, sync_env = (gym.make_vec(EXAMPLE_ID, 2, mode) for mode in (None, "sync"))
    np.testing.assert_array_equal(
        record_random_trace(native, 50, 0), record_random_trace(sync_env, 50, 0)
    )
    run = training.train(EXAMPLE_ID, tmp_path / "run", hyperparameters={"steps": 2048}, growth=3)
    assert get_agent_scores(EXAMPLE_ID, run, growth=3, **QUICK)["mean_backoff"] > 11


@pytest.mark.slow
@pytest.mark.parametrize("station", [False, True])
def test_example_subclass_supports_multi_agent_api(example_namespace, station):
    env = raenv.parallel_env(EXAMPLE_ID, growth=4, station=station, scenario="leo-small")
    env.reset(seed=0)
    for _ in range(100):
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    assert env.metrics()["mean_backoff"] > 12


@pytest.mark.compiled
def test_subclass_adds_custom_control():
    class Settings(LeoRach.settings_class):
        controls: tuple[Literal["probability", "pause"], ...] = raenv.setting(("pause",), "")

    class State(raenv.protocol.State):
        pause_ms: float

    def apply_action(env, action):
        slot.apply_action(env, action)
        env.state.pause_ms = 100 * fraction(action[env.config.pause_at])

    class Paused(LeoRach):
        settings_class, records = Settings, raenv.Records(state=State)
        replaces = {
            "apply_action": apply_action,
            "step4_back_off": lambda env, attempt: env.state.pause_ms,
        }

        def offered_controls(self):
            return super().offered_controls() | {"pause": Control("pause", {"": 0.5})}

    raenv.register("Paused-v0", Paused)
    actual = get_agent_scores(
        "Paused-v0", make_constant_station_policy({}, "Paused-v0", pause=0), **QUICK
    )
    expected = get_agent_scores(LEO, "p-star", backoff_ms=0, **QUICK)
    assert actual["delay_ms"] == pytest.approx(expected["delay_ms"], rel=0.1)
    assert (
        get_agent_scores(
            "Paused-v0", make_constant_station_policy({}, "Paused-v0", pause=1), **QUICK
        )["delay_ms"]
        > 80
    )


def test_invalid_subclass_raises_usage_error():
    class MisspelledStep(LeoRach):
        replaces = {"step4_backoff": print}

    class CustomReward(LeoRach):
        def reward_weights(self):
            return {"admitted": 2}

    class Ue(raenv.protocol.Ue):
        attempts: float

    class DuplicateField(LeoRach):
        records = raenv.Records(ue=Ue)

    for system, make, message in (
        (MisspelledStep, gym.make, "Did you mean 'step4_back_off'"),
        (CustomReward, raenv.parallel_env, "no terminals.*partner"),
        (DuplicateField, gym.make, "has a field attempts already"),
    ):
        raenv.register("Wrong-v0", system)
        with pytest.raises(raenv.UsageError, match=message):
            make("Wrong-v0")


def test_chained_replacement_calls_previous_replacement():
    def step(x):
        return x + 1

    def double_step(x):
        return 2 * step(x)

    def square_step(x):
        return step(x) ** 2

    assert (
        copy_function(lambda: step(2), replacements=[(step, double_step), (step, square_step)])()
        == 36
    )


@pytest.mark.compiled
def test_callback_has_read_only_access_to_ue_record():
    def select_by_distance(attempt, pilots, draw, ue):
        return int(ue.placement.distance > 2)

    assert (
        get_agent_scores(MIMO, "sucre", pilot_fn=select_by_distance, traffic="fixed", **QUICK)[
            "collision_rate"
        ]
        == 0.1
    )

    def select_by_arrival_slot(attempt, pilots, draw, ue):
        return ue.arrival_slot

    with pytest.raises(raenv.UsageError, match="returned 10 for attempt=1"):
        get_agent_scores(MIMO, "sucre", pilot_fn=select_by_arrival_slot, **QUICK)

    def write_ue_record(attempt, pilots, draw, ue):
        ue.energy = 0

    with pytest.raises(raenv.UsageError, match="may only read"):
        gym.make(MIMO, pilot_fn=write_ue_record)
