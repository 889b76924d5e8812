"""Beam-hopping rules, each combined with P*."""

from abc import abstractmethod

import numpy as np

from raenv.catalog.registry import SATELLITE
from raenv.core.system import System
from raenv.policies.policy import Context
from raenv.utils.errors import UsageError
from raenv_agents.step3 import PStar
from raenv_baselines.fitting.policies import ParameterRange
from raenv_baselines.leo.barring import PStarWithControl


class RoundRobin(PStar):
    """Leaves the beams' scores equal, which schedules them in round-robin order."""

    ids = (SATELLITE,)

    def __init__(self, task: System) -> None:
        if task.settings.beams == 1:
            raise UsageError("it needs several beams, not beams=1.")
        super().__init__(task)


class BeamRule(PStarWithControl):
    """Lights the beams that have the highest weights."""

    control = "beams"
    rule_controls = ("probability", "beams")

    @abstractmethod
    def compute_weights(
        self, observations: np.ndarray, context: Context, **values: np.ndarray
    ) -> np.ndarray:
        """Return the beams' weights, with shape (rows, beams)."""

    def compute_control_units(self, observations: np.ndarray, context: Context) -> np.ndarray:
        weights = self.compute_weights(observations, context, **self._parameter_columns)
        if not self.task.actions.sizes:
            return weights / np.maximum(weights.max(axis=1, keepdims=True), 1e-9)
        # A few levels would round unequal weights to one score.
        min_lit_weight = np.sort(weights, axis=1)[:, [-self.task.settings.receivers]]
        return weights >= min_lit_weight


class MaxWeight(BeamRule):
    """Weights a beam by its estimated arrival rate times the slots since it was lit.

    A fitted `floor` is added to each rate, or a beam with no arrivals would never be lit again.
    """

    parameter_ranges = {"floor": ParameterRange(0.0005, 0.5, 0.01)}

    def compute_weights(
        self, observations: np.ndarray, context: Context, **values: np.ndarray
    ) -> np.ndarray:
        known = self.task.known(observations)
        return (known.beam_rates + values["floor"]) * (known.dark_slots + 1)


class OracleBacklog(BeamRule):
    """Weights a beam by its true backlog, plus a fitted `bonus` for each unlit slot."""

    oracle = True
    parameter_ranges = {"bonus": ParameterRange(0.01, 30, 1)}

    def compute_weights(
        self, observations: np.ndarray, context: Context, **values: np.ndarray
    ) -> np.ndarray:
        backlogs = context.truths[:, -self.task.settings.beams :]
        return backlogs + values["bonus"] * self.task.known(observations).dark_slots
