"""Traffic that replays a trace."""

import re
from datetime import datetime, timedelta

import numpy as np
from numpy.random import Generator

from raenv.traffic import NEVER
from raenv.traffic.models.base import MAX_TRAFFIC_SLOTS, Arrivals, TrafficModel, TrafficSettings
from raenv.traffic.models.sparse import SparseArrivals
from raenv.traffic.trace import Trace
from raenv.traffic.trace_times import read_trace
from raenv.utils.errors import UsageError


class TraceReplay(TrafficModel):
    """Each episode has the arrivals of a file or an array.

    Attributes:
        trace_slots: each UE's slot.
        trace_devices: each UE's device index, or None if the devices are random or absent.
        start_time: the absolute time of slot 0, in UTC, or None if the times have no date.
    """

    def __init__(self, settings: TrafficSettings, stops_after_slots: int = NEVER) -> None:
        assert not callable(settings.traffic)
        arrivals = read_trace(settings.traffic, settings.slot_ms, settings.device_count > 0)
        if (duration_ms := arrivals.times_ms[-1]) >= MAX_TRAFFIC_SLOTS * settings.slot_ms:
            raise UsageError(
                f"{duration_ms / 3_600_000:,.6g} hours lie between the trace's first arrival and "
                f"its last; expected at most {MAX_TRAFFIC_SLOTS:,} slots of slot_ms="
                f"{settings.slot_ms:g}. Check its unit, look for a stray time, or select a part "
                "with raenv.Trace's start and end."
            )
        self.start_time = arrivals.start_time
        self._arrivals, self._stops_after_slots = arrivals, stops_after_slots
        self.trace_slots = arrivals.to_slots(settings.slot_ms)
        self.trace_devices: np.ndarray | None = None
        self._device_ids: dict[int, str] = {}
        if arrivals.devices is not None:
            indices = _assign_device_indices(arrivals.device_names, settings)
            self.trace_devices = indices[arrivals.devices]
            self._device_ids = dict(zip(indices.tolist(), arrivals.device_names, strict=True))
        super().__init__(settings, stops_after_slots)

    def move_origin(self, start_time: datetime) -> None:
        """Count the slots of a trace with dates from `start_time`, not from its first arrival."""
        arrivals = self._arrivals
        assert arrivals.start_time is not None
        if (offset_ms := (arrivals.start_time - start_time) / timedelta(milliseconds=1)) < 0:
            raise UsageError(
                f"start_time={start_time.isoformat()} is after the trace's first arrival, at "
                f"{arrivals.start_time.isoformat()}. Select a part with raenv.Trace's start."
            )
        shifted = arrivals._replace(times_ms=arrivals.times_ms + offset_ms)
        self.start_time, self.trace_slots = start_time, shifted.to_slots(self.settings.slot_ms)
        super().__init__(self.settings, self._stops_after_slots)

    @classmethod
    def validate_settings(cls, settings: TrafficSettings) -> None:
        trace = settings.traffic
        if isinstance(trace, Trace) and trace.device and not settings.can_have_devices:
            raise UsageError(
                f"device={trace.device!r} of the trace {trace.path} has no effect, since this "
                "system has no devices. Derive its settings from raenv.DeviceSettings, or drop it."
            )

    @property
    def device_ids(self) -> dict[int, str]:
        return self._device_ids

    @classmethod
    def describe(cls, settings: TrafficSettings) -> str:
        return super().describe(settings) if isinstance(settings.traffic, str) else "a trace"

    @classmethod
    def describe_fixed_length(cls, settings: TrafficSettings) -> str:
        return f"with {cls.describe(settings)}"

    def count_slots(self) -> int:
        return int(self.trace_slots[-1]) + 1

    def count_arrivals(self) -> int:
        return len(self.trace_slots)

    def get_peak_load(self) -> float:
        return float(np.unique(self.trace_slots, return_counts=True)[1].max())

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        starts = np.searchsorted(self.trace_slots, edges)
        if self.trace_devices is None:
            return np.diff(starts)
        rows = slice(starts[0], starts[-1])
        return episode.record_packets(edges, self.trace_slots[rows], self.trace_devices[rows])

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        rows = slice(*np.searchsorted(self.trace_slots, [slots.start, slots.stop]))
        devices = None if self.trace_devices is None else self.trace_devices[rows]
        return self.trace_slots[rows], devices


def _assign_device_indices(names: tuple[str, ...], settings: TrafficSettings) -> np.ndarray:
    """Return the device index for each of `names`: its value, if all are valid indices."""
    if len(names) > (device_count := settings.device_count):
        setting = "nodes" if hasattr(settings, "nodes") else "devices"
        raise UsageError(
            f"The trace {settings.trace_path} names {len(names):,} devices, but there are only "
            f"{device_count:,}. Set {setting}={len(names)} or more."
        )
    if all(re.fullmatch(r"0|[1-9][0-9]{0,8}", name) and int(name) < device_count for name in names):
        return np.array(list(map(int, names)))
    return np.arange(len(names))
