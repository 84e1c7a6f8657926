"""A fragment is the elements that one thread holds: where they lie, and reading and writing them.

Reads are never guarded: a run that would leave its row is moved inside, and is then masked.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlab.codegen.arguments import mapped
from primlab.codegen.conversions import real_type
from primlab.codegen.indexing import Jumps
from primlab.codegen.ir import I32, I64, Value
from primlab.codegen.loops import Access
from primlab.engines.cuda.buffers import Buffer, packed, unpacked
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.cuda.reduce.structure import RowGrid, RowPlace, Structure
from primlab.ops.formula import Load, loads_of


class Run(NamedTuple):
    stack: int
    position: Value  # of its first element
    last: Value  # the furthest position that such a run can have in its row
    is_inside: Value
    rows: list[int]  # which of the thread's rows each element is in


class Fragment:
    def __init__(
        self,
        e: CudaEmitter,
        structure: Structure,
        parameters: Sequence[Value],
        places: Sequence[RowPlace],
        grid: RowGrid,
    ) -> None:
        self.e, self.structure, self.parameters, self.places = e, structure, parameters, places
        self.grid = grid = mapped(lambda number: number.to(I32), grid)
        self.real = real_type(structure.formula.real)
        pairs = zip(places, structure.operands, strict=True)
        self.buffers = [Buffer(e, place.address, operand.dtype) for place, operand in pairs]
        groups, stacks, width = grid.groups, structure.shape.stacks, structure.run_rows
        block, self.part = grid.parts.divmod(e.block)
        self.member, group = groups.member(e.thread), groups.number(e.thread)
        firsts = [((block * stacks + s) * groups.per_block + group) * width for s in range(stacks)]
        self.is_real = [is_real for first in firsts for is_real in [first < grid.rows] * width]
        firsts = [first.at_most(grid.rows - width) for first in firsts]
        self._origins = [[self._origin(place, first) for place in places] for first in firsts]
        self.rows = [first + i for first in firsts for i in range(width)]
        per_row = [x for x in loads_of(structure.formula) if x.operand in structure.reducer.per_row]
        self.row_codes = [
            {x: self._buffer(x).element(self.row_offset(x.operand, row)) for x in per_row}
            for row in range(len(self.rows))
        ]

    def _buffer(self, load: Load) -> Buffer:
        return self.buffers[load.operand]._replace(dtype=load.dtype)

    def _origin(self, place: RowPlace, row: Value) -> Value:
        counters = row, *(period.divmod(row)[0] for period in self.grid.periods)
        pairs = zip(counters, place.row_jumps, strict=True)
        return sum((_wide(counter) * jump for counter, jump in pairs), place.start)

    def row_offset(self, operand: int, row: int) -> Value:
        """Of the first element of one of the thread's rows."""
        stack, beside = divmod(row, self.structure.run_rows)
        return self._origins[stack][operand] + self.places[operand].row_jumps[0] * beside

    @property
    def turns(self) -> tuple[Value, Value]:
        """The first of this block's, and how many it has. The last part may have fewer."""
        first = self.part * self.grid.turns
        return first, (self.grid.row_turns - first).at_most(self.grid.turns)

    def _body(self, stack: int) -> tuple[Value | int, Value]:
        """The positions between which a row's runs lie."""
        structure, length = self.structure, self.grid.length
        if not structure.is_ragged:
            return 0, length
        head = -self._origins[stack][structure.lead].to(I32) & (structure.shape.run - 1)
        return head, (length - head).rounded_down(structure.shape.run) + head

    def runs(self, turn: Value | int) -> Iterator[Run]:
        structure, step = self.structure, self.structure.run_positions
        (stacks, runs, run), width = structure.shape, structure.run_rows
        for stack in range(stacks):
            rows = [stack * width + i % width for i in range(run)]
            head, tail = self._body(stack)
            for number in range(runs):
                place = self.grid.groups.members * (turn * runs + number) + self.member
                position = place * step + head
                yield Run(stack, position, tail - step, position < tail, rows)

    @property
    def may_hold_ends(self) -> Value:
        return (self.member < self.structure.shape.run) & self.part.equals(0)

    def ends(self) -> Iterator[Run]:
        """The elements before and after the runs of a ragged row, one for a thread."""
        structure, length = self.structure, self.grid.length
        for stack in range(structure.shape.stacks * structure.is_ragged):
            head, tail = self._body(stack)
            for position, end in (self.member, head), (tail + self.member, length):
                is_inside = (position < end) & self.part.equals(0)
                yield Run(stack, position, length - 1, is_inside, [stack])

    def _offset(self, operand: int, stack: int, position: Value) -> Value:
        own, origin = self.structure.operands[operand], self._origins[stack][operand]
        if own.is_dense:
            return origin + _wide(position)
        indices = []
        for extent in self.grid.extents:  # the compiler divides once for all the operands
            position, index = extent.divmod(position)
            indices.append(index)
        jumps = list(self.places[operand].jumps)
        if own.access is Access.contiguous and not self.structure.is_across:
            jumps[0] = 1, *jumps[0][1:]
        pairs = zip(map(Jumps, own.steps, jumps), (*indices, position), strict=True)
        return sum((walk.offset(_wide(index)) for walk, index in pairs), origin)

    def first_offset(self, operand: int, run: Run) -> Value:
        return self._offset(operand, run.stack, run.position.at_most(run.last))

    def offsets(self, operand: int, run: Run) -> list[Value]:
        """The offset of each element of a run."""
        places = range(len(run.rows))
        if self.structure.is_across:
            first = self.first_offset(operand, run)
            return [first + self.places[operand].row_jumps[0] * i for i in places]
        start = run.position.at_most(run.last)
        return [self._offset(operand, run.stack, start + i) for i in places]

    def _is_one_code(self, load: Load, run: Run) -> bool:
        access = self.structure.operands[load.operand].access
        return len(run.rows) == 1 or access is Access.broadcast

    def words(self, load: Load, run: Run) -> list[Value]:
        """A run, still packed. Unpacking it here would stall the thread until it is loaded."""
        buffer = self._buffer(load)
        if self._is_one_code(load, run):
            return [buffer.element(self.first_offset(load.operand, run))]
        if self.structure.operands[load.operand].access is Access.contiguous:
            return buffer.load_words(self.first_offset(load.operand, run), len(run.rows))
        return packed(list(map(buffer.element, self.offsets(load.operand, run))), load.dtype)

    def codes(self, load: Load, run: Run, words: list[Value]) -> list[Value]:
        """One for each element of a run."""
        if self._is_one_code(load, run):
            return words * len(run.rows)
        return unpacked(words, load.dtype)

    def store(self, operand: int, run: Run, codes: list[Value]) -> None:
        buffer, is_stored = self.buffers[operand], run.is_inside & self.is_real[run.rows[0]]
        if codes[1:] and self.structure.operands[operand].access is Access.contiguous:
            with self.e.when(is_stored):
                buffer.store(self._offset(operand, run.stack, run.position), codes)
            return
        offsets = self.offsets(operand, run)
        with self.e.when(is_stored):
            for offset, code in zip(offsets, codes, strict=True):
                buffer.set_element(offset, code)


def _wide(index: Value) -> Value:
    return index.to(I64, signed=False)
