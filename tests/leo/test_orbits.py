"""A LEO cell under `orbits`: its link, its gaps, its handovers and its errors."""

import pickle
from datetime import timedelta

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import CONSTELLATION, LEO, LEO_UE

import raenv
from raenv.compiler.copying import copy_function
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.core.lookup import make_task
from raenv.engine.base_simulator import BaseSimulator
from raenv.engine.binding import make_kernel
from raenv.leo.geometry import LIGHT_KM_PER_MS
from raenv.orbits.geometry import Site, compute_look_angles
from raenv.utils.errors import UsageError

START = "2026-01-01T06:00Z"
SITE = {"latitude_deg": 50, "longitude_deg": 0}
CELL = SITE | {"orbits": "sparse", "detector": "ideal", "preambles": 4, "arrivals": 0.02}
# A pass lasts about 10 slots, and a gap about 80.
FAST_CELL = CELL | {"orbit_speedup": 4_000}


def step_until_end(env, policy):
    """Run an episode, and check the conservation of UEs in each step. Return its summed `info`."""
    env.reset(seed=0)
    rows, has_ended = [], False
    while not has_ended:
        _, reward, terminated, truncated, info = env.step(policy())
        rows.append({"reward": reward, "energy_mj": info["energy_mj"]})
        has_ended = terminated or truncated
        counts = env.unwrapped.simulator.counts.count_requests(0)
        assert counts["arrived"] == sum(counts[key] for key in ("admitted", "gave_up", "waiting"))
    return pd.DataFrame(rows).sum()


@pytest.mark.compiled
def test_coverage_wait_is_the_sum_of_squared_gaps():
    settings = {"scenario": "leo-wakeup", "start_time": START, "traffic": "fixed", "arrivals": 0.25}
    passes = raenv.find_passes("sparse", **SITE, start_time=START, duration_s=20_000)
    rises_s, sets_s = (
        (passes[name] - pd.Timestamp(START)).dt.total_seconds().to_numpy()
        for name in ("rise_time", "set_time")
    )
    sets_s = np.maximum.accumulate(sets_s)
    gaps_s = np.maximum(rises_s - np.append(0, sets_s[:-1]), 0)
    duration_s = sets_s[-1] / 100  # the scenario's speedup
    options = {"seeds": 1, "duration_s": duration_s, **settings}
    row = raenv.compare(LEO, "p-star", **options).iloc[0]
    expected_ms = 1000 * ((gaps_s / 100) ** 2).sum() / (2 * duration_s)
    assert row.coverage_wait_ms == pytest.approx(expected_ms, rel=0.01)
    assert row.coverage == pytest.approx(1 - gaps_s.sum() / sets_s[-1], abs=0.001)
    records = raenv.records(LEO, "p-star", **options)
    assert records.coverage_wait_ms.mean() == pytest.approx(row.coverage_wait_ms)
    assert (records.delay_ms > records.coverage_wait_ms).all()


@pytest.mark.compiled
def test_policies_meet_the_same_arrivals_and_barring_clears_the_backlog():
    agents = {"open": lambda rows: np.ones((len(rows), 1)), "barred": lambda rows: 0 * rows[:, :1]}
    records = raenv.records(LEO, agents, scenario="leo-wakeup", seeds=2, slots=4_000, warmup=0)
    unbarred, barred = (records[records.agent == name] for name in agents)
    np.testing.assert_array_equal(unbarred.arrival_ms, barred.arrival_ms)
    assert barred.admitted.mean() > unbarred.admitted.mean()


def test_link_and_observation_follow_the_serving_satellite():
    settings = CELL | {"orbit_speedup": 1_000, "start_time": START, "arrivals": 0.2}
    settings |= {"footprint_km": 100, "gnss_outage": 1}
    simulator = BaseSimulator(task := make_task(LEO, settings), 1, as_python=True)
    simulator.seed([0])
    simulator.restart([0])
    for _ in range(5):
        simulator.act()
    while not (state := simulator.batch.states[0])["attempt_count"]:
        simulator.act()
    window, satellite = task.timeline.find_service(state["slot"], 0)
    time_s = 6 * 3600 + 5.0 * state["slot"]
    centre = compute_look_angles(task.settings.orbits, Site(50, 0), satellite, time_s)
    pool, attempt = simulator.batch.pools[0, 0], simulator.batch.attempts[0, 0]
    assert pool["rtt_ms"] == pytest.approx(2 * centre.range_km / LIGHT_KM_PER_MS, abs=1e-3)
    assert pool["elevation_deg"] == pytest.approx(centre.elevation_deg, abs=0.01)
    seen = dict(zip(task.bounds, simulator.get_observations()[0], strict=True))
    remaining_s = 5 * (window.stop - state["slot"])
    assert seen["time_left"] == pytest.approx(remaining_s / (remaining_s + 120))
    # The UE's position is east and north of the centre, and it compensates for the centre.
    ue = simulator.batch.ues[0, attempt["ue"]]
    latitude_deg = 50 + ue["y_km"] / 111.23
    site = Site(latitude_deg, ue["x_km"] / (111.54 * np.cos(np.radians(latitude_deg))))
    actual = compute_look_angles(task.settings.orbits, site, satellite, time_s)
    assert attempt["rtt_ms"] == pytest.approx(2 * actual.range_km / LIGHT_KM_PER_MS, abs=0.01)
    rate_error = centre.range_rate_km_per_s - actual.range_rate_km_per_s
    assert attempt["doppler_hz"] == pytest.approx(2e6 * rate_error / LIGHT_KM_PER_MS, abs=100)


@pytest.mark.parametrize(
    "settings",
    [
        {"controls": ("barring",), "barring_ms": 20, "deadline_ms": 900, "two_step_preambles": 2},
        {"devices": 3, "queue_size": 2, "deadline_ms": 600, "gnss_fix_mj": 1, "footprint_km": 20},
        {"beams": 3, "lit_beams": 1, "footprint_km": 20, "wake_window_ms": 20},
        {"ue_classes": {"handover": {"traffic": "handover", "burst_ues": 3}, "new": {}}},
    ],
)
def test_ues_rewards_and_energy_are_conserved(settings):
    env = gym.make(LEO, **FAST_CELL, **settings, duration_s=3)
    sums = step_until_end(env, lambda: np.full(env.action_space.shape, 0.5, np.float32))
    counters = env.unwrapped.simulator.batch.counters[1, 0]
    assert counters["coverage_wait"] > 0
    assert counters["arrived"] == counters["admitted"] + counters["gave_up"] > 5
    assert sums["reward"] * 4 == pytest.approx(counters["reward"], rel=1e-4)
    assert sums["energy_mj"] == pytest.approx(counters["energy_mj"], rel=1e-4)


def test_lone_ue_sleeps_at_the_sleep_power():
    settings = {key: value for key, value in FAST_CELL.items() if key != "arrivals"}
    powers = {"tx_power_mw": 0, "rx_power_mw": 0, "idle_power_mw": 0, "sleep_power_mw": 1_000}
    records = raenv.records(LEO_UE, "p-star", traffic=[0], seeds=3, **settings, **powers)
    assert records.coverage_wait_ms.max() > 0
    np.testing.assert_allclose(records.energy_mj, records.coverage_wait_ms, rtol=1e-5)


def test_handover_class_arrives_at_each_change_of_satellite():
    classes = {"handover": {"traffic": "handover", "burst_ues": 3, "burst_ms": 10}, "new": {}}
    settings = FAST_CELL | {"orbits": "iridium", "elevation_deg": 10, "start_time": START}
    settings |= {"ue_classes": classes, "duration_s": 0.5}
    records = raenv.records(LEO, "p-star", seeds=1, **settings)
    timeline, starts = make_task(LEO, settings).timeline, set()
    for slot in range(-2, 100):
        starts.add(timeline.find_service(slot, 0)[0].start)
    slots = records.arrival_ms[records.ue_class == "handover"] // 5
    assert set(slots) <= starts | {start + 1 for start in starts}
    inner_starts = [start for start in starts if 0 <= start < 98]
    assert len(inner_starts) >= 3
    assert all(slots.between(start, start + 1).sum() >= 3 for start in inner_starts)
    assert len(slots) <= 3 * len(starts)


def test_station_and_ues_decide_together_in_a_batch():
    env = raenv.batched_env(LEO_UE, 2, station=True, control_period_slots=4, max_ues=8, **FAST_CELL)
    env.reset(seed=0)
    env.action_space.seed(0)
    restored = pickle.loads(pickle.dumps(env))
    for _ in range(15):
        action = env.action_space.sample()
        np.testing.assert_equal(env.step(action)[:2], restored.step(action)[:2])
    assert env.metrics()["coverage"] < 0.5


def test_timestamps_of_a_trace_are_real_times(tmp_path):
    passes = raenv.find_passes("sparse", **SITE, start_time=START, elevation_deg=30)
    rise_time = passes.rise_time[passes.rise_time.diff() > timedelta(minutes=20)].iloc[0]
    path = tmp_path / "log.csv"
    path.write_text(f"timestamp\n{rise_time - timedelta(seconds=467):%Y-%m-%d %H:%M:%S.%f}\n")
    settings = {key: value for key, value in CELL.items() if key != "arrivals"} | {"traffic": path}
    records = raenv.records(LEO, "p-star", seeds=1, **settings)
    assert records.coverage_wait_ms.item() == pytest.approx(467_000, abs=10)
    earlier = raenv.records(
        LEO, "p-star", seeds=1, start_time=rise_time - timedelta(seconds=500), **settings
    )
    assert earlier.arrival_ms.item() == pytest.approx(33_000, abs=5)
    with pytest.raises(UsageError, match=r"start_time=.* is after the trace's first arrival"):
        make_task(LEO, settings | {"start_time": rise_time})
    with pytest.raises(UsageError, match="orbit_speedup=2 must be 1 with a trace that has dates"):
        make_task(LEO, settings | {"orbit_speedup": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"latitude_deg": 50}, "latitude_deg=50 has no effect without orbits"),
        ({"traffic": "handover"}, "traffic='handover' needs orbits"),
        ({"orbits": "sparse", "altitude_km": 500}, "altitude_km=500 has no effect with orbits"),
        ({"orbits": "sparse", "rtt_ms": 5}, "rtt_ms=5 cannot go with orbits"),
        ({"orbits": "sparse", "satellite_pass": True}, "satellite_pass=True cannot go with orbits"),
        ({"orbits": "spars"}, "neither a file nor a preset.*sparse"),
        ({"orbits": "sparse", "start_time": "noon"}, "start_time='noon'"),
        ({"orbits": "sparse", "traffic": "burst", "duration_s": 5}, "duration_s=5 has no effect"),
        ({"orbits": raenv.Walker(10, 20, 500, 10), "latitude_deg": 80}, "is never covered"),
    ],
)
def test_invalid_settings_are_errors(settings, message):
    with pytest.raises(UsageError, match=message):
        make_task(LEO, settings)


def test_tasks_without_orbits_store_no_orbit_setting():
    for env_id in (LEO, CONSTELLATION):
        stored = make_task(env_id, {}).settings.serialize_values()
        assert not stored.keys() & {"orbits", "latitude_deg", "orbit_speedup", "wake_window_ms"}


def test_kernels_with_different_controls_share_no_machine_code():
    fingerprints = set()
    for controls in ("barring", ("barring", "partition")):
        classes = {"first": {"preambles": 2}, "second": {}}
        task = make_task(LEO, FAST_CELL | {"controls": controls, "ue_classes": classes})
        batch = BaseSimulator(task, 1, as_python=True).batch
        kernel = make_kernel(task, batch, by_slot=False, as_python=True)
        driver = copy_function(kernel.driver, replacements=kernel.steps)
        fingerprints.add(compute_fingerprint(driver))
    assert len(fingerprints) == 2
