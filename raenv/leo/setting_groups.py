"""The LEO settings by topic. `raenv.leo.settings` combines and cross-validates them.

The defaults are Table I and section V-B of the paper.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import pydantic

from raenv.core.setting_values import to_tuple
from raenv.core.settings import SettingsGroup, setting
from raenv.leo.channel import PROFILES

MAX_BEAMS = 127
MAX_MULTIPLICITY = 16
MAX_POWER_LEVELS = 8


def _validate_level_count(value: object) -> tuple[object, ...]:
    if not 1 <= len(levels := to_tuple(value)) <= MAX_POWER_LEVELS:
        raise ValueError(f"it takes 1 to {MAX_POWER_LEVELS} levels, not {len(levels)}")
    return levels


Probability = Annotated[float, pydantic.Field(ge=0, le=1)]
Decibels = Annotated[float, pydantic.Field(ge=-60, le=60)]
PowerLevels = Annotated[tuple[Decibels, ...], pydantic.BeforeValidator(_validate_level_count)]
Weight = Annotated[float, pydantic.Field(ge=0, le=1e6)]
if TYPE_CHECKING:  # a type checker cannot evaluate a computed Literal
    Channel = str
else:
    Channel = Literal[tuple(PROFILES)]


class ProcedureSettings(SettingsGroup):
    preambles: int = setting(104, "Preambles to choose from.", 1, 10_000)
    step1_ms: float = setting(1, "Time to send the preamble.", 0, 10_000)
    detection_ms: float = setting(2, "Time to detect it.", 0, 10_000)
    step2_ms: float = setting(1, "Time to send the RAR.", 0, 10_000)
    processing_ms: float = setting(3, "Time between Steps 2 and 3.", 0, 10_000)
    step3_ms: float = setting(3, "Time to send Step 3.", 0, 10_000)
    step4_ms: float = setting(1, "Time to send Step 4.", 0, 10_000)
    rar_window_ms: float = setting(10, "How long a UE waits for a RAR.", 0, 10_000)
    contention_timer_ms: float = setting(64, "How long it waits for Step 4.", 0, 10_000)
    backoff_ms: float = setting(20, "The longest random wait before a retry.", 0, 100_000)
    max_grants: int | None = setting(None, "Grants per slot; by default `preambles`.", 1, 40_000)
    rar_subframes: int = setting(1, "Subframes of `step2_ms` that share the grants.", 1, 100)
    power_ramping: bool = setting(False, "Attempt i is received with probability 1 - exp(-i).")
    harq_failure_probability: float = setting(
        0, "Probability that one transmission of Step 3 or 4 is lost.", 0, 1
    )
    harq_transmissions: int = setting(5, "Transmission limit of Steps 3 and 4, each.", 1, 100)
    step3_harq_ms: float = setting(8, "Step 3 retransmission interval, less the RTT.", 0, 10_000)
    step4_harq_ms: float = setting(5, "Step 4 retransmission interval, less the RTT.", 0, 10_000)


class PartSettings(SettingsGroup):
    preamble_fn: Callable[..., Any] | None = setting(None, "Your choice of preamble.")
    detection_fn: Callable[..., Any] | None = setting(None, "Your probability of reception.")
    backoff_fn: Callable[..., Any] | None = setting(None, "Your wait before a retry.")
    step3_receiver: Literal["collision", "capture", "sic"] | Callable[..., Any] = setting(
        "collision", "Who is decoded among the UEs on one grant."
    )
    step3_snr_db: float = setting(20, "Mean power of Step 3 over the noise.", -40, 60)
    step3_fading: Literal["none", "rayleigh"] = setting("rayleigh", "Fading of Step 3.")
    sinr_threshold_db: float = setting(3, "The SINR at which `capture` and `sic` decode.", -30, 60)
    sic_residue: float = setting(0.01, "Share of a decoded UE's power that `sic` leaves.", 0, 1)
    power_levels_db: PowerLevels = setting((0,), "Step 3 powers that a UE picks from.")


class PassSettings(SettingsGroup):
    altitude_km: float = setting(600, "Height of the orbit.", 100, 40_000)
    elevation_deg: float = setting(30, "Elevation; a pass starts and ends at it.", 0, 90)
    rtt_ms: float | None = setting(None, "Round-trip time, in place of the geometry's.", 0, 1_000)
    satellite_pass: bool = setting(False, "Let elevation, RTT and SNR follow an overhead pass.")
    pass_ms: float | None = setting(None, "Duration of the pass; by default the orbit's.", 1, 1e8)


class ReceiverSettings(SettingsGroup):
    antennas: int = setting(8, "Receive antennas.", 1, 256)
    snr_db: float = setting(-10, "SNR per antenna and sample, at `elevation_deg`.", -40, 40)
    channel: Channel = setting("ntn-tdl-d", "Tapped-delay-line profile.")
    delay_spread_ns: float = setting(100, "Scales the profile's delays.", 0, 100_000)
    residual_doppler_hz: float = setting(0, "Largest frequency error of a UE.", 0, 100_000)
    power_error_db: float = setting(0, "Standard deviation of a UE's received power.", 0, 20)
    timing_error_samples: int = setting(2, "Largest timing error of a UE.", 0, 100)
    zc_length: int = setting(839, "Length of the Zadoff-Chu sequence, a prime.", 7, 10_007)
    cyclic_shift: int = setting(8, "Lags in each preamble's zone.", 4, 419)
    roots: int | None = setting(None, "Root sequences; by default as few as needed.", 1, 10_006)
    root_index: int = setting(1, "The first root, below `zc_length`.", 1, 10_006)
    bandwidth_mhz: float = setting(1.08, "PRACH bandwidth, with guard subcarriers.", 0.001, 1_000)
    preamble_tags: bool = setting(False, "Each UE also picks a position in its zone (S-eCD).")
    max_multiplicity: int = setting(
        6, "K: the highest class, meaning K or more UEs.", 1, MAX_MULTIPLICITY
    )
    detector: str | Callable[..., Any] = setting("cnn", "A detector's name, or a torch module.")
    phy: Literal["auto", "waveform", "table"] = setting(
        "auto", "Run the receiver, or draw from its table."
    )


class FootprintSettings(SettingsGroup):
    footprint_km: float = setting(0, "Radius of the disc in which a beam's UEs lie.", 0, 5_000)
    position_error_m: float = setting(
        0, "Standard deviation, on each axis, of a UE's position estimate.", 0, 1e6
    )
    gnss_outage: float = setting(0, "Share of UEs that can only assume their beam's centre.", 0, 1)
    carrier_ghz: float = setting(2, "The carrier, which scales their Doppler errors.", 0.1, 100)
    link_fn: Callable[..., Any] | None = setting(
        None, "Your timing error, Doppler error and gain of a UE, from its position."
    )

    @property
    def has_link_errors(self) -> bool:
        """Whether a UE's peak can fall anywhere, in its zone or outside."""
        return bool(self.position_error_m or self.gnss_outage or self.link_fn)

    @property
    def has_ue_positions(self) -> bool:
        return bool(self.footprint_km) or self.has_link_errors


class TwoStepSettings(SettingsGroup):
    two_step_preambles: int = setting(0, "How many `preambles` are for two-step access.", 0, 10_000)
    two_step: Probability | Callable[..., Any] = setting(
        1, "Probability that a new UE uses two steps, or your function of its SNR in dB."
    )
    msga_units: int | None = setting(
        None, "PUSCH units for MsgA's payloads; by default one for each preamble.", 1, 10_000
    )
    two_step_attempts: int = setting(4, "Attempts before a UE turns to four steps.", 1, 1_000)


class BeamSettings(SettingsGroup):
    beams: int = setting(1, "Footprints in a hexagonal grid, each with `preambles`.", 1, MAX_BEAMS)
    lit_beams: int | None = setting(
        None, "Beams with a receiver in a slot; by default all.", 1, MAX_BEAMS
    )
    beam_loads: Literal["equal", "hot-spot"] | tuple[Weight, ...] = setting(
        "equal", "How they share `arrivals`: `equal`, a drifting `hot-spot`, or a weight for each."
    )
    hot_spot_share: float = setting(0.5, "Share of the new UEs that are in the hot spot.", 0, 1)
    hot_spot_ms: float = setting(10_000, "Time that it takes to circle the middle beam.", 1, 1e9)
    beam_isolation_db: float = setting(20, "Loss of a UE's signal in an adjacent beam.", 0, 100)

    @property
    def receivers(self) -> int:
        """The number of lit beams in each slot."""
        return (self.lit_beams or self.beams) if self.beams > 1 else 1

    @property
    def has_hot_spot(self) -> bool:
        return self.beam_loads == "hot-spot" and self.beams > 1


class RewardSettings(SettingsGroup):
    failure_penalty: float = setting(1, "Reward lost when a UE gives up.", 0, 1e6)
    delay_scale_ms: float = setting(200, "Waiting time that costs a reward of 1.", 0.001, 1e12)
    grant_cost: float = setting(0, "Reward lost for each grant.", 0, 1e6)
