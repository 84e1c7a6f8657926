"""Arrays that are on the GPU already: converted there, and given back as the kind they came as."""

from collections.abc import Callable, Iterable
from typing import Any

from primlab.attributes.bundle import Attributes
from primlab.engines.cuda.foreign import DeviceArray
from primlab.engines.cuda.libraries import Library
from primlab.engines.cuda.memory import DeviceMemory
from primlab.engines.plan import Plan
from primlab.memory import foreign
from primlab.memory.arrays import has_numpy_view
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument
from primlab.ops.reorder import ReorderDescriptor
from primlab.runtime.cache import primitive_cache
from primlab.runtime.engines import CUDA


def reorder_plan(source: Memory, target: Memory) -> Plan:
    src, dst = Argument("src", source.md, source.md), Argument("dst", target.md, target.md)
    descriptor = ReorderDescriptor((src, dst.as_output()), Attributes())
    plan = CUDA.implementations(descriptor, 1)[0].plan(descriptor, 1)
    primitive_cache._compile(plan)
    return plan


def convert(source: Memory, target: Memory) -> Memory:
    """Reorder one memory into another on the card, and give that."""
    if source.md.count:
        reorder_plan(source, target).bind({"src": source, "dst": target})()
    return target


def result_library(values: Iterable[Any]) -> Library | None:
    """That of the first torch or CuPy array."""
    arrays = (value for value in values if isinstance(value, DeviceArray))
    return next((array.library for array in arrays if array.library), None)


def wrapper_for(raw: Iterable[Any], operands: Iterable[Any]) -> Callable[[Memory], Any]:
    """What turns a result into an array of the caller's kind.

    `raw` has the arguments as they were passed, and `operands` as binding takes them.
    """
    library = result_library(operands)
    tensors = [] if library else [value for value in raw if foreign.is_tensor(value)][:1]
    return lambda memory: foreign.like(as_array(memory, library), tensors)


def as_array(memory: Memory, library: Library | None) -> Any:
    """The tensor in logical order: as an array of the library, or else of NumPy."""
    if not (library and isinstance(memory, DeviceMemory)):
        return memory.to_numpy()
    if not (has_numpy_view(md := memory.md) and md.count):  # an empty one may have no address
        whole_bytes = DataType.s8 if md.dtype.is_integer else DataType.f32
        dtype = whole_bytes if md.dtype.bits < 8 else md.dtype
        memory = convert(memory, DeviceMemory(MemoryDesc(md.dims, dtype)))
    return library.wrap(memory)
