"""Kernels and their launches as plain data, so that planning needs neither a GPU nor a compiler."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.arguments import Address, signature_of, word_count
from primlab.codegen.ir import I32, I64, Value, unpacked
from primlab.engines.cuda.card import Capability, architecture
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Uniform, terms_of
from primlab.ops.program import Program

ACCESS_BYTES = 16  # the widest load or store of one thread; every buffer is aligned to it
CACHE_LINE_BYTES = 128
WARP = 32
REGISTER_FILE = 1 << 16  # the registers of a multiprocessor, which its threads share
LONGEST_SUM = 32768  # terms in one f32 total, beyond which it would drift


@dataclass(frozen=True)
class TensorMap:
    """The address of a description of a tensor for TMA. What lies outside it reads as zero."""

    start: Address
    element_bytes: int
    dims: tuple[int, ...]  # innermost first
    strides: tuple[int, ...]  # in bytes, of all dims but the innermost
    box: tuple[int, ...]  # one copy; it lands with the swizzle that is as wide as its rows
    # In im2col mode the box is channels by pixels, and this has three tuples for the spatial dims:
    # the first place of the window, its last as counted from the last pixel, and its stride.
    window: tuple[tuple[int, ...], ...] = ()


class Divisor(NamedTuple):
    """A GPU has no instruction that divides integers, so multiply by the inverse and shift."""

    value: Any
    multiplier: Any
    shift: Any

    @classmethod
    def of(cls, value: int) -> "Divisor":
        shift = (value - 1).bit_length()
        return cls(value, (2**32 * (2**shift - value)) // value + 1, shift)

    def divmod(self, x: Value) -> tuple[Value, Value]:
        """The quotient and the remainder of an i32 below 2**31."""
        high = x.e.high_product(x, self.multiplier.to(I32))  # type: ignore[attr-defined]
        quotient = (high + x) >> self.shift.to(I32)
        return quotient, x - quotient * self.value.to(I32)


def parameters_of(program: Program) -> tuple[float | np.float32, ...]:
    """A formula's parameters in the type that they are used in: converting from f64 is slow."""
    formula = program.formula
    seeds = {term.seed.place for term in terms_of(formula) if isinstance(term, Uniform)}
    with np.errstate(over="ignore"):
        return tuple(
            float(value) if formula.real is DataType.f64 or place in seeds else np.float32(value)
            for place, value in enumerate(program.parameters)
        )


class Kernel(NamedTuple):
    """One cubin. Equal kernels are compiled once. `emit(e, structure, *arguments)` writes it."""

    emit: Callable[..., None]
    structure: Hashable
    signature: tuple[Any, ...]  # the tree of arguments, with the type of each leaf
    capability: Capability
    threads: int  # of a block
    resident_blocks: int  # that must fit a multiprocessor, which limits the registers

    @property
    def name(self) -> str:
        return self.emit.__name__.removeprefix("emit_")

    @property
    def key(self) -> str:
        """The same in every process."""
        target = architecture(self.capability), self.threads, self.resident_blocks
        return f"{self.emit.__module__}.{self.name} {self.structure!r} {self.signature} {target}"

    @property
    def word_count(self) -> int:
        return word_count(self.signature)

    def write(self, e: Any) -> None:
        """Fill an emitter's function, which takes one i64 for each leaf."""
        words = (Value(e, word) for word in e.builder.function.args)
        assert all(word.type == I64 for word in e.builder.function.args)
        self.emit(e, self.structure, *unpacked(self.signature, words))
        e.builder.ret_void()


class Call(NamedTuple):
    """One launch, over a grid of one dimension."""

    kernel: Kernel
    arguments: tuple[Any, ...]
    blocks: int
    shared_bytes: int = 0
    cluster: int = 1  # so many blocks in a row run at once, and reach each other's shared memory

    @classmethod
    def of(
        cls,
        emit: Callable[..., None],
        structure: Hashable,
        arguments: tuple[Any, ...],
        *,
        capability: Capability,
        threads: int,
        blocks: int,
        shared_bytes: int = 0,
        resident_blocks: int = 1,
        cluster: int = 1,
    ) -> "Call":
        signature = signature_of(arguments)
        kernel = Kernel(emit, structure, signature, capability, threads, resident_blocks)
        return cls(kernel, arguments, blocks, shared_bytes, cluster)
