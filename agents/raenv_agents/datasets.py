"""Training data for a user's classifier, and a detector's confusion matrix."""

import numpy as np

from raenv.catalog.registry import MIMO
from raenv.core.lookup import make_task
from raenv.core.setting_values import to_tuple
from raenv.leo.base import LeoSystem
from raenv.leo.detectors.recipes import compute_training_snrs_db, draw_labelled_zones
from raenv.leo.systems import LeoRach
from raenv.utils.errors import UsageError, validate_integer
from raenv.utils.progress import report_if_slow
from raenv_agents.sucre import generate_strongest_ue_dataset

MAX_SAMPLES = 20_000_000


def dataset(
    env_id: str, n: int, seed: int = 0, **settings: object
) -> tuple[np.ndarray, np.ndarray]:
    """Return `(inputs, labels)` for a classifier, shuffled, and scaled as they are at run time.

    LEO: (n, antennas, lags) correlation magnitudes, with balanced classes 0..K. `snr_db` may
    be a list, and is by default the paper's -13 to -10 dB, less other roots' interference.

    Massive MIMO: (n, entries) observations under SUCRe, labelled 1 where the UE is its pilot's
    strongest. Unless the load is given, they span the paper's grid of K0.

    Args:
        env_id, settings: as in `gym.make`.
        n: the number of samples.
        seed: the seed of the samples.
    """
    n, seed = validate_integer("n", n, 1, MAX_SAMPLES), validate_integer("seed", seed, 0, 2**32)
    snrs_db = to_tuple(settings.pop("snr_db")) if "snr_db" in settings else ()
    task = make_task(env_id, settings)
    snrs_db = tuple(task.with_settings(snr_db=snr_db).settings.snr_db for snr_db in snrs_db)
    if not isinstance(task, LeoSystem) and task.base_id() != MIMO:
        raise UsageError(
            f"There is no classifier to train on env_id={task.id!r}; expected a LEO id or {MIMO}."
        )
    with report_if_slow(f"Generating {n:,} samples"):
        if not isinstance(task, LeoSystem):
            return generate_strongest_ue_dataset(task, n, seed)
        rng = np.random.default_rng([seed, 2])  # independent of the detectors' training and tables
        return draw_labelled_zones(
            task.settings, n, snrs_db or compute_training_snrs_db(task.settings), rng
        )


def confusion(detector: object, **settings: object) -> np.ndarray:
    """Return `matrix[k, c]`, the probability that `detector` assigns class c to k UEs.

    It is measured under `settings`, at their `snr_db`, on 10,000 or more zones for each k. With
    balanced classes, the accuracy is the mean of the diagonal.
    """
    return LeoRach({**settings, "detector": detector}).detection.confusion.copy()
