"""What a subclass of `System` declares: its attributes, and the methods that it overrides."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from raenv.compiler.copying import Function
from raenv.core.actions import Actions, UeChoices
from raenv.core.device_classes import DeviceClass
from raenv.core.hooks import Columns
from raenv.core.metrics import Metric
from raenv.core.parts import Part
from raenv.core.records import NEVER, Records
from raenv.core.settings import BaseSettings
from raenv.core.slot import Option, Slot
from raenv.core.timeline import Timeline
from raenv.traffic import CoverageWindow
from raenv.traffic.models.by_device import draw_disc_positions
from raenv.traffic.models.handover import CoveredArrivals
from raenv.traffic.sources import Arrivals, Traffic

# Each entry's lowest and highest value, and for an array its length.
type Bounds = dict[str, tuple[float, float] | tuple[float, float, int]]


class SystemDefinition[SettingsT: BaseSettings](ABC):
    """The declarative half of `System`, whose docstring describes the attributes."""

    id: ClassVar[str]
    settings_class: type[SettingsT]
    slot: ClassVar[Slot]
    replaces: ClassVar[Mapping[str, Function]] = {}
    # The modules whose functions `replaces` can name, beside the slot's stages.
    step_modules: ClassVar[tuple[ModuleType, ...]] = ()
    records: ClassVar[Records] = Records()
    parts: ClassVar[Mapping[str, Part]] = {}
    own_metrics: ClassVar[Mapping[str, Metric | None]] = {}
    ues_decide: ClassVar[bool] = True
    ues_decide_first: ClassVar[bool] = False
    # Set where `resolve` itself takes an action of 0 on a resource for a UE that has not sent.
    resolves_waits: ClassVar[bool] = False
    partner: ClassVar[str | None] = None
    paper_agent: str = "random"
    rivals: tuple[str, ...] = ("random",)
    reward_parts: tuple[str, ...] = ("admitted",)
    truth_names: tuple[str, ...] = ()
    # Whether `raenv train` always trains per terminal, since turn-based training learns poorly.
    trains_per_terminal: ClassVar[bool] = False
    # The settings that give the action its meaning.
    interface_settings: ClassVar[tuple[str, ...]] = ()
    # The settings that only the UEs' side has, beside a station.
    terminal_settings: ClassVar[tuple[str, ...]] = ("features",)
    # What `plot_policy` draws for UEs: two entries of the observation, and a choice or None.
    policy_axes: ClassVar[tuple[str, str, int | None] | None] = None
    # What a slot costs, in µs, for each resource, each attempt and each UE in the backlog.
    cost_us: tuple[float, float, float] = (0.005, 0.06, 0.0003)
    # "module:name" of the class that renders it.
    renderer_path: str = "raenv.reports.frames.base:Renderer"

    # Set by `System.__init__`.
    settings: SettingsT
    traffic: Traffic
    base_names: tuple[str, ...]

    # Required methods

    @property
    @abstractmethod
    def resources(self) -> int:
        """The number of preambles, pilots or channels."""

    @abstractmethod
    def observation_bounds(self) -> Bounds:
        """Return the observation's entries by name, each with its lowest and highest value.

        A third number makes an entry an array of that length: `x` becomes x_0, x_1, and so on.
        """

    # Optional methods

    def declare_actions(self) -> Actions:
        """Return the decider's actions. By default a UE sends or stays silent."""
        return UeChoices(2)

    def reward_weights(self) -> dict[str, float]:
        """Return the reward for each unit of each field of an `Outcome`."""
        return {"admitted": 1}

    def options(self) -> list[Option]:
        """Return the options that the settings select. A later one wraps or replaces an earlier."""
        return []

    def config_values(self) -> dict[str, Any]:
        """Return the config fields that are not settings of the same name."""
        return {}

    @property
    def classes(self) -> list[DeviceClass]:
        """The device classes. Named classes have separate metrics, and come first."""
        return self.settings.classes

    def pool_sizes(self) -> list[int]:
        """Return the initial resource count of each pool."""
        return [pool.size or self.resources for pool in self.settings.pools]

    def pool_starts(self) -> list[int]:
        """Return the index of each pool's first resource."""
        return [0, *itertools.accumulate(self.pool_sizes()[:-1])]

    def class_values(self, settings: Any) -> dict[str, Any]:
        """Return the fields of a class's record that are not its `settings` of the same name."""
        return {}

    def seen_places(self) -> dict[str, tuple[str, int]]:
        """Return (field, index) in `seen` for observation entries that have another name there."""
        return {}

    def arrays(self, size: int) -> Any:
        """Return `env.arrays` for `size` environments: a named tuple of arrays, or None."""
        return None

    def arrivals(self, seed: int) -> list[Arrivals]:
        """Return the arrival process of each class, for the episode with `seed`."""
        sources = enumerate(self.traffic.sources)
        if not self.has_gaps:
            return [Arrivals(source, seed + (index << 64)) for index, source in sources]
        find_window = functools.partial(self.find_window, seed=seed)
        return [CoveredArrivals(each, seed + (index << 64), find_window) for index, each in sources]

    @functools.cached_property
    def timeline(self) -> Timeline | None:
        """The satellites that serve the cell, or None without `orbits`."""
        settings: Any = self.settings
        return Timeline(settings, self.traffic.start_time) if settings.has_orbits else None

    @property
    def has_gaps(self) -> bool:
        """Whether UEs can sleep: with `orbits`, or if the system overrides `find_window`."""
        return (
            self.settings.has_orbits or type(self).find_window is not SystemDefinition.find_window
        )

    def find_window(self, slot: int, seed: int) -> CoverageWindow:
        """Return the first coverage window that ends after `slot`, in the episode with `seed`.

        `slot` is negative in a lead-in. By default the windows are those of `orbits`, if any.
        """
        if self.timeline is None:
            return CoverageWindow(-NEVER, -NEVER, NEVER)
        return self.timeline.find_service(slot, seed)[0]

    def start_window(self, batch: Any, index: int, window: CoverageWindow, seed: int) -> None:  # noqa: B027
        """Prepare environment `index` of `batch` for `window`, once the previous one has ended."""

    def start_episode(self, batch: Any, index: int) -> None:  # noqa: B027
        """Initialize the nonzero state of environment `index` of `batch`."""

    def place_devices(self, devices: np.ndarray, rng: np.random.Generator) -> None:
        """Set `x` and `y` in the records of one episode's devices. By default they fill a disc."""
        positions = draw_disc_positions(rng, len(devices))
        devices["x"], devices["y"] = positions.real, positions.imag

    def in_python(self, batch: Any, index: int) -> None:
        """Handle a call of `parts.in_python` from environment `index` of `batch`."""
        raise NotImplementedError

    def part_function(self, name: str) -> Any:
        """Return the function to compile for the part `name`, or None for the built-in one."""
        value = getattr(self.settings, name)
        return value if callable(value) else None

    def known(self, observations: np.ndarray) -> Columns:
        """Return the columns of `observations` by name, with the derived physical quantities."""
        return Columns(self.base_names, observations)

    def record_columns(self, ues: np.ndarray) -> dict[str, np.ndarray]:
        """Return extra columns for `raenv.records`, from the finished `ues`."""
        return {"distance_m": np.full(len(ues), np.nan)}

    @property
    def parking_groups(self) -> int:
        """The number of groups for `parking.park`, including group 0; or 0 if no UE is parked."""
        return 0

    def get_traffic_end_slot(self) -> int:
        return getattr(self.settings, "duration_slots", NEVER)

    def slots_in_flight(self, load: float) -> float:
        """Estimate a UE's slots in flight under a good policy, at `load` new UEs per resource."""
        return 2 * estimate_attempts(load, 1 / math.e, self.settings.max_attempts)

    @property
    def delay_resolution_ms(self) -> float:
        """Admitted UEs' delays that are closer than this may be taken as one."""
        return self.settings.slot_ms

    @property
    def implied_defaults(self) -> dict[str, Any]:
        """The defaults that other settings override."""
        return {}

    @property
    def is_slow(self) -> bool:
        """Whether each slot runs something in Python."""
        return False


def estimate_attempts(load: float, capacity: float, max_attempts: int) -> float:
    """Estimate a UE's mean attempts: 1 at a `load` of 0, and `max_attempts` near `capacity`."""
    return 1 / max(1 - load / capacity, 1 / max_attempts)
