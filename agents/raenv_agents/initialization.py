"""Initialization of an actor-critic policy before its first update."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy

from raenv.core.system import System
from raenv.engine.simulator import Simulator
from raenv.evaluation.demonstrations import record_demonstration
from raenv.policies.policy import Policy
from raenv.utils.seeds import derive_fitting_seed

_ENV_COUNT, _SAMPLE_COUNT, _MAX_SLOTS, _UPDATE_COUNT = 8, 8192, 5000, 200
_IMITATION_ENVS, _IMITATION_SAMPLES, _IMITATION_UPDATES, _MINIBATCH_SIZE = 128, 500_000, 20_000, 512


def initialize_mean_action(network: ActorCriticPolicy, action: Sequence[float]) -> None:
    """Make `action` the mean action of `network`."""
    with torch.no_grad():
        network.action_net.bias[:] = torch.tensor(action)  # type: ignore[operator]


def initialize_from_share(network: Any, task: System) -> None:
    """Train `network` to repeat with the UE's share of the pilot, so that about one UE does.

    In overload, selecting the weakest UEs initially earns as much as selecting the strongest, and
    is a local optimum that training does not leave.
    """
    simulator = Simulator(task, _ENV_COUNT, by_slot=True)
    simulator.seed([derive_fitting_seed(index) for index in range(_ENV_COUNT)])
    simulator.restart(range(_ENV_COUNT))
    batches: list[np.ndarray] = []
    sample_count = 0
    while sample_count < _SAMPLE_COUNT and len(batches) < _MAX_SLOTS:
        batches.append(simulator.get_observations())
        sample_count += simulator.rows
        simulator.act()  # no UE transmits
    observations = np.concatenate(batches)[:_SAMPLE_COUNT]
    inputs = torch.from_numpy(observations).to(network.device)
    shares = torch.from_numpy(task.known(observations).share).to(network.device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(_UPDATE_COUNT if len(observations) else 0):
        optimizer.zero_grad()
        probabilities = network.get_distribution(inputs).distribution.probs[:, 1]
        torch.nn.functional.binary_cross_entropy(probabilities, shares).backward()
        optimizer.step()


def initialize_from_rule(network: ActorCriticPolicy, rule: Policy) -> int:
    """Train `network` to imitate `rule`. Return the number of training samples."""
    observations, actions = record_demonstration(rule, _IMITATION_ENVS, _IMITATION_SAMPLES)
    targets = torch.from_numpy(rule.task.actions.decode_targets(actions))
    compute_loss = (
        torch.nn.functional.cross_entropy if rule.task.actions.sizes else _compute_clipped_mse
    )
    inputs = torch.from_numpy(observations).float()
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _IMITATION_UPDATES)
    for rows in torch.randint(len(observations), (_IMITATION_UPDATES, _MINIBATCH_SIZE)):
        optimizer.zero_grad()
        outputs = network.action_net(network.mlp_extractor.forward_actor(inputs[rows]))
        compute_loss(outputs, targets[rows]).backward()
        optimizer.step()
        schedule.step()
    return len(observations)


def _compute_clipped_mse(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Return the mean squared error, without outputs beyond a target at the range's bound."""
    is_beyond = (targets.abs() == 1) & (outputs * targets > 1)
    return torch.where(is_beyond, 0, outputs - targets).square().mean()
