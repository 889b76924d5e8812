"""Decoding a window, against closed forms, density evolution and a second implementation."""

import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import IOT, IOT_UE, IOT_WITHOUT_ORBITS, get_agent_scores
from hypothesis import given
from hypothesis import strategies as st

import raenv

pytestmark = pytest.mark.compiled

IRSA = {2: 0.5, 3: 0.28, 8: 0.22}
ONE_ATTEMPT = {"traffic": "fixed", "max_attempts": 1, "warmup": 0, "seeds": 1, **IOT_WITHOUT_ORBITS}


def measure_windows(env_id=IOT, slots=2000, **settings):
    return get_agent_scores(env_id, "immediate", slots=slots, **ONE_ATTEMPT, **settings)


def compute_exact_loss(ue_count, degree, resource_count):
    return sum(
        (-1) ** k
        * math.comb(degree, k)
        * (math.comb(resource_count - k, degree) / math.comb(resource_count, degree))
        ** (ue_count - 1)
        for k in range(degree + 1)
    )


@pytest.mark.parametrize(
    ("env_id", "ue_count", "degree", "resource_count"),
    [(IOT, 20, 1, 48), (IOT, 12, 2, 48), (IOT_UE, 12, 3, 48), (IOT, 3, 4, 8), (IOT, 8, 16, 64)],
)
def test_loss_without_cancellation_matches_formula(env_id, ue_count, degree, resource_count):
    settings = {"arrivals": ue_count, "replicas": degree, "resources": resource_count}
    scores = measure_windows(env_id, 60_000 // ue_count // 2, **settings)
    expected_loss = compute_exact_loss(ue_count, degree, resource_count)
    assert scores["packet_loss_rate"] == pytest.approx(expected_loss, abs=0.01)
    assert scores["failure_rate"] == scores["packet_loss_rate"]
    assert scores["mean_replicas"] == degree
    assert scores["offered_load"] == pytest.approx(ue_count / resource_count)


@pytest.mark.parametrize(
    ("replicas", "ue_count", "expected_throughput"),
    [
        *((2, 120, 0.540), (2, 160, 0.472), (3, 120, 0.600), (3, 160, 0.573)),
        *((IRSA, 120, 0.597), (IRSA, 160, 0.770)),
    ],
)
def test_throughput_with_cancellation_matches_table(replicas, ue_count, expected_throughput):
    settings = {"replicas": replicas, "arrivals": ue_count, "resources": 200}
    scores = measure_windows(cancellation_rounds=20, **settings)
    assert scores["throughput"] == pytest.approx(expected_throughput, abs=0.02)


def compute_derivative(degrees, q):
    return sum(degree * share * q ** (degree - 1) for degree, share in degrees.items())


def compute_asymptotic_loss(degrees, load):
    """Return the loss of an infinite frame, by density evolution."""
    q = 1.0
    for _ in range(2000):
        q = 1 - math.exp(-load * compute_derivative(degrees, q))
    return sum(share * q**degree for degree, share in degrees.items())


@pytest.mark.parametrize(
    ("degrees", "expected_threshold"), [({2: 1}, 0.500), ({3: 1}, 0.818), (IRSA, 0.939)]
)
def test_long_frames_decode_up_to_livas_threshold(degrees, expected_threshold):
    q = np.linspace(1e-6, 1, 100_000, endpoint=False)
    threshold = (-np.log(1 - q) / compute_derivative(degrees, q)).min()
    assert threshold == pytest.approx(expected_threshold, abs=0.001)
    settings = {"replicas": degrees, "resources": 10_000, "cancellation_rounds": 1000}
    below, above = (
        measure_windows(slots=20, arrivals=round(10_000 * load), **settings)["packet_loss_rate"]
        for load in (threshold - 0.03, threshold + 0.03)
    )
    assert below < 0.005 < above
    assert above == pytest.approx(compute_asymptotic_loss(degrees, threshold + 0.03), abs=0.02)


def decode_with_sets(replica_sets, round_count):
    """Return the indices of the decoded UEs, for the `"collision"` receiver."""
    decoded = set()
    for _ in range(1 + round_count):
        remaining = {ue: own for ue, own in enumerate(replica_sets) if ue not in decoded}
        for ue, own in remaining.items():
            if own.difference(*(other for index, other in remaining.items() if index != ue)):
                decoded.add(ue)
    return decoded


@given(
    ue_count=st.integers(0, 14),
    round_count=st.integers(0, 4),
    seed=st.integers(0, 99),
)
def test_window_matches_second_decoder(ue_count, round_count, seed):
    settings = {"arrivals": ue_count, "cancellation_rounds": round_count, "resources": 12}
    settings |= {"replicas": {1: 0.2, 2: 0.5, 4: 0.3}, "traffic": "fixed", "max_attempts": 1}
    env = gym.make(IOT, render_mode="ansi", orbits=None, **settings)
    env.reset(seed=seed)
    observation = env.step(np.ones(1))[0]
    attempts = env.unwrapped.simulator.batch.logs.last_attempts[:ue_count]
    replica_sets = [set(row["replica_resources"][: row["replicas"]]) for row in attempts]
    assert list(map(len, replica_sets)) == attempts["replicas"].tolist()
    assert {*np.flatnonzero(attempts["admitted"])} == decode_with_sets(replica_sets, round_count)
    assert observation[0] == pytest.approx(1 - len(set().union(*replica_sets)) / 12)
    assert observation[:3].sum() == pytest.approx(1)


def test_capture_matches_rayleigh_formula():
    """Each of n UEs on one resource is decoded with the probability exp(-z/s) / (1 + z)^(n - 1)."""
    threshold, snr = 10**0.3, 10.0
    scores = measure_windows(
        slots=8000, arrivals=2, resources=1, step3_receiver="capture", snr_db=10
    )
    expected_share = math.exp(-threshold / snr) / (1 + threshold)
    assert 1 - scores["packet_loss_rate"] == pytest.approx(expected_share, abs=0.01)


@pytest.mark.parametrize(
    ("receiver", "changes", "expected_loss"),
    [
        ("capture", {}, 0.75),
        ("sic", {}, 0.5),
        ("capture", {"cancellation_rounds": 1}, 0.5),
        ("capture", {"cancellation_rounds": 1, "sic_residue": 0.1}, 0.75),
    ],
)
def test_cancellation_leaves_residue(receiver, changes, expected_loss):
    """Two UEs on one resource have different power levels in half of the windows."""
    settings = {"step3_receiver": receiver, "step3_fading": "none", "power_levels_db": (0, 10)}
    scores = measure_windows(arrivals=2, resources=1, **settings, **changes)
    assert scores["packet_loss_rate"] == pytest.approx(expected_loss, abs=0.025)


def decode_lone_replica(powers):
    return powers * 0 + len(powers) == 1


def test_user_receiver_runs_on_each_resource():
    settings = {"arrivals": 30, "replicas": 3, "cancellation_rounds": 5, "slots": 100}
    actual = measure_windows(step3_receiver=decode_lone_replica, **settings)
    assert 0 < actual["packet_loss_rate"] == measure_windows(**settings)["packet_loss_rate"]


# TR 38.811, Table 6.6.1-1. An elevation of 44° uses the row of 40°.
@pytest.mark.parametrize(
    ("propagation", "elevation_deg", "expected_share"),
    [
        *(("rural", 10, 0.782), ("rural", 60, 0.940), ("urban", 3, 0.246), ("urban", 44, 0.613)),
        *(("dense-urban", 30, 0.398), ("dense-urban", 90, 0.981)),
    ],
)
def test_share_in_line_of_sight_matches_tr38811(propagation, elevation_deg, expected_share):
    settings = {"propagation": propagation, "elevation_deg": elevation_deg, "arrivals": 100}
    ues = raenv.records(IOT, "immediate", slots=300, **ONE_ATTEMPT, **settings)
    assert ues["line_of_sight"].mean() == pytest.approx(expected_share, abs=0.01)


def test_shadowing_and_clutter_match_tr38811_and_weak_replicas_are_erased():
    settings = {"propagation": "dense-urban", "elevation_deg": 30, "arrivals": 40}
    ues = raenv.records(IOT, "immediate", slots=1000, **ONE_ATTEMPT, **settings)
    moments = ues.groupby("line_of_sight")["snr_db"].agg(["mean", "std"])
    np.testing.assert_allclose(moments, [[20 - 29.0, 12.4], [20, 2.9]], atol=0.2)
    is_above = ues["snr_db"] > 3
    assert not ues["admitted"][~is_above].any()
    expected_share = (1 - is_above.mean() / 48) ** 39
    assert ues["admitted"][is_above].mean() == pytest.approx(expected_share, abs=0.01)
