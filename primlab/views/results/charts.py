"""What the plots of results share: the figure, its colours, its axes and their labels."""

import io
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from weakref import WeakKeyDictionary

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from primlab.locks import new_lock
from primlab.measure.arrangement import Point
from primlab.measure.rows import Row
from primlab.words import printable, seconds, three_digits

INK = "#1b1f23"  # in a page, whatever has this colour takes that of the text
GREY = "#888888"
# Dark and light take turns, so that neighbours differ in grey too.
_COLOURS = ("#1f78d1", "#f0a030", "#0f8a63", "#e896cd", "#7a66d9", "#c4b338", "#cf4440", "#55c1d4")
_MARKERS = "osD^vPX*<>h"
_WIDTH = 8.0  # inches, at 96 pixels each
FONT = 8.5
_WIDEST_LINEAR = 20  # times; a CPU further from a GPU would vanish on a linear axis
_RISES = sorted(range(-150, 151, 3), key=abs)  # pixels by which a label may leave its dot
_tips: WeakKeyDictionary[Artist, str] = WeakKeyDictionary()
_settings = new_lock()  # matplotlib's are global


class Chart(Figure):
    """A figure that shows itself in a notebook, with no pyplot, in the page's theme."""

    def to_svg(self) -> str:
        """A document on a white ground."""
        return self._svg("white")

    def to_pdf(self) -> bytes:
        """With TrueType fonts, since publishers refuse those of type 3."""
        with _settings, matplotlib.rc_context({"pdf.fonttype": 42}):
            self.savefig(file := io.BytesIO(), format="pdf", facecolor="white")
        return file.getvalue()

    def _repr_html_(self) -> str:
        svg = _restyled(self._svg("none"), INK, "currentColor")
        label = escape(str(self.get_label()))
        style = "max-width:100%;height:auto;stroke-linejoin:round"
        return svg.replace("<svg ", f'<svg role="img" aria-label="{label}" style="{style}" ', 1)

    def _svg(self, ground: str) -> str:
        text = io.StringIO()
        with (
            _settings,
            matplotlib.rc_context({"svg.fonttype": "none"}),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
            self.savefig(text, format="svg", facecolor=ground)
        svg = text.getvalue()
        # Its style sheet would reach every other element of a page.
        svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg, flags=re.DOTALL)
        svg = _restyled(svg, r'font-family: [^;"]*', "font-family: system-ui, sans-serif")
        for artist in self.findobj(lambda artist: artist in _tips):
            group = f'<g id="{artist.get_gid()}">'
            svg = svg.replace(group, f"<g><title>{escape(printable(_tips[artist]))}</title>")
        return svg[svg.index("<svg ") :]


def with_tip(artist: Artist, text: str) -> None:
    """In SVG, pointing at the artist shows the text."""
    _tips[artist] = text
    artist.set_gid(f"tip-{id(artist)}")


def _restyled(svg: str, pattern: str, new: str) -> str:
    """Only tags change, since a user's text may hold the pattern too."""
    return re.sub(r"<[^<>]*>", lambda tag: re.sub(pattern, new, tag[0]), svg)


def values_of(row: Row, y: str) -> tuple[float, float, float]:
    """The median, then the lower and the upper end of the spread."""
    assert row.timing
    median, low, high = row.timing[:3]
    if y == "time":
        return median, low, high
    amount = (row.bytes if y == "GB/s" else row.flops) / 1e9
    return amount / median, amount / high, amount / low


def literal(text: str) -> str:
    lines = "\n".join(map(printable, text.splitlines()))
    return lines.replace("$", r"\$")  # else matplotlib reads it as mathematics


def by_series(points: Sequence[Point]) -> dict[str, list[Point]]:
    grouped = defaultdict(list)
    for point in points:
        grouped[point.series].append(point)
    return grouped


def colour_of(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def marker_of(place: int) -> str:
    return _MARKERS[place % len(_MARKERS)]


def face_of(points: Sequence[Point], colour: str) -> str:
    return "none" if any(point.row.busy for point in points) else colour


def line_with_band(
    axes: Axes, xs: Sequence[float], points: Sequence[Point], y: str, place: int
) -> Artist:
    """The series at this place, with its spread. A point that was not timed leaves a gap."""
    values = [values_of(point.row, y) if point.row.timing else (np.nan,) * 3 for point in points]
    (median, low, high), colour = np.transpose(values), colour_of(place)
    axes.fill_between(xs, low, high, color=colour, alpha=0.22, linewidth=0)
    face = face_of(points, colour)
    style = marker_of(place) + (":" if face == "none" else "-")
    return axes.plot(xs, median, style, color=colour, mfc=face, markersize=4.5)[0]


def new_axes(height: float, x_label: str, y_label: str = "") -> Axes:
    axes = Chart(figsize=(_WIDTH, height), dpi=96, layout="constrained").add_subplot()
    return styled(axes, x_label, y_label)


def styled(axes: Axes, x_label: str, y_label: str = "") -> Axes:
    axes.set_facecolor("none")
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=FONT)
    axes.set_xlabel(x_label, color=INK, fontsize=FONT)
    axes.set_ylabel(y_label, color=INK, fontsize=FONT)
    axes.grid(axis="both" if y_label else "x", color=GREY, alpha=0.2, linewidth=0.7)
    axes.set_axisbelow(True)
    return axes


def axis_label(y: str, spread: str) -> str:
    return f"{y}, {'lower' if y == 'time' else 'higher'} is better{spread}"


def tick_format(y: str) -> FuncFormatter:
    return FuncFormatter(lambda v, _: seconds(v, "g") if y == "time" and v > 0 else f"{v:,.9g}")


def needs_logs(points: Sequence[Point], y: str) -> bool:
    values = [values_of(point.row, y)[0] for point in points]
    is_mixed = len({bool(point.row.card) for point in points}) > 1
    return is_mixed and max(values) > _WIDEST_LINEAR * min(values) > 0


def add_legend(axes: Axes, handles: Sequence, names: Sequence[str]) -> None:
    labels = [literal(textwrap.fill(name, 30, max_lines=3)) for name in names]
    axes.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=FONT,
        labelcolor=INK,
    )


def height_for(series: Sequence[str], least: float) -> float:
    return max(least, 0.5 + sum(0.08 + 0.15 * min(3, 1 + len(name) // 28) for name in series))


def log_ticks(axis: Axis, y: str) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,), numticks=12))
    axis.set_major_formatter(tick_format(y))
    axis.set_minor_locator(NullLocator())


def annotate(
    axes: Axes, text: str, at: tuple[float, float], offset: tuple[float, float], **style: object
) -> None:
    label = axes.annotate(literal(text), at, offset, textcoords="offset points")
    label.set(**{"color": INK, "fontsize": FONT, "in_layout": False} | style)


def label_freely(axes: Axes, labels: Sequence[tuple[str, tuple[float, float]]]) -> None:
    """Each text takes the nearest free place beside its dot."""
    assert isinstance(axes.figure, Chart)
    axes.figure.draw_without_rendering()  # which settles where the dots lie
    places = axes.transData.transform(np.vstack([line.get_xydata() for line in axes.lines]))
    taken = [(x - 4, x + 4, y) for x, y in places]  # left, right and height, in pixels
    for text, at in labels:
        x, y = axes.transData.transform(at)
        width, box = 6.2 * len(text), axes.bbox
        spots = [(left, y + rise) for rise in _RISES for left in (x + 10, x - 10 - width)]
        free = (
            (left, height)
            for left, height in spots
            if box.contains(left, height - 6)
            and box.contains(left + width, height + 6)
            and not any(a < left + width and left < b and abs(height - h) < 11 for a, b, h in taken)
        )
        left, height = next(free, spots[0])
        taken.append((left, left + width, height))
        label = axes.annotate(
            literal(text),
            at,
            (7 if left > x else -7, (height - y) * 0.75),  # in points
            textcoords="offset points",
            arrowprops={"arrowstyle": "-", "color": GREY, "relpos": (left < x, 0.5), "shrinkA": 0},
        )
        side = "left" if left > x else "right"
        label.set(color=INK, fontsize=FONT - 1, in_layout=False, ha=side, va="center")


def with_unit(value: float, y: str) -> str:
    if y == "time":
        return seconds(value)
    return f"{three_digits(value / 1e3)} T{y[1:]}" if value >= 1e4 else f"{three_digits(value)} {y}"
