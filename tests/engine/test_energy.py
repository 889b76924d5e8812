"""The energy model: each power state's time, and the agreement of `records`, `info` and metrics."""

import gymnasium as gym
import numpy as np
import pytest

import raenv
from raenv.core.lookup import make_task
from raenv.engine.base_simulator import BaseSimulator
from raenv.protocol import transmit

LEO, LEO_UE, CONSTELLATION = "LeoRach-v0", "LeoRachUe-v0", "LeoConstellation-v0"
STATES = ("tx", "rx", "idle")
RTT_MS = 8
# Table I of the LEO paper: the time to Msg4 or to a RAR, with the round trips.
ADMITTED_MS, RAR_MS = 11 + 2 * RTT_MS, 4 + RTT_MS
SMALL = {"detector": "ideal", "preambles": 4, "max_multiplicity": 2, "rtt_ms": RTT_MS}
LONE_UE = SMALL | {"traffic": [0.0]}
BURST = SMALL | {"traffic": "uniform", "burst_ues": 12, "burst_ms": 10}


def get_records(env_id=LEO, agent="conventional", **settings):
    return raenv.records(env_id, [agent], seeds=1, **settings)


def measure_times(**settings):
    """Return `records` with each state's time in ms, measured at 1 W in only that state."""
    times = {}
    for state in STATES:
        ues = get_records(**settings, **{f"{s}_power_mw": 1000 * (s == state) for s in STATES})
        times[f"{state}_ms"] = ues.energy_mj
    return ues.assign(**times)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-3)


def test_lone_ue_spends_4_10_mj():
    (energy_mj,) = get_records(traffic=[0.0]).energy_mj
    assert energy_mj == pytest.approx((545 * 4 + 90 * 21.34) / 1000, abs=5e-4)
    assert round(energy_mj, 2) == 4.10


def test_contention_timer_is_receive_time_and_backoff_is_idle_time():
    ues = measure_times(**SMALL | {"preambles": 1}, traffic=[0, 0], max_attempts=2, backoff_ms=0)
    # Each collision lasts 10 + 16 + 64 ms, of which 4 are transmit time. 90 ms is a whole slot.
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms", "delay_ms"]], [[8, 172, 0, 180]] * 2)
    ues = measure_times(**SMALL | {"preambles": 1}, traffic=[0, 0], max_attempts=2, backoff_ms=1e-3)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms", "delay_ms"]], [[8, 172, 5, 185]] * 2)


@pytest.mark.parametrize(
    "settings",
    [{"barring": 0.2, "barring_ms": 10}, {"beams": 3, "lit_beams": 1}],
    ids=["barring", "dark_beams"],
)
def test_postponement_is_idle_time(settings):
    ues = measure_times(**BURST | settings, max_attempts=1)
    attempt_ms = np.where(ues.admitted, ADMITTED_MS, 90)
    assert_close(ues.tx_ms, 4)
    assert_close(ues.rx_ms, attempt_ms - 4)
    assert_close(ues.idle_ms, ues.delay_ms - attempt_ms)
    assert ues.idle_ms.max() > 4


def test_harq_repeats_add_transmit_and_receive_time():
    harq = {"harq_failure_probability": 1, "harq_transmissions": 3}
    ues = measure_times(**LONE_UE, **harq, max_attempts=1)
    delay_ms = 90 + 2 * (8 + RTT_MS)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms", "delay_ms"]], [[10, delay_ms - 10, 0, delay_ms]])


def test_msga_payload_is_transmit_time():
    ues = measure_times(**LONE_UE, two_step_preambles=4)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms", "delay_ms"]], [[4, RAR_MS - 1, 0, RAR_MS + 3]])


@pytest.mark.parametrize(
    ("settings", "delay_ms"), [({}, ADMITTED_MS), ({"two_step_preambles": 4}, RAR_MS + 3)]
)
def test_power_level_scales_transmit_energy_but_not_receive_time(settings, delay_ms):
    capture = {"step3_receiver": "capture", "step3_fading": "none", "power_levels_db": 10}
    ues = measure_times(**LONE_UE, **capture, **settings)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms"]], [[1 + 3 * 10, delay_ms - 4, 0]])


def test_missed_preambles_under_power_ramping_cost_the_rar_window():
    sparse_traffic = {"traffic": [0.0] * 8, "preambles": 64, "backoff_ms": 0}
    ues = measure_times(**SMALL | sparse_traffic, power_ramping=True)
    ues = ues[ues.energy == ues.attempts + 3]  # one Msg3, so no collision
    miss_count = ues.attempts - 1
    assert miss_count.max() > 0
    assert_close(ues.tx_ms, miss_count + 4)
    assert_close(ues.rx_ms, miss_count * (10 + RTT_MS) + ADMITTED_MS - 4)
    assert_close(ues.idle_ms, miss_count * 1)  # from 19 ms to the next slot


@pytest.mark.parametrize(
    ("deadline_ms", "expected_ms"), [(2, [2, 0, 0]), (50, [4, 46, 0]), (93, [4, 86, 3])]
)
def test_deadline_truncates_the_current_state(deadline_ms, expected_ms):
    ues = measure_times(**SMALL | {"preambles": 1}, traffic=[0, 0], deadline_ms=deadline_ms)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms"]], [expected_ms] * 2)
    assert_close(ues.delay_ms, deadline_ms)


def test_wait_on_the_constellation_is_idle_time():
    def always_wait(observations):
        return np.zeros(len(observations), int)

    settings = {"traffic": [0.0], "background": 0, "max_waits": 2, "max_attempts": 1}
    ues = measure_times(env_id=CONSTELLATION, agent=always_wait, **settings)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms", "delay_ms"]], [[0, 0, 15, 15]])


def test_preamble_of_zero_duration_is_no_wait():
    ues = measure_times(**LONE_UE, step1_ms=0, step3_ms=0)
    assert_close(ues[["tx_ms", "rx_ms", "idle_ms"]], [[0, ADMITTED_MS - 4, 0]])


CLASSES = {"urgent": {"deadline_ms": 42}, "meter": {"barring": 0.3}}
MIXED = BURST | {"ue_classes": CLASSES, "barring_ms": 20, "max_attempts": 2}


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (LEO, {"traffic": "uniform", "burst_ues": 400, "burst_ms": 10}),
        (LEO_UE, {"traffic": "uniform", "burst_ues": 200, "burst_ms": 10}),
        (LEO, MIXED | {"two_step_preambles": 2, "harq_failure_probability": 0.3}),
        (LEO, MIXED | {"beams": 3, "lit_beams": 1}),
        (LEO, MIXED | {"devices": 3, "queue_size": 1}),
        (CONSTELLATION, {"traffic": "uniform", "burst_ues": 50, "burst_ms": 10, "background": 0}),
    ],
)
def test_info_and_reward_fn_agree_with_the_metrics(env_id, settings):
    def compute_reward(outcomes):
        return outcomes.energy_mj

    env = gym.make(env_id, **settings, gnss_fix_mj=7, idle_power_mw=40, reward_fn=compute_reward)
    env.reset(seed=1)
    env.action_space.seed(0)
    info_mj, reward_sum, terminated = 0.0, 0.0, False
    while not terminated:
        _, reward, terminated, _, info = env.step(env.action_space.sample())
        info_mj, reward_sum = info_mj + info["energy_mj"], reward_sum + reward
    expected_mj = info["metrics"]["energy_mj"] * env.unwrapped.counts()["arrived"]
    assert info_mj == pytest.approx(expected_mj, rel=1e-6)
    assert reward_sum * env.unwrapped.task.resources_per_reward == pytest.approx(info_mj)


def test_records_agree_with_compare_for_each_class():
    ues = get_records(**MIXED)
    row = raenv.compare(LEO, ["conventional"], seeds=1, **MIXED).iloc[0]
    assert row.energy_mj == pytest.approx(ues.energy_mj.mean())
    for class_name, members in ues.groupby("ue_class"):
        assert row[f"energy_mj_{class_name}"] == pytest.approx(members.energy_mj.mean())


def test_gnss_fix_is_charged_once_for_each_request():
    settings = {"traffic": "uniform", "burst_ues": 500, "burst_ms": 10}
    ues = get_records(**settings)
    assert ues.attempts.max() > 1
    assert_close(get_records(**settings, gnss_fix_mj=30).energy_mj - ues.energy_mj, 30)


def test_queued_and_dropped_packets_cost_no_energy():
    ues = get_records(**SMALL, traffic=[0, 0, 0], devices=1, queue_size=1, gnss_fix_mj=10)
    request_mj = 10 + (545 * 4 + 90 * (ADMITTED_MS - 4)) / 1000
    assert_close(sorted(ues.delay_ms), [0, ADMITTED_MS, 30 + ADMITTED_MS])
    assert_close(sorted(ues.energy_mj), [0, request_mj, request_mj])


def get_battery_row(**settings):
    options = {"seeds": 1, "slots": 100, "warmup": 20, "battery_wh": 5}
    return raenv.compare(LEO, ["conventional"], **options, **SMALL, **settings).iloc[0]


def test_battery_life_of_a_periodic_device():
    row = get_battery_row(devices=1, traffic="periodic", period_ms=100, sleep_power_mw=2)
    period_uj = 545 * 4 + 90 * (ADMITTED_MS - 4) + 2 * (100 - ADMITTED_MS)
    assert row.battery_life_days == pytest.approx(5000 / (period_uj / 100) / 24, rel=1e-6)


def test_battery_life_at_constant_power_is_independent_of_the_queues():
    powers = {f"{state}_power_mw": 50 for state in (*STATES, "sleep")}
    classes = {"busy": {"arrivals": 1}, "quiet": {"arrivals": 0.02}}
    row = get_battery_row(devices=2, queue_size=1, max_attempts=2, ue_classes=classes, **powers)
    columns = [f"battery_life_days{suffix}" for suffix in ("", "_busy", "_quiet")]
    assert row.overflow_rate > 0.1
    assert_close(row[columns].astype(float), 5000 / 50 / 24)


def test_battery_requires_devices():
    with pytest.raises(raenv.UsageError, match="battery_wh=5 has no effect without devices"):
        gym.make(LEO, battery_wh=5)
    assert "battery_life_days" not in make_task(LEO, {"devices": 3}).all_metrics


def test_energy_can_be_constrained():
    table = raenv.compare(LEO, ["p-star"], seeds=2, slots=50, warmup=20, constraints="energy_mj<=4")
    assert table.feasible.tolist() == [False]


def test_default_powers_are_not_stored_with_a_task():
    assert "tx_power_mw" not in make_task(LEO, {}).settings.serialize_values()
    assert make_task(LEO, {"tx_power_mw": 9}).settings.serialize_values()["tx_power_mw"] == 9


def pick_only_channel(env, due):
    transmit(env, due)


def admit_at_double_power(env, attempts):
    for attempt in attempts:
        attempt.admitted, attempt.feedback_ms = True, 10
        attempt.energy, attempt.transmit_ms = 4, 2


class MeteredSettings(raenv.EnergySettings, raenv.DeviceSettings):
    pass


class Metered(raenv.System):
    id = "Metered-v0"
    settings_class = MeteredSettings
    slot = raenv.Slot(pick_only_channel, admit_at_double_power)
    resources = 1

    def observation_bounds(self):
        return {}


@pytest.mark.parametrize("settings", [{}, {"devices": 1, "battery_wh": 1}])
def test_user_system_opts_in_through_its_settings(settings):
    task = Metered({"traffic": [0.0], **settings})
    simulator = BaseSimulator(task, 1)
    simulator.restart([0])
    simulator.step(np.ones((1, 1)))
    metrics = simulator.counts.compute_metrics(0)
    assert metrics["energy_mj"] == pytest.approx((545 * 4 + 90 * 8) / 1000)
    assert ("battery_life_days" in metrics) == bool(settings)
    assert task.reward_parts == ("admitted", "energy_mj")


def test_system_without_the_settings_has_no_energy_model():
    task = make_task("CrowdedMimo-v0", {})
    assert "energy_mj" not in {*task.all_metrics, *task.outcome_names}


GAPS = {"detector": "ideal", "preambles": 2, "max_multiplicity": 2, "orbits": "sparse"}
GAPS |= {"orbit_speedup": 3000, "start_time": "2026-01-01", "duration_s": 1.5, "arrivals": 0.1}


@pytest.mark.parametrize("deadline_ms", [None, 120])
def test_coverage_gap_is_sleep_time(deadline_ms):
    settings = GAPS | {"deadline_ms": deadline_ms}
    ues = measure_times(**settings, sleep_power_mw=0)
    zero_powers = {f"{state}_power_mw": 0 for state in STATES}
    sleep_ms = get_records(**settings, **zero_powers, sleep_power_mw=1000).energy_mj
    assert sleep_ms.max() > 50
    assert_close(sleep_ms, ues.coverage_wait_ms)
    assert_close(ues.tx_ms + ues.rx_ms + ues.idle_ms + sleep_ms, ues.delay_ms)


@pytest.mark.parametrize("settings", [{}, {"deadline_ms": 120}, {"devices": 4, "queue_size": 2}])
def test_info_agrees_with_the_metrics_through_gaps(settings):
    env = gym.make(LEO, **GAPS, **settings, gnss_fix_mj=7, idle_power_mw=40, sleep_power_mw=10)
    env.reset(seed=1)
    info_mj, terminated = 0.0, False
    while not terminated:
        _, _, terminated, _, info = env.step(np.ones(2, np.float32))
        info_mj += info["energy_mj"]
    expected_mj = info["metrics"]["energy_mj"] * env.unwrapped.counts()["arrived"]
    assert info["metrics"]["coverage_wait_ms"] > 10
    assert info_mj == pytest.approx(expected_mj, rel=1e-6)


def test_battery_life_counts_the_skipped_slots_of_a_gap():
    settings = GAPS | {"orbit_speedup": 300, "duration_s": 10, "arrivals": 0.005, "devices": 4}
    powers = {"tx_power_mw": 1050, "rx_power_mw": 50, "idle_power_mw": 50, "sleep_power_mw": 50}
    row = raenv.compare(LEO, ["conventional"], seeds=1, battery_wh=5, **settings, **powers).iloc[0]
    transmit_ms = get_records(**settings).energy.sum()
    mean_power_mw = 50 + 1000 * transmit_ms / (4 * 10_000)
    assert row.battery_life_days == pytest.approx(5000 / mean_power_mw / 24, rel=1e-6)
