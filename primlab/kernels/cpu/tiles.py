"""One tile of a streaming kernel: load each operand, apply the formula, store."""

from collections.abc import Callable
from typing import NamedTuple

from primlab.codegen.evaluation import evaluate
from primlab.codegen.formula import Formula, Load
from primlab.codegen.ir import I32, I64, Value
from primlab.codegen.loops import Access
from primlab.kernels.cpu.buffers import Buffer
from primlab.kernels.cpu.emitter import CpuEmitter
from primlab.memory.dtypes import DataType

STRIP = 16  # columns that are transposed at once: a cache line of f32
_Known = dict[int, Value]  # by operand, codes that are loaded already


class StreamStructure(NamedTuple):
    formula: Formula
    dtypes: tuple[DataType, ...]  # for each operand; the first is dst
    accesses: tuple[Access, ...]

    def operands(self, access: Access) -> list[int]:
        return [operand for operand, own in enumerate(self.accesses) if own is access]

    @property
    def is_light(self) -> bool:
        """Whether the formula is short enough to be worth repeating for four rows."""
        is_narrow = any(dtype.bits <= 8 and not dtype.is_integer for dtype in self.dtypes)
        return len(self.dtypes) + self.formula.parameter_count <= 4 and not is_narrow


class Tile(NamedTuple):
    """Lists have an entry for each operand. Columns from `valid` on are padding."""

    e: CpuEmitter
    structure: StreamStructure
    buffers: list[Buffer]
    parameters: list[Value]
    corner: list[Value]
    lane_strides: list[Value]
    row_strides: list[Value]
    next_tile: list[Value]
    rows: Value
    columns: Value
    valid: Value
    streaming: Value
    may_overrun: Value

    def write(self) -> None:
        if self.structure.operands(Access.transposed):
            self._write_edge()  # first, since it may overrun into what the strips then write
            self._write_strips()
        else:
            self._write_rows()

    def _start(self, operand: int, row: Value) -> Value:
        return self.corner[operand] + row * self.row_strides[operand]

    def _write_rows(self) -> None:
        e, wide = self.e, self.e.wide_lanes
        whole = self.valid & -wide
        with e.loop(0, self.rows) as row:
            scalars = {
                operand: self.buffers[operand].element(self._start(operand, row))
                for operand in self.structure.operands(Access.broadcast)
            }
            with e.loop(0, whole, wide) as column:
                self._write_whole(row, column, wide, scalars)
            with e.loop(whole, self.columns, e.lanes) as column:
                live = (self.valid - column).at_most(e.lanes).at_least(0)
                self._write_part(row, column, live, scalars)

    def _write_whole(self, row: Value, column: Value, lanes: int, known: _Known) -> None:
        self._store(self._compute(row, column, lanes, None, known).spread(lanes), row, column, None)

    def _write_part(self, row: Value, column: Value, live: Value, known: _Known) -> None:
        e, lanes = self.e, self.e.lanes
        codes = e.where(
            e.first_lanes(live, lanes), self._compute(row, column, lanes, live, known), 0
        )
        self._store_part(codes, row, column)

    def _store_part(self, codes: Value, row: Value, column: Value) -> None:
        room = (
            self.e.where(self.may_overrun, (self.rows - row) * self.columns, self.columns) - column
        )
        self._store(codes, row, column, room.at_most(codes.lanes))

    def _compute(
        self, row: Value, column: Value, lanes: int, live: Value | None, known: _Known
    ) -> Value:
        def load(term: Load) -> Value:
            operand, access = term.operand, self.structure.accesses[term.operand]
            if operand in known:
                return known[operand]
            buffer, start = self.buffers[operand].viewed_as(term.dtype), self._start(operand, row)
            if access is Access.broadcast:
                return buffer.element(start)
            if access is Access.contiguous:
                return buffer.load(start + column, lanes, live)
            stride = self.lane_strides[operand]
            return buffer.gather(lambda lane: start + (column + lane) * stride, lanes, live)

        (codes,) = evaluate(self.structure.formula, self.parameters, load)
        return codes

    def _store(self, codes: Value, row: Value, column: Value, count: Value | None) -> None:
        dst, start, stride = self.buffers[0], self._start(0, row), self.lane_strides[0]
        if self.structure.accesses[0] is Access.contiguous:
            dst.store(codes, start + column, count, self.streaming)
        else:
            dst.scatter(codes, lambda lane: start + (column + lane) * stride, count)

    def _write_strips(self) -> None:
        """The whole strips of a tile with transposed operands, four rows at a time."""
        e, columns, rows = self.e, self.valid & -STRIP, self.rows & -4
        with e.loop(0, rows, 4) as row, e.loop(0, columns, STRIP) as column:

            def top(operand: int, lane: int) -> Value:
                stride = self.lane_strides[operand]
                return self.corner[operand] + column * stride + lane * stride

            self._prefetch(row, column)
            self._write_four_rows(
                row, STRIP, top, lambda r, known: self._write_whole(r, column, STRIP, known)
            )
        with e.loop(rows, self.rows) as row, e.loop(0, columns, STRIP) as column:
            self._write_whole(row, column, STRIP, {})

    def _prefetch(self, row: Value, column: Value) -> None:
        """Four rows ask for four lines of the next tile: no hardware follows so many streams."""
        for operand in self.structure.operands(Access.transposed):
            stride, first = self.lane_strides[operand], column + (row & STRIP - 1)
            line = self.corner[operand] + self.next_tile[operand] + (row & -STRIP) + first * stride
            for i in range(4):
                self.e.prefetch(self.buffers[operand].at(line + i * stride), level=2)

    def _write_edge(self) -> None:
        """The columns after the last strip, from right to left. No load passes the last column."""
        e, lanes, first = self.e, self.e.lanes, self.valid & -STRIP
        vectors = (self.columns - first + (lanes - 1)) // lanes
        with e.when(vectors > 0):
            tops = {i: e.local(I64, STRIP) for i in self.structure.operands(Access.transposed)}
            clamped = (e.lane_numbers(STRIP, I64) + first).at_most(self.valid - 1)
            for operand, table in tops.items():
                table.store(clamped * self.lane_strides[operand] + self.corner[operand])
            with e.blocks(0, self.rows, 4) as (row, height), e.loop(0, vectors) as from_right:
                place = (vectors - 1 - from_right) * lanes
                column = first + place
                live = (self.valid - column).at_most(lanes)

                def write(row: Value, known: _Known) -> None:
                    self._write_part(row, column, live, known)

                with e.when(live <= 0), e.loop(row, row + height) as r:
                    self._store_part(e.constant(0, self.buffers[0].code_type, lanes), r, column)
                with e.when(live > 0), e.either(height.equals(4)) as (tall, short):
                    with tall:
                        self._write_four_rows(
                            row, lanes, lambda i, lane: tops[i][place + lane], write
                        )
                    with short, e.loop(row, row + height) as r:
                        write(r, {})

    def _write_four_rows(
        self,
        row: Value,
        lanes: int,
        top: Callable[[int, int], Value],
        write: Callable[[Value, _Known], None],
    ) -> None:
        """`top` gives the offset of a lane's column in an operand."""
        e = self.e
        turned = {
            i: e.turned([self.buffers[i].load(top(i, lane) + row, 4) for lane in range(lanes)])
            for i in self.structure.operands(Access.transposed)
        }
        if self.structure.is_light:
            for i in range(4):
                write(row + i, {operand: rows[i] for operand, rows in turned.items()})
            return
        spilled = {operand: e.local(I32, 4 * lanes) for operand in turned}
        for operand, rows in turned.items():
            spilled[operand].store(e.joined(rows))
        with e.loop(0, 4) as r:
            write(row + r, {i: (rows + r * lanes).load(lanes) for i, rows in spilled.items()})
