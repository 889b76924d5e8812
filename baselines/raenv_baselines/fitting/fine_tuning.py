"""Refining a trained policy on the undiscounted reward, with CMA-ES.

PPO maximises a discounted return under exploration noise, through a critic that cannot see the
backlog, and so ends a little short of what `compare` scores. This search scores whole runs of the
policy as `compare` plays it, and moves only the network's last layer.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from raenv.catalog.registry import AGENTS
from raenv.core.system import System
from raenv.evaluation.rollout import iter_steps, make_policy_simulator, run_rollout
from raenv.policies.policy import Context
from raenv.utils.progress import track_progress
from raenv.utils.seeds import derive_fitting_seed
from raenv.utils.torch_tools import use_one_thread
from raenv_baselines.fitting.evaluator import CandidateEvaluator, ParametricPolicy, WorkCallback
from raenv_baselines.fitting.heads import create_head
from raenv_baselines.fitting.search import maximize_reward

_GUARD_WEIGHT, _SLACK = 2, 0.02


class _PerturbedNetwork(ParametricPolicy):
    """The network, with a change to its last layer along a few directions."""

    is_batch_invariant = False

    def __init__(self, task: System, network: Any, directions: np.ndarray | None = None) -> None:
        super().__init__(task)
        self._network, self._directions = network, directions
        self._head = create_head(task)
        self._output_basis, _ = self._head.create_search_basis(network.action_net.out_features)
        self.set_parameters(np.zeros((1, 0)))

    def run_network(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the last layer's inputs with a 1, and its outputs; by beam with `per_beam`."""
        hidden = self._network.mlp_extractor.forward_actor(torch.from_numpy(observations))
        inputs = np.insert(hidden.numpy(), hidden.shape[-1], 1, axis=-1)
        return inputs, self._network.action_net(hidden).numpy()

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        inputs, outputs = self.run_network(observations)
        if self.parameters.size:
            changes = self.parameters.reshape(len(self.parameters), -1, len(self._output_basis))
            row_changes = changes[self.broadcast_parameter_rows(context, len(inputs))]
            added = (
                np.einsum("r...d,rda->r...a", inputs @ self._directions, row_changes)
                @ self._output_basis
            )
            if added.ndim > 2:  # the beams' scores keep a mean of 0
                added = added[..., 0] - added.mean(axis=1)
            outputs = outputs + added
        return self._head.decode_network_outputs(outputs)


def _compute_principal_directions(policies: Sequence[_PerturbedNetwork], count: int) -> np.ndarray:
    """Return a constant and the hidden units' principal components, scaled to unit variance."""
    samples, seeds = [], [derive_fitting_seed(index) for index in range(8)]
    for policy in policies:
        simulator = make_policy_simulator(policy, seeds, range(100, 400))
        simulator.restart(range(len(seeds)))
        samples += [simulator.get_observations()[:16] for _ in iter_steps(policy, simulator, seeds)]
    inputs, _ = policies[0].run_network(np.concatenate(samples))
    hidden = inputs.reshape(-1, inputs.shape[-1])[:, :-1].astype(float)
    variances, vectors = np.linalg.eigh(np.cov(hidden.T))
    components = (vectors / np.sqrt(np.abs(variances)))[:, -count:]
    constant = np.eye(hidden.shape[1] + 1)[:, -1:]
    return np.hstack([np.vstack([components, -hidden.mean(axis=0) @ components]), constant])


class _MultiTaskEvaluator:
    """A weighted sum of the rewards on some tasks, less any shortfall on the guarded ones."""

    def __init__(
        self,
        policies: Sequence[_PerturbedNetwork],
        weights: Sequence[float],
        report_work: WorkCallback,
    ) -> None:
        self._evaluators = [CandidateEvaluator(policy, 0, report_work) for policy in policies]
        self._weights = np.array(weights)
        self._floors = np.array(
            [_measure_paper_reward(policy.task) for policy in policies[len(weights) :]]
        )

    @property
    def work_seconds(self) -> float:
        return sum(evaluator.work_seconds for evaluator in self._evaluators)

    def evaluate(
        self, candidates: np.ndarray, env_count: int = 1, length_factor: int = 1
    ) -> np.ndarray:
        rewards = np.array(
            [
                evaluator.evaluate(candidates, env_count, length_factor)
                for evaluator in self._evaluators
            ]
        )
        goals, guarded = np.split(rewards, [len(self._weights)])
        shortfalls = np.maximum((self._floors - _SLACK * abs(self._floors))[:, None] - guarded, 0)
        return self._weights @ goals - _GUARD_WEIGHT * shortfalls.sum(axis=0)


def _measure_paper_reward(task: System) -> float:
    seeds = [derive_fitting_seed(index) for index in range(8)]
    simulator = run_rollout(AGENTS.load(task.paper_agent)(task), seeds, range(500, 1500))
    return task.metrics(simulator.counts.get_totals())["reward"]


@torch.no_grad()
def fine_tune(
    network: Any, goals: Sequence[tuple[System, float]], guards: Sequence[System], seconds: float
) -> None:
    """Change `network`, an SB3 actor-critic policy, in place.

    Args:
        goals: tasks, each with the weight of its reward.
        guards: tasks on which the policy should stay within 2% of the paper's agent.
        seconds: the simulator's work to spend.
    """
    tasks, weights = zip(*goals, strict=True)
    tasks += tuple(guards)
    head = create_head(tasks[0])
    output_basis, sigma = head.create_search_basis(network.action_net.out_features)
    with use_one_thread(), track_progress("Fine-tuning the policy", seconds) as advance:
        directions = _compute_principal_directions(
            [_PerturbedNetwork(task, network) for task in tasks], head.direction_count
        )
        policies = [_PerturbedNetwork(task, network, directions) for task in tasks]
        evaluator = _MultiTaskEvaluator(policies, weights, advance)
        start = np.zeros(directions.shape[1] * len(output_basis))
        best = maximize_reward(evaluator, start, sigma, seconds, (-50, 50), tolerance=0)
    update = torch.from_numpy(
        directions @ best.reshape(-1, len(output_basis)) @ output_basis
    ).float()
    network.action_net.weight += update[:-1].T
    network.action_net.bias += update[-1]
