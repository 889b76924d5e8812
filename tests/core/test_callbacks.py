"""Callbacks that replace a step of the protocol."""

import copy
import functools
import json
import math
import pickle
import pydoc

import gymnasium as gym
import numpy as np
import pytest
from helpers import IDS, LEO, LEO_UE, MIMO, QUICK, get_agent_scores, record_random_trace

import raenv
from raenv.core.receivers import decode_collision
from raenv.leo import callbacks as leo_parts
from raenv.leo import records, slot
from raenv.mimo import callbacks as mimo_parts
from raenv.protocol import new_records

TWO_COLLIDING_UES = {
    "traffic": "burst",
    "burst_ues": 2,
    "burst_ms": 1,
    "preambles": 1,
    "detector": "ideal",
}
SCALE = 1


def make_exponential_backoff(base_ms):
    return lambda attempt, backoff_ms, draw: base_ms * SCALE * 2.0 ** (attempt - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "parts"),
    [
        pytest.param(
            LEO,
            {
                "preamble_fn": leo_parts.pick_uniform_preamble,
                "backoff_fn": leo_parts.draw_uniform_backoff,
            },
            marks=pytest.mark.compiled,
        ),
        (LEO_UE, {"detection_fn": leo_parts.get_default_reception_probability}),
        (
            MIMO,
            {"pilot_fn": mimo_parts.pick_uniform_pilot, "retry_fn": mimo_parts.draw_geometric_wait},
        ),
        (MIMO, {"power_fn": mimo_parts.get_default_power, "step3_receiver": decode_collision}),
        pytest.param(
            LEO,
            {"step3_receiver": decode_collision, "step3_fading": "none"},
            marks=pytest.mark.compiled,
        ),
    ],
)
def test_default_callbacks_leave_trajectory_unchanged(env_id, parts):
    traces = (
        record_random_trace(gym.make(env_id, **settings), 300, seed=0) for settings in ({}, parts)
    )
    np.testing.assert_array_equal(*traces)


def measure_collision_delay(**callbacks):
    settings = TWO_COLLIDING_UES | {"rtt_ms": 0.5, "max_attempts": 3} | callbacks
    return raenv.records(LEO, "conventional", seeds=1, **settings)["delay_ms"][0]


@pytest.mark.compiled
def test_callback_captures_values_at_environment_creation(monkeypatch):
    assert measure_collision_delay(backoff_fn=make_exponential_backoff(100)) == 3 * 75 + 100 + 200
    assert measure_collision_delay(backoff_fn=make_exponential_backoff(10)) == 3 * 75 + 10 + 20
    callback = make_exponential_backoff(10)
    existing_env = gym.make(LEO, backoff_fn=callback)
    before, default_result = (
        record_random_trace(existing_env, 50, seed=0),
        record_random_trace(gym.make(LEO), 50, seed=0),
    )
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert measure_collision_delay(backoff_fn=callback) == 3 * 75 + 50 + 100
    for env in (existing_env, copy.deepcopy(existing_env)):
        np.testing.assert_array_equal(record_random_trace(env, 50, seed=0), before)
    np.testing.assert_array_equal(record_random_trace(gym.make(LEO), 50, seed=0), default_result)
    assert not np.array_equal(before, default_result)


def test_callback_supports_helpers_arrays_and_partials():
    table = np.array([40.0, 15.0])

    def look_up_backoff(attempt):
        return np.sort(table)[min(attempt, 2) - 1]

    def scale_backoff(attempt, backoff_ms, draw, factor):
        return factor * look_up_backoff(attempt)

    callback = functools.partial(scale_backoff, factor=2)
    assert measure_collision_delay(backoff_fn=callback) == 3 * 75 + 30 + 80
    table[0] = 20
    assert measure_collision_delay(backoff_fn=callback) == 3 * 75 + 30 + 40


@pytest.mark.compiled
@pytest.mark.parametrize("phy", ["table", "waveform"])
def test_detection_fn_sets_first_attempt_success_rate(phy):
    settings = {"arrivals": 0.5, "slots": 500, "seeds": 8 if phy == "table" else 2, "warmup": 0}
    ues = raenv.records(LEO, "p-star", phy=phy, detection_fn=lambda n: 1 - math.exp(-n), **settings)
    assert (ues["attempts"] == 1).mean() == pytest.approx(1 - 1 / math.e, abs=0.05)


def test_callback_applies_in_every_adapter_and_in_workers():
    single_pilot = {"pilot_fn": lambda attempt, pilots, draw: 3, "traffic": "fixed"}
    table = raenv.compare(MIMO, ["sucre", "random"], n_jobs=2, **single_pilot, **QUICK)
    assert list(table["collision_rate"]) == [0.1, 0.1]
    for env in (gym.make_vec(MIMO, 2, **single_pilot), raenv.make_sb3_env(MIMO, 2, **single_pilot)):
        env.reset()
        for _ in range(50):
            env.step(np.ones(2, int))
        assert env.metrics(1)["collision_rate"] == 0.1
    env = raenv.parallel_env(MIMO, **single_pilot)
    env.reset()
    env.step(dict.fromkeys(env.agents, 1))
    assert env.metrics()["collision_rate"] == 0.1


@pytest.mark.compiled
def test_importable_callback_is_pickled_with_environment():
    env = gym.make(LEO, backoff_fn=leo_parts.draw_uniform_backoff)
    record_random_trace(env, 20, seed=0)
    env_copy = pickle.loads(pickle.dumps(env))
    np.testing.assert_array_equal(
        record_random_trace(env, 50, False), record_random_trace(env_copy, 50, False)
    )


def read_undefined_name(attempt, backoff_ms, draw):
    if attempt > 5:
        return draw * backof_ms  # noqa: F821
    return 0.0


def index_out_of_bounds(attempt, backoff_ms, draw):
    return np.ones(1)[attempt]


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            {"backoff_fn": read_undefined_name},
            r"backof_ms.*\n.*test_callbacks.py, line \d+: return draw \* backof",
        ),
        (
            {"backoff_fn": index_out_of_bounds},
            r"raised IndexError.*\n.*test_callbacks.py, line \d+: return np.ones",
        ),
        (
            {"backoff_fn": lambda a, b, c: -1},
            r"test_callbacks.py, line \d+\) returned -1 for attempt=1",
        ),
        (
            {"backoff_fn": lambda a, b, c: "soon"},
            r"test_callbacks.py, line \d+\) cannot be compiled",
        ),
        ({"backoff_fn": lambda draw: 1}, r"must take \(attempt, backoff_ms, draw\)"),
        ({"backoff_fn": lambda a, b, c: np.random.random()}, "global random"),  # noqa: NPY002
        ({"preamble_fn": lambda a, n, draw: n}, "returned 104 .* from 0 to preambles - 1"),
        ({"detection_fn": lambda attempt: math.nan}, "must return a probability"),
        ({"step3_receiver": lambda powers: powers}, "True or False for each"),
        ({"step3_receiver": lambda powers: powers[:1] > 0}, "True or False for each"),
        ({"step3_snr_db": 3}, "no effect"),
    ],
)
def test_invalid_callback_raises_short_error(parts, message):
    with pytest.raises(raenv.UsageError, match=message) as error:
        record_random_trace(gym.make(LEO, **parts), 50, seed=0)
    assert len(str(error.value).splitlines()) <= 3


@pytest.mark.compiled
def test_patched_step_does_not_affect_later_environments(monkeypatch):
    def detect_nothing(env, attempts):
        for preamble in env.resources:
            preamble.estimate = 0

    default_result = get_agent_scores(LEO, "p-star", **QUICK)["throughput"]
    with monkeypatch.context() as patch:
        patch.setattr(slot, "step1_detect", detect_nothing)
        assert get_agent_scores(LEO, "p-star", **QUICK)["throughput"] == 0
    assert get_agent_scores(LEO, "p-star", **QUICK)["throughput"] == default_result > 0.3


TRAJECTORIES = """
import json, gymnasium as gym, numpy as np, raenv

def backoff(attempt, backoff_ms, draw):
    return draw * backoff_ms * 2 ** (attempt - 1)

def capture(powers):
    return powers > 4 * (powers.sum() - powers + 1)

cases = [(env_id, {}) for env_id in raenv.TASKS] + [
    ("LeoRach-v0", {"scenario": "leo-pass", "backoff_fn": backoff, "step3_receiver": capture}),
    ("CrowdedMimo-v0", {"scenario": "mimo-mixed", "step3_receiver": capture}),
]
traces = []
for env_id, settings in cases:
    env = gym.make(env_id, **settings)
    env.reset(seed=3), env.action_space.seed(3)
    steps = [env.step(env.action_space.sample()) for _ in range(300 if env.task.ues_decide else 30)]
    traces.append([[*obs.tolist(), reward] for obs, reward, *_ in steps] + [env.metrics()])
print(json.dumps(traces))
"""


@pytest.mark.slow
def test_python_and_compiled_trajectories_are_equal(python, tmp_path):
    (tmp_path / "script.py").write_text(TRAJECTORIES)
    compiled, interpreted = (
        json.loads(python("script.py", NUMBA_DISABLE_JIT=disable_jit).stdout)
        for disable_jit in "01"
    )
    assert len(compiled) > len(IDS)
    assert compiled == interpreted


@pytest.mark.slow
def test_breakpoint_stops_in_callback(python, tmp_path):
    (tmp_path / "mine.py").write_text("""
import gymnasium as gym, raenv

def paused(attempt):
    breakpoint()
    return 1.0

gym.make("LeoRach-v0", detection_fn=paused, traffic="fixed", arrivals=1).reset()
""")
    output = python("mine.py", NUMBA_DISABLE_JIT="1", typed="p 'at', attempt\nc\n").stdout
    assert "paused()" in output
    assert "('at', 1)" in output


def test_step_can_be_called_in_isolation():
    preambles, rars = new_records(records.Preamble, 3), new_records(records.Rar, 3)
    preambles["estimate"] = [1, 2, 2]
    rars["probability"], rars["grants"] = [0, 1, 0.5], [0, 1, 4]
    rars["preambles"], pool = [0, 1, 2], new_records(records.Pool, 1)[0]
    slot.step2_send_rars(rars, preambles, pool)
    assert (list(preambles["grants"]), pool.grants) == ([1, 4, 4], 9)


@pytest.mark.parametrize("env_id", IDS)
def test_environment_help_documents_spaces_and_settings(env_id):
    text = pydoc.render_doc(gym.make(env_id))
    assert all(word in text for word in ("Observation:", "Action:", "Reward:", "Episode end:"))
    default = raenv.TASKS.load(env_id).settings_class.model_fields["max_attempts"].default
    assert f"max_attempts={default}: Attempts before" in text
