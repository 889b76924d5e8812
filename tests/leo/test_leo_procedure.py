import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, LEO_UE, get_agent_scores, record_random_trace, run_agent_episode
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import raenv
from raenv.leo import geometry, p_star

SINGLE_UE = {"traffic": "burst", "burst_ues": 1, "burst_ms": 1, "detector": "ideal", "rtt_ms": 8}


def test_propagation_delays_match_paper():
    assert gym.make(LEO).unwrapped.settings.round_trip_ms == pytest.approx(7.17, abs=0.005)
    one_way_ms = geometry.compute_round_trip_ms(geometry.compute_slant_range_km(600, [90, 10])) / 2
    np.testing.assert_allclose(one_way_ms, [2.0, 6.44], atol=0.01)  # the paper's introduction


@pytest.mark.parametrize(("altitude_km", "rtt_ms"), [(600, 12.89), (1200, 20.89), (35_786, 270.73)])
def test_round_trip_matches_tr_38821(altitude_km, rtt_ms):
    settings = gym.make(LEO, altitude_km=altitude_km, elevation_deg=10).unwrapped.settings
    assert settings.round_trip_ms == pytest.approx(rtt_ms, rel=1e-4, abs=0.01)


@pytest.mark.parametrize(
    ("env_id", "ues", "action", "ends_ms", "energy"),
    [
        (LEO, 1, 1, 2 * 8 + 11, 4),  # admitted
        (LEO_UE, 1, 0, 8 + 4, 1),  # deferred
        (LEO, 1, -1, 8 + 1 + 10, 1),  # no RAR
        (LEO, 2, 1, 2 * 8 + 10 + 64, 4),  # collided
    ],
)
def test_each_outcome_has_expected_delay_and_energy(env_id, ues, action, ends_ms, energy):
    def predict_constant(observations):
        return np.full((len(observations), 6) if env_id == LEO else len(observations), action)

    settings = SINGLE_UE | {"burst_ues": ues, "preambles": 1, "backoff_ms": 0}
    one_attempt, two_attempts = (
        raenv.records(env_id, predict_constant, seeds=1, max_attempts=limit, **settings)
        for limit in (1, 2)
    )
    assert list(one_attempt["delay_ms"]) == [ends_ms] * ues
    assert list(one_attempt["energy"]) == [energy] * ues
    if not one_attempt["admitted"].any():
        assert list(two_attempts["delay_ms"]) == [5 * np.ceil(ends_ms / 5) + ends_ms] * ues


def test_grant_outcomes_are_observed_after_delay():
    env = gym.make(LEO, preambles=1, **SINGLE_UE)
    env.reset(seed=0)
    decoded_index = env.unwrapped.observation_names.index("grants_decoded")
    observed = [env.step(np.ones(6))[0][decoded_index] for _ in range(5)]
    assert observed == [0, 0, 0, 1, 0]  # 8 + 9 ms is in the fourth slot after


@pytest.mark.slow
@given(users=st.integers(1, 150), probability=st.sampled_from([0.2, 0.6, 1.0]))
def test_successes_per_slot_match_closed_form(users, probability):
    env = gym.make_vec(LEO, 400, detector="ideal", traffic="fixed", arrivals=users)
    env.reset(seed=users)
    action = env.unwrapped.encode_action(probability=probability)
    admitted = env.step(np.tile(action, (400, 1)))[4]["admitted"]
    expected = users * probability * (1 - probability / 104) ** (users - 1)
    assert admitted.mean() == pytest.approx(expected, abs=4 * stats.sem(admitted) + 0.02)


@pytest.mark.compiled
@pytest.mark.probed
@pytest.mark.parametrize(
    ("agent", "detector", "arrivals", "delay_ms", "failure_rate", "attempts", "pusch"),
    [
        ("conventional", "ideal", 20, 53.3, 0, 1.28, 0.882),
        ("conventional", "ideal", 46, 915, 0.847, 9.29, 0.069),
        ("dra", "ideal", 20, 33.9, 0, 1.28, 1),
        ("dcra", "ideal", 40, 49.7, 0, 1.33, 0.831),
        ("p-star-exact", "ideal", 20, 34.2, 0, 1.18, 0.945),
        ("p-star-exact", "ideal", 40, 50.0, 0, 1.53, 0.864),
        ("p-star", "cnn", 40, 51.4, 0, 1.54, 0.859),
    ],
)
def test_metrics_match_independent_simulator(
    agent, detector, arrivals, delay_ms, failure_rate, attempts, pusch
):
    result = get_agent_scores(
        LEO, agent, detector=detector, arrivals=arrivals, seeds=16, warmup=1000
    )
    assert result["delay_ms"] == pytest.approx(delay_ms, rel=0.03)
    assert result["failure_rate"] == pytest.approx(failure_rate, abs=0.01)
    assert result["attempts"] == pytest.approx(attempts, abs=0.01)
    assert result["pusch_utilization"] == pytest.approx(pusch, abs=0.01)
    assert result["backlog"] == pytest.approx(
        arrivals * result["delay_ms"] / 5, rel=0.01
    )  # Little's law
    assert result["steady"]


@pytest.mark.compiled
def test_episode_return_matches_ue_outcomes():
    settings = {"scenario": "leo-burst", "burst_ues": 9000, "burst_ms": 300, "deadline_ms": 900}
    episode_return, info = run_agent_episode(gym.make(LEO, failure_penalty=3, **settings), "random")
    failed, delay_ms = info["metrics"]["failure_rate"], info["metrics"]["delay_ms"]
    assert info["terminated"]
    assert 0 < failed < 1
    assert episode_return * 104 / 9000 == pytest.approx(1 - failed - 3 * failed - delay_ms / 5000)


def test_out_of_range_actions_are_clipped():
    envs = [gym.make(LEO) for _ in range(2)]
    for env, size in zip(envs, (1, np.inf), strict=True):
        env.reset(seed=0)
        env.step(size * np.array([1, -1, 1, -1, 1, -1.0]))
    assert np.array_equal(*(record_random_trace(env, 30, False) for env in envs))


@pytest.mark.slow
@given(users=st.integers(6, 600), seed=st.integers(0, 99))
def test_p_star_matches_brute_force_maximum(users, seed):
    confusion = np.random.default_rng(seed).dirichlet(np.ones(7), 7) * 0.2 + 0.8 * np.eye(7)
    counts, levels = np.arange(7), np.linspace(0, 1, 256)
    exact, taylor = (
        p_star.compute_p_star_table(confusion, 104, mode)[users] for mode in (True, False)
    )
    for estimate in range(1, 7):
        weights = confusion[:, estimate] * stats.binom.pmf(counts, users, 1 / 104)  # (16), (17)
        success = [weights @ stats.binom.pmf(1, counts, level) for level in levels]  # (10)
        assert success[round(exact[estimate - 1] * 255)] == pytest.approx(max(success))
        first, second, third = (
            weights @ np.prod([counts - n for n in range(m)], 0) for m in (1, 2, 3)
        )
        roots = np.roots([1.5 * third, -2 * second, first])  # (13)
        expected = min(roots.min(), 1) if np.isreal(roots).all() else exact[estimate - 1]
        assert taylor[estimate - 1] == pytest.approx(expected, abs=0.51 / 255)


def test_p_star_is_reciprocal_where_equation_14_is_invalid():
    table = p_star.compute_p_star_table(np.eye(7), 104, exact=False)[60]
    np.testing.assert_allclose(table[[0, 1, 4, 5]], [1, 1 / 2, 1 / 5, 1 / 6], atol=1 / 255)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["p-star", "p-star-exact", "conventional", "p-tuned"])
def test_baseline_scores_match_in_satellite_and_ue_envs(agent):
    satellite, ues = (
        get_agent_scores(env_id, agent, seeds=2, slots=300, arrivals=25) for env_id in (LEO, LEO_UE)
    )
    assert ues.to_dict() == pytest.approx(satellite.to_dict())


def test_observation_hides_true_counts():
    """A threshold detector cannot tell 3 UEs on the only preamble from 30."""
    settings = {"preambles": 1, "detector": "threshold", "traffic": "fixed"}
    for env_id in (LEO, LEO_UE):
        low_load, high_load = (
            gym.make(env_id, arrivals=n, **settings).reset(seed=0)[0] for n in (3, 30)
        )
        assert np.array_equal(low_load, high_load)
