"""The shared channel's additions to the records of devices."""

from typing import NamedTuple

import numpy as np

from raenv.core import devices, records
from raenv.core.records import Float32, Int8, Int32, Record

# A channel's outcome in a slot. An erased packet is reported as a collision.
IDLE, SUCCESS, COLLISION = range(3)


class Config(records.Config):
    history: int
    feedback_delay_slots: int
    erasure_probability: float
    has_full_feedback: bool  # if not, a node receives only its own packets' outcomes
    waits_for_feedback: bool  # a node with a queue must know whether to send its packet again
    churn_probability: float
    min_nodes: int


class Outcome(records.Outcome):
    age: float  # the nodes' mean, in slots, after this slot
    delivered: float  # successful packets, including the neighbours'


class Counters(devices.Counters):
    delivered: float
    collided_channels: float
    summed_age: float
    round_robin_age: float


class Node(devices.Device):
    joined_slot: int
    age_rank: Int32  # among the nodes with a packet, up to the number of channels
    # Statistics of the feedback that it has received.
    success_slot: int  # of its last success
    last_age: int  # its age at that success
    last_round: int  # the others' successes between that one and its success before
    idles_since: int
    successes_since: int
    collisions_since: int
    idle_share: float
    success_share: float
    collision_share: float


class Attempt(records.Attempt):
    got_through: bool


class Channel(records.Resource):
    neighbours: Int32  # that send on it in this slot
    is_erased: bool
    feedback: Int8  # IDLE, SUCCESS or COLLISION


class NodeObservation(Record):
    """The fields that exist even if the observation omits them."""

    x: Float32
    y: Float32


class Neighbour(Record):
    protocol: int  # index into `neighbours.PROTOCOLS`
    frame: int
    pattern: int  # a bit for each slot of the frame
    probability: float
    window: int
    doublings: int
    wait: int
    draw: float
    is_sending: bool


class Arrays(NamedTuple):
    """`actions` and `feedback` are ring buffers, indexed by the slot modulo their length."""

    actions: np.ndarray  # (environments, nodes, slots)
    feedback: np.ndarray  # (environments, slots, channels)
    neighbours: np.ndarray  # (environments, neighbours)


ChannelEnv = records.Env[
    Config, devices.State, Counters, Node, Attempt, Channel, devices.UeClass, records.Pool, Arrays
]
