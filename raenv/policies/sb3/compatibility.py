"""Comparison of a policy's training metadata with the task that it is to run on."""

from typing import Any

from raenv.core.setting_values import format_value
from raenv.core.system import System
from raenv.envs.training_metadata import TrainingMetadata, describe_task
from raenv.utils.errors import UsageError

# These define the meaning of the observation and the action.
_INTERFACE_SETTINGS = (
    "features",
    "observation",
    "controls",
    "action_levels",
    "max_multiplicity",
    "satellites",
)
_IGNORED_SETTINGS = ("episode_slots", "scenario")
_MAX_LISTED_VALUES = 8


def diff_settings(metadata: TrainingMetadata, task: System, name: str) -> dict[str, Any]:
    """Return the training values of the settings that differ in `task` or changed in training.

    Raises:
        UsageError: if a difference changes the observation or the action of the agent `name`.
    """
    if metadata["id"] != task.id:
        raise UsageError(f"Agent {name!r} was trained on {metadata['id']}, not {task.id}.")
    current = describe_task(task)["settings"]
    changed = {
        key: value
        for key, value in metadata["settings"].items()
        if key in current and current[key] != value and key not in _IGNORED_SETTINGS
    }
    if current.get("devices") and "devices" not in metadata["settings"]:
        changed["devices"] = None
    interface_settings = dict.fromkeys((*_INTERFACE_SETTINGS, *task.interface_settings))
    conflicts = [key for key in interface_settings if key in changed]
    if not conflicts and metadata["observation_names"] != list(task.bounds):
        if not changed:
            names = ", ".join(metadata["observation_names"])
            raise UsageError(f"Agent {name!r} observes {names}, and not {', '.join(task.bounds)}.")
        likely_causes: list[str] = [
            key for key in ("satellite_pass", "ue_classes") if key in changed
        ]
        conflicts = likely_causes or list(changed)
    if conflicts:
        trained_text = ", ".join(f"{key}={changed[key]!r}" for key in conflicts)
        current_text = ", ".join(f"{key}={current[key]!r}" for key in conflicts)
        raise UsageError(
            f"Agent {name!r} was trained with {trained_text}, so it cannot run with {current_text}."
        )
    if "constraints" not in current and metadata["settings"].get("constraints"):
        changed["constraints"] = metadata["settings"]["constraints"]
    for key, values in metadata.get("met", {}).items():
        if key not in _IGNORED_SETTINGS:
            changed[key] = _format_values(values)
    return changed


def _format_values(values: list[Any]) -> str:
    """Format the values that one setting had during a training."""
    omitted_count = len(values) - _MAX_LISTED_VALUES
    if omitted_count > 0 and all(isinstance(value, int | float) for value in values):
        return (
            f"{len(values)} values from {format_value(min(values))} to {format_value(max(values))}"
        )
    words = [format_value(value) for value in values[:_MAX_LISTED_VALUES]]
    if omitted_count > 0:
        words.append(f"{omitted_count} more")
    return f"{', '.join(words[:-1])} and {words[-1]}"
