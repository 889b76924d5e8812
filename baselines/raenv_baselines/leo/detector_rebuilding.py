"""Rebuild the bundled detector weights and tables, or validate them against an edited signal."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from raenv.catalog.registry import DETECTORS
from raenv.leo.detection import load_detector
from raenv.leo.detectors.base import Detector
from raenv.leo.detectors.bundled_files import update_index
from raenv.leo.detectors.learned import TrainedDetector
from raenv.leo.detectors.tables import get_sample_counts, get_table_file, measure_table
from raenv.leo.settings import LeoSettings
from raenv.utils.errors import UsageError

MAX_Z_SCORE = 3


class BundledDetector(NamedTuple):
    settings: Mapping[str, object]
    snrs_db: Sequence[int] = (-10,)
    bundles_weights: bool = True

    def create_detector(self) -> Detector:
        return load_detector(LeoSettings.build(dict(self.settings)))

    def list_tables(self) -> list[tuple[int, bool]]:
        """Return the `snr_db` and `crowded` arguments of each bundled table."""
        has_tags = bool(self.settings.get("preamble_tags"))
        return list(itertools.product(self.snrs_db, {False, has_tags}))


BUNDLED_DETECTORS = {
    # leo-pass rises from -13 dB by 10.2 dB, and the interference in leo-beams lowers it to -17 dB.
    "cnn": BundledDetector({"detector": "cnn"}, range(-17, -1)),
    "cnn-link-errors": BundledDetector({"detector": "cnn", "position_error_m": 1}),
    "set-net": BundledDetector({"detector": "set-net"}),
    "threshold": BundledDetector({"detector": "threshold"}),
    "dra": BundledDetector({"detector": "dra"}),
    "dcra": BundledDetector({"detector": "dcra", "max_multiplicity": 3}, bundles_weights=False),
    "s-ecd": BundledDetector({"detector": "s-ecd", "preamble_tags": True}),
}


def rebuild_detector(name: str) -> None:
    """Train the detector `name` of `BUNDLED_DETECTORS`, and overwrite its weights and tables."""
    bundle = BUNDLED_DETECTORS[name]
    detector = bundle.create_detector()
    if isinstance(detector, TrainedDetector) and bundle.bundles_weights:
        detector.weights = detector.train()
        detector.get_weights_file().save(detector.weights)
    for snr_db, crowded in bundle.list_tables():
        get_table_file(detector, snr_db, crowded).save(measure_table(detector, snr_db, crowded))


def compute_max_z_score(first_shares: np.ndarray, second_shares: np.ndarray) -> float:
    """Return the largest two-proportion z-score between the cells of two detection tables."""
    sample_counts = np.array(get_sample_counts(first_shares.shape[-1] - 1))[:, None]
    pooled_shares = (first_shares + second_shares) / 2
    standard_errors = np.sqrt(2 * pooled_shares * (1 - pooled_shares) / sample_counts)
    return float(np.max(np.abs(first_shares - second_shares) / np.maximum(standard_errors, 1e-12)))


def revalidate_detector(name: str) -> bool:
    """Index the files of `name` for the current signal, if they still describe it.

    They do if each table is within `MAX_Z_SCORE` of one that the same weights give on that signal.
    Return whether the files are valid.
    """
    bundle = BUNDLED_DETECTORS[name]
    detector = bundle.create_detector()
    table_files = {key: get_table_file(detector, *key) for key in bundle.list_tables()}
    if all(table_file.load() for table_file in table_files.values()):
        return True
    valid_files = []
    if isinstance(detector, TrainedDetector) and bundle.bundles_weights:
        if not (weights := detector.get_weights_file().load(check_signal=False)):
            return False
        detector.weights = weights
        valid_files.append((detector.get_weights_file(), weights))
    for key, table_file in table_files.items():
        if not (bundled_table := table_file.load(check_signal=False)):
            return False
        measured_table = measure_table(detector, *key)
        z_score = compute_max_z_score(bundled_table["shares"], measured_table["shares"])
        print(f"{table_file.path.stem}: the largest z-score on the current signal is {z_score:.2f}")
        if z_score > MAX_Z_SCORE:
            return False
        # The leakage has no sampling error, so it always follows the current signal.
        valid_files.append((table_file, measured_table | {"shares": bundled_table["shares"]}))
    for bundled_file, arrays in valid_files:
        bundled_file.save(arrays)
    return True


def rebuild_detector_index() -> None:
    """Record in each `index.json` which files are valid for the current code."""
    outdated_names = [name for name in BUNDLED_DETECTORS if not revalidate_detector(name)]
    for name in DETECTORS:
        update_index(DETECTORS.load(name))
    if outdated_names:
        raise UsageError(
            f"The bundled files of {', '.join(outdated_names)} do not match the current signal or "
            "network. Run 'raenv rebuild NAME' for each."
        )
