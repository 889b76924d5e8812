"""Compare reproduced estimates with the values and orderings that a paper states."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from raenv.reports.tables import format_estimate

HOLDS, FAILS, UNDECIDED = "holds", "**does not hold**", "within the intervals"


class Estimate(NamedTuple):
    """A mean, and the half-width of its 95% confidence interval."""

    mean: float
    half_width: float = float("nan")

    def __str__(self) -> str:
        return format_estimate(self.mean, self.half_width)


class Claim(NamedTuple):
    statement: str  # the paper's
    measurement: str
    result: str  # HOLDS, FAILS or UNDECIDED


OrderingCheck = Callable[[str, Estimate, Estimate], Claim]


def select_rows(table: pd.DataFrame, **filters: object) -> pd.DataFrame:
    """Return the rows of `table` whose columns equal the values in `filters`."""
    for column, value in filters.items():
        table = table[table[column] == value]
    return table


def get_estimate(table: pd.DataFrame, metric: str, **filters: object) -> Estimate:
    """Return `metric` and its interval from the single row that `filters` select."""
    (row,) = select_rows(table, **filters).to_dict("records")
    return Estimate(row[metric], row.get(f"{metric}_ci", float("nan")))


def check_condition(statement: str, measurement: str, holds: bool) -> Claim:
    """Return a claim whose result is given by `holds`."""
    return Claim(statement, measurement, HOLDS if holds else FAILS)


def check_close(quantity: str, expected: float, actual: Estimate, tolerance: float) -> Claim:
    """Check that the mean of `actual` is within `tolerance` of the paper's value, `expected`."""
    statement = f"{quantity}: {expected:g} (taken as ± {tolerance:g})"
    return check_condition(statement, str(actual), abs(actual.mean - expected) <= tolerance)


def check_less(statement: str, lower: Estimate, higher: Estimate) -> Claim:
    """Check that `lower` is less than `higher`. Overlapping intervals give `UNDECIDED`."""
    difference = higher.mean - lower.mean
    intervals_overlap = abs(difference) <= lower.half_width + higher.half_width
    result = UNDECIDED if intervals_overlap else HOLDS if difference > 0 else FAILS
    return Claim(statement, f"{lower} against {higher}", result)


def check_greater(statement: str, higher: Estimate, lower: Estimate) -> Claim:
    """Check that `higher` is greater than `lower`. Overlapping intervals give `UNDECIDED`."""
    return check_less(statement, lower, higher)._replace(measurement=f"{higher} against {lower}")


def check_less_at_all_points(
    statement: str,
    table: pd.DataFrame,
    x_column: str,
    metric: str,
    lower_agent: str,
    higher_agent: str,
) -> Claim:
    """Apply `check_less` to two agents at each value of `x_column`, and return the worst result."""
    results = [
        check_less(
            statement,
            get_estimate(rows, metric, agent=lower_agent),
            get_estimate(rows, metric, agent=higher_agent),
        ).result
        for _, rows in table.groupby(x_column)
    ]
    hold_count, fail_count = results.count(HOLDS), results.count(FAILS)
    measurement = f"at {hold_count} of {len(results)} points, and the reverse at {fail_count}"
    return Claim(statement, measurement, max(results, key=(HOLDS, UNDECIDED, FAILS).index))


def compute_wilson_half_width(proportion: float, sample_count: int) -> float:
    """Return the half-width of Wilson's 95% interval for a `proportion` of `sample_count`."""
    scale = 1.96**2 / sample_count
    return (scale * proportion * (1 - proportion) + scale**2 / 4) ** 0.5 / (1 + scale)
