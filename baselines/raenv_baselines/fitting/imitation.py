"""Regressions on another policy's actions, which give a search its starting points.

`observations` is (samples, entries). `actions` is (samples, values), and holds a station's units,
or the probabilities of a UE's choices from 1 on.
"""

import numpy as np
from scipy.optimize import minimize

from raenv_baselines.fitting.heads import OutputHead

_RIDGE = 1e-6


def compute_standardized_basis(observations: np.ndarray) -> np.ndarray:
    """Return affine functions as rows: 1, and each entry that varies, as a z-score."""
    mean, deviation = observations.mean(axis=0), observations.std(axis=0)
    (varying,) = (deviation > 1e-6).nonzero()
    z_scores = np.c_[-mean, np.eye(len(mean))][varying] / deviation[varying, None]
    return np.vstack([np.eye(1, 1 + len(mean)), z_scores])


def fit_affine_functions(
    observations: np.ndarray, actions: np.ndarray, head: OutputHead
) -> np.ndarray:
    """Return a row for each column of `actions`: the intercept, and a weight for each entry."""
    basis = compute_standardized_basis(observations)
    inputs = np.insert(observations, 0, 1, axis=1) @ basis.T

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = inputs @ weights.reshape(-1, len(basis)).T
        loss, output_gradient = head.compute_loss(outputs, actions)
        gradient = (output_gradient.T @ inputs).ravel() / len(inputs)
        return loss / len(inputs) + _RIDGE * weights @ weights, gradient + 2 * _RIDGE * weights

    start = np.zeros(actions.shape[1] * len(basis))
    options = {"maxiter": 200}
    result = minimize(compute_objective, start, jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(-1, len(basis)) @ basis


def fit_decision_stump(
    observations: np.ndarray, actions: np.ndarray, head: OutputHead
) -> np.ndarray:
    """Return the least-squares split as (entry index, threshold, *units below, *units above)."""
    mean = actions.mean(axis=0)
    best_gain, split, sides = 1e-9, (0, 0.0), np.array([mean, mean])
    counts_below = np.arange(1, len(actions))
    for entry_index, values in enumerate(observations.T):
        order = values.argsort(kind="stable")
        values, sums = values[order], (actions[order] - mean).cumsum(axis=0)[:-1]
        gains = np.square(sums).sum(axis=1) * (1 / counts_below + 1 / counts_below[::-1])
        gains[values[:-1] == values[1:]] = 0
        if gains.max(initial=0) > best_gain:
            count = gains.argmax() + 1
            best_gain, split = gains.max(), (entry_index, (values[count - 1] + values[count]) / 2)
            sides = np.array([actions[rows].mean(axis=0) for rows in np.split(order, [count])])
    return np.r_[split, head.convert_to_units(sides).clip(0, 1).ravel()]
