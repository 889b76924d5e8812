"""Uncompiled code for coverage gaps: an episode's first slot, and the arrivals of a gap."""

from collections.abc import Sequence

import numpy as np

from raenv.core.records import NEVER, NO_INDEX, TRAFFIC_CHUNK, build_dtype
from raenv.core.system import System
from raenv.engine.memory import GapArrival
from raenv.traffic import CoverageWindow
from raenv.traffic.models.sparse import draw_interval
from raenv.traffic.sources import MAX_TRAFFIC_SLOTS, Arrivals, round_up_to_chunks
from raenv.utils.errors import UsageError

# The mean number of arrivals that is drawn at a time, at most.
_ARRIVALS_PER_DRAW = 65_536
# The most UEs that a gap may gather, over all environments of a batch: about 5 GB.
MAX_GATHERED_UES = 20_000_000


def round_down_to_chunks(slot: int) -> int:
    return slot - slot % TRAFFIC_CHUNK


def find_valid_window(task: System, slot: int, seed: int) -> CoverageWindow:
    """Return `task.find_window(slot, seed)`, after checking it."""
    window = CoverageWindow(*map(int, task.find_window(slot, seed)))
    if not window.gap_start <= window.start < window.stop > slot:
        raise UsageError(
            f"find_window({slot}, seed) of {task.id} returned {window}; expected "
            f"gap_start <= start < stop, and stop > {slot}."
        )
    if max(window.start, -window.gap_start * (window.gap_start < window.start)) > MAX_TRAFFIC_SLOTS:
        raise UsageError(
            f"The gap of {task.id} from slot {window.gap_start:,} to {window.start:,} exceeds the "
            f"limit of {MAX_TRAFFIC_SLOTS:,} slots. Raise slot_ms={task.settings.slot_ms:g}."
        )
    return window


def list_gaps(task: System, slots: range, seed: int) -> list[tuple[int, int]]:
    """List the first slot and the stop of each gap that overlaps `slots`."""
    gaps, slot = [], slots.start
    while slot < slots.stop:
        window = find_valid_window(task, slot, seed)
        if slot < window.start:
            gaps.append((window.gap_start, window.start))
        slot = window.stop
    return gaps


def find_first_slot(task: System, seed: int, slot: int, warms_up: bool) -> int:
    """Return the slot from which to simulate, so that `slot` has the UEs of the gap around it.

    With `warms_up`, the gaps before that slot's window and before the previous one are included.
    """
    if not any(source.is_endless for source in task.traffic.sources):
        return slot
    windows = [window := find_valid_window(task, slot, seed)]
    if warms_up and window.gap_start > -MAX_TRAFFIC_SLOTS:
        windows.append(find_valid_window(task, window.gap_start - 1, seed))
    elif slot >= window.start:
        return slot
    gap_starts = [each.gap_start for each in windows if each.gap_start < each.start]
    return min([slot, *gap_starts])


def validate_gathered_count(task: System, window: CoverageWindow, slot: int, size: int) -> None:
    """Raise if the UEs that arrive from `slot` until `window` would exhaust the memory."""
    settings = task.settings
    if settings.terminal_count:
        return
    gap_slots = min(window.start, task.traffic.slots) - slot
    deadline_ms = max(ue_class.settings.deadline_ms or NEVER for ue_class in task.classes)
    ue_count = task.traffic.gap_load * min(gap_slots, deadline_ms / settings.slot_ms)
    if size * ue_count > MAX_GATHERED_UES:
        raise UsageError(
            f"A coverage gap of {gap_slots * settings.slot_ms / 1000:,.0f} s gathers about "
            f"{ue_count:,.0f} UEs in each of {size:,} environments; expected at most "
            f"{MAX_GATHERED_UES:,} in all. Lower {settings.load_setting}, which is per slot, or "
            "raise orbit_speedup."
        )


def find_sparse_stop(task: System, slot: int, window_start: int, is_capped: bool) -> int:
    """Return the end of the whole chunks from `slot` to draw at once: `slot` if there are none."""
    max_slots = NEVER if is_capped else _ARRIVALS_PER_DRAW / max(task.traffic.gap_load, 1e-9)
    stop = min(round_down_to_chunks(window_start), slot + round_up_to_chunks(int(max_slots) + 1))
    # The arrivals from slot 0 on must not depend on the lead-in.
    return max(min(stop, 0) if slot < 0 else stop, slot)


def draw_gap_arrivals(
    task: System, traffic: Sequence[Arrivals], slots: range, included: Sequence[bool]
) -> np.ndarray:
    """Return a `GapArrival` for each arrival in `slots` of the `included` classes, by time."""
    parts, first_device = [], 0
    for class_index, (ue_class, episode) in enumerate(zip(task.classes, traffic, strict=True)):
        arrival_slots, devices = draw_interval(episode, slots)
        rows = np.zeros(len(arrival_slots), build_dtype(GapArrival))
        rows["slot"], rows["ue_class"] = arrival_slots, class_index
        rows["device"] = NO_INDEX if devices is None else first_device + devices
        parts.append(rows[: None if included[class_index] else 0])
        first_device += ue_class.settings.device_count
    rows = np.concatenate(parts)
    return rows[np.argsort(rows["slot"], kind="stable")]
