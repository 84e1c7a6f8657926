"""A checked memory for every argument: the user's bytes where they fit, and else a copy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from primlab.engines.cuda.foreign import DeviceArray
from primlab.engines.cuda.memory import DeviceMemory
from primlab.engines.plan import Plan
from primlab.errors import InvalidArguments, about, quoted
from primlab.memory import sparse
from primlab.memory.arrays import check_shape, lies_as
from primlab.memory.buffer import Memory, coordinates_of
from primlab.memory.desc import MemoryDesc, at_origin
from primlab.memory.dims import Dims, format_dims, windows
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument
from primlab.runtime import on_card, seeded
from primlab.runtime.aliasing import check_outputs, is_same, overlap
from primlab.runtime.arguments import check_names, missing_inputs, require_inputs
from primlab.runtime.engines import home_of
from primlab.runtime.room import require_room


def bind_memories(
    plan: Plan,
    given: Mapping[str, Any],
    out: Any,
    common_values: Mapping[str, float],
    seeds: bool = True,
) -> dict[str, Memory]:
    """A memory for each argument of the plan. Only with `seeds` may an input be left out.

    Nothing is written until all of them are checked.
    """
    descriptor, result = plan.descriptor, plan.descriptor.output.name
    check_names(descriptor, given)
    target = _target(descriptor.output, out)
    lent = {**given, result: target} if target else given
    for name, value in lent.items():
        if isinstance(value, DeviceMemory) and not home_of(plan).is_gpu:
            raise InvalidArguments(
                f'{name} is on the GPU: use engine="{value.engine}", or first copy it to the host '
                "with .cpu() (torch), .get() (CuPy) or .to_numpy() (Memory)"
            )
    require_room(plan, lent)
    for written in lent.get(result), given.get(descriptor.overwritten or ""):
        if isinstance(written, Memory):
            written.stop_borrowing()

    memories: dict[str, Memory] = {}
    known = set(descriptor.args) if seeds else {*lent, *common_values}
    refused = {*missing_inputs(descriptor, known)} - {result, descriptor.overwritten}
    for name, argument in descriptor.args.items():
        if name in refused:  # below, after any fault in what is given
            continue
        value = given.get(name, common_values.get(name))
        with about(name):
            if name == result and (target or descriptor.inplace):
                memories[name] = target or memories[str(descriptor.overwritten)]
            elif name == result or (name == descriptor.overwritten and not target):
                memories[name] = _writable(plan, argument, value, argument.is_input)
            else:
                memories[name] = _memory(plan, argument, value, target)
    if plan.scratch_bytes:
        memories["scratchpad"] = _scratchpad(plan, given.get("scratchpad"))
    check_outputs(descriptor, memories)
    require_inputs(descriptor, known, ", or pass seeded=True for made-up data")
    if out is not None and result in given:
        with about(result):
            _copy(descriptor.output, given[result], memories[result])
    return memories


def _target(dst: Argument, out: Any) -> Memory | None:
    """The user's own buffer for dst, if there is one."""
    with about("out"):
        if isinstance(out, DeviceArray):
            if out.md == dst.md and out.is_writable:
                return out.viewed(dst.md)
            raise InvalidArguments(
                f"dst is {dst.md!r}: pass a writable array of that type, shape and strides"
                + f", not {out.md!r}" * out.is_writable
            )
        if not isinstance(out, np.ndarray):
            return None if out is None else _as_it_is(dst, out)
        if out.size and not lies_as(out, dst.md):
            raise InvalidArguments(
                f"the array is {format_dims(out.shape)} {out.dtype} with the byte strides "
                f"{out.strides}, but dst is {dst.md!r}: pass one that lies so"
            )
        return Memory.from_numpy(out, dst.md)


def _writable(plan: Plan, argument: Argument, value: Any, is_read: bool) -> Memory:
    """A memory that the primitive overwrites. An array is copied, so the caller's is unchanged."""
    if isinstance(value, DeviceArray):
        return _converted(value, home_of(plan).new_memory(argument.md))
    if isinstance(value, Memory):
        return _as_it_is(argument, value)
    if value is None and not is_read:
        return home_of(plan).new_memory(argument.md)
    memory = Memory(argument.md)
    if value is None:
        seeded.fill(memory, argument.name, argument.domain)
    else:
        memory.fill(value)
    return home_of(plan).resident(memory)


def _converted(array: Memory, target: Memory) -> Memory:
    check_shape(array.md.dims, target.md)
    return on_card.convert(array, target)


def _copy(argument: Argument, value: Any, target: Memory) -> None:
    if not isinstance(value, Memory):
        target.fill(value)
        return
    source = value if isinstance(value, DeviceArray) else _as_it_is(argument, value)
    check_shape(source.md.dims, target.md)
    if overlap(target, source):
        if not is_same(target, source):
            target.fill(source.to_numpy())
    elif isinstance(source, DeviceMemory) or isinstance(target, DeviceMemory):
        on_card.convert(source, target)
    else:
        for window in windows(source.md.dims):
            target.write(window, source.read(window))


def _memory(plan: Plan, argument: Argument, value: Any, target: Memory | None) -> Memory:
    md = argument.md
    if isinstance(value, Memory) and not isinstance(value, DeviceArray):
        return _as_it_is(argument, value)
    if value is None:
        if md.encoding:
            return seeded.sparse(md, argument.name)
        return _writable(plan, argument, None, is_read=not argument.is_output)
    if argument.is_output:
        raise InvalidArguments("it is an output: pass a Memory for it, or nothing")
    if argument.name == "rounding.seed":
        value = _seed(value)
    if argument.domain == "condition":
        value = as_condition(value, md.dtype)
    if isinstance(value, DeviceArray):
        return _shared_or_converted(argument, value)
    if not sparse.is_scipy(value):
        value = np.reshape(value, _shape_for(argument, np.shape(value)))
    memory = Memory.from_numpy(value, md)
    if not md.encoding and lies_as(value, md):
        memory = memory.borrowed()
    return memory if target and overlap(target, memory) else home_of(plan).resident(memory)


def as_condition(value: Any, dtype: DataType) -> Any:
    """Any number but zero is true, so bytes are read as they are. Converting would lose 0.2."""
    if isinstance(value, DeviceArray):
        if value.md.dtype in ("s8", "u8"):
            return value.with_strides(value.md.dims, value.md.strides, dtype)
        return value if value.md.dtype.is_integer else value.to_numpy() != 0
    if sparse.is_scipy(value):
        return value
    return value.view(dtype.numpy) if value.dtype in (bool, np.int8, np.uint8) else value != 0


def _seed(value: Any) -> Any:
    """Its 32 bits as an s32. Converting would saturate, and give all large seeds one stream."""
    if isinstance(value, DeviceArray) and value.md.dtype == "s32":
        return value
    numbers = np.ravel(value).astype(np.float64)
    if not (numbers.size == 1 and numbers[0].is_integer() and -(2**31) <= numbers[0] < 2**32):
        raise InvalidArguments(f"a seed is one 32-bit integer, not {quoted(numbers.tolist())}")
    return np.uint32(int(numbers[0]) % 2**32).view(np.int32)


def _shared_or_converted(argument: Argument, array: DeviceArray) -> Memory:
    md = argument.md
    dims = _shape_for(argument, array.shape) or (1,)
    if _without_ones(dims) != _without_ones(array.md.dims):  # a flat one
        dense = _in_layout(array, MemoryDesc(array.md.dims, md.dtype))
        memory = dense.viewed(MemoryDesc(dims, md.dtype))
    else:
        memory = array.with_unit_dims(dims)
    memory = _in_layout(memory, md)
    return memory.borrowed() if memory.address == array.address else memory


def _in_layout(array: Memory, md: MemoryDesc) -> Memory:
    return array.viewed(md) if array.md == md else _converted(array, DeviceMemory(md))


def _shape_for(argument: Argument, shape: Dims) -> Dims:
    """The dims of an argument, if an array of this shape can be read as it in only one way.

    A source, dst or a gradient of theirs has its exact shape. Any other may also drop its leading
    ones, as in NumPy, or all of its ones, or be flat. A scale or zero point may have just the dims
    of its mask.
    """
    if argument.name.removeprefix("diff_").startswith(("src", "wei", "dst", "query", "key", "val")):
        return shape
    dims, count = argument.md.dims, argument.md.count
    squeezed = _without_ones(dims)
    is_aligned = (1,) * (len(dims) - len(shape)) + shape == (1,) * (len(shape) - len(dims)) + dims
    masked = tuple(size for d, size in enumerate(dims) if argument.mask >> d & 1)
    if is_aligned or shape in (squeezed, (count,), masked or dims):
        return dims
    forms = dict.fromkeys(map(str, (dims, squeezed, (count,))))
    raise InvalidArguments(
        f"the array is {format_dims(shape) or 'a scalar'}, but the tensor is {format_dims(dims)} "
        f"and takes {count} values: pass the shape {' or '.join(forms)}"
    )


def _without_ones(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)


def _as_it_is(argument: Argument, memory: Memory) -> Memory:
    want, got = argument.md, memory.md
    if argument.is_quantization and got != want and got == MemoryDesc(got.dims, want.dtype):
        _shape_for(argument, got.dims)
        return memory.viewed(want)
    is_same_tensor = (got.dims, got.dtype) == (want.dims, want.dtype)
    if want.encoding and is_same_tensor and got.encoding == want.encoding:
        coordinates_of(memory)  # refuses indices that lead outside the tensor
        return memory
    if got.format_kind == "blocked" and got.offset0 and got.offset0 * got.dtype.bits % 8 == 0:
        memory = memory.viewed(at_origin(got), got.dtype.bytes_for(got.offset0))
    if memory.md != want:
        raise InvalidArguments(
            f"a Memory is used as it is, but this one is {got!r} and the primitive takes "
            f"{want!r}: reorder it, or pass its .to_numpy()"
        )
    return memory


def _scratchpad(plan: Plan, value: Any) -> Memory:
    md = MemoryDesc((plan.scratch_bytes,), "u8")
    if value is not None:
        with about("scratchpad"):
            lent = value.viewed(md) if isinstance(value, Memory) else Memory(md, value)
        if lent.engine == plan.memory_engine:  # a GPU has no use for scratch on the host
            return lent
    return home_of(plan).new_memory(md)
