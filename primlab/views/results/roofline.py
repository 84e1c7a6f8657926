"""The roofline: each row as a dot under the machine's measured ceilings."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from primlab.errors import InvalidArguments
from primlab.measure.arrangement import Point
from primlab.measure.results import Results
from primlab.measure.roofs import is_above
from primlab.views.results import charts
from primlab.views.results.charts import INK
from primlab.words import three_digits

_MOST_LABELS = 12  # beyond it, a roofline labels only the outer dots of each series


def roofline(points: Sequence[Point], results: Results) -> Axes:
    if not (results.ceilings or results.card_ceilings):
        raise InvalidArguments("a roofline needs the machine's ceilings: bench with roofline=True")
    grouped = charts.by_series([point for point in points if point.row.flops])
    if not grouped:
        raise InvalidArguments("this does no arithmetic, so it is not on a roofline: plot GB/s")
    roofs, handles, names = list(_roofs(results)), [], list(grouped)
    x_label = "operations per byte"
    if results.ceilings:
        whose = "CPU " * bool(results.card_ceilings)
        x_label += f" ({whose}roofs measured on {max(results.ceilings).threads} threads)"
    height = charts.height_for([*names, *(roof.name for roof in roofs)], 2.5 + 0.3 * len(roofs))
    axes = charts.new_axes(height, x_label, "GFLOP/s")
    places = [roof.gflops / roof.gbps for roof in roofs]
    for place, members in enumerate(grouped.values()):
        xs = [point.row.flops / point.row.bytes for point in members]
        ys = [charts.values_of(point.row, "GFLOP/s")[0] for point in members]
        marker = charts.marker_of(place)
        colour, face = charts.colour_of(place), charts.face_of(members, charts.colour_of(place))
        handles += axes.plot(xs, ys, marker, color=colour, mfc=face, alpha=0.85, zorder=3)
        places += xs
    left, right = min(places) / 4, max(places) * 4
    for name, gbps, peak, gflops, style in roofs:
        xs, ys = [left, gflops / gbps, right], [left * gbps, gflops, gflops]
        line = axes.plot(xs, ys, style, color=INK, linewidth=1)
        handles, names = (handles + line, [*names, name]) if name else (handles, names)
        if peak:
            charts.annotate(
                axes,
                f"{peak}: {charts.with_unit(gflops, 'GFLOP/s')}",
                (right, gflops),
                (0, 4),
                ha="right",
            )
    axes.set(xscale="log", yscale="log", xlim=(left, right))
    axes.set_ylim(top=axes.get_ylim()[1] * 1.6)
    for axis in axes.xaxis, axes.yaxis:
        charts.log_ticks(axis, "GFLOP/s")
    charts.add_legend(axes, handles, names)
    return axes


def label_dots(axes: Axes, points: Sequence[Point], results: Results) -> None:
    dots = sorted((p for p in points if p.row.flops), key=lambda p: p.row.flops / p.row.bytes)
    if len(dots) > _MOST_LABELS:
        outer = ((own[0], own[-1]) for own in charts.by_series(dots).values())
        dots = list(dict.fromkeys(dot for pair in outer for dot in pair))
    labels = []
    for point in sorted(dots, key=lambda point: -(point.row.gflops or 0)):
        text = textwrap.fill(point.case or point.who, 40, max_lines=1, placeholder="…")
        text += " (above the roofs)" * is_above(point.row, results)
        labels.append((text, (point.row.flops / point.row.bytes, point.row.gflops or 0)))
    charts.label_freely(axes, labels)


class _Roof(NamedTuple):
    name: str  # of its slope, in the legend
    gbps: float
    peak: str  # the name of its flat part
    gflops: float
    style: str


def _roofs(results: Results) -> Iterator[_Roof]:
    if results.ceilings:
        _, gflops, cache, memory = max(results.ceilings)
        cpu = "CPU " * bool(results.card_ceilings)
        yield _Roof(f"{cpu}copy in cache: {three_digits(cache)} GB/s", cache, "", gflops, ":")
        name = f"{cpu}copy in memory: {three_digits(memory)} GB/s"
        yield _Roof(name, memory, f"{cpu}f32 peak", gflops, "-")
    for card, gflops, memory, tensor_gflops in results.card_ceilings:
        yield _Roof(
            f"copy on {card}: {three_digits(memory)} GB/s", memory, "GPU f32 peak", gflops, "--"
        )
        if tensor_gflops:
            yield _Roof("", memory, "bf16 tensor cores", tensor_gflops, "--")
