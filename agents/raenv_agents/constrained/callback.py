"""The callback that subtracts the weighted costs from a learner's rewards."""

import collections
import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from raenv.core.system import System
from raenv.engine.memory import get_max_batch_size
from raenv.engine.terminals import with_terminals
from raenv.envs.training_metadata import describe_task
from raenv.evaluation.scoring import MeasurementWindow
from raenv.policies.sb3.learned_policy import LearnedPolicy
from raenv.policies.sb3.training_setup import TrainingSetup
from raenv.utils.seeds import derive_training_seed
from raenv.utils.torch_tools import has_finite_weights
from raenv_agents.constrained.attribution import CostEstimator, CostModel
from raenv_agents.constrained.controller import MultiplierController, compute_t_statistics
from raenv_agents.constrained.probe import Probe
from raenv_agents.constrained.shaping import CostShaper

# The model's attribute with the state, as a dict of arrays. `model.zip` stores it with the weights.
_STATE_ATTRIBUTE = "raenv_lagrangian"
_UPDATE_COUNT, _SLOTS_PER_UPDATE = 128, 64
_STATION_ENV_COUNT, _UE_ENV_COUNT = 64, 16
# The final policy is verified on this many slots in all, twice as many as `compare` measures.
_VERIFICATION_SLOTS, _MAX_VERIFIED_T_STATISTIC, _MAX_SNAPSHOTS = 32_000, 0.5, 8


class LagrangianCallback(BaseCallback):
    """Trains `model` on `task` for the reward less each constraint's cost times its multiplier.

    The multipliers follow a probe that measures the policy as `compare` does. The training's own
    episodes would mislead them, since those start empty, and a station explores in them.

    Args:
        hyperparameters: those of the run.
        seed: for the probes' episodes.

    Attributes:
        history: that of an earlier `MetricsCallback`, to whose rows the multipliers are added.
    """

    model: Any

    def __init__(
        self, model: Any, task: System, hyperparameters: Mapping[str, Any], seed: int
    ) -> None:
        super().__init__()
        self.model, self._task, self._seed = model, task, seed
        self._planned_steps = hyperparameters["steps"]
        self._update_interval = self._planned_steps / _UPDATE_COUNT
        self._next_update_step = model.num_timesteps + self._update_interval
        is_team_credit = hyperparameters.get("credit") == "team"
        reward_divisor = task.resources if is_team_credit else task.resources_per_reward
        self._penalty_scale = hyperparameters.get("reward_scale", 1) / reward_divisor
        self._controller = MultiplierController.create_initial(len(task.constraints))
        # A turn that precedes Step 1 has no outcome yet.
        uses_outcomes = model.env.per_terminal or not task.ues_decide_first
        self._cost_model = CostModel(task, uses_outcomes) if task.ues_decide else None
        self._shaper = CostShaper(task)
        if state := getattr(model, _STATE_ATTRIBUTE, None):
            self._controller = MultiplierController(**state["controller"])
            if self._cost_model:
                self._cost_model.moments = state["moments"]
                self._cost_model.fit_coefficients()
        # Each stored transition's reward and costs, from which its penalized reward is recomputed.
        self._replay_terms: np.ndarray | None = None
        if hasattr(model, "replay_buffer"):
            shape = (*model.replay_buffer.rewards.shape, 1 + len(task.constraints))
            self._replay_terms = np.zeros(shape, np.float32)
        self.history: list[dict[str, float]] = []
        # The latest weights whose measurement was within all limits, the newest first.
        self._feasible_weights: collections.deque[Any] = collections.deque(maxlen=_MAX_SNAPSHOTS)
        # The costs and the weights of the least violating measurement among the others.
        self._closest: tuple[np.ndarray, Any] | None = None
        self._probe: Probe | None = None
        self._estimator: CostEstimator | None = None
        self._store_state()

    def get_multipliers(self) -> dict[str, float]:
        """Return each constraint's multiplier, in reward for each unit of its cost."""
        names = map(str, self._task.constraints)
        return dict(zip(names, self._controller.multipliers.tolist(), strict=True))

    def _store_state(self) -> None:
        state = {
            "controller": dataclasses.asdict(self._controller),
            "moments": self._cost_model and self._cost_model.moments,
        }
        setattr(self.model, _STATE_ATTRIBUTE, state)
        # Dividing by the total weight keeps the scale of the value function's targets.
        weights = np.append(1, -self._controller.multipliers * self._penalty_scale)
        self._term_weights = weights / (1 + self._controller.weights.sum())

    def penalize_rewards(
        self, actions: np.ndarray, rewards: np.ndarray, infos: list[dict[str, Any]]
    ) -> None:
        """Modify the `rewards` of a step in place, before the model stores its transitions."""
        outcomes = self._get_outcomes().reshape(len(rewards), -1)
        if self._cost_model:
            costs = self._cost_model.predict_costs(self.model._last_obs, actions, outcomes)
        else:
            costs = self._shaper.shape_costs(np.array([info["cost"] for info in infos]), outcomes)
        terms = np.column_stack([rewards, costs])
        rewards[:] = terms @ self._term_weights
        if self._replay_terms is not None:
            self._replay_terms[self.model.replay_buffer.pos] = terms

    def _get_outcomes(self) -> np.ndarray:
        """Return the outcomes from which each row's last reward was made."""
        env = self.model.env
        if env.per_terminal:
            return env.simulators.gather_rows(lambda simulator: simulator.get_credited_outcomes())
        return env.simulators.get_outcomes()[1]

    def _on_step(self) -> bool:
        self.penalize_rewards(self.locals["actions"], self.locals["rewards"], self.locals["infos"])
        return True

    def _on_training_start(self) -> None:
        task = self._task
        setup = TrainingSetup(describe_task(task))
        policy = LearnedPolicy(task, self.model.policy, "in training", None, setup)
        if policy.per_terminal and not task.settings.terminal_count:
            policy.task, policy.uses_default_terminals = with_terminals(task), True
        env_count = _UE_ENV_COUNT if task.ues_decide or task.is_slow else _STATION_ENV_COUNT
        env_count = max(min(max(env_count, task.usual_seeds), get_max_batch_size(task)), 2)
        seeds = [derive_training_seed(self._seed, index) for index in range(2 * env_count)]
        measured = MeasurementWindow(None, None).get_measured_slots(task)
        self._probe = Probe(policy, seeds[:env_count], measured)
        self._probe.stagger_episodes()
        if self._cost_model:
            self._estimator = CostEstimator(
                self._cost_model, policy, seeds[env_count:], range(measured.stop)
            )

    def _on_rollout_start(self) -> None:
        if self.num_timesteps >= self._next_update_step:
            self._next_update_step += self._update_interval
            self._update_multipliers()

    def _on_rollout_end(self) -> None:
        columns = {f"multiplier/{name}": value for name, value in self.get_multipliers().items()}
        for name, value in columns.items():
            self.logger.record(name, value)
        if self.history and self.history[-1]["timesteps"] == self.num_timesteps:
            self.history[-1] |= columns

    def _update_multipliers(self) -> None:
        assert self._probe is not None
        rewards, costs, _ = self._probe.sum_steps(_SLOTS_PER_UPDATE)
        self._controller.update_multipliers(rewards, costs)
        self._save_snapshot(costs)
        if self._estimator:
            self._estimator.update_model(_SLOTS_PER_UPDATE)
        self._store_state()
        if self._replay_terms is not None:
            self.model.replay_buffer.rewards[:] = self._replay_terms @ self._term_weights

    def _compute_violation(self, costs: np.ndarray) -> float:
        """Return the largest mean of `costs`, in units that are common to all snapshots."""
        return compute_t_statistics(costs, self._controller.cost_variances).max()

    def _save_snapshot(self, costs: np.ndarray) -> None:
        """Copy the weights if their `costs` are within all limits, or are the lowest so far."""
        violation = self._compute_violation(costs)
        if violation <= 0:
            self._feasible_weights.appendleft(copy.deepcopy(self.model.policy.state_dict()))
        elif self._closest is None or violation < self._compute_violation(self._closest[0]):
            self._closest = costs, copy.deepcopy(self.model.policy.state_dict())

    def _on_training_end(self) -> None:
        """Keep the latest weights that are verified as feasible, or else the least violating.

        A policy oscillates about a limit, so the last update may leave it on either side. Under a
        limit that it cannot reach, the penalty dominates, and may make it worse.
        """
        network = self.model.policy
        if self.num_timesteps < self._planned_steps or not has_finite_weights(network):
            return
        snapshots = [*self._feasible_weights] or ([self._closest[1]] if self._closest else [])
        if not snapshots:
            return
        candidates, violations = [copy.deepcopy(network.state_dict()), *snapshots], []
        for weights in candidates:
            network.load_state_dict(weights)
            costs = self._measure_costs()
            if compute_t_statistics(costs).max() <= _MAX_VERIFIED_T_STATISTIC:
                return
            violations.append(self._compute_violation(costs))
        network.load_state_dict(candidates[np.argmin(violations)])

    def _measure_costs(self) -> np.ndarray:
        assert self._probe is not None
        self._probe.sum_steps(_SLOTS_PER_UPDATE)  # the UEs of the previous policy finish
        return self._probe.sum_steps(_VERIFICATION_SLOTS // self._probe.simulator.size).costs
