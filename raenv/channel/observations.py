"""The feedback that a node receives, the statistics that it keeps, and its observation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.channel.records import COLLISION, IDLE, SUCCESS, Attempt, ChannelEnv, Node
from raenv.core.devices import devices_of

EMA_SLOTS = 32
# Counts are observed as log(1 + count) / LOG_SCALE, and their differences within ±MAX_GAP.
LOG_SCALE, MAX_GAP = 3, 4


def reset_node(node: Node, first_slot: int) -> None:
    """Give a joining node an age of 1, and no history."""
    node.joined_slot, node.success_slot = first_slot, first_slot - 1
    node.last_age = node.last_round = 0
    node.idles_since = node.successes_since = node.collisions_since = 0
    node.idle_share = node.success_share = node.collision_share = 0


def deliver_feedback(env: ChannelEnv, attempts: Sequence[Attempt]) -> None:
    """Store this slot, and give each node the feedback from `feedback_delay_slots` earlier."""
    actions, feedback = env.arrays.actions[env.env_index], env.arrays.feedback[env.env_index]
    row, slot = env.state.slot % len(feedback), env.state.slot - env.config.feedback_delay_slots
    for index in range(len(actions)):
        actions[index, row] = 0
    for attempt in attempts:
        actions[attempt.ue, row] = attempt.action
    for index, channel in enumerate(env.resources):
        feedback[row, index] = channel.feedback
    delayed_row = slot % len(feedback)
    for node in devices_of(env):
        if node.is_present and slot >= node.joined_slot:
            update_statistics(
                env, node, slot, actions[node.device, delayed_row], feedback[delayed_row]
            )


def update_statistics(
    env: ChannelEnv, node: Node, slot: int, action: int, feedback: np.ndarray
) -> None:
    """Add the `feedback` of `slot`, of shape (channels,), to the node's statistics."""
    idles = successes = collisions = 0
    for channel, outcome in enumerate(feedback):
        received = outcome if env.config.has_full_feedback or action == channel + 1 else IDLE
        idles += received == IDLE
        successes += received == SUCCESS
        collisions += received == COLLISION
    node.idle_share += (idles / len(feedback) - node.idle_share) / EMA_SLOTS
    node.success_share += (successes / len(feedback) - node.success_share) / EMA_SLOTS
    node.collision_share += (collisions / len(feedback) - node.collision_share) / EMA_SLOTS
    if action and feedback[action - 1] == SUCCESS:
        node.last_age, node.last_round = slot - node.success_slot, node.successes_since
        node.success_slot = slot
        node.idles_since = node.successes_since = node.collisions_since = 0
    else:
        node.idles_since += idles
        node.successes_since += successes
        node.collisions_since += collisions


def observe_node(env: ChannelEnv, attempt: Attempt, seen: Any) -> None:
    node = env.ues[attempt.ue]
    age = env.state.slot - node.success_slot
    seen.age, seen.last_age = _scale_count(age), _scale_count(node.last_age)
    seen.idle_share, seen.success_share = node.idle_share, node.success_share
    seen.collision_share = node.collision_share
    seen.idles_since = _scale_count(node.idles_since)
    seen.successes_since = _scale_count(node.successes_since)
    seen.collisions_since = _scale_count(node.collisions_since)
    seen.last_round = _scale_count(node.last_round)
    seen.round_gap = _scale_gap(node.successes_since - node.last_round)
    seen.idle_gap = _scale_gap(node.successes_since - node.last_round + node.idles_since)
    seen.age_gap = _scale_gap(age - node.last_age)
    seen.is_new, seen.queue = env.state.slot == node.joined_slot, _scale_count(node.queued)
    seen.x, seen.y, seen.age_rank = node.x, node.y, node.age_rank
    _observe_history(env, node, seen)


def _observe_history(env: ChannelEnv, node: Node, seen: Any) -> None:
    """Write the last slots, newest first. Their outcomes lag by `feedback_delay_slots`."""
    actions, feedback = env.arrays.actions[env.env_index], env.arrays.feedback[env.env_index]
    config, channels, row = env.config, len(env.resources), env.state.slot % len(feedback)
    for lag in range(config.feedback_delay_slots + config.history):
        row = row - 1 if row else len(feedback) - 1
        was_present = env.state.slot - lag > node.joined_slot
        for channel in range(channels):
            sent = was_present and actions[node.device, row] == channel + 1
            seen.sent[lag * channels + channel] = sent
            if lag >= config.feedback_delay_slots:
                is_received = sent or (was_present and config.has_full_feedback)
                outcome = feedback[row, channel] if is_received else IDLE
                entry = (lag - config.feedback_delay_slots) * channels + channel
                seen.success[entry], seen.collision[entry] = (
                    outcome == SUCCESS,
                    outcome == COLLISION,
                )


def _scale_count(count: int) -> float:
    return math.log(1 + count) / LOG_SCALE


def _scale_gap(difference: int) -> float:
    return min(max(difference, -MAX_GAP), MAX_GAP) / MAX_GAP


def rank_by_age(env: ChannelEnv, attempts: Sequence[Attempt]) -> None:
    """Rank the oldest nodes from 0, one for each channel. Only oracles read the rank."""
    channels = len(env.resources)
    for attempt in attempts:
        env.ues[attempt.ue].age_rank = channels
    for rank in range(min(channels, len(attempts))):
        oldest = -1
        for attempt in attempts:
            node = env.ues[attempt.ue]
            if node.age_rank == channels and (
                oldest < 0 or node.newest_slot < env.ues[oldest].newest_slot
            ):
                oldest = attempt.ue
        env.ues[oldest].age_rank = rank
