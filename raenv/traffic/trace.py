"""The two forms of a trace: a table with the roles of its columns, or an array of times."""

import json
import os
import reprlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

from raenv.utils.caching import compute_digest
from raenv.utils.errors import UsageError, make_lookup_error, validate_number
from raenv.utils.times import parse_time

if TYPE_CHECKING:
    import pandas as pd

UNITS = ("s", "ms", "us", "ns", "slot")
FRAME_PREFIX = "<data frame #"


@dataclass(frozen=True, repr=False)
class FrameSnapshot:
    """An immutable copy of a data frame as CSV text, so that one parser reads every trace."""

    text: str

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        import pandas as pd

        if frame.index.dtype.kind in "mM" or any(frame.index.names):
            names = [name or "timestamp" for name in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
        # The parser reads a time in 1900, strptime's default year, as a time without a date.
        frame = frame.apply(
            lambda cells: cells + pd.Timestamp(1900, 1, 1) if cells.dtype.kind == "m" else cells
        )
        iso_format = "%Y-%m-%dT%H:%M:%S.%f%z"
        return cls(frame.to_csv(index=False, date_format=iso_format, lineterminator="\n"))

    def __repr__(self) -> str:
        return f"{FRAME_PREFIX}{compute_digest(self.text)}>"


@dataclass(frozen=True, repr=False)
class Trace:
    """A table of arrivals, as a value for `traffic`. What you leave out follows from its header.

    Args:
        path: a CSV file in UTF-8, or a pandas data frame, which is copied.
        time: the column of arrival times.
        count: the column with the number of UEs in each row, or False if each row is one UE.
        device: the column of device identifiers, which also sets `devices` if you leave that out;
            or False to give each packet to a random device.
        time_format: `strptime` codes such as "%d/%m/%Y %H:%M:%S", for times that are not ISO.
        unit: of times that are plain numbers: "s", "ms", "us", "ns" or "slot".
        start: keep only the rows from this time on. It is ISO 8601 text or a datetime, in UTC if
            it has no zone; or a number in the column's unit, for times that are plain numbers.
        end: keep only the rows before this time, given as `start` is.
    """

    path: str | os.PathLike[str] | pd.DataFrame | FrameSnapshot
    _: KW_ONLY
    time: str | None = None
    count: str | Literal[False] | None = None
    device: str | Literal[False] | None = None
    time_format: str | None = None
    unit: str | None = None
    start: str | datetime | float | None = None
    end: str | datetime | float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", _convert_source(self.path))
        for name, value in self.columns.items():
            is_disabled = value is False and name in ("count", "device")
            if name in ("start", "end"):
                object.__setattr__(self, name, _convert_bound(name, value))
            elif not (isinstance(value, str) and value) and not is_disabled:
                raise UsageError(f"A trace's {name}={value!r} must be text")
        names = [name for name in (self.time, self.count, self.device) if name]
        if len(set(names)) < len(names):
            raise UsageError(f"A trace's time, count and device must be different columns: {names}")
        if self.unit not in (None, *UNITS):
            raise make_lookup_error("unit", self.unit, UNITS)
        if self.time_format and (self.unit or "%" not in self.time_format):
            raise UsageError(
                f"time_format takes codes such as '%H:%M:%S', and no unit; got "
                f"time_format={self.time_format!r} and unit={self.unit!r}"
            )

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Create a trace from the arguments in `table`, a dict or a TOML table."""
        keys = [field.name for field in fields(cls)]
        for key in table.keys() - keys:
            raise make_lookup_error("key of a trace", key, keys)
        arguments: dict[str, Any] = {"path": None, **table}
        return cls(**arguments)

    @property
    def columns(self) -> dict[str, Any]:
        """The keyword arguments that are not None."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: value for name, value in values.items() if value is not None}

    def as_toml(self) -> str:
        """Return the inline table that `--set traffic=` takes, and that reports show."""
        arguments = {"path": str(self.path)} | self.columns
        pairs = (
            f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items()
        )
        return f"{{{','.join(pairs)}}}"

    def __repr__(self) -> str:
        keywords = "".join(f", {key}={value!r}" for key, value in self.columns.items())
        return f"raenv.Trace({self.path!r}{keywords})"


def is_file_trace(value: object) -> bool:
    """Return whether `value` is a `Trace` of a file, which its description fully specifies."""
    return isinstance(value, Trace) and isinstance(value.path, str)


def _convert_source(source: Any) -> str | FrameSnapshot:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, FrameSnapshot):
        return source
    import pandas as pd

    if not isinstance(source, pd.DataFrame):
        raise UsageError(
            "A trace needs the path of its CSV file, or a data frame, not "
            f"path={reprlib.repr(source)}"
        )
    return FrameSnapshot.from_frame(source)


def _convert_bound(name: str, value: object) -> str | float:
    """Convert a trace's `start` or `end` to a float or ISO text, which JSON and TOML can hold."""
    if isinstance(value, Real):
        return validate_number(name, value, 0, 1e20)
    return parse_time(value, name).isoformat()


def convert_to_times_ms(times: tuple[Any, ...]) -> tuple[float, ...]:
    """Convert `times` to ms: numbers are unchanged, and datetimes count from the earliest."""
    if not times:
        raise ValueError("a trace needs at least one arrival")
    for position, time in enumerate(times):
        if time is None or time != time:
            raise ValueError(f"the time at position {position} is missing")
    if all(isinstance(time, datetime) for time in times):
        if len({time.tzinfo is None for time in times}) > 1:
            raise ValueError("some of the times have a time zone and some have none")
        # Within one zone, Python subtracts clock readings, which daylight saving shifts.
        times = tuple(time.astimezone(UTC) if time.tzinfo else time for time in times)
        first = min(times)
        times = tuple(time - first for time in times)
    if all(isinstance(time, timedelta) for time in times):
        times = tuple(time / timedelta(milliseconds=1) for time in times)
    for position, time in enumerate(times):
        if type(time) not in (float, int) or not 0 <= time < 1e300:
            raise ValueError(
                f"position {position} holds {reprlib.repr(time)}, but a trace is a flat list of "
                "times in ms from 0 up, or of datetimes"
            )
    return tuple(map(float, times))
