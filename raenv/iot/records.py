"""The IoT system's additions to the records."""

from typing import Annotated, Any

import numpy as np

from raenv.core import records
from raenv.core.device_classes import MAX_CLASSES
from raenv.core.records import Float32, Int8, Int16, Int32, PerDevice, Record, Stream
from raenv.station import slot as station

MAX_REPLICAS = 16
# The range of the SNR that a UE can measure. A `min_snr_db` at its lower end bars no UE.
MIN_SNR_DB, MAX_SNR_DB = -20, 60

PerPool = Annotated[np.ndarray, ("f4", MAX_CLASSES)]
PerClass = PerPool


class Config(station.Config):
    resources: int  # of each satellite
    max_replicas: int
    cancellation_rounds: int
    replica_ms: float
    # The link without orbits.
    elevation_deg: float
    rtt_ms: float
    snr_db: float
    propagation_table: Annotated[np.ndarray, ("f8", (9, 4))]
    # The receiver.
    compares_powers: bool
    min_power: float  # over the noise, for a replica to be detected
    sic_residue: float
    step3_fades: bool
    power_error_db: float
    level_count: int
    # The index at which each control starts in the action, or NOT_CONTROLLED.
    replicas_at: int
    min_snr_at: int


class UeClass(station.UeClass):
    """Its `barring`, `degree_cdf` and `min_snr_db` are what the satellite broadcasts."""

    backoff_ms: float
    degree_cdf: Annotated[np.ndarray, ("f8", MAX_REPLICAS)]  # P(replicas <= 1 + index)
    mean_replicas: float
    min_snr_db: float


class Pool(records.Pool):
    """Its resources form one window on each satellite. These are statistics of the last one."""

    satellite_count: Int32  # those that received a replica
    collisions: Int32  # on all of them
    satellite: Int32  # the one with the fewest idle resources, which the other fields describe
    idle_share: float
    decoded_share: float
    collided_share: float
    # Estimates of the replicas per resource: the last, and two moving averages.
    load: float
    recent_load: float
    long_load: float


class Ue(records.Ue):
    queued: PerDevice[Int16]  # as in `Device`; 0 without devices
    link_stream: PerDevice[Stream]
    has_link: PerDevice[bool]
    los_draw: PerDevice[float]
    shadowing_draw: PerDevice[float]
    # Its link to its satellite, when it was last due.
    satellite: PerDevice[Int32]
    elevation_deg: PerDevice[float]
    rtt_ms: PerDevice[float]
    time_left_ms: PerDevice[float]  # until that satellite sets
    free_space_snr_db: PerDevice[float]
    line_of_sight: PerDevice[bool]
    snr_db: PerDevice[float]


class Attempt(records.Attempt):
    """A replica's id is the attempt's index in its window, times `MAX_REPLICAS`, plus its own."""

    broadcast_replicas: Int8  # the number that the broadcast asks of this UE
    replicas: Int8  # the number that it sends
    satellite: Int32
    is_cancelled: bool
    backoff_draw: float
    replica_resources: Annotated[np.ndarray, ("i4", MAX_REPLICAS)]  # indices into `env.resources`
    replica_powers: Annotated[np.ndarray, ("f4", MAX_REPLICAS)]  # over the noise
    next_replicas: Annotated[np.ndarray, ("i4", MAX_REPLICAS)]  # ids, on the same resource


class Resource(records.Resource):
    """`contenders` counts a whole window's attempts on its first resource, and is otherwise 0."""

    replicas: Int32
    first_replica: Int32  # the id at the head of its linked list, or NO_INDEX
    is_detected: bool  # a replica on it is above `min_power`
    is_decoded: bool  # a replica on it was decoded, or all were cancelled
    is_pending: bool  # it has changed since the receiver last ran on it


class Counters(records.Counters):
    transmissions: float
    lost_transmissions: float
    sent_replicas: float


class Observation(Record):
    # The satellite's.
    idle: PerPool
    decoded: PerPool
    collided: PerPool
    window_load: PerPool
    recent_load: PerPool
    long_load: PerPool
    pool_share: PerPool
    access_probability: PerClass
    broadcast_replicas: PerClass
    time_served: Float32
    previous_gap: Float32
    time_left: Float32  # also a UE's
    # A UE's.
    snr: Float32
    queue: Float32
    attempts: Float32
    age: Float32
    load: Float32
    replicas: Float32
    due_ues: Float32  # the true number in its window, for oracles


IotEnv = records.Env[Config, records.State, Counters, Ue, Attempt, Resource, UeClass, Pool, Any]
