"""The simulators that the rest of raenv uses. Each checks a user's code on first use."""

from typing import Any

import numpy as np

from raenv.core.records import GONE, NO_INDEX
from raenv.core.system import System
from raenv.engine.base_simulator import BaseSimulator, EnvIndices
from raenv.engine.env_checker import check_on_first_use

STATE_NAMES = ("busy", "attempts_spent", "resource", "crowding")


class Simulator(BaseSimulator):
    """A `BaseSimulator` whose kernel has passed the checks."""

    def __init__(self, task: System, size: int, **options: Any) -> None:
        super().__init__(task, size, **options)
        has_credit = bool(self.batch.config["credits_difference"][0])
        check_on_first_use(task, self._binding.kernel, self.by_slot, has_credit)


def group_by_terminal(simulator: Simulator, rows: np.ndarray, idle_value: float = -1) -> np.ndarray:
    """Return `rows`, one per observation of `simulator`, as (environments, terminals, entries).

    Args:
        idle_value: the first entry of a terminal without a decision. Its other entries are 0.
    """
    terminal_count, entry_count = simulator.task.settings.terminal_count, rows.shape[1]
    grouped = np.zeros((simulator.size * terminal_count, entry_count), np.float32)
    grouped[:, :1] = idle_value
    grouped[simulator.get_row_terminals()] = rows
    return grouped.reshape(simulator.size, terminal_count, entry_count)


class TerminalSimulator(Simulator):
    """A simulator whose arrays are indexed by environment and then by terminal.

    If a station acts too, its values follow the terminals' in each row of actions.

    Args:
        credit: how the terminals are rewarded; a key of `CREDITS`.
    """

    def __init__(self, task: System, size: int, credit: str, **options: Any) -> None:
        self._credit, self._terminal_count = credit, task.settings.terminal_count
        super().__init__(task, size, by_slot=True, credit=credit, **options)
        self._clear_credits()

    def _clear_credits(self) -> None:
        """Zero each terminal's credited reward and, with constraints, its credited outcomes."""
        self._credits = np.zeros(self.size * self._terminal_count)
        if self.task.constraints:
            self._credited_outcomes = np.zeros((len(self._credits), self.outcomes.shape[1]))

    def _split_actions(
        self, actions: np.ndarray, env_indices: EnvIndices
    ) -> tuple[np.ndarray, np.ndarray]:
        """Validate `actions`, and split them into the deciders' choices and the station's part."""
        if not isinstance(env_indices, slice):
            actions, subset = np.zeros((self.size, actions.shape[1])), actions
            actions[env_indices] = subset
        choices = actions[:, : self._terminal_count].ravel().take(self.get_row_terminals())
        self.task.actions.check(choices)
        if self.task.station:
            self.task.station.actions.check(actions[:, self._terminal_count :])
        return choices, actions[:, self._terminal_count :]

    def validate_actions(self, actions: np.ndarray, env_indices: EnvIndices) -> None:
        self._split_actions(actions, env_indices)

    def step(self, actions: np.ndarray, env_indices: EnvIndices = slice(None)) -> int:
        choices, station = self._split_actions(actions, env_indices)
        self.actions[: len(choices)] = choices[:, None] == np.arange(1, self.actions.shape[1] + 1)
        if self.batch.station:
            self.set_station_actions(station)
        self._clear_credits()
        return self.act()

    def _read_reward_log(self) -> np.ndarray:
        rows = super()._read_reward_log()
        if self._credit != "team":
            self._assign_credits(rows, rows["reward"], self._credits)
            if self.task.constraints:
                outcomes = rows["outcome"][:, None].view(float)
                self._assign_credits(rows, outcomes, self._credited_outcomes)
        return rows

    def _assign_credits(self, rows: np.ndarray, values: np.ndarray, output: np.ndarray) -> None:
        """Write each terminal's credit for `values`, one for each log row, to `output`."""
        (selected,) = (rows["is_real"] == (self._credit == "individual")).nonzero()
        credits = values[selected]
        if self._credit != "individual":
            # The real row of a contender's contention is the next one.
            real = values[rows["is_real"]][selected - np.arange(len(selected))]
            credits = real - credits if self._credit == "difference" else real
        has_terminal = rows["ue"][selected] != NO_INDEX
        terminals = (rows["env_index"] * self._terminal_count + rows["ue"])[selected]
        output[terminals[has_terminal]] = credits[has_terminal]

    def get_credited_outcomes(self) -> np.ndarray:
        """Return the outcomes behind `get_credits`, as (environments, terminals, outcomes).

        It requires `constraints`. The team's outcomes are not divided by the resource count.
        """
        if self._credit == "team":
            return self.outcomes[:, None].repeat(self._terminal_count, axis=1)
        return self._credited_outcomes.reshape(self.size, self._terminal_count, -1)

    def get_team_rewards(self) -> np.ndarray:
        """Return each environment's reward for the last slot, divided by the resource count."""
        return self.rewards / self.task.resources

    def get_credits(self) -> np.ndarray:
        """Return each terminal's reward for the last slot, as (environments, terminals)."""
        if self._credit == "team":
            return self.get_team_rewards()[:, None].repeat(self._terminal_count, axis=1)
        return self._credits.reshape(self.size, -1)

    def get_observations(self) -> np.ndarray:
        return group_by_terminal(self, super().get_observations())

    def get_truths(self) -> np.ndarray:
        return group_by_terminal(self, super().get_truths(), 0)

    def get_deciding_mask(self) -> np.ndarray:
        """Return the (environments, terminals) mask of the terminals that must decide."""
        mask = np.zeros(self.size * self._terminal_count, bool)
        mask[self.get_row_terminals()] = True
        return mask.reshape(self.size, -1)

    def get_state(self) -> np.ndarray:
        """Return each terminal's observation and `STATE_NAMES`, in one row per environment."""
        batch, task = self.batch, self.task
        ues = batch.ues[:, : self._terminal_count]
        indices = np.arange(ues.shape[1])
        busy = (ues["status"] != GONE) & (indices < batch.states["ues_used"][:, None])
        hidden = np.zeros((self.size, self._terminal_count, len(STATE_NAMES)), np.float32)
        hidden[:, indices, 0] = busy
        max_attempts = max(ue_class.settings.max_attempts for ue_class in task.classes)
        hidden[:, indices, 1] = busy * ues["attempts"] / max_attempts
        is_current = np.arange(batch.attempts.shape[1]) < batch.states["attempt_count"][:, None]
        sent = (is_current & (batch.attempts["terminal"] != NO_INDEX)).nonzero()
        env_indices, attempts = sent[0], batch.attempts[sent]
        terminal, resource = attempts["terminal"], attempts["resource"]
        hidden[env_indices, terminal, 0] = 1
        hidden[env_indices, terminal, 1] = attempts["number"] / max_attempts
        if not task.ues_decide_first:
            contenders = batch.resources["contenders"]
            hidden[env_indices, terminal, 2] = (resource + 1) / task.resources
            hidden[env_indices, terminal, 3] = 1 - 1 / contenders[env_indices, resource]
        return np.concatenate([self.get_observations(), hidden], axis=-1).reshape(self.size, -1)
