"""A renderer of the cell's UEs and each pilot's winner."""

from typing import Any

import numpy as np

from raenv.core.records import WAITING
from raenv.engine.memory import Batch
from raenv.mimo.cell import CORNERS
from raenv.reports.frames.base import ADMITTED, COLOURS, Renderer

_MAX_LABELS = 20


class MimoRenderer(Renderer):
    resource_name = "pilot"
    mosaic = [["cell", "pilots"], ["cell", "backlog"], ["cell", "delay"]]

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        cell, count = axes["cell"], self.task.resources
        border = np.append(CORNERS, CORNERS[0]) * self.task.settings.cell_radius_m
        cell.plot(border.real, border.imag, color="black", linewidth=1)
        cell.plot(0, 0, "^", color="black")
        cell.set(aspect="equal", xlabel="East (m)", ylabel="North (m)")
        cell.set_title("Blue: waiting UEs.  Green: each pilot's winner.", fontsize=9)
        axes["backlog"].set(xlabel="", ylabel="Backlog")
        (self._waiting,) = cell.plot([], [], ".", color="#0072B2", markersize=4)
        (self._winners,) = cell.plot([], [], "o", color=COLOURS[ADMITTED], markersize=12)
        self._labels = [
            cell.text(0, 0, str(pilot), ha="center", va="center", color="white", fontsize=8)
            for pilot in range(count if count <= _MAX_LABELS else 0)
        ]
        self._bars = self._create_bars(axes["pilots"], 200)
        axes["pilots"].set(ylim=(0, 8), ylabel="UEs")
        axes["pilots"].set_title("Contenders on each pilot", fontsize=9)
        return [self._waiting, self._winners, self._bars, *self._labels]

    def _update_artists(self, batch: Batch) -> None:
        super()._update_artists(batch)
        positions, radius_m = self.task.cell.positions, self.task.settings.cell_radius_m
        ues, (_, attempts) = batch.ues[0, : batch.states["ues_used"][0]], self._get_last_slot(batch)
        waiting = positions[ues["placement_index"][ues["status"] == WAITING]] * radius_m
        admitted_attempts = attempts[attempts["admitted"]]
        placement_indices = batch.logs.last_ues["placement_index"][: len(attempts)]
        winners = positions[placement_indices[attempts["admitted"]]] * radius_m
        self._waiting.set_data(waiting.real, waiting.imag)
        self._winners.set_data(winners.real, winners.imag)
        by_pilot = dict(zip(admitted_attempts["resource"].tolist(), winners, strict=True))
        for pilot, label in enumerate(self._labels):
            position = by_pilot.get(pilot, 0j)
            label.set(position=(position.real, position.imag), visible=pilot in by_pilot)
