"""The setting `ue_classes`: classes of devices, and the resource pools that they pick from."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from raenv.utils.errors import UsageError, find_nearest, make_lookup_error, validate_integer

MAX_CLASSES = 8
DOTTED_PREFIX = "ue_classes."
LIMITS = ("max_attempts", "deadline_ms")
SHARED = "shared"
_LOAD_KEYS = {"traffic", "arrivals", "inactive_ues"}
# A class's name is the suffix of its columns, so it must differ from their existing suffixes.
_RESERVED_SUFFIXES = (SHARED, "ci", "diff", "upper", "weight", "ms", "mj")


class DeviceClass(NamedTuple):
    name: str
    settings: Any  # the environment's, with the class's overrides
    weight: float = 1
    reserve: int | None = None


class ResourcePool(NamedTuple):
    name: str  # that of its class, or "shared" if it has several
    size: int
    members: tuple[int, ...]  # the indices of its classes


def expand_dotted_names(
    user_settings: Mapping[str, Any], scenario: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge `ue_classes.CLASS.KEY` names into the classes of `user_settings` or `scenario`."""
    values = {
        name: value for name, value in user_settings.items() if not name.startswith(DOTTED_PREFIX)
    }
    changes: dict[str, dict[str, Any]] = {}
    for name in [name for name in user_settings if name not in values]:
        if name.count(".") != 2:
            raise UsageError(f"{name} must name a class and a key, as in ue_classes.urgent.weight.")
        _, class_name, key = name.split(".")
        changes.setdefault(class_name, {})[key] = user_settings[name]
    if changes:
        classes = validate_layout(values.get("ue_classes", scenario.get("ue_classes")))
        _validate_class_names(changes, classes)
        changed = {name: {**classes.get(name, {}), **items} for name, items in changes.items()}
        values["ue_classes"] = {**classes, **changed}
    return values


def _validate_class_names(
    changes: Mapping[str, Mapping[str, Any]], classes: Mapping[str, Any]
) -> None:
    """Raise for a misspelled class name, which would add a class with the common load."""
    with_load = [name for name, overrides in changes.items() if overrides.keys() & _LOAD_KEYS]
    for name in changes.keys() - classes.keys():
        if classes and (name not in with_load or find_nearest(name, classes)):
            hint = " To add a class, give it its own traffic and a name unlike the others."
            raise UsageError(f"{make_lookup_error('class in ue_classes', name, classes)}{hint}")
        if name not in with_load and find_nearest(name, with_load):
            raise make_lookup_error("class in ue_classes", name, with_load)


def validate_layout(classes: object) -> Mapping[str, Any]:
    """Return `classes`, after checking that it maps valid class names to dicts."""
    classes = {} if classes is None else classes
    if not isinstance(classes, Mapping) or not all(
        isinstance(overrides, Mapping) for overrides in classes.values()
    ):
        raise UsageError("it takes a dict for each class, as in {'urgent': {'deadline_ms': 100}}")
    if len(classes) > MAX_CLASSES:
        raise UsageError(f"there may be at most {MAX_CLASSES} classes, not {len(classes)}")
    if len({str(name).lower() for name in classes}) < len(classes):
        raise UsageError(f"The classes {', '.join(classes)} must differ in more than letter case")
    for name in classes:
        is_identifier = isinstance(name, str) and re.fullmatch(r"[^\W\d_]\w*", name)
        if not is_identifier or name.rsplit("_")[-1] in _RESERVED_SUFFIXES:
            raise UsageError(
                f"{name!r} cannot name a class. Start with a letter, go on with letters, digits "
                f"and _, and do not end in {', '.join(_RESERVED_SUFFIXES)}"
            )
    return classes


def resolve_classes(settings: Any) -> list[DeviceClass]:
    """Return the validated classes of `settings`."""
    classes = []
    for name, overrides in settings.ue_classes.items():
        try:
            classes.append(_resolve_class(settings, name, dict(overrides)))
        except UsageError as error:
            raise UsageError(f"In the class {name!r} of ue_classes: {error}") from None
    return classes


def _resolve_class(settings: Any, name: str, overrides: dict[str, Any]) -> DeviceClass:
    resources = settings.resource_setting
    keys = [*settings.class_keys, "weight", *filter(None, [resources])]
    for key in overrides.keys() - keys:
        raise make_lookup_error("key", key, keys)
    if "weight" in overrides and settings.reward_fn is not None:
        raise UsageError("weight has no effect beside reward_fn, which sees each class itself.")
    weight, reserve = overrides.pop("weight", 1), overrides.pop(resources, None)
    if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight <= 1e6:
        raise UsageError(f"weight={weight!r} must be a number from 0 to 1,000,000.")
    if reserve is not None:
        reserve = int(reserve) if isinstance(reserve, float) and reserve % 1 == 0 else reserve
        reserve = validate_integer(resources, reserve, 1, getattr(settings, resources))
    return DeviceClass(name, settings.with_values(overrides), float(weight), reserve)


def find_unused_settings(settings: Any) -> dict[str, str]:
    """Return the common `settings` that affect no class, each with the reason."""
    by_class = [ue_class.settings.find_unused() for ue_class in settings.classes]
    reasons = {key: unused[key] for unused in by_class for key in unused.keys() & {"episode_slots"}}
    for name in settings.class_keys:
        pairs = zip(by_class, settings.ue_classes.values(), strict=True)
        if all(name in unused or name in overrides for unused, overrides in pairs):
            reasons[name] = "as each of ue_classes has its own, or no use for it"
    return reasons


def build_pools(settings: Any) -> list[ResourcePool]:
    """Return the pools of `settings`. Their size is 0 in a system without reservations."""
    classes, total = settings.classes, getattr(settings, settings.resource_setting or "", 0)
    pools = [
        ResourcePool(ue_class.name, ue_class.reserve, (index,))
        for index, ue_class in enumerate(classes)
        if ue_class.reserve
    ]
    if sharing := tuple(index for index, ue_class in enumerate(classes) if not ue_class.reserve):
        name = classes[sharing[0]].name if len(sharing) == 1 else SHARED
        pools.append(ResourcePool(name, total - sum(pool.size for pool in pools), sharing))
    return pools


def check_reserves(settings: Any) -> None:
    """Raise if the reservations in `settings` exceed the resources, or leave a class none."""
    reserves = {cls.name: cls.reserve for cls in settings.classes if cls.reserve}
    if not reserves:
        return
    name, last = settings.resource_setting, settings.pools[-1]
    total = getattr(settings, name)
    listed = " and ".join(f"{size} for {class_name}" for class_name, size in reserves.items())
    if sum(reserves.values()) > total:
        raise UsageError(f"The reserves in ue_classes, {listed}, are more than {name}={total}.")
    if last.size == 0:
        raise UsageError(
            f"The class {settings.classes[last.members[0]].name!r} of ue_classes has no {name}: "
            f"the reserves, {listed}, take all of {name}={total}."
        )


def get_pool_suffixes(settings: Any) -> list[str]:
    """Return the suffix of each pool's entries in the station's observation."""
    pools = settings.pools
    return [f"_{pool.name}" for pool in pools] if len(pools) > 1 else [""]
