"""Deriving the partner, the UE or station side, of a user's subclass of a bundled system."""

from typing import Any

import pydantic

from raenv.catalog.registry import TASKS
from raenv.core.system import System

# The members that both sides can share, and those that concern only the deciding side.
_SHARED_MEMBERS = {"records", "replaces", "own_metrics"}
_ONE_SIDED_MEMBERS = {
    *("settings_class", "observation_bounds", "seen_places", "known", "truth_names"),
    *("offered_controls", "policy_axes", "renderer_path", "rivals", "paper_agent", "reward_parts"),
}


def inherits_partner(system: type[System]) -> bool:
    """Return whether `system` inherits a bundled partner, which lacks the subclass's changes."""
    return system.partner is not None and not any(
        "partner" in vars(cls) for cls in _list_user_classes(system)
    )


def derive_partner(system: type[System]) -> type[System] | None:
    """Return the bundled partner with the settings, records, steps and metrics of `system` added.

    Return None if `system` overrides anything else, since its methods are written for one side.
    """
    classes = _list_user_classes(system)
    settings_classes = _list_user_classes(system.settings_class)
    members = {name for cls in classes for name in vars(cls) if _is_declared(name)}
    methods = [name for cls in settings_classes for name in vars(cls) if _is_declared(name)]
    if members - _SHARED_MEMBERS - _ONE_SIDED_MEMBERS or methods:
        return None
    partner = TASKS.load(str(system.partner))
    for cls in reversed(classes):
        shared = {name: value for name, value in vars(cls).items() if name in _SHARED_MEMBERS}
        partner = type(cls.__name__, (partner,), shared | {"__module__": cls.__module__})
    bundled_fields = TASKS.load(system.base_id()).settings_class.model_fields
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in system.settings_class.model_fields.items()
        if any(name in cls.__annotations__ for cls in settings_classes)
        and (name not in bundled_fields or name in partner.settings_class.model_fields)
    }
    partner.settings_class = pydantic.create_model(
        system.settings_class.__name__,
        __base__=partner.settings_class,
        __module__=system.__module__,
        **fields,
    )
    return partner


def _list_user_classes(subclass: type) -> list[type]:
    libraries = ("raenv", "pydantic", "abc", "typing", "builtins")
    return [cls for cls in subclass.__mro__ if cls.__module__.partition(".")[0] not in libraries]


def _is_declared(name: str) -> bool:
    return name == "__init__" or not name.startswith(("__", "_abc_", "model_"))
