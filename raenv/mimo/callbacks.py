"""SUCRe's callbacks: their defaults, and the signatures that a user's must have."""

import math

from raenv.core.parts import Part, make_resource_part
from raenv.core.receivers import RECEIVER


def pick_uniform_pilot(attempt: int, pilots: int, draw: float) -> int:
    """Return a pilot index below `pilots`, from a uniform `draw`: the default `pilot_fn`."""
    return int(draw * pilots)


def get_default_power(attempt: int, power: float) -> float:
    """Return the UE's `power`, a share of full power, unchanged: the default `power_fn`."""
    return power


def draw_geometric_wait(attempt: int, retry_probability: float, draw: float) -> int:
    """Return the slots until the next attempt, from a uniform `draw`: the default `retry_fn`.

    The UE tries in each slot with `retry_probability`.
    """
    skip, tail = 1 - retry_probability, 1 - draw
    if tail > skip**5:  # most waits are this short, and need no logarithm
        return 1 + (tail <= skip) + (tail <= skip**2) + (tail <= skip**3) + (tail <= skip**4)
    return 1 + int(math.log(tail) / math.log(skip))


CALLBACKS = {
    "pilot_fn": make_resource_part("pilots"),
    "power_fn": Part(
        {"attempt": int, "power": float},
        "a share of full power, above 0 and up to 1,000",
        lambda result, a, b, c: 0 < result <= 1000,
        offers_ue=True,
    ),
    "step3_receiver": RECEIVER,
    "retry_fn": Part(
        {"attempt": int, "retry_probability": float, "draw": float},
        "a number of slots from 1 to 1,000,000",
        lambda result, a, b, c: 1 <= result <= 1e6,
        offers_ue=True,
    ),
}
