"""Satellites in the Earth-fixed frame (ECEF), and as seen from a site on the WGS84 ellipsoid."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sgp4.propagation import gstime

from raenv.orbits.elements import SGP4_ORIGIN_JULIAN_DATE, Orbits, propagate, to_sgp4_days
from raenv.utils.errors import validate_number

WGS84_RADIUS_KM = 6378.137
WGS84_FLATTENING = 1 / 298.257223563
# The rate of Greenwich mean sidereal time.
EARTH_ROTATION_RAD_PER_S = 7.2921158553e-5


@dataclass(frozen=True)
class Site:
    """A point on the WGS84 ellipsoid, by its geodetic latitude and its longitude to the east."""

    latitude_deg: float
    longitude_deg: float

    def __post_init__(self) -> None:
        validate_number("latitude_deg", self.latitude_deg, -90, 90)
        validate_number("longitude_deg", self.longitude_deg, -180, 360)

    @property
    def axes(self) -> np.ndarray:
        """The unit vectors east, north and up in ECEF, as rows."""
        latitude, longitude = math.radians(self.latitude_deg), math.radians(self.longitude_deg)
        east = np.array([-math.sin(longitude), math.cos(longitude), 0])
        outward = np.array([math.cos(longitude), math.sin(longitude), 0])
        polar = np.array([0, 0, 1])
        north = math.cos(latitude) * polar - math.sin(latitude) * outward
        return np.array([east, north, math.sin(latitude) * polar + math.cos(latitude) * outward])

    @property
    def position_km(self) -> np.ndarray:
        """The position in ECEF."""
        up = self.axes[2]
        scaled = up * [1, 1, (1 - WGS84_FLATTENING) ** 2]
        return WGS84_RADIUS_KM * scaled / math.sqrt(scaled @ up)


class LookAngles(NamedTuple):
    elevation_deg: np.ndarray
    azimuth_deg: np.ndarray  # clockwise from north
    range_km: np.ndarray
    range_rate_km_per_s: np.ndarray  # positive while the satellite recedes


def compute_ecef_grid(
    orbits: Orbits, satellites: np.ndarray, times_s: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ECEF positions and velocities, of shape (satellites, times, 3). UT1 is set to UTC."""
    positions, velocities = propagate(orbits, satellites, times_s)
    epoch_angle = gstime(SGP4_ORIGIN_JULIAN_DATE + to_sgp4_days(orbits.epoch))
    angles = epoch_angle + EARTH_ROTATION_RAD_PER_S * times_s
    cosines, sines = np.cos(angles), np.sin(angles)
    for vectors in positions, velocities:
        x, y = vectors[..., 0], vectors[..., 1]
        vectors[..., 0], vectors[..., 1] = cosines * x + sines * y, cosines * y - sines * x
    velocities[..., 0] += EARTH_ROTATION_RAD_PER_S * positions[..., 1]
    velocities[..., 1] -= EARTH_ROTATION_RAD_PER_S * positions[..., 0]
    return positions, velocities


def compute_ecef_states(
    orbits: Orbits, satellites: ArrayLike, times_s: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ECEF position (km) and velocity (km/s) of each satellite at its time.

    `satellites` and `times_s` broadcast together, and the results have one more axis, of length 3.
    They are NaN for a negative index, which marks a gap, and where SGP4 fails.
    """
    satellites, times_s = np.broadcast_arrays(satellites, np.asarray(times_s, float))
    positions, velocities = np.full((2, *times_s.shape, 3), np.nan)
    for satellite in np.unique(satellites[satellites >= 0]):
        selected = satellites == satellite
        states = compute_ecef_grid(orbits, np.array([satellite]), times_s[selected])
        positions[selected], velocities[selected] = states[0][0], states[1][0]
    return positions, velocities


def compute_look_angles(
    orbits: Orbits, site: Site, satellites: ArrayLike, times_s: ArrayLike
) -> LookAngles:
    """Return the direction and range of each satellite at its time, as `compute_ecef_states`."""
    positions, velocities = compute_ecef_states(orbits, satellites, times_s)
    offsets = positions - site.position_km
    east, north, up = np.moveaxis(offsets @ site.axes.T, -1, 0)
    range_km = np.linalg.norm(offsets, axis=-1)
    return LookAngles(
        np.degrees(np.arctan2(up, np.hypot(east, north))),
        np.degrees(np.arctan2(east, north)) % 360,
        range_km,
        np.vecdot(offsets, velocities) / range_km,
    )
