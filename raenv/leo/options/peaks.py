"""The position of the correlator's peak for a UE with timing and frequency errors.

With a table, a UE counts in the zone that contains its peak. The waveform needs only each UE's
lag, Doppler error and gain.
"""

import math
from collections.abc import Sequence

from raenv.core.records import NO_INDEX, Int32, Records
from raenv.core.slot import Option
from raenv.core.streams import below, uniform
from raenv.leo import link, slot
from raenv.leo import records as leo
from raenv.leo.options import footprint, step1
from raenv.leo.options.footprint import Attempt


class Config(footprint.Config):
    zc_length: int
    cyclic_shift: int
    timing_error_samples: int
    sample_rate_mhz: float
    subcarrier_spacing_hz: float
    target_lag: int
    counts_only_peaks: bool  # each UE once, whatever its height
    echo_db: float  # of a UE's later taps, in the lag after its peak


class Pool(leo.Pool):
    first_root: Int32  # counted from `root_index`; adjacent beams differ in it


class PeaksEnv(leo.LeoEnv):
    config: Config
    pools: Sequence[Pool]


def count_peaks(env: PeaksEnv, attempts: Sequence[Attempt]) -> None:
    config = env.config
    for preamble in env.resources:
        preamble.heard = 0
    for attempt in attempts:
        jitter = below(env.state.channel_stream, 2 * config.timing_error_samples + 1)
        error_lags = round(attempt.timing_error_us * config.sample_rate_mhz)
        attempt.lag = config.target_lag + error_lags + jitter - config.timing_error_samples
        attempt.is_received = is_received(env, attempt)
        assign_peak_zone(env, attempt)


def is_received(env: PeaksEnv, attempt: Attempt) -> bool:
    return True


def assign_peak_zone(env: PeaksEnv, attempt: Attempt) -> None:
    """Count a UE in the zone to which its errors move its peak."""
    config = env.config
    subcarriers = attempt.doppler_hz / config.subcarrier_spacing_hz
    nearest = round(subcarriers)
    peak_preamble = find_peak_preamble(env, attempt, nearest, 0)
    # The correlation is cyclic, so a UE that is one full sequence late appears to be in its zone.
    attempt.is_outside_zone = (
        peak_preamble != attempt.resource or 2 * abs(attempt.lag) > config.zc_length
    )
    if attempt.is_received and config.counts_only_peaks:
        if peak_preamble != NO_INDEX:
            env.resources[peak_preamble].heard += 1
    elif attempt.is_received:
        count_split_peaks(env, attempt, nearest, subcarriers - nearest)


def count_split_peaks(env: PeaksEnv, attempt: Attempt, nearest: int, fraction: float) -> None:
    """Count the two peaks that a `fraction` of a subcarrier causes, and the echo."""
    config, peak_preamble = env.config, find_peak_preamble(env, attempt, nearest, 0)
    gain_db = attempt.gain_db + compute_peak_gain_db(fraction)
    count_peak(env, peak_preamble, gain_db)
    echo_preamble = find_peak_preamble(env, attempt, nearest, 1)
    if echo_preamble != peak_preamble:
        count_peak(env, echo_preamble, gain_db + config.echo_db)
    second = nearest + 1 if fraction > 0 else nearest - 1
    second_preamble = find_peak_preamble(env, attempt, second, 0)
    if fraction and second_preamble != peak_preamble:
        count_peak(env, second_preamble, attempt.gain_db + compute_peak_gain_db(1 - abs(fraction)))


def compute_peak_gain_db(subcarriers: float) -> float:
    """Return the gain of a peak at a frequency error of `subcarriers`, in dB."""
    angle = math.pi * subcarriers
    return 20 * math.log10(max(math.sin(angle) / angle, 1e-9)) if angle else 0.0


def find_peak_preamble(env: PeaksEnv, attempt: Attempt, subcarriers: int, lag_offset: int) -> int:
    """Return the preamble whose zone holds the lag `lag_offset` after the peak, or `NO_INDEX`.

    An error of k subcarriers moves the peak of the root r by k / r lags, modulo the length.
    """
    config, local_index = env.config, attempt.resource % env.config.preambles
    zone, root = local_index // config.root_count, local_index % config.root_count
    first_root = env.pools[env.resources[attempt.resource].pool].first_root
    lag_shift = subcarriers * env.arrays.root_inverses[first_root + root]
    zone = (zone * config.cyclic_shift + attempt.lag + lag_offset + lag_shift) % config.zc_length
    zone //= config.cyclic_shift
    peak_index = zone * config.root_count + root
    is_in_use = zone < config.zc_length // config.cyclic_shift and peak_index < config.preambles
    return attempt.resource - local_index + peak_index if is_in_use else NO_INDEX


def count_peak(env: PeaksEnv, preamble: int, gain_db: float) -> None:
    """Count a peak as a UE, with the probability of detecting a single peak at `gain_db`."""
    if preamble != NO_INDEX:
        curves = env.arrays.peak_detection_curves
        snr_db = env.pools[env.resources[preamble].pool].snr_db
        curve = curves[min(max(round(snr_db - env.config.lowest_snr_db), 0), len(curves) - 1)]
        probability = curve[min(max(round(-gain_db), 0), len(curve) - 1)]
        if probability >= 1 or uniform(env.state.channel_stream) < probability:
            env.resources[preamble].heard += 1


def decode_in_zone(env: PeaksEnv, attempts: Sequence[Attempt]) -> None:
    """Reject the UEs outside their zone, whose RAR has another peak's timing advance."""
    slot.step3_decode(env, attempts)
    for attempt in attempts:
        attempt.admitted = attempt.admitted and not attempt.is_outside_zone


def is_in_zone(env: PeaksEnv, attempt: Attempt) -> bool:
    return not attempt.is_outside_zone


PEAKS = Option(
    {
        slot.step1_hear: count_peaks,
        slot.step3_decode: decode_in_zone,
        link.is_in_time: is_in_zone,
    },
    Records(config=Config, pool=Pool),
)
RAMPED_PEAKS = Option({is_received: step1.draw_reception})
