"""Each device's own passes, and the defaults of the IoT ids, which have devices under orbits."""

import pickle
from datetime import UTC, datetime

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import IOT, IOT_UE, get_agent_scores
from pettingzoo import test as pettingzoo_checks

import raenv
from raenv.core.lookup import make_task
from raenv.orbits.geometry import Site, compute_look_angles
from raenv_baselines.benchmark.bounds import compute_reward_bound

START_TIME = datetime(2026, 1, 1, 3, tzinfo=UTC)
# No two replicas collide, so each packet is delivered at its first attempt.
WIDE_FOOTPRINT = {"footprint_km": 900, "start_time": START_TIME, "resources": 10_000}
ONE_EPISODE = {"seeds": 1, "warmup": 0}


def record_single_packets(orbits, duration_s, **settings):
    """Return a row for the only packet of each of 12 devices, with the `slot` of its attempt."""
    traffic = {"devices": 12, "period_ms": 1000 * duration_s, "duration_s": duration_s}
    settings |= {"orbits": orbits, "controls": "replicas", **traffic, **WIDE_FOOTPRINT}
    ues = raenv.records(IOT, "immediate", seeds=1, **settings)
    assert ues["attempts"].tolist() == [1] * 12
    return ues.assign(slot=(ues["arrival_ms"] + ues["coverage_wait_ms"]) // 1000)


def test_each_device_waits_for_the_next_pass_at_its_position():
    ues = record_single_packets("sparse", 3000, elevation_deg=25)
    assert (ues["coverage_wait_ms"] > 0).sum() > 8
    assert ues["slot"].nunique() > 8
    for ue in ues.itertuples():
        passes = raenv.find_passes(
            "sparse",
            latitude_deg=ue.latitude_deg,
            longitude_deg=ue.longitude_deg,
            start_time=START_TIME + pd.Timedelta(milliseconds=ue.arrival_ms),
            duration_s=20_000,
            elevation_deg=25,
        )
        rise_s = (passes["rise_time"][0] - START_TIME).total_seconds()
        assert ue.slot == pytest.approx(max(rise_s, ue.arrival_ms / 1000) + 0.5, abs=0.55)
        assert ue.satellite == passes["satellite"][0]


def test_each_device_sends_to_its_highest_satellite():
    ues = record_single_packets("iridium", 20, elevation_deg=5, latitude_deg=75)
    orbits = make_task(IOT, {"orbits": "iridium"}).settings.orbits
    assert ues["satellite"].nunique() > 1
    for ue in ues.itertuples():
        site, time_s = Site(ue.latitude_deg, ue.longitude_deg), orbits.to_seconds(START_TIME)
        angles = compute_look_angles(orbits, site, np.arange(len(orbits)), time_s + ue.slot)
        highest = angles.elevation_deg.argmax()
        assert ue.satellite == orbits.names[highest]
        assert ue.elevation_deg == pytest.approx(angles.elevation_deg[highest], abs=0.02)
        range_km = angles.range_km[highest]
        assert ue.delay_ms == pytest.approx(1000 + 2 * range_km / 299.792458, abs=0.01)
        mask_range_km = 2740  # at 780 km and 5°
        assert ue.snr_db == pytest.approx(20 + 20 * np.log10(mask_range_km / range_km), abs=0.1)


def test_time_left_ends_when_the_satellite_sets_at_the_device():
    env = gym.make(IOT_UE, **WIDE_FOOTPRINT | {"resources": 48, "devices": 30})
    observation, _ = env.reset(seed=0)
    task, batch = env.unwrapped.task, env.unwrapped.simulator.batch
    for _ in range(8):
        while observation[0] < 0:
            observation = env.step(0)[0]
        state = batch.states[0]
        ue = task.record_columns(batch.ues[0, batch.attempts["ue"][0, [state["turn"]]]])
        time = START_TIME + pd.Timedelta(seconds=int(state["slot"]))
        position = {name: ue[name][0] for name in ("latitude_deg", "longitude_deg")}
        passes = raenv.find_passes(
            "sparse", **position, start_time=time, duration_s=1, elevation_deg=30
        )
        expected_s = (passes["set_time"][0] - time).total_seconds()
        actual_s = task.known(observation[None]).time_left_ms[0] / 1000
        assert actual_s == pytest.approx(expected_s + 0.5, abs=0.55)
        observation = env.step(1)[0]


def test_replicas_collide_only_on_the_same_satellite():
    settings = {"orbits": "iridium", "latitude_deg": 75, "elevation_deg": 5, "footprint_km": 1500}
    settings |= {"devices": 300, "period_ms": 100_000, "resources": 1, "max_attempts": 1}
    settings |= {"duration_s": 300}
    ues = raenv.records(IOT, "immediate", seeds=1, **settings)
    assert (ues["coverage_wait_ms"] == 0).all()
    sender_counts = ues.groupby(["arrival_ms", "satellite"])["admitted"].transform("size")
    assert ues["admitted"].equals(sender_counts == 1)
    assert ues.groupby("arrival_ms")["admitted"].sum().max() > 2
    windows = ues.groupby(["arrival_ms", "satellite"]).size()
    window_count = len(windows) + 300 - ues["arrival_ms"].nunique()
    scores = get_agent_scores(IOT, "immediate", seeds=1, **settings)
    assert scores["collision_rate"] == pytest.approx((windows > 1).sum() / window_count)


def test_line_of_sight_follows_tr38811_and_is_drawn_for_each_pass():
    settings = {"propagation": "urban", "elevation_deg": 10, "max_attempts": 1, "devices": 2000}
    settings |= {"orbits": "iridium", "period_ms": 100_000, "duration_s": 1800}
    ues = raenv.records(IOT, "immediate", seeds=1, **settings)
    ues = ues[ues["attempts"] > 0].assign(row=lambda ues: (ues["elevation_deg"] / 10).round())
    shares = ues.groupby("row")["line_of_sight"].mean()
    np.testing.assert_allclose(shares[[1, 2, 3, 4]], [0.246, 0.386, 0.493, 0.613], atol=0.03)
    by_pass = ues.groupby(["device", "satellite", "row"])["line_of_sight"].nunique()
    by_device = ues.groupby(["device", "row"])["line_of_sight"].nunique()
    assert (by_pass.max(), by_device.max()) == (1, 2)


def test_anonymous_ues_fill_the_footprint():
    settings = {"arrivals": 1, "orbits": "iridium", "elevation_deg": 5, "latitude_deg": 60}
    ues = raenv.records(IOT, "immediate", seeds=1, duration_s=60, footprint_km=100, **settings)
    distances_km = 111.2 * np.hypot(ues["latitude_deg"] - 60, ues["longitude_deg"] / 2)
    assert distances_km.max() < 101
    assert (distances_km**2).mean() == pytest.approx(100**2 / 2, rel=0.2)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ("periodic", 500)),
        ({"devices": 7}, ("periodic", 7)),
        ({"devices": None}, ("poisson", None)),
        ({"arrivals": 3}, ("poisson", None)),
        ({"arrivals": 3, "devices": 7}, ("poisson", 7)),
        ({"traffic": "burst"}, ("burst", None)),
        ({"traffic": "events"}, ("events", 500)),
        ({"ue_classes": {"a": {"arrivals": 1}, "b": {}}}, ("poisson", None)),
        ({"orbits": None}, ("periodic", 500)),
    ],
)
def test_default_traffic_follows_other_settings(settings, expected):
    original = make_task(IOT, settings).settings
    assert (original.traffic, original.devices) == expected


def test_disabled_orbits_are_stored_and_survive_changes():
    task = make_task(IOT, {"orbits": None}).with_settings(max_attempts=2)
    assert task.settings.serialize_values()["orbits"] is None
    assert (task.settings.arrivals, task.settings.deadline_ms) == (14, 60_000)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"altitude_km": 500}, "altitude_km=500 has no effect with orbits"),
        ({"orbits": None, "footprint_km": 9}, "footprint_km=9 has no effect without orbits"),
        ({"footprint_km": 3000}, "footprint_km=3000 is out of range"),
        ({"traffic": "periodic", "devices": None}, "traffic='periodic' needs devices"),
    ],
)
def test_invalid_orbit_setting_is_named_in_error(settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        make_task(IOT, settings)


def test_station_spreads_attempts_uniformly_over_the_pass():
    settings = {"footprint_km": 0, "resources": 10_000, "start_time": START_TIME, "devices": 9000}
    settings |= {"period_ms": 2e7}  # so that no packet waits in a queue
    ues = raenv.records(IOT, "uniform-spread", seeds=1, duration_s=3600, **settings)
    ues = ues[ues["coverage_wait_ms"] > 0].assign(
        rise_ms=lambda ues: ues["arrival_ms"] + ues["coverage_wait_ms"],
        awake_ms=lambda ues: ues["delay_ms"] - ues["coverage_wait_ms"],
    )
    awake_ms = ues["awake_ms"][ues["rise_ms"] == ues["rise_ms"].mode()[0]]
    quartiles = awake_ms.quantile([0.25, 0.5, 0.75]) / awake_ms.max()
    np.testing.assert_allclose(quartiles, [0.25, 0.5, 0.75], atol=0.07)
    assert awake_ms.max() > 60_000


@pytest.mark.slow
@pytest.mark.parametrize("env_id", [IOT, IOT_UE])
def test_default_load_needs_control(env_id):
    table = raenv.compare(env_id, ["immediate", "oracle-backlog"], warmup=500)
    assert table["failure_rate"][0] > 0.2
    assert table["failure_rate"][1] < 0.02
    bound = compute_reward_bound(make_task(env_id, {}))
    assert 0.7 * bound < table["reward"][1] < bound


@pytest.mark.filterwarnings("error")
def test_station_beside_devices_passes_pettingzoo_checks_and_copies_identically():
    settings = {"station": True, "devices": 6, "resources": 4, "orbit_speedup": 50}
    settings |= {"period_ms": 20_000, "episode_slots": 8}
    pettingzoo_checks.parallel_api_test(raenv.parallel_env(IOT_UE, **settings), 12)
    env = raenv.parallel_env(IOT_UE, **settings)
    env.reset(seed=0)
    env_copy = pickle.loads(pickle.dumps(env))
    while env.agents:
        actions = dict.fromkeys(env.agents, 1) | {"station": np.ones(2, np.float32)}
        np.testing.assert_equal(env.step(actions), env_copy.step(actions))
    counts = env.counts()
    assert counts["arrived"] == counts["admitted"] + counts["gave_up"] + counts["waiting"]
    assert counts["admitted"] > 0
