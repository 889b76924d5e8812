"""UE positions, and persistent timing and frequency errors."""

import math

import gymnasium as gym
import numpy as np
import pytest
from helpers import CONSTELLATION, LEO
from scipy import stats

import raenv
from raenv.evaluation.rollout import run_rollout
from raenv.leo import geometry
from raenv.leo.options.peaks import compute_peak_gain_db
from raenv.leo.settings import LeoSettings
from raenv.leo.waveform import Receiver

pytestmark = pytest.mark.compiled

LIGHT_M_PER_US, SUBCARRIER_HZ = 299.792458, 1250
EXACT = {"detector": "ideal", "timing_error_samples": 0}


def run_agent(agent="p-star", slots=700, **settings):
    policy = raenv.make_agent(agent, gym.make(LEO, **settings))
    return run_rollout(policy, [0, 1], range(200, 200 + slots), log=True)


def compute_metrics(simulator):
    return simulator.task.metrics(simulator.counts.get_totals())


def simulate_first_slot(**settings):
    """Return the first slot's attempts, their UE records, and the preamble records."""
    simulator = run_rollout(raenv.make_agent("p-star", gym.make(LEO, **settings)), [0], range(1))
    simulator.seed([0])
    simulator.restart([0])
    batch = simulator.batch
    attempts = batch.attempts[0, : batch.states["attempt_count"][0]]
    return attempts, batch.ues[0, attempts["ue"]], batch.resources[0]


def locate_satellite(altitude_km, elevation_deg):
    return geometry.compute_satellite_state(
        altitude_km, -geometry.compute_central_angle(altitude_km, elevation_deg)
    )


@pytest.mark.parametrize(("altitude_km", "spread_ms"), [(600, 3.12), (1200, 3.18)])
def test_differential_delay_matches_tr_38821(altitude_km, spread_ms):
    far, near = (
        geometry.compute_link(locate_satellite(altitude_km, 10), x, 0)[0] for x in (0, -1000)
    )
    assert (far - near) / 2 == pytest.approx(spread_ms, abs=0.01)


@pytest.mark.parametrize(("altitude_km", "ppm"), [(600, 22.7), (1200, 20.1)])
def test_max_doppler_shift_matches_non_rotating_earth(altitude_km, ppm):
    _, shift = geometry.compute_link(locate_satellite(altitude_km, 10), 0, 0)
    assert 1e6 * shift == pytest.approx(ppm, abs=0.05)


def test_doppler_shift_equals_range_rate():
    before, now, after = (
        geometry.compute_satellite_state(600, angle) for angle in (-0.1001, -0.1, -0.0999)
    )
    elapsed_ms = 0.0002 * 6971 / (now.speed * geometry.LIGHT_KM_PER_MS)
    delay_decrease_ms = (
        geometry.compute_link(before, 80, 300)[0] - geometry.compute_link(after, 80, 300)[0]
    ) / 2
    assert geometry.compute_link(now, 80, 300)[1] == pytest.approx(
        delay_decrease_ms / elapsed_ms, rel=1e-6
    )
    assert now.speed * LIGHT_M_PER_US * 1e6 == pytest.approx(7562, abs=1)


def test_timing_error_is_twice_line_of_sight_error_over_c():
    attempts, ues, _ = simulate_first_slot(position_error_m=500, arrivals=2000, **EXACT)
    along_m = -1000 * ues["estimated_x_km"] * math.cos(math.radians(30))
    np.testing.assert_allclose(attempts["timing_error_us"], 2 * along_m / LIGHT_M_PER_US, atol=0.02)
    assert 1000 * ues["estimated_y_km"].std() == pytest.approx(500, rel=0.05)
    # A position error rotates the line of sight, which changes the satellite's radial velocity.
    one_km_hz = 2e9 * np.diff(
        [geometry.compute_link(locate_satellite(600, 30), x, 0)[1] for x in (1, 0)]
    )
    np.testing.assert_allclose(attempts["doppler_hz"], one_km_hz * ues["estimated_x_km"], atol=0.2)


def test_ues_are_uniform_on_disc_with_individual_round_trips():
    ues = raenv.records(
        LEO, "p-star", detector="ideal", footprint_km=400, arrivals=3, seeds=1, warmup=0
    )
    assert stats.kstest((ues["distance_m"] / 400e3) ** 2, "uniform").pvalue > 0.01
    first_attempt_ues = ues[ues["attempts"] == 1]
    # The spherical law of cosines is independent of the package's vector geometry.
    ue_angle, satellite_angle = (
        first_attempt_ues["distance_m"] / 6371e3,
        geometry.compute_central_angle(600, 30),
    )
    azimuth_cosine = first_attempt_ues["x_km"] * 1000 / first_attempt_ues["distance_m"]
    cosine = (
        np.cos(ue_angle) * np.cos(satellite_angle)
        - np.sin(ue_angle) * np.sin(satellite_angle) * azimuth_cosine
    )
    distance_km = np.sqrt(6371**2 + 6971**2 - 2 * 6371 * 6971 * cosine)
    np.testing.assert_allclose(first_attempt_ues["delay_ms"], 4 * distance_km / LIGHT_M_PER_US + 11)


def test_ue_without_gnss_assumes_footprint_centre():
    _, ues, _ = simulate_first_slot(footprint_km=20, gnss_outage=0.3, arrivals=2000, **EXACT)
    has_outage = ues["estimated_x_km"] != ues["x_km"]
    assert has_outage.mean() == pytest.approx(0.3, abs=0.03)
    assert not ues["estimated_x_km"][has_outage].any()


def test_persistent_timing_errors_outside_zone_cause_failures():
    result = compute_metrics(run_agent(position_error_m=1000, arrivals=3, slots=4000, **EXACT))
    lags = stats.norm(0, 2 * 1000 * math.cos(math.radians(30)) / LIGHT_M_PER_US * 1.04875)
    assert result["failure_rate"] == pytest.approx(lags.cdf(-3.5) + lags.sf(4.5), abs=0.01)


def compute_lag_powers(root, subcarriers):
    errors = np.rec.fromrecords(
        [(3, subcarriers * SUBCARRIER_HZ, 0)], names="lag,doppler_hz,gain_db"
    )
    settings = LeoSettings(position_error_m=1, root_index=root, delay_spread_ns=0)
    zones = Receiver(settings).receive(np.random.default_rng(0), np.array([5]), 200, errors)
    return np.square(zones).mean(axis=1).ravel()


@pytest.mark.parametrize(("root", "subcarriers"), [(1, 16), (129, 1), (129, -3), (700, 2)])
def test_frequency_error_shifts_peak_by_root_inverse(root, subcarriers):
    lag = (5 * 8 + 3 + subcarriers * pow(root, -1, 839)) % 839
    assert compute_lag_powers(root, subcarriers).argmax() == lag


def test_half_subcarrier_offset_loses_3_92_db():
    aligned_power, offset_power = (
        compute_lag_powers(129, subcarriers)[5 * 8 + 3] for subcarriers in (0, 0.5)
    )
    assert 10 * np.log10(offset_power / aligned_power) == pytest.approx(-3.92, abs=0.005)
    assert compute_peak_gain_db(0.5) == pytest.approx(-3.92, abs=0.005)


def shift_two_subcarriers(x_km, y_km, draw):
    return 0, 2 * SUBCARRIER_HZ, 0


def test_table_counts_ue_in_zone_of_shifted_peak():
    settings = {"link_fn": shift_two_subcarriers, "root_index": 129, **EXACT}
    attempts, _, preambles = simulate_first_slot(**settings)
    zones = (attempts["resource"] * 8 + 3 + 2 * pow(129, -1, 839)) % 839 // 8
    assert preambles["estimate"].tolist() == np.bincount(zones, minlength=105)[:104].tolist()
    # Some UEs receive the RAR of another UE's peak, and send Msg3 with a wrong timing advance.
    result = compute_metrics(run_agent(arrivals=2, **settings))
    assert result["failure_rate"] == 1
    assert 10 < result["energy"] < 20


@pytest.mark.parametrize(
    ("agent", "detector", "error_m"), [("p-star", "cnn", 300), ("conventional", "threshold", 600)]
)
def test_table_matches_waveform_when_errors_cross_zones(agent, detector, error_m):
    settings = {"footprint_km": 50, "position_error_m": error_m, "detector": detector}
    table, waveform = (
        compute_metrics(run_agent(agent, arrivals=15, phy=phy, **settings))
        for phy in ("auto", "waveform")
    )
    assert table["attempts"] > 1.35  # it is 1.15 without errors
    for name in ("delay_ms", "attempts"):
        assert table[name] == pytest.approx(waveform[name], rel=0.03)
    assert table["failure_rate"] == pytest.approx(waveform["failure_rate"], abs=0.01)


def test_large_footprint_selects_waveform():
    uses_waveform = [gym.make(LEO, footprint_km=km).unwrapped.task.is_slow for km in (100, 500)]
    assert uses_waveform == [False, True]


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        (LEO, {"footprint_km": 1900}, "footprint_km=1900 reaches .* below the horizon"),
        (LEO, {"footprint_km": 500, "beams": 19}, "footprint_km=500 with beams=19 reaches"),
        (LEO, {"footprint_km": 9, "rtt_ms": 9}, "rtt_ms=9 must be None with footprint_km"),
        (LEO, {"gnss_outage": 0.1}, "no effect without a footprint_km"),
        (LEO, {"position_error_m": 9, "root_index": 839}, "must be below zc_length=839"),
        (LEO, {"position_error_m": 9, "preamble_tags": True}, "cannot go with position_error_m"),
        (LEO, {"link_fn": lambda x, y, draw: (0, 0, 900), **EXACT}, r"returned \(0, 0, 900\)"),
        (CONSTELLATION, {"footprint_km": 9}, "no effect on the constellation"),
    ],
)
def test_invalid_footprint_settings_raise_usage_error(env_id, settings, message):
    with pytest.raises(raenv.UsageError, match=message):
        gym.make(env_id, **settings).reset(seed=0)
