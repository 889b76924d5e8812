"""Plots of comparisons."""

import re
import textwrap
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from raenv.evaluation.statistics import estimate_mean
from raenv.reports.footnotes import FOOTNOTE_COLUMNS, Footnotes, collect_footnotes
from raenv.reports.styles import (
    DASHES,
    FALLBACK_COLOURS,
    apply_journal_style,
    assign_styles,
    colours,
    escape_mathtext,
    figure,
    get_root_figure,
)
from raenv.reports.tables import (
    find_column_metric,
    find_key_columns,
    format_cell,
    get_column_label,
    get_display_name,
    select_metrics,
)
from raenv.utils.errors import make_lookup_error

# Values that span this factor get a logarithmic axis.
_LOG_AXIS_RATIO = 20
_MAX_MARKERS = 6
# Collapsed points are left beyond the axis if the others would fill less of it than this.
_MIN_AXIS_FRACTION = 1 / 3


def plot(
    table: pd.DataFrame,
    metric: str,
    x: str | None = None,
    ax: Axes | None = None,
    *,
    width: str | float = "column",
    log: bool | None = None,
) -> Figure:
    """Plot `metric` against a swept setting or another metric, or as bars, with 95% intervals.

    Schemes get their printed names, and a formula in a name, such as `$P^*$`, is set as maths.

    Args:
        table: what `compare` returned, or rows by `seed` or `training`, which are pooled.
        metric: the column to draw. An upper bound is drawn as a triangle that points down.
        x: a swept setting, by default the first, or a column that you derived from one. The other
            swept settings get a line style each. If it is a metric, each agent's curve follows the
            first swept setting, or the limits of `find_pareto_front`, with error bars on both axes.
        ax: where to draw; by default in a new figure.
        width: of a new figure: a journal's "column" or "page", or inches.
        log: whether the metric's axis is logarithmic; by default if the curves span a wide range.
    """
    select_metrics(table, metric)
    keys = [key for key in find_key_columns(table) if key not in ("agent", "training", "seed")]
    is_x_metric = x != metric and (f"{x}_ci" in table or f"{x}_weight" in table)
    if x is not None and is_x_metric:
        if f"{x}_ci" not in table:
            pooled_x = _pool_rows(table, x, keys)[[x, f"{x}_ci"]]
            table = _pool_rows(table, metric, keys).join(pooled_x)
    elif x is not None and x not in keys:
        if x not in table or x in ("agent", "training", "seed", metric):
            raise make_lookup_error("swept setting", x, keys or ["(nothing was swept)"])
        # A derived column replaces the settings that it determines.
        keys = [x, *(key for key in keys if table.groupby(x)[key].nunique().max() > 1)]
    if f"{metric}_ci" not in table:
        table = _pool_rows(table, metric, keys)
    with apply_journal_style():
        is_new_figure, ax = ax is None, ax or figure(width).add_subplot()
        has_curves = bool(keys) or is_x_metric
        if x is not None and is_x_metric:
            _draw_trade_offs(ax, table, metric, x, keys, log)
            add_legend(ax, is_new_figure)
        elif keys:
            x = x or keys[0]
            controls_axis = not ax.lines and len(ax.get_shared_y_axes().get_siblings(ax)) == 1
            limits = _find_zoom_limits(table, metric) if log is None and controls_axis else None
            variant_keys = [key for key in keys if key != x]
            draw_curves(ax, table, metric, x, variant_keys, False if limits else log)
            if limits:
                _zoom_axis(ax, *limits)
            add_legend(ax, is_new_figure or len(keys) > 1)
        else:
            _draw_bars(ax, table, metric, bool(log))
        footnote_line_count = add_footnotes(ax, table, metric, curves=has_curves)
        ax.set_axisbelow(True)
        ax.grid(alpha=0.3)
        root_figure = get_root_figure(ax)
        if is_new_figure:
            height = root_figure.get_figheight() if has_curves else 0.6 + 0.22 * max(len(table), 3)
            root_figure.set_figheight(height + 0.12 * footnote_line_count)
    return root_figure


def _find_zoom_limits(table: pd.DataFrame, metric: str) -> tuple[float, float] | None:
    """Return axis limits that exclude collapsed points, if those would flatten the other curves."""
    stable = table[table["collapsed"].ne(True)] if "collapsed" in table else table
    if len(stable) == len(table) or stable["agent"].nunique() < 2:
        return None
    low, high = _compute_interval(stable, metric)
    bottom, top = low.min(), high.max()
    span = top - bottom
    is_flattened = 0 < span < _MIN_AXIS_FRACTION * (table[metric].max() - table[metric].min())
    if not is_flattened or top > _LOG_AXIS_RATIO * bottom > 0:
        return None
    return bottom - 0.15 * span, top + 0.15 * span


def _zoom_axis(ax: Axes, bottom: float, top: float) -> None:
    """Limit the metric's axis, and print each value beyond it at the edge."""
    ax.set_ylim(bottom, top)
    label_counts = Counter[tuple[float, bool]]()
    for line in ax.lines:
        for x, value in np.asarray(line.get_xydata()):
            if (is_above := value > top) or value < bottom:
                offset = 7 + 8 * label_counts[x, is_above]
                label_counts[x, is_above] += 1
                ax.annotate(
                    f"{'↑' if is_above else '↓'}{float(f'{value:.3g}'):g}§",
                    (x, top if is_above else bottom),
                    (0, -offset if is_above else offset),
                    textcoords="offset points",
                    ha="right" if x > np.mean(ax.get_xlim()) else "left",
                    va="center",
                    color=line.get_color(),
                    fontsize=7,
                )


def add_legend(ax: Any, can_resize: bool) -> None:
    """Add a legend above the axes if the figure can be resized, and otherwise inside them."""
    (handles, labels), root_figure = ax.get_legend_handles_labels(), ax.get_figure(root=True)
    if not root_figure.get_layout_engine() or (len(labels) <= 4 and not can_resize):
        ax.legend(handlelength=3)
        return
    width_inches = root_figure.get_figwidth() / ax.get_gridspec().ncols - 0.4
    labels = [_wrap_legend_label(text, int((width_inches - 0.5) / 0.048)) for text in labels]
    column_count = count_legend_columns(labels, width_inches)
    style = {"loc": "lower center", "bbox_to_anchor": (0.46, 1), "frameon": False}
    ax.legend(
        handles, labels, ncols=column_count, handlelength=3, columnspacing=1, borderpad=0, **style
    )
    line_count = -(-sum(text.count("\n") + 1 for text in labels) // column_count)
    root_figure.set_figheight(
        max(root_figure.get_figheight(), (2.6 + 0.16 * line_count) * ax.get_gridspec().nrows)
    )


def _wrap_legend_label(text: str, max_length: int) -> str:
    """Wrap `text` at commas outside formulas, to lines of about `max_length` characters."""
    wrapped, *details = re.split(r", (?=[^$]*(?:\$[^$]*\$[^$]*)*$)", text)
    for detail in details:
        fits = len(wrapped.rpartition("\n")[2]) + len(detail) + 2 <= max_length
        wrapped += f", {detail}" if fits else f",\n{detail}"
    return wrapped


def count_legend_columns(labels: list[str], inches: float) -> int:
    """Return how many of `labels` fit side by side in a width of `inches`."""
    return max(1, min(len(labels), int(inches / (0.45 + 0.046 * max(map(len, labels))))))


def _pool_rows(table: pd.DataFrame, metric: str, keys: list[str]) -> pd.DataFrame:
    """Pool per-seed or per-training rows into a mean and an interval for each point."""
    pooled_rows = []
    for labels, rows in table.groupby(["agent", *keys], sort=False, dropna=False):
        rows = rows.assign(weight=rows.get(f"{metric}_weight", 1))
        if {"training", "seed"} <= set(rows):
            rows = rows.pivot(index="training", columns="seed")
        estimate = estimate_mean(rows[metric], rows["weight"].fillna(0))
        point = dict(zip(["agent", *keys], labels, strict=True))
        point |= {metric: estimate.value, f"{metric}_ci": estimate.half_width}
        note_columns = [name for name in FOOTNOTE_COLUMNS if name in table]
        # False sorts first, so one unsteady seed flags the point.
        pooled_rows.append(
            point | {name: min(rows[name].fillna("").to_numpy().flat) for name in note_columns}
        )
    return pd.DataFrame(pooled_rows)


def _compute_interval(table: pd.DataFrame, metric: str) -> tuple[pd.Series, pd.Series]:
    """Return the interval's lower and upper ends, clipped at 0 for a non-negative metric."""
    half_width = table[f"{metric}_ci"].fillna(0)
    low, high = table[metric] - half_width, table[metric] + half_width
    is_signed = metric == "reward" or metric.endswith("_diff") or (table[metric] < 0).any()
    return low if is_signed else low.clip(lower=0), high


def _draw_bars(ax: Axes, table: pd.DataFrame, metric: str, log: bool) -> None:
    names = list(
        map(
            escape_mathtext,
            collect_footnotes(table).annotate_names(map(get_display_name, table["agent"])),
        )
    )
    low, high = _compute_interval(table, metric)
    errors = np.abs([table[metric] - low, high - table[metric]])
    positions, fills = np.arange(len(table)), list(colours(table["agent"]).values())
    style: Any = {
        "edgecolor": "black",
        "linewidth": 0.5,
        "error_kw": {"linewidth": 0.8, "capsize": 2},
    }
    ax.barh(
        positions,
        table[metric],
        xerr=errors,
        color=[(fill, 0.6) for fill in fills],
        log=log,
        **style,
    )
    ax.set_yticks(positions, names)
    if f"{metric}_upper" in table:
        ax.plot(table[f"{metric}_upper"], positions, "<", color="black", markerfacecolor="white")
    ax.invert_yaxis()
    ax.set_xlabel(get_column_label(metric))


def _collect_point_footnotes(table: pd.DataFrame) -> Footnotes:
    """Return the footnotes of `table`, with a caption for each that applies to most points."""
    footnotes = collect_footnotes(table)
    by_row = [text.split(",") for text in footnotes.symbols]
    legend, captioned = {}, set()
    for symbol, text in footnotes.legend.items():
        mask = pd.Series([symbol in marks for marks in by_row], index=table["agent"])
        shares = mask.groupby(level=0, sort=False).mean()
        # A symbol that applies to entire curves goes into the legend instead.
        if not symbol or mask.mean() <= 0.5 or set(shares) == {0, 1}:
            legend[symbol] = text
            continue
        points = "All points" if mask.all() else f"{mask.sum()} of {len(mask)} points"
        if unmarked := ", ".join(map(get_display_name, shares.index[shares == 0])):
            points += f" (none of {unmarked})"
        legend[f"{points}: {text}"] = ""
        captioned.add(symbol)
    return Footnotes([",".join(s for s in marks if s not in captioned) for marks in by_row], legend)


def add_footnotes(ax: Axes, table: pd.DataFrame, metric: str, curves: bool = True) -> int:
    """Write the footnote legend below the axes, and return its line count."""
    lines = (
        _collect_point_footnotes(table) if curves else collect_footnotes(table)
    ).format_legend()
    if f"{metric}_upper" in table and table[f"{metric}_upper"].notna().any():
        lines.append("Open triangles are 95% upper bounds.")
    root_figure = get_root_figure(ax)
    max_length = int(23 * (root_figure.get_figwidth() / len(root_figure.axes) - 0.6))
    lines = [segment for line in lines for segment in textwrap.wrap(line, max(max_length, 30))]
    if lines:
        style: Any = {"xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
        ax.annotate(
            "\n".join(map(escape_mathtext, lines)), (0, 0), (0, -4), va="top", fontsize=7, **style
        )
    return len(lines)


def draw_curves(
    ax: Axes,
    table: pd.DataFrame,
    metric: str,
    x: str,
    variant_keys: list[str],
    log: bool | None = None,
) -> None:
    """Draw a curve for each agent and each combination of the values of `variant_keys`.

    Markers are open, and staggered between curves, so that no curve hides another.
    """
    is_numeric = pd.api.types.is_numeric_dtype(table[x]) and table[x].dtype != bool
    agent_styles, variants = assign_styles(table["agent"]), dict[tuple[object, ...], int]()
    table = table.assign(symbols=_collect_point_footnotes(table).symbols)
    y_values = table[metric].where(table[metric] != 0, table.get(f"{metric}_upper", 0)).dropna()
    if log is None:
        log = _needs_log_axis(metric, y_values)
    curves = table.groupby(["agent", *variant_keys], sort=False, dropna=False)
    for curve_index, ((agent, *values), curve) in enumerate(curves):
        curve = curve.sort_values(x) if is_numeric else curve
        positions = curve[x] if is_numeric else curve[x].map(escape_mathtext)
        variant = variants.setdefault(tuple(values), len(variants))
        colour, marker, dash = agent_styles[agent]
        if variant_keys:
            dash = DASHES[variant % len(DASHES)]
        if variant and len(agent_styles) == 1:
            colour = FALLBACK_COLOURS[(variant - 1) % len(FALLBACK_COLOURS)]
            marker = "o^Dx*Ph"[(variant - 1) % 7]
        # Symbols common to all points go into the legend; the others annotate their points.
        symbols = [set(text.split(",")) - {""} for text in curve["symbols"]]
        shared = set.intersection(*symbols)
        details = [
            format_swept_value(key, value) for key, value in zip(variant_keys, values, strict=True)
        ]
        name = ", ".join([get_display_name(agent), *details]) + (
            f" [{','.join(sorted(shared))}]" if shared else ""
        )
        marker_stride = -(-len(curve) // _MAX_MARKERS) if len(curve) > 2 * _MAX_MARKERS else 1
        ax.plot(
            positions,
            curve[metric],
            color=colour,
            linestyle=dash,
            marker=marker,
            markerfacecolor="none",
            markersize=6.5 if marker in "x+13*" else 4.5,  # visible inside open markers
            markeredgewidth=0.8,
            markevery=(curve_index % marker_stride, marker_stride),
            linewidth=0.9 if dash == "-" else 1.2,
            zorder=2 if dash == "-" else 2.1,
            label=escape_mathtext(name),
        )
        low, high = _compute_interval(curve, metric)
        mask = (low > 0).to_numpy() if log else None
        ax.fill_between(positions, low, high, where=mask, color=colour, alpha=0.18, linewidth=0)
        if (bounds := curve.get(f"{metric}_upper")) is not None:
            ax.scatter(positions, bounds, 25, marker="v", facecolor="white", edgecolor=colour)
        for position, value, marks in zip(positions, curve[metric], symbols, strict=True):
            if text := ",".join(sorted(marks - shared)):
                style: Any = {"textcoords": "offset points", "color": colour, "fontsize": 7}
                ax.annotate(text, (position, value), (2, 3), **style)
    ax.set(xlabel=get_column_label(x), ylabel=get_column_label(metric))
    if log:
        _set_log_scale(ax, y_values[y_values > 0])


def _draw_trade_offs(
    ax: Axes, table: pd.DataFrame, metric: str, x: str, keys: list[str], log: bool | None
) -> None:
    """Draw `metric` against the metric `x`, with a curve along the first of `keys`, if any."""
    agent_styles, variants = assign_styles(table["agent"]), dict[tuple[object, ...], int]()
    table = table.assign(symbols=_collect_point_footnotes(table).symbols)
    for (agent, *values), curve in table.groupby(["agent", *keys[1:]], sort=False, dropna=False):
        if keys and pd.api.types.is_numeric_dtype(curve[keys[0]]):
            curve = curve.sort_values(keys[0])
        colour, marker, dash = agent_styles[agent]
        if values:
            dash = DASHES[variants.setdefault(tuple(values), len(variants)) % len(DASHES)]
        x_errors, y_errors = (
            np.abs(np.array(_compute_interval(curve, name)) - curve[name].to_numpy())
            for name in (x, metric)
        )
        ax.errorbar(curve[x], curve[metric], y_errors, x_errors, "none", ecolor=colour, lw=0.7)
        details = map(format_swept_value, keys[1:], values, strict=True)
        style: Any = {"markerfacecolor": "none", "markersize": 5, "markeredgewidth": 0.8}
        ax.plot(
            curve[x],
            curve[metric],
            color=colour,
            linestyle=dash if len(curve) > 1 else "none",
            linewidth=1,
            marker=marker,
            label=escape_mathtext(", ".join([get_display_name(agent), *details])),
            **style,
        )
        for position, value, symbols in curve[[x, metric, "symbols"]].itertuples(index=False):
            if symbols:
                style = {"textcoords": "offset points", "color": colour, "fontsize": 7}
                ax.annotate(symbols, (position, value), (3, 3), **style)
    ax.set(xlabel=get_column_label(x), ylabel=get_column_label(metric))
    if log is None and (y_limits := _find_zoom_limits(table, metric)):
        _zoom_both_axes(ax, _find_zoom_limits(table, x) or ax.get_xlim(), y_limits)
    elif _needs_log_axis(metric, table[metric]) if log is None else log:
        _set_log_scale(ax, table[metric][table[metric] > 0])


def _zoom_both_axes(ax: Axes, x_limits: tuple[float, float], y_limits: tuple[float, float]) -> None:
    """Limit the axes, and print each point beyond them at the edge, with an arrow towards it."""
    ax.set(xlim=x_limits, ylim=y_limits)
    origin, size = np.array([x_limits[0], y_limits[0]]), np.ptp([x_limits, y_limits], axis=1)
    label_counts = Counter[tuple[int, int]]()
    for line in ax.lines:
        for point in np.asarray(line.get_xydata()):
            fractions = (point - origin) / size
            column, row = (fractions > 1).astype(int) - (fractions < 0)
            if column or row:
                is_high, text = fractions > 0.5, ", ".join(f"{float(f'{v:.3g}'):g}" for v in point)
                offset = 7 + 9 * label_counts[column, row]
                label_counts[column, row] += 1
                ax.annotate(
                    f"{('↙↓↘', '← →', '↖↑↗')[row + 1][column + 1]} {line.get_label()} ({text})§",
                    tuple(fractions.clip(0, 1)),
                    tuple(np.where(is_high, -1, 1) * (3, offset)),
                    "axes fraction",
                    "offset points",
                    ha="right" if is_high[0] else "left",
                    va="center",
                    color=line.get_color(),
                    fontsize=7,
                )


def _needs_log_axis(metric: str, values: pd.Series) -> bool:
    # Where higher is better, it is the top of the range that must be readable.
    match = find_column_metric(metric)
    is_higher_better = match and match[0].better == "higher"
    return values.max() > _LOG_AXIS_RATIO * values.min() > 0 and not is_higher_better


def format_swept_value(key: str, value: object) -> str:
    """Format a swept setting for a legend, such as "SNR -13 dB"."""
    name, _, unit = get_column_label(key).removesuffix(")").partition(" (")
    keeps_capital = name[1:2].isupper() or "$" in name or name.startswith("Doppler")
    name = name if keeps_capital else name[:1].lower() + name[1:]
    if isinstance(value, bool | np.bool_):
        return name if value else f"no {name}"
    return f"{name} {format_cell(value).replace('-', '−' if unit else '-')} {unit}".strip()


def _set_log_scale(ax: Axes, y_values: pd.Series) -> None:
    ax.set_yscale("log", nonpositive="mask")
    if len(y_values):
        ax.set_ylim(bottom=max(ax.get_ylim()[0], y_values.min() / 3))
    if 0 < y_values.max() < 300 * y_values.min() and y_values.min() > 0.005:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="y", which="minor", labelleft=False)
