"""Splitting the data frame of `records` into the curves of a figure."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from raenv.reports.plotting import format_swept_value
from raenv.reports.styles import DASHES, assign_styles, escape_mathtext
from raenv.reports.tables import get_column_label, get_display_name, is_setting
from raenv.utils.errors import UsageError

_RECORD_COLUMNS = (
    *("agent", "training", "seed", "arrival_ms", "admitted", "delay_ms", "attempts", "energy"),
    *("energy_mj", "device", "device_id", "ue_class", "distance_m", "x_km", "y_km", "beam"),
    "index",
)
_LABELS = {"attempts": "Attempts", "energy": "Energy", "energy_mj": "Energy (mJ)"}


def validate_records(name: str, ues: object) -> None:
    """Raise unless `ues`, the argument `name`, has the columns that `records` returns."""
    if not isinstance(ues, pd.DataFrame) or not {"agent", "seed", "admitted"} <= set(ues):
        raise UsageError(
            f"{name} is a {type(ues).__name__} without the columns agent, seed and admitted; "
            "expected the data frame that raenv.records returns."
        )


def list_ue_columns(ues: pd.DataFrame) -> list[str]:
    """List the numeric columns that describe a UE, and not its curve or its episode."""
    excluded_names = (*_find_curve_keys(ues), "training", "seed")
    return [
        name
        for name in ues.select_dtypes("number")
        if isinstance(name, str) and name not in excluded_names
    ]


def get_ue_label(column: str) -> str:
    """Return the axis label of a per-UE `column`."""
    return _LABELS.get(column) or get_column_label(column)


def iter_curves(ues: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, dict[str, Any]]]:
    """Yield the rows of each agent, sweep point and class, with the keywords of its line."""
    keys = _find_curve_keys(ues)
    agent_styles, variants = assign_styles(ues["agent"].unique()), dict[tuple[object, ...], int]()
    for (agent, *values), curve in ues.groupby(["agent", *keys], sort=False, dropna=False):
        colour, _, dash = agent_styles[agent]
        variant = variants.setdefault(tuple(values), len(variants))
        details = [
            value if key == "ue_class" else format_swept_value(key, value)
            for key, value in zip(keys, values, strict=True)
        ]
        style = {
            "color": colour,
            "linestyle": DASHES[variant % len(DASHES)] if keys else dash,
            "linewidth": 1.1,
            "label": escape_mathtext(", ".join([get_display_name(agent), *details])),
        }
        yield curve, style


def _find_curve_keys(ues: pd.DataFrame) -> list[str]:
    """Return the columns other than `agent` whose values each get a curve.

    These are the swept settings, `ue_class`, and labels before `seed`, such as the keys of
    `pd.concat`. A label has few distinct values, unlike row numbers or a per-UE quantity.
    """
    keys, leading_columns = [], list(ues)[: list(ues).index("seed")]
    for name in ues:
        if not isinstance(name, str) or name in _RECORD_COLUMNS:
            continue
        if is_setting(name) and name in leading_columns:
            keys.append(name)
        elif is_setting(name) or name in leading_columns:
            keys += [name] * (ues[name].nunique() ** 2 < len(ues))
    return keys + ["ue_class"] * ("ue_class" in ues)
