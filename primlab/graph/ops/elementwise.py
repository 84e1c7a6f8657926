"""What the elementwise kinds share. Any group of them can be one generated kernel."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from primlab.check.intervals import (
    STEP_ROUNDINGS,
    Interval,
    approximation_of,
    critical_points,
    unit_of,
)
from primlab.graph.bounds import flushed, hull, stored
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import Attrs
from primlab.graph.ops.kind import Kind, Labels, Part
from primlab.graph.parts import Op
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Term


class Parameters(Protocol):
    """How a generated kernel gets an op's attributes."""

    def parameter(self, value: float) -> Term: ...

    def per_channel(self, op: Op, attr: str) -> Term: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Kind):
    error: Literal["none", "one rounding", "roundings", "approximation"] = "roundings"

    chooses_first = False

    def apply(self, attrs: Attrs, *inputs: Any) -> Any:
        """The result in NumPy, computed in the type of the inputs."""
        raise NotImplementedError

    def term(self, op: Op, parameters: Parameters, *inputs: Term) -> Term:
        """The result as a term of a generated kernel's formula."""
        raise NotImplementedError

    def why_no_primitive(self) -> str:
        """What no primitive does, if `lower` may find none."""
        return f"is this {self.name}"

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return [self.apply(op.attrs, *inputs)]

    def reference_type(self, op: Op) -> DataType:
        return DataType.f64 if self.error == "approximation" else op.compute_type

    def labels(self, op: Op) -> list[Labels]:
        y = Operand.whole(op.output)
        return [x.labels for x in (*(y.input_of(op, at) for at in range(len(op.inputs))), y)]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        real, attrs = op.compute_type, self._attrs_in(op, part)
        inputs = as_read(op, inputs)
        y = self._range(attrs, inputs)
        free = functools.reduce(np.logical_or, (x.is_free for x in inputs))
        free = free | self._undefined(attrs, inputs)
        if self.error == "none":
            return y.freed(free)
        relative = STEP_ROUNDINGS * unit_of(real)
        relative += approximation_of(real) * (self.error == "approximation")
        error = relative * (y.magnitude + self._cancelled(attrs, inputs[0])) + flushed(real)
        if real is DataType.f32 and self._rounds_once(attrs):
            error = np.where((y.low == y.high) & (y.low.astype(np.float32) == y.low), 0, error)
        return y.widened(error).freed(free)

    def _attrs_in(self, op: Op, part: Part) -> Attrs:
        return op.attrs

    def _range(self, attrs: Attrs, inputs: Sequence[Interval]) -> Interval:
        points = (critical_points(x.low, x.high, *self._minima(attrs)) for x in inputs)
        corners = itertools.product(*points)
        return hull([np.asarray(self.apply(attrs, *corner), np.float64) for corner in corners])

    def _minima(self, attrs: Attrs) -> Sequence[float]:
        return ()

    def _undefined(self, attrs: Attrs, inputs: Sequence[Interval]) -> Any:
        """Where kernels may give anything."""
        return False

    def _cancelled(self, attrs: Attrs, x: Interval) -> Any:
        """The size of terms that cancel inside the op, such as the 1 of `1 + erf(x)`."""
        return 0

    def _rounds_once(self, attrs: Attrs) -> bool:
        return self.error == "one rounding"


def as_read(op: Op, inputs: Sequence[Interval]) -> Sequence[Interval]:
    """An s32 may have more digits than the arithmetic."""
    has_s32 = any(tensor.dtype == "s32" for tensor in op.inputs)
    return [stored(x, op.compute_type) for x in inputs] if has_s32 else inputs


def may_be_zero(divisor: Interval) -> np.ndarray:
    """Then the quotient is unknown, as a zero may have either sign."""
    return (divisor.low <= 0) & (divisor.high >= 0)
