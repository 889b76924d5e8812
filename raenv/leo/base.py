"""The base class of the LEO ids: the pass, the receiver, the reward and the slot's arrays."""

import functools
import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from raenv.core.definition import estimate_attempts
from raenv.core.metrics import Metric
from raenv.core.records import NEVER, Records, build_dtype
from raenv.core.slot import Option
from raenv.core.system import System
from raenv.leo import geometry, link
from raenv.leo import records as leo
from raenv.leo import slot as procedure
from raenv.leo.callbacks import CALLBACKS
from raenv.leo.coverage import Coverage
from raenv.leo.detection import Detection
from raenv.leo.options.beams import PARKED_BEAMS
from raenv.leo.options.orbits import TRACK_POINTS, fill_track
from raenv.leo.options.selection import build_option_config, select_options
from raenv.leo.p_star import compute_p_star_table, estimate_mean_decoded
from raenv.leo.setting_groups import MAX_POWER_LEVELS
from raenv.leo.settings import LeoSettings
from raenv.station.controls import build_passive_config
from raenv.traffic import CoverageWindow

_CAPACITY = 0.56  # new UEs per preamble and slot, beyond which P* collapses


class LeoSystem[SettingsT: LeoSettings](System[SettingsT]):
    slot = procedure.SLOT
    step_modules = (procedure, link)
    records = Records(
        leo.Config,
        leo.State,
        leo.Counters,
        attempt=leo.Attempt,
        resource=leo.Preamble,
        ue_class=leo.UeClass,
        pool=leo.Pool,
        outcome=leo.Outcome,
        seen=leo.Observation,
    )
    parts = CALLBACKS
    own_metrics: ClassVar = {
        "pusch_utilization": Metric(
            "PUSCH utilization", "decoded_grants", "grants", True, headline=False, better="higher"
        ),
        "two_step_rate": Metric("Admitted in two steps", "admitted_in_two_steps", "admitted", True),
    }
    paper_agent = "p-star"
    rivals: tuple[str, ...] = ("conventional", "p-star", "p-tuned")
    reward_parts = ("admitted", "gave_up", "waited_ms", "grants")
    cost_us = (0.006, 0.025, 0.0004)
    renderer_path = "raenv.reports.frames.leo:LeoRenderer"

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if self.settings.beams > 1:
            self.renderer_path = "raenv.reports.frames.beams:BeamsRenderer"
            self.cost_us = (0.006, 0.15, 0.012)

    @property
    def resources(self) -> int:
        return self.settings.receivers * self.settings.preambles

    def pool_sizes(self) -> list[int]:
        """Return the pool sizes of each satellite or lit beam, concatenated."""
        receiver_count = self.resources // self.settings.preambles
        return [pool.size for pool in self.settings.pools] * receiver_count

    def pool_starts(self) -> list[int]:
        sizes, preambles = [pool.size for pool in self.settings.pools], self.settings.preambles
        starts = np.arange(0, self.resources, preambles)[:, None] + np.cumsum(sizes) - sizes
        return starts.ravel().tolist()

    def options(self) -> list[Option]:
        options = select_options(
            self.settings, self.detection, self.has_grant_limit, self.get_station_options()
        )
        return [*options, PARKED_BEAMS] if self.parking_groups else options

    @property
    def parking_groups(self) -> int:
        """One for each beam that can be dark. A gap must reach every UE, so it allows none."""
        settings = self.settings
        return (
            1 + settings.beams if settings.receivers < settings.beams and not self.has_gaps else 0
        )

    def get_station_options(self) -> list[Option]:
        """Return the options that only an acting satellite has."""
        return []

    @functools.cached_property
    def all_metrics(self) -> dict[str, Metric]:
        metrics = dict(super().all_metrics)
        if not self.settings.two_step_preambles:
            metrics.pop("two_step_rate", None)
        return metrics

    @property
    def period_slots(self) -> int:
        settings = self.settings
        hot_spot_slots = (
            math.ceil(settings.hot_spot_ms / settings.slot_ms) if settings.has_hot_spot else 1
        )
        return max(super().period_slots, hot_spot_slots)

    @property
    def has_grant_limit(self) -> bool:
        return self.settings.max_grants is not None

    @property
    def pass_slots(self) -> int:
        """The duration of a pass in slots, or `NEVER` without `satellite_pass`."""
        settings = self.settings
        if not settings.satellite_pass:
            return NEVER
        orbit_ms = geometry.compute_pass_duration_ms(settings.altitude_km, settings.elevation_deg)
        return math.ceil((settings.pass_ms or orbit_ms) / settings.slot_ms)

    def get_traffic_end_slot(self) -> int:
        return self.pass_slots if self.settings.ends_with_pass else super().get_traffic_end_slot()

    @property
    def delay_resolution_ms(self) -> float:
        # With one RTT, and no subframes or repeats, delays differ by multiples of a slot.
        settings = self.settings
        has_offsets = settings.rar_subframes > 1 or settings.harq_failure_probability
        has_offsets = has_offsets or settings.two_step_preambles
        rtt_varies = settings.has_pass or settings.footprint_km
        return min(settings.slot_ms, 0.1 if rtt_varies else 0.5 if has_offsets else math.inf)

    @functools.cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.settings)

    @property
    def pass_geometry(self) -> np.ndarray:
        """Elevation, RTT and SNR through the episode."""
        return self.coverage.steps

    @functools.cached_property
    def detection(self) -> Detection:
        return Detection(self.settings)

    def for_fitting(self) -> System:
        """Return the task with `phy="table"`, since the waveform is too slow for a search."""
        if not self.is_slow:
            return self
        with warnings.catch_warnings(action="ignore"):
            task: Any = self.with_settings(phy="table")
            _ = task.detection
        return task

    def compute_p_star(self, exact: bool = False, pool: int = 0) -> np.ndarray:
        """Compute P* for the detector in use, as (estimated users, classes 1..K).

        Args:
            exact: maximise the expected number decoded, under the Step 3 receiver in use.
            pool: the index of the pool.
        """
        preambles, settings = self.settings.pools[pool].size, self.settings
        users = np.arange(preambles * settings.max_multiplicity + 1)
        confusion = self.detection.get_confusion_matrices(users * settings.preambles / preambles)
        if not exact:
            return compute_p_star_table(confusion, preambles, False)
        receiver = getattr(self.user_parts.get("step3_receiver"), "function", None)
        return compute_p_star_table(
            confusion, preambles, True, estimate_mean_decoded(settings, receiver)
        )

    def get_default_probabilities(self, pool: int = 0) -> np.ndarray:
        """Return the Step 3 probabilities of `pool`, as (estimated users or 1, classes 1..K).

        They apply unless an action sets them.
        """
        return np.ones((1, self.settings.max_multiplicity))

    @property
    def is_slow(self) -> bool:
        return self.detection.runs_waveform

    @property
    def _step3_outcome_ms(self) -> float:
        settings = self.settings
        return (
            settings.step2_ms + settings.processing_ms + settings.step3_ms + settings.detection_ms
        )

    def reward_weights(self) -> dict[str, float]:
        settings = self.settings
        return {
            "admitted": 1,
            "gave_up": -settings.failure_penalty,
            "blocked": -settings.failure_penalty,
            "waited_ms": -1 / settings.delay_scale_ms,
            "grants": -settings.grant_cost,
        }

    def config_values(self) -> dict[str, Any]:
        settings = self.settings
        rar_ms = settings.step1_ms + settings.detection_ms + settings.step2_ms
        step3_sent_ms = rar_ms + settings.processing_ms + settings.step3_ms
        max_grants = settings.max_grants or settings.preambles
        return {
            "feedback_ms": (
                settings.step1_ms + settings.rar_window_ms,
                rar_ms,
                step3_sent_ms + settings.step4_ms,
                step3_sent_ms + settings.contention_timer_ms,
            ),
            "step3_outcome_ms": self._step3_outcome_ms,
            "pool_count": len(settings.pools),
            "max_grants": max_grants,
            "grants_per_subframe": -(-max_grants // settings.rar_subframes),
            "preambles_differ": len(settings.pools) > 1 or settings.preamble_fn is not None,
            "detects_only_singles": settings.detector == "singles",
            "mean_power": self.detection.mean_power,
            "lowest_snr_db": self.detection.lowest_snr_db,
            "cancels": settings.step3_receiver == "sic",
            "sinr_threshold": 10 ** (settings.sinr_threshold_db / 10),
            "step3_fades": settings.step3_fading == "rayleigh",
            "level_count": len(self.power_levels_db),
            "level_powers": np.resize(
                10 ** (np.array(self.power_levels_db) / 10), MAX_POWER_LEVELS
            ),
            "geometry_steps_per_slot": (len(self.pass_geometry) - 1) / self.pass_slots,
            "passes_repeat": False,
            **build_passive_config("probability", "backoff", "grants", "two_step", "beams"),
            **build_option_config(settings, self.coverage, self.detection),
        }

    @property
    def power_levels_db(self) -> tuple[float, ...]:
        """The Step 3 power levels. The `"collision"` receiver ignores those of a scenario."""
        return (
            (0,) if self.settings.step3_receiver == "collision" else self.settings.power_levels_db
        )

    def arrays(self, size: int) -> Any:
        settings, pool_count = self.settings, len(self.pool_sizes())
        max_feedback_ms = self.coverage.rtt_range_ms[1] + self._step3_outcome_ms
        tables = [self.get_default_probabilities(pool) for pool in range(len(settings.pools))]
        rows = np.arange(max(map(len, tables)))
        roots = [
            settings.get_root(n) for n in range(3 * settings.root_count * settings.has_ue_positions)
        ]
        arrays: Any = (
            self.pass_geometry,
            self.detection.detection_cdf,
            np.array([table.take(rows, axis=0, mode="clip") for table in tables]),
            np.zeros((size, pool_count, settings.max_multiplicity + 1), build_dtype(leo.Rar)),
            np.zeros(
                (size, pool_count, int(max_feedback_ms / settings.slot_ms) + 3),
                build_dtype(leo.GrantOutcomes),
            ),
            self.detection.peak_detection_curves,
            np.array([pow(root, -1, settings.zc_length) for root in roots], np.int64),
            np.zeros((size, settings.beams if settings.beams > 1 else 0), build_dtype(leo.Beam)),
            np.zeros((size, TRACK_POINTS * settings.has_orbits), build_dtype(leo.TrackPoint)),
        )
        return leo.Arrays(*arrays)

    def start_episode(self, batch: Any, index: int) -> None:
        pools = batch.pools[index]
        pools["initial_size"] = pools["size"]
        for name in ("elevation_deg", "rtt_ms", "snr_db"):
            pools[name] = self.pass_geometry[name][0]
        batch.arrays.rars[index] = batch.arrays.feedback[index] = 0
        batch.arrays.rars["grants"][index, :, 1:] = getattr(self.settings, "grants", 1)
        batch.arrays.rars["probability"][index, :, 1:] = 1  # until the first action
        state = batch.states[index]
        if self.settings.two_step_preambles:
            state["two_step_probability"] = self.settings.two_step_probability
        if self.settings.beams > 1:
            batch.arrays.beams[index] = self.coverage.beams
            state["hot_spot_phase"] = int(state["channel_stream"]["counter"]) / 2**64

    def start_window(self, batch: Any, index: int, window: CoverageWindow, seed: int) -> None:
        if self.timeline:
            self.load_tracks(batch, index, window, seed)
        if window.gap_start < window.start:  # only a handover passes the measurements on
            batch.arrays.feedback[index] = 0
            batch.pools[["recent_load", "slow_load", "long_load"]][index] = 0

    def load_tracks(self, batch: Any, index: int, window: CoverageWindow, seed: int) -> None:
        """Write the track of the satellite that serves `window` to environment `index`."""
        assert self.timeline
        _, satellite = self.timeline.find_service(window.start, seed)
        slots = range(window.start, window.stop)
        fill_track(batch.arrays.tracks[index], self.timeline, satellite, slots, seed)

    def in_python(self, batch: Any, index: int) -> None:
        self.detection.classify_slot(batch, index)

    def record_columns(self, ues: np.ndarray) -> dict[str, np.ndarray]:
        names = ["distance_m", "x_km", "y_km"] * self.settings.has_ue_positions
        columns = super().record_columns(ues) | {name: ues[name] for name in names}
        return columns | ({"beam": ues["beam"].astype(int)} if self.settings.beams > 1 else {})

    def slots_in_flight(self, load: float) -> float:
        settings, rtt_ms = self.settings, self.coverage.beam_rtts_ms.max()
        _, deferred_ms, admitted_ms, collided_ms = self.config_values()["feedback_ms"]
        # About a third of the failures are collisions, and the rest are deferrals.
        failure_ms = (4 * rtt_ms + 2 * deferred_ms + collided_ms) / 3
        retry_ms = failure_ms + (settings.backoff_ms + settings.slot_ms) / 2
        retries = estimate_attempts(load, _CAPACITY, settings.max_attempts) - 1
        # Below the capacity, that estimate is too high.
        retries *= min(1, max(0.4, load / _CAPACITY) ** 2)
        dark_slots = (1 + retries) * (settings.beams / settings.receivers - 1)
        return 1 + dark_slots + (2 * rtt_ms + admitted_ms + retries * retry_ms) / settings.slot_ms
