"""The shared channel against closed forms, and its baselines against published results."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL, get_agent_scores
from hypothesis import given
from hypothesis import strategies as st

import raenv
from raenv.core.lookup import make_task
from raenv_baselines.benchmark.channel_bounds import compute_reward_bound

TDMA = {"tdma": "0110010000"}
SINGLE_NODE = {"nodes": 1, "objective": "throughput"}


def make_constant_policy(probability):
    return lambda observations: np.full(len(observations), float(probability))


def decode_ages(observations):
    return np.rint(np.expm1(3 * observations[:, 1].astype(float)))


@pytest.mark.parametrize(("nodes", "probability", "erased"), [(10, 0.1, 0), (4, 0.4, 0.2)])
def test_aloha_matches_closed_forms(nodes, probability, erased):
    result = get_agent_scores(
        CHANNEL,
        make_constant_policy(probability),
        nodes=nodes,
        erasure_probability=erased,
        seeds=16,
    )
    throughput = nodes * probability * (1 - probability) ** (nodes - 1) * (1 - erased)
    assert result["throughput"] == pytest.approx(throughput, rel=0.02)
    assert result["information_age_ms"] == pytest.approx(nodes / throughput, rel=0.03)
    assert result["fairness"] > 0.98


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "channels", "age"), [(10, 1, 5.5), (12, 3, 2.5)])
def test_round_robin_attains_reward_bound(nodes, channels, age):
    settings = {"nodes": nodes, "channels": channels}
    result = get_agent_scores(
        CHANNEL, "oracle-round-robin", seeds=1, slots=200, warmup=40, **settings
    )
    assert list(result[["information_age_ms", "age_ratio", "throughput"]]) == [age, 1, 1]
    assert result["reward"] == pytest.approx(compute_reward_bound(make_task(CHANNEL, settings)))
    assert result["failure_rate"] == 0


def test_single_transmitting_node_gives_minimum_fairness():
    env = raenv.batched_env(CHANNEL, nodes=4)
    env.reset(seed=0)
    for _ in range(100):
        observations = env.step([[0, 0, 1, 0]])[0][0]
    assert list(decode_ages(observations)) == [101, 101, 1, 101]  # row k is always node k
    assert (env.metrics()["throughput"], env.metrics()["fairness"]) == (1, 0.25)


@pytest.mark.slow
def test_threshold_aloha_converges_to_published_limit():
    """The limit is 1.4169 n (Yavascan and Uysal). Staggered ages avoid the congested state."""
    nodes, rng, measured = 1000, np.random.default_rng(0), []
    env = raenv.batched_env(CHANNEL, nodes=nodes, episode_slots=10**6)
    observations, _ = env.reset(seed=0)
    for slot in range(14_000):
        if slot < 2.2 * nodes:
            sends = np.arange(nodes) * 2.2 // 1 == slot
        else:
            sends = (decode_ages(observations[0]) >= 2.2 * nodes) & (
                rng.random(nodes) < 4.69 / nodes
            )
        observations = env.step(sends[None])[0]
        measured.append(decode_ages(observations[0]).mean() / nodes)
    assert np.mean(measured[7_000:]) == pytest.approx(1.4169, rel=0.03)


@pytest.mark.parametrize(
    ("neighbours", "best"),
    [
        ([TDMA], 0.70),
        ([TDMA, {"aloha": 0.2}], 0.56),
        ([{"window": 4}], 0.60),
        ([{"backoff": 2}], 0.778),
    ],
)
def test_best_constant_throughput_with_neighbours_matches_reference(neighbours, best):
    agents = {str(probability): make_constant_policy(probability) for probability in (0, 0.5, 1)}
    table = raenv.compare(CHANNEL, agents, neighbours=neighbours, **SINGLE_NODE)
    assert table["throughput"].max() == pytest.approx(best, abs=0.01)
    assert list(table["reward"]) == pytest.approx(list(table["throughput"]))


@pytest.mark.parametrize(("neighbours", "best"), [([TDMA], 1), ([TDMA, {"aloha": 0.2}], 0.8)])
def test_frame_learner_attains_optimum_with_tdma_neighbour(neighbours, best):
    settings = {"neighbours": neighbours, **SINGLE_NODE}
    assert get_agent_scores(CHANNEL, "frame-learner", **settings)["reward"] == pytest.approx(
        best, abs=0.01
    )
    assert compute_reward_bound(make_task(CHANNEL, settings)) == best


def test_yielding_last_window_slot_attains_optimum():
    names = make_task(CHANNEL, {}).base_names

    def yield_last_window_slot(observations):
        sent, success, collision = (
            observations[:, names.index(f"{name}_0") :][:, :3]
            for name in ("sent", "success", "collision")
        )
        return (collision + success * (1 - sent)).any(axis=1)

    result = get_agent_scores(
        CHANNEL, yield_last_window_slot, neighbours={"window": 4}, **SINGLE_NODE
    )
    assert result["throughput"] == pytest.approx(0.7, abs=0.01)


def test_backoff_aloha_matches_published_throughput():
    assert get_agent_scores(CHANNEL, "backoff-aloha", nodes=10)["throughput"] == pytest.approx(
        0.375, abs=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "throughput"), [(10, 0.935), (20, 0.914)])
def test_aloha_qt_matches_published_results(nodes, throughput):
    result = get_agent_scores(CHANNEL, "aloha-qt", nodes=nodes, warmup=3_000, slots=3_000)
    assert result["throughput"] == pytest.approx(throughput, abs=0.02)
    assert result["fairness"] == pytest.approx(0.73, abs=0.08)


def collect_observations(steps, **settings):
    """Return node 0's observations by name, after each pair of actions in `steps`."""
    env = raenv.batched_env(CHANNEL, nodes=2, **settings)
    env.reset(seed=0)
    rows = [env.step([actions])[0][0, 0] for actions in steps]
    return dict(zip(env.observation_names, np.transpose(rows).tolist(), strict=True))


def test_observations_follow_feedback_type_and_delay():
    steps = [(0, 1), (1, 1), (1, 0), (0, 0), (0, 0)]
    assert collect_observations(steps)["success_0"] == [1, 0, 1, 0, 0]
    assert collect_observations(steps, feedback="ack")["success_0"] == [0, 0, 1, 0, 0]
    delayed = collect_observations(steps, feedback_delay_slots=2)
    assert (delayed["success_0"], delayed["collision_0"]) == ([0, 0, 1, 0, 1], [0, 0, 0, 1, 0])
    assert delayed["age"] == sorted(delayed["age"][:4]) + delayed["age"][1:2]
    assert collect_observations([(0, 1)] * 5, feedback="ack") == collect_observations(
        [(0, 0)] * 5, feedback="ack"
    )


def test_churn_keeps_node_count_within_range():
    env = raenv.batched_env(CHANNEL, nodes=(2, 5), churn_slots=2)
    observations, counts = env.reset(seed=0)[0][0], set()
    for _ in range(400):
        before, observations = observations, env.step(np.zeros((1, 5), int))[0][0]
        counts.add(int((observations[:, 0] > 0).sum()))
        assert set(decode_ages(observations[(observations[:, 0] > 0) & (before[:, 0] < 0)])) <= {1}
    assert counts == {2, 3, 4, 5}


def test_difference_credit_equals_marginal_age_change():
    env = raenv.batched_env(CHANNEL, nodes=2)
    env.reset(seed=0)
    steps = [(0, 0), (0, 0), (1, 0), (0, 0), (1, 1)]
    credits = np.array([env.step([actions])[1][0] for actions in steps])
    np.testing.assert_allclose(3 * credits[2:], [[3, 0], [0, 0], [-5, -2]], atol=1e-5)


@pytest.mark.slow
@given(
    nodes=st.sampled_from([1, 7, (1, 9)]),
    traffic=st.sampled_from(["saturated", "poisson", "periodic", "events"]),
    feedback_delay_slots=st.sampled_from([0, 3]),
    seed=st.integers(0, 99),
)
def test_packets_are_conserved(seed, **settings):
    traffic_settings = {
        "poisson": {"arrivals": 3, "queue_size": 2, "deadline_ms": 9},
        "periodic": {"period_ms": 4, "max_attempts": 2},
        "events": {"event_rate_hz": 500, "event_radius": 1},
    }.get(settings["traffic"], {})
    churn = {"churn_slots": 3} if settings["nodes"] == (1, 9) else {}
    env = raenv.batched_env(CHANNEL, **settings, **traffic_settings, **churn)
    env.reset(seed=seed)
    for actions in np.random.default_rng(seed).random((30, 1, env.terminals)) < 0.3:
        assert np.isfinite(env.step(actions)[0]).all()
        counts = env.counts()
        assert counts.pop("arrived") == sum(counts.values())


@pytest.mark.parametrize(
    "neighbour",
    [{"tdmaa": "01"}, {"tdma": 110}, {"tdma": "012"}, {"aloha": 2}, {"window": 0}, "aloha"],
    ids=str,
)
def test_invalid_neighbour_error_names_value(neighbour):
    with pytest.raises(raenv.UsageError) as error:
        gym.make(CHANNEL, neighbours=[TDMA, neighbour])
    assert str(neighbour) in str(error.value) or "'tdmaa'" in str(error.value)
