"""From a reduce pass to its launches."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from primlab.codegen.arguments import Address
from primlab.codegen.indexing import offset_at
from primlab.codegen.loops import Access
from primlab.codegen.rows import Rows, plan_rows
from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.calls import WARP, Call, Divisor, parameters_of
from primlab.engines.cuda.card import Card
from primlab.engines.cuda.map.routes import Nest
from primlab.engines.cuda.map.warp import warp_access
from primlab.engines.cuda.reduce import kernels, shapes
from primlab.engines.cuda.reduce.groups import ThreadGroups
from primlab.engines.cuda.reduce.runs import structure_of
from primlab.engines.cuda.reduce.shapes import Path, Planner
from primlab.engines.cuda.reduce.structure import RowGrid, RowPlace
from primlab.engines.outline import Outline, WarpAccess
from primlab.errors import Unimplemented
from primlab.memory.dims import ceil_div
from primlab.ops.arguments import NUMBERING
from primlab.ops.program import Pass

MOST = 2**31 - 2**24  # rows, and elements of a row: with a block's overhang, they fit an i32


class RowLaunches:
    """The launches for the rows of one loop nest."""

    def __init__(self, one: Pass, rows: Rows, card: Card) -> None:
        if max(rows.number, rows.length) > MOST:
            raise Unimplemented(
                f"it takes up to {MOST} rows of up to as many elements, "
                f"not {rows.number} of {rows.length}: use the cpu engine"
            )
        self.rows, self._program, self._card = rows, one.program, card
        structure = structure_of(one, rows)
        self._planner = Planner(rows, structure, card)
        self.path, shape, self.groups, self.turns, self.parts = self._planner.sharing()
        self.structure = structure._replace(shape=shape)
        self._staged = shapes.staged_operands(rows, structure) if self.path is Path.staged else ()
        self._nest = Nest.of(rows.loops, len(rows.loops))
        partials = rows.number * self.parts if self.path is Path.split else 0
        self.scratch_bytes = partials * structure.state_bytes
        self._block_rows = self.groups.per_block * self.structure.held_rows
        self.calls = tuple(self._calls())

    def _calls(self) -> Iterator[Call]:
        structure = self.structure
        match self.path:
            case Path.registers:
                yield self._call(kernels.emit_rows, structure)
            case Path.staged:
                count = self._block_rows * self.rows.length
                size = sum(structure.operands[i].dtype.bytes_for(count) for i in self._staged)
                yield self._call(kernels.emit_rows_staged, (structure, self._staged), shared=size)
            case Path.kept:
                size = shapes.kept_bytes(structure, self.groups, self.turns, self.parts)
                key = structure, self.parts > 1
                yield self._call(kernels.emit_rows_kept, key, shared=size, parts=self.parts)
            case Path.alone:
                yield self._call(kernels.emit_rows_in_turns, structure)
            case Path.split:
                partials, parts = kernels.Partials(Address("scratchpad"), self.parts), self.parts
                yield self._call(kernels.emit_fold_parts, structure, partials, parts=parts)
                if structure.element_stores:  # each block merges, and then stores its own part
                    yield self._call(kernels.emit_merge_parts, structure, partials, parts=parts)
                else:
                    groups = shapes.merging_groups(parts)
                    yield self._call(kernels.emit_merge_parts, structure, partials, groups=groups)

    def _call(
        self,
        emit: Callable[..., None],
        key: Hashable,
        *first: Any,
        shared: int = 0,
        parts: int = 1,
        groups: ThreadGroups | None = None,
    ) -> Call:
        rows, nest, groups = self.rows, self._nest, groups or self.groups
        addresses = (0 if name == NUMBERING else Address(name) for name in self._program.operands)
        jumps = zip(*([walk.jumps for walk in x.walks] for x in rows.extents), strict=True)
        places = tuple(map(RowPlace, addresses, rows.offsets, nest.jumps, jumps))
        periods = tuple(map(Divisor.of, nest.periods))
        extents = tuple(Divisor.of(extent.length) for extent in rows.extents[:-1])
        turns = self.turns, self._planner.row_turns(self.structure.shape, self.groups)
        grid = RowGrid(
            groups, rows.number, rows.length, periods, extents, Divisor.of(parts), *turns
        )
        exchange = self.structure.exchange_bytes(groups.threads)
        exchange *= groups.mask >= WARP and self.path is not Path.kept  # which has counted it
        return Call.of(
            emit,
            key,
            (*first, parameters_of(self._program), places, grid),
            capability=self._card.capability,
            threads=groups.threads,
            blocks=ceil_div(rows.number, groups.per_block * self.structure.held_rows) * parts,
            resident_blocks=self._planner.resident_blocks(self.structure.shape, groups.threads),
            shared_bytes=shared + exchange,
            cluster=parts if self.path is Path.kept else 1,
        )

    def first_touch(self, operand: int, thread: int, is_store: bool) -> tuple[int, int] | None:
        """The offset and the elements of a thread's first access, as `Fragment` has it."""
        structure, rows, nest = self.structure, self.rows, self._nest
        own, member = structure.operands[operand], self.groups.member(thread)
        if operand in self._staged:
            count = access_elements(own.dtype)
            is_inside = thread * count < min(rows.number, self._block_rows) * rows.length
            return (rows.offsets[operand] + thread * count, count) if is_inside else None
        run, wanted = structure.shape.run, self.groups.number(thread) * structure.run_rows
        row = min(wanted, rows.number - structure.run_rows)

        def origin(operand: int) -> int:
            return rows.offsets[operand] + offset_at(row, nest.periods, nest.jumps[operand])

        if operand in structure.reducer.per_row:
            return None if is_store and (row != wanted or member) else (origin(operand), 1)
        head = -origin(structure.lead) % run * structure.is_ragged
        step = structure.run_positions
        position, last = head + member * step, head + ((rows.length - head) // step - 1) * step
        if is_store and (row != wanted or position > last):
            return None
        position = min(position, last)
        offset = origin(operand)
        for extent in rows.extents:
            position, index = divmod(position, extent.length)
            offset += extent.walks[operand].offset(index)
        return offset, run if own.access is Access.contiguous else 1


class Reduce:
    """The launches that run a pass: one or two for each of its loop nests."""

    def __init__(self, one: Pass, card: Card) -> None:
        self.program = one.program
        self.nests = [RowLaunches(one, rows, card) for rows in plan_rows(one)]
        self.calls = tuple(call for nest in self.nests for call in nest.calls)
        self.scratch_bytes = max((nest.scratch_bytes for nest in self.nests), default=0)

    @property
    def reads_once(self) -> bool:
        """Whether each row is one stretch of memory, and stays on the chip until it is stored."""
        return all(
            nest.path not in (Path.alone, Path.split)
            and nest.structure.operands[nest.structure.lead].is_dense
            for nest in self.nests
        )

    def outline(self, axes: Sequence[str]) -> Outline:
        if not self.nests:
            return Outline()
        nest = self.nests[0]
        structure, (stacks, runs, run) = nest.structure, nest.structure.shape
        threads = nest.groups.members * nest.parts
        summary = f"{threads:,} threads share each row." if threads > 1 else "A thread takes a row."
        if nest.path in (Path.alone, Path.split):
            reading = "read twice" if structure.element_stores else "read once, and not kept"
        else:
            reading = f"read once, and held {nest.path.value}"
        summary += f" It is {reading}."
        if nest.path is Path.kept and nest.parts > 1:
            summary += f" A cluster of {nest.parts} blocks holds it, and they swap their totals."
        summary += " A second launch merges the parts of the blocks." * (nest.path is Path.split)
        facts = {
            "rows": f"{sum(one.rows.number for one in self.nests):,} of {nest.rows.length:,}",
            "an access": f"{run} {'across rows' if structure.is_across else 'along a row'}",
            "a thread holds": f"{stacks * runs * run} elements",
        }
        return Outline(summary, accesses=self.warp_accesses(), facts=facts)

    def warp_accesses(self) -> dict[str, WarpAccess]:
        """What the first warp touches in its first access to each operand, in the first turn."""
        nest, stored = self.nests[0], {store.operand for store in self.program.formula.stores}
        return {
            name: warp_access(
                [nest.first_touch(operand, thread, operand in stored) for thread in range(WARP)],
                nest.structure.operands[operand].dtype,
                start=0,
                is_store=operand in stored,
            )
            for operand, name in enumerate(self.program.operands)
            if name != NUMBERING
        }
