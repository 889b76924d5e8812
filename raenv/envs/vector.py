"""Vector environments with Gymnasium's interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from raenv.envs.batch_view import BatchView
from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.view import METADATA
from raenv.utils.errors import UsageError, make_lookup_error


class VectorView(BatchView):
    """The calls, infos and autoreset modes of a Gymnasium batch, with rewards of any shape."""

    _renders_every_env = True

    def __init__(
        self,
        env_id: str,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **settings: object,
    ) -> None:
        modes = [mode.value for mode in AutoresetMode]
        if not isinstance(autoreset_mode, AutoresetMode) and autoreset_mode not in modes:
            raise make_lookup_error("autoreset_mode", autoreset_mode, modes)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = METADATA | {"autoreset_mode": self.autoreset_mode}
        self._init_batch(env_id, num_envs, render_mode, max_episode_steps, settings)
        self.num_envs = self.simulators.num_envs
        self.single_observation_space, self.single_action_space = self._make_single_spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._done_indices: list[int] = []
        self._full_mask = np.ones(self.num_envs, bool)
        self._masked_reward_columns = [
            (name, f"_{name}", column) for name, column in self._reward_columns
        ]

    def _make_single_spaces(self) -> tuple[Any, Any]:
        return make_observation_space(self.task), make_action_space(self.task)

    def _get_observations(self) -> Any:
        return self.simulators.get_observations()

    def _get_rewards(self, env_rewards: np.ndarray) -> Any:
        return env_rewards.copy()

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset all environments, or those in `options["reset_mask"]`. Other keys are settings."""
        seeds: Sequence[int | None]
        if isinstance(seed, int | np.integer):
            seeds = range(int(seed), int(seed) + self.num_envs)
        else:
            seeds = [None] * self.num_envs if seed is None else seed
        if len(seeds) != self.num_envs:
            raise UsageError(
                f"seed has {len(seeds)} seeds for {self.num_envs} environments; expected one each."
            )
        mask = np.asarray((options or {}).get("reset_mask", self._full_mask))
        if mask.shape != (self.num_envs,) or not np.isin(mask, (0, 1)).all():
            raise UsageError(f"reset_mask={mask} must be True or False for each environment.")
        masked_indices = np.flatnonzero(mask).tolist()
        self._apply_reset_settings(options, masked_indices)
        env_indices = masked_indices if self._has_reset else list(range(self.num_envs))
        if self._has_reset:
            seeds = [env_seed if mask[index] else None for index, env_seed in enumerate(seeds)]
        self.simulators.seed(seeds)
        self._restart_envs(env_indices)
        self._done_indices = sorted({*self._done_indices} - {*env_indices})
        info: dict[str, Any] = {}
        for name, zero in self._make_reset_info().items():
            info[name] = np.zeros((self.num_envs, *np.shape(zero)))
            info[f"_{name}"] = mask.astype(bool)
        return self._get_observations(), info

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return the attribute or setting `name` of each environment."""
        return tuple(self._get_env_attr(name, env_index) for env_index in range(self.num_envs))

    def set_attr(self, name: str, values: object) -> None:
        """Change the setting `name` from each environment's next reset on.

        As in Gymnasium's own batches, a list or tuple of `values` has one for each environment.
        """
        if not isinstance(values, list | tuple):
            self._set_env_attr(name, values, range(self.num_envs))
        elif len(values) != self.num_envs:
            raise UsageError(
                f"{name} has {len(values)} values for {self.num_envs} environments; expected "
                "one each."
            )
        elif name == "np_random":
            self.simulators.seed(values)
        else:
            # Environments with equal values stay in one batch.
            changes_by_value: dict[str, dict[str, Any]] = {}
            changes = [changes_by_value.setdefault(repr(value), {name: value}) for value in values]
            self.simulators.change_settings(enumerate(changes))

    def step(
        self, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        pending_resets = self._done_indices
        if pending_resets and self.autoreset_mode is AutoresetMode.DISABLED:
            raise UsageError(
                f"Environments {pending_resets} have ended. Reset them with a reset_mask."
            )
        terminated, truncated, done_indices = self._step_envs(actions)
        if pending_resets:
            terminated[pending_resets] = truncated[pending_resets] = False
            done_indices = np.flatnonzero(terminated | truncated).tolist()
        rewards, outcomes = self.simulators.get_outcomes()
        rewards = self._get_rewards(rewards)
        info: dict[str, Any] = {}
        for name, mask, column in self._masked_reward_columns:
            info[name], info[mask] = outcomes[:, column].copy(), self._full_mask.copy()
        if self.task.constraints:
            info["cost"], info["_cost"] = self.simulators.pop_costs(), self._full_mask.copy()
        if pending_resets:
            self._restart_envs(pending_resets)
        self._done_indices = done_indices
        if done_indices:
            self._report_episode_ends(done_indices, info)
        return self._get_observations(), rewards, terminated, truncated, info

    def _report_episode_ends(self, done_indices: list[int], info: dict[str, Any]) -> None:
        is_same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        if is_same_step:
            final_observations = list(iterate(self.observation_space, self._get_observations()))
        for env_index in done_indices:
            env_info: dict[str, Any] = {"metrics": self.metrics(env_index)}
            if is_same_step:
                components = {
                    name: info[name][env_index].copy() for name in self._make_reset_info()
                }
                for name in components:  # the environment's own info is now that of its reset
                    info[name][env_index] = 0
                env_info = {
                    "final_obs": final_observations[env_index],
                    "final_info": components | env_info,
                }
            self._insert_info(info, env_info, env_index)
        if is_same_step:
            self._restart_envs(done_indices)
            self._done_indices = []
        elif self.autoreset_mode is AutoresetMode.NEXT_STEP:
            self.simulators.pause_envs(done_indices)

    def _insert_info(self, info: dict[str, Any], env_info: dict[str, Any], env_index: int) -> None:
        """Insert one environment's info into `info`, as an array and a mask for each key."""
        for name, value in env_info.items():
            if isinstance(value, dict):
                self._insert_info(info.setdefault(name, {}), value, env_index)
            elif name == "final_obs":
                info.setdefault(name, np.full(self.num_envs, None))[env_index] = value
            else:
                shape, dtype = (self.num_envs, *np.shape(value)), np.asarray(value).dtype
                info.setdefault(name, np.zeros(shape, dtype))[env_index] = value
            info.setdefault(f"_{name}", np.zeros(self.num_envs, bool))[env_index] = True

    def render(self) -> tuple[Any, ...]:
        """Return a frame of each environment. With "human", a window shows the first."""
        if self.render_mode == "human":
            return (self._render_env(),) * self.num_envs
        return tuple(map(self._render_env, range(self.num_envs)))


class RandomAccessVectorEnv(VectorView, VectorEnv[Any, Any, Any]):
    """With `reset(seed=s)`, environment i repeats the single environment that is seeded s + i."""

    @property
    def np_random(self) -> np.random.Generator:
        """The batch's generator. Assigning one seeds every environment's next episodes from it."""
        return super().np_random

    @np_random.setter
    def np_random(self, value: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = value, -1
        self.simulators.seed(value.integers(2**63, size=self.num_envs).tolist())

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Reset all environments, or those in `options["reset_mask"]`. Other keys are settings."""
        if isinstance(seed, int | np.integer):
            VectorEnv.reset(self, seed=int(seed))
        return super().reset(seed=seed, options=options)

    def close_extras(self, **kwargs: object) -> None:
        self._close_renderers()
