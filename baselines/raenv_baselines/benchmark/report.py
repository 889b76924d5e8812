"""Markdown tables of entries, and a figure of their scores beside the reference scores."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from raenv.reports.styles import apply_journal_style, colours, escape_mathtext, figure
from raenv.reports.tables import escape_markdown, format_markdown_table
from raenv.utils.caching import replace_atomically, save_text
from raenv_baselines.benchmark.aggregates import estimate_interquartile_mean
from raenv_baselines.benchmark.entries import Entry
from raenv_baselines.benchmark.reference_scores import ZERO_SCORE_AGENT, ReferenceScores
from raenv_baselines.benchmark.suite import QUICK_DIVISOR, SUITE

REPORT_FILE, FIGURE_FILE = "report.md", "ladders.png"
_MAX_COLUMN_COUNT, _MIN_PLOTTED_SCORE = 3, -0.5
_MIN_DECISIVE_LEAD = 0.01  # trainings can agree more closely than a score is measured
TASK_TABLE_NOTE = f"""\
Each cell is the mean score of the trainings, followed after the slash by that on the held-out
settings, and by the result against the task's best rule. That is a tie if the rule's score is
within the trainings' 95% interval, or within {_MIN_DECISIVE_LEAD} of their mean.
So a tie far from the rule's score means that the trainings vary too much to decide."""

_REPORT_TEMPLATE = """# {name} on version {suite} of raenv's suite

A score is 0 for `best-constant` and 1 for the task's bound. An entry's score is the interquartile
mean over its tasks and trainings, with a 95% confidence interval where it has several trainings.
{caveats}
{summary}
{task_table_note}

{tasks}
![The scores on each task]({figure_file})
"""


def write_report(output_directory: Path, entry: Entry, baseline_entries: Sequence[Entry]) -> None:
    """Write the report of a finished `entry`. Each baseline entry must have all its tasks."""
    text = _REPORT_TEMPLATE.format(
        name=escape_markdown(entry.name),
        suite=entry.suite,
        caveats="".join(f"\n**{caveat}**\n" for caveat in list_caveats(entry)),
        summary=format_markdown_table(build_summary_table(entry, baseline_entries)),
        tasks=format_markdown_table(build_task_table([entry, *baseline_entries])),
        task_table_note=TASK_TABLE_NOTE,
        figure_file=FIGURE_FILE,
    )
    save_text(output_directory / REPORT_FILE, text)
    save_score_figure(output_directory, [entry, *baseline_entries])


def save_score_figure(output_directory: Path, entries: Sequence[Entry]) -> None:
    with replace_atomically(output_directory / FIGURE_FILE) as temporary_path:
        plot_scores(entries).savefig(temporary_path, dpi=150)


def list_caveats(entry: Entry) -> list[str]:
    """Return a sentence for each way in which `entry` differs from a standard run of the suite."""
    code_versions = {(result.code, result.raenv) for result in entry.finished}
    conditions = {
        f"This quick run had 1/{QUICK_DIVISOR} of each step budget.": entry.quick,
        f"It ran {len(entry.tasks)} of {len(SUITE)} tasks.": len(entry.tasks) < len(SUITE),
        "Its trainings ran on different versions of the code.": len(code_versions) > 1,
    }
    return [caveat for caveat, applies in conditions.items() if applies]


def build_summary_table(entry: Entry, baseline_entries: Sequence[Entry]) -> pd.DataFrame:
    """Return a row for each entry and for the best rules, restricted to the tasks of `entry`."""
    rows = []
    for row_entry in (entry, *baseline_entries):
        restricted = dataclasses.replace(row_entry, tasks=entry.tasks)
        row = {
            "Entry": escape_markdown(restricted.name),
            "Trainings": restricted.trainings,
            "Score": str(restricted.score()),
            "On held-out settings": str(restricted.score(held_out=True)),
            "Processor minutes to train": f"{restricted.table['seconds'].sum() / 60:.1f}",
        }
        if baseline_entries:
            probability = "" if row_entry is entry else entry.probability_of_beating(restricted)
            row[f"Probability that {escape_markdown(entry.name)} beats it"] = str(probability)
        rows.append(row)
    rule_scores = [entry.ladders[task]["trained"].find_best_rule()[1] for task in entry.tasks]
    # Repeated, so that the same share of the scores is trimmed as for the entry.
    rule_score = estimate_interquartile_mean(np.repeat(rule_scores, entry.trainings)[:, None])
    rule_row = {"Entry": "each task's best rule", "Score": str(rule_score)}
    return pd.DataFrame([*rows, dict.fromkeys(rows[0], "") | rule_row])


def build_task_table(entries: Sequence[Entry]) -> pd.DataFrame:
    """Return a row for each task of `entries[0]`."""
    rows = []
    task_means = [entry.table.groupby("task").mean() for entry in entries]
    for task in entries[0].tasks:
        reference = entries[0].ladders[task]["trained"]
        rule_name, rule_score = reference.find_best_rule()
        row = [
            f"`{task}`",
            f"{task_means[0].loc[task, 'steps']:,.0f}",
            f"{reference.rewards[ZERO_SCORE_AGENT]:.3f} to {reference.bound:.3f}",
            f"{rule_score:.2f}, `{rule_name}`",
        ]
        for entry, means in zip(entries, task_means, strict=True):
            score, held_out_score = means.loc[task, ["score", "held_out_score"]]
            result = classify_result(entry.scores()[entry.tasks.index(task)], rule_score)
            row.append(", ".join(filter(None, [f"{score:.2f} / {held_out_score:.2f}", result])))
        rows.append(row)
    names = [escape_markdown(entry.name) for entry in entries]
    return pd.DataFrame(rows, columns=["Task", "Steps", "Reward, 0 to 1", "Best rule", *names])


def classify_result(scores: np.ndarray, rule_score: float) -> str:
    """Return "win", "tie" or "loss" for the trainings' `scores`, or "" for a single training."""
    if len(scores) < 2:
        return ""
    lead = scores.mean() - rule_score
    half_width = stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)
    if abs(lead) <= max(half_width, _MIN_DECISIVE_LEAD):
        return "tie"
    return "win" if lead > 0 else "loss"


def plot_scores(entries: Sequence[Entry]) -> Figure:
    """Plot a panel for each task of `entries[0]`: a bar per policy and a dot per training."""
    task_names = entries[0].tasks
    column_count = min(len(task_names), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(task_names) / column_count)
    score_figure = figure(2.9 * column_count, 2.2 * row_count)
    with apply_journal_style():
        for panel_index, task in enumerate(task_names, 1):
            axes = score_figure.add_subplot(row_count, column_count, panel_index)
            scores = [(entry.name, entry.scores()[entry.tasks.index(task)]) for entry in entries]
            _plot_task_scores(axes, entries[0].ladders[task]["trained"], scores)
            axes.set_title(task)
        score_figure.supxlabel("Score: 0 is the best constant, and 1 the bound", fontsize=9)
    return score_figure


def _plot_task_scores(
    axes: Axes, reference: ReferenceScores, entry_scores: list[tuple[str, np.ndarray]]
) -> None:
    colour_by_name = colours(name for name, _ in entry_scores)
    reference_bars = [
        (name, reference.normalize_reward(reward), "0.7", None)
        for name, reward in reference.rewards.items()
    ]
    entry_bars = [
        (name, scores.mean(), colour_by_name[name], scores) for name, scores in entry_scores
    ]
    bars = sorted([*reference_bars, *entry_bars], key=lambda bar: bar[1])
    for bar_index, (_, score, colour, training_scores) in enumerate(bars):
        axes.barh(bar_index, score, color=colour, alpha=0.8)
        if score < _MIN_PLOTTED_SCORE:
            axes.text(0.02, bar_index, f"{score:.1f}".replace("-", "−"), va="center", fontsize=7)
        if training_scores is not None:
            x = np.maximum(training_scores, _MIN_PLOTTED_SCORE)
            y = np.full(len(training_scores), bar_index)
            axes.plot(x, y, ".", color="black", markersize=3, clip_on=False)
    axes.set_yticks(range(len(bars)), [escape_mathtext(name) for name, *_ in bars])
    axes.axvline(0, color="black", linewidth=0.6)
    axes.axvline(1, color="black", linewidth=0.6, linestyle="dashed")
    axes.set(xlim=(_MIN_PLOTTED_SCORE, 1.05), ylim=(-0.6, len(bars) - 0.4))
