"""The settings, controls, observations, rewards and baselines of the IoT ids."""

import json

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    IOT,
    IOT_UE,
    IOT_WITHOUT_ORBITS,
    QUICK,
    get_agent_scores,
    make_constant_station_policy,
)

import raenv
from raenv.catalog.registry import load_agent
from raenv.core.lookup import make_task
from raenv.policies.agents import list_agents_for
from raenv_baselines.benchmark.bounds import compute_reward_bound
from raenv_baselines.fitting import policies
from raenv_baselines.general.selection import list_fitted_baselines, list_oracles

ROUND_TRIP_MS = 7.1722  # at 600 km and 30°
LONE_UE = {"traffic": "fixed", "arrivals": 1, **IOT_WITHOUT_ORBITS}
FEW_SLOTS = {"seeds": 1, "slots": 5, "warmup": 1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replicas": 5, "resources": 4}, "replicas=5 needs 5 distinct resources.*resources=4"),
        ({"replicas": {2: 0.5, 8: 0.5}, "resources": 7}, r"replicas=\{2: 0.5, 8: 0.5\} needs 8"),
        ({"replicas": {2: 0.5, 3: 0.4}}, "replicas=.* add up to 0.9; expected 1"),
        ({"replicas": {}}, "replicas=.* add up to 0; expected 1"),
        ({"replicas": {2: 1.5, 3: -0.5}}, "replicas=.* from 0 to 1"),
        ({"replicas": {2: np.nan}}, "replicas=.* from 0 to 1"),
        ({"replicas": {0: 1}}, "replicas=.* out of range: 1 to 16"),
        ({"replicas": 17}, "replicas=17 is out of range: 1 to 16"),
        ({"replicas": 2.5}, "replicas=2.5 is not valid"),
        ({"replicas": True}, "replicas=True is not valid"),
        ({"replicas": [2, 3]}, r"replicas=\[2, 3\] is not valid"),
        ({"replicas": 3, "max_replicas": 2}, "replicas=3 exceeds max_replicas=2"),
        ({"max_replicas": 5, "resources": 4}, "max_replicas=5 is more than resources=4"),
        ({"replica_ms": 300}, "replica_ms=300 each do not fit into slot_ms=1000"),
        ({"replicas": {1: 0.5, 2: 0.5}, "controls": "replicas"}, "cannot be a distribution"),
        ({"controls": "min_snr"}, "'min_snr' in controls has no effect"),
        ({"snr_db": 5}, "snr_db=5 has no effect"),
        ({"step3_receiver": "capture", "sic_residue": 0.1}, "sic_residue=0.1 has no effect"),
        ({"propagation": "urbn"}, "Did you mean 'urban'"),
        (
            {"ue_classes": {"a": {"resources": 2, "replicas": 3}, "b": {}}},
            "replicas=3 of the class 'a' needs 3 distinct resources",
        ),
    ],
)
def test_invalid_setting_is_named_in_error(settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(IOT, orbits=None, **settings)


def test_distribution_survives_json_and_sets_defaults():
    settings = make_task(IOT, {"replicas": {np.int64(8): 0.25, 2: np.float64(0.75)}}).settings
    assert (settings.controls, settings.max_replicas) == (("barring",), 8)
    stored = json.loads(json.dumps(settings.serialize_values()))
    assert stored["replicas"] == settings.serialize_values()["replicas"]
    assert make_task(IOT, {"replicas": stored["replicas"]}).settings.replicas == {2: 0.75, 8: 0.25}


@pytest.mark.compiled
@pytest.mark.parametrize("text", ["{2=0.75,8=0.25}", '{"2": 0.75, "8": 0.25}'])
def test_command_line_takes_distribution(cli, tmp_path, text):
    options = ["--seeds", 1, "--slots", 400, "--warmup", 0, "--csv", "scores.csv"]
    options += ["--set", "orbits=None", "--set", "devices=None"]
    cli("compare", IOT, "--agents", "immediate", "--set", f"replicas={text}", *options)
    scores = np.genfromtxt(tmp_path / "scores.csv", delimiter=",", names=True)
    assert scores["mean_replicas"] == pytest.approx(3.5, abs=0.1)


@pytest.mark.compiled
def test_sweep_mixes_numbers_and_distributions():
    table = raenv.compare(
        IOT, "immediate", sweep={"replicas": [3, {1: 0.5, 2: 0.5}]}, **QUICK, **IOT_WITHOUT_ORBITS
    )
    np.testing.assert_allclose(table["mean_replicas"], [3, 1.5], atol=0.03)


@pytest.mark.parametrize("env_id", [IOT, IOT_UE])
def test_lone_ue_reaches_reward_bound(env_id):
    scores = get_agent_scores(env_id, "immediate", **LONE_UE, **FEW_SLOTS)
    assert scores["delay_ms"] == pytest.approx(1000 + ROUND_TRIP_MS)
    assert scores["energy"] == 62.5
    assert scores["energy_mj"] == pytest.approx(0.545 * 62.5 + 0.09 * (937.5 + ROUND_TRIP_MS))
    assert scores["reward"] == pytest.approx(compute_reward_bound(make_task(env_id, LONE_UE)))


def test_each_replica_costs_energy_at_its_power_level():
    settings = {"step3_receiver": "capture", "step3_fading": "none", "power_levels_db": -10}
    scores = get_agent_scores(IOT, "immediate", replicas=3, **settings, **LONE_UE, **FEW_SLOTS)
    expected_mj = 0.0545 * 187.5 + 0.09 * (812.5 + ROUND_TRIP_MS)
    assert scores["energy_mj"] == pytest.approx(expected_mj)


def test_broadcast_applies_from_next_window():
    env = gym.make(IOT, **LONE_UE)
    names, encode_action = env.unwrapped.observation_names, env.unwrapped.encode_action
    env.reset(seed=0)
    actions = [encode_action(replicas=3), encode_action(barring=0), encode_action()]
    decoded_counts = [48 * env.step(action)[0][names.index("decoded")] for action in actions]
    np.testing.assert_allclose(decoded_counts, [1, 3, 0], atol=1e-5)


@pytest.mark.compiled
def test_barred_ue_waits_geometric_time_and_spends_no_attempt():
    settings = {"arrivals": 5, "resources": 10_000, "orbits": None}
    policy = make_constant_station_policy(settings, IOT, barring=0.25)
    scores = get_agent_scores(IOT, policy, seeds=1, slots=1000, warmup=50, **settings)
    assert scores["attempts"] == pytest.approx(1, abs=0.002)
    assert scores["delay_ms"] == pytest.approx(4000 + ROUND_TRIP_MS, rel=0.04)


@pytest.mark.compiled
def test_least_snr_bars_exactly_the_ues_below_it():
    settings = {"propagation": "urban", "controls": "min_snr", "deadline_ms": 9000}
    policy = make_constant_station_policy(settings, IOT, min_snr_db=18)
    ues = raenv.records(IOT, policy, **settings, **QUICK, **IOT_WITHOUT_ORBITS)
    assert 0.2 < (ues["attempts"] > 0).mean() < 0.5
    assert (ues["attempts"] > 0).equals(ues["snr_db"] >= 18)


@pytest.mark.compiled
def test_waiting_spends_no_attempt_and_ends_at_deadline():
    def wait(observations):
        return np.zeros(len(observations), int)

    scores = get_agent_scores(IOT_UE, wait, deadline_ms=5000, **QUICK, **IOT_WITHOUT_ORBITS)
    assert scores[["failure_rate", "attempts", "energy", "delay_ms"]].tolist() == [1, 0, 0, 5000]


@pytest.mark.compiled
def test_reserved_resources_isolate_a_class():
    classes = {"alarm": {"arrivals": 1, "resources": 4, "replicas": 2}, "meter": {"arrivals": 200}}
    scores = get_agent_scores(
        IOT, "immediate", ue_classes=classes, traffic="fixed", **QUICK, **IOT_WITHOUT_ORBITS
    )
    assert scores["failure_rate_alarm"] == 0
    assert scores["energy_alarm"] == 125
    assert scores["failure_rate_meter"] > 0.99


def test_station_limits_replicas_of_deciding_ues():
    def send_four(observations):
        return np.full(len(observations), 4)

    station = make_constant_station_policy(LONE_UE, IOT, replicas=2)
    agent = raenv.Agent(send_four, station=station)
    assert get_agent_scores(IOT_UE, agent, **FEW_SLOTS, **LONE_UE)["mean_replicas"] == 2


def test_difference_credit_counts_the_ue_that_a_sender_blocks():
    settings = {"traffic": "fixed", "arrivals": 3, "resources": 1, "max_ues": 3, "orbits": None}
    settings |= {"reward_fn": lambda outcomes: outcomes.admitted, "credit": "difference"}
    env = raenv.batched_env(IOT_UE, 3, **settings)
    env.reset(seed=0)
    rewards = env.step(np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1]]))[1]
    assert rewards.tolist() == [[1, 0, 0], [-1, -1, 0], [0, 0, 0]]


@pytest.mark.compiled
def test_uniform_spread_is_uniform_until_deadline():
    settings = {"arrivals": 10, "resources": 10_000, "deadline_ms": 6000, "max_attempts": 1}
    settings |= IOT_WITHOUT_ORBITS
    ues = raenv.records(IOT_UE, "uniform-spread", seeds=1, slots=500, warmup=0, **settings)
    shares = (ues["delay_ms"] // 1000).value_counts(normalize=True).sort_index()
    assert shares.index.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(shares, 0.2, atol=0.02)


@pytest.mark.compiled
@pytest.mark.parametrize("env_id", [IOT, IOT_UE])
def test_crdsa_and_irsa_bring_their_cancellation(env_id):
    table = raenv.compare(
        env_id, ["immediate", "crdsa", "irsa"], max_attempts=1, **QUICK, **IOT_WITHOUT_ORBITS
    )
    np.testing.assert_allclose(table["mean_replicas"], [1, 2, 3.6], atol=0.1)
    assert table["failure_rate"][0] > 0.2 > 0.05 > table["failure_rate"][1:].max()


@pytest.mark.parametrize("env_id", [IOT, IOT_UE])
def test_shared_agent_names_resolve_to_iot_rules(env_id):
    task = make_task(env_id, {})
    assert "dynamic-acb" in list_fitted_baselines(task)
    assert list_oracles(task) == ["oracle-backlog"]
    assert {"dynamic-acb", "oracle-backlog"} <= set(list_agents_for(env_id))
    assert load_agent("dynamic-acb", env_id) is not load_agent("dynamic-acb", "LeoRach-v0")


@pytest.mark.compiled
@pytest.mark.parametrize("env_id", [IOT, IOT_UE])
def test_access_rules_hold_slotted_aloha_capacity_in_a_burst(env_id, monkeypatch):
    monkeypatch.setattr(policies.TunedRule, "budget_seconds", 0.5)
    settings = {"traffic": "burst", "burst_ues": 600, "burst_ms": 5000, "max_attempts": 8}
    agents = ["immediate", "dynamic-acb", "oracle-backlog"]
    table = raenv.compare(env_id, agents, seeds=4, deadline_ms=100_000, orbits=None, **settings)
    immediate, dynamic, oracle = table["failure_rate"]
    assert immediate > 0.4
    assert dynamic < 0.15
    assert oracle < 0.05


def test_device_keeps_its_propagation_under_every_policy():
    settings = {"propagation": "urban", "devices": 5, "arrivals": 1, "deadline_ms": 5000}
    settings |= {"orbits": None, "resources": 8}
    ues = raenv.records(IOT_UE, ["immediate", "random"], seeds=1, slots=20, warmup=0, **settings)
    assert len(ues) > 20
    assert ues.groupby("device")["snr_db"].nunique().tolist() == [1] * 5
    assert ues["snr_db"].nunique() == 5


def test_frame_has_the_track_of_the_receiving_satellite():
    env = gym.make(IOT, render_mode="rgb_array", start_time="2026-01-01T03:00Z")
    env.reset(seed=0)
    while not env.step(env.unwrapped.encode_action())[-1]["admitted"]:
        pass
    env.render()
    renderer = env.unwrapped._renderers[0]
    (track,) = renderer._sky.artists[0].get_segments()
    assert np.linalg.norm(track[-1] - track[0]) > 0.1
    assert len(renderer._replicas.get_offsets()) > 0


def test_frame_has_a_marker_for_each_replica():
    env = gym.make(IOT, render_mode="rgb_array", replicas=3, **LONE_UE | {"arrivals": 5})
    env.reset(seed=0)
    env.step(env.unwrapped.encode_action())
    env.render()
    points = env.unwrapped._renderers[0]._replicas.get_offsets()
    assert np.bincount(points[:, 1].astype(int)).tolist() == [0, 3, 3, 3, 3, 3]
