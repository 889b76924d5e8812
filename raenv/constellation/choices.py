"""The satellites that are a UE's choices under `orbits`, in the slots of an episode."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from raenv.core.timeline import Timeline
from raenv.orbits.passes import BLOCK_S, compute_passes
from raenv.orbits.schedule import ASSIGNMENT_DTYPE, extend_assignments
from raenv.traffic import CoverageWindow
from raenv.traffic.models.base import Arrivals, TrafficModel
from raenv.traffic.models.sparse import SparseArrivals


class Choices(NamedTuple):
    """Arrays with an entry for each satellite that is a choice from `start` to `stop` - 1."""

    choice: np.ndarray
    satellite: np.ndarray
    start: np.ndarray
    stop: np.ndarray


class ChoiceSchedule:
    """One assignment of satellites to `count` choices for all episodes, extended on demand."""

    def __init__(self, timeline: Timeline, count: int) -> None:
        self._timeline, self._count = timeline, count
        # The assignments, and the time before which all of them are listed.
        self._known = np.zeros(0, ASSIGNMENT_DTYPE), timeline.origin_s

    def _list_choices(self, last_slot: int, seed: int) -> Choices:
        """Return at least the choices that start up to `last_slot`."""
        timeline, (rows, horizon_s) = self._timeline, self._known
        origin_s = timeline.get_start_s(seed)
        while horizon_s <= origin_s + (last_slot + 1) * timeline.slot_s:
            interval_s = horizon_s, horizon_s + BLOCK_S
            passes = compute_passes(
                timeline.orbits, timeline.site, timeline.mask_deg, horizon_s, interval_s[1] - 1e-3
            )
            rows = extend_assignments(rows, passes, self._count, *interval_s)
            # Threads may race here, but they compute the same values.
            self._known = rows, horizon_s = rows, interval_s[1]
        starts, stops = (
            np.ceil((rows[name] - origin_s) / timeline.slot_s) for name in ("start_s", "set_s")
        )
        has_slots = starts < stops
        return Choices(*(x[has_slots] for x in (rows["choice"], rows["satellite"], starts, stops)))

    def find_choices(self, slots: range, seed: int) -> Choices:
        """Return the choices that exist in any of `slots`, in the episode with `seed`."""
        choices = self._list_choices(slots.stop, seed)
        overlaps = (choices.start < slots.stop) & (slots.start < choices.stop)
        return Choices(*(column[overlaps].astype(int) for column in choices))

    def find_window(self, slot: int, seed: int) -> CoverageWindow:
        """Return the first window that ends after `slot`. Within one, no choice changes."""
        # The single cell has the same covered slots, and its search rejects an endless gap.
        cell_window, _ = self._timeline.find_service(slot, seed)
        slot = max(slot, cell_window.start)
        first_stop = self.find_choices(range(slot, slot + 1), seed).stop.min()
        _, _, starts, stops = self._list_choices(first_stop, seed)
        edges = np.concatenate([starts, stops])
        start, stop = edges[edges <= slot].max(), edges[edges > slot].min()
        earlier_stops = stops[starts < start]
        gap_start = min(start, earlier_stops.max() if len(earlier_stops) else math.inf)
        return CoverageWindow(int(gap_start), int(start), int(stop))


class Background(TrafficModel):
    """The arrivals of `model` in the slots in which `choice` has a satellite."""

    def __init__(
        self, model: TrafficModel, schedule: ChoiceSchedule, choice: int, seed: int
    ) -> None:
        super().__init__(model.settings)
        self.is_endless, self.slots = model.is_endless, model.slots
        self._model, self._schedule, self._choice, self._seed = model, schedule, choice, seed

    def get_peak_load(self) -> float:
        return self._model.get_peak_load()

    def draw_counts(self, edges: np.ndarray, rng: Generator, episode: Arrivals) -> np.ndarray:
        choices = self._schedule.find_choices(range(edges[0], edges[-1]), self._seed)
        slots, is_own = edges[:-1, None], choices.choice == self._choice
        is_in_view = (is_own & (choices.start <= slots) & (slots < choices.stop)).any(axis=1)
        return self._model.draw_counts(edges, rng, episode) * is_in_view

    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        """Return no arrivals, since the engine calls this only for the `slots` of a gap."""
        return np.zeros(0, int), None
