"""The signature of a call: everything about its arguments except the addresses of the arrays."""

import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from primlab.engines.cuda.memory import DeviceMemory
from primlab.engines.plan import INPUT_ALIGNMENT
from primlab.memory.buffer import ALIGNMENT, Memory
from primlab.memory.libraries import library_of

_MOST_ITEMS = 256  # lists of numbers go by their values, so a long one has no signature
Reader = Callable[[Any], tuple[Hashable, int]]  # how an array lies, and its address


class _NoSignature(Exception):
    pass


def signature(arguments: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, list[int]]:
    """The signature, and the address of each array. It is `None` if an argument's type is unknown.

    Calls with one signature have equal numbers and words, and arrays that lie alike, are aligned
    alike, and start at one address in the same cases.
    """
    facts: list[Hashable] = [*options]
    addresses: list[int] = []
    try:
        _read((*arguments, *options.values()), facts, addresses)
        if (out := options.get("out")) is not None:
            facts += _may_be_written(out), _READERS[type(out)](out)[1] % ALIGNMENT
    except (_NoSignature, KeyError, RuntimeError):  # torch's, for a tensor with no plain bytes
        return None, addresses
    return (*facts, *map(addresses.index, addresses)), addresses


def _read(values: Iterable[Any], facts: list[Any], addresses: list[int]) -> None:
    for value in values:
        facts.append(kind := type(value))
        if reader := _READERS.get(kind):
            layout, address = reader(value)
            facts += layout, address % INPUT_ALIGNMENT if address else None
            addresses.append(address)
        elif kind is float:
            facts.append(value.hex())  # 0.0 equals -0.0, and a NaN not even itself
        elif value is None or isinstance(value, (int, str, type, np.dtype)):
            facts.append(value)
        elif isinstance(value, (tuple, list, dict)) and len(facts) + len(value) < _MOST_ITEMS:
            facts.append(len(value))
            _read((*value, *value.values()) if isinstance(value, dict) else value, facts, addresses)
        elif isinstance(value, np.generic):
            facts.append(value.tobytes())
        elif (torch := sys.modules.get("torch")) and kind is torch.dtype:
            facts.append(value)
        elif (library := library_of(value)) and kind in library.kinds:  # a subclass may do anything
            _READERS[facts.pop()] = library.read
            _read([value], facts, addresses)
        else:
            raise _NoSignature


def _read_memory(memory: Memory) -> tuple[Hashable, int]:
    if memory.md.encoding:
        raise _NoSignature
    address, stream = memory.address, getattr(memory, "stream", None)
    return (memory.md, memory.md.layout, memory.is_writable, stream, address % ALIGNMENT), address


def _may_be_written(out: Any) -> bool:
    if isinstance(out, np.ndarray):
        return out.flags.writeable
    return not getattr(out, "requires_grad", False)


_READERS: dict[Any, Reader] = {
    np.ndarray: lambda x: ((x.dtype, x.shape, x.strides), x.ctypes.data),
    Memory: _read_memory,
    DeviceMemory: _read_memory,
}
