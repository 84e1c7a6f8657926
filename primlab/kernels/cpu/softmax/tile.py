"""One tile of a softmax: some rows, or one part of them, and the three steps on it.

Vectors run along the tile's lines. A line is a row. Where rows are interleaved, as in nchw over c,
it is one position of all the rows, and each lane has its own largest value and total.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from primlab.codegen.conversions import decode
from primlab.codegen.evaluation import evaluate
from primlab.codegen.formula import Formula, Load
from primlab.codegen.ir import I64, Pointer, Value, Variable
from primlab.codegen.loops import Access
from primlab.codegen.rows import DST, SRC, Walk
from primlab.codegen.softmax import Normalization, least
from primlab.kernels.cpu.buffers import Buffer
from primlab.kernels.cpu.emitter import CpuEmitter
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType


class Structure(NamedTuple):
    """Tuples have an entry for each operand."""

    formula: Formula
    normalization: Normalization
    dtypes: tuple[DataType, ...]
    steps: tuple[Dims, ...]  # of the walks along a row
    accesses: tuple[Access, ...]  # along a line
    lanes: int  # of the widest vector
    is_across: bool  # a line crosses the rows


class Operand(NamedTuple):
    buffer: Buffer
    origin: Value  # the offset of the tile's first row
    row_stride: Value
    walk: Walk


class Spot(NamedTuple):
    """Where a vector is."""

    line: Value
    column: Value
    lanes: int
    live: Value | None  # the lanes that hold data, if the line ends in this vector


class Tile(NamedTuple):
    e: CpuEmitter
    structure: Structure
    operands: list[Operand]
    parameters: list[Value]
    rows: Value
    start: Value  # the first position
    positions: Value
    largest: Pointer  # for each row
    totals: Pointer
    kept: Pointer  # for each element, in lines of `pitch`
    pitch: Value
    next_tile: Value  # in src
    src_size: Value
    may_overrun: Value
    streaming: Value

    def find_largest(self) -> None:
        """The one reading of src. The numbers stay in `kept`."""

        def read(spot: Spot) -> Value:
            self._kept_at(spot).store(x := self._read(spot))
            return x

        self._fold(read, Value.at_least, least(self.kept.element), self.largest)

    def add_up(self) -> None:
        """This is arithmetic alone, so the memory has time to fetch what comes next."""
        normalization = self.structure.normalization

        def term(spot: Spot) -> Value:
            if spot.live is None:
                self._prefetch(spot)
            place = self._kept_at(spot)
            kept = normalization.kept(place.load(spot.lanes), self._of_row(self.largest, spot))
            place.store(kept)
            return normalization.term(kept)

        self._fold(term, operator.add, 0, self.totals)

    def make_factors(self) -> None:
        """Each takes the place of its total."""
        factor, lanes = self.structure.normalization.factor, self.e.lanes
        with self.e.loop(0, self.rows, lanes) as row:
            (self.totals + row).store(factor((self.totals + row).load(lanes)))

    def write_kept(self) -> None:
        self._write(lambda spot: self._kept_at(spot).load(spot.lanes))

    def write_afresh(self) -> None:
        """For a part of long rows, once their largest values and factors are known."""
        kept = self.structure.normalization.kept
        self._write(lambda spot: kept(self._read(spot), self._of_row(self.largest, spot)))

    def _write(self, kept: Callable[[Spot], Value]) -> None:
        normalization = self.structure.normalization

        def write(spot: Spot) -> None:
            result = normalization.result(kept(spot), self._of_row(self.totals, spot))
            self._store(spot, self._finished(spot, result))

        with self.e.loop(0, self._lines) as line:
            self._whole_vectors(line, write)
            self._last_vectors(line, write)

    # Going through the tile

    @property
    def _lines(self) -> Value:
        return self.positions if self.structure.is_across else self.rows

    @property
    def _columns(self) -> Value:
        return self.rows if self.structure.is_across else self.positions

    @property
    def _narrow(self) -> int:
        return min(self.structure.lanes, self.e.lanes)

    def _whole_vectors(self, line: Value, visit: Callable[[Spot], None]) -> None:
        lanes = self.structure.lanes
        with self.e.loop(0, self._columns.rounded_down(lanes), lanes) as column:
            visit(Spot(line, column, lanes, None))

    def _last_vectors(self, line: Value, visit: Callable[[Spot], None]) -> None:
        whole = self._columns.rounded_down(self.structure.lanes)
        with self.e.blocks(whole, self._columns - whole, self._narrow) as (column, live):
            visit(Spot(line, column, self._narrow, live))

    def _fold(
        self,
        value_at: Callable[[Spot], Value],
        combine: Callable[[Value, Value], Value],
        start: float,
        results: Pointer,
    ) -> None:
        """Combine the values of each row."""
        e, lanes = self.e, self.structure.lanes
        nothing = e.constant(start, results.element, lanes)

        def into_results(spot: Spot) -> None:
            (results + spot.column).store(combine(self._of_row(results, spot), value_at(spot)))

        def into(running: Variable) -> Callable[[Spot], None]:
            def visit(spot: Spot) -> None:
                running.value = combine(running.value, value_at(spot))

            return visit

        if self.structure.is_across:
            with e.loop(0, self.rows, lanes) as row:
                (results + row).store(nothing)
            with e.loop(0, self._lines) as line:
                self._whole_vectors(line, into_results)
                self._last_vectors(line, into_results)
            return
        with e.loop(0, self._lines) as line:
            self._whole_vectors(line, into(wide := Variable(nothing)))
            narrow = Variable(e.folded(wide.value, self._narrow, combine))
            self._last_vectors(line, into(narrow))
            results[line] = e.folded(narrow.value, 1, combine).lane(0)

    def _of_row(self, numbers: Pointer, spot: Spot) -> Value:
        is_across = self.structure.is_across
        return (numbers + spot.column).load(spot.lanes) if is_across else numbers[spot.line]

    # Memory

    def _kept_at(self, spot: Spot) -> Pointer:
        return self.kept + spot.line * self.pitch + spot.column

    def _offset(self, place: int, spot: Spot, lane: Any = 0) -> Value:
        _, origin, row_stride, walk = self.operands[place]
        is_contiguous, column = (
            self.structure.accesses[place] is Access.contiguous,
            spot.column + lane,
        )
        if self.structure.is_across:
            line = origin + walk.offset(self.start + spot.line)
            return line + (column if is_contiguous else column * row_stride)
        if is_contiguous:
            walk = walk._replace(jumps=(1, *walk.jumps[1:]))
        return origin + spot.line * row_stride + walk.offset(self.start + column)

    def _load(self, place: int, spot: Spot) -> Value:
        buffer, access = self.operands[place].buffer, self.structure.accesses[place]
        if access is Access.strided:
            return buffer.gather(
                lambda lane: self._offset(place, spot, lane), spot.lanes, spot.live
            )
        offset = self._offset(place, spot)
        if access is Access.broadcast:
            return buffer.element(offset).spread(spot.lanes)
        if place == SRC and spot.live is not None:  # a whole vector is quicker, if it is there
            return buffer.load(offset, spot.lanes, (self.src_size - offset).at_most(spot.lanes))
        return buffer.load(offset, spot.lanes, spot.live)

    def _read(self, spot: Spot) -> Value:
        """Past the end of the line it is -inf, which adds nothing to a total."""
        e, x = self.e, decode(self._load(SRC, spot), self.structure.dtypes[SRC], self.kept.element)
        return x if spot.live is None else e.where(e.first_lanes(spot.live, x.lanes), x, -math.inf)

    def _prefetch(self, spot: Spot) -> None:
        src, dst = self.operands[SRC].buffer, self.operands[DST].buffer
        self.e.prefetch(src.at(self._offset(SRC, spot) + self.next_tile), level=2)
        with self.e.when(self.streaming.equals(0)):
            self.e.prefetch(dst.at(self._offset(DST, spot)), level=2)

    def _finished(self, spot: Spot, result: Value) -> Value:
        """Through the scales and the post-ops."""
        formula = self.structure.formula

        def load(term: Load) -> Value:
            return self._load(term.operand, spot)

        def index() -> Value:
            assert formula.numbering is not None
            return self._offset(formula.numbering, spot, self.e.lane_numbers(spot.lanes, I64))

        return evaluate(formula, self.parameters, load, lambda: result, index)[0]

    def _store(self, spot: Spot, codes: Value) -> None:
        dst = self.operands[DST].buffer
        if self.structure.accesses[DST] is not Access.contiguous:
            dst.scatter(codes, lambda lane: self._offset(DST, spot, lane), spot.live)
        elif spot.live is None:
            dst.store(codes, self._offset(DST, spot), streaming=self.streaming > 0)
        else:
            rest_of_tile = (self._lines - spot.line) * self._columns - spot.column
            room = self.e.where(self.may_overrun > 0, rest_of_tile, spot.live)
            dst.store(codes, self._offset(DST, spot), room)
