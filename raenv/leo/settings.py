"""The LEO system's settings: derived values, unused settings and invalid combinations."""

import functools
import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic

from raenv.catalog.registry import DETECTORS
from raenv.core.device_classes import MAX_CLASSES, ResourcePool, build_pools
from raenv.core.device_settings import DevicesGroup
from raenv.core.energy import EnergySettings
from raenv.core.orbit_settings import OrbitSettings
from raenv.core.setting_values import describe_value, to_tuple
from raenv.core.settings import ARRIVALS_MEANING, Load, Settings, setting
from raenv.leo import geometry
from raenv.leo.setting_groups import (
    BeamSettings,
    FootprintSettings,
    PartSettings,
    PassSettings,
    Probability,
    ProcedureSettings,
    ReceiverSettings,
    RewardSettings,
    TwoStepSettings,
)
from raenv.station.settings import StationSettings
from raenv.utils.errors import UsageError, make_lookup_error

Control = Literal["probability", "backoff", "grants", "barring", "partition", "two_step", "beams"]
# 3GPP TS 38.321, Table 7.2-1
BACKOFF_VALUES_MS = (5, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 960, 1920)
MAX_GRANTS_PER_PREAMBLE = 4
# Detectors are trained and measured on zones of antennas × lags, all held in memory.
MAX_ZONE_VALUES = 8_192
FOUR_STEP, TWO_STEP = "four_step", "two_step"  # pool names
# The receiver settings that determine the zone of a peak, with any detector.
_ZONE_SETTINGS = {
    *("timing_error_samples", "zc_length", "cyclic_shift", "roots", "root_index", "bandwidth_mhz"),
}

Grants = Annotated[int, pydantic.Field(ge=1, le=MAX_GRANTS_PER_PREAMBLE)]


# pydantic lists the fields of the last base first.
class LeoSettings(
    EnergySettings,
    RewardSettings,
    BeamSettings,
    TwoStepSettings,
    FootprintSettings,
    ReceiverSettings,
    OrbitSettings,
    PassSettings,
    PartSettings,
    ProcedureSettings,
    DevicesGroup,
    Settings,
):
    resource_setting: ClassVar[str | None] = "preambles"
    class_settings: ClassVar[tuple[str, ...]] = ("backoff_ms", "barring")

    arrivals: Load | tuple[Load, Load] = setting(40, ARRIVALS_MEANING)

    @property
    def subcarrier_spacing_hz(self) -> float:
        """The PRACH bandwidth over its subcarriers, which include the guard subcarriers.

        TS 38.211 (Table 6.3.3.2-1) allocates 144, 576, 864 and 1,152 subcarriers to the lengths
        139, 571, 839 and 1,151: each length rounded up to a multiple of 36.
        """
        return 1e6 * self.bandwidth_mhz / (36 * math.ceil(self.zc_length / 36))

    @property
    def sample_rate_mhz(self) -> float:
        """The sequence's samples, and so the correlator's lags, per microsecond."""
        return self.zc_length * self.subcarrier_spacing_hz / 1e6

    @property
    def zones_per_root(self) -> int:
        return self.zc_length // self.cyclic_shift

    @property
    def root_count(self) -> int:
        return self.roots or -(-self.preambles // self.zones_per_root)

    @property
    def other_roots_preambles(self) -> float:
        """The number of preambles on all roots but one."""
        return self.preambles * (1 - 1 / self.root_count)

    @property
    def has_root_interference(self) -> bool:
        """Whether UEs on other roots, of this beam or of others, raise the noise."""
        return self.root_count > 1 or self.receivers > 1

    def get_root(self, offset: int) -> int:
        """Return the root that is `offset` after `root_index`, cyclically."""
        return (self.root_index - 1 + offset) % (self.zc_length - 1) + 1

    @property
    def target_lag(self) -> int:
        """The lag within its zone of a UE's peak, without any error."""
        return (self.cyclic_shift - 1) // 2 if self.has_link_errors else self.timing_error_samples

    @property
    def beam_centres_km(self) -> list[tuple[float, float]]:
        """The (x, y) of each beam. The discs overlap just enough to leave no gap."""
        return geometry.compute_cell_centres(self.beams, math.sqrt(3) * self.footprint_km)

    @property
    def two_step_probability(self) -> float:
        """The probability that a new UE uses two steps, unless a function or action sets it."""
        return 1 if callable(self.two_step) else self.two_step

    @functools.cached_property
    def _pools(self) -> list[ResourcePool]:
        """The pools of one beam. The two-step pool is last, and takes unreserved preambles."""
        pools, count = build_pools(self), self.two_step_preambles
        if count in (0, self.preambles):
            return pools
        *others, last = pools
        if not self.classes[last.members[0]].reserve:
            last = last._replace(name=last.name or FOUR_STEP, size=last.size - count)
        return [*others, last, ResourcePool(TWO_STEP, count, ())]

    @property
    def has_pass(self) -> bool:
        """Whether the satellite moves."""
        return self.satellite_pass or self.has_orbits

    @property
    def low_altitude_km(self) -> float:
        """`altitude_km`, or an altitude that all but the lowest 5% of `orbits` reach."""
        return (
            float(np.percentile(self.orbits.altitudes_km, 5)) if self.orbits else self.altitude_km
        )

    @property
    def round_trip_ms(self) -> float:
        if self.rtt_ms is not None:
            return self.rtt_ms
        distance_km = geometry.compute_slant_range_km(self.low_altitude_km, self.elevation_deg)
        return float(geometry.compute_round_trip_ms(distance_km))

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        unused |= self._find_unused_receiver_settings() | self._find_unused_footprint_settings()
        unused |= self._find_unused_two_step_settings() | self._find_unused_beam_settings()
        if self.rtt_ms is not None:
            unused |= dict.fromkeys(("altitude_km", "elevation_deg"), "together with rtt_ms")
        if self.step3_receiver == "collision":
            unused |= dict.fromkeys(
                ("step3_snr_db", "step3_fading", "power_levels_db"),
                "with step3_receiver='collision'",
            )
        if self.step3_receiver not in ("capture", "sic"):
            unused["sinr_threshold_db"] = "unless step3_receiver is 'capture' or 'sic'"
        if self.step3_receiver != "sic":
            unused["sic_residue"] = "unless step3_receiver='sic'"
        if self.detection_fn is not None:
            unused["power_ramping"] = "together with detection_fn"
        if not self.harq_failure_probability:
            harq = ("harq_transmissions", "step3_harq_ms", "step4_harq_ms")
            unused |= dict.fromkeys(harq, "without a harq_failure_probability")
        if self.reward_fn is not None:
            weights = ("failure_penalty", "delay_scale_ms", "grant_cost")
            unused |= dict.fromkeys(weights, "together with reward_fn")
        if self.ends_with_pass:
            unused["episode_slots"] = "with satellite_pass=True, which sets the length"
        if not self.satellite_pass:
            unused["pass_ms"] = "without satellite_pass=True"
        if self.has_orbits:
            unused["altitude_km"] = "with orbits, which set it"
        return unused

    def _find_unused_receiver_settings(self) -> dict[str, str]:
        unused = {}
        if not (self.residual_doppler_hz or self.has_link_errors):
            unused["root_index"] = "without a Doppler error, since all roots are then equivalent"
        if self.detector_knows_counts:
            signal_names = ReceiverSettings.model_fields.keys() - {"max_multiplicity", "detector"}
            if self.step3_receiver != "collision":
                signal_names.remove("power_error_db")
            if callable(self.two_step):
                signal_names.remove("snr_db")
            if self.has_link_errors:
                signal_names -= _ZONE_SETTINGS
            unused |= dict.fromkeys(
                signal_names, f"with detector={self.detector!r}, which reads no signal"
            )
        return unused

    def _find_unused_footprint_settings(self) -> dict[str, str]:
        if self.link_fn is not None:
            return dict.fromkeys(
                ("position_error_m", "gnss_outage", "carrier_ghz"), "together with link_fn"
            )
        unused = {}
        if not self.footprint_km:
            unused["gnss_outage"] = "without a footprint_km"
        elif self.gnss_outage == 1:
            unused["position_error_m"] = "with gnss_outage=1"
        if not self.has_link_errors:
            unused["carrier_ghz"] = "without a position_error_m or a gnss_outage"
        return unused

    def _find_unused_two_step_settings(self) -> dict[str, str]:
        names = ("two_step", "two_step_attempts")
        if not self.two_step_preambles:
            return dict.fromkeys((*names, "msga_units"), "without two_step_preambles")
        if self.two_step_preambles == self.preambles:
            return dict.fromkeys(names, "when two_step_preambles leaves none for four steps")
        return {}

    def _find_unused_beam_settings(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if not self.has_hot_spot:
            unused |= dict.fromkeys(
                ("hot_spot_share", "hot_spot_ms"), "unless beam_loads='hot-spot'"
            )
        if self.beams == 1:
            unused |= dict.fromkeys(("lit_beams", "beam_loads"), "with beams=1")
        if self.receivers == 1:
            unused["beam_isolation_db"] = "unless several beams are lit"
        elif self.detector_knows_counts:
            unused["beam_isolation_db"] = f"with detector={self.detector!r}, which reads no signal"
        return unused

    @property
    def detector_knows_counts(self) -> bool:
        is_named = isinstance(self.detector, str) and self.detector in DETECTORS
        return is_named and DETECTORS.load(str(self.detector)).knows_counts

    @property
    def ends_with_pass(self) -> bool:
        return self.satellite_pass

    def validate_combination(self) -> None:
        if self.has_orbits and (self.satellite_pass or self.rtt_ms is not None):
            given = "satellite_pass=True" if self.satellite_pass else f"rtt_ms={self.rtt_ms:g}"
            raise UsageError(f"{given} cannot go with orbits, which set the passes and the RTT.")
        self._validate_two_step()
        self._validate_beams()
        self._validate_footprint()
        self._validate_receiver()
        super().validate_combination()
        if any(ue_class.settings.traffic == "binomial" for ue_class in self.classes):
            raise UsageError("traffic='binomial' needs a finite population; use 'poisson'.")
        if self.satellite_pass and self.rtt_ms is not None:
            raise UsageError(
                f"rtt_ms={self.rtt_ms:g} must be None with satellite_pass=True: the orbit sets it."
            )
        if self.satellite_pass and self.elevation_deg == 90:
            raise UsageError("elevation_deg=90 must be below 90 with satellite_pass=True.")
        self._validate_timers()

    def _validate_two_step(self) -> None:
        count, preambles = self.two_step_preambles, self.preambles
        if not count:
            return
        if count > preambles:
            raise UsageError(f"two_step_preambles={count} is more than preambles={preambles}.")
        if (self.msga_units or 0) > count:
            raise UsageError(
                f"msga_units={self.msga_units} is more than two_step_preambles={count}, each of "
                "which has one unit."
            )
        reserved = sum(ue_class.reserve or 0 for ue_class in self.classes)
        has_shared_pool = any(not ue_class.reserve for ue_class in self.classes)
        if reserved and reserved + count + has_shared_pool > preambles:
            raise UsageError(
                f"two_step_preambles={count} does not fit into preambles={preambles} with the "
                f"{reserved} that ue_classes reserve"
                f"{', and one for the other classes' * has_shared_pool}."
            )
        names = [pool.name for pool in self.pools]
        if len(names) > MAX_CLASSES or names.count(TWO_STEP) > 1:
            raise UsageError(
                f"two_step_preambles makes a pool named {TWO_STEP!r}, so ue_classes may have at "
                f"most {MAX_CLASSES - 1} pools, and none of that name. The pools are {names}."
            )

    def _validate_beams(self) -> None:
        beams, loads = self.beams, self.beam_loads
        if self.receivers > beams:
            raise UsageError(f"lit_beams={self.lit_beams} is more than beams={beams}.")
        if beams > 1 and isinstance(loads, tuple) and (len(loads) != beams or not any(loads)):
            raise UsageError(
                f"beam_loads={loads} needs a weight for each of beams={beams}, and not all 0."
            )
        if self.has_hot_spot and self.device_total:
            raise UsageError(
                f"beam_loads='hot-spot' cannot drift over devices={self.device_total}: a device "
                "stays in its beam. Use 'equal', or a weight for each beam."
            )
        if beams > 1 and any(ue_class.settings.traffic == "events" for ue_class in self.classes):
            raise UsageError(f"traffic='events' requires beams=1, not beams={beams}.")

    def _validate_footprint(self) -> None:
        if not self.has_ue_positions:
            return
        names = ("footprint_km", "position_error_m", "gnss_outage", "link_fn")
        nonzero_names = [name for name in names if getattr(self, name)]
        if self.rtt_ms is not None:
            raise UsageError(
                f"rtt_ms={self.rtt_ms:g} must be None with {nonzero_names[0]}: each UE's position "
                "determines its RTT."
            )
        if self.preamble_tags and self.has_link_errors:
            raise UsageError(
                f"preamble_tags=True cannot go with {nonzero_names[-1]}: a tag needs its UE's "
                "timing to be known to within timing_error_samples."
            )
        start_angle = -geometry.compute_central_angle(self.low_altitude_km, self.elevation_deg)
        max_footprint_km = min(
            geometry.compute_horizon_margin_km(self.low_altitude_km, angle, *centre)
            for angle in ((start_angle, -start_angle) if self.has_pass else (start_angle,))
            for centre in self.beam_centres_km
        )
        if self.footprint_km > max_footprint_km:
            beams_text = f" with beams={self.beams}" * (self.beams > 1)
            raise UsageError(
                f"footprint_km={self.footprint_km:g}{beams_text} reaches "
                f"{self.footprint_km - max_footprint_km:,.0f} km below the horizon of a satellite "
                f"at altitude_km={self.low_altitude_km:g} and "
                f"elevation_deg={self.elevation_deg:g}."
            )

    def _validate_receiver(self) -> None:
        if isinstance(self.detector, str) and self.detector not in DETECTORS:
            raise make_lookup_error("detector", self.detector, DETECTORS)
        if self.detector_knows_counts and not self.has_link_errors:
            return
        zone_values = self.antennas * self.cyclic_shift
        if zone_values > MAX_ZONE_VALUES and not self.detector_knows_counts:
            raise UsageError(
                f"antennas={self.antennas} times cyclic_shift={self.cyclic_shift} is "
                f"{zone_values:,}, and may be at most {MAX_ZONE_VALUES:,}: the samples that train "
                "and measure a detector would not fit in memory. detector='ideal' needs none."
            )
        if any(self.zc_length % factor == 0 for factor in range(2, int(self.zc_length**0.5) + 1)):
            raise UsageError(f"zc_length={self.zc_length} must be a prime, such as 139 or 839.")
        if not 2 * self.timing_error_samples < self.cyclic_shift <= self.zc_length:
            raise UsageError(
                f"cyclic_shift={self.cyclic_shift} is out of range: it must be above twice "
                f"timing_error_samples={self.timing_error_samples} and at most "
                f"zc_length={self.zc_length}."
            )
        if self.root_index >= self.zc_length:
            raise UsageError(
                f"root_index={self.root_index} must be below zc_length={self.zc_length}."
            )
        min_roots = -(-self.preambles // self.zones_per_root)
        max_roots = min(self.zc_length - 1, self.preambles)
        if not min_roots <= self.root_count <= max_roots:
            raise UsageError(
                f"preambles={self.preambles} needs at least {min_roots} roots and can use at most "
                f"{max_roots}, with zc_length={self.zc_length} and "
                f"cyclic_shift={self.cyclic_shift}; roots is {self.root_count}."
            )

    def _validate_timers(self) -> None:
        """Check that replies arrive before their timers expire. Both start after the RTT."""
        rar_ms = self.detection_ms + self.rar_subframes * self.step2_ms
        if rar_ms > self.rar_window_ms + 1e-9:
            subframe_text = f" in each of rar_subframes={self.rar_subframes}" * (
                self.rar_subframes > 1
            )
            raise UsageError(
                f"No RAR can arrive in time: detection_ms={self.detection_ms:g} and "
                f"step2_ms={self.step2_ms:g}{subframe_text} take {rar_ms:g} ms, which is longer "
                f"than rar_window_ms={self.rar_window_ms:g}."
            )
        repeats_ms = (self.harq_transmissions - 1) * self.step4_harq_ms
        if self.harq_failure_probability and self.step4_ms + repeats_ms > self.contention_timer_ms:
            raise UsageError(
                f"The last of harq_transmissions={self.harq_transmissions} of Step 4 would arrive "
                f"after contention_timer_ms={self.contention_timer_ms:g}."
            )
        if self.step4_ms > self.contention_timer_ms:
            raise UsageError(
                f"No Step 4 can arrive in time: step4_ms={self.step4_ms:g} is longer than "
                f"contention_timer_ms={self.contention_timer_ms:g}."
            )


class SatelliteSettings(StationSettings, LeoSettings):
    """Adds what the satellite controls, and the values of what it does not."""

    # Barring trades failures for seconds of waiting, which the default reward would rank as worse.
    barring_defaults: ClassVar = {"delay_scale_ms": 5_000.0, "deadline_ms": 20_000.0}
    # Scores can leave a beam dark indefinitely, so its UEs need a deadline.
    hopping_defaults: ClassVar = {"deadline_ms": 1_000.0}

    episode_slots: int = setting(500, "Slots before an episode is truncated.", 1, 10**9)
    controls: tuple[Control, ...] = setting(("probability",), "What the action sets.")
    probability: Literal["p-star", "p-star-exact"] | tuple[Probability, ...] = setting(
        "p-star", "Step 3 probabilities of classes 1..K, where they are not controlled."
    )
    grants: Grants | tuple[Grants, ...] = setting(
        1, "Default grants for a preamble of any class, or of each."
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _apply_hopping_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        controls = to_tuple(values.get("controls"))
        is_hopping = "beams" in controls and "barring" not in controls
        return cls.hopping_defaults | values if is_hopping else values

    def find_unused(self) -> dict[str, str]:
        unused = super().find_unused()
        if "probability" in self.controls:
            unused["probability"] = "with 'probability' in controls"
        return unused

    def validate_combination(self) -> None:
        super().validate_combination()
        self._validate_two_step_control()
        self._validate_beam_controls()
        for ue_class in self.classes if "backoff" in self.controls else ():
            if (backoff_ms := ue_class.settings.backoff_ms) not in BACKOFF_VALUES_MS:
                raise UsageError(
                    f"With 'backoff' in controls, the default backoff_ms={backoff_ms:g} must be "
                    f"one of the indicator values {BACKOFF_VALUES_MS}."
                )
        for name in ("probability", "grants"):
            values = getattr(self, name)
            if isinstance(values, tuple) and len(values) != self.max_multiplicity:
                raise UsageError(
                    f"{name}={values} needs one value for each of the "
                    f"max_multiplicity={self.max_multiplicity} classes."
                )

    def _validate_two_step_control(self) -> None:
        if "two_step" not in self.controls:
            return
        if reason := self._find_unused_two_step_settings().get("two_step"):
            raise UsageError(f"'two_step' in controls has no effect {reason}.")
        if callable(self.two_step):
            raise UsageError(
                f"two_step={describe_value(self.two_step)} cannot be a function with 'two_step' in "
                "controls; expected a probability."
            )

    def _validate_beam_controls(self) -> None:
        if "beams" in self.controls and self.receivers == self.beams:
            raise UsageError(
                f"'beams' in controls has no effect unless lit_beams is below beams={self.beams}."
            )
        if "partition" in self.controls and self.beams > 1:
            raise UsageError(f"'partition' in controls requires beams=1, not beams={self.beams}.")
