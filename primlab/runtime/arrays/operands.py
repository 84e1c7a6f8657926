"""An array function's operands, brought to the rank, shape and type that its problem needs."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from primlab.engines.cuda.foreign import DeviceArray
from primlab.engines.cuda.memory import DeviceMemory
from primlab.errors import InvalidArguments, about
from primlab.memory.arrays import has_numpy_view
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.runtime import on_card
from primlab.runtime.arguments import as_operand, shape_of_argument


def checked_operand(name: str, value: Any) -> Any:
    with about(name):
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise InvalidArguments("the integer is past the range of int64: pass it as a float")
        return _nameable(without_bool(as_operand(value)))


def without_bool(value: Any) -> Any:
    return value.view(np.uint8) if isinstance(value, np.ndarray) and value.dtype == bool else value


def _nameable(value: Any) -> Any:
    """No tag describes a memory with gaps, so it becomes a strided array or a dense copy."""
    if not isinstance(value, Memory) or value.md.is_dense or value.md.encoding:
        return value
    if isinstance(value, DeviceArray):
        return value
    md = value.md
    if has_numpy_view(md) and not isinstance(value, DeviceMemory):
        return value.to_numpy()
    return converted(value, MemoryDesc(md.dims, md.dtype, md.tag))


def at_one_rank(operands: Mapping[str, Any]) -> dict[str, Any]:
    ranks = {name: len(shape_of_argument(value)) for name, value in operands.items()}
    rank, aligned = max([1, *ranks.values()]), dict(operands)
    for name, value in operands.items():
        if isinstance(value, np.ndarray):
            aligned[name] = value[(np.newaxis,) * (rank - value.ndim)]
        elif isinstance(value, DeviceArray):
            aligned[name] = value.with_unit_dims((1,) * (rank - ranks[name]) + value.shape)
        elif ranks[name] != rank:
            raise InvalidArguments(f"{name} has {ranks[name]} dims, but the others have {rank}")
    return aligned


def converted(memory: Memory, md: MemoryDesc) -> Memory:
    if isinstance(memory, DeviceMemory):
        return on_card.convert(memory, DeviceMemory(md))
    return Memory.from_numpy(memory.to_numpy(), md)


def viewed(memory: Memory, md: MemoryDesc) -> Memory:
    """Another library's array stays one, so that binding may still convert it."""
    if isinstance(memory, DeviceArray):
        return memory.with_strides(md.dims, md.strides)
    return memory.viewed(md)


def reshaped(memory: Memory, dims: Dims, dtype: DataType) -> Memory:
    """A view where the layout allows. Binding converts the type of an array."""
    if isinstance(memory, DeviceArray):
        with contextlib.suppress(InvalidArguments):
            return viewed(memory, memory.md.reshape(dims))
    plain = MemoryDesc(memory.md.dims, dtype)
    dense = memory if memory.md == plain else converted(memory, plain)
    return dense.viewed(MemoryDesc(dims, dtype))


def check_whole(name: str, value: Any, dtype: DataType) -> None:
    """An operand that is to be stored as integers must be such integers already."""
    if dtype.is_integer and isinstance(value, np.ndarray) and not dtype.holds(value):
        raise InvalidArguments(
            f"{name} is {dtype}, which does not hold its values: round and clip them, or state "
            "a wider type in the option"
        )


def retyped(value: Any, old: DataType, new: MemoryDesc) -> Any:
    """An operand for a tensor that had the type `old`. Binding converts all but a `Memory`."""
    if old is new.dtype:
        return value
    if isinstance(value, np.ndarray):
        rounds = old.is_integer and not np.can_cast(value.dtype, old.numpy)
        return np.asarray(old.convert(value)) if rounds else value
    if type(value) not in (Memory, DeviceMemory):
        return value
    is_flat = value.md.dims != new.dims  # as scales may be
    return converted(value, MemoryDesc(value.md.dims, new.dtype) if is_flat else new)
