"""The loop planner: from the layouts of some operands to loop nests that visit them together.

1. Each dim is split at every operand's block edges, so all offsets are linear in the loop counters.
2. A dim that does not fill its last block is cut into pieces. Each combination of pieces is a box.
3. Loops are ordered by their stride in dst. Those of one step are dropped, contiguous ones merged.
4. The innermost loop goes across the vector lanes.

For `nchw` to `nChw8c` with c = 22 that gives two boxes: c from 0 to 15, and c from 16 to 21, which
also writes the two lanes of padding.

The loops may cover only a part of dst, as in a concat. The other operands then start where the part
does, so their block edges are shifted against those of dst, and the dim is cut at both.
"""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from primlab.errors import Unimplemented
from primlab.memory.dims import Dims, whole
from primlab.ops.arguments import NUMBERING, Argument

MAX_BOXES = 4096


class Access(StrEnum):
    """How an operand's elements reach the lanes of a vector."""

    contiguous = "contiguous"
    broadcast = "broadcast"  # one element for all lanes
    transposed = "transposed"  # contiguous along the row loop, so it is read a tile at a time
    strided = "strided"  # one lane at a time
    listed = "listed"  # by a list of offsets: whole where they run on, else one lane at a time


class Digit(NamedTuple):
    """One part of a split dim: its counter moves the index along `dim` by `step`."""

    dim: int
    step: int


class Loop(NamedTuple):
    digits: tuple[Digit, ...]  # several if loops were merged, outermost first
    extent: int
    strides: Dims  # for each operand, in elements


class Box(NamedTuple):
    offsets: Dims  # for each operand
    outer: tuple[Loop, ...]  # outermost first
    row: Loop
    lane: Loop
    valid: int  # the steps of `lane` that hold data; the rest is padding, and is cleared

    @property
    def count_with_padding(self) -> int:
        return math.prod(loop.extent for loop in (*self.outer, self.row, self.lane))


class LoopPlan(NamedTuple):
    accesses: tuple[Access, ...]  # for each operand
    boxes: tuple[Box, ...]


class _Piece(NamedTuple):
    """A range of one dim that is a plain loop nest."""

    start: int
    extents: dict[int, int]  # by step; a step that is missing has extent 1
    valid: int | None = None  # None: all data; 0: all padding; else so many steps of size 1


class _Stretch(NamedTuple):
    """The indices of one dim that the loops cover. They count from `base`, a block edge of dst."""

    base: int
    start: int  # where the other operands have their index 0
    stop: int
    padded: int  # where the padding ends that goes with it


class _Cut(NamedTuple):
    """Loops of smaller steps end at each index that is `phase` past a multiple of `period`."""

    period: int
    phase: int = 0

    def after(self, index: int) -> int:
        return index - (index - self.phase) % self.period + self.period


def offset_along(operand: Argument, dim: int, index: int) -> int:
    """What an index of dst adds to an operand's offset."""
    if operand.md.dims[dim] == 1 and not operand.is_output:
        return 0
    return operand.md.offsets_along(dim, index // operand.group(dim))


def edges_along(operand: Argument, dim: int) -> set[int]:
    """The index steps at which an operand's offsets stop being linear."""
    if operand.md.dims[dim] == 1 and not operand.is_output:
        return set()
    return {level.step * operand.group(dim) for level in operand.md.levels if level.dim == dim}


def _steps(edges: set[int]) -> tuple[list[int], list[int]]:
    """The step of each loop of a dim, largest first, and the edges that are none of these.

    Blocks of 4 and 16 nest. Blocks of 16 and 24 do not: they repeat every 48, in steps of 8.
    """
    nested = {e for e in edges if all(e % other == 0 or other % e == 0 for other in edges)}
    stray = sorted(edges - nested)
    if stray:
        nested |= {math.gcd(*stray), math.lcm(*stray)}
        nested -= {e for e in nested if math.gcd(*stray) < e < math.lcm(*stray)}
        stray = sorted(edges - nested)
    return sorted(nested | {1}, reverse=True), stray


def _pieces(start: int, stop: int, steps: list[int], cuts: list[_Cut]) -> Iterator[_Piece]:
    """Cover a range of indices with pieces, none of which crosses an edge in mid-loop."""
    while start < stop:
        for place, step in enumerate(steps):
            ahead = (*map(_Cut, steps[:place]), *(cut for cut in cuts if cut.period > step))
            count = (min([stop, *(cut.after(start) for cut in ahead)]) - start) // step
            if count and start % step == 0:
                break
        within = [cut for cut in cuts if cut.period <= step]
        for inner in _pieces(0, step, steps[place + 1 :], within) if step > 1 else [_Piece(0, {})]:
            yield _Piece(start + inner.start, {step: count, **inner.extents})
        start += count * step


def _stretch(dst: Argument, dim: int) -> _Stretch:
    """The part that ends a dim also clears its padding."""
    md = dst.md
    part = (dst.part or whole(md.dims))[dim]
    base = part.start - part.start % md.layout.block(dim)
    padded = md.padded_dims[dim] if part.stop == md.dims[dim] else part.stop
    return _Stretch(base, part.start - base, part.stop - base, padded - base)


def _cuts(operands: Sequence[Argument], dim: int, stretch: _Stretch) -> set[_Cut]:
    """The block edges that lie inside a stretch."""
    return {
        _Cut(edge, start % edge)
        for start, operand in zip(_starts(stretch), operands, strict=False)
        for edge in edges_along(operand, dim)
        if start + edge < max(2, stretch.padded)
    }


def _starts(stretch: _Stretch) -> Iterator[int]:
    """Where in a stretch each operand's blocks count from."""
    return itertools.chain([0], itertools.repeat(stretch.start))


def _dim_pieces(stretch: _Stretch, cuts: set[_Cut], is_lane: bool) -> list[_Piece]:
    """The pieces of a dim's data, then those of its padding."""
    _, start, size, padded = stretch
    edges = {cut.period for cut in cuts}
    steps, stray = _steps(edges)
    others = [cut for cut in cuts if cut.phase or cut.period in stray]
    data = list(itertools.islice(_pieces(start, size, steps, others), MAX_BOXES + 1))
    padding = itertools.islice(_pieces(size, padded, steps, others), MAX_BOXES + 1)
    cleared = [piece._replace(valid=0) for piece in padding]
    ends_mid_block = all(size % edge for edge in {*edges, *steps} - {1})
    if is_lane and cleared and ends_mid_block:
        last, first = data.pop(), cleared.pop(0)  # one vector holds the end and its padding
        valid = last.extents[1]
        data.append(_Piece(last.start, {1: valid + first.extents[1]}, valid))
    return data + cleared


def _merged(loops: list[Loop], kept: Digit | None, lane_is_whole: bool) -> list[Loop]:
    """Join each loop to the one inside it where all operands run on. `loops` starts at the lane."""
    result = loops[:1]
    for loop in loops[1:]:
        inner = result[-1]
        runs_on = loop.strides == tuple(stride * inner.extent for stride in inner.strides)
        if loop.digits == (kept,):
            result.append(loop)
        elif loop.extent == 1:
            continue
        elif runs_on and (lane_is_whole or len(result) > 1):
            result[-1] = Loop(loop.digits + inner.digits, loop.extent * inner.extent, inner.strides)
        else:
            result.append(loop)
    return result


def _access(strides: dict[Digit, int], lane: Digit, row: Digit | None, bits: int) -> Access:
    if strides[lane] in (0, 1):
        return Access.contiguous if strides[lane] else Access.broadcast
    can_transpose = row is not None and strides[row] == 1 and 8 <= bits <= 32
    return Access.transposed if can_transpose else Access.strided


def _box(
    operands: Sequence[Argument],
    stretches: Sequence[_Stretch],
    pieces: Sequence[_Piece],
    digits: Sequence[Digit],
    strides: Sequence[dict[Digit, int]],
    row: Digit | None,
) -> Box:
    """The loop nest over one piece of each dim. `digits` starts at the lane."""
    is_padding = any(piece.valid == 0 for piece in pieces)

    def moves(by_operand: Iterable[int]) -> Dims:
        """In padding only dst moves, as the other operands may have nothing there."""
        dst, *others = by_operand
        return (dst, *(0 if is_padding else other for other in others))

    loops = []
    for digit in digits:
        extent = pieces[digit.dim].extents.get(digit.step, 1)
        loops.append(Loop((digit,), extent, moves(own[digit] for own in strides)))
    valid = 0 if is_padding else pieces[digits[0].dim].valid
    across, *rest = _merged(loops, row, lane_is_whole=not valid)
    once = Loop((), 1, (0,) * len(operands))
    down = next((loop for loop in rest if row is None or row in loop.digits), once)
    outer = tuple(loop for loop in reversed(rest) if loop is not down)
    pairs = list(zip(pieces, stretches, strict=True))
    in_dst = [piece.start + stretch.base for piece, stretch in pairs]
    in_others = [piece.start - stretch.start for piece, stretch in pairs]
    offsets = moves(
        operand.md.offset0
        + sum(offset_along(operand, *at) for at in enumerate(in_others if place else in_dst))
        for place, operand in enumerate(operands)
    )
    return Box(offsets, outer, down, across, across.extent if valid is None else valid)


def plan_loops(
    operands: Sequence[Argument],
    *,
    padding_only: bool = False,
    without: Collection[int] | None = None,
) -> LoopPlan:
    """Loops over every element of the first operand, which is written, and over its padding.

    `without` some dims, they go over the data alone, and stay at index 0 of those.
    """
    dst = operands[0].md
    stretches = [_stretch(operands[0], d) for d in range(dst.ndims)]
    if without is not None:
        sizes = (1 if d in without else size for d, size in enumerate(dst.dims))
        stretches = [_Stretch(0, 0, size, size) for size in sizes]
    cuts = [_cuts(operands, d, stretch) for d, stretch in enumerate(stretches)]
    digits = [
        Digit(d, step)
        for d, stretch in enumerate(stretches)
        for step in _steps({cut.period for cut in cuts[d]})[0]
        if step < stretch.padded
    ]
    strides = [{digit: offset_along(operand, *digit) for digit in digits} for operand in operands]
    if not digits:  # a single element
        digits = [Digit(0, 1)]
        strides = [{digits[0]: 1} for _ in operands]
    digits.sort(key=strides[0].__getitem__)
    lane = digits[0]
    # The rows of a tile go where the first operand that the lanes stride through is contiguous.
    stored = [operand.name != NUMBERING for operand in operands]
    transposed = (own for own in itertools.compress(strides, stored) if own[lane] > 1)
    row = next((digit for own in transposed for digit in digits[1:] if own[digit] == 1), None)
    accesses = tuple(
        _access(own, lane, row, operand.md.dtype.bits) if is_stored else Access.strided
        for own, operand, is_stored in zip(strides, operands, stored, strict=True)
    )
    pieces = [
        _dim_pieces(stretch, cuts[d], d == lane.dim and not padding_only)
        for d, stretch in enumerate(stretches)
        if dst.count
    ]
    if math.prod(map(len, pieces)) > MAX_BOXES:
        raise Unimplemented(
            f"the blocks of the layouts fit each other so badly that they need more than "
            f"{MAX_BOXES} loop nests"
        )

    combinations = itertools.product(*pieces) if dst.count else ()
    boxes = (_box(operands, stretches, chosen, digits, strides, row) for chosen in combinations)
    return LoopPlan(accesses, tuple(box for box in boxes if not (padding_only and box.valid)))
