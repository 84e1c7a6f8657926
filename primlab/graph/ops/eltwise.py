"""The functions of one tensor, and their gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlab import ops
from primlab.attributes.post_ops import EltwiseOp
from primlab.check.intervals import Interval, minima_of
from primlab.errors import InvalidArguments
from primlab.graph.operands import Operand
from primlab.graph.ops import promotion
from primlab.graph.ops.attrs import NUMBER, TRUE, Attrs, word
from primlab.graph.ops.elementwise import Elementwise, Parameters, may_be_zero
from primlab.graph.ops.kind import Kind, Labels, OnFloats
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, tag_of
from primlab.graph.ops.promotion import Given, Types
from primlab.graph.ops.shapes import require_shape
from primlab.graph.parts import BOOLEAN, Op
from primlab.memory.dims import Dims
from primlab.ops.formula import Apply, Term
from primlab.ops.functions import slope
from primlab.ops.problem import Problem


def eltwise_problem(f: EltwiseOp, md: Layouts, data: str = "src", dir: str = "FWD_I") -> Problem:
    x, tag = md[data], tag_of(md[data], tag_of(md.get("dst", md[data]), "abx"))
    alpha, beta = repr(f.alpha), repr(f.beta)
    return ops.Eltwise(x.dims, dir=dir, dt=x.dtype, tag=tag, alg=f.alg, alpha=alpha, beta=beta)


@dataclass(frozen=True, eq=False, kw_only=True)
class Eltwise(Elementwise):
    """Each callable takes the attributes by name."""

    alg: EltwiseOp | Callable[..., EltwiseOp]
    function: Callable[..., Any]
    cancelled: Callable[..., Any] = lambda x, **_: 0
    keeps_whole: bool = False  # numbers, given whole attributes

    def post_op(self, attrs: Attrs) -> EltwiseOp:
        return self.alg if isinstance(self.alg, EltwiseOp) else self.alg(**attrs)

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        if (low := attrs.get("min", 0)) > (high := attrs.get("max", 0)):
            raise InvalidArguments(f"min is {low:g}, which is above max, {high:g}")
        return [inputs[0]]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return self._kept(inputs[0], asked)

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        (own,) = promotion.adapted_types(given, asked)
        if own == BOOLEAN or not promotion.is_integer(own):
            return self._reading([own], asked)
        numbers = np.array([value for value in attrs.values() if isinstance(value, float)])
        is_whole, natural = promotion.holds("s32", numbers[np.isfinite(numbers)]), "f32"
        if self.keeps_whole and is_whole and attrs.get("beta", 0) >= 0:
            function = functools.partial(self.apply, attrs)
            natural = promotion.holding_any_result(function, [promotion.range_of(own)], own)
        result = self.output_type([own if asked == own else natural], asked)
        work = "f64" if result == "s32" else result
        return Types([work], work, result)

    def lower(self, op: Op) -> Lowering:
        operands = {"src": Operand.whole(op.inputs[0]), "dst": Operand.whole(op.output)}
        problem = functools.partial(eltwise_problem, self.post_op(op.attrs))
        return Lowering("eltwise", operands, problem, Takes.binary)

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        f = self.post_op(op.attrs)
        return Apply(f.alg, (*inputs, parameters.parameter(f.alpha), parameters.parameter(f.beta)))

    def apply(self, attrs: Attrs, *inputs: Any) -> Any:
        return self.function(*inputs, **attrs)

    def _minima(self, attrs: Attrs) -> Sequence[float]:
        return minima_of(self.post_op(attrs))

    def _undefined(self, attrs: Attrs, inputs: Sequence[Interval]) -> Any:
        (x,), f = inputs, self.post_op(attrs)
        is_pole = may_be_zero(x) & (f.alg == "pow" and f.beta < 0)
        return is_pole | (np.isinf(x.magnitude) & (self.error != "none"))

    def _cancelled(self, attrs: Attrs, x: Interval) -> Any:
        return self.cancelled(x, **attrs)


@dataclass(frozen=True, eq=False, kw_only=True)
class EltwiseBackward(OnFloats):
    """Of src, or with `use_dst` of the function's result, and of diff_dst."""

    forward: Eltwise

    input_counts = (2,)

    def _algorithm(self, attrs: Attrs) -> EltwiseOp:
        f = self.forward.post_op({name: attrs[name] for name in self.forward.attrs})
        return EltwiseOp(f.alg + "_dst" * attrs.get("use_dst", False), f.alpha, f.beta)

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        require_shape("diff_dst", inputs[1], inputs[0])
        if attrs.get("use_dst") and attrs.get("alpha", 0) < 0:
            raise InvalidArguments(
                "with alpha below 0, dst hides the sign: pass src, use_dst=False"
            )
        return self.forward.shapes(attrs, inputs[0])

    def lower(self, op: Op) -> Lowering:
        data = "dst" if op.attrs.get("use_dst") else "src"
        tensors = zip((data, "diff_dst", "diff_src"), (*op.inputs, op.output), strict=True)
        operands = {name: Operand.whole(tensor) for name, tensor in tensors}
        dtype = promotion.common_type([operand.dtype for operand in operands.values()])

        def problem(md: Layouts) -> Problem:
            widened = {data: md[data].with_dtype(dtype)}
            return eltwise_problem(self._algorithm(op.attrs), widened, data, "BWD_D")

        return Lowering("eltwise gradient", operands, problem, result="diff_src")

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        (x, dy), f = inputs, self._algorithm(op.attrs)
        return [dy * slope(f.alg, x, f.alpha, f.beta)]

    def labels(self, op: Op) -> list[Labels]:
        return [range(len(op.output.shape))] * 3


def _gelu(x: np.ndarray, mode: str) -> np.ndarray:
    if mode == "gelu_tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    tails = np.fromiter(map(math.erfc, (-x / math.sqrt(2)).flat), float, x.size)
    return x * tails.reshape(x.shape) / 2


def _size(x: Interval, **_: Any) -> np.ndarray:
    return x.magnitude


_exact = functools.partial(Eltwise, error="none", keeps_whole=True)
_approximated = functools.partial(Eltwise, error="approximation")
_FORWARD = [
    _exact("Abs", alg=EltwiseOp("abs"), function=np.abs),
    _exact("ReLU", alg=EltwiseOp("relu"), function=lambda x: np.maximum(x, 0)),
    _exact("Round", alg=EltwiseOp("round"), function=np.rint),
    _exact(
        "Clamp",
        {"min": NUMBER, "max": NUMBER},
        alg=lambda min, max: EltwiseOp("clip_v2", min, max),
        function=lambda x, min, max: np.clip(x, min, max),
    ),
    Eltwise("Sqrt", alg=EltwiseOp("sqrt"), function=np.sqrt, error="one rounding"),
    _exact("Square", alg=EltwiseOp("square"), function=np.square, error="one rounding"),
    Eltwise(
        "LeakyReLU",
        {"alpha": NUMBER},
        usual={"alpha": 0.01},
        alg=lambda alpha: EltwiseOp("relu", alpha),
        function=lambda x, alpha: np.where(x <= 0, alpha * x if alpha else 0, x),
        error="one rounding",
    ),
    Eltwise(
        "HardSigmoid",
        {"alpha": NUMBER, "beta": NUMBER},
        usual={"alpha": 1 / 6, "beta": 0.5},
        alg=lambda alpha, beta: EltwiseOp("hardsigmoid", alpha, beta),
        function=lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
        cancelled=lambda x, alpha, beta: abs(beta),
    ),
    Eltwise(
        "HardSwish",
        alg=EltwiseOp("hardswish", 1 / 6, 0.5),
        function=lambda x: x * np.clip(x * (1 / 6) + 0.5, 0, 1),
        cancelled=_size,
    ),
    _approximated("Exp", alg=EltwiseOp("exp"), function=np.exp),
    _approximated("Log", alg=EltwiseOp("log"), function=np.log),
    _approximated("Tanh", alg=EltwiseOp("tanh"), function=np.tanh),
    _approximated("Reciprocal", alg=EltwiseOp("pow", 1, -1), function=lambda x: 1 / x),
    _approximated("Sigmoid", alg=EltwiseOp("logistic"), function=lambda x: 1 / (1 + np.exp(-x))),
    _approximated(
        "Elu",
        {"alpha": NUMBER},
        usual={"alpha": 1},
        alg=lambda alpha: EltwiseOp("elu", alpha),
        function=lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
        cancelled=lambda x, alpha: abs(alpha) * (x.low < 0),
    ),
    _approximated(
        "GELU",
        {"mode": word("gelu_erf", "gelu_tanh")},
        alg=lambda mode: EltwiseOp(mode),
        function=_gelu,
        cancelled=_size,
    ),
    _approximated(
        "Mish",
        alg=EltwiseOp("mish"),
        function=lambda x: x * np.tanh(np.logaddexp(0, x)),
        cancelled=_size,
    ),
    _approximated(
        "Pow",
        {"beta": NUMBER},
        alg=lambda beta: EltwiseOp("pow", 1, beta),
        function=lambda x, beta: np.power(x, beta),
        keeps_whole=True,
    ),
    _approximated(
        "SoftPlus",
        {"beta": NUMBER.or_else(1.0)},
        alg=lambda beta: EltwiseOp("soft_relu", beta),
        function=lambda x, beta: np.logaddexp(0, beta * x) / beta,
        cancelled=lambda x, beta: 1 / np.abs(beta),
    ),
]
_FROM_SRC = "Abs", "GELU", "HardSigmoid", "HardSwish", "Mish", "SoftPlus"
_FROM_EITHER = "Clamp", "Elu", "ReLU", "Sigmoid", "Sqrt", "Tanh"


def _backward(f: Eltwise) -> EltwiseBackward:
    attrs = {**f.attrs, "use_dst": TRUE} if f.name in _FROM_EITHER else f.attrs
    return EltwiseBackward(f"{f.name}Backward", attrs, usual=f.usual, forward=f)


KINDS: list[Kind] = [
    *_FORWARD,
    *(_backward(f) for f in _FORWARD if f.name in _FROM_SRC + _FROM_EITHER),
]
