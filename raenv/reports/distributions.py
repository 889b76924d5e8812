"""The empirical distribution of a per-UE quantity."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raenv.reports.plotting import add_legend
from raenv.reports.styles import apply_journal_style, figure, get_root_figure
from raenv.reports.ue_curves import get_ue_label, iter_curves, list_ue_columns, validate_records
from raenv.utils.errors import UsageError, make_lookup_error

_MAX_STEPS = 2_000


def plot_cdf(
    ues: pd.DataFrame,
    column: str = "delay_ms",
    ax: Axes | None = None,
    *,
    tail: bool = False,
    width: str | float = "column",
) -> Figure:
    """Plot the share of UEs at or below each value, for each agent, sweep point and class.

    A UE that gave up was never served, so a curve of delays ends at the share that was admitted.

    Args:
        ues: what `records` returned, or some of its rows.
        column: the one to draw, such as "delay_ms", "attempts" or "energy".
        ax: where to draw; by default in a new figure.
        tail: draw the share above each value instead, on a logarithmic axis.
        width: of a new figure: a journal's "column" or "page", or inches.
    """
    validate_records("ues", ues)
    numeric_columns = list_ue_columns(ues)
    if column not in numeric_columns:
        raise make_lookup_error("column", column, numeric_columns)
    if ues[column].isna().all():
        raise UsageError(f"column={column!r} is NaN for all {len(ues)} UEs; expected a value.")
    with apply_journal_style():
        is_new_figure, ax = ax is None, ax or figure(width).add_subplot()
        for curve, style in iter_curves(ues):
            samples = curve[column][curve["admitted"]] if column == "delay_ms" else curve[column]
            x_values, shares = _compute_cdf_steps(samples.dropna().to_numpy(), len(curve))
            ax.step(x_values, 1 - shares if tail else shares, where="post", **style)
        ax.set_xlabel(get_ue_label(column))
        ax.set_ylabel(f"Share of UEs {'above' if tail else 'at or below'} it")
        if tail:
            ax.set_yscale("log", nonpositive="mask")
        else:
            ax.set_ylim(0, 1.02)
        ax.grid(alpha=0.3)
        add_legend(ax, is_new_figure)
    return get_root_figure(ax)


def _compute_cdf_steps(values: np.ndarray, ue_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the CDF's x and y values, thinned to `_MAX_STEPS` points, densest in the tail."""
    x_values, counts = np.unique(values, return_counts=True)
    shares = counts.cumsum() / ue_count
    if len(x_values) > _MAX_STEPS:
        uniform_indices = np.searchsorted(shares, np.linspace(0, shares[-1], _MAX_STEPS // 2))
        tail_indices = len(x_values) - np.geomspace(1, len(x_values), _MAX_STEPS // 2).astype(int)
        indices = np.union1d(uniform_indices, tail_indices)
        x_values, shares = x_values[indices], shares[indices]
    return np.r_[x_values[:1], x_values], np.r_[0 * shares[:1], shares]
