"""The state of a slot: flat records, each declared as a class with annotations.

A system subclasses these to add fields of its own. No instance is ever made: a class describes one
row of a NumPy array, whose fields are read and written as attributes.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from raenv.compiler.python_records import with_attributes
from raenv.traffic import NEVER as NEVER
from raenv.traffic import TRAFFIC_CHUNK as TRAFFIC_CHUNK
from raenv.utils.errors import UsageError

# All are signed, since negating an unsigned integer wraps around in compiled code.
Int8 = Annotated[int, "i1"]
Int16 = Annotated[int, "i2"]
Int32 = Annotated[int, "i4"]
# For values that are only stored. Arithmetic on them would differ when not compiled.
Float32 = Annotated[float, "f4"]

# The lifetime of a UE's field where there are devices, as in `collisions: PerRequest[int]`.
type PerRequest[T] = T  # reset to zero at the start of each request
type PerDevice[T] = T  # retained for the episode

NO_INDEX = -1
NO_RESOURCE = 2**31 - 1  # of a UE that decides before Step 1, and waits
SAME_AS_ENERGY = -math.inf  # an attempt's default `transmit_ms`, which no addition changes

# A UE's status. It keeps its record until it has learned that it is done.
GONE, WAITING, POSTPONED, ADMITTED, GAVE_UP = range(5)

_REDECLARABLE_FIELDS = {"outcome", "reward_weights", "slot_ms", "max_attempts"}


class Record:
    """The base of every record."""

    def __init_subclass__(cls) -> None:
        _ = cls.__annotations__  # cloudpickle drops annotations that have not been evaluated


@functools.cache
def _get_field_dtypes(record_class: type) -> dict[str, Any]:
    def resolve_dtype(hint: object) -> Any:
        if get_origin(hint) in (PerRequest, PerDevice):
            return resolve_dtype(get_args(hint)[0])
        hint = getattr(hint, "__value__", hint)  # from a `type` statement
        if isinstance(hint, type):
            return build_dtype(hint) if issubclass(hint, Record) else hint
        return get_args(hint)[1]

    hints = get_type_hints(record_class, include_extras=True)
    return {name: resolve_dtype(hint) for name, hint in hints.items()}


@functools.cache
def _validate_field_names(record_classes: tuple[type, ...]) -> None:
    """Raise if a user's field has the name of a built-in one, whose memory it would share."""
    bases = {base for cls in record_classes for base in cls.__mro__[:-1]}
    builtin = {base for base in bases if base.__module__.startswith("raenv.")}
    reserved = {name for base in builtin for name in base.__annotations__} - _REDECLARABLE_FIELDS
    for cls in bases - builtin:
        for name in cls.__annotations__.keys() & reserved:
            raise UsageError(f"{cls.__name__} has a field {name} already. Give yours another name.")


def build_dtype(*record_classes: type, extra: Mapping[str, Any] | None = None) -> np.dtype:
    """Return the structured dtype with the fields of `record_classes`, overridden by `extra`."""
    _validate_field_names(record_classes)
    fields = {
        name: field for cls in record_classes for name, field in _get_field_dtypes(cls).items()
    }
    return np.dtype(list((fields | dict(extra or {})).items()), align=True)


def list_request_fields(ue_record: type[Record], ue_is_device: bool) -> list[str]:
    """Return the fields of `ue_record` that are reset for each request of a device.

    A field that declares no lifetime is `PerDevice` if `ue_is_device`, and otherwise `PerRequest`.
    """
    return [
        name
        for name, hint in get_type_hints(ue_record).items()
        if get_origin(hint) is PerRequest or not (ue_is_device or get_origin(hint) is PerDevice)
    ]


def new_records(kind: type[Record], count: int) -> Any:
    """Return `count` zeroed records of the class `kind`, for calling a step from Python."""
    return with_attributes(np.zeros(count, build_dtype(kind)))


class Stream(Record):
    """A source of random numbers; see `streams`."""

    counter: Annotated[int, "u8"]


class Outcome(Record):
    """Sums over some UEs, from which their reward is made."""

    admitted: float
    gave_up: float
    blocked: float
    waited_ms: float
    energy: float
    attempts: float
    collided: float


class Config(Record):
    """The settings as numbers. Each field is filled from the setting or property of its name."""

    slot_ms: float
    max_attempts: int
    # The rest is filled by the simulator.
    slots_per_ms: float
    max_ues: int  # the terminals
    assigns_idle_terminals: bool
    delay_bins_per_ms: float
    hold_slots: int
    measure_from: int
    measure_to: int
    measures_all: bool
    episode_slots: int
    traffic_slots: int
    reward_grouping: int
    resources_per_reward: int  # a station's reward is divided by its resources
    has_classes: bool
    class_count: int  # of those that have metrics and rewards of their own
    weighs_classes: bool
    has_deadline: bool
    has_terminals: bool
    reveals_true_state: bool
    logs_rewards: bool
    logs_contenders: bool
    logs_ues: bool
    credits_difference: bool
    max_credited_ues: int  # in a contention of more UEs, no one's silence would change the reward
    is_rendering: bool
    reward_weights: Outcome
    in_python: int  # the address behind `parts.in_python`
    failed_call: Annotated[list[float], ("f8", 5)]  # a part's address, its arguments, and the UE


class State(Record):
    """What one environment carries from slot to slot. It starts each episode at zero."""

    # These belong to the drivers.
    phase: Int32
    turn: Int32  # the next attempt to be decided
    resolved: Int32  # the next attempt to be resolved
    contention_end: Int32  # the first attempt after the contention that is being decided
    attempt_count: Int32
    has_acted: bool
    has_sent: bool  # for UEs that decide before Step 1
    measuring: bool
    held: Int32  # slots for which the station's action still stands
    rows: Int32  # observations written
    traffic_until: int
    ues_used: Int32  # the high-water mark of UE records in use
    free_ue_count: Int32  # how many of those are free
    free_page: Int32
    pages_used: Int32
    last_delay_bin: Int32
    logged: Int32
    collisions: Int32  # in this slot, as is the next
    newcomers: Int32
    # For the turns of UEs that decide before Step 1; see `engine.pre_transmission`.
    turns: Int32
    advanced_reward: float
    mean_reward_remainder: float

    # These are for systems too.
    slot: int
    backlog: Int32
    traffic_stream: Stream
    channel_stream: Stream
    protocol_stream: Stream
    policy_stream: Stream
    outcome: Outcome  # not yet turned into a reward


class UeClass(Record):
    """A class of devices. Without `ue_classes` there is one.

    Each field starts an episode at the class's setting of its name, if there is one.
    """

    max_attempts: Int32
    pool: Int32  # that it picks its resources from
    deadline_ms: float
    deadline_slots: int
    weight: float  # of its rewards
    is_burst: bool  # its traffic ends, beside some that does not
    # These belong to the drivers.
    postponed: Int32
    blocked: Int32  # in this slot, as is the next
    expired: Int32
    outcome: Outcome  # its share of the state's


class Pool(Record):
    """The resources that some classes pick from: `resources[first : first + size]`."""

    first: Int32
    size: Int32
    next_size: Int32  # for a system that moves the pools' boundaries


class Ue(Record):
    """A UE from its arrival until it learns that it is done."""

    arrival_slot: PerRequest[Int32]
    due_slot: PerRequest[Int32]
    attempts: PerRequest[Int32]
    energy: PerRequest[Float32]
    status: PerRequest[Int8]
    ue_class: PerDevice[Int8]


class DueUe(Record):
    """A UE whose turn to transmit has come. The system picks its resource, or postpones it."""

    ue: Int32
    resource: Int32
    number: Int32  # of the attempt that it would make, from 1
    postponed_slots: int
    ue_class: Int8
    rank: Int32  # how many have picked its resource before it; `transmit` sets it


class Attempt(Record):
    """One UE's attempt in this slot. The system fills in how it ends."""

    ue: Int32
    resource: Int32
    number: Int32  # 1 for a UE's first attempt, and 0 for a wait that counts as none
    decides: bool  # whether the UE's agent is asked; by default it is
    action: Int16  # its answer

    admitted: bool
    collided: bool
    energy: Float32
    transmit_ms: Float32  # for `energy_mj`, where the power is not the nominal one
    excess_mj: Float32  # the driver's: its energy, less that of idling for the same time
    feedback_ms: float  # from the slot's start until the UE learns the outcome; by default a slot
    backoff_ms: float  # its further wait, if it tries again

    due_after_slots: Int32  # the driver's, as are the rest
    terminal: Int32  # through which it decides and is rewarded, or NO_INDEX
    lacks_terminal: bool  # it had to decide, and no terminal was idle
    finished: Int8
    ue_class: Int8


class Resource(Record):
    """A preamble, pilot or channel. Its UEs are `attempts[first : first + contenders]`."""

    contenders: Int32
    first: Int32
    pool: Int16


class Counters(Record):
    """The sums behind the metrics. A system adds to them freely: only measured slots count."""

    # Over the measured slots
    slots: float
    traffic_slots: float
    successes: float
    collisions: float
    sent: float
    reward: float
    occupancy: float
    occupancy_moment: float
    overhang: float
    # Over the UEs that arrived in them
    arrived: float
    blocked: float
    lacked_terminal: float  # found no idle terminal; they are among those that gave up
    admitted: float
    gave_up: float
    attempts: float
    energy: float
    energy_mj: float  # 0 without `EnergySettings`
    delay: float
    success_delay: float
    success_attempts: float


class Records(NamedTuple):
    """The fields that a system adds to each record type, as subclasses of those records.

    A subclass of a system names only what it adds. The config also gets every setting that is a
    number, the counters those that the metrics name, and `seen` the entries of the observation.
    """

    config: type[Config] = Config
    state: type[State] = State
    counters: type[Counters] = Counters
    ue: type[Ue] = Ue
    attempt: type[Attempt] = Attempt
    resource: type[Resource] = Resource
    ue_class: type[UeClass] = UeClass
    pool: type[Pool] = Pool
    outcome: type[Outcome] = Outcome
    # All that the decider can observe, as `Float32`. An array `x` has the entries x_0, x_1, ...
    seen: type[Record] = Record


class Env[
    ConfigT: Config = Config,
    StateT: State = State,
    CountersT: Counters = Counters,
    UeT: Ue = Ue,
    AttemptT: Attempt = Attempt,
    ResourceT: Resource = Resource,
    ClassT: UeClass = UeClass,
    PoolT: Pool = Pool,
    ArraysT = Any,
](NamedTuple):
    """One environment, as a system's slot sees it."""

    env_index: int
    config: ConfigT
    state: StateT
    counters: CountersT
    ues: Sequence[UeT]
    attempts: Sequence[AttemptT]  # this slot's. In `begin`, use those that `transmit` returns
    resources: Sequence[ResourceT]
    classes: Sequence[ClassT]
    pools: Sequence[PoolT]
    scratch: np.ndarray  # a float for each UE and resource, such as for a receiver
    indices: np.ndarray  # an integer for each UE and resource, for lists of indices
    arrays: ArraysT  # the system's own
