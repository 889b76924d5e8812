"""The positions of the satellite and its beams through an episode, computed once per task."""

import functools
import itertools
import math

import numpy as np

from raenv.core.records import NO_INDEX, build_dtype
from raenv.leo import geometry
from raenv.leo.channel import SNR_STEP_DB
from raenv.leo.geometry import DIRECTIONS, build_hexagonal_grid, compute_cell_centres
from raenv.leo.records import Beam, Geometry
from raenv.leo.settings import LeoSettings
from raenv.orbits.elements import Orbits

_PASS_STEPS, _RANGE_STEPS = 2001, 41
# The table assumes identical UEs in a beam. It is valid while they differ by less than this.
_MAX_GAIN_DB, _MAX_SUBCARRIERS = 1, 0.25
# How far the Earth's flattening moves a satellite's height from that of its mean elements.
_ALTITUDE_MARGIN_KM = 50


def compute_altitude_range_km(orbits: Orbits) -> tuple[float, float]:
    """Return a lower and an upper bound on the heights of the satellites of `orbits`."""
    eccentricities = np.array([row.eccentricity for row in orbits.element_sets])
    radii_km = geometry.EARTH_RADIUS_KM + orbits.altitudes_km
    low_km = (radii_km * (1 - eccentricities)).min() - geometry.EARTH_RADIUS_KM
    high_km = (radii_km * (1 + eccentricities)).max() - geometry.EARTH_RADIUS_KM
    return low_km - _ALTITUDE_MARGIN_KM, high_km + _ALTITUDE_MARGIN_KM


class Coverage:
    def __init__(self, settings: LeoSettings) -> None:
        self._settings = settings

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """Elevation, RTT and SNR at the middle beam's centre. SNR follows the free-space loss.

        With `orbits`, this overhead pass only gives the range of the SNR.
        """
        settings = self._settings
        altitude_km, min_elevation_deg = settings.low_altitude_km, settings.elevation_deg
        steps = np.zeros(_PASS_STEPS if settings.has_pass else 1, build_dtype(Geometry))
        steps[:] = min_elevation_deg, settings.round_trip_ms, settings.snr_db, 0, 0
        steps["angle"] = geometry.compute_central_angle(
            altitude_km, min_elevation_deg
        ) * np.linspace(-1, 1, len(steps))
        if settings.has_pass:
            steps["elevation_deg"] = geometry.compute_pass_elevations_deg(
                altitude_km, min_elevation_deg, len(steps)
            )
            distance_km = geometry.compute_slant_range_km(altitude_km, steps["elevation_deg"])
            steps["rtt_ms"] = geometry.compute_round_trip_ms(distance_km)
            steps["snr_db"] += 20 * np.log10(distance_km[0] / distance_km)
            steps["table"] = np.rint((steps["snr_db"] - settings.snr_db) / SNR_STEP_DB)
        return steps

    @functools.cached_property
    def beams(self) -> np.ndarray:
        """The initial `Beam` records. Three sets of roots give adjacent beams different roots."""
        settings = self._settings
        indices = {cell: index for index, cell in enumerate(build_hexagonal_grid(settings.beams))}
        beams = np.zeros(settings.beams, build_dtype(Beam))
        beams["x"], beams["y"] = np.transpose(compute_cell_centres(settings.beams, 1))
        beams["x_km"], beams["y_km"] = np.transpose(settings.beam_centres_km)
        beams["first_root"] = [(q - r) % 3 * settings.root_count for q, r in indices]
        beams["neighbours"] = [
            [indices.get((q + a, r + b), NO_INDEX) for a, b in DIRECTIONS] for q, r in indices
        ]
        has_weights = isinstance(settings.beam_loads, tuple) and settings.beams > 1
        cumulative_loads = np.cumsum(
            settings.beam_loads if has_weights else np.ones(settings.beams)
        )
        beams["cumulative_share"], beams["receiver"] = (
            cumulative_loads / cumulative_loads[-1],
            NO_INDEX,
        )
        return beams

    @property
    def hot_spot_radius(self) -> float:
        """The radius of its path, in beam spacings: two thirds of that of the furthest beam."""
        return 2 / 3 * float(np.hypot(self.beams["x"], self.beams["y"]).max())

    @functools.cached_property
    def beam_rtts_ms(self) -> np.ndarray:
        """The RTTs to the beams' centres, at enough steps of the pass to cover their range."""
        settings = self._settings
        if not settings.footprint_km or settings.beams == 1:
            return self.steps["rtt_ms"]
        angles = self.steps["angle"][:: _PASS_STEPS // (_RANGE_STEPS - 1)]
        satellites = [
            geometry.compute_satellite_state(settings.low_altitude_km, angle) for angle in angles
        ]
        pairs = itertools.product(satellites, settings.beam_centres_km)
        return np.array(
            [geometry.compute_link(satellite, *centre)[0] for satellite, centre in pairs]
        )

    @property
    def rtt_range_ms(self) -> tuple[float, float]:
        """The least and the greatest RTT to a beam's centre."""
        settings, rtts_ms = self._settings, self.beam_rtts_ms
        if settings.orbits is None:
            return rtts_ms.min(), rtts_ms.max()
        low_km, high_km = compute_altitude_range_km(settings.orbits)
        far_km = geometry.compute_slant_range_km(high_km, settings.elevation_deg)
        far_km += np.hypot(*np.transpose(settings.beam_centres_km)).max()
        low_ms, high_ms = geometry.compute_round_trip_ms(np.array([low_km, far_km]))
        return low_ms, high_ms

    @property
    def snr_range_db(self) -> tuple[float, float]:
        """How far the SNR of a beam's centre falls below `snr_db`, and how far it rises above."""
        if self._settings.beams == 1 or not self._settings.footprint_km:
            return 0, self.steps["table"].max() * SNR_STEP_DB
        gains_db = 20 * np.log10(self.steps["rtt_ms"][0] / self.beam_rtts_ms)
        return max(-gains_db.min(), 0), max(gains_db.max(), 0)

    @property
    def links_differ(self) -> bool:
        """Whether the UEs of one beam differ too much in gain or in Doppler for the table."""
        settings = self._settings
        if not settings.has_ue_positions:
            return False
        nearest_km = self.beam_rtts_ms.min() * geometry.LIGHT_KM_PER_MS / 2
        # Upper bounds: the radius lies along the line of sight, and the position error across it.
        gain_db = 20 * math.log10(1 + settings.footprint_km / nearest_km)
        speed = geometry.compute_satellite_state(settings.low_altitude_km, 0).speed
        doppler_hz = 1e6 * settings.carrier_ghz * speed * settings.position_error_m / nearest_km
        subcarriers = doppler_hz / settings.subcarrier_spacing_hz
        return bool(settings.link_fn or gain_db > _MAX_GAIN_DB or subcarriers > _MAX_SUBCARRIERS)
