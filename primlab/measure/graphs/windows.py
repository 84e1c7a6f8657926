"""The bounds on a window of a partition's output, from only as much of its inputs as that needs."""

import functools
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from primlab import host
from primlab.check.intervals import Interval, unit_of
from primlab.graph import bounds
from primlab.graph.ops import KINDS
from primlab.graph.ops.kind import Part
from primlab.graph.parts import Op, Tensor
from primlab.memory.dims import Window, shape_of, slices_of
from primlab.memory.dtypes import DataType

_BYTES_AN_ELEMENT = 64  # two ends in f64, and what is made of them


@np.errstate(all="ignore")
def bounds_in(
    window: Window,
    output: Tensor,
    ops: Sequence[Op],
    stored: Mapping[str, np.ndarray],
    fpmath: str,
    loose: Mapping[str, DataType] = MappingProxyType({}),
) -> Interval:
    """What `output` may hold, given what is `stored` of the tensors that the ops read.

    A `loose` tensor is within one rounding to that type, but need not be a number of the type.
    """
    needed, steps = {output.name: window}, []
    for op in reversed(ops):
        for place, made in enumerate(op.outputs):
            if made.name in needed:
                part = KINDS[op.kind].part(op, place, needed[made.name])._replace(fpmath=fpmath)
                needed[made.name] = part.made
                for tensor, own in zip(op.inputs, part.read, strict=True):
                    needed[tensor.name] = _around(needed.get(tensor.name, own), own)
                steps.append((op, made, part))
    count = sum(int(np.prod(shape_of(part))) for part in needed.values())
    host.require_memory(count * _BYTES_AN_ELEMENT, "checking this graph against NumPy")
    known: dict[str, Interval] = {}

    def read(tensor: Tensor, part: Window) -> Interval:
        if tensor.name not in known:
            return Interval.at(stored[tensor.name][slices_of(part)])
        return known[tensor.name][slices_of(_from_corner(part, needed[tensor.name]))]

    for op, made, part in reversed(steps):
        inputs = list(map(read, op.inputs, part.read))
        y = _bounds_of(op, inputs, part, made == output, loose.get(made.name))
        known[made.name] = y.map(functools.partial(np.broadcast_to, shape=shape_of(part.made)))
    return read(output, window)


def _bounds_of(
    op: Op, inputs: Sequence[Interval], part: Part, is_stored: bool, loose: DataType | None
) -> Interval:
    if (kind := KINDS[op.kind]).only_moves:
        return kind.bounds(op, inputs, part)
    inputs = [x.freed(np.isnan(x.low)) for x in inputs]  # oneDNN promises nothing for a NaN
    y = bounds.stored(kind.bounds(op, inputs, part), kind.result_type(op))
    if loose:
        return y.widened(unit_of(loose) * (y.magnitude + 2.0**loose.min_exponent))
    return _rounded(op, y, op.outputs[part.place].md.dtype, is_stored or kind.always_rounds)


def _rounded(op: Op, y: Interval, dtype: DataType, is_stored: bool) -> Interval:
    """To the output's type. Inside a kernel, f16 and bf16 may also stay as they are."""
    if dtype is op.compute_type:
        return y
    ends = bounds.stored(y, dtype)
    if dtype is DataType.s32:  # it may saturate in f32 or as an integer
        through_float = bounds.stored(bounds.stored(y, op.compute_type), dtype)
        ends = Interval(np.minimum(ends.low, through_float.low), ends.high)
    if not is_stored and dtype in ("f16", "bf16"):
        ends = Interval(np.minimum(ends.low, y.low), np.maximum(ends.high, y.high))
    overflows = np.isnan(ends.low) | np.isnan(ends.high)  # as f8_e4m3 does
    return ends.freed(y.is_free | (overflows != np.isnan(y.low)))


def _around(first: Window, second: Window) -> Window:
    pairs = zip(first, second, strict=True)
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs)


def _from_corner(part: Window, outer: Window) -> Window:
    pairs = zip(part, outer, strict=True)
    return tuple(range(a.start - b.start, a.stop - b.start) for a, b in pairs)
