"""The generator of streaming kernels: binary, eltwise, reorder and zero-pad, in any layout.

The kernel walks the boxes of a loop plan in tiles of rows by lanes. A transposed operand's tile is
first turned into scratch memory, so that the arithmetic sees only contiguous vectors.
"""

from typing import Any, NamedTuple

from primlab.codegen.evaluation import evaluate
from primlab.codegen.formula import Formula, Load
from primlab.codegen.ir import F64, I32, Pointer, Value, Variable
from primlab.codegen.loops import Access
from primlab.kernels.cpu.buffers import Buffer
from primlab.kernels.cpu.emitter import CpuEmitter
from primlab.memory.dtypes import DataType

STAGE_WORDS = 4096  # scratch for the tile of one transposed operand: half of a small L1 cache
STAGE_ALIGNMENT = 16  # its rows are padded to whole vectors of any instruction set


class StreamStructure(NamedTuple):
    formula: Formula
    dtypes: tuple[DataType, ...]  # for each operand; the first is dst
    accesses: tuple[Access, ...]


class Header(NamedTuple):
    """The table starts with this, the operands' addresses and the parameters. Boxes follow."""

    boxes: Any
    depth: Any  # the loops over tiles that each box has
    scratch: Any


class BoxHeader(NamedTuple):
    """Then come lines of an extent and strides: the start, the lane, the row, each tile loop.

    Beyond the operands' own, two more strides track a tile's first row and column.
    """

    tiles: Any
    valid: Any
    tile_rows: Any
    tile_columns: Any
    streaming: Any  # whether dst bypasses the caches
    may_overrun: Any  # whether a row's last vector may spill into the next row, written after it


class _Line(NamedTuple):
    extent: Value
    strides: list[Value]


def emit_stream(
    e: CpuEmitter,
    structure: StreamStructure,
    table: Value,
    thread: Value,
    part: Value,
    parts: Value,
) -> None:
    count, entries = len(structure.dtypes), e.pointer(table)
    header = entries.record(Header)
    entries += len(Header._fields)
    buffers = [Buffer(e, entries[i], dtype) for i, dtype in enumerate(structure.dtypes)]
    parameters = [entries[count + i].view(F64) for i in range(structure.formula.parameter_count)]
    entries += count + len(parameters)
    turned = [i for i, access in enumerate(structure.accesses) if access is Access.transposed]
    scratch = e.pointer(header.scratch, I32) + thread * (len(turned) * STAGE_WORDS)
    stages = {operand: scratch + place * STAGE_WORDS for place, operand in enumerate(turned)}
    line_size = 1 + count + 2

    with e.loop(0, header.boxes) as number:
        record = entries + number * (len(BoxHeader._fields) + (3 + header.depth) * line_size)
        box = record.record(BoxHeader)

        def line(place: Any) -> _Line:
            at = record + len(BoxHeader._fields) + place * line_size
            return _Line(at[0], [at[i] for i in range(1, line_size)])

        start, lane, row, innermost = map(line, range(4))
        writer = _TileWriter(e, structure, buffers, parameters, stages, box, lane, row)
        begin, end = box.tiles * part // parts, box.tiles * (part + 1) // parts
        # Divide only once for each run of the innermost tile loop.
        with e.loop(begin - begin % innermost.extent, end, innermost.extent) as run:
            offsets = [Variable(offset) for offset in start.strides]
            rest = Variable(run // innermost.extent)
            with e.loop(1, header.depth) as level:
                loop = line(3 + level)
                for offset, stride in zip(offsets, loop.strides, strict=True):
                    offset.value += rest.value % loop.extent * stride
                rest.value //= loop.extent
            with e.loop((begin - run).at_least(0), (end - run).at_most(innermost.extent)) as step:
                pairs = zip(offsets, innermost.strides, strict=True)
                writer.write([offset.value + step * stride for offset, stride in pairs])
        with e.when(box.streaming > 0):
            e.fence()


class _TileWriter(NamedTuple):
    e: CpuEmitter
    structure: StreamStructure
    buffers: list[Buffer]
    parameters: list[Value]
    stages: dict[int, Pointer]
    box: BoxHeader
    lane: _Line
    row: _Line

    def write(self, corner: list[Value]) -> None:
        e, box = self.e, self.box
        *offsets, first_row, first_column = corner
        rows = (self.row.extent - first_row).at_most(box.tile_rows)
        columns = (self.lane.extent - first_column).at_most(box.tile_columns)
        valid = (box.valid - first_column).at_most(columns).at_least(0)
        pitch = (valid + (STAGE_ALIGNMENT - 1)) & -STAGE_ALIGNMENT
        for operand in self.stages:
            self._turn(operand, offsets[operand], rows, valid, pitch)

        wide = min(16, 2 * e.lanes)  # two vectors at once hide each other's latency
        whole = valid & -wide
        with e.loop(0, rows) as r:
            starts = [
                at + r * stride for at, stride in zip(offsets, self.row.strides, strict=False)
            ]
            scalars = {
                operand: self.buffers[operand].element(starts[operand])
                for operand, access in enumerate(self.structure.accesses)
                if access is Access.broadcast
            }
            with e.loop(0, whole, wide) as column:
                codes = self._compute(starts, scalars, r * pitch, column, wide, None)
                self._store(codes, starts[0], column, None)
            with e.loop(whole, columns, e.lanes) as column:
                live = (valid - column).at_most(e.lanes)
                codes = e.choose(
                    live > 0,
                    lambda: self._compute(starts, scalars, r * pitch, column, e.lanes, live),
                    lambda: e.constant(0, self.buffers[0].code_type, e.lanes),
                )
                room = e.where(box.may_overrun > 0, (rows - r) * columns, columns) - column
                self._store(codes, starts[0], column, room.at_most(e.lanes))

    def _compute(
        self,
        starts: list[Value],
        scalars: dict[int, Value],
        stage_row: Value,
        column: Value,
        lanes: int,
        live: Value | None,
    ) -> Value:
        """The codes for some lanes of a row. Those from `live` on are padding, and zero."""
        e = self.e

        def load(term: Load) -> Value:
            operand, start = term.operand, starts[term.operand]
            buffer, access = (
                self.buffers[operand].viewed_as(term.dtype),
                self.structure.accesses[operand],
            )
            if access is Access.broadcast:
                return scalars[operand]
            if access is Access.transposed:
                return (self.stages[operand] + (stage_row + column)).load(lanes)
            if access is Access.contiguous:
                return buffer.load(start + column, lanes, live)
            stride = self.lane.strides[operand]
            return buffer.gather(lambda lane: start + (column + lane) * stride, lanes, live)

        (codes,) = evaluate(self.structure.formula, self.parameters, load)
        return (
            codes.spread(lanes) if live is None else e.where(e.first_lanes(live, lanes), codes, 0)
        )

    def _store(self, codes: Value, start: Value, column: Value, count: Value | None) -> None:
        dst, stride = self.buffers[0], self.lane.strides[0]
        if self.structure.accesses[0] is Access.contiguous:
            dst.store(codes, start + column, count, self.box.streaming > 0)
        else:
            dst.scatter(codes, lambda lane: start + (column + lane) * stride, count)

    def _turn(self, operand: int, offset: Value, rows: Value, columns: Value, pitch: Value) -> None:
        """Transpose a tile into its stage, four rows at a time.

        No edge needs a mask: the last column repeats, and the last four rows overlap those before.
        """
        e, buffer, stride = self.e, self.buffers[operand], self.lane.strides[operand]
        with e.loop(0, columns, e.lanes) as first:
            stage = self.stages[operand] + first
            tops = [offset + (first + i).at_most(columns - 1) * stride for i in range(e.lanes)]
            with e.either(rows >= 4) as (tall, short):
                with tall, e.loop(0, rows, 4) as nominal:
                    r = nominal.at_most(rows - 4)
                    for i, codes in enumerate(e.turned([buffer.load(top + r, 4) for top in tops])):
                        (stage + (r + i) * pitch).store(codes)
                with short, e.loop(0, rows) as r:
                    (stage + r * pitch).store(e.vector([buffer.element(top + r) for top in tops]))
