"""Capture, successive interference cancellation, and power levels."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEO, LEO_UE, always_transmit, get_agent_scores, make_constant_station_policy
from hypothesis import given
from hypothesis import strategies as st

import raenv
from raenv.core.receivers import cancel_successively

ONE_GRANT = {"preambles": 1, "traffic": "fixed", "detector": "ideal", "max_attempts": 1}


@pytest.mark.compiled
@pytest.mark.parametrize("ues", [1, 2, 3, 4])
@pytest.mark.parametrize(("threshold_db", "snr_db"), [(0, 10), (3, 20)])
def test_capture_throughput_matches_closed_form(ues, threshold_db, snr_db):
    settings = {
        "step3_receiver": "capture",
        "sinr_threshold_db": threshold_db,
        "step3_snr_db": snr_db,
    }
    result = get_agent_scores(
        LEO, "conventional", arrivals=ues, seeds=256, slots=2500, warmup=0, **settings, **ONE_GRANT
    )
    threshold, snr = 10 ** (threshold_db / 10), 10 ** (snr_db / 10)
    expected = ues * np.exp(-threshold / snr) / (1 + threshold) ** (ues - 1)
    assert result["throughput"] == pytest.approx(expected, rel=0.01)
    assert result["pusch_utilization"] == pytest.approx(result["throughput"])


def decode_exhaustively(powers, threshold, residue):
    """Return the longest sequence of successively decodable UEs over all decoding orders."""
    best = ()
    for order in itertools.permutations(range(len(powers))):
        remaining, decoded = list(powers), []
        for ue in order:
            if not powers[ue] > threshold * (1 + sum(remaining[:ue] + remaining[ue + 1 :])):
                break
            remaining[ue], decoded = residue * powers[ue], [*decoded, ue]
        best = max(best, decoded, key=len)
    return best


@given(
    seed=st.integers(0, 999),
    threshold=st.sampled_from([0.4, 1, 2]),
    residue=st.sampled_from([0, 0.02, 0.3]),
)
def test_sic_matches_brute_force_decoder(seed, threshold, residue):
    rng = np.random.default_rng(seed)
    for ues in range(1, 6):
        powers = (10 ** rng.uniform(-0.5, 3, ues)).tolist()
        expected = decode_exhaustively(powers, threshold, residue)
        cancel_successively(powers, threshold, residue)
        assert set(np.flatnonzero(powers)) == set(expected)


@pytest.mark.compiled
def test_sic_throughput_matches_brute_force_decoder():
    settings = {
        "step3_receiver": "sic",
        "power_levels_db": (0, 6, 12),
        "step3_snr_db": 8,
        "sic_residue": 0.05,
    }
    result = get_agent_scores(LEO, "conventional", arrivals=3, seeds=32, **settings, **ONE_GRANT)
    rng = np.random.default_rng(0)
    powers = 10 ** (0.8 + rng.choice([0, 0.6, 1.2], (12_000, 3))) * rng.exponential(
        size=(12_000, 3)
    )
    decoded = np.array(
        [len(decode_exhaustively(ue_powers, 10**0.3, 0.05)) for ue_powers in powers.tolist()]
    )
    assert result["throughput"] == pytest.approx(decoded.mean(), rel=0.02)
    assert result["pusch_utilization"] == pytest.approx((decoded > 0).mean(), abs=0.012)


def test_ue_action_selects_power_level_and_energy():
    settings = {"step3_receiver": "sic", "power_levels_db": (0, 10), "step3_fading": "none"}
    env = gym.make(LEO_UE, arrivals=3, **settings, **ONE_GRANT)
    assert env.action_space.n == 3
    for actions, admitted, energy in (((1, 2, 0), 2, 36), ((2, 2, 1), 0, 66), ((1, 1, 2), 1, 39)):
        env.reset(seed=0)
        assert sum(env.step(action)[4]["admitted"] for action in actions) == admitted
        assert env.metrics()["energy"] == pytest.approx(energy / 3)


def test_received_power_varies_over_pass():
    settings = {"step3_receiver": "capture", "step3_fading": "none", "step3_snr_db": -3}
    orbit = {"satellite_pass": True, "elevation_deg": 10, "pass_ms": 1000}
    ues = raenv.records(
        LEO_UE, always_transmit, arrivals=1, seeds=1, **settings, **orbit, **ONE_GRANT
    )
    admitted_arrivals_ms = ues.query("admitted")["arrival_ms"]
    assert 200 < admitted_arrivals_ms.min() < 400 < 600 < admitted_arrivals_ms.max() < 800


@pytest.mark.compiled
def test_p_star_exact_accounts_for_sic_receiver():
    settings = ONE_GRANT | {
        "arrivals": 5,
        "preambles": 1,
        "step3_receiver": "sic",
        "power_levels_db": (0, 6, 12),
    }
    agents = {
        str(p): make_constant_station_policy(settings, probability=p)
        for p in np.linspace(0.2, 1, 9)
    }
    table = raenv.compare(LEO, agents | {"p-star": "p-star", "exact": "p-star-exact"}, **settings)
    *fixed, paper, exact = table["throughput"]
    assert exact > 0.985 * max(fixed)
    assert exact > 1.3 * paper


@pytest.mark.parametrize(
    "settings",
    [
        {"power_levels_db": (0, 6)},
        {"sinr_threshold_db": 1},
        {"step3_receiver": "capture", "sic_residue": 0},
    ],
)
def test_setting_of_unused_receiver_raises_usage_error(settings):
    with pytest.raises(raenv.UsageError, match="no effect"):
        gym.make(LEO, **settings)


@pytest.mark.compiled
def test_pretrained_noma_policy_sustains_1_5_times_p_star_load():
    assert get_agent_scores(LEO_UE, "p-star", arrivals=58, seeds=2)["failure_rate"] > 0.01
    assert (
        get_agent_scores(LEO_UE, "pretrained", scenario="leo-noma", seeds=2)["failure_rate"] < 0.01
    )
    assert raenv.SCENARIOS["leo-noma"][1]["arrivals"] >= 1.5 * 58
