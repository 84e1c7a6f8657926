"""Calling an array function again, with no planning.

A first call leaves a trace: the copies into its kernel's buffers, the kernel, the copies of its
result, and the checks of the values that decided any of that. A replay takes the same steps at the
addresses of a later call. It holds none of the caller's arrays, and no buffer that grows with them.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primlab import host
from primlab.engines.cuda.foreign import DeviceArray
from primlab.engines.cuda.memory import DeviceMemory, library_among
from primlab.engines.plan import MovableLaunch
from primlab.errors import Unimplemented, allocating
from primlab.memory import foreign
from primlab.memory.buffer import Memory
from primlab.memory.libraries import Allocated
from primlab.ops.arguments import Argument
from primlab.runtime import binding, verbose
from primlab.runtime.arguments import inputs_of
from primlab.runtime.arrays import steps
from primlab.runtime.arrays.signature import signature
from primlab.runtime.arrays.steps import Check, Copy, Step, Tensor, address_of
from primlab.runtime.cache import primitive_cache
from primlab.runtime.primitive import Job


class Trace(NamedTuple):
    """What a call did."""

    result: Any  # None if it went to `out`
    job: Job
    arguments: Mapping[str, Any]  # as they went into binding, with `out` if the kernel wrote that
    after: list[Step]  # what followed the kernel
    range_check: Callable[[set[str]], Check] | None = None  # for the arguments that will change
    copied_out: Tensor | None = None
    is_int64: bool = False  # the result is f64, and stands for that


def replayed(function: Callable[..., Trace]) -> Callable[..., Any]:
    """Give the value of a function, which only runs if no earlier call can be replayed."""

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        facts, addresses = signature(arguments, options)
        settings = os.environ.get("PRIMLAB_VERBOSE"), os.environ.get("PRIMLAB_ISA")
        key = function, facts, settings, host.default_threads(), host.max_threads()
        try:
            found = primitive_cache._replay(key, addresses)
        except MemoryError:
            with allocating():
                raise
        if not found:
            with allocating():
                trace = function(*arguments, **options)
                found = [_finished(trace.result, trace.is_int64)]
            if facts and verbose.is_silent():
                with contextlib.suppress(Unimplemented):
                    primitive_cache._remember(key, trace.job.pd._plan, Replay(trace, addresses))
        if (out := options.get("out")) is None:
            return found[0]
        foreign.note_written(out)
        return out

    return call


class Replay:
    """Each buffer has a slot in a list of addresses: the caller's arrays, and then its own.

    Making one raises `Unimplemented` if the trace does not explain all that the call did.
    """

    def __init__(self, trace: Trace, addresses: list[int]) -> None:
        plan, memories = trace.job.pd._plan, trace.job.memories
        descriptor = trace.job.descriptor
        if not all(argument.md.count for argument in descriptor.args.values()):
            raise Unimplemented("a tensor is empty")
        if descriptor is not plan.descriptor or len(descriptor.outputs) > 1:
            raise Unimplemented("the dims were given at execution, or there are other outputs")
        given = {name: x for name, x in trace.arguments.items() if address_of(x) in addresses}
        used = [
            at for at in map(address_of, (*given.values(), trace.copied_out)) if at in addresses
        ]
        if sorted(used) != sorted(addresses) or given.keys() - descriptor.args.keys():
            raise Unimplemented("an array was read or copied on the way")

        self._slots, self._callers = list(addresses), len(addresses)
        self._allocators: list[Callable[[], Allocated]] = []
        self._steps: list[Callable[[list[int]], object]] = []  # each gives whether to give up
        self._bytes = 0  # that a call allocates on the host
        self._is_int64, self._is_written = trace.is_int64, False
        self._library = library_among(given.values())  # whose pool is used on the card
        self._allocate(trace, given)

        dst = memories["dst"]
        if self._slot(dst) < self._callers:
            self._keep_apart(dst, [x for x in memories.values() if self._slot(x) < self._callers])
        if trace.range_check:
            self._check(trace.range_check({*given}))
        for name, value in given.items():
            if memories[name].address != address_of(value):
                self._copy(_binding_copy(descriptor.args[name], value, memories[name]))
        self._launch(plan.movable(memories), [*memories.values()], dst)
        for step in trace.after:
            self._copy(step) if isinstance(step, Copy) else self._check(step)

    def __call__(self, addresses: list[int]) -> list[Any]:
        """A list of the value. It is empty if a check fails, and then nothing was changed."""
        host.require_memory(self._bytes, "this call")
        owners, slots = [], addresses.copy()
        for allocator in self._allocators:
            owner, address = allocator()
            owners.append(owner)
            slots.append(address)
        for step in self._steps:
            if step(slots):
                return []
        return [None if self._result is None else _finished(owners[self._result], self._is_int64)]

    def _slot(self, tensor: Any) -> int:
        if (address := address_of(tensor)) not in self._slots:
            raise Unimplemented("the trace does not tell how it was made")
        return self._slots.index(address)

    def _allocate(self, trace: Trace, given: Mapping[str, Any]) -> None:
        memories = trace.job.memories
        read = (name for name in inputs_of(trace.job.descriptor) if name not in given)
        constants = {memories[name].address for name in read}  # numbers, and short lists
        if memories["dst"].address in constants:
            raise Unimplemented("a constant is overwritten")
        copies = (step.target for step in trace.after if isinstance(step, Copy))
        for tensor in *memories.values(), *copies:
            if (address := address_of(tensor)) is None or address in self._slots:
                continue
            if address in constants:
                allocator = steps.constant_allocator(tensor, address)
            elif address == address_of(trace.result):
                allocator = steps.result_allocator(trace.result, tensor)
            else:
                allocator = steps.temporary_allocator(tensor, self._library)
            self._slots.append(address)
            self._allocators.append(allocator)
            self._bytes += steps.size_of(tensor) * (not isinstance(tensor, DeviceMemory))
        self._result = None if trace.result is None else self._slot(trace.result) - self._callers
        if self._result is not None and self._result < 0:
            raise Unimplemented("the result is a view of an argument")

    def _keep_apart(self, dst: Memory, others: Sequence[Memory]) -> None:
        """The signature tells which arrays start at one address, but not which overlap."""
        own, size = self._slot(dst), dst.md.reach
        reaches = {(self._slot(x), x.md.reach) for x in others if self._slot(x) != own}

        def overlaps(slots: list[int]) -> bool:
            return any(-reach < slots[slot] - slots[own] < size for slot, reach in reaches)

        self._steps.append(overlaps)

    def _launch(self, launch: MovableLaunch, tensors: Sequence[Tensor], written: Tensor) -> None:
        own = [*map(self._slot, tensors)]
        self._steps.append(lambda slots: launch([slots[slot] for slot in own]))
        self._is_written |= self._slot(written) < self._callers

    def _copy(self, copy: Copy) -> None:
        if self._library and isinstance(copy.target, DeviceMemory) and not copy.target.stream:
            target = copy.target.viewed(copy.target.md)
            target.stream = self._library.stream  # a pool's bytes may still be in use there
            copy = copy._replace(target=target)
        self._launch(steps.copier(copy), (copy.source, copy.target), copy.target)

    def _check(self, check: Check) -> None:
        if not check.tensors:
            return
        if self._is_written:
            raise Unimplemented("it would be too late to give up")
        keys = [(self._slot(tensor), steps.layout_of(tensor)) for tensor in check.tensors]
        readers = dict(zip(keys, map(steps.extremes_reader, check.tensors), strict=True))
        places = [*map([*readers].index, keys)]  # an array that is passed twice is read once
        reads, allows = [(slot, read) for (slot, _), read in readers.items()], check.allows

        def fails(slots: list[int]) -> bool:
            found = [read(slots[slot]) for slot, read in reads]
            return not allows(*[found[place] for place in places])

        self._steps.append(fails)


def _finished(result: Any, is_int64: bool) -> Any:
    if is_int64:
        result = result.long() if foreign.is_tensor(result) else result.astype(np.int64)
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


def _binding_copy(argument: Argument, value: Any, memory: Memory) -> Copy:
    """How binding made a memory of an array that it could not share."""
    dtype, is_on_card = memory.md.dtype, isinstance(value, DeviceArray)
    if not (is_on_card or isinstance(value, np.ndarray)):
        raise Unimplemented("a Memory was viewed from its offset on")
    if argument.domain == "condition":
        if is_on_card and value.md.dtype.is_integer:
            return Copy(binding.as_condition(value, dtype), memory)
        return Copy(value, memory, lambda values: values != 0)
    if dtype.is_integer and not (is_on_card or steps.is_safe_cast(value.dtype, dtype.numpy)):
        raise Unimplemented("its values were checked")
    return Copy(value, memory)
