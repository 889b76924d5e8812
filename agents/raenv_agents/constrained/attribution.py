"""The cost of one UE's decision, estimated by two regressions.

A slot's cost is counted once all its UEs have decided, and a UE's failure long after the decisions
that caused it. The learner needs a cost for each decision, which has two terms:

1. The costs are regressed on the outcomes from which the reward is made. That term is credited to
   the decisions as the reward is. For most metrics it is the whole cost; otherwise it is 0.
2. The discounted residuals from each slot on are regressed on the sum, over the slot's decisions,
   of (action − its probability) × features of the observation. That regressor has a conditional
   mean of 0, so its coefficients are the actions' causal effects.
"""

import numpy as np

from raenv.core.system import System
from raenv.policies.policy import Context, Policy
from raenv_agents.constrained.probe import Probe

_FEATURE_COUNT = 32
# The share of random actions, without which a deterministic policy would show no effect.
_EXPLORATION_RATE = 0.05
# The weight that the earlier data keeps in each update, and the ridge penalty relative to the data.
_DECAY, _RIDGE = 0.95, 1e-3
# Outcomes that explain less of a cost's variance are merely correlated with it, through the load.
_MIN_R_SQUARED = 0.8


class CostModel:
    """Each constraint's cost of a decision.

    Args:
        uses_outcomes: whether the learner's steps have their outcomes. If not, the first term is 0.

    Attributes:
        moments: the normal equations of both regressions. Each starts with the regressors' Gram
            matrix, and has a further column for each constraint.
    """

    def __init__(self, task: System, uses_outcomes: bool) -> None:
        rng, entry_count = np.random.default_rng(0), len(task.bounds)
        projection = rng.normal(0, 2 / entry_count**0.5, (entry_count, _FEATURE_COUNT))
        self._projection = projection.astype(np.float32)
        self._offsets = rng.normal(size=_FEATURE_COUNT).astype(np.float32)
        self.regressor_count = task.actions.slot_values * _FEATURE_COUNT
        self._uses_outcomes = uses_outcomes
        self._outcome_count, constraint_count = len(task.outcome_names), len(task.constraints)
        self.moments = {
            "outcomes": np.zeros((self._outcome_count + constraint_count,) * 2),
            "actions": np.zeros((self.regressor_count, self.regressor_count + constraint_count)),
        }
        self.fit_coefficients()

    def compute_features(self, observations: np.ndarray) -> np.ndarray:
        """Return (rows, features), with zeros for a terminal that does not decide."""
        return np.tanh(observations @ self._projection + self._offsets) * (observations[:, :1] > 0)

    def fit_coefficients(self) -> None:
        """Solve the normal equations in `moments`."""
        self._fit_outcome_weights()
        gram, targets = np.split(self.moments["actions"], [size := self.regressor_count], axis=1)
        ridge = _RIDGE * gram.trace() / size or 1
        solution = np.linalg.solve(gram + ridge * np.eye(size), targets)
        by_action = solution.reshape(-1, _FEATURE_COUNT, targets.shape[1])
        self._action_weights = np.insert(by_action, 0, 0, axis=0)  # action 0 is the reference

    def _fit_outcome_weights(self) -> None:
        moments, size = self.moments["outcomes"], self._outcome_count
        gram, targets = np.split(moments[:size], [size], axis=1)
        weights = np.linalg.lstsq(gram, targets, rcond=1e-12)[0]
        explained_squares = (weights * targets).sum(axis=0)
        is_explained = explained_squares > _MIN_R_SQUARED * moments.diagonal()[size:]
        self._outcome_weights = weights * is_explained

    def update_coefficients(
        self, regressors: np.ndarray, traces: np.ndarray, outcomes: np.ndarray, costs: np.ndarray
    ) -> None:
        """Refit with new data, each array of shape (slots, environments, entries).

        `traces` has the discounted sum of the `regressors` up to each slot.
        """
        outcomes, costs = (x - x.mean(axis=1, keepdims=True) for x in (outcomes, costs))
        for moments in self.moments.values():
            moments *= _DECAY
        if self._uses_outcomes:
            # Sums over the slots, since a cost may be counted later than its outcome.
            sums = np.hstack([outcomes.sum(axis=0), costs.sum(axis=0)])
            self.moments["outcomes"] += sums.T @ sums
            self._fit_outcome_weights()
        residuals = costs - outcomes @ self._outcome_weights
        regressors, traces, residuals = map(np.concatenate, (regressors, traces, residuals))
        self.moments["actions"] += np.hstack([regressors.T @ regressors, traces.T @ residuals])
        self.fit_coefficients()

    def predict_costs(
        self, observations: np.ndarray, actions: np.ndarray, outcomes: np.ndarray
    ) -> np.ndarray:
        """Return the cost of each row's step, as (rows, constraints)."""
        actions = actions.ravel().astype(int)
        costs, rows = outcomes @ self._outcome_weights, actions.nonzero()
        features = self.compute_features(observations[rows])
        costs[rows] += np.einsum("rf,rfc->rc", features, self._action_weights[actions[rows]])
        return costs


class _ExploringPolicy(Policy):
    """Samples the actions of `policy` with exploration, and stores the slot's `regressors`."""

    def __init__(self, policy: Policy, model: CostModel, env_seeds: list[int]) -> None:
        super().__init__(policy.task)
        self.per_terminal = policy.per_terminal
        self.uses_default_terminals = policy.uses_default_terminals
        self._policy, self._model, self._rng = policy, model, np.random.default_rng(env_seeds)
        self.regressors = np.zeros((len(env_seeds), model.regressor_count))

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        probabilities = self._policy.decide(observations, context)
        choice_count = probabilities.shape[1]
        probabilities = probabilities * (1 - _EXPLORATION_RATE) + _EXPLORATION_RATE / choice_count
        draws = self._rng.random((len(observations), 1))
        actions = (draws > probabilities[:, :-1].cumsum(axis=1)).sum(axis=1)
        one_hot = np.eye(choice_count)[actions]
        deviations = (one_hot - probabilities)[:, 1:].astype(np.float32)
        features = self._model.compute_features(observations)
        bounds = context.environments().searchsorted(np.arange(len(self.regressors) + 1))
        for env_index, rows in enumerate(map(slice, bounds[:-1], bounds[1:], strict=True)):
            self.regressors[env_index] = (deviations[rows].T @ features[rows]).ravel()
        return one_hot


class CostEstimator:
    """Fits `model` to episodes of `policy` with exploration, in the slots `measured`."""

    def __init__(
        self, model: CostModel, policy: Policy, env_seeds: list[int], measured: range
    ) -> None:
        self._model, self._policy = model, _ExploringPolicy(policy, model, env_seeds)
        self.probe = Probe(self._policy, env_seeds, measured)
        self._traces = np.zeros_like(self._policy.regressors)

    def update_model(self, slot_count: int) -> None:
        """Run `slot_count` slots, and refit the model."""
        # The horizon is a UE's mean time in the procedure, by Little's law.
        counters = self.probe.simulator.batch.counters[1]
        discount = 1 - 1 / max(counters["occupancy"].sum() / max(counters["arrived"].sum(), 1), 1)
        samples = []
        for _ in range(slot_count):
            self._policy.regressors = regressors = np.zeros_like(self._traces)
            step = self.probe.step()
            self._traces = discount * self._traces + regressors
            samples.append((regressors, self._traces, step.outcomes, step.costs))
        self._model.update_coefficients(*map(np.array, zip(*samples, strict=True)))
