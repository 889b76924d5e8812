"""The multi-agent environment with arrays in place of dicts, for a batch of environments."""

import reprlib
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.terminal_view import TerminalView
from raenv.envs.vector import VectorView
from raenv.envs.view import validate_actions
from raenv.utils.errors import UsageError


class RandomAccessBatchedEnv(TerminalView, VectorView):
    """A batch of environments, each with a row for each terminal.

    It has the methods of a Gymnasium vector environment, but is not a `VectorEnv`, since
    Gymnasium's wrappers require one reward for each environment.

    Observations are (environments, terminals, entries). Actions and rewards are (environments,
    terminals), and `terminated` and `truncated` are (environments,). With `station=True`, the
    observations, actions and rewards are each a pair: the terminals', and the stations'.
    """

    def _make_single_spaces(self) -> tuple[Any, Any]:
        pair = [batch_space(space, self.terminals) for space in super()._make_single_spaces()]
        if station := self.task.station:
            station_spaces = make_observation_space(station), make_action_space(station)
            pair = [spaces.Tuple(members) for members in zip(pair, station_spaces, strict=True)]
        return pair[0], pair[1]

    def _get_observations(self) -> Any:
        observations = self.simulators.get_observations()
        if self.task.station:
            return observations, self._read_array("get_station_observations")
        return observations

    def _get_rewards(self, env_rewards: np.ndarray) -> Any:
        credits = self._read_array("get_credits").copy()
        return (credits, self._read_array("get_team_rewards")) if self.task.station else credits

    def _convert_actions(self, actions: Any) -> np.ndarray:
        shape = self.num_envs, self.terminals
        if not self.task.station:
            return validate_actions(actions, shape)
        if not isinstance(actions, tuple | list) or len(actions) != 2:
            raise UsageError(
                "With station=True, actions must be a pair (terminal actions, station actions); "
                f"got {reprlib.repr(actions)}."
            )
        return self._append_station_actions(validate_actions(actions[0], shape), actions[1])

    @property
    def deciding(self) -> np.ndarray:
        """The (environments, terminals) mask of terminals whose next action is used."""
        return self._read_array("get_deciding_mask")

    def state(self) -> np.ndarray:
        """Return each environment's state for centralised critics, as in `parallel_env`."""
        return self._read_array("get_state")

    @property
    def unwrapped(self) -> Self:
        return self

    def close(self) -> None:
        self._close_renderers()


def batched_env(env_id: str, num_envs: int = 1, **settings: Any) -> RandomAccessBatchedEnv:
    """Return `parallel_env` with arrays of (environments, terminals, ...) in place of dicts.

    After `reset(seed=s)`, environment i repeats the `parallel_env` that is seeded s + i.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        num_envs: the number of environments.
        settings: any that `raenv list ID` shows, and `credit`, `station`, `render_mode`,
            `max_episode_steps` and `autoreset_mode`.
    """
    return RandomAccessBatchedEnv(env_id, num_envs, **settings)
