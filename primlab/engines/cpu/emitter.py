"""What CPU kernels need beyond arithmetic: partial vectors, streaming stores, transposes, calls."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir

from primlab.codegen.ir import (
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    Emitter,
    Pointer,
    Value,
    bits_of,
    type_suffix,
)
from primlab.engines.cpu.target import Target
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dtypes import DataType


class CpuEmitter(Emitter):
    def __init__(self, builder: ir.IRBuilder, target: Target) -> None:
        super().__init__(builder)
        self.target, self.lanes = target, target.lanes
        self.wide_lanes = min(16, 2 * self.lanes)  # two vectors at once hide each other's latency
        self.has_f16 = target.has("f16c") or target.is_arm64

    def hardware_decode(self, code: Value, dtype: DataType) -> Value | None:
        """The 8-bit floats go through f16, in half of the instructions that they take alone."""
        if not self.has_f16:
            return None
        if dtype in (DataType.f16, DataType.f8_e5m2):  # the latter is the former's high byte
            return (code.to(I16) << (16 - dtype.bits)).view(F16).to(F32)
        if dtype is not DataType.f8_e4m3:
            return None
        # The exponent's fifth bit starts as a copy of the sign. It must be 0, but 1 for NaN, which
        # is the only code that carries into it. f16's bias is larger by 8.
        bits = code.to(I8).to(I16) << 7
        return (bits ^ ((bits + 0x80) & 0x4000)).view(F16).to(F32) * 2.0**8

    def hardware_encode(self, x: Value, dtype: DataType) -> Value | None:
        is_able = self.has_f16 and dtype is DataType.f16
        return x.to(F16).view(I16).to(I32, signed=False) if is_able else None

    def can_mask(self, element: ir.Type) -> bool:
        """Whether one instruction loads some lanes of a vector of such elements."""
        return self.target.isa == "avx512" or (self.target.isa == "avx2" and bits_of(element) >= 32)

    def load_some(self, pointer: Pointer, lanes: int, count: Value) -> Value:
        zeros = self.constant(0, pointer.element, lanes)
        name, mask = f"llvm.masked.load.{type_suffix(zeros)}.p0", self.first_lanes(count, lanes)
        return self.call(name, zeros.raw.type, pointer, self.constant(1, I32), mask, zeros)

    def store_some(self, pointer: Pointer, value: Value, count: Value) -> None:
        """Fewer lanes than there are. AVX2's masked store is slow on AMD, so it goes by halves."""
        if self.target.isa == "avx512":
            name = f"llvm.masked.store.{type_suffix(value)}.p0"
            mask = self.first_lanes(count, value.lanes)
            self.call(name, None, value, pointer, self.constant(1, I32), mask)
        elif half := value.lanes // 2:
            low, high = value.shuffle(range(half)), value.shuffle(range(half, 2 * half))

            def after_low() -> Value:
                pointer.store(low)
                return high

            rest = self.choose((count & half) > 0, after_low, lambda: low)
            self.store_some(pointer + (count & half), rest, count)

    def store_nontemporal(self, pointer: Pointer, value: Value) -> None:
        """Store past the caches. The address must be aligned, and `fence` must follow."""
        size = value.lanes * bits_of(value.element) // 8
        store = self.builder.store(value.raw, pointer.raw, align=min(size, ALIGNMENT))
        store.set_metadata("nontemporal", self.builder.module.add_metadata([I32(1)]))

    def fence(self) -> None:
        if self.target.is_x86:
            self.call("llvm.x86.sse.sfence", None)
        else:
            self.builder.fence("seq_cst")

    def pinned(self, x: Value) -> Value:
        """The same value, in a register at this point. It stops LLVM from taking a sum apart, or
        from moving all loads to the front until it runs out of registers.
        """
        is_vector = (
            self.target.is_x86
            and self.lanes <= 8
            and x.lanes * bits_of(x.element) == 32 * self.lanes
        )
        if x.lanes and not is_vector:
            return x
        constraints = "=x,0,~{memory}" if x.lanes else "=r,0"
        signature = ir.FunctionType(x.raw.type, [x.raw.type])
        return Value(self, self.builder.asm(signature, "", constraints, [x.raw], bool(x.lanes)))

    @contextlib.contextmanager
    def usually(self, condition: Value) -> Iterator[Any]:
        """`either`, where loops on the rare side must not take registers from the rest."""
        before = self.builder.block
        with self.either(condition) as branches:
            before.terminator.set_weights([1 << 20, 1])
            yield branches

    def prefetch(self, pointer: Pointer, *, level: int = 1) -> None:
        read, locality, data = (self.constant(n, I32) for n in (0, 4 - level, 1))
        self.call("llvm.prefetch.p0", None, pointer, read, locality, data)

    def saturated(self, x: Value, lowest: float, highest: float) -> Value:
        if not self.target.is_x86:  # LLVM clamps with fmaxnm, which lets a signalling NaN through
            x = self.where(x.differs(x), lowest, x)
        if self.target.isa == "portable" or x.element != F32 or not x.lanes:
            return super().saturated(x, lowest, highest)
        # x86 converts NaN and all that is too low to the lowest i32, and clamps as it narrows.
        name, result = f"llvm.lrint.v{x.lanes}i32.{type_suffix(x)}", ir.VectorType(I32, x.lanes)
        nearest = self.call(name, result, x.at_most(highest))
        return nearest.at_least(lowest).at_most(highest) if highest < 2**16 else nearest

    def sweep(self, count: Value, lanes: int, body: Callable[[Value, Value | None], None]) -> None:
        """`body(start, None)` for each whole vector, then `body(start, size)` for what is left."""
        whole = count - count % lanes
        with self.loop(0, whole, lanes) as start:
            body(start, None)
        with self.when(whole < count):
            body(whole, count - whole)

    def transposed(self, fours: Sequence[Value]) -> list[Value]:
        """Transpose: from a vector of 4 rows for each column, a vector of all columns for each row.

        Joining columns 4 apart first leaves only shuffles inside 128 bits, which are the cheapest.
        """
        vectors = [self.joined(fours[column::4]) for column in range(4)]
        lanes = vectors[0].lanes

        def zipped(x: Value, y: Value, pattern: tuple[int, ...]) -> Value:
            picks = (base + p % 4 + p // 4 * lanes for base in range(0, lanes, 4) for p in pattern)
            return x.shuffle(picks, y)

        halves = [
            [zipped(vectors[first], vectors[first + 1], pattern) for first in (0, 2)]
            for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))
        ]
        return [
            zipped(x, y, pattern) for x, y in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]

    def interleaved(self, columns: Sequence[Value]) -> list[Value]:
        """As many vectors, with lane 0 of each column, then lane 1 of each, and so on."""
        width, lanes = len(columns), columns[0].lanes
        whole = self.joined([*columns, *columns][: 1 << (width - 1).bit_length()])
        picks = [place % width * lanes + place // width for place in range(width * lanes)]
        return [whole.shuffle(picks[v * lanes : (v + 1) * lanes]) for v in range(width)]

    def folded(self, x: Value, lanes: int, combine: Callable[..., Value] = operator.add) -> Value:
        """Combine the halves of a vector until so many lanes are left."""
        while x.lanes > lanes:
            x = combine(x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes)))
        return x

    def sum_of_lanes(self, x: Value) -> Value:
        return self.folded(x, 1).lane(0)

    def sums_of_four(self, vectors: Sequence[Value]) -> Value:
        """The sum of the lanes of each of four vectors."""
        first, second, third, fourth = self.transposed([self.folded(x, 4) for x in vectors])
        return (first + second) + (third + fourth)

    def run(self, routine: Value, *arguments: Any) -> None:
        """Call another routine by its address. Routines take integers and return nothing."""
        raws = [(a.address if isinstance(a, Pointer) else self.integer(a)).raw for a in arguments]
        signature = ir.FunctionType(ir.VoidType(), [I64] * len(raws))
        self.builder.call(self.builder.inttoptr(routine.raw, signature.as_pointer()), raws)
