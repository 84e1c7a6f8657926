"""What each rung of a ladder bought: a step from one to the next, on a logarithmic axis."""

import textwrap
from collections.abc import Sequence

from matplotlib.axes import Axes

from primlab.measure.arrangement import Point
from primlab.measure.compare import speedup, undecided, why_no_verdict
from primlab.measure.rows import LADDER_MAKER, Row
from primlab.views.results import charts
from primlab.views.results.charts import FONT, GREY, INK


def is_ladder(points: Sequence[Point]) -> bool:
    """Whether this is one race on one problem, with two rungs or more."""
    rows = [point.row for point in points]
    is_one_race = len({row.repro for row in rows}) == 1
    is_one_race &= len({row.engine for row in rows}) == len(rows)
    return is_one_race and sum(row.maker == LADDER_MAKER for row in rows) > 1


def steps(points: Sequence[Point], y: str) -> Axes:
    """Each rung meets the one before it, and every other contender meets the last rung.

    One that is named after a rung, as "your tiling" is, meets that rung.
    """
    rungs = [point.row.engine for point in points if point.row.maker == LADDER_MAKER]
    places = {name: place for place, name in enumerate(rungs)}

    def order(point: Point) -> tuple[int, bool]:
        is_rung, name = point.row.maker == LADDER_MAKER, point.row.engine
        return places.get(name if is_rung else name.rpartition(" ")[2], len(rungs)), not is_rung

    points = sorted(points, key=order)
    axes = charts.new_axes(
        0.6 + 0.42 * len(points), charts.axis_label(y, " (log scale; a whisker is the spread)")
    )
    before, verdicts = None, []
    for at, point in enumerate(points):
        row, is_rung = point.row, point.row.maker == LADDER_MAKER
        median, low, high = charts.values_of(row, y)
        colour = charts.colour_of(0 if is_rung else 1)
        if before:
            start, place = charts.values_of(before[0], y)[0], before[1]
            axes.plot((start, start), (place, at), ":", color=GREY, linewidth=1)
            if speedup(row, before[0]):
                axes.barh(at, median - start, 0.3, start, color=colour, alpha=0.45)
        axes.plot(median, at, "o", color=colour, mfc=charts.face_of([point], colour), markersize=8)
        axes.plot((low, high), (at, at), color=INK, linewidth=1, marker="|", markersize=5)
        text = charts.with_unit(median, y)
        charts.annotate(axes, text, (median, at), (0, 6), ha="center", va="bottom")
        verdicts.append(_step(row, before[0]) if before else "")
        before = (row, at) if is_rung else before
    ends = [value for point in points for value in charts.values_of(point.row, y)]
    margin = max(1.2, (max(ends) / min(ends)) ** 0.125)  # for the labels
    axes.set(xscale="log", xlim=(min(ends) / margin, max(ends) * margin))
    axes.set_ylim(len(points) - 0.5, -0.7)
    charts.log_ticks(axes.xaxis, y)
    axes.set_yticks(range(len(points)), [charts.literal(_name(point.row)) for point in points])
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(points)), list(map(charts.literal, verdicts)))
    right.spines["right"].set_visible(False)
    for side in axes, right:
        side.tick_params(axis="y", length=0, labelcolor=INK, labelsize=FONT)
    return axes


def _name(row: Row) -> str:
    return textwrap.fill(row.engine, 28, max_lines=1)


def _step(row: Row, before: Row) -> str:
    if not (found := speedup(row, before)):
        link = "against" if why_no_verdict(row, before) else "from"
        return f"{undecided(row, before)} {link} {_name(before)}"
    return f"{found.times} as {'fast' if found.ratio > 1 else 'slow'} as {_name(before)}"
