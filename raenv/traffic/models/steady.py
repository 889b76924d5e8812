"""Traffic whose mean stays the same for a whole episode."""

import numpy as np
from numpy.random import Generator

from raenv.traffic import TRAFFIC_CHUNK
from raenv.traffic.models.base import Arrivals, TrafficModel
from raenv.traffic.models.sparse import SparseArrivals, draw_poisson_slots


class Steady(TrafficModel):
    """Given a range of loads, each episode draws one from it."""

    has_load = True

    @property
    def draws_load(self) -> bool:
        low, high = self.settings.load_range
        return low < high

    def get_peak_load(self) -> float:
        return self.settings.load_range[1]

    def get_load(self, episode: Arrivals) -> float:
        """Return the episode's mean number of new UEs per slot."""
        low, high = self.settings.load_range
        return low + episode.level * (high - low)


class Poisson(Steady):
    """A Poisson number of UEs in each slot."""

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        return rng.poisson(self.get_load(episode), TRAFFIC_CHUNK)

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        return draw_poisson_slots(rng, self.get_load(episode), slots), None


class Binomial(Steady):
    """Each UE of a population wakes up in each slot with the same probability."""

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        load, activation = self.get_load(episode), self.settings.activation
        population = round(load / activation) if load else 0
        return rng.binomial(population, activation, TRAFFIC_CHUNK)


class Fixed(Steady):
    """The same number in each slot. A fraction is carried over to the next."""

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        return np.diff(np.floor(edges * self.get_load(episode) + 1e-9)).astype(np.int64)

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        load = self.get_load(episode)
        first, last = np.floor(np.array([slots.start, slots.stop]) * load + 1e-9)
        arrival_slots = np.ceil((np.arange(first, last) + 1 - 1e-9) / load).astype(np.int64) - 1
        return arrival_slots.clip(slots.start, slots.stop - 1), None
