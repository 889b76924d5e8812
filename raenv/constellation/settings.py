"""The settings of the constellation: the LEO system's, with other defaults and a few more."""

from typing import Any, Literal

import pydantic

from raenv.core.setting_values import to_tuple
from raenv.core.settings import ARRIVALS_MEANING, Load, setting
from raenv.leo.setting_groups import BeamSettings, FootprintSettings, TwoStepSettings
from raenv.leo.settings import LeoSettings
from raenv.utils.errors import UsageError

MAX_SATELLITES, MAX_PREAMBLES = 64, 65_534


class ConstellationSettings(LeoSettings):
    satellites: int = setting(3, "Satellites in view, each with `preambles`.", 1, MAX_SATELLITES)
    arrivals: Load | tuple[Load, Load] = setting(60, ARRIVALS_MEANING)
    background: Load | tuple[Load, Load] = setting(
        (0, 50), "Each satellite's new UEs per slot that have no choice, or a range to swing in."
    )
    background_ms: float = setting(7_000, "Period of that swing.", 1, 1e9)
    broadcast_ms: float = setting(160, "Time between broadcasts of the load.", 0.001, 1e9)
    max_waits: int = setting(10, "Slots that a UE may wait without using an attempt.", 0, 1_000)
    probability: Literal["p-star", "p-star-exact"] = setting("p-star", "The satellites' rule.")
    episode_slots: int = setting(2_000, "Slots before an episode is truncated.", 1, 10**9)
    satellite_pass: bool = setting(True, "Let elevation, RTT and SNR follow staggered passes.")
    pass_ms: float | None = setting(20_000, "Play a pass in this time, or the orbit's.", 1, 1e8)
    elevation_deg: float = setting(10, "Elevation; a pass starts and ends at it.", 0, 90)
    snr_db: float = setting(-13, "SNR per antenna and sample, at `elevation_deg`.", -40, 40)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_orbit_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values if values.get("orbits") is None else {"satellite_pass": False} | values

    @property
    def ends_with_pass(self) -> bool:
        """As one satellite sets, the next rises in its place."""
        return False

    @property
    def background_varies(self) -> bool:
        return len({*to_tuple(self.background)}) > 1

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        for group in (FootprintSettings, TwoStepSettings, BeamSettings):
            unused |= dict.fromkeys(group.model_fields, "on the constellation, which lacks it")
        if not self.background_varies:
            unused["background_ms"] = "unless background is a range"
        return unused

    def validate_combination(self) -> None:
        super().validate_combination()
        if (background := to_tuple(self.background))[0] > background[-1]:
            raise UsageError(f"background={self.background} must go from low to high.")
        if self.device_total and any(background):
            raise UsageError(
                f"devices needs background=0, not {self.background}: background UEs have no device."
            )
        if self.satellites * self.preambles > MAX_PREAMBLES:
            raise UsageError(
                f"satellites={self.satellites} with preambles={self.preambles} each is out of "
                f"range: there may be {MAX_PREAMBLES:,} preambles in all."
            )
