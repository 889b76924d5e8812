"""Drawing the arrivals of a long interval, at a cost for each arrival and not for each slot."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.random import Generator

from raenv.traffic import TRAFFIC_CHUNK
from raenv.traffic.models.base import Arrivals

# The slot of each arrival, and its device if the model assigns one.
type SparseArrivals = tuple[np.ndarray, np.ndarray | None]


@runtime_checkable
class SparseModel(Protocol):
    def draw_slots(self, slots: range, rng: Generator, episode: Arrivals) -> SparseArrivals:
        """Draw the arrivals in `slots`."""


def draw_interval(episode: Arrivals, slots: range) -> SparseArrivals:
    """Draw the arrivals in `slots`: whole chunks, all before slot 0 or all from it on.

    A model without `draw_slots` is drawn chunk by chunk.
    """
    model = episode.model
    slots = range(slots.start, min(slots.stop, model.slots))
    if not slots or (slots.start < 0 and not model.is_endless):
        return np.zeros(0, int), None
    if isinstance(model, SparseModel):
        rng = np.random.default_rng([episode.seed, slots.start % 2**63, 7])
        return model.draw_slots(slots, rng, episode)
    chunks = [
        np.arange(first, first + TRAFFIC_CHUNK).repeat(episode.draw_chunk(first))
        for first in slots[::TRAFFIC_CHUNK]
    ]
    return np.concatenate(chunks), None


def draw_poisson_slots(rng: Generator, load: float, slots: range) -> np.ndarray:
    """Draw the sorted slots of Poisson arrivals with the mean `load` in each of `slots`."""
    return np.sort(rng.integers(slots.start, slots.stop, rng.poisson(load * len(slots))))
