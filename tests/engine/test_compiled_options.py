"""A fixed set of kernels covers every option and driver. Each gives the same as its Python run."""

import importlib
import pkgutil

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL, CONSTELLATION, IOT, LEO, LEO_UE, MIMO

import raenv
from raenv.compiler import kernels
from raenv.protocol import Option

SMALL_CELL = {"preambles": 16, "arrivals": 5}
# The function that makes the environment, its id and its settings.
CASES = {
    "station with link options": (
        gym.make,
        LEO,
        SMALL_CELL
        | {"detector": "ideal", "devices": 200, "power_ramping": True, "max_grants": 4}
        | {"step3_receiver": "sic", "harq_failure_probability": 0.2, "two_step_preambles": 4}
        | {"footprint_km": 30, "position_error_m": 500, "controls": ("barring", "backoff")}
        | {"orbits": "sparse", "latitude_deg": 50, "orbit_speedup": 2_000, "wake_window_ms": 20}
        | {"backoff_fn": lambda attempt, backoff_ms, draw: attempt * draw * backoff_ms},
    ),
    "station with beams": (gym.make, LEO, {"scenario": "leo-beams"}),
    "station beside UEs": (
        raenv.batched_env,
        LEO_UE,
        {"station": True, "detector": "threshold", "phy": "waveform", "antennas": 1}
        | {"preambles": 16, "satellite_pass": True, "controls": ("probability", "partition")}
        | {"ue_classes": {"a": {"arrivals": 2, "preambles": 6}, "b": {"arrivals": 3}}}
        | {"preamble_fn": lambda attempt, preambles, draw: int(draw * draw * preambles)},
    ),
    "turns with tags": (gym.make, LEO_UE, {"detector": "s-ecd", "preamble_tags": True}),
    "MIMO with callbacks": (
        raenv.batched_env,
        MIMO,
        {"station": True, "controls": ("threshold", "barring"), "step3_receiver": lambda p: p > 0}
        | {"pilot_fn": lambda attempt, pilots, draw: int(draw * draw * pilots)}
        | {"power_fn": lambda attempt, gain: 1.0 * attempt}
        | {"retry_fn": lambda attempt, retry_probability, draw: attempt},
    ),
    "MIMO devices": (raenv.batched_env, MIMO, {"devices": 2000}),
    "constellation": (raenv.batched_env, CONSTELLATION, {}),
    "constellation under orbits": (raenv.batched_env, CONSTELLATION, {"scenario": "leo-starlink"}),
    "IoT under orbits": (gym.make, IOT, {"devices": 60, "resources": 6, "propagation": "rural"}),
    "channel": (raenv.batched_env, CHANNEL, {}),
}


def make_environment(name):
    make, env_id, settings = CASES[name]
    return make(env_id, **settings)


def record_trajectory(env, step_count):
    env.reset(seed=0)
    env.action_space.seed(0)
    results = [env.step(env.action_space.sample())[:2] for _ in range(step_count)]
    return np.concatenate([flatten_values(result) for result in results]), env.unwrapped.metrics()


def flatten_values(values):
    if isinstance(values, tuple):
        return np.concatenate([flatten_values(value) for value in values])
    return np.ravel(values)


@pytest.mark.compiled
@pytest.mark.parametrize("name", CASES)
def test_compiled_kernel_matches_python(name, monkeypatch):
    step_count = 1500 if name.startswith("turns") else 40
    actual, actual_metrics = record_trajectory(make_environment(name), step_count)
    monkeypatch.setattr(kernels, "is_enabled", lambda: False)
    expected, expected_metrics = record_trajectory(make_environment(name), step_count)
    assert np.ptp(expected) > 0
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    assert actual_metrics == pytest.approx(expected_metrics, rel=1e-5)


def test_cases_cover_every_option_and_driver(monkeypatch):
    drivers, steps, initialize = set(), set(), kernels.Kernel.__init__

    def record_kernel(kernel, driver, replacements, batch, system_name, as_python=False):
        drivers.add(driver.__name__)
        steps.update(replacement for _, replacement in replacements)
        initialize(kernel, driver, replacements, batch, system_name, as_python=True)

    monkeypatch.setattr(kernels.Kernel, "__init__", record_kernel)
    for name in CASES:
        make_environment(name)
    options = {
        name: value
        for package in ("engine", "leo", "mimo", "channel", "constellation", "iot", "station")
        for module in pkgutil.walk_packages(
            importlib.import_module(f"raenv.{package}").__path__, f"raenv.{package}."
        )
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, Option)
    }
    assert len(options) > 20
    assert [name for name, option in options.items() if not {*option.steps.values()} <= steps] == []
    assert drivers == {"run_station", "run_turns", "run_slots", "run_slots_with_station"}
