"""Satellite selection by UEs in a constellation."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import CONSTELLATION, LEO, QUICK, always_transmit, get_agent_scores

import raenv

IDENTICAL_SATELLITES = {
    "satellite_pass": False,
    "background": 0,
    "detector": "ideal",
    "elevation_deg": 30,
}


def select_uniformly(observations):
    return np.tile([0, 1 / 3, 1 / 3, 1 / 3], (len(observations), 1))


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("apart", "together"),
    [
        ({}, {}),
        ({"step3_receiver": "capture"}, {"step3_receiver": "capture"}),
        tuple(
            {"ue_classes": {"a": {"preambles": n, "arrivals": 7}, "b": {"arrivals": 20}}}
            for n in (5, 15)
        ),
    ],
)
def test_identical_satellites_match_one_with_pooled_preambles(apart, together):
    load = {} if "ue_classes" in apart else {"arrivals": 30}
    actual = get_agent_scores(
        CONSTELLATION, select_uniformly, preambles=20, **IDENTICAL_SATELLITES, **apart, **load
    )
    expected = get_agent_scores(LEO, "p-star", preambles=60, detector="ideal", **together, **load)
    for metric in (
        "delay_ms",
        "attempts",
        "failure_rate",
        "throughput",
        "pusch_utilization",
        "reward",
    ):
        assert (
            abs(actual[metric] - expected[metric])
            <= actual[f"{metric}_ci"] + expected[f"{metric}_ci"]
        )


@pytest.mark.slow
def test_baseline_ranking_matches_independent_simulator():
    agents = ["highest-elevation", "least-loaded", "random", "softmax-tuned", "pretrained"]
    table = raenv.compare(
        CONSTELLATION, agents, seeds=4, slots=1400, warmup=500, baseline="pretrained"
    )
    assert list(table["delay_ms"][:4]) == pytest.approx([158, 138, 84, 68], rel=0.15)
    assert list(table["failure_rate"][:4]) == pytest.approx([0.3, 0.13, 0.013, 0.002], abs=0.04)
    assert table["delay_ms"][:4].is_monotonic_decreasing
    assert table["reward_diff"][3] < table["reward_diff_ci"][3]


def test_wait_action_adds_slot_without_attempt():
    def wait_three_slots(observations):
        return (observations[:, 8] > 0.06).astype(int)

    settings = {
        "traffic": "burst",
        "burst_ues": 1,
        "burst_ms": 1,
        "seeds": 1,
        **IDENTICAL_SATELLITES,
    }
    (immediate,), (delayed,), (never,) = (
        raenv.records(CONSTELLATION, agent, **settings).to_dict("records")
        for agent in (
            always_transmit,
            wait_three_slots,
            lambda observations: 0 * always_transmit(observations),
        )
    )
    assert delayed["delay_ms"] == pytest.approx(immediate["delay_ms"] + 15)
    assert (delayed["attempts"], delayed["energy"]) == (1, 4)
    assert (never["admitted"], never["delay_ms"], never["energy"]) == (False, 5 * (10 + 10), 0)


def test_observation_reports_elevations_round_trips_and_loads():
    env = raenv.batched_env(
        CONSTELLATION, 1, background=0, arrivals=5, pass_ms=3000, broadcast_ms=100
    )
    observations, rows = env.reset(seed=0)[0], []
    for _ in range(600):
        rows.append(observations[env.deciding].mean(axis=0) if env.deciding.any() else rows[-1])
        observations = env.step(np.full((1, env.terminals), 2))[0]
    decoded = env.task.known(np.array(rows))
    np.testing.assert_allclose(
        decoded.elevations_deg[200:, 0], decoded.elevations_deg[:-200, 1], atol=3
    )
    assert decoded.elevations_deg.min() == pytest.approx(10, abs=0.2)
    assert decoded.rtts_ms.max() == pytest.approx(12.89, abs=0.1)
    assert decoded.loads.mean(axis=0) == pytest.approx([0, 5 / 104, 0], abs=0.006)
    assert set(np.flatnonzero(abs(np.diff(decoded.loads[:, 1])) > 1e-5) % 20) <= {19, 0}


def test_step_rewards_penalize_congestion_and_sum_to_total():
    env = gym.make(
        CONSTELLATION, arrivals=200, traffic="fixed", max_attempts=1, **IDENTICAL_SATELLITES
    )
    env.reset(seed=0)
    rewards = np.reshape([env.step(1 if turn % 200 else 2)[1] for turn in range(4000)], (20, 200))
    assert (rewards[1:, 0] > rewards[1:, 1] + 0.5).all()
    assert abs(rewards[10:, -1].mean()) < 5 < abs(rewards[0, -1])
    assert rewards.sum() == pytest.approx(env.metrics()["reward"] * 312 * 20)


@pytest.mark.compiled
def test_waveform_throughput_matches_table():
    options = {"arrivals": 20, "background": 5, "preambles": 20, **QUICK}
    table, waveform = (
        get_agent_scores(CONSTELLATION, select_uniformly, phy=phy, **options)
        for phy in ("table", "waveform")
    )
    assert waveform["throughput"] == pytest.approx(table["throughput"], rel=0.05)


@pytest.mark.parametrize(
    "settings", [{"satellites": 65}, {"satellites": 60, "preambles": 2000}, {"background": (5, 1)}]
)
def test_out_of_range_settings_raise_usage_error(settings):
    with pytest.raises(raenv.UsageError, match=next(iter(settings))):
        gym.make(CONSTELLATION, **settings)
