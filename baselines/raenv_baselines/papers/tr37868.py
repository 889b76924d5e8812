"""3GPP TR 37.868's two traffic models, compared with an independent simulator.

The reference values are from L. Tello-Oquendo's public LTE-A simulator (GitHub: dfpach/QL_Pacb),
run under Octave one to three times for each row.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from raenv.catalog.registry import SATELLITE
from raenv.evaluation.comparison import compare
from raenv.reports.tables import format_estimate
from raenv_baselines.papers.claims import Claim, check_condition
from raenv_baselines.papers.item import Item, Options, Rows

METRICS = {
    "success": "Success",
    "collision_rate": "Collision rate",
    "success_attempts": "Attempts when admitted",
    "success_delay_ms": "Delay when admitted (ms)",
}
_MODEL_1 = {"traffic": "uniform", "burst_ms": 60_000}


class Case(NamedTuple):
    settings: dict[str, Any]
    reference: tuple[float, ...]  # for each of METRICS


CASES = {
    "Model 1, 5,000 UEs": Case(_MODEL_1 | {"burst_ues": 5_000}, (1, 0.00008, 1.43, 25.2)),
    "Model 1, 30,000 UEs": Case(_MODEL_1, (1, 0.0024, 1.51, 27.1)),
    "Model 2, 5,000 UEs": Case({"burst_ues": 5_000}, (1, 0.0038, 1.54, 27.8)),
    "Model 2, 10,000 UEs": Case({"burst_ues": 10_000}, (1, 0.018, 1.75, 32.8)),
    "Model 2, 30,000 UEs": Case({}, (0.313, 0.446, 3.42, 67.3)),
    "The same, with barring of 0.5 and 4 s": Case(
        {"barring": 0.5, "barring_ms": 4_000}, (0.978, 0.147, 2.44, 4_127)
    ),
}


def evaluate_case(case: str, seed_count: int) -> Rows:
    """Return the metrics of `case`, each with its interval and its reference value."""
    settings, reference = CASES[case]
    (row,) = compare(
        SATELLITE, "conventional", scenario="tr37868", seeds=seed_count, **settings
    ).to_dict("records")
    row |= {"success": 1 - row["failure_rate"], "success_ci": row["failure_rate_ci"]}
    result_row: dict[str, Any] = {"case": case}
    for name, reference_value in zip(METRICS, reference, strict=True):
        result_row |= {
            name: row[name],
            f"{name}_ci": row[f"{name}_ci"],
            f"{name}_reference": reference_value,
        }
    return [result_row]


def matches_reference(row: pd.Series, metric: str) -> bool:
    """Return whether `metric` is within 0.01 (proportions) or 3% (others) of its reference."""
    reference_value = row[f"{metric}_reference"]
    return abs(row[metric] - reference_value) <= (
        0.01 if metric in list(METRICS)[:2] else 0.03 * reference_value
    )


def _format_table(table: pd.DataFrame) -> pd.DataFrame:
    def format_cell(row: pd.Series, name: str) -> str:
        reference_value = f"{row[f'{name}_reference']:f}".rstrip("0").rstrip(".")
        return f"{format_estimate(row[name], row[f'{name}_ci'])} ({reference_value})"

    rows = table.to_dict("records")
    return pd.DataFrame(
        {"Traffic": row["case"]}
        | {label: format_cell(row, name) for name, label in METRICS.items()}
        for row in rows
    )


def _check_claims(table: pd.DataFrame) -> Iterator[Claim]:
    for row in table.to_dict("records"):
        mismatches = [label for name, label in METRICS.items() if not matches_reference(row, name)]
        measurement = f"not so in: {', '.join(mismatches)}" if mismatches else "all four are"
        yield check_condition(
            f"{row['case']} (taken as shares within 0.01, the rest within 3%)",
            measurement,
            not mismatches,
        )


def _get_seed_count(options: Options) -> int:
    return options.select_by_effort(4, 32, 256)


ITEMS = {
    "table": Item(
        "Success, collisions, attempts and delay",
        lambda options: [partial(evaluate_case, case, _get_seed_count(options)) for case in CASES],
        lambda options: (
            f"`conventional` on the scenario `tr37868`, on {_get_seed_count(options)} seeds. "
            "In brackets is the figure of L. Tello-Oquendo's LTE-A simulator "
            "(GitHub: dfpach/QL_Pacb)."
        ),
        _check_claims,
        format_table=_format_table,
    )
}
