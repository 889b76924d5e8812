"""Distance and delay to a satellite in a circular orbit over a spherical, still Earth."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

EARTH_RADIUS_KM = 6371.0
LIGHT_KM_PER_MS = 299.792458
EARTH_GRAVITY_KM3_PER_S2 = 398_600.4418
# From a beam to each of its neighbours, along two axes that are 60° apart.
DIRECTIONS = ((1, 0), (0, 1), (-1, 1), (-1, 0), (0, -1), (1, -1))


def compute_slant_range_km(altitude_km: float, elevation_deg: ArrayLike) -> np.ndarray:
    """Return the distance to a satellite at `elevation_deg` (TR 38.811, equation 6.6-3)."""
    height_km = EARTH_RADIUS_KM * np.sin(np.radians(elevation_deg))
    return np.sqrt(height_km**2 + altitude_km**2 + 2 * altitude_km * EARTH_RADIUS_KM) - height_km


def compute_round_trip_ms(distance_km: np.ndarray) -> np.ndarray:
    """Return the time that light takes over `distance_km` and back."""
    return 2 * distance_km / LIGHT_KM_PER_MS


def compute_central_angle(altitude_km: float, elevation_deg: float) -> float:
    """Return the angle at the Earth's centre between the UE and the satellite, in radians."""
    elevation = math.radians(elevation_deg)
    radius_ratio = EARTH_RADIUS_KM / (EARTH_RADIUS_KM + altitude_km)
    return math.acos(radius_ratio * math.cos(elevation)) - elevation


def compute_pass_duration_ms(altitude_km: float, min_elevation_deg: float) -> float:
    """Return the duration of a zenith pass that starts and ends at `min_elevation_deg`."""
    radians_per_s = math.sqrt(EARTH_GRAVITY_KM3_PER_S2 / (EARTH_RADIUS_KM + altitude_km) ** 3)
    return 2000 * compute_central_angle(altitude_km, min_elevation_deg) / radians_per_s


def compute_pass_elevations_deg(
    altitude_km: float, min_elevation_deg: float, step_count: int
) -> np.ndarray:
    """Return the elevations at `step_count` equally spaced times of such a pass."""
    angle = compute_central_angle(altitude_km, min_elevation_deg) * np.abs(
        np.linspace(-1, 1, step_count)
    )
    radius_ratio = EARTH_RADIUS_KM / (EARTH_RADIUS_KM + altitude_km)
    return np.degrees(np.arctan2(np.cos(angle) - radius_ratio, np.sin(angle)))


class Satellite(NamedTuple):
    """A position from the Earth's centre: z points at the middle beam, and x along the track."""

    x_km: float
    z_km: float
    speed: float  # as a fraction of the speed of light


def compute_satellite_state(altitude_km: float, angle: float) -> Satellite:
    """Return the satellite at a central `angle` from the middle beam, negative as it rises."""
    radius_km = EARTH_RADIUS_KM + altitude_km
    speed = math.sqrt(EARTH_GRAVITY_KM3_PER_S2 / radius_km) / (1000 * LIGHT_KM_PER_MS)
    return Satellite(radius_km * math.sin(angle), radius_km * math.cos(angle), speed)


def convert_ground_point(x_km: float, y_km: float) -> tuple[float, float, float]:
    """Convert ground distances from the middle beam into the (x, y, z) frame of `Satellite`."""
    angle = math.hypot(x_km, y_km) / EARTH_RADIUS_KM
    scale = math.sin(angle) / angle if angle else 1.0
    return scale * x_km, scale * y_km, EARTH_RADIUS_KM * math.cos(angle)


def compute_link(satellite: Satellite, x_km: float, y_km: float) -> tuple[float, float]:
    """Return the RTT in ms to a ground point, and its Doppler shift divided by the carrier."""
    x, y, z = convert_ground_point(x_km, y_km)
    distance_km = math.sqrt((satellite.x_km - x) ** 2 + y**2 + (satellite.z_km - z) ** 2)
    radius_km = math.sqrt(satellite.x_km**2 + satellite.z_km**2)
    along_track_km = (x * satellite.z_km - z * satellite.x_km) / radius_km
    return 2 * distance_km / LIGHT_KM_PER_MS, satellite.speed * along_track_km / distance_km


def compute_horizon_margin_km(altitude_km: float, angle: float, x_km: float, y_km: float) -> float:
    """Return the ground distance from a point to the edge of the satellite's visibility."""
    x, _, z = convert_ground_point(x_km, y_km)
    cosine = (x * math.sin(angle) + z * math.cos(angle)) / EARTH_RADIUS_KM
    return EARTH_RADIUS_KM * (
        compute_central_angle(altitude_km, 0) - math.acos(min(max(cosine, -1), 1))
    )


def build_hexagonal_grid(count: int) -> list[tuple[int, int]]:
    """Return the axial coordinates of `count` cells: the middle one, then ring by ring."""
    cells, ring = [(0, 0)], 0
    while len(cells) < count:
        ring += 1
        for side, (q, r) in enumerate(DIRECTIONS):
            step_q, step_r = DIRECTIONS[(side + 2) % 6]
            cells += [(ring * q + n * step_q, ring * r + n * step_r) for n in range(ring)]
    return cells[:count]


def compute_cell_centres(count: int, spacing: float) -> list[tuple[float, float]]:
    """Return the (x, y) of each of `count` hexagonal cells that are `spacing` apart."""
    return [
        (spacing * (q + r / 2), spacing * r * math.sqrt(3) / 2)
        for q, r in build_hexagonal_grid(count)
    ]
