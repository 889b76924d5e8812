"""The arrivals in a trace: the role of each CSV column, and the slot of each UE."""

import re
import warnings
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raenv.traffic import trace_cells
from raenv.traffic.trace import Trace
from raenv.traffic.trace_cells import TimeColumn, normalize_header
from raenv.utils.errors import UsageError, make_lookup_error
from raenv.utils.times import parse_time

if TYPE_CHECKING:
    import pandas as pd

MAX_COUNTED_UES = 50_000_000
# The names that need no keyword, as `words` spells them. The manual lists them.
# Each role has a pattern for each rank, and a lower rank counts only if no higher one matches.
_TIME = (
    rf"(arrival( time)?|time|timestamp|datetime|epoch|ts|t)( in)?( ({trace_cells.UNIT}|utc))?"
    r"|seconds since midnight|slot",
    "received ?at|rx ?time",
)
TIME_HEADERS = "|".join(_TIME)
_COUNT = (r"count|ue count|(num )?(ues|devices|requests|arrivals)( per slot)?",)
# The prefixes of flattened JSON from The Things Stack and ChirpStack.
_PREFIX = "((result )?end device ids |device info )?"
_DEVICE = (
    "(device|ue)( id| number)?",
    f"{_PREFIX}(dev|device|node|mote) ?eui|imsi|supi",
    f"{_PREFIX}(dev|device|ue|node|mote|sensor|meter|terminal) ?(id|name)|node|mote"
    "|imei|imeisv|msisdn|iccid",
    f"{_PREFIX}(dev|device) ?addr(ess)?",  # which changes whenever the device joins again
)
# The standard fields of radio logs, which neither count UEs nor identify devices.
_RADIO_FIELD = (
    "f ?cnt( up)?|frame counter|f ?port|sf|spreading factor|dr|data ?rate|coding rate|channel"
    "|(freq|frequency|bw|bandwidth)( [km]? ?hz)?|(rssi|rsrp|rsrq|snr|sinr)( d ?bm?)?"
    "|(payload )?(size|length|bytes)|pci|tac|earfcn|mcc|mnc|date"
)


class TraceArrivals(NamedTuple):
    times_ms: np.ndarray  # of each UE, sorted, and counted from the first
    devices: np.ndarray | None = None  # of each UE, as an index into `device_names`
    device_names: tuple[str, ...] = ()  # in the order of their first arrivals
    start_time: datetime | None = None  # of the first arrival, in UTC, if the times have a date

    def to_slots(self, slot_ms: float) -> np.ndarray:
        """Return the slot of each UE."""
        # The nanosecond keeps a time on a slot's edge from falling into the slot before.
        return ((self.times_ms + 1e-6) / slot_ms).astype(np.int64)


def read_arrival_slots(traffic: Trace | str | tuple[float, ...], slot_ms: float) -> np.ndarray:
    """Return the sorted arrival slots of a trace's UEs."""
    return read_trace(traffic, slot_ms).to_slots(slot_ms)


def read_trace(
    traffic: Trace | str | tuple[float, ...], slot_ms: float, for_devices: bool = False
) -> TraceArrivals:
    """Read the arrivals of a file, or of an array of times in ms.

    An ambiguous device column is an error only if `for_devices` is true.
    """
    if isinstance(traffic, tuple):
        return TraceArrivals(_to_elapsed_ms(np.sort(traffic)))
    trace = Trace(traffic) if isinstance(traffic, str) else traffic
    try:
        return _read_file(trace, slot_ms, for_devices)
    except UsageError as error:
        raise UsageError(f"Trace {trace.path}: {error}") from None


def _read_file(trace: Trace, slot_ms: float, for_devices: bool) -> TraceArrivals:
    table, separator, skipped_lines = trace_cells.read_table(trace, TIME_HEADERS)
    time = _find_column(table, trace, "time", _TIME)
    if time is None:
        first = next((name for name, cells in table.items() if ":" in cells.iloc[0]), None)
        raise UsageError(
            f"no header among {list(table)} names the times. Say which does, as in "
            f"{replace(trace, time=str(first or table.columns[0]))}."
        )
    remaining = table.drop(columns=time)
    device = (
        _find_column(remaining, trace, "device", _DEVICE) if for_devices or trace.device else None
    )
    count = find_count_column(remaining, trace)
    remaining = remaining.drop(columns=[name for name in (device, count) if name])
    column = trace_cells.parse_times(table, time, trace, slot_ms, separator)
    trace_cells.validate_clock_continuity(table[time], column, skipped_lines)
    times_ms = column.times_ms
    if for_devices and device is None and trace.device is None:
        _reject_possible_devices(remaining, trace)
    steps_ms = np.diff(np.unique(times_ms))
    is_binned = len(steps_ms) > 1 and np.ptp(steps_ms) < 0.002
    rows = np.argsort(times_ms, kind="stable")
    rows = rows[_select_interval(column, trace)[rows]]
    if count:
        counts = trace_cells.parse_counts(table[count])[rows]
        if not 0 < (total := counts.sum()) <= MAX_COUNTED_UES:
            raise UsageError(f"its counts add up to {total:,.0f}, not 1 to {MAX_COUNTED_UES:,}.")
        if is_binned and steps_ms[0] > slot_ms + 0.002:
            warnings.warn(
                f"The trace has a count every {steps_ms[0]:g} ms, and slot_ms is {slot_ms:g}. All "
                "UEs of a row arrive in one slot, and none in the slots between rows.",
                stacklevel=2,
            )
        rows = rows.repeat(counts.astype(np.int64))
    elif trace.count is None:
        _report_possible_counts(remaining, trace, is_binned)
    devices, names = trace_cells.parse_devices(table[device].iloc[rows]) if device else (None, ())
    start_time = column.to_datetime(times_ms[rows[0]])
    return TraceArrivals(_to_elapsed_ms(times_ms[rows]), devices, names, start_time)


def _select_interval(column: TimeColumn, trace: Trace) -> np.ndarray:
    """Return whether each row is at or after the trace's `start`, and before its `end`."""

    def convert_to_ms(name: str, bound: object) -> float:
        if isinstance(bound, float) and column.unit_ms:
            return bound * column.unit_ms
        if isinstance(bound, str) and column.origin:
            return (parse_time(bound) - column.origin) / timedelta(milliseconds=1)
        if column.origin or column.unit_ms:
            expected = "an ISO time or a datetime" if column.origin else "a number in their unit"
            raise UsageError(f"{name}={bound!r} does not match its times; expected {expected}.")
        raise UsageError(f"{name}={bound!r} needs times with a date, or plain numbers.")

    start_ms = -np.inf if trace.start is None else convert_to_ms("start", trace.start)
    end_ms = np.inf if trace.end is None else convert_to_ms("end", trace.end)
    # Times are compared to the microsecond, as in `_to_elapsed_ms`.
    times_ms = column.times_ms + 0.0005
    is_selected = (start_ms <= times_ms) & (times_ms < end_ms)
    if not is_selected.any():
        first, last = (
            column.to_datetime(time_ms) or f"{time_ms / (column.unit_ms or 1):.15g}"
            for time_ms in (column.times_ms.min(), column.times_ms.max())
        )
        raise UsageError(
            f"no row is from start={trace.start!r} and before end={trace.end!r}. Its times run "
            f"from {first} to {last}."
        )
    return is_selected


def find_count_column(table: pd.DataFrame, trace: Trace) -> str | None:
    """Return the column of `table` that holds each row's number of UEs, if there is one."""
    return _find_column(table, trace, "count", _COUNT)


def _find_column(
    table: pd.DataFrame, trace: Trace, role: str, patterns: tuple[str, ...]
) -> str | None:
    """Return the column that `trace` names for `role`, or else the only one of the best rank."""
    requested = getattr(trace, role)
    if requested is False:
        return None
    matches = [name for name in table if name == requested]
    # A column that a keyword names for another role is not detected for this one.
    assigned = [
        normalize_header(name) for name in (trace.count, trace.device) if name and name != requested
    ]
    names = [name for name in map(str, table) if normalize_header(name) not in assigned]
    for pattern in [re.escape(normalize_header(requested))] if requested else patterns:
        matches = matches or [
            name for name in names if re.fullmatch(pattern, normalize_header(name))
        ]
    if requested and not matches:
        raise make_lookup_error(f"column for {role}", requested, table.columns)
    if len(matches) > len(set(matches)):
        raise UsageError(f"two columns are named {matches[0]!r}. Rename one.")
    if len(matches) > 1:
        suggestions = " or ".join(str(replace(trace, **{role: name})) for name in matches)
        raise UsageError(f"several columns could each be the {role}. Use {suggestions}.")
    return str(matches[0]) if matches else None


def _reject_possible_devices(remaining: pd.DataFrame, trace: Trace) -> None:
    """Raise if a column of `remaining` could identify devices, though its header is unknown."""
    candidates = [
        str(name)
        for name, cells in remaining.items()
        if (cells != "").any()
        and not re.fullmatch(_RADIO_FIELD, normalize_header(str(name)))
        and not _is_row_index(cells)
    ]
    if not candidates:
        return
    suggestions = " or ".join(str(replace(trace, device=name)) for name in candidates if name)
    raise UsageError(
        f"no header is known to name the devices, but {' or '.join(map(repr, candidates))} might. "
        f"If so, use {suggestions or 'a header such as device_id'}. To give each packet to a "
        f"random device, use {replace(trace, device=False)}."
    )


def _is_row_index(cells: pd.Series) -> bool:
    """Return whether `cells` is the unnamed column of row numbers that pandas or R writes."""
    if cells.name:
        return False
    return set(cells) in ({str(first + row) for row in range(len(cells))} for first in (0, 1))


def _report_possible_counts(remaining: pd.DataFrame, trace: Trace, is_binned: bool) -> None:
    """Raise or warn if a column could count UEs. If `is_binned`, a non-integer one could too."""
    number = r"\+?\d[\d.,' ]*([eE]\+?\d+)?" if is_binned else trace_cells.INTEGER
    known_headers = "|".join(["(.* )?id", *_DEVICE, _RADIO_FIELD])
    for name, cells in remaining.items():
        is_known = re.fullmatch(known_headers, normalize_header(str(name))) or _is_row_index(cells)
        filled = cells[cells != ""]
        if not is_known and filled.str.fullmatch(number).mean() >= 0.5 and (cells != "1").any():
            message = (
                f"the column {name!r} might count the UEs of each row. If it does, use "
                f"{replace(trace, count=str(name))}. If each row is one UE, use "
                f"{replace(trace, count=False)}."
            )
            if trace.time is None:
                raise UsageError(message)
            warnings.warn(f"Each row is taken as one UE, but {message}", stacklevel=2)
            return


def _to_elapsed_ms(sorted_ms: np.ndarray) -> np.ndarray:
    # A float holds an epoch time only to a microsecond; the rest would move UEs between slots.
    return (sorted_ms - sorted_ms[0]).round(3)
