"""The satellite's controls, and how the slot decodes them from an action."""

import numpy as np

from raenv.leo.p_star import PROBABILITY_STEPS
from raenv.leo.records import LeoEnv
from raenv.leo.settings import BACKOFF_VALUES_MS, MAX_GRANTS_PER_PREAMBLE, SatelliteSettings
from raenv.station.controls import Control, get_setting_by_class
from raenv.station.slot import NOT_CONTROLLED, decode_level, set_barring, set_partition

_BACKOFF_MS = np.array(BACKOFF_VALUES_MS, float)


def build_satellite_controls(settings: SatelliteSettings) -> dict[str, Control]:
    """Build the satellite's controls, other than barring and the partition."""
    estimates, pools = np.arange(1, settings.max_multiplicity + 1), settings.pools
    probabilities = {pool.name: 1 / estimates**1.5 for pool in pools}
    grants = {pool.name: np.resize(settings.grants, len(estimates)) for pool in pools}
    return {
        "probability": Control("probability", probabilities, has_default=False),
        "backoff": Control(
            "backoff_ms", get_setting_by_class(settings, "backoff_ms"), BACKOFF_VALUES_MS
        ),
        "grants": Control("grants", grants, range(1, MAX_GRANTS_PER_PREAMBLE + 1)),
        "two_step": Control("two_step", {"": settings.two_step_probability}),
        "beams": Control("beams", {f"beam {index}": 0.5 for index in range(settings.beams)}),
    }


def apply_action(env: LeoEnv, action: np.ndarray) -> None:
    """Set the RARs, backoff, barring and partition from an action in [-1, 1]."""
    config = env.config
    for pool_index in range(len(env.pools)):
        offset = pool_index % config.pool_count * (env.arrays.rars.shape[2] - 1)  # beams share them
        for rar in env.arrays.rars[env.env_index, pool_index, 1:]:
            if config.probability_at != NOT_CONTROLLED:
                steps = decode_level(action[config.probability_at + offset], PROBABILITY_STEPS + 1)
                rar.probability = steps / PROBABILITY_STEPS
            if config.grants_at != NOT_CONTROLLED:
                rar.grants = 1 + decode_level(
                    action[config.grants_at + offset], MAX_GRANTS_PER_PREAMBLE
                )
            offset += 1
    if config.backoff_at != NOT_CONTROLLED:
        for class_index, ue_class in enumerate(env.classes):
            indicator = decode_level(action[config.backoff_at + class_index], len(_BACKOFF_MS))
            ue_class.backoff_ms = _BACKOFF_MS[indicator]
    set_barring(env, action)
    set_partition(env, action)
