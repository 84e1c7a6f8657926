"""The ops that change a tensor's type."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from primlab.check.intervals import Interval
from primlab.errors import InvalidArguments
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import INTEGER, INTEGERS, NUMBERS, Attrs, in_f32, word
from primlab.graph.ops.elementwise import Elementwise, Parameters
from primlab.graph.ops.kind import Kind, Part, along
from primlab.graph.ops.lowering import Lowering, Takes, copy
from primlab.graph.ops.shapes import check_axis
from primlab.graph.parts import Op, format_shape
from primlab.memory.dims import Dims, slices_of
from primlab.ops.formula import Apply, Term


class _TypeCast(Elementwise):
    takes_booleans = always_rounds = True

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        if asked in (None, own := inputs[0]):
            raise InvalidArguments(f"TypeCast needs a dtype other than that of its input, {own}")
        return super()._type(inputs, asked)

    def lower(self, op: Op) -> Lowering:
        return copy(Operand.whole(op.inputs[0]), Operand.whole(op.output), Takes.dst_layout)

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        return inputs[0]

    def apply(self, attrs: Attrs, *inputs: Any) -> Any:
        return inputs[0]


class _Scaling(Elementwise):
    always_rounds = True
    codes: ClassVar[str]  # the argument of the reorder that is quantized
    default_type: ClassVar[str]

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        (shape,) = inputs
        count, scales, zps = 1, attrs["scales"], attrs["zps"]
        if attrs["qtype"] == "per_channel":
            check_axis(attrs["axis"], shape)
            count = shape[attrs["axis"]]
        if len(scales) != count or len(zps) not in (0, count):
            raise InvalidArguments(
                f"with qtype {attrs['qtype']}, {format_shape(shape)} takes {count} scales and "
                f"as many zps or none, not {len(scales)} and {len(zps)}"
            )
        if not all(map(math.isfinite, scales)) or any(abs(zp) >= 2**31 for zp in zps):
            raise InvalidArguments("scales are finite numbers, and zps 32-bit integers")
        return [shape]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return super()._type(inputs, asked or self.default_type)

    def lower(self, op: Op) -> Lowering | None:
        if in_f32(op.attrs) != op.attrs:
            return None
        return CAST.lower(op)._replace(quantized=self.codes)

    def why_no_primitive(self) -> str:
        return "takes f64 scales"

    def _numbers(self, attrs: Attrs, x: Any) -> list[Any]:
        """The scales and the zero points, ready to broadcast."""
        both = attrs["scales"], attrs["zps"] or [0]
        if attrs["qtype"] == "per_tensor":
            return [x.dtype.type(numbers[0]) for numbers in both]
        return [along(numbers, x, attrs["axis"]) for numbers in both]

    def _attrs_in(self, op: Op, part: Part) -> Attrs:
        if op.attrs["qtype"] == "per_tensor":
            return op.attrs
        channels = slices_of(part.made)[op.attrs["axis"]]
        return {**op.attrs, **{name: op.attrs[name][channels] for name in ("scales", "zps")}}

    def _rounds_once(self, attrs: Attrs) -> bool:
        return all(math.frexp(scale)[0] == 0.5 for scale in attrs["scales"])


class _Quantize(_Scaling):
    codes, default_type = "dst", "u8"

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        scaled = Apply("div", (*inputs, parameters.per_channel(op, "scales")))
        return Apply("add", (scaled, parameters.per_channel(op, "zps")))

    def apply(self, attrs: Attrs, *inputs: Any) -> Any:
        scale, zero_point = self._numbers(attrs, *inputs)
        return inputs[0] / scale + zero_point

    def _cancelled(self, attrs: Attrs, x: Interval) -> Any:
        return max(map(abs, attrs["zps"]), default=0)


class _Dequantize(_Scaling):
    codes, default_type = "src", "f32"

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        shifted = Apply("sub", (*inputs, parameters.per_channel(op, "zps")))
        return Apply("mul", (shifted, parameters.per_channel(op, "scales")))

    def apply(self, attrs: Attrs, *inputs: Any) -> Any:
        scale, zero_point = self._numbers(attrs, *inputs)
        return (inputs[0] - zero_point) * scale


_QUANTIZATION = {
    "qtype": word("per_tensor", "per_channel"),
    "axis": INTEGER.or_else(1),
    "scales": NUMBERS,
    "zps": INTEGERS.or_else(()),
}
CAST = _TypeCast("TypeCast", error="none")
KINDS: list[Kind] = [
    CAST,
    _Quantize("Quantize", _QUANTIZATION),
    _Dequantize("Dequantize", _QUANTIZATION),
]
