"""The base station's controls, and how its slot decodes an action."""

import numpy as np

from raenv.mimo.records import MimoEnv
from raenv.mimo.settings import BaseStationSettings
from raenv.station.controls import Control, get_setting_by_class
from raenv.station.slot import NOT_CONTROLLED, decode_level, fraction, set_barring, set_partition

_MIN_RETRY = 0.01


def build_controls(settings: BaseStationSettings) -> dict[str, Control]:
    """Return the base station's controls, other than barring and the partition."""
    limits = range(1, max(get_setting_by_class(settings, "max_attempts").values()) + 1)
    return {
        "attempts": Control("attempts", get_setting_by_class(settings, "max_attempts"), limits),
        "threshold": Control("threshold", get_setting_by_class(settings, "effective_threshold")),
        "retry": Control("retry", get_setting_by_class(settings, "retry_probability")),
    }


def apply_action(env: MimoEnv, action: np.ndarray) -> None:
    """Set each class's broadcast parameters from an `action` in [-1, 1]."""
    config = env.config
    for i, ue_class in enumerate(env.classes):
        if config.attempts_at != NOT_CONTROLLED:
            ue_class.max_attempts = 1 + decode_level(
                action[config.attempts_at + i], config.max_attempt_limit
            )
        if config.threshold_at != NOT_CONTROLLED:
            ue_class.threshold = fraction(action[config.threshold_at + i])
        if config.retry_at != NOT_CONTROLLED:
            ue_class.retry_probability = max(fraction(action[config.retry_at + i]), _MIN_RETRY)
    set_barring(env, action)
    set_partition(env, action)
