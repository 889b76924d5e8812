"""LaTeX tables of comparisons."""

import math
import re
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from raenv.reports.footnotes import collect_footnotes
from raenv.reports.tables import (
    escape_outside_formulas,
    find_column_metric,
    find_key_columns,
    format_cell,
    format_estimate,
    format_metric_column,
    get_column_label,
    get_display_name,
    select_metrics,
)
from raenv.utils.errors import make_lookup_error

_NOTE_WIDTH, _MIN_FIXED_POINT = 60, 1e-3
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    # After a row's end, these would be read as its options.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def _format_text(value: object) -> str:
    return escape_outside_formulas(format_cell(value), _escape_latex)


def _format_superscript(symbols: str) -> str:
    symbols = re.sub(r"[a-z]+", r"\\mathrm{\g<0>}", symbols)
    symbols = symbols.replace("†", r"\dagger").replace("‡", r"\ddagger").replace("§", r"\S")
    symbols = symbols.replace("¶", r"\P")
    return f"$^{{{symbols}}}$" if symbols else ""


def _format_numbers(table: pd.DataFrame, metric: str) -> list[str]:
    """Format `metric` in math mode, with a power of ten for very small or large values."""
    cells = format_metric_column(table, metric, r" \pm ")
    half_widths = table.get(f"{metric}_ci", table[metric] * math.nan)
    for index, (cell, value, half_width) in enumerate(
        zip(cells, table[metric], half_widths, strict=True)
    ):
        is_bound = cell.startswith("<")
        value = float(cell.removeprefix("<")) if is_bound else value
        if 0 < abs(value) < _MIN_FIXED_POINT or "e+" in cell:
            power = math.floor(math.log10(abs(value)))
            scaled = format_estimate(
                value / 10**power, math.nan if is_bound else half_width / 10**power, r" \pm "
            )
            scaled = f"({scaled})" if "pm" in scaled else "< " * is_bound + scaled
            cells[index] = rf"{scaled} \times 10^{{{power}}}"
    return cells


def _find_best_rows(table: pd.DataFrame, metric: str, sweep_keys: list[str]) -> pd.Series:
    """Return a mask of the best feasible rows at each sweep point; all false where all tie."""
    match = find_column_metric(metric.removesuffix("_diff"))
    sign = {"higher": 1, "lower": -1}.get(match[0].better if match else "", math.nan)
    values = sign * table[metric]
    feasible_values = values.mask(table["feasible"].eq(False)) if "feasible" in table else values
    keys = [table[key] for key in sweep_keys] or np.zeros(len(table))
    return (feasible_values == feasible_values.groupby(keys, dropna=False).transform("max")) & (
        values.groupby(keys, dropna=False).transform("nunique") > 1
    )


def _format_metric_cells(
    table: pd.DataFrame, metric: str, sweep_keys: list[str], bold: bool
) -> list[str]:
    cells = _format_numbers(table, metric)
    for index, is_best in enumerate(_find_best_rows(table, metric, sweep_keys)):
        cell = cells[index]
        text = rf"{{\boldmath${cell}$}}" if bold and is_best and "<" not in cell else f"${cell}$"
        cells[index] = "--" if cell == "n/a" else text
    return cells


def _build_long_layout(
    table: pd.DataFrame, formatted: pd.DataFrame, symbols: list[str]
) -> tuple[list[str], pd.DataFrame]:
    """Return the header lines and the cells, with a row for each agent and sweep point."""
    keys = _format_key_cells(table, find_key_columns(table))
    if len(keys.columns):
        keys.iloc[:, 0] += list(map(_format_superscript, symbols))
    cells = pd.concat([keys, formatted], axis=1)
    return [" & ".join(_format_text(get_column_label(column)) for column in cells)], cells


def _build_wide_layout(
    table: pd.DataFrame, formatted: pd.DataFrame, symbols: list[str], column_key: str
) -> tuple[list[str], pd.DataFrame]:
    """Return the header lines and the cells, with a column per metric and `column_key` value."""
    keys = _format_key_cells(table, find_key_columns(table))
    row_keys, values = [key for key in keys if key != column_key], keys[column_key].unique()
    marked = formatted.apply(lambda column: column + list(map(_format_superscript, symbols)))
    rows = pd.MultiIndex.from_frame(keys[row_keys].drop_duplicates())
    index = pd.MultiIndex.from_frame(keys[[*row_keys, column_key]])
    cells = marked.set_index(index).unstack(column_key)
    rows = rows if len(row_keys) > 1 else rows.get_level_values(0)
    cells = cells.reindex(rows, columns=pd.MultiIndex.from_product([formatted.columns, values]))
    groups = (
        rf"\multicolumn{{{len(values)}}}{{c}}{{{_format_text(get_column_label(name))}}}"
        for name in formatted
    )
    setting = (
        rf"\multicolumn{{{len(row_keys)}}}{{l}}{{{_format_text(get_column_label(column_key))}}}"
    )
    header = [
        " & ".join([*[""] * len(row_keys), *groups]),
        " & ".join([setting, *list(values) * formatted.shape[1]]),
    ]
    return header, cells.fillna("--").reset_index()


def _format_key_cells(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    cells = {
        key: table[key].map(get_display_name) if key == "agent" else table[key] for key in keys
    }
    return pd.DataFrame({key: column.map(_format_text) for key, column in cells.items()})


def to_latex(
    table: pd.DataFrame,
    metrics: str | Sequence[str] | None = None,
    *,
    wide: bool | str = False,
    bold: bool = True,
) -> str:
    """Format `table` as a `tabular` with units and 95% intervals. It needs no package.

    Schemes get their printed names, and a formula in a name, such as `$P^*$`, is set as maths.

    Args:
        table: what `compare` returned. Its flags and notes become footnotes.
        metrics: the columns to show; by default the headline ones.
        wide: lay the first swept setting, or the one that is named, out across the columns.
        bold: set the best value at each sweep point in bold, however small its lead. A bound
            and a row that is not feasible are never bold.
    """
    table = table.reset_index(drop=True)
    sweep_keys = [key for key in find_key_columns(table) if key != "agent"]
    metric_names, footnotes = select_metrics(table, metrics), collect_footnotes(table)
    formatted = pd.DataFrame(
        {name: _format_metric_cells(table, name, sweep_keys, bold) for name in metric_names}
    )
    if isinstance(wide, str) and wide not in sweep_keys:
        raise make_lookup_error("swept setting", wide, sweep_keys or ["(nothing was swept)"])
    if wide and sweep_keys:
        header, cells = _build_wide_layout(
            table, formatted, footnotes.symbols, wide if isinstance(wide, str) else sweep_keys[0]
        )
    else:
        header, cells = _build_long_layout(table, formatted, footnotes.symbols)
    column_count, key_count = (
        cells.shape[1],
        len(find_key_columns(table)) - bool(wide and sweep_keys),
    )
    header = [line + r" \\" for line in header]
    body = [" & ".join(row) + r" \\" for row in cells.to_numpy()]
    opening = rf"\begin{{tabular}}{{{'l' * key_count}{'r' * (column_count - key_count)}}}"
    notes = []
    for symbol, text in footnotes.legend.items():
        first, *rest = map(_escape_latex, textwrap.wrap(text, _NOTE_WIDTH))
        for line in (_format_superscript(symbol) + first, *rest):
            notes.append(rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {line}}} \\")
    rule = r"\hline"
    return "\n".join([opening, rule, *header, rule, *body, rule, *notes, r"\end{tabular}", ""])
