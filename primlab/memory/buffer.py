"""`Memory`: a descriptor and the bytes that it describes."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from primlab import host
from primlab.display import Displayable
from primlab.errors import InvalidArguments, allocating, quoted
from primlab.memory import dlpack, foreign, sparse
from primlab.memory.arrays import (
    check_shape,
    has_numpy_view,
    lies_as,
    own_layout,
    real_array,
    require_exact_in_f64,
)
from primlab.memory.desc import MemoryDesc, require_layout
from primlab.memory.dims import Window, padding_windows, shape_of, slices_of, windows
from primlab.memory.dtypes import is_real

ALIGNMENT = 64


@allocating()
def aligned_bytes(size: int) -> np.ndarray:
    """`size` zero bytes that start on a cache line."""
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size]


def bytes_needed(md: MemoryDesc) -> int:
    """The bytes that `Memory(md)` allocates."""
    return max(md.size, md.reach)


class Memory(Displayable):
    """A tensor in a given layout. A new one is all zeros and starts on a 64-byte boundary.

    >>> Memory.from_numpy([[1, 2, 3], [4, 5, 6]], MemoryDesc((2, 3), "u8", "Ba2b")).buffer
    array([1, 2, 4, 5, 3, 0, 6, 0], dtype=uint8)

    `buffer` lends it bytes instead, such as those of the memory that `md` is a submemory of.
    `torch.from_dlpack(memory)` copies only if the layout demands it.
    """

    engine = "cpu"
    is_borrowed = False  # it reads the caller's array, and takes bytes of its own to be written
    lender: foreign.Lender | None = None

    def __init__(self, md: MemoryDesc, buffer: np.ndarray | None = None) -> None:
        if not isinstance(md, MemoryDesc):
            raise InvalidArguments(
                f"Memory takes a MemoryDesc, not {quoted(md)}: for an array, use Memory.from_numpy"
            )
        if not md.encoding:
            require_layout(md, "memory")
        if buffer is None:
            host.require_memory(bytes_needed(md), md)
            buffers = [aligned_bytes(bytes_needed(part)) for part in md.parts]
        else:
            buffers, self.lender = [_as_bytes(buffer, md)], foreign.lender_of(buffer)
        self._md, self._buffers = md, tuple(buffers)

    @property
    def md(self) -> MemoryDesc:
        return self._md

    @property
    def buffer(self) -> np.ndarray:
        """The bytes, in address order. Of a sparse tensor, those of its values."""
        if self.lender:
            self.lender.check()
        return self._buffers[0]

    @property
    def parts(self) -> tuple["Memory", ...]:
        """One memory for each buffer, as `MemoryDesc.parts` lists them."""
        return tuple(map(Memory, self.md.parts, self._buffers))

    @property
    def address(self) -> int:
        return self.buffer.ctypes.data

    @property
    def is_writable(self) -> bool:
        return self.buffer.flags.writeable

    def __repr__(self) -> str:
        return f"Memory({self.md!r})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the cached view would be an array apart from the copy's buffer."""
        if self.lender:
            self.lender.check()
        own = ("_cached_view", "lender")
        return {name: value for name, value in vars(self).items() if name not in own}

    def borrowed(self) -> "Memory":
        """A memory that reads these bytes, and never changes them."""
        buffer = self.buffer.view()
        buffer.flags.writeable = False
        view = Memory(self.md, buffer)
        view.is_borrowed = True
        return view

    def stop_borrowing(self) -> None:
        """Move a borrowed memory to a copy of its bytes."""
        if self.is_borrowed:
            copied = self._duplicate()
            vars(self).pop("_cached_view", None)
            vars(self).update(vars(copied), is_borrowed=False, lender=None)

    def _duplicate(self) -> "Memory":
        copied, size = Memory(self.md), self.md.reach
        copied.buffer[:size] = self.buffer[:size]
        return copied

    def viewed(self, md: MemoryDesc, start: int = 0) -> "Memory":
        """The same bytes from `start` on, as `md` describes them, such as a submemory."""
        return Memory(md, self.buffer[start:])

    def on_host(self) -> "Memory":
        """This memory, or a copy if it is on a GPU."""
        return self

    @classmethod
    def from_numpy(cls, array: Any, md: MemoryDesc | None = None) -> "Memory":
        """An array in logical order as a memory; by default in the array's own type and layout.

        The memory shares the array's bytes if they already lie as `md` says. Otherwise it is a
        converted copy. A sparse `md` takes a SciPy sparse matrix too, and the data sets its nnz.
        """
        if not isinstance(md, MemoryDesc | None):
            raise InvalidArguments(f"the layout is a MemoryDesc, not {quoted(md)}")
        if md is not None and md.encoding:
            return _from_sparse(array, md)
        if sparse.is_scipy(array):
            raise InvalidArguments(
                "a sparse matrix needs a sparse descriptor: set an encoding, or pass .toarray()"
            )
        array = np.atleast_1d(real_array(array))
        if md is None:
            require_exact_in_f64(array)
            md = own_layout(array)
        check_shape(array.shape, md)
        if lies_as(array, md):
            return cls(md, _bytes_under(array, md.reach))
        memory = cls(md)
        memory.fill(array)
        return memory

    @allocating()
    def to_numpy(self) -> np.ndarray:
        """The tensor in logical order: a view for plain layouts of whole bytes, else a copy."""
        if self._view is not None:
            return self._view
        dtype = self.md.dtype.numpy
        host.require_memory(self.md.count * dtype.itemsize, f"a logical copy of {self.md!r}")
        array = np.empty(self.md.dims, dtype)
        for window in windows(self.md.dims):
            array[slices_of(window)] = self.read(window)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False and not has_numpy_view(self.md):
            raise InvalidArguments(f"NumPy cannot share {self!r}: allow a copy")
        return np.array(self.to_numpy(), dtype, copy=copy)

    def __dlpack__(self, *, copy: bool | None = None, **_: Any) -> Any:
        """The tensor in logical order. Its bytes are shared if they are plain and writable."""
        is_shared = has_numpy_view(self.md) and self.is_writable and not copy
        if copy is False and not is_shared:
            raise BufferError(f"DLPack cannot share {self!r}: allow a copy")
        return dlpack.capsule_of(self.to_numpy() if is_shared else self.to_numpy().copy())

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU, 0

    @allocating()
    def fill(self, array: Any) -> None:
        """Overwrite the logical elements with those of an array of the same shape."""
        require_layout(self.md, "filling")
        array = real_array(array)
        check_shape(array.shape, self.md)
        self.stop_borrowing()
        if not self.is_writable:
            raise InvalidArguments(f"{self!r} shares a read-only array: make it from a copy")
        if np.may_share_memory(array, self.buffer):  # one window would overwrite the next one's
            array = array.copy()
        for window in windows(self.md.dims):
            self.write(window, array[slices_of(window)])

    def read(self, window: Window) -> np.ndarray:
        """The values in a box of logical indices."""
        if self._view is not None:
            return self._view[slices_of(window)]
        if self.md.encoding:
            return sparse.densify(coordinates_of(self), self.parts[0].to_numpy(), window)
        offsets = self._offsets(window)
        if self.md.dtype.bits == 4:
            return self.md.dtype.from_nibbles(self.buffer[offsets >> 1] >> (offsets & 1) * 4 & 15)
        return self._elements[offsets]

    def write(self, window: Window, values: np.ndarray) -> None:
        """Convert values and store them in a box of logical indices, which may reach padding."""
        self.stop_borrowing()
        dtype = self.md.dtype
        if self._view is not None:
            self._view[slices_of(window)] = dtype.convert(values)
        elif dtype.bits == 4:
            offsets = self._offsets(window)
            codes = np.broadcast_to(dtype.to_nibbles(values), shape_of(window))
            for half, kept in (0, 0xF0), (1, 0x0F):
                chosen = offsets & 1 == half
                at = offsets[chosen] >> 1
                self.buffer[at] = self.buffer[at] & kept | codes[chosen] << 4 * half
        else:
            self._elements[self._offsets(window)] = dtype.convert(values)

    @property
    def _elements(self) -> np.ndarray:
        dtype = self.md.dtype.numpy
        return self.buffer[: self.buffer.size - self.buffer.size % dtype.itemsize].view(dtype)

    @property
    def _view(self) -> np.ndarray | None:
        if self.lender:
            self.lender.check()
        return self._cached_view

    @functools.cached_property
    def _cached_view(self) -> np.ndarray | None:
        md = self.md
        if not has_numpy_view(md):
            return None
        size = md.dtype.numpy.itemsize
        start = md.offset0 * size if md.count else 0
        strides = [stride * size for stride in md.strides]
        return np.ndarray(md.dims, md.dtype.numpy, self.buffer, start, strides)

    def _offsets(self, window: Window) -> np.ndarray:
        grids = np.ix_(*(np.arange(part.start, part.stop) for part in window))
        along = (self.md.offsets_along(d, grid) for d, grid in enumerate(grids))
        return sum(along, np.array(self.md.offset0))


def _from_sparse(array: Any, md: MemoryDesc) -> Memory:
    if sparse.is_scipy(array):
        check_shape(array.shape, md)
        entries = array.tocoo(copy=True)
        entries.sum_duplicates()  # which also sorts them
        return from_entries(md, entries.coords, real_array(entries.data))
    array = real_array(array)
    check_shape(array.shape, md)
    coordinates = np.nonzero(array)
    return from_entries(md, coordinates, array[coordinates])


def from_entries(md: MemoryDesc, coordinates: Sequence[np.ndarray], values: np.ndarray) -> Memory:
    """A sparse memory from its entries, which are in logical order."""
    memory = Memory(MemoryDesc(md.dims, md.dtype, encoding=md.encoding, nnz=len(values)))
    contents = values, *sparse.encode(memory.md, coordinates)
    for part, content in zip(memory.parts, contents, strict=True):
        part.fill(content)
    return memory


def coordinates_of(memory: Memory) -> tuple[np.ndarray, ...]:
    """The index along each dim of each value of a sparse memory."""
    return sparse.decode(memory.md, [part.to_numpy() for part in memory.parts[1:]])


def fill_repeating(memory: Memory, values: np.ndarray) -> None:
    """Repeat values in address order, which is as quick as a copy. The padding stays zero."""
    period = Memory(MemoryDesc(values.shape, memory.md.dtype))
    period.fill(values)
    for start in range(0, memory.buffer.size, period.buffer.size):
        part = memory.buffer[start : start + period.buffer.size]
        part[:] = period.buffer[: part.size]
    clear_padding(memory)


def clear_padding(memory: Memory) -> None:
    """Clear every bit of the padding."""
    bits = as_bits(memory)
    for window in padding_windows(memory.md.dims, memory.md.padded_dims):
        bits.write(window, np.zeros(1))


def as_bits(memory: Memory) -> Memory:
    """The same bytes in a type that has a zero, which e8m0 lacks."""
    plain = {4: "u4", 8: "u8", 16: "f16", 32: "s32", 64: "f64"}[memory.md.dtype.bits]
    return memory.viewed(memory.md.with_dtype(plain))


def address_array(memory: Memory) -> np.ndarray:
    """An array for arithmetic on addresses. It must not be read: they may be those of a GPU."""
    md, size = memory.md, memory.md.dtype.numpy.itemsize
    interface = {
        "version": 3,
        "data": (memory.address + md.offset0 * size, False),
        "shape": md.dims,
        "strides": tuple(stride * size for stride in md.strides),
        "typestr": f"<u{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=memory))


def _bytes_under(array: np.ndarray, size: int) -> np.ndarray:
    first = array[(slice(1),) * array.ndim].reshape(1).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first, (size,), (1,))


def _as_bytes(buffer: np.ndarray, md: MemoryDesc) -> np.ndarray:
    if md.encoding:
        raise InvalidArguments("a sparse memory has several buffers: use Memory.from_numpy")
    if not (isinstance(buffer, np.ndarray) and is_real(buffer.dtype) and buffer.flags.c_contiguous):
        raise InvalidArguments("a buffer must be a contiguous NumPy array of numbers")
    check_room(md, buffer.nbytes)
    return buffer.reshape(-1).view(np.uint8)


def check_room(md: MemoryDesc, size: int) -> None:
    if size < md.reach:
        raise InvalidArguments(f"{md!r} needs {md.reach} bytes; the buffer has {size}")
