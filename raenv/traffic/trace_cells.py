"""The cells of a trace's CSV file as text, by line number, and the times and counts in them."""

import io
import re
import unicodedata
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raenv.traffic.trace import FRAME_PREFIX, FrameSnapshot, Trace
from raenv.utils.errors import UsageError
from raenv.utils.times import parse_time

if TYPE_CHECKING:
    import pandas as pd

DAY_MS = 86_400_000
# From 2001 to 2100 no two units overlap, so an epoch time shows its own.
_MIN_EPOCH_MS, _MAX_EPOCH_MS = 1e12, 4.1e12
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
UNITS_MS = {"s": 1e3, "sec": 1e3, "seconds": 1e3, "ms": 1, "us": 1e-3, "µs": 1e-3, "ns": 1e-6}
UNIT = "|".join(UNITS_MS)
INTEGER = r"\+?\d+([.,' ]\d{3})*([.,]0+)?|\d([.,]\d+)?[eE]\+?\d+"
_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,2})?"
_THOUSANDS = r"[1-9]\d{0,2}[.,]\d{3}"
_HEX_BYTES = re.compile(r"(?i)[0-9a-f]{2}([:-]?)[0-9a-f]{2}(\1[0-9a-f]{2}){2,}")
_SUMMARY = r"(?i)(?:grand\W?|sub\W?)?(?:totals?|sum|average|mean)\W*"
# "# text" is a comment, whereas "#12" may be a device and "#N/A" is a spreadsheet's error value.
_COMMENT = re.compile(r'\s*"?#+( |"?[;,\t|]*$)')


class Table(NamedTuple):
    cells: pd.DataFrame  # indexed by line number
    separator: str  # empty if there is one column
    skipped_lines: list[int]  # the comments and repeated headers below the first header


class TimeColumn(NamedTuple):
    times_ms: np.ndarray  # of each row
    origin: datetime | None  # the absolute time at 0 ms, if the column has one
    unit_ms: float | None  # of plain numbers

    def to_datetime(self, time_ms: float) -> datetime | None:
        return self.origin + timedelta(milliseconds=time_ms) if self.origin else None


def normalize_header(name: str) -> str:
    """Return a header as lower-case words, so that `numUEs` and `Num_UEs` are equal."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def reject_cells(cells: pd.Series, is_invalid: pd.Series | np.ndarray, reason: str) -> None:
    """Raise `UsageError` with the line of the first cell for which `is_invalid` is true."""
    for line, text in cells[is_invalid].head(1).items():
        column = f" in the column {cells.name!r}" if isinstance(cells.name, str) else ""
        raise UsageError(f"line {line}: {text!r}{column} {reason}.")


def _read_text(trace: Trace) -> str:
    if isinstance(trace.path, FrameSnapshot):
        return trace.path.text
    if str(trace.path).startswith(FRAME_PREFIX):
        raise UsageError("this is only the description of a data frame. Pass the trace again.")
    if not (file := Path(str(trace.path)).expanduser()).is_file():
        raise UsageError("there is no such file.")
    return file.read_text(encoding="utf-8", errors="replace")


def read_table(trace: Trace, time_pattern: str) -> Table:
    """Read the cells below the header: the line with `trace.time`, or else `time_pattern`."""
    import pandas as pd

    # Concatenated files have a byte-order mark each.
    lines = _read_text(trace).replace("\ufeff", "").split("\n")
    if "\0" in lines[0] or not any(line.strip(' ;,\t|"') for line in lines):
        raise UsageError("it is empty, or is not CSV in UTF-8.")
    time = re.escape(normalize_header(trace.time)) if trace.time else time_pattern

    def score_header(line: str) -> tuple[bool, bool, bool, int]:
        names = [name for name in map(normalize_header, re.split(r"[;,\t|]", line)) if name]
        has_no_value = bool(names) and not any(name[0].isdigit() for name in names)
        has_time = any(re.fullmatch(time, name) for name in names)
        return has_time, has_no_value, not _COMMENT.match(line), len(names)

    header_row = lines.index(max(lines[:1000], key=score_header))
    # With one column the semicolon comes first, so that a decimal comma stays in its cell.
    separator = max(";,\t|", key=lines[header_row].count)
    # A logger that restarts writes its title and its header again.
    preamble = set(map(_normalize_line, lines[: header_row + 1])) - {""}
    skipped_lines = []
    for index, line in enumerate(lines[header_row + 1 :], header_row + 1):
        if _normalize_line(line) in preamble or _COMMENT.match(line):
            lines[index] = ""
            skipped_lines.append(index + 1)
    text = io.StringIO("\n" * header_row + "\n".join(lines[header_row:]))
    names = range(max(line.count(separator) for line in lines) + 1)
    verbatim = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        rows = pd.read_csv(text, sep=separator, names=names, dtype=str, **verbatim)
    except pd.errors.ParserError as error:
        raise UsageError(f"it is not valid CSV; look for an unclosed quote. {error}") from None
    rows = rows.apply(lambda cells: cells.str.strip()).set_axis(rows.index + 1)
    rows = rows[(rows != "").any(axis=1)]
    header, table = rows.iloc[0], rows.iloc[1:]
    if table.empty:
        raise UsageError("there are no arrivals under the header.")
    width = np.flatnonzero(header != "")[-1] + 1
    for column, cells in table.items():
        # Under a header that ends in a separator, a full column merely lacks its name.
        if column >= width and (column > lines[header_row].count(separator) or (cells == "").any()):
            reject_cells(cells, cells != "", "is a cell beyond the header")
        reject_cells(cells, cells.str.fullmatch(_SUMMARY), "marks a summary row. Remove that row")
    width = lines[header_row].count(separator) + 1
    table = table.set_axis(list(header), axis=1).iloc[:, :width]
    return Table(table, separator if width > 1 else "", skipped_lines)


def _normalize_line(line: str) -> str:
    """Return `line` without the quoting, spacing and letter case in which headers may differ."""
    return line.lower().replace(" ", "").replace("_", "").replace('"', "").rstrip(";,\t|")


def parse_counts(cells: pd.Series) -> np.ndarray:
    """Return the number of UEs in each row."""
    reject_cells(cells, ~cells.str.fullmatch(_NUMBER), "is not a number of UEs")
    is_grouped = cells.str.fullmatch(_THOUSANDS)
    reject_cells(cells, is_grouped, "could hold a thousands separator. Remove it")
    numbers = cells.str.replace(",", ".").to_numpy(float)
    reject_cells(cells, (numbers < 0) | (numbers % 1 != 0), "is not a whole number of UEs")
    return numbers


def parse_devices(cells: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's device index, and the identifiers in the order of their first rows."""
    reject_cells(cells, cells == "", "names no device")
    reject_cells(cells, cells.str.contains("\ufffd"), "is not UTF-8. Save the file as CSV in UTF-8")
    reject_cells(cells, cells.str.contains(r"[\x00-\x1f]"), "has a control character. Remove it")
    is_rounded = cells.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d+")
    reject_cells(cells, is_rounded, "was rounded by a spreadsheet. Import the identifiers as text")
    indices, names = cells.factorize()
    merged_indices, _ = names.map(_normalize_identifier).factorize()
    _, first_spellings = np.unique(merged_indices, return_index=True)
    return merged_indices[indices], tuple(names[first_spellings])


def _normalize_identifier(name: str) -> str:
    """Return a key that is equal for identifiers that look alike, or spell one EUI or MAC."""
    if _HEX_BYTES.fullmatch(name):
        return re.sub(r"\W", "", name).lower()
    return " ".join(unicodedata.normalize("NFC", name).replace("\u200b", "").split())


def parse_times(
    table: pd.DataFrame, time: str, trace: Trace, slot_ms: float, separator: str
) -> TimeColumn:
    """Parse the column `time`."""
    cells = table[time]
    if trace.time_format or not (trace.unit or re.fullmatch(_NUMBER, cells.iloc[0])):
        dates = [cells for name, cells in table.items() if normalize_header(str(name)) == "date"]
        return _parse_clock_times(cells, dates[0] if dates else None, trace)
    numbers = _parse_numbers(cells, separator)
    unit_match = re.search(rf"\b(?:{UNIT})\b|\bslot$", normalize_header(time))
    if unit := trace.unit or (unit_match and unit_match[0]):
        unit_ms = (UNITS_MS | {"slot": slot_ms})[unit]
        origin = _UNIX_EPOCH if unit != "slot" and _is_epoch_time(numbers * unit_ms) else None
        return TimeColumn(_unwrap_midnight(numbers * unit_ms), origin, unit_ms)
    for unit_ms in UNITS_MS.values():
        if _is_epoch_time(numbers * unit_ms):
            return TimeColumn(numbers * unit_ms, _UNIX_EPOCH, unit_ms)
    suggestions = " or ".join(str(replace(trace, unit=unit)) for unit in ("ms", "s"))
    raise UsageError(f"the column {time!r} has no unit. Use {suggestions}.")


def _is_epoch_time(times_ms: np.ndarray) -> bool:
    return bool(_MIN_EPOCH_MS <= np.median(times_ms) < _MAX_EPOCH_MS)


def validate_clock_continuity(
    cells: pd.Series, column: TimeColumn, skipped_lines: list[int]
) -> None:
    """Reject an elapsed time that restarts with the logger: sorting would overlay the sessions."""
    if not skipped_lines or column.origin or not re.fullmatch(_NUMBER, cells.iloc[0]):
        return
    decreases = np.diff(column.times_ms, prepend=column.times_ms[0]) < 0
    sections = np.searchsorted(skipped_lines, cells.index)
    starts_section = np.diff(sections, prepend=sections[0]) > 0
    if starts_section[decreases].all():  # otherwise the rows are merely unsorted
        reason = (
            "is earlier than the time before the repeated header or comment above it. If the clock "
            "restarted, add an offset to the later times; if not, sort the rows by time"
        )
        reject_cells(cells, decreases, reason)


def _parse_clock_times(cells: pd.Series, dates: pd.Series | None, trace: Trace) -> TimeColumn:
    import pandas as pd

    time_format, day = trace.time_format, ""
    if re.match(r"\d\d?(:\d\d|\.\d\d\.\d\d\b)", cells.iloc[0]):
        if dates is not None and (dates.nunique() > 1 or "%d" in (time_format or "")):
            cells = (dates + " " + cells).rename(cells.name)
        elif not time_format and re.match(r"\d\d?:\d\d:", cells.iloc[0]):
            day = "1900-01-01 "  # as strptime has it for a time of day
    texts = cells
    if not time_format:
        texts = (day + cells).str.replace(",", ".").str.replace(r" ?(UTC|GMT)$", "Z", regex=True)
        texts = texts.where(texts.str.match(r"\d{4}[-/]?\d\d[-/]?\d\d[T ]\d"), "")
    try:
        stamps = pd.to_datetime(texts, format=time_format or "ISO8601", utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise UsageError(f"time_format={time_format!r} is not valid: {error}.") from None
    if stamps.isna().all() and not time_format:
        reject_cells(
            cells, stamps.isna(), f"is not a number or an ISO time. {_format_advice(cells, trace)}"
        )
    reject_cells(
        cells, stamps.isna(), f"does not fit {time_format or 'the ISO times of the other rows'}"
    )
    has_zone = texts.str.contains(r"[T ][\d:.]+ ?(?:Z|[+-]\d\d(?::?\d\d)?)$")
    reject_cells(cells, ~has_zone & has_zone.any(), "has no time zone, and other rows have one")
    first = stamps.min()
    times = ((stamps - first) / pd.Timedelta(milliseconds=1)).to_numpy(float)
    if first.year != 1900:
        return TimeColumn(times, first.to_pydatetime(warn=False), None)
    origin = None
    if dates is not None and re.fullmatch(r"\d{4}-\d\d-\d\d", dates.iloc[0]):
        time_of_day = first.to_pydatetime(warn=False) - datetime(1900, 1, 1, tzinfo=UTC)
        origin = parse_time(dates.iloc[0], "date") + time_of_day
    return TimeColumn(_unwrap_midnight(times), origin, None)


def _format_advice(cells: pd.Series, trace: Trace) -> str:
    """Return the `Trace` calls to suggest for times that are not in ISO format."""
    separators = re.split(r"\d+", text := cells.iloc[0])
    orders = ["Ymd"] if re.match(r"\d{4}\D", text) else ["dmY", "mdY"]
    if not 6 <= len(separators) <= 8 or re.search(r"[^\W\d_T]", text):
        return f"Give its strptime codes, as in {replace(trace, time_format='%d %b %Y %I:%M %p')}"
    codes = (
        [f"%{code}" for code in f"{order}HMSf"[: len(separators) - 1]] + [""] for order in orders
    )
    formats = ("".join(map(str.__add__, separators, row, strict=True)) for row in codes)
    return "Use " + " or ".join(str(replace(trace, time_format=pattern)) for pattern in formats)


def _parse_numbers(cells: pd.Series, separator: str) -> np.ndarray:
    reject_cells(cells, ~cells.str.fullmatch(_NUMBER), "is not a plain number")
    numbers = cells.str.replace(",", ".").to_numpy(float)
    reject_cells(cells, numbers < 0, "is out of range: a time cannot be negative")
    is_truncated = cells.str.fullmatch(r"\d(?:[.,]\d{0,8})?[eE]\+?\d+") & (numbers > 1e9)
    if is_truncated.all():
        reject_cells(cells, is_truncated, "has lost its last digits. Save the times in full")
    comma, point = (cells.str.contains(mark, regex=False).to_numpy(bool) for mark in ",.")
    marked, is_ambiguous = comma | point, comma.any() and point.any()
    if marked.any() and cells[marked].str.fullmatch(_THOUSANDS).all():
        # As in 250, 999, 1.200: points group digits, unless only decimals put the rows in order.
        rises, rises_if_grouped = (
            (np.diff(values) >= 0).all()
            for values in (numbers, np.where(marked, 1000, 1) * numbers)
        )
        may_group = not marked.all() and numbers.max() < 1000 and (rises_if_grouped or not rises)
        is_ambiguous = separator == ";" or comma.any() or may_group
    advice = "Save it with commas between cells, a decimal point and no grouping of digits"
    reason = f"could hold a decimal mark or a thousands separator. {advice}"
    reject_cells(cells, (comma if comma.any() else point) & is_ambiguous, reason)
    return numbers


def _unwrap_midnight(times: np.ndarray) -> np.ndarray:
    """Add a day to the times after midnight, if `times` of day wrap around exactly once."""
    steps = np.diff(times)
    falls = np.flatnonzero(steps < -DAY_MS * 5 / 6)
    if len(falls) != 1 or times.max() > DAY_MS:
        return times
    before, after = np.split(times, falls + 1)
    runs_forward = after.max() < before.min() and np.delete(steps, falls).sum() > 0
    return np.append(before, after + DAY_MS) if runs_forward else times
