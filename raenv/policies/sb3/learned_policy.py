"""A Stable-Baselines3 network as a `Policy`, behind the wrappers that it was trained with."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor

from raenv.core.system import System
from raenv.envs.spaces import make_action_space
from raenv.envs.training_metadata import has_linear_partition
from raenv.envs.wrapper_chain import get_library_bases
from raenv.policies.batch_padding import BatchPadder
from raenv.policies.external import STATEFUL_POLICY_HINT
from raenv.policies.policy import Context, Policy
from raenv.policies.sb3.compatibility import diff_settings
from raenv.policies.sb3.training_setup import MISSING_WRAPPER_CAVEAT, TrainingSetup, recover_setup
from raenv.policies.sb3.wrappers import FrameStackCopy, Rows, WrapperCopy
from raenv.utils.errors import UsageError
from raenv.utils.torch_tools import has_finite_weights, unwrap_compiled, use_one_thread, use_seed

type NetworkInput = np.ndarray | dict[str, np.ndarray]

# SB3 stores the distribution of a forward pass on the network, which threads may share.
_FORWARD_LOCK = threading.Lock()
# The attributes that hold Q-values in the policies of SB3, sb3-contrib and SBX.
_Q_NETWORK_ATTRIBUTES = ("q_net", "quantile_net", "qf")


class LearnedPolicy(Policy):
    """A network on a task.

    Args:
        deterministic: if None, UE policies are sampled and station policies are greedy.
        exploration_rate: DQN's ε, for `deterministic=False`.
    """

    def __init__(
        self,
        task: System,
        network: BasePolicy,
        name: str,
        deterministic: bool | None,
        setup: TrainingSetup,
        exploration_rate: float = 0,
    ) -> None:
        super().__init__(task)
        self.network: Any = network
        self._name, self.metadata, self.caveats = name, setup.metadata, setup.caveats
        self._exploration_rate = exploration_rate
        if setup.metadata:
            self.trained_with = diff_settings(setup.metadata, task, name)
        if not has_finite_weights(network):
            raise UsageError(f"Agent {name!r} has NaN or infinite weights: its training diverged.")
        self.wrappers = self._bind_wrappers(setup.wrappers)
        self.is_recurrent = hasattr(network, "lstm_actor")
        has_state = self.is_recurrent or any(wrapper.is_stateful for wrapper in self.wrappers)
        if self.is_stateless and has_state:
            self.per_terminal = True
        self._validate_state()
        self._validate_spaces(setup)

        self.applies_masks = task.actions.has_masks and is_maskable(network)
        self._choice_count = getattr(network.action_space, "n", 0)
        self._has_distribution = hasattr(network, "get_distribution")
        is_q_network = any(hasattr(network, attribute) for attribute in _Q_NETWORK_ATTRIBUTES)
        # SBX's actor-critic policy has no `get_distribution`, so its `predict` draws the action.
        samples_choices = self._choice_count > 0 and not (self._has_distribution or is_q_network)
        is_stochastic = self._has_distribution or samples_choices
        self.is_greedy_by_default = not (task.actions.accepts_probabilities and is_stochastic)
        self._deterministic = self.is_greedy_by_default if deterministic is None else deterministic
        self._outputs_probabilities = task.actions.accepts_probabilities and self._choice_count > 0
        has_exact_probabilities = self._outputs_probabilities and not samples_choices
        self.runs_alone = not (self._deterministic or has_exact_probabilities)
        self._jax_key_names = ("key", "noise_key") if hasattr(network, "noise_key") else ()
        self._padder = BatchPadder(is_enabled=bool(self._jax_key_names))

    def _bind_wrappers(self, wrappers: tuple[WrapperCopy, ...]) -> list[WrapperCopy]:
        bound_wrappers = []
        for wrapper in wrappers:
            try:
                bound_wrappers.append(wrapper.bind_task(self.task))
            except Exception as error:  # the user's wrapper may raise anything
                if wrapper.is_transforming or isinstance(error, UsageError):
                    raise UsageError(
                        f"Agent {self._name!r} was trained behind {wrapper.name}, which cannot run "
                        f"apart from its environment: {error}"
                    ) from error
                self.caveats += (MISSING_WRAPPER_CAVEAT.format(wrapper=wrapper.name),)
        return bound_wrappers

    def _validate_state(self) -> None:
        """Raise if a UE policy has a state that cannot be kept for each terminal."""
        if not self.per_terminal:
            return
        if self.metadata and self.metadata.get("per_terminal") is False:
            raise UsageError(
                f"Agent {self._name!r} is recurrent or has a wrapper with a memory, and was "
                f"trained in turns. A memory {STATEFUL_POLICY_HINT}"
            )
        for wrapper in self.wrappers:
            if wrapper.is_stateful and not isinstance(wrapper, FrameStackCopy):
                raise UsageError(
                    f"Agent {self._name!r} was trained behind {wrapper.name}, whose memory cannot "
                    "be replayed for each terminal. Evaluate it in your own loop."
                )

    def _validate_spaces(self, setup: TrainingSetup) -> None:
        task, name = self.task, self._name
        input_space, output_space = self.network.observation_space, self.network.action_space
        if self.wrappers and setup.base_spaces:
            input_space, output_space = setup.base_spaces
        if input_space.shape != (shape := (len(task.bounds),)):
            raise UsageError(
                f"Agent {name!r} takes observations of shape {input_space.shape}, "
                f"but {task.id} with these settings gives {shape}: {', '.join(task.bounds)}."
            )
        if output_space != make_action_space(task):
            raise UsageError(
                f"Agent {name!r} acts in {output_space}, but {task.id} with these "
                f"settings takes {make_action_space(task)}."
            )

    def running(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        return self._seed_network(seed % 2**63) if self.runs_alone else use_one_thread()

    @contextlib.contextmanager
    def _seed_network(self, seed: int) -> Iterator[None]:
        """Seed torch and the JAX keys of an SBX policy, and restore both on exit."""
        with use_seed(seed):
            user_keys = {name: getattr(self.network, name) for name in self._jax_key_names}
            new_keys = np.random.SeedSequence(seed).generate_state(4).reshape(2, 2)
            vars(self.network).update(zip(self._jax_key_names, new_keys, strict=False))
            try:
                yield
            finally:
                vars(self.network).update(user_keys)

    def predict(
        self,
        observation: np.ndarray,
        state: object = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool | None = None,
    ) -> tuple[np.ndarray, Any]:
        """By default, as in `compare`, UE policies are sampled and station policies are greedy."""
        self._deterministic = self.is_greedy_by_default if deterministic is None else deterministic
        return super().predict(observation, state, episode_start)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        context.state = dict(context.state or {})
        if self.is_stateless:
            actions = self._padder.compute_actions(self._compute_actions, observations, context)
            context.state = None
        else:
            actions = self._compute_actions(observations, context)
            context.state = context.state or None
        return actions

    def _compute_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        task = self.task
        inputs = self._transform_observations(observations, context)
        if self._outputs_probabilities:
            options = {}
            if self.applies_masks:
                options["action_masks"] = task.actions.compute_masks(observations)
            choice_actions = self._transform_actions(np.arange(self._choice_count), context)
            with _FORWARD_LOCK:
                probabilities = self._compute_probabilities(inputs, context, **options)
            choice_to_action = choice_actions[:, None] == np.arange(task.actions.slot_values + 1)
            actions = probabilities @ choice_to_action
        else:
            actions = self._transform_actions(self._sample_actions(inputs, context), context)
        if self.metadata and has_linear_partition(self.metadata, task):
            actions = task.actions.from_units((actions + 1) / 2)
        return actions

    def _transform_observations(self, observations: Rows, context: Context) -> NetworkInput:
        if not self.wrappers:
            return observations
        for wrapper in self.wrappers:
            observations = wrapper.transform_observations(observations, context)
        if isinstance(space := self.network.observation_space, spaces.Dict):
            return {key: self._reject_nan([row[key] for row in observations]) for key in space}
        return self._reject_nan(observations)

    def _transform_actions(self, actions: Rows, context: Context) -> np.ndarray:
        for wrapper in reversed(self.wrappers):
            actions = wrapper.transform_actions(actions, context)
        return self._reject_nan(actions)

    def _reject_nan(self, rows: Rows) -> np.ndarray:
        if np.isnan(values := np.asarray(rows)).any():
            raise UsageError(
                f"Agent {self._name!r} returned NaN. If one of its wrappers puts the reward or "
                "info into the observation, that cannot be replayed: use features= instead."
            )
        return values

    def _compute_probabilities(
        self, inputs: NetworkInput, context: Context, **options: np.ndarray
    ) -> np.ndarray:
        """Return the probability of each of the network's choices, as (rows, choices)."""
        if self._has_distribution and not self._deterministic:
            self.network.set_training_mode(False)
            with torch.no_grad():
                return self._compute_distribution(inputs, context, **options).probs.cpu().numpy()
        one_hot = np.eye(self._choice_count)[self._run_network(inputs, context, **options)]
        epsilon = 0 if self._deterministic else self._exploration_rate
        return (1 - epsilon) * one_hot + epsilon / self._choice_count

    def _compute_distribution(
        self, inputs: NetworkInput, context: Context, **options: np.ndarray
    ) -> torch.distributions.Categorical:
        network, device = self.network, self.network.device
        tensors = obs_as_tensor(inputs, device)
        if not self.is_recurrent:
            return network.get_distribution(tensors, **options).distribution
        starts = torch.tensor(context.episode_start, dtype=torch.float32, device=device)
        layer_count, _, width = network.lstm_hidden_state_shape
        initial_state = np.zeros((2, layer_count, len(starts), width), np.float32)
        arrays = context.state.get("hidden", initial_state)
        lstm_state = tuple(torch.as_tensor(array, device=device) for array in arrays)
        output, lstm_state = network.get_distribution(tensors, lstm_state, starts)
        context.state["hidden"] = tuple(tensor.cpu().numpy() for tensor in lstm_state)
        return output.distribution

    def _sample_actions(self, inputs: NetworkInput, context: Context) -> np.ndarray:
        with _FORWARD_LOCK:
            actions = self._run_network(inputs, context)
        if self._exploration_rate and self._choice_count and not self._deterministic:
            exploration_draws, choice_draws = context.uniform(len(actions), 2).T
            random_actions = (choice_draws * self._choice_count).astype(int)
            return np.where(exploration_draws < self._exploration_rate, random_actions, actions)
        return actions

    def _run_network(
        self, inputs: NetworkInput, context: Context, **options: np.ndarray
    ) -> np.ndarray:
        actions, lstm_state = self.network.predict(
            inputs,
            context.state.get("hidden"),
            context.episode_start,
            self._deterministic,
            **options,
        )
        if lstm_state is not None:
            context.state["hidden"] = lstm_state
        return actions


def is_maskable(network: BasePolicy) -> bool:
    return "MaskableActorCriticPolicy" in get_library_bases(network)


def unwrap_predict(source: object, deterministic: bool | None) -> tuple[object, bool | None]:
    """Return the model whose bound `predict` is `source`, which alone would skip its wrappers.

    A `functools.partial` may set `deterministic`. Any other `source` is returned unchanged.
    """
    method, keywords = source, {}
    if isinstance(source, functools.partial) and not source.args:
        method, keywords = source.func, source.keywords
    model = getattr(method, "__self__", None)
    if isinstance(model, BaseAlgorithm | BasePolicy) and method == model.predict:
        return model, keywords.get("deterministic", deterministic)
    return source, deterministic


def build_policy(
    task: System, model: BaseAlgorithm | BasePolicy, name: str, deterministic: bool | None
) -> LearnedPolicy:
    """Return the policy of a live or reloaded model, or of a model's `policy` alone."""
    network = unwrap_compiled(model.policy) if isinstance(model, BaseAlgorithm) else model
    setup = recover_setup(model, task, name)
    if is_maskable(network) and not task.actions.has_masks:
        setup = setup._replace(caveats=(*setup.caveats, "it ran without action masks"))
    exploration_rate = getattr(model, "exploration_rate", 0)
    return LearnedPolicy(task, network, name, deterministic, setup, exploration_rate)
