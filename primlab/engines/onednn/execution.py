"""Primitives of the library, bound to buffers."""

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from primlab.engines.onednn import layouts, primitives
from primlab.engines.onednn.api import Api, Handle
from primlab.engines.onednn.constants import MACROS
from primlab.engines.onednn.signatures import argument_number
from primlab.memory.buffer import Memory, aligned_bytes
from primlab.memory.desc import MemoryDesc
from primlab.ops.descriptor import Descriptor

Tensor = tuple[MemoryDesc, Sequence[np.ndarray]]  # with a buffer for each of its parts
# oneDNN may want these where the problem has no such argument: a norm's BWD_D wants all.
_UNSEEN = ("ARG_WORKSPACE", "ARG_DIFF_SCALE", "ARG_DIFF_SHIFT")


class _ExecArg(ctypes.Structure):
    _fields_ = (("number", ctypes.c_int), ("memory", ctypes.c_void_p))


class Compiled:
    """An implementation's primitive. It is found by name, as a cache hit changes its index."""

    def __init__(self, api: Api, descriptor: Descriptor, threads: int, impl: str) -> None:
        self.descriptor, self.threads = descriptor, threads
        api.use_threads(threads)
        if descriptor.kind != "zero_pad":  # which the C API has no primitive for
            self.pd = primitives.named(api, descriptor, impl)
            self.primitive = api.create("primitive", "primitive_create", self.pd)


class Bound:
    """`execute` is one execution and nothing else; `before` and `after` do what it needs.

    They convert where oneDNN chose for `any` something that primlab cannot describe, such as int8
    weights with their compensation appended. They fill the workspace of a backward pass, and
    clear the padding of outputs, which some implementations count on.
    """

    def __init__(self, api: Api, compiled: Compiled, tensors: Mapping[str, Tensor]) -> None:
        self._api, self.threads = api, compiled.threads
        self._in_use: list[object] = []  # the handles whose pointers the steps hold
        self.before: list[Callable[[], None]] = []
        self.after: list[Callable[[], None]] = []
        descriptor = compiled.descriptor
        api.use_threads(self.threads)
        if descriptor.kind == "zero_pad":
            memory = self._own_memory(*tensors["dst"])
            self.execute = self._waited_for("impl_zero_pad", memory, api.stream)
            return
        tensors = {**tensors, **_dropout_values(descriptor)}
        numbers = {name: argument_number(descriptor, name) for name in tensors}
        memories = {}
        for name, (md, buffers) in tensors.items():
            argument = descriptor.args.get(name)
            if argument and argument.is_quantization:  # older versions take only one dim
                md = MemoryDesc((md.count,), md.dtype)
            own = memories[numbers[name]] = self._own_memory(md, buffers)
            if argument and not argument.is_input and md.padded_dims != md.dims:
                self.before.append(self._waited_for("impl_zero_pad", own, api.stream))
            if argument and primitives.is_left_to_library(argument):
                chosen = primitives.argument_md(api, compiled.pd, numbers[name])
                memories[numbers[name]] = self._staged(own, md, chosen, argument.is_output)
        for number in {MACROS[name] for name in _UNSEEN} - memories.keys():
            if unseen := self._new_memory(compiled.pd, number):
                memories[number] = unseen
        if descriptor.is_backward and MACROS["ARG_WORKSPACE"] in memories:
            self.before.append(self._forward_pass(descriptor, memories))
        self.execute = self._execution(compiled.primitive, memories)

    def _new_memory(self, pd: Handle, number: int) -> Handle | None:
        md = primitives.argument_md(self._api, pd, number)
        size = layouts.size_of(self._api, md)
        return self._memory(md, [aligned_bytes(size)]) if size else None

    def _forward_pass(
        self, descriptor: Descriptor, memories: Mapping[int, Handle]
    ) -> Callable[[], None]:
        """It runs on the same inputs, for its workspace alone."""
        hint, dst = primitives.forward_hint(self._api, descriptor), MACROS["ARG_DST_0"]
        result = self._new_memory(hint, dst)
        assert result
        primitive = self._api.create("primitive", "primitive_create", hint)
        return self._execution(primitive, {**memories, dst: result})

    def _memory(self, md: Any, buffers: Sequence[np.ndarray]) -> Handle:
        api, addresses = self._api, [ctypes.c_void_p(buffer.ctypes.data) for buffer in buffers]
        if len(buffers) == 1:
            return api.create("memory", "memory_create", md, api.engine, *addresses, needs=buffers)
        table = len(buffers), (ctypes.c_void_p * len(buffers))(*addresses)
        return api.create("memory", "memory_create_v2", md, api.engine, *table, needs=buffers)

    def _own_memory(self, md: MemoryDesc, buffers: Sequence[np.ndarray]) -> Handle:
        return self._memory(layouts.to_library(self._api, md), buffers)

    def _staged(self, own: Handle, md: MemoryDesc, chosen: Any, is_output: bool) -> Handle:
        api = self._api
        stated = layouts.to_library(api, md)
        if api.function("memory_desc_equal")(stated, chosen):
            return own
        staged = self._memory(chosen, [aligned_bytes(layouts.size_of(api, chosen))])
        self.before.append(self._reorder(stated, own, chosen, staged))
        if is_output:
            self.after.append(self._reorder(chosen, staged, stated, own))
        return staged

    def _reorder(self, src_md: Any, src: Handle, dst_md: Any, dst: Handle) -> Callable[[], None]:
        pd = primitives.reorder_desc(self._api, src_md, dst_md)
        memories = {MACROS["ARG_SRC_0"]: src, MACROS["ARG_DST_0"]: dst}
        return self._execution(self._api.create("primitive", "primitive_create", pd), memories)

    def _execution(self, primitive: Handle, memories: Mapping[int, Handle]) -> Callable[[], None]:
        table = (_ExecArg * len(memories))(*(_ExecArg(n, m.pointer) for n, m in memories.items()))
        self._in_use.append(memories)
        stream = self._api.stream
        return self._waited_for("primitive_execute", primitive, stream, len(table), table)

    def _waited_for(self, name: str, *arguments: Any) -> Callable[[], None]:
        api = self._api
        # Plain pointers spare ctypes a look-up in each call, which is timed.
        start = functools.partial(
            api.function(name), *(getattr(a, "pointer", a) for a in arguments)
        )
        wait = functools.partial(api.function("stream_wait"), api.stream.pointer)
        self._in_use.append(arguments)

        def execute() -> None:
            if status := start() or wait():
                api.check(name, status)

        return execute


def _dropout_values(descriptor: Descriptor) -> dict[str, Tensor]:
    """oneDNN takes as arguments what primlab keeps in the attribute."""
    if not (dropout := descriptor.attributes.dropout):
        return {}
    values = {
        "dropout.probability": Memory.from_numpy(np.float32(dropout.p)),
        "dropout.seed": Memory.from_numpy(np.uint32(dropout.seed).view(np.int32)),
    }
    return {name: (memory.md, [memory.buffer]) for name, memory in values.items()}
