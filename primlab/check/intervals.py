"""Interval arithmetic on arrays. A reference that runs on it gives the bounds of its own error.

Each operation is tried at the ends of its operands' intervals, and widened by its own rounding.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from primlab.attributes.post_ops import EltwiseOp
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType

STEP_ROUNDINGS = 4  # that a kernel may spend on one post-op, or one op of a graph
LONGEST_SUM = 4096  # a longer one is added up in blocks, so its error grows no further
_ROUNDINGS = 2  # of one operation, since a kernel may multiply by a reciprocal
_SHORT_SUM = 64  # terms
_ARITHMETIC = (np.multiply, np.divide, np.square, np.sqrt)
_EXACT = (np.negative, np.absolute, np.sign, np.maximum, np.minimum, np.where, np.clip)
_TURN_AT_ZERO = (np.square, np.absolute, np.power, np.cosh, np.sqrt, np.log)  # or begin there


def unit_of(dtype: DataType) -> float:
    """The relative error of one rounding."""
    return 2.0 ** -(dtype.mantissa_bits + 1)


def approximation_of(dtype: DataType) -> float:
    """The relative error of a function such as exp."""
    return 1e-11 if dtype is DataType.f64 else 2e-5


def minima_of(op: EltwiseOp) -> list[float]:
    """Where a curve such as gelu has its minimum, which the ends of an interval do not show."""
    places = {"gelu_tanh": -0.7524614, "gelu_erf": -0.7517915, "mish": -1.1924312}
    if op.alpha:
        places |= {"swish": -1.2784645 / op.alpha, "hardswish": -op.beta / (2 * op.alpha)}
    return [places[op.alg]] if op.alg in places else []


def critical_points(low: np.ndarray, high: np.ndarray, *turns: Any) -> list[np.ndarray]:
    """The ends of some intervals, and the places inside where a function may turn or jump."""
    if np.array_equal(low, high, equal_nan=True):
        return [low]
    inner = (turn for turn in (0, *turns) if ((low < turn) & (turn < high)).any())
    return [low, high, *(np.clip(turn, low, high) for turn in inner)]


class Accuracy(NamedTuple):
    """Relative errors."""

    rounding: float = 0
    approximation: float = 0  # of a function such as exp
    statistic: float = 0  # of keeping a fold's result, perhaps in a narrower type
    tiny: float = 0  # smaller numbers may be flushed to zero
    huge: float = math.inf  # and larger ones overflow


_FLAWLESS = Accuracy()


class Interval(NDArrayOperatorsMixin):
    """It is NaN where the result must be NaN, and unbounded where anything goes."""

    def __init__(self, low: np.ndarray, high: np.ndarray, accuracy: Accuracy = _FLAWLESS) -> None:
        self.low, self.high, self.accuracy = low, high, accuracy

    @classmethod
    def at(cls, values: Any, accuracy: Accuracy = _FLAWLESS) -> "Interval":
        point = np.asarray(values, np.float64)
        return cls(point, point, accuracy)

    @property
    def shape(self) -> Dims:
        return self.low.shape

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(np.abs(self.low), np.abs(self.high))

    @property
    def is_free(self) -> np.ndarray:
        return np.isneginf(self.low) & np.isposinf(self.high)

    def admits(self, values: np.ndarray) -> np.ndarray:
        inside = (self.low <= values) & (values <= self.high)
        return inside | self.is_free | (np.isnan(self.low) & np.isnan(values))

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        """Apply to both ends a function that rearranges, or that never falls."""
        low = function(self.low)
        return Interval(low, low if self.low is self.high else function(self.high), self.accuracy)

    def reshape(self, shape: Sequence[int]) -> "Interval":
        return self.map(lambda end: end.reshape(shape))

    def __getitem__(self, index: Any) -> "Interval":
        return self.map(lambda end: np.asarray(end[index]))

    def widened(self, error: Any) -> "Interval":
        error = np.where(np.isfinite(error), error, 0)
        return Interval(self.low - error, self.high + error, self.accuracy)

    def freed(self, where: Any) -> "Interval":
        if not np.any(where):
            return self
        low, high = np.where(where, -np.inf, self.low), np.where(where, np.inf, self.high)
        return Interval(low, high, self.accuracy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "reduce" and options.get("keepdims"):
            return folded(ufunc, [self], options["axis"])
        return NotImplemented if method != "__call__" or options else self._apply(ufunc, operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return self._apply(function, operands) if function in _EXACT else NotImplemented

    def _apply(self, function: Any, operands: Iterable[Any]) -> "Interval":
        accuracy = self.accuracy
        intervals = [x if isinstance(x, Interval) else Interval.at(x, accuracy) for x in operands]
        if function in (np.add, np.subtract):
            x, y = intervals
            low, high = (y.low, y.high) if function is np.add else (-y.high, -y.low)
            # By the operands, not the result: a kernel may turn (x - m) * a into x * a - m * a.
            error = _ROUNDINGS * accuracy.rounding * (x.magnitude + y.magnitude)
            return Interval(x.low + low, x.high + high, accuracy).widened(error)
        corners = itertools.product(*(x._ends(function in _TURN_AT_ZERO) for x in intervals))
        results = [np.asarray(function(*corner)) for corner in corners]
        is_exact = function in _EXACT or results[0].dtype == bool
        ends = [result.astype(np.float64, copy=False) for result in results]
        hull = Interval(functools.reduce(np.fmin, ends), functools.reduce(np.fmax, ends), accuracy)
        if is_exact:
            return hull
        relative = _ROUNDINGS * accuracy.rounding
        relative = relative if function in _ARITHMETIC else accuracy.approximation
        relative += accuracy.statistic * (function is np.sqrt)  # a deviation is kept, like a mean
        # Near 1, a logarithm's error does not shrink with it.
        size = hull.magnitude + (function is np.log)
        return hull.widened(relative * size + accuracy.tiny * (size > 0))

    def _ends(self, turns_at_zero: bool) -> list[np.ndarray]:
        if self.low is self.high:
            return [self.low]
        return [self.low, self.high, *[np.clip(0, self.low, self.high)] * turns_at_zero]


def folded(op: np.ufunc, parts: Iterable[Interval], dims: Dims) -> Interval:
    """The parts of some rows, combined in any order."""
    if op is np.add:
        return _sum(parts, dims)
    if op is np.multiply:
        return _product(parts, dims)
    reduced = [part.map(lambda x: op.reduce(x, dims, keepdims=True)) for part in parts]
    return functools.reduce(op, reduced)


def grid_of(values: np.ndarray) -> float:
    """The largest power of two that all finite values are multiples of."""
    fractions, exponents = np.frexp(values[np.isfinite(values) & (values != 0)])
    digits = np.ldexp(fractions, 53).astype(np.int64)
    return np.ldexp((digits & -digits).astype(np.float64), exponents - 53).min(initial=np.inf)


def roundings_of_sum(terms: Any) -> Any:
    """Tensor cores truncate, so a term may cost two. In a long sum, errors cancel."""
    return 2 + 2 * np.minimum(terms, _SHORT_SUM) + np.sqrt(terms)


def roundings_of_total(terms: Any) -> Any:
    """In one running total, similar terms also round the same way."""
    return np.minimum(roundings_of_sum(terms) + terms / 16, LONGEST_SUM)


def _sum(parts: Iterable[Interval], dims: Dims) -> Interval:
    totals: Any = 0
    grid = math.inf
    for part in parts:
        size = part.magnitude
        summed = part.low, part.high, size, size > 0
        totals = totals + np.stack([x.sum(dims, keepdims=True) for x in summed])
        grid = min(grid, grid_of(part.low)) if grid and part.low is part.high else 0
    (low, high, size, terms), accuracy = totals, part.accuracy
    is_exact = size * accuracy.rounding <= grid  # then so is every partial sum
    roundings = np.where(is_exact, 0, roundings_of_total(terms))
    error = roundings * accuracy.rounding * size + accuracy.statistic * np.abs(high)
    return Interval(low, high, accuracy).widened(error)


def _product(parts: Iterable[Interval], dims: Dims) -> Interval:
    """Of exact factors. It can be anything if some order of them leaves the range of the type."""
    totals: Any = 1
    inexact: Any = 0
    for part in parts:
        size = part.magnitude
        factors = part.low, np.maximum(size, 1), np.where(size > 0, np.minimum(size, 1), 1)
        totals = totals * np.stack([x.prod(dims, keepdims=True) for x in factors])
        inexact = inexact + (np.frexp(size)[0] > 0.5).sum(dims, keepdims=True)
    (value, largest, least), accuracy = totals, part.accuracy
    is_free = (largest > accuracy.huge) | (least < accuracy.tiny)
    error = (inexact * accuracy.rounding + accuracy.statistic) * np.abs(value)
    return Interval(value - error, value + error, accuracy).freed(is_free)
