"""One slot of the shared channel: each node stays silent or sends. A lone packet gets through."""

from collections.abc import Sequence
from typing import Any

from raenv.channel import neighbours
from raenv.channel.observations import deliver_feedback, observe_node, rank_by_age, reset_node
from raenv.channel.records import COLLISION, IDLE, SUCCESS, Attempt, Channel, ChannelEnv
from raenv.core.devices import devices_of, join, leave, update_age
from raenv.core.records import NO_RESOURCE, DueUe
from raenv.core.slot import Slot, transmit
from raenv.core.streams import uniform


def begin(env: ChannelEnv, due: Sequence[DueUe]) -> None:
    """Create an attempt for every node that has a packet."""
    rank_by_age(env, transmit(env, due))


# The nodes decide here: an action of 0 stays silent, and k sends on channel k - 1.


def send(env: ChannelEnv, attempts: Sequence[Attempt]) -> None:
    """Map actions to channels, and draw the erasures and the neighbours' packets on channel 0."""
    for attempt in attempts:
        attempt.resource, attempt.got_through = attempt.action - 1, False
        if attempt.action == 0:
            attempt.resource, attempt.number, attempt.energy = NO_RESOURCE, 0, 0
    for channel in env.resources:
        channel.neighbours = 0
        channel.is_erased = uniform(env.state.channel_stream) < env.config.erasure_probability
    for neighbour in env.arrays.neighbours[env.env_index]:
        neighbour.is_sending = neighbours.should_send(
            neighbour, env.state.slot, env.state.channel_stream
        )
        env.resources[0].neighbours += neighbour.is_sending


def sound_of(channel: Channel, nodes: int) -> int:
    """Return the outcome of a `channel` on which `nodes` nodes and its `neighbours` send."""
    senders = nodes + channel.neighbours
    if senders == 0:
        return IDLE
    return SUCCESS if senders == 1 and not channel.is_erased else COLLISION


def resolve(env: Any, attempts: Sequence[Attempt]) -> None:
    """Mark the successful attempts, and add the senders' effect to the slot's outcome."""
    config, outcome, nodes = env.config, env.state.outcome, env.classes[0].present_devices
    deadline_ms = env.classes[0].deadline_ms
    for attempt in attempts:
        if attempt.resource == NO_RESOURCE:
            continue
        channel, node = env.resources[attempt.resource], env.ues[attempt.ue]
        attempt.collided = sound_of(channel, channel.contenders) != SUCCESS
        # A packet is delivered at the end of its slot, even if the feedback misses the deadline.
        remaining_ms = deadline_ms - (env.state.slot - node.arrival_slot) * config.slot_ms
        is_in_time = config.slot_ms <= remaining_ms + 1e-9
        attempt.admitted = attempt.got_through = is_in_time and not attempt.collided
        if config.waits_for_feedback:
            attempt.feedback_ms = (1 + config.feedback_delay_slots) * config.slot_ms
        if attempt.got_through:
            attempt.feedback_ms = min(attempt.feedback_ms, remaining_ms)
            outcome.delivered += 1
            outcome.age -= max(node.packet_slot - node.newest_slot, 0) / nodes
        elif sound_of(channel, 0) == SUCCESS:  # its senders collided with a neighbour's packet
            outcome.delivered -= 1 / channel.contenders


def end(env: Any, attempts: Sequence[Attempt]) -> None:
    """Add the outcome that silence of all nodes would give, then update ages and feedback."""
    ue_class, outcome = env.classes[0], env.state.outcome
    outcome.age += env.state.slot + 1 - ue_class.summed_newest_slots / ue_class.present_devices
    for channel in env.resources:
        channel.feedback = sound_of(channel, channel.contenders)
        outcome.delivered += sound_of(channel, 0) == SUCCESS
    for attempt in attempts:
        if attempt.got_through:
            update_age(env, env.ues[attempt.ue])
    for neighbour in env.arrays.neighbours[env.env_index]:
        neighbours.update_backoff(neighbour, env.resources[0].feedback == SUCCESS)
    count_slot(env)
    deliver_feedback(env, attempts)
    churn(env)


def count_slot(env: ChannelEnv) -> None:
    counters, nodes = env.counters, env.classes[0].present_devices
    for attempt in env.attempts:
        counters.delivered += attempt.got_through
    for channel in env.resources:
        # A success without a node's attempt is a neighbour's.
        counters.delivered += channel.feedback == SUCCESS and channel.contenders == 0
        counters.collided_channels += channel.contenders + channel.neighbours > 1
    counters.summed_age += (env.state.slot + 1) * nodes - env.classes[0].summed_newest_slots
    counters.round_robin_age += round_robin_age(nodes, len(env.resources))


def round_robin_age(nodes: int, channels: int) -> float:
    """Return the minimum sum of the ages of `nodes` nodes: `channels` of them at each age."""
    rounds, remainder = nodes // channels, nodes % channels
    return channels * rounds * (rounds + 1) / 2 + remainder * (rounds + 1)


def churn(env: ChannelEnv) -> None:
    """With `churn_probability`, let a random node join or leave, within the range of `nodes`."""
    stream, nodes = env.state.channel_stream, devices_of(env)
    event_draw, joins, node_draw = uniform(stream), uniform(stream) < 0.5, uniform(stream)
    present = env.classes[0].present_devices
    if event_draw >= env.config.churn_probability or (
        not joins and present == env.config.min_nodes
    ):
        return
    countdown = int(node_draw * (len(nodes) - present if joins else present))
    for node in nodes:
        countdown -= node.is_present != joins
        if countdown < 0:
            if joins:
                join(env, node)
                reset_node(node, env.state.slot + 1)
            else:
                leave(env, node)
            return


SLOT = Slot(begin, resolve, observe_ue=observe_node, end=end, send=send)
