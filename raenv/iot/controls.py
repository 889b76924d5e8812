"""What the satellite broadcasts: an access probability, the number of replicas and a least SNR."""

import numpy as np

from raenv.iot.records import MAX_REPLICAS, MIN_SNR_DB, IotEnv
from raenv.iot.settings import MAX_MIN_SNR_DB, IotSatelliteSettings
from raenv.station.controls import Control, get_setting_by_class
from raenv.station.slot import NOT_CONTROLLED, decode_level, set_barring, set_partition

_SNR_LEVEL_COUNT = MAX_MIN_SNR_DB - MIN_SNR_DB + 1


def build_satellite_controls(settings: IotSatelliteSettings) -> dict[str, Control]:
    """Return the controls other than barring and the partition."""
    replicas = {ue_class.name: max(ue_class.settings.degrees) for ue_class in settings.classes}
    return {
        "replicas": Control("replicas", replicas, range(1, settings.max_replicas + 1)),
        "min_snr": Control(
            "min_snr_db",
            get_setting_by_class(settings, "min_snr_db"),
            range(MIN_SNR_DB, MAX_MIN_SNR_DB + 1),
        ),
    }


def apply_action(env: IotEnv, action: np.ndarray) -> None:
    """Store the broadcast, which the UEs follow from the next window on."""
    config = env.config
    set_barring(env, action)
    set_partition(env, action)
    for class_index, ue_class in enumerate(env.classes):
        if config.replicas_at != NOT_CONTROLLED:
            level = decode_level(action[config.replicas_at + class_index], config.max_replicas)
            ue_class.mean_replicas = 1 + level
            for index in range(MAX_REPLICAS):
                ue_class.degree_cdf[index] = index >= level
        if config.min_snr_at != NOT_CONTROLLED:
            level = decode_level(action[config.min_snr_at + class_index], _SNR_LEVEL_COUNT)
            ue_class.min_snr_db = MIN_SNR_DB + level
