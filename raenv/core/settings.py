"""The settings that all systems share, and their validation."""

import functools
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic

from raenv.catalog.registry import SCENARIOS, TASKS
from raenv.core import device_classes
from raenv.core.constraints import parse_constraints
from raenv.core.setting_limits import convert_validation_error
from raenv.core.setting_values import ReadOnlyDict, describe_value, to_builtin, to_tuple
from raenv.traffic import MAX_LOAD
from raenv.traffic.models import MODELS, get_model_class, list_model_settings
from raenv.traffic.models.replay import TraceReplay
from raenv.traffic.trace import Trace, convert_to_times_ms, is_file_trace
from raenv.utils.errors import UsageError, make_lookup_error

TRAFFIC_MEANING = (
    "A model's name, a function of time in ms, or a trace: a path, a `Trace` or an array."
)

ARRIVALS_MEANING = "Mean new UEs per slot, or a range from which each episode draws it."

Load = Annotated[float, pydantic.Field(ge=0, le=MAX_LOAD)]
Percent = Annotated[float, pydantic.Field(ge=0.001, le=100)]
TrafficSource = str | pydantic.InstanceOf[Trace] | Callable[[float], float] | tuple[float, ...]


def setting(
    default: object, meaning: str, low: float | None = None, high: float | None = None
) -> Any:
    """Declare a setting.

    Args:
        default: its value if none is given.
        meaning: a sentence for `help` and `raenv list`.
        low: the inclusive minimum of a number.
        high: the inclusive maximum of a number.
    """
    return pydantic.Field(default, description=meaning, ge=low, le=high)


class SettingsGroup(pydantic.BaseModel):
    """Some settings on one topic. A system's settings inherit from several, and so stay flat."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


class BaseSettings(SettingsGroup):
    """Frozen, validated settings. Explicit values override the scenario's."""

    load_setting: ClassVar[str]
    # The key under which a class reserves resources, and the settings that it may override.
    resource_setting: ClassVar[str | None] = None
    class_settings: ClassVar[tuple[str, ...]] = ()
    can_have_devices: ClassVar[bool] = False

    scenario: str | None = setting(None, "A named set of settings; those that you give win.")
    traffic: TrafficSource = setting("poisson", TRAFFIC_MEANING)
    traffic_ms: float | None = setting(
        None, "How long a function's traffic lasts; by default it never ends.", 0.001, 1e9
    )
    burst_ues: int = setting(30_000, "UEs in a burst.", 0, 10_000_000)
    burst_ms: float = setting(10_000, "Length of a burst.", 0.001, 3_600_000)
    wave_ms: float = setting(10_000, "Period of `wave` traffic.", 1, 1e9)
    alarm_ms: float = setting(200, "How long an alarm of `alarms` traffic lasts.", 0.001, 1e9)
    alarm_period_ms: float = setting(
        2_000, "One alarm comes at a random time in each such period.", 1, 1e9
    )
    slot_ms: float = setting(5, "Time from one slot to the next.", 0.01, 1_000)
    max_attempts: int = setting(10, "Attempts before a UE gives up.", 1, 1_000)
    deadline_ms: float | None = setting(None, "Age at which any UE gives up.", 0.001, 1e9)
    ue_classes: dict[str, dict[str, Any]] = setting(
        ReadOnlyDict(), "Kinds of device, each with its settings."
    )
    delay_percentiles: tuple[Percent, ...] = setting((95,), "Those of the delay to report.")
    constraints: tuple[str, ...] = setting((), "Limits on metrics, such as `failure_rate<=0.01`.")
    episode_slots: int = setting(200, "Slots before an episode is truncated.", 1, 10**9)
    max_ues: int | None = setting(
        None, "Terminals; a request that finds all busy is blocked.", 1, 1_000_000
    )
    reward_fn: Callable[..., Any] | None = setting(None, "Your reward, from named outcomes.")
    features: dict[str, Callable[..., Any]] = setting(
        ReadOnlyDict(), "Your additions to the observation."
    )

    def __init__(self, /, **user_settings: object) -> None:
        self._set_fields(user_settings)
        self._check_traffic_name()
        self._reject_unused(user_settings)
        self.validate_combination()

    def _check_traffic_name(self) -> None:
        """Raise for a misspelled traffic name, which would make other settings appear unused."""
        path = self.trace_path if isinstance(self.traffic, str) else None
        if path is not None and re.fullmatch(r"[\w\s-]*\.?", path) and not os.access(path, os.F_OK):
            raise make_lookup_error("traffic", path, MODELS)

    def _reject_unused(self, user_settings: Mapping[str, Any]) -> None:
        for name, reason in self.find_unused().items():
            if (value := user_settings.get(name)) is not None:
                raise UsageError(
                    f"{name}={describe_value(to_builtin(value))!r} has no effect {reason}."
                )

    @classmethod
    def check_names(cls, names: Iterable[str]) -> None:
        """Raise if one of `names` is not a setting of this class."""
        for name in names:
            if name in cls.model_fields or name.startswith(device_classes.DOTTED_PREFIX):
                continue
            if name == "credit":
                raise UsageError(
                    "credit is for the views of terminals: parallel_env, aec_env, batched_env, "
                    "and make_sb3_env with per_terminal=True."
                )
            by_id = {env_id: TASKS.load(env_id).settings_class for env_id in TASKS}
            if owners := [env_id for env_id in by_id if name in by_id[env_id].model_fields]:
                this_id = next((env_id for env_id in by_id if by_id[env_id] is cls), cls.__name__)
                listed = " and ".join(filter(None, [", ".join(owners[:-1]), owners[-1]]))
                raise UsageError(f"{name} is a setting of {listed}, not of {this_id}.")
            raise make_lookup_error("setting", name, cls.model_fields)

    @classmethod
    def build(cls, user_settings: Mapping[str, Any]) -> Self:
        """Create the settings from a mapping of names to values."""
        cls.check_names(user_settings)
        return cls(**user_settings)

    @classmethod
    def merge_changes(
        cls, earlier: Mapping[str, Any], changes: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return `changes` merged over the `earlier` settings that still have an effect."""
        values = {k: v for k, v in {**earlier, **changes}.items() if k != "station"}
        unused = cls._create_unvalidated(values).find_unused()
        return {k: v for k, v in earlier.items() if k not in unused} | dict(changes)

    @classmethod
    def _create_unvalidated(cls, user_settings: Mapping[str, Any]) -> Self:
        """Create settings without cross-field validation."""
        settings = cls.__new__(cls)
        settings._set_fields(user_settings)
        return settings

    @classmethod
    def expand_dotted_names(cls, user_settings: Mapping[str, Any]) -> dict[str, Any]:
        """Move names such as `ue_classes.urgent.weight` into the dict `ue_classes`."""
        scenario = cls._load_scenario(user_settings.get("scenario"))
        return device_classes.expand_dotted_names(user_settings, scenario)

    def _set_fields(self, user_settings: Mapping[str, Any]) -> None:
        """Set the fields, validating each one individually."""
        user_settings = {
            name: to_builtin(value)
            for name, value in self.expand_dotted_names(user_settings).items()
        }
        self.check_names(user_settings)
        values = to_builtin(self._load_scenario(user_settings.get("scenario"))) | user_settings
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise convert_validation_error(
                error, type(self).model_fields[name], describe_value(values[name])
            ) from None

    @classmethod
    def _load_scenario(cls, name: str | None) -> dict[str, Any]:
        if name is None:
            return {}
        env_id, values = SCENARIOS.load(name)
        scenario_class = TASKS.load(env_id).settings_class
        same_system = issubclass(cls, scenario_class) or scenario_class.__module__ in (
            base.__module__ for base in cls.__mro__
        )
        if not same_system or not values.keys() <= cls.model_fields.keys():
            hint = " For its UEs as agents, add station=True." if same_system else ""
            raise UsageError(f"scenario={name!r} is for {env_id}.{hint}")
        return dict(values)

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_mismatch(cls, value: object, info: pydantic.ValidationInfo) -> Any:
        # pydantic's strict mode would also reject 1e4 for an integer.
        if cls.model_fields[str(info.field_name)].annotation is bool:
            if type(value) in (int, float):
                raise ValueError("it takes True or False, not a number")
        elif bool in map(type, to_tuple(value)):
            raise ValueError("it does not take True or False")
        return value

    @pydantic.field_validator("traffic", mode="before")
    @classmethod
    def _parse_traffic(cls, traffic: object) -> Any:
        if isinstance(traffic, tuple):
            return convert_to_times_ms(traffic)
        if isinstance(traffic, str) and traffic.startswith("{path="):  # from `describe`
            traffic = tomllib.loads(f"table = {traffic}")["table"]
        if isinstance(traffic, Mapping):
            return Trace.from_table(traffic)
        if not isinstance(traffic, str | Trace) and not callable(traffic):
            raise ValueError("it takes a name, a function, a path, a Trace or a list of times")
        return traffic

    @pydantic.field_validator("delay_percentiles", mode="before")
    @classmethod
    def _convert_percentiles(cls, values: object) -> Any:
        return to_tuple(values)

    @pydantic.field_validator("constraints", mode="before")
    @classmethod
    def _normalize_constraints(cls, texts: object) -> Any:
        return tuple(map(str, parse_constraints(() if texts is None else to_tuple(texts))))

    @pydantic.field_validator("ue_classes", mode="before")
    @classmethod
    def _convert_classes(cls, classes: object) -> Any:
        # As text, a class's trace fits into a run's description, as its path does.
        return {
            name: {k: describe_value(v) if is_file_trace(v) else v for k, v in items.items()}
            for name, items in device_classes.validate_layout(classes).items()
        }

    @pydantic.field_validator("ue_classes", "features")
    @classmethod
    def _freeze_mapping(cls, values: dict[str, Any]) -> Any:
        return ReadOnlyDict(values)

    @pydantic.field_validator("features", mode="before")
    @classmethod
    def _assign_feature_names(cls, features: object) -> Any:
        if isinstance(features, Mapping):
            return features
        named: dict[str, Any] = {}
        for index, feature in enumerate(() if features is None else to_tuple(features), 1):
            name = str(describe_value(feature))
            named[name if name.isidentifier() and name not in named else f"feature_{index}"] = (
                feature
            )
        return named

    @property
    def class_keys(self) -> list[str]:
        """The settings that a class may override."""
        names = (
            self.load_setting,
            "traffic",
            *list_model_settings(self.can_have_devices),
            *["devices"] * self.can_have_devices,
            *device_classes.LIMITS,
            *self.class_settings,
        )
        return [name for name in names if name in type(self).model_fields]

    def with_values(self, overrides: Mapping[str, Any]) -> Self:
        """Return these settings with a class's `overrides` applied."""
        common = self.model_fields_set - {"scenario", "ue_classes"}
        settings = self._create_unvalidated(
            {name: getattr(self, name) for name in common} | dict(overrides)
        )
        settings._check_traffic_name()
        settings._reject_unused(overrides)
        settings._check_load()
        return settings

    @functools.cached_property
    def _classes(self) -> list[device_classes.DeviceClass]:
        return device_classes.resolve_classes(self)

    @property
    def classes(self) -> list[device_classes.DeviceClass]:
        """Each of `ue_classes`, or one class without a name."""
        return self._classes if self.ue_classes else [device_classes.DeviceClass("", self)]

    @property
    def pools(self) -> list[device_classes.ResourcePool]:
        """Each reserve, and then what the other classes share."""
        return self._pools

    @functools.cached_property
    def _pools(self) -> list[device_classes.ResourcePool]:
        return device_classes.build_pools(self)

    def find_unused(self) -> dict[str, str]:
        """Return the settings that the other settings leave unused, each with the reason."""
        if self.ue_classes:
            return device_classes.find_unused_settings(self)
        model = get_model_class(self.traffic)
        unused = [
            name
            for name in list_model_settings(self.can_have_devices)
            if name not in model.setting_names
        ]
        if not model.has_load:
            unused.append(self.load_setting)
        reasons = dict.fromkeys(unused, f"with {model.describe(self)}")
        if reason := model.describe_fixed_length(self):
            reasons["episode_slots"] = reason
        return reasons

    def validate_combination(self) -> None:
        """Raise for an invalid combination of individually valid values."""
        if self.ue_classes:
            device_classes.check_reserves(self)
        else:
            self._check_load()

    def _check_load(self) -> None:
        low, high = self.load_range
        load_text = f"{self.load_setting}={getattr(self, self.load_setting)}"
        if low > high:
            raise UsageError(f"{load_text} must go from low to high.")
        if high > MAX_LOAD:
            raise UsageError(f"{load_text} is out of range: at most {MAX_LOAD:,} new UEs per slot.")
        get_model_class(self.traffic).validate_settings(self)

    @property
    def device_count(self) -> int:
        """The devices of one class, or 0 if requests do not come from persistent devices."""
        return 0

    @property
    def device_total(self) -> int:
        return sum(ue_class.settings.device_count for ue_class in self.classes)

    @property
    def terminal_count(self) -> int:
        """The agents of the multi-agent views, or 0 if their number is unbounded."""
        return self.device_total or self.max_ues or 0

    @property
    def has_orbits(self) -> bool:
        """Whether the cell is under a constellation; see `OrbitSettings`."""
        return False

    @property
    def has_load(self) -> bool:
        """Whether the load setting drives the traffic."""
        return get_model_class(self.traffic).has_load

    @property
    def has_trace(self) -> bool:
        """Whether the traffic is a trace, from a file or an array."""
        return get_model_class(self.traffic) is TraceReplay

    @property
    def trace_path(self) -> str | None:
        if isinstance(self.traffic, Trace):
            return str(self.traffic.path)
        is_path = isinstance(self.traffic, str) and self.has_trace
        return str(self.traffic) if is_path else None

    @property
    def activation(self) -> float:
        """New UEs per slot for each unit of the load setting."""
        return 1.0

    @property
    def load_range(self) -> tuple[float, float]:
        """The lowest and highest mean number of new UEs per slot."""
        load = to_tuple(getattr(self, self.load_setting))
        return load[0] * self.activation, load[-1] * self.activation

    def serialize_values(self) -> dict[str, Any]:
        """Return every setting that has an effect, converted for JSON."""
        unused = {*self.find_unused(), *{"constraints"} - self.model_fields_set}
        return {name: describe_value(value) for name, value in self if name not in unused}


class Settings(BaseSettings):
    """The base of a new system's settings. It has the traffic, the attempts and the hooks."""

    load_setting: ClassVar[str] = "arrivals"

    arrivals: Load | tuple[Load, Load] = setting(1, ARRIVALS_MEANING)
