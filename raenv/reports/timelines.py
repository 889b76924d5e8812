"""A per-UE quantity against the arrival time, with the coverage gaps shaded."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raenv.evaluation.comparison import COVERAGE
from raenv.reports.plotting import add_legend
from raenv.reports.styles import apply_journal_style, figure, get_root_figure
from raenv.reports.ue_curves import get_ue_label, iter_curves, list_ue_columns, validate_records
from raenv.utils.errors import UsageError, make_lookup_error, validate_integer

_MS_PER_UNIT = {"ms": 1, "s": 1_000, "min": 60_000, "h": 3_600_000}


def plot_timeline(
    records: pd.DataFrame,
    metric: str = "delay_ms",
    ax: Axes | None = None,
    *,
    bins: int = 200,
    width: str | float = "page",
) -> Figure:
    """Plot the mean of `metric` against the arrival time, for each agent, sweep point and class.

    Coverage gaps are shaded. Seeds that meet the same passes are pooled. If each has its own
    `start_time`, only the first is drawn, and the axis names it.

    Args:
        records: what `raenv.records` returned, or some of its rows.
        metric: "failure_rate", or a column such as "delay_ms" or "energy_mj". As in `compare`, the
            mean includes the UEs that gave up.
        ax: where to draw; by default in a new figure.
        bins: the number of equal intervals of time. A curve has no point in one without a UE.
        width: of a new figure: a journal's "column" or "page", or inches.
    """
    validate_records("records", records)
    bin_count = validate_integer("bins", bins, 1, 100_000)
    metrics = ["failure_rate", *list_ue_columns(records)]
    if metric not in metrics:
        raise make_lookup_error("metric", metric, metrics)
    ues, gaps_ms, seed_note = _select_aligned_seeds(records)
    ues = ues.assign(failure_rate=~ues["admitted"]) if metric == "failure_rate" else ues
    if ues[metric].isna().all():
        raise UsageError(f"metric={metric!r} is NaN for all {len(ues)} UEs; expected a value.")
    edges_ms = _compute_bin_edges(ues["arrival_ms"].to_numpy(), bin_count)
    time_unit = _choose_unit(edges_ms[-1])
    edges, label, value_scale = edges_ms / _MS_PER_UNIT[time_unit], get_ue_label(metric), 1
    if label.endswith("(ms)"):
        value_unit = _choose_unit(ues[metric].max() / 10)
        label, value_scale = label.replace("(ms)", f"({value_unit})"), _MS_PER_UNIT[value_unit]
    with apply_journal_style():
        is_new_figure, ax = ax is None, ax or figure(width).add_subplot()
        for curve, style in iter_curves(ues):
            bin_indices = edges_ms.searchsorted(curve["arrival_ms"], "right") - 1
            means = curve[metric].groupby(bin_indices).mean().reindex(range(len(edges) - 1))
            ax.stairs(means.to_numpy(float) / value_scale, edges, baseline=None, **style)
        for index, gap in enumerate(np.reshape(gaps_ms, (-1, 2)) / _MS_PER_UNIT[time_unit]):
            legend_label = None if index else "No coverage"
            ax.axvspan(*gap, color="0.88", linewidth=0, zorder=0, label=legend_label)
        ax.set_xlim(edges[0], edges[-1])
        ax.set_xlabel(f"Arrival time ({time_unit}){seed_note}")
        ax.set_ylabel(label)
        ax.grid(alpha=0.3, axis="y")
        add_legend(ax, is_new_figure)
    return get_root_figure(ax)


def _select_aligned_seeds(records: pd.DataFrame) -> tuple[pd.DataFrame, Any, str]:
    """Return the rows that have the same passes, their gaps, and a note if those are not all."""
    if "coverage_wait_ms" not in records:
        return records, (), ""
    episodes = records.attrs.get(COVERAGE, [])
    for name in records.columns.intersection(list(episodes[0]) if episodes else []):
        values = records[name].drop_duplicates()
        episodes = [episode for episode in episodes if values.isin([episode.get(name)]).any()]
    if not episodes:
        warnings.warn(
            f"No gap is shaded, since records.attrs[{COVERAGE!r}] does not describe these rows. A "
            "CSV file and pd.concat lose it; pass the frame that raenv.records returned.",
            stacklevel=3,
        )
        return records, (), ""
    seed, seed_note = episodes[0]["seed"], ""
    if not _have_same_passes(episodes):
        episodes = [episode for episode in episodes if episode["seed"] == seed]
        records, seed_note = records[records["seed"] == seed], f", seed {seed}"
    if not _have_same_passes(episodes):
        raise UsageError(
            f"The agents or sweep points of records have different passes on seed {seed}; expected "
            "one timeline. Select the rows of one of them, or give them the same orbit settings."
        )
    return records, episodes[0]["gaps_ms"], seed_note


def _have_same_passes(episodes: list[dict[str, Any]]) -> bool:
    first = episodes[0]
    return all(each[key] == first[key] for each in episodes for key in ("start_utc", "gaps_ms"))


def _compute_bin_edges(times_ms: np.ndarray, bin_count: int) -> np.ndarray:
    """Return at most `bin_count` bins, each a multiple of the least spacing of `times_ms` wide."""
    distinct_ms = np.unique(times_ms)
    spacing_ms = np.diff(distinct_ms).min() if len(distinct_ms) > 1 else 1.0
    step_count = round(np.ptp(distinct_ms) / spacing_ms) + 1
    steps_per_bin = -(-step_count // bin_count)
    steps = np.arange(0, step_count + steps_per_bin, steps_per_bin)
    return distinct_ms[0] + (steps - 0.5) * spacing_ms


def _choose_unit(time_ms: float) -> str:
    """Return the largest unit of which `time_ms` is at least 3."""
    return next(
        (unit for unit in reversed(_MS_PER_UNIT) if time_ms >= 3 * _MS_PER_UNIT[unit]), "ms"
    )
