"""Copies of a model's wrappers that transform batches of observations and actions."""

from typing import Any

import numpy as np

from raenv.core.system import System
from raenv.envs.wrapper_chain import AnyEnv, is_transforming
from raenv.policies.policy import Context

# One observation or action for each row, as an array or a list. A wrapper may use any space.
type Rows = Any


class WrapperCopy:
    """A wrapper without its environment. Its state during a run is `context.state[self]`."""

    is_stateful = False

    def __init__(self, wrapper: AnyEnv) -> None:
        self.name = type(wrapper).__name__
        self.is_transforming = is_transforming(wrapper)
        statistics = vars(wrapper).get("obs_rms")
        self.has_initial_statistics = statistics is not None and bool(
            np.all(statistics.mean == 0) and np.all(statistics.var == 1)
        )

    def bind_task(self, task: System) -> WrapperCopy:
        """Return a copy that runs on `task`, or raise if the wrapper cannot."""
        return self

    def transform_observations(self, observations: Rows, context: Context) -> Rows:
        return observations

    def transform_actions(self, actions: Rows, context: Context) -> Rows:
        return actions


class NormalizerCopy(WrapperCopy):
    """`VecNormalize` or `NormalizeObservation`, with frozen statistics."""

    def __init__(self, wrapper: AnyEnv) -> None:
        super().__init__(wrapper)
        self.mean = wrapper.obs_rms.mean.copy()
        self.std = np.sqrt(wrapper.obs_rms.var + wrapper.epsilon)
        self.clip_limit = vars(wrapper).get("clip_obs", np.inf)

    def transform_observations(self, observations: Rows, context: Context) -> Rows:
        normalized = (np.asarray(observations) - self.mean) / self.std
        return np.clip(normalized, -self.clip_limit, self.clip_limit).astype(np.float32)


class FrameStackCopy(WrapperCopy):
    """`VecFrameStack`, for any number of rows."""

    is_stateful = True

    def __init__(self, wrapper: AnyEnv) -> None:
        super().__init__(wrapper)
        self.frame_count = wrapper.stacked_obs.n_stack

    def transform_observations(self, observations: Rows, context: Context) -> Rows:
        frame = np.asarray(observations)
        stack = context.state.get(self, np.zeros_like(np.tile(frame, self.frame_count)))
        is_continuing = ~context.episode_start.reshape(-1, *[1] * (frame.ndim - 1))
        older_frames = stack[..., frame.shape[-1] :] * is_continuing
        context.state[self] = np.concatenate([older_frames, frame], axis=-1)
        return context.state[self]


class SuperSuitLambdaCopy(WrapperCopy):
    """`observation_lambda` or `action_lambda`, on which SuperSuit builds its simple wrappers."""

    def __init__(self, wrapper: AnyEnv) -> None:
        super().__init__(wrapper)
        agent = wrapper.possible_agents[0]
        self._observation_fn = vars(wrapper).get("change_observation_fn", _identity)
        self._action_fn = vars(wrapper).get("change_action_fn", _identity)
        self._observation_space = wrapper.env.observation_space(agent)
        self._action_space = wrapper.env.action_space(agent)

    def bind_task(self, task: System) -> WrapperCopy:
        # These raise for a function that also takes the agent's name, which a row does not have.
        self._observation_fn(self._observation_space.low, self._observation_space)
        self._action_fn(0, self._action_space)
        return self

    def transform_observations(self, observations: Rows, context: Context) -> Rows:
        return [self._observation_fn(row, self._observation_space) for row in observations]

    def transform_actions(self, actions: Rows, context: Context) -> Rows:
        return [self._action_fn(row, self._action_space) for row in actions]


def _identity[T](value: T, space: object) -> T:
    return value


class UnsupportedWrapper(WrapperCopy):
    """A wrapper that cannot run without its environment."""

    def __init__(self, wrapper: AnyEnv, reason: str) -> None:
        super().__init__(wrapper)
        self._reason = reason

    def bind_task(self, task: System) -> WrapperCopy:
        raise TypeError(self._reason)
