"""A native Stable-Baselines3 vector environment."""

import time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, tile_images

from raenv.core.system import System
from raenv.envs.batch_view import BatchView
from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.terminal_view import TerminalView
from raenv.envs.view import METADATA, extract_settings, validate_actions
from raenv.utils.errors import UsageError, validate_integer
from raenv.utils.seeds import derive_training_seed


def supports_traffic_groups(task: System) -> bool:
    """Return whether the slot of each step, and each episode's end, are independent of actions."""
    return not task.ues_decide and all(source.is_endless for source in task.traffic.sources)


def _subtract_group_baseline(rewards: np.ndarray, group_size: int) -> np.ndarray:
    """Return each reward minus the mean of the others in its group."""
    groups = rewards.reshape(-1, group_size)
    return (groups - (groups.sum(1, keepdims=True) - groups) / (group_size - 1)).ravel()


class RandomAccessVecEnv(BatchView, VecEnv):
    """A `VecEnv` that reports each episode as `Monitor` does, and adds its `metrics`."""

    _renders_every_env = True
    # The number of `VecEnv` rows for each environment.
    _rows_per_env = 1
    # Multiplies the learner's rewards, but not the returns, infos or metrics.
    reward_scale = 1.0
    # Whether to set `TimeLimit.truncated`, which makes SB3 bootstrap each row's return.
    reports_time_limits = True
    # The number of consecutive environments that share their seeds; see `make_sb3_env`.
    _traffic_group_size = 1

    def __init__(
        self,
        env_id: str,
        n_envs: int,
        render_mode: str | None,
        max_episode_steps: int | None,
        settings: dict[str, Any],
    ) -> None:
        self._init_batch(env_id, n_envs, render_mode, max_episode_steps, settings)
        row_count = self.simulators.num_envs * self._rows_per_env
        VecEnv.__init__(
            self, row_count, make_observation_space(self.task), make_action_space(self.task)
        )
        self.metadata = dict(METADATA)
        self._returns = np.zeros(self.simulators.num_envs)
        self._start_time = time.time()
        self._actions: Any = None

    def _set_traffic_group_size(self, group_size: int) -> None:
        env_count, task = self.simulators.num_envs, self.task
        label = f"traffic_group_size={group_size}"
        if env_count % validate_integer("traffic_group_size", group_size, 1, env_count):
            raise UsageError(f"{label} must divide n_envs={env_count}.")
        if group_size > 1 and not supports_traffic_groups(task):
            raise UsageError(
                f"{label} needs environments whose steps stay aligned in time. Expected an id on "
                f"which the station decides, and endless traffic; got {task.id} with its settings."
            )
        self._traffic_group_size = group_size

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next reset. Batches with different seeds share no episode."""
        if seed is None and self._traffic_group_size > 1:
            seed = int(np.random.default_rng().integers(2**63))
        groups = (index // self._traffic_group_size for index in range(self.simulators.num_envs))
        seeds = [None if seed is None else derive_training_seed(seed, group) for group in groups]
        self._seeds = [env_seed for env_seed in seeds for _ in range(self._rows_per_env)]
        return self._seeds

    def reset(self) -> np.ndarray:
        self._apply_reset_settings(None)
        changes = {id(options): extract_settings(options) for options in self._options}
        self.simulators.change_settings(
            enumerate(changes[id(options)] for options in self._options[:: self._rows_per_env])
        )
        self.simulators.seed(self._seeds[:: self._rows_per_env])
        self._reset_seeds()
        self._reset_options()
        self._restart_envs(list(range(self.simulators.num_envs)))
        return self._get_observations()

    def _get_observations(self) -> np.ndarray:
        return self.simulators.get_observations().reshape(self.num_envs, -1)

    def _restart_envs(self, env_indices: list[int]) -> None:
        super()._restart_envs(env_indices)
        self._returns[env_indices] = 0

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def _collect_rewards_and_infos(self) -> tuple[np.ndarray, list[dict[str, Any]]]:
        rewards, outcomes = self.simulators.get_outcomes()
        self._returns += rewards
        # Most components are zero in most steps, and copying a dict is the fastest way to make one.
        zero_infos = [self._make_reset_info()] * self.num_envs
        infos: list[dict[str, Any]] = list(map(dict.copy, zero_infos))
        for name, column in self._reward_columns:
            (env_indices,) = (values := outcomes[:, column]).nonzero()
            for env_index, value in zip(
                env_indices.tolist(), values[env_indices].tolist(), strict=True
            ):
                infos[env_index][name] = value
        return rewards, infos

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        terminated, truncated, done_indices = self._step_envs(self._actions)
        rewards, infos = self._collect_rewards_and_infos()
        if self.task.constraints:
            costs = self.simulators.pop_costs().repeat(self._rows_per_env, axis=0)
            for info, row_costs in zip(infos, costs, strict=True):
                info["cost"] = row_costs
        if self._traffic_group_size > 1:
            rewards = _subtract_group_baseline(rewards, self._traffic_group_size)
        rewards = np.multiply(rewards, self.reward_scale, dtype=np.float32)
        observations = self._get_observations()
        for index in done_indices:
            metrics = self.metrics(index)
            length = int(self._step_count - self._episode_start_steps[index])
            is_time_limit = self.reports_time_limits and truncated[index] and not terminated[index]
            for row in range(index * self._rows_per_env, (index + 1) * self._rows_per_env):
                infos[row] |= {
                    "terminal_observation": observations[row].copy(),
                    "TimeLimit.truncated": bool(is_time_limit),
                    "metrics": metrics.copy(),
                    "episode": {
                        "r": float(self._returns[index]),
                        "l": length,
                        "t": time.time() - self._start_time,
                    },
                }
        if done_indices:
            self._restart_envs(done_indices)
            observations = self._get_observations()
        return observations, rewards, (terminated | truncated).repeat(self._rows_per_env), infos

    def action_masks(self) -> np.ndarray:
        return super().action_masks().reshape(self.num_envs, -1)

    def _get_env_indices(self, indices: VecEnvIndices) -> list[int]:
        """Return the environment index of each row in `indices`."""
        rows = np.atleast_1d(self._get_indices(indices))  # type: ignore[call-overload]
        rows = [validate_integer("indices", row, -self.num_envs, self.num_envs - 1) for row in rows]
        return [row % self.num_envs // self._rows_per_env for row in rows]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [self._get_env_attr(attr_name, index) for index in self._get_env_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        """Change a setting from the next reset on, in the environments at `indices`."""
        self._set_env_attr(attr_name, value, sorted({*self._get_env_indices(indices)}))

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[Any]:
        """Call a method of the single environment, in the environments at `indices`.

        Each environment is called once, even if `indices` has several of its rows.
        """
        env_indices = self._get_env_indices(indices)
        if method_name in ("truths", "action_masks"):
            rows = getattr(self, method_name)()
            return list(rows[np.atleast_1d(self._get_indices(indices))])  # type: ignore[call-overload]
        unique_indices = sorted({*env_indices})
        results = self._call_env_method(method_name, unique_indices, args, kwargs)
        result_by_env = dict(zip(unique_indices, results, strict=True))
        return [result_by_env[index] for index in env_indices]

    def _call_env_method(
        self, name: str, env_indices: list[int], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        """Return the result of the method `name` for each of `env_indices`."""
        match name:
            case "metrics" | "counts" | "next_setting":
                return [getattr(self, name)(*args, **kwargs, index=index) for index in env_indices]
            case "get_wrapper_attr":
                return [self._get_env_attr(*args, **kwargs, env_index=i) for i in env_indices]  # type: ignore[misc]
            case "has_wrapper_attr":
                return [self.has_attr(*args)] * len(env_indices)
            case "set_wrapper_attr":
                kwargs.pop("force", None)
                self._set_env_attr(*args, **kwargs, env_indices=env_indices)  # type: ignore[misc]
                return [True] * len(env_indices)
            case "encode_action":
                tasks = (self._get_env_attr("task", index) for index in env_indices)
                return [task.host.actions.encode(kwargs) for task in tasks]
            case "decode_action":
                tasks = (self._get_env_attr("task", index) for index in env_indices)
                return [
                    task.host.actions.decode(np.asarray(*args, *kwargs.values())) for task in tasks
                ]
            case "reset":
                return self._reset_envs(env_indices, **kwargs)
            case "change_settings":
                kwargs["indices"] = env_indices
            case "render" if self.render_mode != "human":
                return [self._render_env(index) for index in env_indices]
            case "step" | "seed" | "close" | "totals" if (
                len(env_indices) < self.simulators.num_envs
            ):
                raise UsageError(
                    f"{name}() acts on the whole batch, so it takes no indices; got "
                    f"environments {env_indices}."
                )
        return [getattr(self, name)(*args, **kwargs)] * len(env_indices)

    def _reset_envs(
        self, env_indices: list[int], seed: int | None = None, options: dict[str, Any] | None = None
    ) -> list[Any]:
        all_indices = range(self.simulators.num_envs)
        self.change_settings(extract_settings(options), env_indices)
        self.simulators.seed([seed if index in env_indices else None for index in all_indices])
        self._restart_envs(env_indices if self._has_reset else list(all_indices))
        observations = self.simulators.get_observations()[env_indices]
        return [(observation, self._make_reset_info()) for observation in observations]

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor] * len(self._get_env_indices(indices))

    def get_images(self) -> list[Any]:
        """Return an RGB frame for each row, or None for each unless `render_mode="rgb_array"`."""
        if self.render_mode != "rgb_array":
            return [None] * self.num_envs
        return self.env_method("render")

    def render(self, mode: str | None = None) -> Any:
        """Return all environments' frames as tiles for "rgb_array"; otherwise render the first."""
        if self.render_mode != "rgb_array":
            return self._render_env()
        return tile_images(self.get_images()[:: self._rows_per_env])

    def close(self) -> None:
        self._close_renderers()


class TerminalVecEnv(TerminalView, RandomAccessVecEnv):
    """A row for each terminal of each environment, and a step for each slot.

    Each row's `episode` has its environment's return, which is the sum of the team's rewards.
    Stable-Baselines3 reads only some rows, and one terminal's credits do not measure a policy.
    """

    @property
    def _rows_per_env(self) -> int:  # type: ignore[override]
        return self.terminals

    def _init_from_id(
        self, env_id: str, env_count: int, render_mode: str | None, overrides: dict[str, Any]
    ) -> None:
        if overrides.get("station"):
            raise UsageError(
                "All terminals share one policy, so station=True needs raenv.batched_env."
            )
        super()._init_from_id(env_id, env_count, render_mode, overrides)

    def _convert_actions(self, actions: ArrayLike) -> np.ndarray:
        return validate_actions(actions, (self.num_envs,)).reshape(self.simulators.num_envs, -1)

    def _collect_rewards_and_infos(self) -> tuple[np.ndarray, list[dict[str, Any]]]:
        self._returns += self._read_array("get_team_rewards")
        return self._read_array("get_credits").ravel(), [{} for _ in range(self.num_envs)]

    def _reset_envs(self, env_indices: list[int], *_: object, **__: object) -> list[Any]:
        raise UsageError("A terminal cannot be reset alone. Call reset() on the whole batch.")

    def truths(self) -> np.ndarray:
        return self._read_array("get_truths").reshape(self.num_envs, -1)


def make_sb3_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    per_terminal: bool = False,
    render_mode: str | None = None,
    max_episode_steps: int | None = None,
    traffic_group_size: int = 1,
    **settings: object,
) -> RandomAccessVecEnv:
    """Return a batched, monitored `VecEnv` of `n_envs` environments, for any SB3 algorithm.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        n_envs: the number of environments.
        seed: the seed of the first reset. Batches with different seeds share no episode.
        per_terminal: give each terminal of each environment a row, as in `parallel_env`. The
            settings may then include `credit`.
        render_mode: "rgb_array", "ansi" or "human".
        max_episode_steps: truncate an episode after this number of steps.
        traffic_group_size: give each group of this many environments the same seeds, and subtract
            from each reward the mean of the group's others. That removes the traffic's variance
            from a station's policy gradient. Episode returns and metrics are unaffected.
        settings: any that `raenv list ID` shows.
    """
    cls = TerminalVecEnv if per_terminal else RandomAccessVecEnv
    env = cls(env_id, n_envs, render_mode, max_episode_steps, settings)
    env._set_traffic_group_size(traffic_group_size)
    env.seed(seed)
    return env
