"""Detection tables: the share of preambles with each true count that get each class."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from raenv.leo.detectors.base import Detector
from raenv.leo.detectors.bundled_files import BundledFile, build_settings_key, hash_signal_code
from raenv.utils.caching import Arrays, compute_digest, load_or_compute_arrays
from raenv.utils.progress import track_progress

_SEED = 20_002
_BATCH_SIZE = 10_000
_MAX_NEIGHBOURS = 24
_MAX_LOSS_DB = 50
_RECEIVER_SETTINGS = (
    *("antennas", "channel", "delay_spread_ns", "residual_doppler_hz", "power_error_db"),
    *("timing_error_samples", "zc_length", "cyclic_shift", "bandwidth_mhz", "preamble_tags"),
    "max_multiplicity",
)


def get_table_file(detector: Detector, snr_db: float, crowded: bool = False) -> BundledFile:
    """Return the bundled file for `detection_table(detector, snr_db, crowded)`."""
    suffix = f"table-at-{snr_db:.12g}dB".replace("at--", "at-minus-") + "-crowded" * crowded
    return BundledFile(detector, suffix, build_settings_key(detector.settings, _RECEIVER_SETTINGS))


def load_detection_table(
    detector: Detector, snr_db: float, crowded: bool = False, reported_snr_db: float | None = None
) -> Arrays:
    """Load or measure `shares[UEs in adjacent zones, true count, class]` and `leakage[reach]`.

    The last index of each count includes higher counts.

    Args:
        snr_db: the SNR per antenna and sample.
        crowded: also measure with UEs in the adjacent zones.
        reported_snr_db: the SNR that is passed to the detector, if it is not `snr_db`.
    """
    if detector.knows_counts:
        return {"shares": detector.get_known_shares()[None], "leakage": np.zeros(2)}
    bundled_file = get_table_file(detector, snr_db, crowded)
    reported_snr_db = reported_snr_db if detector.reads_snr else None
    if reported_snr_db is None and (bundled_table := bundled_file.load()):
        return bundled_table
    measure = functools.partial(measure_table, detector, snr_db, crowded, reported_snr_db)
    return _load_or_measure(detector, bundled_file.path.stem, reported_snr_db, measure)


def _load_or_measure(
    detector: Detector, name: str, reported_snr_db: float | None, measure: Callable[[], Arrays]
) -> Arrays:
    if (identity := detector.get_cache_key()) is None:
        return measure()
    key = compute_digest(
        identity,
        build_settings_key(detector.settings, _RECEIVER_SETTINGS),
        hash_signal_code(),
        reported_snr_db,
    )
    return load_or_compute_arrays("tables", f"{name}-{key}", measure)


def get_sample_counts(max_multiplicity: int) -> list[int]:
    """Return the number of zones that `measure_table` draws for each true count."""
    # Most preambles are idle or have one UE, so the rare errors of those need the most samples.
    return [100_000, 40_000] + [10_000] * max_multiplicity + [1_000] * (2 * max_multiplicity + 6)


def measure_table(
    detector: Detector, snr_db: float, crowded: bool = False, reported_snr_db: float | None = None
) -> Arrays:
    """Measure the arrays that `load_detection_table` returns."""
    from raenv.leo.waveform import Receiver  # scipy is slow to import

    receiver, rng = Receiver(detector.settings), np.random.default_rng(_SEED)
    max_class = detector.settings.max_multiplicity
    sample_counts = get_sample_counts(max_class)
    shares = np.zeros((1 + crowded * _MAX_NEIGHBOURS, len(sample_counts), max_class + 1))
    with _track_if_long(crowded, snr_db, sum(sample_counts)) as advance:
        for contenders, count in enumerate(sample_counts):
            for first in range(0, count, _BATCH_SIZE):
                batch_size = min(_BATCH_SIZE, count - first)
                signals = receiver.iter_zones_by_neighbours(rng, contenders, batch_size, snr_db)
                for row in shares[:, contenders]:
                    classes = detector.classify(
                        next(signals), snr_db if reported_snr_db is None else reported_snr_db
                    )
                    row += np.bincount(classes, minlength=max_class + 1)
                advance(batch_size)
            shares[:, contenders] /= count
    return {
        "shares": shares,
        "leakage": np.array([receiver.compute_leakage(0), receiver.compute_leakage(1)]),
    }


def load_peak_detection_curve(detector: Detector, snr_db: float) -> np.ndarray:
    """Return a single UE's detection probability at each integer dB of loss, relative to 0 dB."""
    measure = functools.partial(_measure_faint_peaks, detector, snr_db)
    detected = _load_or_measure(detector, "faint-peaks", snr_db, measure)["detected"]
    return np.clip((detected - detected[-1]) / max(detected[0] - detected[-1], 1e-9), 0, 1)


def _measure_faint_peaks(detector: Detector, snr_db: float) -> Arrays:
    from raenv.leo.waveform import Receiver  # scipy is slow to import

    receiver, detected = Receiver(detector.settings), np.zeros(_MAX_LOSS_DB)
    for loss_db in range(_MAX_LOSS_DB):
        # The same fading and noise at each loss make the curve smooth.
        zones = receiver.draw_isolated_zones(
            np.random.default_rng(_SEED), 1, 1_000, snr_db - loss_db
        )
        detected[loss_db] = np.mean(detector.classify(zones * 10 ** (-loss_db / 20), snr_db) > 0)
    return {"detected": detected}


def _track_if_long(
    is_long: bool, snr_db: float, total: int
) -> AbstractContextManager[Callable[[int], None]]:
    if is_long:
        return track_progress(f"Measuring the detector at {snr_db:g} dB, on first use only", total)
    return nullcontext(lambda increment: None)


def extract_confusion(shares: np.ndarray) -> np.ndarray:
    """Return the rows of `shares` for 0..K UEs without neighbours: the paper's Q, transposed."""
    return shares[0, : shares.shape[-1]]
