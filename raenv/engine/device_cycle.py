"""The life cycle of devices: each keeps its record, and starts one request per packet.

A request runs like that of any UE, and occupies its device until its final feedback arrives.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.compiler.intrinsics import copy_byte, out_of_line
from raenv.core.devices import Device, update_age
from raenv.core.records import ADMITTED, GAVE_UP, GONE, POSTPONED, TRAFFIC_CHUNK, WAITING, DueUe
from raenv.core.slot import Option
from raenv.core.streams import below
from raenv.engine import arrivals
from raenv.engine.counters import count_finished
from raenv.engine.memory import Batch, get_env


def update_due_ues(batch: Batch, env_index: int, bucket_ues: np.ndarray) -> None:
    """Record the deliveries among `bucket_ues`, and fail the requests of absent devices."""
    arrivals.update_due_ues(batch, env_index, bucket_ues)
    env = get_env(batch, env_index, False)
    for ue_index in bucket_ues:
        device, slot = env.ues[ue_index], env.state.slot
        if device.due_slot != slot:
            continue
        if device.status == ADMITTED:
            device.deliveries += env.state.measuring
            update_age(env, device)
        elif device.status != GAVE_UP and not device.is_present:
            env.classes[device.ue_class].postponed -= device.status == POSTPONED
            _finish_failed_request(batch, env_index, device, 0.0)
        elif env.classes[device.ue_class].is_saturated:
            device.packet_slot = slot


def start_requests(batch: Batch, env_index: int, arrival_count: int, due: Sequence[DueUe]) -> int:
    """Queue the slot's packets, write the requests that start to `due`, and return their count."""
    state, devices, started = batch.states[env_index], batch.ues[env_index], 0
    for index in batch.free_ues[env_index, : state.free_ue_count]:  # their requests have just ended
        started += _start_queued(batch, env_index, devices[index], due[started:])
    state.free_ue_count = 0
    slot, classes = state.slot & (TRAFFIC_CHUNK - 1), batch.classes[env_index]
    for index, ue_class in enumerate(classes):
        has_classes = batch.config[0].has_classes
        ue_class.unnamed_packets = (
            batch.class_arrivals[env_index, slot, index] if has_classes else arrival_count
        )
    first = batch.packets.first_named[env_index]
    for index in batch.packets.named[env_index, first[slot] : first[slot + 1]]:
        classes[devices[index].ue_class].unnamed_packets -= 1
        started += receive_packet(batch, env_index, devices[index], due[started:])
    for ue_class in classes:
        members = devices[ue_class.first_device : ue_class.first_device + ue_class.device_count]
        if ue_class.is_saturated:
            for device in members:
                if device.status == GONE and state.slot < batch.config[0].traffic_slots:
                    started += receive_packet(batch, env_index, device, due[started:])
        elif ue_class.present_devices:
            for _ in range(ue_class.unnamed_packets):
                device = members[below(state.traffic_stream, len(members))]
                while not device.is_present:
                    device = members[below(state.traffic_stream, len(members))]
                started += receive_packet(batch, env_index, device, due[started:])
    count_ages(batch, env_index, state.slot, 1)
    return started


def count_overflows(batch: Batch, env_index: int, due: Sequence[DueUe]) -> None:
    """Count the pending overflows after the stage `begin`, which may assign a position and beam."""
    for sender in due:
        device = batch.ues[env_index, sender.ue]
        while device.pending_overflows:
            device.pending_overflows -= 1
            _drop_packet(batch, env_index, device, batch.states[env_index].slot, 0.0)


@out_of_line
def receive_packet(batch: Batch, env_index: int, device: Device, due: Sequence[DueUe]) -> bool:
    """Start, queue or drop a new packet. Return whether `device` started a request."""
    state, queue = batch.states[env_index], batch.packets.queues[env_index, device.device]
    if not device.is_present:
        return False
    is_lost = device.status != GONE and device.queued == len(queue)
    if state.measuring:
        for row in get_counter_rows(batch, device.ue_class):
            batch.counters[row, env_index].arrived += 1
            batch.counters[row, env_index].overflows += is_lost
    if is_lost:
        if device.due_slot == state.slot:
            device.pending_overflows += 1
        else:
            _drop_packet(batch, env_index, device, state.slot, 0.0)
        return False
    state.backlog += 1
    if device.status == GONE:
        _start_request(batch, env_index, device, state.slot, due)
        return True
    queue[(device.queue_head + device.queued) % len(queue)] = state.slot
    device.queued += 1
    batch.classes[env_index, device.ue_class].queued_packets += 1
    batch.classes[env_index, device.ue_class].postponed += 1  # so its wait is charged
    return False


def _start_queued(batch: Batch, env_index: int, device: Device, due: Sequence[DueUe]) -> bool:
    """Start a request for the oldest unexpired packet, and return whether there was one."""
    config, state = batch.config[0], batch.states[env_index]
    ue_class = batch.classes[env_index, device.ue_class]
    while device.queued:
        arrival_slot = pop_packet(batch, env_index, device)
        ue_class.postponed -= 1
        ue_class.queued_packets -= 1
        if device.is_present and state.slot - arrival_slot < ue_class.deadline_slots:
            _start_request(batch, env_index, device, arrival_slot, due)
            return True
        state.backlog -= 1
        late_ms = max((state.slot - arrival_slot) * config.slot_ms - ue_class.deadline_ms, 0.0)
        _drop_packet(batch, env_index, device, arrival_slot, late_ms)
    return False


def pop_packet(batch: Batch, env_index: int, device: Device) -> int:
    """Remove the oldest packet from the queue of `device`, and return its arrival slot."""
    queue = batch.packets.queues[env_index, device.device]
    arrival_slot = int(queue[device.queue_head])
    device.queue_head, device.queued = (device.queue_head + 1) % len(queue), device.queued - 1
    return arrival_slot


def _start_request(
    batch: Batch, env_index: int, device: Device, arrival_slot: int, due: Sequence[DueUe]
) -> None:
    _load_request_fields(batch, device, batch.zero_ue[0])
    device.arrival_slot = device.packet_slot = arrival_slot
    device.attempts, device.status, device.due_slot = 1, WAITING, batch.states[env_index].slot
    sender = due[0]
    sender.ue, sender.ue_class = device.device, device.ue_class
    sender.resource, sender.number, sender.postponed_slots = 0, 1, 0


def _drop_packet(
    batch: Batch, env_index: int, device: Device, arrival_slot: int, ago_ms: float
) -> None:
    """Count a packet that fails without a request, by a temporary use of its device's record."""
    batch.saved_ues[0] = device
    _load_request_fields(batch, device, batch.zero_ue[0])
    device.arrival_slot = arrival_slot
    _finish_failed_request(batch, env_index, device, ago_ms)
    _load_request_fields(batch, device, batch.saved_ues[0])


def _load_request_fields(batch: Batch, device: Device, source: Device) -> None:
    """Copy the per-request fields of the UE record `source` to `device`."""
    for offset in batch.packets.request_bytes:
        copy_byte(device, source, offset)


def _finish_failed_request(batch: Batch, env_index: int, device: Device, ago_ms: float) -> None:
    """Fail the request of `device`, by an attempt that ended `ago_ms` before this slot."""
    attempts: Any = batch.saved_attempts
    attempt = attempts[0]
    attempt.ue, attempt.ue_class, attempt.admitted = device.device, device.ue_class, False
    attempt.feedback_ms, attempt.due_after_slots = -ago_ms, 0
    device.status, batch.finished[0] = GAVE_UP, 0
    batch.classes[env_index, device.ue_class].expired += 1
    count_finished(batch, env_index, attempts, batch.finished[:1])


def count_ages(batch: Batch, env_index: int, first_slot: int, slot_count: int) -> None:
    """Count `slot_count` slots from `first_slot` on, in which no packet is delivered."""
    state = batch.states[env_index]
    if state.measuring:
        state.measured_slots += slot_count
        for index, ue_class in enumerate(batch.classes[env_index]):
            first_sum = ue_class.present_devices * first_slot - ue_class.summed_newest_slots
            summed_slots = slot_count * (
                first_sum + ue_class.present_devices * (slot_count - 1) / 2
            )
            for row in get_counter_rows(batch, index):
                counters = batch.counters[row, env_index]
                counters.summed_age_ms += summed_slots * batch.config[0].slot_ms
                counters.device_slots += slot_count * ue_class.present_devices


def get_counter_rows(batch: Batch, ue_class: int) -> range:
    """Return the counter row of all UEs, and that of `ue_class` if there are named classes."""
    if batch.config[0].has_classes:
        return range(1, 3 + ue_class, 1 + ue_class)
    return range(1, 2, 1)


DEVICE_CYCLE = Option(
    {
        arrivals.update_due_ues: update_due_ues,
        arrivals.start_requests: start_requests,
        arrivals.count_overflows: count_overflows,
    }
)
