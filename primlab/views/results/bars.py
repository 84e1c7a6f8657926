"""Variants and contenders, as a bar each."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from primlab.measure.arrangement import Point
from primlab.views.results import charts
from primlab.views.results.charts import INK

_MOST_BARS = 200


def bars(points: Sequence[Point], y: str) -> Axes:
    points = points[:_MOST_BARS]
    series, cases = list(charts.by_series(points)), defaultdict(list)
    for point in points:
        cases[point.case].append(point)
    is_grouped = len(cases) > 1
    groups = cases if is_grouped else {point.series: [point] for point in points}
    labels = [textwrap.fill(name, 44, max_lines=3) for name in groups]
    rooms = [
        max(len(members), 0.75 * len(label.splitlines())) + 0.45
        for members, label in zip(groups.values(), labels, strict=True)
    ]
    middles = np.cumsum(rooms) - np.array(rooms) / 2
    is_log = charts.needs_logs(points, y)
    spread = f" ({'log scale; ' * is_log}a whisker is the spread)"
    axes = charts.new_axes(0.55 + 0.2 * sum(rooms), charts.axis_label(y, spread))
    start = min(charts.values_of(point.row, y)[1] for point in points) / 2 if is_log else 0
    reach, longest = 0.0, 0
    for middle, members in zip(middles, groups.values(), strict=True):
        for place, point in enumerate(members):
            at = middle + place - (len(members) - 1) / 2
            median, low, high = charts.values_of(point.row, y)
            colour = charts.colour_of(series.index(point.series))
            face = charts.face_of([point], colour)
            if is_log:  # where the length of a bar would mean nothing
                axes.plot((start, median), (at, at), ":", color=colour, linewidth=1)
                axes.plot(median, at, "o", color=colour, mfc=face, markersize=9)
            else:
                axes.barh(at, median, 0.85, facecolor=face, edgecolor=colour)
            axes.plot((low, high), (at, at), color=INK, linewidth=1, marker="|", markersize=5)
            text = charts.with_unit(median, y)
            text += f",  {textwrap.shorten(point.series, 48)}" * is_grouped
            charts.annotate(axes, text, (high, at), (5 + 4 * is_log, 0), va="center")
            reach, longest = max(reach, high), max(longest, len(text))
    axes.set_yticks(middles, [charts.literal(label) for label in labels])
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(sum(rooms), 0)
    columns = 120 - max(len(line) for label in labels for line in label.splitlines() or [""])
    share = max(0.25, 1 - (longest + 2 + 2 * is_log) / columns)  # that the labels leave the bars
    if is_log:
        axes.set(xscale="log", xlim=(start, start * (reach / start) ** (1 / share)))
        charts.log_ticks(axes.xaxis, y)
    else:
        axes.set_xlim(0, (reach or 1) / share)
        axes.xaxis.set_major_formatter(charts.tick_format(y))
    return axes
