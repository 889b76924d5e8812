"""PettingZoo environments, in which the agents are terminals and one step is one slot."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import OrderEnforcingWrapper
from pettingzoo.utils.conversions import parallel_to_aec_wrapper

from raenv.core import records
from raenv.envs.spaces import make_action_space, make_observation_space
from raenv.envs.step_counter import add_steps
from raenv.envs.terminal_view import TerminalView
from raenv.envs.training_metadata import record_training
from raenv.envs.view import METADATA, validate_actions
from raenv.utils.errors import UsageError, validate_integer

STATION = "station"

Observations = dict[str, np.ndarray]
Infos = dict[str, dict[str, Any]]


class RandomAccessParallelEnv(TerminalView, ParallelEnv[str, np.ndarray, Any]):
    """The terminals `ue_0`, `ue_1`, ..., and with `station=True` the agent `station` after them.

    Observation: as in the Gymnasium id. The first entry is 1 for a terminal that must decide;
        otherwise it is -1, the rest is 0, and the terminal's action is ignored.
    Reward: depends on `credit`. `"difference"` is the contention's reward minus its reward without
        this UE's transmission, `"team"` the slot's total divided by the preambles or pilots,
        `"individual"` the UE's own reward, and `"contention"` the reward of the UE's contention.
        The station always gets the team reward.
    State: for each terminal, its observation and then `STATE_NAMES`.
    """

    def __init__(
        self,
        env_id: str,
        credit: str = "difference",
        render_mode: str | None = None,
        max_cycles: int | None = None,
        **settings: object,
    ) -> None:
        if max_cycles is not None:
            validate_integer("max_cycles", max_cycles, 1, records.NEVER)
        self.max_cycles = max_cycles
        self._init_from_id(env_id, 1, render_mode, settings | {"credit": credit})
        task = self.task
        self.metadata = METADATA | {"name": task.id, "is_parallelizable": True}
        self.possible_agents = [f"ue_{index}" for index in range(self.terminals)]
        self.possible_agents += [STATION] if task.station else []
        self.agents: list[str] = []
        self._observation_spaces = make_observation_space(task), make_observation_space(task.host)
        # Created lazily, one for each agent so that each can be seeded separately.
        self._action_spaces: dict[str, spaces.Space[Any]] = {}
        self._all_false = dict.fromkeys(self.possible_agents, False)

    def observation_space(self, agent: str) -> spaces.Box:
        return self._observation_spaces[agent == STATION]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        if agent not in self._action_spaces:
            task = self.task.host if agent == STATION else self.task
            self._action_spaces[agent] = make_action_space(task)
        return self._action_spaces[agent]

    @functools.cached_property
    def observation_spaces(self) -> dict[str, spaces.Space[Any]]:  # type: ignore[override]
        """The space of each agent, for libraries such as skrl that read a dict."""
        return {agent: self.observation_space(agent) for agent in self.possible_agents}

    @functools.cached_property
    def action_spaces(self) -> dict[str, spaces.Space[Any]]:  # type: ignore[override]
        return {agent: self.action_space(agent) for agent in self.possible_agents}

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Start an episode. `options` are settings for this and all later episodes."""
        callers = self._apply_reset_settings(options)
        self.simulators.seed([seed])
        self._restart_envs([0])
        record_training(callers.model, self, [0])
        self.agents = self.possible_agents.copy()
        self._cycle_count = 0
        return self._get_observations(), self._make_infos(np.zeros(len(self.task.constraints)))

    def _make_infos(self, costs: np.ndarray) -> Infos:
        """Return each agent's info, with a copy of the team's `costs` if there are constraints."""
        if not self.task.constraints:
            return {agent: {} for agent in self.possible_agents}
        return {agent: {"cost": costs.copy()} for agent in self.possible_agents}

    def _get_observations(self) -> Observations:
        rows = self.simulator.get_observations()[0]
        observations = dict(zip(self.possible_agents, rows, strict=False))
        if self.task.station:
            observations[STATION] = self.simulator.get_station_observations()[0]
        return observations

    def _build_action_row(self, actions: dict[str, Any]) -> np.ndarray:
        names, deciding_indices = self.possible_agents, self.simulator.get_row_terminals()
        try:
            ue_actions = [actions[names[terminal]] for terminal in deciding_indices.tolist()]
            station_actions = [actions[STATION]] if self.task.station else None
        except KeyError as error:
            raise UsageError(
                f"{error.args[0]} must decide in this slot, but has no action; actions has "
                f"{len(actions)} keys, and must include every deciding terminal."
            ) from None
        values = validate_actions(ue_actions, (len(ue_actions),))
        row = np.zeros((1, self.terminals), values.dtype)
        row[0, deciding_indices] = values
        if station_actions is None:
            return row
        return self._append_station_actions(row, station_actions)

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        self._require_reset()
        if not self.agents:
            raise UsageError("The episode has ended. Call reset() before step().")
        simulator: Any = self.simulator
        names, has_ended = self.possible_agents, simulator.step(self._build_action_row(actions))
        self._cycle_count += 1
        add_steps(self.terminals)
        rewards = dict(zip(names, simulator.get_credits()[0].tolist(), strict=False))
        if self.task.station:
            rewards[STATION] = simulator.get_team_rewards().item()
        terminations, truncations = self._all_false.copy(), self._all_false.copy()
        infos = self._make_infos(
            simulator.counts.pop_costs()[0] if self.task.constraints else np.zeros(0)
        )
        if has_ended or self._cycle_count >= (self.max_cycles or records.NEVER):
            flags = terminations if simulator.batch.ended[0, 0] else truncations
            flags.update(dict.fromkeys(names, True))
            metrics = self.metrics()
            for info in infos.values():
                info["metrics"] = metrics.copy()
            self.agents = []
        if self.render_mode == "human":
            self.render()
        return self._get_observations(), rewards, terminations, truncations, infos

    def reward_parts(self) -> dict[str, float]:
        """Return the last step's reward components, summed over all UEs."""
        return {name: self.simulator.outcomes.item(column) for name, column in self._reward_columns}

    def truths(self) -> np.ndarray:
        return self._read_array("get_truths")[0]

    def action_masks(self) -> dict[str, np.ndarray]:
        """Return whether each action is available, for each terminal."""
        return dict(zip(self.possible_agents, super().action_masks()[0], strict=False))

    def state(self) -> np.ndarray:
        return self._read_array("get_state")[0]

    def render(self) -> Any:
        return self._render_env()

    def close(self) -> None:
        self._close_renderers()


def parallel_env(env_id: str, **settings: Any) -> RandomAccessParallelEnv:
    """Return a PettingZoo parallel environment with one agent for each terminal.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        settings: any that `raenv list ID` shows, and `credit`, `station`, `render_mode` and
            `max_cycles`.
    """
    return RandomAccessParallelEnv(env_id, **settings)


def aec_env(env_id: str, **settings: Any) -> AECEnv[str, np.ndarray, Any]:
    """Return `parallel_env` as an AEC environment, in which the terminals act sequentially.

    Args:
        env_id: an environment id, such as "LeoRach-v0".
        settings: as in `parallel_env`.
    """
    return OrderEnforcingWrapper(parallel_to_aec_wrapper(parallel_env(env_id, **settings)))
