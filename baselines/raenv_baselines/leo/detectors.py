"""The comparison schemes' detectors, reconstructed from the paper's description."""

import functools
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import raenv_baselines
from raenv.leo.detectors.classical import (
    ThresholdDetector,
    compute_mean_power,
    compute_noise_threshold,
)
from raenv.leo.detectors.learned import TrainedDetector
from raenv.leo.detectors.recipes import Recipe, draw_labelled_zones
from raenv.leo.settings import LeoSettings
from raenv.utils.caching import compute_source_digest

if TYPE_CHECKING:
    from torch import nn

_BUNDLED_DIRECTORY = Path(raenv_baselines.__file__).with_name("shipped")
_FITTING_SEED, _FITTING_SAMPLE_COUNT = 20_003, 30_000


class DraDetector(TrainedDetector):
    """A fully connected network on antenna-averaged power."""

    bundled_directory = _BUNDLED_DIRECTORY
    network_source = Path(__file__).with_name("networks.py")
    default_recipe = Recipe(400_000, 2, 256, 2e-3)
    widths: ClassVar[tuple[int, ...]] = (32, 64, 128, 256, 256, 256)

    def build(self) -> nn.Module:
        from raenv_baselines.leo.networks import PowerMlp

        settings = self.settings
        return PowerMlp(settings.cyclic_shift, self.widths, settings.max_multiplicity + 1)


class DcraDetector(DraDetector):
    """A wider `DraDetector`. Its weights are too large to bundle, so only its table is bundled."""

    default_recipe = Recipe(200_000, 1, 256, 1e-3)
    widths = (2048, 2048, 1024)


class _FittedThresholds(ThresholdDetector):
    """Idle, single or collision (class 2), by thresholds fitted for each integer SNR in dB."""

    bundled_directory = _BUNDLED_DIRECTORY
    initial_thresholds: ClassVar[tuple[float, ...]]

    def __init__(self, settings: LeoSettings) -> None:
        super().__init__(settings)
        self._thresholds_by_snr: dict[int, np.ndarray] = {}

    @abstractmethod
    def _classify_peaks(
        self, peaks: np.ndarray, noise_floor: float, thresholds: np.ndarray
    ) -> np.ndarray:
        """Classify `peaks`, the two highest powers of each zone: shape (2, n), highest last."""

    def classify(self, zones: np.ndarray, snr_db: float) -> np.ndarray:
        if (rounded_db := round(snr_db)) not in self._thresholds_by_snr:
            self._thresholds_by_snr[rounded_db] = self._fit_thresholds(rounded_db)
        noise_floor = compute_noise_threshold(self.settings, snr_db, zones)
        classes = self._classify_peaks(
            self._find_peaks(zones), noise_floor, self._thresholds_by_snr[rounded_db]
        )
        return np.minimum(classes, self.settings.max_multiplicity)

    @staticmethod
    def _find_peaks(zones: np.ndarray) -> np.ndarray:
        return np.sort(compute_mean_power(zones), axis=1)[:, -2:].T.copy()

    def _fit_thresholds(self, snr_db: int) -> np.ndarray:
        """Maximise the accuracy on zones of 0, 1 and 2 UEs, one threshold at a time."""
        settings = self.settings.model_copy(update={"max_multiplicity": 2})
        rng = np.random.default_rng(_FITTING_SEED)
        zones, classes = draw_labelled_zones(settings, _FITTING_SAMPLE_COUNT, [snr_db], rng)
        rule = functools.partial(
            self._classify_peaks,
            self._find_peaks(zones),
            compute_noise_threshold(settings, snr_db, zones),
        )
        thresholds = np.array(self.initial_thresholds)
        for index in 2 * list(range(len(thresholds))):
            trials = np.tile(thresholds, (120, 1))
            trials[:, index] = np.geomspace(0.01, 10, len(trials))
            thresholds = max(trials, key=lambda trial: (rule(trial) == classes).sum())
        return thresholds

    def get_cache_key(self) -> Any:
        return [super().get_cache_key(), compute_source_digest(Path(__file__))]


class MultiThresholdDetector(_FittedThresholds):
    """MT-eCD: UEs that overlap raise or lower the peak, and those that do not add a second."""

    initial_thresholds = (0.3, 1.5, 0.4)

    def _classify_peaks(
        self, peaks: np.ndarray, noise_floor: float, thresholds: np.ndarray
    ) -> np.ndarray:
        (second, first), (min_peak, max_peak, max_second_peak) = peaks, thresholds
        collided = (first < min_peak) | (first > max_peak) | (second > max_second_peak)
        return (first > noise_floor) * (1 + collided)


class TagDetector(_FittedThresholds):
    """S-eCD: counts the tag positions that hold a peak."""

    initial_thresholds = (0.3,)

    def _classify_peaks(
        self, peaks: np.ndarray, noise_floor: float, thresholds: np.ndarray
    ) -> np.ndarray:
        second, first = peaks
        return (first > noise_floor) * (1 + (second > max(noise_floor, thresholds[0])))
