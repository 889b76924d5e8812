"""Labels, names and rounding of results, for the terminal, files and figures."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from raenv.catalog.registry import TASKS
from raenv.catalog.schemes import SCHEMES
from raenv.core.device_classes import DOTTED_PREFIX
from raenv.core.metrics import Metric, make_delay_percentile
from raenv.core.setting_values import to_tuple
from raenv.evaluation.comparison import CONSTRAINED_METRICS
from raenv.reports.footnotes import FOOTNOTE_COLUMNS, collect_footnotes
from raenv.utils.caching import replace_atomically
from raenv.utils.errors import make_lookup_error

_SETTING_LABELS = {
    "agent": "Agent",
    "arrivals": "New UEs per slot",
    "inactive_ues": "Inactive UEs, K0",
    "max_multiplicity": "Highest class K",
    "residual_doppler_hz": "Doppler (Hz)",
    "rtt_ms": "Round-trip time (ms)",
    "burst_ues": "UEs in the burst",
    "snr_db": "SNR (dB)",
    "edge_snr_db": "Edge SNR (dB)",
    "probability": "Step 3 probability",
    "barring": "Barring factor",
    "partition": "Reserved resources",
    "threshold": "Threshold c",
    "class": "Estimated UEs on the preamble",
    "load": "Estimated UEs per preamble",
    "log_strength": r"$\log_{10}(\rho\beta\tau/\sigma^2) - 2.5$",
    "root_share": r"$\sqrt{\rho\beta\tau/\hat\alpha}$",
    "timesteps": "Training steps",
}
_ROW_KEYS = ("agent", "training", "seed")
# The row numbers that `reset_index` or a round trip through CSV turns into a column.
_INDEX_COLUMN = r"index|Unnamed: \d+"
_UNITS = {"ms": "ms", "db": "dB", "hz": "Hz", "km": "km", "m": "m", "deg": "degrees", "ns": "ns"}
_UNITS |= {"mw": "mW", "mj": "mJ", "wh": "Wh"}
DISPLAY_NAMES = {name: scheme.display_name for name, scheme in SCHEMES.items()}
# As in Markdown: no space inside either dollar, and no digit after the last, so "$5 or $6" is text.
_FORMULA_PATTERN = re.compile(r"(\$(?!\s)[^$%#&\n]+(?<![\s\\])\$(?!\d))")


def get_display_name(name: str) -> str:
    """Return the display name of a row. Each side of a pair "a + b" is looked up separately."""
    return " + ".join(DISPLAY_NAMES.get(side, side) for side in str(name).split(" + "))


def escape_outside_formulas(text: str, escape: Callable[[str], str]) -> str:
    """Apply `escape` to `text`, except for valid formulas between dollar signs."""
    segments = _FORMULA_PATTERN.split(text)
    return "".join(
        segment if index % 2 and _is_formula(segment) else escape(segment)
        for index, segment in enumerate(segments)
    )


def _is_formula(text: str) -> bool:
    """Return whether mathtext parses `text`, which keeps non-math commands out of LaTeX."""
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(text)
    except ValueError, RecursionError:
        return False
    return True


def collect_registered_metrics() -> dict[str, Metric]:
    """Return the metrics that the registered systems declare, by name."""
    systems = map(TASKS.load, TASKS)
    return {name: metric for system in systems for name, metric in system.collect_metrics().items()}


def find_column_metric(column: str) -> tuple[Metric, str] | None:
    """Return the metric of `column` and its UE class ("" for all), or None for a non-metric."""
    metrics = collect_registered_metrics()
    if level := re.match(r"delay_p([\d.]+)_ms", column):
        metrics |= make_delay_percentile(float(level[1]))
    if column in metrics:
        return metrics[column], ""
    stems = [
        name
        for name, metric in metrics.items()
        if metric.is_per_ue and column.startswith(f"{name}_")
    ]
    stem = max(stems, key=len, default="")
    return (metrics[stem], column.removeprefix(f"{stem}_")) if stem else None


def is_setting(column: str) -> bool:
    """Return whether `column` names a setting of a registered system, or of one of its classes."""
    systems = map(TASKS.load, TASKS)
    return column.startswith(DOTTED_PREFIX) or any(
        column in system.settings_class.model_fields for system in systems
    )


def get_column_label(column: str) -> str:
    """Return the header or axis label of `column`."""
    if column.endswith("_diff"):
        return f"{get_column_label(column.removesuffix('_diff'))}, difference"
    if not is_setting(column) and (match := find_column_metric(column)):
        metric, ue_class = match
        return metric._replace(label=", ".join(filter(None, [metric.label, ue_class]))).title
    if column.startswith(DOTTED_PREFIX):
        _, ue_class, key = column.split(".")
        return f"{get_column_label(key)}, {ue_class}"
    *words, last = column.split("_")
    text = f"{' '.join(words)} ({_UNITS[last]})" if last in _UNITS else " ".join([*words, last])
    return _SETTING_LABELS.get(column, text[:1].upper() + text[1:])


def find_key_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that identify a row: `agent`, settings, `training` and `seed`.

    A column that the user added is a key only if some rows cannot be told apart without it.
    """
    weights = [name for name in table if re.search(r"_(ci|weight)$", str(name))]
    measured = [name.rpartition("_")[0] for name in weights if name.rpartition("_")[0] in table]
    result_columns = (*collect_registered_metrics(), *measured, *FOOTNOTE_COLUMNS)
    keys = [
        column
        for column in table.columns
        if isinstance(column, str)
        and re.sub(r"(_diff)?(_ci|_upper|_weight)?$", "", column, count=1) not in result_columns
        and not (re.fullmatch(_INDEX_COLUMN, column) and table[column].dtype.kind == "i")
    ]
    cells = table[keys].map(repr)  # an added column may hold unhashable values
    duplicate_count = cells.duplicated().sum()
    user_columns = [key for key in keys if key not in _ROW_KEYS and not is_setting(key)]
    # A derived value has more distinct values than a label, so it is tested for redundancy first.
    user_columns.sort(key=lambda key: (cells[key].nunique(), table[key].dtype.kind == "f"))
    for column in reversed(user_columns):
        remaining = [key for key in keys if key != column]
        if remaining and cells.duplicated(remaining).sum() == duplicate_count:
            keys = remaining
    return keys


def select_metrics(table: pd.DataFrame, metrics: str | Sequence[str] | None = None) -> list[str]:
    """Validate `metrics`, by default the headline ones, and add PUSCH use after delay."""
    if metrics is None:
        is_leo = "pusch_utilization" in table
        default_names = ["delay_ms", "throughput"] if is_leo else ["throughput", "delay_ms"]
        default_names += ["failure_rate", "blocked_rate", "attempts", "reward"]
        default_names += [
            name for name, metric in collect_registered_metrics().items() if metric.headline
        ]
        by_class = [
            name for name in table if re.fullmatch(r"failure_rate_(?!diff$).*(?<!_diff)", str(name))
        ]
        default_names += [name for name in by_class if f"{name}_ci" in table]
        default_names += table.attrs.get(CONSTRAINED_METRICS, [])
        metrics = [name for name in dict.fromkeys(default_names) if name in table]

    metric_names = list(to_tuple(metrics))
    for name in metric_names:
        if name not in table:
            raise make_lookup_error(
                "metric",
                name,
                [key for key in collect_registered_metrics() if key in table] or table.columns,
            )
    if "delay_ms" in metric_names and "pusch_utilization" in table.columns.difference(metric_names):
        metric_names.insert(metric_names.index("delay_ms") + 1, "pusch_utilization")
    return metric_names


def format_estimate(value: float, half_width: float = math.nan, plus_minus: str = " ± ") -> str:
    """Format `value` to the first digit of `half_width`, or its second if the first is 1 or 2."""
    if math.isnan(value):
        return "n/a"
    if not half_width > 0:
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    decimals = min(9, max(0, -math.floor(math.log10(half_width / 3))))
    return f"{value:.{decimals}f}{plus_minus}{half_width:.{decimals}f}"


def format_cell(value: object) -> str:
    """Format `value` for a table cell."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_upper_bound(value: float) -> str:
    """Format `value` as an upper bound, rounded up to two significant digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"< {format_cell(math.ceil(value / step - 1e-9) * step)}"


def format_metric_column(table: pd.DataFrame, metric: str, plus_minus: str = " ± ") -> list[str]:
    """Format each row's value of `metric`, with its interval or upper bound."""
    missing = [math.nan] * len(table)
    half_widths, bounds = (table.get(f"{metric}{suffix}", missing) for suffix in ("_ci", "_upper"))
    return [
        format_upper_bound(bound) if bound > 0 else format_estimate(value, half_width, plus_minus)
        for value, half_width, bound in zip(table[metric], half_widths, bounds, strict=True)
    ]


def format_markdown_comparison(table: pd.DataFrame, metrics: Sequence[str]) -> str:
    """Format `metrics` of `table` as Markdown, with the footnote legend below."""
    footnotes = collect_footnotes(table)
    names = [
        f"`{name}`" + (f" <sup>{symbols}</sup>" if symbols else "")
        for name, symbols in zip(table["agent"], footnotes.symbols, strict=True)
    ]
    cells = {"": names} | {
        get_column_label(metric): format_metric_column(table, metric) for metric in metrics
    }
    legend = "".join(f"\n- {escape_markdown(line)}" for line in footnotes.format_legend())
    return format_markdown_table(pd.DataFrame(cells)) + (f"{legend}\n" if legend else "")


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax in `text`, and collapse its whitespace."""
    return re.sub(r"([\\`*_{}\[\]<>|#!~&$])", r"\\\1", " ".join(text.split()))


def format_markdown_table(cells: pd.DataFrame) -> str:
    """Format `cells` as a Markdown table."""
    rows = [cells.columns, ["---"] * cells.shape[1], *cells.to_numpy(object)]
    return "".join(f"| {' | '.join(map(format_cell, row))} |\n" for row in rows)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` atomically, with an apostrophe before text that a spreadsheet would run."""

    def escape_formula(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    with replace_atomically(path) as temporary_path:
        table.map(escape_formula).to_csv(temporary_path, index=False)
