"""The massive-MIMO base station, and joint control by a station and its UEs."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    LEO,
    LEO_UE,
    MIMO,
    MIMO_BS,
    always_transmit,
    get_agent_scores,
    make_constant_station_policy,
)
from pettingzoo import test as checks

import raenv
from raenv_baselines.mimo.attempt_limit import _LOADS, estimate_energy_by_load


@pytest.mark.parametrize(
    ("thousands", "limit", "throughput"),
    [(3, 5, 0.30), (8, 10, 0.72), (10, 5, 0.75), (14, 3, 0.79), (20, 2, 0.81), (40, 1, 0.84)],
)
def test_throughput_matches_independent_simulator(thousands, limit, throughput):
    station = make_constant_station_policy({}, MIMO_BS, attempts=limit, threshold=0.45)
    result = get_agent_scores(MIMO_BS, station, inactive_ues=1000 * thousands)
    assert result["throughput"] == pytest.approx(throughput, abs=0.015)


@pytest.mark.parametrize("env_id", [LEO, MIMO_BS])
def test_station_and_ue_envs_share_defaults(env_id):
    station = gym.make(env_id).task
    ues = gym.make(station.partner).settings
    assert [name for name, value in ues if value != getattr(station.settings, name)] == [
        "episode_slots"
    ]


def test_sucre_scores_match_in_station_and_ue_envs():
    ues, station = (
        get_agent_scores(env_id, "sucre", inactive_ues=8000, seeds=16) for env_id in (MIMO, MIMO_BS)
    )
    for metric in ("throughput", "attempts", "recall"):
        assert abs(ues[metric] - station[metric]) < ues[f"{metric}_ci"] + station[f"{metric}_ci"]


@pytest.mark.compiled
def test_constant_control_matches_setting():
    settings = {"controls": ("attempts", "threshold", "retry", "barring")}
    station = make_constant_station_policy(
        settings, MIMO_BS, attempts=3, threshold=0.25, retry=0.75, barring=0.5
    )
    fixed = {"max_attempts": 3, "threshold": 0.25, "retry_probability": 0.75, "barring": 0.5}
    actual, expected = (
        get_agent_scores(MIMO_BS, station, **settings),
        get_agent_scores(MIMO_BS, "sucre", **fixed),
    )
    for metric in ("delay_ms", "throughput", "attempts"):  # only the first slot's barring differs
        assert actual[metric] == pytest.approx(expected[metric], abs=2 * actual[f"{metric}_ci"])
    assert actual["delay_ms"] > 15


def test_station_observes_energy_and_step3_outcomes():
    env = gym.make_vec(MIMO_BS, 64, inactive_ues=20_000, max_attempts=1)
    env.reset(seed=0)
    steps = [env.step(np.zeros((64, 2))) for _ in range(100)]
    decoded = env.task.known(np.concatenate([step[0] for step in steps]))
    np.testing.assert_allclose(
        decoded.decoded, np.concatenate([step[1] for step in steps]), atol=1e-6
    )
    assert np.interp(
        decoded.energy.mean(), estimate_energy_by_load(env.task), _LOADS
    ) == pytest.approx(2, rel=0.08)


@pytest.mark.compiled
@pytest.mark.filterwarnings("error", "ignore:.*(observation|Agents have different|agent names).*")
@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        (LEO, {"scenario": "leo-small", "controls": ("backoff", "barring")}),
        (MIMO_BS, {"scenario": "mimo-small"}),
    ],
)
def test_env_with_station_passes_pettingzoo_checks(env_id, settings):
    settings = settings | {"station": True}
    env = raenv.parallel_env(env_id, **settings)
    checks.parallel_api_test(env, 210)
    checks.parallel_seed_test(lambda: raenv.parallel_env(env_id, **settings), 20)
    checks.state_test(raenv.aec_env(env_id, **settings), env, 2)
    station_only = gym.make(env_id, **{k: v for k, v in settings.items() if k != "station"})
    assert env.observation_space("station") == station_only.observation_space
    assert env.action_space("station") == station_only.action_space
    env.reset(seed=0)
    actions = dict.fromkeys(env.agents, 1) | {"station": np.zeros(2)}
    env_copy = copy.deepcopy(env)
    for invalid_action in (np.full(2, np.nan), np.zeros(3)):
        with pytest.raises(raenv.UsageError, match="action"):
            env.step(actions | {"station": invalid_action})
    np.testing.assert_equal(env.step(actions), env_copy.step(actions))


def test_attempt_limit_applies_immediately_and_threshold_next_slot():
    """The limit holds for this slot's failures, and the threshold from the next slot's Step 2."""
    env = raenv.batched_env(MIMO, 1, station=True, pilots=1, traffic="fixed", inactive_ues=4000)
    env.reset(seed=0)
    no_transmissions = np.zeros((1, env.terminals))
    (_, station), _, _, _, _ = env.step(
        (no_transmissions, [env.encode_action(attempts=1, threshold=0)])
    )
    assert env.counts()["gave_up"] == env.deciding.sum() == 4
    assert station[0, env.station_observation_names.index("attempt_limit")] == np.float32(0.1)
    env.step((no_transmissions, [env.encode_action(attempts=10, threshold=1)]))
    assert env.counts()["gave_up"] == 4
    assert env.deciding.sum() < 2


@pytest.mark.compiled
def test_pair_with_passive_side_matches_single_agent():
    station = make_constant_station_policy({}, MIMO_BS, attempts=2, threshold=0.4)
    pair, station_only = (
        get_agent_scores(MIMO, raenv.Agent(always_transmit, station=station)),
        get_agent_scores(MIMO_BS, station),
    )
    assert pair["throughput"] == pytest.approx(station_only["throughput"], abs=0.004)
    agents = [
        raenv.Agent("p-star", station="p-star", controls="backoff"),
        "p-star",
        raenv.Agent(always_transmit, station="p-star"),
    ]
    table = raenv.compare(LEO_UE, agents, seeds=4, slots=500)
    assert list(table["agent"])[:2] == ["p-star + p-star", "p-star"]
    assert table["reward"][0] == table["reward"][1] == pytest.approx(table["reward"][2], abs=0.004)


@pytest.mark.compiled
def test_pair_score_matches_manual_loop():
    settings = {"scenario": "mimo-small", "controls": "attempts", "control_period_slots": 7}
    env = raenv.parallel_env(MIMO, station=True, episode_slots=200, **settings)

    def predict_station(observations):
        return np.where(observations[:, :1] > 1.5, -1.0, 1.0)

    ues, bs = (
        raenv.make_agent("mlp-sucre", env),
        raenv.make_agent(predict_station, env, station=True),
    )
    observations, total = env.reset(seed=raenv.evaluation_seed(0))[0], 0
    while env.agents:
        actions = {"station": bs.predict(observations.pop("station"))[0]}
        actions |= zip(
            observations, ues.predict(np.stack(list(observations.values())))[0], strict=True
        )
        observations, rewards, *_ = env.step(actions)
        total += rewards["station"]
    pair = raenv.Agent("mlp-sucre", station=predict_station)
    assert get_agent_scores(MIMO, pair, seeds=1, slots=200, warmup=0, **settings)[
        "reward"
    ] == pytest.approx(total / 200)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gym.make(MIMO, station=True), "parallel_env"),
        (lambda: raenv.make_sb3_env(MIMO, per_terminal=True, station=True), "batched_env"),
        (lambda: raenv.parallel_env("LeoConstellation-v0", station=True), "has none"),
        (lambda: raenv.parallel_env(MIMO, station="sucre"), "raenv.Agent"),
        (lambda: raenv.compare(MIMO, "sucre", station=True), "raenv.Agent"),
        (lambda: raenv.Agent(["sucre"] * 2, station=["sucre"] * 3), "2 UE policies for 3"),
        (lambda: gym.make(MIMO_BS, observation="extended"), "no effect"),
        (lambda: gym.make(MIMO_BS, controls="grants"), "attempts, threshold"),
        (lambda: raenv.compare(MIMO_BS, "dynamic-limit", controls="retry"), "needs 'attempts'"),
    ],
)
def test_invalid_station_usage_raises_usage_error(call, message):
    with pytest.raises(raenv.UsageError, match=message):
        call()
