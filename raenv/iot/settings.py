"""The settings of satellite IoT: derived values, unused settings and invalid combinations."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, cast

import pydantic

from raenv.core.device_settings import MAX_DEVICES, DevicesGroup
from raenv.core.energy import EnergySettings
from raenv.core.orbit_settings import OrbitSettings
from raenv.core.setting_values import ReadOnlyDict
from raenv.core.settings import (
    ARRIVALS_MEANING,
    TRAFFIC_MEANING,
    Load,
    Settings,
    TrafficSource,
    setting,
)
from raenv.iot.records import MAX_REPLICAS, MIN_SNR_DB
from raenv.leo.setting_groups import PowerLevels
from raenv.orbits.elements import Orbits
from raenv.station.settings import StationSettings
from raenv.traffic.models import MODELS
from raenv.utils.errors import UsageError

DEFAULT_MAX_REPLICAS, MAX_MIN_SNR_DB = 4, 40
_PROBABILITY_TOLERANCE = 1e-6
_EQUAL_SNR_REASON = "with propagation='ideal' and orbits=None"
# With a satellite always in view, the capacity is higher and no packet waits for a pass.
_DEFAULTS_WITHOUT_ORBITS = {"arrivals": 14, "deadline_ms": 60_000, "delay_scale_ms": 300_000}

Control = Literal["barring", "replicas", "min_snr", "partition"]
Degree = Annotated[int, pydantic.Field(ge=1, le=MAX_REPLICAS)]
_DEGREE, _DISTRIBUTION = pydantic.TypeAdapter(Degree), pydantic.TypeAdapter(dict[Degree, float])


def parse_degrees(replicas: object) -> dict[int, float]:
    """Return the positive probabilities of `replicas`, a number or a distribution, by degree.

    The keys may be text, as in JSON and TOML.
    """
    if not isinstance(replicas, Mapping):
        return {_DEGREE.validate_python(replicas): 1.0}
    degrees = _DISTRIBUTION.validate_python(replicas)
    if not all(0 <= probability <= 1 for probability in degrees.values()):
        raise ValueError("each probability must be from 0 to 1")
    if abs((total := math.fsum(degrees.values())) - 1) > _PROBABILITY_TOLERANCE:
        raise ValueError(f"its probabilities add up to {total:.7g}; expected 1")
    return {degree: degrees[degree] for degree in sorted(degrees) if degrees[degree]}


def _list_given_degrees(values: Mapping[str, Any]) -> list[dict[int, float]]:
    """Parse each `replicas` in the unvalidated `values`. The fields' validators report errors."""
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        sources = [values, *(values.get("ue_classes") or {}).values()]
        return [parse_degrees(source.get("replicas", 1)) for source in sources]
    return [{1: 1.0}]


def _compute_max_replicas(values: Mapping[str, Any]) -> Any:
    """Return `max_replicas` of the unvalidated `values`, or its default for them."""
    default = max(DEFAULT_MAX_REPLICAS, *map(max, _list_given_degrees(values)))
    if isinstance(resources := values.get("resources"), int | float) and 1 <= resources < default:
        default = int(resources)
    return values.get("max_replicas", default)


def _select_traffic_defaults(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults of `traffic` and `devices` that the unvalidated `values` change."""
    has_arrivals = "arrivals" in values
    with contextlib.suppress(TypeError, AttributeError):
        has_arrivals |= any("arrivals" in each for each in values.get("ue_classes", {}).values())
    is_poisson = has_arrivals or values.get("devices", 1) is None
    traffic = values.get("traffic", "poisson" if is_poisson else "periodic")
    if isinstance(traffic, str) and traffic in MODELS and MODELS[traffic].needs_devices:
        return {}
    return {"traffic": traffic, "devices": None}


class IotSettings(OrbitSettings, EnergySettings, DevicesGroup, Settings):
    resource_setting: ClassVar[str | None] = "resources"
    class_settings: ClassVar[tuple[str, ...]] = ("replicas", "backoff_ms", "barring", "min_snr_db")

    traffic: TrafficSource = setting(
        "periodic", f"{TRAFFIC_MEANING} It is `poisson` beside `arrivals` or `devices=None`."
    )
    devices: int | None = setting(
        500, "Devices that the packets come from; None if `traffic` needs none.", 1, MAX_DEVICES
    )
    arrivals: Load | tuple[Load, Load] = setting(0.14, f"{ARRIVALS_MEANING} 14 without orbits.")
    slot_ms: float = setting(1_000, "Length of a transmission window.", 0.01, 1e6)
    max_attempts: int = setting(4, "Attempts before a UE gives up.", 1, 1_000)
    deadline_ms: float = setting(
        21_600_000, "Age at which any UE gives up; 60,000 without orbits.", 0.001, 1e9
    )
    period_ms: float = setting(3_600_000, "Time between a device's `periodic` packets.", 0.01, 1e9)

    resources: int = setting(48, "Resources in a window.", 1, 10_000)
    replicas: Degree | dict[int, float] = setting(
        1, "Replicas of a packet, or their distribution, as in {2: 0.5, 3: 0.5}."
    )
    max_replicas: int = setting(
        DEFAULT_MAX_REPLICAS,
        "The most that an action can choose; its default follows `replicas` and `resources`.",
        1,
        MAX_REPLICAS,
    )
    replica_ms: float | None = setting(
        None, f"Time to send one replica; by default 1/{MAX_REPLICAS} of `slot_ms`.", 1e-4, 1e6
    )
    backoff_ms: float = setting(4_000, "The longest random wait before a retry.", 0, 1e6)
    cancellation_rounds: int = setting(0, "Rounds of interference cancellation.", 0, 1_000)

    step3_receiver: Literal["collision", "capture", "sic"] | Callable[..., Any] = setting(
        "collision", "Who is decoded among the replicas on one resource."
    )
    step3_fading: Literal["none", "rayleigh"] = setting("rayleigh", "Fading of each replica.")
    sinr_threshold_db: float = setting(3, "The SINR that a replica must exceed.", -30, 60)
    sic_residue: float = setting(0.01, "Share of a cancelled replica's power that remains.", 0, 1)
    power_levels_db: PowerLevels = setting((0,), "Powers from which each replica's is drawn.")
    power_error_db: float = setting(0, "Standard deviation of an attempt's received power.", 0, 20)

    orbits: pydantic.InstanceOf[Orbits] | None = pydantic.Field(
        cast(Any, "sparse"),
        description="Element sets, a `Walker` shell or a preset. None keeps one satellite in view.",
        validate_default=True,
    )
    latitude_deg: float = setting(50, "Latitude of the footprint's centre, on WGS84.", -90, 90)
    footprint_km: float = setting(25, "Radius of the disc in which the UEs lie.", 0, 2_000)
    altitude_km: float = setting(600, "Height of the satellite, without orbits.", 100, 40_000)
    elevation_deg: float = setting(30, "Elevation mask, or without orbits the elevation.", 0, 90)
    snr_db: float = setting(20, "A replica's SNR in free space, at `elevation_deg`.", -40, 60)
    propagation: Literal["ideal", "rural", "urban", "dense-urban"] = setting(
        "ideal", "Line of sight, shadowing and clutter, by TR 38.811."
    )

    failure_penalty: float = setting(1, "Reward lost when a UE gives up.", 0, 1e6)
    delay_scale_ms: float = setting(
        21_600_000, "Waiting time that costs a reward of 1; 300,000 without orbits.", 0.001, 1e12
    )
    energy_scale_mj: float = setting(2_000, "Energy that costs a reward of 1.", 1e-6, 1e15)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_dependent_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        defaults = _select_traffic_defaults(values)
        defaults |= _DEFAULTS_WITHOUT_ORBITS if values.get("orbits", "") is None else {}
        return defaults | values | {"max_replicas": _compute_max_replicas(values)}

    @pydantic.field_validator("replicas", mode="plain")
    @classmethod
    def _parse_replicas(cls, replicas: object) -> Any:
        if isinstance(replicas, bool):
            raise ValueError("it does not take True or False")
        degrees: Any = parse_degrees(replicas)
        return ReadOnlyDict(degrees) if len(degrees) > 1 else max(degrees)

    @property
    def degrees(self) -> dict[int, float]:
        """The probability of each number of replicas."""
        return parse_degrees(self.replicas)

    @property
    def replica_duration_ms(self) -> float:
        return self.slot_ms / MAX_REPLICAS if self.replica_ms is None else self.replica_ms

    @property
    def compares_powers(self) -> bool:
        return self.step3_receiver != "collision"

    @property
    def snr_varies(self) -> bool:
        """Whether UEs differ in the SNR that they measure."""
        return self.propagation != "ideal" or self.has_orbits

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if self.has_orbits:
            unused["altitude_km"] = "with orbits, which set it"
        else:  # None is not the default, so it must be stored
            unused["footprint_km"] = unused.pop("orbits")
        if not self.compares_powers:
            names = ("step3_fading", "sic_residue", "power_levels_db", "power_error_db")
            unused |= dict.fromkeys(names, "with step3_receiver='collision'")
            if not self.snr_varies:
                reason = "with step3_receiver='collision', propagation='ideal' and orbits=None"
                unused |= dict.fromkeys(("snr_db", "sinr_threshold_db"), reason)
        elif self.step3_receiver != "sic" and not self.cancellation_rounds:
            unused["sic_residue"] = "without step3_receiver='sic' or cancellation_rounds"
        if self.reward_fn is not None:
            weights = ("failure_penalty", "delay_scale_ms", "energy_scale_mj")
            unused |= dict.fromkeys(weights, "together with reward_fn")
        return unused

    def validate_combination(self) -> None:
        super().validate_combination()
        if any(ue_class.settings.traffic == "binomial" for ue_class in self.classes):
            raise UsageError("traffic='binomial' needs a finite population; use 'poisson'.")
        for pool in self.pools:
            for ue_class in (self.classes[index] for index in pool.members):
                self._validate_replicas(ue_class.name, ue_class.settings, pool.size)
        if self.max_replicas > self.resources:
            raise UsageError(
                f"max_replicas={self.max_replicas} is more than resources={self.resources}."
            )
        if self.max_replicas * self.replica_duration_ms > self.slot_ms:
            raise UsageError(
                f"max_replicas={self.max_replicas} of replica_ms={self.replica_ms:g} each do not "
                f"fit into slot_ms={self.slot_ms:g}."
            )

    def _validate_replicas(self, class_name: str, settings: IotSettings, pool_size: int) -> None:
        max_degree, owner = (
            max(settings.degrees),
            f" of the class {class_name!r}" * bool(class_name),
        )
        if max_degree > pool_size:
            raise UsageError(
                f"replicas={settings.replicas}{owner} needs {max_degree} distinct resources, but "
                f"its window has resources={pool_size}."
            )
        if max_degree > self.max_replicas:
            raise UsageError(
                f"replicas={settings.replicas}{owner} exceeds max_replicas={self.max_replicas}."
            )


class IotSatelliteSettings(StationSettings, IotSettings):
    """Adds what the satellite controls, and the values of what it does not."""

    controls: tuple[Control, ...] = setting(
        ("barring", "replicas"),
        "What the action sets. The default omits `replicas` if that is a distribution.",
    )
    barring: float = setting(1, "Default probability that a due UE may send in a window.", 0.001, 1)
    min_snr_db: int = setting(
        MIN_SNR_DB, "Default SNR below which a UE is barred.", MIN_SNR_DB, MAX_MIN_SNR_DB
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_default_controls(cls, values: dict[str, Any]) -> dict[str, Any]:
        has_distribution = max(map(len, _list_given_degrees(values))) > 1
        has_no_choice = has_distribution or _compute_max_replicas(values) == 1
        return {"controls": ("barring",)} | values if has_no_choice else values

    @classmethod
    def get_barring_defaults(cls, orbits: object, orbit_speedup: object) -> dict[str, float]:
        """Return no changes, since the defaults allow for barring."""
        return {}

    @property
    def has_barring(self) -> bool:
        has_min_snr = any(ue_class.settings.min_snr_db > MIN_SNR_DB for ue_class in self.classes)
        return super().has_barring or has_min_snr or "min_snr" in self.controls

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        return unused | ({} if self.snr_varies else {"min_snr_db": _EQUAL_SNR_REASON})

    def validate_combination(self) -> None:
        super().validate_combination()
        if "min_snr" in self.controls and not self.snr_varies:
            raise UsageError(f"'min_snr' in controls has no effect {_EQUAL_SNR_REASON}.")
        if "replicas" not in self.controls:
            return
        if self.max_replicas == 1:
            raise UsageError("'replicas' in controls has no effect with max_replicas=1.")
        for ue_class in self.classes:
            if len(ue_class.settings.degrees) > 1:
                raise UsageError(
                    f"replicas={ue_class.settings.replicas} cannot be a distribution with "
                    "'replicas' in controls; expected a number."
                )
