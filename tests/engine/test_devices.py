"""Persistent devices, on the LEO and massive-MIMO ids and in a user's system."""

import copy
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import LEO, LEO_UE, MIMO, QUICK, always_transmit, get_agent_scores, record_random_trace
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test
from scipy.optimize import brentq

import raenv

FEW_DEVICES = {"devices": 30, "arrivals": 3}


@pytest.mark.compiled
@pytest.mark.parametrize(("env_id", "agent"), [(LEO, "p-star"), (MIMO, "sucre")])
def test_many_devices_match_anonymous_traffic(env_id, agent):
    anonymous, with_devices = (
        get_agent_scores(env_id, agent, seeds=4, devices=count) for count in (None, 100_000)
    )
    for metric in ("throughput", "delay_ms", "attempts"):
        assert with_devices[metric] == pytest.approx(anonymous[metric], rel=0.03)
    assert with_devices["failure_rate"] == pytest.approx(anonymous["failure_rate"], abs=0.004)


@pytest.mark.slow
def test_devices_with_dedicated_preambles_never_collide():
    def select_dedicated_preamble(attempt, preambles, draw, ue):
        return ue.device

    scores = get_agent_scores(
        LEO, "p-star", devices=64, arrivals=8, preamble_fn=select_dedicated_preamble, **QUICK
    )
    assert scores["collision_rate"] == 0 < scores["throughput"]


@pytest.mark.compiled
def test_device_position_is_constant():
    ues = raenv.records(MIMO, "sucre", seeds=1, slots=300, devices=20, inactive_ues=2000)
    assert list(ues.groupby("device")["distance_m"].nunique()) == [1] * 20
    assert ues["distance_m"].nunique() == 20


@pytest.mark.compiled
def test_periodic_traffic_age_is_half_period_plus_delay():
    settings = {"devices": 8, "traffic": "periodic", "period_ms": 500, "detector": "ideal"}
    ues = raenv.records(LEO, "p-star", seeds=1, slots=1000, **settings)
    for _, device_ues in ues.groupby("device"):
        assert set(np.diff(np.sort(device_ues["arrival_ms"]))) == {500}
    scores = get_agent_scores(LEO, "p-star", **settings)
    assert scores["information_age_ms"] == pytest.approx(250 + scores["delay_ms"], abs=5)
    assert scores["fairness"] == pytest.approx(1)


@pytest.mark.compiled
def test_event_activates_nearby_devices_simultaneously():
    settings = {"devices": 400, "traffic": "events", "event_rate_hz": 4, "event_radius": 0.2}
    ues = raenv.records(LEO, "p-star", seeds=2, slots=10_000, **settings)
    sizes = ues.groupby(["seed", "arrival_ms"]).size()
    assert len(sizes) == pytest.approx(2 * 4 * 50, rel=0.15)
    # The cell's edge cuts off 4 r / (3 π) of an event's disc, on average.
    assert sizes.mean() == pytest.approx(400 * 0.2**2 * (1 - 0.8 / (3 * np.pi)), rel=0.06)


def write_trace(tmp_path, names):
    path = tmp_path / "packets.csv"
    path.write_text("time_ms,device\n" + "".join(f"0,{name}\n" for name in names))
    return raenv.Trace(path, device="device")


def test_queue_delays_packets_and_drops_overflow(tmp_path):
    settings = {"devices": 2, "queue_size": 2, "detector": "ideal", "seeds": 1}
    ues = raenv.records(LEO, "p-star", traffic=write_trace(tmp_path, "aaaaab"), **settings)
    first, second = (device_ues for _, device_ues in ues.groupby("device"))
    delays, unqueued_delay = (
        np.sort(first["delay_ms"][first["admitted"]]),
        second["delay_ms"].item(),
    )
    assert list(delays - unqueued_delay) == [
        0,
        np.ceil(unqueued_delay / 5) * 5,
        np.ceil(unqueued_delay / 5) * 10,
    ]
    assert list(first["attempts"][~first["admitted"]]) == [0, 0]


def test_trace_with_too_many_devices_is_rejected(tmp_path):
    with pytest.raises(raenv.UsageError, match=r"names 3 devices, but there are only 2"):
        gym.make(LEO, traffic=write_trace(tmp_path, "abc"), devices=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_ms,device\n0,a\n5,\n", "line 3.*names no device"),
        ("time_ms,device,ue\n0,a,b\n", "several columns could each be the device"),
    ],
)
def test_invalid_device_column_is_rejected_only_with_devices(text, message, tmp_path):
    (path := tmp_path / "packets.csv").write_text(text)
    gym.make(LEO, traffic=path)
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(LEO, traffic=path, devices=2)


@pytest.mark.compiled
@given(
    devices=st.integers(1, 200),
    queue_size=st.integers(0, 3),
    arrivals=st.sampled_from([0, 1, 40, 4000]),
    deadline_ms=st.sampled_from([None, 30]),
    seed=st.integers(0, 99),
)
def test_packets_are_conserved(seed, **settings):
    env = gym.make(LEO, max_attempts=3, **settings)
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(60):
        assert env.step(env.action_space.sample())[0] in env.observation_space
        counts = env.unwrapped.counts()
        assert counts.pop("arrived") == sum(counts.values())


@pytest.mark.compiled
@pytest.mark.filterwarnings("error")
def test_api_contracts_hold_with_devices():
    check_env(gym.make(LEO, **FEW_DEVICES).unwrapped, skip_render_check=True)
    env = gym.make(LEO, **FEW_DEVICES)
    first, env_copy = record_random_trace(env, 100, seed=1), copy.deepcopy(env)
    assert np.array_equal(
        record_random_trace(env, 400, False), record_random_trace(env_copy, 400, False)
    )
    assert np.array_equal(record_random_trace(env, 100, seed=1), first)
    ues = raenv.records(LEO, ["random", "p-star"], seeds=2, slots=100, **FEW_DEVICES)
    arrivals_by_agent = (
        sorted(map(tuple, device_ues[["seed", "arrival_ms", "device"]].values))
        for _, device_ues in ues.groupby("agent")
    )
    assert next(arrivals_by_agent) == next(arrivals_by_agent)
    terminals = raenv.parallel_env(LEO_UE, **FEW_DEVICES)
    assert terminals.possible_agents == [f"ue_{k}" for k in range(30)]
    parallel_api_test(terminals, 100)


@pytest.mark.compiled
def test_csma_example_matches_bianchi_utilization():
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "csma.py"))
    devices, window, doublings, length = 20, 16, 5, 10

    def compute_residual(tau):
        p = 1 - (1 - tau) ** (devices - 1)
        return 2 / (1 + window + p * window * sum((2 * p) ** k for k in range(doublings))) - tau

    tau = brentq(compute_residual, 1e-6, 0.5)
    idle, success = (1 - tau) ** devices, devices * tau * (1 - tau) ** (devices - 1)
    scores = get_agent_scores(
        "Csma-v0", always_transmit, devices=devices, traffic="saturated", slots=20_000
    )
    expected = success * length / (idle + (1 - idle) * length)
    assert scores["utilization"] == pytest.approx(expected, rel=0.03)
