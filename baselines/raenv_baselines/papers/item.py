"""The definition of one report item: a table or figure of a paper, and the jobs that compute it."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

from raenv_baselines.papers.claims import Claim
from raenv_baselines.papers.user_agent import UserAgent

Rows = list[dict[str, Any]]
# A function of this package with JSON-like arguments, which form the cache key of its result.
Job = functools.partial[Rows]


@dataclass(frozen=True)
class Options:
    """The options of `raenv reproduce` that decide which jobs run."""

    effort: Literal["quick", "default", "full"] = "default"
    all_classes: bool = False
    agent: UserAgent | None = None

    def select_by_effort[Value](self, quick: Value, default: Value, full: Value) -> Value:
        return {"quick": quick, "default": default, "full": full}[self.effort]


JobFactory = Callable[[Options], Iterable[Job]]
ClaimChecker = Callable[[pd.DataFrame], Iterable[Claim]]


@dataclass(frozen=True)
class Item:
    """One table or figure. The functions that take a data frame get the rows of all its jobs."""

    title: str
    create_jobs: JobFactory
    describe_method: Callable[[Options], str]
    check_claims: ClaimChecker = field(default=lambda table: ())
    # Exactly one of these is set. A text table is also saved as an image.
    draw_figure: Callable[[pd.DataFrame], Figure] | None = None
    format_table: Callable[[pd.DataFrame], pd.DataFrame] | None = None


def extract_metrics(table: pd.DataFrame) -> dict[str, Any]:
    """Return the metrics and footnote columns of a one-row `table` from `compare`."""
    (row,) = table.drop(columns=["agent", "settings", "fitted"], errors="ignore").to_dict("records")
    return row
