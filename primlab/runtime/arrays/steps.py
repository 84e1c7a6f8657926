"""The steps of a replay, made to work on any addresses: allocating, copying and checking values.

Each is made from the tensors of a first call, and holds only constants. `Unimplemented` means that
the step cannot be taken again.
"""

import ctypes
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from primlab.engines.cuda.memory import DeviceMemory, allocate_on_card
from primlab.engines.plan import MovableLaunch
from primlab.errors import InvalidArguments, Unimplemented
from primlab.memory.arrays import has_numpy_view, own_layout
from primlab.memory.buffer import ALIGNMENT, Memory, address_array, bytes_needed
from primlab.memory.dtypes import DataType
from primlab.memory.libraries import Allocated, Library, library_of
from primlab.runtime import on_card

Tensor = Memory | np.ndarray
_FEW_BYTES = 1 << 14  # up to which argmin is quicker than a reduction, though it may copy


class Copy(NamedTuple):
    source: Tensor
    target: Tensor
    convert: Callable[[np.ndarray], np.ndarray] | None = None  # if not as a reorder does


class Check(NamedTuple):
    """The call goes on as it did only if this `allows` the extremes of some tensors of integers."""

    tensors: list[Tensor]
    allows: Callable[..., bool]  # takes a least and a greatest value for each


Step = Copy | Check


def address_of(value: Any) -> int | None:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if library := library_of(value):
        return library.read(value)[1]
    return value.address if isinstance(value, Memory) else None


def size_of(tensor: Tensor) -> int:
    return bytes_needed(tensor.md) if isinstance(tensor, Memory) else tensor.nbytes


def constant_allocator(tensor: Tensor, address: int) -> Callable[[], Allocated]:
    return lambda: (tensor, address)


def temporary_allocator(tensor: Tensor, library: Library | None) -> Callable[[], Allocated]:
    size = size_of(tensor)
    if isinstance(tensor, DeviceMemory):
        return lambda: allocate_on_card(size, library)
    return lambda: _allocate_on_host(size)[::2]


def _allocate_on_host(size: int) -> tuple[np.ndarray, int, int]:
    """Unset bytes, how many of them come before an aligned address, and that."""
    raw: Any = np.empty(size + ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw))  # quicker than raw.ctypes
    return raw, (skipped := -address % ALIGNMENT), address + skipped


def result_allocator(result: Any, tensor: Tensor) -> Callable[[], Allocated]:
    """What gives values like `result`, which has the bytes of `tensor`."""
    if isinstance(result, Memory):
        kind, md = type(result), result.md
        return lambda: (memory := kind(md), memory.address)
    if not (tensor.md if isinstance(tensor, Memory) else own_layout(tensor)).is_dense:
        raise Unimplemented("the result has gaps")
    if library := library_of(result):
        return library.allocator(result)
    size, shape, dtype, strides = result.nbytes, result.shape, result.dtype, result.strides

    def new() -> Allocated:
        raw, skipped, address = _allocate_on_host(size)
        return np.ndarray(shape, dtype, raw, skipped, strides), address

    return new


def copier(copy: Copy) -> MovableLaunch:
    """It takes the addresses of the source and the target."""
    source, target, convert = copy
    if isinstance(source, DeviceMemory) and isinstance(target, DeviceMemory) and not convert:
        try:
            source = source.viewed(source.md.reshape(target.md.dims))
        except InvalidArguments:
            raise Unimplemented("it takes two copies") from None
        return on_card.reorder_plan(source, target).movable({"src": source, "dst": target})
    read, view, like = _reader(source), _viewer(target), _like(target)
    if not convert:
        is_exact = is_safe_cast(_like(source).dtype, like.dtype)
        convert = np.asarray if is_exact else _type_of(target).convert
    shape = like.shape

    def write(addresses: Any) -> None:
        view(addresses[1])[...] = convert(read(addresses[0])).reshape(shape)

    if not isinstance(target, DeviceMemory):
        return write
    if not target.md.is_dense:
        raise Unimplemented("an upload would fill its gaps")
    size, move = target.md.reach, target.mover()

    def upload(addresses: Any) -> None:
        _owner, _, start = _allocate_on_host(size)
        write((addresses[0], start))
        move(addresses[1], start)

    return upload


def is_safe_cast(old: np.dtype, new: np.dtype) -> bool:
    """Whether NumPy converts as oneDNN does, for no value is rounded to a narrow type."""
    return old == new or (old.isbuiltin == new.isbuiltin == 1 and np.can_cast(old, new))


def layout_of(tensor: Tensor) -> Hashable:
    like = _like(tensor)
    return like.dtype, like.shape, like.strides


def extremes_reader(tensor: Tensor) -> Callable[[int], tuple[Any, Any]]:
    """What gives the least and the greatest value at an address."""
    read, least, greatest = _reader(tensor), np.minimum.reduce, np.maximum.reduce
    if size_of(tensor) <= _FEW_BYTES:
        return lambda address: ((x := read(address)).item(x.argmin()), x.item(x.argmax()))
    return lambda address: (least(x := read(address), None).item(), greatest(x, None).item())


def _reader(tensor: Tensor) -> Callable[[int], np.ndarray]:
    """What gives the values at an address: a view, or a copy of those on the card."""
    if not isinstance(tensor, DeviceMemory):
        return _viewer(tensor)
    like, size, move = _like(tensor), tensor.md.reach, tensor.mover()
    shape, dtype, strides = like.shape, like.dtype, like.strides

    def download(address: int) -> np.ndarray:
        raw, skipped, start = _allocate_on_host(size)
        move(start, address)
        return np.ndarray(shape, dtype, raw, skipped, strides)

    return download


def _viewer(tensor: Tensor) -> Callable[[int], np.ndarray]:
    like = _like(tensor)
    low, high = np.lib.array_utils.byte_bounds(like)
    before = like.ctypes.data - low
    raw: Any = ctypes.c_char * (high - low)
    shape, dtype, strides = like.shape, like.dtype, like.strides
    return lambda address: np.ndarray(
        shape, dtype, raw.from_address(address - before), before, strides
    )


def _like(tensor: Tensor) -> np.ndarray:
    """An array that lies as a tensor does. Its values must not be read."""
    if isinstance(tensor, np.ndarray):
        return tensor
    if not has_numpy_view(tensor.md) or tensor.md.offset0:
        raise Unimplemented("NumPy has no view of it")
    return address_array(tensor).view(tensor.md.dtype.numpy)


def _type_of(tensor: Tensor) -> DataType:
    return tensor.md.dtype if isinstance(tensor, Memory) else DataType.holding(tensor.dtype)
