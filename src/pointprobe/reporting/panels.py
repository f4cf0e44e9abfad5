"""Figures made of small panels, which a page can rearrange to fit its width."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox

DPI = 150
# The page shows an inch as this many pixels, so that a panel of 3.5 inches fits a phone.
PIXELS_AN_INCH = 100
_COLOURS = ["#c8452c", "#2a6fb0", "#3a9160", "#d9962b", "#8a5bb5", "#2aa5b0", "#a8683c", "#d060a0"]
_MARKERS = "osD^vPX"
_DASHES = ["-", (0, (5, 2)), (0, (2, 1.5)), (0, (7, 2, 1.5, 2)), (0, (3, 3))]
# In points: a legend's text, and what stands before it.
_LEGEND_TEXT, _LEGEND_KEY = 9, 31
# Series stand this share of the axis apart, and together span at most this share of one step.
_APART, _MOST_APART = 0.02, 0.5

Style = dict[str, Any]


class Tile(NamedTuple):
    """A part of a figure, in the page's pixels from its top left."""

    left: float
    top: float
    width: float
    height: float
    text: str


class Chart(Figure):
    """Each panel has its own title and labels, and so can stand alone."""

    def __init__(self, count: int, columns: int, size: tuple[float, float] = (3.2, 2.6)) -> None:
        self.columns = min(columns, count)
        rows = -(-count // self.columns)
        inches = max(size[0] * self.columns, 3.5), 0.2 + size[1] * rows
        super().__init__(figsize=inches, dpi=DPI, layout="constrained")
        self.panels = [self.add_subplot(rows, self.columns, n + 1) for n in range(count)]
        for axes in self.panels:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8.5)

    def finished(self, styles: dict[str, Style] | None = None) -> "Chart":
        """With a legend of ``styles``. Users' text is never parsed as mathematics."""
        if styles:
            labels = [shortened(name, 44) for name in styles]
            columns = max(int(self.get_figwidth() * 13 / (max(map(len, labels)) + 9)), 1)
            self.set_figheight(self.get_figheight() + 0.2 * -(-len(labels) // columns))
            self.legend(
                [Line2D([], [], **style) for style in styles.values()],
                labels,
                loc="outside upper center",
                ncols=columns,
                frameon=False,
                fontsize=_LEGEND_TEXT,
                handlelength=2.6,
            )
        for text in self.findobj(Text):
            text.set_parse_math(False)
        return self

    def tiles(self) -> tuple[list[Tile], list[Tile]]:
        """The legend's entries and the panels, where they were when the figure was last drawn."""
        renderer, scale = RendererAgg(1, 1, DPI), PIXELS_AN_INCH / DPI

        def tile(box: Any, text: str) -> Tile:
            box = box.padded(3)
            sides = box.x0, self.bbox.y1 - box.y1, box.width, box.height
            left, top, width, height = (round(scale * side, 1) for side in sides)
            return Tile(left, top, width, height, text)

        entries = []
        for legend in self.legends:
            legend.draw(renderer)  # Its texts stay where the last renderer put them.
        for text in (text for legend in self.legends for text in legend.get_texts()):
            left, *rest = text.get_window_extent(renderer).extents
            box = Bbox.from_extents(left - _LEGEND_KEY * DPI / 72, *rest)
            entries.append(tile(box, text.get_text()))
        return entries, [tile(axes.get_tightbbox(renderer), _about(axes)) for axes in self.panels]


def _about(axes: Axes) -> str:
    labels = [axes.get_title(), axes.get_ylabel(), axes.get_xlabel()]
    return "; ".join(" ".join(label.split()) for label in labels if label)


def shortened(text: str, most: int) -> str:
    """Labels often differ only at their ends, so the middle goes."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most + 1) // 2 :]}"


def styles_of(names: Iterable[str]) -> dict[str, Style]:
    """Series differ in marker and dashes too, so that one shows through another, and in grey."""
    return {
        name: {
            "color": _COLOURS[place % len(_COLOURS)],
            "marker": _MARKERS[place % len(_MARKERS)],
            "ls": _DASHES[place % len(_DASHES)],
            "ms": 3.5,
            "lw": 1.2,
        }
        for place, name in enumerate(dict.fromkeys(names))
    }


def set_apart(name: str, names: Iterable[str], ticks: int) -> float:
    """How far beside its ticks a series stands, so that equal values do not hide each other."""
    names = list(names)
    step = min(_APART * ticks, _MOST_APART / len(names))
    return step * (names.index(name) - (len(names) - 1) / 2)
