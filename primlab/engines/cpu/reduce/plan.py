"""One loop nest of a reduce pass on this CPU: its kernel, its scratch and its table."""

import math
from collections.abc import Iterator, Mapping, Sequence

from primlab import host
from primlab.codegen.loops import Access
from primlab.codegen.rows import Rows
from primlab.engines.cpu import launching
from primlab.engines.cpu.compiler import Routine, load
from primlab.engines.cpu.reduce.kernel import ExtentEntry, Header, OperandEntry, emit_reduce
from primlab.engines.cpu.reduce.outline import outline_of
from primlab.engines.cpu.reduce.structure import HEAVY, Structure, Terms, loaded_operands
from primlab.engines.cpu.reduce.tiling import VECTOR, goes_across, tiling_of, width_of
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.engines.outline import Outline
from primlab.engines.plan import Launch
from primlab.memory.buffer import ALIGNMENT, Memory
from primlab.memory.dims import round_up
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import NUMBERING, Role
from primlab.ops.program import Pass

_SWEEP_WEIGHT = 3  # of a sweep through the data, as a formula counts
_LONG_LINE = 512  # elements: hardware prefetches so long a line best, if it is read once


class Reduce:
    def __init__(
        self, one: Pass, rows: Rows, target: Target, threads: int, knobs: Knobs, *, is_first: bool
    ) -> None:
        self.is_first = is_first  # else these are the rows of a last block
        self.program, self.rows, formula = one.program, rows, one.program.formula
        self.operands = one.program.arguments(one.arguments)
        self.terms = terms = Terms(formula)
        width = width_of(rows, terms.reducer.per_row)
        is_across = width > 1 or goes_across(rows)
        # With wide rows, lines go along the first extent, and on through the rows that follow.
        widths = [lanes for lanes in (16, 8, 4) if lanes <= 2 * target.lanes]
        by_row = is_across and width == 1
        fitting = (n for n in widths if rows.access(rows.lead, n, by_row) is Access.contiguous)
        lanes = next(fitting, widths[0])  # a vector stays within a block
        accesses = tuple(
            Access.broadcast
            if place in terms.reducer.per_row
            else rows.access(place, lanes, by_row)
            for place in range(len(self.operands))
        )

        elements = rows.number * rows.length
        weight = formula.weight + _SWEEP_WEIGHT * terms.sweeps
        seconds = elements * weight * launching.SECONDS_AN_INSTRUCTION
        strided = elements * accesses.count(Access.strided)
        self.seconds = seconds + strided * launching.SECONDS_A_STRIDED_ELEMENT
        available, knobs = threads, knobs.claim()
        threads = launching.offered_threads(seconds, available, knobs)
        would_keep = terms.shared is not None and (
            terms.weight(terms.shared) >= HEAVY
            or not rows.extents[0].is_linear
            or any(accesses[place] is Access.strided for place in loaded_operands([terms.shared]))
        )
        self.tiling = tiling = tiling_of(
            rows, width, is_across, threads, reads_once=terms.sweeps == 1, would_keep=would_keep
        )
        self.tasks = tiling.tiles * tiling.parts
        self.threads = launching.chosen_threads(threads, available, knobs, self.tasks)

        read = loaded_operands([*terms.reducer.terms, *(store.term for store in terms.stores)])
        large = tuple(place for place in read if self.operands[place].md.dims == one.dims)
        self.structure = Structure(
            formula,
            tuple(operand.md.dtype for operand in self.operands),
            tuple(tuple(walk.steps for walk in extent.walks) for extent in tiling.extents),
            accesses,
            lanes,
            is_across,
            has_wide_rows=width > 1,
            is_kept=tiling.is_kept,
            prefetched=large,
        )
        self.routines = (Routine(emit_reduce, self.structure, target),)

        self._room, self._pitch = (round_up(n, VECTOR) for n in (tiling.entries, tiling.columns))
        folds = len(terms.reducer.folds)
        state_bytes = DataType.f64.bytes_for((2 + folds) * self._room)
        arrays = (1 + folds + len(terms.derived)) * self._room
        kept = tiling.lines * self._pitch * tiling.is_kept
        self._thread_bytes = state_bytes + formula.real.bytes_for(arrays + kept)
        part_bytes = state_bytes * self.tasks * (tiling.parts > 1)
        self.scratch_bytes = self.threads * self._thread_bytes + part_bytes

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch:
        names, kernel = self.program.operands, load(*self.routines)
        addresses = [0 if name == NUMBERING else memories[name].address for name in names]
        header, entries = self._header(addresses, scratch), list(self._entries(addresses))

        def launcher(header: Header, threads: int, seconds: float) -> Launch:
            table = launching.table_of([*header, *entries])
            return launching.launcher(kernel, table, threads, seconds, memories.values())

        if self.tiling.parts == 1:
            return launcher(header, self.threads, self.seconds)
        measure = launcher(header._replace(finishes=False), self.threads, self.seconds)
        share = (self.threads, self.seconds) if self.terms.stores else (1, 0.0)
        return launching.in_turn([measure, launcher(header._replace(measures=False), *share)])

    def _header(self, addresses: list[int], scratch: int) -> Header:
        tiling, chunks = self.tiling, math.prod(self.tiling.chunks)
        may_overrun, streaming = self._ways_to_store(addresses)
        return Header(
            measures=True,
            finishes=True,
            tasks=self.tasks,
            loops=len(self.rows.loops),
            tile_rows=tiling.tile_rows,
            width=tiling.width,
            chunks=chunks,
            parts=tiling.parts,
            room=self._room,
            pitch=self._pitch,
            scratch=scratch,
            thread_bytes=self._thread_bytes,
            part_states=scratch + self.threads * self._thread_bytes,
            may_overrun=may_overrun,
            streaming=streaming,
            fetches_output=not streaming and chunks == 1,
        )

    def _ways_to_store(self, addresses: list[int]) -> tuple[bool, bool]:
        """Whether the first large output may overrun its lines, and may bypass the caches."""
        if not self.terms.stores:
            return False, False
        rows, tiling, place = self.rows, self.tiling, self.terms.stores[0].operand
        output, inner = self.operands[place], rows.loops[0]
        if output.role is Role.both or addresses.count(addresses[place]) > 1:
            return False, False
        first, *others = (extent.walks[place].jumps for extent in tiling.extents)
        between = first if tiling.is_across else (inner.strides[place], *first[1:])
        lines_are_whole = tiling.tile_rows == inner.extent if tiling.is_across else True
        lines_touch = between == (tiling.columns,) and lines_are_whole
        lines_touch &= tiling.is_across or tiling.chunks[0] == 1

        outer = (loop.strides[place] for loop in rows.loops[1:])
        starts = rows.offsets[place], *between, *outer, *(jump for own in others for jump in own)
        dtype = output.md.dtype
        is_aligned = all(dtype.bytes_for(start) % ALIGNMENT == 0 for start in starts)
        is_aligned &= addresses[place] % ALIGNMENT == 0 and dtype.bits >= 8
        is_large = sum(operand.md.size for operand in self.operands) > host.caches().l3
        return lines_touch, is_large and is_aligned

    def _entries(self, addresses: list[int]) -> Iterator[int]:
        """The entries of the launch table that follow its header."""
        rows, tiling = self.rows, self.tiling
        between = rows.extents[0].first_steps if tiling.width > 1 else rows.loops[0]  # entries
        yield from map(float, self.program.parameters)
        for extent, size, chunks in zip(tiling.extents, tiling.chunk, tiling.chunks, strict=True):
            yield from ExtentEntry(extent.length, size, chunks)
        for place, (operand, address) in enumerate(zip(self.operands, addresses, strict=True)):
            size = operand.md.reach * 8 // operand.md.dtype.bits
            stride = between.strides[place]
            yield from OperandEntry(address, rows.offsets[place], size, self._ahead(place), stride)
            for extent in tiling.extents:
                yield from extent.walks[place].jumps
        for loop in rows.loops:
            yield from (loop.extent, *loop.strides)

    def _ahead(self, place: int) -> int:
        """How far on in an operand the next chunk usually is."""
        tiling, (inner, *outer) = self.tiling, self.rows.loops
        if self.terms.sweeps == 1 and tiling.columns >= _LONG_LINE:
            return 0
        if self.terms.sweeps == 1 and tiling.is_across:  # its chunks outgrow the cache
            return tiling.extents[0].walks[place].offset(4 * _LONG_LINE // tiling.columns)
        for extent, size in zip(tiling.extents, tiling.chunk, strict=True):
            if size < extent.length:
                return extent.walks[place].offset(size)
        if tiling.tile_rows == inner.extent and outer:
            return outer[0].strides[place]
        return tiling.tile_rows * inner.strides[place]

    def outline(self, axes: Sequence[str]) -> Outline:
        return outline_of(self, axes)
