"""Conversion of the `orbits` setting to `Orbits`."""

import functools
import os
import reprlib
import statistics
import warnings
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from raenv.orbits.elements import MAX_AGE_DAYS, SGP4_ORIGIN, ElementSet, Orbits, propagate
from raenv.orbits.formats import parse_entries
from raenv.orbits.walker import PRESETS, Walker
from raenv.utils.errors import UsageError, make_lookup_error
from raenv.utils.times import DAY_S, parse_time

type OrbitsSource = str | os.PathLike[str] | Walker | Mapping[str, Any] | Orbits

_create_shell = functools.lru_cache(maxsize=16)(Orbits.from_walker)


def load_orbits(value: OrbitsSource) -> Orbits:
    """Return the orbits of a preset, a file, a `Walker`, its arguments, or `Orbits.to_dict`."""
    match value:
        case Orbits():
            return value
        case Walker():
            return _create_shell(value, repr(value))
        case {"element_sets": rows, "epoch": epoch, "source": source}:
            return Orbits(tuple(map(ElementSet._make, rows)), parse_time(epoch, "epoch"), source)
        case Mapping():
            return load_orbits(Walker.from_dict(value))
        case str() if value in PRESETS:
            return _create_shell(PRESETS[value], value)
        case str() | os.PathLike():
            return _load_file(os.fspath(value))
    raise UsageError(
        f"orbits={reprlib.repr(value)} must be a path, a raenv.Walker, a dict of its arguments, "
        f"or one of {', '.join(PRESETS)}."
    )


def describe_omission(names: Sequence[str], reason: str) -> str:
    """Return the sentence that counts the objects that are left out for `reason`."""
    listed = ", ".join(names[:3]) + (", ..." if len(names) > 3 else "")
    return f"Left out {len(names):,} object{'s' * (len(names) != 1)} {reason}: {listed}."


def _load_file(path: str) -> Orbits:
    file = Path(path).expanduser()
    if not file.is_file():
        raise UsageError(
            f"orbits={path!r} is neither a file nor a preset. "
            f"{make_lookup_error('preset', path, PRESETS)}"
        )
    try:
        orbits, omissions = _parse_file(file.read_text(encoding="utf-8-sig"), path)
    except UnicodeDecodeError:
        raise UsageError(f"Orbits {path}: it is not text in UTF-8.") from None
    except (UsageError, OSError) as error:
        raise UsageError(f"Orbits {path}: {error}") from None
    if omissions:
        warnings.warn(f"Orbits {path}: {omissions}", stacklevel=1)
    return orbits


@functools.lru_cache(maxsize=8)
def _parse_file(text: str, path: str) -> tuple[Orbits, str]:
    """Return the usable objects in `text`, and a description of the others."""
    latest: dict[tuple[str, str], ElementSet] = {}
    duplicates = []
    for catalogue_number, element_set in parse_entries(text):
        key = catalogue_number, element_set.name
        if key in latest:
            duplicates.append(element_set.name)
        latest[key] = max(latest.get(key, element_set), element_set, key=lambda row: row.epoch_days)
    if not latest:
        raise UsageError("it has no element sets; expected TLE, or OMM as CSV, JSON or XML.")
    epoch_days = statistics.median_high(row.epoch_days for row in latest.values())
    epoch = SGP4_ORIGIN + timedelta(seconds=round(epoch_days * DAY_S))
    listed = Orbits(tuple(latest.values()), epoch, path)
    is_stale = np.array(
        [abs(row.epoch_days - epoch_days) > MAX_AGE_DAYS for row in latest.values()]
    )
    positions, _ = propagate(listed, np.arange(len(listed)), np.linspace(0, DAY_S, 7))
    has_failed = np.isnan(positions).any(axis=(1, 2)) & ~is_stale
    names = np.array(listed.names)
    omitted = {
        "that SGP4 cannot propagate": names[has_failed].tolist(),
        f"with an epoch over {MAX_AGE_DAYS} days from the median": names[is_stale].tolist(),
        "as duplicates, keeping the latest epoch": duplicates,
    }
    omissions = " ".join(describe_omission(rows, why) for why, rows in omitted.items() if rows)
    usable = tuple(listed.element_sets[index] for index in np.flatnonzero(~has_failed & ~is_stale))
    if not usable:
        raise UsageError(f"it has no usable element set. {omissions}")
    return Orbits(usable, epoch, path), omissions
