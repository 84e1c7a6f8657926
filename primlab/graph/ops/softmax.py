"""SoftMax, LogSoftmax and their gradients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from primlab import ops
from primlab.check.intervals import LONGEST_SUM, STEP_ROUNDINGS, Interval, approximation_of, unit_of
from primlab.errors import InvalidArguments
from primlab.graph.bounds import flushed
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import INTEGER, Attrs, word
from primlab.graph.ops.elementwise import as_read
from primlab.graph.ops.kind import Kind, Labels, OnFloats, Part, apart_from
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, binary_of, largest_of, tag_of
from primlab.graph.ops.promotion import common_type, is_integer
from primlab.graph.ops.shapes import check_axis, require_shape
from primlab.graph.parts import Op, Tensor
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims
from primlab.ops.problem import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class _AlongAxis(Kind):
    is_log: bool = False

    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        if not self.is_log and (rank := len(shapes[0])) > 2 and "axis" not in given:
            raise InvalidArguments(
                f"of {rank} dims, say which to normalise: axis=-1 is the last, as in attention, "
                "and axis=1 the channels, which is oneDNN's default"
            )
        return {"axis": -1, **given}

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        check_axis(attrs["axis"], inputs[0])
        require_shape("dst", inputs[-1], inputs[0])
        return [inputs[0]]

    def labels(self, op: Op) -> list[Labels]:
        return [apart_from(len(op.output.shape), [_axis(op)])] * len(op.inputs + op.outputs)

    def _problem(self, op: Op, dir: str, src: MemoryDesc, dst: MemoryDesc) -> Problem:
        alg = "LOGSOFTMAX" if self.is_log else "SOFTMAX" + "_INF_AS_ZERO" * inf_as_zero(op)
        options = {"sdt": src.dtype, "ddt": dst.dtype, "stag": tag_of(src, "abx")}
        return ops.Softmax(src.dims, dir=dir, alg=alg, axis=_axis(op), dtag=tag_of(dst), **options)


class _Forward(_AlongAxis):
    has_optional_outputs = True

    def shapes_in_file(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        """For training, a SoftMax also gives its stats: the log of each row's sum of exp."""
        (shape,) = self.shapes(attrs, *inputs)
        stats = tuple(1 if d == attrs["axis"] % len(shape) else n for d, n in enumerate(shape))
        return [shape] if self.is_log else [shape, stats]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return super()._type(inputs, asked or ("f32" if is_integer(inputs[0]) else None))

    def lower(self, op: Op) -> Lowering:
        def problem(md: Layouts) -> Problem:
            return self._problem(op, "FWD_I", md["src"], md["dst"])

        operands = {"src": Operand.whole(op.inputs[0]), "dst": Operand.whole(op.output)}
        then = _stats(op) if op.outputs[1:] else ()
        return Lowering("softmax", operands, problem, Takes.post_ops | Takes.cast, then=then)

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        largest = inputs[0].max(_axis(op), keepdims=True, initial=-np.inf)
        x = inputs[0] - largest
        total = np.log(np.exp(x).sum(_axis(op), keepdims=True))
        y = x - total if self.is_log else np.exp(x - total)
        y = np.where(largest == -np.inf, 0, y) if inf_as_zero(op) else y
        return [y, largest + total][: len(op.outputs)]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        (x,), axis, real = as_read(op, inputs), _axis(op), op.compute_type
        least, most = (np.logaddexp.reduce(end, axis, keepdims=True) for end in (x.low, x.high))
        y = Interval(x.low - most, np.minimum(x.high - least, 0))  # of the logarithm
        y = Interval(least, most) if part.place else y
        steps = STEP_ROUNDINGS * (y.magnitude + np.abs(most))
        steps += math.sqrt(min(x.shape[axis], LONGEST_SUM))
        y = y.widened(approximation_of(real) + steps * unit_of(real))
        if not (self.is_log or part.place):
            y = y.map(np.exp).widened(flushed(real))
        y = y.freed(~(np.isfinite(least) & np.isfinite(most)))
        is_zero = np.isneginf(most) & (inf_as_zero(op) and not part.place)
        return y.map(lambda end: np.where(is_zero, 0, end))


def _stats(op: Op) -> list[Lowering]:
    """The largest of a row, less the largest of its log softmax."""
    (x,), stats = op.inputs, op.outputs[1]
    shapes = {"log": x.shape, "largest log": stats.shape, "largest": stats.shape}
    logs, top, largest = (
        Operand.whole(Tensor.temporary(f"{stats.name} ({name})", shape, op.compute_type, x))
        for name, shape in shapes.items()
    )
    return [
        _LOG.lower(replace(op, outputs=(logs.tensor,))),
        largest_of(logs, top),
        largest_of(Operand.whole(x), largest),
        binary_of("sub", largest, top, Operand.whole(stats)),
    ]


def inf_as_zero(op: Op) -> bool:
    """Whether a row that is all -inf gives zeros, and not NaN."""
    return op.attrs.get("mode") == "inf_as_zero"


class _Backward(_AlongAxis, OnFloats):
    """Of diff_dst, and of the forward op's result."""

    input_counts = (2,)

    def lower(self, op: Op) -> Lowering:
        tensors = zip(("diff_dst", "dst", "diff_src"), (*op.inputs, op.output), strict=True)
        operands = {name: Operand.whole(tensor) for name, tensor in tensors}
        dtype = common_type([tensor.dtype for tensor in op.inputs])

        def problem(md: Layouts) -> Problem:
            dst = md["dst"].with_dtype(dtype)
            return self._problem(op, "BWD_D", dst.with_dtype(op.output.dtype), dst)

        return Lowering("softmax gradient", operands, problem, result="diff_src")

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        dy, y = inputs
        if self.is_log:
            return [dy - np.exp(y) * np.add.reduce(dy, (_axis(op),), keepdims=True)]
        return [y * (dy - np.add.reduce(y * dy, (_axis(op),), keepdims=True))]


def _axis(op: Op) -> int:
    return op.attrs["axis"] % len(op.output.shape)


_CHANNELS, _LAST = {"axis": INTEGER.or_else(1)}, {"axis": INTEGER.or_else(-1)}
_LOG = _Forward("LogSoftmax", _LAST, is_log=True)
KINDS: list[Kind] = [
    _Forward("SoftMax", {**_CHANNELS, "mode": word("none", "inf_as_zero")}),
    _LOG,
    _Backward("SoftMaxBackward", _CHANNELS),
    _Backward("LogSoftmaxBackward", _LAST, is_log=True),
]
