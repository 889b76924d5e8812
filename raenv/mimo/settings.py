"""The settings of the massive-MIMO system. The defaults are Table 1 of the paper."""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import pydantic

from raenv.core.device_settings import DevicesGroup
from raenv.core.settings import TRAFFIC_MEANING, BaseSettings, TrafficSource, setting
from raenv.station.settings import StationSettings

Population = Annotated[int, pydantic.Field(ge=0, le=10**9)]


Control = Literal["attempts", "threshold", "retry", "barring", "partition"]
_BIAS_DEVIATIONS = -1  # δ


class MimoSettings(DevicesGroup, BaseSettings):
    load_setting: ClassVar[str] = "inactive_ues"
    resource_setting: ClassVar[str | None] = "pilots"
    class_settings: ClassVar[tuple[str, ...]] = (
        "activation_probability",
        "retry_probability",
        "threshold",
        "barring",
    )

    traffic: TrafficSource = setting("binomial", TRAFFIC_MEANING)
    slot_ms: float = setting(1, "Time from one slot to the next.", 0.01, 1_000)
    inactive_ues: Population | tuple[Population, Population] = setting(
        10_000, "K0: UEs that may wake, or a range from which each episode draws it."
    )
    activation_probability: float = setting(0.001, "Probability that one wakes in a slot.", 0, 1)
    retry_probability: float = setting(
        0.5, "Probability that a waiting UE tries in a slot.", 0.001, 1
    )
    pilots: int = setting(10, "Pilots to choose from.", 1, 10_000)
    antennas: int = setting(100, "Antennas of the base station.", 1, 1_000_000)
    interference: bool = setting(True, "Whether the six neighbouring cells transmit.")
    neighbor_ues: int = setting(10, "Active UEs in each neighbouring cell.", 0, 200)
    shadowing_db: float = setting(10, "Standard deviation of shadow fading.", 0, 20)
    edge_snr_db: float = setting(0, "Unshadowed SNR at the cell's corner, up and down.", -60, 60)
    cell_radius_m: float = setting(250, "Centre to corner; it scales `distance_m`.", 1, 100_000)
    power_control: bool = setting(False, "UEs lower their power to arrive at the noise level.")
    observation: Literal["basic", "extended"] = setting(
        "basic", "`extended` adds the received value and attempts."
    )
    pilot_fn: Callable[..., Any] | None = setting(None, "Your choice of pilot.")
    power_fn: Callable[..., Any] | None = setting(None, "Your power for each attempt.")
    step3_receiver: Literal["collision"] | Callable[..., Any] = setting(
        "collision", "Who is decoded among the UEs that repeat a pilot."
    )
    retry_fn: Callable[..., Any] | None = setting(None, "Your wait before a retry.")

    @property
    def activation(self) -> float:
        return self.activation_probability

    @property
    def sucre_threshold(self) -> float:
        """Equation (9), ρβτ > (α̂ − ω̄)/2 + δρβ/√M, as the c of ρβτ > c·(α̂ − ω̄)."""
        return 0.5 / (1 - _BIAS_DEVIATIONS / (self.pilots * math.sqrt(self.antennas)))

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if "inactive_ues" in unused and not self.ue_classes:
            unused["activation_probability"] = unused["inactive_ues"]
        if not self.interference:
            unused["neighbor_ues"] = "with interference=False"
        return unused


class BaseStationSettings(StationSettings, MimoSettings):
    """Adds the base station's `controls`, and defaults for the parameters outside them."""

    barring_defaults: ClassVar = {"deadline_ms": 1_000.0}

    episode_slots: int = setting(500, "Slots before an episode is truncated.", 1, 10**9)
    controls: tuple[Control, ...] = setting(("attempts", "threshold"), "What the action sets.")
    threshold: float | None = setting(
        None, "Default c of the rule ρβτ > c·(α̂ − ω̄); by default SUCRe's.", 0, 1
    )
    barring_ms: float = setting(20, "Mean wait of a barred UE.", 0.001, 1e6)

    @property
    def effective_threshold(self) -> float:
        return self.sucre_threshold if self.threshold is None else self.threshold
