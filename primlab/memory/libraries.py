"""torch and CuPy, whose arrays may be on a card: how they lie, their streams and their pools.

They are never imported here. If the user has one of their arrays, it is loaded already.
"""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

from primlab.memory.buffer import Memory, as_bits

Allocated = tuple[Any, int]  # what keeps some bytes alive, and their address


class Library(ABC):
    name: str

    @functools.cached_property
    def _module(self) -> Any:
        return sys.modules[self.name]

    @property
    @abstractmethod
    def kinds(self) -> tuple[type, ...]:
        """The types of its plain arrays."""

    @abstractmethod
    def read(self, array: Any) -> tuple[Hashable, int]:
        """How an array lies, and its address."""

    @abstractmethod
    def stream(self) -> int:
        """The current one."""

    @abstractmethod
    def wrap(self, memory: Memory) -> Any:
        """A plain memory on the card as an array that shares its bytes."""

    @abstractmethod
    def allocate(self, size: int) -> Allocated:
        """Bytes on the card from its pool, which is quicker than the driver."""

    @abstractmethod
    def allocator(self, like: Any) -> Callable[[], Allocated]:
        """What gives new arrays that lie as a dense one does. It does not hold that."""


class _Torch(Library):
    name = "torch"

    @property
    def kinds(self) -> tuple[type, ...]:
        return self._module.Tensor, self._module.nn.Parameter

    def read(self, array: Any) -> tuple[Hashable, int]:
        layout = array.dtype, array.shape, array.stride(), array.device, array.is_neg()
        return layout, array.data_ptr()

    def stream(self) -> int:
        return self._module.cuda.current_stream(0).cuda_stream

    def wrap(self, memory: Memory) -> Any:
        tensor = self._module.as_tensor(as_bits(memory), device="cuda:0")
        return tensor.view(getattr(self._module, memory.md.dtype.numpy.name))

    def allocate(self, size: int) -> Allocated:
        tensor = self._module.empty(size, dtype=self._module.uint8, device=0)
        return tensor, tensor.data_ptr()

    def allocator(self, like: Any) -> Callable[[], Allocated]:
        shape, strides, dtype, device = like.shape, like.stride(), like.dtype, like.device

        def new() -> Allocated:
            tensor = self._module.empty_strided(shape, strides, dtype=dtype, device=device)
            return tensor, tensor.data_ptr()

        return new


class _CuPy(Library):
    name = "cupy"

    @property
    def kinds(self) -> tuple[type, ...]:
        return (self._module.ndarray,)

    def read(self, array: Any) -> tuple[Hashable, int]:
        return (array.dtype, array.shape, array.strides, array.device.id), array.data.ptr

    def stream(self) -> int:
        return self._module.cuda.get_current_stream(0).ptr

    def wrap(self, memory: Memory) -> Any:
        return self._module.asarray(as_bits(memory)).view(memory.md.dtype.numpy)

    def allocate(self, size: int) -> Allocated:
        with self._module.cuda.Device(0):
            raw = self._module.cuda.alloc(size)
        return raw, raw.ptr

    def allocator(self, like: Any) -> Callable[[], Allocated]:
        shape, strides, dtype, size = like.shape, like.strides, like.dtype, like.nbytes

        def new() -> Allocated:
            raw, address = self.allocate(size)
            return self._module.ndarray(shape, dtype, raw, strides), address

        return new


LIBRARIES: list[Library] = [_Torch(), _CuPy()]


def library_of(array: object) -> Library | None:
    """Whose array this is, on any device."""
    loaded = (library for library in LIBRARIES if sys.modules.get(library.name))
    return next((library for library in loaded if isinstance(array, library.kinds)), None)
