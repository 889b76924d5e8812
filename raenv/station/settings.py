"""The settings of any station that acts."""

from typing import TYPE_CHECKING, Any, ClassVar, get_args

import pydantic

from raenv.core.setting_values import to_tuple
from raenv.core.settings import BaseSettings, SettingsGroup, setting
from raenv.utils.errors import UsageError
from raenv.utils.times import DAY_S

# At run time, a base class with fields would override the system's defaults.
if TYPE_CHECKING:
    Mixin = BaseSettings
else:
    Mixin = SettingsGroup


class StationSettings(Mixin):
    """A mixin that precedes a system's settings. The subclass declares its `controls`."""

    # Barring makes UEs wait without using up their attempts, which changes some defaults.
    barring_defaults: ClassVar[dict[str, float]]

    controls: tuple[str, ...]
    action_levels: int | None = setting(
        None, "Make the action discrete, with this many levels for each fraction.", 2, 256
    )
    control_period_slots: int = setting(1, "Slots for which an action holds.", 1, 100_000)
    barring: float = setting(1, "Default probability that a new UE may start in a slot.", 0.001, 1)
    barring_ms: float = setting(500, "Mean wait of a barred UE.", 0.001, 1e6)

    @classmethod
    def list_control_names(cls) -> tuple[str, ...]:
        """Return the valid values of `controls`, in the order of the action."""
        return get_args(get_args(cls.model_fields["controls"].annotation)[0])

    @pydantic.field_validator("controls", mode="before")
    @classmethod
    def _sort_controls(cls, controls: object) -> Any:
        names, valid = to_tuple(controls), cls.list_control_names()
        return (*(name for name in valid if name in names), *(n for n in names if n not in valid))

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_barring_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        has_barring = "barring" in to_tuple(values.get("controls"))
        if not has_barring:
            return values
        return cls.get_barring_defaults(values.get("orbits"), values.get("orbit_speedup")) | values

    @classmethod
    def get_barring_defaults(cls, orbits: object, orbit_speedup: object) -> dict[str, float]:
        """Return `barring_defaults`. With `orbits`, the deadline also allows for a day's gap."""
        if orbits is None:
            return cls.barring_defaults
        speedup = max(orbit_speedup, 1) if isinstance(orbit_speedup, int | float) else 1
        deadline_ms = cls.barring_defaults["deadline_ms"] + 1000 * DAY_S / speedup
        return cls.barring_defaults | {"deadline_ms": deadline_ms}

    @property
    def has_barring(self) -> bool:
        """Whether any UE can be barred."""
        has_default_barring = any(ue_class.settings.barring < 1 for ue_class in self.classes)
        return "barring" in self.controls or has_default_barring

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if not self.has_barring:
            unused["barring_ms"] = "without 'barring' in controls"
        return unused

    def validate_combination(self) -> None:
        super().validate_combination()
        if not self.controls:
            names = ", ".join(self.list_control_names())
            raise UsageError(f"controls must name at least one of {names}; got {self.controls}.")
        if "partition" in self.controls and len(self.pools) < 2:
            raise UsageError(
                "The control 'partition' moves the reserves of ue_classes, so it needs two "
                f"classes, of which one reserves some {self.resource_setting}."
            )
