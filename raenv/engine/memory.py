"""Allocating a batch's memory, and growing it so that no UE is dropped."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from raenv.compiler.intrinsics import inlined
from raenv.compiler.references import make_reference
from raenv.core import records
from raenv.core.records import TRAFFIC_CHUNK, Env, Int32, Record, build_dtype
from raenv.core.system import System
from raenv.engine.layout import find_request_bytes, make_observation_record, make_record_types
from raenv.utils.errors import UsageError

type IntArray = NDArray[np.signedinteger]
type FloatArray = NDArray[np.floating]
type RecordArray[RecordT] = np.ndarray  # a structured array with the fields of `RecordT`
type MaybeNone = Any  # as in typeshed: a None that callers need not check for

MAX_UES_IN_FLIGHT = 100_000_000
# A UE takes its record, its attempt, its entries in the retry queue, and a device's checkpoints.
_BATCH_BYTES, _BYTES_PER_UE = 500_000_000, 350
HISTORY_SLOTS = 256
# The timing wheel in `retries`. NO_INDEX, with all its bits set, reads as the end of a full page.
BUCKETS, PAGE = 256, 16
# Delays get this many bins of the system's resolution, then bins 0.8% wide, up to 2**31 steps.
EXACT_DELAY_BINS, DELAY_BINS = 256, 2304

# The UEs whose outcomes are summed into one reward.
PER_SLOT, PER_CONTENTION, PER_UE = range(3)
# An environment's next phase.
OPEN, DECIDE, RESOLVE, PAUSED = range(4)


class RewardRow(Record):
    """A real reward, or the counterfactual reward if one UE had stayed silent.

    Counterfactual rows directly precede the real row of their contention.
    """

    env_index: Int32
    ue: Int32  # the terminal that is rewarded or that stays silent, or NO_INDEX
    is_real: bool
    measured: bool
    reward: float
    outcome: records.Outcome


class DelayBin(Record):
    count: float
    delay_ms: float


class HistoryRow(Record):
    backlog: float
    admitted: float
    success_delay: float
    attempt_count: int


class Timer(Record):
    key: int  # the due slot in the upper 32 bits, and a sequence number in the lower
    ue: Int32


class GapArrival(Record):
    slot: int
    ue_class: Int32
    device: Int32  # or NO_INDEX, if the traffic does not name it


class Buffers(NamedTuple):
    """The observations and actions of one kind of decider."""

    record: RecordArray[Record]  # (1,), which the system fills by field name
    values: FloatArray  # (floats,): a view of `record`
    columns: IntArray  # (entries + truth entries,): indices into `values`
    bounds: FloatArray  # (entries, 2)
    observations: FloatArray  # (rows, entries)
    truths: FloatArray  # (rows, truth entries), for oracles
    actions: FloatArray  # (rows, action values)
    terminals: IntArray  # (rows,): env_index * max_ues + terminal


class Logs(NamedTuple):
    """Optional records of a run. Each array is empty unless the config enables it."""

    rewards: RecordArray[RewardRow]  # (rows,)
    class_outcomes: RecordArray[records.Outcome]  # (rows, named classes)
    rewards_used: IntArray  # (1,): the number of rows in use
    ues: RecordArray[Record]  # (envs, rows): `ue`, `delay_ms`, `energy_mj` of each finished UE
    # For rendering environment 0.
    history: RecordArray[HistoryRow]  # (HISTORY_SLOTS, 1 + named classes)
    last_attempts: RecordArray[records.Attempt]  # (capacity,)
    last_ues: RecordArray[records.Ue]  # (capacity,): the UE of each of `last_attempts`
    last_resources: RecordArray[records.Resource]  # (resources,)


class Packets(NamedTuple):
    """The packet queues of devices, and the packets whose device the traffic names."""

    queues: IntArray  # (envs, devices, queue_size): the arrival slot of each queued packet
    named: IntArray  # (envs, packets): the device of each named packet in this chunk
    first_named: IntArray  # (envs, TRAFFIC_CHUNK + 1): each slot's offset in `named`
    request_bytes: IntArray  # (bytes,): the offsets of the per-request fields in a UE's record


class Gaps(NamedTuple):
    """The memory that only a task with coverage gaps has."""

    timers: RecordArray[Timer]  # (envs, capacity): the heap of `engine.timers`
    arrivals: RecordArray[GapArrival]  # (envs, rows): sorted, and ended by a row at `NEVER`
    queues: IntArray  # as `Packets.queues`: the slots that the device had slept at each arrival


class Batch(NamedTuple):
    """The memory of a batch of environments, each with space for `capacity` UEs."""

    config: RecordArray[records.Config]  # (1,)
    states: RecordArray[records.State]  # (envs,)
    counters: RecordArray[records.Counters]  # (unmeasured + measured + named classes, envs)
    ues: RecordArray[records.Ue]  # (envs, capacity)
    attempts: RecordArray[records.Attempt]  # (envs, capacity)
    resources: RecordArray[records.Resource]  # (envs, resources)
    classes: RecordArray[records.UeClass]  # (envs, classes)
    pools: RecordArray[records.Pool]  # (envs, pools)
    arrays: Any  # the named tuple that `System.arrays` returns
    free_ues: IntArray  # (envs, capacity): a stack of the free indices in `ues`
    buckets: IntArray  # (envs, BUCKETS): each bucket's last entry in `pages`
    pages: IntArray  # (envs, entries)
    departures: IntArray  # (envs, BUCKETS): the finished UEs that leave, whose records are free
    arrivals: IntArray  # (envs, TRAFFIC_CHUNK): the new UEs in each slot
    class_arrivals: IntArray  # (envs, TRAFFIC_CHUNK, classes), or empty without named classes
    packets: Packets | MaybeNone  # None without devices
    gaps: Gaps | MaybeNone  # None without coverage gaps
    delays: RecordArray[DelayBin]  # (1 + named classes, envs, bins); see `EpisodeTotals`
    rewards: FloatArray  # (envs,), of the last step
    outcomes: RecordArray[records.Outcome]  # (envs + 1,), of the last step; the last is scratch
    ended: NDArray[np.bool_]  # (2, envs): terminated, truncated
    station: Buffers | MaybeNone  # None if the station does not decide
    ue: Buffers | MaybeNone  # None if the UEs do not decide
    logs: Logs
    # Scratch space that the environments share.
    active_envs: IntArray  # (envs,)
    index_list: IntArray  # (capacity,): indices of UEs or of attempts
    finished: IntArray  # (capacity,): indices of final attempts
    bins: IntArray  # (capacity,)
    due: Sequence[records.DueUe]  # (capacity,)
    scratch: FloatArray  # (capacity + resources,)
    indices: IntArray  # (capacity + resources,)
    saved_attempts: RecordArray[records.Attempt]  # (capacity,)
    saved_ues: RecordArray[records.Ue]  # (capacity,): the UE of each of `saved_attempts`
    saved_resource: RecordArray[records.Resource]  # (1,)
    zero_ue: RecordArray[records.Ue]  # (1,)
    saved_state: RecordArray[records.State]  # (1,)
    saved_pool: RecordArray[records.Pool]  # (1,)


@inlined
def get_env(batch: Batch, env_index: int, counter_row: int) -> Any:
    """Return environment `env_index`, with `counter_row` of the counters. Row 0 is unmeasured."""
    state = batch.states[env_index]
    attempts: Any = batch.attempts[env_index, : state.attempt_count]
    env = Env(
        env_index,
        batch.config[0],
        state,
        batch.counters[int(counter_row), env_index],
        batch.ues[env_index],
        attempts,
        batch.resources[env_index],
        batch.classes[env_index],
        batch.pools[env_index],
        batch.scratch,
        batch.indices,
        batch.arrays,
    )
    return make_reference(env)


def get_max_batch_size(task: System) -> int:
    """Return how many environments of `task` fit in about `_BATCH_BYTES`, and at least 1."""
    settings: Any = task.settings
    ue_count = max(settings.device_total, 10 * task.traffic.load_range[1], task.resources)
    queue_bytes = 4 * settings.queue_size if settings.device_total else 0
    return max(int(_BATCH_BYTES / (ue_count * (_BYTES_PER_UE + queue_bytes))), 1)


def allocate_batch(task: System, env_count: int, config: np.ndarray) -> Batch:
    """Allocate `env_count` paused environments, with the logs that `config` enables."""
    # A UE stays for several slots, so a larger batch would reach the limit while it runs.
    _check_size(env_count, int(10 * task.traffic.load_range[1]))
    _check_size(env_count, task.resources)
    types = make_record_types(task)
    ue_row = np.dtype([("ue", types.ue), ("delay_ms", float), ("energy_mj", float)], align=True)
    log_flags = config[["logs_rewards", "logs_ues", "is_rendering"]].item()
    reward_rows, ue_rows, is_rendering = map(int, log_flags)
    named_count, class_count = len(task.class_names), len(task.classes)
    class_columns = class_count if named_count else 0
    deciders = task.decider_tasks.items()
    buffers = {name: _allocate_buffers(decider, env_count) for name, decider in deciders}
    batch = Batch(
        config=config,
        states=np.zeros(env_count, types.state),
        counters=np.zeros((2 + named_count, env_count), types.counters),
        ues=np.zeros((env_count, 0), types.ue),
        attempts=np.zeros((env_count, 0), types.attempt),
        resources=np.zeros((env_count, task.resources), types.resource),
        classes=np.zeros((env_count, class_count), types.ue_class),
        pools=np.zeros((env_count, len(task.pool_sizes())), types.pool),
        arrays=task.host.arrays(env_count),
        free_ues=np.zeros((env_count, 0), np.int32),
        buckets=np.zeros((env_count, BUCKETS), np.int32),
        pages=np.zeros((env_count, 0), np.int32),
        departures=np.zeros((env_count, BUCKETS), np.int32),
        arrivals=np.zeros((env_count, TRAFFIC_CHUNK), np.int32),
        class_arrivals=np.zeros((env_count, TRAFFIC_CHUNK, class_columns), np.int32),
        packets=_allocate_packets(task, env_count) if task.settings.device_total else None,
        gaps=_allocate_gaps(task, env_count) if task.has_gaps else None,
        delays=np.zeros((1 + named_count, env_count, DELAY_BINS + 4), build_dtype(DelayBin)),
        rewards=np.zeros(env_count),
        outcomes=np.zeros(env_count + 1, types.outcome),
        ended=np.zeros((2, env_count), bool),
        station=buffers.get("station"),
        ue=buffers.get("ue"),
        logs=Logs(
            rewards=np.zeros(reward_rows, build_dtype(RewardRow, extra={"outcome": types.outcome})),
            class_outcomes=np.zeros((reward_rows, named_count), types.outcome),
            rewards_used=np.zeros(1, np.int64),
            ues=np.zeros((env_count, ue_rows), ue_row),
            history=np.zeros(
                (HISTORY_SLOTS * is_rendering, 1 + named_count), build_dtype(HistoryRow)
            ),
            last_attempts=np.zeros(0, types.attempt),
            last_ues=np.zeros(0, types.ue),
            last_resources=np.zeros(task.resources * is_rendering, types.resource),
        ),
        active_envs=np.zeros(env_count, np.int64),
        index_list=np.zeros(0, np.int32),
        finished=np.zeros(0, np.int32),
        bins=np.zeros(0, np.int32),
        due=cast("Sequence[records.DueUe]", np.zeros(0, build_dtype(records.DueUe))),
        scratch=np.zeros(0),
        indices=np.zeros(0, np.int32),
        saved_attempts=np.zeros(0, types.attempt),
        saved_ues=np.zeros(0, types.ue),
        saved_resource=np.zeros(1, types.resource),
        zero_ue=np.zeros(1, types.ue),
        saved_state=np.zeros(1, types.state),
        saved_pool=np.zeros(1, types.pool),
    )
    batch.states["phase"] = PAUSED
    return batch


def _allocate_packets(task: System, env_count: int) -> Packets:
    settings: Any = task.settings
    _check_size(env_count, settings.device_total * (1 + settings.queue_size // 10))
    return Packets(
        np.zeros((env_count, settings.device_total, settings.queue_size), np.int32),
        np.zeros((env_count, 0), np.int32),
        np.zeros((env_count, TRAFFIC_CHUNK + 1), np.int32),
        find_request_bytes(task),
    )


def _allocate_gaps(task: System, env_count: int) -> Gaps:
    settings = task.settings
    return Gaps(
        np.zeros((env_count, 0), build_dtype(Timer)),
        np.zeros((env_count, 1), build_dtype(GapArrival)),
        np.zeros((env_count, settings.device_total, getattr(settings, "queue_size", 0)), np.int32),
    )


def with_gap_capacity(batch: Batch, capacity: int) -> Batch:
    """Return `batch` with space for `capacity` rows of a gap's arrivals."""
    return batch._replace(gaps=_pad_arrays(batch.gaps, arrivals=(len(batch.states), capacity)))


def with_packet_capacity(batch: Batch, capacity: int) -> Batch:
    """Return `batch` with space for `capacity` named packets per chunk."""
    return batch._replace(packets=_pad_arrays(batch.packets, named=(len(batch.states), capacity)))


def _allocate_buffers(task: System, row_count: int) -> Buffers:
    record, columns = make_observation_record(task)
    return Buffers(
        record,
        record.view(np.float32),
        np.array(columns, np.int32),
        np.array(list(task.base_bounds.values()), np.float32),
        np.zeros((row_count, len(task.base_names)), np.float32),
        np.zeros((row_count, len(task.truth_names)), np.float32),
        np.zeros((row_count, task.actions.slot_values)),
        np.zeros(row_count, np.intp),
    )


def restore_views(batch: Batch) -> Batch:
    """Return a copied `batch` with each `Buffers.values` a view of its `record` again."""
    buffers = {name: getattr(batch, name) for name in ("station", "ue") if getattr(batch, name)}
    return batch._replace(
        **{name: old._replace(values=old.record.view(np.float32)) for name, old in buffers.items()}
    )


def with_row_capacity(batch: Batch, capacity: int) -> Batch:
    """Return `batch` with space for `capacity` rows of UE observations."""
    shapes = dict.fromkeys(("observations", "truths", "actions", "terminals"), (capacity,))
    return batch._replace(ue=_pad_arrays(batch.ue, **shapes))


def count_page_entries(ue_count: int) -> int:
    """Return the size of `pages` for `ue_count` UEs, if each bucket has a partly filled page."""
    return PAGE * (ue_count // (PAGE - 1) + min(ue_count, BUCKETS))


def with_capacity(batch: Batch, capacity: int) -> Batch:
    """Return `batch` with space for `capacity` UEs in each environment."""
    env_count, logs = len(batch.states), batch.logs
    _check_size(env_count, capacity * 2 // 3)
    shapes: dict[str, Any] = dict.fromkeys(("ues", "free_ues", "attempts"), (env_count, capacity))
    shapes |= dict.fromkeys(("due", "finished", "bins", "index_list"), (capacity,))
    shapes |= dict.fromkeys(("saved_attempts", "saved_ues"), (capacity,))
    shapes |= dict.fromkeys(("scratch", "indices"), (capacity + batch.resources.shape[1],))
    batch = _pad_arrays(batch, pages=(env_count, count_page_entries(capacity)), **shapes)
    if batch.gaps:
        batch = batch._replace(gaps=_pad_arrays(batch.gaps, timers=(env_count, capacity)))
    if logs.ues.size:
        logs = _pad_arrays(logs, ues=(env_count, 4 * capacity))
    if logs.history.size:
        logs = _pad_arrays(logs, last_attempts=(capacity,), last_ues=(capacity,))
    if logs.rewards.size:
        # An environment stalls once the log is half full, and first finishes its slot.
        length = 2 * (env_count + 1) * _get_max_slot_rewards(batch.config[0], capacity)
        logs = _pad_arrays(logs, rewards=(length,), class_outcomes=(length,))
    return batch._replace(logs=logs)


def _get_max_slot_rewards(config: np.void, ue_count: int) -> int:
    if config["reward_grouping"] == PER_SLOT:
        return 1
    return 1 + ue_count + ue_count * int(config["logs_contenders"])


def _pad_arrays(arrays: NamedTuple, **shapes: tuple[int, ...]) -> Any:
    """Return `arrays` with the members named in `shapes` padded to those leading dimensions."""
    padded = {}
    for name, shape in shapes.items():
        old = getattr(arrays, name)
        padded[name] = np.zeros(shape + old.shape[len(shape) :], old.dtype)
        padded[name][tuple(slice(length) for length in old.shape)] = old
    return arrays._replace(**padded)


def _check_size(env_count: int, ue_count: int) -> None:
    if env_count * ue_count > MAX_UES_IN_FLIGHT:
        raise UsageError(
            f"{env_count:,} environments with a capacity of {ue_count:,} UEs each exceed the "
            f"limit of {MAX_UES_IN_FLIGHT:,} UEs in flight. Use fewer environments or a lower load."
        )
