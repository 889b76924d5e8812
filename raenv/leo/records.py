"""The LEO system's record fields, in addition to those in `raenv.core.records`."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from raenv.core import records
from raenv.core.device_classes import MAX_CLASSES
from raenv.core.records import Float32, Int8, Int32, Record
from raenv.leo.setting_groups import MAX_MULTIPLICITY, MAX_POWER_LEVELS
from raenv.leo.settings import MAX_GRANTS_PER_PREAMBLE
from raenv.station import slot as station

NO_RAR, DEFERRED, ADMITTED, COLLIDED = range(4)  # how an attempt ends

ForEachLevel = Annotated[list[float], ("f8", MAX_POWER_LEVELS)]
ForEachPool = Annotated[list[float], ("f4", MAX_CLASSES)]


class Config(station.Config):
    preambles: int  # per satellite
    pool_count: int  # per satellite
    step2_ms: float
    step1_ms: float
    step3_ms: float
    # When a UE learns that it got no RAR, has deferred, is admitted, or has collided: from the
    # start of its slot, and without the round trips.
    feedback_ms: Annotated[list[float], ("f8", 4)]
    step3_outcome_ms: float  # the same for the satellite, from its decision
    max_grants: int
    rar_subframes: int
    grants_per_subframe: int
    preambles_differ: bool  # in who picks them, so that their order would favour some UEs
    detects_only_singles: bool
    root_count: int
    mean_power: float  # of a UE's preamble, relative to the target
    lowest_snr_db: float  # the SNR of the detector's first table
    cancels: bool  # SIC, and not just capture
    sinr_threshold: float
    sic_residue: float
    step3_snr_db: float
    power_error_db: float
    step3_fades: bool
    level_count: int
    level_powers: ForEachLevel  # relative to the power of Step 1
    harq_failure_probability: float
    harq_transmissions: int
    step3_harq_ms: float
    step4_harq_ms: float
    geometry_steps_per_slot: float
    passes_repeat: bool
    # Where each control starts in the action.
    probability_at: int
    backoff_at: int
    grants_at: int
    # The addresses of the user's callbacks, or 0.
    preamble_fn: int
    detection_fn: int
    step3_receiver: int
    backoff_fn: int


class Outcome(records.Outcome):
    grants: float


class State(records.State):
    outcome: Outcome


class UeClass(station.UeClass):
    backoff_ms: float


class Pool(records.Pool):
    """Some preambles of one satellite."""

    rtt_ms: float
    elevation_deg: float
    snr_db: float
    path_gain_db: float  # relative to the start of a pass
    table: Int32  # the index of the detector's table for `snr_db`
    pass_start: Int32  # the step of the pass at slot 0
    initial_size: Int32  # the size for which its probabilities were computed
    estimated_ues: int
    recent_load: float
    slow_load: float
    long_load: float
    # This slot's grants: all, those of preambles that a UE chose, and those with a Msg3.
    grants: Int32
    claimed_grants: Int32
    used_grants: Int32
    decoded_grants: Int32


class Counters(records.Counters):
    grants: float
    decoded_grants: float


class Attempt(records.Attempt):
    sent: bool  # Msg3
    grant: Int8  # the index among its preamble's grants


class Preamble(records.Resource):
    estimate: Int8  # its class: the detector's count of its UEs, up to K
    grants: Int8
    subframe: Int8  # of its RAR, from 0
    heard: Int32  # how many of its UEs reach the detector
    senders: Annotated[list[int], ("i4", MAX_GRANTS_PER_PREAMBLE)]  # of Msg3, on each grant


class Observation(Record):
    """Every entry that the satellite or a UE can observe. Each id selects a subset."""

    class_: Annotated[Any, ("f4", (MAX_CLASSES, MAX_MULTIPLICITY + 1))]
    grants_decoded: ForEachPool
    grants_collided: ForEachPool
    grants_unused: ForEachPool
    recent_load: ForEachPool
    load_trend: ForEachPool
    long_load: ForEachPool
    pool_share: ForEachPool
    elevation: Float32
    load: Float32
    attempts: Float32
    age: Float32


class Geometry(Record):
    """The satellite at one step of its pass."""

    elevation_deg: float
    rtt_ms: float
    snr_db: float
    table: int  # the index of the detector's table for `snr_db`
    angle: float  # at the Earth's centre, from the middle beam; negative while it rises


class TrackPoint(Record):
    """The serving satellite under `orbits`: east, north and up from the centre of the cell."""

    position_km: Annotated[list[float], ("f8", 3)]
    velocity: Annotated[list[float], ("f8", 3)]  # as a fraction of the speed of light
    mask_range_km: float  # of a satellite at its altitude and at the elevation mask


class Beam(Record):
    """One footprint of a satellite that has several."""

    x: float  # of its centre, in beam spacings
    y: float
    x_km: float
    y_km: float
    neighbours: Annotated[list[int], ("i1", 6)]  # beam indices, or `NO_INDEX`
    first_root: Int32  # counted from `root_index`
    cumulative_share: float  # of the new UEs, summed over the beams up to this one

    score: float
    receiver: Int32  # the index of its receiver in this slot, or `NO_INDEX`
    last_lighting: int  # the state's `lighting_count` when it was last lit
    dark_slots: int
    rate: float  # the estimated UEs that become due in a slot, for each preamble
    # Its UEs in this slot: those that are due, wait, send, and have waited in the last one.
    due: Int32
    waiting: Int32
    sending: Int32
    waited: Int32


class Rar(Record):
    """The response to the preambles of one estimated class."""

    preambles: int  # in this slot
    probability: float
    grants: int
    granted: int  # `grants`, or 0 if the RAR is withheld


class GrantOutcomes(Record):
    """The grants of one slot by outcome, divided by the size of the pool."""

    decoded: float
    collided: float
    unused: float


class Arrays(NamedTuple):
    pass_geometry: Sequence[Geometry]  # one row without a pass
    detection_cdf: Any  # (SNR steps, UEs in adjacent zones, true count, class)
    probabilities: Any  # (pools, estimated UEs or 1, classes 1..K), where they are not controlled
    rars: Any  # (environments, pools, K + 1)
    feedback: Any  # (environments, pools, slot in which it arrives)
    # The rest is empty without the options that read it.
    peak_detection_curves: Any  # (integer dB of SNR, integer dB of loss)
    root_inverses: Any  # of the roots in use, modulo the length of the sequence
    beams: Any  # (environments, beams)
    tracks: Any  # (environments, points): the `TrackPoint`s of the current coverage window


LeoEnv = records.Env[Config, State, Counters, records.Ue, Attempt, Preamble, UeClass, Pool, Arrays]
