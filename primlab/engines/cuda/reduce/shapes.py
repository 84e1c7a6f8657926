"""How threads share rows: what a thread holds, the size of its group, and where a row waits.

The sizes come from timing the alternatives on an H100 and an H200.
"""

import itertools
import math
from enum import Enum
from typing import NamedTuple

from primlab.codegen.reducers import is_per_row
from primlab.codegen.rows import Rows
from primlab.engines.cuda.calls import ACCESS_BYTES, CACHE_LINE_BYTES, REGISTER_FILE, WARP
from primlab.engines.cuda.card import AMPERE, Card
from primlab.engines.cuda.reduce.groups import ThreadGroups
from primlab.engines.cuda.reduce.runs import SHORTEST_RAGGED
from primlab.engines.cuda.reduce.structure import FragmentShape, Structure
from primlab.memory.dims import ceil_div, power_of_two_at_least
from primlab.memory.dtypes import DataType
from primlab.ops.formula import terms_of

_SMALL_BLOCK, _BLOCK, _LARGE_BLOCK = 128, 256, 512  # threads
_FEW_REGISTERS, _MANY_REGISTERS = 64, 128  # of a thread
_RESERVED_BYTES = 1024  # of shared memory, that the card takes for each block
_FEW_TERMS, _MANY_TERMS = 6, 20  # each element is a copy of the formula's code
_MOST_STAGED_BYTES = 12  # of an element, over all the staged operands
_KEPT_BYTES, _KEPT_ACROSS_BYTES = 224, 256  # of a thread: Hopper has room for seven small blocks
_BUSY_BLOCKS = 4  # so many on a multiprocessor keep it busy
_MOST_TURNS_ALONE = 4  # so few take less time than a second launch
_TURNS_READ_ONCE = 32  # with nothing to keep, a thread takes so many before its group merges
_BESIDE_READ_ONCE = 16  # the groups that lie side by side in that case


class Path(Enum):
    """Where a row waits between its folds and its stores, or else who reads it."""

    registers = "in registers"
    staged = "in registers, by way of shared memory"
    kept = "in shared memory"
    alone = "by one block"
    split = "by several blocks"


class Sharing(NamedTuple):
    path: Path
    shape: FragmentShape
    groups: ThreadGroups
    turns: int = 1
    parts: int = 1


def staged_operands(rows: Rows, structure: Structure) -> tuple[int, ...]:
    """The main operands, if each is one row after another from an aligned start."""

    def is_stretch(place: int) -> bool:
        operand, bits = structure.operands[place], structure.operands[place].dtype.bits
        is_aligned = rows.offsets[place] * bits % (8 * ACCESS_BYTES) == 0
        is_dense = operand.is_dense and rows.loops[0].strides[place] == rows.length
        return is_dense and is_aligned and 8 <= bits <= 32

    main = structure.main_operands
    fits = sum(structure.operands[i].dtype.bits for i in main) <= 8 * _MOST_STAGED_BYTES
    return tuple(main) if fits and len(rows.loops) == 1 and all(map(is_stretch, main)) else ()


def turn_bytes(structure: Structure) -> int:
    """The shared memory that keeps one turn of one thread."""
    return sum(structure.shape.kept_bytes(load.dtype) for load in structure.kept_loads)


def kept_bytes(structure: Structure, groups: ThreadGroups, turns: int, parts: int) -> int:
    """All the shared memory of a block that keeps its turns."""
    return structure.kept_start(groups, parts) + turn_bytes(structure) * turns * groups.threads


def merging_groups(parts: int) -> ThreadGroups:
    """For a launch that only merges: a thread for each part of a row."""
    return ThreadGroups.of(1, min(_BLOCK, power_of_two_at_least(parts)), _BLOCK)


class Planner:
    def __init__(self, rows: Rows, structure: Structure, card: Card) -> None:
        self._rows, self._structure, self._card = rows, structure, card
        self._run = structure.shape.run
        self._places = rows.length // structure.run_positions  # the most runs along a row
        formula = structure.formula
        self._terms = sum(not is_per_row(term, structure.reducer) for term in terms_of(formula))
        self._is_heavy = formula.real is DataType.f64 or self._terms > _MANY_TERMS

    def sharing(self) -> Sharing:
        """The first path that suits."""
        short = self._staged() or self._in_registers()
        if self._structure.element_stores:
            return short or self._read_again()
        return short if short and short.groups.mask < WARP else self._read_once()

    def _members(self, shape: FragmentShape) -> int:
        fewest = self._run if self._structure.is_ragged else 1  # for the ends
        return power_of_two_at_least(max(fewest, ceil_div(self._places, shape.runs)))

    def row_turns(self, shape: FragmentShape, groups: ThreadGroups) -> int:
        return ceil_div(self._places, shape.runs * groups.members)

    def _blocks(self, groups: ThreadGroups) -> int:
        return ceil_div(self._rows.number, groups.per_block * self._structure.run_rows)

    def _beside(self, across: int = 0) -> int:
        """How many groups lie side by side: by default, enough to use whole cache lines."""
        rows, lead, run = self._rows, self._structure.lead, self._run
        (first, *others), inner = rows.extents, rows.loops[0]
        if self._structure.is_across:
            wanted = across or WARP // run
            return min(wanted, power_of_two_at_least(ceil_div(inner.extent, run)))
        # A few elements of a row may be followed by the next row's.
        is_short = self._structure.operands[lead].dtype.bytes_for(first.length) < CACHE_LINE_BYTES
        if others and is_short and inner.strides[lead] < others[0].walks[lead].jumps[0]:
            wanted = ceil_div(WARP * run, first.length)
            return power_of_two_at_least(min(wanted, inner.extent, WARP))
        return 1

    def _staged(self) -> Sharing | None:
        is_narrow = self._run <= 2 and 8 < self._rows.length < SHORTEST_RAGGED
        if not is_narrow or self._is_heavy or self._card.capability < AMPERE:
            return None
        shape = FragmentShape(2, 16 // self._run, self._run)  # a block has a multiple of 16 rows
        groups = ThreadGroups.of(1, self._members(shape), _SMALL_BLOCK)
        is_possible = staged_operands(self._rows, self._structure)
        return Sharing(Path.staged, shape, groups) if is_possible else None

    def _register_shape(self) -> FragmentShape:
        """Enough to keep the memory busy, and to outweigh the work that each thread does once."""
        structure, run, places = self._structure, self._run, self._places
        if self._is_heavy:
            return FragmentShape(1, 8 // run, run)
        if structure.is_across and places <= 8:
            return FragmentShape(8 // run, 2, run) if run >= 4 else FragmentShape(4 // run, 4, run)
        if structure.is_across:
            is_wide = structure.operands[structure.lead].dtype.bits >= 32
            return FragmentShape(1, {1: 32, 2: 8, 4: 4 if is_wide else 16, 8: 4}[run], run)
        if places > 16:
            return FragmentShape(1, 32 // run if structure.is_ragged else max(4, 16 // run), run)
        if run >= 4 and self._terms > _FEW_TERMS:  # each member repeats the work for a row
            runs = ceil_div(power_of_two_at_least(places), 4)
            return FragmentShape(4 // runs, runs, run)
        return FragmentShape(4, ceil_div(4, run), run)

    def _in_registers(self) -> Sharing | None:
        shape, widest = self._register_shape(), self._beside()
        if self._terms > _FEW_TERMS:
            shape = shape._replace(runs=min(shape.runs, 32 // self._run))
        members, sizes = self._members(shape), [_SMALL_BLOCK, _BLOCK]
        if self._card.cluster_blocks == 1 and self.resident_blocks(shape, _LARGE_BLOCK) > 1:
            sizes.append(_LARGE_BLOCK)  # a cluster of small blocks would be quicker
        for threads, beside in itertools.product(sizes, (widest, ceil_div(widest, 2))):
            if beside * members <= threads:
                return Sharing(Path.registers, shape, ThreadGroups.of(beside, members, threads))
        return None

    def resident_blocks(self, shape: FragmentShape, threads: int) -> int:
        """Left alone, the assembler takes far more registers than a thread has values to hold."""
        structure = self._structure._replace(shape=shape)
        loads = {*structure.folded_loads, *structure.stored_loads}
        held = math.prod(shape) * len(loads) + 2 * structure.held_rows * structure.row_values
        if self._is_heavy or held > 96:
            return 1
        is_tight = held <= 40 and threads > _SMALL_BLOCK  # many small blocks fit anyway
        return REGISTER_FILE // (threads * (_FEW_REGISTERS if is_tight else _MANY_REGISTERS))

    def _in_turns(self, beside: int, members: int, threads: int) -> Sharing:
        structure, run = self._structure, self._run
        runs = max(16 // run, 4)
        if structure.is_across and run == 4 and not structure.element_stores:
            runs = 8  # every turn ends with a merge for each of the four rows
        shape = FragmentShape(1, 8 // run if self._is_heavy else runs, run)
        groups = ThreadGroups.of(beside, members, threads)
        return Sharing(Path.alone, shape, groups, self.row_turns(shape, groups))

    def _fills(self, sharing: Sharing) -> int:
        """How many times its blocks fit into those that the card runs at once."""
        at_once = (2 if self._structure.is_across else 4) * self._card.multiprocessors
        return at_once // self._blocks(sharing.groups)

    def _split(self, alone: Sharing) -> Sharing | None:
        """Into as many parts as the card runs at once, so that scratch memory is bounded."""
        if alone.turns <= _MOST_TURNS_ALONE or self._fills(alone) <= 1:
            return None
        turns = ceil_div(alone.turns, self._fills(alone))
        return alone._replace(path=Path.split, turns=turns, parts=ceil_div(alone.turns, turns))

    def _read_once(self) -> Sharing:
        """Small groups merge least, but there must be enough of them to fill the card."""
        beside = self._beside(_BESIDE_READ_ONCE)
        for threads in WARP, 2 * WARP, 4 * WARP, _BLOCK:
            alone = self._in_turns(beside, threads // beside, _BLOCK)
            if alone.turns <= (1 if self._fills(alone) else _TURNS_READ_ONCE):
                break
        return self._split(alone) or alone

    def _kept_by(self, threads: int) -> Sharing:
        """In parts so small that a multiprocessor has several: some load while others store."""
        structure, beside, card = self._structure, self._beside(), self._card
        _, shape, groups, _, _ = self._in_turns(beside, threads // beside, threads)
        if not structure.is_across and not self._is_heavy:
            shape = shape._replace(runs=shape.runs // 2)  # short turns make even parts
        turns = self.row_turns(shape, groups)
        size = turns * turn_bytes(structure._replace(shape=shape))
        if structure.is_across:  # each part has many states to send, so they are few
            parts = ceil_div(size, _KEPT_ACROSS_BYTES)
        else:
            to_fill = _BUSY_BLOCKS * card.multiprocessors // self._blocks(groups)
            parts = max(ceil_div(size, _KEPT_BYTES), to_fill)
        each = ceil_div(turns, min(parts, card.cluster_blocks))
        return Sharing(Path.kept, shape, groups, each, ceil_div(turns, each))

    def _resident(self, kept: Sharing) -> int:
        """The blocks that a multiprocessor's shared memory has room for."""
        structure = self._structure._replace(shape=kept.shape)
        size = kept_bytes(structure, kept.groups, kept.turns, kept.parts)
        return (self._card.shared_bytes + _RESERVED_BYTES) // (size + _RESERVED_BYTES)

    def _read_again(self) -> Sharing:
        structure, beside = self._structure, self._beside()
        kept = None
        if structure.kept_loads:
            small, large = map(self._kept_by, (_SMALL_BLOCK, _BLOCK))
            if not structure.is_across and self._resident(small) >= _BUSY_BLOCKS:
                return small
            # With only one block on a multiprocessor, to read the rows again is quicker.
            kept = large if self._resident(large) > 1 else None
        alone = self._in_turns(beside, _BLOCK // beside, _BLOCK)
        parts = kept.parts if kept and not structure.is_across else 1
        is_idle = 2 * self._blocks(alone.groups) * parts < self._card.multiprocessors
        if is_idle and (split := self._split(alone)):
            return split
        return kept or self._in_turns(beside, _LARGE_BLOCK // beside, _LARGE_BLOCK)
