"""Stored fits: those bundled in `fits.json`, by agent name, and those in the user's cache."""

import copy
import functools
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

import raenv
from raenv.catalog.schemes import SCHEMES
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.core.settings import BaseSettings
from raenv.core.system import System
from raenv.utils.caching import (
    compute_digest,
    compute_source_digest,
    load_or_compute_arrays,
    save_text,
)
from raenv_baselines.fitting.evaluator import ParametricPolicy
from raenv_baselines.fitting.probe import match_checksums, probe_policy, probe_task

BUNDLED_FITS_PATH = Path(__file__).parents[1] / "shipped" / "fits.json"
_IRRELEVANT_SETTINGS = ("scenario", "episode_slots", "cell_radius_m")


class BundledFit(TypedDict):
    id: str
    settings: dict[str, Any]
    fitted: dict[str, Any]  # `parameters` in physical units, for readers of the file
    parameters: list[float]
    checksums: list[float]


def read_bundled_fits() -> dict[str, list[BundledFit]]:
    return json.loads(BUNDLED_FITS_PATH.read_bytes())


def write_bundled_fits(fits_by_agent: dict[str, list[BundledFit]]) -> None:
    """Write `fits.json` in sorted order, with one line for each fit."""
    blocks = (
        f'"{name}": [\n' + ",\n".join(sorted(map(json.dumps, fits))) + "\n]"
        for name, fits in sorted(fits_by_agent.items())
    )
    save_text(BUNDLED_FITS_PATH, "{\n" + ",\n".join(blocks) + "\n}\n")


def get_agent_name(policy: ParametricPolicy) -> str:
    """Return the public name of a built-in `policy`, or "" for a user's class."""
    class_path = f"{type(policy).__module__}:{type(policy).__qualname__}"
    schemes = {name: scheme.get_variant(policy.task.base_id()) for name, scheme in SCHEMES.items()}
    return next((name for name, scheme in schemes.items() if scheme.policy == class_path), "")


def find_bundled_parameters(policy: ParametricPolicy) -> np.ndarray | None:
    """Return the bundled parameters for `policy` and its settings, unless the behaviour differs."""
    task, relevant_settings = policy.task, _get_relevant_settings(policy.task.settings)
    for fit in read_bundled_fits().get(get_agent_name(policy), []):
        if fit["id"] != task.id:
            continue
        if _get_relevant_settings(task.settings_class.build(fit["settings"])) == relevant_settings:
            parameters = np.array(fit["parameters"])
            if match_checksums(fit["checksums"], compute_checksums(policy, parameters)):
                return parameters
    return None


def compute_checksums(policy: ParametricPolicy, parameters: np.ndarray) -> list[float]:
    """Return the behaviour checksums of `policy` with `parameters` on its task."""
    task, policy = policy.task, copy.copy(policy)
    policy.set_parameters(parameters[None])
    task_probe = load_or_compute_arrays("probes", _compute_task_key(task), lambda: probe_task(task))
    return probe_policy(policy, task_probe)


def load_cached_parameters(
    policy: ParametricPolicy, budget_seconds: float, fit: Callable[[], np.ndarray]
) -> np.ndarray:
    """Return the cached parameters of `policy`, and call `fit` if the cache has none."""
    try:
        key = compute_digest(
            budget_seconds, compute_fingerprint(type(policy)), _compute_task_key(policy.task)
        )
    except pickle.PicklingError, TypeError:  # no key could tell this hook from another
        return fit()
    return load_or_compute_arrays("fits", key, lambda: {"parameters": fit()})["parameters"]


def _get_relevant_settings(settings: BaseSettings) -> dict[str, Any]:
    ignored = (*settings.find_unused(), *_IRRELEVANT_SETTINGS)
    # Iterating over `settings` would also yield its cached properties.
    names = [name for name in type(settings).model_fields if name not in ignored]
    values = {name: getattr(settings, name) for name in names}
    return {name: float(value) if type(value) is int else value for name, value in values.items()}


def _compute_task_key(task: System) -> str:
    """Return a cache key that covers the settings and the code of `task`."""
    values = _get_relevant_settings(task.settings)
    if detection := getattr(task, "detection", None):
        values["detector"] = detection.detection_cdf
    traces = [
        [getattr(source, f"trace_{name}", None) for name in ("slots", "devices")]
        for source in task.traffic.sources
    ]
    # The loaded steps can differ from the files, as after a reload in a notebook.
    loaded_steps = task.slot, [option.steps for option in task.chosen_options]
    task_fingerprint = compute_fingerprint([task.id, type(task), values, traces, loaded_steps])
    return compute_digest(_compute_source_digest(), task_fingerprint)


@functools.cache
def _compute_source_digest() -> str:
    return compute_source_digest(Path(raenv.__file__).parent, Path(__file__).parents[1])
