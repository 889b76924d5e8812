"""Nodes that do not learn: TDMA, ALOHA, a fixed window, and exponential backoff."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from raenv.channel.records import Neighbour
from raenv.core.records import Stream
from raenv.core.streams import uniform
from raenv.utils.errors import UsageError, make_lookup_error

TDMA, ALOHA, WINDOW, BACKOFF = range(4)
PROTOCOLS = ("tdma", "aloha", "window", "backoff")
MAX_FRAME, MAX_WINDOW = 62, 100_000
_TDMA_VALUE = re.compile(f"random|[01]{{1,{MAX_FRAME}}}")
_RANDOM_FRAMES, _RANDOM_SHARE, _MAX_DOUBLINGS = range(4, 17), 0.4, 2


def validate_entry(neighbour: object) -> dict[str, Any]:
    """Validate one entry of the setting `neighbours`, and return it as a dict."""
    if not isinstance(neighbour, Mapping) or len(neighbour) != 1:
        raise UsageError(f"the neighbour {neighbour!r} must be one pair, such as {{'aloha': 0.2}}")
    ((protocol, value),) = neighbour.items()
    if protocol not in PROTOCOLS:
        raise make_lookup_error("kind of neighbour", protocol, PROTOCOLS)
    if protocol == "tdma":
        is_valid = isinstance(value, str) and bool(_TDMA_VALUE.fullmatch(value))
        expected = f"'random', or a pattern in quotes of up to {MAX_FRAME} slots, such as '0110'"
    elif protocol == "aloha":
        is_valid, expected = type(value) in (int, float) and 0 <= value <= 1, "a probability"
    else:
        is_valid = type(value) is int and 1 <= value <= MAX_WINDOW
        expected = f"an integer number of slots from 1 to {MAX_WINDOW:,}"
    if not is_valid:
        raise UsageError(f"the neighbour {dict(neighbour)} takes {expected}")
    return dict(neighbour)


def initialize_record(
    record: np.void, neighbour: Mapping[str, Any], rng: np.random.Generator
) -> None:
    """Fill a neighbour's zeroed `record` for a new episode."""
    ((protocol, value),) = neighbour.items()
    record["protocol"] = PROTOCOLS.index(protocol)
    if protocol == "tdma":
        if value == "random":
            value = rng.random(rng.choice(_RANDOM_FRAMES)) < _RANDOM_SHARE
        record["frame"] = len(value)
        record["pattern"] = sum(int(is_used) << slot for slot, is_used in enumerate(value))
    elif protocol == "aloha":
        record["probability"] = value
    else:
        record["window"], record["wait"] = value, rng.integers(value)


def should_send(neighbour: Neighbour, slot: int, stream: Stream) -> bool:
    """Return whether it sends in `slot`. It always takes one draw, to keep `stream` aligned."""
    neighbour.draw = uniform(stream)
    if neighbour.protocol == TDMA:
        return (neighbour.pattern >> slot % neighbour.frame) & 1 == 1
    if neighbour.protocol == ALOHA:
        return neighbour.draw < neighbour.probability
    return neighbour.wait == 0


def update_backoff(neighbour: Neighbour, succeeded: bool) -> None:
    """Count down the neighbour's wait, or draw the next one if it has sent."""
    if not neighbour.is_sending:
        neighbour.wait -= 1
        return
    if neighbour.protocol == BACKOFF:
        neighbour.doublings = 0 if succeeded else min(neighbour.doublings + 1, _MAX_DOUBLINGS)
    neighbour.wait = int(neighbour.draw * (neighbour.window << neighbour.doublings))
