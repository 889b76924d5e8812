"""Coverage gaps: their record fields, their metrics, and the functions that a slot calls."""

from typing import Any

from raenv.core import records
from raenv.core.metrics import Metric
from raenv.core.records import DueUe, Int16, Int32, PerDevice, PerRequest, Records

# The time on the orbits' clock at which an observation entry is 0.5.
SERVICE_SCALE_S, GAP_SCALE_S = 120, 1_200
WINDOW_BOUNDS = dict.fromkeys(("time_served", "time_left", "previous_gap"), (0.0, 1.0))


class Config(records.Config):
    wake_window_slots: float
    wake_delay_slots: int  # from the return of coverage to the start of the wake window


class State(records.State):
    # The `CoverageWindow` that contains this slot, or that ends its gap.
    gap_start: int
    window_start: int
    window_stop: int
    # These belong to the engine.
    covered_slots: int  # in this episode
    sparse_until: int  # the arrivals before this slot are in `Gaps.arrivals`
    next_arrival: Int32  # an index into those
    timer_count: Int32
    timer_sequence: int


class Ue(records.Ue):
    coverage_wait_ms: PerRequest[float]  # set when its request finishes
    sleep_ms: PerRequest[float]  # the part of that after any time in a queue
    is_asleep: PerDevice[bool]
    # These belong to the engine.
    has_begun: PerRequest[bool]  # the stage `begin` has had it as a newcomer
    has_woken: PerRequest[bool]  # in this slot
    uncharged: PerDevice[Int16]  # its packets that still wait for their first coverage
    sleep_slot: PerDevice[Int32]  # in which its current sleep began
    slept_slots: PerDevice[Int32]  # before that
    slept_at_arrival: PerDevice[Int32]  # `count_slept_slots` when its request's packet arrived


class UeClass(records.UeClass):
    asleep: Int32  # requests, among the postponed
    uncharged: Int32  # the sum over its UEs


class Counters(records.Counters):
    covered_slots: float
    covered_resources: float
    covered_ms: float
    coverage_wait: float


COVERAGE_RECORDS = Records(Config, State, Counters, Ue, ue_class=UeClass)
COVERAGE_METRICS = {
    "coverage_wait_ms": Metric("Wait for coverage", "coverage_wait", "ue", unit="ms"),
    "coverage": Metric("Coverage", "covered_slots", "slot"),
}


def sleep_until(env: Any, sender: DueUe, slot: int) -> None:
    """In the stage `begin`, put the due UE `sender` of `env` to sleep until a later `slot`.

    The wait counts as `coverage_wait_ms`. If `slot` is not later, the UE stays awake.
    """
    if slot > env.state.slot:
        ue = env.ues[sender.ue]
        ue.is_asleep, ue.sleep_slot = True, env.state.slot
        sender.postponed_slots = slot - env.state.slot


def count_slept_slots(ue: Ue, slot: int) -> int:
    """Return for how many slots before `slot` the record `ue` has been asleep."""
    return ue.slept_slots + (slot - ue.sleep_slot if ue.is_asleep else 0)


def observe_window(env: Any, seen: Any) -> None:
    """Write the entries of `WINDOW_BOUNDS`."""
    config, state = env.config, env.state
    seen.time_served = scale_slots(config, max(state.slot - state.window_start, 0), SERVICE_SCALE_S)
    seen.time_left = scale_slots(config, state.window_stop - state.slot, SERVICE_SCALE_S)
    seen.previous_gap = scale_slots(config, state.window_start - state.gap_start, GAP_SCALE_S)


def scale_slots(config: Any, slot_count: int, scale_s: float) -> float:
    """Return t / (t + `scale_s`), for the time t of `slot_count` slots on the orbits' clock."""
    time_s = slot_count * (config.slot_ms * config.orbit_speedup / 1000)
    return time_s / (time_s + scale_s)
