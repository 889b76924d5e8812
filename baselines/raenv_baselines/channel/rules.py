"""Rules for a node of the shared channel. Stateful rules keep a state for each node."""

from typing import Any

import numpy as np

from raenv.catalog.registry import CHANNEL
from raenv.channel.systems import NodeKnowledge
from raenv.core.system import System
from raenv.policies.policy import Context, Policy
from raenv.utils.errors import UsageError
from raenv_baselines.fitting.policies import ParameterRange, TunedRule


def encode_send_probabilities(task: System, probabilities: np.ndarray) -> np.ndarray:
    """Return the actions of nodes that send with `probabilities`, each on a uniform channel."""
    channels = task.settings.channels
    return np.column_stack([1 - probabilities, *[probabilities / channels] * channels])


class StatefulRule(Policy):
    """A rule that tracks the channel's feedback across slots, in `context.state`."""

    ids = (CHANNEL,)
    per_terminal = True
    task: Any

    def __init__(self, task: System) -> None:
        if not task.settings.history:
            raise UsageError("it reads the last outcome, so it needs history >= 1, not history=0.")
        super().__init__(task)

    def find_new_nodes(self, known: NodeKnowledge, context: Context) -> np.ndarray:
        """Return a mask of the nodes whose state must be reset."""
        return context.episode_start | (known.is_new > 0)

    def get_last_feedback(self, known: NodeKnowledge) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return sent, success and collision of the last reported slot, each (rows, channels)."""
        sent = known.history("sent", self.task.settings.feedback_delay_slots)
        return sent > 0, known.history("success") > 0, known.history("collision") > 0


class BackoffAloha(StatefulRule):
    """Its probability falls by a factor of 0.9 after a collision, and rises after an idle slot."""

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known = self.task.known(observations)
        _, success, collision = self.get_last_feedback(known)
        should_rise = ~success & ~collision if self.task.settings.feedback == "outcome" else success
        exponent = (collision.mean(axis=1) - should_rise.mean(axis=1)) * (known.must_decide > 0)
        previous = 0.5 if context.state is None else context.state
        context.state = np.where(
            self.find_new_nodes(known, context), 0.5, (previous * 0.9**exponent).clip(max=1)
        )
        return encode_send_probabilities(self.task, context.state)


class _AgeRule(TunedRule):
    ids = (CHANNEL,)
    rule_controls = ("probability",)
    task: Any

    def _initialize(self, task: System) -> None:
        cycle_slots = max(task.settings.device_count / task.settings.channels, 1)
        self.parameter_ranges = {
            "age": ParameterRange(
                1, 8 * cycle_slots + 2 * task.settings.feedback_delay_slots, cycle_slots
            ),
            "probability": ParameterRange(0.05 / cycle_slots, 1, min(2 / cycle_slots, 1)),
        }
        super()._initialize(task)

    def _get_rule_inputs(
        self, observations: np.ndarray, context: Context
    ) -> tuple[np.ndarray, ...]:
        """Return each node's age, and the fitted age and probability of its rule."""
        rows, ages = self.get_parameter_rows(context), self.task.known(observations).age_slots
        return ages, np.rint(self.values["age"][rows]), self.values["probability"][rows]


class ThresholdAloha(_AgeRule):
    """Sends with a fitted probability once the age reaches a fitted threshold."""

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        ages, threshold, probability = self._get_rule_inputs(observations, context)
        return encode_send_probabilities(self.task, (ages >= threshold) * probability)


class KeepSlot(_AgeRule):
    """Sends one frame after a success, and from then on with a probability. Both are fitted."""

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        ages, frame, probability = self._get_rule_inputs(observations, context)
        return encode_send_probabilities(
            self.task, np.where(ages == frame, 1, (ages > frame) * probability)
        )


class FrameLearner(StatefulRule):
    """Fits the period of the other nodes' slots by log loss, and sends in the free phases."""

    learning_slots = 600
    _PERIODS = np.arange(1, 33)
    _PHASE_OFFSETS = np.cumsum(_PERIODS) - _PERIODS  # each period's first index among all phases

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, rows = self.task.known(observations), np.arange(len(observations))[:, None]
        if context.state is None:
            counts = np.zeros((2, len(rows), self._PERIODS.sum()))
            context.state = counts, np.zeros((len(rows), len(self._PERIODS))), 0
        (sample_counts, busy_counts), log_loss, slot = context.state
        is_new = self.find_new_nodes(known, context)
        sample_counts[is_new] = busy_counts[is_new] = log_loss[is_new] = 0

        def estimate_busy_probability(phases: np.ndarray) -> np.ndarray:
            return (busy_counts[rows, phases] + 0.5) / (sample_counts[rows, phases] + 1)

        sent, success, collision = (flags[:, :1] for flags in self.get_last_feedback(known))
        was_busy = collision | (success & ~sent)
        has_feedback = ((known.must_decide > 0) & ~is_new)[:, None]
        has_feedback = has_feedback & (sent | (self.task.settings.feedback == "outcome"))
        reported_slot = slot - 1 - self.task.settings.feedback_delay_slots
        reported_phases = self._PHASE_OFFSETS + reported_slot % self._PERIODS
        predicted = estimate_busy_probability(reported_phases)
        log_loss -= has_feedback * np.log(np.where(was_busy, predicted, 1 - predicted))
        sample_counts[rows, reported_phases] += has_feedback
        busy_counts[rows, reported_phases] += has_feedback & was_busy
        context.state = context.state[0], log_loss, slot + 1
        current_phases = (self._PHASE_OFFSETS + slot % self._PERIODS)[log_loss.argmin(axis=1)]
        return (estimate_busy_probability(current_phases[:, None])[:, 0] <= 0.5).astype(int)


class OracleRoundRobin(Policy):
    """The oldest node sends; with several channels, as many of the oldest as there are channels."""

    ids = (CHANNEL,)
    oracle = True

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return (context.truths[:, 0].astype(int) + 1) % (self.task.resources + 1)
