"""The ops of two or three tensors that broadcast, and the gradient of PReLU."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from primlab import ops
from primlab.attributes.post_ops import EltwiseOp
from primlab.check.intervals import Interval
from primlab.errors import InvalidArguments
from primlab.graph.operands import Operand, channel_of
from primlab.graph.ops import promotion
from primlab.graph.ops.attrs import DATA_FORMAT, TRUE, Attrs, word
from primlab.graph.ops.elementwise import Elementwise, Parameters, may_be_zero
from primlab.graph.ops.kind import Kind, Labels, OnFloats, Part
from primlab.graph.ops.lowering import Layouts, Lowering, binary_of, tag_of
from primlab.graph.ops.promotion import Given, Types, is_integer, is_wide_float
from primlab.graph.ops.shapes import broadcast, fitted, require_shape
from primlab.graph.parts import BOOLEAN, Op, format_shape
from primlab.memory.dims import Dims
from primlab.ops.formula import Apply, Term
from primlab.ops.problem import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class Binary(Elementwise):
    alg: str
    function: Callable[..., Any]

    input_counts = (2,)
    takes_booleans = True
    post_ops: ClassVar[Sequence[EltwiseOp]] = ()  # that follow `alg`

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        if attrs["auto_broadcast"] == "none" and len(set(inputs)) > 1:
            listed = " and ".join(map(format_shape, inputs))
            raise InvalidArguments(f"with auto_broadcast none, {listed} must be equal")
        return [functools.reduce(broadcast, inputs)]

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        types, like = self._read_as(given, asked), promotion.leading_type(given)
        numbers, result = types[-2:], self.output_type(types, asked)
        is_whole = all(map(is_integer, numbers))
        if not asked and result != BOOLEAN:
            if is_whole and self.alg == "div":
                result = "f32"
            elif is_whole:
                ends = map(promotion.extremes, given, types)
                function = functools.partial(self.apply, attrs)
                result = promotion.holding_any_result(function, ends, result)
            elif like and is_wide_float(like):
                result = like
        if "s32" in numbers and (is_whole or is_integer(result)) and result != "f64":
            arrays = [at for at, x in enumerate(given) if promotion.own_type(x) is None]
            for at in arrays or [types.index("s32")] * ("f64" not in types):
                types[at] = "f64"  # one such input makes the arithmetic f64, which holds any s32
        return Types(types, result, result)

    def _read_as(self, given: Given, asked: str | None) -> list[str]:
        return promotion.adapted_types(given, asked)

    def lower(self, op: Op) -> Lowering | None:
        dst, names = Operand.whole(op.output), ("src2", "src0", "src1")[-len(op.inputs) :]
        sources = {name: dst.input_of(op, place) for place, name in enumerate(names)}
        if "src2" in sources and sources["src2"].dims != sources["src0"].dims:
            return None  # the primitive's condition has the dims of src0
        x, y = sources.pop("src0"), sources.pop("src1")
        return binary_of(self.alg, x, y, dst, **sources)._replace(post_ops=self.post_ops)

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        return Apply(self.alg, (*inputs[-2:], *inputs[:-2]))  # a condition comes last

    def apply(self, attrs: Attrs, *inputs: Any) -> Any:
        return self.function(*inputs[:-1], _by_channel(attrs, inputs[0], inputs[-1]))

    def _undefined(self, attrs: Attrs, inputs: Sequence[Interval]) -> Any:
        return self.alg == "div" and may_be_zero(inputs[1])


class _Comparison(Binary):
    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return asked or BOOLEAN

    def _read_as(self, given: Given, asked: str | None) -> list[str]:
        types, like = super()._read_as(given, asked), promotion.leading_type(given)
        if not (like and is_wide_float(like)):
            return types
        return [
            like if promotion.rounds_to(like, x) else t for x, t in zip(given, types, strict=True)
        ]


class _SquaredDifference(Binary):
    post_ops = (EltwiseOp("square"),)

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        difference = super().term(op, parameters, *inputs)
        return Apply("mul", (difference, difference))

    def _range(self, attrs: Attrs, inputs: Sequence[Interval]) -> Interval:
        (x, y), ends = inputs, super()._range(attrs, inputs)
        return Interval(np.where((x.low <= y.high) & (y.low <= x.high), 0, ends.low), ends.high)


class _Select(Binary):
    input_counts = (3,)
    takes_booleans = False

    def output_type(self, inputs: Sequence[str], asked: str | None) -> str:
        if inputs[0] != BOOLEAN:
            raise InvalidArguments(f"the first input is the condition, so boolean, not {inputs[0]}")
        return super().output_type(inputs[1:], asked)

    def why_no_primitive(self) -> str:
        return "broadcasts a condition"


class _ByChannel(Binary):
    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        return [_fitted_by_channel(attrs, *inputs)]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        x, y = inputs
        return super().bounds(op, [x, _by_channel(op.attrs, x, y)], part)


class _BiasAdd(_ByChannel):
    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        if len(bias := inputs[1]) != 1:
            raise InvalidArguments(f"a bias has one dim, but this is {format_shape(bias)}: use Add")
        return super().shapes(attrs, *inputs)


class _PReLU(_ByChannel):
    takes_booleans = False

    def lower(self, op: Op) -> Lowering | None:
        if not op.inputs[0].dtype == op.output.dtype in _PRELU_TYPES or op.compute_type == "f64":
            return None
        dst = Operand.whole(op.output)
        operands = {"src": dst.input_of(op, 0), "wei": dst.input_of(op, 1), "dst": dst}
        return Lowering("prelu", operands, functools.partial(_prelu, "FWD_I"))

    def why_no_primitive(self) -> str:
        return "is a PReLU of these types"


class _PReLUBackward(OnFloats):
    """Of src, the slopes and diff_dst."""

    input_counts = (3,)
    other_outputs = ("diff_slope",)

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        src, slopes, diff_dst = inputs
        require_shape("diff_dst", diff_dst, src)
        return [_fitted_by_channel(attrs, src, slopes), slopes]

    def other_type(self, inputs: Sequence[str]) -> str:
        return inputs[1]

    def lower(self, op: Op) -> Lowering:
        x, diff_wei = Operand.whole(op.output), op.outputs[1]
        names = "src", "wei", "diff_dst"
        operands = {name: x.input_of(op, place) for place, name in enumerate(names)}
        operands |= {"diff_src": x, "diff_wei": Operand(diff_wei, operands["wei"].axes)}
        dtype = promotion.common_type([operand.dtype for operand in operands.values()])

        def problem(md: Layouts) -> Problem:
            return _prelu("BWD_DW", {name: md[name].with_dtype(dtype) for name in names})

        return Lowering("prelu gradient", operands, problem, result="diff_src")

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        x, given, dy = inputs
        slopes = _by_channel(op.attrs, x, given)
        dims = (1,) * (len(x.shape) - len(slopes.shape)) + slopes.shape
        shared = tuple(d for d, size in enumerate(dims) if size == 1)
        total = np.add.reduce(np.where(x > 0, 0, dy * x), shared, keepdims=True)
        return np.where(x > 0, dy, dy * slopes), total.reshape(given.shape)

    def labels(self, op: Op) -> list[Labels]:
        x = Operand.whole(op.output)
        data, slopes = x.labels, x.input_of(op, 1).labels
        return [data, slopes, data, data, slopes]


def _prelu(dir: str, md: Layouts) -> Problem:
    src, wei = md["src"], md["wei"]
    sdt, stag = f"{src.dtype}:{wei.dtype}", f"{tag_of(src, 'abx')}:{tag_of(wei)}"
    return ops.Prelu(src.dims, wei.dims, dir=dir, sdt=sdt, stag=stag)


def _by_channel(attrs: Attrs, x: Any, y: Any) -> Any:
    """`y`, ready for NumPy to broadcast."""
    if channel_of(attrs, x.shape, y.shape):
        return y.reshape(y.shape + (1,) * (len(x.shape) - 2))
    return y


def _fitted_by_channel(attrs: Attrs, data: Dims, operand: Dims) -> Dims:
    if channel_of(attrs, data, operand):
        operand += (1,) * (len(data) - 2)
    return fitted(data, operand, f"the second input, with data_format {attrs['data_format']}")


_PRELU_TYPES = "f32", "bf16", "f16"
_BROADCAST = {"auto_broadcast": word("numpy", "none")}
_arithmetic = functools.partial(Binary, attrs=_BROADCAST, error="one rounding")
KINDS: list[Kind] = [
    _arithmetic("Add", alg="add", function=np.add),
    _arithmetic("Subtract", alg="sub", function=np.subtract),
    _arithmetic("Multiply", alg="mul", function=np.multiply),
    _arithmetic("Divide", alg="div", function=np.divide),
    _arithmetic("Maximum", alg="max", function=np.maximum, error="none"),
    _arithmetic("Minimum", alg="min", function=np.minimum, error="none"),
    _Comparison("GreaterEqual", _BROADCAST, alg="ge", function=np.greater_equal, error="none"),
    _SquaredDifference(
        "SquaredDifference", _BROADCAST, alg="sub", function=lambda x, y: np.square(x - y)
    ),
    _Select("Select", _BROADCAST, alg="select", function=np.where, error="none"),
    _BiasAdd("BiasAdd", DATA_FORMAT, alg="add", function=np.add, error="one rounding"),
    _PReLU(
        "PReLU",
        {**DATA_FORMAT, "per_channel_broadcast": TRUE},
        alg="prelu",
        function=lambda x, slopes: np.where(x > 0, x, x * slopes),
    ),
    _PReLUBackward("PReLUBackward", DATA_FORMAT),
]
