"""From the dst of a kernel to the caller's array, unless that would change more than its precision.

Each function adds what it does to the `steps` of a trace.
"""

import functools
from typing import Any

import numpy as np

from primlab.engines.cuda.memory import DeviceMemory
from primlab.errors import InvalidArguments, about
from primlab.memory.arrays import EXACT_IN_F64, check_exact_in_f64, extremes
from primlab.memory.buffer import Memory
from primlab.memory.desc import expanded_dims
from primlab.memory.dims import Dims, format_dims
from primlab.memory.dtypes import DataType
from primlab.runtime import on_card
from primlab.runtime.arguments import as_operand, shape_of_argument
from primlab.runtime.arrays.operands import converted, reshaped
from primlab.runtime.arrays.promotion import Promotion, holds_integers, range_of, type_of
from primlab.runtime.arrays.steps import Check, Copy, Step, is_safe_cast

_CURE = "pass a wider one, or state the type of dst to round and saturate"


def narrowed(dst: Memory, promotion: Promotion, steps: list[Step]) -> Memory:
    """In the first of the result's types that holds its values."""
    *likely, dtype = promotion.results
    is_int64 = promotion.is_whole and dtype is DataType.f64
    if likely or is_int64:
        ends = range_of(dst)
        check_exact_in_f64(np.nan_to_num(np.abs(ends), nan=np.inf).max() if is_int64 else 0)
        limits = [(own.lowest, own.highest) for own in likely]
        limits.append((1 - EXACT_IN_F64, EXACT_IN_F64 - 1))
        chosen = _first_around(limits, *ends)
        dtype = promotion.results[chosen]
        steps.append(Check([dst], lambda ends: _first_around(limits, *ends) == chosen))
    if dtype is dst.md.dtype:
        return dst
    result = converted(dst, dst.md.with_dtype(dtype))
    is_exact = promotion.is_whole and not isinstance(dst, DeviceMemory)  # so NumPy's cast will do
    steps.append(Copy(dst, result, np.asarray if is_exact else None))
    return result


def _first_around(limits: list[tuple[float, float]], low: float, high: float) -> int:
    for place, (least, greatest) in enumerate(limits):
        if least <= low and high <= greatest:
            return place
    return len(limits)


def deliver(
    result: Memory, dims: Dims, out: Any, is_whole: bool, what: str, steps: list[Step]
) -> None:
    """`out` is a memory or a NumPy array. `is_whole` says that an f64 result holds integers."""
    with about(what):
        _check(result, dims, out, is_whole, steps)
    convert = None
    if isinstance(out, DeviceMemory) and isinstance(result, DeviceMemory):
        out.stop_borrowing()
        is_same = dims == result.md.dims
        on_card.convert(result if is_same else reshaped(result, dims, result.md.dtype), out)
    elif isinstance(out, Memory):
        out.fill(result.to_numpy().reshape(dims))
    else:
        convert = functools.partial(_cast, out.dtype)
        out[...] = convert(result.to_numpy().reshape(out.shape))
    steps.append(Copy(result, out, convert))


def _cast(dtype: np.dtype, values: np.ndarray) -> np.ndarray:
    if is_safe_cast(values.dtype, dtype):
        return values
    with np.errstate(over="ignore"):  # ml_dtypes has few casts between its own types
        return values.astype(np.float64).astype(dtype)


def _check(result: Memory, dims: Dims, out: Any, is_whole: bool, steps: list[Step]) -> None:
    shape, md = shape_of_argument(as_operand(out)), result.md
    is_memory = isinstance(out, Memory)
    if (shape or (1,)) != dims:
        raise InvalidArguments(
            f"it is {format_dims(shape) or 'a scalar'}, but the result is {format_dims(dims)}"
        )
    if not (out.is_writable or out.is_borrowed if is_memory else out.flags.writeable):
        raise InvalidArguments("it cannot be written: pass a plain, writable array")
    if is_memory and expanded_dims(out.md):
        raise InvalidArguments("an expanded array cannot be written: pass a copy of it")
    if not holds_integers(out):
        return
    name = getattr(out, "dtype", type_of(out))
    if not (is_whole or md.dtype.is_integer):
        raise InvalidArguments(f"it is {name}, but the result is {md.dtype}: {_CURE}")
    least, greatest = _limits(out)
    if least > md.dtype.lowest or greatest < md.dtype.highest:
        low, high = extremes(result.to_numpy())
        if low < least or high > greatest:
            raise InvalidArguments(
                f"it is {name}, but the result runs from {low:.0f} to {high:.0f}: {_CURE}"
            )
        steps.append(Check([result], lambda ends: least <= ends[0] and ends[1] <= greatest))


def _limits(out: Any) -> tuple[float, float]:
    dtype = getattr(out, "dtype", None)
    if dtype is None or dtype.kind not in "biu":
        return type_of(out).lowest, type_of(out).highest
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
