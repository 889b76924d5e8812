"""The base class of the Gymnasium and Stable-Baselines3 vector environments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from raenv.envs.step_counter import add_steps
from raenv.envs.training_metadata import record_training
from raenv.envs.view import View, validate_actions
from raenv.envs.wrapper_chain import find_callers
from raenv.utils.errors import UsageError, validate_integer


class BatchView(View):
    def _init_batch(
        self,
        env_id: str,
        env_count: int,
        render_mode: str | None,
        max_episode_steps: int | None,
        settings: dict[str, Any],
    ) -> None:
        self._init_from_id(env_id, env_count, render_mode, settings)
        self._step_limit = max_episode_steps
        if max_episode_steps is not None:
            validate_integer("max_episode_steps", max_episode_steps, 1, 2**62)
        self._action_shape = (self.simulators.num_envs, *self.task.actions.shape)
        rows_per_env = self.task.settings.terminal_count if self.per_terminal else 1
        self._row_count = self.simulators.num_envs * rows_per_env
        self._step_count = 0
        self._episode_start_steps = np.zeros(self.simulators.num_envs, np.int64)

    def _restart_envs(self, env_indices: list[int]) -> None:
        super()._restart_envs(env_indices)
        self._episode_start_steps[env_indices] = self._step_count
        record_training(find_callers(self).model, self, env_indices)

    def _convert_actions(self, actions: ArrayLike) -> np.ndarray:
        values = self.task.actions.for_slot(validate_actions(actions, self._action_shape))
        return values.reshape(self.simulators.num_envs, -1)

    def _step_envs(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Step the batch. Return terminated, truncated, and the indices where either is true."""
        self._require_reset()
        has_ended = self.simulators.step(self._convert_actions(actions))
        self._step_count += 1
        add_steps(self._row_count)
        if self.render_mode == "human":
            self._render_env()
        if not has_ended and self._step_limit is None:
            env_count = self.simulators.num_envs
            return np.zeros(env_count, bool), np.zeros(env_count, bool), []
        end_flags = self.simulators.gather_rows(lambda simulator: simulator.batch.ended.T)
        terminated, truncated = end_flags.T.copy()
        if self._step_limit is not None:
            truncated |= self._step_count - self._episode_start_steps >= self._step_limit
        return terminated, truncated, np.flatnonzero(terminated | truncated).tolist()

    def _get_env_attr(self, name: str, env_index: int) -> Any:
        """Return the attribute or setting `name` of environment `env_index`."""
        if self._is_setting(name):
            return self.next_setting(name, env_index)
        if name == "np_random":
            return self.simulators.get_generator(env_index)
        if name in ("task", "settings"):
            task = self.simulators.placements[env_index].simulator.task
            return task if name == "task" else task.settings
        return getattr(self, name)

    def _set_env_attr(self, name: str, value: Any, env_indices: Sequence[int]) -> None:
        if name == "np_random":
            indices = range(self.simulators.num_envs)
            self.simulators.seed([value if index in env_indices else None for index in indices])
        elif self._is_setting(name) or not hasattr(self, name):
            self.change_settings({name: value}, env_indices)
        elif len(set(env_indices)) == self.simulators.num_envs:
            setattr(self, name, value)
        else:
            raise UsageError(
                f"{name} is shared by the whole batch, so it cannot be set for indices "
                f"{list(env_indices)} only; expected all indices, or the name of a setting."
            )
