"""What a traffic model declares, and one episode of its draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.random import Generator

from raenv.traffic import NEVER, TRAFFIC_CHUNK
from raenv.traffic.trace import Trace
from raenv.utils.errors import UsageError

# Slot indices have 32 bits, and the last UEs need some more slots to finish.
MAX_TRAFFIC_SLOTS = 2_000_000_000
_NO_PACKETS = np.zeros(0, int), np.zeros(0, int)


class PassTooShortError(UsageError):
    """Finite traffic outlasts its satellite pass. It needs a pass of `required_ms`."""

    def __init__(self, message: str, required_ms: float = 0) -> None:
        super().__init__(message)
        self.required_ms = required_ms


class TrafficSettings(Protocol):
    """The members of a system's settings that traffic models read."""

    load_setting: ClassVar[str]
    can_have_devices: ClassVar[bool]
    traffic: str | Trace | Callable[[float], float] | tuple[float, ...]
    traffic_ms: float | None
    burst_ues: int
    burst_ms: float
    wave_ms: float
    alarm_ms: float
    alarm_period_ms: float
    slot_ms: float
    episode_slots: int

    @property
    def activation(self) -> float: ...
    @property
    def device_count(self) -> int: ...
    @property
    def load_range(self) -> tuple[float, float]: ...
    @property
    def trace_path(self) -> str | None: ...


class TrafficModel(ABC):
    """How the UEs of one class arrive.

    Attributes:
        setting_names: the settings that it reads, which are rejected with any other model.
        has_load: whether the system's load setting drives it.
        needs_devices: whether it assigns each packet to a device.
        saturates: whether a device gets a packet whenever it has none, in place of any draws.
        is_endless: whether it has no end of its own.
        slots: how long it lasts, or `NEVER`. Endless traffic stops at `stops_after_slots`, the
            end of a satellite pass, and finite traffic must end by then.
    """

    setting_names: ClassVar[tuple[str, ...]] = ()
    has_load: ClassVar[bool] = False
    needs_devices: ClassVar[bool] = False
    saturates: ClassVar[bool] = False

    def __init__(self, settings: TrafficSettings, stops_after_slots: int = NEVER) -> None:
        self.settings = settings
        length = self.count_slots()
        self.is_endless, self.slots = length == NEVER, min(length, stops_after_slots)
        if stops_after_slots < length < NEVER:
            length_ms, pass_ms = length * settings.slot_ms, stops_after_slots * settings.slot_ms
            if duration_s := getattr(settings, "duration_s", None):
                raise UsageError(
                    f"With {self.describe(settings)}, UEs arrive for {length_ms / 1000:,.10g} s; "
                    f"expected at most duration_s={duration_s:g}."
                )
            raise PassTooShortError(
                f"With {self.describe(settings)}, UEs arrive for {length_ms:,.10g} ms, but the "
                f"satellite pass ends after {pass_ms:,.10g} ms. Shorten the traffic, or set "
                f"pass_ms={length_ms:.10g} or more.",
                length_ms,
            )
        if MAX_TRAFFIC_SLOTS < self.slots < NEVER:
            raise UsageError(
                f"The traffic lasts {self.slots * settings.slot_ms:,.0f} ms, which is "
                f"{self.slots:,} slots of slot_ms={settings.slot_ms:g}. At most "
                f"{MAX_TRAFFIC_SLOTS:,} can be simulated: shorten it, or lengthen the slots."
            )

    @classmethod  # noqa: B027
    def validate_settings(cls, settings: TrafficSettings) -> None:
        """Reject combinations of `settings` with which this model cannot run."""

    @classmethod
    def describe(cls, settings: TrafficSettings) -> str:
        """Return the description of this traffic for error messages."""
        return f"traffic={settings.traffic!r}"

    @classmethod
    def describe_fixed_length(cls, settings: TrafficSettings) -> str | None:
        """Return why `episode_slots` has no effect, if the traffic sets the episode's length."""
        return None

    def count_slots(self) -> int:
        """Return the number of slots after which the traffic ends by itself, or `NEVER`."""
        return NEVER

    @property
    def period_ms(self) -> float:
        """The time after which its pattern repeats, or 0."""
        return 0

    @property
    def draws_load(self) -> bool:
        """Whether each episode draws its own load from a range."""
        return False

    @property
    def device_ids(self) -> dict[int, str]:
        """The user's identifiers of this class's devices, by index."""
        return {}

    def count_arrivals(self) -> int:
        """Return the total number of arrivals, or `NEVER` if it is not fixed."""
        return NEVER

    def draw_packet_ages(self, slot: int, rng: Generator, episode: Arrivals) -> Any:
        """Draw the slots since each device's last packet before `slot`, in steady state."""
        low, high = self.settings.load_range
        load = (low + high) / 2 if self.period_ms else low + episode.level * (high - low)
        if not self.has_load or not load:
            return 1
        return rng.geometric(-np.expm1(-load / len(episode.positions)), len(episode.positions))

    @abstractmethod
    def get_peak_load(self) -> float:
        """Return the maximum mean number of new UEs in a slot."""

    @abstractmethod
    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        """Draw each slot's new UEs. `edges` holds a chunk's slot indices, and the next one."""


class Arrivals:
    """One episode of a traffic model, drawn a chunk at a time.

    Attributes:
        level: a number from 0 to 1 that selects the load in its range, or a wave's phase.
        drawn_count: the number of UEs in all earlier chunks.
        positions: each device's position, as a complex number in the unit disc.
        device_packets: the last chunk's packets that have a device, as two arrays: the
            slot within that chunk, and the device index.
    """

    def __init__(self, model: TrafficModel, seed: int) -> None:
        self.model, self.seed = model, seed
        self._rng = np.random.default_rng(seed)
        self.level = self._rng.random()
        self.drawn_count = 0
        self.positions = np.zeros(0, complex)
        self.device_packets = _NO_PACKETS

    def record_packets(
        self, edges: np.ndarray, slots: np.ndarray, devices: np.ndarray
    ) -> np.ndarray:
        """Store the packets whose `slots` are in the chunk, and return their count by slot."""
        inside = (edges[0] <= slots) & (slots < edges[-1])
        self.device_packets = slots[inside] - edges[0], devices[inside]
        return np.bincount(self.device_packets[0], minlength=TRAFFIC_CHUNK)

    def draw_chunk(self, first_slot: int) -> np.ndarray:
        """Draw the new UEs of `TRAFFIC_CHUNK` slots. Only endless traffic has any before 0."""
        self.device_packets = _NO_PACKETS
        if first_slot < 0 and not self.model.is_endless:
            return np.zeros(TRAFFIC_CHUNK, np.int64)
        # However long the lead-in is, the slots from 0 on get the same draws.
        rng = np.random.default_rng([self.seed, -first_slot]) if first_slot < 0 else self._rng
        edges = np.arange(first_slot, first_slot + TRAFFIC_CHUNK + 1)
        counts = self.model.draw_counts(edges, rng, self)
        self.drawn_count += int(counts.sum())
        counts[max(0, min(TRAFFIC_CHUNK, self.model.slots - first_slot)) :] = 0
        return counts
