"""The leaderboard page: the suite's entries, and the bundled policies against the baselines."""

import functools
from typing import Any, NamedTuple

import pandas as pd

from raenv.catalog.registry import CHANNEL, LEO_UE, MIMO, SATELLITE, SCENARIOS, TASKS
from raenv.catalog.schemes import SCHEMES
from raenv.core.lookup import make_task
from raenv.core.setting_values import format_settings
from raenv.core.system import System
from raenv.evaluation.comparison import compare
from raenv.parallel.jobs import run_jobs
from raenv.policies.agents import bind_agent, list_agents_for
from raenv.reports.footnotes import collect_footnotes
from raenv.reports.tables import (
    escape_markdown,
    format_markdown_comparison,
    format_markdown_table,
    format_metric_column,
)
from raenv.utils.errors import UsageError
from raenv.utils.progress import track_progress
from raenv_agents.pretrained import RECIPES
from raenv_baselines.benchmark import report
from raenv_baselines.benchmark.entries import Entry, load_bundled_entries
from raenv_baselines.general.selection import (
    classify_difference,
    format_reward_difference,
    list_oracles,
    list_simple_baselines,
    select_best_row,
)

_PAGE = """# Leaderboard

## The suite

These entries trained on each task of [the benchmark](benchmark.md), within its step budget. A score
is 0 for `best-constant` and 1 for [the task's bound](benchmark.md#the-bounds), which is usually
unattainable. An entry's score is the interquartile mean over its tasks and trainings, with a
95% confidence interval.

{entries}
{task_table_note}
Where a bound is tight, sampling error can put a score just above 1.

{tasks}
![The reference scores of each task]({ladders})

## The pretrained policies

These had no common budget, and most were [refined](training.md#what-the-defaults-reach) after PPO.
The figures are the reward per slot, with 95% confidence intervals. On the massive-MIMO system that
is the throughput. A [simple baseline](agents.md#fitted-baselines) has all of the learner's
controls, and is fitted to the same reward. A lead is a paired difference, and counts as a tie if
its interval contains zero. A row that is named by an id uses that id's defaults. There the policy
was trained over a range of loads and channels, while its baseline is fitted to the defaults alone.
The IoT policies were trained on their defaults, and their paper column shows `immediate`.
The shared channel has no paper, so that column shows `random`. On `leo-beams` it shows
`round-robin`.

Where PPO did not match a rule, the network imitated that rule before it was refined. A tie
there is no evidence that learning finds the rule. That holds for
{imitators}.

{summary}

`raenv leaderboard` generates this page, on seeds that no training or fitting used. It uses 16
seeds, or 32 with at most ten resources, or 64 if each seed draws its own load. In the last case the
rows' own intervals are wide, so use the paired differences.

## Away from the defaults

Without a scenario, `pretrained` is one policy for each id, trained over a range of loads and
channels. This is its lead in reward over the paper's agent, with 8 seeds at each point.

{grids}
## Every agent

A difference is the row's reward minus that of `pretrained`. An `oracle` observes the true state,
but follows a heuristic, so it is not an upper bound.

{sections}"""
_SUMMARY_NOTE = """\
The rules that were tried are `best-constant`, `best-switch`, `best-linear`, and the fitted rules in
each scenario's table below. A learned policy is over 1% ahead of the best of them in these
scenarios: {}.
Such a lead does not show that learning is needed, since a short rule of another shape may do as
well. `dynamic-partition` and `sucre-curve` are two such rules: learning found their shapes, and
their constants were then fitted. Where a fitted rule does as well as the learned policy, a gain
over the paper's agent shows that its constants can be tuned."""
_LEO_GRID = {"arrivals": (5, 15, 25, 35, 45, 50, 55), "snr_db": (-16, -13, -10, -7)}
GRIDS: dict[str, dict[str, Any]] = {
    SATELLITE: _LEO_GRID,
    LEO_UE: _LEO_GRID,
    MIMO: {
        "inactive_ues": (2_000, 4_000, 6_000, 8_000, 10_000, 14_000, 20_000, 30_000, 40_000),
        "antennas": (16, 40, 100, 256),
    },
}


class LeaderboardTask(NamedTuple):
    env_id: str
    settings: dict[str, Any]

    @property
    def task(self) -> System:
        return make_task(self.env_id, self.settings)

    @property
    def title(self) -> str:
        settings = dict(self.settings)
        return f"`{settings.pop('scenario', self.env_id)}` {format_settings(settings)}".strip()


def _list_tasks() -> list[LeaderboardTask]:
    tasks = [LeaderboardTask(name, {}) for name in RECIPES if name in TASKS]
    for name, (env_id, _) in SCENARIOS.items():
        tasks += [LeaderboardTask(env_id, {"scenario": name})] * (name in RECIPES)
        if name == "leo-control":
            tasks.append(LeaderboardTask(env_id, {"scenario": name, "arrivals": 40}))
    return tasks


LEADERBOARD_TASKS = _list_tasks()


def _can_run(name: str, task: System) -> bool:
    """Return whether agent `name` accepts the settings of `task`, such as its channel count."""
    try:
        bind_agent(name, name, task, None)
    except UsageError:
        return False
    return True


def _compare_agents(spec: LeaderboardTask) -> pd.DataFrame:
    task = spec.task
    agents = [name for name in list_agents_for(task.id) if name in SCHEMES and SCHEMES[name].ranked]
    if "beams" in task.actions.columns:
        agents = [task.paper_agent]  # the others choose no beams
    # Through a pass, each further detector would take minutes to measure.
    has_pass = task.id == SATELLITE and task.settings.has_pass
    if task.settings.ue_classes or getattr(task.settings, "detector", "") == "singles" or has_pass:
        agents = [name for name in agents if name in task.rivals]  # the others set a detector
    agents = [name for name in agents if _can_run(name, task)]
    agents += ["random"] * (task.paper_agent == "random")
    agents += list_simple_baselines(task) + list_oracles(task)
    seeds = 64 if task.draws_load else 32 if task.resources <= 10 else 16
    options = {"seeds": seeds, "baseline": "pretrained", **spec.settings}
    table = compare(task.id, [*dict.fromkeys(agents), "pretrained"], **options)
    return table.sort_values("reward", ascending=False, ignore_index=True)


def _format_summary(tables: list[pd.DataFrame]) -> str:
    best_rows = []
    for spec, table in zip(LEADERBOARD_TASKS, tables, strict=True):
        task = spec.task
        groups = [task.paper_agent], list_simple_baselines(task), ["pretrained"]
        best_rows += [select_best_row(table, names) for names in groups]
    rows = pd.DataFrame(best_rows).drop(columns=["window", "trained_with"], errors="ignore")
    footnotes = collect_footnotes(rows)
    cells = [
        f"{figure}<sup>{symbols}</sup>" if symbols else figure
        for figure, symbols in zip(
            format_metric_column(rows, "reward"), footnotes.symbols, strict=True
        )
    ]
    lines = [
        {
            "Scenario": spec.title,
            "The paper's agent": paper,
            "Best baseline tried": f"{baseline}, `{row['agent']}`",
            "`pretrained`": learned,
            "Its lead over the baseline": format_reward_difference(row),
            "Result": {"beats": "**ahead**", "ties": "a tie", "loses to": "behind"}[
                classify_difference(row)
            ],
        }
        for spec, paper, baseline, learned, row in zip(
            LEADERBOARD_TASKS, cells[::3], cells[1::3], cells[2::3], best_rows[1::3], strict=True
        )
    ]
    relative_gains = [-row["reward_diff"] / abs(row["reward"]) for row in best_rows[1::3]]
    clear_wins = [
        f"{spec.title} ({gain:.1%})"
        for spec, row, gain in zip(LEADERBOARD_TASKS, best_rows[1::3], relative_gains, strict=True)
        if classify_difference(row) == "beats" and gain > 0.01
    ]
    legend = "".join(f"- {escape_markdown(line)}\n" for line in footnotes.format_legend())
    table = "\n".join(filter(None, [format_markdown_table(pd.DataFrame(lines)), legend]))
    return f"{table}\n{_SUMMARY_NOTE.format(', '.join(clear_wins) or 'none')}"


def _format_section(spec: LeaderboardTask, table: pd.DataFrame) -> str:
    failures = ["failure_rate", *(f"failure_rate_{name}" for name in spec.task.settings.ue_classes)]
    if spec.env_id == CHANNEL:
        metrics = ["age_ratio", "throughput", "fairness"]
    elif "pusch_utilization" in table:
        metrics = ["delay_ms", "pusch_utilization", *failures]
    else:
        metrics = ["attempts", *failures]
    cells = format_markdown_comparison(table, ["reward", "reward_diff", *metrics])
    fitted = "".join(
        f"- `{name}`: `{values}`\n"
        for name, values in zip(table["agent"], table["fitted"], strict=True)
        if values
    )
    return f"### {spec.title}\n\n{cells}\nThe fitted values:\n\n{fitted}"


def _summarize_grid(env_id: str) -> dict[str, str]:
    grid, paper = GRIDS[env_id], TASKS.load(env_id).paper_agent
    table = compare(env_id, "pretrained", baseline=paper, sweep=grid)
    paper_rows, learned_rows = (
        table[table["agent"] == name].reset_index() for name in (paper, "pretrained")
    )
    relative_gains = learned_rows["reward_diff"] / paper_rows["reward"].abs()
    worst_point = format_settings(learned_rows.loc[relative_gains.idxmin(), list(grid)].to_dict())
    return {
        "Id": f"`{env_id}`",
        "Grid": format_settings(grid).replace(",", ", "),
        "Smallest lead": f"{relative_gains.min():+.1%}, at {worst_point}",
        "Median lead": f"{relative_gains.median():+.1%}",
    }


def load_ranked_entries() -> list[Entry]:
    """Return the suite's bundled entries, sorted by descending score."""
    return sorted(load_bundled_entries(), key=lambda entry: -entry.score().value)


def build_leaderboard(n_jobs: int = 1, scheduler: str | None = None) -> str:
    """Return the page as Markdown. `n_jobs` and `scheduler` are as in `compare`."""
    jobs: list[Any] = [functools.partial(_compare_agents, spec) for spec in LEADERBOARD_TASKS]
    jobs += [functools.partial(_summarize_grid, env_id) for env_id in GRIDS]
    results: list[Any] = []
    with track_progress(f"Scoring every agent in {len(jobs)} tasks", len(jobs)) as advance:
        for result in run_jobs(jobs, n_jobs, scheduler):
            results.append(result)
            advance(1)
    tables, grid_rows = results[: len(LEADERBOARD_TASKS)], results[len(LEADERBOARD_TASKS) :]
    best, *others = load_ranked_entries()
    return _PAGE.format(
        entries=format_markdown_table(report.build_summary_table(best, others)),
        tasks=format_markdown_table(report.build_task_table([best, *others])),
        task_table_note=report.TASK_TABLE_NOTE,
        ladders=report.FIGURE_FILE,
        imitators=", ".join(f"`{name}`" for name, recipe in RECIPES.items() if recipe.teacher),
        summary=_format_summary(tables),
        grids=format_markdown_table(pd.DataFrame(grid_rows)),
        sections="\n".join(map(_format_section, LEADERBOARD_TASKS, tables, strict=True)),
    )
