"""The sky above a cell: the satellites in view by azimuth and elevation, and the elevation mask."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from raenv.core.timeline import Timeline
from raenv.orbits.geometry import compute_look_angles
from raenv.orbits.passes import compute_passes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ACTIVE_COLOUR, _IDLE_COLOUR, _GRID_COLOUR = "#0072B2", "#999999", "#CCCCCC"
_TRACK_SAMPLES, _GRID_ELEVATIONS_DEG = 12, (0, 30, 60)


class SkyPanel(NamedTuple):
    """The result of `create_sky_panel`.

    Attributes:
        artists: the animated artists.
        update: takes a time in seconds after the epoch, and a label for each satellite to
            highlight, by its index in `Orbits.names`.
    """

    artists: list[Any]
    update: Callable[[float, Mapping[int, str]], None]


def project_directions(azimuth_deg: ArrayLike, elevation_deg: ArrayLike) -> np.ndarray:
    """Return (east, north) in a new last axis. The zenith is at 0, and the horizon at radius 1."""
    radius, azimuth = 1 - np.asarray(elevation_deg) / 90, np.radians(azimuth_deg)
    return np.stack([radius * np.sin(azimuth), radius * np.cos(azimuth)], axis=-1)


def create_sky_panel(axes: Axes, timeline: Timeline, max_labels: int = 1) -> SkyPanel:
    """Draw the sky of `timeline` on `axes`, with up to `max_labels` labels.

    A highlighted satellite has a line along the rest of its pass. The others in view are grey.
    """
    from matplotlib.collections import LineCollection

    orbits, site, mask_deg = timeline.orbits, timeline.site, timeline.mask_deg
    _draw_grid(axes, mask_deg)
    tracks = LineCollection([], color=_ACTIVE_COLOUR, linewidth=0.7)
    axes.add_collection(tracks, autolim=False)
    markers = axes.scatter([], [], linewidths=0)
    texts = [axes.text(0, 0, "", ha="center", va="bottom", fontsize=8) for _ in range(max_labels)]
    caption = axes.text(0, -1.3, "", ha="center", va="top", fontsize=8)

    def update_artists(time_s: float, labels: Mapping[int, str]) -> None:
        passes = compute_passes(orbits, site, mask_deg, time_s, time_s)
        times_s = np.linspace(time_s, passes.set_s, _TRACK_SAMPLES, axis=1)
        angles = compute_look_angles(orbits, site, passes.satellite[:, None], times_s)
        points = project_directions(angles.azimuth_deg, angles.elevation_deg)
        is_active = np.isin(passes.satellite, list(labels))
        tracks.set_segments(list(points[is_active]))
        markers.set(
            offsets=points[:, 0],
            sizes=np.where(is_active, 45, 14),
            facecolor=np.where(is_active, _ACTIVE_COLOUR, _IDLE_COLOUR),
        )
        for text in texts:
            text.set_text("")
        for text, row in zip(texts, np.flatnonzero(is_active), strict=False):
            text.set(position=points[row, 0] + (0, 0.05), text=labels[passes.satellite[row]])
        caption.set_text(f"{len(points)} in view above {mask_deg:g}°")

    return SkyPanel([tracks, markers, *texts, caption], update_artists)


def _draw_grid(axes: Axes, mask_deg: float) -> None:
    """Draw circles of equal elevation and the compass points, and shade the sky below the mask."""
    azimuths_deg = np.linspace(0, 360, 121)
    axes.fill(*project_directions(azimuths_deg, 0).T, color="#EEEEEE")
    axes.fill(*project_directions(azimuths_deg, mask_deg).T, facecolor="white", edgecolor="#777777")
    for elevation_deg in _GRID_ELEVATIONS_DEG:
        circle = project_directions(azimuths_deg, elevation_deg)
        axes.plot(*circle.T, color=_GRID_COLOUR, linewidth=0.5)
        x, y = project_directions(45, elevation_deg)
        axes.text(x, y, f"{elevation_deg}°", color=_IDLE_COLOUR, fontsize=6)
    for (x, y), name in zip(project_directions([0, 90, 180, 270], -10), "NESW", strict=True):
        axes.text(x, y, name, ha="center", va="center", fontsize=8)
    axes.set(xlim=(-1.02, 1.02), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_title("The sky above the cell", fontsize=9)
    axes.set_axis_off()
