"""MLP-SUCRe: a 2-5-1 network that predicts whether a UE is the strongest on its pilot."""

from pathlib import Path
from typing import Any

import numpy as np

from raenv.core.hooks import Columns
from raenv.policies.policy import Context
from raenv.utils.caching import Arrays, load_arrays
from raenv.utils.errors import UsageError
from raenv_agents.sucre import MimoRule

INPUT_BIAS = -1.0


def get_weights_path(interference: bool) -> Path:
    """Return the path of the bundled network for cells with or without `interference`."""
    name = "mlp-sucre-interference" if interference else "mlp-sucre"
    return Path(__file__).with_name("shipped") / f"{name}.safetensors"


def compute_log_inputs(columns: Columns) -> np.ndarray:
    """Return ln ρβτ and ln α̂ from the observation `columns`, with shape (2, rows)."""
    log_strength = np.log(columns.strength)
    return np.stack([log_strength, log_strength - np.log(columns.share)])


def normalize_inputs(log_inputs: np.ndarray, weights: Arrays) -> np.ndarray:
    """Apply the min-max normalization of (11) and (12), with the training set's range."""
    minimum, maximum = weights["low"][:, None], weights["high"][:, None]
    return (log_inputs - minimum) / (maximum - minimum)


def predict_strongest(log_inputs: np.ndarray, weights: Arrays) -> np.ndarray:
    """Evaluate (15) and (17). The output exceeds 1/2 where its pre-activation is positive."""
    hidden_weights = weights["hidden"]
    pre_activations = (
        hidden_weights[:, 1:] @ normalize_inputs(log_inputs, weights)
        + INPUT_BIAS * hidden_weights[:, :1]
    )
    return weights["output"] @ (1 + np.tanh(pre_activations / 2)) > 0  # twice the sigmoid (16)


class MlpSucre(MimoRule):
    """The paper's network, with bundled weights for cells with and without interference."""

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        path = get_weights_path(task.settings.interference)
        weights = load_arrays(path)
        if weights is None:
            raise UsageError(f"{path} is missing or damaged. Run 'raenv rebuild mlp-sucre'.")
        self._weights = weights

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return predict_strongest(compute_log_inputs(self.task.known(observations)), self._weights)
