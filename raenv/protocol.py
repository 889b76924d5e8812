"""The functions that a custom system's slot can call, and the records that it can extend."""

from raenv.core.coverage import sleep_until
from raenv.core.devices import devices_of, join, leave
from raenv.core.parts import Part, call, call_for_ue, call_on_array, in_python
from raenv.core.records import (
    NO_RESOURCE,
    Attempt,
    Config,
    Counters,
    DueUe,
    Env,
    Outcome,
    PerDevice,
    PerRequest,
    Pool,
    Record,
    Resource,
    State,
    Stream,
    Ue,
    UeClass,
    new_records,
)
from raenv.core.slot import Option, class_of, contenders, newcomers, slots_until, transmit
from raenv.core.streams import below, exponential, gamma, normal, uniform
from raenv.station.controls import Control
from raenv.station.slot import NOT_CONTROLLED, fraction
from raenv.traffic import CoverageWindow

__all__ = [
    "NOT_CONTROLLED",
    "NO_RESOURCE",
    "Attempt",
    "Config",
    "Control",
    "Counters",
    "CoverageWindow",
    "DueUe",
    "Env",
    "Option",
    "Outcome",
    "Part",
    "PerDevice",
    "PerRequest",
    "Pool",
    "Record",
    "Resource",
    "State",
    "Stream",
    "Ue",
    "UeClass",
    "below",
    "call",
    "call_for_ue",
    "call_on_array",
    "class_of",
    "contenders",
    "devices_of",
    "exponential",
    "fraction",
    "gamma",
    "in_python",
    "join",
    "leave",
    "new_records",
    "newcomers",
    "normal",
    "sleep_until",
    "slots_until",
    "transmit",
    "uniform",
]
