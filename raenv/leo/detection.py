"""The preamble detection of one task, at the fidelity that `phy` selects."""

import functools
import math
import sys
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from raenv.catalog.registry import DETECTORS
from raenv.leo.channel import SNR_STEP_DB, compute_sinr_db, load_taps
from raenv.leo.coverage import Coverage
from raenv.leo.detectors.base import Detector
from raenv.leo.detectors.learned import ModuleDetector
from raenv.leo.detectors.tables import (
    extract_confusion,
    load_detection_table,
    load_peak_detection_curve,
)
from raenv.leo.settings import LeoSettings
from raenv.utils.caching import Arrays
from raenv.utils.progress import report_if_slow

if TYPE_CHECKING:
    from raenv.leo.waveform import Receiver

# A table is valid while one UE's leakage into another zone is this far below the noise.
_LEAKAGE_OVER_NOISE = 0.25
# The tables cover this many UEs per preamble of the other roots. A collapse causes about ten.
_MAX_LOAD = 12


@functools.cache
def _report_waveform_once(reason: str) -> None:
    print(
        f"raenv: {reason}, so the waveform runs in every slot, some 100 times slower than a "
        "table. phy='table' is fast, but ignores this effect.",
        file=sys.stderr,
        flush=True,
    )


def load_detector(settings: LeoSettings) -> Detector:
    """Create the detector that `settings.detector` names, or wrap its torch module."""
    if isinstance(settings.detector, str):
        return DETECTORS.load(settings.detector)(settings)
    return ModuleDetector(settings)


class Detection:
    """A task's detector and its tables. The constructor trains and measures missing ones."""

    def __init__(self, settings: LeoSettings) -> None:
        self._settings, coverage = settings, Coverage(settings)
        self._receivers: dict[int, Receiver] = {}
        drop_db, rise_db = coverage.snr_range_db
        self.detector = load_detector(settings)
        isolated_table = load_detection_table(self.detector, settings.snr_db)
        self.confusion = extract_confusion(isolated_table["shares"])
        reach = self._find_leakage_reach(isolated_table["leakage"], settings.snr_db + rise_db)
        self.runs_waveform = self._needs_waveform(reach is None, coverage.links_differ)
        if self.runs_waveform:
            self.detector.prepare()
        crowded = reach == 1 and not self.runs_waveform
        self.roots_interfere = settings.root_count > 1 and not self.detector.knows_counts
        # The mean power of one UE on another root, with the log-normal `power_error_db`.
        self.mean_power = math.exp((settings.power_error_db * math.log(10) / 10) ** 2 / 2)
        lowest_db = self._compute_min_sinr_db(drop_db)
        max_drop_db = math.ceil(settings.snr_db - lowest_db - 1e-9)
        self.lowest_snr_db = settings.snr_db - max_drop_db
        offsets_db = np.arange(round((max_drop_db + rise_db) / SNR_STEP_DB) + 1) * SNR_STEP_DB
        with report_if_slow("Measuring the detector, on first use only"):
            tables = [
                self._load_table(change_db, crowded)["shares"]
                for change_db in range(
                    -max_drop_db, math.ceil(offsets_db[-1] - 1e-9) + 1 - max_drop_db
                )
            ]
        # Interpolate linearly between the measured tables.
        mixing_weights = np.maximum(1 - np.abs(offsets_db[:, None] - np.arange(len(tables))), 0)
        cdf = np.insert(np.tensordot(mixing_weights, tables, 1).cumsum(axis=-1), 0, 0, axis=-1)
        self.detection_cdf = np.ascontiguousarray(cdf / cdf[..., -1:])
        self.peak_detection_curves = np.zeros((0, 0))
        if (settings.has_link_errors or coverage.links_differ) and self._reads_tables:
            # The lower SNRs model interference, which these curves ignore.
            changes_db = np.maximum(np.arange(len(tables)) - max_drop_db, -math.ceil(drop_db))
            snrs_db = (settings.snr_db + changes_db).tolist()
            self.peak_detection_curves = np.array(
                [load_peak_detection_curve(self.detector, snr_db) for snr_db in snrs_db]
            )

    @property
    def _reads_tables(self) -> bool:
        return not (self.runs_waveform or self.detector.knows_counts)

    @property
    def echo_db(self) -> float:
        """The power of a UE's taps in the lag after its peak, in dB."""
        taps = load_taps(self._settings.channel, self._settings.delay_spread_ns)
        delays = taps.delays_ns * 1e-3 * self._settings.sample_rate_mhz
        return 10 * math.log10(max(taps.powers @ np.sinc(1 - delays) ** 2, 1e-12))

    def _compute_min_sinr_db(self, drop_db: float) -> float:
        """Compute the furthest beam's SINR at `_MAX_LOAD` on the other roots and lit neighbours."""
        settings, ue_count = self._settings, _MAX_LOAD * self._settings.preambles
        if settings.beams == 1 or self.detector.knows_counts:
            return self._compute_sinr_db(ue_count)
        neighbour_gain = min(settings.receivers - 1, 6) * 10 ** (-settings.beam_isolation_db / 10)
        interferers = ue_count * (1 - 1 / settings.root_count + neighbour_gain) * self.mean_power
        return compute_sinr_db(settings.snr_db - drop_db, interferers)

    def _load_table(self, change_db: int, crowded: bool) -> Arrays:
        snr_db = self._settings.snr_db
        # The detector knows its noise power, but not the interference.
        reported_snr_db = snr_db if change_db < 0 else None
        return load_detection_table(self.detector, snr_db + change_db, crowded, reported_snr_db)

    def _compute_sinr_db(self, ue_count: float) -> float:
        """Compute the SINR with `ue_count` UEs spread evenly over the roots."""
        snr_db, root_count = self._settings.snr_db, self._settings.root_count
        interferers = ue_count * (1 - 1 / root_count) * self.mean_power * self.roots_interfere
        return compute_sinr_db(snr_db, interferers) if interferers else snr_db

    def get_confusion_matrices(self, ue_counts: np.ndarray) -> np.ndarray:
        """Return the confusion matrix at each of `ue_counts`, or one that is valid for all."""
        if not self.roots_interfere:
            return self.confusion
        sinrs_db = np.vectorize(self._compute_sinr_db)(ue_counts)
        steps = np.rint((sinrs_db - self.lowest_snr_db) / SNR_STEP_DB)
        shares = np.diff(self.detection_cdf[:, 0, : len(self.confusion)])
        return shares.take(steps.astype(int), axis=0, mode="clip")

    def _find_leakage_reach(self, leakage: np.ndarray, max_snr_db: float) -> int | None:
        """Return how many zones on each side a table must count, or None if no table is valid."""
        settings = self._settings
        snr_db = min(max_snr_db, self.detector.sensitivity_snr_db)
        is_negligible = leakage <= _LEAKAGE_OVER_NOISE * 10 ** (-snr_db / 10) / settings.zc_length
        if is_negligible[0]:
            return 0
        # A tag near its zone's edge spills into the next. The last zone must not reach the first.
        unused_lags = settings.zc_length - settings.preambles * settings.cyclic_shift
        has_guard_lags = unused_lags > settings.timing_error_samples
        if settings.preamble_tags and is_negligible[1] and has_guard_lags:
            return 1 if settings.root_count == settings.beams == 1 else None
        return None

    def _needs_waveform(self, has_leakage: bool, links_differ: bool) -> bool:
        phy = self._settings.phy
        if phy == "waveform" or self.detector.knows_counts:
            return not self.detector.knows_counts
        if not (has_leakage or links_differ):
            return False
        if phy == "auto":
            _report_waveform_once(
                "Preambles leak into others" if has_leakage else "The UEs' links differ widely"
            )
            return True
        reason = "preambles leak into each other" if has_leakage else "the UEs' links differ widely"
        warnings.warn(
            f"With these settings {reason}, which phy='table' ignores. phy='auto' would run the "
            "waveform.",
            stacklevel=2,
        )
        return False

    def _get_receiver(self, first_root: int) -> Receiver:
        from raenv.leo.waveform import Receiver  # scipy is slow to import

        if first_root not in self._receivers:
            overrides = {"root_index": self._settings.get_root(first_root)}
            self._receivers[first_root] = Receiver(self._settings.model_copy(update=overrides))
        return self._receivers[first_root]

    def classify_slot(self, batch: Any, index: int) -> None:
        """Run the waveform and the detector of each satellite or lit beam in one environment."""
        state, settings = batch.states[index], self._settings
        rng = np.random.default_rng([state["channel_stream"]["counter"], state["slot"] % 2**32])
        attempts = batch.attempts[index, : state["attempt_count"]]
        by_receiver = batch.resources[index].reshape(-1, settings.preambles)
        pools = batch.pools[index, :: len(settings.pools)]
        for receiver_index, (preambles, pool) in enumerate(zip(by_receiver, pools, strict=True)):
            preamble_indices = np.arange(settings.preambles).repeat(preambles["heard"])
            errors = None
            if settings.has_ue_positions:
                in_receiver = attempts["resource"] // settings.preambles == receiver_index
                errors = attempts[in_receiver & attempts["is_received"]]
                preamble_indices = errors["resource"] % settings.preambles
            first_root = 0
            snr_db = sinr_db = float(pool["snr_db"])
            if settings.beams > 1:
                first_root = int(pool["first_root"])
                sinr_db = compute_sinr_db(snr_db, float(pool["interference"]) * self.mean_power)
            zones = self._get_receiver(first_root).receive(rng, preamble_indices, sinr_db, errors)
            preambles["estimate"] = self.detector.classify(zones, snr_db)
