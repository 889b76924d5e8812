"""The base class of the environments that have one agent or row for each terminal."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from raenv.core.lookup import load_ue_system, make_task
from raenv.engine.simulator import STATE_NAMES, TerminalSimulator
from raenv.engine.terminals import with_terminals
from raenv.envs.spaces import make_state_space
from raenv.envs.view import View, validate_actions


class TerminalView(View):
    """A request occupies one terminal from its arrival until it learns its final outcome."""

    per_terminal = True

    def _init_from_id(
        self, env_id: str, env_count: int, render_mode: str | None, overrides: dict[str, Any]
    ) -> None:
        self.credit = overrides.pop("credit", "difference")
        ue_task = make_task(load_ue_system(env_id).id, overrides)
        task = with_terminals(ue_task)
        options = {
            "credit": self.credit,
            "assigns_idle_terminals": not ue_task.settings.terminal_count,
        }
        self._init_from_task(
            task,
            env_count,
            render_mode,
            fixed_settings=["terminal_count"],
            simulator_class=TerminalSimulator,
            **options,
        )
        self.terminals: int = task.settings.terminal_count
        self.state_space = make_state_space(task, len(STATE_NAMES))

    def _read_array(self, name: str) -> np.ndarray:
        """Return the rows from the `TerminalSimulator` method `name`, for all environments."""
        self._require_reset()
        return self.simulators.gather_rows(lambda simulator: getattr(simulator, name)())

    def _append_station_actions(self, choices: np.ndarray, actions: ArrayLike) -> np.ndarray:
        """Return each environment's row of `choices`, followed by its station's action."""
        codec = self.task.host.actions
        values = codec.for_slot(validate_actions(actions, (len(choices), *codec.shape)))
        return np.hstack([choices, values.reshape(len(choices), -1)])

    @property
    def station_observation_names(self) -> list[str]:
        return list(self.task.station.bounds) if self.task.station else []
