"""The serving satellites of a cell under `orbits`, in the slots of an episode."""

import functools
import math
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from raenv.core.orbit_settings import OrbitSettings
from raenv.orbits.elements import MAX_AGE_DAYS
from raenv.orbits.geometry import compute_ecef_states
from raenv.orbits.passes import BLOCK_S, compute_passes
from raenv.orbits.schedule import GAP, compute_schedule
from raenv.traffic import CoverageWindow
from raenv.utils.errors import UsageError
from raenv.utils.times import DAY_S

# The passes that the schedule has before the earliest start, for the warm-up.
_EARLIER_PASSES = 4
# The default measurement, if each episode draws its start, in mean times between windows.
_DEFAULT_CYCLES = 8


class _Services(NamedTuple):
    """Each period in which one satellite serves the cell, in seconds after the epoch."""

    satellite: np.ndarray
    start_s: np.ndarray
    set_s: np.ndarray
    horizon_s: float  # every service that starts before this is listed


class Timeline:
    """One schedule for all episodes of a task, which is extended on demand.

    An episode's `seed` selects only the time of its slot 0.

    Args:
        start_time: that time for all episodes, or None to draw it from the day after the epoch.
    """

    def __init__(self, settings: OrbitSettings, start_time: datetime | None) -> None:
        assert settings.orbits is not None
        self.orbits, self.site, self.mask_deg = (
            settings.orbits,
            settings.site,
            settings.elevation_deg,
        )
        self.slot_s = settings.slot_ms * settings.orbit_speedup / 1000  # on the orbits' clock
        self.draws_start = start_time is None
        self._first_start_s = 0.0 if start_time is None else self.orbits.to_seconds(start_time)
        self.origin_s = self._find_origin_s()
        self._services = _Services(np.zeros(0, int), np.zeros(0), np.zeros(0), self.origin_s)

    def _find_origin_s(self) -> float:
        """Return the latest start of a block that is several passes before every episode."""
        end_s = self._first_start_s
        origin_s = (math.floor(end_s / BLOCK_S) - 1) * BLOCK_S
        while end_s - origin_s < MAX_AGE_DAYS * DAY_S:
            passes = compute_passes(self.orbits, self.site, self.mask_deg, origin_s, end_s)
            if len(passes.satellite) >= _EARLIER_PASSES or np.isinf(passes.set_s).any():
                break
            origin_s -= BLOCK_S
        return origin_s

    def _extend_services(self, services: _Services) -> _Services:
        """Return `services` up to the end of the next block, and store them."""
        start_s = services.horizon_s
        end_s = (math.floor(start_s / BLOCK_S) + 1) * BLOCK_S
        self._validate_horizon(start_s, services.set_s.max(initial=self._first_start_s))
        passes = compute_passes(self.orbits, self.site, self.mask_deg, start_s, end_s - 1e-3)
        schedule = compute_schedule(passes, start_s, end_s)
        if np.isinf(schedule.set_s[-1]):
            raise UsageError(
                f"{self.orbits.names[schedule.satellite[-1]]} of {self.orbits.source} stays above "
                f"elevation_deg={self.mask_deg:g} for over a day; expected satellites that set."
            )
        is_service = schedule.satellite != GAP
        columns = schedule.satellite, schedule.start_s, schedule.set_s
        satellite, starts_s, sets_s = (
            np.append(old, new[is_service]) for old, new in zip(services[:3], columns, strict=True)
        )
        # Threads may race here, but they compute the same values.
        self._services = services = _Services(
            satellite, starts_s, sets_s, sets_s.max(initial=end_s)
        )
        return services

    def _validate_horizon(self, time_s: float, last_set_s: float) -> None:
        if time_s - last_set_s > MAX_AGE_DAYS * DAY_S:
            raise UsageError(
                f"No satellite of {self.orbits.source} covers a slot at {self.site} for "
                f"{MAX_AGE_DAYS} days. Move the site, or lower elevation_deg={self.mask_deg:g}."
            )
        if not self.orbits.walker and time_s > (MAX_AGE_DAYS + 2) * DAY_S:
            raise UsageError(
                f"An episode has run past {MAX_AGE_DAYS} days after the epoch of "
                f"{self.orbits.source}, where its elements expire. Shorten it, or lower "
                "orbit_speedup."
            )

    def get_start_s(self, seed: int) -> float:
        """Return the time of slot 0 of the episode with `seed`, in seconds after the epoch."""
        return _draw_start_s(seed) if self.draws_start else self._first_start_s

    def get_start_time(self, seed: int) -> datetime:
        """Return the time of slot 0 of the episode with `seed`."""
        return self.orbits.epoch + timedelta(seconds=self.get_start_s(seed))

    def get_time_s(self, slot: Any, seed: int) -> Any:
        """Return the time of a `slot`, or of an array of slots, in seconds after the epoch."""
        return self.get_start_s(seed) + slot * self.slot_s

    def find_service(self, slot: int, seed: int) -> tuple[CoverageWindow, int]:
        """Return the first window that ends after `slot`, and the index of its satellite.

        A slot is covered if it starts during a service.
        """
        origin_s, services = self.get_start_s(seed), self._services
        while True:
            starts = np.ceil((services.start_s - origin_s) / self.slot_s)
            stops = np.ceil((services.set_s - origin_s) / self.slot_s)
            (rows,) = (starts < stops).nonzero()
            if (index := stops[rows].searchsorted(slot, "right")) < len(rows):
                break
            services = self._extend_services(services)
        row = rows[index]
        gap_start = stops[rows[index - 1]] if index else starts[row]
        window = CoverageWindow(int(gap_start), int(starts[row]), int(stops[row]))
        return window, int(services.satellite[row])

    def compute_track(
        self, satellite: int, slots: range, seed: int, sample_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions (km) and velocities (km/s) of `satellite` during `slots`.

        Each has the shape (samples, 3): east, north and up from the site, at equally spaced times
        from their start to their stop.
        """
        times_s = self.get_time_s(np.linspace(slots.start, slots.stop, sample_count), seed)
        positions, velocities = compute_ecef_states(self.orbits, satellite, times_s)
        return (positions - self.site.position_km) @ self.site.axes.T, velocities @ self.site.axes.T

    @functools.cached_property
    def _first_day(self) -> tuple[int, float]:
        """The number of services that start in the first day, and their share of that day."""
        services, end_s = self._services, self._first_start_s + DAY_S
        while services.horizon_s < end_s:
            services = self._extend_services(services)
        rows = (self._first_start_s <= services.start_s) & (services.start_s < end_s)
        return int(rows.sum()), float((services.set_s - services.start_s)[rows].sum() / DAY_S)

    @property
    def cycle_slots(self) -> int:
        """The mean time from the start of one window to that of the next."""
        return math.ceil(DAY_S / max(self._first_day[0], 1) / self.slot_s)

    @property
    def is_continuous(self) -> bool:
        """Whether gaps take up less than 1% of the first day."""
        return self._first_day[1] > 0.99

    @property
    def representative_slots(self) -> int:
        """The shortest measurement whose passes and gaps represent those of a longer one."""
        needs_one_cycle = self.draws_start or self.is_continuous
        return self.cycle_slots * (1 if needs_one_cycle else self._first_day[0])

    def get_default_slots(self, max_covered_slots: int) -> int:
        """Return the default length of a measurement, with about `max_covered_slots` at most."""
        slot_count = max(_DEFAULT_CYCLES * self.cycle_slots, self.representative_slots)
        return min(slot_count, int(max_covered_slots / max(self._first_day[1], 1e-3)))


@functools.lru_cache(maxsize=4096)
def _draw_start_s(seed: int) -> float:
    return DAY_S * np.random.default_rng([seed, 5]).random()
