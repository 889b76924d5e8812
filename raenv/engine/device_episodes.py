"""Uncompiled code for devices: initialization, packets from traces, and Jain's index."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raenv.core.system import System
from raenv.engine.memory import Batch
from raenv.traffic import TRAFFIC_CHUNK
from raenv.traffic.sources import Arrivals

_MAX_AGE_SLOTS = 10**9


class DeviceSnapshot(NamedTuple):
    """The devices of one class at the start of a slot."""

    deliveries: np.ndarray  # in the measured slots so far
    present_slots: np.ndarray  # among the measured slots
    ages: np.ndarray  # in slots, of the devices that are present


def _split_by_class(batch: Batch, env_index: int) -> list[np.ndarray]:
    spans = batch.classes[env_index][["first_device", "device_count"]].tolist()
    return [batch.ues[env_index, first : first + count] for first, count in spans]


def make_devices(task: System, batch: Batch, env_index: int, traffic: Sequence[Arrivals]) -> None:
    """Initialize each device's record, position, and age of information under its traffic."""
    slot, device_count = int(batch.states["slot"][env_index]), task.settings.device_total
    rng, devices = np.random.default_rng([traffic[0].seed, 4]), batch.ues[env_index, :device_count]
    devices.view(np.uint8)[:] = 0
    devices["device"], devices["is_present"] = np.arange(device_count), True
    batch.states["ues_used"][env_index] = device_count
    task.host.place_devices(devices, rng)
    by_class = _split_by_class(batch, env_index)
    for class_index, (members, episode) in enumerate(zip(by_class, traffic, strict=True)):
        members["ue_class"], episode.positions = class_index, members["x"] + 1j * members["y"]
        ages = episode.model.draw_packet_ages(slot, rng, episode)
        members["newest_slot"] = slot - np.minimum(ages, _MAX_AGE_SLOTS)


def count_present(batch: Batch, env_index: int) -> None:
    """Initialize each class's sums over the devices that are present."""
    by_class = _split_by_class(batch, env_index)
    for ue_class, members in zip(batch.classes[env_index], by_class, strict=True):
        ue_class["present_devices"] = members["is_present"].sum()
        ue_class["summed_newest_slots"] = members["newest_slot"][members["is_present"]].sum()


def list_named_packets(
    task: System, traffic: Sequence[Arrivals], counts: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the device of each packet in the last chunk, by time, and each slot's offset."""
    slots, devices, first = [], [], 0
    for ue_class, episode, slot_counts in zip(task.classes, traffic, counts, strict=True):
        is_included = slot_counts[episode.device_packets[0]] > 0
        slots.append(episode.device_packets[0][is_included])
        devices.append(first + episode.device_packets[1][is_included])
        first += ue_class.settings.device_count
    order = np.argsort(all_slots := np.concatenate(slots), kind="stable")
    starts = all_slots[order].searchsorted(np.arange(TRAFFIC_CHUNK + 1))
    return np.concatenate(devices)[order], starts


def make_device_snapshots(batch: Batch, env_index: int) -> list[DeviceSnapshot]:
    """Copy the counts and ages of each class's devices at `env_index`."""
    state = batch.states[env_index]
    return [
        DeviceSnapshot(
            members["deliveries"].copy(),
            members["presence"] + members["is_present"] * state["measured_slots"],
            (state["slot"] - members["newest_slot"][members["is_present"]]).astype(np.float32),
        )
        for members in _split_by_class(batch, env_index)
    ]


def update_fairness(batch: Batch, env_index: int, midpoint: list[DeviceSnapshot] | None) -> None:
    """Write the numerator and denominator of Jain's index to the counters.

    Args:
        midpoint: the snapshot that splits the measured slots in two, or None for no split.
    """
    current = make_device_snapshots(batch, env_index)
    # (classes,) of (midpoint or current, deliveries or present slots, devices)
    counts = [
        np.array([earlier[:2], later[:2]], float)
        for earlier, later in zip(midpoint or current, current, strict=True)
    ]
    groups = [np.concatenate(counts, axis=2), *counts]
    for counters, group in zip(batch.counters[1:, env_index], groups, strict=False):
        counters["fairness_numerator"], counters["fairness_denominator"] = _compute_jain_terms(
            *group
        )


def _compute_jain_terms(midpoint: np.ndarray, total: np.ndarray) -> tuple[float, float]:
    """Return both terms of Jain's index of the delivery rates, weighted by the time present.

    The square of a measured rate exceeds that of the long-run rate by the sampling variance. The
    product of a device's rates before and after the midpoint does not, so it replaces the square.
    Each argument has a row of deliveries and a row of present slots, with a column per device.
    """
    (deliveries, slots), (early, early_slots) = total, midpoint
    late, late_slots = total - midpoint
    numerator = deliveries.sum() ** 2
    product_of_sums = (early @ late_slots) * (late @ early_slots)
    if not product_of_sums:  # one side of the midpoint has no deliveries
        return numerator, slots.sum() * (deliveries**2 / np.maximum(slots, 1)).sum()
    return numerator, numerator * ((early @ late) * (early_slots @ late_slots) / product_of_sums)
