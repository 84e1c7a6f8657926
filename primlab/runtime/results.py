"""Results as arrays of the kind that the caller passed."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from primlab.engines.cuda.foreign import DeviceArray, is_device_array
from primlab.engines.cuda.memory import DeviceMemory
from primlab.memory import foreign
from primlab.memory.arrays import has_numpy_view
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dtypes import DataType
from primlab.memory.libraries import Library, library_of
from primlab.runtime import on_card


def library_on_card(arguments: Iterable[Any]) -> Library | None:
    """That of the first torch or CuPy array on the card."""
    found = (
        x.library if isinstance(x, DeviceArray) else library_of(x) if is_device_array(x) else None
        for x in arguments
    )
    return next(filter(None, found), None)


def wrapper_for(arguments: Collection[Any]) -> Callable[[Memory], Any]:
    """What turns a result into an array like the arguments, as they were passed."""
    library = library_on_card(arguments)
    tensors = [] if library else [value for value in arguments if foreign.is_tensor(value)][:1]
    return lambda memory: foreign.like(as_array(memory, library), tensors)


def as_array(memory: Memory, library: Library | None) -> Any:
    """The tensor in logical order: as an array of the library, or else of NumPy."""
    if not (library and isinstance(memory, DeviceMemory)):
        return memory.to_numpy()
    if not (has_numpy_view(md := memory.md) and md.count):  # an empty one may have no address
        whole_bytes = DataType.s8 if md.dtype.is_integer else DataType.f32
        dtype = whole_bytes if md.dtype.bits < 8 else md.dtype
        memory = on_card.convert(memory, DeviceMemory(MemoryDesc(md.dims, dtype)))
    return library.wrap(memory)
