"""A bare `torch.nn.Module` as an agent."""

import contextlib
import copy
from typing import Any

import numpy as np
import torch

from raenv.core.system import System
from raenv.policies.external import ExternalPolicy
from raenv.policies.policy import Context
from raenv.utils.errors import UsageError
from raenv.utils.torch_tools import has_finite_weights, use_seed


class ModulePolicy(ExternalPolicy):
    """A policy whose module returns actions, or a score for each discrete action."""

    def __init__(
        self, task: System, module: torch.nn.Module, name: str, deterministic: bool | None
    ) -> None:
        super().__init__(task, self._run_module, name, deterministic)
        if not has_finite_weights(module):
            raise UsageError(f"Agent {name!r} has NaN or infinite weights: its training diverged.")
        self._module = copy.deepcopy(module).eval()
        self._has_explicit_mode = deterministic is not None

    def running(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        return use_seed(seed % 2**63)

    def _run_module(self, observations: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(observations, device="cpu")
        with torch.no_grad():
            outputs = self._module(inputs.to(next(self._module.parameters(), inputs)))
        if not isinstance(outputs, torch.Tensor):
            raise UsageError(
                f"Agent {self._name!r} returned a {type(outputs).__name__}; expected one tensor. "
                + self._describe_shapes(observations)
            )
        return outputs.cpu().numpy()

    def _call_agent(self, observations: np.ndarray, context: Context) -> Any:
        outputs, task = super()._call_agent(observations, context), self.task
        if task.actions.shape or outputs.ndim != 2 or not task.actions.sizes:
            return outputs
        if outputs.shape[1] == 1:
            return outputs[:, 0]
        if outputs.shape[1] != task.actions.sizes[0] or np.isnan(outputs).any():
            return outputs
        if self._deterministic:
            return outputs.argmax(axis=1)
        if outputs.min() < 0 or not np.allclose(outputs.sum(axis=1), 1, atol=1e-5):
            if not self._has_explicit_mode:
                raise UsageError(
                    f"Agent {self._name!r} gives a score for each action. Pass deterministic=True "
                    "if they are Q-values, or deterministic=False if they are logits."
                )
            outputs = torch.from_numpy(outputs).softmax(dim=1).numpy()
        return task.actions.encode_probabilities(outputs, context.uniform)
