"""Arrival processes: a class for each traffic model, and traces."""

from typing import NamedTuple

NEVER = 2**62
# The number of slots for which arrivals are drawn at a time.
TRAFFIC_CHUNK = 256
# The maximum mean number of new UEs per slot.
MAX_LOAD = 100_000


class CoverageWindow(NamedTuple):
    """The covered slots from `start` to `stop` - 1, and the gap before them.

    Attributes:
        gap_start: the `stop` of the previous window. It equals `start` at a handover.
        start: the first covered slot.
        stop: the slot after the last covered one.
    """

    gap_start: int
    start: int
    stop: int
