"""The JSON description in an exported file: its task, and its inputs and outputs with units."""

import re
from typing import NotRequired, TypedDict

from raenv.catalog.registry import (
    CHANNEL,
    CONSTELLATION,
    IOT,
    IOT_UE,
    LEO_UE,
    MIMO,
    MIMO_STATION,
    SATELLITE,
)
from raenv.core.system import System
from raenv.envs.training_metadata import TrainingMetadata
from raenv.station.controls import Controls

FORMAT_VERSION = 1

_FLAG = "0 or 1"
_LOAD = "UEs per preamble"
_REQUEST_UNITS = {"attempts": "share of max_attempts", "age": "t / (t + 200 ms)"}
# By id, the unit of the observation entries whose names start with each regular expression.
_OBSERVATION_UNITS = {
    SATELLITE: {
        "class_|pool_share": "share of preambles",
        "grants_": "grants per preamble",
        "recent_load|load_trend|long_load|expected_": _LOAD,
        "elevation": "90 degrees",
        "dark_": "d / (d + beams / lit_beams), after d unlit slots",
        "rate_": "UEs per preamble per slot",
    },
    LEO_UE: {"class_": _FLAG, "load": _LOAD, **_REQUEST_UNITS},
    CONSTELLATION: {"elevation_": "90 degrees", "load_": _LOAD, "last_": _FLAG, **_REQUEST_UNITS},
    MIMO: {
        "log_strength": "log10(own signal power / noise power) - 2.5",
        "root_share": "sqrt(own signal power / estimated total power)",
        "received": "asinh(received signal / its mean for a single strong UE)",
        "attempts": _REQUEST_UNITS["attempts"],
    },
    MIMO_STATION: {
        "(recent_|lasting_)?energy": "log10(pilot energy / noise and interference energy)",
        "(lasting_)?(decoded|collided)|pool_share": "share of pilots",
        "attempt_limit": _REQUEST_UNITS["attempts"],
    },
    IOT: {
        "idle|decoded|collided|pool_share": "share of resources",
        "(window|recent|long)_load": "replicas per resource",
        "access_probability": "probability",
        "broadcast_replicas": "16 replicas",
        "time_": "t / (t + 120 s)",
        "previous_gap": "t / (t + 1200 s)",
    },
    IOT_UE: {
        "snr": "60 dB",
        "time_left": "t / (t + 300 s)",
        "queue": "n / (n + 1), for n packets",
        "attempts": _REQUEST_UNITS["attempts"],
        "age": "share of deadline_ms",
        "load": "replicas per resource",
        "replicas": "share of max_replicas",
    },
    CHANNEL: {
        "(round|idle|age)_gap": "count / 4, clipped to [-1, 1]",
        "(idle|success|collision)_share": "share of feedback",
        "(last_)?age": "ln(1 + slots) / 3",
        r"\w+_since|last_round|queue": "ln(1 + count) / 3",
        "[xy]$": "cell radius",
        "sent_|success_|collision_": _FLAG,
    },
}
_UE_UNITS = {"must_decide": "1, or -1 for an idle terminal", "is_": _FLAG}
_CONTROL_UNITS = {
    **dict.fromkeys(("probability", "two_step", "barring", "retry"), "probability"),
    "backoff_ms": "ms",
    "grants": "grants per preamble",
    "beams": "priority from 0 to 1",
    "attempts": "attempts",
    "replicas": "replicas",
    "min_snr_db": "dB",
    "threshold": "share of the estimated total power",
}


class Column(TypedDict):
    name: str
    unit: str | None  # None for a user's feature or system
    low: NotRequired[float]
    high: NotRequired[float]


class Description(TypedDict):
    """Stored files contain these keys, so none of them can be renamed."""

    format: int
    raenv_version: str
    # The columns of each tensor by its name, in the order of the graph's arguments and results.
    inputs: dict[str, list[Column]]
    outputs: dict[str, list[Column]]
    state_size: int
    is_stochastic: bool  # whether to sample from `probabilities`, instead of taking `action`
    training: TrainingMetadata
    caveats: list[str]


def describe_inputs(task: System, has_state: bool) -> dict[str, list[Column]]:
    """Return the columns of each input. The state is opaque, and so has none."""
    columns: list[Column] = [
        {"name": name, "unit": _find_unit(task, name), "low": float(low), "high": float(high)}
        for name, (low, high) in task.bounds.items()
    ]
    return {"observation": columns} | ({"state": []} if has_state else {})


def _find_unit(task: System, entry_name: str) -> str | None:
    if entry_name not in task.base_names:
        return None
    units = (_UE_UNITS if task.ues_decide else {}) | _OBSERVATION_UNITS.get(task.base_id(), {})
    return next((unit for pattern, unit in units.items() if re.match(pattern, entry_name)), None)


def describe_outputs(task: System, has_state: bool) -> dict[str, list[Column]]:
    """Return the columns of each output, in the order of `PolicyGraph.forward`."""
    actions = task.actions
    names = [f"action_{index}" for index in range(actions.values)]
    outputs: dict[str, list[Column]] = {}
    if isinstance(actions, Controls):
        units = _CONTROL_UNITS | {"partition": str(task.settings.resource_setting)}
        for control in actions.selected.values():
            keyword = control.keyword
            outputs[keyword] = [
                {"name": f"{keyword} ({label})" if label else keyword, "unit": units.get(keyword)}
                for label in control.names
            ]
        names = [column["name"] for columns in outputs.values() for column in columns]
    if actions.accepts_probabilities:
        names, choices = ["choice"], range(actions.slot_values + 1)
        outputs["probabilities"] = [{"name": f"choice_{n}", "unit": "probability"} for n in choices]
    ranges = [(0, size - 1) for size in actions.sizes or ()] or [(-1, 1)] * len(names)
    unit = "index" if actions.sizes else "normalized"
    action_columns: list[Column] = [
        {"name": name, "unit": unit, "low": low, "high": high}
        for name, (low, high) in zip(names, ranges, strict=True)
    ]
    return {"action": action_columns} | outputs | ({"next_state": []} if has_state else {})
