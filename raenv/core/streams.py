"""Random streams that live inside an environment's record.

A NumPy `Generator` costs more to hand to compiled code than a whole slot takes. A stream here is
one SplitMix64 counter (Steele, Lea and Flood, 2014), so it is copied and pickled with its state.
"""

import math
from typing import Any

import numpy as np

from raenv.core.records import Stream

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX, _SECOND_MIX = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def draw_bits(stream: Stream) -> Any:
    """Draw 64 bits. The arithmetic overflows by design, and ufuncs do not warn of that."""
    stream.counter = bits = np.add(stream.counter, _INCREMENT)
    bits = np.multiply(bits ^ (bits >> np.uint64(30)), _FIRST_MIX)
    bits = np.multiply(bits ^ (bits >> np.uint64(27)), _SECOND_MIX)
    return bits ^ (bits >> np.uint64(31))


def uniform(stream: Stream) -> float:
    """Draw a float from `stream`, uniform on [0, 1)."""
    return np.int64(draw_bits(stream) >> np.uint64(11)) * 2.0**-53


def below(stream: Stream, limit: int) -> int:
    """Draw an integer from `stream`, uniform from 0 to `limit` - 1."""
    return int(uniform(stream) * limit)


def invert_cdf(cdfs: np.ndarray, row: int, mode: int, draw: float) -> int:
    """Return the outcome for a uniform `draw`, where `cdfs[row, k]` is P(outcome < k).

    `row` is clipped to the last row. The linear search starts at the outcome `mode`.
    """
    cdf = cdfs[min(row, len(cdfs) - 1)]
    outcome = min(mode, len(cdf) - 2)
    while draw < cdf[outcome]:
        outcome -= 1
    while draw >= cdf[outcome + 1]:
        outcome += 1
    return outcome


def exponential(stream: Stream) -> float:
    """Draw a float from `stream`, exponential with mean 1."""
    return -math.log(1 - uniform(stream))


def _compute_ziggurat_edges() -> np.ndarray:
    """Return the right edges of 256 equal-area strips of exp(-x²/2) (Marsaglia and Tsang, 2000)."""
    tail, area = 3.6541528853610088, 0.004928673233974655
    edges = [area / math.exp(-(tail**2) / 2), tail]
    for _ in range(254):
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + math.exp(-(edges[-1] ** 2) / 2))))
    return np.array([*edges, 0.0])


_EDGES = _compute_ziggurat_edges()
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


def normal(stream: Stream) -> float:
    """Draw a standard normal variate from `stream`."""
    while True:
        bits = draw_bits(stream)
        strip = np.int64(bits & np.uint64(255))
        value = (np.int64(bits) >> 11) * 2.0**-52 * _EDGES[strip]
        if abs(value) < _EDGES[strip + 1]:
            return value
        if strip == 0:
            while True:
                excess = exponential(stream) / _EDGES[1]
                if 2 * exponential(stream) > excess * excess:
                    return math.copysign(_EDGES[1] + excess, value)
        height = _HEIGHTS[strip] + uniform(stream) * (_HEIGHTS[strip + 1] - _HEIGHTS[strip])
        if height < math.exp(-value * value / 2):
            return value


def gamma(stream: Stream, shape: float) -> float:
    """Draw a Gamma(`shape`, 1) variate from `stream`, for shape >= 1 (Marsaglia and Tsang)."""
    centre = shape - 1 / 3
    spread = 1 / math.sqrt(9 * centre)
    while True:
        deviate = normal(stream)
        root = 1 + spread * deviate
        cube = root * root * root
        if cube > 0:
            draw, square = 1 - uniform(stream), deviate * deviate
            if draw < 1 - 0.0331 * square * square or math.log(draw) < square / 2 + centre * (
                1 - cube + math.log(cube)
            ):
                return centre * cube
