"""The constellation's id."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from raenv.catalog.registry import CONSTELLATION
from raenv.constellation import records as constellation
from raenv.constellation.choices import Background, ChoiceSchedule
from raenv.constellation.orbits import CHOICES_IN_VIEW
from raenv.constellation.settings import ConstellationSettings
from raenv.constellation.slot import SLOT
from raenv.core.actions import UeChoices
from raenv.core.coverage import SERVICE_SCALE_S
from raenv.core.definition import Bounds
from raenv.core.device_classes import DeviceClass
from raenv.core.hooks import Columns
from raenv.core.records import Records
from raenv.core.slot import Option
from raenv.leo import geometry
from raenv.leo.base import LeoSystem
from raenv.leo.options.orbits import fill_track
from raenv.leo.options.step2 import FIXED_RULE
from raenv.traffic import CoverageWindow
from raenv.traffic.sources import Arrivals

# The fields of a pool that are 0 while its choice is empty.
_SATELLITE_FIELDS = [
    *("track_start", "track_stop", "time_left", "elevation_deg"),
    *("broadcast_load", "recent_load", "slow_load", "long_load", "estimated_ues"),
]


class MaskedChoices(UeChoices):
    """A wait, or one of the satellites whose `time_left_columns` of the observation are not 0."""

    has_masks = True

    def __init__(self, time_left_columns: range) -> None:
        super().__init__(1 + len(time_left_columns))
        self._columns = slice(time_left_columns.start, time_left_columns.stop)

    def compute_masks(self, observations: np.ndarray) -> np.ndarray:
        masks = super().compute_masks(observations)
        masks[..., 1:] = observations[..., self._columns] > 0
        return masks


class ConstellationKnowledge(Columns):
    """The quantities that a UE derives from its observation, of shape (rows, satellites)."""

    def __init__(self, task: LeoConstellation, observations: np.ndarray) -> None:
        super().__init__(task.base_names, observations)
        self._settings = task.settings

    def _get_satellite_columns(self, name: str) -> np.ndarray:
        first = self.names.index(f"{name}_0")
        return self._values[:, first : first + self._settings.satellites]

    @property
    def elevations_deg(self) -> np.ndarray:
        return 90 * self._get_satellite_columns("elevation")

    @property
    def loads(self) -> np.ndarray:
        """The broadcast estimates of the UEs on each preamble."""
        return self._get_satellite_columns("load")

    @property
    def times_left_s(self) -> np.ndarray:
        """The time until each satellite sets, on the orbits' clock. It needs `orbits`."""
        scaled = self._get_satellite_columns("time_left")
        return SERVICE_SCALE_S * scaled / (1 - scaled)

    @property
    def is_in_view(self) -> np.ndarray:
        """Whether each choice has a satellite."""
        if self._settings.has_orbits:
            return self._get_satellite_columns("time_left") > 0
        return np.ones_like(self.loads, bool)

    @property
    def rtts_ms(self) -> np.ndarray:
        """With `orbits`, these are estimates that assume one altitude for all satellites."""
        if self._settings.rtt_ms is not None:
            return np.full_like(self.loads, self._settings.rtt_ms)
        distances_km = geometry.compute_slant_range_km(
            self._settings.low_altitude_km, self.elevations_deg
        )
        return geometry.compute_round_trip_ms(distances_km)


class LeoConstellation(LeoSystem[ConstellationSettings]):
    """Before each attempt, a UE picks one of several satellites, or waits for a slot.

    Observation: each satellite's elevation, and the load that it last broadcast; with `orbits`, its
        time left; the UE's own attempts, age and last outcome; with `ue_classes`, its own class.
    Action: 0 to wait, or k for satellite k - 1. With `orbits` a choice can be empty, as
        `action_masks()` shows, and to pick it is to wait.
    Reward: that of the LEO system, summed over the UEs of all satellites, whether they choose or
        not. Each turn gets what its UE is expected to add, and a slot's last turn gets the rest.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = CONSTELLATION
    settings_class = ConstellationSettings
    slot = SLOT
    records = Records(
        config=constellation.Config,
        ue=constellation.Ue,
        attempt=constellation.Attempt,
        pool=constellation.Pool,
        seen=constellation.UeObservation,
    )
    ues_decide_first = True
    resolves_waits = True
    policy_axes = ("load_0", "elevation_0", 1)
    paper_agent = "random"
    rivals: tuple[str, ...] = ("highest-elevation", "least-loaded", "random", "softmax-tuned")
    cost_us = (0.006, 0.1, 0.0004)
    renderer_path = "raenv.reports.frames.constellation:ConstellationRenderer"

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if self.settings.has_orbits:
            self.renderer_path = "raenv.reports.frames.constellation:ChoicesRenderer"
            self.rivals = (*self.rivals, "longest-in-view", "softmax-wait")
            backgrounds = self.traffic.sources[len(self.class_names) :]  # none arrives in a gap
            self.traffic.gap_load -= sum(x.get_peak_load() for x in backgrounds if x.is_endless)

    @functools.cached_property
    def choice_schedule(self) -> ChoiceSchedule:
        """The satellite of each choice through time. It needs `orbits`."""
        assert self.timeline
        return ChoiceSchedule(self.timeline, self.settings.satellites)

    @property
    def resources(self) -> int:
        return self.settings.satellites * self.settings.preambles

    def options(self) -> list[Option]:
        return [FIXED_RULE, *super().options(), *[CHOICES_IN_VIEW] * self.settings.has_orbits]

    @property
    def period_slots(self) -> int:
        return max(super().period_slots, self.pass_slots if self.settings.satellite_pass else 1)

    @functools.cached_property
    def classes(self) -> list[DeviceClass]:  # type: ignore[override]
        settings = self.settings
        choosing = [
            ue_class._replace(name=ue_class.name or "choosing") for ue_class in settings.classes
        ]
        if not np.any(settings.background):
            return choosing
        traffic = {"traffic": "poisson", "arrivals": np.max(settings.background)}
        if settings.background_varies:
            traffic = {
                "traffic": "wave",
                "arrivals": settings.background,
                "wave_ms": settings.background_ms,
            }
        return choosing + [DeviceClass("", settings.with_values(traffic))] * settings.satellites

    def arrivals(self, seed: int) -> list[Arrivals]:
        """Return each class's arrivals, with the backgrounds' phases evenly staggered."""
        arrivals = super().arrivals(seed)
        backgrounds = arrivals[len(self.class_names) :]
        for index, background in enumerate(backgrounds):
            background.level = backgrounds[0].level + index / len(backgrounds)
            if self.timeline:
                background.model = Background(background.model, self.choice_schedule, index, seed)
        return arrivals

    def slots_in_flight(self, load: float) -> float:
        """Count the backgrounds at their mean load, with a margin, since they peak in turn."""
        peak_excess = np.ptp(self.settings.background) / 2 / self.settings.preambles
        return super().slots_in_flight(load - peak_excess) * 1.5

    def declare_actions(self) -> UeChoices:
        if self.settings.has_orbits:
            first = self.base_names.index("time_left_0")
            return MaskedChoices(range(first, first + self.settings.satellites))
        return UeChoices(1 + self.settings.satellites)

    def observation_bounds(self) -> Bounds:
        satellites = range(self.settings.satellites)
        return {
            **{f"elevation_{index}": (0, 1) for index in satellites},
            **{f"load_{index}": (0, self.settings.max_multiplicity) for index in satellites},
            **{f"time_left_{index}": (0, 1) for index in satellites if self.settings.has_orbits},
            **dict.fromkeys(
                ("attempts", "age", "last_waited", "last_deferred", "last_collided"), (0, 1)
            ),
        }

    def known(self, observations: np.ndarray) -> ConstellationKnowledge:
        return ConstellationKnowledge(self, observations)

    def get_default_probabilities(self, pool: int = 0) -> np.ndarray:
        return self.compute_p_star(self.settings.probability == "p-star-exact", pool)

    def config_values(self) -> dict[str, Any]:
        settings = self.settings
        return super().config_values() | {
            "passes_repeat": True,
            "broadcast_slots": max(1, math.ceil(settings.broadcast_ms / settings.slot_ms - 1e-9)),
        }

    def arrays(self, size: int) -> Any:
        arrays = super().arrays(size)
        if self.timeline is None:
            return arrays
        return arrays._replace(tracks=arrays.tracks[:, None].repeat(self.settings.satellites, 1))

    @property
    def has_gaps(self) -> bool:
        return (
            self.settings.has_orbits or type(self).find_window is not LeoConstellation.find_window
        )

    def find_window(self, slot: int, seed: int) -> CoverageWindow:
        if self.timeline is None:
            return super().find_window(slot, seed)
        return self.choice_schedule.find_window(slot, seed)

    def load_tracks(self, batch: Any, index: int, window: CoverageWindow, seed: int) -> None:
        """Clear the empty choices, and write the track of each satellite that is new."""
        assert self.timeline
        choices = self.choice_schedule.find_choices(range(window.start, window.stop), seed)
        pools = batch.pools[index].reshape(self.settings.satellites, -1)
        is_cleared = np.ones(len(pools), bool)
        is_cleared[choices.choice] = window.gap_start < window.start
        for name in _SATELLITE_FIELDS:
            pools[name][is_cleared] = 0
        for choice, satellite, start, stop in zip(*choices, strict=True):
            if pools[["track_start", "track_stop"]][choice, 0].tolist() != (start, stop):
                pools["track_start"][choice], pools["track_stop"][choice] = start, stop
                track = batch.arrays.tracks[index, choice]
                fill_track(track, self.timeline, satellite, range(start, stop), seed)

    def start_episode(self, batch: Any, index: int) -> None:
        """Stagger the passes evenly, from a random start time."""
        super().start_episode(batch, index)
        steps, satellites = len(self.pass_geometry), self.settings.satellites
        first = int(batch.states["channel_stream"]["counter"][index]) % steps
        starts = first + np.arange(satellites) * steps // satellites
        batch.pools["pass_start"][index] = starts.repeat(len(self.settings.pools))
