"""A station's action: conversion between physical values and levels or numbers in [-1, 1]."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from raenv.compiler.copying import Function
from raenv.core.actions import Actions
from raenv.core.slot import Option
from raenv.station.settings import StationSettings
from raenv.station.slot import NOT_CONTROLLED, make_barring_option, make_partition_option
from raenv.utils.errors import UsageError, make_lookup_error


class Control(NamedTuple):
    """One parameter that a station can set.

    Attributes:
        keyword: its name in `encode_action`.
        defaults: the value, or the row of values, of each class or pool, by name.
        allowed: the values that it takes, in order. Without them it takes a fraction from 0 to 1.
        has_default: False if `defaults` is only the initial point of a search.
    """

    keyword: str
    defaults: Mapping[str, Any]
    allowed: Any = ()
    has_default: bool = True

    @property
    def values(self) -> np.ndarray:
        return np.array(list(self.defaults.values()), float).ravel()

    @property
    def names(self) -> list[str]:
        """The label of each of `values`. A row has one for each estimated number of UEs."""
        return [
            ", ".join(filter(None, [owner, f"k = {k + 1}" * (np.size(row) > 1)]))
            for owner, row in self.defaults.items()
            for k in range(np.size(row))
        ]

    def to_units(self, values: np.ndarray) -> np.ndarray:
        """Validate physical `values`, and map them to [0, 1]."""
        if not len(self.allowed):
            if not ((values >= 0) & (values <= 1)).all():
                raise UsageError(f"{self.keyword}={values} is out of range: 0 to 1.")
            return values
        if not np.isin(values, self.allowed).all():
            raise UsageError(f"{self.keyword}={values} must be among {np.asarray(self.allowed)}.")
        return np.searchsorted(self.allowed, values) / max(len(self.allowed) - 1, 1)

    def spread(self, given: Any) -> np.ndarray:
        """Return a flat row from `given`: one value for all, a mapping by name, or all values."""
        values = np.array(list(self.defaults.values()), float)
        try:
            if isinstance(given, Mapping):
                for name in given.keys() - self.defaults.keys():
                    raise make_lookup_error(f"class in {self.keyword}", name, self.defaults)
                for row, name in enumerate(self.defaults):
                    values[row] = given.get(name, values[row])
            else:
                values[:] = (
                    given if np.size(given) < values.size else np.reshape(given, values.shape)
                )
        except UsageError:
            raise
        except ValueError, TypeError:
            raise UsageError(
                f"{self.keyword}={given} must be one value or {values.size}."
            ) from None
        return values.ravel()


def get_setting_by_class(settings: StationSettings, name: str) -> dict[str, Any]:
    """Return the value of the setting `name` for each class of `settings`, by class name."""
    return {ue_class.name: getattr(ue_class.settings, name) for ue_class in settings.classes}


class Controls(Actions):
    """The layout of the action for the `controls` in `settings`.

    Args:
        system_controls: the system's controls, in addition to barring and the partition.
    """

    def __init__(self, settings: StationSettings, system_controls: Mapping[str, Control]) -> None:
        pools, resource_count = settings.pools, getattr(settings, str(settings.resource_setting))
        reserves = {pool.name: pool.size for pool in pools[:-1]}
        self._available = {
            **system_controls,
            "barring": Control("barring", get_setting_by_class(settings, "barring")),
            "partition": Control("partition", reserves, range(1, resource_count)),
        }
        for name in set(settings.controls) - self._available.keys():
            raise make_lookup_error("control", name, self._available)
        self.selected = {name: self._available[name] for name in settings.controls}
        columns: dict[str, slice] = {}
        level_counts: list[int] = []
        for name, control in self.selected.items():
            columns[name] = slice(len(level_counts), len(level_counts) + len(control.values))
            level_count = len(control.allowed) or settings.action_levels or 0
            level_counts += [level_count] * len(control.values)
        super().__init__(*level_counts * bool(settings.action_levels), values=len(level_counts))
        self.columns, self._settings = columns, settings
        # The slot's value for an equal share, to which the middle of a continuous action maps.
        self._equal_share = 2 * (resource_count / len(pools) - 1) / max(resource_count - 2, 1) - 1
        self.centres_partition = "partition" in columns and len(pools) > 2 and not self.sizes

    def config_values(self) -> dict[str, Any]:
        """Return the config fields with which the slot decodes the action."""
        starts = {f"{name}_at": NOT_CONTROLLED for name in self._available}
        starts |= {f"{name}_at": columns.start for name, columns in self.columns.items()}
        return starts | {"barring_ms": self._settings.barring_ms}

    def for_slot(self, actions: np.ndarray) -> np.ndarray:
        if not self.sizes:
            return self._warp_partition(actions, 0, self._equal_share)
        return 2 * super().for_slot(actions) / np.maximum(self._max_levels, 1) - 1

    def from_units(self, units: np.ndarray) -> np.ndarray:
        return self._warp_partition(super().from_units(units), self._equal_share, 0)

    def _warp_partition(self, actions: np.ndarray, knee: float, target: float) -> np.ndarray:
        """Map the partition's columns piecewise linearly: `knee` to `target`, with ±1 fixed."""
        if not self.centres_partition:
            return actions
        warped, columns = actions.astype(np.float32), self.columns["partition"]
        warped[..., columns] = np.interp(actions[..., columns], (-1, knee, 1), (-1, target, 1))
        return warped

    def default_units(self) -> np.ndarray:
        return np.concatenate(
            [control.to_units(control.values) for control in self.selected.values()]
        )

    def encode(self, values: dict[str, Any]) -> np.ndarray:
        names = {control.keyword: name for name, control in self._available.items()}
        for keyword in values:
            if keyword not in names:
                raise make_lookup_error("control", keyword, names)
            if names[keyword] not in self.selected:
                raise UsageError(
                    f"{names[keyword]!r} is not among controls={self._settings.controls}."
                )
        units = self.default_units()
        for name, control in self.selected.items():
            if control.keyword in values:
                row = control.spread(values[control.keyword])
                units[self.columns[name]] = control.to_units(row)
            elif not control.has_default:
                raise UsageError(
                    f"encode_action needs {control.keyword}=, as it is among the controls."
                )
        self._validate_partition(self.to_physical(units).get("partition", np.zeros(0)))
        return self.from_units(units)

    def decode(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        batch_shape = actions.shape[: actions.ndim - len(self.shape)]
        if actions.shape != (*batch_shape, *self.shape) or actions.dtype.kind not in "biuf":
            raise UsageError(
                f"action is {actions.dtype} of shape {actions.shape}; expected numbers of shape "
                f"{self.shape}, or a batch of those."
            )
        self.check(actions)
        slot_values = self.for_slot(actions.astype(float)).reshape(*batch_shape, self.values)
        values = self.to_physical((slot_values.astype(float).clip(-1, 1) + 1) / 2)
        if "partition" in values:
            pool_ends = np.cumsum(values["partition"], axis=-1).clip(max=self.max_pool_ends)
            values["partition"] = np.diff(pool_ends, prepend=0)
        return values

    @property
    def max_pool_ends(self) -> np.ndarray:
        """The maximum cumulative sizes of a partition: each later pool keeps one resource."""
        resource_count = getattr(self._settings, str(self._settings.resource_setting))
        return np.arange(resource_count - len(self._settings.pools) + 1, resource_count)

    def _validate_partition(self, sizes: np.ndarray) -> None:
        name = str(self._settings.resource_setting)
        if sizes.sum() >= (total := getattr(self._settings, name)):
            raise UsageError(
                f"partition={sizes.tolist()} takes {sizes.sum()} of {name}={total}, and must "
                "leave at least one for the last pool."
            )

    def to_physical(self, units: np.ndarray) -> dict[str, np.ndarray]:
        """Convert rows of `units` to physical values, keyed by the keywords of `encode`."""
        if self.sizes:
            units = np.rint(units * self._max_levels) / np.maximum(self._max_levels, 1)
        values = {}
        for name, control in self.selected.items():
            selected = units[..., self.columns[name]]
            if level_count := len(control.allowed):
                indices = np.rint(selected * (level_count - 1)).astype(int)
                selected = np.asarray(control.allowed)[indices]
            values[control.keyword] = selected
        return values

    def physical_rows(self, values: np.ndarray) -> dict[str, tuple[list[str], np.ndarray]]:
        physical = self.to_physical((values.clip(-1, 1) + 1) / 2)
        return {
            control.keyword: (control.names, physical[control.keyword])
            for control in self.selected.values()
        }

    def describe(self, units: np.ndarray) -> dict[str, Any]:
        return {
            keyword: values.round(3).item() if len(values) == 1 else tuple(values.round(3).tolist())
            for keyword, values in self.to_physical(units).items()
        }


def build_station_options(settings: StationSettings, begin: Function) -> list[Option]:
    """Return the barring and partition options, which wrap the stage `begin`."""
    options = [make_barring_option(begin)] if settings.has_barring else []
    return options + ([make_partition_option(begin)] if "partition" in settings.controls else [])


def build_passive_config(*names: str) -> dict[str, Any]:
    """Return the config for a station that does not act, given its controls' `names`."""
    starts = {f"{name}_at": NOT_CONTROLLED for name in (*names, "barring", "partition")}
    return starts | {"barring_ms": 0}
