"""The launch table that the matmul routines share, and each thread's scratch memory."""

from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.ir import I32, I64, Pointer, Value
from primlab.engines.cpu.emitter import CpuEmitter

LOW_HALVES = 0  # the number of a list
POSITIONS = -1  # in the place of a slot: the lists that tell padding from data


def list_number(slot: Any, axis: int) -> Any:
    return 1 + (slot - POSITIONS) * 2 + axis


class Blocks(NamedTuple):
    """Sizes. A work item is `rows` by `columns` of one dst matrix, summed `depth` at a time."""

    m: Any
    n: Any
    k: Any
    rows: Any
    columns: Any
    depth: Any
    span: Any  # of K that is summed before it is carried: whole steps of `depth`
    items: Any
    strip: Any  # rows of left that are packed at once
    tile_stride: Any  # bytes between rows of totals
    tile_rows: Any  # rows of totals that are kept: all of an item's, if K takes several steps
    height: Any = 1  # of the register tile


class Areas(NamedTuple):
    """Where each part of a thread's scratch starts, in bytes."""

    origins: Any  # for each slot, the offset of the current matrix of the batch
    left: Any
    right: Any
    lines: Any  # on their way to being transposed
    totals: Any
    carried: Any  # the totals of earlier spans, in f64
    row_sums: Any
    column_sums: Any
    staged: Any  # the words of a quantized factor, rearranged into panels
    end: Any


class Strides(NamedTuple):
    """How `multiply` steps through a factor, in bytes."""

    pack: Any  # the routine that packs it, or 0 if it is read where it lies
    line: Any  # from one row of left, or one panel of right, to the next
    word: Any
    element: Any  # the size of one, where it lies
    ones: Any  # the address of words of ones: multiplying by them sums the other factor
    source_line: Any = 0  # from one row of left to the next where it lies, if it lies along K


class Calls(NamedTuple):
    """The addresses of routines, and of the rest of the table."""

    multiply: Any
    nocopy: Any  # `thin` or `sparse`, which compute a whole item with no packing; or 0
    finish: Any
    scratch: Any
    views: Any
    slots: Any
    batch: Any
    batch_rank: Any
    parameters: Any
    nonzeros: Any
    group: Any  # values in a word
    panel_width: Any
    sums_rows: Any  # whether compensation needs the sum of each row of left
    sums_columns: Any  # and of each column of right
    splits: Any  # the parts of K that are summed apart; or 1
    split_depth: Any  # of each, or 0 if this launch does not go through them
    kept: Any  # the address of their totals
    interleaved: Any  # how many matrices share cache lines, and so follow each other; or 1
    goes_across: Any  # whether the items are numbered along N first, or along M


class Lists(NamedTuple):
    """For the dims that have no one stride. It is all 0 if there are none."""

    locate: Any  # the routine that writes the lists
    in_place: Any  # whether the hot loop reads left where it lies, in stretches
    jobs: Any  # for M, N and K: how many lists there are, and where they are described
    directory: Any  # the area with each list's address, counted back to index 0
    pitch: Any  # bytes from a list to its runs
    tops: Any  # these four are those of `Padding`
    beyond: Any
    first: Any
    last: Any
    pads_left: Any
    reach: Any  # the elements that the padded factor spans
    spacing: Any  # from one element of its runs to the next: 1, or 2 under a stride of 2
    zeros: Any  # the address of a block's depth of them
    stretches: Any  # their area


class LaunchTable:
    """The table as a routine sees it. LLVM drops the loads of whatever is not used."""

    def __init__(self, e: CpuEmitter, table: Value, scratch: Value | None = None) -> None:
        self.e, self.table = e, table
        parts = e.pointer(table).record((Blocks, Areas, Strides, Strides, Calls, Lists))
        self.blocks, self.areas, self.left, self.right, self.calls, self.lists = parts
        self.scratch = self.calls.scratch if scratch is None else scratch

    def area(self, start: Value, element: ir.Type = I64) -> Pointer:
        return self.e.pointer(self.scratch + start, element)

    @property
    def current(self) -> Pointer:
        """The numbers of the matrix and of the part of K in hand. They follow the origins."""
        return self.area(self.areas.origins) + self.calls.slots

    def listed(self, slot: Any, axis: int) -> Pointer:
        """Offsets or positions, by index. Only those of the block in hand are there."""
        return self.e.pointer(self.area(self.lists.directory)[list_number(slot, axis)])

    def runs(self, entries: Pointer) -> Pointer:
        return self.e.pointer(entries.address + self.lists.pitch)

    def low_halves(self) -> Pointer:
        """The positions that vectors run along, as i32. A vector holds twice as many of those."""
        return self.e.pointer(self.area(self.lists.directory)[LOW_HALVES], I32)

    def is_inside(self, lowest: Value, highest: Value) -> Value:
        """Whether there is no padding between two positions."""
        tops, beyond = (own.to(lowest.element) for own in (self.lists.tops, self.lists.beyond))
        return (lowest & ((highest + beyond) ^ -1) & tops).equals(tops)
