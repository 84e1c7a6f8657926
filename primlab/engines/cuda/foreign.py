"""Other libraries' arrays on the card: read through DLPack or `__cuda_array_interface__`."""

import copy
import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from primlab.engines.cuda import driver
from primlab.engines.cuda.memory import DeviceMemory, StreamOf
from primlab.errors import InvalidArguments, quoted
from primlab.memory import dlpack
from primlab.memory.arrays import real_array
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims, dense_strides
from primlab.memory.dtypes import DataType
from primlab.memory.foreign import lender_of
from primlab.memory.libraries import Library, library_of

_NO_WAITING, _LEGACY_STREAM = -1, 1  # as `__dlpack__` takes them


class _Description(NamedTuple):
    address: int
    shape: Dims
    strides: Dims  # in bytes
    dtype: np.dtype
    owner: object  # keeps the bytes alive
    stream: StreamOf | None
    is_writable: bool = True


class DeviceArray(DeviceMemory):
    """An array as a memory in its own type and layout. Unlike a `Memory`, binding may convert it.

    If oneDNN cannot express its strides or type, such as int64, it is a read-only copy.
    """

    shape: Dims  # unlike dims, it may be empty
    dtype: np.dtype  # unlike that of md, it may be one that oneDNN lacks

    def __init__(self, array: Any) -> None:
        self.library = library_of(array)
        driver.current_card()
        is_dlpack = hasattr(array, "__dlpack__")
        it = _from_dlpack(array, self.library) if is_dlpack else _from_interface(array)
        real_array(np.empty(0, it.dtype))
        self.shape, self.dtype, self.stream = it.shape, it.dtype, it.stream
        if md := _layout(it):
            self._md, self._address, self._owner = md, it.address, it.owner
            self._is_writable, self.lender = it.is_writable, lender_of(array)
        else:
            copied = DeviceMemory.copy_of(Memory.from_numpy(_downloaded(it)))
            self._md, self._address, self._owner = copied.md, copied.address, copied
            self._is_writable = False
        self._size = self.md.reach

    def with_unit_dims(self, dims: Dims) -> Self:
        """The same elements under dims that differ only by some of size 1."""
        taken = (
            stride for size, stride in zip(self.md.dims, self.md.strides, strict=True) if size != 1
        )
        return self.with_strides(dims, [1 if size == 1 else next(taken) for size in dims])

    def with_strides(
        self, dims: Dims, strides: Sequence[int], dtype: DataType | None = None
    ) -> Self:
        """A view of the same elements, such as a transposed one."""
        view = copy.copy(self)
        view._md, view.shape = _simplest(dims, dtype or self.md.dtype, strides), dims
        view.lender = self.lender
        return view


def is_device_array(value: Any) -> bool:
    if isinstance(value, np.ndarray | Memory | type):
        return False
    if not hasattr(value, "__dlpack_device__"):
        return hasattr(value, "__cuda_array_interface__")
    try:
        return value.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    except (BufferError, RuntimeError, ValueError):  # as of torch's meta and mkldnn tensors
        return False


def _from_dlpack(array: Any, library: Library | None) -> _Description:
    if number := array.__dlpack_device__()[1]:
        raise InvalidArguments(
            f"the array is on GPU {number}, but primlab uses GPU 0: move it there, or start "
            f"Python with CUDA_VISIBLE_DEVICES={number}"
        )
    if hasattr(array, "is_neg") and array.is_neg():  # DLPack would drop the sign
        raise InvalidArguments("torch has yet to negate this tensor: pass its .resolve_neg()")
    if getattr(array, "requires_grad", False):
        array = array.detach()
    try:
        capsule = array.__dlpack__(stream=_NO_WAITING if library else _LEGACY_STREAM)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InvalidArguments(f"the array cannot be shared ({error}): pass a dense one") from None
    tensor = dlpack.tensor_in(capsule)
    if (dtype := tensor.dtype) is None:
        raise InvalidArguments(f"primlab has no type like {quoted(array.dtype)}: convert the array")
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
    # CuPy divides a negative stride as an unsigned number. Wrapping around undoes that.
    strides = tuple(ctypes.c_int64(step * dtype.itemsize).value for step in steps)
    address = (tensor.data or 0) + tensor.byte_offset
    stream = library.stream if library else lambda: _LEGACY_STREAM
    return _Description(address, shape, strides, dtype, capsule, stream)


def _from_interface(array: Any) -> _Description:
    told = array.__cuda_array_interface__
    if told.get("mask") is not None:
        raise InvalidArguments("a masked array has holes: fill them first")
    dtype, shape = np.dtype(told["typestr"]), tuple(told["shape"])
    strides = told.get("strides") or [step * dtype.itemsize for step in dense_strides(shape)]
    (address, is_read_only), stream = told["data"], told.get("stream")
    stream_of = (lambda: stream) if stream else None
    return _Description(address, shape, tuple(strides), dtype, array, stream_of, not is_read_only)


def _layout(it: _Description) -> MemoryDesc | None:
    stored = np.dtype(np.uint8) if it.dtype == bool else it.dtype
    dtype, size = DataType.holding(stored), stored.itemsize
    if dtype.numpy != stored or any(stride % size for stride in it.strides):
        return None
    try:
        return _simplest(it.shape or (1,), dtype, [stride // size for stride in it.strides] or [1])
    except InvalidArguments:
        return None


def _simplest(dims: Dims, dtype: DataType, strides: Sequence[int]) -> MemoryDesc:
    """Libraries put anything into a stride that is never taken, and that would show in the tag."""
    plain = MemoryDesc(dims, dtype)
    md = plain if 0 in dims else MemoryDesc(dims, dtype, strides=strides)
    return plain if md == plain else md


def _downloaded(it: _Description) -> np.ndarray:
    if 0 in it.shape:
        return np.empty(it.shape, it.dtype)
    reaches = [(size - 1) * stride for size, stride in zip(it.shape, it.strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    span = np.empty(sum(map(abs, reaches)) + it.dtype.itemsize, np.uint8)
    stream = it.stream() if it.stream else driver.DEFAULT_STREAM
    driver.copy(span.ctypes.data, it.address - before, span.size, stream)
    return np.ndarray(it.shape, it.dtype, span, before, it.strides)
