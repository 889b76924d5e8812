"""Constant and two-level baselines that have all of a learner's controls, for any id."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.evaluation.rollout import iter_steps, make_policy_simulator
from raenv.policies.policy import Context
from raenv.utils.seeds import derive_fitting_seed
from raenv_baselines.fitting.cost import estimate_search_seconds
from raenv_baselines.fitting.evaluator import CandidateEvaluator
from raenv_baselines.fitting.heads import create_head
from raenv_baselines.fitting.imitation import fit_decision_stump
from raenv_baselines.fitting.policies import FittedPolicy, TunedRule, get_probability_mask
from raenv_baselines.fitting.search import Evaluator, MappedEvaluator, SearchScale, maximize_reward
from raenv_baselines.general.selection import collect_demonstrations

_SCREENING_FRACTION, _BATCH_SIZE, _FINALIST_COUNT = 0.3, 96, 8
# The two actions of a screened candidate differ by more than this, in units or on the
# `SearchScale`, where a small probability is far from 0.
_MIN_ACTION_DISTANCE = 0.1


class BestConstant(TunedRule):
    """The best single action; for UEs, the best probability."""

    def set_parameters(self, parameters: np.ndarray) -> None:
        super().set_parameters(parameters)
        self._actions = self.task.actions.from_units(self.units)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._actions[self.broadcast_parameter_rows(context, len(observations))]


class BestSwitch(FittedPolicy):
    """Two constant actions, chosen by one threshold on one entry of the observation.

    Its parameters are the entry's index, the threshold, and the units of the action at or below
    the threshold and of that above it.
    """

    seed_stage = 1

    def set_parameters(self, parameters: np.ndarray) -> None:
        super().set_parameters(parameters)
        self._entry_indices, self._thresholds = parameters[:, 0].astype(int), parameters[:, 1]
        self._actions = self.task.actions.from_units(
            parameters[:, 2:].reshape(len(parameters), 2, -1)
        )

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        rows = self.get_parameter_rows(context)
        values = observations[np.arange(len(observations)), self._entry_indices[rows]]
        return self._actions[rows, (values > self._thresholds[rows]).astype(int)]

    def describe_parameters(self, parameters: np.ndarray) -> dict[str, Any]:
        entry, threshold = list(self.task.bounds)[int(parameters[0])], parameters[1]
        values: dict[str, Any] = {"entry": entry, "threshold": float(f"{threshold:.3g}")}
        for side, units in zip(("below", "above"), parameters[2:].reshape(2, -1), strict=True):
            described = self.task.actions.describe(units)
            values |= {f"{name}_{side}": value for name, value in described.items()}
        return values

    @property
    def budget_seconds(self) -> float:
        default_seconds = min(6 + 2 * len(self.task.actions.default_units()), 26)
        episode_count = 600 if self.task.varies_by_episode else 250
        return max(default_seconds, estimate_search_seconds(self.task, 12, episode_count))

    @functools.cached_property
    def imitations(self) -> list[np.ndarray]:
        demonstrations = collect_demonstrations(self.task, ("best-switch", "best-linear"))
        return [fit_decision_stump(*pair, create_head(self.task)) for pair in demonstrations]

    def search_parameters(self, evaluator: CandidateEvaluator) -> np.ndarray:
        """Run CMA-ES from the best screened switch, or the best imitation of another baseline."""
        task, constant = self.task, BestConstant(self.task)
        low, high = _measure_observation_ranges(constant)
        candidates = self.list_candidates(constant.units[0], low, high)
        finalists = np.vstack([self._screen_candidates(evaluator, candidates), *self.imitations])
        best = finalists[evaluator.evaluate(finalists, self._env_count + 3).argmax()]
        entry_index = int(best[0])
        offset, width = low[entry_index], (high - low)[entry_index] or 1
        scale = SearchScale(np.tile(get_probability_mask(task), 2))

        def convert_to_parameters(points: np.ndarray) -> np.ndarray:
            thresholds, units = offset + width * points[:, 0], scale.to_values(points[:, 1:])
            return np.c_[np.full(len(points), entry_index), thresholds, units]

        start = np.r_[(best[1] - offset) / width, scale.to_coordinates(best[2:])]
        mapped_evaluator = MappedEvaluator(evaluator, convert_to_parameters)
        point = maximize_reward(mapped_evaluator, start, 0.06, self.search_seconds)
        return convert_to_parameters(point[None])[0]

    @property
    def _env_count(self) -> int:
        return 4 if self.task.varies_by_episode else 1

    def list_candidates(
        self, constant: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """List `constant`, and then switches that move one of its controls to 0 or 1 on a side.

        The thresholds lie between `low` and `high`, which have a value for each entry.
        """
        scale = SearchScale(get_probability_mask(self.task))
        candidates = [(0, 0, *constant, *constant)]
        one_side: Sequence[tuple[int | None, ...]] = [(0, None), (None, 0), (1, None), (None, 1)]
        for fraction, moves in itertools.product((0.5, 0.75, 0.25), (one_side, [(0, 1), (1, 0)])):
            thresholds = low + fraction * (high - low)
            for columns, ends in itertools.product(self.task.actions.columns.values(), moves):
                sides = np.array([constant, constant])
                for side, end in zip(sides, ends, strict=True):
                    side[columns] = side[columns] if end is None else end
                distances = np.ptp([sides, scale.to_coordinates(sides)], axis=1)
                if distances.max() > _MIN_ACTION_DISTANCE:
                    entries = np.flatnonzero(high > low)
                    candidates += [(index, thresholds[index], *sides.flat) for index in entries]
        return np.array(list(dict.fromkeys(candidates)))

    def _screen_candidates(self, evaluator: Evaluator, candidates: np.ndarray) -> np.ndarray:
        """Return the best of as many `candidates` as the budget allows, by gain over the first."""
        gains: list[float] = []
        budget_seconds = _SCREENING_FRACTION * self.search_seconds
        while len(gains) < len(candidates) and evaluator.work_seconds < budget_seconds:
            # Each batch has its own seeds, so each includes the constant as a reference.
            batch = np.vstack([candidates[0], candidates[len(gains) :][:_BATCH_SIZE]])
            rewards = evaluator.evaluate(batch, self._env_count)
            gains.extend(rewards[1:] - rewards[0])
        return candidates[np.argsort(np.negative(gains))[:_FINALIST_COUNT]]


def _measure_observation_ranges(constant: BestConstant) -> np.ndarray:
    """Return the minimum and maximum of each entry under `constant`, without the outliers."""
    seeds = [derive_fitting_seed(index) for index in range(8)]
    simulator = make_policy_simulator(constant, seeds, range(500))
    simulator.restart(range(len(seeds)), np.linspace(0, 1, len(seeds)).tolist())
    samples = [np.zeros((0, len(constant.task.bounds)))]
    samples += [
        simulator.get_observations()
        for step in iter_steps(constant, simulator, seeds)
        if step % 4 == 0
    ]
    observations = np.concatenate(samples)
    if not len(observations):
        return np.zeros((2, observations.shape[1]))
    return np.quantile(observations, [0.002, 0.998], axis=0)
