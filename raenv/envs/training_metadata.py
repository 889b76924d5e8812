"""What a model was trained on. It is stored on the model's spaces, and so is saved with it."""

import copy
import weakref
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from gymnasium import Space

from raenv.core.system import System
from raenv.envs import wrapper_chain
from raenv.envs.view import View
from raenv.utils.caching import compute_digest

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

# Saved models contain this attribute name and the keys below, so none of them can be renamed.
_SPACE_ATTRIBUTE = "raenv_origin"
# The Gymnasium wrappers that can be rebuilt from their keyword arguments alone.
_REBUILDABLE_CLASSES = (
    *("RescaleObservation", "FlattenObservation", "ReshapeObservation", "DtypeObservation"),
    *("FrameStackObservation", "DelayObservation", "RescaleAction", "ClipAction"),
)


class WrapperMetadata(TypedDict):
    name: str
    alters: bool  # it is known to change observations or actions
    keywords: dict[str, Any] | None  # None if it cannot be rebuilt


class TrainingMetadata(TypedDict):
    """A plain dict, so that a saved model loads without raenv. `run.json` has the same keys."""

    id: str
    settings: dict[str, Any]
    observation_names: list[str]
    hooks: list[str]  # the settings that JSON cannot hold
    centres_partition: NotRequired[bool]
    in_worker: NotRequired[bool]  # the model ran in another process than the environment
    wrappers: NotRequired[list[WrapperMetadata]]  # innermost first; absent if unknown
    per_terminal: NotRequired[bool]
    met: NotRequired[dict[str, list[Any]]]  # all values of each setting that changed


_metadata_cache: weakref.WeakKeyDictionary[System, TrainingMetadata] = weakref.WeakKeyDictionary()


def describe_task(task: System) -> TrainingMetadata:
    """Return the metadata of a training on `task`. The result is shared; do not modify it."""
    if task not in _metadata_cache:
        settings = task.settings.serialize_values()
        if isinstance(times := settings.get("traffic"), list):
            settings["traffic"] = f"{len(times)}-times-{compute_digest(times)[:8]}"
        _metadata_cache[task] = {
            "id": task.id,
            "settings": settings,
            "observation_names": list(task.bounds),
            "hooks": [name for name, value in task.settings if _is_hook(name, value)],
        }
    if task.actions.centres_partition:
        return _metadata_cache[task] | {"centres_partition": True}
    return _metadata_cache[task]


def _is_hook(name: str, value: Any) -> bool:
    """Return whether a setting is a callable, or gives a UE class a function or array of times."""
    if name == "ue_classes":
        return not all(isinstance(ue_class.get("traffic", ""), str) for ue_class in value.values())
    return callable(value)


def has_linear_partition(metadata: TrainingMetadata, task: System) -> bool:
    """Return whether a stored policy sizes its pools in proportion to its action, as in 0.2.0."""
    return task.actions.centres_partition and not metadata.get("centres_partition")


def get_metadata(space: Space[Any]) -> TrainingMetadata | None:
    """Return the metadata that is attached to `space`, if any."""
    return getattr(space, _SPACE_ATTRIBUTE, None)


def attach_metadata[S: Space[Any]](space: S, metadata: TrainingMetadata) -> S:
    """Store `metadata` on `space`, and return `space`."""
    setattr(space, _SPACE_ATTRIBUTE, metadata)
    return space


def merge_metadata(earlier: TrainingMetadata, later: TrainingMetadata) -> TrainingMetadata:
    """Return the metadata of a training that used the `earlier` settings and then the `later`."""
    if earlier["id"] != later["id"]:
        return later
    value_history = dict(earlier.get("met", {}))
    for name, value in later["settings"].items():
        values = value_history.get(name) or [earlier["settings"].get(name, value)]
        if value not in values:
            value_history[name] = [*values, value]
    settings = earlier["settings"] | later["settings"]
    return earlier | later | {"settings": settings, "met": value_history}


def record_training(model: BaseAlgorithm | None, view: View, env_indices: list[int]) -> None:
    """Update the metadata of `model`, which has started episodes in `env_indices` of `view`."""
    if model is None or model.env is None or not env_indices:
        return
    previous = get_metadata(model.observation_space)
    tasks = list(dict.fromkeys(view.simulators.placements[i].simulator.task for i in env_indices))
    metadata = previous if previous and "wrappers" in previous else describe_task(tasks[0])
    for task in tasks:
        metadata = merge_metadata(metadata, describe_task(task))
    wrappers = filter(wrapper_chain.may_transform, wrapper_chain.get_chain(model.env))
    metadata = metadata | {
        "wrappers": list(map(_describe_wrapper, wrappers)),
        "per_terminal": view.per_terminal,
    }
    if repr(metadata) == repr(previous):  # `==` fails where a wrapper's keywords are arrays
        return
    if not any(view is base_env for base_env in wrapper_chain.get_base_envs(model.env)):
        return  # `view` is the evaluation environment of a callback
    for name in ("observation_space", "action_space"):
        # A copy, since another model may train on the same environment behind other wrappers.
        space = attach_metadata(copy.copy(getattr(model, name)), metadata)
        setattr(model, name, space)
        setattr(model.policy, name, space)


def _describe_wrapper(wrapper: wrapper_chain.AnyEnv) -> WrapperMetadata:
    library_name, keywords = wrapper_chain.get_library_name(type(wrapper)), None
    is_single_env = "Wrapper" in wrapper_chain.get_library_bases(wrapper)
    if library_name == "VecFrameStack":
        keywords = {"n_stack": wrapper.stacked_obs.n_stack}
    elif library_name in _REBUILDABLE_CLASSES and is_single_env:
        keywords = dict(wrapper._saved_kwargs)
    is_transforming = wrapper_chain.is_transforming(wrapper)
    return {"name": type(wrapper).__name__, "alters": is_transforming, "keywords": keywords}
