"""Selection and validation of the hyperparameters for an algorithm on a task."""

import inspect
import json
import math
from annotationlib import Format
from collections.abc import Mapping
from typing import Any

from raenv.catalog.registry import IOT, LEO_UE, MIMO, SATELLITE
from raenv.core.system import System
from raenv.engine.terminals import make_terminal_task
from raenv.envs.sb3 import supports_traffic_groups
from raenv.policies.algorithms import (
    NETWORK_HYPERPARAMETERS,
    RECURRENT,
    TORCH_MODULE_BY_KEYWORD,
    get_algorithm_class,
    get_torch_class,
)
from raenv.policies.external import STATEFUL_POLICY_HINT
from raenv.utils.errors import UsageError, make_lookup_error, validate_integer
from raenv_agents.tuned_hyperparameters import ALL, PROFILES, Hyperparameters

# The hyperparameters that raenv itself reads. Those in `NETWORK_HYPERPARAMETERS` go into
# `policy_kwargs`, and all others are keyword arguments of the algorithm.
RAENV_HYPERPARAMETERS = (
    "steps",
    "n_envs",
    "anneal",
    "samples_per_update",
    "initial_action",
    "start_from_share",
    "per_terminal",
    "per_beam",
    "credit",
    "reward_scale",
    "traffic_group_size",
)
_RESERVED_KEYWORDS = ("self", "policy", "env", "seed", "tensorboard_log")
_OFF_POLICY_ALGORITHMS = ("sac", "td3", "dqn")
_POLICY_KWARGS_PREFIX = "policy_kwargs."
_MIN_LONG_PERIOD_SLOTS = 16
# With `per_terminal`, a batch has one row for each terminal of each environment.
_ON_POLICY_ROWS = 1024
_MIN_WIDE_ROWS, _MAX_WIDE_ROWS, _MIN_WIDE_ENVS, _WIDE_ROLLOUT_SIZE = 8192, 131_072, 8, 32_768


def get_tuned_hyperparameters(
    task: System, algorithm: str, overrides: Mapping[str, Any]
) -> Hyperparameters:
    """Return the tuned hyperparameters of `algorithm` on `task`, updated with `overrides`."""
    _validate_action_space(task, algorithm)
    overrides = _nest_policy_kwargs(overrides)
    per_terminal = bool(overrides.get("per_terminal", task.trains_per_terminal))
    per_beam = _supports_per_beam(task, algorithm) and overrides.get("per_beam", True)
    valid_names = _list_valid_names(task, algorithm, per_terminal, per_beam)
    _validate_per_terminal(task, algorithm, per_terminal)
    for name in overrides.keys() - valid_names:
        raise make_lookup_error(f"{algorithm} hyperparameter", name, valid_names)

    profiles = select_profiles(task, per_terminal, per_beam)
    values: Hyperparameters = {}
    for profile in profiles:
        values |= PROFILES[profile].get(ALL, {}) | PROFILES[profile].get(algorithm, {})
    values |= _compute_task_dependent_values(task, algorithm, profiles)
    terminal_count = 1
    if per_terminal:
        terminal_count = make_terminal_task(task.id, task.user_settings).settings.terminal_count
        values |= _choose_rollout_shape(task, algorithm, terminal_count, overrides)
    values = {name: value for name, value in values.items() if name in valid_names} | overrides
    _normalize_values(values, overrides)
    return values | _derive_update_sizes(task, algorithm, values, terminal_count)


def select_profiles(task: System, per_terminal: bool, per_beam: bool) -> list[str]:
    """Return the keys of `PROFILES` that apply to `task`, in increasing priority."""
    env_id, settings = task.base_id(), task.settings
    has_barring = "barring" in task.actions.columns
    has_long_period = has_barring and settings.control_period_slots >= _MIN_LONG_PERIOD_SLOTS
    fallback_id = LEO_UE if task.ues_decide else SATELLITE  # for a user's own system
    conditions = {
        "default": True,
        "ue_policy": task.ues_decide,
        env_id if env_id in PROFILES else fallback_id: True,
        "probability_control": (
            env_id == SATELLITE and settings.controls == ("probability",) and not task.actions.sizes
        ),
        "per_terminal": per_terminal,
        "single_node": getattr(settings, "nodes", None) == 1,
        "per_beam": per_beam,
        "barring": has_barring,
        "iot_station": env_id == IOT,
        "long_barring_period": has_long_period,
        "wake_up_barring": has_long_period and task.has_intermittent_coverage,
    }
    return [profile for profile, applies in conditions.items() if applies]


def _compute_task_dependent_values(
    task: System, algorithm: str, profiles: list[str]
) -> Hyperparameters:
    if algorithm == "ppo" and "probability_control" in profiles:
        default_action = task.actions.from_units(task.actions.default_units())
        return {"initial_action": default_action.astype(float).round(2).tolist()}
    if algorithm == "dqn" and "long_barring_period" in profiles:
        # The Huber loss fits the median of large rewards, and would ignore a rare collapse.
        max_slot_penalty = max(1, getattr(task.settings, "failure_penalty", 1))
        return {"reward_scale": 1 / (task.settings.control_period_slots * max_slot_penalty)}
    return {}


def _choose_rollout_shape(
    task: System, algorithm: str, terminal_count: int, overrides: Mapping[str, Any]
) -> Hyperparameters:
    """Return `n_envs`, and `n_steps` for a wide rollout, for training with `per_terminal`.

    Without a discount, PPO runs many environments for a few slots. Most terminals are idle, so a
    narrow batch has few active rows, and the policy overfits to one phase of the traffic.
    """
    has_user_shape = overrides.get("gamma") or "n_envs" in overrides
    if algorithm == "ppo" and not (task.trains_per_terminal or has_user_shape):
        row_count = min(max(_MIN_WIDE_ROWS, _MIN_WIDE_ENVS * terminal_count), _MAX_WIDE_ROWS)
        env_count = max(1, row_count // terminal_count)
        step_count = max(2, _WIDE_ROLLOUT_SIZE // (env_count * terminal_count))
        return {"n_envs": env_count, "n_steps": step_count}
    is_off_policy = algorithm in _OFF_POLICY_ALGORITHMS
    row_count = PROFILES["default"][algorithm]["n_envs"] if is_off_policy else _ON_POLICY_ROWS
    return {"n_envs": max(1, row_count // terminal_count)}


def _derive_update_sizes(
    task: System, algorithm: str, values: Hyperparameters, terminal_count: int
) -> Hyperparameters:
    """Return the hyperparameters that follow from the batch size, unless `values` has them."""
    row_count = validate_integer("n_envs", values["n_envs"], 1, 65_536) * terminal_count
    sizes = {}
    if algorithm in _OFF_POLICY_ALGORITHMS:
        sample_count = validate_integer(
            "samples_per_update", values["samples_per_update"], 1, 10**6
        )
        # SB3 counts `train_freq` in steps of the whole batch.
        sizes["train_freq"] = max(1, round(sample_count / row_count))
        sizes["gradient_steps"] = max(1, round(row_count / sample_count))
    elif algorithm in ("ppo", RECURRENT):
        minibatch_count = 8 if task.ues_decide else 4
        sizes["batch_size"] = max(2, row_count * values["n_steps"] // minibatch_count)
    return {name: size for name, size in sizes.items() if name not in values}


def _list_valid_names(
    task: System, algorithm: str, per_terminal: bool, per_beam: bool
) -> list[str]:
    signature = inspect.signature(get_algorithm_class(algorithm), annotation_format=Format.STRING)
    is_on_policy = algorithm not in _OFF_POLICY_ALGORITHMS
    is_gaussian = is_on_policy and not task.actions.sizes
    conditions = {
        "samples_per_update": not is_on_policy,
        "start_from_share": is_on_policy and task.base_id() == MIMO and algorithm != RECURRENT,
        "lstm_hidden_size": algorithm == RECURRENT,
        "credit": per_terminal,
        "traffic_group_size": is_on_policy and supports_traffic_groups(task),
        "per_beam": _supports_per_beam(task, algorithm),
        "initial_action": is_gaussian and not per_beam,
        "log_std_init": is_gaussian,
        **dict.fromkeys(_RESERVED_KEYWORDS, False),
    }
    names = dict.fromkeys((*RAENV_HYPERPARAMETERS, *NETWORK_HYPERPARAMETERS, *signature.parameters))
    return [name for name in names if conditions.get(name, True)]


def _supports_per_beam(task: System, algorithm: str) -> bool:
    return (
        algorithm in ("ppo", "a2c")
        and list(task.actions.columns) == ["beams"]
        and not task.actions.sizes
        and list(task.bounds)[-1].startswith("expected_")
    )


def _normalize_values(values: Hyperparameters, overrides: Mapping[str, Any]) -> None:
    """Validate `values`, and convert them in place to the form that `run.json` stores."""
    if "policy_kwargs" in values:
        values["policy_kwargs"] = _serialize_policy_kwargs(values["policy_kwargs"] or {})
        for name in values["policy_kwargs"].keys() & set(NETWORK_HYPERPARAMETERS):
            if name in overrides:
                raise UsageError(f"{name} is given both alone and in policy_kwargs; choose one.")
            values.pop(name, None)
    if "device" in values:
        values["device"] = str(values["device"])
    validate_integer("steps", values["steps"], 1, 10**12)
    reward_scale = values.get("reward_scale", 1)
    if not isinstance(reward_scale, int | float) or not 0 < reward_scale < math.inf:
        raise UsageError(f"reward_scale={reward_scale!r} must be a number above 0.")


def _nest_policy_kwargs(overrides: Mapping[str, Any]) -> Hyperparameters:
    """Move each `policy_kwargs.NAME` of the command line into the dict `policy_kwargs`."""
    nested = dict(overrides)
    for name in sorted(name for name in overrides if name.startswith(_POLICY_KWARGS_PREFIX)):
        entry = {name.removeprefix(_POLICY_KWARGS_PREFIX): nested.pop(name)}
        nested["policy_kwargs"] = _serialize_policy_kwargs(nested.get("policy_kwargs", {})) | entry
    return nested


def _serialize_policy_kwargs(policy_kwargs: object) -> dict[str, Any]:
    """Return `policy_kwargs` as JSON values, with torch's classes replaced by their names."""
    if not isinstance(policy_kwargs, Mapping):
        raise UsageError(f"policy_kwargs={policy_kwargs!r} must be a dict.")
    serialized = {}
    for name, value in policy_kwargs.items():
        if name in TORCH_MODULE_BY_KEYWORD and isinstance(value, type):
            value = value.__name__ if get_torch_class(name, value.__name__) is value else value
        try:
            serialized[name] = json.loads(json.dumps(value, default=lambda array: array.tolist()))
        except TypeError, AttributeError:
            raise UsageError(
                f"run.json cannot hold {name}={value!r}; expected a JSON value. Train such a "
                "model with Stable-Baselines3 on raenv.make_sb3_env."
            ) from None
    return serialized


def validate_device(hyperparameters: Mapping[str, Any]) -> str:
    """Return the `device`, if it is available. SB3 would silently replace a missing GPU."""
    import torch

    device = hyperparameters.get("device", "cpu")
    try:
        if device != "auto":
            torch.zeros(1, device=device)
    except (AssertionError, RuntimeError, ImportError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise UsageError(
            f"device={device} cannot be used here: {reason}. Pass --hyper device=cpu."
        ) from None
    return device


def requires_per_terminal(task: System, algorithm: str) -> bool:
    """Return whether `algorithm` can only train on `task` with one row for each terminal."""
    return algorithm == RECURRENT and task.ues_decide


def _validate_per_terminal(task: System, algorithm: str, per_terminal: bool) -> None:
    if per_terminal and not task.ues_decide:
        suggestion = f" Its UEs decide on {task.partner}." if task.partner else ""
        raise UsageError(
            f"--per-terminal trains UEs, and on {task.id} the station decides.{suggestion}"
        )
    if requires_per_terminal(task, algorithm) and not per_terminal:
        raise UsageError(
            f"{RECURRENT} needs --per-terminal on {task.id}. A memory {STATEFUL_POLICY_HINT}"
        )


def _validate_action_space(task: System, algorithm: str) -> None:
    if algorithm in ("sac", "td3") and task.actions.sizes:
        raise UsageError(f"{algorithm} needs continuous actions; here use ppo, a2c or dqn.")
    if algorithm == "dqn" and task.actions.shape:
        raise UsageError(
            "dqn needs one discrete action: control one value and set action_levels, as in "
            "controls=barring with action_levels=16."
        )
