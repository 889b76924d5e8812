"""Schemes that have no fitted parameter: each UE sends the broadcast number of replicas."""

import functools
from typing import Any, ClassVar

import numpy as np

from raenv.catalog.registry import IOT, IOT_UE
from raenv.core.system import System
from raenv.policies.policy import Context, TwoSidedPolicy
from raenv.utils.errors import UsageError

_CANCELLATION_ROUNDS = 20


def encode_send_probabilities(task: Any, replicas: np.ndarray, probabilities: Any) -> np.ndarray:
    """Return each UE's row of choices: it sends `replicas` with its probability, or else waits."""
    rows = np.zeros((len(replicas), task.actions.count))
    rows[np.arange(len(rows)), replicas] = probabilities
    rows[:, 0] = 1 - rows[:, 1:].sum(axis=1)
    return rows


class Immediate(TwoSidedPolicy):
    """Every UE sends at once, with the setting's `replicas`."""

    ids = (IOT, IOT_UE)

    @functools.cached_property
    def _default_units(self) -> np.ndarray:
        return self.task.actions.default_units()[None]

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self.task.known(observations).broadcast_replicas

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self.task.actions.from_units(self._default_units.repeat(len(observations), axis=0))


class Crdsa(Immediate):
    """Every UE sends two replicas at once, and the satellite cancels those that it has decoded."""

    replicas: ClassVar[int | dict[int, float]] = 2

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        rounds = task.settings.cancellation_rounds or _CANCELLATION_ROUNDS
        return {"replicas": cls.replicas, "cancellation_rounds": rounds}


class Irsa(Crdsa):
    """As CRDSA, but with Liva's degree distribution 0.5x² + 0.28x³ + 0.22x⁸."""

    replicas: ClassVar = {2: 0.5, 3: 0.28, 8: 0.22}

    @classmethod
    def scheme_settings(cls, task: System) -> dict[str, Any]:
        # A distribution leaves the station no number of replicas to control.
        settings, controls = super().scheme_settings(task), getattr(task.settings, "controls", ())
        if "replicas" in controls:
            other_controls = tuple(name for name in controls if name != "replicas")
            settings["controls"] = other_controls or ("barring",)
        return settings


class UniformSpread(Immediate):
    """Each attempt comes at a uniform time before the end of the pass and the UE's deadline."""

    task: Any

    def __init__(self, task: System) -> None:
        if not (task.ues_decide or (task.timeline and "barring" in task.actions.columns)):
            raise UsageError(
                f"it needs orbits, and 'barring' in controls={task.settings.controls}."
            )
        super().__init__(task)

    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """Admit each due UE with the reciprocal of the checks that it has left in the pass."""
        settings, actions = self.task.settings, self.task.actions
        time_left_ms = self.task.known(observations).time_left_ms - settings.slot_ms
        check_counts = time_left_ms / max(settings.slot_ms, settings.barring_ms)
        units = self._default_units.repeat(len(observations), axis=0)
        units[:, actions.columns["barring"]] = 1 / np.maximum(check_counts, 1)[:, None]
        return actions.from_units(units)

    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, slot_ms = self.task.known(observations), self.task.settings.slot_ms
        feedback_left_ms = known.time_to_deadline_ms - self.task.rtt_range_ms[1]
        # Sending with probability 1/n when n windows are left makes each equally likely.
        window_counts = np.floor(np.minimum(known.time_left_ms, feedback_left_ms) / slot_ms + 1e-3)
        probabilities = 1 / np.maximum(window_counts, 1)
        return encode_send_probabilities(self.task, known.broadcast_replicas, probabilities)
