"""The range of values that a correct kernel can give for each element of dst.

A fixed tolerance is too loose for most elements and too tight after a cancellation or a jump. So
an interval is carried through the reference's own steps instead. It stays one point for as long as
the arithmetic is exact, and widens only where kernels may round or approximate differently.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from primlab.attributes.post_ops import BinaryOp, EltwiseOp, SumOp
from primlab.check.attention import attention_error
from primlab.check.intervals import (
    STEP_ROUNDINGS,
    Accuracy,
    Interval,
    approximation_of,
    critical_points,
    folded,
    grid_of,
    minima_of,
    roundings_of_sum,
    unit_of,
)
from primlab.check.winograd import winograd_error
from primlab.memory.dims import Window, shape_of
from primlab.memory.dtypes import DataType
from primlab.ops.attention_descriptor import AttentionDescriptor
from primlab.ops.contraction import Contraction
from primlab.ops.convolution import ConvolutionPass
from primlab.ops.points import Points
from primlab.ops.reference import PostStep, Reader, operation, steps

_FP8_SUM_BITS = 14  # that Hopper keeps of a running sum
_PASS_ON_NAN = ("add", "sub", "mul", "div")


class Envelope(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    may_be_nan: np.ndarray
    is_free: np.ndarray  # a NaN met a step such as max, for which oneDNN promises nothing

    def admits(self, values: np.ndarray) -> np.ndarray:
        inside = (values >= self.low) & (values <= self.high)
        return inside | self.is_free | (self.may_be_nan & np.isnan(values))


class _Nudged(Reader):
    """Computes in f64, with each approximated function and each inexact scale a little off.

    The scale of the first source moves on its own, since errors that move together can cancel.
    A reference that is written with `Points` gets intervals instead.
    """

    def __init__(self, read: Reader, precision: DataType, signs: tuple[int, ...]) -> None:
        descriptor, self._single = read.descriptor, read.real
        chain = tuple(
            replace(op, scale=float(read.real(op.scale))) if isinstance(op, SumOp) else op
            for op in descriptor.attributes.post_ops
        )
        descriptor = replace(descriptor, attributes=replace(descriptor.attributes, post_ops=chain))
        approximation = max(approximation_of(descriptor.compute_type), unit_of(precision))
        super().__init__(descriptor, read.memories, signs[0] * approximation)
        self.real, self._precision, self._signs = np.float64, precision, signs
        self.notes = read.notes.setdefault("intervals", {})
        real = descriptor.compute_type
        is_narrow = precision is not real
        self._accuracy = Accuracy(
            unit_of(real),
            approximation,
            unit_of(precision) * is_narrow,
            2.0 ** (real.min_exponent + 1),  # exp flushes the lowest normal numbers too
            real.highest,
        )

    def __call__(self, name: str, window: Window) -> np.ndarray:
        values = super().__call__(name, window)
        if not name.startswith("scales."):
            return values
        sign = self._signs[name != f"scales.{self.descriptor.tensors[0].name}"]
        is_exact = np.abs(np.frexp(values)[0]) == 0.5
        return np.where(
            is_exact, values, values * (1 + sign * STEP_ROUNDINGS * unit_of(self._precision))
        )

    def eltwise(self, alg: str, x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
        return super().eltwise(alg, x, self._single(alpha), self._single(beta))

    def number(self, values: np.ndarray) -> Interval:
        return Interval.at(values, self._accuracy)

    def fold(self, op: np.ufunc, parts: Iterable[Interval], dims: tuple[int, ...]) -> Interval:
        return folded(op, parts, dims)

    def rearranged(self, values: Interval, arrange: Callable[..., np.ndarray]) -> Interval:
        return values.map(arrange)

    rounded = rearranged


class _Magnitudes(Reader):
    """Reads absolute values, and notes how many steps of a common grid each argument spans."""

    def __init__(self, read: Reader) -> None:
        super().__init__(read.descriptor, read.memories)
        self._extremes: dict[str, tuple[float, float]] = {}

    def __call__(self, name: str, window: Window) -> np.ndarray:
        values = super().__call__(name, window)
        return self._note(name, values) if name.startswith(("scales.", "bia")) else values

    def shifted(self, name: str, window: Window) -> np.ndarray:
        return self._note(name, super().shifted(name, window))

    def _note(self, name: str, values: np.ndarray) -> np.ndarray:
        values = np.abs(values)
        finest, largest = self._extremes.get(name, (np.inf, 0.0))
        largest = max(largest, float(values.max(initial=0, where=np.isfinite(values))))
        self._extremes[name] = min(finest, grid_of(values)), largest
        return values

    def span(self, name: str) -> float:
        finest, largest = self._extremes[name]
        return largest / finest


class _Nonzeros(Reader):
    """Reads 1 for each factor that is not 0, so that a sum counts the terms that can round it."""

    def shifted(self, name: str, window: Window) -> np.ndarray:
        return super().shifted(name, window) != 0

    dequantized = shifted


def _summation_error(descriptor: Contraction, read: Reader, window: Window) -> np.ndarray | float:
    """How much the order and the type of a contraction's sum can change it."""
    if descriptor.accumulator.is_integer or not descriptor.k:
        return 0.0
    magnitudes, attributes = _Magnitudes(read), descriptor.attributes
    total = descriptor.compute(magnitudes, window).astype(np.float64)
    spans = [
        magnitudes.span(name)
        * (magnitudes.span(f"scales.{name}") if descriptor.varies_along_k(f"scales.{name}") else 1)
        for name in descriptor.factors
    ]
    unit, error = unit_of(descriptor.accumulator), 0.0
    if not descriptor.k * math.prod(spans) * unit <= 1:  # else every partial sum is exact
        terms = descriptor.sums(_Nonzeros(descriptor, read.memories), window)
        error += roundings_of_sum(terms) * unit
    if attributes.fpmath.mode != "strict" and not max(spans) * unit_of(DataType.bf16) <= 1:
        error += 2 * unit_of(DataType.bf16)
    if attributes.acc_mode in ("relaxed", "any", "f16"):
        error += 2 * unit_of(DataType.f16)
    return error * total if np.any(error) else 0.0


def _truncation(descriptor: Contraction) -> float:
    """The share of a sum that fp8 tensor cores may lose: they cut each product to its last bit."""
    types = {descriptor.args[name].md.dtype for name in descriptor.factors}
    is_fp8 = types <= {DataType.f8_e4m3, DataType.f8_e5m2}
    is_allowed = descriptor.attributes.acc_mode in ("relaxed", "any")
    return min(descriptor.k * 2.0**-_FP8_SUM_BITS, 1 / 8) if is_fp8 and is_allowed else 0.0


def _hull(candidates: Iterable[np.ndarray], is_free: np.ndarray) -> Envelope:
    stack = np.stack(np.broadcast_arrays(is_free, *candidates)[1:]).astype(np.float64)
    has_nan = np.asarray(np.isnan(stack).any(0))
    return Envelope(np.fmin.reduce(stack), np.fmax.reduce(stack), has_nan, is_free)


def _widened(bounds: Envelope, error: np.ndarray | float, relative: np.ndarray | float) -> Envelope:
    low, high = (
        np.where(np.isfinite(end), end + sign * (error + relative * np.abs(end)), end)
        for end, sign in ((bounds.low, -1), (bounds.high, 1))
    )
    return bounds._replace(low=low, high=high)


def _rounded(bounds: Envelope, precision: DataType) -> Envelope:
    """Allow for a step's own rounding, except where its result is exact."""
    is_exact = (bounds.low == bounds.high) & (precision.convert(bounds.low) == bounds.low)
    inexact = ~is_exact | (precision is DataType.f64)  # nothing wider tells if an f64 is exact
    # Subnormals may become zero, and in oneDNN's exp the lowest normal numbers too.
    flushed = 2.0**precision.min_exponent * (unit_of(precision) if precision is DataType.f16 else 2)
    low, high, *rest = _widened(
        bounds, inexact * flushed, inexact * STEP_ROUNDINGS * unit_of(precision)
    )
    low = np.where(low < precision.lowest, -np.inf, np.minimum(low, precision.highest))
    high = np.where(high > precision.highest, np.inf, np.maximum(high, precision.lowest))
    return Envelope(low, high, *rest)


def _turns(step: PostStep, read: Reader, window: Window) -> Sequence[Any]:
    """Where a step may turn or jump, besides 0."""
    if isinstance(step.op, BinaryOp):
        return [read(step.name, window)]
    return minima_of(step.op) if isinstance(step.op, EltwiseOp) else ()


def _passes_on_nan(step: PostStep) -> bool:
    op = step.op
    return op is None or isinstance(op, SumOp) or getattr(op, "alg", "") in _PASS_ON_NAN


@np.errstate(all="ignore")
def envelope(read: Reader, name: str, window: Window, precision: DataType) -> Envelope:
    """What an output may hold in a window, if each step's result is kept in `precision`."""
    descriptor = read.descriptor
    if isinstance(descriptor, AttentionDescriptor):
        x = operation(read, name, window)
        distance = attention_error(descriptor, read, window, x, precision)
        bounds = _rounded(_widened(_hull([x], np.isinf(distance)), distance, 0), precision)
        return _converted(bounds, x, descriptor.output.md.dtype, descriptor.compute_type.numpy)
    signs = list(itertools.product((-1, 1), repeat=2))
    has_two_scales = sum(entry.tensor != "dst" for entry in descriptor.attributes.scales) > 1
    nudged = [_Nudged(read, precision, s) for s in signs if has_two_scales or s[0] == s[1]]

    x, first = operation(read, name, window), operation(nudged[0], name, window)
    if isinstance(first, Interval):
        ends = [first.low, first.high]
    else:
        ends = [first, *(operation(other, name, window) for other in nudged[1:])]
    bounds = _hull([x, *ends], np.zeros(shape_of(window), bool))
    bounds = bounds._replace(is_free=np.isneginf(bounds.low) & np.isposinf(bounds.high))
    error: np.ndarray | float = 0.0
    share = 0.0
    if isinstance(descriptor, Contraction) and name == descriptor.output.name:
        error, share = _summation_error(descriptor, read, window), _truncation(descriptor)
    if isinstance(descriptor, ConvolutionPass) and descriptor.may_be_winograd:
        more = winograd_error(descriptor, read, window)
        error, bounds = error + more, bounds._replace(is_free=bounds.is_free | np.isinf(more))
    if read.has("bia") and precision is not descriptor.compute_type:  # the sum is rounded first
        at = Points.behind(read, name, window)
        bias = at.window_of(at.gathered("bia", read), name, window)
        error = error + unit_of(precision) * np.abs(bias)
    bounds = _rounded(_widened(bounds, error, share), precision)

    readers = (read, nudged[0], nudged[-1]) if name == descriptor.output.name else ()
    for step, *others in zip(*(steps(reader, window) for reader in readers), strict=True):
        x, before = step.apply(x), bounds
        points = critical_points(before.low, before.high, *_turns(step, read, window))
        results = (other.apply(point) for point in points for other in others)
        is_free = before.is_free | (before.may_be_nan & (not _passes_on_nan(step)))
        bounds = _hull([x, *results], is_free)
        bounds = bounds._replace(may_be_nan=bounds.may_be_nan | before.may_be_nan)
        if step.name != "rounding.seed":
            bounds = _rounded(bounds, precision)
    return _converted(bounds, x, descriptor.args[name].md.dtype, descriptor.compute_type.numpy)


def _converted(bounds: Envelope, x: np.ndarray, dtype: DataType, real: np.dtype) -> Envelope:
    lacks_nan = dtype.is_integer or dtype.bits == 4
    points = [x, *(point.astype(real) for point in critical_points(bounds.low, bounds.high))]
    results = (dtype.convert(point).astype(np.float64) for point in points)
    stored = _hull(results, bounds.is_free | (bounds.may_be_nan & lacks_nan))
    if dtype is DataType.s32:  # it may saturate in f32 or as an integer
        stored = stored._replace(high=np.where(bounds.high >= 2**31, dtype.highest, stored.high))
    return stored._replace(may_be_nan=stored.may_be_nan | bounds.may_be_nan)
