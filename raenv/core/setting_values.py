"""Converting a setting's value to built-in types, to JSON, and to command-line syntax."""

import functools
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any, NoReturn

import numpy as np

from raenv.orbits.elements import Orbits
from raenv.orbits.walker import PRESETS, Walker
from raenv.traffic.trace import Trace
from raenv.utils.errors import UsageError

# No setting but a trace holds more numbers: there is one for each class at most.
_MAX_LISTED_VALUES = 16


class ReadOnlyDict(dict[str, Any]):
    """A recursively read-only dict. Unlike a `MappingProxyType`, it can be pickled."""

    def __init__(self, values: Mapping[str, Any] = {}) -> None:
        super().__init__(
            (key, ReadOnlyDict(value) if isinstance(value, Mapping) else value)
            for key, value in values.items()
        )

    def _reject_mutation(self, *_: object, **__: object) -> NoReturn:
        raise UsageError(
            "Settings are read-only. To change one from the next reset on, call "
            "change_settings, as in change_settings({'ue_classes.urgent.arrivals': 12})."
        )

    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadOnlyDict, (dict(self),)


def is_sequence(value: object) -> bool:
    """Return whether `value` is an array, a pandas Series, or a Sequence other than text."""
    if isinstance(value, Sequence):
        return not isinstance(value, str | bytes)
    return hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0


def _convert_array(value: object) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        value = value.astype(f"{value.dtype.kind}8[us]")  # nanoseconds would come out as integers
    return value.tolist() if hasattr(value, "tolist") and hasattr(value, "ndim") else value


def to_builtin(value: object) -> Any:
    """Convert `value` to built-in types: scalars, strings for paths, tuples, dicts and traces."""
    if type(value) in (float, int):  # a trace has millions
        return value
    value = _convert_array(value)
    if is_sequence(value):
        return tuple(map(to_builtin, value))
    if isinstance(value, Mapping):
        if isinstance(value.get("path"), str | os.PathLike):
            return Trace.from_table(value)
        return {key: to_builtin(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def to_tuple(value: object) -> tuple[Any, ...]:
    """Convert a sequence to a tuple, and wrap any other `value` in one."""
    items = _convert_array(value)
    return tuple(items) if is_sequence(items) else (items,)


def describe_value(value: object) -> Any:
    """Convert a setting's `value` for JSON: a callable becomes its name, and a trace a summary."""
    if isinstance(value, tuple):
        if len(value) > _MAX_LISTED_VALUES and isinstance(
            value[0], float | int | datetime | timedelta
        ):
            # The checksum distinguishes traces of equal length.
            return f"<{len(value)} values #{zlib.crc32(repr(value).encode()):08x}>"
        return [describe_value(item) for item in value]
    if isinstance(value, Mapping):
        if all(map(callable, value.values())):
            return list(value)
        return {str(key): describe_value(item) for key, item in value.items()}
    if isinstance(value, Trace):
        return value.as_toml()
    if isinstance(value, Orbits):
        return (
            asdict(value.walker) if value.walker and value.source not in PRESETS else value.source
        )
    if isinstance(value, Walker):
        return asdict(value)
    if isinstance(value, datetime | timedelta):
        return str(value)
    if isinstance(value, functools.partial):
        return describe_value(value.func)
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value


def format_value(value: object) -> str:
    """Format a setting's `value` in command-line syntax."""
    value = describe_value(to_builtin(value))
    if isinstance(value, list):
        return ",".join(map(format_value, value))
    if isinstance(value, dict):
        return f"{{{format_settings(value)}}}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_settings(settings: Mapping[str, object]) -> str:
    """Format `settings` as command-line `name=value` pairs."""
    return " ".join(f"{name}={format_value(value)}" for name, value in settings.items())
