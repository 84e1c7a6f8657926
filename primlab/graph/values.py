"""Between the arrays that users hold and the tensors of a graph."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from primlab.errors import InvalidArguments, quoted, unknown
from primlab.graph.parts import BOOLEAN, Op, Tensor, format_shape
from primlab.memory.arrays import lies_as, real_array
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import whole
from primlab.runtime import seeded


class InputHints(NamedTuple):
    """What some made-up inputs must hold, by name."""

    positive: set[str]  # variances, and the scales of scores
    numbers: dict[str, float]  # what hides a score, and the lengths of a causal mask


def by_name(
    given: Mapping[Any, Any] | None, tensors: Sequence[Tensor], what: str
) -> dict[str, Any]:
    """A key is a tensor, its name or its id."""
    if not isinstance(given, Mapping | None):
        raise InvalidArguments(f'{what}s map names to arrays, as in {{"x": x}}: {quoted(given)}')
    names = {tensor.id: tensor.name for tensor in tensors}
    known, found = set(names.values()), {}
    for key, value in (given or {}).items():
        name = names.get(int(key)) if isinstance(key, Integral) else getattr(key, "name", key)
        if name not in known:
            raise unknown(what, name or key, names.values())
        found[name] = value
    return found


def require_all(
    given: Collection[str], inputs: Sequence[Tensor], ops: Iterable[Op], outputs: Iterable[Tensor]
) -> None:
    """Whoever gives some inputs and not others has most likely forgotten those."""
    wanted = {t.name for t in (*outputs, *(t for op in ops for t in op.inputs))}.difference(given)
    missing = [t.name for t in inputs if t.name in wanted and t.value is None]
    if given and missing:
        listed = ", ".join(missing[:8]) + ", ..." * (len(missing) > 8)
        raise InvalidArguments(
            f"the inputs lack {listed}: give every one, or pass seeded=True for made-up data"
        )


def check_shape(tensor: Tensor, shape: tuple[int, ...]) -> None:
    is_one_number = tensor.md.count == 1 and shape in ((), (1,))
    if shape != tensor.shape and not is_one_number:
        raise InvalidArguments(
            f"the array is {format_shape(shape)}, but the tensor is {format_shape(tensor.shape)}"
        )


def stored_values(tensor: Tensor, value: Any) -> np.ndarray:
    """An array in the dims of the tensor's memory."""
    array = real_array(value)
    check_shape(tensor, array.shape)
    if tensor.dtype == BOOLEAN:
        array = array.astype(bool, copy=False).view(np.int8)
    return array if array.shape == tensor.md.dims else array.reshape(tensor.md.dims)


def memory_of(tensor: Tensor, value: Any, md: MemoryDesc) -> Memory:
    """An array that already lies as `md` says is shared, and never written."""
    array = stored_values(tensor, value)
    if md.dtype.is_integer and not md.dtype.holds(array):
        raise InvalidArguments(
            f"it is {md.dtype}, which does not hold these values: round and clip them, or give "
            "the input a wider type"
        )
    memory = Memory.from_numpy(array, md)
    return memory.borrowed() if lies_as(array, md) else memory


def default_memory(tensor: Tensor, md: MemoryDesc, hints: InputHints) -> Memory:
    """For an input that is not given: the value that the graph holds, or else seeded data."""
    if tensor.value is not None:
        return memory_of(tensor, tensor.value, md)
    memory = Memory(md)
    if tensor.name in hints.numbers:
        memory.fill(np.full(md.dims, hints.numbers[tensor.name]))
        return memory
    is_positive = tensor.name in hints.positive
    seeded.fill(memory, f"graph {tensor.name}", "positive" if is_positive else "any")
    if tensor.dtype == BOOLEAN:
        memory.fill(memory.to_numpy() > 0)
    return memory


def number_in(memory: Memory) -> float:
    """The value of a tensor that has one element."""
    return float(memory.read(whole(memory.md.dims)).item())


def logical(tensor: Tensor, memory: Memory) -> np.ndarray:
    array = memory.to_numpy().reshape(tensor.shape)
    return array.view(bool) if tensor.dtype == BOOLEAN else array
