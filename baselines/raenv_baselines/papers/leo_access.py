"""The LEO paper's end-to-end results: Figs. 7 to 12."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from raenv.catalog.registry import SATELLITE
from raenv.core.lookup import make_task
from raenv.evaluation.comparison import compare
from raenv.leo.detection import load_detector
from raenv.leo.detectors.recipes import PAPER_RECIPE, TRAINING_SNRS_DB, Recipe
from raenv.leo.detectors.tables import extract_confusion, load_detection_table
from raenv.leo.p_star import compute_p_star_table
from raenv.policies.agents import Agent
from raenv_agents.step3 import Step3Rule
from raenv_baselines.papers.claims import (
    Claim,
    Estimate,
    check_greater,
    check_less,
    check_less_at_all_points,
    get_estimate,
    select_rows,
)
from raenv_baselines.papers.item import Item, Job, JobFactory, Options, Rows, extract_metrics
from raenv_baselines.papers.leo_detectors import create_detector
from raenv_baselines.papers.plotting import create_curve_plotter
from raenv_baselines.papers.user_agent import UserAgent, create_agent

SCHEMES = ("conventional", "dra", "dcra", "mt-ecd", "s-ecd", "s-ecd-ideal", "p-star")
# The detector and the default K of each scheme that trains a network.
_TRAINED_DETECTORS = {"p-star": ("cnn", 6), "dra": ("dra", 6), "dcra": ("dcra", 3)}
_MIN_LOAD, _MAX_LOAD = 4, 52


class PaperPStar(Step3Rule):
    """P* with the paper's Q in (16): the confusion matrix under the conditions of training.

    Unlike that of `p-star`, this matrix depends on neither the SNR nor the Doppler error in use.
    """

    @classmethod
    def compute_probabilities(cls, task: Any, pool: int = 0) -> np.ndarray:
        settings = task.settings.model_copy(update={"residual_doppler_hz": 0, "power_error_db": 0})
        detector = load_detector(settings)
        tables = [load_detection_table(detector, snr_db)["shares"] for snr_db in TRAINING_SNRS_DB]
        confusion = extract_confusion(np.mean(tables, axis=0))
        return compute_p_star_table(confusion, settings.pools[pool].size, exact=False)


def evaluate_agent(
    agent: str | UserAgent, arrivals: int, seed_count: int, recipe: Recipe | None, **overrides: Any
) -> Rows:
    """Return the metrics of `agent` at the load `arrivals`. A `recipe` retrains its detector."""
    row = create_agent(agent, **overrides)
    env_id = agent.env_id if isinstance(agent, UserAgent) else SATELLITE
    if recipe and isinstance(agent, str) and agent in _TRAINED_DETECTORS:
        name, k = _TRAINED_DETECTORS[agent]
        k = overrides.get("max_multiplicity", k)
        row.settings["detector"] = create_detector(name, recipe, max_multiplicity=k).network
    if agent == "p-star":
        row = Agent(PaperPStar(make_task(env_id, row.settings)), row.name, **row.settings)
    table = compare(env_id, row, arrivals=arrivals, traffic="fixed", seeds=seed_count, warmup=0)
    return [{"agent": row.name, "arrivals": arrivals, **overrides, **extract_metrics(table)}]


def _get_seed_count(options: Options) -> int:
    return options.select_by_effort(2, 3, 8)


def _create_sweep(
    agents: Sequence[str], setting: str | None = None, values: Sequence[object] = (None,)
) -> JobFactory:
    def create_jobs(options: Options) -> Iterator[Job]:
        loads = range(_MIN_LOAD, _MAX_LOAD + 1, options.select_by_effort(24, 4, 4))
        swept_values = options.select_by_effort(
            dict.fromkeys([values[0], values[-1]]), values, values
        )
        recipe = options.select_by_effort(None, None, PAPER_RECIPE)
        # Consecutive jobs differ in `setting`, so that two workers do not train one detector.
        for load, value in itertools.product(loads, swept_values):
            overrides = {setting: value} if setting else {}
            all_agents: list[str | UserAgent] = list(agents)
            # A policy runs only with the K that it was trained for.
            if options.agent and options.agent.settings.get(setting or "", value) == value:
                all_agents.append(options.agent)
            for agent in all_agents:
                yield partial(
                    evaluate_agent, agent, load, _get_seed_count(options), recipe, **overrides
                )

    return create_jobs


def _describe_method(options: Options) -> str:
    recipe = options.select_by_effort(
        "their own recipes", "their own recipes", "the paper's recipe"
    )
    return (
        f"a fixed number of new UEs in each of 2,000 slots from an empty system, on "
        f"{_get_seed_count(options)} seeds. Detectors are trained by {recipe}. "
        "P* uses the paper's Q, the CNN's confusion matrix at the SNRs of training."
    )


def _check_delay_claims(table: pd.DataFrame) -> Iterator[Claim]:
    def get_delay(agent: str, arrivals: int) -> Estimate:
        return get_estimate(table, "delay_ms", agent=agent, arrivals=arrivals)

    for load in (_MIN_LOAD, _MAX_LOAD):
        slowest_scheme = max(
            ("dra", "dcra", "mt-ecd", "s-ecd-ideal", "p-star"),
            key=partial(get_delay, arrivals=load),
        )
        statement = (
            f"Practical S-eCD is the slowest early detector ({load} UEs; against {slowest_scheme})"
        )
        yield check_greater(statement, get_delay("s-ecd", load), get_delay(slowest_scheme, load))
    yield check_less(
        "Ideal S-eCD is quicker (28 UEs)", get_delay("s-ecd-ideal", 28), get_delay("s-ecd", 28)
    )
    for scheme in ("dra", "mt-ecd"):
        statement = f"Under heavy load {scheme} is slower than P* ({_MAX_LOAD} UEs)"
        yield check_greater(statement, get_delay(scheme, _MAX_LOAD), get_delay("p-star", _MAX_LOAD))
    yield check_less(
        "At low load P* is quicker than DCRA (28 UEs)",
        get_delay("p-star", 28),
        get_delay("dcra", 28),
    )
    statement = f"The two may cross as the load grows ({_MAX_LOAD} UEs)"
    yield check_greater(statement, get_delay("p-star", _MAX_LOAD), get_delay("dcra", _MAX_LOAD))
    yield check_less_at_all_points(
        "P* is no slower than the conventional scheme",
        table,
        "arrivals",
        "delay_ms",
        "p-star",
        "conventional",
    )


def _check_success_claims(table: pd.DataFrame) -> Iterator[Claim]:
    get_admitted = partial(get_estimate, table, "successes_per_slot", arrivals=_MAX_LOAD)
    best_scheme = max(
        ("dra", "mt-ecd", "s-ecd", "s-ecd-ideal"), key=lambda name: get_admitted(agent=name)
    )
    for scheme in ("p-star", "dcra"):
        statement = f"At {_MAX_LOAD} UEs {scheme} admits more than any scheme that only backs off"
        yield check_greater(statement, get_admitted(agent=scheme), get_admitted(agent=best_scheme))
    statement = f"P* admits more than DCRA ({_MAX_LOAD} UEs)"
    yield check_greater(statement, get_admitted(agent="p-star"), get_admitted(agent="dcra"))


def _check_pusch_claims(table: pd.DataFrame) -> Iterator[Claim]:
    yield check_less_at_all_points(
        "P* uses PUSCH better than DCRA", table, "arrivals", "pusch_utilization", "dcra", "p-star"
    )


def _create_sensitivity_item(
    title: str, setting: str, degradation: str, values: Sequence[object]
) -> Item:
    """Return a figure of P* against `setting`, whose `values` go from the best to the worst."""

    def check_claims(table: pd.DataFrame) -> Iterator[Claim]:
        table = select_rows(table, agent="p-star", arrivals=_MAX_LOAD)
        best_value, *_, worst_value = table[setting]
        conditions = f"({worst_value:g} against {best_value:g}, at {_MAX_LOAD} UEs)"
        for metric, check_ordering, effect in (
            ("delay_ms", check_greater, "lengthens the delay"),
            ("successes_per_slot", check_less, "admits fewer UEs"),
        ):
            estimates = (
                get_estimate(table, metric, **{setting: value})
                for value in (worst_value, best_value)
            )
            yield check_ordering(f"{degradation} {effect} {conditions}", *estimates)

    draw_figure = create_curve_plotter(
        "arrivals", "successes_per_slot", "delay_ms", variant=setting
    )
    return Item(
        title,
        _create_sweep(["p-star"], setting, values),
        _describe_method,
        check_claims,
        draw_figure,
    )


ITEMS = {
    "fig7": Item(
        "Fig. 7: delay",
        _create_sweep(SCHEMES),
        _describe_method,
        _check_delay_claims,
        create_curve_plotter("arrivals", "delay_ms", log=True),
    ),
    "fig8": Item(
        "Fig. 8: admitted UEs",
        _create_sweep(SCHEMES),
        _describe_method,
        _check_success_claims,
        create_curve_plotter("arrivals", "successes_per_slot"),
    ),
    "fig9": Item(
        "Fig. 9: PUSCH utilization",
        _create_sweep(SCHEMES),
        _describe_method,
        _check_pusch_claims,
        create_curve_plotter("arrivals", "pusch_utilization"),
    ),
    "fig10": _create_sensitivity_item(
        "Fig. 10: the number of classes, K", "max_multiplicity", "A lower K", (6, 5, 4, 3, 2)
    ),
    "fig11": _create_sensitivity_item("Fig. 11: low SNR", "snr_db", "A lower SNR", (-13, -15, -17)),
    "fig12": _create_sensitivity_item(
        "Fig. 12: residual Doppler", "residual_doppler_hz", "Doppler", (0, 10, 250)
    ),
}
