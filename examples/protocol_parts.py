"""Exponential backoff, power ramping and capture, as three callbacks."""

import math

import raenv


def draw_backoff_ms(attempt, backoff_ms, draw):
    """Return the wait after a failure. `attempt` counts from 1; `draw` is uniform in [0, 1)."""
    return draw * backoff_ms * 2 ** (attempt - 1)


def compute_detection_probability(attempt):
    """Return the probability that the UE's preamble reaches the detector."""
    return 1 - math.exp(-attempt)


def decode_with_capture(powers):
    """Return a mask of the decoded UEs, given their `powers` over the noise on one grant."""
    return powers > 4 * (powers.sum() - powers + 1)


callbacks = {"backoff_fn": draw_backoff_ms, "detection_fn": compute_detection_probability}
callbacks["step3_receiver"] = decode_with_capture
agents = {name: raenv.Agent("p-star", **{name: callback}) for name, callback in callbacks.items()}
agents |= {"none": "p-star", "all three": raenv.Agent("p-star", **callbacks)}
table = raenv.compare("LeoRach-v0", agents, arrivals=45)
print(table[["agent", "delay_ms", "delay_ms_ci", "failure_rate", "pusch_utilization"]])
