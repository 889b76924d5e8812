"""Section 2.2 of the MLP-SUCRe paper: data collection, preprocessing, training and validation."""

import functools
import math
from typing import NamedTuple

import numba
import numpy as np

from raenv.mimo.systems import CrowdedMimo
from raenv.utils.caching import Arrays
from raenv_agents.mlp_sucre import (
    INPUT_BIAS,
    compute_log_inputs,
    normalize_inputs,
    predict_strongest,
)
from raenv_agents.sucre import Samples, generate_strongest_ue_dataset

PAPER_SAMPLE_COUNT, PAPER_MAX_EPOCHS = 1_000_000, 1000
_MSE_TOLERANCE = 1e-7  # ξ: training stops when the MSE changes by less in one epoch
_SEED = 30_002


class DatasetSplit(NamedTuple):
    task: CrowdedMimo
    training: Samples
    validation: Samples


@functools.cache
def collect_dataset(interference: bool, sample_count: int = PAPER_SAMPLE_COUNT) -> DatasetSplit:
    """Draw `sample_count` SUCRe decisions over `K0_GRID`: 80% to train on, 20% to validate."""
    task = CrowdedMimo({"interference": interference})
    observations, labels = generate_strongest_ue_dataset(task, sample_count, _SEED)
    split_index = sample_count * 4 // 5
    return DatasetSplit(
        task,
        (observations[:split_index], labels[:split_index]),
        (observations[split_index:], labels[split_index:]),
    )


@numba.njit(fastmath=True)
def _train_epoch(
    inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, learning_rate: float
) -> tuple[float, np.ndarray]:
    """Update `weights` in place by one epoch of per-sample backpropagation.

    Each row of `weights` belongs to one hidden neuron: its bias weight, its two input weights and
    its output weight. Return the MSE of (14) and the mean weights over the epoch.
    """
    activations, weight_sums, squared_error = np.empty(len(weights)), np.zeros_like(weights), 0.0
    for sample_index in range(len(labels)):
        strength, estimate = inputs[0, sample_index], inputs[1, sample_index]
        output_sum = 0.0
        for neuron, row in enumerate(weights):
            input_sum = row[0] * INPUT_BIAS + row[1] * strength + row[2] * estimate
            activations[neuron] = 1 / (1 + math.exp(-input_sum))
            output_sum += row[3] * activations[neuron]
        output = 1 / (1 + math.exp(-output_sum))
        error = labels[sample_index] - output
        squared_error += error * error
        output_delta = learning_rate * error * output * (1 - output)
        for neuron in range(len(weights)):
            hidden_delta = (
                output_delta * weights[neuron, 3] * activations[neuron] * (1 - activations[neuron])
            )
            weights[neuron, 0] += hidden_delta * INPUT_BIAS
            weights[neuron, 1] += hidden_delta * strength
            weights[neuron, 2] += hidden_delta * estimate
            weights[neuron, 3] += output_delta * activations[neuron]
            for column in range(4):
                weight_sums[neuron, column] += weights[neuron, column]
    return squared_error / (2 * len(labels)), weight_sums / len(labels)


def train_network(
    split: DatasetSplit,
    neurons: int = 5,
    learning_rate: float = 0.2,
    max_epochs: int = PAPER_MAX_EPOCHS,
) -> tuple[Arrays, list[float]]:
    """Train a network with `neurons` hidden neurons, and return it with each epoch's MSE.

    The weights are the last epoch's mean: at this learning rate the final ones depend on the
    last few samples, enough to move the recall by several points.
    """
    observations, labels = split.training
    log_inputs = compute_log_inputs(split.task.known(observations))
    network = {"low": log_inputs.min(axis=1), "high": log_inputs.max(axis=1)}
    inputs = normalize_inputs(log_inputs, network)
    weights = np.random.default_rng(_SEED).uniform(-0.5, 0.5, (neurons, 4))
    errors: list[float] = []
    for _ in range(max_epochs):
        error, mean_weights = _train_epoch(inputs, labels, weights, learning_rate)
        errors.append(error)
        if len(errors) > 1 and abs(errors[-1] - errors[-2]) < _MSE_TOLERANCE:
            break
    mean_weights = mean_weights.astype(np.float32)
    return network | {"hidden": mean_weights[:, :3], "output": mean_weights[:, 3]}, errors


def compute_classification_metrics(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the metrics of section 2.2.4. Those named `*_others` are of the negative class."""
    is_positive = labels == 1
    recall, precision = predictions[is_positive].mean(), is_positive[predictions].mean()
    return {
        "recall": recall,
        "precision": precision,
        "f_measure": 2 * precision * recall / (precision + recall),
        "accuracy": (predictions == is_positive).mean(),
        "recall_others": 1 - predictions[~is_positive].mean(),
        "precision_others": 1 - is_positive[~predictions].mean(),
    }


def predict_validation_labels(split: DatasetSplit, network: Arrays) -> np.ndarray:
    """Return whether `network` classifies each validation sample as the strongest UE."""
    return predict_strongest(compute_log_inputs(split.task.known(split.validation[0])), network)


def validate_network(split: DatasetSplit, network: Arrays) -> dict[str, float]:
    """Return the classification metrics of `network` on the validation samples."""
    return compute_classification_metrics(
        predict_validation_labels(split, network), split.validation[1]
    )
