"""Deriving the NumPy record types and the initial records from a system's declarations."""

import math
from typing import Any, NamedTuple

import numpy as np

from raenv.core import records
from raenv.core.device_classes import MAX_CLASSES
from raenv.core.devices import Device
from raenv.core.metrics import DERIVED_SUMS
from raenv.core.records import NEVER, build_dtype
from raenv.core.settings import BaseSettings
from raenv.core.system import System
from raenv.utils.errors import UsageError, make_lookup_error

# The config fields that the engine fills. No setting may have one of these names.
_RESERVED_FIELDS = records.Config.__annotations__.keys() - BaseSettings.model_fields.keys()


class RecordTypes(NamedTuple):
    state: np.dtype
    counters: np.dtype
    ue: np.dtype
    attempt: np.dtype
    resource: np.dtype
    ue_class: np.dtype
    pool: np.dtype
    outcome: np.dtype


def _merge_dtype(task: System, record_name: str, extra: dict[str, Any] | None = None) -> np.dtype:
    return build_dtype(
        *(getattr(declared, record_name) for declared in task.all_records), extra=extra
    )


def make_record_types(task: System) -> RecordTypes:
    outcome = _merge_dtype(task, "outcome")
    sum_names = [name for metric in task.all_metrics.values() for name in metric.sums]
    sums = {name: float for name in sum_names if name not in DERIVED_SUMS}
    return RecordTypes(
        _merge_dtype(task, "state", {"outcome": outcome}),
        _merge_dtype(task, "counters", sums),
        _merge_dtype(task, "ue"),
        _merge_dtype(task, "attempt"),
        _merge_dtype(task, "resource"),
        _merge_dtype(task, "ue_class", {"outcome": outcome}),
        _merge_dtype(task, "pool"),
        outcome,
    )


def find_request_bytes(task: System) -> np.ndarray:
    """Return the byte offsets of the per-request fields in a device's record."""
    settings: Any = task.settings
    names = {
        name
        for declared in task.all_records
        for name in records.list_request_fields(declared.ue, settings.ue_is_device)
    }
    names -= Device.__annotations__.keys()  # these persist in every system
    fields: Any = _merge_dtype(task, "ue").fields
    offsets = [fields[name][1] + byte for name in names for byte in range(fields[name][0].itemsize)]
    return np.array(sorted(offsets), np.int32)


def make_observation_record(task: System) -> tuple[np.ndarray, list[int]]:
    """Return the record that `task` observes into, and its observation and truth columns."""
    by_class = {f"is_{name}": ("ue_class_", n) for n, name in enumerate(task.settings.ue_classes)}
    names = [*task.base_names, *task.truth_names]
    extra: dict[str, Any] = {"starting": "f4", "retrying": "f4"}
    if "must_decide" in task.base_names:
        extra = {"must_decide": "f4", "ue_class_": ("f4", MAX_CLASSES)}
    first, declared = next(iter(extra)), _merge_dtype(task, "seen").names or ()
    for name, (_, _, *length) in task.observation_bounds().items():
        if length and name not in declared:
            extra[name] = "f4", tuple(length)
    locations = _find_entries(_merge_dtype(task, "seen", extra)) | by_class | task.seen_places()
    extra |= {name: "f4" for name in names if name not in locations}
    record = np.zeros(1, _merge_dtype(task, "seen", extra))
    record[first], locations = 1, _find_entries(record.dtype) | locations
    fields: Any = record.dtype.fields
    return record, [fields[locations[name][0]][1] // 4 + locations[name][1] for name in names]


def _find_entries(dtype: np.dtype) -> dict[str, tuple[str, int]]:
    """Map each observation entry of `dtype` to its field name and its index in that field."""
    locations: dict[str, tuple[str, int]] = {}
    for name in dtype.names or ():
        if dtype[name].base != np.float32:
            raise UsageError(
                f"The field {name} of `seen` has the type {dtype[name].base}; expected Float32, "
                "or an array of Float32."
            )
        stem, shape = name.removesuffix("_"), dtype[name].shape
        entries = [f"{stem}_{n}" for n in range(shape[-1])] if shape else [name]
        locations |= {entry: (name, n) for n, entry in enumerate(entries)}
    return locations


def make_class_records(task: System) -> np.ndarray:
    """Return the class records of `task` at the start of an episode."""
    rows = np.zeros(len(task.classes), make_record_types(task).ue_class)
    pools = task.settings.pools
    for index, (row, ue_class) in enumerate(zip(rows, task.classes, strict=True)):
        deadline_ms, slot_ms = ue_class.settings.deadline_ms, task.settings.slot_ms
        values = (
            {
                "pool": next(
                    (n for n, pool in enumerate(pools) if index in pool.members), len(pools) - 1
                ),
                "deadline_ms": deadline_ms or math.inf,
                "deadline_slots": math.ceil(deadline_ms / slot_ms) if deadline_ms else NEVER,
                "weight": ue_class.weight,
                "first_device": sum(each.settings.device_count for each in task.classes[:index]),
                "is_saturated": task.traffic.sources[index].saturates,
                "is_burst": task.traffic.burst_slots and not task.traffic.sources[index].is_endless,
            }
            | task.host.class_values(ue_class.settings)
            | task.class_values(ue_class.settings)
        )
        for name in rows.dtype.names or ():
            row[name] = values[name] if name in values else getattr(ue_class.settings, name, 0)
    return rows


def make_pool_records(task: System) -> np.ndarray:
    """Return the pool records of `task` at the start of an episode."""
    sizes = task.pool_sizes()
    rows = np.zeros(len(sizes), make_record_types(task).pool)
    rows["first"], rows["size"], rows["next_size"] = task.pool_starts(), sizes, sizes
    return rows


def make_config_record(task: System, **run_values: object) -> np.ndarray:
    """Return the settings of `task` and `run_values` as one record."""
    settings, system_values = task.settings, task.host.config_values()
    values = {
        "slots_per_ms": 1 / settings.slot_ms,
        "max_ues": settings.terminal_count or NEVER,
        "has_terminals": settings.terminal_count > 0,
        "max_credited_ues": NEVER,
        "has_deadline": any(ue_class.settings.deadline_ms for ue_class in task.classes),
        "has_classes": bool(task.class_names),
        "weighs_classes": any(ue_class.weight != 1 for ue_class in task.classes),
        "class_count": len(task.class_names),
        "delay_bins_per_ms": 1 / task.delay_resolution_ms,
        "hold_slots": getattr(settings, "control_period_slots", 1),
        "wake_window_slots": getattr(settings, "wake_window_ms", 0) / settings.slot_ms,
        # UEs read the barring that the station sets in the first slot of its pass.
        "wake_delay_slots": "barring" in getattr(settings, "controls", ()),
        "parking_groups": task.host.parking_groups,
        "traffic_slots": task.traffic.slots,
        "resources_per_reward": task.resources_per_reward,
    }
    values |= dict.fromkeys([*task.parts, "in_python", "failed_call", "reward_weights"], 0)
    values |= system_values | run_values
    outcome = _merge_dtype(task, "outcome")
    extra: dict[str, Any] = dict.fromkeys(task.parts, int) | {"reward_weights": outcome}
    declared = _merge_dtype(task, "config").names or ()
    for name, field in type(settings).model_fields.items():
        if name in _RESERVED_FIELDS:
            raise UsageError(f"raenv reserves the name {name}. Give that setting another name.")
        if name not in declared and field.annotation in (bool, int, float):
            extra[name] = field.annotation  # since a float setting may hold an integer
    for name, value in system_values.items():
        if name not in declared:
            extra[name] = np.asarray(value).dtype, np.shape(value)
    config = np.zeros(1, _merge_dtype(task, "config", extra))
    for name in config.dtype.names or ():
        config[name] = values[name] if name in values else getattr(settings, name)
    for name, weight in task.reward_weights().items():
        if name not in (outcome.names or ()):
            raise make_lookup_error("outcome", name, outcome.names or ())
        config["reward_weights"][name] = weight * (settings.reward_fn is None)
    return config
