"""One thread's part in a pass over a loop nest: reading its runs, and writing them.

Reads are never guarded: one that would leave its buffer is moved inside, and its value is not used.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.conversions import is_signed_integer
from primlab.codegen.ir import I32, I64, Value
from primlab.codegen.loops import Access
from primlab.kernels.cuda.buffers import Buffer, packed, unpacked
from primlab.kernels.cuda.calls import Divisor
from primlab.kernels.cuda.emitter import CudaEmitter
from primlab.kernels.cuda.stream.routes import Place, Route, Share, Walk
from primlab.memory.dtypes import DataType


class SharedBuffer(NamedTuple):
    """A tile in the block's shared memory, with elements of one to four bytes."""

    e: CudaEmitter
    address: Value
    dtype: DataType

    def at(self, offset: Value) -> Value:
        return self.address + offset * (self.dtype.bits // 8)

    def element(self, offset: Value) -> Value:
        (stored,) = self.e.load_shared(self.at(offset), ir.IntType(self.dtype.bits))
        return stored.to(I32, signed=is_signed_integer(self.dtype))

    def set_element(self, offset: Value, code: Value) -> None:
        self.e.store_shared(self.at(offset), code.to(ir.IntType(self.dtype.bits)))


class Bounds(NamedTuple):
    """Which steps of a nest are real."""

    count: Any  # of the flat index
    columns: Any  # of the innermost loop
    valid: Any  # the columns that hold data; the rest is padding, and is cleared

    def of_output(self, operand: int) -> "Bounds":
        """The padding of dst is not that of another output."""
        return self._replace(columns=self.valid) if operand else self


def offset_of(index: Value, periods: Sequence[Divisor], jumps: Sequence[Value]) -> Value:
    offset = index * jumps[0]
    for period, jump in zip(periods, jumps[1:], strict=False):
        offset += period.divmod(index)[0] * jump
    return offset


def _within(offset: Value, last: Value, otherwise: Any) -> Value:
    """Unsigned, as the offset of a step that is not real may have overflowed."""
    e = offset.e
    return e.where(Value(e, e.builder.icmp_unsigned("<=", offset.raw, last.raw)), offset, otherwise)


class Sweep:
    def __init__(self, e: CudaEmitter, share: Share, route: Route, block_start: Any = 0) -> None:
        self.e, self.run, self.route = e, share.run, route
        self.firsts = [
            share.first_index(e.thread, number, route.pace) + block_start
            for number in range(share.runs)
        ]

    def _offset(self, index: Value, walk: Walk, start: Any = 0) -> Value:
        return offset_of(index, self.route.periods, walk.jumps) + start

    def _indices(self, first: Value) -> list[Value]:
        return [first + self.route.spacing * place for place in range(self.run)]

    def _offsets(self, first: Value, walk: Walk, start: Any = 0) -> list[Value]:
        """Of each element of a run."""
        head, step = self._offset(first, walk, start), walk.step
        rest = self.e.choose_all(
            self.route.is_linear.differs(0),
            lambda: [head + step * place for place in range(1, self.run)],
            lambda: [self._offset(index, walk, start) for index in self._indices(first)[1:]],
        )
        return [head, *rest]

    def numbers(self, place: Place, walk: Walk) -> list[Value]:
        """The i64 offsets of an operand with no buffer, whose address counts elements."""
        runs = (self._offsets(first, walk, place.start) for first in self.firsts)
        return [place.address + offset.to(I64) for run in runs for offset in run]

    def gather(self, buffer: Buffer | SharedBuffer, place: Place, walk: Walk) -> list[Value]:
        """The codes of all runs, an element at a time."""
        last = place.last
        return [
            buffer.element(_within(offset, last, last))
            for first in self.firsts
            for offset in self._offsets(first, walk, place.start)
        ]

    def read(self, dtype: DataType, access: Access, place: Place, walk: Walk) -> list[Value]:
        """The codes of all runs, with one access for each where the layout allows."""
        e, buffer, last = self.e, Buffer(self.e, place.address, dtype), place.last
        if access not in (Access.contiguous, Access.broadcast):
            return self.gather(buffer, place, walk)
        heads = [_within(self._offset(first, walk, place.start), last, 0) for first in self.firsts]
        is_whole = walk.is_whole.differs(0)
        if access is Access.broadcast:
            return e.choose_all(
                is_whole,
                lambda: [code for head in heads for code in [buffer.element(head)] * self.run],
                lambda: self.gather(buffer, place, walk),
            )
        for head in heads:
            is_whole &= head <= last - (self.run - 1)

        def gathered_words() -> list[Value]:
            runs = self._runs(self.gather(buffer, place, walk))
            return [word for codes in runs for word in packed(codes, dtype)]

        # The two sides meet in packed words: to unpack a vector is to wait for it.
        words = e.choose_all(
            is_whole,
            lambda: [word for head in heads for word in buffer.load_words(head, self.run)],
            gathered_words,
        )
        return unpacked(words, dtype)

    def _runs(self, codes: Sequence[Value]) -> list[Sequence[Value]]:
        return [codes[first : first + self.run] for first in range(0, len(codes), self.run)]

    def scatter(self, buffer: SharedBuffer, walk: Walk, codes: Sequence[Value]) -> None:
        """Write all runs, real or not, to a tile that has room for them."""
        for first, run in zip(self.firsts, self._runs(codes), strict=True):
            for offset, code in zip(self._offsets(first, walk), run, strict=True):
                buffer.set_element(offset, code)

    def cleared(self, codes: Sequence[Value], valid: Value) -> list[Value]:
        """Zero from the column `valid` on."""
        columns = (c for first in self.firsts for c in self._offsets(first, self.route.column))
        return [self.e.where(c < valid, code, 0) for c, code in zip(columns, codes, strict=True)]

    def write(
        self, dtype: DataType, place: Place, walk: Walk, codes: Sequence[Value], bounds: Bounds
    ) -> None:
        """Write the elements that are within the bounds."""
        e, route, buffer = self.e, self.route, Buffer(self.e, place.address, dtype)
        has_all_columns = bounds.columns.equals(route.periods[0].value)
        for first, run in zip(self.firsts, self._runs(codes), strict=True):
            ends_in_row = self._offset(first, route.column) + self.run <= bounds.columns
            is_inside = (first + self.run <= bounds.count) & (has_all_columns | ends_in_row)
            with e.either(walk.is_whole.differs(0) & is_inside) as (whole, by_element):
                with whole:
                    buffer.store(self._offset(first, walk, place.start), run)
                with by_element, e.when(first < bounds.count):
                    columns = self._offsets(first, route.column)
                    offsets = self._offsets(first, walk, place.start)
                    elements = zip(self._indices(first), columns, offsets, run, strict=True)
                    for index, column, offset, code in elements:
                        with e.when((index < bounds.count) & (column < bounds.columns)):
                            buffer.set_element(offset, code)
