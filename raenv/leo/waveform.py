"""Step 1 as a signal: Zadoff-Chu preambles through the channel and into the correlator.

Amplitudes are in units of the target received amplitude, so a single UE's peak is near 1 at any
SNR. Equation numbers are the paper's. Like it, a delay moves the peak to a higher lag.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from raenv.leo.channel import add_noise, draw_complex_normal, draw_gains, load_taps
from raenv.leo.settings import LeoSettings

_DOPPLER_STEPS = 33
_MAX_SINGLE_THREAD_PRODUCT = 2**18  # multiplications
_PHASOR_BLOCK_COUNT = 16
_UE_BATCH_SIZE = 512


def generate_zadoff_chu(root: int, length: int) -> np.ndarray:
    """Generate the Zadoff-Chu sequence of `root` and `length`, by (1)."""
    sample = np.arange(length)
    return np.exp(-1j * np.pi * (root * sample * (sample + 1) % (2 * length)) / length)


def _get_sliding_windows(rows: np.ndarray, width: int) -> np.ndarray:
    """Return a view of the sliding windows of `rows`, as (start, row, `width`)."""
    return np.lib.stride_tricks.sliding_window_view(rows, width, axis=-1).swapaxes(0, 1)


def _compute_blocked_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compute `left @ right` in blocks that BLAS runs on one thread, which is faster here."""
    result = np.empty((len(left), right.shape[1]), right.dtype)
    rows = max(64, _MAX_SINGLE_THREAD_PRODUCT // max(right.size, 1))
    for first in range(0, len(left), rows):
        np.matmul(left[first : first + rows], right, out=result[first : first + rows])
    return result


class Links(NamedTuple):
    """The random state of each UE's transmission."""

    lags: np.ndarray  # where its first tap falls in its zone
    doppler_hz: np.ndarray
    gains: np.ndarray  # (ues, antennas, taps)


class Receiver:
    """Preamble p is cyclic shift p // roots of root `root_index` + p % roots."""

    def __init__(self, settings: LeoSettings) -> None:
        self.settings = settings
        length = settings.zc_length
        self._taps = load_taps(settings.channel, settings.delay_spread_ns)
        self._delays = self._taps.delays_ns * 1e-3 * settings.sample_rate_mhz  # in samples
        sequences = [
            generate_zadoff_chu(settings.get_root(n), length) for n in range(settings.root_count)
        ]
        self._spectra = fft.fft(sequences).astype(np.complex64)
        # A fractional delay is a linear phase. Two periods make every cyclic shift a slice.
        phases = np.exp(2j * np.pi * np.outer(self._delays, fft.fftfreq(length)))
        delayed = fft.ifft(self._spectra[:, None] * phases.astype(np.complex64))
        self._delayed = np.concatenate([delayed, delayed[..., :-1]], axis=-1)
        self._root_conjugate = sequences[0].conj().astype(np.complex64)
        self._tone_of_lag = np.arange(length) * settings.root_index % length
        _, self._distinct_taps, delay_of_tap = np.unique(self._delays, True, True)
        self._tap_to_delay = np.eye(len(self._distinct_taps), dtype=np.complex64)[delay_of_tap]
        self._tag_count = max(1, settings.cyclic_shift - math.ceil(self._delays.max()))

    def _get_lag_range(self) -> range:
        error = self.settings.timing_error_samples
        if self.settings.preamble_tags:
            return range(-error, self._tag_count + error)
        return range(self.settings.cyclic_shift if self.settings.has_link_errors else 2 * error + 1)

    def draw_links(self, rng: np.random.Generator, ue_count: int) -> Links:
        settings, error = self.settings, self.settings.timing_error_samples
        target_lags = (
            rng.integers(self._tag_count, size=ue_count) if settings.preamble_tags else error
        )
        lags = target_lags + rng.integers(-error, error + 1, ue_count)
        if settings.has_link_errors:  # a detector must then expect a peak anywhere in its zone
            lags = rng.integers(settings.cyclic_shift, size=ue_count)
        doppler_hz = settings.residual_doppler_hz * rng.uniform(-1, 1, ue_count)
        gains = draw_gains(rng, self._taps, ue_count, settings.antennas)
        if settings.power_error_db:
            gains *= 10 ** (settings.power_error_db * rng.standard_normal((ue_count, 1, 1)) / 20)
        return Links(lags, doppler_hz, gains)

    def _iter_batches(
        self, rng: np.random.Generator, preambles: np.ndarray, errors: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, Links]]:
        """Yield the UEs' preambles and links, `_UE_BATCH_SIZE` UEs at a time."""
        for first in range(0, len(preambles), _UE_BATCH_SIZE):
            batch = slice(first, first + _UE_BATCH_SIZE)
            links = self.draw_links(rng, len(preambles[batch]))
            if errors is not None:
                batch_errors = errors[batch]
                gains = links.gains * 10 ** (
                    batch_errors["gain_db"].astype(np.float32)[:, None, None] / 20
                )
                links = Links(
                    batch_errors["lag"], links.doppler_hz + batch_errors["doppler_hz"], gains
                )
            yield preambles[batch], links

    def _compute_paths(
        self, preambles: np.ndarray, lags: np.ndarray, doppler_hz: np.ndarray
    ) -> np.ndarray:
        """Compute each UE's preamble over each tap by (4) and (6), as (ues, taps, samples)."""
        settings, length = self.settings, self.settings.zc_length
        zones, roots = np.divmod(preambles, settings.root_count)
        windows = np.lib.stride_tricks.sliding_window_view(self._delayed, length, axis=-1)
        paths = windows[roots, :, (zones * settings.cyclic_shift + lags) % length]
        if doppler_hz.any():
            paths *= self._compute_doppler_phasors(doppler_hz)[:, None]
        return paths

    def _compute_doppler_phasors(self, doppler_hz: np.ndarray) -> np.ndarray:
        """Compute the rotation of each sample by each UE's Doppler, as (ues, samples)."""
        per_sample = -2 * np.pi * doppler_hz / (self.settings.sample_rate_mhz * 1e6)
        length = self.settings.zc_length
        # The phasor within a block times that of the block's start takes far fewer sines.
        block = -(-length // _PHASOR_BLOCK_COUNT)
        samples = np.array([*range(block), *range(0, length, block)], np.float32)
        angles = per_sample.astype(np.float32)[:, None] * samples
        phasors = np.cos(angles) + 1j * np.sin(angles)
        products = phasors[:, block:, None] * phasors[:, None, :block]
        return products.reshape(len(phasors), -1)[:, :length]

    def correlate(self, signal: np.ndarray, roots: slice = slice(None)) -> np.ndarray:
        """Compute (8) before the magnitude: from (..., samples) to (..., roots, lags)."""
        product = fft.fft(signal)[..., None, :] * self._spectra[roots].conj()
        return fft.fft(product, overwrite_x=True) / self.settings.zc_length**2

    def receive(
        self,
        rng: np.random.Generator,
        preambles: np.ndarray,
        snr_db: float,
        errors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Simulate one slot, and return the magnitudes as (preambles, antennas, lags).

        With one root the correlator is linear and keeps white noise white, so the noise can be
        added to its output.

        Args:
            preambles: the preamble index of each UE.
            snr_db: the SNR per antenna and sample.
            errors: each UE's `lag` from the start of its zone, `doppler_hz` and `gain_db`.
        """
        settings = self.settings
        if settings.root_count > 1:
            return self.receive_samples(rng, preambles, snr_db, errors)
        antennas, lags = settings.antennas, settings.preambles * settings.cyclic_shift
        has_doppler = settings.residual_doppler_hz or settings.has_link_errors
        compute_output = self._correlate_by_dechirping if has_doppler else self._sum_pulses
        output = np.zeros((settings.zc_length, antennas), np.complex64)
        for batch_preambles, links in self._iter_batches(rng, preambles, errors):
            output += compute_output(batch_preambles, links)
        magnitudes = add_noise(rng, np.abs(output[:lags]), self.compute_noise_floor(snr_db))
        return magnitudes.reshape(-1, settings.cyclic_shift, antennas).swapaxes(1, 2)

    def _sum_pulses(self, preambles: np.ndarray, links: Links) -> np.ndarray:
        """Compute the correlator's output, as (lags, antennas), from one known pulse per tap."""
        settings, gains = self.settings, self._sum_gains_by_delay(links)
        peaks = (preambles * settings.cyclic_shift + links.lags) % settings.zc_length
        pulses = self._pulse_windows[-peaks % settings.zc_length].reshape(-1, settings.zc_length)
        # The pulses are real, which halves the work. That of the first delay, 0, is a single lag.
        delayed_gains = gains[:, 1:].reshape(-1, settings.antennas).view(np.float32)
        output = _compute_blocked_product(pulses.T, delayed_gains).view(np.complex64)
        np.add.at(output, peaks, gains[:, 0])
        return output

    def _correlate_by_dechirping(self, preambles: np.ndarray, links: Links) -> np.ndarray:
        """Compute the correlator's output with Doppler, up to a phase at each lag.

        A shifted sequence times the root's conjugate is a tone, so one FFT does the correlation.
        """
        settings, length = self.settings, self.settings.zc_length
        paths = self._delayed_windows[(preambles * settings.cyclic_shift + links.lags) % length]
        paths *= self._compute_doppler_phasors(links.doppler_hz)[:, None]
        gains = self._sum_gains_by_delay(links).reshape(-1, settings.antennas)
        signal = gains.T @ paths.reshape(-1, length)
        return fft.ifft(signal * self._root_conjugate, overwrite_x=True).T[self._tone_of_lag]

    def _sum_gains_by_delay(self, links: Links) -> np.ndarray:
        """Sum the gains of the taps that share a delay, as (ues, delays, antennas)."""
        ues, antennas, taps = links.gains.shape
        gains = (links.gains.reshape(-1, taps) @ self._tap_to_delay).reshape(ues, antennas, -1)
        return gains.swapaxes(1, 2).copy()

    @functools.cached_property
    def _delayed_windows(self) -> np.ndarray:
        """The first root's sequence, as (shift, delay, samples)."""
        return _get_sliding_windows(self._delayed[0, self._distinct_taps], self.settings.zc_length)

    @functools.cached_property
    def _pulse_windows(self) -> np.ndarray:
        """The pulses of each delay after the first, as (shift, delay, lags)."""
        pulses = self._pulses[self._get_lag_range().index(0), 0, self._distinct_taps[1:]].real
        return _get_sliding_windows(np.tile(pulses, 2), self.settings.zc_length)

    def __getstate__(self) -> dict[str, Any]:
        """Omit the window views, which pickling would expand into full copies."""
        return {name: value for name, value in vars(self).items() if not name.endswith("_windows")}

    def _quantize_doppler(self, links: Links) -> np.ndarray:
        share = (links.doppler_hz / (self.settings.residual_doppler_hz or 1) + 1) / 2
        return (share * self._pulses.shape[1]).astype(int)

    def receive_samples(
        self,
        rng: np.random.Generator,
        preambles: np.ndarray,
        snr_db: float,
        errors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Compute `receive` by the full chain: the samples of (7), and the correlation of (8)."""
        settings = self.settings
        antennas, width = settings.antennas, settings.cyclic_shift
        signal = draw_complex_normal(rng, antennas, settings.zc_length) * 10 ** (-snr_db / 20)
        for batch_preambles, links in self._iter_batches(rng, preambles, errors):
            paths = self._compute_paths(batch_preambles, links.lags, links.doppler_hz)
            by_antenna = links.gains.transpose(1, 0, 2).reshape(antennas, -1)
            signal += by_antenna @ paths.reshape(-1, settings.zc_length)  # (7)
        magnitudes = np.abs(self.correlate(signal)[..., : settings.zones_per_root * width])
        zones = magnitudes.reshape(antennas, settings.root_count, -1, width).transpose(2, 1, 0, 3)
        return zones.reshape(-1, antennas, width)[: settings.preambles]

    @functools.cached_property
    def _pulses(self) -> np.ndarray:
        """The correlator's output for a unit tap: (lag of arrival, Doppler step, tap, lags)."""
        steps = _DOPPLER_STEPS if self.settings.residual_doppler_hz else 1
        doppler_hz = self.settings.residual_doppler_hz * ((2 * np.arange(steps) + 1) / steps - 1)
        first_preamble = np.zeros(steps, int)
        return np.array(
            [
                self.correlate(
                    self._compute_paths(first_preamble, np.array(lag), doppler_hz), slice(1)
                )
                for lag in self._get_lag_range()
            ]
        )[..., 0, :]

    def draw_isolated_zones(
        self, rng: np.random.Generator, contenders: int, count: int, snr_db: float
    ) -> np.ndarray:
        """Draw `count` zones that have `contenders` UEs each and empty adjacent zones."""
        return next(self.iter_zones_by_neighbours(rng, contenders, count, snr_db))

    def iter_zones_by_neighbours(
        self, rng: np.random.Generator, contenders: int, count: int, snr_db: float
    ) -> Iterator[np.ndarray]:
        """Yield those zones with 0, 1, 2, ... further UEs, each in one of the adjacent zones.

        This is `receive` by linearity, without its work on all the other zones: by (3), white
        noise leaves the correlator white.
        """
        settings = self.settings
        zones = draw_complex_normal(rng, count, settings.antennas, settings.cyclic_shift)
        zones *= math.sqrt(self.compute_noise_floor(snr_db))
        for _ in range(contenders):
            zones += self._draw_ue_signals(rng, np.zeros(count, int))
        while True:
            yield np.abs(zones)
            zones += self._draw_ue_signals(rng, rng.choice([-1, 1], count))

    def _draw_ue_signals(self, rng: np.random.Generator, zone_offsets: np.ndarray) -> np.ndarray:
        """Draw the signal that one UE adds at each of `zone_offsets` (-1, 0 or 1) from its zone."""
        width = self.settings.cyclic_shift
        three_zones = self._pulses.take(range(-width, 2 * width), axis=-1, mode="wrap")
        pulses = np.stack(np.split(three_zones, 3, axis=-1))
        links = self.draw_links(rng, len(zone_offsets))
        lags, steps = links.lags - self._get_lag_range().start, self._quantize_doppler(links)
        return links.gains @ pulses[zone_offsets + 1, lags, steps]

    def compute_noise_floor(self, snr_db: float) -> float:
        """Return the mean noise power at one lag."""
        return 10 ** (-snr_db / 10) / self.settings.zc_length

    def compute_leakage(self, reach: int) -> float:
        """Compute one UE's mean power at the worst lag more than `reach` zones from its own."""
        settings, pulses, width = self.settings, self._pulses, self.settings.cyclic_shift
        if settings.has_link_errors:  # the table models the displaced peaks separately
            target_lag, error = settings.target_lag, settings.timing_error_samples
            pulses = pulses[target_lag - error : target_lag + error + 1]
        outside = np.abs(pulses[..., (1 + reach) * width : -reach * width or None]) ** 2
        return float((self._taps.powers @ outside.mean(axis=(0, 1))).max(initial=0))
