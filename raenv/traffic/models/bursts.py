"""The traffic of 3GPP TR 37.868: a number of UEs arrives, and then no more."""

import math
from abc import abstractmethod
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from raenv.traffic import TRAFFIC_CHUNK
from raenv.traffic.models.base import Arrivals, TrafficModel, TrafficSettings


class Burst(TrafficModel):
    """A subclass gives the distribution of the arrival times."""

    setting_names = ("burst_ues", "burst_ms")
    max_density: ClassVar[float]

    @classmethod
    def describe_fixed_length(cls, settings: TrafficSettings) -> str:
        return f"with {cls.describe(settings)}"

    def count_slots(self) -> int:
        return math.ceil(self.settings.burst_ms / self.settings.slot_ms)

    def count_arrivals(self) -> int:
        return self.settings.burst_ues

    def get_peak_load(self) -> float:
        return min(self.max_density * self.count_arrivals() / self.slots, self.count_arrivals())

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        if not (remaining_count := self.count_arrivals() - episode.drawn_count):
            return np.zeros(TRAFFIC_CHUNK, np.int64)
        elapsed = np.minimum(edges * self.settings.slot_ms / self.settings.burst_ms, 1)
        survival = self.compute_survival(elapsed)
        # The last share is of the UEs that arrive after this chunk.
        shares = np.append(np.maximum(-np.diff(survival), 0), survival[-1])
        return rng.multinomial(remaining_count, shares / shares.sum())[:-1]

    @abstractmethod
    def compute_survival(self, elapsed: np.ndarray) -> np.ndarray:
        """Return the share of UEs that arrive after `elapsed`, a share of `burst_ms`."""


class UniformBurst(Burst):
    """Model 1: arrival times are uniform."""

    max_density = 1

    def compute_survival(self, elapsed: np.ndarray) -> np.ndarray:
        return 1 - elapsed


class BetaBurst(Burst):
    """Model 2: arrival times follow Beta(3, 4)."""

    max_density = 2.08

    def compute_survival(self, elapsed: np.ndarray) -> np.ndarray:
        terms = [math.comb(6, n) * elapsed**n * (1 - elapsed) ** (6 - n) for n in range(3)]
        return np.sum(terms, axis=0)
