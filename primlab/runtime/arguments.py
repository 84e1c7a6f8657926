"""What the user passes: read as arrays or memories, and checked by name."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from primlab.engines.cuda.foreign import DeviceArray, is_device_array
from primlab.errors import InvalidArguments, about, quoted, unknown
from primlab.memory import foreign, sparse
from primlab.memory.arrays import real_array
from primlab.memory.buffer import Memory
from primlab.memory.dims import Dims, format_dims
from primlab.ops.descriptor import Descriptor


def as_operand(value: object) -> Any:
    if is_device_array(value):
        return DeviceArray(value)
    return value if isinstance(value, Memory) or sparse.is_scipy(value) else real_array(value)


def given_arguments(inputs: Mapping[str, Any] | None, out: Any) -> tuple[dict[str, Any], Any]:
    """The inputs and the output as memories, arrays or sparse matrices."""
    if not isinstance(inputs, Mapping | None):
        raise InvalidArguments(f'inputs map names to arrays, as in {{"src": x}}: {quoted(inputs)}')
    given = {}
    for name, value in (inputs or {}).items():
        with about(str(name)):
            given[name] = as_operand(value)
    with about("out"):
        if foreign.is_tensor(out):
            foreign.require_writable(out)
        if foreign.is_tensor(out) or is_device_array(out):
            out = as_operand(out)
    if not isinstance(out, Memory | np.ndarray | None):
        raise InvalidArguments(
            f"out is a Memory or an array of NumPy, torch or CuPy, not {quoted(out)}"
        )
    return given, out


def inputs_of(descriptor: Descriptor) -> list[str]:
    """The arguments that a primitive reads."""
    read = (argument for argument in descriptor.args.values() if argument.is_input)
    return [own.name for own in read if not (own.is_output and descriptor.inplace)]


def missing_inputs(descriptor: Descriptor, known: Collection[str]) -> list[str]:
    return [name for name in inputs_of(descriptor) if name not in {*known, "rounding.seed"}]


def require_inputs(descriptor: Descriptor, known: Collection[str], otherwise: str = "") -> None:
    if missing := missing_inputs(descriptor, known):
        listed = (f"{name} ({format_dims(descriptor.args[name].md.dims)})" for name in missing)
        example = ", ".join(f'"{name}": ...' for name in missing)
        raise InvalidArguments(
            f"{' and '.join(listed)} {'are' if missing[1:] else 'is'} missing: "
            f"add {example} to inputs{otherwise}"
        )


def check_names(descriptor: Descriptor, given: Collection[str]) -> None:
    names = [*descriptor.args, *["scratchpad"] * (descriptor.attributes.scratchpad == "user")]
    for name in given:
        if name not in names:
            raise unknown(f"input of this {descriptor.kind}", name, names)
    if descriptor.inplace and (result := descriptor.output.name) in given:
        raise InvalidArguments(f"in place, {result} is {descriptor.overwritten}: pass only that")


def shape_of_argument(value: Any) -> Dims:
    has_shape = isinstance(value, DeviceArray) or not isinstance(value, Memory)
    return tuple(value.shape) if has_shape else value.md.dims
