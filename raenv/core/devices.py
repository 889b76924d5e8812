"""Persistent devices: their record fields, their metrics, and the functions that a slot calls."""

from collections.abc import Sequence
from typing import Any

from raenv.compiler.intrinsics import inlined
from raenv.core import records
from raenv.core.metrics import Metric
from raenv.core.records import Float32, Int16, Int32, Records


class Device(records.Ue):
    """A device, with its request if it has one. Its record persists for the episode."""

    device: Int32  # its index in `env.ues`, and its agent's number
    x: Float32  # its position, in cell radii
    y: Float32
    is_present: bool
    queued: Int16  # the packets that wait behind its request
    packet_slot: int  # in which the data of that request arose
    newest_slot: int  # the same for the newest packet that it has delivered
    # These belong to the engine.
    queue_head: Int16
    pending_overflows: Int32  # packets dropped in this slot, and not yet counted
    deliveries: Int32  # in the measured slots
    presence: Int32  # in how many of those it was present, less those so far if it is now


class State(records.State):
    measured_slots: Int32


class UeClass(records.UeClass):
    first_device: Int32
    device_count: Int32
    present_devices: Int32
    summed_newest_slots: int  # over those
    is_saturated: bool
    unnamed_packets: Int32
    queued_packets: Int32  # they are among `postponed`


class Counters(records.Counters):
    overflows: float
    summed_age_ms: float
    device_slots: float
    # The numerator and denominator of Jain's index, computed when the counters are read.
    fairness_numerator: float
    fairness_denominator: float


DEVICE_RECORDS = Records(state=State, counters=Counters, ue=Device, ue_class=UeClass)
DEVICE_METRICS = {
    "information_age_ms": Metric(
        "Age of information",
        "summed_age_ms",
        "device_slots",
        unit="ms",
        of_ues=True,
        better="lower",
    ),
    "fairness": Metric(
        "Fairness",
        "fairness_numerator",
        "fairness_denominator",
        of_ues=True,
        better="higher",
        maximum=1.0,
    ),
    "overflow_rate": Metric(
        "Packets that found a full queue",
        "overflows",
        "arrived",
        True,
        headline=False,
        better="lower",
    ),
}


@inlined
def devices_of(env: Any) -> Sequence[Any]:
    """Return the records of all devices of `env`, present or absent."""
    return env.ues[: env.config.max_ues]


def join(env: Any, device: Device) -> None:
    """Mark an absent `device` of `env` as present from the next slot on, with an age of 1."""
    if not device.is_present:
        ue_class = env.classes[device.ue_class]
        device.is_present, device.newest_slot = True, env.state.slot
        device.presence -= env.state.measured_slots
        ue_class.present_devices += 1
        ue_class.summed_newest_slots += device.newest_slot


def leave(env: Any, device: Device) -> None:
    """Mark a `device` of `env` as absent from the next slot on. Its queued packets then fail."""
    if device.is_present:
        ue_class = env.classes[device.ue_class]
        device.is_present = False
        device.presence += env.state.measured_slots
        ue_class.present_devices -= 1
        ue_class.summed_newest_slots -= device.newest_slot


def update_age(env: Any, device: Device) -> None:
    """Lower the age of information of `device`, whose request's packet has been delivered."""
    if device.is_present and device.packet_slot > device.newest_slot:
        env.classes[device.ue_class].summed_newest_slots += device.packet_slot - device.newest_slot
        device.newest_slot = device.packet_slot
