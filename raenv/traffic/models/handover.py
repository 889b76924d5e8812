"""The UEs that must access the cell again at each change of satellite."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from raenv.traffic import TRAFFIC_CHUNK, CoverageWindow
from raenv.traffic.models.base import Arrivals, TrafficModel
from raenv.traffic.models.sparse import SparseArrivals


class CoveredArrivals(Arrivals):
    """An episode of a task with gaps. `find_window` returns the first to end after a slot."""

    def __init__(
        self, model: TrafficModel, seed: int, find_window: Callable[[int], CoverageWindow]
    ) -> None:
        super().__init__(model, seed)
        self.find_window = find_window


class Handover(TrafficModel):
    """`burst_ues` arrive at uniform times within `burst_ms` of the start of each window."""

    setting_names = ("burst_ues", "burst_ms")

    @property
    def _burst_slots(self) -> float:
        return self.settings.burst_ms / self.settings.slot_ms

    def get_peak_load(self) -> float:
        return self.settings.burst_ues / max(self._burst_slots, 1)

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        slots, _ = self.draw_slots(range(edges[0], edges[-1]), rng, episode)
        return np.bincount(slots - edges[0], minlength=TRAFFIC_CHUNK)

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        """Each burst has its own seed."""
        assert isinstance(episode, CoveredArrivals)
        bursts, earliest_start = [np.zeros(0, int)], slots.start - math.ceil(self._burst_slots)
        window = episode.find_window(earliest_start)
        while window.start < slots.stop:
            if window.start > earliest_start:
                rng = np.random.default_rng([episode.seed, window.start % 2**63, 6])
                offsets = rng.random(self.settings.burst_ues) * self._burst_slots
                bursts.append(window.start + offsets.astype(int))
            if window.stop >= slots.stop:
                break
            window = episode.find_window(window.stop)
        arrival_slots = np.concatenate(bursts)
        return arrival_slots[(slots.start <= arrival_slots) & (arrival_slots < slots.stop)], None
