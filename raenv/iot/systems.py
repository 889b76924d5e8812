"""The two IoT ids: the satellite decides, or each UE does."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from raenv.catalog.registry import IOT, IOT_UE
from raenv.core.actions import UeChoices
from raenv.core.coverage import SERVICE_SCALE_S, WINDOW_BOUNDS
from raenv.core.definition import Bounds, estimate_attempts
from raenv.core.device_classes import get_pool_suffixes
from raenv.core.hooks import Columns
from raenv.core.metrics import Metric
from raenv.core.receivers import RECEIVER
from raenv.core.records import Records, build_dtype
from raenv.core.slot import Option
from raenv.core.system import System
from raenv.core.timeline import Timeline
from raenv.iot import link, passes, propagation, tracks
from raenv.iot import records as iot
from raenv.iot import slot as procedure
from raenv.iot.controls import build_satellite_controls
from raenv.iot.observations import MAX_LOAD, TIME_SCALE_MS
from raenv.iot.settings import IotSatelliteSettings, IotSettings
from raenv.leo import geometry
from raenv.leo.coverage import compute_altitude_range_km
from raenv.leo.setting_groups import MAX_POWER_LEVELS
from raenv.station.controls import Control, Controls, build_passive_config
from raenv.station.observations import expand_bounds_by_pool, map_pool_entries
from raenv.station.slot import make_partition_option
from raenv.traffic import CoverageWindow

_POOL_BOUNDS: Bounds = {
    **dict.fromkeys(("idle", "decoded", "collided"), (0, 1)),
    **dict.fromkeys(("window_load", "recent_load", "long_load"), (0, MAX_LOAD)),
}


class IotSystem[SettingsT: IotSettings](System[SettingsT]):
    slot = procedure.SLOT
    step_modules = (procedure, link)
    records = Records(
        iot.Config,
        counters=iot.Counters,
        ue=iot.Ue,
        attempt=iot.Attempt,
        resource=iot.Resource,
        ue_class=iot.UeClass,
        pool=iot.Pool,
        seen=iot.Observation,
    )
    parts: ClassVar = {"step3_receiver": RECEIVER}
    own_metrics: ClassVar = {
        "packet_loss_rate": Metric(
            "Packet loss rate", "lost_transmissions", "transmissions", True, better="lower"
        ),
        "offered_load": Metric("Offered load", "transmissions", "resource", True, headline=False),
        "mean_replicas": Metric(
            "Replicas per attempt", "sent_replicas", "transmissions", headline=False
        ),
    }
    paper_agent = "immediate"
    rivals: tuple[str, ...] = ("immediate",)
    reward_parts = ("admitted", "gave_up", "waited_ms")
    cost_us = (0.01, 0.15, 0.002)
    renderer_path = "raenv.reports.frames.iot:IotRenderer"

    @property
    def resources(self) -> int:
        return self.settings.resources

    @functools.cached_property
    def rtt_range_ms(self) -> tuple[float, float]:
        """The least and the greatest round trip of a UE."""
        settings = self.settings
        orbits = settings.orbits
        low_km, high_km = (
            compute_altitude_range_km(orbits) if orbits else [settings.altitude_km] * 2
        )
        far_km = geometry.compute_slant_range_km(high_km, settings.elevation_deg)
        near_km = low_km if orbits else far_km
        low_ms, high_ms = geometry.compute_round_trip_ms(np.array([near_km, far_km])).tolist()
        return low_ms, high_ms

    @functools.cached_property
    def timeline(self) -> Timeline | None:
        """The satellites that some point of the footprint can see, or None without `orbits`."""
        settings = self.settings
        if settings.orbits is None:
            return None
        mask_deg = tracks.compute_footprint_mask_deg(
            settings.orbits, settings.elevation_deg, settings.footprint_km
        )
        centre_settings = settings.model_copy(update={"elevation_deg": mask_deg})
        return Timeline(centre_settings, self.traffic.start_time)

    @property
    def delay_resolution_ms(self) -> float:
        return min(self.settings.slot_ms, 1) if self.timeline else self.settings.slot_ms

    def options(self) -> list[Option]:
        return [passes.PASSES] if self.settings.has_orbits else []

    def arrays(self, size: int) -> passes.Arrays | None:
        if self.timeline is None:
            return None
        capacity = tracks.estimate_pass_capacity(self.timeline)
        return passes.Arrays(np.zeros((size, capacity), build_dtype(passes.Pass)))

    @property
    def level_powers(self) -> np.ndarray:
        """The linear power levels. The `"collision"` receiver ignores those of a scenario."""
        levels_db = self.settings.power_levels_db if self.settings.compares_powers else (0,)
        return 10 ** (np.array(levels_db) / 10)

    def reward_weights(self) -> dict[str, float]:
        settings = self.settings
        return {
            "admitted": 1,
            "gave_up": -settings.failure_penalty,
            "blocked": -settings.failure_penalty,
            "waited_ms": -1 / settings.delay_scale_ms,
            "energy_mj": -1 / settings.energy_scale_mj,
        }

    def config_values(self) -> dict[str, Any]:
        settings = self.settings
        threshold = 10 ** (settings.sinr_threshold_db / 10)
        orbit_values = {
            "has_devices": settings.device_total > 0,
            "mask_sine": math.sin(math.radians(settings.elevation_deg)),
            "site_axes": settings.site.axes,
        }
        return {
            **(orbit_values if settings.has_orbits else {}),
            "replica_ms": settings.replica_duration_ms,
            "rtt_ms": self.rtt_range_ms[1],
            "propagation_table": propagation.build_table(settings.propagation),
            "compares_powers": settings.compares_powers,
            "cancels": settings.step3_receiver == "sic",
            "sinr_threshold": threshold,
            "min_power": threshold * (settings.compares_powers or settings.snr_varies),
            "step3_fades": settings.compares_powers and settings.step3_fading == "rayleigh",
            "power_error_db": settings.power_error_db * settings.compares_powers,
            "level_count": len(self.level_powers),
            "level_powers": np.resize(self.level_powers, MAX_POWER_LEVELS),
            **build_passive_config("replicas", "min_snr"),
        }

    def class_values(self, settings: Any) -> dict[str, Any]:
        degrees = np.arange(1, iot.MAX_REPLICAS + 1)
        probabilities = np.array([settings.degrees.get(degree, 0) for degree in degrees])
        cdf = probabilities.cumsum()
        has_min_snr = self.host.settings.snr_varies and hasattr(settings, "min_snr_db")
        return {
            "degree_cdf": cdf / cdf[-1],
            "mean_replicas": probabilities @ degrees / cdf[-1],
            "barring": getattr(settings, "barring", 1),
            "min_snr_db": settings.min_snr_db if has_min_snr else iot.MIN_SNR_DB,
        }

    def start_episode(self, batch: Any, index: int) -> None:
        batch.pools["idle_share"][index] = 1

    def start_window(self, batch: Any, index: int, window: CoverageWindow, seed: int) -> None:
        state, pools = batch.states[index], batch.pools[index]
        if self.timeline:
            rows, mask_deg = batch.arrays.passes[index], self.settings.elevation_deg
            state["pass_count"] = tracks.load_passes(
                rows, self.timeline, window, int(state["window_start"]), seed, mask_deg
            )
        if window.gap_start < window.start:  # only a handover passes the measurements on
            pools[["decoded_share", "collided_share", "load", "recent_load", "long_load"]] = 0
            pools["idle_share"] = 1

    def record_columns(self, ues: np.ndarray) -> dict[str, np.ndarray]:
        names = ["snr_db", "line_of_sight"] * self.settings.snr_varies
        columns = super().record_columns(ues) | {name: ues[name] for name in names}
        if self.timeline:
            x, y, z = np.where(ues["is_located"], ues["up"].T, np.nan)
            columns["latitude_deg"] = np.degrees(np.arctan2(z, np.hypot(x, y)))
            columns["longitude_deg"] = np.degrees(np.arctan2(y, x))
            has_link = ues["pass_key"] != 0
            for name in ("elevation_deg", "snr_db"):
                columns[name] = np.where(has_link, ues[name], np.nan)
            satellite_names = np.array(self.timeline.orbits.names)[ues["satellite"]]
            columns["satellite"] = np.where(has_link, satellite_names, "")
        return columns

    def slots_in_flight(self, load: float) -> float:
        settings = self.settings
        attempts = estimate_attempts(load, math.exp(-1), settings.max_attempts)
        attempt_ms = 2 * settings.slot_ms + self.rtt_range_ms[1] + settings.backoff_ms / 2
        return attempts * attempt_ms / settings.slot_ms


def _decode_time_ms(entries: np.ndarray, scale_ms: float) -> np.ndarray:
    """Return t, for observation `entries` of t / (t + `scale_ms`)."""
    with np.errstate(divide="ignore"):
        return scale_ms * entries.astype(float) / (1 - entries)


class SatelliteKnowledge(Columns):
    def __init__(self, task: LeoIot, observations: np.ndarray) -> None:
        super().__init__(task.base_names, observations)
        self._suffixes = get_pool_suffixes(task.settings)
        self._orbit_speedup = task.settings.orbit_speedup

    @property
    def time_left_ms(self) -> np.ndarray:
        """The time until the satellite sets for the whole footprint. It needs `orbits`."""
        return _decode_time_ms(self.time_left, 1000 * SERVICE_SCALE_S / self._orbit_speedup)

    @property
    def pool_loads(self) -> np.ndarray:
        """The last window's estimated replicas per resource in each pool, as (rows, pools)."""
        return np.column_stack([self[f"window_load{suffix}"] for suffix in self._suffixes])


class LeoIot(IotSystem[IotSatelliteSettings]):
    """The satellite broadcasts an access probability and the number of replicas, every window.

    Observation: the shares of idle, decoded and collided resources in the last window; the load
        that it estimates from them, with two moving averages; its last broadcast; and with
        `orbits`, the times since it took over and until it sets, and the gap before.
    Action: `Box(-1, 1)`, built from physical values by `encode_action`. It applies to the next
        window.
    Reward: the window's sum over UEs, divided by `resources`. A UE earns 1 when admitted, and
        loses `failure_penalty` when it gives up, 1 for each `delay_scale_ms` that it spends, and 1
        for each `energy_scale_mj`.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = IOT
    settings_class = IotSatelliteSettings
    ues_decide = False
    partner = IOT_UE
    interface_settings = ("controls", "action_levels", "max_replicas")
    truth_names = ("starting", "retrying")

    def declare_actions(self) -> Controls:
        return Controls(self.settings, self.offered_controls())

    def offered_controls(self) -> dict[str, Control]:
        """Return what `controls` can name, other than barring and the partition."""
        return build_satellite_controls(self.settings)

    def options(self) -> list[Option]:
        has_partition = "partition" in self.settings.controls
        return super().options() + [make_partition_option(procedure.begin)] * has_partition

    def config_values(self) -> dict[str, Any]:
        return super().config_values() | self.declare_actions().config_values()

    def _map_broadcast_entries(self) -> dict[str, tuple[str, int]]:
        """Return the field of `seen`, and the index in it, of each class's broadcast values."""
        suffixes = [f"_{name}" for name in self.settings.ue_classes] or [""]
        return {
            field + suffix: (field, index)
            for field in ("access_probability", "broadcast_replicas")
            for index, suffix in enumerate(suffixes)
        }

    def observation_bounds(self) -> Bounds:
        broadcast: Bounds = dict.fromkeys(self._map_broadcast_entries(), (0, 1))
        times = WINDOW_BOUNDS if self.settings.has_orbits else {}
        return expand_bounds_by_pool(self.settings, _POOL_BOUNDS) | broadcast | times

    def seen_places(self) -> dict[str, tuple[str, int]]:
        row_lengths = dict.fromkeys((*_POOL_BOUNDS, "pool_share"), 1)
        return map_pool_entries(self.settings, row_lengths) | self._map_broadcast_entries()

    def known(self, observations: np.ndarray) -> SatelliteKnowledge:
        return SatelliteKnowledge(self, observations)


class UeKnowledge(Columns):
    def __init__(self, task: LeoIotUe, observations: np.ndarray) -> None:
        super().__init__(task.base_names, observations)
        self._settings = task.settings

    @property
    def snr_db(self) -> np.ndarray:
        return iot.MAX_SNR_DB * self.snr

    @property
    def time_left_ms(self) -> np.ndarray:
        """The time until its satellite sets, which is infinite without orbits."""
        return _decode_time_ms(self.time_left, TIME_SCALE_MS)

    @property
    def time_to_deadline_ms(self) -> np.ndarray:
        deadline_ms = self._settings.deadline_ms
        if classes := self._settings.ue_classes and self._settings.classes:
            deadline_ms = sum(
                self[f"is_{each.name}"] * each.settings.deadline_ms for each in classes
            )
        return (1 - self.age.astype(float)) * deadline_ms

    @property
    def broadcast_replicas(self) -> np.ndarray:
        """The number of replicas that the broadcast asks of the UE."""
        return np.rint(self.replicas * self._settings.max_replicas).astype(int)


class LeoIotUe(IotSystem[IotSettings]):
    """In each window, each UE with a packet waits, or chooses how many replicas to send.

    Observation: its SNR and its time left in view; its queue, attempts and age; the broadcast
        load and number of replicas; with `ue_classes`, its own class.
    Action: 0 to wait, which spends no attempt, or k to send k replicas.
    Reward: that of `LeoIot-v0`, summed over the UEs. Each turn gets a share of its recent
        mean, and a window's last turn gets the remainder.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = IOT_UE
    settings_class = IotSettings
    partner = IOT
    ues_decide_first = trains_per_terminal = True
    rivals = ("immediate", "uniform-spread")
    policy_axes = ("load", "attempts", 0)
    interface_settings = ("max_replicas",)
    truth_names = ("due_ues",)

    def options(self) -> list[Option]:
        return self.station.options() if self.station else super().options()

    def declare_actions(self) -> UeChoices:
        return UeChoices(1 + self.settings.max_replicas)

    def observation_bounds(self) -> Bounds:
        return {
            "snr": (iot.MIN_SNR_DB / iot.MAX_SNR_DB, 1),
            **dict.fromkeys(("time_left", "queue", "attempts", "age"), (0, 1)),
            "load": (0, MAX_LOAD),
            "replicas": (0, 1),
        }

    def known(self, observations: np.ndarray) -> UeKnowledge:
        return UeKnowledge(self, observations)
