"""The options that the settings select, their order, and their config values."""

from typing import Any

from raenv.core.slot import Option
from raenv.leo.coverage import Coverage
from raenv.leo.detection import Detection
from raenv.leo.options.beams import BEAMS
from raenv.leo.options.capture import BY_POWER
from raenv.leo.options.footprint import DEVICE_POSITIONS, FOOTPRINT
from raenv.leo.options.orbits import ORBITS
from raenv.leo.options.peaks import PEAKS, RAMPED_PEAKS
from raenv.leo.options.satellite_pass import PASS
from raenv.leo.options.step1 import PREAMBLE_FN, RAMPING, SEVERAL_ROOTS, TAGS, WAVEFORM
from raenv.leo.options.step2 import LIMITED_GRANTS
from raenv.leo.options.step4 import BACKOFF_FN, HARQ
from raenv.leo.options.two_step import PAYLOADS_BY_POWER, TWO_STEP
from raenv.leo.settings import LeoSettings


def select_options(
    settings: LeoSettings, detection: Detection, limits_grants: bool, station_options: list[Option]
) -> list[Option]:
    """Return the options that `settings` select. A later option wraps an earlier one.

    So the satellite moves first. Then a UE gets its beam, position and procedure, and barring
    applies only in a lit beam.
    """
    has_ramping = settings.power_ramping or settings.detection_fn
    by_power = settings.step3_receiver != "collision"
    beams_interfere = settings.beams > 1 and not detection.detector.knows_counts
    conditions: list[tuple[Option, object]] = [
        (PREAMBLE_FN, settings.preamble_fn),
        (RAMPING, has_ramping),
        (TAGS, detection.detection_cdf.shape[1] > 1),
        (SEVERAL_ROOTS, detection.roots_interfere or beams_interfere),
        (WAVEFORM, detection.runs_waveform),
        (LIMITED_GRANTS, limits_grants or settings.rar_subframes > 1),
        (BY_POWER, by_power),
        (HARQ, settings.harq_failure_probability),
        (BACKOFF_FN, settings.backoff_fn),
        *((option, True) for option in station_options),
        (TWO_STEP, settings.two_step_preambles),
        (PAYLOADS_BY_POWER, settings.two_step_preambles and by_power),
        (FOOTPRINT, settings.has_ue_positions),
        (DEVICE_POSITIONS, settings.has_ue_positions and settings.device_total),
        (PEAKS, settings.has_ue_positions),
        (RAMPED_PEAKS, settings.has_ue_positions and has_ramping),
        (BEAMS, settings.beams > 1),
        (PASS, settings.satellite_pass),
        (ORBITS, settings.has_orbits),
    ]
    return [option for option, is_enabled in conditions if is_enabled]


def build_option_config(
    settings: LeoSettings, coverage: Coverage, detection: Detection
) -> dict[str, Any]:
    """Return the options' config fields that are not settings of the same name."""
    values: dict[str, Any] = {}
    if settings.has_ue_positions:
        values["counts_only_peaks"] = not detection.peak_detection_curves.size
        values["echo_db"] = detection.echo_db
    if settings.two_step_preambles:
        values["unit_count"] = settings.msga_units or settings.two_step_preambles
    if settings.beams > 1:
        values["leakage"] = 10 ** (-settings.beam_isolation_db / 10)
        values["hot_spot_share"] = settings.hot_spot_share * settings.has_hot_spot
        values["hot_spot_radius"] = coverage.hot_spot_radius
    return values
