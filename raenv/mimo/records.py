"""The massive-MIMO system's additions to the records in `raenv.core.records`."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from raenv.core import records
from raenv.core.device_classes import MAX_CLASSES
from raenv.core.records import Float32, Int32, PerDevice, Record
from raenv.station import slot as station

# A UE observes log10 of its strength ρβτ/σ², minus this.
LOG_STRENGTH_CENTRE = 2.5
EDGE_RADIUS = 0.8  # in cell radii; a UE beyond it is at the edge


class Placement(Record):
    """One precomputed UE position, with its large-scale channel."""

    gain: Float32  # β
    power: Float32  # ρ, as a share of full power
    downlink_deviation: Float32  # of the real part of its noise and interference
    log_strength: Float32
    distance: Float32


class Config(station.Config):
    antennas: float
    mean_norm: float  # Γ(M + 1/2) / Γ(M)
    mean_interference: float  # ω̄
    observes_received: bool
    max_attempt_limit: int  # of any class's attempts
    # The index at which each control starts in the action, or NOT_CONTROLLED.
    attempts_at: int
    threshold_at: int
    retry_at: int
    # The addresses of the user's callbacks, or 0.
    pilot_fn: int
    power_fn: int
    step3_receiver: int
    retry_fn: int


class Outcome(records.Outcome):
    grants: float  # always 0, so that one reward_fn serves both systems


class Counters(records.Counters):
    decisions: float
    correct: float
    strongest: float
    repeats: float
    strongest_repeats: float
    edge_ues: float
    edge_failures: float


class UeClass(station.UeClass):
    retry_probability: float
    threshold: float  # c
    enforces_threshold: bool  # if so, a UE's agent is asked only if the UE passes `threshold`


class Pool(records.Pool):
    """The base station's measurements of a pool; each is a mean over its pilots."""

    energy: float  # log10 of ‖y‖² over its mean on an idle pilot, in this slot
    recent_energy: float
    lasting_energy: float
    decoded: float  # in Step 3 of the last slot, as is the next
    collided: float
    lasting_decoded: float
    lasting_collided: float


class Pilot(records.Resource):
    energy: float  # ‖y‖²


class Ue(records.Ue):
    placement: PerDevice[Placement]
    placement_index: PerDevice[Int32]  # index into `Arrays.placements`


class Attempt(records.Attempt):
    strongest: bool
    log_strength: Float32
    power: Float32
    strength: float  # ρβτ
    received: float  # Re z of (6), scaled to about sqrt(strength / (α + σ²))


class UeObservation(Record):
    log_strength: Float32
    root_share: Float32
    received: Float32
    attempts: Float32
    strongest: Float32  # for oracles


PerPool = Annotated[list[float], ("f4", MAX_CLASSES)]


class StationObservation(Record):
    """Each field has a value for each pool, except `attempt_limit`, which is by class."""

    energy: PerPool
    recent_energy: PerPool
    lasting_energy: PerPool
    decoded: PerPool
    collided: PerPool
    lasting_decoded: PerPool
    lasting_collided: PerPool
    pool_share: PerPool
    attempt_limit: PerPool


class Arrays(NamedTuple):
    placements: Sequence[Placement]
    uplink_interference: np.ndarray  # (samples,)


MimoEnv = records.Env[Config, records.State, Counters, Ue, Attempt, Pilot, UeClass, Pool, Arrays]
