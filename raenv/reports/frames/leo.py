"""A renderer of the preambles' true counts, estimated counts and outcomes."""

from typing import Any

import numpy as np

from raenv.engine.memory import Batch
from raenv.reports.frames.base import Renderer


class LeoRenderer(Renderer):
    resource_name = "preamble"

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        artists, preambles = super()._create_artists(axes), axes["resources"]
        (self._estimates,) = preambles.plot([], [], "o", color="black", markersize=2.5)
        preambles.set_ylim(0, self.task.settings.max_multiplicity + 0.5)
        preambles.set_title("Bars: true count.  Dots: the satellite's estimate.", fontsize=9)
        return [*artists, self._estimates]

    def _update_artists(self, batch: Batch) -> None:
        super()._update_artists(batch)
        preambles, _ = self._get_last_slot(batch)
        detected = np.flatnonzero(preambles["estimate"])
        self._estimates.set_data(detected, preambles["estimate"][detected])

    def _get_text_rows(self, resources: np.ndarray) -> dict[str, np.ndarray]:
        return super()._get_text_rows(resources) | {"estimate": resources["estimate"]}
