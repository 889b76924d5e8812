"""The settings of devices that persist for an episode, each with a queue of packets."""

import functools
from typing import TYPE_CHECKING, ClassVar

from raenv.core.settings import BaseSettings, Settings, SettingsGroup, setting
from raenv.traffic.models import get_model_class
from raenv.traffic.trace import Trace
from raenv.traffic.trace_times import read_trace
from raenv.utils.errors import UsageError

MAX_DEVICES = 1_000_000

# A base with fields would override the system's defaults.
if TYPE_CHECKING:
    Mixin = BaseSettings
else:
    Mixin = SettingsGroup


class QueueSettings(Mixin):
    """A mixin that precedes a system's settings. The subclass defines `device_count`."""

    can_have_devices: ClassVar[bool] = True
    # Whether the system is written for devices, so that a UE's fields are `PerDevice` by default.
    ue_is_device: ClassVar[bool] = False

    queue_size: int = setting(10, "Packets that may wait at a device, beside its request.", 0, 1000)
    period_ms: float = setting(1_000, "Time between a device's `periodic` packets.", 0.01, 1e9)
    jitter_ms: float = setting(0, "Most by which such a packet is late.", 0, 1e9)
    event_rate_hz: float = setting(10, "Events a second, of `events` traffic.", 0, 1e6)
    event_radius: float = setting(0.25, "An event's reach, as a share of the cell's radius.", 0, 2)
    event_probability: float = setting(1, "Chance that a device within it wakes.", 0, 1)

    @functools.cached_property
    def _trace_device_count(self) -> int:
        """The number of devices that a trace file identifies, or 0."""
        if not (self.trace_path and isinstance(self.traffic, str | Trace)):
            return 0
        self._check_traffic_name()
        return len(read_trace(self.traffic, self.slot_ms, for_devices=True).device_names)

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if not self.device_total:
            return unused | {"queue_size": "without devices"}
        if all(get_model_class(ue_class.settings.traffic).saturates for ue_class in self.classes):
            unused["queue_size"] = "with traffic='saturated'"
        return unused | {"max_ues": "with devices, each of which is a terminal"}

    def validate_combination(self) -> None:
        super().validate_combination()
        counts = {ue_class.name: ue_class.settings.device_count for ue_class in self.classes}
        if self.device_total and not all(counts.values()):
            class_name = next(name for name, count in counts.items() if not count)
            raise UsageError(
                f"The class {class_name!r} needs `devices`, as the other classes have."
            )
        if self.device_total > MAX_DEVICES:
            raise UsageError(
                f"The classes have {self.device_total:,} devices; expected at most {MAX_DEVICES:,}."
            )


class DevicesGroup(QueueSettings):
    devices: int | None = setting(None, "Devices that the requests come from.", 1, MAX_DEVICES)

    @property
    def device_count(self) -> int:
        if not self.devices and isinstance(self.traffic, Trace) and self.traffic.device:
            return self._trace_device_count
        return self.devices or 0


class DeviceSettings(DevicesGroup, Settings):
    """`raenv.Settings` with `devices`, their queues, and the traffic that names them."""

    ue_is_device: ClassVar[bool] = True
