"""The range of values that a correct kernel can give for one op of a graph.

An interval stays one point while the arithmetic is exact, and widens where kernels may round or
approximate differently.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primlab.check.intervals import (
    LONGEST_SUM,
    STEP_ROUNDINGS,
    Accuracy,
    Interval,
    approximation_of,
    unit_of,
)
from primlab.graph.parts import Op
from primlab.memory.dtypes import DataType


def stored(y: Interval, dtype: DataType) -> Interval:
    low, high = (dtype.convert(np.atleast_1d(end)).astype(np.float64) for end in (y.low, y.high))
    return hull([low.reshape(y.shape), high.reshape(y.shape)])


def flushed(dtype: DataType) -> float:
    """What may become zero. exp gives up a little before the smallest normal number."""
    return 2.0 ** (dtype.min_exponent + 2)


def hull(results: Sequence[np.ndarray]) -> Interval:
    low, high = functools.reduce(np.minimum, results), functools.reduce(np.maximum, results)
    if not np.isnan(low).any():
        return Interval(low, high)
    return Interval(low, high).freed(np.isnan(low) & ~np.isnan(functools.reduce(np.fmin, results)))


def derived(function: Callable[..., Any], inputs: Sequence[Interval], real: DataType) -> Interval:
    """From running a reference on intervals. Anything goes where it meets what is not finite."""
    accuracy = Accuracy(
        unit_of(real), approximation_of(real), unit_of(real), flushed(real), real.highest
    )
    y = function(*(Interval(x.low, x.high, accuracy) for x in inputs))
    probe = function(*(np.where(np.isfinite(x.magnitude), x.low, np.nan) for x in inputs))
    is_known = np.isfinite(probe) & np.isfinite(y.low) & np.isfinite(y.high)
    return y.freed(~is_known)


def product_bounds(
    op: Op,
    product: Callable[[Any, Any], np.ndarray],
    k: int,
    inputs: Sequence[Interval],
    fpmath: str,
) -> Interval:
    """Of sums of `k` products of the first two inputs, plus any third."""
    unknown = [~np.isfinite(x.magnitude) for x in inputs[:2]]
    (a, a_error), (b, b_error) = map(_centred, inputs[:2], unknown)
    y, error = product(a, b), np.zeros(())
    for errors, values in ((a_error, np.abs(b) + b_error), (np.abs(a), b_error)):
        if errors.any() and values.any():
            # At worst they all add up. Independent errors, or ones all alike, come far short.
            alike = product(a_error, b) if errors is a_error else product(a, b_error)
            likely = 2 * np.sqrt(product(errors**2, values**2)) + np.abs(alike)
            error = error + np.minimum(product(errors, values), likely)
    types = [tensor.md.dtype for tensor in op.inputs[:2]]
    rounding, may_overflow = unit_of(op.compute_type), np.zeros((), bool)
    if not all(dtype.is_integer for dtype in types):
        share = (STEP_ROUNDINGS + math.sqrt(min(k, LONGEST_SUM))) * rounding
        share += 2 * unit_of(DataType.bf16) * (not fpmath.startswith("strict"))
        sizes = product(np.abs(a), np.abs(b))
        error = error + share * sizes + flushed(op.compute_type)
        may_overflow = sizes > op.compute_type.highest  # on the way, in some order of adding
        if min(dtype.bits for dtype in types) < 32:  # tensor cores truncate as they add
            error = error + k / 8 * rounding * np.abs(y)
    sums = Interval(y - error, y + error)
    for bias in inputs[2:]:
        sums = Interval(sums.low + bias.low, sums.high + bias.high)
        sums = sums.widened(STEP_ROUNDINGS * rounding * (np.abs(y) + bias.magnitude))
    if any(mask.any() for mask in unknown):
        rows, columns = (mask.astype(np.float64) for mask in unknown)
        sums = sums.freed(product(rows, np.ones_like(b)) + product(np.ones_like(a), columns) > 0)
    return sums.freed(may_overflow)


def _centred(x: Interval, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half the width."""
    low, high = (np.where(unknown, 0, end) for end in (x.low, x.high))
    return (low + high) / 2, (high - low) / 2
