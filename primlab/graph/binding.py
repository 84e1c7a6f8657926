"""From what the user passes to a memory for every tensor of compiled partitions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any, Protocol

import numpy as np

from primlab.engines.cuda.foreign import DeviceArray, is_device_array
from primlab.engines.cuda.memory import DeviceMemory
from primlab.errors import InvalidArguments, about, quoted
from primlab.graph import values
from primlab.graph.made_up import hints_for
from primlab.graph.parts import BOOLEAN, Op, Tensor
from primlab.memory import foreign
from primlab.memory.arrays import lies_as
from primlab.memory.buffer import Memory
from primlab.memory.libraries import Library
from primlab.runtime import on_card, results
from primlab.runtime.aliasing import overlap
from primlab.runtime.engines import ENGINES

Exporter = Callable[[Tensor, Memory], Any]


class Bindable(Protocol):
    engine: str
    ops: tuple[Op, ...]
    tensors: Mapping[str, Tensor]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def lent(
    compiled: Bindable,
    inputs: Mapping[Any, Any] | None,
    out: Mapping[Any, Any] | None,
    seeded: bool,
) -> tuple[dict[str, Memory], Exporter]:
    """The user's inputs and outputs as memories, and what gives results of their kind."""
    given = values.by_name(inputs, compiled.inputs, "input")
    if not seeded:
        values.require_all(given, compiled.inputs, compiled.ops, compiled.outputs)
    targets = values.by_name(out, compiled.outputs, "output")
    memories, arrays, read = {}, [], {tensor.name for tensor in compiled.inputs}
    for name, value in (given | targets).items():
        tensor = compiled.tensors[name]
        with about(name):
            if name in targets and name in read:
                raise InvalidArguments(
                    "it is also an input, which nothing writes: drop it from out"
                )
            if is_device_array(value):
                arrays.append(value := DeviceArray(value))
            if isinstance(value, DeviceMemory) and not ENGINES[compiled.engine].is_gpu:
                raise InvalidArguments(
                    f'it is on the GPU: use engine="{value.engine}", or copy it to the host'
                )
            if name in targets:
                memories[name] = _target(tensor, value)
            else:
                memories[name] = _source(tensor, value, compiled.engine)
    _require_apart(memories, targets.keys())
    models = [value for value in (given | targets).values() if foreign.is_tensor(value)][:1]
    return memories, functools.partial(_as_array, results.library_on_card(arrays), models)


def _require_apart(memories: Mapping[str, Memory], written: Container[str]) -> None:
    """In the order of their addresses, each meets only those that reach up to it."""
    writers: list[str] = []
    readers: list[str] = []
    for name in sorted(memories, key=lambda name: memories[name].address):
        memory, is_written = memories[name], name in written
        for names in (writers, readers) if is_written else (writers,):
            names[:] = (n for n in names if _end(memories[n]) > memory.address)
            if other := next((n for n in names if overlap(memory, memories[n])), None):
                output, other = (name, other) if is_written else (other, name)
                raise InvalidArguments(
                    f"{output} shares memory with {other}, which it could overwrite too early: "
                    "give it a buffer of its own"
                )
        (writers if is_written else readers).append(name)


def _end(memory: Memory) -> int:
    return memory.address + memory.md.reach


def memories_for(compiled: Bindable, given: Mapping[str, Memory]) -> dict[str, Memory]:
    """For each tensor: the `given` one, or else a new one, with data if nothing will write it."""
    memories, engine, hints = dict(given), ENGINES[compiled.engine], hints_for(compiled.ops)
    inputs = {tensor.name for tensor in compiled.inputs}
    for name, tensor in compiled.tensors.items():
        if name in given:
            continue
        if name in inputs or tensor.value is not None:
            memories[name] = engine.resident(values.default_memory(tensor, tensor.md, hints))
        else:
            memories[name] = engine.new_memory(tensor.md)
    return memories


def _as_it_is(tensor: Tensor, memory: Memory) -> Memory:
    is_mask = tensor.dtype == BOOLEAN and memory.md.dtype == "u8"
    if (memory.md.with_dtype("s8") if is_mask else memory.md) != tensor.md:
        raise InvalidArguments(
            f"a Memory is used as it is, but this one is {memory.md!r} and the tensor is "
            f"{tensor.md!r}: compile for that layout, or pass its .to_numpy()"
        )
    return memory.viewed(tensor.md) if is_mask else memory


def _source(tensor: Tensor, value: Any, engine: str) -> Memory:
    if isinstance(value, DeviceArray) and tensor.dtype == BOOLEAN and not value.md.dtype.is_integer:
        # Converting on the card would round 0.2 to false.
        return ENGINES[engine].resident(values.memory_of(tensor, value.to_numpy(), tensor.md))
    if isinstance(value, DeviceArray) and value.md != tensor.md:
        values.check_shape(tensor, value.md.dims)
        return on_card.convert(value, DeviceMemory(tensor.md))
    if isinstance(value, DeviceArray):
        return value.borrowed()
    if isinstance(value, Memory):
        return _as_it_is(tensor, value)
    return ENGINES[engine].resident(values.memory_of(tensor, value, tensor.md))


def _target(tensor: Tensor, value: Any) -> Memory:
    if foreign.is_tensor(value):
        foreign.require_writable(value)
        value = foreign.as_numpy(value)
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


def _as_array(library: Library | None, models: list[Any], tensor: Tensor, memory: Memory) -> Any:
    if not library:
        return foreign.like(values.logical(tensor, memory), models)
    array = results.as_array(memory, library).reshape(tensor.shape)
    return array != 0 if tensor.dtype == BOOLEAN else array
