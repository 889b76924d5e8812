"""The numerical search for passes.

SGP4 is sampled on a grid that is fixed to the epoch, so a pass has the same times in every query.
Between two samples the path is a cubic Hermite polynomial. Each step is split at its extremum of
elevation, which leaves monotonic pieces, so a pass that is shorter than a step is found too.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from raenv.orbits.elements import Orbits
from raenv.orbits.geometry import Site, compute_ecef_grid

# The interpolation error in low orbit is about 10 m.
STEP_S = 120.0
_BISECTIONS = 20
# Twice the escape velocity bounds the rate of a satellite's height above the cone of the mask.
_MAX_CLEARANCE_RATE_KM_PER_S = 24.0


class Passes(NamedTuple):
    """Arrays with an entry for each pass. A rise or set that was not found is infinite."""

    satellite: np.ndarray
    rise_s: np.ndarray
    set_s: np.ndarray
    max_elevation_deg: np.ndarray

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, rows: np.ndarray) -> Self:
        """Return the passes at `rows`: indices or a boolean mask."""
        return type(self)(*(column[rows] for column in self))

    def select_overlapping(self, start_s: float, end_s: float) -> Self:
        return self.select((self.set_s > start_s) & (self.rise_s <= end_s))


def search_grid(
    orbits: Orbits, site: Site, mask_deg: float, satellites: np.ndarray, steps: range
) -> tuple[Passes, np.ndarray]:
    """Return the passes of `satellites` during `steps`, and the satellites that SGP4 fails on."""
    times_s = STEP_S * np.arange(steps.start, steps.stop + 1)
    positions, velocities = compute_ecef_grid(orbits, satellites, times_s)
    positions -= site.position_km
    up, mask_sine = site.axes[2], math.sin(math.radians(mask_deg))
    ranges_km = np.sqrt(np.vecdot(positions, positions))
    sines = np.vecdot(positions, up) / ranges_km
    has_failed = np.isnan(sines).any(axis=1)
    is_near = (mask_sine - sines) * ranges_km < _MAX_CLEARANCE_RATE_KM_PER_S * STEP_S / 2
    row, step = np.nonzero((is_near[:, :-1] | is_near[:, 1:]) & ~has_failed[:, None])

    first, last = positions[row, step], positions[row, step + 1]
    first_rate, last_rate = STEP_S * velocities[row, step], STEP_S * velocities[row, step + 1]
    cubic = 2 * (first - last) + first_rate + last_rate
    paths = _Paths(np.array([first, first_rate, last - first - first_rate - cubic, cubic]), up)

    # Each step has three knots: its start, its extremum or else its end, and its end.
    fractions = np.tile([0.0, 1.0, 1.0], (len(row), 1))
    knot_sines = sines[row[:, None], step[:, None] + [0, 1, 1]]
    turns = paths.is_ascending(fractions[:, 0]) != paths.is_ascending(fractions[:, 2])
    turning = paths.select(turns)
    fractions[turns, 1] = _bisect(turning.is_ascending, fractions[turns, 0], fractions[turns, 2])
    knot_sines[turns, 1] = turning.compute_sines(fractions[turns, 1])

    # The monotonic pieces that are partly in view, in the order of satellite and time.
    is_above = knot_sines > mask_sine
    index, half = np.nonzero(is_above[:, :-1] | is_above[:, 1:])
    rises, sets = ~is_above[index, half], ~is_above[index, half + 1]
    crosses = rises | sets
    crossing = paths.select(index[crosses])
    crossing_s = times_s[step[index]]
    crossing_s[crosses] += STEP_S * _bisect(
        lambda fraction: crossing.compute_sines(fraction) > mask_sine,
        fractions[index, half][crosses],
        fractions[index, half + 1][crosses],
    )
    starts = np.flatnonzero(rises | (step[index] == 0) & (half == 0))
    ends = np.flatnonzero(sets | (step[index] == len(steps) - 1) & (half == 1))
    peaks = np.maximum(knot_sines[index, half], knot_sines[index, half + 1])
    passes = Passes(
        satellites[row[index[starts]]],
        np.where(rises, crossing_s, -np.inf)[starts],
        np.where(sets, crossing_s, np.inf)[ends],
        np.degrees(np.arcsin(np.maximum.reduceat(peaks, starts).clip(max=1))),
    )
    return passes, satellites[has_failed]


class _Paths(NamedTuple):
    """Positions relative to the site, as cubic polynomials of the fraction of a step."""

    coefficients: np.ndarray  # shape (4, paths, 3), from the constant term up
    up: np.ndarray

    def select(self, rows: np.ndarray) -> _Paths:
        return _Paths(self.coefficients[:, rows], self.up)

    def compute_positions(self, fractions: np.ndarray) -> np.ndarray:
        (constant, linear, square, cubic), x = self.coefficients, fractions[:, None]
        return constant + x * (linear + x * (square + x * cubic))

    def compute_sines(self, fractions: np.ndarray) -> np.ndarray:
        """Return the sine of the elevation."""
        positions = self.compute_positions(fractions)
        return np.vecdot(positions, self.up) / np.sqrt(np.vecdot(positions, positions))

    def is_ascending(self, fractions: np.ndarray) -> np.ndarray:
        """Return whether the derivative of the elevation is positive."""
        (_, linear, square, cubic), x = self.coefficients, fractions[:, None]
        positions, rates = (
            self.compute_positions(fractions),
            linear + x * (2 * square + 3 * x * cubic),
        )
        climb = np.vecdot(rates, self.up) * np.vecdot(positions, positions)
        return climb > np.vecdot(positions, self.up) * np.vecdot(positions, rates)


def _bisect(
    predicate: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return the point between each `low` and `high` at which `predicate` changes."""
    value_at_low = predicate(low)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_before = predicate(middle) == value_at_low
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return (low + high) / 2
