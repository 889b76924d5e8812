"""The cost of waiting UEs, in coverage gaps and in dark beams.

python benchmarks/gaps.py [gap] [waiting]
"""

import time

import numpy as np
from timing import print_table, run_selected

from raenv.core.lookup import make_task
from raenv.engine.base_simulator import BaseSimulator
from raenv.traffic import CoverageWindow

ROUNDS, SLOT_MS, TIMED_SLOTS = 7, 5, 2_000


def make_gap_simulator(gap_s, ue_count, **settings):
    """Return a `leo-wakeup` cell whose episode starts with a gap that gathers `ue_count` UEs."""
    gap_slots = round(1000 * gap_s / SLOT_MS)
    settings |= {"scenario": "leo-wakeup", "arrivals": ue_count / gap_slots, "deadline_ms": None}
    task = make_task("LeoRach-v0", settings | {"control_period_slots": 1})
    real_window = task.find_window(0, 0)
    start_window = task.start_window
    task.find_window = lambda slot, seed: CoverageWindow(0, gap_slots, gap_slots + 10**6)
    task.start_window = lambda batch, index, window, seed: start_window(
        batch, index, real_window, 0
    )
    simulator = BaseSimulator(task, 1)
    simulator.seed([0])
    return simulator


def time_call(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def time_slots(simulator, action):
    """Return the median CPU microseconds of a slot."""
    simulator.actions[:] = action
    seconds = [
        time_call(lambda: [simulator.act() for _ in range(TIMED_SLOTS)]) for _ in range(ROUNDS)
    ]
    return 1e6 * np.median(seconds) / TIMED_SLOTS


def measure_gap():
    rows = []
    for ue_count in (10_000, 100_000):
        simulators = [make_gap_simulator(gap_s, ue_count) for gap_s in (600, 36_000)]
        seconds = [[time_call(each.restart, [0]) for each in simulators] for _ in range(ROUNDS)]
        rows.append([f"{ue_count:,}", *(f"{1e3 * value:.1f}" for value in np.median(seconds, 0))])
    print_table("CPU ms of a whole gap", ["UEs gathered", "10 minutes", "10 hours"], rows)


def time_wake_window(ue_count):
    """The UEs wake over 10,000 s, so nearly all of them wait on a timer."""
    simulator = make_gap_simulator(600, ue_count, wake_window_ms=1e7)
    simulator.restart([0])
    simulator.set_max_arrivals(0)
    return time_slots(simulator, 1)


def time_gap_event(ue_count):
    """Return the CPU microseconds for each arrival in a gap, which is the cost of its slot."""
    simulator = make_gap_simulator(36_000, ue_count)
    return 1e6 * np.median([time_call(simulator.restart, [0]) for _ in range(ROUNDS)]) / ue_count


def time_dark_beams(ue_count):
    """The UEs are in the 15 beams that stay dark, and no deadline expires."""
    settings = {"scenario": "leo-beams", "arrivals": 0, "deadline_ms": 1e7}
    task = make_task("LeoRach-v0", settings | {"beam_loads": [0] * 4 + [1] * 15})
    simulator = BaseSimulator(task, 1)
    simulator.seed([0])
    simulator.restart([0])
    simulator.inject_overload([0], 101, ue_count // 100)
    return time_slots(simulator, [1] * 4 + [-1] * 15)


def measure_waiting():
    cases = {
        "in a gap, with one arrival": time_gap_event,
        "covered, in the wake window": time_wake_window,
        "in dark beams": time_dark_beams,
    }
    rows = [
        [name, *(f"{measure(ue_count):.2f}" for ue_count in (10_000, 100_000))]
        for name, measure in cases.items()
    ]
    print_table("CPU µs of a slot", ["Slot", "10,000 UEs wait", "100,000 UEs wait"], rows)


if __name__ == "__main__":
    run_selected(gap=measure_gap, waiting=measure_waiting)
