"""Energy accounting, for systems with `EnergySettings`.

A request's time is split into transmit, receive, idle and sleep time. All of it is charged at
`idle_power_mw`, and the other three states add the difference between their power and that one.

The energy is summed twice, like the delay: slot by slot into the outcomes, for rewards and `info`,
and request by request into the counters, for the metrics and `records`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.compiler.intrinsics import out_of_line
from raenv.core.energy import Config, Device, Outcome, Ue, UeClass
from raenv.core.records import NO_RESOURCE, Attempt, DueUe
from raenv.core.slot import Option
from raenv.engine import arrivals, counters, retries, rewards
from raenv.engine.device_cycle import get_counter_rows
from raenv.engine.memory import Batch

_MS_PER_DAY = 86_400_000


@out_of_line
def compute_excess_mj(config: Config, attempt: Attempt, active_ms: float) -> float:
    """Return the `excess_mj` of `attempt`, whose UE transmits and then receives for `active_ms`."""
    energy: float = np.float64(attempt.energy)
    transmit_ms: float = np.float64(attempt.transmit_ms)
    if energy == 0 and (attempt.number == 0 or attempt.resource == NO_RESOURCE):  # a wait
        return 0.0
    if transmit_ms < 0:
        transmit_ms = energy
    if transmit_ms > active_ms:  # a deadline interrupts the transmission
        energy, transmit_ms = energy * active_ms / transmit_ms, active_ms
    level_mj = config.tx_power_mw * (energy - transmit_ms) / 1000
    return compute_nominal_excess_mj(config, transmit_ms, active_ms) + level_mj


def compute_nominal_excess_mj(config: Config, transmit_ms: float, active_ms: float) -> float:
    """Return the excess of `active_ms`, of which `transmit_ms` is at the nominal level."""
    return config.tx_over_rx_w * transmit_ms + config.rx_over_idle_w * active_ms


def compute_wait_mj(config: Config, wait_ms: float, sleep_ms: float) -> float:
    """Return the energy of `wait_ms`, of which `sleep_ms` is sleep and the rest is idle time."""
    idle_mj = config.idle_power_w * (wait_ms - sleep_ms)
    return idle_mj + config.sleep_power_w * sleep_ms if sleep_ms else idle_mj


def get_sleep_ms(ue: Ue) -> float:
    """Return the time for which the finished `ue` has slept during its request."""
    return 0.0


# The outcomes


def start_and_count_requests(
    batch: Batch, env_index: int, arrival_count: int, due: Sequence[DueUe]
) -> int:
    request_count = arrivals.start_requests(batch, env_index, arrival_count, due)
    config, classes = batch.config[0], batch.classes[env_index]
    if config.gnss_fix_mj:
        for ue_class in classes:
            ue_class.started_requests = 0
        for sender in due[:request_count]:
            classes[sender.ue_class if config.has_classes else 0].started_requests += 1
    return request_count


def charge_attempt(config: Config, attempt: Attempt) -> None:
    energy, feedback_ms = np.float64(attempt.energy), attempt.feedback_ms
    if attempt.transmit_ms < 0 < energy <= feedback_ms:  # the fast path
        attempt.excess_mj = compute_nominal_excess_mj(config, energy, feedback_ms)
    else:
        attempt.excess_mj = compute_excess_mj(config, attempt, feedback_ms)


def charge_until_deadline(config: Config, attempt: Attempt, remaining_ms: float) -> None:
    if remaining_ms < attempt.feedback_ms:
        attempt.excess_mj = compute_excess_mj(config, attempt, max(remaining_ms, 0.0))
    rewards.enforce_deadline(config, attempt, remaining_ms)


def get_excess_mj(attempt: Attempt) -> float:
    return np.float64(attempt.excess_mj)


def add_energy(config: Config, total: Outcome, excess_mj: float, waited_ms: float) -> None:
    total.energy_mj += excess_mj + config.idle_power_w * waited_ms


def add_waiting_and_energy(config: Config, ue_class: UeClass, outcome: Outcome) -> None:
    retries.add_waiting(config, ue_class, outcome)
    outcome.energy_mj += config.idle_power_w * count_postponed(ue_class) * config.slot_ms
    outcome.energy_mj += config.gnss_fix_mj * ue_class.started_requests


def count_postponed(ue_class: UeClass) -> int:
    """Return the number of postponed requests of `ue_class`."""
    return ue_class.postponed


# The counters


def add_attempt_excess(ue: Ue, attempt: Attempt) -> None:
    retries.add_attempt_energy(ue, attempt)
    ue.excess_mj = ue.excess_mj + attempt.excess_mj


def compute_request_mj(config: Config, ue: Ue, delay_ms: float) -> float:
    energy_mj = np.float64(ue.excess_mj) + compute_wait_mj(config, delay_ms, get_sleep_ms(ue))
    # Where only `idle_power_mw` is nonzero, rounding can make the sum negative.
    return max(energy_mj, 0.0) + config.gnss_fix_mj


ENERGY = Option(
    {
        arrivals.start_requests: start_and_count_requests,
        rewards.charge_attempt: charge_attempt,
        rewards.enforce_deadline: charge_until_deadline,
        rewards.get_excess_mj: get_excess_mj,
        rewards.add_energy: add_energy,
        retries.add_waiting: add_waiting_and_energy,
        retries.add_attempt_energy: add_attempt_excess,
        counters.compute_request_mj: compute_request_mj,
    }
)


# Devices. A queued packet costs nothing, since its device is charged for the request before it.


def start_device_requests(
    batch: Batch, env_index: int, arrival_count: int, due: Sequence[DueUe]
) -> int:
    request_count = arrivals.start_requests(batch, env_index, arrival_count, due)
    for sender in due[:request_count]:
        device = batch.ues[env_index, sender.ue]
        device.has_started, device.start_slot = True, batch.states[env_index].slot
    count_device_time(batch, env_index, 1)
    return request_count


def count_device_time(batch: Batch, env_index: int, slot_count: int) -> None:
    """Add `slot_count` slots from the current one to the battery counters, as sleep time."""
    config, state = batch.config[0], batch.states[env_index]
    traffic_slots = min(slot_count, config.traffic_slots - state.slot)  # as in `DERIVED_SUMS`
    if config.battery_mj and state.measuring and traffic_slots > 0:
        for index, ue_class in enumerate(batch.classes[env_index]):
            time_ms = ue_class.present_devices * traffic_slots * config.slot_ms
            for row in get_counter_rows(batch, index):
                sums = batch.counters[row, env_index]
                sums.battery_mj_days += config.battery_mj * time_ms / _MS_PER_DAY
                sums.drained_mj += config.sleep_power_w * time_ms


def count_postponed_devices(ue_class: Any) -> int:
    return count_postponed(ue_class) - ue_class.queued_packets


def compute_duration_ms(config: Config, device: Device, delay_ms: float) -> float:
    """Return the part of a packet's `delay_ms` after its time in the queue."""
    queue_ms = (device.start_slot - device.arrival_slot) * config.slot_ms
    return delay_ms - queue_ms if device.has_started else 0.0


def compute_packet_mj(config: Config, device: Device, delay_ms: float) -> float:
    if not device.has_started:
        return 0.0
    return counters.compute_request_mj(
        config, device, compute_duration_ms(config, device, delay_ms)
    )


def count_group_and_drain(
    batch: Batch, env_index: int, group: int, attempts: Sequence[Attempt], indices: np.ndarray
) -> None:
    """Add each request's energy to the drain, in place of the sleep of the same duration."""
    config, slot = batch.config[0], batch.states[env_index].slot
    for index in indices:
        device = batch.ues[env_index, attempts[index].ue]
        delay_ms = counters.compute_delay_ms(config, slot, device, attempts[index])
        duration_ms = compute_duration_ms(config, device, delay_ms)
        excess_mj = counters.compute_request_mj(config, device, delay_ms)
        excess_mj -= config.sleep_power_w * duration_ms
        for row in get_counter_rows(batch, device.ue_class):
            batch.counters[row, env_index].drained_mj += excess_mj
    counters.count_group(batch, env_index, group, attempts, indices)


DEVICE_ENERGY = Option(
    {
        arrivals.start_requests: start_device_requests,
        count_postponed: count_postponed_devices,
        counters.compute_request_mj: compute_packet_mj,
        counters.count_group: count_group_and_drain,
    }
)
