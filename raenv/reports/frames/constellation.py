"""A renderer of the satellites' positions, loads and preambles."""

from typing import Any

import numpy as np

from raenv.engine.memory import Batch
from raenv.reports.frames.base import Renderer

_MAX_LABELS = 12


class ChoicesRenderer(Renderer):
    """The satellites' preambles. With `orbits`, the sky shows each choice's index."""

    resource_name = "preamble"

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        self._bars = self._create_bars(axes["resources"], 200)
        axes["resources"].set(xlabel="Preambles, satellite by satellite", ylabel="UEs", ylim=(0, 7))
        return [self._bars]

    def _compute_loads(self, batch: Batch) -> np.ndarray:
        preambles, _ = self._get_last_slot(batch)
        return preambles["contenders"].reshape(self.task.settings.satellites, -1).mean(axis=1)

    def _label_satellites(self, batch: Batch) -> dict[int, str]:
        slot = int(batch.states["slot"][0])
        choices = self.task.choice_schedule.find_choices(range(slot, slot + 1), self.traffic_seed)
        return dict(zip(choices.satellite, map(str, choices.choice), strict=True))

    def _render_text(self, batch: Batch) -> str:
        pools, loads = batch.pools[0, :: len(self.task.settings.pools)], self._compute_loads(batch)
        sky = "   ".join(
            f"{index}: {pool['elevation_deg']:.0f} deg, load {load:.2f}"
            if self.task.timeline is None or pool["time_left"]
            else f"{index}: empty"
            for index, (pool, load) in enumerate(zip(pools, loads, strict=True))
        )
        return super()._render_text(batch).replace("\n", f"\n{sky}\n", 1)


class ConstellationRenderer(ChoicesRenderer):
    """Adds the arc of the staggered passes, without `orbits`."""

    mosaic = [["sky", "resources"], ["backlog", "delay"]]

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        sky, count = axes["sky"], self.task.settings.satellites
        arc = np.exp(1j * np.linspace(0, np.pi, 60))
        sky.plot(arc.real, arc.imag, color="#BBBBBB", linewidth=1)
        sky.plot(0, 0, "^", color="black")
        sky.set(xlim=(-1.3, 1.3), ylim=(-0.1, 1.45), aspect="equal")
        sky.set_axis_off()
        sky.set_title("Satellites, with the UEs on each preamble", fontsize=9)
        self._satellites = sky.scatter(*np.zeros((2, count)), color="#0072B2", zorder=3)
        labelled = range(count if count <= _MAX_LABELS else 0)
        self._labels = [sky.text(0, 0, "", ha="center", va="center", fontsize=8) for _ in labelled]
        return [self._satellites, *super()._create_artists(axes), *self._labels]

    def _update_artists(self, batch: Batch) -> None:
        super()._update_artists(batch)
        pools, steps = batch.pools[0, :: len(self.task.settings.pools)], self.task.pass_geometry
        elapsed_steps = int(batch.states["slot"][0] * batch.config["geometry_steps_per_slot"][0])
        is_descending = (pools["pass_start"] + elapsed_steps) % len(steps) > len(steps) / 2
        angles = np.radians(
            np.where(is_descending, pools["elevation_deg"], 180 - pools["elevation_deg"])
        )
        if len(steps) == 1:  # static satellites share one elevation, so spread them evenly
            angles = np.linspace(np.pi, 0, len(pools) + 2)[1:-1]
        positions = np.column_stack([np.cos(angles), np.sin(angles)])
        loads = self._compute_loads(batch)
        self._satellites.set(offsets=positions, sizes=20 + 60 * np.minimum(loads, 6))
        for index, label in enumerate(self._labels):
            label.set(position=1.27 * positions[index], text=f"{index}: {loads[index]:.1f}")
