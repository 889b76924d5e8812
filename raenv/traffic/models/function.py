"""Poisson traffic whose mean is a user's function of time."""

import functools
import math

import numpy as np
from numpy.random import Generator

from raenv.traffic import MAX_LOAD, NEVER, TRAFFIC_CHUNK
from raenv.traffic.models.base import Arrivals, TrafficModel, TrafficSettings
from raenv.utils.errors import UsageError

_MAX_CACHED_CHUNKS = 64
_PEAK_SEARCH_SLOTS = 100_000


class FunctionTraffic(TrafficModel):
    """The function takes the time in ms, and returns the mean number of new UEs per slot."""

    setting_names = ("traffic_ms",)

    def __init__(self, settings: TrafficSettings, stops_after_slots: int = NEVER) -> None:
        super().__init__(settings, stops_after_slots)
        self._chunks: dict[int, np.ndarray] = {}

    @classmethod
    def describe(cls, settings: TrafficSettings) -> str:
        function = settings.traffic
        while isinstance(function, functools.partial):
            function = function.func
        return f"traffic={getattr(function, '__name__', type(function).__name__)}"

    @classmethod
    def describe_fixed_length(cls, settings: TrafficSettings) -> str | None:
        return None if settings.traffic_ms is None else "beside traffic_ms, which sets the length"

    def count_slots(self) -> int:
        length_ms = self.settings.traffic_ms
        return NEVER if length_ms is None else math.ceil(length_ms / self.settings.slot_ms - 1e-9)

    def get_peak_load(self) -> float:
        slots = self.slots if self.slots < NEVER else self.settings.episode_slots
        chunk_starts = range(0, min(slots, _PEAK_SEARCH_SLOTS), TRAFFIC_CHUNK)
        return max(self._get_chunk_means(start).max() for start in chunk_starts)

    def is_stationary_over(self, measured: range) -> bool:
        """Return whether a window ten times as long as `measured` has the same load, within 0.5%.

        Both the mean and the mean square must agree, since most metrics are not linear in it.
        """
        slots = np.linspace(0, 10 * len(measured), 10 * min(len(measured), 2_000), endpoint=False)
        times_ms = (measured.start + slots.astype(int)) * self.settings.slot_ms
        try:
            loads = np.array(list(map(self._evaluate_mean, times_ms.tolist())))
        except Exception:  # the user's function need not be defined beyond the measured slots
            return False
        moments = np.array([loads, loads**2])
        return np.allclose(moments[:, : len(loads) // 10].mean(axis=1), moments.mean(axis=1), 0.005)

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        return rng.poisson(self._get_chunk_means(int(edges[0])))

    def _get_chunk_means(self, first_slot: int) -> np.ndarray:
        """Return a chunk of the function's values, from a cache that all environments share."""
        if first_slot not in self._chunks:
            if len(self._chunks) >= _MAX_CACHED_CHUNKS:
                self._chunks.clear()
            # The function need not be defined once its traffic has ended.
            slots = range(first_slot, min(first_slot + TRAFFIC_CHUNK, self.slots))
            means = np.zeros(TRAFFIC_CHUNK)
            # Before time 0 it keeps its first value.
            times_ms = [max(slot, 0) * self.settings.slot_ms for slot in slots]
            means[: len(slots)] = list(map(self._evaluate_mean, times_ms))
            self._chunks[first_slot] = means
        return self._chunks[first_slot]

    def _evaluate_mean(self, time_ms: float) -> float:
        function = self.settings.traffic
        assert callable(function)
        mean = np.asarray(function(time_ms))
        if mean.shape or mean.dtype.kind not in "biuf" or not 0 <= mean <= MAX_LOAD:
            raise UsageError(
                f"{self.describe(self.settings)} returned {mean} at {time_ms:g} ms; it must return "
                f"the mean number of new UEs per slot, from 0 to {MAX_LOAD:,}."
            )
        return float(mean)
