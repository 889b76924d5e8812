import copy
import pickle

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
from helpers import (
    ACCESS_UE_IDS,
    CHANNEL,
    CONSTELLATION,
    IOT_UE,
    LEO,
    LEO_UE,
    MIMO,
    UE_IDS,
    get_agent_scores,
    make_covered_settings,
    make_load_settings,
    make_terminal_settings,
)
from pettingzoo import test as checks

import raenv

every_id = pytest.mark.parametrize("env_id", UE_IDS)


def run_slots(env, policy, slots, seed=0):
    """Return each slot's stacked observations and rewards, and the final infos."""
    observations = env.reset(seed=seed)[0] if seed is not None else env.last_observations
    trace = []
    for _ in range(slots):
        observation_rows = np.stack(list(observations.values()))
        observations, rewards, *_, infos = env.step(
            dict(zip(env.agents, policy(observation_rows), strict=True))
        )
        trace.append(np.column_stack([observation_rows, list(rewards.values())]))
    env.last_observations = observations
    return np.array(trace), infos


def transmit_always(observation_rows):
    return np.ones(len(observation_rows), int)


@pytest.mark.slow
@every_id
@pytest.mark.filterwarnings("error")
def test_pettingzoo_checks_pass(env_id):
    checks.parallel_api_test(raenv.parallel_env(env_id), 3)
    # The run time of the AEC checks is quadratic in the agent count.
    terminal_limit = {"max_ues": 64} if env_id in (LEO_UE, CONSTELLATION) else {}
    terminal_limit |= {"devices": 32} if env_id == IOT_UE else {}
    checks.parallel_api_test(raenv.parallel_env(env_id, **terminal_limit, episode_slots=30), 40)
    checks.api_test(raenv.aec_env(env_id, **terminal_limit), 2)
    checks.api_test(raenv.aec_env(env_id, **make_terminal_settings(env_id, 8), episode_slots=5), 20)
    checks.parallel_seed_test(lambda: raenv.parallel_env(env_id, **terminal_limit), 20)
    checks.seed_test(lambda: raenv.aec_env(env_id, **terminal_limit), 20)
    checks.state_test(
        raenv.aec_env(env_id, **terminal_limit), raenv.parallel_env(env_id, **terminal_limit), 2
    )
    limit = make_terminal_settings(env_id, 4)
    checks.max_cycles_test(
        type("module", (), {
            "parallel_env": lambda **overrides: raenv.parallel_env(env_id, **limit, **overrides),
            "env": lambda **overrides: raenv.aec_env(env_id, **limit, **overrides),
        })
    )  # fmt: skip


def test_registry_creates_small_scenarios_with_contention():
    assert pettingzoo.make("parallel", LEO, scenario="leo-small").task.id == LEO_UE
    assert len(pettingzoo.make("aec", MIMO, scenario="mimo-small").possible_agents) == 32
    for env_id, scenario, agent in (
        (LEO_UE, "leo-small", "p-star"),
        (MIMO, "mimo-small", "mlp-sucre"),
    ):
        result = get_agent_scores(env_id, agent, scenario=scenario)
        assert result["collision_rate"] > 0.07
        assert result["blocked_rate"] < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "name"), [(LEO_UE, "p-star"), (MIMO, "mlp-sucre")])
def test_paper_agent_scores_match_gymnasium(env_id, name):
    env = raenv.parallel_env(env_id, credit="team", episode_slots=1500)
    agent = raenv.make_agent(name, env, seed=0)
    trace, infos = run_slots(
        env,
        lambda observation_rows: agent.predict(observation_rows)[0],
        1500,
        raenv.evaluation_seed(0),
    )
    metrics, compared = (
        infos["ue_0"]["metrics"],
        get_agent_scores(env_id, name, seeds=1, slots=1500, warmup=0),
    )
    assert metrics["blocked_rate"] == 0
    assert env.agents == []
    assert trace[:, 0, -1].mean() == pytest.approx(metrics["reward"])
    for metric in ("throughput", "delay_ms", "attempts", "reward"):
        assert metrics[metric] == pytest.approx(compared[metric], rel=0.02)
    assert env.observation_space("ue_0") == gym.make(env_id).observation_space


@pytest.mark.parametrize(
    ("credit", "expected"),
    [
        ("difference", [0, 1, 0, 0]),
        ("team", [1, 1, 1, 1]),
        ("individual", [0, 1, 0, 0]),
        ("contention", [1, 1, 1, 0]),
    ],
)
def test_pilot_contention_assigns_expected_credit(credit, expected):
    env = raenv.parallel_env(
        MIMO, credit=credit, pilots=1, traffic="fixed", inactive_ues=3000, max_ues=4
    )
    assert list(run_slots(env, lambda observation_rows: [0, 1, 0, 1], 1)[0][0, :, -1]) == expected
    collision_credit = -1 if credit == "difference" else 0
    assert list(run_slots(env, lambda observation_rows: [1, 1, 0, 0], 1)[0][0, :, -1]) == [
        collision_credit,
        collision_credit,
        0,
        0,
    ]
    assert list(run_slots(env, lambda observation_rows: [1, 1, 1, 0], 1)[0][0, :, -1]) == [0] * 4


def test_preamble_contention_assigns_expected_credit():
    settings = {"preambles": 1, "traffic": "fixed", "arrivals": 3, "detector": "ideal", "rtt_ms": 8}

    def get_rewards(credit, actions):
        env = raenv.parallel_env(LEO, credit=credit, max_ues=4, backoff_ms=0, **settings)
        return pytest.approx(list(run_slots(env, lambda observation_rows: actions, 1)[0][0, :, -1]))

    admitted, deferred, collided = 1 - 27 / 200, -15 / 200, -90 / 200
    assert get_rewards("individual", [0, 0, 1, 1]) == [deferred, deferred, admitted, 0]
    assert get_rewards("individual", [1, 0, 1, 0]) == [collided, deferred, collided, 0]
    assert get_rewards("contention", [1, 0, 1, 0]) == [2 * collided + deferred] * 3 + [0]
    assert get_rewards("difference", [0, 0, 1, 1]) == [0, 0, admitted - deferred, 0]
    collision_credit = 2 * collided - admitted - deferred
    assert get_rewards("difference", [1, 0, 1, 0]) == [collision_credit, 0, collision_credit, 0]
    assert get_rewards("difference", [1, 1, 1, 0]) == [collided - deferred] * 3 + [0]
    assert get_rewards("team", [1, 0, 0, 0]) == [admitted + 2 * deferred] * 4


@pytest.mark.parametrize("env_id", ACCESS_UE_IDS)
@pytest.mark.parametrize(
    "reward_fn", [None, lambda outcomes: outcomes.admitted - 0.1 * outcomes.energy]
)
def test_individual_rewards_sum_to_team_reward(env_id, reward_fn):
    # No terminal is credited with the wait of a sleeping or queued packet.
    settings = make_terminal_settings(env_id, 4000) | make_covered_settings(env_id)
    team, individual = (
        run_slots(
            raenv.parallel_env(env_id, credit=credit, **settings, reward_fn=reward_fn),
            transmit_always,
            30,
        )[0]
        for credit in ("team", "individual")
    )
    resources = gym.make(env_id).unwrapped.task.resources
    np.testing.assert_allclose(
        individual[..., -1].sum(axis=1) / resources, team[:, 0, -1], atol=1e-9
    )


@every_id
def test_idle_terminal_actions_are_ignored(env_id):
    env = raenv.parallel_env(env_id, **make_terminal_settings(env_id, 200))
    nan_trace = run_slots(
        env, lambda observation_rows: np.where(observation_rows[:, 0] > 0, 1, np.nan), 40
    )[0]
    assert np.array_equal(nan_trace, run_slots(env, transmit_always, 40)[0])
    assert not nan_trace[nan_trace[..., 0] < 0][:, 1:-1].any()


def test_blocked_requests_incur_failure_penalty():
    settings = {"traffic": "fixed", "arrivals": 5, "delay_scale_ms": 1e12, "detector": "ideal"}
    env = raenv.parallel_env(
        LEO, credit="team", max_ues=1, failure_penalty=2, episode_slots=6, **settings
    )
    trace, infos = run_slots(env, transmit_always, 6)
    assert trace[:, 0, -1] * 104 == pytest.approx([1 - 2 * 4] + [-2 * 5] * 5)
    metrics = infos["ue_0"]["metrics"]
    assert (metrics["blocked_rate"], metrics["attempts"], metrics["failure_rate"]) == (
        33 / 35,  # the seventh slot has opened, and one of its five found the terminal free
        1,
        0,
    )


@every_id
def test_copies_and_action_validation_work_under_extreme_loads(env_id):
    env = raenv.parallel_env(
        env_id, **make_load_settings(env_id, 100) | make_terminal_settings(env_id, 300)
    )
    run_slots(env, lambda observation_rows: 0 * transmit_always(observation_rows), 10)
    assert any(observation_rows[0] > 0 for observation_rows in env.last_observations.values())
    env_copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    for invalid_actions in (
        {},
        *(dict.fromkeys(env.agents, value) for value in (np.nan, 0.5, [1, 1])),
    ):
        with pytest.raises(raenv.UsageError, match="action"):
            env.step(invalid_actions)
    trace = run_slots(env, transmit_always, 30, None)[0]
    assert all(
        np.array_equal(run_slots(env_copy, transmit_always, 30, None)[0], trace)
        for env_copy in env_copies
    )
    assert env.state() in env.state_space
    zero_load = make_load_settings(env_id, 0) | (
        {"objective": "throughput"} if env_id == CHANNEL else {}
    )
    assert not run_slots(raenv.parallel_env(env_id, **zero_load), transmit_always, 200)[0][
        ..., -1
    ].any()


@every_id
def test_finite_traffic_terminates_episode(env_id):
    env = raenv.parallel_env(
        env_id,
        traffic="burst",
        burst_ues=20,
        burst_ms=50,
        **{CONSTELLATION: {"background": 0}, CHANNEL: {"nodes": 3}}.get(env_id, {}),
    )
    env.reset(seed=0)
    while env.agents:
        *_, terminations, truncations, _ = env.step(dict.fromkeys(env.agents, 1))
    assert all(terminations.values())
    assert not any(truncations.values())
    assert env.counts()["admitted"] + env.counts()["gave_up"] == 20
