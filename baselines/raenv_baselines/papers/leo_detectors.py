"""The LEO paper's results on the classifier: Tables II and III, and Figs. 4 and 6."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raenv.catalog.registry import DETECTORS
from raenv.leo.detectors.learned import TrainedDetector
from raenv.leo.detectors.recipes import PAPER_RECIPE, TRAINING_SNRS_DB, Recipe, draw_labelled_zones
from raenv.leo.settings import LeoSettings
from raenv.leo.waveform import Receiver
from raenv.reports.plotting import draw_curves
from raenv.reports.styles import colours
from raenv.utils.torch_tools import use_seed
from raenv_baselines.papers import leo_reference_values as reference
from raenv_baselines.papers.claims import (
    Claim,
    Estimate,
    check_close,
    check_condition,
    compute_wilson_half_width,
    select_rows,
)
from raenv_baselines.papers.item import Item, Job, Options, Rows
from raenv_baselines.papers.plotting import create_curve_plotter, create_panels

_TEST_SEED = 20_004
_QUICK_RECIPE = Recipe(30_000, 2, 256, 4e-3)
_HIGHER_SNRS_DB = tuple(range(-9, -3))


def create_detector(
    name: str,
    recipe: Recipe | None,
    snrs_db: Sequence[float] = TRAINING_SNRS_DB,
    **settings: object,
) -> TrainedDetector:
    """Return the detector `name`, which trains on first use by `recipe` or its default recipe."""
    return DETECTORS.load(name)(LeoSettings.build({"detector": name, **settings}), recipe, snrs_db)


def _generate_test_zones(
    detector: TrainedDetector, snrs_db: Sequence[float], count: int
) -> tuple[np.ndarray, np.ndarray]:
    return draw_labelled_zones(detector.settings, count, snrs_db, np.random.default_rng(_TEST_SEED))


def _measure_accuracy(
    detector: TrainedDetector, snr_db: float, zones: np.ndarray, classes: np.ndarray
) -> dict[str, float]:
    accuracy = float((detector.classify(zones, snr_db) == classes).mean())
    return {"accuracy": accuracy, "accuracy_ci": compute_wilson_half_width(accuracy, len(zones))}


def _get_recipe(options: Options) -> Recipe | None:
    return options.select_by_effort(_QUICK_RECIPE, None, PAPER_RECIPE)


def _describe_training(options: Options) -> str:
    return options.select_by_effort(
        "a short training (30,000 samples, 2 epochs), which falls well short of the paper",
        "each detector's own training recipe",
        "the paper's training recipe",
    )


def evaluate_accuracies(
    channel: str,
    names: Sequence[str],
    antennas: int,
    k: int,
    recipe: Recipe | None,
    test_count: int,
) -> Rows:
    """Return Table II's cells for the detectors `names`, which share training and test zones."""
    settings: dict[str, Any] = {"channel": channel, "antennas": antennas, "max_multiplicity": k}
    detectors = [create_detector(name, recipe, **settings) for name in names]
    training_zones = cache(detectors[0].draw_training_zones)
    test_set = _generate_test_zones(detectors[0], TRAINING_SNRS_DB, test_count)
    rows = []
    for name, detector in zip(names, detectors, strict=True):
        detector.draw_training_zones = training_zones  # type: ignore[method-assign]
        cell = {"channel": channel, "detector": name, "antennas": antennas, "K": k}
        expected = {"paper": reference.ACCURACY[channel, name, antennas, k]}
        rows.append(cell | _measure_accuracy(detector, TRAINING_SNRS_DB[0], *test_set) | expected)
    training_zones.cache_clear()  # a reference cycle would keep the zones in memory
    return rows


def _get_table2_test_count(options: Options) -> int:
    return options.select_by_effort(8_000, 60_000, 120_000)


def _create_table2_jobs(options: Options) -> Iterator[Job]:
    classes = (
        reference.CLASSES
        if options.all_classes
        else options.select_by_effort((6,), (3, 6), reference.CLASSES)
    )
    for channel, antennas, k in itertools.product(reference.CHANNELS, reference.ANTENNAS, classes):
        includes_dcra = options.select_by_effort(False, (antennas, k) == (8, 3), True)
        for names in [("dcra",)] * includes_dcra + [("dra", "cnn")]:
            cells = (channel, names, antennas, k)
            yield partial(
                evaluate_accuracies, *cells, _get_recipe(options), _get_table2_test_count(options)
            )


def _build_k_table(
    table: pd.DataFrame,
    row_levels: dict[str, Sequence[object]],
    format_cell: Callable[[dict[str, Any]], str],
) -> pd.DataFrame:
    """Pivot `table` to a column for each K and a row for each combination of `row_levels`."""
    rows = []
    for values in itertools.product(*row_levels.values()):
        filters = dict(zip(row_levels, values, strict=True))
        cells = {
            row["K"]: format_cell(row) for row in select_rows(table, **filters).to_dict("records")
        }
        rows.append(filters | {f"K = {k}": cells.get(k, "left out") for k in reference.CLASSES})
    return pd.DataFrame(rows)


def _format_table2(table: pd.DataFrame) -> pd.DataFrame:
    row_levels: dict[str, Sequence[object]] = {
        "channel": reference.CHANNELS,
        "detector": reference.DETECTORS,
        "antennas": reference.ANTENNAS,
    }
    return _build_k_table(
        table, row_levels, "{0[accuracy]:.3f} ± {0[accuracy_ci]:.3f} ({0[paper]:.3f})".format
    )


def _check_table2_claims(table: pd.DataFrame) -> Iterator[Claim]:
    absolute_errors = (table["accuracy"] - table["paper"]).abs()
    mean_error, max_error = absolute_errors.mean(), absolute_errors.max()
    yield check_condition(
        "Its printed cells (taken as a mean gap of 0.015 and a worst of 0.045)",
        f"mean gap {mean_error:.4f} and worst {max_error:.4f}, over {len(table)} cells",
        mean_error <= 0.015 and max_error <= 0.045,
    )
    by_detector = table.pivot(index=["channel", "antennas", "K"], columns="detector")["accuracy"]
    cnn_advantage = by_detector["cnn"] - by_detector["dra"]
    nlos_advantage, los_advantage = (cnn_advantage[channel] for channel in reference.CHANNELS)
    yield check_condition(
        "On TDL-B the classifiers are alike (taken as ± 0.02)",
        f"the CNN is {nlos_advantage.min():+.3f} to {nlos_advantage.max():+.3f} from DRA",
        nlos_advantage.abs().max() <= 0.02,
    )
    yield check_condition(
        "On TDL-D the CNN is consistently the best",
        f"it is ahead of DRA in {(los_advantage > 0).sum()} of {len(los_advantage)} cells",
        (los_advantage > 0).all(),
    )
    at_one_antenna, at_eight_antennas = los_advantage[1].mean(), los_advantage[8].mean()
    yield check_condition(
        "Its lead grows with the antennas",
        f"{at_one_antenna:+.3f} with 1, {at_eight_antennas:+.3f} with 8",
        at_eight_antennas > at_one_antenna,
    )


def count_parameters() -> Rows:
    rows = []
    for (name, antennas, k), expected in reference.PARAMETERS.items():
        with use_seed(0):
            network = create_detector(name, None, antennas=antennas, max_multiplicity=k).build()
        count = sum(weights.numel() for weights in network.parameters())
        cell = {"detector": name, "antennas": antennas, "K": k}
        rows.append(cell | {"parameters": count, "paper": expected})
    return rows


def _check_table3_claims(table: pd.DataFrame) -> Iterator[Claim]:
    cnn = select_rows(table, detector="cnn")
    for label, cells in (
        ("2, 4 and 8 antennas", cnn["antennas"] > 1),
        ("1 antenna", cnn["antennas"] == 1),
    ):
        excess = (cnn["parameters"] - cnn["paper"])[cells]
        measurement = f"{excess.max()} more" if excess.any() else "the same"
        yield check_condition(f"The CNN's counts for {label}", measurement, not excess.any())
    parameter_counts = select_rows(table, antennas=8, K=6).set_index("detector")["parameters"]
    for name, expected in (("dra", 73), ("dcra", 2600)):
        ratio = Estimate(parameter_counts[name] / parameter_counts["cnn"])
        yield check_close(
            f"Times fewer parameters than {name.upper()}", expected, ratio, expected / 50
        )


def evaluate_generalisation(recipe: Recipe | None, test_count: int) -> Rows:
    """Return the accuracy of one CNN at each SNR, within and above its training range."""
    detector = create_detector("cnn", recipe)
    return [
        {"agent": "cnn", "snr_db": snr_db}
        | _measure_accuracy(detector, snr_db, *_generate_test_zones(detector, [snr_db], test_count))
        for snr_db in (*TRAINING_SNRS_DB, *_HIGHER_SNRS_DB)
    ]


def _check_generalisation_claims(table: pd.DataFrame) -> Iterator[Claim]:
    is_above_range = table["snr_db"].isin(_HIGHER_SNRS_DB)
    in_range_accuracy, above_range_accuracy = (
        table["accuracy"][~is_above_range].mean(),
        table["accuracy"][is_above_range].min(),
    )
    measurement = (
        f"{in_range_accuracy:.3f} where it was trained; at least {above_range_accuracy:.3f} above"
    )
    yield check_condition(
        "It generalises to −9..−4 dB (taken as losing under 0.02)",
        measurement,
        in_range_accuracy - above_range_accuracy < 0.02,
    )


def find_collision_patterns() -> Rows:
    """Return an example of each collision pattern, from 2,000 two-UE zones on one antenna."""
    receiver = Receiver(LeoSettings.build({}))
    zones = receiver.draw_isolated_zones(np.random.default_rng(_TEST_SEED), 2, 2000, -10)[:, 0]
    second_peak, first_peak = np.sort(zones)[:, -2:].T
    cases = {
        "(a) Two separate peaks": second_peak > 0.7,
        "(b) One peak: constructive": (first_peak > 1.6) & (second_peak < 0.5),
        "(c) No peak: destructive": first_peak < 0.35,
    }
    return [
        {"case": case, "lag": lag, "magnitude": magnitude, "share_of_zones": float(mask.mean())}
        for case, mask in cases.items()
        for lag, magnitude in enumerate(zones[mask.argmax()].tolist())
    ]


def _draw_patterns(table: pd.DataFrame) -> Figure:
    figure, axes = create_panels(3)
    for panel, (case, zone) in zip(axes, table.groupby("case"), strict=True):
        panel.bar(zone["lag"], zone["magnitude"], 0.5, color=colours(["cnn"])["cnn"], zorder=2)
        panel.set(title=case, xlabel="Lag in the zone (samples)", xticks=zone["lag"])
        panel.set_ylim(0, 1.1 * table["magnitude"].max())
    axes[0].set_ylabel("Correlation magnitude")
    return figure


def _check_pattern_claims(table: pd.DataFrame) -> Iterator[Claim]:
    for case, proportion in table.groupby("case")["share_of_zones"].first().items():
        yield check_condition(
            f"Two UEs can look like {case}", f"in {proportion:.1%} of such zones", proportion > 0
        )


def evaluate_detection_errors(antennas: int, snr_db: int, recipe: Recipe, test_count: int) -> Rows:
    """Return one point of Fig. 6, from a CNN that is trained for `antennas` and `snr_db`."""
    detector = create_detector("cnn", recipe, [snr_db], antennas=antennas)
    zones, classes = _generate_test_zones(detector, [snr_db], test_count)
    is_classified_idle = detector.classify(zones, snr_db) == 0
    row: dict[str, Any] = {"agent": "cnn", "antennas": antennas, "snr_db": snr_db}
    for name, errors in (
        ("misdetection", is_classified_idle[classes > 0]),
        ("false_alarm", ~is_classified_idle[classes == 0]),
    ):
        row |= {
            name: errors.mean(),
            f"{name}_ci": compute_wilson_half_width(errors.mean(), len(errors)),
        }
    return [row]


def _create_fig6_jobs(options: Options) -> Iterator[Job]:
    recipe = options.select_by_effort(
        _QUICK_RECIPE, Recipe(70_000, 8, 256, 1e-2), PAPER_RECIPE._replace(samples=70_000)
    )
    for antennas, snr_db in itertools.product(
        (2, 8), range(-22, -9, options.select_by_effort(4, 1, 1))
    ):
        yield partial(
            evaluate_detection_errors,
            antennas,
            snr_db,
            recipe,
            options.select_by_effort(21_000, 210_000, 210_000),
        )


_ERROR_TARGETS = {"misdetection": 1e-2, "false_alarm": 1e-3}


def _draw_errors(table: pd.DataFrame) -> Figure:
    figure, axes = create_panels(2)
    for panel, (metric, target) in zip(axes, _ERROR_TARGETS.items(), strict=True):
        # A logarithmic axis cannot show a rate of zero.
        draw_curves(panel, table[table[metric] > 0], metric, "snr_db", ["antennas"], log=False)
        panel.axhline(target, color="black", linewidth=1, label="3GPP target")
        panel.set(yscale="log", ylim=(1e-6, 1), ylabel=f"{panel.get_ylabel()} probability")
        panel.legend(fontsize=8, handlelength=3.5)
    return figure


def _check_fig6_claims(table: pd.DataFrame) -> Iterator[Claim]:
    for antennas, curve in table.groupby("antennas"):
        misses_target = (curve[list(_ERROR_TARGETS)] >= list(_ERROR_TARGETS.values())).any(axis=1)
        min_snr_db = curve["snr_db"][~misses_target[::-1].cummax()].min()
        yield check_close(
            f"Lowest SNR (dB) that meets both targets, if {antennas} antennas",
            -13,
            Estimate(min_snr_db),
            1,
        )


ITEMS = {
    "table2": Item(
        "Table II: accuracy of the classifiers",
        _create_table2_jobs,
        lambda options: (
            f"{_describe_training(options)}, and {_get_table2_test_count(options):,} test zones "
            "a cell. The paper's value is in brackets."
        ),
        _check_table2_claims,
        format_table=_format_table2,
    ),
    "table3": Item(
        "Table III: parameters of the classifiers",
        lambda options: [partial(count_parameters)],
        lambda options: "counted on the networks. The paper's value is in brackets.",
        _check_table3_claims,
        format_table=lambda table: _build_k_table(
            table,
            {"detector": reference.DETECTORS, "antennas": reference.ANTENNAS},
            "{0[parameters]:,} ({0[paper]:,})".format,
        ),
    ),
    "generalisation": Item(
        "Section V: accuracy above the SNRs of training",
        lambda options: [
            partial(
                evaluate_generalisation, options.select_by_effort(None, None, PAPER_RECIPE), 30_000
            )
        ],
        lambda options: "one CNN, trained at −13 to −10 dB, and 30,000 test zones at each SNR.",
        _check_generalisation_claims,
        create_curve_plotter("snr_db", "accuracy"),
    ),
    "fig4": Item(
        "Fig. 4: what two UEs on one preamble look like",
        lambda options: [partial(find_collision_patterns)],
        lambda options: "the first zone of each kind among 2,000, on one antenna at −10 dB.",
        _check_pattern_claims,
        _draw_patterns,
    ),
    "fig6": Item(
        "Fig. 6: misdetection and false alarms",
        _create_fig6_jobs,
        lambda options: (
            "a CNN trained at each SNR on "
            f"{options.select_by_effort('30,000', '70,000', '70,000')} zones. The "
            "paper does not state its antennas. Points with no error at all are not drawn."
        ),
        _check_fig6_claims,
        _draw_errors,
    ),
}
