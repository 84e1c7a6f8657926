"""A chunk of a tile's rows, and the sweeps through it: the pivot, the folds and the stores.

Vectors run along lines. A line is a piece of one row. Where rows are interleaved, as in nchw over
c, it is one position of all the rows, and each lane has its own totals. A chunk is some positions
along the first extent of the rows, repeated at some positions along the second.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

from primlab.codegen.evaluation import Evaluation
from primlab.codegen.indexing import Jumps
from primlab.codegen.ir import I64, Pointer, Value
from primlab.codegen.loops import Access
from primlab.engines.cpu.buffers import Buffer, LaneOffset
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.reduce.running import Running
from primlab.engines.cpu.reduce.structure import Structure
from primlab.engines.cpu.reduce.tile import Tile
from primlab.memory.buffer import ALIGNMENT
from primlab.ops.formula import Fold, Load, Pivot, Term

_STRETCH = 4096  # elements of a line that are summed apart, or a long line's total would drift
_CHAINS = 4  # vectors under way at once, since each step of a sum or an exp waits for the last
_WIDE_BLOCK, _NARROW_BLOCK = 8, 64  # lines across rows that are folded in registers


class Operand(NamedTuple):
    buffer: Buffer
    size: Value
    ahead: Value  # from an element to the same one of the next chunk
    stride: Value  # from a row to the next; with wide rows, from a column to the next
    walks: list[Jumps]  # for each extent


class Line(NamedTuple):
    number: Value
    starts: list[Value]  # for each operand, the offset of the line
    buffers: list[Buffer]  # and the buffer from there on
    kept: Pointer


class Position(NamedTuple):
    """Where a vector is."""

    line: Line
    column: Value
    lanes: int
    live: Value | None  # the lanes that hold data, if the line ends in this vector
    of_rows: list[Value]  # the values of `Terms.of_rows` there

    @property
    def kept(self) -> Pointer:
        return self.line.kept + self.column


_Visit = Callable[[Value, int, Value | None], None]  # of a vector's column, lanes and live lanes
_Values = Callable[[Position], Evaluation]


class Chunk(NamedTuple):
    tile: Tile
    operands: list[Operand]
    origins: list[Value]  # for each operand; they start a block of it
    positions: Value
    repeats: Value
    kept: Pointer  # a number for each element, in lines of `pitch`
    pitch: Value
    may_overrun: Value  # these three are of the first output that has a value for each element
    streaming: Value
    fetches_output: Value

    @property
    def e(self) -> CpuEmitter:
        return self.tile.e

    @property
    def structure(self) -> Structure:
        return self.tile.structure

    @property
    def length(self) -> Value:
        """The elements behind each entry of the tile's arrays."""
        return self.positions * self.repeats

    def find_pivot(self) -> None:
        tile, pivot = self.tile, self.tile.terms.reducer.pivot
        if not pivot:
            return

        def values(position: Position) -> Evaluation:
            value_of = self._evaluation(position)
            if self.structure.is_kept:
                position.kept.store(value_of(pivot.term).spread(position.lanes))
            return value_of

        lanes = self.structure.lanes if pivot.op == "max" else _CHAINS * self.e.lanes
        self._fold([pivot], values, [tile.array(Pivot())], lanes)
        if pivot.op == "mean":
            tile.update(tile.array(Pivot()), lambda total: total / self.length.to(total.element))
        tile.work_out(tile.terms.after_pivot)

    def find_totals(self) -> None:
        terms = self.tile.terms
        pivot, folds, _ = terms.reducer

        def values(position: Position) -> Evaluation:
            if not terms.fetches_while_writing:
                self._fetch_next_chunk(position)
            for store in terms.stores[:1]:
                with self.e.when(self.fetches_output > 0):
                    self._fetch(store.operand, position, 0)
            value_of = self._evaluation(position, pivot.term if pivot else None)
            if self.structure.is_kept and terms.shared:
                position.kept.store(value_of(terms.shared).spread(position.lanes))
            return value_of

        chains = _CHAINS if len(folds) <= 2 else _CHAINS // 2  # all must stay in registers
        self._fold(folds, values, self.tile.totals, chains * self.e.lanes)

    def write(self) -> None:
        terms = self.tile.terms
        formula = terms.formula._replace(stores=terms.stores)

        def write(line: Line, column: Value, lanes: int, live: Value | None) -> None:
            position = Position(
                line, column, lanes, live, of_row or self._of_columns(column, lanes)
            )
            if terms.fetches_while_writing:
                self._fetch_next_chunk(position)
            all_codes = self._evaluation(position, terms.shared).stores(formula)
            for store, codes in zip(terms.stores, all_codes, strict=True):
                self._store(store.operand, position, codes.spread(lanes))

        with self._each_repeat() as repeat, self.e.loop(0, self._lines) as number:
            of_row = [] if self.structure.is_across else self._of_columns(number, 0)
            self._each_vector(self.structure.lanes, partial(write, self._line(number, repeat)))

    # Going through the chunk

    @property
    def _lines(self) -> Value:
        return self.positions if self.structure.is_across else self.tile.rows

    @property
    def _columns(self) -> Value:
        return self.tile.entries if self.structure.is_across else self.positions

    @property
    def _narrow(self) -> int:
        return min(self.structure.lanes, self.e.lanes)

    @contextlib.contextmanager
    def _each_repeat(self) -> Iterator[Value]:
        if len(self.structure.steps) == 1:
            yield self.e.integer(0)
        else:
            with self.e.loop(0, self.repeats) as repeat:
                yield repeat

    def _each_stretch(self, columns: Value) -> AbstractContextManager[tuple[Any, Value]]:
        """Only a row that is kept has lines long enough to need several."""
        if self.structure.is_kept:
            return self.e.blocks(0, columns, _STRETCH)
        return contextlib.nullcontext((0, columns))

    def _line(self, number: Value, repeat: Value) -> Line:
        def start(operand: Operand, origin: Value) -> Value:
            first, *others = operand.walks
            origin += first.offset(number) if self.structure.is_across else number * operand.stride
            return origin + others[0].offset(repeat) if others else origin

        starts = list(map(start, self.operands, self.origins))
        buffers = [own.buffer.moved(at) for own, at in zip(self.operands, starts, strict=True)]
        kept = self.kept + (repeat * self._lines + number) * self.pitch
        return Line(number, starts, buffers, kept)

    def _each_vector(self, lanes: int, visit: _Visit) -> None:
        with self.e.loop(0, self._columns.rounded_down(lanes), lanes) as column:
            visit(column, lanes, None)
        self._last_vectors(lanes, visit)

    def _last_vectors(self, lanes: int, visit: _Visit) -> None:
        """One register at a time."""
        whole = self._columns.rounded_down(lanes)
        with self.e.blocks(whole, self._columns - whole, self._narrow) as (column, live):
            visit(column, self._narrow, live)

    def _of_columns(self, entry: Value, lanes: int) -> list[Value]:
        return [(self.tile.array(term) + entry).load(lanes) for term in self.tile.terms.of_rows]

    # Folding

    def _fold(
        self, folds: Sequence[Fold], values: _Values, results: list[Pointer], lanes: int
    ) -> None:
        fold = self._fold_across if self.structure.is_across else self._fold_along
        running = Running(self.e, folds, self.kept.element, self.tile.terms.of_rows)
        fold(running, values, results, lanes)

    def _fold_along(
        self, running: Running, values: _Values, results: list[Pointer], lanes: int
    ) -> None:
        e, narrow = self.e, self._narrow
        with e.loop(0, self._lines) as row:
            totals, of_row = running.start(narrow), self._of_columns(row, 0)
            with self._each_repeat() as repeat:
                line = self._line(row, repeat)
                with self._each_stretch(self._columns.rounded_down(lanes)) as (first, count):
                    stretch = running.start(lanes)
                    with e.loop(first, first + count, lanes) as column:
                        running.step(stretch, values(Position(line, column, lanes, None, of_row)))
                    running.add(totals, running.narrowed(stretch, narrow))

                def add_last(column: Value, lanes: int, live: Value | None) -> None:
                    running.step(totals, values(Position(line, column, lanes, live, of_row)), live)

                self._last_vectors(lanes, add_last)
            for result, total in zip(results, running.narrowed(totals, 1), strict=True):
                result[row] = total.lane(0)

    def _fold_across(
        self, running: Running, values: _Values, results: list[Pointer], lanes: int
    ) -> None:
        e = self.e
        with e.loop(0, self._columns, e.lanes) as column:
            for result, nothing in zip(results, running.start(e.lanes), strict=True):
                (result + column).store(nothing.value)
        # Each line of a wide block is a stream of its own, and hardware follows only a few.
        block = e.where(self._columns > lanes, e.integer(_WIDE_BLOCK), _NARROW_BLOCK)
        with self._each_repeat() as repeat, e.blocks(0, self._lines, block) as (first, count):

            def add_block(column: Value, lanes: int, live: Value | None) -> None:
                totals, of_rows = running.start(lanes), self._of_columns(column, lanes)
                with e.loop(first, first + count) as number:
                    line = self._line(number, repeat)
                    running.step(totals, values(Position(line, column, lanes, live, of_rows)))
                running.add(totals, [(result + column).load(lanes) for result in results])
                for result, total in zip(results, totals, strict=True):
                    (result + column).store(total.value)

            self._each_vector(lanes, add_block)

    # Memory

    def _evaluation(self, position: Position, kept: Term | None = None) -> Evaluation:
        """`kept` is the term that the sweep before left in scratch, if the kernel keeps any."""
        tile, formula = self.tile, self.structure.formula

        def index() -> Value:
            assert formula.numbering is not None
            lanes = self.e.lane_numbers(position.lanes, I64)
            offsets = self._lane_offset(formula.numbering, position)(lanes)
            return position.line.starts[formula.numbering] + offsets

        known = list(zip(tile.terms.of_rows, position.of_rows, strict=True))
        if kept and self.structure.is_kept:
            known.append((kept, position.kept.load(position.lanes)))
        load = partial(self._load, position)
        return Evaluation(self.e, formula.real, tile.parameters, load, index=index).knowing(known)

    def _offset(self, place: int, column: Value) -> Value:
        """A column's offset from the start of its line."""
        operand = self.operands[place]
        is_contiguous = self.structure.accesses[place] is Access.contiguous
        if self.structure.is_across:
            return column if is_contiguous else column * operand.stride
        steps, jumps = operand.walks[0]
        return Jumps(steps, (1, *jumps[1:]) if is_contiguous else jumps).offset(column)

    def _lane_offset(self, place: int, position: Position) -> LaneOffset:
        return lambda lane: self._offset(place, position.column + lane)

    def _load(self, position: Position, term: Load) -> Value:
        place, lanes, live, most = term.operand, position.lanes, position.live, self.structure.lanes
        if lanes > most:
            starts = (position.column + lane for lane in range(0, lanes, most))
            pieces = (position._replace(column=start, lanes=most) for start in starts)
            return self.e.joined([self._load(piece, term) for piece in pieces])
        buffer = position.line.buffers[place].viewed_as(term.dtype)
        access, offset = self.structure.accesses[place], self._offset(place, position.column)
        if access is Access.strided:
            return buffer.gather(self._lane_offset(place, position), lanes, live)
        if access is Access.broadcast:
            return buffer.element(offset).spread(lanes)
        if live is None or self.e.can_mask(buffer.at(offset).element):
            return buffer.load(offset, lanes, live)
        return self.e.choose(  # a whole vector is quicker, if the buffer has one
            position.line.starts[place] + offset + lanes <= self.operands[place].size,
            lambda: buffer.load(offset, lanes),
            lambda: buffer.load(offset, lanes, live),
        )

    def _fetch(self, place: int, position: Position, ahead: Value | int) -> None:
        buffer = position.line.buffers[place]
        for lane in range(0, position.lanes, 8 * ALIGNMENT // buffer.dtype.bits):
            self.e.prefetch(buffer.at(self._offset(place, position.column + lane) + ahead), level=2)

    def _fetch_next_chunk(self, position: Position) -> None:
        for place in self.structure.prefetched:
            self._fetch(place, position, self.operands[place].ahead)

    def _store(self, place: int, position: Position, codes: Value) -> None:
        buffer, offset = position.line.buffers[place], self._offset(place, position.column)
        if self.structure.accesses[place] is not Access.contiguous:
            buffer.scatter(codes, self._lane_offset(place, position), position.live)
        elif place != self.tile.terms.stores[0].operand:
            buffer.store(codes, offset, position.live)
        elif position.live is None:
            buffer.store(codes, offset, streaming=self.streaming > 0)
        else:
            to_the_end = (self._lines - position.line.number) * self._columns - position.column
            buffer.store(
                codes, offset, self.e.where(self.may_overrun > 0, to_the_end, position.live)
            )
