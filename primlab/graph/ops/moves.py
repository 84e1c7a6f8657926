"""The ops that move values and change none."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab import ops
from primlab.check.intervals import Interval
from primlab.errors import InvalidArguments
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import FALSE, INTEGER, INTEGERS, Attrs
from primlab.graph.ops.kind import Kind, Labels, Part, apart_from
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, copy, tag_of
from primlab.graph.ops.promotion import Given, Types, adapted_types, common_type
from primlab.graph.ops.shapes import check_axis, require_shape
from primlab.graph.parts import Op, format_shape
from primlab.memory.dims import Dims, Window
from primlab.ops.problem import Problem


class _Move(Kind):
    """On its own it is Reorder."""

    takes_booleans = only_moves = True
    chooses_first = False

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return self._kept(inputs[0], asked)

    def lower(self, op: Op) -> Lowering | None:
        src = Operand.whole(op.inputs[0])
        return copy(src, src.after(op), Takes.dst_layout)

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return inputs

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        lows, highs = [x.low for x in inputs], [x.high for x in inputs]
        return Interval(*self.reference(op, *lows), *self.reference(op, *highs))

    def labels(self, op: Op) -> list[Labels]:
        src = Operand.whole(op.inputs[0])
        return [src.labels, src.after(op).labels]


class _Transpose(_Move):
    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        (shape,), order = inputs, attrs["order"]
        if sorted(d + len(shape) * (d < 0) for d in order) != list(range(len(shape))):
            raise InvalidArguments(
                f"the order {order} must name each dim of {format_shape(shape)} once"
            )
        return [tuple(shape[d] for d in order)]

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return [inputs[0].transpose(op.attrs["order"])]


class _Reshape(_Move):
    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        (old,) = inputs
        asked, count = attrs["shape"], math.prod(old)
        kept = old if attrs["special_zero"] else ()
        new = [kept[d] if size == 0 and d < len(kept) else size for d, size in enumerate(asked)]
        if new.count(-1) == 1 and (rest := -math.prod(new)) > 0:
            new[new.index(-1)] = count // rest
        is_stray_zero = attrs["special_zero"] and 0 in asked[len(old) :]
        if min(new, default=0) < 0 or math.prod(new) != count or is_stray_zero:
            raise InvalidArguments(
                f"cannot reshape {format_shape(old)} to {asked}: the count must stay {count}; "
                "one -1 stands for the rest, and with special_zero a 0 keeps the input's dim"
            )
        return [tuple(new)]

    def lower(self, op: Op) -> Lowering:
        src = Operand.whole(op.inputs[0])
        return copy(src, Operand(op.output, src.axes, src.tensor.shape))

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return [inputs[0].reshape(op.output.shape)]

    def part(self, op: Op, place: int, window: Window) -> Part:
        read = tuple(range(at.min(), at.max() + 1) for at in _before_reshape(op, window))
        return Part(place, window, [read])

    def labels(self, op: Op) -> list[Labels]:
        return [[None] * len(op.inputs[0].shape), range(len(op.output.shape))]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        pairs = zip(_before_reshape(op, part.made), part.read[0], strict=True)
        return inputs[0][tuple(at - along.start for at, along in pairs)]


def _before_reshape(op: Op, made: Window) -> tuple[np.ndarray, ...]:
    """The input's index of each element in a window of the output."""
    flat = np.ravel_multi_index(np.ix_(*made), op.output.shape) if made else 0
    return np.unravel_index(flat, op.inputs[0].shape) if op.inputs[0].shape else ()


class _Concat(_Move):
    input_counts = range(1, sys.maxsize)
    chooses_first = True

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        first = inputs[0]
        check_axis(attrs["axis"], first)
        axis = attrs["axis"] % len(first)

        def with_size(size: int) -> Dims:
            return *first[:axis], size, *first[axis + 1 :]

        for place, shape in enumerate(inputs):
            wanted = with_size(shape[axis]) if len(shape) == len(first) else first
            require_shape(f"to join along axis {axis}, input {place}", shape, wanted)
        return [with_size(sum(shape[axis] for shape in inputs))]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        if len(types := dict.fromkeys(inputs)) > 1:
            raise InvalidArguments(f"Concat takes one type, not {', '.join(types)}: add a TypeCast")
        return super()._type(inputs, asked)

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        types = adapted_types(given, asked)
        common = asked or (common_type(types) if len(set(types)) > 1 else types[0])
        return self._reading([common] * len(types), asked)

    def lower(self, op: Op) -> Lowering | None:
        if len(op.inputs) > ops.Concat.most_sources:
            return None
        sources = {f"src{place}": Operand.whole(x) for place, x in enumerate(op.inputs)}

        def problem(md: Layouts) -> Problem:
            return ops.Concat(
                *(md[name].dims for name in sources),
                axis=op.attrs["axis"] % len(op.output.shape),
                sdt=md["src0"].dtype,
                ddt=md["dst"].dtype,
                stag=":".join(tag_of(md[name], "abx") for name in sources),
                dtag=tag_of(md["dst"]),
            )

        operands = sources | {"dst": Operand.whole(op.output)}
        return Lowering("concat", operands, problem, Takes.source_scales)

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return [np.concatenate(inputs, op.attrs["axis"])]

    def labels(self, op: Op) -> list[Labels]:
        rank = len(op.output.shape)
        return [apart_from(rank, [op.attrs["axis"] % rank])] * (len(op.inputs) + 1)


KINDS: list[Kind] = [
    _Move("Reorder", layout="abx"),
    _Transpose("StaticTranspose", {"order": INTEGERS}),
    _Reshape("StaticReshape", {"shape": INTEGERS, "special_zero": FALSE}),
    _Concat("Concat", {"axis": INTEGER}, usual={"axis": 0}),
]
