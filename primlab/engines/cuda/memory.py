"""`DeviceMemory`: a `Memory` whose bytes are on the card."""

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from primlab import host
from primlab.engines.cuda import driver
from primlab.memory import dlpack
from primlab.memory.arrays import has_numpy_view, real_array
from primlab.memory.buffer import Memory, address_array, bytes_needed, check_room
from primlab.memory.desc import MemoryDesc, require_layout
from primlab.memory.dims import Window
from primlab.memory.libraries import Allocated, Library

StreamOf = Callable[[], int]  # gives the stream on which the owner of some bytes works now
Span = tuple[int, int]  # the start and the end of some bytes
_LONGEST_GAP = 1 << 17  # bytes that cost less to copy than another call of the driver


def allocate_on_card(size: int, library: Library | None) -> Allocated:
    if library:
        return library.allocate(size)
    allocation = driver.Allocation(size)
    return allocation, allocation.address


class DeviceMemory(Memory):
    """One job's output can be the next one's input without leaving the card.

    `to_numpy`, `read` and `buffer` copy from the card, and `fill` and `write` copy to it.
    """

    engine = "cuda"
    stream: StreamOf | None = None  # of borrowed bytes; work on our own is always finished
    library: Library | None = None  # whose array the bytes are
    _is_writable = True

    def __init__(self, md: MemoryDesc) -> None:
        allocation = driver.Allocation(bytes_needed(md))
        self._md, self._address, self._size = md, allocation.address, bytes_needed(md)
        self._owner: object = allocation

    @classmethod
    def copy_of(cls, memory: Memory) -> Self:
        copied = cls(memory.md)
        driver.copy(copied.address, memory.address, memory.md.reach)
        return copied

    def __repr__(self) -> str:
        return f"<Memory on cuda: {self.md!r}>"

    @property
    def address(self) -> int:
        if self.lender:
            self.lender.check()
        return self._address

    @property
    def is_writable(self) -> bool:
        return self._is_writable

    @property
    def parts(self) -> tuple[Memory, ...]:
        return (self,)

    def viewed(self, md: MemoryDesc, start: int = 0) -> "DeviceMemory":
        require_layout(md, "memory")
        check_room(md, self._size - start)
        view = object.__new__(DeviceMemory)
        view._owner, view.stream, view._is_writable = self._owner, self.stream, self._is_writable
        view._md, view._address, view._size = md, self._address + start, self._size - start
        view.lender, view.library = self.lender, self.library
        return view

    def borrowed(self) -> "DeviceMemory":
        view = self.viewed(self.md)
        view.is_borrowed, view._is_writable = True, False
        return view

    def _duplicate(self) -> "DeviceMemory":
        copied = DeviceMemory(self.md)
        self._copy(copied.address, self.address, self.md.reach)
        copied.stream, copied.library, copied._is_writable = None, None, True
        return copied

    @property
    def buffer(self) -> np.ndarray:
        """A read-only copy of the bytes."""
        buffer = self.on_host().buffer
        buffer.flags.writeable = False
        return buffer

    def on_host(self) -> Memory:
        host.require_memory(self._size, f"a copy of {self!r}")
        return self._fetched((0, self._size))

    def to_numpy(self) -> np.ndarray:
        return self.on_host().to_numpy()

    def fill(self, array: Any) -> None:
        md = self.md
        if md.count * md.dtype.bits == 8 * md.reach:  # every byte is replaced
            on_host = Memory.from_numpy(real_array(array), md)
        else:
            on_host = self.on_host()
            on_host.fill(array)
        self._send(on_host, (0, md.reach))

    def read(self, window: Window) -> np.ndarray:
        return self._fetched(*self._spans(window)).read(window).copy()

    def write(self, window: Window, values: np.ndarray) -> None:
        spans = self._spans(window)
        on_host = self._fetched(*spans)
        on_host.write(window, values)
        self._send(on_host, *spans)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """For `cupy.asarray` and `torch.as_tensor`, which then share the bytes."""
        md, dtype = self.md, self.md.dtype.numpy
        if not has_numpy_view(md) or dtype.isbuiltin != 1:
            raise AttributeError(f"{md!r} is no plain array of a type that NumPy itself has")
        return {
            "version": 3,
            "data": (self.address + md.offset0 * dtype.itemsize, False),
            "shape": md.dims,
            "strides": tuple(stride * dtype.itemsize for stride in md.strides),
            "typestr": dtype.str,
        }

    def __dlpack__(self, *, copy: bool | None = None, **_: Any) -> Any:
        if not (has_numpy_view(self.md) and self.md.count):
            raise BufferError(f"{self!r} is no plain array: reorder it to abx first")
        if copy is False and not self.is_writable:
            raise BufferError(f"DLPack cannot share {self!r}: allow a copy")
        memory = self._duplicate() if copy or not self.is_writable else self
        return dlpack.capsule_of(address_array(memory).view(self.md.dtype.numpy), dlpack.CUDA)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, 0

    def _spans(self, window: Window) -> list[Span]:
        """The bytes that hold a box of indices, without the long gaps along its widest dim."""
        md = self.md
        if not all(window):
            return []
        along = (md.offsets_along(d, np.arange(p.start, p.stop)) for d, p in enumerate(window))
        *others, widest = sorted((np.array([md.offset0]), *map(np.sort, along)), key=np.ptp)
        first, last = (widest + sum(own[end] for own in others) for end in (0, -1))
        starts, ends = first * md.dtype.bits // 8, ((last + 1) * md.dtype.bits + 7) // 8
        gaps = np.flatnonzero(starts[1:] - ends[:-1] > _LONGEST_GAP)
        return [*zip(starts[[0, *gaps + 1]].tolist(), ends[[*gaps, -1]].tolist(), strict=True)]

    def mover(self) -> Callable[[int, int], None]:
        """What copies as many bytes to one address from another, on its stream. Either may be on
        the host. It does not keep this memory alive.
        """
        size, stream = self.md.reach, self.stream or (lambda: driver.DEFAULT_STREAM)
        return lambda target, source: driver.copy(target, source, size, stream())

    def _fetched(self, *spans: Span) -> Memory:
        """A copy on the host in which only some bytes are set. The others cost no memory."""
        on_host = Memory(self.md, np.empty(self._size, np.uint8))
        for start, end in spans:
            self._copy(on_host.address + start, self.address + start, end - start)
        return on_host

    def _send(self, on_host: Memory, *spans: Span) -> None:
        self.stop_borrowing()
        for start, end in spans:
            self._copy(self.address + start, on_host.address + start, end - start)

    def _copy(self, target: int, source: int, size: int) -> None:
        driver.copy(target, source, size, self.stream() if self.stream else driver.DEFAULT_STREAM)


def library_among(values: Iterable[Any]) -> Library | None:
    """That of the first memory that is an array of torch or CuPy."""
    on_card = (value for value in values if isinstance(value, DeviceMemory))
    return next((memory.library for memory in on_card if memory.library), None)
