"""The MLP-SUCRe paper's results on the classifier: Tables 2 to 5, and Fig. 3."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from raenv.catalog.registry import AGENTS
from raenv.reports.styles import colours
from raenv_agents import mlp_training
from raenv_baselines.papers.claims import (
    Claim,
    Estimate,
    check_close,
    check_condition,
    check_greater,
    compute_wilson_half_width,
    get_estimate,
)
from raenv_baselines.papers.item import Item, Options, Rows
from raenv_baselines.papers.plotting import create_panels

_METRICS = ("recall", "precision", "f_measure", "accuracy")
# The paper's values, in the order of _METRICS.
_PAPER_TABLE2 = {
    3: (0.7414, 0.8380, 0.7867, 0.9719),
    4: (0.7414, 0.8380, 0.7867, 0.9718),
    5: (0.7485, 0.8355, 0.7896, 0.9721),
    6: (0.7567, 0.8192, 0.7867, 0.9713),
    7: (0.7079, 0.8532, 0.7738, 0.9713),
    8: (0.7941, 0.7925, 0.7933, 0.9713),
    9: (0.7763, 0.8079, 0.7918, 0.9718),
    10: (0.7689, 0.8081, 0.7918, 0.9713),
}
_PAPER_TABLE3 = {
    0.01: (0.7738, 0.8113, 0.7921, 0.9718),
    0.05: (0.7556, 0.8225, 0.7876, 0.9716),
    0.1: (0.7280, 0.8567, 0.7871, 0.9720),
    0.15: (0.7617, 0.8355, 0.7880, 0.9714),
    0.2: (0.7485, 0.8355, 0.7896, 0.9721),
}
_CONFUSION_METRICS = ("recall", "precision", "recall_others", "precision_others", "accuracy")
_PAPER_CONFUSION = {
    (False, "mlp-sucre"): dict(
        zip(_CONFUSION_METRICS, (0.765, 0.858, 0.991, 0.983, 0.975), strict=True)
    ),
    (False, "sucre"): {"recall": 0.417, "accuracy": 0.96},
    (False, "bayes"): {"recall": 0.748, "accuracy": 0.973},
    (True, "mlp-sucre"): dict(
        zip(_CONFUSION_METRICS, (0.742, 0.841, 0.989, 0.981, 0.972), strict=True)
    ),
}


def _get_training_size(options: Options) -> tuple[int, int]:
    """Return the sample count and the maximum epoch count."""
    sample_count = mlp_training.PAPER_SAMPLE_COUNT
    return options.select_by_effort(
        (100_000, 150), (sample_count, 300), (sample_count, mlp_training.PAPER_MAX_EPOCHS)
    )


def _describe_training(options: Options) -> str:
    return "{:,} samples with interference, 80% to train on for up to {} epochs.".format(
        *_get_training_size(options)
    )


def _create_metrics_row(
    predictions: np.ndarray, labels: np.ndarray, expected: dict[str, float]
) -> dict[str, float]:
    row = mlp_training.compute_classification_metrics(predictions, labels)
    denominators = {"recall": labels.sum(), "precision": predictions.sum()}
    denominators |= {f"{name}_others": len(labels) - count for name, count in denominators.items()}
    denominators |= {"accuracy": len(labels), "f_measure": labels.sum()}
    intervals = {
        f"{name}_ci": compute_wilson_half_width(row[name], denominators[name]) for name in row
    }
    return row | intervals | {f"{name}_paper": value for name, value in expected.items()}


def evaluate_training(
    sample_count: int, max_epochs: int, expected: tuple[float, ...], **hyperparameters: Any
) -> Rows:
    """Train one network with `hyperparameters`, and return its metrics with the paper's."""
    split = mlp_training.collect_dataset(True, sample_count)
    network, _ = mlp_training.train_network(split, max_epochs=max_epochs, **hyperparameters)
    paper_metrics = dict(zip(_METRICS, expected, strict=True))
    predictions = mlp_training.predict_validation_labels(split, network)
    return [hyperparameters | _create_metrics_row(predictions, split.validation[1], paper_metrics)]


def _format_table(key: str, metrics: tuple[str, ...], table: pd.DataFrame) -> pd.DataFrame:
    def format_cell(row: dict[Any, Any], name: str) -> str:
        expected = row.get(f"{name}_paper")
        return f"{Estimate(row[name], row[f'{name}_ci'])}" + (
            "" if pd.isna(expected) else f" ({expected:g})"
        )

    rows = table.to_dict("records")
    return pd.DataFrame(
        [{key: row[key]} | {name: format_cell(row, name) for name in metrics} for row in rows]
    )


def _create_sweep_item(title: str, key: str, expected: dict[Any, Any]) -> Item:
    def check_claims(table: pd.DataFrame) -> Iterator[Claim]:
        min_accuracy, max_accuracy = table["accuracy"].min(), table["accuracy"].max()
        statement = (
            f"The choice of {key.replace('_', ' ')} hardly moves the accuracy (taken as 0.002)"
        )
        yield check_condition(
            statement,
            f"{min_accuracy:.4f} to {max_accuracy:.4f}",
            max_accuracy - min_accuracy <= 0.002,
        )

    return Item(
        title,
        lambda options: [
            partial(evaluate_training, *_get_training_size(options), row, **{key: value})
            for value, row in expected.items()
        ],
        lambda options: f"{_describe_training(options)} The paper's value is in brackets.",
        check_claims,
        format_table=partial(_format_table, key, _METRICS),
    )


def evaluate_classifiers(interference: bool) -> Rows:
    """Return the classification metrics of each rule on the validation samples."""
    split = mlp_training.collect_dataset(interference)
    observations, labels = split.validation
    return [
        {"agent": name}
        | _create_metrics_row(
            AGENTS.load(name)(split.task).predict(observations)[0] == 1,
            labels,
            _PAPER_CONFUSION.get((interference, name), {}),
        )
        for name in ("mlp-sucre", "sucre", "bayes")
    ]


def _check_confusion_claims(table: pd.DataFrame) -> Iterator[Claim]:
    get_mlp_estimate = partial(get_estimate, table, agent="mlp-sucre")
    for name, tolerance in (("recall", 0.03), ("precision", 0.03), ("accuracy", 0.01)):
        yield check_close(
            f"The MLP's {name}",
            get_mlp_estimate(f"{name}_paper").mean,
            get_mlp_estimate(name),
            tolerance,
        )
    for baseline in ("sucre", "bayes"):
        yield check_greater(
            f"It is more accurate than {baseline}",
            get_mlp_estimate("accuracy"),
            get_estimate(table, "accuracy", agent=baseline),
        )


def _create_confusion_item(title: str, interference: bool) -> Item:
    return Item(
        title,
        lambda options: [partial(evaluate_classifiers, interference)],
        lambda options: (
            "the bundled network on its 200,000 validation samples. `_others` is of the UEs that "
            "are not the strongest. The paper's value is in brackets."
        ),
        _check_confusion_claims,
        format_table=partial(_format_table, "agent", _CONFUSION_METRICS),
    )


def record_training_errors(sample_count: int, max_epochs: int) -> Rows:
    """Train one network, and return its mean squared error in each epoch."""
    _, errors = mlp_training.train_network(
        mlp_training.collect_dataset(True, sample_count), max_epochs=max_epochs
    )
    return [{"epoch": epoch, "mse": error} for epoch, error in enumerate(errors, 1)]


def _draw_convergence(table: pd.DataFrame) -> Figure:
    figure, (axes,) = create_panels()
    axes.plot(table["epoch"], table["mse"], color=colours(["mlp-sucre"])["mlp-sucre"])
    axes.set(xlabel="Epoch", ylabel="Mean squared error, equation (14)", xscale="log")
    return figure


def _check_convergence_claims(table: pd.DataFrame) -> Iterator[Claim]:
    yield check_close("The final MSE", 0.010263, Estimate(table["mse"].iloc[-1]), 0.001)
    has_converged = abs(table["mse"].diff().iloc[-1]) < 1e-7
    measurement = f"{'reached' if has_converged else 'not reached'} after {len(table)} epochs"
    yield check_condition(
        "A precision of 1e-7 is not reached within 1,000 epochs", measurement, not has_converged
    )


ITEMS = {
    "table2": _create_sweep_item("Table 2: the number of hidden neurons", "neurons", _PAPER_TABLE2),
    "table3": _create_sweep_item("Table 3: the learning rate", "learning_rate", _PAPER_TABLE3),
    "fig3": Item(
        "Fig. 3: the training error",
        lambda options: [partial(record_training_errors, *_get_training_size(options))],
        _describe_training,
        _check_convergence_claims,
        _draw_convergence,
    ),
    "table4": _create_confusion_item("Table 4: classification without interference", False),
    "table5": _create_confusion_item("Table 5: classification with interference", True),
}
