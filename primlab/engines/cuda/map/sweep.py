"""One thread's part in a pass over a loop nest: reading its runs, and writing them.

Reads are never guarded: one that would leave its buffer is moved inside, and its value is not used.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.conversions import is_signed_integer
from primlab.codegen.indexing import offset_at
from primlab.codegen.ir import I32, I64, Value
from primlab.codegen.loops import Access
from primlab.engines.cuda.buffers import Buffer, packed, unpacked
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.cuda.map.routes import Offsets, Place, Route, Share
from primlab.memory.dtypes import DataType


class Bounds(NamedTuple):
    """Which steps of a nest are real."""

    count: Any  # of the flat index
    columns: Any  # of the innermost loop
    valid: Any  # the columns that hold data; the rest is padding, and is cleared

    def of_output(self, operand: int) -> "Bounds":
        """The padding of dst is not that of another output."""
        return self._replace(columns=self.valid) if operand else self


def within(offset: Value, last: Value, otherwise: Any) -> Value:
    """Unsigned, as the offset of a step that is not real may have overflowed."""
    e = offset.e
    return e.where(Value(e, e.builder.icmp_unsigned("<=", offset.raw, last.raw)), offset, otherwise)


class Sweep:
    def __init__(self, e: CudaEmitter, share: Share, route: Route, block_start: Any = 0) -> None:
        self.e, self.run, self.route = e, share.run, route
        self.firsts = [
            share.first_index(e.thread, number, route.spacing) + block_start
            for number in range(share.runs)
        ]

    def _offset(self, index: Value, walk: Offsets, start: Any = 0) -> Value:
        return offset_at(index, self.route.periods, walk.jumps) + start

    def _indices(self, first: Value) -> list[Value]:
        return [first + self.route.spacing * place for place in range(self.run)]

    def _offsets(self, first: Value, walk: Offsets, start: Any = 0) -> list[Value]:
        """The offset of each element of a run."""
        head, step = self._offset(first, walk, start), walk.step
        rest = self.e.choose_all(
            self.route.is_linear.differs(0),
            lambda: [head + step * place for place in range(1, self.run)],
            lambda: [self._offset(index, walk, start) for index in self._indices(first)[1:]],
        )
        return [head, *rest]

    def numbers(self, place: Place, walk: Offsets) -> list[Value]:
        """The i64 offsets of an operand with no buffer, whose address counts elements."""
        return [place.address + offset.to(I64) for offset in self._all_offsets(walk, place.start)]

    def _all_offsets(self, walk: Offsets, start: Any = 0) -> Iterator[Value]:
        return (offset for first in self.firsts for offset in self._offsets(first, walk, start))

    def _runs(self, codes: Sequence[Value]) -> list[Sequence[Value]]:
        return [codes[first : first + self.run] for first in range(0, len(codes), self.run)]

    def _gather(self, buffer: Buffer, place: Place, walk: Offsets) -> list[Value]:
        offsets = self._all_offsets(walk, place.start)
        return [buffer.element(within(offset, place.last, place.last)) for offset in offsets]

    def _spread(self, buffer: Buffer, place: Place, walk: Offsets) -> list[Value]:
        """An operand that is constant along each row, such as a bias over planes of 7x7."""
        e, route, width = self.e, self.route, self.route.periods[0].value

        def at(index: Value) -> Value:
            return buffer.element(within(self._offset(index, walk, place.start), place.last, 0))

        def from_one_row(first: Value) -> list[Value]:
            return [at(first)] * self.run

        def from_two_rows(first: Value) -> list[Value]:
            head, tail = at(first), at(first + (self.run - 1))
            rest_of_row = width - self._offset(first, route.column)
            return [e.where(rest_of_row > i, head, tail) for i in range(self.run)]

        return e.choose_all(
            walk.is_whole.differs(0),
            lambda: [code for first in self.firsts for code in from_one_row(first)],
            lambda: e.choose_all(
                route.spacing.equals(1) & (width >= self.run) & walk.jumps[0].equals(0),
                lambda: [code for first in self.firsts for code in from_two_rows(first)],
                lambda: self._gather(buffer, place, walk),
            ),
        )

    def read(self, dtype: DataType, access: Access, place: Place, walk: Offsets) -> list[Value]:
        """The codes of all runs, with one access for each where the layout allows."""
        e, buffer, last = self.e, Buffer(self.e, place.address, dtype), place.last
        if access is Access.broadcast:
            return self._spread(buffer, place, walk)
        if access is not Access.contiguous:
            return self._gather(buffer, place, walk)
        heads = [within(self._offset(first, walk, place.start), last, 0) for first in self.firsts]
        is_whole = walk.is_whole.differs(0)
        for head in heads:
            is_whole &= head <= last - (self.run - 1)

        def gathered_words() -> list[Value]:
            runs = self._runs(self._gather(buffer, place, walk))
            return [word for codes in runs for word in packed(codes, dtype)]

        # The two sides meet in packed words: to unpack a vector is to wait for it.
        words = e.choose_all(
            is_whole,
            lambda: [word for head in heads for word in buffer.load_words(head, self.run)],
            gathered_words,
        )
        return unpacked(words, dtype)

    def read_shared(self, dtype: DataType, start: Value, walk: Offsets) -> list[Value]:
        """Offsets in shared memory count bytes. A tile has room for all runs, real or not."""
        element, offsets = ir.IntType(dtype.bits), self._all_offsets(walk, start)
        stored = [self.e.load_shared(offset, element)[0] for offset in offsets]
        return [code.to(I32, signed=is_signed_integer(dtype)) for code in stored]

    def write_shared(
        self, dtype: DataType, start: Value, walk: Offsets, codes: Sequence[Value]
    ) -> None:
        for offset, code in zip(self._all_offsets(walk, start), codes, strict=True):
            self.e.store_shared(offset, code.to(ir.IntType(dtype.bits)))

    def cleared(self, codes: Sequence[Value], valid: Value) -> list[Value]:
        """Zero from the column `valid` on."""
        pairs = zip(self._all_offsets(self.route.column), codes, strict=True)
        return [self.e.where(column < valid, code, 0) for column, code in pairs]

    def write(
        self, dtype: DataType, place: Place, walk: Offsets, codes: Sequence[Value], bounds: Bounds
    ) -> None:
        """Write the elements that are within the bounds."""
        e, route, buffer = self.e, self.route, Buffer(self.e, place.address, dtype)
        has_all_columns = bounds.columns.equals(route.periods[0].value)
        is_linear = route.is_linear.differs(0)  # then the columns of a run never fall
        for first, run in zip(self.firsts, self._runs(codes), strict=True):
            column = self._offset(first, route.column)
            fits_row = is_linear & (column + route.column.step * (self.run - 1) < bounds.columns)
            is_inside = (self._indices(first)[-1] < bounds.count) & (has_all_columns | fits_row)
            may_count = (first < bounds.count) & (
                route.is_linear.equals(0) | (column < bounds.columns)
            )
            with e.either(walk.is_whole.differs(0) & is_inside) as (whole, by_element):
                with whole:
                    buffer.store(self._offset(first, walk, place.start), run)
                with by_element, e.when(may_count):
                    offsets = self._offsets(first, walk, place.start)
                    self._scatter(buffer, first, offsets, run, is_inside, bounds)

    def _scatter(
        self,
        buffer: Buffer,
        first: Value,
        offsets: Sequence[Value],
        run: Sequence[Value],
        is_inside: Value,
        bounds: Bounds,
    ) -> None:
        with self.e.either(is_inside) as (inside, at_edge):
            with inside:
                for offset, code in zip(offsets, run, strict=True):
                    buffer.set_element(offset, code)
            with at_edge:
                for index, offset, code in zip(self._indices(first), offsets, run, strict=True):
                    column = self._offset(index, self.route.column)
                    with self.e.when((index < bounds.count) & (column < bounds.columns)):
                        buffer.set_element(offset, code)
