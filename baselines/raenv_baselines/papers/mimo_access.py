"""The MLP-SUCRe paper's end-to-end results: Figs. 4 to 11."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd

from raenv.catalog.registry import MIMO
from raenv.evaluation.comparison import compare, records
from raenv.evaluation.statistics import pool_ratio
from raenv_baselines.papers.claims import (
    Claim,
    Estimate,
    OrderingCheck,
    check_close,
    check_greater,
    check_less,
    check_less_at_all_points,
    get_estimate,
    select_rows,
)
from raenv_baselines.papers.item import (
    ClaimChecker,
    Item,
    Job,
    JobFactory,
    Options,
    Rows,
    extract_metrics,
)
from raenv_baselines.papers.plotting import create_curve_plotter
from raenv_baselines.papers.user_agent import UserAgent, create_agent

MLP = "mlp-sucre"
SCHEMES = ("aloha", "sucre", "acbpc", "soft-sucre", "bayes", MLP)
_CLASSIFIERS = ("sucre", "bayes", MLP)
_CROWDED_LOAD, _FIG8_LOAD, _DISTANCE_BIN_M = 30_000, 28_000, 25


def evaluate_agent(agent: str | UserAgent, seeds: int, slots: int, **settings: Any) -> Rows:
    """Return the metrics of `agent` under `settings`, as one row."""
    table = compare(MIMO, row := create_agent(agent), seeds=seeds, slots=slots, **settings)
    return [{"agent": row.name, **settings, **extract_metrics(table)}]


def evaluate_failures_by_distance(
    agent: str | UserAgent, seeds: int, slots: int, **settings: Any
) -> Rows:
    """Return the failure rate of `agent` in each distance bin of width `_DISTANCE_BIN_M`."""
    ues = records(MIMO, row := create_agent(agent), seeds=seeds, slots=slots, **settings)
    bin_centres_m = (ues["distance_m"] // _DISTANCE_BIN_M + 0.5) * _DISTANCE_BIN_M
    failed = (~ues["admitted"]).groupby([ues["seed"], bin_centres_m])
    failure_counts, ue_counts = (
        counts.unstack(fill_value=0) for counts in (failed.sum(), failed.size())
    )
    estimates = {
        distance_m: pool_ratio(
            failure_counts[[distance_m]].T.to_numpy(), ue_counts[[distance_m]].T.to_numpy(), True
        )
        for distance_m in failure_counts
    }
    return [
        {"agent": row.name, **settings, "distance_m": distance_m, "failure_rate": estimate.value}
        | {"failure_rate_ci": estimate.half_width}
        for distance_m, estimate in estimates.items()
    ]


def _get_run_size(options: Options) -> tuple[int, int]:
    """Return the seed count and the slot count."""
    return options.select_by_effort((3, 500), (8, 2000), (8, 10_000))


def _create_sweep(
    agents: Sequence[str],
    setting: str,
    grids: tuple[Sequence[int], ...],
    evaluate: Callable[..., Rows] = evaluate_agent,
    **fixed_settings: object,
) -> JobFactory:
    """Sweep `setting` over one of `grids`: those of the quick, default and full effort."""

    def create_jobs(options: Options) -> Iterator[Job]:
        all_agents = [*agents, *filter(None, [options.agent])]
        for agent, interference, value in itertools.product(
            all_agents, (True, False), options.select_by_effort(*grids)
        ):
            settings = {"interference": interference, setting: value} | fixed_settings
            yield partial(evaluate, agent, *_get_run_size(options), **settings)

    return create_jobs


def _create_item(
    title: str,
    create_jobs: JobFactory,
    x_column: str,
    metric: str,
    check_claims: ClaimChecker,
    note: str = "",
) -> Item:
    def describe_method(options: Options) -> str:
        seed_count, slot_count = _get_run_size(options)
        return f"{seed_count} seeds of {slot_count:,} slots, once the system has settled.{note}"

    return Item(
        title,
        create_jobs,
        describe_method,
        check_claims,
        create_curve_plotter(x_column, metric, variant="interference"),
    )


def _get_crowded_estimate(
    table: pd.DataFrame, metric: str, agent: str, interference: bool = True
) -> Estimate:
    return get_estimate(
        table, metric, agent=agent, interference=interference, inactive_ues=_CROWDED_LOAD
    )


def _check_mlp_is_best(
    table: pd.DataFrame, metric: str, check_ordering: OrderingCheck, statement: str
) -> Iterator[Claim]:
    """Compare the MLP with the best of the paper's other schemes, at K0 = 30,000."""
    for interference, preposition in ((True, "with"), (False, "without")):
        get_agent_estimate = partial(
            _get_crowded_estimate, table, metric, interference=interference
        )
        baseline = (max if check_ordering is check_greater else min)(
            SCHEMES[:-1], key=get_agent_estimate
        )
        yield check_ordering(
            f"{statement} {preposition} interference (K0 = 30,000; against {baseline})",
            get_agent_estimate(MLP),
            get_agent_estimate(baseline),
        )


def _compute_reduction(table: pd.DataFrame, metric: str, baseline: str) -> Estimate:
    """Return the MLP's reduction of `metric` in percent, treating both runs as independent."""
    mlp_estimate, baseline_estimate = (
        _get_crowded_estimate(table, metric, MLP),
        _get_crowded_estimate(table, metric, baseline),
    )
    relative_half_width = abs(
        complex(
            mlp_estimate.half_width / mlp_estimate.mean,
            baseline_estimate.half_width / baseline_estimate.mean,
        )
    )
    return Estimate(
        100 * (1 - mlp_estimate.mean / baseline_estimate.mean),
        100 * relative_half_width * mlp_estimate.mean / baseline_estimate.mean,
    )


def _check_attempt_claims(table: pd.DataFrame) -> Iterator[Claim]:
    yield from _check_mlp_is_best(
        table, "attempts", check_less, "The MLP needs the fewest attempts"
    )
    for baseline, expected in (("sucre", 24), ("bayes", 7)):
        statement = f"Percent fewer attempts, and so less energy, than {baseline} at K0 = 30,000"
        yield check_close(statement, expected, _compute_reduction(table, "attempts", baseline), 3)


def _check_failure_claims(table: pd.DataFrame) -> Iterator[Claim]:
    yield from _check_mlp_is_best(table, "failure_rate", check_less, "The MLP fails the fewest UEs")


def _check_mlp_fails_less(
    statement: str, table: pd.DataFrame, x_column: str, baseline: str, interference: bool
) -> Claim:
    preposition = "with" if interference else "without"
    statement = f"{statement} the MLP fails fewer than {baseline}, {preposition} interference"
    rows = select_rows(table, interference=interference)
    return check_less_at_all_points(statement, rows, x_column, "failure_rate", MLP, baseline)


def _check_overload_claims(table: pd.DataFrame) -> Iterator[Claim]:
    for interference in (True, False):
        yield _check_mlp_fails_less(
            "From K0 = 25,000", table, "inactive_ues", "bayes", interference
        )
    statement = "Percent fewer failures than bayes at K0 = 30,000"
    yield check_close(statement, 5, _compute_reduction(table, "failure_rate", "bayes"), 2)


def _check_antenna_claims(table: pd.DataFrame) -> Iterator[Claim]:
    rows = table[table["antennas"] >= 49]
    for baseline, interference in itertools.product(("sucre", "bayes"), (True, False)):
        yield _check_mlp_fails_less(
            "From about 50 antennas", rows, "antennas", baseline, interference
        )


def _check_snr_claims(table: pd.DataFrame) -> Iterator[Claim]:
    for baseline, interference, min_snr_db, max_snr_db in (
        *(("sucre", True, -8, 8), ("sucre", False, -8, 8)),
        *(("bayes", True, -6, 6), ("bayes", False, 0, 8)),
    ):
        rows = table[table["edge_snr_db"].between(min_snr_db, max_snr_db)]
        yield _check_mlp_fails_less(
            f"From {min_snr_db} to {max_snr_db} dB", rows, "edge_snr_db", baseline, interference
        )


def _check_throughput_claims(table: pd.DataFrame) -> Iterator[Claim]:
    peak = get_estimate(table, "throughput", agent=MLP, interference=False, inactive_ues=10_000)
    yield check_close(
        "The MLP's throughput at K0 = 10,000 without interference", 0.8171, peak, 0.02
    )
    saturation = _get_crowded_estimate(table, "throughput", MLP)
    yield check_close("With interference it saturates (K0 = 30,000)", 0.577, saturation, 0.02)
    yield from _check_mlp_is_best(
        table, "throughput", check_greater, "The MLP has the highest throughput"
    )


def _check_latency_claims(table: pd.DataFrame) -> Iterator[Claim]:
    yield check_close(
        "The MLP's latency (ms) at K0 = 30,000",
        12,
        _get_crowded_estimate(table, "delay_ms", MLP),
        1,
    )
    yield from _check_mlp_is_best(table, "delay_ms", check_less, "The MLP has the lowest latency")


def _check_distance_claims(table: pd.DataFrame) -> Iterator[Claim]:
    def get_failure_rate(agent: str, distance_m: float) -> Estimate:
        return get_estimate(
            table, "failure_rate", agent=agent, interference=True, distance_m=distance_m
        )

    yield check_less(
        "The MLP serves close UEs better than sucre (25 to 50 m)",
        get_failure_rate(MLP, 37.5),
        get_failure_rate("sucre", 37.5),
    )
    yield check_less(
        "Far out it is still slightly better (175 to 200 m)",
        get_failure_rate(MLP, 187.5),
        get_failure_rate("sucre", 187.5),
    )
    yield check_less(
        "ACBPC serves the edge better (225 to 250 m)",
        get_failure_rate("acbpc", 237.5),
        get_failure_rate(MLP, 237.5),
    )
    yield check_greater(
        "ACBPC serves close UEs worse (25 to 50 m)",
        get_failure_rate("acbpc", 37.5),
        get_failure_rate(MLP, 37.5),
    )


_K0 = "inactive_ues"
_LOAD_SWEEP = _create_sweep(
    SCHEMES,
    _K0,
    (
        (100, 5000, 10_000, 20_000, 30_000),
        (100, *range(2000, 30_001, 2000)),
        (100, *range(500, 30_001, 500)),
    ),
)
_OVERLOAD_SWEEP = _create_sweep(
    _CLASSIFIERS, _K0, tuple(range(25_000, 40_001, step) for step in (5000, 2500, 500))
)
_ANTENNA_SWEEP = _create_sweep(
    _CLASSIFIERS,
    "antennas",
    ((1, 10, 50, 100), (1, 3, 5, 10, 20, 30, 40, 50, 60, 80, 100), (*range(1, 100, 2), 100)),
    inactive_ues=_FIG8_LOAD,
)
_SNR_SWEEP = _create_sweep(
    _CLASSIFIERS,
    "edge_snr_db",
    tuple(range(-8, 9, step) for step in (4, 2, 1)),
    inactive_ues=_FIG8_LOAD,
)
_DISTANCE_SWEEP = _create_sweep(SCHEMES, _K0, 3 * ([_CROWDED_LOAD],), evaluate_failures_by_distance)

ITEMS = {
    "fig4": _create_item(
        "Fig. 4: attempts (ANAA)", _LOAD_SWEEP, _K0, "attempts", _check_attempt_claims
    ),
    "fig5": _create_item(
        "Fig. 5: failures (FFAA)", _LOAD_SWEEP, _K0, "failure_rate", _check_failure_claims
    ),
    "fig6": _create_item(
        "Fig. 6: failures in overload", _OVERLOAD_SWEEP, _K0, "failure_rate", _check_overload_claims
    ),
    "fig7": _create_item(
        "Fig. 7: failures against antennas",
        _ANTENNA_SWEEP,
        "antennas",
        "failure_rate",
        _check_antenna_claims,
        " The paper does not state K0; this is Fig. 8's 28,000.",
    ),
    "fig8": _create_item(
        "Fig. 8: failures against edge SNR",
        _SNR_SWEEP,
        "edge_snr_db",
        "failure_rate",
        _check_snr_claims,
    ),
    "fig9": _create_item(
        "Fig. 9: throughput", _LOAD_SWEEP, _K0, "throughput", _check_throughput_claims
    ),
    "fig10": _create_item("Fig. 10: latency", _LOAD_SWEEP, _K0, "delay_ms", _check_latency_claims),
    "fig11": _create_item(
        "Fig. 11: failures against distance",
        _DISTANCE_SWEEP,
        "distance_m",
        "failure_rate",
        _check_distance_claims,
        " The paper does not state K0; this is 30,000.",
    ),
}
