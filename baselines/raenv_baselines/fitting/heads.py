"""Output heads, which map a fitted function's real outputs to a station's or a UE's actions.

`targets` has shape (samples, values), as `Actions.extract_samples` returns it.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_softmax, softmax

from raenv.core.actions import Actions
from raenv.core.system import System


class OutputHead(ABC):
    min_step: float  # the smallest initial step of a search for an affine function
    direction_count: int  # the principal components along which fine-tuning moves a network

    def __init__(self, actions: Actions) -> None:
        self._actions = actions

    @abstractmethod
    def decode_affine_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return a policy's result for `outputs` of shape (functions, observations)."""

    @abstractmethod
    def decode_network_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return a policy's result for the `outputs` of an SB3 actor."""

    @abstractmethod
    def compute_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the summed imitation loss of affine `outputs`, and its gradient."""

    @abstractmethod
    def convert_to_units(self, targets: np.ndarray) -> np.ndarray:
        """Return the units of the actions that `targets` encode."""

    @abstractmethod
    def create_search_basis(self, output_count: int) -> tuple[np.ndarray, float]:
        """Return what each fine-tuned value adds to a network's outputs, and the initial sigma."""


class ClippedHead(OutputHead):
    """A station's head: the outputs are its units, clipped to [0, 1]."""

    min_step, direction_count = 0.1, 5

    def decode_affine_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return self._actions.from_units(outputs.T.clip(0, 1))

    def decode_network_outputs(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1) if self._actions.sizes else outputs

    def compute_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        errors = outputs - targets
        errors[((targets >= 1) & (errors > 0)) | ((targets <= 0) & (errors < 0))] = 0
        return np.square(errors).sum(), 2 * errors

    def convert_to_units(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def create_search_basis(self, output_count: int) -> tuple[np.ndarray, float]:
        sizes = self._actions.sizes  # discrete levels get a linear ramp
        return np.linspace(-40, 40, sizes[0])[None] if sizes else np.eye(output_count), 0.05


class SoftmaxHead(OutputHead):
    """A UE's head: the outputs are logits. An affine function's logit for choice 0 is zero."""

    min_step, direction_count = 0.5, 7

    def decode_affine_outputs(self, outputs: np.ndarray) -> np.ndarray:
        logits = np.vstack([np.zeros_like(outputs[0]), outputs])
        # The floor avoids subnormal numbers, which are slow.
        odds = np.exp(np.maximum(logits - logits.max(axis=0), -60))
        return (odds / odds.sum(axis=0)).T

    def decode_network_outputs(self, outputs: np.ndarray) -> np.ndarray:
        if outputs.shape[1] == 2:
            return expit(outputs[:, 1] - outputs[:, 0])
        return softmax(outputs, axis=1)

    def compute_loss(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(np.insert(outputs, 0, 0, axis=1), axis=1)
        loss = -(np.c_[1 - targets.sum(axis=1), targets] * log_probabilities).sum()
        return loss, np.exp(log_probabilities[:, 1:]) - targets

    def convert_to_units(self, targets: np.ndarray) -> np.ndarray:
        """Return each choice's probability, given that no earlier one was taken."""
        return targets / np.maximum(1 - targets.cumsum(axis=1) + targets, 1e-9)

    def create_search_basis(self, output_count: int) -> tuple[np.ndarray, float]:
        basis = np.eye(self._actions.slot_values + 1)[1:]
        return basis, 1 / len(basis) ** 2


def create_head(task: System) -> OutputHead:
    return SoftmaxHead(task.actions) if task.ues_decide else ClippedHead(task.actions)
