"""A renderer of the beam map, with each beam's waiting UEs and illumination."""

from typing import Any

import numpy as np

from raenv.core.records import NO_INDEX
from raenv.engine.memory import Batch
from raenv.reports.frames.base import Renderer

_MAX_LABELS = 37
_LIT_COLOUR = "#E69F00"


class BeamsRenderer(Renderer):
    resource_name = "preamble"
    mosaic = [["map", "resources"], ["map", "backlog"], ["map", "delay"]]

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        from matplotlib.collections import PolyCollection

        beams, map_axes = self.task.coverage.beams, axes["map"]
        centres = beams["x"] + 1j * beams["y"]
        corners = centres[:, None] + 0.54 * np.exp(1j * np.pi * (np.arange(6) + 0.5) / 3)
        self._cells = PolyCollection(
            [np.c_[cell.real, cell.imag] for cell in corners], cmap="Blues"
        )
        self._cells.set_clim(0, 2 * self.task.settings.preambles)
        map_axes.add_collection(self._cells)
        map_axes.autoscale_view()
        map_axes.set_aspect("equal")
        map_axes.set_axis_off()
        separator = "\n" if self.task.timeline else "  "  # the sky makes this panel narrower
        map_axes.set_title(f"The UEs that are due in each beam.{separator}Orange: lit.", fontsize=9)
        style = {"ha": "center", "va": "center", "fontsize": 8}
        labelled = centres if len(beams) <= _MAX_LABELS else ()
        self._labels = [map_axes.text(centre.real, centre.imag, "", **style) for centre in labelled]
        self._bars = self._create_bars(axes["resources"], 200)
        axes["resources"].set(ylabel="UEs", ylim=(0, 7), xticks=[])
        axes["resources"].set_title("The preambles of the lit beams", fontsize=9)
        axes["backlog"].set(xlabel="", ylabel="Backlog")
        return [self._cells, self._bars, *self._labels]

    def _update_artists(self, batch: Batch) -> None:
        super()._update_artists(batch)
        beams = batch.arrays.beams[0]
        is_lit = beams["receiver"] != NO_INDEX
        self._cells.set(
            array=beams["due"],
            edgecolor=np.where(is_lit, _LIT_COLOUR, "#BBBBBB"),
            linewidth=np.where(is_lit, 3, 0.5),
        )
        for label, due in zip(self._labels, beams["due"], strict=False):
            label.set(text=due, color="white" if due > self.task.settings.preambles else "black")

    def _render_text(self, batch: Batch) -> str:
        beams = batch.arrays.beams[0]
        cells = (
            f"{due}{'*' * int(receiver != NO_INDEX)}"
            for due, receiver in beams[["due", "receiver"]].tolist()
        )
        line = f"due in each beam, * if lit:  {' '.join(cells)}"
        return super()._render_text(batch).replace("\n", f"\n{line}\n", 1)
