"""Traffic models that assign each packet to a device."""

import math
from typing import Any, ClassVar, Protocol, cast

import numpy as np
from numpy.random import Generator

from raenv.traffic import MAX_LOAD, TRAFFIC_CHUNK
from raenv.traffic.models.base import Arrivals, TrafficModel, TrafficSettings
from raenv.traffic.models.sparse import SparseArrivals, draw_poisson_slots
from raenv.utils.errors import UsageError


class DeviceTrafficSettings(TrafficSettings, Protocol):
    """The additional members of settings whose `can_have_devices` is true."""

    period_ms: float
    jitter_ms: float
    event_rate_hz: float
    event_radius: float
    event_probability: float


def draw_disc_positions(rng: Generator, count: int) -> np.ndarray:
    """Draw `count` complex positions, uniform in the unit disc."""
    radii, turns = rng.random((count, 2)).T
    return np.sqrt(radii) * np.exp(2j * np.pi * turns)


class ByDevice(TrafficModel):
    needs_devices: ClassVar[bool] = True
    settings: DeviceTrafficSettings

    @classmethod
    def validate_settings(cls, settings: TrafficSettings) -> None:
        if not settings.device_count:
            raise UsageError(f"traffic={settings.traffic!r} needs devices, as in devices=100.")
        if (load := cls.estimate_load(cast(DeviceTrafficSettings, settings))) > MAX_LOAD:
            raise UsageError(
                f"traffic={settings.traffic!r} would bring {load:,.0f} packets in "
                f"each slot, and at most {MAX_LOAD:,} may come."
            )

    @staticmethod
    def estimate_load(settings: DeviceTrafficSettings) -> float:
        """Estimate the mean number of packets per slot."""
        return settings.device_count

    def get_peak_load(self) -> float:
        return self.estimate_load(self.settings)


class Saturated(ByDevice):
    """Each device always has a fresh packet. The engine generates the packets."""

    saturates = True

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        return np.zeros(TRAFFIC_CHUNK, np.int64)

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        return np.zeros(0, np.int64), None


class Periodic(ByDevice):
    """Each device gets a packet in each period, from a random phase of its own."""

    setting_names = ("period_ms", "jitter_ms")

    @classmethod
    def validate_settings(cls, settings: TrafficSettings) -> None:
        super().validate_settings(settings)
        settings = cast(DeviceTrafficSettings, settings)
        if not settings.jitter_ms <= settings.period_ms >= settings.slot_ms:
            raise UsageError(
                f"period_ms={settings.period_ms:g} must be at least slot_ms={settings.slot_ms:g} "
                f"and jitter_ms={settings.jitter_ms:g}."
            )

    @staticmethod
    def estimate_load(settings: DeviceTrafficSettings) -> float:
        return settings.device_count * settings.slot_ms / settings.period_ms

    @property
    def period_ms(self) -> float:
        return self.settings.period_ms

    def _get_packet_slots(self, periods: range, episode: Arrivals) -> np.ndarray:
        """Return each packet's slot, of shape (periods, devices). Each period has its own seed."""
        settings, count = self.settings, self.settings.device_count
        phases = np.random.default_rng([episode.seed, 2]).random(count)
        times_ms = (np.array(periods)[:, None] + phases) * settings.period_ms
        for row, period in zip(times_ms, periods, strict=True) if settings.jitter_ms else ():
            rng = np.random.default_rng([episode.seed, period % 2**63, 3])
            row += settings.jitter_ms * rng.random(count)
        return np.floor(times_ms / settings.slot_ms).astype(np.int64)

    def _get_period_index(self, slot: int) -> int:
        return math.floor(slot * self.settings.slot_ms / self.settings.period_ms)

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        packets = self.draw_slots(range(edges[0], edges[-1]), rng, episode)
        return episode.record_packets(edges, *packets)

    def draw_slots(
        self, slots: range, rng: Generator, episode: Arrivals
    ) -> tuple[np.ndarray, np.ndarray]:
        first, last = map(self._get_period_index, (slots.start, slots.stop))
        packet_slots = self._get_packet_slots(range(first - 1, last + 1), episode)
        is_inside = (slots.start <= packet_slots) & (packet_slots < slots.stop)
        return packet_slots[is_inside], is_inside.nonzero()[1]

    def draw_packet_ages(self, slot: int, rng: Generator, episode: Arrivals) -> Any:
        period = self._get_period_index(slot)
        slots = self._get_packet_slots(range(period - 3, period + 1), episode)
        return slot - np.where(slots < slot, slots, slots.min()).max(axis=0)


class Events(ByDevice):
    """Events come at random times and positions, and wake the devices near them."""

    setting_names = ("event_rate_hz", "event_radius", "event_probability")

    @staticmethod
    def _get_events_per_slot(settings: DeviceTrafficSettings) -> float:
        return settings.event_rate_hz * settings.slot_ms / 1000

    @staticmethod
    def estimate_load(settings: DeviceTrafficSettings) -> float:
        woken = settings.device_count * min(settings.event_radius, 1) ** 2
        return Events._get_events_per_slot(settings) * woken * settings.event_probability

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        event_counts = rng.poisson(self._get_events_per_slot(self.settings), TRAFFIC_CHUNK)
        packets = self._draw_packets(edges[:-1].repeat(event_counts), rng, episode)
        return episode.record_packets(edges, *packets)

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        event_slots = draw_poisson_slots(rng, self._get_events_per_slot(self.settings), slots)
        return self._draw_packets(event_slots, rng, episode)

    def _draw_packets(
        self, slots: np.ndarray, rng: Generator, episode: Arrivals
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw the slot and the device of each packet, for events in `slots`."""
        settings, woken = self.settings, []
        for position in draw_disc_positions(rng, len(slots)):
            (near,) = (abs(episode.positions - position) <= settings.event_radius).nonzero()
            woken.append(near[rng.random(len(near)) < settings.event_probability])
        devices = np.concatenate([np.zeros(0, int), *woken])
        return slots.repeat(list(map(len, woken))), devices

    def draw_packet_ages(self, slot: int, rng: Generator, episode: Arrivals) -> Any:
        settings = self.settings
        shares = _compute_overlap_area(abs(episode.positions), settings.event_radius) / np.pi
        rates = self._get_events_per_slot(settings) * shares * settings.event_probability
        probabilities = -np.expm1(-rates)
        return rng.geometric(probabilities) if probabilities.all() else 1


def _compute_overlap_area(distances: np.ndarray, radius: float) -> np.ndarray:
    """Return the area that the unit disc shares with a disc of `radius` at each of `distances`."""
    d, r = np.maximum(distances, 1e-9), max(radius, 1e-9)
    alpha = np.arccos(np.clip((d**2 + 1 - r**2) / (2 * d), -1, 1))
    beta = np.arccos(np.clip((d**2 + r**2 - 1) / (2 * d * r), -1, 1))
    return alpha - np.sin(2 * alpha) / 2 + radius**2 * (beta - np.sin(2 * beta) / 2)
