"""A sweep over one knob as lines, or over two as a heat map."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from primlab.engines.knobs import Setting
from primlab.measure.arrangement import PLANNERS, Point, setting_of, swept_knobs
from primlab.measure.compare import NO_DIFFERENCE, leaders
from primlab.views.results import charts
from primlab.views.results.charts import FONT, GREY, INK
from primlab.words import seconds, three_digits

_STAR = "\N{BLACK STAR}"


def knob_plot(points: Sequence[Point], y: str) -> Axes | None:
    """None unless the points are of one problem, and fill most of a line or of a grid."""
    knobs = swept_knobs([point.row for point in points])
    series = charts.by_series(points)
    swept = {name: own for name, own in series.items() if swept_knobs([p.row for p in own])}
    members = [point for own in swept.values() for point in own]
    if len(knobs) not in (1, 2) or len({point.row.repro for point in points}) > 1:
        return None
    places = [{setting_of(point.row, knob) for point in members} for knob in knobs]
    if any(None in own for own in places) or not any(point.row.timing for point in members):
        return None
    values = [sorted(own, key=_naturally) for own in places]
    if len(knobs) == 1:
        return _lines(series, swept, knobs[0], values[0], y)
    is_full = 2 * len(members) > len(values[0]) * len(values[1])
    return _heat_map(members, knobs, values, y) if is_full and len(swept) == 1 else None


def _naturally(value: Setting | None) -> list[tuple[int, str]]:
    """6x16 comes before 12x8."""
    return [(int(n or 0), word) for n, word in re.findall(r"(\d*)(\D*)", str(value))]


def _is_planners(point: Point, knobs: Sequence[str]) -> bool:
    return not any(knob in point.row.asked for knob in knobs)


def _best(points: Sequence[Point]) -> tuple[list[Point], str]:
    """Those to mark as the best, and what the mark means."""
    rows = leaders([point.row for point in points])
    words = "the quickest" if len(rows) == 1 else f"the quickest, with {NO_DIFFERENCE} among them"
    return [point for point in points if point.row in rows], words


def _why(point: Point) -> str:
    return f"{point.case}, {point.row.status}: {point.row.note}"


def _lines(
    series: dict[str, list[Point]],
    swept: dict[str, list[Point]],
    knob: str,
    values: Sequence[Setting | None],
    y: str,
) -> Axes:
    """A series that was not swept, such as NumPy's, is a level line."""
    x_label = f"{charts.literal(knob)} (a band is the spread)"
    axes = charts.new_axes(
        charts.height_for([*series, "", "", ""], 2.7), x_label, charts.axis_label(y, "")
    )
    legend: dict[str, Artist] = {}
    marks: dict[str, Artist] = {}
    level_lines = [name for name in series if name not in swept]

    def x_of(point: Point) -> int:
        return values.index(setting_of(point.row, knob))

    def mark(name: str, points: Sequence[Point], marker: str, size: float, face: str) -> None:
        if points:
            at = [(x_of(p), charts.values_of(p.row, y)[0] if p.row.timing else 0) for p in points]
            xs, ys = np.transpose(at)
            (marks[name],) = axes.plot(xs, ys, marker, color=INK, mfc=face, ms=size, clip_on=False)

    for place, (name, points) in enumerate(series.items()):
        colour, timed = charts.colour_of(place), [point for point in points if point.row.timing]
        if name not in swept:
            for point in timed:
                dashes = 0, (5, 2, *(1, 2) * level_lines.index(name))  # each has one more dot
                legend[name] = axes.axhline(
                    charts.values_of(point.row, y)[0], color=colour, ls=dashes
                )
            continue
        points.sort(key=x_of)
        legend[name] = charts.line_with_band(axes, list(map(x_of, points)), points, y, place)
        mark(PLANNERS, [point for point in timed if _is_planners(point, [knob])], "s", 14, "none")
        best, words = _best(points)
        mark(words, best, "*", 9, INK)
        for point in (point for point in points if not point.row.timing):
            name = f"{_outcome(point)}: the table says why"
            mark(name, [point], "X", 8, GREY)
            charts.with_tip(marks[name], _why(point))
    axes.set_xticks(range(len(values)), [charts.literal(str(value)) for value in values])
    axes.set(xlim=(-0.4, len(values) - 0.6), ylim=(0, axes.get_ylim()[1] * 1.08))
    axes.yaxis.set_major_formatter(charts.tick_format(y))
    charts.add_legend(axes, [*legend.values(), *marks.values()], [*legend, *marks])
    return axes


def _outcome(point: Point) -> str:
    return "wrong" if point.row.status == "wrong" else "refused"


def _heat_map(
    points: Sequence[Point],
    knobs: Sequence[str],
    values: Sequence[Sequence[Setting | None]],
    y: str,
) -> Axes:
    """Lighter is quicker, and each cell has its number, so that nothing rests on hue."""
    axes = charts.new_axes(
        max(2.4, 1.2 + 0.3 * len(values[1])), charts.literal(knobs[0]), charts.literal(knobs[1])
    )
    medians = [charts.values_of(point.row, y)[0] for point in points if point.row.timing]
    # From 0, or the least difference would look as large as the largest.
    colours = ScalarMappable(
        Normalize(0, max(medians)), colormaps["cividis" + "_r" * (y == "time")]
    )
    cells = {
        tuple(
            own.index(setting_of(point.row, k)) for k, own in zip(knobs, values, strict=True)
        ): point
        for point in sorted(points, key=lambda point: _is_planners(point, knobs))
    }
    (best, words), legend = _best([*cells.values()]), dict[str, Artist]()
    for (column, line), point in cells.items():
        cell = Rectangle((column - 0.48, line - 0.46), 0.96, 0.92, linewidth=0)
        if point.row.timing:
            median = charts.values_of(point.row, y)[0]
            face = colours.to_rgba(np.array(median))
            cell.set(facecolor=face)
            number = seconds(median) if y == "time" else three_digits(median)
            text = f"{_STAR} " * (point in best) + (f"({number})" if point.row.busy else number)
            ink = "black" if face[1] > 0.48 else "white"
        else:
            cell.set(facecolor=(GREY, 0.1), edgecolor=(GREY, 0.35), hatch="///")
            charts.with_tip(cell, _why(point))
            text, ink = _outcome(point), INK
            legend[f"{text}: the table says why"] = cell
        axes.add_patch(cell)
        charts.annotate(axes, text, (column, line), (0, 0), ha="center", va="center", color=ink)
        if _is_planners(point, knobs):
            frame = Rectangle((column - 0.5, line - 0.5), 1, 1, fill=False, clip_on=False, zorder=3)
            legend[PLANNERS] = axes.add_patch(frame)
            frame.set(edgecolor="#d9534f", linewidth=2.5)
    if best:
        legend[words] = Line2D([], [], marker="*", markersize=9, color=INK, linestyle="")
    if any(point.row.busy for point in points):
        legend["timed on a busy machine"] = Line2D(
            [], [], marker="$(\\ )$", ms=11, color=INK, ls=""
        )
    for axis, own in zip((axes.xaxis, axes.yaxis), values, strict=True):
        axis.set_ticks(range(len(own)), [charts.literal(str(value)) for value in own])
    axes.set(xlim=(-0.5, len(values[0]) - 0.5), ylim=(-0.5, len(values[1]) - 0.5))
    axes.grid(False)
    title = f"{points[0].series}: {charts.axis_label(y, '')} (a lighter cell is quicker)"
    axes.set_title(charts.literal(title), color=INK, fontsize=FONT, loc="left", wrap=True)
    charts.add_legend(axes, [*legend.values()], [*legend])
    return axes
