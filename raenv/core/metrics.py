"""Metric definitions, and their computation from an environment's counters."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Sums = dict[str, float]


class Ratio(NamedTuple):
    """A ratio of two sums. Environments are pooled by adding numerators and denominators."""

    numerator: float
    denominator: float
    counts_events: bool = False
    maximum: float = math.inf

    @property
    def value(self) -> float:
        """The ratio, clipped at `maximum`, or NaN if the denominator is 0."""
        if self.maximum < math.inf and self.numerator > self.maximum * max(self.denominator, 0):
            return self.maximum
        return self.numerator / self.denominator if self.denominator else math.nan


class Percentile(NamedTuple):
    """Environments are pooled by adding up their histograms, which are (bins, [count, sum])."""

    histogram: np.ndarray
    level: float  # from 0 to 1

    @property
    def denominator(self) -> float:
        return self.histogram[:, 0].sum()

    @property
    def bin(self) -> int:
        ranks = self.histogram[:, 0].cumsum()
        return int(ranks.searchsorted(max(self.level * ranks[-1], min(ranks[-1], 1))))

    @property
    def value(self) -> float:
        count, summed = self.histogram[self.bin].tolist()
        return summed / count if count else math.nan


Statistic = Ratio | Percentile


class Metric(NamedTuple):
    """One counter over another.

    Attributes:
        label, unit: for tables and figures.
        counter: the field of `env.counters` that the slot adds to.
        per: another such field, or "slot", "resource" (in each slot), or "ue" (that has finished).
        counts_events: whether the counter counts events, so that a rare one gets an upper bound.
        headline: whether tables show it by default.
        percentile: if given, the metric is this percentile of the admitted UEs' delays instead.
        better: "higher" or "lower", for tables that show the best value in bold.
        of_ues: set it where `count_ue` keeps both counters, to get the metric for each class too.
        maximum: the value at which the pooled ratio is clipped, if sampling noise can exceed it.
    """

    label: str
    counter: str
    per: str
    counts_events: bool = False
    unit: str = ""
    headline: bool = True
    percentile: float = 0
    of_ues: bool = False
    better: str = ""
    maximum: float = math.inf

    @property
    def is_per_ue(self) -> bool:
        return self.of_ues or self.per in ("ue", "admitted", "arrived")

    @property
    def sums(self) -> tuple[str, str]:
        return self.counter, self.per

    @property
    def title(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label


@dataclass(frozen=True)
class Totals:
    """Named sums, and the histogram of admitted UEs' delays as (bins, [count, summed delay])."""

    sums: Sums
    delays: np.ndarray
    by_class: tuple[Totals, ...] = ()

    def add_totals(self, other: Totals, sign: int = 1) -> Totals:
        """Return these totals plus `sign` times `other`."""
        sums = {name: value + sign * other.sums[name] for name, value in self.sums.items()}
        pairs = zip(self.by_class, other.by_class, strict=True)
        by_class = tuple(left.add_totals(right, sign) for left, right in pairs)
        return Totals(sums, self.delays + sign * other.delays, by_class)

    def statistics(self, metrics: Mapping[str, Metric], resources: int) -> dict[str, Statistic]:
        """Return the statistic of each of `metrics`, given the system's count of `resources`."""
        sums = self.sums | {
            name: derive(self.sums, resources) for name, derive in DERIVED_SUMS.items()
        }
        return {
            name: Percentile(self.delays, metric.percentile / 100)
            if metric.percentile
            else Ratio(sums[metric.counter], sums[metric.per], metric.counts_events, metric.maximum)
            for name, metric in metrics.items()
        }


# Traffic that ends sets the span, so that no policy gains by ending sooner or later.
DERIVED_SUMS = {
    "slot": lambda sums, resources: sums["traffic_slots"],
    "resource": lambda sums, resources: sums["traffic_slots"] * resources,
    "ue": lambda sums, resources: sums["admitted"] + sums["gave_up"],
    "without_terminal": lambda sums, resources: sums["blocked"] + sums["lacked_terminal"],
    "time_in_flight": lambda sums, resources: sums["occupancy"] - sums["overhang"],
}


def make_delay_percentile(level: float) -> dict[str, Metric]:
    """Return {name: metric} for the percentile `level` of admitted UEs' delays."""
    has_ordinal_suffix = level % 1 == 0 and level // 10 != 1
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(int(level % 10) * has_ordinal_suffix, "th")
    label = f"Delay, {level:g}{suffix} percentile"
    metric = Metric(label, "delay", "admitted", unit="ms", percentile=level, headline=False)
    return {f"delay_p{level:g}_ms": metric._replace(better="lower")}


_higher, _lower = (functools.partial(Metric, better=direction) for direction in ("higher", "lower"))

SHARED_METRICS = {
    "successes_per_slot": _higher(
        "Admitted UEs per slot", "successes", "slot", True, headline=False
    ),
    "throughput": _higher("Throughput", "successes", "resource", True),
    "failure_rate": _lower("Failure rate", "gave_up", "ue", True),
    "blocked_rate": _lower("Blocked rate", "without_terminal", "arrived", True),
    "attempts": _lower("Attempts per UE", "attempts", "ue"),
    "energy": _lower("Energy per UE", "energy", "ue", headline=False),
    "delay_ms": _lower("Delay", "delay", "ue", unit="ms"),
    "success_delay_ms": _lower(
        "Delay when admitted", "success_delay", "admitted", unit="ms", headline=False
    ),
    "success_attempts": _lower(
        "Attempts when admitted", "success_attempts", "admitted", headline=False
    ),
    **make_delay_percentile(95),
    "collision_rate": _lower("Collision rate", "collisions", "resource", True, headline=False),
    "backlog": _lower("Backlog", "time_in_flight", "slot", unit="UEs", headline=False),
    "reward": _higher("Reward per slot", "reward", "resource"),
}


def is_steady(sums: Sums) -> bool:
    """Return whether the backlog is stationary, from an episode's counters `sums`.

    Its least-squares line may drift, over the measured slots, by at most a fifth of its mean plus
    six standard deviations of a Poisson count with that mean. A coverage gap makes any backlog
    rise, so with gaps the covered time must instead be five times a UE's mean time awake.
    """
    if "covered_ms" in (sums.dtype.names if isinstance(sums, np.void) else sums):
        finished_count = max(sums["admitted"] + sums["gave_up"], 1)
        awake_ms = (sums["delay"] - sums["coverage_wait"]) / finished_count
        return bool(5 * awake_ms < sums["covered_ms"])
    slots = sums["slots"]
    if slots < 2:
        return False
    mean = sums["occupancy"] / slots
    covariance = sums["occupancy_moment"] / slots - mean * (slots - 1) / 2
    drift = covariance / ((slots**2 - 1) / 12) * slots
    return bool(abs(drift) <= 0.2 * mean + 6 * math.sqrt(mean))


def is_collapsed(episode_sums: Sequence[Sums], resources: int) -> bool:
    """Return whether most UEs fail, most `resources` collide, and the throughput is below 1/e."""
    slots_name = "covered_slots" if "covered_slots" in episode_sums[0] else "slots"
    names = ("admitted", "gave_up", "collisions", "successes", slots_name)
    admitted, gave_up, collisions, successes, slots = (
        sum(sums[name] for sums in episode_sums) for name in names
    )
    total = slots * resources
    return gave_up > admitted and collisions > total / 2 and successes < total / math.e
