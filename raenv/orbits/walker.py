"""Walker constellations, and the presets."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, Literal, Self

import numpy as np

from raenv.utils.errors import UsageError, make_lookup_error, validate_integer, validate_number

_NODE_SPANS_DEG = {"delta": 360, "star": 180}
_MAX_SATELLITES = 100_000


@dataclass(frozen=True)
class Walker:
    """A shell of circular orbits without drag, as a value for `orbits`. It is valid at any time.

    Args:
        planes: the number of orbital planes.
        satellites_per_plane: the number of equally spaced satellites in each.
        altitude_km: the height above the equatorial radius.
        inclination_deg: the inclination of every plane.
        phasing: Walker's F, from 0 to `planes` - 1. Each plane's satellites lead those of the
            previous plane by F × 360° divided by the total number of satellites.
        pattern: "delta" spreads the ascending nodes over 360°, and "star" over 180°.
    """

    planes: int
    satellites_per_plane: int
    altitude_km: float
    inclination_deg: float
    phasing: int = 0
    pattern: Literal["delta", "star"] = "delta"

    def __post_init__(self) -> None:
        planes = validate_integer("planes", self.planes, 1, _MAX_SATELLITES)
        values = {
            "planes": planes,
            "satellites_per_plane": validate_integer(
                "satellites_per_plane", self.satellites_per_plane, 1, _MAX_SATELLITES // planes
            ),
            "altitude_km": validate_number("altitude_km", self.altitude_km, 100, 40_000),
            "inclination_deg": validate_number("inclination_deg", self.inclination_deg, 0, 180),
            "phasing": validate_integer("phasing", self.phasing, 0, planes - 1),
        }
        if self.pattern not in list(_NODE_SPANS_DEG):
            raise make_lookup_error("pattern", self.pattern, _NODE_SPANS_DEG)
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        """Create a shell from a dict of its `arguments`."""
        defaults = {field.name: field.default for field in fields(cls)}
        for key in arguments.keys() - defaults:
            raise make_lookup_error("argument of Walker", key, defaults)
        if missing := [key for key, value in {**defaults, **arguments}.items() if value is MISSING]:
            raise UsageError(f"orbits={dict(arguments)} lacks Walker's {', '.join(missing)}.")
        return cls(**arguments)

    def compute_angles_deg(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each satellite's ascending node and mean anomaly, plane by plane."""
        count = self.planes * self.satellites_per_plane
        plane, index = np.divmod(np.arange(count), self.satellites_per_plane)
        anomalies_deg = 360 * (index * self.planes + plane * self.phasing) / count % 360
        return _NODE_SPANS_DEG[self.pattern] * plane / self.planes, anomalies_deg


PRESETS = {
    "starlink": Walker(72, 22, 550, 53),
    "kuiper": Walker(34, 34, 630, 51.9),
    "oneweb": Walker(12, 49, 1200, 87.9, pattern="star"),
    "iridium": Walker(6, 11, 780, 86.4, pattern="star"),
    "sparse": Walker(4, 6, 600, 97.8, pattern="star"),
}
