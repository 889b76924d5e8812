import gymnasium as gym
import numpy as np
import pytest
from helpers import MIMO, get_agent_scores, record_random_trace
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import raenv
from raenv.engine.simulator import Simulator
from raenv.mimo import cell
from raenv.mimo.callbacks import draw_geometric_wait
from raenv.mimo.systems import CrowdedMimo
from raenv_agents import mlp_training
from raenv_agents.mlp_sucre import MlpSucre


def draw_complex_normal(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / 2**0.5


def simulate_matrix_model(rng, trials, antennas, pilots, gains, powers, uplink, downlink):
    """Return Re z of each UE on pilot 0, from equations (2) to (6)."""
    pilot_book = np.fft.fft(np.eye(pilots))
    channels = draw_complex_normal(rng, trials, antennas, len(gains)) * np.sqrt(gains)
    disturbance = draw_complex_normal(rng, trials, antennas, pilots) * np.sqrt(1 + uplink)
    received = (channels @ np.sqrt(powers))[..., None] * pilot_book[0] + disturbance  # (2)
    despread = received @ pilot_book.conj().T / np.sqrt(pilots)  # (3)
    precoded = (
        despread.conj() / np.linalg.norm(despread, axis=1, keepdims=True)
    ) @ pilot_book  # (4)
    noise = draw_complex_normal(rng, trials, len(gains), pilots) * np.sqrt(1 + downlink)[:, None]
    ue_received = channels.transpose(0, 2, 1) @ precoded + noise  # (5)
    return (ue_received @ pilot_book[0].conj() / np.sqrt(pilots)).real  # (6)


@pytest.mark.slow
@pytest.mark.parametrize("antennas", [1, 4, 100])
def test_scalar_model_matches_matrix_model(antennas):
    gains, powers, downlink = np.array([[3, 1, 0.3], [0.5, 1, 1], [0.5, 2, 0]])
    uplink, pilots, trials = 4.0, 2, 4000
    settings = {"antennas": antennas, "pilots": pilots, "observation": "extended"}
    task = CrowdedMimo(settings | {"traffic": "fixed", "inactive_ues": 3000})
    placements = np.zeros(3, task.cell.placements.dtype)
    placements["gain"], placements["power"] = gains, powers
    placements["downlink_deviation"] = np.sqrt((1 + downlink) / 2)
    task.cell = cell.Cell(placements, None, np.full(1, uplink, np.float32))
    simulator, samples = Simulator(task, 4000, by_slot=True), []
    simulator.seed(range(4000))
    while sum(map(len, samples)) < trials:
        simulator.restart(range(4000))
        state, observations = simulator.batch, simulator.get_observations().reshape(4000, 3, -1)
        attempts = state.attempts[:, :3]
        placement_indices = np.take_along_axis(state.ues["placement_index"], attempts["ue"], axis=1)
        shares_pilot = (np.sort(placement_indices) == [0, 1, 2]).all(1) & (
            np.ptp(attempts["resource"], axis=1) == 0
        )
        samples.append(
            np.take_along_axis(observations, placement_indices.argsort()[..., None], axis=1)[
                shares_pilot
            ]
        )
    observations = np.concatenate(samples)
    mean_norm = np.exp(special.gammaln(antennas + 0.5) - special.gammaln(antennas))
    actual = np.sinh(observations[..., 3]) * mean_norm * np.sqrt(gains * pilots)
    rng = np.random.default_rng(0)
    expected = simulate_matrix_model(rng, 20_000, antennas, pilots, gains, powers, uplink, downlink)
    # Equal distributions along many directions mean an equal joint distribution.
    for direction in [*np.eye(3), np.sqrt(powers), *rng.standard_normal((8, 3))]:
        assert stats.ks_2samp(actual @ direction, expected @ direction).pvalue > 0.0005
    np.testing.assert_allclose(np.corrcoef(actual.T), np.corrcoef(expected.T), atol=0.06)

    ue_gain = powers * gains * pilots
    estimate = np.maximum(
        mean_norm**2 * powers * gains**2 * pilots**2 / actual**2 - 1, ue_gain
    )  # (8)
    np.testing.assert_allclose(observations[..., 2] ** 2, ue_gain / estimate, rtol=1e-3, atol=1e-6)


def test_cell_geometry_and_gains_match_model():
    task = CrowdedMimo({})
    positions = task.cell.positions
    assert np.abs(positions).min() >= 0.1
    assert (np.abs(positions) <= np.abs(positions - cell.NEIGHBOURS[:, None]) + 1e-6).all()
    area = 1.5 * 3**0.5 - np.pi * 0.01
    assert (np.abs(positions) < 0.5).mean() == pytest.approx(np.pi * 0.24 / area, abs=0.005)
    assert task.mean_interference == pytest.approx(55, rel=0.05)
    gains = cell.draw_gains(np.random.default_rng(0), positions[:5000], cell.NEIGHBOURS, 10)
    assert (gains.argmax(axis=0) == 0).all()
    unshadowed = CrowdedMimo({"shadowing_db": 0, "edge_snr_db": 3}).cell.placements
    np.testing.assert_allclose(
        unshadowed["gain"], 10**0.3 * unshadowed["distance"] ** -3.8, rtol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interference", "inactive_ues", "failure_rate", "attempts", "throughput"),
    [
        (False, 2_000, 0.000, 1.13, 0.200),
        (False, 8_000, 0.027, 2.35, 0.772),
        (False, 30_000, 0.933, 9.51, 0.202),
        (True, 2_000, 0.000, 1.23, 0.199),
        (True, 8_000, 0.115, 3.33, 0.713),
        (True, 30_000, 0.928, 9.48, 0.217),
    ],
)
def test_sucre_matches_authors_results(
    interference, inactive_ues, failure_rate, attempts, throughput
):
    result = get_agent_scores(
        MIMO, "sucre", interference=interference, inactive_ues=inactive_ues, seeds=16
    )
    assert result["failure_rate"] == pytest.approx(failure_rate, abs=0.02)
    assert result["attempts"] == pytest.approx(attempts, rel=0.04)
    assert result["throughput"] == pytest.approx(throughput, abs=0.02)
    assert result["backlog"] == pytest.approx(inactive_ues / 1000 * result["delay_ms"], rel=0.02)


def simulate_reference(rng, slots, k0, pilots, antennas, retry, limit, shadowing_db, edge_snr_db):
    """Simulate the paper's SUCRe without interference; return (attempts, admitted) per UE."""
    positions = cell.draw_positions(rng, 40_000)
    pool = cell.draw_gains(rng, positions, cell.NEIGHBOURS, shadowing_db)[0] * 10 ** (
        edge_snr_db / 10
    )
    mean_norm = np.exp(special.gammaln(antennas + 0.5) - special.gammaln(antennas))
    gains, attempt_counts, finished = np.zeros(0), np.zeros(0), []
    for _ in range(slots):
        new = rng.choice(pool, rng.binomial(k0, 0.001))
        sends = np.append(rng.random(len(gains)) < retry, np.ones(len(new), bool))
        gains, attempt_counts = np.append(gains, new), np.append(attempt_counts, 0 * new) + sends
        pilot, is_admitted = (
            np.where(sends, rng.integers(pilots, size=len(gains)), -1),
            sends & False,
        )
        for ues in (np.flatnonzero(pilot == pilot_index) for pilot_index in range(pilots)):
            beta = gains[ues]
            z = simulate_matrix_model(rng, 1, antennas, pilots, beta, beta**0, 0, 0 * beta)[0]
            estimate = np.maximum((mean_norm * beta * pilots / z) ** 2 - 1, beta * pilots)
            repeats = beta * pilots > estimate / 2 - beta / antennas**0.5
            is_admitted[ues] = repeats & (repeats.sum() == 1)
        is_finished = is_admitted | (attempt_counts == limit)
        finished += zip(attempt_counts[is_finished], is_admitted[is_finished], strict=True)
        gains, attempt_counts = gains[~is_finished], attempt_counts[~is_finished]
    return np.array(finished)


@pytest.mark.slow
@pytest.mark.parametrize(
    "values",
    [(3000, 3, 1, 0.2, 3, 4, -8), (5000, 5, 16, 1.0, 5, 0, 6), (2500, 2, 4, 0.7, 1, 12, 0)],
)
def test_non_default_settings_match_reference_simulator(values):
    names = "inactive_ues pilots antennas retry_probability max_attempts shadowing_db edge_snr_db"
    result = get_agent_scores(
        MIMO, "sucre", interference=False, **dict(zip(names.split(), values, strict=True))
    )
    attempts, admitted = simulate_reference(np.random.default_rng(0), 3000, *values).mean(axis=0)
    assert result["attempts"] == pytest.approx(attempts, rel=0.04)
    assert result["failure_rate"] == pytest.approx(1 - admitted, abs=0.02)


@given(st.floats(0.001, 1), st.integers(1, 12), st.floats(0.01, 0.99))
def test_geometric_wait_inverts_geometric_cdf(probability, slots, between):
    below, up_to = stats.geom.cdf([slots - 1, slots], probability)
    if up_to - below > 1e-9:
        assert draw_geometric_wait(1, probability, below + between * (up_to - below)) == slots


def test_delay_includes_first_slot_and_geometric_waits():
    result = get_agent_scores(
        MIMO,
        lambda observations: np.zeros(len(observations)),
        retry_probability=0.25,
        max_attempts=4,
    )
    assert result["delay_ms"] == pytest.approx(1 + 3 * 4, rel=0.01)
    assert (result["attempts"], result["energy"], result["failure_rate"]) == (4, 4, 1)
    assert np.isnan(result[["success_delay_ms", "delay_p95_ms", "precision"]].astype(float)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("interference", "recall", "accuracy"), [(False, 0.765, 0.975), (True, 0.742, 0.972)]
)
def test_bundled_mlp_classification_matches_paper(interference, recall, accuracy):
    observations, strongest = raenv.dataset(MIMO, 400_000, interference=interference)
    predictions = (
        MlpSucre(CrowdedMimo({"interference": interference})).predict(observations)[0] == 1
    )
    scores = mlp_training.compute_classification_metrics(predictions, strongest)
    assert scores["recall"] == pytest.approx(recall, abs=0.03)
    assert scores["accuracy"] == pytest.approx(accuracy, abs=0.01)


def test_mlp_sucre_throughput_matches_reference():
    assert get_agent_scores(MIMO, "mlp-sucre", interference=False)["throughput"] == pytest.approx(
        0.817, abs=0.02
    )


@pytest.mark.slow
def test_mlp_training_reduces_error():
    split = mlp_training.collect_dataset(True, 100_000)
    network, errors = mlp_training.train_network(split, max_epochs=20)
    assert errors[-1] < errors[0]
    assert mlp_training.validate_network(split, network)["f_measure"] > 0.7


@pytest.mark.slow
def test_schemes_rank_as_expected_in_overload():
    names = "aloha random sucre acbpc soft-sucre bayes mlp-sucre sucre-tuned oracle-strongest"
    table = raenv.compare(MIMO, names.split(), inactive_ues=30_000, seeds=4, slots=500)
    score = table.set_index("agent")["throughput"]
    assert max(score[["aloha", "random"]]) < 0.01
    assert score["sucre"] < score["mlp-sucre"] < score["sucre-tuned"]
    assert score["sucre"] < score["soft-sucre"] < score["sucre-tuned"]
    assert score["acbpc"] == pytest.approx(1 / np.e, abs=0.05)
    assert score["bayes"] == pytest.approx(score["mlp-sucre"], abs=0.04)
    assert score["oracle-strongest"] == pytest.approx(1)
    assert list(table.iloc[-1][["accuracy", "recall", "precision"]]) == [1, 1, 1]


def test_observations_are_independent_of_actions_in_same_slot():
    """The first slot's observations are identical for actions 0 and 1."""
    envs = [gym.make(MIMO, traffic="fixed", inactive_ues=30_000) for _ in range(2)]
    slot_observations = [
        [env.reset(seed=0)[0], *(env.step(action)[0] for _ in range(29))]
        for action, env in enumerate(envs)
    ]
    np.testing.assert_array_equal(*slot_observations)
    assert not np.array_equal(*(record_random_trace(env, 200, False) for env in envs))


def test_reward_is_assigned_at_last_contender_step():
    env = gym.make(MIMO, traffic="fixed", inactive_ues=3000, pilots=1)
    for actions, reward in (((1, 0, 0), 1), ((1, 0, 1), 0), ((0, 0, 0), 0)):
        env.reset(seed=0)
        assert [env.step(action)[1] for action in actions] == [0, 0, reward]
