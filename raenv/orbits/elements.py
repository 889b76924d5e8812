"""The mean elements of a constellation, and their propagation with SGP4."""

import functools
import math
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self

import numpy as np
from sgp4.api import WGS72, Satrec, SatrecArray
from sgp4.earth_gravity import wgs72

from raenv.orbits.walker import Walker
from raenv.utils.caching import compute_digest
from raenv.utils.errors import UsageError
from raenv.utils.times import DAY_S, parse_time

SGP4_ORIGIN = datetime(1949, 12, 31, tzinfo=UTC)
SGP4_ORIGIN_JULIAN_DATE = 2_433_281.5
# The time at which a Walker shell has its nominal angles.
WALKER_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
MAX_AGE_DAYS = 30


class ElementSet(NamedTuple):
    """One satellite's mean elements, in the units of OMM."""

    name: str
    epoch_days: float  # after SGP4_ORIGIN
    revolutions_per_day: float
    eccentricity: float
    inclination_deg: float
    ascending_node_deg: float
    perigee_argument_deg: float
    mean_anomaly_deg: float
    bstar: float

    def create_propagator(self) -> Satrec:
        propagator = Satrec()
        # SGP4 uses neither the catalogue number nor the derivatives of the mean motion.
        propagator.sgp4init(
            *(WGS72, "i", 0, self.epoch_days, self.bstar, 0.0, 0.0, self.eccentricity),
            math.radians(self.perigee_argument_deg),
            math.radians(self.inclination_deg),
            math.radians(self.mean_anomaly_deg),
            self.revolutions_per_day * math.tau / 1440,
            math.radians(self.ascending_node_deg),
        )
        return propagator


@dataclass(frozen=True, eq=False, repr=False)
class Orbits:
    """An immutable constellation. Two are equal if their element sets and epochs are.

    Attributes:
        element_sets: one for each satellite.
        epoch: the origin of times in seconds. For a file, it is the median epoch of its objects.
        source: the path, preset or shell, for messages.
        walker: the shell, or None for real element sets, which expire.
    """

    element_sets: tuple[ElementSet, ...]
    epoch: datetime
    source: str
    walker: Walker | None = None

    @classmethod
    def from_walker(cls, walker: Walker, source: str) -> Self:
        radius_km = wgs72.radiusearthkm + walker.altitude_km
        revolutions_per_day = math.sqrt(wgs72.mu / radius_km**3) * DAY_S / math.tau
        shared = to_sgp4_days(WALKER_EPOCH), revolutions_per_day, 0.0, walker.inclination_deg
        names = (
            f"P{plane}-S{index}"
            for plane in range(walker.planes)
            for index in range(walker.satellites_per_plane)
        )
        element_sets = tuple(
            ElementSet(name, *shared, float(node), 0.0, float(anomaly), 0.0)
            for name, node, anomaly in zip(names, *walker.compute_angles_deg(), strict=True)
        )
        return cls(element_sets, WALKER_EPOCH, source, walker)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON data from which `load_orbits` restores the orbits without their file."""
        if self.walker:
            return asdict(self.walker)
        rows = list(map(list, self.element_sets))
        return {"source": self.source, "epoch": self.epoch.isoformat(), "element_sets": rows}

    def to_seconds(self, start_time: object, duration_s: float = 0.0) -> float:
        """Return `start_time` in seconds after the epoch, if the elements last for `duration_s`."""
        start = parse_time(start_time)
        start_s = (start - self.epoch).total_seconds()
        age_days = max(-start_s, start_s + duration_s) / DAY_S
        if age_days > MAX_AGE_DAYS and not self.walker:
            duration = f" with duration_s={duration_s:g}" if duration_s else ""
            raise UsageError(
                f"start_time={start.isoformat()}{duration} reaches {age_days:,.1f} days from the "
                f"epoch of {self.source}, {self.epoch:%Y-%m-%dT%H:%MZ}; expected at most "
                f"{MAX_AGE_DAYS}. Choose a time near the epoch, or use elements of that date."
            )
        return start_s

    @functools.cached_property
    def digest(self) -> str:
        return compute_digest(self.element_sets, self.epoch.isoformat(), bool(self.walker))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(element_set.name for element_set in self.element_sets)

    @property
    def altitudes_km(self) -> np.ndarray:
        """Each satellite's semi-major axis, less the equatorial radius."""
        rates = np.array([row.revolutions_per_day for row in self.element_sets]) * math.tau / DAY_S
        return np.cbrt(wgs72.mu / rates**2) - wgs72.radiusearthkm

    def __len__(self) -> int:
        return len(self.element_sets)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Orbits) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{len(self)} satellites #{self.digest}>"


def to_sgp4_days(time: datetime) -> float:
    return (time - SGP4_ORIGIN) / timedelta(days=1)


@functools.lru_cache(maxsize=8)
def _get_propagators(orbits: Orbits) -> list[Satrec]:
    """Return the SGP4 state of each satellite. It cannot be pickled, so `Orbits` holds none."""
    return [element_set.create_propagator() for element_set in orbits.element_sets]


def propagate(
    orbits: Orbits, satellites: np.ndarray, times_s: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return TEME positions and velocities, of shape (satellites, times, 3); NaN on failure."""
    all_propagators = _get_propagators(orbits)
    propagators = [all_propagators[index] for index in satellites]
    days, fraction = divmod(to_sgp4_days(orbits.epoch), 1)
    errors, positions, velocities = SatrecArray(propagators).sgp4(
        np.full(len(times_s), SGP4_ORIGIN_JULIAN_DATE + days), fraction + times_s / DAY_S
    )
    # Some time after an object has decayed, SGP4 returns a growing orbit and no error.
    apogees_km = np.array([(1 + item.alta) * item.radiusearthkm for item in propagators])
    has_escaped = np.vecdot(positions, positions) > (1.2 * apogees_km[:, None]) ** 2
    has_failed = (errors != 0) | has_escaped
    positions[has_failed] = velocities[has_failed] = np.nan
    return positions, velocities
