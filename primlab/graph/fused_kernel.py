"""One generated kernel for a group of elementwise ops: its formula and its buffers."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from primlab import host
from primlab.attributes.bundle import Attributes
from primlab.engines.plan import Launch
from primlab.errors import Unimplemented
from primlab.graph.operands import Operand, Settled, channel_in, trailing
from primlab.graph.ops import KINDS
from primlab.graph.ops.elementwise import Elementwise
from primlab.graph.parts import Op, Tensor
from primlab.graph.steps import Recipe, Step
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc, with_layout_of
from primlab.ops.arguments import Argument, Role
from primlab.ops.descriptor import Descriptor
from primlab.ops.formula import Earlier, Formula, Intermediate, Load, Parameter, Store, Term
from primlab.ops.program import Pass, Program
from primlab.runtime.cache import primitive_cache
from primlab.runtime.engines import ENGINES


@dataclass(frozen=True)
class FusedDescriptor(Descriptor):
    kind = "fused"

    program: Program = field(kw_only=True)

    def passes(self) -> Sequence[Pass]:
        return [Pass("map", self.program, self.args, self.output.md.dims)]


class _Writer:
    """Each op is a stage, rounded to its output's type just as if it had been stored."""

    def __init__(self, ops: Sequence[Op], outputs: Sequence[Tensor]) -> None:
        self._rank, real = max(1, len(outputs[0].shape)), ops[0].compute_type
        written = ["dst", *(f"dst.{place}" for place in range(1, len(outputs)))]
        self.written = dict(zip(written, map(Operand.whole, outputs), strict=True))
        self.read: dict[Operand, str] = {}
        self.vectors: dict[str, np.ndarray] = {}  # of per-channel scales and zero points
        self._names, self._parameters = written, list[float]()
        self._made: dict[str, Earlier] = {}
        stages: list[Intermediate] = []
        for op in ops:
            stages.append(Intermediate(self._term(op), op.output.md.dtype))
            self._made[op.output.name] = Earlier(len(stages) - 1)
        stores = (Store(at, t.md.dtype, self._made[t.name]) for at, t in enumerate(outputs))
        formula = Formula(tuple(stores), real, False, len(self._parameters), stages=tuple(stages))
        self.program = Program(formula, tuple(self._names), tuple(self._parameters))

    def _new_source(self) -> str:
        self._names.append(f"src{len(self._names) - len(self.written)}")
        return self._names[-1]

    def parameter(self, value: float) -> Parameter:
        self._parameters.append(value)
        return Parameter(len(self._parameters) - 1)

    def _result(self, op: Op) -> Operand:
        return Operand(op.output, trailing(len(op.output.shape), self._rank))

    def _input(self, op: Op, place: int) -> Term:
        if made := self._made.get(op.inputs[place].name):
            return made
        operand = self._result(op).input_of(op, place)
        if operand not in self.read:
            self.read[operand] = self._new_source()
        return Load(self._names.index(self.read[operand]), operand.tensor.md.dtype)

    def per_channel(self, op: Op, attr: str) -> Term:
        values, channel = op.attrs[attr] or (0,), channel_in(op, self._result(op))
        if len(values) == 1:
            return self.parameter(values[0])
        shape = [len(values) if d == channel else 1 for d in range(self._rank)]
        self.vectors[self._new_source()] = np.array(values, op.compute_type.numpy).reshape(shape)
        return Load(len(self._names) - 1, op.compute_type)

    def _term(self, op: Op) -> Term:
        kind = KINDS[op.kind]
        assert isinstance(kind, Elementwise)
        return kind.term(op, self, *(self._input(op, place) for place in range(len(op.inputs))))


@dataclass(frozen=True)
class FusedKernel(Recipe):
    ops: Sequence[Op]
    outputs: Sequence[Tensor]  # all of one shape

    @functools.cached_property
    def _writer(self) -> _Writer:
        return _Writer(self.ops, self.outputs)

    def _layouts(self, settled: Settled) -> dict[str, MemoryDesc]:
        """The outputs, and inputs that are `any`, follow the first full tensor with a layout."""
        written, read = self._writer.written, self._writer.read
        mds = {name: operand.layout(settled) for name, operand in written.items()}
        mds |= {name: operand.layout(settled) for operand, name in read.items()}
        dims = mds["dst"].dims
        full = (md for md in mds.values() if md.dims == dims and md.format_kind != "any")
        model = next(full, MemoryDesc(dims))
        if len(written) > 1 and model.padded_dims != dims:  # only dst has its padding cleared
            model = MemoryDesc(dims)
        for name, md in mds.items():
            if md.format_kind == "any" or name in written:
                mds[name] = with_layout_of(md, model if md.dims == dims else MemoryDesc(md.dims))
        return mds

    def steps(self, settled: Settled, engine: str) -> Iterator[Step]:
        if not ENGINES[engine].is_own:
            raise Unimplemented("compiler_backend generates kernels for cpu and cuda only")
        writer, layouts = self._writer, self._layouts(settled)
        vectors = {name: Memory.from_numpy(values) for name, values in writer.vectors.items()}
        mds = layouts | {name: memory.md for name, memory in vectors.items()}
        tensors = tuple(
            Argument(name, md, md, Role.output if name in writer.written else Role.input)
            for name, md in mds.items()
        )
        descriptor = FusedDescriptor(tensors, Attributes(), program=writer.program)
        generator, *_ = ENGINES[engine].implementations(descriptor, host.default_threads())
        plan = generator.plan(descriptor, host.default_threads())
        primitive_cache._compile(plan)

        def bind(memories: Mapping[str, Memory]) -> Launch:
            resident = {name: ENGINES[engine].resident(own) for name, own in vectors.items()}
            return plan.bind({**memories, **resident})

        operands = writer.written | {name: operand for operand, name in writer.read.items()}
        yield Step(generator.name, operands, layouts, bind, writer.written)
