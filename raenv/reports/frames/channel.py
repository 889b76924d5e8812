"""A renderer of each node's transmissions and outcomes in a shared channel's last slots."""

from typing import Any

import numpy as np

from raenv.channel.records import SUCCESS
from raenv.channel.systems import RENDERED_SLOTS
from raenv.engine.memory import Batch
from raenv.reports.frames.base import ADMITTED, COLLIDED, COLOURS, IDLE, Renderer

_MAX_TEXT_ROWS = 32


class ChannelRenderer(Renderer):
    resource_name = "channel"

    def _compute_raster(self, batch: Batch) -> np.ndarray:
        """Return outcome codes as (nodes, slots), plus a last row for the neighbours' channel."""
        actions, feedback = batch.arrays.actions[0], batch.arrays.feedback[0]
        rows = (batch.states["slot"][0] + np.arange(-RENDERED_SLOTS, 0)) % len(feedback)
        actions, feedback = actions[:, rows], feedback[rows]
        is_delivered = feedback[np.arange(RENDERED_SLOTS), actions - 1] == SUCCESS
        raster = np.where(actions == 0, IDLE, np.where(is_delivered, ADMITTED, COLLIDED))
        channel_outcomes = np.take([IDLE, ADMITTED, COLLIDED], feedback[:, 0])
        return np.vstack([raster, channel_outcomes]) if self.task.settings.neighbours else raster

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        from matplotlib.colors import ListedColormap
        from matplotlib.ticker import MaxNLocator

        has_neighbours = bool(self.task.settings.neighbours)
        row_count = self.task.settings.device_count + has_neighbours
        self._image = axes["resources"].imshow(
            np.zeros((row_count, RENDERED_SLOTS)),
            ListedColormap(COLOURS),
            aspect="auto",
            interpolation="nearest",
            vmin=0,
            vmax=len(COLOURS) - 1,
            extent=(-RENDERED_SLOTS, 0, row_count - 0.5, -0.5),
        )
        axes["resources"].set(xlabel="Slots from now", ylabel="Node")
        axes["resources"].yaxis.set_major_locator(MaxNLocator(4, integer=True))
        if has_neighbours:
            axes["resources"].set_title("The last row is the neighbours' channel.", fontsize=9)
        return [self._image]

    def _update_artists(self, batch: Batch) -> None:
        self._image.set_data(self._compute_raster(batch))

    def _create_pool_labels(self) -> list[Any]:
        return []

    def _update_pools(self, batch: Batch) -> None:
        pass

    def _render_text(self, batch: Batch) -> str:
        symbols = np.array(list(".+x"))[self._compute_raster(batch)]
        names = [f"node {index}" for index in range(self.task.settings.device_count)]
        rows = list(zip([*names, "channel"], symbols, strict=False))
        lines = [f"{name:>9} {''.join(row)}" for name, row in rows[-_MAX_TEXT_ROWS:]]
        legend = "by slot:  . silent  + delivered  x collided\n"
        return "\n".join([self._format_title(batch), *lines, legend])
