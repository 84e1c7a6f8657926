"""A sweep over one number, as a line for each series."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from primlab.measure.arrangement import Arrangement
from primlab.views.results import charts


def lines(timed: Arrangement, y: str) -> Axes:
    grouped, handles = charts.by_series(timed.points), []
    x_label = f"{timed.swept} (a band is the spread)"
    axes = charts.new_axes(charts.height_for(list(grouped), 2.7), x_label, charts.axis_label(y, ""))
    for place, points in enumerate(grouped.values()):
        points.sort(key=lambda point: point.x)
        handles.append(charts.line_with_band(axes, [point.x for point in points], points, y, place))
    places = sorted({point.x for point in timed.points})
    if len(set(np.diff(places))) > 1 and places[-1] >= 8 * places[0]:
        axes.set_xscale("log")
    shown = places[:: 1 + len(places) // 17]
    axes.set_xticks(shown, [str(x) for x in shown])
    axes.xaxis.set_minor_locator(NullLocator())
    if (y == "time" and axes.get_xscale() == "log") or charts.needs_logs(timed.points, y):
        axes.set_yscale("log")
        charts.log_ticks(axes.yaxis, y)
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(charts.tick_format(y))
    charts.add_legend(axes, handles, list(grouped))
    return axes
