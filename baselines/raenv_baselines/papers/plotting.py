"""Draw the papers' figures and tables in one style."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from raenv.reports import styles
from raenv.reports.plotting import add_footnotes, count_legend_columns, draw_curves


def create_panels(panel_count: int = 1) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes: column-wide for one panel, and page-wide for more."""
    figure = styles.figure("column" if panel_count == 1 else "page")
    axes = list(figure.subplots(1, panel_count, squeeze=False)[0])
    for panel in axes:
        panel.grid(alpha=0.3)
    return figure, axes


def create_curve_plotter(
    x_column: str, *metrics: str, variant: str | None = None, log: bool | None = None
) -> Callable[[pd.DataFrame], Figure]:
    """Return a function that plots each of `metrics`, with a curve per agent and `variant`."""

    def draw_figure(table: pd.DataFrame) -> Figure:
        figure, axes = create_panels(len(metrics))
        for panel, metric in zip(axes, metrics, strict=True):
            draw_curves(panel, table, metric, x_column, [variant] if variant else [], log)
        footnote_count = add_footnotes(axes[0], table, metrics[0])
        handles, labels = axes[0].get_legend_handles_labels()
        column_count = count_legend_columns(labels, figure.get_figwidth())
        figure.legend(
            handles,
            labels,
            loc="outside upper center",
            ncols=column_count,
            handlelength=3,
            frameon=False,
            columnspacing=1,
        )
        figure.set_figheight(2.6 + 0.12 * footnote_count + 0.16 * -(-len(labels) // column_count))
        return figure

    return draw_figure


def draw_table(cells: pd.DataFrame) -> Figure:
    """Render the text table `cells` as a figure."""
    text_rows = [
        list(map(styles.escape_mathtext, row)) for row in (cells.columns, *cells.to_numpy())
    ]
    character_count = sum(max(map(len, column)) + 2 for column in zip(*text_rows, strict=True))
    figure = Figure(figsize=(0.075 * character_count + 0.3, 0.22 * len(text_rows) + 0.1), dpi=160)
    axes = figure.add_axes((0.01, 0.02, 0.98, 0.96))
    axes.set_axis_off()
    bounding_box: Any = (0, 0, 1, 1)
    table = axes.table(
        text_rows[1:], colLabels=text_rows[0], cellLoc="center", edges="open", bbox=bounding_box
    )
    table.auto_set_font_size(False)
    table.set_fontsize(8)
    table.auto_set_column_width(range(len(cells.columns)))
    for column in range(len(cells.columns)):
        table[0, column].visible_edges = "TB"
        table[len(cells), column].visible_edges = "B"
    return figure
