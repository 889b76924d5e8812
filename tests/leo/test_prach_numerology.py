"""The PRACH subcarrier spacing, and the validation of bundled tables against the signal."""

import shutil

import numpy as np
import pytest

from raenv.leo.detectors import bundled_files
from raenv.leo.detectors.base import Detector
from raenv.leo.detectors.tables import get_table_file
from raenv.leo.settings import LeoSettings
from raenv.leo.waveform import Receiver
from raenv_baselines.leo import detector_rebuilding

LIGHT_M_PER_US = 299.792458


@pytest.mark.parametrize(
    ("zc_length", "bandwidth_mhz", "expected_hz"),
    [
        (839, 1.08, 1_250),
        (839, 4.32, 5_000),
        (139, 2.16, 15_000),
        (571, 17.28, 30_000),
        (1151, 17.28, 15_000),
    ],
)
def test_subcarrier_spacing_matches_ts_38211(zc_length, bandwidth_mhz, expected_hz):
    settings = LeoSettings(zc_length=zc_length, bandwidth_mhz=bandwidth_mhz)
    assert settings.subcarrier_spacing_hz == pytest.approx(expected_hz)


def test_default_preamble_lasts_800_us_and_one_lag_is_143_m():
    sample_rate_mhz = LeoSettings().sample_rate_mhz
    assert 839 / sample_rate_mhz == pytest.approx(800)
    assert LIGHT_M_PER_US / 2 / sample_rate_mhz == pytest.approx(142.9, abs=0.05)


def test_frequency_error_of_1250_hz_moves_entire_peak_by_one_lag():
    errors = np.rec.fromrecords([(3, 1250.0, 0.0)], names="lag,doppler_hz,gain_db")
    receiver = Receiver(LeoSettings(position_error_m=1, delay_spread_ns=0))
    zones = receiver.receive(np.random.default_rng(0), np.array([5]), 200, errors)
    powers = np.square(zones).mean(axis=1).ravel()
    assert powers[5 * 8 + 4] / powers.sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("false_alarm_shift", "expected_valid"), [(0.0001, True), (0.002, False)])
def test_revalidation_keeps_only_tables_within_sampling_error(
    false_alarm_shift, expected_valid, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        Detector,
        "bundled_directory",
        shutil.copytree(Detector.bundled_directory, tmp_path / "files"),
    )
    detector = detector_rebuilding.BUNDLED_DETECTORS["threshold"].create_detector()
    bundled_file = get_table_file(detector, -10)
    bundled_table = bundled_file.load()
    measured_table = {"shares": bundled_table["shares"].copy(), "leakage": np.array([0.2, 0.1])}
    measured_table["shares"][0, 0, :2] += [-false_alarm_shift, false_alarm_shift]
    monkeypatch.setattr(detector_rebuilding, "measure_table", lambda *_: measured_table)
    monkeypatch.setattr(bundled_files, "hash_signal_code", lambda: "edited signal")
    monkeypatch.setattr(bundled_files, "_compute_signal_probe", lambda **_: [0.0] * 8)
    assert bundled_file.load() is None

    assert detector_rebuilding.revalidate_detector("threshold") == expected_valid
    expected_table = measured_table | {"shares": bundled_table["shares"]}
    np.testing.assert_equal(bundled_file.load(), expected_table if expected_valid else None)
