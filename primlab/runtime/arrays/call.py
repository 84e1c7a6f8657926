"""One call of an array function: from its arrays to a problem, and from dst to its result.

A function only says which of its arguments are which tensors, and how they lie. The types of all
tensors, the attributes' operands, the engine, `out` and the kind of the result are settled here.
"""

import contextlib
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from primlab.engines.cuda.foreign import DeviceArray
from primlab.engines.cuda.memory import DeviceMemory
from primlab.errors import InvalidArguments, Unimplemented
from primlab.memory import foreign, sparse
from primlab.memory.arrays import own_layout
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.memory.libraries import library_of
from primlab.ops import Problem, slots
from primlab.ops.descriptor import Descriptor
from primlab.runtime import results
from primlab.runtime.arguments import (
    as_operand,
    check_names,
    given_arguments,
    require_inputs,
    shape_of_argument,
)
from primlab.runtime.arrays.delivery import deliver, narrowed
from primlab.runtime.arrays.operands import (
    at_one_rank,
    check_whole,
    checked_operand,
    converted,
    reshaped,
    retyped,
    viewed,
    without_bool,
)
from primlab.runtime.arrays.options import post_ops_of
from primlab.runtime.arrays.promotion import (
    Promotion,
    common_type,
    holds_integers,
    promote,
    range_check,
    scalar_type,
    type_of,
)
from primlab.runtime.arrays.replay import Trace
from primlab.runtime.arrays.steps import Copy, Step, address_of
from primlab.runtime.dispatch import create
from primlab.runtime.engines import CPU, CUDA, engine_named
from primlab.runtime.primitive import Job, Primitive
from primlab.runtime.primitive_desc import PrimitiveDesc

f32, f64 = DataType.f32, DataType.f64
Shapes = Sequence[str | Dims]


class ArrayCall:
    """`sources` set the type of the result. `others`, such as a bias, may be `None`.

    All but the `unaligned` are brought to one rank with leading ones, as in NumPy.
    """

    def __init__(
        self,
        kind: type[Problem],
        options: Mapping[str, Any],
        sources: Mapping[str, Any],
        unaligned: Collection[str] = (),
        **others: Any,
    ) -> None:
        self._kind, self._options = kind, dict(options)
        inputs, self._out = self._options.pop("inputs", None), self._options.pop("out", None)
        self._inputs, self._target = given_arguments(inputs, self._out)
        passed = {**sources, **{name: value for name, value in others.items() if value is not None}}
        if twice := passed.keys() & self._inputs.keys():
            raise InvalidArguments(f"{min(twice)} is an argument already: drop it from inputs")
        raw = {**passed, **(inputs or {}), "out": self._out}
        foreign.require_one_device(raw)
        self._as_array = results.wrapper_for(raw.values())
        self._inputs = {name: without_bool(value) for name, value in self._inputs.items()}
        self.operands = {name: checked_operand(name, value) for name, value in passed.items()}
        self.ranks = {name: len(shape_of_argument(x)) for name, x in self.operands.items()}

        numbers = {name: value for name, value in passed.items() if type(value) in (int, float)}
        self._numbers = numbers if sources.keys() - numbers else {}
        self._source_names = tuple(sources)
        self._sources = [self.operands[name] for name in sources if name not in self._numbers]
        for name, number in self._numbers.items():
            dtype = scalar_type(number, self._sources)
            if dtype is not f64:
                self.operands[name] = dtype.convert(np.array([number], np.float64))
            if name in sources and type(number) is float and holds_integers(self._sources[0]):
                self._sources.append(self.operands[name])  # a float makes integers floats
        self.operands |= at_one_rank({n: x for n, x in self.operands.items() if n not in unaligned})
        is_0d = any(map(library_of, passed.values())) and not any(self.ranks.values())
        self._shape: Dims | None = () if is_0d else None
        self.common_type = common_type(self._sources)

    def md(self, name: str) -> MemoryDesc:
        """An operand's dims, type and layout."""
        value = self.operands[name]
        if isinstance(value, Memory):
            return value.md
        if not sparse.is_scipy(value):
            return own_layout(value)
        encoding = "csr" if value.format == "csr" and value.ndim == 2 else "coo"
        nnz = min(value.nnz, math.prod(value.shape))  # entries may repeat
        return MemoryDesc(value.shape, type_of(value), encoding=encoding, nnz=nnz)

    def reshape(self, name: str, dims: Dims, dtype: DataType) -> None:
        """Give an operand other dims. It is copied only if its layout or its type demands it."""
        value = self.operands[name]
        if isinstance(value, np.ndarray):
            self.operands[name] = value.reshape(dims)
        elif isinstance(value, Memory) and (value.md.dims, value.md.dtype) != (dims, dtype):
            self.operands[name] = reshaped(value, dims, dtype)

    def transpose(self, name: str) -> None:
        """Swap an operand's last two dims, without a copy."""
        value, rank = self.operands[name], self.md(name).ndims
        if isinstance(value, Memory):
            swapped = value.md.permute_axes((*range(rank - 2), rank - 1, rank - 2))
            self.operands[name] = viewed(value, swapped)
        elif isinstance(value, np.ndarray):
            self.operands[name] = value.swapaxes(-1, -2)

    def expand(self, name: str, dims: Dims) -> None:
        """Repeat an operand along its dims of size 1, with strides of 0."""
        value, md = self.operands[name], self.md(name)
        if md.dims == dims:
            return
        if isinstance(value, Memory):
            value = converted(value, MemoryDesc(md.dims, md.dtype)) if md.inner_blks else value
            strides = [s * (n > 1) for s, n in zip(value.md.strides, md.dims, strict=True)]
            self.operands[name] = viewed(value, MemoryDesc(dims, md.dtype, strides=strides))
        elif isinstance(value, np.ndarray):
            self.operands[name] = np.broadcast_to(value, dims)

    def reshape_result(self, shape: Dims, cure: str) -> None:
        """The result has other dims than dst, so an operand of a post-op would be ambiguous."""
        if any(math.prod(shape_of_argument(x)) != 1 for x in self._inputs.values()):
            raise InvalidArguments(
                f"inputs go by the dims of dst, not those of this result: {cure}"
            )
        self._shape = shape

    def drop_batch(self, shape: Dims) -> None:
        """The result lacks dst's batch of 1, and so may what a sum post-op adds to it."""
        self._shape, old = shape, self._inputs.get("dst")
        if isinstance(old, np.ndarray | DeviceArray) and shape_of_argument(old) == shape:
            dims = 1, *shape
            new = old.reshape(dims) if isinstance(old, np.ndarray) else old.with_unit_dims(dims)
            self._inputs["dst"] = new

    def round_numbers(self) -> None:
        """Give Python numbers the precision of a 16-bit float array, so that 0.1 equals its 0.1."""
        if self.common_type.bits == 16:
            for name in self._numbers:
                rounded = self.common_type.convert(self.operands[name]).astype(np.float32)
                self.operands[name] = np.where(np.isinf(rounded), self.operands[name], rounded)

    def array(self, shaped: Shapes, found: Mapping[str, Any], **types: DataType) -> Trace:
        """The result as an array of the caller's kind, or else `out`: see `memory`."""
        trace = self._execute(shaped, found, types)
        if (memory := trace.result) is None:
            return trace
        array = self._as_array(memory)
        if address_of(array) != memory.address:
            trace.after.append(Copy(memory, as_operand(array)))
        return trace._replace(result=array if self._shape is None else array.reshape(self._shape))

    def memory(self, shaped: Shapes, found: Mapping[str, Any], **types: DataType) -> Trace:
        """The result as a `Memory`, or else `out`.

        `shaped` has the problem's shapes, or the operands that have them, and `found` the options
        that follow from the arrays. `types` has those of tensors that do not take their array's.
        """
        trace = self._execute(shaped, found, types)._replace(is_int64=False)
        if isinstance(trace.result, DeviceMemory) and not isinstance(
            self._sources[0], DeviceMemory
        ):
            trace.after.append(copy := Copy(trace.result, trace.result.on_host()))
            return trace._replace(result=copy.target)
        return trace

    def _execute(
        self, shaped: Shapes, found: Mapping[str, Any], types: Mapping[str, DataType]
    ) -> Trace:
        """Its result is a memory, unless that went to `out`."""
        options, arguments = dict(self._options), self.operands | self._inputs
        is_on_card = any(isinstance(x, DeviceMemory) for x in (self._target, *arguments.values()))
        engine = options.pop("engine", (CUDA if is_on_card else CPU).name)
        impl = options.pop("impl", None)
        problem = self._problem(shaped, found, types, options)
        descriptor = _apart(problem).describe()
        self._check_inputs(problem, descriptor)
        written = arguments.get(descriptor.tensors[0].name if _is_in_place(problem) else "dst")
        known = {name: np.array(value) for name, value in problem._common_values().items()}
        known |= ({} if written is None else {"dst": written}) | arguments
        stated = descriptor.output.md.dtype if _dst_type_option(self._kind) in options else None
        promotion = promote(descriptor, known, self._sources, stated)
        check = functools.partial(range_check, promotion, descriptor, known, self._sources, stated)

        pd = _created(self._promoted(problem, promotion, arguments), descriptor, engine, impl)
        for name in arguments.keys() & descriptor.args.keys():
            old = type_of(arguments[name]) if name == "dst" else descriptor.args[name].md.dtype
            arguments[name] = retyped(arguments[name], old, pd.descriptor.args[name].md)
        primitive = Primitive(pd)
        if promotion.is_final and written is None and (job := self._into_out(primitive, arguments)):
            job()
            return Trace(None, job, arguments | {"dst": job.memories["dst"]}, [], check)
        job = primitive._bound(arguments)
        job()

        after: list[Step] = []
        result, is_whole = narrowed(job.memories["dst"], promotion, after), promotion.is_whole
        if type(written) in (Memory, DeviceMemory) and written is not result:
            deliver(
                result, result.md.dims, written, is_whole, "a Memory that is overwritten", after
            )
        if self._target is None:
            is_int64 = is_whole and result.md.dtype is f64
            return Trace(result, job, arguments, after, check, is_int64=is_int64)
        dims = result.md.dims if self._shape is None else self._shape or (1,)
        deliver(result, dims, self._target, is_whole, "out", after)
        return Trace(None, job, arguments, after, check, self._target)

    def _check_inputs(self, problem: Problem, descriptor: Descriptor) -> None:
        if descriptor.is_backward:
            raise InvalidArguments("an array function goes forward: for gradients, use pl.run")
        check_names(descriptor, given := [*self.operands, *self._inputs])
        implied = *problem._common_values(), *["dst"] * _is_in_place(problem)
        require_inputs(descriptor, {*given, *implied})
        for name in self._inputs.keys() & descriptor.args.keys():
            if name.startswith(("post_ops.", "zero_points.")):
                check_whole(name, self._inputs[name], descriptor.args[name].md.dtype)

    def _into_out(self, primitive: Primitive, arguments: Mapping[str, Any]) -> Job | None:
        """A job that writes `out` itself, if that lies as dst does and overlaps no input."""
        out, md = self._target, primitive.pd.descriptor.output.md
        if out is None or not md.count or not engine_named(primitive.pd.engine).is_own:
            return None
        if shape_of_argument(out) != (md.dims if self._shape is None else self._shape):
            return None
        with contextlib.suppress(InvalidArguments):
            if isinstance(out, np.ndarray):
                out = out.reshape(md.dims) if out.flags.c_contiguous else out
            elif isinstance(out, DeviceArray) and out.md == MemoryDesc(out.md.dims, md.dtype):
                out = out.with_strides(md.dims, MemoryDesc(md.dims, md.dtype).strides)
            return primitive._bound(arguments, out)
        return None

    def _problem(
        self,
        shaped: Shapes,
        found: Mapping[str, Any],
        types: Mapping[str, DataType],
        options: dict[str, Any],
    ) -> Problem:
        """The problem in the types of its arrays. What the caller states wins."""
        mds = {name: self.md(name) for name in self.operands}
        if "encoding" not in found and any(md.encoding for md in mds.values()):
            driver = self._kind.driver
            raise InvalidArguments(f"{driver} takes no sparse matrix: pass its .toarray()")
        if options.keys() & {"stag", "wtag"}:
            found = {key: value for key, value in found.items() if key != "strides"}
        problem = self._kind(*(mds[own].dims if isinstance(own, str) else own for own in shaped))
        own = {name: md.dtype for name, md in mds.items()}
        own |= {"dst": self.common_type} | dict(types)
        typed = slots.slots_of(self._kind, "type")
        settled = slots.stating(problem, "type", {n: t for n, t in own.items() if n in typed})
        if "post_ops" in options:
            is_plain = self.common_type is not f64 and not self.common_type.is_integer
            operands = {
                name: (shape_of_argument(x), _operand_type(x, is_plain))
                for name, x in self._inputs.items()
            }
            channels = problem._channel_mask
            chain = post_ops_of(options["post_ops"], operands, problem.ndims, channels)
            options = options | {"post_ops": chain}
        return problem.replace(**{**settled, **found, **options})

    def _promoted(
        self, problem: Problem, promotion: Promotion, arguments: dict[str, Any]
    ) -> Problem:
        names, first = slots.slots_of(self._kind, "type"), self._kind.shape_names[0]
        types = {"dst": promotion.dst} if "dst" in names else {}
        if promotion.widens_sources:
            types |= dict.fromkeys(self._source_names, f64)
        if "dst" not in names:
            types[first] = promotion.dst  # one option gives both
        is_double = f64 in types.values()
        for name, number in self._numbers.items():
            if is_double and name in names and type(number) is float:
                types[name] = f64
                arguments[name] = np.full(arguments[name].shape, number)
        changes = slots.stating(problem, "type", types)
        if promotion.widens_sources:
            changes["acc_mode"] = None
        if promotion.results[0] is f64:  # a scale of 0.1 is to be as precise as the rest
            changes["scales"] = [
                replace(s, dtype=f64) if s.dtype is f32 else s for s in problem.scales
            ]
        if _is_in_place(problem):
            changes["inplace"] = promotion.dst is slots.stated(problem, "type")[first]
            if not changes["inplace"] and _apart(problem).describe().output.is_input:
                arguments["dst"] = arguments[first]
        return problem.replace(**changes)


def _created(
    problem: Problem, unpromoted: Descriptor, engine: str, impl: str | None
) -> PrimitiveDesc:
    try:
        return create(problem, engine, impl)
    except Unimplemented as refusal:
        if problem.describe().compute_type is unpromoted.compute_type:
            raise
        raise Unimplemented(
            'these integers need f64 to stay exact: use engine="cpu", or pass f32 arrays to '
            f"accept rounding. {refusal}"
        ) from None


def _is_in_place(problem: Problem) -> bool:
    return getattr(problem, "inplace", False)


def _apart(problem: Problem) -> Problem:
    """With a dst of its own, which may have another type than the source."""
    return problem.replace(inplace=False) if _is_in_place(problem) else problem


def _dst_type_option(kind: type[Problem]) -> str:
    typed = slots.slots_of(kind, "type")
    return (typed.get("dst") or typed[kind.shape_names[0]]).option


def _operand_type(operand: Any, is_plain: bool) -> DataType:
    """Beside f32 sources, a list of numbers does not ask for f64."""
    return f32 if is_plain and type_of(operand) is f64 else type_of(operand)
