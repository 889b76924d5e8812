"""Looking a system up by its environment id, and creating its task."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from raenv.catalog.registry import TASKS
from raenv.core.system import PARTNER_HINT, System
from raenv.parallel import workers
from raenv.utils.errors import UsageError


def load_system(env_id: str) -> type[System]:
    """Return the system of `env_id`. As in Gymnasium, `"module:id"` first imports that module."""
    if isinstance(env_id, str) and ":" in env_id:
        module, env_id = env_id.split(":", 1)
        try:
            if env_id not in workers.received_ids:
                pkgutil.resolve_name(f"{module}:")
        except (ModuleNotFoundError, ValueError) as error:
            raise UsageError(f"{module}:{env_id} cannot be imported: {error}") from None
    return TASKS.load(env_id)


def make_task(env_id: str, user_settings: Mapping[str, Any]) -> System:
    """Create the task of `env_id` with `user_settings`.

    With `station=True` among those, the station and the UEs both decide.
    """
    station = user_settings.get("station", False)
    if not isinstance(station, bool | np.bool_):
        raise UsageError(
            f"station={station!r} must be True or False. To score a station's policy "
            "beside the UEs', pass raenv.Agent(ue_policy, station=policy)."
        )
    workers.store_settings(user_settings)
    return (load_ue_system(env_id) if station else load_system(env_id))(user_settings)


def load_ue_system(env_id: str) -> type[System]:
    """Return the system of `env_id`, or its partner if on `env_id` the station decides."""
    system = load_system(env_id)
    if (ue_system := system.find_decider_system("ue")) is None:
        raise UsageError(
            f"On {system.id} only the station decides, so it has no terminals. {PARTNER_HINT}"
        )
    return ue_system
