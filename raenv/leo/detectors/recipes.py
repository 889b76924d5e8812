"""What a detector's network is trained with: SNRs, hyperparameters and labelled samples."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raenv.leo.channel import compute_sinr_db
from raenv.leo.settings import LeoSettings

TRAINING_SNRS_DB = (-13.0, -12.0, -11.0, -10.0)
_BATCH_SIZE = 10_000
# The loads on the other roots during training, in UEs per preamble.
_TRAINING_LOADS = (0, 0.05, 0.15, 0.3, 0.5, 0.7, 1, 1.5)


def compute_training_snrs_db(settings: LeoSettings) -> tuple[float, ...]:
    """Return the SNRs to train on. With several roots they include the interference."""
    if settings.root_count == 1:
        return TRAINING_SNRS_DB
    # Round to a power of two, so that few sets of weights are trained.
    other_preambles = 2 ** round(math.log2(settings.other_roots_preambles))
    pairs = zip(itertools.cycle(TRAINING_SNRS_DB[::-1]), _TRAINING_LOADS)
    return tuple(
        round(compute_sinr_db(snr_db, load * other_preambles), 1) for snr_db, load in pairs
    )


class Recipe(NamedTuple):
    samples: int
    epochs: int
    batch: int
    learning_rate: float
    one_cycle: bool = True


# Section V: 70% of 100,000 samples at each of four SNRs.
PAPER_RECIPE = Recipe(280_000, 20, 32, 1e-3, one_cycle=False)


def draw_labelled_zones(
    settings: LeoSettings, count: int, snrs_db: Sequence[float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw (count, antennas, lags) magnitudes and their classes, balanced and shuffled.

    The SNRs are mixed. As in the paper, class K has exactly K UEs.
    """
    from raenv.leo.waveform import Receiver  # scipy is slow to import

    receiver, classes = Receiver(settings), settings.max_multiplicity + 1
    groups = rng.permutation(count) % (classes * len(snrs_db))
    zones = np.empty((count, settings.antennas, settings.cyclic_shift), np.float32)
    for group_index in range(classes * len(snrs_db)):
        snr_index, contenders = divmod(group_index, classes)
        rows = np.flatnonzero(groups == group_index)
        for first in range(0, len(rows), _BATCH_SIZE):
            batch_rows = rows[first : first + _BATCH_SIZE]
            zones[batch_rows] = receiver.draw_isolated_zones(
                rng, contenders, len(batch_rows), snrs_db[snr_index]
            )
    return zones, groups % classes
