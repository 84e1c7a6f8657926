"""MatMul. As in NumPy, a vector is a row on the left and a column on the right."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab import ops
from primlab.attributes.modes import ACCUMULATION_MODES
from primlab.check.intervals import Interval
from primlab.errors import InvalidArguments, Unimplemented, about
from primlab.graph.bounds import product_bounds
from primlab.graph.operands import Axes, Operand, trailing
from primlab.graph.ops import promotion
from primlab.graph.ops.attrs import FALSE, Attrs, checked_attrs, word
from primlab.graph.ops.kind import Kind, Labels, Part
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, strides_of, tag_of
from primlab.graph.ops.promotion import Given, Types, is_integer
from primlab.graph.ops.shapes import broadcast, fitted
from primlab.graph.parts import Op, format_shape
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.memory.masks import mask_of
from primlab.ops.problem import Problem

_ACCUMULATION = "accumulation_mode"
_TAKES = Takes.weighted | Takes.transposes | Takes.wei_zero_point


def sums_fit_s32(k: int, largest_src: float, largest_wei: float) -> bool:
    """Whether an integer matmul is safe from wrapping around, whatever its data."""
    return k * largest_src * largest_wei <= DataType.s32.highest


class _MatMul(Kind):
    input_counts = (2, 3)

    def parsed(self, given: Attrs) -> dict[str, Any]:
        """oneDNN's default accumulation is what a graph does anyway, so the op does not keep it."""
        declared = {**self.attrs, _ACCUMULATION: word(*ACCUMULATION_MODES).or_else("strict")}
        attrs = checked_attrs(self.name, declared, given)
        if (mode := attrs.pop(_ACCUMULATION)) != "strict":
            raise Unimplemented(
                f"{_ACCUMULATION}: primlab's graphs lack {mode}: use strict, or drop the attribute"
            )
        return attrs

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        src, wei, bias = (*inputs, ())[:3]
        both = f"src is {format_shape(src)} and the weights are {format_shape(wei)}"
        if not (src and wei):
            raise InvalidArguments(f"{both}, but each needs a dim: use Multiply")
        *m, k = src[-2:][:: -1 if attrs["transpose_a"] else 1]
        depth, *n = wei[-2:][:: -1 if attrs["transpose_b"] else 1]
        if k != depth:
            raise InvalidArguments(f"{both}, but K must agree: {k} against {depth}")
        with about("batch dims"):
            batch = broadcast(src[:-2], wei[:-2])
        return [fitted((*batch, *m, *n), bias, "bias")]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return super()._type(inputs, asked or ("s32" if all(map(is_integer, inputs)) else None))

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        types, like = promotion.adapted_types(given, asked), promotion.leading_type(given)
        result, k = self.output_type(types, asked), _depth(attrs, given[0].shape)
        factors = types[:2]
        if all(map(is_integer, factors)) and not sums_fit_s32(k, *map(promotion.largest, factors)):
            return Types(["f64"] * len(types), asked or "f64", asked or "f64")
        if not asked and like and promotion.is_wide_float(like):
            result = like
        # The primitive would add an integer bias in f32, which drops digits.
        has_integer_bias = len(types) == 3 and result == "s32" and all(map(is_integer, types))
        return Types(types, result, result, "Add" * has_integer_bias)

    def lower(self, op: Op) -> Lowering:
        src, wei = (len(tensor.shape) for tensor in op.inputs[:2])
        rank = max(src, wei, 2)
        own = iter(range(len(op.output.shape)))
        is_new = {rank - 2: src == 1, rank - 1: wei == 1}
        dst = Operand(op.output, tuple(None if is_new.get(d) else next(own) for d in range(rank)))
        operands = {
            "src": Operand(op.inputs[0], _matrix(src, rank, src > 1 and op.attrs["transpose_a"])),
            "wei": Operand(op.inputs[1], _matrix(wei, rank, wei == 1 or op.attrs["transpose_b"])),
        }
        if len(op.inputs) == 3:
            operands["bia"] = dst.input_of(op, 2)
        return Lowering("matmul", operands | {"dst": dst}, _problem, _TAKES, packed=["wei"])

    def flops(self, op: Op) -> int:
        return 2 * self.depth(op, 1) * op.output.md.count

    def depth(self, op: Op, place: int) -> int:
        return _depth(op.attrs, op.inputs[0].shape) if place == 1 else 1

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        a, b, *bias = inputs
        return [_product(op.attrs, a, b) + sum(bias)]

    def result_type(self, op: Op) -> DataType:
        """Without a bias, sums of integers pass through no float."""
        is_exact = len(op.inputs) == 2 and all(t.md.dtype.is_integer for t in op.inputs)
        return DataType.f64 if is_exact and op.output.dtype == "s32" else op.compute_type

    def labels(self, op: Op) -> list[Labels]:
        operands = self.lower(op).operands
        m, n = (len(operands["dst"].axes) - back for back in (2, 1))
        depth = {"src": n, "wei": m}
        return [
            [None if d == depth.get(name) else d for d in x.labels] for name, x in operands.items()
        ]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        product = functools.partial(_product, op.attrs)
        return product_bounds(op, product, self.depth(op, 1), inputs, part.fpmath)


def _depth(attrs: Attrs, src: Dims) -> int:
    return src[-2:][0 if attrs["transpose_a"] else -1]


def _product(attrs: Attrs, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a = a.swapaxes(-1, -2) if attrs["transpose_a"] and a.ndim > 1 else a
    b = b.swapaxes(-1, -2) if attrs["transpose_b"] and b.ndim > 1 else b
    return a @ b


def _matrix(own: int, rank: int, is_swapped: bool) -> Axes:
    *batch, rows, columns = trailing(own, rank)
    return (*batch, columns, rows) if is_swapped else (*batch, rows, columns)


def _problem(md: Layouts) -> Problem:
    src, wei, dst = md["src"], md["wei"], md["dst"]
    options: dict[str, Any] = {"strides": ":".join(map(strides_of, (src, wei, dst)))}
    for key, own in ("stag", src), ("wtag", wei), ("dtag", dst):
        options[key] = "any" if strides_of(own) else tag_of(own)
    if bias := md.get("bia"):
        options |= {"bia_dt": bias.dtype, "bia_mask": mask_of(bias.dims)}
    return ops.Matmul(src.dims, wei.dims, dt=f"{src.dtype}:{wei.dtype}:{dst.dtype}", **options)


KINDS: list[Kind] = [_MatMul("MatMul", {"transpose_a": FALSE, "transpose_b": FALSE})]
