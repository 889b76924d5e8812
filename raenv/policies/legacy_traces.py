"""The columns that releases 0.2.0 and 0.3.0 read from the trace in a run directory."""

import re
from dataclasses import replace

import pandas as pd

from raenv.traffic.trace import Trace
from raenv.traffic.trace_cells import normalize_header, read_table
from raenv.traffic.trace_times import TIME_HEADERS, find_count_column

_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "[uµμ]s|usec|micros|microseconds",
    "ns": "ns|nanos|nanoseconds",
}
_TIME = "arrival|arrived|times?|timestamps?|stamp|datetime|ts|t|epoch|unix|unixtime|at|midnight"
_TIME_QUALIFIERS = (
    "in|since|from|of|day|date|utc|gmt|local|iso|8601|start|elapsed|event|request|access|log"
    "|logged|created|received|rx|slot"
)
_WITH_UNIT = "(arrivals?|(arrival ?)?times?)( in)?( ?ms| s)"
_DEVICE_OF_0_3 = "(device|ue)( id| number)?"
_SLOT = "slot( (number|num|no|nr|index|idx|id))?"
_UE = "ue|device|user|terminal|node|meter|sensor|client|request|arrival|event"
_COUNT_QUALIFIERS = f"{_UE}|num|number|nb|no|nr|of|per|in|slot|new|ra|rach|access|arriving"


def _build_phrase_pattern(required: str, optional: str) -> str:
    return f"(({required}|{optional}) )*({required})( ({required}|{optional}))*"


_ANY_TIME = _build_phrase_pattern("|".join((_TIME, *_UNITS.values())), _TIME_QUALIFIERS)
_TIMES_BY_RANK = (_WITH_UNIT, rf"(?=.*\barriv(al|ed)\b){_ANY_TIME}", _ANY_TIME, _SLOT, "date")
_COUNT = f"(n|num|nb|number of) ?({_UE})s?|" + _build_phrase_pattern(
    f"({_UE})s|counts?|cnt|qty|quantity|n|total", _COUNT_QUALIFIERS
)


def restore_0_2_columns(path: str) -> Trace:
    """Return the trace with the columns that 0.2.0 selected. It rejected ambiguous files."""
    table = read_table(Trace(path), "|".join(_TIMES_BY_RANK)).cells
    ranked = (
        name
        for rank in _TIMES_BY_RANK
        for name in table
        if re.fullmatch(rank, normalize_header(name))
    )
    time = next(ranked, None)
    counts = [
        str(name) for name, cells in table.items() if name != time and _is_count_column(cells)
    ]
    unit = _infer_unit(normalize_header(time)) if time and ":" not in table[time].iloc[0] else None
    return Trace(path, time=time, count=counts[0] if counts else False, unit=unit)


def restore_0_3_devices(trace: Trace, has_devices: bool) -> Trace:
    """Return `trace` with the device column that 0.3.0 used.

    That release ignored `trace.device` without devices, and knew only two headers for them.
    """
    if bool(trace.device) == has_devices:
        return trace
    table = read_table(trace, TIME_HEADERS).cells
    if not has_devices:
        return replace(trace, device=None, count=find_count_column(table, trace) or False)
    names = (
        name for name in map(str, table) if re.fullmatch(_DEVICE_OF_0_3, normalize_header(name))
    )
    return replace(trace, device=next(names, None) or False)


def _is_count_column(cells: pd.Series) -> bool:
    name = normalize_header(str(cells.name))
    index_columns = ([str(start + row) for row in range(len(cells))] for start in (0, 1))
    if not re.fullmatch(_COUNT, name) or (
        name == "n" and len(cells) > 2 and list(cells) in index_columns
    ):
        return False
    return bool(cells.str.match(r"[+-]?\d").any() and (cells != "1").any())


def _infer_unit(name: str) -> str | None:
    if re.fullmatch(f"{_SLOT}|(arrival|time) slot", name):
        return "slot"
    if re.fullmatch(_WITH_UNIT, name):
        return "ms" if name.endswith("ms") else "s"
    units = (unit for word in name.split() for unit in _UNITS if re.fullmatch(_UNITS[unit], word))
    return next(units, None)
