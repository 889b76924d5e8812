"""A renderer of each UE's replicas in the last window, and of each resource's outcome."""

from typing import Any

import numpy as np

from raenv.engine.memory import Batch
from raenv.iot.records import MAX_REPLICAS
from raenv.reports.frames.base import ADMITTED, COLLIDED, COLOURS, Renderer

_MAX_UE_ROWS = 60


def _list_replicas(attempts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `attempts` and the resource of each replica."""
    is_sent = np.arange(MAX_REPLICAS) < attempts["replicas"][:, None]
    return is_sent.nonzero()[0], attempts["replica_resources"][is_sent]


class IotRenderer(Renderer):
    mosaic = [["replicas", "resources"], ["backlog", "delay"]]

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        from matplotlib.ticker import MaxNLocator

        panel = axes["replicas"]
        self._links = panel.hlines([], [], [], linewidth=0.5)
        self._replicas = panel.scatter([], [], s=9, marker="s", linewidths=0)
        panel.set(xlim=(-1, self.task.resources), ylim=(0, 1), xlabel="Resource", ylabel="UE")
        panel.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        self._bars = self._create_bars(axes["resources"], 170)
        axes["resources"].set(xlabel="Resource", ylabel="Replicas")
        return [self._links, self._replicas, self._bars]

    def _get_last_senders(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the last slot's resources, and the attempts on their satellite."""
        resources, attempts = super()._get_last_slot(batch)
        senders = attempts[attempts["replicas"] > 0]
        satellites = batch.pools["satellite"][0, resources["pool"][senders["resource"]]]
        return resources, senders[senders["satellite"] == satellites]

    def _label_satellites(self, batch: Batch) -> dict[int, str]:
        satellites = np.unique(self._get_last_senders(batch)[1]["satellite"]).tolist()
        labels = {index: self.task.timeline.orbits.names[index] for index in satellites}
        return labels or super()._label_satellites(batch)

    def _get_last_slot(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the replicas in the form of attempts, which the base class draws by resource."""
        resources, attempts = self._get_last_senders(batch)
        resources, indices = resources.copy(), _list_replicas(attempts)[1]
        resources["contenders"], is_decoded = (
            resources["replicas"],
            resources["is_decoded"][indices],
        )
        columns: Any = [indices, is_decoded, ~is_decoded]
        return resources, np.rec.fromarrays(columns, names=["resource", "admitted", "collided"])

    def _get_text_rows(self, resources: np.ndarray) -> dict[str, np.ndarray]:
        return {"replicas": resources["contenders"]}

    def _update_artists(self, batch: Batch) -> None:
        """Draw a row for each UE that has sent, with a line that joins its replicas."""
        super()._update_artists(batch)
        senders = self._get_last_senders(batch)[1][:_MAX_UE_ROWS]
        colours = COLOURS[np.where(senders["admitted"], ADMITTED, COLLIDED)]
        rows, resources = _list_replicas(senders)
        points = np.column_stack([resources, 1 + rows])
        self._replicas.set(offsets=points, facecolor=colours[rows])
        self._links.set(
            segments=[points[rows == row] for row in range(len(senders))], color=colours
        )
        self._expand_y_axis(self._replicas.axes, len(senders) + 1)
