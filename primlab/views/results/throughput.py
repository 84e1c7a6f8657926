"""Which plot shows some results, and in which unit."""

import textwrap

from primlab.errors import InvalidArguments, PrimlabError, unknown
from primlab.interop.benchdnn.reader import as_problem
from primlab.measure.arrangement import Arrangement, are_types, arrange
from primlab.measure.compare import NO_VERDICT
from primlab.measure.results import Results
from primlab.measure.roofs import roof_doubts
from primlab.views.results.bars import bars
from primlab.views.results.charts import FONT, INK, Chart
from primlab.views.results.knobs import knob_plot
from primlab.views.results.ladder import is_ladder, steps
from primlab.views.results.lines import lines
from primlab.views.results.precision import trade
from primlab.views.results.roofline import label_dots, roofline
from primlab.views.results.summary import PLOTS

_TRADE = "time against error"
_BUSY = f"The machine was busy: hollow marks may be far off, and allow {NO_VERDICT}."


def figure(results: Results, y: str = "auto") -> Chart:
    if y not in PLOTS:
        raise unknown("plot", y, PLOTS)
    points, swept, same_dims = arrange(results.rows)
    timed = Arrangement([point for point in points if point.row.timing], swept, same_dims)
    if not timed.points:
        raise InvalidArguments("nothing was timed, so there is no plot: the notes say why")
    if y == "auto":
        y = _TRADE if are_types(results.rows) else _natural_unit(timed)
    if y == _TRADE:
        axes = trade(points)
    elif y == "roofline":
        axes = roofline(timed.points, results)
    elif is_ladder(timed.points):
        axes = steps(timed.points, y)
    elif swept:
        axes = lines(timed, y)
    else:  # a verdict has the last word on which is best, so its rows get no marks
        axes = (None if results.verdict else knob_plot(points, y)) or bars(timed.points, y)
    plot = axes.figure
    assert isinstance(plot, Chart)
    doubts = [_BUSY] * any(point.row.busy for point in timed.points)
    doubts += roof_doubts(results) if y == "roofline" else ()
    if heading := [line for doubt in doubts for line in textwrap.wrap(doubt, 100)]:
        plot.suptitle(
            "\n".join(heading), x=0.01, ha="left", color=INK, fontsize=FONT, weight="bold"
        )
        plot.set_figheight(plot.get_figheight() + 0.08 + 0.15 * len(heading))
    if y == "roofline":
        label_dots(axes, timed.points, results)
    plot.set_label(f"A plot of {y}. The table has its numbers.")
    return plot


def _is_contraction(repro: str) -> bool:
    try:
        return as_problem(repro).describe().is_contraction
    except PrimlabError:  # a graph, or a primitive that another process has added
        return False


def _natural_unit(timed: Arrangement) -> str:
    """Time, where variants do the same job with different traffic; else the usual rate."""
    rows = [point.row for point in timed.points]
    by_driver = {row.repro.split()[0]: row.repro for row in rows}
    has_products = set(map(_is_contraction, by_driver.values()))
    jobs = {(row.repro.split()[-1], row.flops, row.bytes) for row in rows}  # dims come last
    if any(row.variant or not row.bytes for row in rows) or len(has_products) > 1:
        return "time"
    if len(jobs) > (1 if timed.same_dims else len({dims for dims, _, _ in jobs})):
        return "time"
    broadcasts = {(dims.partition(":")[0], flops, moved) for dims, flops, moved in jobs}
    if len(broadcasts) > len({(src, flops) for src, flops, _ in broadcasts}):
        return "time"
    return "GFLOP/s" if has_products == {True} else "GB/s"
