"""From a softmax descriptor to its launches."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from primlab.codegen.formula import program_of
from primlab.codegen.loops import NUMBERING, Access
from primlab.codegen.rows import DST, SRC, Rows, plan_rows
from primlab.codegen.softmax import Normalization
from primlab.errors import Unimplemented
from primlab.kernels.cuda.calls import ACCESS_BYTES, WARP, Address, Call, Divisor, parameters_of
from primlab.kernels.cuda.card import Card
from primlab.kernels.cuda.softmax import kernels, shapes
from primlab.kernels.cuda.softmax.holding import Grid, Place, Structure
from primlab.kernels.cuda.softmax.team import Team
from primlab.kernels.cuda.stream.routes import Nest, offset_at
from primlab.kernels.cuda.stream.warp import WarpAccess, warp_access
from primlab.memory.dims import ceil_div
from primlab.ops.softmax import SoftmaxDescriptor

MOST = 2**31 - 2**24  # rows, and elements of a row: with a block's overhang, they fit an i32
_SPLIT_THREADS = 256
_BLOCKS_A_MULTIPROCESSOR = 8  # when rows are split


class RowLaunches:
    """The launches for the rows of one loop nest."""

    def __init__(self, softmax: "Softmax", rows: Rows) -> None:
        if max(rows.number, rows.length) > MOST:
            raise Unimplemented(
                f"it takes up to {MOST} rows of up to as many elements, "
                f"not {rows.number} of {rows.length}: use the cpu engine"
            )
        self.rows, self._program, self._card = rows, softmax.program, softmax.card
        formula, dtypes = softmax.program.formula, softmax.dtypes
        runs = shapes.runs_of(rows, dtypes)
        share, self.team, self.is_staged = shapes.shape_of(rows, runs, formula, dtypes, self._card)
        self.structure = Structure(
            formula,
            Normalization(softmax.descriptor.is_log),
            dtypes,
            tuple(walk.steps for walk in rows.walks),
            runs.accesses,
            share,
            rows.are_interleaved,
            runs.is_ragged,
        )
        self._nest = Nest.of(rows.loops, len(rows.loops))
        self._needed = ceil_div(shapes.places_of(rows, runs), share.runs)  # members, for one turn
        self.parts, self.scratch_bytes, self.kept_in = 1, 0, "registers"
        self.calls = tuple(self._calls())

    @property
    def _groups(self) -> int:
        """Of rows that one block works on."""
        return ceil_div(self.rows.number, self.team.teams * self.structure.held_rows)

    @property
    def turns(self) -> int:
        return ceil_div(self._needed, self.team.members * self.parts)

    def _calls(self) -> Iterator[Call]:
        structure, card = self.structure, self._card
        if self.is_staged:
            count = self.team.teams * structure.held_rows * self.rows.length
            shelf = sum(structure.dtypes[i].bytes_for(count) for i in (DST, SRC))
            yield self._call(kernels.emit_softmax_staged, structure, shelf=shelf)
        elif self.turns == 1:
            yield self._call(kernels.emit_softmax, structure)
        elif 2 * self._groups >= card.multiprocessors:
            run = kernels.run_bytes(structure, structure.dtypes[SRC].bits)
            shelf = (
                self.turns * structure.share.stacks * structure.share.runs * self.team.threads * run
            )
            fits = (
                shelf + 2 * kernels.board_bytes(structure, self.team.threads) <= card.shared_bytes
            )
            self.kept_in = "shared memory" if fits else ""
            yield self._call(kernels.emit_softmax_in_turns, (structure, fits), shelf=shelf * fits)
        else:
            beside, self.kept_in = self.team.beside, ""
            self.team = Team.of(beside, _SPLIT_THREADS // beside, _SPLIT_THREADS)
            wanted = ceil_div(_BLOCKS_A_MULTIPROCESSOR * card.multiprocessors, self._groups)
            self.parts = ceil_div(self.turns, ceil_div(self.turns, wanted))
            self.scratch_bytes = structure.formula.real.bytes_for(2 * self.rows.number * self.parts)
            yield self._call(kernels.emit_softmax_measure, structure, Address("scratchpad"))
            yield self._call(kernels.emit_softmax_finish, structure, Address("scratchpad"))

    def _call(
        self, emit: Callable[..., None], structure: Hashable, *first: Any, shelf: int = 0
    ) -> Call:
        rows, nest = self.rows, self._nest
        addresses = (0 if name == NUMBERING else Address(name) for name in self._program.operands)
        jumps = (walk.jumps for walk in rows.walks)
        places = tuple(map(Place, addresses, rows.offsets, nest.jumps, jumps))
        periods = tuple(map(Divisor.of, nest.periods))
        grid = Grid(
            self.team, rows.number, rows.length, periods, Divisor.of(self.parts), self.turns
        )
        boards = 2 * kernels.board_bytes(self.structure, self.team.threads)
        return Call.of(
            emit,
            structure,
            (*first, parameters_of(self._program), places, grid),
            capability=self._card.capability,
            threads=self.team.threads,
            blocks=self._groups * self.parts,
            shared_bytes=shelf + boards * (self.team.mask >= WARP),
        )

    def first_touch(self, operand: int, thread: int) -> tuple[int, int] | None:
        """The offset and the number of elements of a thread's first access, as `Holding` has it."""
        structure, rows, nest = self.structure, self.rows, self._nest
        if self.is_staged and operand in (DST, SRC):
            count = ACCESS_BYTES * 8 // structure.dtypes[operand].bits
            size = min(rows.number, self.team.teams * structure.held_rows) * rows.length
            return (
                (rows.offsets[operand] + thread * count, count) if thread * count < size else None
            )
        run, wanted = structure.share.run, self.team.number(thread) * structure.run_rows
        row = min(wanted, rows.number - structure.run_rows)

        def origin(operand: int) -> int:
            return rows.offsets[operand] + offset_at(row, nest.periods, nest.jumps[operand])

        skew = origin(DST) % run * structure.is_ragged
        position = self.team.member(thread) * structure.run_positions - skew
        if operand == DST and (row != wanted or position >= rows.length):
            return None
        is_cut = position < 0 or position < rows.length < position + structure.run_positions
        if run == 1 or is_cut or structure.accesses[operand] is not Access.contiguous:
            position, run = max(0, min(position, rows.length - 1)), 1
        elif position >= rows.length:
            position = (run - skew) * structure.is_ragged
        return origin(operand) + rows.walks[operand].offset(position), run


class Softmax:
    def __init__(self, descriptor: SoftmaxDescriptor, card: Card) -> None:
        self.descriptor, self.card, self.program = descriptor, card, program_of(descriptor)
        operands = self.program.arguments(descriptor.args)
        self.dtypes = tuple(operand.md.dtype for operand in operands)
        self.nests = [RowLaunches(self, rows) for rows in plan_rows(operands, descriptor.axis)]
        self.calls = tuple(call for nest in self.nests for call in nest.calls)
        self.scratch_bytes = max((nest.scratch_bytes for nest in self.nests), default=0)

    def warp_accesses(self) -> dict[str, WarpAccess]:
        """What the first warp touches in its first access to each operand, in the first turn."""
        return {
            name: warp_access(
                [nest.first_touch(operand, thread) for thread in range(WARP)],
                self.dtypes[operand],
                start=0,
                is_store=operand == DST,
            )
            for nest in self.nests[:1]
            for operand, name in enumerate(self.program.operands)
            if name != NUMBERING
        }

    @property
    def facts(self) -> dict[str, str]:
        """The choices that were made, in words."""
        nest = self.nests[0]
        structure, (stacks, runs, run) = nest.structure, nest.structure.share
        way = "across rows" if structure.is_across else "along a row"
        return {
            "rows": f"{sum(one.rows.number for one in self.nests):,} of {nest.rows.length:,}",
            "an access": f"{run} {way}" + ", in shared memory" * nest.is_staged,
            "a thread holds": f"{stacks * runs * run} elements",
            "threads for a row": f"{nest.team.members * nest.parts:,}",
            "a row waits in": nest.kept_in or "memory: src is read twice",
        }
