"""The post-ops picture: one element's way to dst, an eltwise curve, and what the types lose."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primlab.attributes.text import as_printed
from primlab.memory.dims import Dims, Window, shape_of
from primlab.memory.dtypes import DataType
from primlab.ops import functions
from primlab.ops.problem import Problem
from primlab.ops.reference import steps
from primlab.views import svg
from primlab.views.layout import grid
from primlab.views.numbers import all_digits
from primlab.views.picture import READOUT, Block, Picture, Spot, Text, live
from primlab.views.plot import Plot
from primlab.views.post_ops import precision
from primlab.views.post_ops.digits import Digits
from primlab.views.post_ops.sample import Sample
from primlab.views.post_ops.trace import ElementTrace, TraceRow, follow
from primlab.views.svg import Figure
from primlab.views.table import Column, Row, table

_COLUMNS = (
    Column("step", 146, "start mono"),
    Column("arithmetic", 264, "start mono"),
    Column("value", 100, "end mono"),
)
_DEEPEST = 1 << 19
_CURVE_REACH = 4  # most functions have done all their bending by here


def post_ops_picture(
    problem: Problem, inputs: Mapping[str, Any] | None = None, pin: Dims = (), curve: int = -1
) -> tuple[Picture, ElementTrace | None]:
    """The picture and its trace. `curve` is the stage to plot, if that is an eltwise function."""
    sample = Sample(problem, inputs or {})
    name, dst = sample.descriptor.output.name, sample.descriptor.output.md
    axes = problem.axes(name)
    if not dst.count:
        return Picture([Text("A dim is 0, so there is no element to follow.")]), None
    if sample.descriptor.index_map.depth > _DEEPEST:
        return Picture(
            [Text(f"The sums are too long to follow: keep them within {_DEEPEST:,} terms.")]
        ), None
    is_pinned = grid.is_inside(pin, dst.dims)
    window = sample.window_around(pin if is_pinned else (0,) * dst.ndims)
    indices = list(itertools.product(*window))
    results, values = _sampled(sample, window)
    # A large result passes through most chains, and the choice stays put while they are edited.
    large = np.argsort(results.astype(np.float64), kind="stable")[len(indices) * 9 // 10]
    trace = follow(sample, pin if is_pinned else indices[large])

    keys = list(map(grid.key_of, indices))
    spots = {f"step {n}": Spot(f"**{s.name}**\n{s.rule}") for n, s in enumerate(trace.stages)}
    pairs = values.astype(np.float64).tolist(), precision.stored_in(dst.dtype, values).tolist()
    for key, index, exact, stored in zip(keys, indices, *pairs, strict=True):
        note = f"{all_digits(exact)} is stored as **{all_digits(stored)}**"
        spots[key] = Spot(f"{name} ({grid.named(axes, index)})\n{note}")
    where = f"{name} ({grid.named(axes, trace.index)})"
    blocks: list[Block] = [
        Text(f"{where} ends as **{trace.digits(trace.stored)}** in {dst.dtype}", "heading"),
        _steps_and_curve(trace, curve),
        READOUT,
        [precision.type_table(values, dst.dtype), precision.error_plot(dst.dtype, values, keys)],
        Text(_origin(sample, inputs or {}, len(keys)), "aside"),
    ]
    return Picture(blocks, spots, grid.key_of(trace.index)), trace


def _sampled(sample: Sample, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The operation's results, and the values that go into the conversion."""
    with np.errstate(all="ignore"):
        results = values = sample.result(window)
        for step in steps(sample, window):
            values = step.apply(values)
    return results.ravel(), np.broadcast_to(values, shape_of(window)).ravel()


def _origin(sample: Sample, inputs: Mapping[str, Any], count: int) -> str:
    name, total = sample.descriptor.output.name, sample.descriptor.output.md.count
    part = f"{count} of the {total:,} elements of {name}" if count < total else f"all of {name}"
    if inputs:
        data = f"your {', '.join(inputs)} (any other input is made up)"
    else:
        data = "made-up inputs on a bell curve (the panel's `inputs` takes your own)"
    return f"The data is {part}, from {data}."


def step_table(trace: ElementTrace, curved: Sequence[int] = (), plotted: int = -1) -> Figure:
    """A click on a step in `curved` sends `curve:` and its place, if there is a choice."""
    has_choice = len(curved) > 1
    rows = [
        Row(
            (stage.name, stage.arithmetic, trace.digits(stage.value)),
            f"step {place}",
            f"curve:{place}" * (place in curved and has_choice),
            is_marked=place == plotted,
        )
        for place, stage in enumerate(trace.stages)
    ]
    caption = "In the order of arithmetic" + live("; click a function to plot it") * has_choice
    return table(_COLUMNS, rows, "One element, step by step", caption)


def _steps_and_curve(trace: ElementTrace, curve: int) -> list[Figure]:
    curved = [place for place, stage in enumerate(trace.stages) if stage.function]
    if not curved:
        return [step_table(trace)]
    plotted = curve if curve in curved else curved[0]
    return [step_table(trace, curved, plotted), _curve(trace.stages[plotted], trace.digits)]


def _curve(stage: TraceRow, digits: Digits) -> Figure:
    op, x = stage.function, stage.argument
    assert op
    bends = [op.alpha, op.beta] * op.alg.startswith("clip")
    sizes = (abs(end) * 1.25 for end in bends if abs(end) < DataType.f32.highest / 2)
    reach = max([_CURVE_REACH * (1 + (abs(x) > _CURVE_REACH)), *sizes])
    xs = np.linspace(-reach, reach, 161)
    with np.errstate(all="ignore"):
        ys = functions.eltwise(op.alg, xs, op.alpha, op.beta)
    plot = Plot(xs, ys, "x", height=132)
    plot.line(xs, ys, svg.hue(0, 1))
    plot.dot(x, stage.value, svg.hue(2, 3), size=9)
    beyond = f"This element lies beyond, at {digits(x)}"
    caption = "The dot is this element" if abs(x) <= reach else beyond
    return plot.figure(as_printed(str(op)), caption)
