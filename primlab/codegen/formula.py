"""What a kernel computes for one element, in oneDNN's order of arithmetic.

A formula is structure alone, so it can key a kernel. Operands and parameters are numbered; their
addresses and values are launch arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from primlab.attributes.algorithms import forward_name
from primlab.attributes.post_ops import BinaryOp, EltwiseOp, PostOp, SumOp
from primlab.codegen.loops import NUMBERING, numbering_of
from primlab.errors import Unimplemented
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument
from primlab.ops.binary import BinaryDescriptor
from primlab.ops.descriptor import Descriptor
from primlab.ops.eltwise import EltwiseDescriptor
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.reorder import ReorderDescriptor
from primlab.ops.softmax import SoftmaxDescriptor

_APPROXIMATED = {
    "exp",
    "log",
    "pow",
    "tanh",
    "logistic",
    "swish",
    "elu",
    "soft_relu",
    "mish",
    "gelu_tanh",
    "gelu_erf",
}


@dataclass(frozen=True)
class Load:
    operand: int
    dtype: DataType


@dataclass(frozen=True)
class Parameter:
    place: int


@dataclass(frozen=True)
class Apply:
    algorithm: str
    inputs: tuple[Term, ...]


@dataclass(frozen=True)
class Total:
    """What the kernel has worked out: the sum of a matmul, or the result of a softmax."""


@dataclass(frozen=True)
class Uniform:
    """A number in [0, 1) drawn from a seed and the element's logical index."""

    seed: Parameter


@dataclass(frozen=True)
class RoundedAtRandom:
    """One of the two nearest numbers of a type; the nearer one is the likelier."""

    dtype: DataType
    inputs: tuple[Term, Load]  # the number, and the seed


@dataclass(frozen=True)
class Earlier:
    """The value of one of the formula's stages."""

    place: int


Term = Load | Parameter | Apply | Total | Uniform | RoundedAtRandom | Earlier


class Stage(NamedTuple):
    """A term rounded to a type. Naming it keeps a formula flat, however often it branches."""

    term: Term
    dtype: DataType


class Store(NamedTuple):
    operand: int
    dtype: DataType
    term: Term


class Formula(NamedTuple):
    stores: tuple[Store, ...]
    real: DataType  # the type of the arithmetic
    is_exact: bool  # the first store takes the bits of its term as they are
    parameter_count: int
    numbering: int | None = None  # the operand whose offsets are the logical indices
    stages: tuple[Stage, ...] = ()

    @property
    def weight(self) -> int:
        """Roughly how many instructions a vector of elements takes."""
        return sum(_conversion_weight(x.dtype) + _weight(x.term) for x in self.stages + self.stores)


def terms_of(formula: Formula) -> Iterator[Term]:
    """Each term once, even if several others take it."""
    seen, waiting = set(), [x.term for x in formula.stages + formula.stores]
    while waiting:
        if id(term := waiting.pop()) not in seen:
            seen.add(id(term))
            waiting += term.inputs if isinstance(term, Apply | RoundedAtRandom) else ()
            yield term


def loads_of(formula: Formula) -> list[Load]:
    loads = {term for term in terms_of(formula) if isinstance(term, Load)}
    return sorted(loads, key=lambda load: (load.operand, load.dtype.value))


def _conversion_weight(dtype: DataType) -> int:
    """Nibbles and 8-bit floats are converted by shifting and masking."""
    is_native = dtype.bits > 8 or (dtype.bits == 8 and dtype.is_integer)
    return 1 if is_native else 10


def _weight(term: Term) -> int:
    if isinstance(term, Apply):
        return (20 if term.algorithm in _APPROXIMATED else 1) + sum(map(_weight, term.inputs))
    if isinstance(term, RoundedAtRandom):
        return 250 + _weight(term.inputs[0])
    if isinstance(term, Load):
        return _conversion_weight(term.dtype)
    return 200 if isinstance(term, Uniform) else 0


class Program(NamedTuple):
    """A formula, and what its numbers stand for. The first operand is dst."""

    formula: Formula
    operands: tuple[str, ...]
    parameters: tuple[float, ...]
    reads_dst: bool = False

    def arguments(self, known: Mapping[str, Argument]) -> list[Argument]:
        """One for each operand."""
        dims = known[self.operands[0]].md.dims
        return [numbering_of(dims) if name == NUMBERING else known[name] for name in self.operands]


def _apply(algorithm: str, *inputs: Term) -> Apply:
    return Apply(algorithm, inputs)


class _Writer:
    def __init__(self, descriptor: Descriptor) -> None:
        self.descriptor = descriptor
        self.operands = ["dst"]
        self.parameters: list[float] = []

    def operand(self, name: str) -> int:
        if name not in self.operands:
            self.operands.append(name)
        return self.operands.index(name)

    def load(self, name: str, dtype: DataType | None = None) -> Load:
        return Load(self.operand(name), dtype or self.descriptor.args[name].md.dtype)

    def parameter(self, value: float) -> Parameter:
        self.parameters.append(value)
        return Parameter(len(self.parameters) - 1)

    def combined(self, x: Term, algorithm: str, name: str) -> Term:
        """`x` with an argument, if the primitive has it."""
        return _apply(algorithm, x, self.load(name)) if name in self.descriptor.args else x

    def source(self, name: str) -> Term:
        shifted = self.combined(self.load(name), "sub", f"zero_points.{name}")
        return self.combined(shifted, "mul", f"scales.{name}")

    def eltwise(self, alg: str, x: Term, alpha: float, beta: float) -> Term:
        return _apply(forward_name(alg), x, self.parameter(alpha), self.parameter(beta))

    def post_op(self, x: Term, op: PostOp, name: str) -> Term:
        if isinstance(op, SumOp):
            old = _apply("sub", self.load("dst", op.dtype), self.parameter(op.zero_point))
            return _apply("add", x, _apply("mul", old, self.parameter(op.scale)))
        if isinstance(op, EltwiseOp):
            return self.eltwise(op.alg, x, op.alpha, op.beta)
        return _apply(op.alg if isinstance(op, BinaryOp) else "prelu", x, self.load(name))


@functools.singledispatch
def _operation(descriptor: Descriptor, write: _Writer) -> Term:
    """What a primitive computes before its dropout, post-ops and dst scale."""
    raise Unimplemented(f"it has no kernel for {descriptor.kind}")


@_operation.register
def _binary(descriptor: BinaryDescriptor, write: _Writer) -> Term:
    sources = (write.source(tensor.name) for tensor in descriptor.tensors[:-1])
    return _apply(str(descriptor.alg), *sources)


@_operation.register
def _eltwise(descriptor: EltwiseDescriptor, write: _Writer) -> Term:
    x = write.source("src")
    return write.eltwise(str(descriptor.alg), x, descriptor.alpha, descriptor.beta)


@_operation.register
def _reorder(descriptor: ReorderDescriptor, write: _Writer) -> Term:
    return write.source("src")


@_operation.register
def _matmul(descriptor: MatmulDescriptor, write: _Writer) -> Term:
    x: Term = Total()
    for name in descriptor.outer_scales:
        x = write.combined(x, "mul", name)
    return write.combined(x, "add", "bia")


@_operation.register
def _softmax(descriptor: SoftmaxDescriptor, write: _Writer) -> Term:
    write.operand("src")  # the second operand, which the kernel reads by itself
    return write.combined(Total(), "mul", "scales.src")


@functools.singledispatch
def program_of(descriptor: Descriptor) -> Program:
    """The operation and its attributes. A primitive without a formula is declined.

    A higher layer gives its own elementwise descriptor a program with `program_of.register`. The
    streaming kernels of every engine then run it.
    """
    attributes, write = descriptor.attributes, _Writer(descriptor)
    x, mask, numbering = _operation(descriptor, write), [], None
    if dropout := attributes.dropout:
        keep = _apply("ge", Uniform(write.parameter(dropout.seed)), write.parameter(dropout.p))
        kept = _apply("mul", x, write.parameter(dropout.scale))
        x = _apply("select", kept, write.parameter(0), keep)
        mask = [Store(write.operand("dropout.mask"), DataType.u8, keep)]
    for place, op in enumerate(attributes.post_ops):
        x = write.post_op(x, op, f"post_ops.{place}")
    x = write.combined(write.combined(x, "div", "scales.dst"), "add", "zero_points.dst")
    if attributes.stochastic_rounding:
        x = RoundedAtRandom(descriptor.dst.dtype, (x, write.load("rounding.seed")))
        if not isinstance(descriptor, MatmulDescriptor):  # whose kernels know the index anyway
            numbering = write.operand(NUMBERING)
    stores, real = (Store(0, descriptor.dst.dtype, x), *mask), descriptor.compute_type
    formula = Formula(stores, real, descriptor.is_exact, len(write.parameters), numbering)
    return Program(formula, tuple(write.operands), tuple(write.parameters), descriptor.reads_dst)


def copy_program(
    dtype: DataType, source: str, target: str, into: DataType | None = None
) -> Program:
    """Moves elements. It changes no bit of them, unless it converts them `into` another type."""
    operands = tuple(dict.fromkeys((target, source)))
    store = Store(0, into or dtype, Load(operands.index(source), dtype))
    return Program(Formula((store,), DataType.f32, store.dtype is dtype, 0), operands, ())
