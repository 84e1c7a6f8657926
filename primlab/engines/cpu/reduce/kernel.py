"""The generator of reduce kernels. A thread takes its share of the tasks.

A task is a tile of rows, or one part of those rows. It measures them chunk by chunk, and then
finishes them. Rows of several parts take two launches: one measures, and the other finishes.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from primlab.codegen.conversions import real_type
from primlab.codegen.indexing import Jumps
from primlab.codegen.ir import F64, Pointer, Value, Variable
from primlab.engines.cpu.buffers import Buffer
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.reduce.chunk import Chunk, Operand
from primlab.engines.cpu.reduce.structure import Structure, Terms
from primlab.engines.cpu.reduce.tile import States, Tile


class Header(NamedTuple):
    """The table starts with this, the parameters, and an `ExtentEntry` for each extent of a row.

    Each operand follows with an `OperandEntry` and the jumps of its walks; and then each loop over
    the rows, innermost first, with its extent and strides.
    """

    measures: Any
    finishes: Any
    tasks: Any
    loops: Any
    tile_rows: Any
    width: Any  # the columns of each row
    chunks: Any  # of a row
    parts: Any
    room: Any  # of each of a tile's arrays
    pitch: Any  # of the lines that are kept
    scratch: Any  # of the first thread: a tile's states, its arrays, and what is kept
    thread_bytes: Any
    part_states: Any  # where each task leaves its states, if rows have several parts
    may_overrun: Any  # whether a line's last vector may spill into the next line, written after it
    streaming: Any  # whether the output bypasses the caches
    fetches_output: Any


class ExtentEntry(NamedTuple):
    length: Any
    in_a_chunk: Any
    chunks: Any


class OperandEntry(NamedTuple):
    address: Any
    offset: Any
    size: Any
    ahead: Any
    stride: Any


def emit_reduce(
    e: CpuEmitter, structure: Structure, table: Value, thread: Value, share: Value, shares: Value
) -> None:
    kernel = _Kernel(e, structure, e.pointer(table), thread)
    header, terms = kernel.header, kernel.terms
    begin, end = header.tasks * share // shares, header.tasks * (share + 1) // shares
    with e.loop(begin, end) as task:
        part = kernel.part_of(task)
        tile = kernel.tile(task // kernel.parts)
        is_new = task.equals(begin) | part.equals(0)  # else the tile's arrays are still good
        with e.when(is_new):
            tile.work_out(terms.given)
        with e.when(header.measures > 0):
            kernel.measure(tile, task)
        with e.when(header.finishes > 0):
            with e.when(is_new):
                kernel.join(tile, task)
                tile.work_out(terms.after_totals)
            if terms.row_stores:
                with e.when(part.equals(0)):
                    tile.write_row_outputs()
            if terms.stores:
                with kernel.each_chunk(tile, part) as chunk:
                    chunk.write()
    with e.when(header.streaming > 0):
        e.fence()


class _Kernel:
    """The table's entries, and the steps of a task."""

    def __init__(self, e: CpuEmitter, structure: Structure, table: Pointer, thread: Value) -> None:
        self.e, self.structure, self.terms = e, structure, Terms(structure.formula)
        self._next = table
        self.header = header = Header(*self._read(len(Header._fields)))
        self.parameters = [x.view(F64) for x in self._read(structure.formula.parameter_count)]
        self.extents = [ExtentEntry(*self._read(len(ExtentEntry._fields))) for _ in structure.steps]
        self.operands, self.offsets = [], []
        for place, dtype in enumerate(structure.dtypes):
            address, offset, *others = self._read(len(OperandEntry._fields))
            size, ahead, stride = others
            walks = [Jumps(own[place], self._read(len(own[place]))) for own in structure.steps]
            self.operands.append(Operand(Buffer(e, address, dtype), size, ahead, stride, walks))
            self.offsets.append(offset)

        self.parts = e.integer(1) if structure.is_kept else header.parts
        self.width = header.width if structure.has_wide_rows else e.integer(1)
        folds, real = len(self.terms.reducer.folds), real_type(structure.formula.real)
        scratch = e.pointer(header.scratch + thread * header.thread_bytes, F64)
        self.states = States(scratch, header.room, folds)
        self.part_states = self.states._replace(start=e.pointer(header.part_states, F64))
        self.arrays = e.pointer(self.states.later(e.integer(1)).start.address, real)
        self.kept = self.arrays + header.room * (1 + folds + len(self.terms.derived))

    def _read(self, count: int) -> tuple[Value, ...]:
        at, self._next = self._next, self._next + count
        return tuple(at[place] for place in range(count))

    def _loop(self, level: Value | int) -> list[Value]:
        size = 1 + len(self.operands)
        return [(self._next + level * size)[place] for place in range(size)]

    def part_of(self, task: Value) -> Value:
        return task % self.parts

    def tile(self, number: Value) -> Tile:
        header, (extent, *row_strides) = self.header, self._loop(0)
        tiles = (extent + header.tile_rows - 1) // header.tile_rows
        first_row, rest = number % tiles * header.tile_rows, Variable(number // tiles)
        pairs = zip(self.offsets, row_strides, strict=True)
        origins = [Variable(offset + first_row * stride) for offset, stride in pairs]
        with self.e.loop(1, header.loops) as level:
            count, *strides = self._loop(level)
            for origin, stride in zip(origins, strides, strict=True):
                origin.value += rest.value % count * stride
            rest.value //= count
        return Tile(
            self.e,
            self.structure,
            self.terms,
            self.parameters,
            [operand.buffer for operand in self.operands],
            [origin.value for origin in origins],
            row_strides,
            rows=(extent - first_row).at_most(header.tile_rows),
            width=self.width,
            arrays=self.arrays,
            room=header.room,
        )

    @contextlib.contextmanager
    def each_chunk(self, tile: Tile, part: Value) -> Iterator[Chunk]:
        header, is_one = self.header, self.structure.is_kept
        bounds = (header.chunks * (part + step) // self.parts for step in (0, 1))
        with contextlib.nullcontext(part) if is_one else self.e.loop(*bounds) as number:
            origins, sizes = list(tile.origins), []
            for level, extent in enumerate(self.extents):
                is_last = level == len(self.extents) - 1
                start = (number if is_last else number % extent.chunks) * extent.in_a_chunk
                number //= extent.chunks
                sizes.append((extent.length - start).at_most(extent.in_a_chunk))
                for place, operand in enumerate(self.operands):
                    origins[place] += operand.walks[level].offset(start)
            yield Chunk(
                tile,
                self.operands,
                origins,
                positions=sizes[0],
                repeats=sizes[1] if sizes[1:] else self.e.integer(1),
                kept=self.kept,
                pitch=header.pitch,
                may_overrun=header.may_overrun,
                streaming=header.streaming,
                fetches_output=header.fetches_output,
            )

    @property
    def _merges(self) -> Value:
        return self.header.chunks * self.width > 1

    def measure(self, tile: Tile, task: Value) -> None:
        """The totals of one chunk stay in the tile's arrays. Those of several go to states."""
        e, may_merge = self.e, not self.structure.is_kept
        address = e.where(
            self.parts > 1, self.part_states.later(task).start.address, self.states.start.address
        )
        states = self.states._replace(start=e.pointer(address, F64))
        if may_merge:
            with e.when(self._merges):
                tile.clear(states)
        with self.each_chunk(tile, self.part_of(task)) as chunk:
            chunk.find_pivot()
            chunk.find_totals()
            if may_merge:
                with e.when(self._merges):
                    tile.add_chunk(states, chunk.length)

    def join(self, tile: Tile, task: Value) -> None:
        """Bring the totals of whole rows into the tile's arrays."""
        if self.structure.is_kept:
            return
        e, first = self.e, task - self.part_of(task)
        with e.when(self._merges):
            with e.when(self.parts > 1):
                tile.clear(self.states)
                with e.loop(first, first + self.parts) as other:
                    tile.add_part(self.states, self.part_states.later(other))
            if self.structure.has_wide_rows:
                tile.join_columns(self.states)
            tile.take(self.states)
