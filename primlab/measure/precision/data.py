"""A problem's inputs as real numbers, and its exact result on them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from primlab import host
from primlab.attributes.post_ops import BinaryOp, SumOp
from primlab.cancel import checkpoint
from primlab.engines.cpu.ref import ReferencePlan
from primlab.errors import InvalidArguments, Unimplemented
from primlab.measure.buffers import checked_inputs
from primlab.memory.dims import format_dims, slices_of, whole, windows
from primlab.memory.dtypes import DataType
from primlab.memory.foreign import is_tensor
from primlab.ops.arguments import Argument
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.ops.reference import Reader, evaluate
from primlab.ops.slots import stated, stating
from primlab.runtime.arguments import inputs_of, require_inputs
from primlab.runtime.binding import bind_memories
from primlab.runtime.seeded import generator

Values = dict[str, np.ndarray]  # in logical order, by argument
_COPIES = 10  # in f64: the values, each type's inputs, and what quantizing takes
_GAIN_SPREAD = 0.3  # of the logarithm of a made-up channel's size


def is_layer(descriptor: Descriptor) -> bool:
    """Whether it multiplies activations by weights, in the forward direction."""
    return descriptor.is_contraction and not descriptor.is_backward


def in_type(problem: Problem, dtype: str) -> Problem:
    """With its data in one float type, strict arithmetic, and side inputs in at least f32."""
    wide, args = DataType.f64 if dtype == "f64" else DataType.f32, problem.describe().args
    names = (n for n in stated(problem, "type") if n not in args or args[n].domain != "condition")
    options = stating(problem, "type", dict.fromkeys(names, dtype))
    for key in problem.options().keys() & {"mdt", "ss_dt"}:
        options |= {} if getattr(problem, key).is_integer else {key: wide}
    chain = [replace(op, dtype=wide) if isinstance(op, BinaryOp) else op for op in problem.post_ops]
    chain = [replace(op, dtype=None) if isinstance(op, SumOp) else op for op in chain]
    modes = {"fpmath": "strict", "acc_mode": "strict", "rounding_mode": ""}
    return problem.replace(**options, **modes, post_ops=tuple(chain))


def real_form(problem: Problem, inputs: Mapping[str, Any] | None) -> tuple[Problem, Values]:
    """The problem in f64, and its inputs. Those of a quantized layer are dequantized."""
    descriptor = problem.describe()
    _require_measurable(descriptor)
    count = sum(argument.md.count for argument in descriptor.args.values())
    host.require_memory(8 * _COPIES * count, "trying it in each type")
    stored = in_type(problem, "f64")
    real = stored.replace(scales="", zero_points="") if is_layer(descriptor) else stored
    if inputs is None:
        stored, inputs = real, _made_up(real)
    elif isinstance(inputs, Mapping):  # a tensor may be on any device
        inputs = {n: v.cpu() if is_tensor(v) and not v.is_meta else v for n, v in inputs.items()}
    read, values = _reader(stored, inputs), {}
    for name in inputs_of(real.describe()):
        is_factor = is_layer(descriptor) and name in ("src", "wei")
        with np.errstate(invalid="ignore"):
            values[name] = (
                read.dequantized(name, whole(descriptor.args[name].md.dims))
                if is_factor
                else read.memories[name].to_numpy().astype(np.float64)
            )
        _require_numbers(name, values[name], may_be_infinite=not is_factor)
    return real, values


def _require_measurable(descriptor: Descriptor) -> None:
    if descriptor.kind == "zero_pad":
        raise InvalidArguments("zero padding rounds nothing, so it has no error in any type")
    for name, md in ((own.name, own.md) for own in descriptor.tensors):
        if md.encoding:
            raise Unimplemented(f"types are compared on dense tensors, but {name} is sparse")
        if not md.count:
            raise InvalidArguments(
                f"{name} is {format_dims(md.dims)} and so empty: there is no error to measure"
            )


def _require_numbers(name: str, values: np.ndarray, may_be_infinite: bool) -> None:
    """A mask may hold -inf, but no scale can be calibrated on it."""
    is_bad = ~(np.abs(values) <= DataType.f32.highest) & ~(np.isinf(values) & may_be_infinite)
    if is_bad.any():
        at = np.unravel_index(is_bad.argmax(), values.shape)
        raise InvalidArguments(
            f"{name}{[*map(int, at)]} is {values[at]} ({is_bad.sum():,} such in all), but errors "
            "are measured on numbers that f32 holds: mend the data, as with np.nan_to_num"
        )


def _reader(problem: Problem, inputs: Mapping[str, Any]) -> Reader:
    plan, given = ReferencePlan(problem.describe(), 1), checked_inputs(problem, inputs)
    require_inputs(plan.descriptor, {*given, *(common := problem._common_values())})
    return Reader(plan.descriptor, bind_memories(plan, given, None, common))


def exact_result(real: Problem, values: Values) -> np.ndarray:
    read = _reader(real, values)
    name, dims = read.descriptor.output.name, read.descriptor.output.md.dims
    result = np.empty(dims)
    for window in windows(dims, read.descriptor.window_shape(name)):
        checkpoint()
        result[slices_of(window)] = evaluate(read, name, window)
    finite = result[np.isfinite(result)]
    if not finite.size or np.abs(finite).max() > DataType.f32.highest:
        fault = "f32 overflows" if finite.size else "f64 gives no finite value"
        raise InvalidArguments(f"on these inputs even {fault} in {name}: no type is affordable")
    return result


def _made_up(problem: Problem) -> Values:
    descriptor = problem.describe()
    names = (name for name in inputs_of(descriptor) if name not in problem._common_values())
    return {name: _drawn(descriptor.args[name], descriptor) for name in names}


def _drawn(argument: Argument, descriptor: Descriptor) -> np.ndarray:
    """Bell-shaped. A layer's channels differ in size, and its weights keep dst near src's size."""
    name, dims = argument.name, argument.md.dims
    random = generator(name)
    if argument.domain == "condition" or name.startswith("zero_points."):
        return random.random(dims) < 0.9
    if argument.domain != "any" or name.startswith("scales."):
        return random.uniform(0.9, 1.1, dims)
    values = random.standard_normal(dims, np.float32)
    if is_layer(descriptor) and name in ("src", "wei"):
        first = 1 if name == "src" else len(dims) - descriptor.tensors[0].md.ndims
        channels = len(dims) - 1 if descriptor.kind == "matmul" else first
        shape = [size if d == channels else 1 for d, size in enumerate(dims)]
        values *= random.lognormal(0, _GAIN_SPREAD, shape)
        values /= math.sqrt(descriptor.index_map.depth) if name == "wei" else 1
    return values
