"""The settings that put a system's cell under a constellation."""

import math
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pydantic

from raenv.core.settings import BaseSettings, SettingsGroup, setting
from raenv.orbits.elements import Orbits
from raenv.orbits.geometry import Site
from raenv.orbits.loading import load_orbits
from raenv.orbits.passes import validate_coverage
from raenv.traffic import NEVER
from raenv.traffic.models import get_model_class
from raenv.utils.errors import UsageError
from raenv.utils.times import DAY_S, parse_time

# A base with fields would override the system's defaults.
if TYPE_CHECKING:
    Mixin = BaseSettings
else:
    Mixin = SettingsGroup

MAX_WAKE_WINDOW_MS = 1e7
ORBIT_SETTING_NAMES = (
    *("orbits", "latitude_deg", "longitude_deg", "start_time"),
    *("duration_s", "orbit_speedup", "wake_window_ms"),
)


class OrbitSettings(Mixin):
    """A mixin that precedes a system's settings. With `orbits`, the system has coverage gaps."""

    orbits: pydantic.InstanceOf[Orbits] | None = setting(
        None, "A file of element sets, a `Walker` shell, or the name of a preset."
    )
    latitude_deg: float = setting(0, "Latitude of the cell's centre, on WGS84.", -90, 90)
    longitude_deg: float = setting(0, "Longitude of the cell's centre, to the east.", -180, 360)
    start_time: datetime | None = setting(
        None, "Time of slot 0; by default each episode draws it from the day after the epoch."
    )
    duration_s: float | None = setting(
        None, "How long traffic arrives; by default it never ends.", 0.001, 366 * DAY_S
    )
    orbit_speedup: float = setting(1, "Play the orbits this many times as fast.", 1, 100_000)
    wake_window_ms: float = setting(
        0,
        "When coverage returns, each waiting UE starts at a uniform time within this.",
        0,
        MAX_WAKE_WINDOW_MS,
    )
    elevation_deg: float = setting(30, "Elevation; a pass starts and ends at it.", 0, 90)

    @pydantic.field_validator("orbits", mode="before")
    @classmethod
    def _load_orbits(cls, value: Any) -> Orbits | None:
        return None if value is None else load_orbits(value)

    @pydantic.field_validator("start_time", mode="before")
    @classmethod
    def _parse_start_time(cls, value: object) -> datetime | None:
        return None if value is None else parse_time(value)

    @property
    def has_orbits(self) -> bool:
        return self.orbits is not None

    @property
    def site(self) -> Site:
        return Site(self.latitude_deg, self.longitude_deg)

    @property
    def duration_slots(self) -> int:
        if self.duration_s is None:
            return NEVER
        return math.ceil(1000 * self.duration_s / self.slot_ms - 1e-9)

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if self.orbits is None:
            return unused | dict.fromkeys(ORBIT_SETTING_NAMES, "without orbits")
        by_class = [ue_class.settings for ue_class in self.classes]
        if all(get_model_class(each.traffic).describe_fixed_length(each) for each in by_class):
            unused["duration_s"] = "with traffic that ends by itself"
        elif self.duration_s is not None:
            unused["episode_slots"] = "beside duration_s, which sets the length"
        return unused

    def validate_combination(self) -> None:
        super().validate_combination()
        if self.orbits is None:
            return
        if self.elevation_deg == 90:
            raise UsageError("elevation_deg=90 must be below 90 with orbits.")
        orbit_duration_s = (self.duration_s or 0) * self.orbit_speedup
        self.orbits.to_seconds(self.start_time or self.orbits.epoch, orbit_duration_s)
        validate_coverage(self.orbits, self.site, self.elevation_deg)
