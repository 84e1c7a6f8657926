"""GenIndex: each element's index along an axis. Of its input it needs only the shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab.check.intervals import Interval
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import INTEGER, Attrs
from primlab.graph.ops.kind import Kind, Labels, Part
from primlab.graph.ops.lowering import Lowering, spread
from primlab.graph.ops.shapes import check_axis
from primlab.graph.parts import Op, Tensor
from primlab.memory.dims import Dims, Window, shape_of, whole
from primlab.memory.dtypes import DataType

_EXACT = 2**24  # indices, in the f32 that primitives compute in


class _GenIndex(Kind):
    takes_booleans = True

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        check_axis(attrs["axis"], inputs[0])
        return [inputs[0]]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return self._kept("s32", asked)

    def lower(self, op: Op) -> Lowering | None:
        if op.output.shape[op.attrs["axis"]] > _EXACT:
            return None
        along = _indices(op, whole(op.output.shape))
        vector = Tensor.holding(f"{op.output.name} (indices)", along)
        return spread(Operand.whole(vector), Operand.whole(op.output))

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return [np.broadcast_to(_indices(op, whole(op.output.shape)), op.output.shape)]

    def result_type(self, op: Op) -> DataType:
        return DataType.f64

    def labels(self, op: Op) -> list[Labels]:
        return [range(len(op.output.shape))] * 2

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        return Interval.at(np.broadcast_to(_indices(op, part.made), shape_of(part.made)))


def _indices(op: Op, window: Window) -> np.ndarray:
    """A window's indices along the axis, with the size 1 along the other dims."""
    axis = op.attrs["axis"] % len(window)
    shape = [len(along) if d == axis else 1 for d, along in enumerate(window)]
    return np.arange(window[axis].start, window[axis].stop).reshape(shape)


KINDS: list[Kind] = [_GenIndex("GenIndex", {"axis": INTEGER})]
