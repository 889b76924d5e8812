"""Detectors that need no training."""

from pathlib import Path
from typing import Any

import numpy as np

from raenv.leo.detectors.base import Detector
from raenv.leo.settings import LeoSettings
from raenv.utils.caching import compute_source_digest

FALSE_ALARM_RATE = 1e-3


def compute_mean_power(zones: np.ndarray) -> np.ndarray:
    """Average the power of `zones` over the antennas, as (n, lags)."""
    return np.square(zones).mean(axis=1)


def compute_noise_threshold(settings: LeoSettings, snr_db: float, zones: np.ndarray) -> float:
    """Compute the mean power that noise exceeds, at any lag, in `FALSE_ALARM_RATE` of zones."""
    from scipy.special import gammainccinv

    false_alarms_per_lag = 1 - (1 - FALSE_ALARM_RATE) ** (1 / settings.cyclic_shift)
    noise = 10 ** (-snr_db / 10) / settings.zc_length
    if settings.has_root_interference:
        # By (2), UEs on other roots raise every lag as noise does. A zone's last lag shows how far.
        quantile = 0.1 if settings.has_link_errors else 0.5  # link errors put peaks there
        noise_quantile = gammainccinv(settings.antennas, 1 - quantile) / settings.antennas
        noise = max(
            noise, float(np.quantile(compute_mean_power(zones)[:, -1], quantile)) / noise_quantile
        )
    return noise * gammainccinv(settings.antennas, false_alarms_per_lag) / settings.antennas


class ThresholdDetector(Detector):
    """The conventional receiver, which classifies a zone as idle (0) or used (1)."""

    def classify(self, zones: np.ndarray, snr_db: float) -> np.ndarray:
        threshold = compute_noise_threshold(self.settings, snr_db, zones)
        return (compute_mean_power(zones).max(axis=1) > threshold).astype(int)

    def describe_variant(self) -> dict[str, Any]:
        return {"several_roots": self.settings.has_root_interference}

    def get_cache_key(self) -> object:
        return [self.describe_variant(), compute_source_digest(Path(__file__))]


class IdealDetector(Detector):
    """Always gives the true count, up to K."""

    knows_counts = True

    def classify(self, zones: np.ndarray, snr_db: float) -> np.ndarray:
        raise TypeError("The ideal detector reads no signal.")


class SinglesDetector(IdealDetector):
    """The receiver of 3GPP TR 37.868: a preamble that several UEs chose looks idle."""

    def get_known_shares(self) -> np.ndarray:
        classes = self.settings.max_multiplicity + 1
        return np.eye(classes)[[0, 1] + [0] * classes]
