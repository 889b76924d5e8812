"""The detector interface."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from raenv.leo.settings import LeoSettings


class Detector(ABC):
    """Subclass this, and add the class to `raenv.DETECTORS`, to give a detector a name."""

    # The directory of the bundled weights and tables.
    bundled_directory = Path(__file__).with_name("shipped")
    # True for a detector that receives the true counts, and so needs no signal.
    knows_counts = False
    # Above this SNR the detector gets no more sensitive to weak signals.
    sensitivity_snr_db = math.inf
    # False where `classify` ignores `snr_db`.
    reads_snr = True

    def __init__(self, settings: LeoSettings) -> None:
        self.settings = settings

    @abstractmethod
    def classify(self, zones: np.ndarray, snr_db: float) -> np.ndarray:
        """Classify `zones`, (n, antennas, lags) magnitudes at about `snr_db`, into n classes."""

    def get_known_shares(self) -> np.ndarray:
        """Return [true count, class] if it `knows_counts`. The last count includes higher ones."""
        return np.eye(self.settings.max_multiplicity + 1)

    def get_cache_key(self) -> object:
        """Return JSON that changes with the classification, apart from the receiver's settings.

        None means that it is unknown, and disables the caching of the detector's tables.
        """
        return None

    def describe_variant(self) -> dict[str, Any] | None:
        """Return JSON that distinguishes this detector within its class, without training it.

        Bundled files are matched by it. None matches no bundled file.
        """
        return None

    def hash_network_code(self) -> str | None:
        """Return a hash of the source of its network, or None without one."""
        return None

    def compute_network_probe(self) -> list[float]:
        """Compute a few numbers that change with any change to the network. This may be slow."""
        return []

    def prepare(self) -> None:  # noqa: B027
        """Do any slow work now, so that copies sent to workers need not."""
