"""Each type's time against its error, and under that the channels that cause the errors."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from primlab.measure.arrangement import Point
from primlab.measure.precision.verdict import outliers
from primlab.measure.rows import CHANNEL_KINDS
from primlab.views.results import charts
from primlab.views.results.charts import GREY
from primlab.words import relative, seconds

_MOST_NAMED = 3


def trade(points: Sequence[Point]) -> Axes:
    points = [point for point in points if point.row.error is not None]
    has_channels = any(point.row.channels for point in points)
    axes = charts.new_axes(
        5.2 if has_channels else 3.3,
        "error against the f64 result (relative root mean square), lower is better",
        charts.axis_label("time", ""),
    )
    if has_channels:
        grid = axes.figure.add_gridspec(2, len(CHANNEL_KINDS), height_ratios=(2, 1))
        axes.set_subplotspec(grid[0, :])
        top = 1.2 * max(blame.share for point in points for blame in point.row.channels) or 1
        for place, kind in enumerate(CHANNEL_KINDS):
            y_label = "share of the squared error\n(estimated; dashed: even)" * (place == 0)
            below = charts.styled(
                axes.figure.add_subplot(grid[1, place]), CHANNEL_KINDS[kind], y_label
            )
            _channels(below, points, kind, top)
    _dots(axes, points)
    return axes


def _style(points: Sequence[Point], place: int) -> dict[str, Any]:
    colour, marker = charts.colour_of(place), charts.marker_of(place)
    return {"color": colour, "marker": marker, "mfc": charts.face_of([points[place]], colour)}


def _name(point: Point, points: Sequence[Point]) -> str:
    is_one = len({point.series for point in points}) == 1
    return point.case if is_one else f"{point.case} on {point.series.partition(' (')[0]}"


def _dots(axes: Axes, points: Sequence[Point]) -> None:
    """An error of 0 stands at the left edge, and one with no bound at the right."""
    errors = [e for point in points if 0 < (e := point.row.error or 0) < math.inf] or [1e-7, 0.1]
    least, most = min(errors) / 5, max(errors) * 5
    ends = [
        end for point in points if point.row.timing for end in charts.values_of(point.row, "time")
    ]
    axes.set(xscale="log", xlim=(least / 1.5, most * 1.5))
    axes.set(yscale="log", ylim=(min(ends) / 1.6, max(ends) * 1.6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda error, _: relative(error)))
    axes.xaxis.set_minor_locator(NullLocator())
    charts.log_ticks(axes.yaxis, "time")
    labels = []
    for place, point in enumerate(points):
        row, style = point.row, _style(points, place)
        x, name = min(max(row.error or 0, least), most), _name(point, points)
        if row.timing:
            y, low, high = charts.values_of(row, "time")
            axes.plot((x, x), (low, high), color=style["color"], linewidth=1)
            tip = f"{name}: {seconds(y)}, error {relative(row.error)}"
        else:  # it has no place on the axis of time, so its mark sits on the edge
            y, tip = axes.get_ylim()[1], row.note
            name += " (emulated, not timed)"
            axes.vlines(x, *axes.get_ylim(), style["color"], "dotted", linewidth=1)
        charts.with_tip(axes.plot(x, y, markersize=7, clip_on=False, **style)[0], tip)
        labels.append((f"{name}, {relative(row.error)}", (x, y)))
    charts.label_freely(axes, labels)


def _channels(axes: Axes, points: Sequence[Point], kind: str, top: float) -> None:
    count, named = 1, dict[int, float]()
    for place, point in enumerate(points):
        blames = [blame for blame in point.row.channels if blame.kind == kind]
        if not blames:
            continue
        count, style = max(count, blames[0].channels), _style(points, place)
        xs, ys = [blame.channel for blame in blames], [blame.share for blame in blames]
        axes.vlines(xs, 0, ys, GREY, linewidth=0.5, alpha=0.4)
        (marks,) = axes.plot(xs, ys, linestyle="", markersize=4, **style)
        charts.with_tip(marks, f"{_name(point, points)}: most from channel {xs[0]}, {ys[0]:.0%}")
        for blame in outliers(point.row, kind):
            named[blame.channel] = max(blame.share, named.get(blame.channel, 0))
    axes.axhline(1 / count, color=GREY, linestyle="--", linewidth=0.8)
    axes.set(xlim=(-0.5 - count / 30, count * 31 / 30 - 0.5), ylim=(0, top))
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=(1, 2, 5, 10)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    for channel in sorted(named, key=named.__getitem__)[-_MOST_NAMED:]:
        at = channel, named[channel]
        charts.annotate(axes, str(channel), at, (0, 5), ha="center")
