"""The traffic of all classes together."""

import functools
from collections.abc import Sequence
from datetime import datetime

from raenv.traffic import NEVER, TRAFFIC_CHUNK
from raenv.traffic.models import get_model_class
from raenv.traffic.models.base import MAX_TRAFFIC_SLOTS, Arrivals, TrafficSettings
from raenv.traffic.models.handover import Handover
from raenv.traffic.models.replay import TraceReplay
from raenv.utils.errors import UsageError

__all__ = ["MAX_TRAFFIC_SLOTS", "MIN_WARMUP_SLOTS", "Arrivals", "Traffic", "round_up_to_chunks"]

# The minimum slots of endless traffic before measurement, or a burst, starts.
MIN_WARMUP_SLOTS = 500


def round_up_to_chunks(slots: int) -> int:
    """Round `slots` up to a multiple of `TRAFFIC_CHUNK`."""
    return -(-slots // TRAFFIC_CHUNK) * TRAFFIC_CHUNK


class Traffic:
    """The traffic of all classes. A satellite pass cuts it off at `stops_after_slots`.

    Attributes:
        sources: the model of each class.
        slots: how long the longest lasts, or `NEVER`.
        burst_slots: how long the finite traffic lasts, if there is also endless traffic; else 0.
        load_range: the lowest and highest mean of new UEs per slot, of the models with a load.
        draws_load: whether each episode draws its own load from a range.
        period_slots: the longest period of any model, or 1.
        start_time: with `orbits`, the time of slot 0 if the settings or a trace fix it; or None.
    """

    def __init__(self, by_class: Sequence[TrafficSettings], stops_after_slots: int = NEVER) -> None:
        self.sources = [
            get_model_class(settings.traffic)(settings, stops_after_slots) for settings in by_class
        ]
        self.start_time = self._align_traces() if getattr(by_class[0], "orbits", None) else None
        self.slots = max(source.slots for source in self.sources)
        finite_lengths = [source.slots for source in self.sources if not source.is_endless]
        self.burst_slots = max(finite_lengths) if 0 < len(finite_lengths) < len(self.sources) else 0
        loads = [source.settings.load_range for source in self.sources if source.has_load]
        self.load_range = sum(low for low, _ in loads), sum(high for _, high in loads)
        self.draws_load = any(source.draws_load for source in self.sources)
        period_ms = max(source.period_ms for source in self.sources)
        self.period_slots = max(1, round(period_ms / by_class[0].slot_ms))
        self.has_function = any(callable(settings.traffic) for settings in by_class)

    def _align_traces(self) -> datetime | None:
        """Put the traces that have dates on the orbits' clock, and return the time of slot 0."""
        settings = self.sources[0].settings
        start_time, speedup = (getattr(settings, name) for name in ("start_time", "orbit_speedup"))
        traces = [
            each for each in self.sources if isinstance(each, TraceReplay) and each.start_time
        ]
        if traces and speedup != 1:
            raise UsageError(
                f"orbit_speedup={speedup:g} must be 1 with a trace that has dates, since they are "
                "real times beside orbits."
            )
        for trace in traces:
            start_time = start_time or min(filter(None, (each.start_time for each in traces)))
            trace.move_origin(start_time)
        return start_time

    @functools.cached_property
    def gap_load(self) -> float:
        """An upper bound on the mean new UEs per slot that endless traffic brings in a gap."""
        return sum(
            source.get_peak_load()
            for source in self.sources
            if source.is_endless and not (isinstance(source, Handover) or source.saturates)
        )

    @property
    def device_ids(self) -> dict[int, str]:
        """The identifiers that traces give to devices, by index among those of all classes."""
        device_ids: dict[int, str] = {}
        offset = 0
        for source in self.sources:
            device_ids |= {offset + index: name for index, name in source.device_ids.items()}
            offset += source.settings.device_count
        return device_ids

    def get_peak_load(self) -> float:
        """Return an upper bound on the mean number of new UEs in a slot."""
        return sum(source.get_peak_load() for source in self.sources)

    def count_arrivals(self) -> int:
        """Return the total number of arrivals, or `NEVER` if it is not fixed."""
        return min(sum(source.count_arrivals() for source in self.sources), NEVER)
