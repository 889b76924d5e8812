"""The baseline whose action is an affine function of the observation, for any id."""

import functools
from typing import Any

import numpy as np

from raenv.core.system import System
from raenv.policies.policy import Context
from raenv_baselines.fitting.cost import estimate_search_seconds
from raenv_baselines.fitting.evaluator import CandidateEvaluator
from raenv_baselines.fitting.heads import create_head
from raenv_baselines.fitting.imitation import compute_standardized_basis, fit_affine_functions
from raenv_baselines.fitting.policies import FittedPolicy
from raenv_baselines.fitting.search import MappedEvaluator, maximize_reward
from raenv_baselines.general.selection import collect_demonstrations


class BestLinear(FittedPolicy):
    """Each of a station's units is an affine function of the observation, clipped.

    A UE takes the softmax of such functions, of which that of choice 0 is zero. The parameters are
    a row for each function: its intercept, and then a weight for each entry.
    """

    seed_stage = 2

    def _initialize(self, task: System) -> None:
        super()._initialize(task)
        self._head = create_head(task)

    def set_parameters(self, parameters: np.ndarray) -> None:
        super().set_parameters(parameters)
        rows = parameters.reshape(len(parameters), -1, 1 + len(self.task.bounds))
        self._intercepts, self._weights = np.split(rows.astype(np.float32), [1], axis=2)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._head.decode_affine_outputs(self._compute_outputs(observations, context))

    def _compute_outputs(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """Return shape (functions, observations), since NumPy is slow along short rows."""
        if len(self.parameters) == 1:
            return self._intercepts[0] + self._weights[0] @ observations.T
        # In a fit, each environment's observations are padded to a block, to apply its weights.
        env_indices = context.environments()
        counts = np.bincount(env_indices, minlength=len(self.parameters))
        is_filled = np.arange(counts.max()) < counts[:, None]
        row_indices = np.flatnonzero(is_filled)
        # In float32, the product's rounding would depend on the padding, and so on the batch.
        blocks = np.zeros((is_filled.size, observations.shape[1]))
        blocks[row_indices] = observations
        outputs = self._intercepts + self._weights @ blocks.reshape(*is_filled.shape, -1).mT
        by_function = outputs.swapaxes(0, 1).reshape(-1, is_filled.size)
        return by_function.take(row_indices, 1).astype(np.float32)

    def describe_parameters(self, parameters: np.ndarray) -> dict[str, Any]:
        """Return only the number of weights, since they are too many for a table."""
        return {"weights": len(parameters)}

    @property
    def budget_seconds(self) -> float:
        dimension = self.task.actions.slot_values * (1 + len(self.task.bounds))
        default_seconds, episode_count = min(3 + dimension / 4, 8), 120
        if self.task.varies_by_episode:  # each candidate must run at several loads
            default_seconds, episode_count = min(3 * default_seconds, 16), 300
        return max(default_seconds, estimate_search_seconds(self.task, 12, episode_count))

    @functools.cached_property
    def _demonstrations(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return collect_demonstrations(self.task, ("best-linear",))

    @functools.cached_property
    def imitations(self) -> list[np.ndarray]:
        return [fit_affine_functions(*pair, self._head).ravel() for pair in self._demonstrations]

    def search_parameters(self, evaluator: CandidateEvaluator) -> np.ndarray:
        """Run CMA-ES from the best imitation of another baseline."""
        env_count = 8 if self.task.varies_by_episode else 3
        best_index = evaluator.evaluate(np.array(self.imitations), env_count).argmax()
        start = self.imitations[best_index].reshape(-1, 1 + len(self.task.bounds))
        observations, _ = self._demonstrations[best_index]
        basis = compute_standardized_basis(observations)
        # A steep function needs longer steps to move its decision boundary.
        steepness = (observations @ start[:, 1:].T).std(axis=0)
        min_step = self._head.min_step
        step_sizes = np.maximum(min_step, 0.15 * steepness)[:, None] / np.sqrt(len(basis))

        def convert_to_parameters(offsets: np.ndarray) -> np.ndarray:
            by_function = offsets.reshape(len(offsets), len(start), -1) * step_sizes
            return (start + by_function @ basis).reshape(len(offsets), -1)

        mapped_evaluator = MappedEvaluator(evaluator, convert_to_parameters)
        origin = np.zeros(len(start) * len(basis))
        best = maximize_reward(mapped_evaluator, origin, 1, self.search_seconds, (-np.inf, np.inf))
        return convert_to_parameters(best[None])[0]
