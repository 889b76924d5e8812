"""Poisson traffic whose mean varies periodically within the load's range."""

from abc import abstractmethod

import numpy as np
from numpy.random import Generator

from raenv.traffic.models.base import Arrivals, TrafficModel, TrafficSettings
from raenv.traffic.models.sparse import SparseArrivals, draw_poisson_slots
from raenv.utils.errors import UsageError


class ModulatedPoisson(TrafficModel):
    """A subclass defines the load's profile over time."""

    has_load = True

    @classmethod
    def validate_settings(cls, settings: TrafficSettings) -> None:
        low, high = settings.load_range
        if low == high:
            assignment = f"{settings.load_setting}={getattr(settings, settings.load_setting)}"
            raise UsageError(
                f"{cls.describe(settings)} needs a range (low, high) to swing in, not {assignment}."
            )

    def get_peak_load(self) -> float:
        return self.settings.load_range[1]

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        low, high = self.settings.load_range
        profile = self.compute_profile(edges * self.settings.slot_ms, episode)
        return rng.poisson(low + (high - low) * profile)

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        """Draw at the peak load, and thin the arrivals to each slot's load."""
        low, high = self.settings.load_range
        candidates = draw_poisson_slots(rng, high, slots)
        edges = np.union1d(candidates, candidates + 1)
        profile = self.compute_profile(edges * self.settings.slot_ms, episode)
        loads = low + (high - low) * profile[edges.searchsorted(candidates)]
        return candidates[high * rng.random(len(candidates)) < loads], None

    @abstractmethod
    def compute_profile(self, edges_ms: np.ndarray, episode: Arrivals) -> np.ndarray:
        """Return each slot's position in the load's range, from 0 to 1."""


class Wave(ModulatedPoisson):
    """A sine, whose phase each episode draws."""

    setting_names = ("wave_ms",)

    @property
    def period_ms(self) -> float:
        return self.settings.wave_ms

    def compute_profile(self, edges_ms: np.ndarray, episode: Arrivals) -> np.ndarray:
        return np.sin(np.pi * (edges_ms[:-1] / self.period_ms + episode.level)) ** 2


class Alarms(ModulatedPoisson):
    """The low load, but for one alarm at a random time in each period."""

    setting_names = ("alarm_ms", "alarm_period_ms")

    @classmethod
    def validate_settings(cls, settings: TrafficSettings) -> None:
        super().validate_settings(settings)
        length, period = settings.alarm_ms, settings.alarm_period_ms
        if length > period:
            raise UsageError(f"alarm_ms={length:g} must fit in alarm_period_ms={period:g}.")

    @property
    def period_ms(self) -> float:
        return self.settings.alarm_period_ms

    def compute_profile(self, edges_ms: np.ndarray, episode: Arrivals) -> np.ndarray:
        """Return each slot's share that is in an alarm. Each period has its own seed."""
        length, period = self.settings.alarm_ms, self.period_ms
        indices, offsets_ms = np.divmod(edges_ms, period)
        periods, inverse = np.unique(indices.astype(int), return_inverse=True)
        draws = [
            np.random.default_rng([episode.seed, n % 2**63, 1]).random() for n in periods.tolist()
        ]
        start_ms = np.array(draws)[inverse] * (period - length)
        alarmed_ms = indices * length + np.clip(offsets_ms - start_ms, 0, length)
        return np.maximum(np.diff(alarmed_ms) / np.diff(edges_ms), 0)
