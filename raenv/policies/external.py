"""Adapters for a user's functions and objects with `predict`."""

import inspect
import traceback
from annotationlib import Format
from collections.abc import Callable
from typing import Any

import numpy as np

from raenv.core.system import System
from raenv.engine.simulator import Simulator
from raenv.policies.batch_padding import BatchPadder
from raenv.policies.policy import Context, Policy
from raenv.utils.errors import UsageError
from raenv.utils.seeds import derive_fitting_seed

STATEFUL_POLICY_HINT = (
    "in turns carries information from one UE to another. Such a policy belongs on "
    "raenv.parallel_env, raenv.batched_env or make_sb3_env(per_terminal=True)."
)


class ExternalPolicy(Policy):
    def __init__(self, task: System, source: Any, name: str, deterministic: bool | None) -> None:
        super().__init__(task)
        self._name, self._padder = name, BatchPadder()
        is_greedy = not task.actions.accepts_probabilities
        self._deterministic = is_greedy if deterministic is None else deterministic
        self._function: Callable[..., Any] = getattr(source, "predict", source)
        self._keywords: set[str] = set()
        if hasattr(source, "predict"):
            parameters = inspect.signature(
                source.predict, annotation_format=Format.STRING
            ).parameters
            self._keywords = {"state", "episode_start", "deterministic"}
            if all(value.kind is not value.VAR_KEYWORD for value in parameters.values()):
                self._keywords &= parameters.keys()
        if self.is_stateless and "state" in self._keywords:
            self.per_terminal = self._detect_state()

    def _detect_state(self) -> bool:
        """Call the agent once, on sampled UEs or an idle terminal, and test for a state."""
        simulator, context = Simulator(self.task, 1, by_slot=True), Context()
        simulator.seed([derive_fitting_seed(0)])
        simulator.restart([0])
        idle_observation = -np.eye(1, len(self.task.bounds), dtype=np.float32)
        output = self._call_agent(
            simulator.get_observations() if simulator.rows else idle_observation, context
        )
        return isinstance(output, tuple) and output[1] is not None

    def _call_agent(self, observations: np.ndarray, context: Context) -> Any:
        episode_starts = (
            np.ones(len(observations), bool) if self.is_stateless else context.episode_start
        )
        arguments = {
            "state": context.state,
            "episode_start": episode_starts,
            "deterministic": self._deterministic,
        }
        try:
            output = self._function(
                observations, **{name: arguments[name] for name in self._keywords}
            )
        except UsageError:
            raise
        except Exception as error:  # the user's code may raise anything
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(
                f"Agent {self._name!r} raised {error!r} at {frame.filename}:{frame.lineno}. "
                + self._describe_shapes(observations)
            ) from error
        if isinstance(output, tuple) and len(output) != 2:
            raise UsageError(
                f"Agent {self._name!r} returned a tuple of length {len(output)}; expected actions "
                "or (actions, state). " + self._describe_shapes(observations)
            )
        return output

    def _describe_shapes(self, observations: np.ndarray) -> str:
        action_shape = (len(observations), *self.task.actions.shape)
        return (
            f"For observations of shape {observations.shape}, it must return numbers of shape "
            f"{action_shape}."
        )

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        if self.is_stateless:
            return self._padder.compute_actions(self._compute_actions, observations, context)
        return self._compute_actions(observations, context)

    def _compute_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        task, row_count = self.task, len(observations)
        actions = self._call_agent(observations, context)
        if isinstance(actions, tuple):
            actions, context.state = actions
            if self.is_stateless and context.state is not None:
                raise UsageError(
                    f"Agent {self._name!r} returned a state, so it needs a method "
                    "predict(observations, state, episode_start) that always returns one."
                )
        try:
            actions = np.asarray(actions)
        except (ValueError, TypeError, RuntimeError) as error:  # ragged, on a GPU, with gradients
            raise UsageError(
                f"Agent {self._name!r} returned a {type(actions).__name__} that NumPy cannot "
                f"convert ({error}). " + self._describe_shapes(observations)
            ) from error
        shape, choice_count = (row_count, *task.actions.shape), task.actions.slot_values + 1
        matrix_shape = (row_count, choice_count)
        has_probabilities = task.actions.accepts_probabilities and actions.shape == matrix_shape
        if (actions.shape != shape and not has_probabilities) or actions.dtype.kind not in "biuf":
            raise UsageError(
                f"Agent {self._name!r} returned {actions.dtype} of shape {actions.shape} for "
                f"{row_count} observations; it must return numbers of shape {shape}."
            )
        low, high = task.actions.output_range
        if self.per_terminal:  # an idle terminal's action is ignored
            actions = actions.copy()
            actions[observations[:, 0] < 0] = np.eye(choice_count)[0] if has_probabilities else 0
        if has_probabilities and not np.allclose(actions.sum(axis=1), 1, atol=1e-4):
            raise UsageError(
                f"Agent {self._name!r} returned probabilities that do not sum to 1: the row sums "
                f"are in [{actions.sum(axis=1).min()}, {actions.sum(axis=1).max()}]."
            )
        if not low <= actions.min() <= actions.max() <= high:
            raise UsageError(
                f"Agent {self._name!r} returned actions in [{actions.min()}, {actions.max()}]; "
                f"expected values in [{low}, {high}] and no NaN."
            )
        return actions
