"""Terminal and file output of a comparison."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from raenv.reports import tables
from raenv.reports.footnotes import collect_footnotes
from raenv.utils.caching import replace_atomically
from raenv.utils.errors import UsageError


def print_table(table: pd.DataFrame, metrics: list[str] | None = None) -> None:
    """Print a comparison with its footnotes."""
    keys = tables.find_key_columns(table)
    metric_names = tables.select_metrics(table, metrics)
    metric_names += [
        f"{name}_diff"
        for name in dict.fromkeys([metric_names[0], "reward"])
        if f"{name}_diff" in table
    ]
    columns = {key: [tables.format_cell(value) for value in table[key]] for key in keys}
    columns |= {name: tables.format_metric_column(table, name) for name in metric_names}
    footnotes = collect_footnotes(table)
    columns["agent"] = footnotes.annotate_names(columns["agent"])
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for cells in zip(*columns.values(), strict=True):
        grid.add_row(*cells)
    # Wide enough that no cell is truncated.
    console = Console(width=1000, markup=False, highlight=False, emoji=False)
    console.print(grid)
    if any(f"{name}_ci" in table for name in metric_names):
        console.print("± is the half-width of a 95% interval.")
    for line in footnotes.format_legend():
        console.print(line)
    for note, verb in (("settings", "ran with"), ("fitted", "was fitted to")):
        notes = zip(table["agent"], table.get(note, ()), strict=False)
        for agent, text in dict.fromkeys(pair for pair in notes if pair[1]):
            console.print(f"{agent} {verb} {text}")
    if "warmup" in table:
        name, slots = table.loc[table["warmup"].idxmax(), ["agent", "warmup"]]
        console.print(f"The longest warm-up, {name}'s, was {slots:,} slots.")


@dataclass(frozen=True)
class OutputFiles:
    """The output paths of a comparison, validated before it runs."""

    csv: Path | None
    json: Path | None
    plot: Path | None

    def __post_init__(self) -> None:
        if self.plot and self.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise UsageError(f"--plot {self.plot} must end in .png, .pdf or .svg.")
        for path in filter(None, (self.csv, self.json, self.plot)):
            if path.is_dir():
                raise UsageError(f"Output path {path} is a directory; expected a file path.")
            path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, table: pd.DataFrame, metrics: list[str] | None = None) -> None:
        if self.csv:
            tables.write_csv(table, self.csv)
        if self.json:
            with replace_atomically(self.json) as temporary_path:
                table.to_json(temporary_path, orient="records", indent=1, double_precision=15)
        if self.plot:
            from raenv.reports.plotting import plot

            plot(table, tables.select_metrics(table, metrics)[0]).savefig(self.plot)
