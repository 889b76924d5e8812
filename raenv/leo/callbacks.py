"""The callbacks of the LEO procedure that a user can pass, and their defaults."""

import math

from raenv.core.parts import Part, make_resource_part
from raenv.core.receivers import RECEIVER


def pick_uniform_preamble(attempt: int, preambles: int, draw: float) -> int:
    """Return the default `preamble_fn`: an index below `preambles`, from a uniform `draw`."""
    return int(draw * preambles)


def get_default_reception_probability(attempt: int) -> float:
    """Return the default `detection_fn`: every preamble reaches the detector."""
    return 1.0


def compute_ramping_probability(attempt: int) -> float:
    """Return the probability that preamble number `attempt` reaches the detector (TR 37.868)."""
    return 1 - math.exp(-float(attempt))


def draw_uniform_backoff(attempt: int, backoff_ms: float, draw: float) -> float:
    """Return the default `backoff_fn`: a wait of up to `backoff_ms`, from a uniform `draw`."""
    return draw * backoff_ms


CALLBACKS = {
    "preamble_fn": make_resource_part("preambles"),
    "detection_fn": Part(
        {"attempt": int}, "a probability", lambda result, a, b, c: 0 <= result <= 1, offers_ue=True
    ),
    "step3_receiver": RECEIVER,
    "backoff_fn": Part(
        {"attempt": int, "backoff_ms": float, "draw": float},
        "a time from 0 to 1,000,000 ms",
        lambda result, a, b, c: 0 <= result <= 1e6,
        offers_ue=True,
    ),
    "link_fn": Part(
        {"x_km": float, "y_km": float, "draw": float},
        "(timing_error_us, doppler_hz, gain_db), within ±1e6, ±1e7 and ±100",
        lambda timing_us, doppler_hz, gain_db, _: (
            abs(timing_us) <= 1e6 and abs(doppler_hz) <= 1e7 and abs(gain_db) <= 100
        ),
        gives_three=True,
    ),
    "two_step": Part(
        {"snr_db": float}, "a probability", lambda result, a, b, c: 0 <= result <= 1, offers_ue=True
    ),
}
