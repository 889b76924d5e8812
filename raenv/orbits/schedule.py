"""Which satellite serves a cell at each time, and the gaps in its coverage."""

from typing import NamedTuple

import numpy as np

from raenv.orbits.elements import Orbits
from raenv.orbits.geometry import Site
from raenv.orbits.passes import compute_passes, find_next_pass_s
from raenv.orbits.search import Passes

GAP = -1
# A satellite that has the index `choice` from `start_s` until it sets.
ASSIGNMENT_DTYPE = np.dtype(
    [("choice", int), ("satellite", int), ("start_s", float), ("set_s", float)]
)


class Schedule(NamedTuple):
    """Arrays with an entry for each of the consecutive periods of service and gaps.

    Attributes:
        satellite: the serving satellite, or `GAP`.
        start_s: when it takes over, or the gap begins. The first entry starts with the interval.
        end_s: the start of the next entry. The last entry ends with the interval.
        set_s: when the satellite sets or the gap ends, even after the interval.
    """

    satellite: np.ndarray
    start_s: np.ndarray
    end_s: np.ndarray
    set_s: np.ndarray

    @property
    def duration_s(self) -> float:
        return float(self.end_s[-1] - self.start_s[0])

    @property
    def gaps_s(self) -> np.ndarray:
        """The length of each gap, within the interval."""
        return (self.end_s - self.start_s)[self.satellite == GAP]

    @property
    def coverage(self) -> float:
        """The fraction of the interval with a satellite in view."""
        return 1 - float(self.gaps_s.sum()) / self.duration_s

    @property
    def mean_wait_s(self) -> float:
        """The mean time from a uniform instant of the interval until a satellite is in view."""
        midpoint_waits_s = (self.set_s - (self.start_s + self.end_s) / 2)[self.satellite == GAP]
        return float(self.gaps_s @ midpoint_waits_s) / self.duration_s


def compute_schedule(passes: Passes, start_s: float, end_s: float) -> Schedule:
    """Return the schedule from `start_s` to a later `end_s`, for `passes` sorted by rise.

    A satellite serves until it sets, and then the visible one with the longest time left takes
    over. The choice at `start_s` follows the same rule, so to continue a schedule, start the next
    one at its last `set_s`. If `passes` has no rise after a gap, that gap ends at `end_s`.
    """
    latest_sets_s = np.maximum.accumulate(passes.set_s)
    entries = []
    time_s = start_s
    while time_s < end_s:
        risen_count = np.searchsorted(passes.rise_s, time_s, side="right")
        if risen_count and (set_s := latest_sets_s[risen_count - 1]) > time_s:
            satellite = passes.satellite[np.searchsorted(latest_sets_s, set_s)]
        else:
            has_next = risen_count < len(passes.rise_s)
            satellite, set_s = GAP, passes.rise_s[risen_count] if has_next else end_s
        entries.append((satellite, float(time_s), float(min(set_s, end_s)), float(set_s)))
        time_s = set_s
    return Schedule(*map(np.array, zip(*entries, strict=True)))


def extend_assignments(
    earlier: np.ndarray, passes: Passes, choice_count: int, start_s: float, end_s: float
) -> np.ndarray:
    """Return the `earlier` assignments, and those that start from `start_s` to before `end_s`.

    A satellite keeps its index until it sets. The lowest free index goes to the unassigned
    satellite in view with the longest time left. `passes` are sorted by rise.
    """
    ongoing = earlier[earlier["set_s"] > start_s]
    is_assigned = np.isin(passes.satellite, ongoing["satellite"]) & (passes.rise_s <= start_s)
    sets_s = np.full(choice_count, start_s, float)
    sets_s[ongoing["choice"]] = ongoing["set_s"]
    entries, time_s = [], start_s
    while time_s < end_s:
        risen_count = np.searchsorted(passes.rise_s, time_s, side="right")
        rows = np.flatnonzero((~is_assigned & (passes.set_s > time_s))[:risen_count])
        rows = rows[np.argsort(-passes.set_s[rows], kind="stable")]
        for choice, row in zip(np.flatnonzero(sets_s <= time_s), rows, strict=False):
            is_assigned[row], sets_s[choice] = True, passes.set_s[row]
            entries.append((choice, passes.satellite[row], time_s, sets_s[choice]))
        is_held = sets_s > time_s
        time_s = sets_s[is_held].min(initial=end_s)
        if not is_held.all():
            time_s = passes.rise_s[risen_count:].min(initial=time_s)
    return np.append(earlier, np.array(entries, ASSIGNMENT_DTYPE))


def find_schedule(
    orbits: Orbits, site: Site, mask_deg: float, start_s: float, end_s: float
) -> Schedule:
    """Return the schedule of a site, with the true end of a final gap as its `set_s`."""
    covered_s = find_next_pass_s(orbits, site, mask_deg, end_s)
    passes = compute_passes(orbits, site, mask_deg, start_s, covered_s)
    return compute_schedule(passes, start_s, end_s)
