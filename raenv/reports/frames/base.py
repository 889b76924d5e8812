"""The base renderer: the render modes, resource bars, and backlog and delay over time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from raenv.core.records import NO_RESOURCE
from raenv.core.system import System
from raenv.engine.memory import HISTORY_SLOTS, Batch
from raenv.reports.frames.sky import SkyPanel, create_sky_panel

if TYPE_CHECKING:  # text rendering does not load matplotlib
    from matplotlib.axes import Axes


# Outcomes of a preamble or pilot, with their colours and characters.
IDLE, ADMITTED, COLLIDED, SILENT = range(4)
OUTCOMES = ("idle", "admitted", "collided", "nobody sent")
COLOURS = np.array(["#DDDDDD", "#009E73", "#D55E00", "#999999"])
_CHARACTERS = np.array(list(".+x-"))
_DELAY_WINDOW_SLOTS, _MIN_HISTORY_SLOTS, _MAX_POOL_LABELS = 8, 16, 12
# For all UEs, and then for each class or satellite.
LINE_COLOURS = (
    "#0072B2",
    "#CC79A7",
    "#E69F00",
    "#000000",
    "#56B4E9",
    "#6A3D9A",
    "#8C510A",
    "#01665E",
    "#A6A600",
)


def classify_outcomes(resources: np.ndarray, attempts: np.ndarray) -> np.ndarray:
    """Return the outcome code of each of `resources`, given the slot's `attempts`."""
    attempts = attempts[attempts["resource"] != NO_RESOURCE]
    admitted, collided = (
        np.bincount(attempts["resource"], attempts[name], len(resources)) > 0
        for name in ("admitted", "collided")
    )
    cases = [resources["contenders"] == 0, admitted, collided]
    return np.select(cases, [IDLE, ADMITTED, COLLIDED], SILENT)


class Renderer:
    """Renders frames by blitting: the axes are cached, and only animated artists are redrawn.

    With `orbits`, a panel of the sky precedes those of `mosaic`.
    """

    resource_name = "resource"
    mosaic = [["resources", "resources"], ["backlog", "delay"]]

    def __init__(self, task: System) -> None:
        self.task: Any = task
        self._figure: Any = None
        self._window: Any = None
        self._background: Any = None
        self._sky: SkyPanel | None = None
        self.traffic_seed = 0  # of the rendered episode

    def _create_artists(self, axes: dict[str, Any]) -> list[Any]:
        """Draw the static content on `axes`, and return the animated artists."""
        self._bars = self._create_bars(axes["resources"], 400)
        axes["resources"].set(xlabel=self.resource_name.capitalize(), ylabel="UEs")
        return [self._bars]

    def _update_artists(self, batch: Batch) -> None:
        self._update_bars(self._bars, *self._get_last_slot(batch))

    def _label_satellites(self, batch: Batch) -> dict[int, str]:
        """Return a label for each satellite to highlight in the sky, by its index in `orbits`."""
        timeline = self.task.timeline
        _, satellite = timeline.find_service(int(batch.states["slot"][0]), self.traffic_seed)
        return {satellite: timeline.orbits.names[satellite]}

    def render(self, batch: Batch, mode: str) -> Any:
        if mode == "ansi":
            return self._render_text(batch)
        frame = self._render_frame(batch)
        if mode == "rgb_array":
            return frame
        self._display_frame(frame)
        return None

    def _format_title(self, batch: Batch) -> str:
        slots, backlog = batch.states["slot"][0], batch.states["backlog"][0]
        time_ms = slots * self.task.settings.slot_ms
        return f"{self.task.id}   slot {slots} ({time_ms:g} ms)   backlog {backlog}"

    def _get_last_slot(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Return the last slot's resources and attempts. After a reset the logs are stale."""
        logs, slot = batch.logs, batch.states["slot"][0]
        if not slot:
            return np.zeros_like(logs.last_resources), logs.last_attempts[:0]
        count = logs.history["attempt_count"][(slot - 1) % HISTORY_SLOTS, 0]
        return logs.last_resources, logs.last_attempts[:count]

    def _get_text_rows(self, resources: np.ndarray) -> dict[str, np.ndarray]:
        return {"UEs": resources["contenders"]}

    def _render_text(self, batch: Batch) -> str:
        resources, attempts = self._get_last_slot(batch)
        rows = {
            name: np.where(counts > 9, "#", np.where(counts == 0, ".", counts.astype(str)))
            for name, counts in self._get_text_rows(resources).items()
        } | {"outcome": _CHARACTERS[classify_outcomes(resources, attempts)]}
        legend = "  ".join(
            f"{symbol} {name}" for symbol, name in zip(_CHARACTERS, OUTCOMES, strict=True)
        )
        lines = [f"{name:>9} {''.join(symbols)}" for name, symbols in rows.items()]
        waiting = batch.logs.history["backlog"][(batch.states["slot"][0] - 1) % HISTORY_SLOTS, 1:]
        by_class = zip(self.task.class_names, waiting * (batch.states["slot"][0] > 0), strict=True)
        headline = self._format_title(batch) + "".join(
            f"   {name} {backlog:.0f}" for name, backlog in by_class
        )
        return "\n".join([headline, *lines, f"by {self.resource_name}:  {legend}\n"])

    def _render_frame(self, batch: Batch) -> np.ndarray:
        if self._figure is None:
            self._make_figure()
        self._title.set_text(self._format_title(batch))
        self._update_history(batch)
        self._update_artists(batch)
        self._update_pools(batch)
        if self._sky:
            time_s = self.task.timeline.get_time_s(batch.states["slot"][0], self.traffic_seed)
            self._sky.update(time_s, self._label_satellites(batch))
        canvas = self._figure.canvas
        if self._background is None:
            canvas.draw()
            self._background = canvas.copy_from_bbox(self._figure.bbox)
        canvas.restore_region(self._background)
        for artist in self._animated_artists:
            self._figure.draw_artist(artist)
        return np.asarray(canvas.buffer_rgba())[..., :3].copy()

    def _make_figure(self) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

        self._figure = figure = Figure(figsize=(8, 4.8), dpi=90)
        FigureCanvasAgg(figure)
        margins = {"left": 0.09, "right": 0.97, "top": 0.85, "bottom": 0.11}
        spacing = {"hspace": 0.55, "wspace": 0.32}
        mosaic: Any = self.mosaic
        if self.task.timeline:
            mosaic, margins["left"] = [["sky", *row] for row in mosaic], 0.03
            spacing["wspace"] = 0.45
        self._axes = figure.subplot_mosaic(mosaic, gridspec_kw=margins | spacing)
        self._lines = {}
        groups = ["all", *self.task.class_names]
        for name, label in (("backlog", "Backlog (UEs)"), ("delay", "Delay (ms)")):
            self._axes[name].set(xlim=(-_MIN_HISTORY_SLOTS, 0), ylim=(0, 1), ylabel=label)
            self._axes[name].set_xlabel("Slots from now")
            self._lines[name] = [
                self._axes[name].plot([], [], color=colour, label=group)[0]
                for group, colour in zip(groups, LINE_COLOURS, strict=False)
            ]
        if len(groups) > 1:
            self._axes["backlog"].legend(fontsize=7, ncols=3, loc="upper left", frameon=False)
        legend = [Patch(color=COLOURS[outcome], label=OUTCOMES[outcome]) for outcome in range(1, 4)]
        figure.legend(handles=legend, loc="upper right", ncols=3, frameon=False, columnspacing=1)
        self._title = figure.text(0.01, 0.95, "")
        lines = [*self._lines["backlog"], *self._lines["delay"]]
        artists = self._create_artists(self._axes)
        if self.task.timeline:
            self._sky = create_sky_panel(self._axes["sky"], self.task.timeline, _MAX_POOL_LABELS)
            artists += self._sky.artists
        self._animated_artists = [*artists, *lines, *self._create_pool_labels(), self._title]
        for artist in self._animated_artists:
            artist.set_animated(True)

    def _create_pool_labels(self) -> list[Any]:
        """Create a border and a label for each pool, above the bars."""
        pools, axes = self.task.settings.pools, self._bars.axes
        names = [pool.name for pool in pools] * (len(self.task.pool_sizes()) // len(pools))
        names = names if len(pools) > 1 and len(names) <= _MAX_POOL_LABELS else [""] * len(names)
        text_style = {"transform": axes.get_xaxis_transform(), "va": "top", "fontsize": 8}
        self._borders = [axes.axvline(0, color="black", linewidth=0.6) for _ in names[1:]]
        self._pool_names = [axes.text(0, 0.98, f" {name}", **text_style) for name in names]
        return [*self._borders, *self._pool_names]

    def _update_pools(self, batch: Batch) -> None:
        edges = batch.pools["first"][0] - 0.5
        for border, edge in zip(self._borders, edges[1:], strict=True):
            border.set_xdata([edge, edge])
        for name, edge in zip(self._pool_names, edges, strict=True):
            name.set_x(edge)

    def _expand_y_axis(self, axes: Axes, max_value: float) -> None:
        if max_value > axes.get_ylim()[1]:
            axes.set_ylim(0, 1.5 * max_value)
            self._background = None

    def _create_bars(self, axes: Axes, width_points: float) -> Any:
        """Create a bar per resource, whose height is its contenders and colour its outcome."""
        count = self.task.resources
        axes.set_xlim(-1, count)
        return axes.vlines(np.arange(count), 0, 0, linewidth=min(12, width_points / count))

    def _update_bars(self, bars: Any, resources: np.ndarray, attempts: np.ndarray) -> None:
        segments = np.zeros((len(resources), 2, 2))
        segments[:, :, 0] = np.arange(len(resources))[:, None]
        segments[:, 1, 1] = resources["contenders"]
        bars.set(segments=segments, color=COLOURS[classify_outcomes(resources, attempts)])
        self._expand_y_axis(bars.axes, resources["contenders"].max())

    def _update_history(self, batch: Batch) -> None:
        current_slot = int(batch.states["slot"][0])
        slots = np.arange(max(0, current_slot - HISTORY_SLOTS), current_slot)
        history = batch.logs.history[slots % HISTORY_SLOTS]
        earlier = history[np.maximum(np.arange(len(history)) - _DELAY_WINDOW_SLOTS, 0)]
        admitted = history["admitted"] - earlier["admitted"]
        summed_ms = history["success_delay"] - earlier["success_delay"]
        delay_ms = summed_ms / np.where(admitted > 0, admitted, np.nan)
        start = -max(_MIN_HISTORY_SLOTS, len(slots) + -len(slots) % 8)  # a multiple of 8
        for name, values in (("backlog", history["backlog"]), ("delay", delay_ms)):
            for line, series in zip(self._lines[name], values.T, strict=True):
                line.set_data(slots - current_slot, series)
            if self._axes[name].get_xlim()[0] != start:
                self._axes[name].set_xlim(start, 0)
                self._background = None
            self._expand_y_axis(self._axes[name], np.nanmax(values, initial=0))

    def _display_frame(self, frame: np.ndarray) -> None:
        from matplotlib import pyplot

        if self._window is None:
            height, width, _ = frame.shape
            figure = pyplot.figure(self.task.id, figsize=(width / 100, height / 100), dpi=100)
            self._window = figure.figimage(frame)
        self._window.set_data(frame)
        pyplot.pause(0.05)

    def close(self) -> None:
        if self._window is not None:
            from matplotlib import pyplot

            pyplot.close(self._window.figure)
