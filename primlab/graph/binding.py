"""From what the user passes to a memory for every tensor of compiled partitions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from primlab.errors import InvalidArguments, about, quoted
from primlab.graph import values
from primlab.graph.parts import BOOLEAN, Tensor
from primlab.kernels.cuda.foreign import DeviceArray, Library, is_device_array
from primlab.kernels.cuda.memory import DeviceMemory
from primlab.memory.buffer import Memory, lies_as
from primlab.memory.desc import MemoryDesc
from primlab.runtime import on_card
from primlab.runtime.aliasing import overlap

if TYPE_CHECKING:
    from primlab.graph.execution import Compiled


def new_memory(md: MemoryDesc, engine: str) -> Memory:
    return DeviceMemory(md) if engine == "cuda" else Memory(md)


def lent(
    compiled: Compiled, inputs: Mapping[Any, Any] | None, out: Mapping[Any, Any] | None
) -> tuple[dict[str, Memory], Library | None]:
    """The user's inputs and outputs as memories, and the library of any that is on the GPU."""
    given = values.by_name(inputs, compiled.inputs, "input")
    targets = values.by_name(out, compiled.outputs, "output")
    memories, arrays = {}, []
    for name, value in (given | targets).items():
        tensor = compiled.tensors[name]
        with about(name):
            if name in targets and tensor in compiled.inputs:
                raise InvalidArguments(
                    "it is also an input, which nothing writes: drop it from out"
                )
            if is_device_array(value):
                arrays.append(value := DeviceArray(value))
            if isinstance(value, DeviceMemory) and compiled.engine != "cuda":
                raise InvalidArguments(
                    'it is on the GPU: use engine="cuda", or copy it to the host'
                )
            convert = _target if name in targets else _source
            memories[name] = convert(tensor, value, compiled.engine)
    for name in targets:
        for other, memory in memories.items():
            if other != name and overlap(memories[name], memory):
                raise InvalidArguments(
                    f"{name} shares memory with {other}, which it could overwrite too early: "
                    "give it a buffer of its own"
                )
    return memories, on_card.library_of(arrays)


def memories_for(compiled: Compiled, given: Mapping[str, Memory]) -> dict[str, Memory]:
    memories, engine = dict(given), compiled.engine
    for tensor in compiled.inputs:
        if tensor.name not in memories:
            memories[tensor.name] = _resident(values.default_memory(tensor, tensor.md), engine)
    for name, tensor in compiled.tensors.items():
        if name not in memories:
            memories[name] = new_memory(tensor.md, engine)
    return memories


def _resident(memory: Memory, engine: str) -> Memory:
    return DeviceMemory.copy_of(memory) if engine == "cuda" else memory


def _as_it_is(tensor: Tensor, memory: Memory) -> Memory:
    is_mask = tensor.dtype == BOOLEAN and memory.md.dtype == "u8"
    if (memory.md.with_dtype("s8") if is_mask else memory.md) != tensor.md:
        raise InvalidArguments(
            f"a Memory is used as it is, but this one is {memory.md!r} and the tensor is "
            f"{tensor.md!r}: compile for that layout, or pass its .to_numpy()"
        )
    return memory.viewed(tensor.md)


def _source(tensor: Tensor, value: Any, engine: str) -> Memory:
    if isinstance(value, DeviceArray) and value.md != tensor.md:
        values.check_shape(tensor, value.md.dims)
        return on_card.convert(value, DeviceMemory(tensor.md))
    if isinstance(value, Memory):
        return _as_it_is(tensor, value)
    return _resident(Memory.from_numpy(values.stored_values(tensor, value), tensor.md), engine)


def _target(tensor: Tensor, value: Any, engine: str) -> Memory:
    if isinstance(value, np.ndarray):
        values.check_shape(tensor, value.shape)
        array = np.atleast_1d(value.view(np.int8) if value.dtype == bool else value)
        if array.size and not lies_as(array, tensor.md):
            raise InvalidArguments(
                f"the array is {value.dtype} with the byte strides {value.strides}, but the output "
                f"is {tensor.md!r}: pass one that lies so, or give the op that layout"
            )
        value = Memory.from_numpy(array, tensor.md)
    if not isinstance(value, Memory) or not value.is_writable:
        raise InvalidArguments(f"an output is a writable array or Memory, not {quoted(value)}")
    return _as_it_is(tensor, value)


def as_array(tensor: Tensor, memory: Memory, library: Library | None) -> Any:
    if not library:
        return values.logical(tensor, memory)
    array = on_card.as_array(memory, library).reshape(tensor.shape)
    return array != 0 if tensor.dtype == BOOLEAN else array
