"""Registering a system's id with raenv, Gymnasium and PettingZoo."""

import re
from typing import TYPE_CHECKING

import gymnasium
import pettingzoo

from raenv.catalog.registry import TASKS
from raenv.parallel.workers import PicklableEnvId
from raenv.utils.errors import UsageError

if TYPE_CHECKING:
    from raenv.core.system import System

# The keywords of the functions that also take settings as keywords.
RESERVED_SETTING_NAMES = {
    "gym.make": ("id", "env_id", "render_mode", "max_episode_steps", "disable_env_checker"),
    "gym.make_vec": (
        *("num_envs", "autoreset_mode"),
        *("vectorization_mode", "vector_kwargs", "wrappers"),
    ),
    "raenv.make_sb3_env": ("n_envs", "seed", "per_terminal", "traffic_group_size"),
    "raenv.parallel_env": ("credit", "max_cycles", "station"),
    "raenv.compare": (
        *("agents", "sweep", "seeds", "slots", "warmup", "n_jobs", "scheduler"),
        *("per_seed", "baseline", "deterministic"),
    ),
    "raenv.capacity": ("failure_rate",),
    "raenv.Agent": ("policy", "name"),
    "train": ("out", "algorithm", "hyperparameters", "callback"),
}


def register(env_id: str, system: type[System]) -> None:
    """Register a custom system for every adapter, `compare`, `raenv train` and the general agents.

    Args:
        env_id: a name and a version, such as "Aloha-v0". Registering it again replaces it.
        system: a subclass of `raenv.System`. One of a bundled system also gets an id for its other
            side, such as "MineUe-v0" or "MineStation-v0" for "Mine-v0".
    """
    from raenv.core.partners import derive_partner, inherits_partner
    from raenv.core.system import System

    if not isinstance(env_id, str) or not re.fullmatch(r"\w[\w.-]*-v\d+", env_id):
        raise UsageError(f"The id {env_id!r} must be a name and a version, such as 'Aloha-v0'.")
    if isinstance(TASKS.get(env_id), str):
        raise UsageError(f"{env_id} is one of raenv's own ids. Give your system another.")
    if not isinstance(system, type) or not issubclass(system, System):
        raise UsageError(f"system={system!r} must be a subclass of raenv.System.")
    missing = [name for name in ("settings_class", "slot") if not hasattr(system, name)]
    if missing := missing + sorted(system.__abstractmethods__):
        raise UsageError(f"The system {system.__name__} lacks {' and '.join(missing)}.")
    _validate_setting_names(system)
    if not inherits_partner(system):
        _register_id(env_id, system)
    elif partner := derive_partner(system):
        partner_id = re.sub(r"(?=-v\d+$)", partner.get_decider_name().title(), env_id)
        is_available = not isinstance(TASKS.get(partner_id), str)
        _register_id(env_id, system, partner=partner_id if is_available else None)
        if is_available:
            _register_id(partner_id, partner, partner=env_id)
    else:
        _register_id(env_id, system, partner=None)


def _validate_setting_names(system: type[System]) -> None:
    for function_name, keywords in RESERVED_SETTING_NAMES.items():
        for name in sorted(system.settings_class.model_fields.keys() & keywords):
            raise UsageError(
                f"{system.__name__} has a setting named {name!r}, which {function_name} would take "
                f"for its own argument. Rename the setting, for example to 'system_{name}'."
            )


def _register_id(env_id: str, system: type[System], **members: str | None) -> None:
    if env_id not in TASKS:
        register_entry_points(env_id)
    # A subclass holds the id, so that one system can have several.
    namespace = {"id": env_id, "__doc__": system.__doc__, "__module__": system.__module__}
    TASKS[env_id] = type(system.__name__, (system,), namespace | members)


def register_entry_points(env_id: str) -> None:
    """Register `env_id` with Gymnasium and PettingZoo."""
    kwargs = {"env_id": env_id}
    gymnasium.register(
        env_id,
        "raenv.envs.single:RandomAccessEnv",
        vector_entry_point="raenv.envs.vector:RandomAccessVectorEnv",
        kwargs={"env_id": PicklableEnvId(env_id)},
        # The environment checks its own use, and a wrapper would hide it from help().
        order_enforce=False,
        disable_env_checker=True,
    )
    for api in ("parallel", "aec"):
        pettingzoo.register(api, env_id, f"raenv.envs.multi_agent:{api}_env", kwargs=kwargs)
