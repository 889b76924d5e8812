"""The energy model's settings, record fields and metrics. `engine.energy` does the accounting."""

from typing import Any

from raenv.core import devices, records
from raenv.core.device_settings import Mixin
from raenv.core.metrics import Metric
from raenv.core.records import Float32, Int32, PerRequest, Records
from raenv.core.settings import setting

_MJ_PER_WH = 3.6e6


class EnergySettings(Mixin):
    """A mixin that precedes a system's settings, and adds the metric `energy_mj` to the system."""

    tx_power_mw: float = setting(545, "Power draw while transmitting, at nominal level.", 0, 1e6)
    rx_power_mw: float = setting(90, "Power draw for the rest of an attempt.", 0, 1e6)
    idle_power_mw: float = setting(3, "Power draw in backoff, barred, or in a dark beam.", 0, 1e6)
    sleep_power_mw: float = setting(
        0.015, "Power draw in a coverage gap, and between a device's requests.", 0, 1e6
    )
    gnss_fix_mj: float = setting(0, "Energy of the position fix that starts each request.", 0, 1e9)
    battery_wh: float | None = setting(None, "Capacity of each device's battery.", 1e-9, 1e9)

    @property
    def battery_mj(self) -> float:
        return (self.battery_wh or 0) * _MJ_PER_WH

    # In watts, which are mJ per ms.

    @property
    def tx_over_rx_w(self) -> float:
        return (self.tx_power_mw - self.rx_power_mw) / 1000

    @property
    def rx_over_idle_w(self) -> float:
        return (self.rx_power_mw - self.idle_power_mw) / 1000

    @property
    def idle_power_w(self) -> float:
        return self.idle_power_mw / 1000

    @property
    def sleep_power_w(self) -> float:
        return self.sleep_power_mw / 1000

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if not self.device_total:
            unused["battery_wh"] = "without devices"
        return unused

    def serialize_values(self) -> dict[str, Any]:
        """Omit the energy settings that are not set, so that they are no part of a task's key."""
        omitted = EnergySettings.model_fields.keys() - self.model_fields_set
        return {k: v for k, v in super().serialize_values().items() if k not in omitted}


class Config(records.Config):
    tx_power_mw: float
    gnss_fix_mj: float
    battery_mj: float
    tx_over_rx_w: float
    rx_over_idle_w: float
    idle_power_w: float
    sleep_power_w: float


class Outcome(records.Outcome):
    energy_mj: float


class UeClass(records.UeClass):
    started_requests: Int32  # in this slot; counted only with a `gnss_fix_mj`


class Ue(records.Ue):
    excess_mj: PerRequest[Float32]  # the sum of its attempts'


class Device(Ue, devices.Device):
    has_started: PerRequest[bool]  # False for a packet that is dropped without a request
    start_slot: PerRequest[Int32]  # after any time in the queue


class BatteryCounters(records.Counters):
    # Their ratio is the capacity over the mean power.
    battery_mj_days: float  # the capacity times the devices' summed time
    drained_mj: float  # in that time


ENERGY_RECORDS = Records(Config, ue=Ue, ue_class=UeClass, outcome=Outcome)
BATTERY_RECORDS = Records(counters=BatteryCounters, ue=Device)
ENERGY_METRICS = {
    "energy_mj": Metric(
        "Energy consumed per UE", "energy_mj", "ue", unit="mJ", headline=False, better="lower"
    ),
    "battery_life_days": Metric(
        "Battery life", "battery_mj_days", "drained_mj", unit="days", of_ues=True, better="higher"
    ),
}
