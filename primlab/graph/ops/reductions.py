"""The ops that fold some dims away."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlab import ops
from primlab.attributes.post_ops import EltwiseOp
from primlab.errors import InvalidArguments
from primlab.graph.operands import Operand
from primlab.graph.ops import promotion
from primlab.graph.ops.attrs import FALSE, INTEGERS, Attrs
from primlab.graph.ops.eltwise import eltwise_problem
from primlab.graph.ops.kind import Kind, Labels, apart_from
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, copy, tag_of
from primlab.graph.ops.promotion import Given, Types
from primlab.graph.ops.shapes import check_axis
from primlab.graph.parts import BOOLEAN, Op
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.ops.problem import Problem

_FOLDS: dict[str, np.ufunc] = {"max": np.maximum, "min": np.minimum, "mul": np.multiply}


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reduce(Kind):
    alg: str
    p: int = 0  # of a norm

    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        """As in NumPy, no axes means all of them."""
        is_all = given.get("axes") is None
        return {**given, "axes": range(len(shapes[0]))} if is_all else given

    def check_count(self, count: int) -> None:
        if count == 2:
            raise InvalidArguments("the axes decide a shape, so give them as the attribute axes")
        super().check_count(count)

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        (shape,) = inputs
        for axis in attrs["axes"]:
            check_axis(axis, shape)
        if len(dims := _dims(attrs, shape)) < len(attrs["axes"]):
            raise InvalidArguments(f"the axes {attrs['axes']} name a dim twice")
        if self.alg in ("max", "min", "mean") and not all(shape[d] for d in dims):
            raise InvalidArguments(f"an axis has the size 0, so there is no {self.alg}")
        return [_reduced(attrs, shape)]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        if self.p and promotion.is_integer(inputs[0]):
            raise InvalidArguments(f"{self.name} takes floats, not {inputs[0]}: add a TypeCast")
        return super()._type(inputs, asked)

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        (own,), shape = promotion.adapted_types(given, asked), given[0].shape
        if own == BOOLEAN or not promotion.is_integer(own) or self.alg in ("max", "min"):
            return self._reading([own], asked)
        if self.alg == "mean" or self.p == 2:
            return self._reading(["f32"], asked)
        count = math.prod(shape[d] for d in _dims(attrs, shape))
        if self.alg == "sum" and promotion.holds("s32", count * promotion.range_of(own)):
            return self._reading([own], asked or "s32")
        return self._reading(["f64"], asked)

    def lower(self, op: Op) -> Lowering:
        src, shape = Operand.whole(op.inputs[0]), op.inputs[0].shape
        kept = _kept(op.attrs, shape)
        dst = Operand(op.output, tuple(kept.index(d) if d in kept else None for d in src.axes))
        operands = {"src": src, "dst": dst}
        if src.dims == dst.dims:  # the primitive refuses to reduce nothing
            magnitude = functools.partial(eltwise_problem, EltwiseOp("abs"))
            return Lowering("eltwise", operands, magnitude) if self.p else copy(src, dst)

        def problem(md: Layouts) -> Problem:
            x, y = md["src"], md["dst"]
            options = {"sdt": x.dtype, "ddt": y.dtype, "stag": tag_of(x, "abx"), "dtag": tag_of(y)}
            return ops.Reduction(x.dims, y.dims, alg=self.alg, p=self.p or 1, **options)

        return Lowering("reduction", operands, problem, Takes.post_ops | Takes.cast)

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        (x,), shape = inputs, inputs[0].shape
        dims = _dims(op.attrs, shape)
        terms = (x, np.abs(x), np.square(x))[self.p]
        y = _FOLDS.get(self.alg, np.add).reduce(terms, dims, keepdims=True)
        y = y / math.prod(shape[d] for d in dims) if self.alg == "mean" else y
        y = np.sqrt(np.maximum(y, 0)) if self.p == 2 else y  # an interval may reach below 0
        return [y.reshape(_reduced(op.attrs, shape))]

    def result_type(self, op: Op) -> DataType:
        is_whole = op.inputs[0].md.dtype.is_integer and op.output.dtype == "s32"
        return DataType.f64 if is_whole else op.compute_type

    def labels(self, op: Op) -> list[Labels]:
        shape = op.inputs[0].shape
        labels = apart_from(len(shape), _dims(op.attrs, shape))
        return [labels, [labels[d] for d in _kept(op.attrs, shape)]]


def _dims(attrs: Attrs, shape: Dims) -> Dims:
    return tuple(sorted({axis % len(shape) for axis in attrs["axes"]}))


def _kept(attrs: Attrs, shape: Dims) -> list[int]:
    """The dims of the input that the output has."""
    return [d for d in range(len(shape)) if attrs["keep_dims"] or d not in _dims(attrs, shape)]


def _reduced(attrs: Attrs, shape: Dims) -> Dims:
    return tuple(1 if d in _dims(attrs, shape) else shape[d] for d in _kept(attrs, shape))


_ATTRS = {"axes": INTEGERS.or_else(()), "keep_dims": FALSE}
KINDS: list[Kind] = [
    _Reduce("ReduceSum", _ATTRS, alg="sum"),
    _Reduce("ReduceMean", _ATTRS, alg="mean"),
    _Reduce("ReduceMax", _ATTRS, alg="max"),
    _Reduce("ReduceMin", _ATTRS, alg="min"),
    _Reduce("ReduceProd", _ATTRS, alg="mul"),
    _Reduce("ReduceL1", _ATTRS, alg="norm_lp_power_p_sum", p=1),
    _Reduce("ReduceL2", _ATTRS, alg="norm_lp_sum", p=2),
]
