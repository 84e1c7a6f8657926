"""The figures that several exercises draw a wrong answer with. None shows the right one."""

from collections.abc import Mapping, Sequence

import numpy as np

from primlab.course.feedback import Feedback
from primlab.ops.problem import Problem
from primlab.views import svg
from primlab.views.layout.broadcast import broadcast_picture
from primlab.views.numbers import number
from primlab.views.picture import READOUT, Picture, Text
from primlab.views.plot import Plot
from primlab.views.svg import Cell, Figure

BLUE, RED = svg.hue(0, 3), svg.hue(2, 3)
PLOT_SIZE = 420, 190
_CELL, _BAR = 22, 340


def cell(label: object = "", colour: str = "") -> Cell:
    """Grey unless it has a colour."""
    return Cell("", str(label), colour, "data" if colour else "plain")


def grid(
    rows: Mapping[str, Sequence[Cell]],
    title: str,
    caption: str = "",
    group: int = 0,
    side: int = _CELL,
) -> Figure:
    """Named rows of cells, with a gap after each `group` of columns."""
    labels = [each.label for row in rows.values() for each in row]
    width = max(side, svg.cell_width(labels)) if any(labels) else side
    left = round(svg.text_width(max(rows, key=len), 9)) + 6
    placed, names = [], []
    for place, (name, row) in enumerate(rows.items()):
        names.append(svg.text(left - 5, (place + 0.5) * side + 3, name, "end faint"))
        for column, each in enumerate(row):
            x = left + column * width + (column // group * 8 if group else 0)
            placed.append(((x, place * side, width, side), each))
    right = max(box[0] for box, _ in placed) + width
    return Figure(svg.cells(placed) + "".join(names), right, len(rows) * side, title, caption)


def bars(parts: Mapping[str, tuple[float, float]], title: str, caption: str = "") -> Figure:
    """Named bars. Each is a grey part and a blue part, and has their sum at its end."""
    scale, drawn = _BAR / (max(map(sum, parts.values())) or 1), list[str]()
    left = round(svg.text_width(max(parts, key=len), 10.5)) + 8
    for place, (name, (grey, blue)) in enumerate(parts.items()):
        y, middle, end = 28 * place + 4, left + scale * grey, left + scale * (grey + blue)
        drawn += (
            svg.text(left - 8, y + 13, name, "small end"),
            svg.rect((left, y, middle - left, 18), "plain", 0),
            svg.rect((middle, y, end - middle, 18), "data", 0, f' fill="{BLUE}"'),
            svg.text(end + 6, y + 13, number(grey + blue), "small start"),
        )
    return Figure("".join(drawn), left + _BAR + 70, 28 * len(parts), title, caption)


def feeding(message: str, problem: Problem, name: str) -> Feedback:
    """The cells of the Broadcast panel. Its table and notes would spell out other masks."""
    picture = broadcast_picture(problem, problem.describe(), name)
    cells = [b for b in picture.blocks[picture.blocks.index(READOUT) :] if not isinstance(b, Text)]
    return Feedback(False, message, Picture(cells, picture.spots, picture.example))


def roofline(peak: float, rate: float, reach: float, dot: tuple[float, float], name: str) -> Figure:
    """One named dot, under the roof of a machine with this peak and this copy rate."""
    xs = np.array([0, peak / rate, reach])
    plot = Plot(xs, [0, peak], "operations a byte", *PLOT_SIZE)
    plot.line(xs, np.minimum(peak, xs * rate), BLUE)
    plot.dot(*dot, RED, size=9)
    plot.label(*dot, name)
    return plot.figure("The roofline", "The most GFLOP/s that the machine allows")
