"""The two massive-MIMO ids: each UE decides, or the base station does."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from raenv.catalog.registry import MIMO, MIMO_STATION
from raenv.core.definition import Bounds, estimate_attempts
from raenv.core.hooks import Columns
from raenv.core.metrics import Metric
from raenv.core.records import Records
from raenv.core.slot import Option
from raenv.core.system import System
from raenv.mimo import records as mimo
from raenv.mimo import slot as procedure
from raenv.mimo.callbacks import CALLBACKS
from raenv.mimo.cell import Cell, make_cell
from raenv.mimo.controls import build_controls
from raenv.mimo.observations import ENERGY_BOUND, RECEIVED_BOUND
from raenv.mimo.options import ACTIVE_STATION, CALLBACK_OPTIONS, FIXED_PLACEMENTS
from raenv.mimo.settings import BaseStationSettings, MimoSettings
from raenv.station.controls import Control, Controls, build_passive_config, build_station_options
from raenv.station.observations import expand_bounds_by_pool, map_pool_entries
from raenv.utils.errors import UsageError

_ENERGIES = ("energy", "recent_energy", "lasting_energy")
_OUTCOMES = ("decoded", "collided", "lasting_decoded", "lasting_collided")
_make_ratio_metric = functools.partial(Metric, counts_events=True, headline=False, better="higher")
_CAPACITY = 0.9  # new UEs per pilot and slot, beyond which SUCRe collapses


class MimoKnowledge(Columns):
    """The quantities that a UE derives from its observation. Powers are relative to the noise."""

    @property
    def strength(self) -> np.ndarray:
        """ρβτ: what the UE adds to its pilot."""
        return np.exp((self.log_strength + mimo.LOG_STRENGTH_CENTRE) * math.log(10))

    @property
    def share(self) -> np.ndarray:
        """Its strength over α̂."""
        return np.maximum(np.square(self.root_share), 1e-12)

    @property
    def alpha_hat(self) -> np.ndarray:
        """(8): its estimate of all that arrived on the pilot."""
        return self.strength / self.share


class MimoSystem[SettingsT: MimoSettings](System[SettingsT]):
    slot = procedure.SLOT
    step_modules = (procedure,)
    records = Records(
        mimo.Config,
        counters=mimo.Counters,
        ue=mimo.Ue,
        attempt=mimo.Attempt,
        resource=mimo.Pilot,
        ue_class=mimo.UeClass,
        pool=mimo.Pool,
        outcome=mimo.Outcome,
        seen=mimo.UeObservation,
    )
    parts = CALLBACKS
    own_metrics: ClassVar = {
        "accuracy": _make_ratio_metric("Accuracy", "correct", "decisions"),
        "recall": _make_ratio_metric("Recall", "strongest_repeats", "strongest"),
        "precision": _make_ratio_metric("Precision", "strongest_repeats", "repeats"),
        "edge_failure_rate": _make_ratio_metric(
            "Failure rate at the edge", "edge_failures", "edge_ues", better="lower", of_ues=True
        ),
    }
    renderer_path = "raenv.reports.frames.mimo:MimoRenderer"

    @property
    def resources(self) -> int:
        return self.settings.pilots

    def options(self) -> list[Option]:
        if self.station:
            return self.station.options()
        options = [CALLBACK_OPTIONS[name] for name in self.user_parts if name in CALLBACK_OPTIONS]
        return options + ([FIXED_PLACEMENTS] if self.settings.device_total else [])

    def place_devices(self, devices: np.ndarray, rng: np.random.Generator) -> None:
        devices["placement_index"] = indices = rng.integers(
            len(self.cell.placements), size=len(devices)
        )
        devices["placement"] = self.cell.placements[indices]
        positions = self.cell.positions[indices]
        devices["x"], devices["y"] = positions.real, positions.imag

    @functools.cached_property
    def cell(self) -> Cell:
        return make_cell(self.settings)

    @functools.cached_property
    def mean_interference(self) -> float:
        """ω̄, which the paper's UEs know."""
        return float(self.cell.uplink_interference.mean(dtype=float))

    def config_values(self) -> dict[str, Any]:
        antennas = self.settings.antennas
        return {
            "mean_norm": math.exp(math.lgamma(antennas + 0.5) - math.lgamma(antennas)),
            "observes_received": self.settings.observation == "extended",
            "mean_interference": self.mean_interference,
            "max_attempt_limit": max(ue_class.settings.max_attempts for ue_class in self.classes),
            **build_passive_config("attempts", "threshold", "retry"),
        }

    def arrays(self, size: int) -> Any:
        cell: Any = self.cell
        return mimo.Arrays(cell.placements, cell.uplink_interference)

    def slots_in_flight(self, load: float) -> float:
        settings = self.settings
        retries = estimate_attempts(load, _CAPACITY, settings.max_attempts) - 1
        return 1 + retries / settings.retry_probability

    def record_columns(self, ues: np.ndarray) -> dict[str, np.ndarray]:
        return {"distance_m": ues["placement"]["distance"] * float(self.settings.cell_radius_m)}


class CrowdedMimo(MimoSystem[MimoSettings]):
    """Each UE that sent a pilot decides whether to repeat it.

    Observation: the logarithm of its own strength, and the root of that strength over its
        estimate α̂; with `observation="extended"` also what it received, and its attempts.
    Action: 0 to stay silent, 1 to repeat.
    Reward: 1 for a pilot that exactly one UE repeats, given with its last contender.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = MIMO
    settings_class = MimoSettings
    partner = MIMO_STATION
    policy_axes = ("log_strength", "root_share", None)
    terminal_settings = ("features", "observation")
    paper_agent = "mlp-sucre"
    rivals = ("sucre", "mlp-sucre", "sucre-tuned")
    truth_names = ("strongest",)

    def observation_bounds(self) -> Bounds:
        bounds: Bounds = {"log_strength": (-30, 30), "root_share": (0, 1)}
        if self.settings.observation == "extended":
            bounds |= {"received": (-RECEIVED_BOUND, RECEIVED_BOUND), "attempts": (0, 1)}
        return bounds

    def class_values(self, settings: Any) -> dict[str, Any]:
        if self.station is None:
            return {}
        is_controlled = "threshold" in self.station.settings.controls
        return {"enforces_threshold": is_controlled or settings.threshold is not None}

    def known(self, observations: np.ndarray) -> MimoKnowledge:
        return MimoKnowledge(self.base_names, observations)


class CrowdedMimoBs(MimoSystem[BaseStationSettings]):
    """The base station broadcasts the attempt limit and SUCRe's threshold, every slot.

    Observation: the mean logarithm of the energy on the pilots, current and averaged; the shares of
        pilots that were decoded and that collided in Step 3, in the last slot and averaged; the
        attempt limit in force. With `ue_classes`, that for each pool.
    Action: `Box(-1, 1)`, built from physical values by `encode_action`.
    Reward: the slot's throughput, which is its admitted UEs divided by `pilots`.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = MIMO_STATION
    settings_class = BaseStationSettings
    records = Records(seen=mimo.StationObservation)
    ues_decide = False
    partner = MIMO
    paper_agent = "sucre"
    rivals = ("sucre", "sucre-tuned")
    interface_settings = ("controls", "action_levels")

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if "observation" in given:
            raise UsageError(
                f"observation={given['observation']!r} has no effect on {self.id}; it is a setting "
                f"of the UEs, on {MIMO}."
            )

    def declare_actions(self) -> Controls:
        return Controls(self.settings, self.offered_controls())

    def offered_controls(self) -> dict[str, Control]:
        """Return the controls that `controls` can name, other than barring and the partition."""
        return build_controls(self.settings)

    def options(self) -> list[Option]:
        before_step1 = build_station_options(self.settings, procedure.begin)
        return [ACTIVE_STATION, *super().options(), *before_step1]

    @property
    def _limit_names(self) -> list[str]:
        return [f"attempt_limit_{name}" for name in self.class_names] or ["attempt_limit"]

    def observation_bounds(self) -> Bounds:
        bounds: Bounds = dict.fromkeys(_ENERGIES, (-ENERGY_BOUND, ENERGY_BOUND))
        bounds |= dict.fromkeys(_OUTCOMES, (0, 1))
        return expand_bounds_by_pool(self.settings, bounds) | dict.fromkeys(
            self._limit_names, (0, 1)
        )

    def seen_places(self) -> dict[str, tuple[str, int]]:
        limits = {name: ("attempt_limit", n) for n, name in enumerate(self._limit_names)}
        row_lengths = dict.fromkeys((*_ENERGIES, *_OUTCOMES, "pool_share"), 1)
        return map_pool_entries(self.settings, row_lengths) | limits

    @property
    def implied_defaults(self) -> dict[str, Any]:
        return self.settings.barring_defaults if "barring" in self.settings.controls else {}

    def class_values(self, settings: BaseStationSettings) -> dict[str, Any]:
        return {"threshold": settings.effective_threshold, "enforces_threshold": True}

    def config_values(self) -> dict[str, Any]:
        # If both sides are agents, the UEs' task selects the entries that they observe.
        controls = self.declare_actions().config_values()
        return super().config_values() | controls | {"observes_received": True}
