"""One tile of a map kernel: load each operand, apply the formula, store."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from primlab.codegen.evaluation import evaluate
from primlab.codegen.ir import I32, I64, Value, Variable
from primlab.codegen.loops import Access
from primlab.engines.cpu.buffers import Buffer
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Formula, Load

STRIP = 16  # columns that are transposed at once: a cache line of f32
NARROW = 2, 3  # columns too few for the shortest vector
_LIGHT_WEIGHT = 12


class MapStructure(NamedTuple):
    formula: Formula
    dtypes: tuple[DataType, ...]  # for each operand; the first is dst
    accesses: tuple[Access, ...]

    def operands(self, access: Access) -> list[int]:
        return [operand for operand, own in enumerate(self.accesses) if own is access]

    @property
    def is_light(self) -> bool:
        """Whether the formula is so short that loop overhead shows, and repeating it is cheap."""
        return self.formula.weight <= _LIGHT_WEIGHT

    @property
    def can_interleave(self) -> bool:
        transposed, strided = map(self.operands, (Access.transposed, Access.strided))
        return self.is_light and bool(transposed) and not strided


class _Row(NamedTuple):
    buffers: list[Buffer]  # for each operand, from the row's first element
    known: dict[int, Value]  # by operand, codes that are loaded already


class Tile(NamedTuple):
    """Lists have an entry for each operand. Columns from `valid` on are padding."""

    e: CpuEmitter
    structure: MapStructure
    buffers: list[Buffer]  # from the tile's first element
    parameters: list[Value]
    lane_strides: Sequence[Value]
    row_strides: Sequence[Value]
    next_tile: Sequence[Value]
    rows: Value
    columns: Value
    valid: Value
    streaming: Value | None
    from_memory: Value
    may_overrun: Value
    interleaves: Value

    def write(self) -> None:
        if self.structure.operands(Access.transposed):
            rest = self._write_interleaved() if self.structure.can_interleave else self
            rest._write_padding()  # from right to left, since each part may overrun into the next
            rest._write_edge()
            rest._write_strips()
            return
        e, is_written = self.e, Variable(self.e.integer(0))
        for lanes in (4, 8, 16) if self.structure.is_light else ():  # rows of one block: nChw8c
            with e.when(self.valid.equals(lanes) & self.columns.equals(lanes)):
                is_written.value = e.integer(1)
                with e.loop(0, self.rows) as row:
                    self._write_lanes(self._row(row), e.integer(0), lanes)
        with e.when(is_written.value.equals(0)):
            self._write_rows()

    def _row(self, row: Value, transposed: dict[int, Value] | None = None) -> _Row:
        pairs = zip(self.buffers, self.row_strides, strict=False)
        buffers = [buffer.moved(row * stride) for buffer, stride in pairs]
        broadcast = self.structure.operands(Access.broadcast)
        scalars = {operand: buffers[operand].element(self.e.integer(0)) for operand in broadcast}
        return _Row(buffers, scalars | (transposed or {}))

    def _room(self, row: Value, column: Value) -> Value:
        """How many elements may be stored from a place on."""
        rest_of_tile = (self.rows - row) * self.columns
        return self.e.where(self.may_overrun, rest_of_tile, self.columns) - column

    def _write_rows(self) -> None:
        e, wide = self.e, self.e.wide_lanes
        whole = self.valid.rounded_down(wide)
        with e.loop(0, self.rows) as number:
            row = self._row(number)
            with e.loop(0, whole, wide) as column:
                self._write_lanes(row, column, wide)
            with e.loop(whole, self.columns, e.lanes) as column:
                live = (self.valid - column).at_most(e.lanes).at_least(0)
                self._write_lanes(row, column, e.lanes, live, self._room(number, column))

    def _write_lanes(
        self,
        row: _Row,
        column: Value,
        lanes: int,
        live: Value | None = None,
        room: Value | None = None,
    ) -> None:
        """Compute `live` lanes, clear the others, and store as many as there is `room` for."""

        def load(term: Load) -> Value:
            if term.operand in row.known:
                return row.known[term.operand]
            buffer = row.buffers[term.operand].viewed_as(term.dtype)
            stride = self.lane_strides[term.operand]
            if self.structure.accesses[term.operand] is Access.contiguous:
                return buffer.load(column, lanes, live)
            return buffer.gather(lambda lane: (column + lane) * stride, lanes, live)

        def index() -> Value:
            """The numbering has one byte an element, from address 0."""
            operand = self.structure.formula.numbering
            assert operand is not None
            steps = (self.e.lane_numbers(lanes, I64) + column) * self.lane_strides[operand]
            return steps + row.buffers[operand].at(self.e.integer(0)).address

        formula = self.structure.formula
        codes, *others = evaluate(self.e, formula, self.parameters, load, index=index)
        for store, other in zip(formula.stores[1:], others, strict=True):  # dense, and like dst
            row.buffers[store.operand].store(other.spread(lanes), column, live)
        if live is not None:
            codes = self.e.where(self.e.first_lanes(live, lanes), codes, 0)
        self._store(row.buffers[0], codes.spread(lanes), column, room)

    def _store(self, dst: Buffer, codes: Value, column: Value, room: Value | None) -> None:
        if self.structure.accesses[0] is Access.contiguous:
            dst.store(codes, column, room, self.streaming)
        else:
            count = None if room is None else room.at_most(codes.lanes)
            dst.scatter(codes, lambda lane: (column + lane) * self.lane_strides[0], count)

    def _write_interleaved(self) -> "Tile":
        """Narrow rows that touch are one run, so a vector holds several. Gives the rows left."""
        e, lanes, cached = self.e, self.e.lanes, self._replace(streaming=None)
        done = e.where(self.interleaves, self.rows.rounded_down(lanes), 0)
        for width in NARROW:
            with e.when(self.columns.equals(width)), e.loop(0, done, lanes) as first:
                row, vectors = self._row(first), {}
                for operand, tops in self._column_offsets(range(width)).items():
                    columns = [row.buffers[operand].load(top, lanes) for top in tops]
                    vectors[operand] = e.interleaved(columns)
                for v in range(width):
                    known = row.known | {operand: own[v] for operand, own in vectors.items()}
                    cached._write_lanes(row._replace(known=known), e.integer(v * lanes), lanes)
        pairs = zip(self.buffers, self.row_strides, strict=False)
        buffers = [buffer.moved(done * stride) for buffer, stride in pairs]
        return self._replace(buffers=buffers, rows=self.rows - done)

    def _write_strips(self) -> None:
        """The whole strips of a tile with transposed operands, four rows at a time."""
        e, columns, rows = self.e, self.valid.rounded_down(STRIP), self.rows.rounded_down(4)
        tops = self._column_offsets(range(STRIP))

        def write(tile: Tile, row: Value, column: Value) -> None:
            write_row = partial(tile._write_lanes, column=column, lanes=STRIP)
            tile._write_four_rows(row, column, tops, write_row)

        with e.either(self.from_memory) as (far, near):
            # From memory, write dst in long runs. In the caches, use up each source line first.
            with far, e.loop(0, rows, 4) as row, e.loop(0, columns, STRIP) as column:
                self._prefetch(row, column)
                write(self, row, column)
            with near, e.loop(0, columns, STRIP) as column, e.loop(0, rows, 4) as row:
                write(self._replace(streaming=None), row, column)
        with e.loop(rows, self.rows) as row, e.loop(0, columns, STRIP) as column:
            self._write_lanes(self._row(row), column, STRIP)

    def _column_offsets(self, columns: Sequence[Value | int]) -> dict[int, list[Value]]:
        """For each transposed operand."""
        operands = self.structure.operands(Access.transposed)
        return {i: [self.lane_strides[i] * column for column in columns] for i in operands}

    def _prefetch(self, row: Value, column: Value) -> None:
        """Four rows ask for four lines of the next tile: hardware follows too few streams."""
        for operand in self.structure.operands(Access.transposed):
            stride, first = self.lane_strides[operand], column + (row & (STRIP - 1))
            line = self.next_tile[operand] + row.rounded_down(STRIP) + first * stride
            for i in range(4):
                self.e.prefetch(self.buffers[operand].at(line + i * stride), level=2)

    def _write_edge(self) -> None:
        """The strip in which the data end. No load passes the last column: that one repeats."""
        e, first = self.e, self.valid.rounded_down(STRIP)
        live, width = self.valid - first, (self.columns - first).at_most(STRIP)
        done = Variable(e.integer(0))
        with e.when(live > 0):
            places = [(live - 1).at_most(lane) for lane in range(STRIP)]
            # Where a whole store is safe, use the narrowest vector that covers the strip.
            for narrower, lanes in pairwise((0, 4, 8, STRIP) if self.structure.is_light else ()):
                with e.when((width > narrower) & (width <= lanes)):
                    # A store overruns into three rows at most, which must be this tile's own.
                    overrunning = e.where(self.may_overrun, (self.rows - 3).at_least(0), 0)
                    safe_rows = e.where(width.equals(lanes), self.rows, overrunning)
                    done.value = safe_rows.rounded_down(4)
                    tile = self if lanes == STRIP else self._replace(streaming=None)
                    write = partial(tile._write_lanes, column=first, lanes=lanes, live=live)
                    tops = self._column_offsets(places[:lanes])
                    with e.loop(0, done.value, 4) as row:
                        self._write_four_rows(row, first, tops, write)
            write = partial(self._write_lanes, column=first, lanes=STRIP, live=live, room=width)
            with e.loop(done.value, self.rows.rounded_down(4), 4) as row:
                self._write_four_rows(row, first, self._column_offsets(places), write, is_rare=True)
            with e.loop(self.rows.rounded_down(4), self.rows) as row:
                write(self._row(row))

    def _write_padding(self) -> None:
        """The strips that hold no data at all."""
        e, first = self.e, (self.valid + (STRIP - 1)).rounded_down(STRIP)
        zeros = e.constant(0, self.buffers[0].code_type, e.lanes)
        with e.loop(first, self.columns, e.lanes) as column, e.loop(0, self.rows) as row:
            dst = self.buffers[0].moved(row * self.row_strides[0])
            self._store(dst, zeros, column, self.columns - column)

    def _write_four_rows(
        self,
        row: Value,
        first: Value,
        tops: dict[int, list[Value]],
        write: Callable[[_Row], None],
        is_rare: bool = False,
    ) -> None:
        """Transpose four rows of the columns that lie at `tops` from column `first`."""
        e, transposed = self.e, {}
        for operand, offsets in tops.items():
            buffer = self.buffers[operand].moved(row + first * self.lane_strides[operand])
            transposed[operand] = e.transposed([buffer.load(offset, 4) for offset in offsets])
            lanes = len(offsets)
        below = self._replace(buffers=self._row(row).buffers)
        if self.structure.is_light and not is_rare:
            for i in range(4):
                known = {operand: own[i] for operand, own in transposed.items()}
                write(below._row(e.integer(i), known))
            return
        spilled = {operand: e.local(I32, 4 * lanes) for operand in transposed}
        for operand, rows in transposed.items():
            spilled[operand].store(e.joined(rows))
        with e.loop(0, 4) as r:
            write(below._row(r, {i: (rows + r * lanes).load(lanes) for i, rows in spilled.items()}))
