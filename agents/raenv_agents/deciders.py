"""Training only on the terminals that decide. In most slots, most terminals are idle."""

import math
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from raenv.policies.algorithms import RECURRENT


class DecidersBuffer(RolloutBuffer):
    """A rollout buffer that yields the default number of minibatches, without idle terminals."""

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples]:
        sample_count = self.buffer_size * self.n_envs
        observations = self.observations.reshape(sample_count, -1)
        actions = self.actions.reshape(sample_count, -1).astype(np.float32)
        scalar_columns = [
            x.ravel() for x in (self.values, self.log_probs, self.advantages, self.returns)
        ]
        deciders = np.flatnonzero(observations[:, 0] >= 0)
        if not len(deciders):  # Stable-Baselines3 needs a minibatch
            deciders = np.arange(sample_count)
        minibatch_count = min(
            math.ceil(sample_count / (batch_size or sample_count)), max(len(deciders) // 2, 1)
        )
        # Stable-Baselines3 seeds NumPy's global generator, and shuffles with it too.
        for rows in np.array_split(np.random.permutation(deciders), minibatch_count):  # noqa: NPY002
            columns = (column[rows] for column in (observations, actions, *scalar_columns))
            yield RolloutBufferSamples(*map(self.to_torch, columns))


class DecidersPolicy(ActorCriticPolicy):
    """In a rollout, the network runs only for the terminals that decide. The others get zeros."""

    def forward(self, obs: torch.Tensor, deterministic: bool = False) -> Any:
        deciding = obs[:, 0] >= 0
        if not deciding.any():
            return super().forward(obs, deterministic)
        outputs = super().forward(obs[deciding], deterministic)
        return tuple(
            output.new_zeros(len(obs), *output.shape[1:]).index_put((deciding,), output)
            for output in outputs
        )


def get_deciders_kwargs(algorithm: str, hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the algorithm's keywords that skip idle terminals, or {} if they are needed.

    They are needed for a recurrent state, and for returns with a nonzero discount.
    """
    is_on_policy = "gae_lambda" in hyperparameters and algorithm != RECURRENT
    if is_on_policy and hyperparameters.get("per_terminal") and hyperparameters["gamma"] == 0:
        return {"policy": DecidersPolicy, "rollout_buffer_class": DecidersBuffer}
    return {}
