"""3GPP tapped-delay-line channels, noise, and interference between root sequences."""

import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

PROFILES = json.loads(Path(__file__).with_name("tdl_profiles.json").read_text(encoding="utf-8"))
SNR_STEP_DB = 0.1  # between a detector's tables; those at integer dB are measured


class Taps(NamedTuple):
    delays_ns: np.ndarray
    powers: np.ndarray  # they sum to 1
    line_of_sight: bool  # the first tap is the specular component


def load_taps(profile: str, delay_spread_ns: float) -> Taps:
    """Load the taps of `profile`, with its delays scaled to `delay_spread_ns`."""
    table = PROFILES[profile]
    powers = 10 ** (np.array(table["powers_db"]) / 10)
    return Taps(np.array(table["delays"]) * delay_spread_ns, powers / powers.sum(), table["los"])


def draw_complex_normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Draw a complex64 array of `shape` from CN(0, 1)."""
    components = rng.standard_normal((*shape, 2), np.float32)
    components *= 0.5**0.5
    return components.view(np.complex64)[..., 0]


def add_noise(rng: np.random.Generator, magnitudes: np.ndarray, power: float) -> np.ndarray:
    """Return the `magnitudes` of signals after CN(0, `power`) noise is added to them.

    The noise has a uniform phase, so the signal's phase does not matter.
    """
    amplitude_draw, phase_draw = rng.random((2, *magnitudes.shape), np.float32)
    noise = np.sqrt(-power * np.log(1 - amplitude_draw))
    cross_term = 2 * magnitudes * noise * np.cos(np.float32(2 * np.pi) * phase_draw)
    return np.sqrt(np.abs(magnitudes * magnitudes + noise * noise + cross_term))


def draw_gains(rng: np.random.Generator, taps: Taps, ue_count: int, antennas: int) -> np.ndarray:
    """Draw h in (7), as (`ue_count`, `antennas`, taps). A specular tap has a random phase."""
    gains = draw_complex_normal(rng, ue_count, antennas, len(taps.powers))
    if taps.line_of_sight:
        gains[..., 0] /= np.maximum(np.abs(gains[..., 0]), 1e-20)
    return gains * np.sqrt(taps.powers, dtype=np.float32)


def compute_sinr_db(snr_db: float, interferers: float) -> float:
    """Return the SINR with `interferers` UEs on other roots, each at the target power.

    By (2), such a UE adds as much to every lag as noise of its power. Their sum is close to
    Gaussian, so the table for a lower SNR models them.
    """
    return -10 * math.log10(10.0 ** (-snr_db / 10) + interferers)
