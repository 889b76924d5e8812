"""Figure styles: journal sizes, and lines that are distinguishable in greyscale."""

import contextlib
import zlib
from collections.abc import Iterable
from io import BytesIO
from typing import Any, NamedTuple, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from raenv.catalog.schemes import SCHEMES, LineStyle
from raenv.reports.tables import escape_outside_formulas, format_cell, get_display_name
from raenv.utils.errors import UsageError

WIDTHS = {"column": 3.5, "page": 7.16}  # in inches, as IEEE's journals have them
_JOURNAL_RC: Any = {
    **{"font.family": ["STIXGeneral", "DejaVu Sans"], "mathtext.fontset": "stix", "font.size": 9},
    **{"axes.titlesize": 9, "xtick.labelsize": 8, "ytick.labelsize": 8, "legend.fontsize": 8},
    **{"axes.linewidth": 0.6, "grid.linewidth": 0.4, "axes.formatter.use_mathtext": True},
    # Publishers reject Type 3 fonts.
    **{"pdf.fonttype": 42, "ps.fonttype": 42},
}

DASHES: tuple[Any, ...] = (
    *("-", (0, (4, 2)), (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5))),
    *((0, (8, 2.5)), (0, (3, 1.2, 1, 1.2, 1, 1.2)), (0, (2, 3))),
)
# Any two colours, of these and the fixed ones, are at least 30 apart in CIELAB.
FALLBACK_COLOURS = ("#00B31A", "#E600B3", "#0066FF", "#661A33", "#E69980", "#FF1A80", "#CC66FF")
_FALLBACK_MARKERS = ("*", "+", "1", "3")


class Style(NamedTuple):
    colour: str
    marker: str
    dash: Any


_SCHEME_STYLES = {
    name: Style(line.colour, line.marker, DASHES[line.dash])
    for line in LineStyle
    for name, scheme in SCHEMES.items()
    if scheme.line is line
}
_STYLES_BY_SPELLING = {
    spelling.lower(): style
    for name, style in _SCHEME_STYLES.items()
    for spelling in (name, get_display_name(name))
}


def _get_default_style(name: str) -> Style:
    checksum = zlib.crc32(name.encode())
    return _STYLES_BY_SPELLING.get(name.lower()) or Style(
        FALLBACK_COLOURS[checksum % len(FALLBACK_COLOURS)],
        _FALLBACK_MARKERS[checksum // 128 % len(_FALLBACK_MARKERS)],
        DASHES[checksum // 1024 % len(DASHES)],
    )


def _pick_least_used[T](choices: Iterable[T], used: list[T]) -> T:
    return min(choices, key=used.count)


def assign_styles(agents: Iterable[str]) -> dict[str, Style]:
    """Assign each agent the default style of its name, unless another agent has that style."""
    names = list(dict.fromkeys(agents))
    scheme_styles, assigned = _SCHEME_STYLES.values(), dict[str, Style]()
    for name in [name for name in _SCHEME_STYLES if name in names] + sorted(
        {*names} - {*_SCHEME_STYLES},
        key=lambda name: (str(name).lower() not in _STYLES_BY_SPELLING, str(name)),
    ):
        default, others = _get_default_style(str(name)), assigned.values()
        colours = (default.colour, *FALLBACK_COLOURS, *(style.colour for style in scheme_styles))
        markers = (default.marker, *_FALLBACK_MARKERS, *(style.marker for style in scheme_styles))
        marker = _pick_least_used(markers, [style.marker for style in others])
        assigned[name] = Style(
            _pick_least_used(colours, [style.colour for style in others]),
            marker,
            _pick_least_used(
                (default.dash, *DASHES), [style.dash for style in others if style.marker == marker]
            ),
        )
    return {name: assigned[name] for name in names}


def colours(agents: Iterable[str]) -> dict[str, str]:
    """Return the colours that `plot` assigns to `agents`, for custom figures.

    Args:
        agents: the names of the rows, such as `table["agent"]`.
    """
    return {name: style.colour for name, style in assign_styles(agents).items()}


def escape_mathtext(text: object) -> str:
    """Escape `text` so that matplotlib parses only its formulas, and a legend includes it."""
    escaped = escape_outside_formulas(
        format_cell(text), lambda segment: segment.replace("$", r"\$")
    )
    return f" {escaped}" if escaped.startswith("_") else escaped


def apply_journal_style() -> contextlib.AbstractContextManager[Any]:
    """Return a context manager that applies the journal's fonts and line widths."""
    return matplotlib.rc_context(_JOURNAL_RC)


def get_root_figure(ax: Axes) -> Figure:
    return cast(Figure, ax.get_figure(root=True))


class ResultFigure(Figure):
    """A figure that embeds TrueType fonts, and that a notebook shows without pyplot."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with apply_journal_style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=150)
        return buffer.getvalue()


def figure(width: str | float = "column", height: float = 2.6) -> Figure:
    """Create an empty journal figure, whose axes can be passed to `plot` as `ax`.

    Args:
        width: "column", "page", or inches.
        height: in inches.
    """
    inches = WIDTHS.get(width, width)  # type: ignore[arg-type]
    if not isinstance(inches, int | float) or not 1 <= inches <= 100:
        raise UsageError(f"width={width!r} must be 'column', 'page', or 1 to 100 inches.")
    with apply_journal_style():
        return ResultFigure(figsize=(inches, height), dpi=300, layout="constrained")
