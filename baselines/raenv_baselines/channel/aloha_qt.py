"""ALOHA-QT (Zhang et al.): each node weighs the schedules "slot mod 2**m = k", for m up to 8."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np

from raenv.compiler import compiling
from raenv.compiler.python_records import with_attributes
from raenv.core.records import Record, Stream, build_dtype
from raenv.core.streams import uniform
from raenv.core.system import System
from raenv.policies.policy import Context
from raenv.utils.errors import UsageError
from raenv_baselines.channel.rules import StatefulRule

LEVEL_COUNT = 9
SCHEDULE_COUNT = 2**LEVEL_COUNT - 1
_INITIAL_WEIGHT, _SEND_THRESHOLD, _RELINQUISH_PROBABILITY = 0.25, 0.95, 0.02
_REWARD_RATE, _PENALTY_RATE = 0.2, -0.5


class Node(Record):
    stream: Stream
    weights: Annotated[np.ndarray, ("f8", SCHEDULE_COUNT)]
    scratch_shares: Annotated[np.ndarray, ("f8", SCHEDULE_COUNT)]


def get_schedule_index(level: int, slot: int) -> int:
    period = 1 << level
    return period - 1 + slot % period


def initialize_weights(node: Node) -> None:
    for level in range(LEVEL_COUNT):
        for phase in range(1 << level):
            jitter = 0.9 + 0.1 * uniform(node.stream)
            node.weights[get_schedule_index(level, phase)] = _INITIAL_WEIGHT / 1.2**level * jitter


def update_weights(node: Node, slot: int, sent: bool, is_rewarded: bool) -> None:
    weights, change = node.weights, 0.0
    relinquishes = sent and uniform(node.stream) < _RELINQUISH_PROBABILITY
    for level in range(LEVEL_COUNT):
        index = get_schedule_index(level, slot)
        factor = math.exp((_REWARD_RATE if is_rewarded else _PENALTY_RATE) * uniform(node.stream))
        weight = 0.0 if relinquishes else min(weights[index] * factor, 1.0)
        change, weights[index] = change + weight - weights[index], weight
    if change < 0 and weights.sum() < _INITIAL_WEIGHT * SCHEDULE_COUNT:
        for schedule in range(SCHEDULE_COUNT):
            node.scratch_shares[schedule] = uniform(node.stream)
        scale = -change / node.scratch_shares.sum()
        for schedule in range(SCHEDULE_COUNT):
            weights[schedule] = min(weights[schedule] + scale * node.scratch_shares[schedule], 1.0)


def should_send(node: Node, slot: int) -> bool:
    max_weight = 0.0
    for level in range(LEVEL_COUNT):
        max_weight = max(max_weight, node.weights[get_schedule_index(level, slot)])
    if max_weight > _SEND_THRESHOLD:
        return True
    for weight in node.weights:  # noqa: SIM110
        if weight > max_weight:
            return False
    return True


def step_nodes(nodes: Sequence[Node], slot: int, delay: int, flags: np.ndarray) -> np.ndarray:
    """Update each node from the last reported slot, and return whether it sends in `slot`."""
    sends = np.zeros(len(nodes), np.int64)
    for node_index, node in enumerate(nodes):
        is_new, must_decide, sent, is_rewarded = flags[node_index]
        if is_new:
            initialize_weights(node)
        elif must_decide:
            update_weights(node, slot - 1 - delay, sent, is_rewarded)
        sends[node_index] = must_decide and should_send(node, slot)
    return sends


@functools.cache
def _compile_step() -> Callable[..., np.ndarray]:
    if compiling.is_enabled():
        return compiling.make_jit_function(step_nodes)
    return lambda nodes, *args: step_nodes(with_attributes(nodes), *args)


class AlohaQt(StatefulRule):
    """Learns which schedules of a tree of periodic schedules are free, and sends in those."""

    learning_slots = 3_000

    def __init__(self, task: System) -> None:
        settings = task.settings
        if settings.channels > 1 or settings.feedback != "outcome":
            raise UsageError(
                "it needs channels=1 and feedback='outcome', not "
                f"channels={settings.channels} and feedback={settings.feedback!r}."
            )
        super().__init__(task)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        known, nodes_per_env = self.task.known(observations), self.task.settings.device_count
        if context.state is None:
            nodes = np.zeros(len(observations), build_dtype(Node))
            env_count = math.ceil(len(nodes) / nodes_per_env)
            seeds = context.uniform(env_count, nodes_per_env).ravel()[: len(nodes)]
            nodes["stream"]["counter"] = (seeds * 2**63).astype(np.uint64)
            context.state = nodes, 0
        nodes, slot = context.state
        context.state = nodes, slot + 1
        sent, success, collision = (values[:, 0] for values in self.get_last_feedback(known))
        is_rewarded = ~collision & (sent | ~success)  # this node's success, or an idle slot
        flags = [self.find_new_nodes(known, context), known.must_decide > 0, sent, is_rewarded]
        delay = self.task.settings.feedback_delay_slots
        return _compile_step()(nodes, slot, delay, np.column_stack(flags))
