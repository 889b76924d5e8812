"""Execution of any wrapper's own `reset` and `step` around a stub environment."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from raenv.core.system import System
from raenv.envs.view import TaskAttributes
from raenv.envs.wrapper_chain import AnyEnv, get_chain, get_inner_envs, get_library_bases
from raenv.policies.policy import Context
from raenv.policies.sb3.wrappers import Rows, WrapperCopy
from raenv.utils.errors import UsageError

type Value = Any  # one observation or action, of any space

_PROBE_STEP_COUNT = 32
_ACTION_PRESERVING_STEPS = (
    gymnasium.Wrapper.step,
    gymnasium.ObservationWrapper.step,
    gymnasium.wrappers.FrameStackObservation.step,
    gymnasium.wrappers.TimeAwareObservation.step,
)


class StubEnv(TaskAttributes, gymnasium.Env[Any, Any]):
    """Returns `next_observation` from each call, and collects the actions that it receives.

    Rewards are NaN, so that an observation that depends on them is detected.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        num_envs: int = 0,
        is_sb3_env: bool = False,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.num_envs = num_envs  # 0 for a single environment; all rows of a vector are equal
        self.is_sb3_env = is_sb3_env
        self.next_observation: Value = None
        self.received_actions: list[Value] = []

    def repeat_rows(self, value: Value) -> Rows:
        return np.stack([value] * self.num_envs) if self.num_envs else copy.copy(value)

    def copy_first_row(self, values: Rows) -> Value:
        return copy.copy(values[0] if self.num_envs else values)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation = self.repeat_rows(self.next_observation)
        return observation if self.is_sb3_env else (observation, {})

    def step(self, action: Rows) -> Any:
        self.step_async(action)
        observation, reward, done, _ = self.step_wait()
        return observation, reward, done, done, dict.fromkeys(self.task.reward_parts, np.nan)

    def step_async(self, action: Rows) -> None:
        self.received_actions.append(self.copy_first_row(action))

    def step_wait(self) -> Any:
        infos = [dict.fromkeys(self.task.reward_parts, np.nan) for _ in range(self.num_envs)]
        return *map(self.repeat_rows, (self.next_observation, np.nan, False)), infos


class ReplayedWrapper(WrapperCopy):
    """Any wrapper, as one instance around a `StubEnv` for each environment."""

    _task: System

    def __init__(self, wrapper: AnyEnv) -> None:
        super().__init__(wrapper)
        inner, bases = get_inner_envs(wrapper)[0], get_library_bases(wrapper)
        self._class, self._is_sb3_wrapper = type(wrapper), "VecEnvWrapper" in bases
        self._env_attribute = "venv" if self._is_sb3_wrapper else "env"
        prefix = "single_" if "VectorWrapper" in bases else ""
        stub = StubEnv(
            copy.deepcopy(getattr(inner, f"{prefix}observation_space")),
            copy.deepcopy(getattr(inner, f"{prefix}action_space")),
            0 if "Wrapper" in bases else inner.num_envs,
            self._is_sb3_wrapper,
        )
        self._action_space = getattr(wrapper, f"{prefix}action_space")
        self._preserves_actions = self._class.step in _ACTION_PRESERVING_STEPS
        self._preserves_observations = self._class.step is gymnasium.ActionWrapper.step
        self._placeholder = object()  # replaces the wrapper's references to itself
        memo: dict[int, object] = {id(env): stub for env in get_chain(inner)}
        self._attributes = _copy_attributes(vars(wrapper), memo | {id(wrapper): self._placeholder})
        for flag in {"_update_running_mean", "training"} & self._attributes.keys():
            self._attributes[flag] = False

    def bind_task(self, task: System) -> WrapperCopy:
        bound = copy.copy(self)
        bound._task = task
        bound.is_stateful = bound._detect_state()
        return bound

    def transform_observations(self, observations: Rows, context: Context) -> Rows:
        if self._task.ues_decide:
            wrapper = self._get_shared_instance(context)
            if self._class.step is gymnasium.ObservationWrapper.step:
                return list(map(wrapper.observation, observations))
            return [self._replay_observation(wrapper, row, None) for row in observations]
        row_count = len(observations)
        wrappers, last_actions = map(list, context.state.get(self, [[None] * row_count] * 2))
        if context.episode_start.any():
            seeds = context.uniform(row_count, 1)[:, 0]
            for row in np.flatnonzero(context.episode_start):
                wrappers[row], last_actions[row] = self._create_instance(seeds[row]), None
        context.state[self] = wrappers, last_actions
        return list(
            map(self._replay_observation, wrappers, observations, last_actions, strict=True)
        )

    def transform_actions(self, actions: Rows, context: Context) -> Rows:
        if self._task.ues_decide:
            wrapper = self._get_shared_instance(context)
            return [self._replay_action(wrapper, action) for action in actions]
        wrappers, _ = context.state[self]
        context.state[self] = wrappers, list(actions)
        return list(map(self._replay_action, wrappers, actions, strict=True))

    def _get_shared_instance(self, context: Context) -> AnyEnv:
        """Return the instance that serves all UEs, which is valid for a stateless wrapper."""
        if self not in context.state:
            context.state[self] = self._create_instance(0)
        return context.state[self]

    def _create_instance(self, seed_fraction: float) -> AnyEnv:
        wrapper = self._clone_instance(self._attributes, self._placeholder)
        stub = vars(wrapper)[self._env_attribute]
        stub.task, stub.np_random = self._task, np.random.default_rng(int(seed_fraction * 2**53))
        return wrapper

    def _clone_instance(self, attributes: Mapping[str, Any], source: object) -> AnyEnv:
        """Return a wrapper with a copy of `attributes`, in which it replaces `source`."""
        wrapper = object.__new__(self._class)
        memo = {id(source): wrapper, id(self._task): self._task}
        vars(wrapper).update(_copy_attributes(attributes, memo))
        return wrapper

    def _detect_state(self) -> bool:
        """Return whether the wrapper's outputs depend on its seed or on the order of its inputs."""
        observation_space = copy.deepcopy(self._attributes[self._env_attribute].observation_space)
        action_space = copy.deepcopy(self._action_space)
        observation_space.seed(0)
        action_space.seed(0)
        input_observations = [observation_space.sample() for _ in range(_PROBE_STEP_COUNT)]
        input_actions = [action_space.sample() for _ in range(_PROBE_STEP_COUNT)]
        outputs = []
        for seed_fraction, order in ((0, 1), (0.5, -1)):
            wrapper, last_action = self._create_instance(seed_fraction), None
            observations, actions = [], []
            for observation, action in zip(input_observations[::order], input_actions, strict=True):
                observations.append(self._replay_observation(wrapper, observation, last_action))
                actions.append(self._replay_action(wrapper, action))
                last_action = action
            outputs.append((observations[::order], actions))
        return not data_equivalence(outputs[0], outputs[1])

    def _replay_observation(self, wrapper: AnyEnv, observation: Value, last_action: Value) -> Value:
        """Return the output of the wrapper's step, or of its reset if `last_action` is None."""
        stub = vars(wrapper)[self._env_attribute]
        stub.next_observation = observation
        if last_action is None:
            output = wrapper.reset()
            return stub.copy_first_row(output if self._is_sb3_wrapper else output[0])
        if self._preserves_observations:
            return observation
        stub.received_actions.clear()
        if self._is_sb3_wrapper:
            return stub.copy_first_row(wrapper.step_wait()[0])
        return stub.copy_first_row(wrapper.step(stub.repeat_rows(last_action))[0])

    def _replay_action(self, wrapper: AnyEnv, action: Value) -> Value:
        """Return the action that the wrapper passes to its environment."""
        if self._preserves_actions:
            return action
        if self._preserves_observations:
            return wrapper.action(action)
        if not self._is_sb3_wrapper:
            # The real step needs the next observation, so a temporary clone runs this one.
            wrapper = self._clone_instance(vars(wrapper), wrapper)
        stub = vars(wrapper)[self._env_attribute]
        stub.received_actions.clear()
        (wrapper.step_async if self._is_sb3_wrapper else wrapper.step)(stub.repeat_rows(action))
        if len(stub.received_actions) != 1:
            raise UsageError(
                f"{self.name} takes {len(stub.received_actions)} steps for one action; expected 1. "
                "To repeat the satellite's action, use control_period_slots."
            )
        return stub.received_actions[0]


def _copy_attributes(attributes: Mapping[str, Any], memo: dict[int, Any]) -> dict[str, Any]:
    """Deep-copy a wrapper's attributes, except SB3's cache of the class's members."""
    return copy.deepcopy({**attributes, "class_attributes": {}}, memo)
