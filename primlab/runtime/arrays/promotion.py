"""The type of an array function's result, and the types that compute it without loss.

Kernels work in f32 unless a tensor is f64, and f32 holds integers only up to 2**24. So larger ones
are computed in f64, and converted afterwards.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primlab.engines.cuda.foreign import DeviceArray
from primlab.engines.cuda.memory import DeviceMemory
from primlab.errors import InvalidArguments, Unimplemented
from primlab.memory import sparse
from primlab.memory.arrays import check_exact_in_f64, extremes
from primlab.memory.buffer import Memory
from primlab.memory.dtypes import DataType
from primlab.ops.descriptor import Descriptor
from primlab.runtime.arrays.bounds import Bounds, Range
from primlab.runtime.arrays.steps import Check

_EXACT_IN_F32 = 2**24
f32, f64, s32 = DataType.f32, DataType.f64, DataType.s32


class Promotion(NamedTuple):
    dst: DataType  # what the kernel writes
    results: tuple[DataType, ...]  # the result has the first of these that holds its values
    is_whole: bool = False  # so an f64 result stands for int64
    widens_sources: bool = False  # to f64, since their sums might not fit in s32

    @property
    def is_final(self) -> bool:
        """Whether what the kernel writes is the result."""
        return self.results == (self.dst,) and not (self.is_whole and self.dst is f64)


def type_of(operand: Any) -> DataType:
    return operand.md.dtype if isinstance(operand, Memory) else DataType.holding(operand.dtype)


def holds_integers(operand: Any) -> bool:
    """Unlike its `type_of`, this is true of int64."""
    has_own = isinstance(operand, DeviceArray) or not isinstance(operand, Memory)
    return type_of(operand).is_integer or (has_own and operand.dtype.kind in "iu")


def common_type(operands: Sequence[Any]) -> DataType:
    """The widest of the types. A float is wider than any integer that oneDNN has."""
    return functools.reduce(_wider, map(type_of, operands))


def _wider(x: DataType, y: DataType) -> DataType:
    first, second = ((not dtype.is_integer, dtype.bits) for dtype in (x, y))
    if first == second and x is not y:  # neither holds the other
        return s32 if x.is_integer else f32
    wide, narrow = (x, y) if first >= second else (y, x)
    return s32 if wide.is_integer and narrow.lowest < wide.lowest else wide


def scalar_type(number: float, others: Sequence[Any]) -> DataType:
    """What a Python number is stored as. It is not rounded to the type of a narrow float array."""
    dtype = common_type(others)
    are_integers = all(map(holds_integers, others))
    if isinstance(number, int) and are_integers:
        return next(t for t in (dtype, s32, f64) if t is f64 or t.lowest <= number <= t.highest)
    is_large = are_integers and _EXACT_IN_F32 < abs(number) < math.inf
    return f64 if dtype is f64 or is_large else f32


def range_of(operand: Any) -> np.ndarray:
    """The least and the greatest value; on the GPU, those of the type if it is narrow."""
    if isinstance(operand, DeviceMemory) and (dtype := operand.md.dtype).bits <= 8:
        return np.array([dtype.lowest, dtype.highest], np.float64)
    if sparse.is_scipy(operand):
        entries = operand.tocoo(copy=True)
        entries.sum_duplicates()
        return extremes(np.append(entries.data, 0))
    if isinstance(operand, Memory) and operand.md.encoding:
        return extremes(np.append(operand.parts[0].to_numpy(), 0))
    return extremes(operand.to_numpy() if isinstance(operand, Memory) else operand)


def promote(
    descriptor: Descriptor,
    operands: Mapping[str, Any],
    sources: Sequence[Any],
    stated: DataType | None,
) -> Promotion:
    """The types for a descriptor that has those of its arrays.

    `sources` are the arrays whose types count, which Python numbers' do not. `stated` is the type
    that the caller asked for, to which the exact result is rounded and saturated.
    """
    usual, are_integers = stated or descriptor.output.md.dtype, all(map(holds_integers, sources))
    is_copy = descriptor.only_moves and descriptor.is_unaltered
    if is_copy and not descriptor.attributes.zero_points and type_of(sources[0]) is not f64:
        return Promotion(usual, (usual,))

    @functools.cache
    def whole_range(name: str) -> Range:
        operand = operands[name]
        dtype = type_of(operand) if name == "dst" else descriptor.args[name].md.dtype
        if dtype.is_integer:
            return np.clip(np.rint(range_of(operand)), dtype.lowest, dtype.highest)
        return range_of(operand) if dtype is f64 and holds_integers(operand) else None

    with np.errstate(all="ignore"):
        bounds = Bounds(descriptor, whole_range)
    is_large, overflows = bounds.largest_operand > _EXACT_IN_F32, bounds.largest_sum > s32.highest
    is_whole = are_integers and bounds.result is not None
    if stated:
        results: tuple[DataType, ...] = (stated,)
    elif is_whole:
        old = whole_range("dst") if descriptor.output.is_input else None  # which takes that type
        values = [x for x in (bounds.result, old) if x is not None]
        results = _integer_types(usual, np.concatenate(values))
    else:
        results = (f64 if is_large else _float_type(descriptor, operands, are_integers),)

    dst = results[-1]
    if is_whole and (dst.is_integer or not stated):
        check_exact_in_f64(bounds.largest)
    elif is_whole and not is_copy:  # a float result may round, but not a comparison on the way
        check_exact_in_f64(bounds.largest_operand)
    is_narrow = not (stated or dst.is_integer) and dst.bits < 32
    if is_narrow and descriptor.output.is_input and type_of(operands["dst"]) is not dst:
        dst = f32  # a sum would round its operand to the result's type before adding it
    if bounds.result is not None and (dst.is_integer or dst is f64):
        is_large |= bounds.largest > _EXACT_IN_F32
    is_exact = descriptor.is_exact and dst is descriptor.output.md.dtype
    if is_large and not is_exact and not descriptor.attributes.stochastic_rounding:
        dst = f64
    return Promotion(dst, results, is_whole and not stated, bool(overflows))


def range_check(
    promotion: Promotion,
    descriptor: Descriptor,
    operands: Mapping[str, Any],
    sources: Sequence[Any],
    stated: DataType | None,
    changing: Collection[str],
) -> Check:
    """Whether what `promote` gave stands for other values of the `changing` operands.

    It is asked about wider ranges first, whose answers are remembered: the limits of narrow types,
    which spares looking at the values, and then powers of two.
    """
    arrays = {id(operands.get(name)) for name in changing}  # in place, one of them is dst too
    types = {name: type_of(x) for name, x in operands.items() if id(x) in arrays}
    for name in types.keys() - {"dst"}:
        argument = descriptor.args[name]
        is_rounded = argument.md.dtype.is_integer and not holds_integers(operands[name])
        if argument.domain == "condition":
            types[name] = f32  # its values decide nothing
        elif is_rounded:
            raise Unimplemented("floats are read as integers")
    integers = [name for name in types if types[name] != f32 and holds_integers(operands[name])]
    stored = {n: operands[n].dtype if types[n] is f64 else types[n].numpy for n in integers}
    fixed = {**operands, **{name: np.zeros(1, dtype.numpy) for name, dtype in types.items()}}
    kinds = [np.zeros(1, getattr(x, "dtype", type_of(x).numpy)) for x in sources]
    limits = {n: (types[n].lowest, types[n].highest) for n in integers if types[n].bits <= 8}

    def stands_for(ranges: Mapping[str, tuple[float, float]]) -> bool:
        samples = {name: np.array(ranges.get(name, (0, 0)), stored[name]) for name in integers}
        try:
            return promote(descriptor, fixed | samples, kinds, stated) == promotion
        except InvalidArguments:
            return False

    # A whole result is the same however it is computed, and so is any if nothing was widened.
    serves_less = bool(integers) and (promotion.is_whole or stands_for({}))
    if limits and not (serves_less and stands_for(limits)):
        limits = {n: ends for n, ends in limits.items() if isinstance(operands[n], DeviceMemory)}
    watched = [name for name in integers if name not in limits]

    @functools.lru_cache
    def stands(*ranges: tuple[int, int]) -> bool:
        return stands_for(limits | dict(zip(watched, ranges, strict=True)))

    def allows(*ranges: tuple[int, int]) -> bool:
        return (serves_less and stands(*map(_widened, ranges))) or stands(*ranges)

    return Check([operands[name] for name in watched], allows)


def _widened(ends: tuple[int, int]) -> tuple[int, int]:
    low, high = ends
    return -(low < 0) << (~low).bit_length(), (1 << max(high, 0).bit_length()) - 1


def _integer_types(usual: DataType, values: np.ndarray) -> tuple[DataType, ...]:
    """From the usual type up to the first that is sure to hold the values."""
    types = tuple(dict.fromkeys((f64,) if usual is f64 else (usual, s32, f64)))
    holds = [t is f64 or t.lowest <= values.min() <= values.max() <= t.highest for t in types]
    return types[: holds.index(True) + 1]


def _float_type(
    descriptor: Descriptor, operands: Mapping[str, Any], are_integers: bool
) -> DataType:
    usual = descriptor.output.md.dtype
    if not are_integers:
        return usual
    others = (operands[name] for name in ("bia", "dst") if name in operands)
    return f64 if usual is f64 or any(type_of(other) is f64 for other in others) else f32
