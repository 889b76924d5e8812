"""The two LEO ids: the satellite decides, or each UE does."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from raenv.catalog.registry import LEO_UE, SATELLITE
from raenv.core.actions import UeChoices
from raenv.core.coverage import WINDOW_BOUNDS
from raenv.core.definition import Bounds
from raenv.core.hooks import Columns
from raenv.core.slot import Option
from raenv.leo import slot
from raenv.leo.base import LeoSystem
from raenv.leo.controls import build_satellite_controls
from raenv.leo.observations import AGE_SCALE_MS
from raenv.leo.options.beams import BEAM_OBSERVATIONS
from raenv.leo.options.orbits import WINDOW_OBSERVATIONS
from raenv.leo.options.step2 import BOUND_UES, FIXED_RULE, FREE_UES
from raenv.leo.p_star import PROBABILITY_STEPS
from raenv.leo.setting_groups import MAX_MULTIPLICITY
from raenv.leo.settings import MAX_GRANTS_PER_PREAMBLE, LeoSettings, SatelliteSettings
from raenv.station.controls import Control, Controls, build_station_options
from raenv.station.observations import expand_bounds_by_pool, map_pool_entries


class SatelliteKnowledge(Columns):
    def __init__(self, task: LeoRach, observations: np.ndarray) -> None:
        super().__init__(task.base_names, observations)
        self._task = task

    @property
    def pool_shares(self) -> np.ndarray:
        """The share of each pool's preambles in each class, as (rows, pools, K + 1)."""
        return self._values[:, self._task.share_columns]

    @property
    def pool_loads(self) -> np.ndarray:
        """This slot's estimated UEs per preamble in each pool, as (rows, pools)."""
        shares = self.pool_shares
        return shares @ np.arange(shares.shape[-1], dtype=float)

    @property
    def shares(self) -> np.ndarray:
        """The share of preambles in each class, as (rows, K + 1). Pools count equally."""
        return self.pool_shares.mean(axis=1)

    @property
    def load(self) -> np.ndarray:
        """This slot's estimated UEs per preamble. Pools count equally."""
        return self.pool_loads.mean(axis=1)

    def _get_beam_columns(self, name: str) -> np.ndarray:
        first_column = self.names.index(f"{name}_0")
        return self._values[:, first_column : first_column + self._task.settings.beams]

    @property
    def beam_rates(self) -> np.ndarray:
        """The estimated UEs that become due in a slot, per preamble, as (rows, beams)."""
        return self._get_beam_columns("rate")

    @property
    def dark_slots(self) -> np.ndarray:
        """The slots since each beam was lit, as (rows, beams)."""
        dark, settings = self._get_beam_columns("dark"), self._task.settings
        return np.rint(settings.beams / settings.receivers * dark / np.maximum(1 - dark, 1e-7))


class LeoRach(LeoSystem[SatelliteSettings]):
    """The satellite sets each class's Step 3 probability, and any other controls, every slot.

    Observation: the share of preambles in each estimated class; the grants whose outcome has
        just reached it; the load's recent level and trend. With `ue_classes`, that for each pool.
        With `beams`, each one's time in the dark, estimated rate, and expected load.
    Action: `Box(-1, 1)`, built from physical values by `encode_action`.
    Reward: the slot's sum over UEs, divided by `preambles`. A UE earns 1 when admitted, and
        loses `failure_penalty` when it gives up and 1 for each `delay_scale_ms` that it spends.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = SATELLITE
    settings_class = SatelliteSettings
    ues_decide = False
    partner = LEO_UE
    interface_settings = ("controls", "action_levels")
    truth_names: tuple[str, ...] = ("starting", "retrying")

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__(given)
        if "beams" in self.settings.controls:
            self.paper_agent, self.rivals = "round-robin", ("round-robin",)
            self.truth_names += tuple(f"backlog_{n}" for n in range(self.settings.beams))

    def declare_actions(self) -> Controls:
        return Controls(self.settings, self.offered_controls())

    def offered_controls(self) -> dict[str, Control]:
        """Return what `controls` can name, other than barring and the partition."""
        return build_satellite_controls(self.settings)

    def options(self) -> list[Option]:
        table_options = [] if "probability" in self.settings.controls else [FIXED_RULE]
        return [*table_options, *super().options()]

    def get_station_options(self) -> list[Option]:
        by_beam = [BEAM_OBSERVATIONS] if self.settings.beams > 1 else []
        by_window = [WINDOW_OBSERVATIONS] if self.settings.has_orbits else []
        return [*build_station_options(self.settings, slot.begin), *by_beam, *by_window]

    @property
    def has_grant_limit(self) -> bool:
        has_multiple_grants = "grants" in self.settings.controls or np.max(self.settings.grants) > 1
        return super().has_grant_limit or bool(has_multiple_grants)

    def observation_bounds(self) -> Bounds:
        max_class = self.settings.max_multiplicity
        bounds: Bounds = {f"class_{estimate}": (0, 1) for estimate in range(max_class + 1)}
        # While the RTT shrinks, the outcomes of two slots can arrive together.
        max_grants = self._compute_max_feedback_slots() * MAX_GRANTS_PER_PREAMBLE
        for outcome in ("decoded", "collided", "unused"):
            bounds[f"grants_{outcome}"] = (0, max_grants)
        bounds |= {"recent_load": (0, max_class), "load_trend": (-max_class, max_class)}
        if "barring" in self.settings.controls:
            # Barring keeps the load constant, so only a long average indicates the backlog.
            bounds["long_load"] = (0, max_class)
        elevation: Bounds = {"elevation": (0, 1)} if self.settings.has_pass else {}
        elevation |= WINDOW_BOUNDS if self.settings.has_orbits else {}
        limits = {"dark": (0, 1), "rate": (0, max_class), "expected": (0, max_class)}
        beams = range(self.settings.beams if self.settings.beams > 1 else 0)
        by_beam: Bounds = {f"{name}_{n}": limit for name, limit in limits.items() for n in beams}
        return expand_bounds_by_pool(self.settings, bounds) | elevation | by_beam

    def seen_places(self) -> dict[str, tuple[str, int]]:
        grants = (f"grants_{outcome}" for outcome in ("decoded", "collided", "unused"))
        rows = dict.fromkeys((*grants, "recent_load", "load_trend", "long_load", "pool_share"), 1)
        return map_pool_entries(self.settings, rows | {"class_": MAX_MULTIPLICITY + 1})

    @functools.cached_property
    def share_columns(self) -> np.ndarray:
        """The observation columns of each pool's class shares, as (pools, K + 1)."""
        shares = [n for n, name in enumerate(self.base_names) if name.startswith("class_")]
        return np.reshape(shares, (-1, self.settings.max_multiplicity + 1))

    @property
    def implied_defaults(self) -> dict[str, Any]:
        if "barring" in self.settings.controls:
            return self.settings.get_barring_defaults(
                self.settings.orbits, self.settings.orbit_speedup
            )
        return self.settings.hopping_defaults if "beams" in self.settings.controls else {}

    def _compute_max_feedback_slots(self) -> int:
        return 1 + math.ceil(np.ptp(self.coverage.rtt_range_ms) / self.settings.slot_ms)

    def known(self, observations: np.ndarray) -> SatelliteKnowledge:
        return SatelliteKnowledge(self, observations)

    def get_default_probabilities(self, pool: int = 0) -> np.ndarray:
        probability = self.settings.probability
        if "probability" in self.settings.controls:
            return super().get_default_probabilities()
        if isinstance(probability, str):
            return self.compute_p_star(probability == "p-star-exact", pool)
        return np.rint(np.array([probability]) * PROBABILITY_STEPS) / PROBABILITY_STEPS

    def config_values(self) -> dict[str, Any]:
        return super().config_values() | self.declare_actions().config_values()


class UeKnowledge(Columns):
    @property
    def estimated_class(self) -> np.ndarray:
        return self._values[:, 1 : self.names.index("load")].argmax(axis=1) + 1

    @property
    def age_ms(self) -> np.ndarray:
        return AGE_SCALE_MS * self.age / np.maximum(1 - self.age, 1e-7)


class LeoRachUe(LeoSystem[LeoSettings]):
    """Each UE that got a RAR decides for itself whether to send Step 3.

    Observation: its preamble's estimated class, one-hot; the broadcast estimate of UEs per
        preamble; its own attempts and age; with `ue_classes`, its own class.
    Action: 0 to defer, 1 to send. With `power_levels_db`, k sends at level k.
    Reward: the sum over a preamble's contenders, given with the last of them.
    Episode end: truncated after `episode_slots`; terminated once traffic that ends is served.
    """

    id = LEO_UE
    settings_class = LeoSettings
    partner = SATELLITE
    policy_axes = ("load", "class", None)
    interface_settings = ("power_levels_db",)

    def options(self) -> list[Option]:
        if self.station is None:
            return [*super().options(), FREE_UES]
        settings = self.station.settings
        is_bound = "probability" in {*settings.controls, *settings.model_fields_set}
        return [*self.station.options(), BOUND_UES if is_bound else FREE_UES]

    def declare_actions(self) -> UeChoices:
        return UeChoices(1 + len(self.power_levels_db))

    def observation_bounds(self) -> Bounds:
        max_class = self.settings.max_multiplicity
        return {
            **{f"class_{estimate}": (0, 1) for estimate in range(1, max_class + 1)},
            "load": (0, max_class),
            "attempts": (0, 1),
            "age": (0, 1),
        }

    def known(self, observations: np.ndarray) -> UeKnowledge:
        return UeKnowledge(self.base_names, observations)
