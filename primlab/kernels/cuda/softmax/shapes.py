"""How threads share rows: the width of an access, what a thread holds, and the size of a team."""

from collections.abc import Sequence
from typing import NamedTuple

from primlab.codegen.formula import Formula, terms_of
from primlab.codegen.loops import Access
from primlab.codegen.rows import DST, SRC, Rows
from primlab.kernels.cuda.calls import ACCESS_BYTES, WARP
from primlab.kernels.cuda.card import AMPERE, Card
from primlab.kernels.cuda.softmax.holding import Share
from primlab.kernels.cuda.softmax.team import Team
from primlab.memory.dims import ceil_div
from primlab.memory.dtypes import DataType

_LONGEST_RUN, _LONGEST_RUN_ACROSS = 8, 4  # across, each element has its own largest and total
_SHORTEST_RAGGED = 256  # in a shorter row, too many warps would meet an end
_LINE_BYTES = 128
_BLOCKS = 256, 512, 1024
_MANY_TERMS = 20  # each element is a copy of the formula's code


class Runs(NamedTuple):
    run: int
    accesses: tuple[Access, ...]
    is_ragged: bool


class Shape(NamedTuple):
    share: Share
    team: Team
    is_staged: bool = False


def _starts(rows: Rows, operand: int) -> list[int]:
    """Every run starts at a sum of multiples of these."""
    strides = [loop.strides[operand] for loop in rows.loops if loop.extent > 1]
    jumps = rows.walks[operand].jumps
    others = (*strides[1:], *jumps) if rows.are_interleaved else (*strides, *jumps[1:])
    return [rows.offsets[operand], *others]


def runs_of(rows: Rows, dtypes: Sequence[DataType]) -> Runs:
    """As many elements as fill 16 bytes, if dst can take them in one access."""
    is_across, operands = rows.are_interleaved, range(len(dtypes))
    extent = rows.loops[0].extent if is_across else rows.length
    fitting = ACCESS_BYTES * 8 // max(dtypes[DST].bits, dtypes[SRC].bits)
    longest = min(fitting, _LONGEST_RUN_ACROSS if is_across else _LONGEST_RUN)

    def aligned(run: int) -> Runs:
        def access(operand: int) -> Access:
            found = rows.access(operand, run, is_across)
            is_off = extent % run or any(start % run for start in _starts(rows, operand))
            return Access.strided if is_off and found is Access.contiguous else found

        return Runs(run, tuple(map(access, operands)), False)

    if aligned(longest).accesses[DST] is Access.contiguous:
        return aligned(longest)
    if not is_across and extent >= _SHORTEST_RAGGED and _are_skewed_alike(rows, longest):
        others = (Access.strided if any(w.jumps) else Access.broadcast for w in rows.walks[2:])
        return Runs(longest, (Access.contiguous, Access.contiguous, *others), True)
    shorter = (aligned(run) for run in (4, 2) if run < longest)
    return next((one for one in shorter if one.accesses[DST] is Access.contiguous), aligned(1))


def _are_skewed_alike(rows: Rows, run: int) -> bool:
    """Whether src and dst are contiguous along each row, and equally far from being aligned."""
    pairs = zip(_starts(rows, DST), _starts(rows, SRC), strict=True)
    is_plain = rows.walks[DST].jumps == rows.walks[SRC].jumps == (1,)
    return is_plain and all((dst - src) % run == 0 for dst, src in pairs)


def places_of(rows: Rows, runs: Runs) -> int:
    """How many runs lie along a row."""
    if rows.are_interleaved:
        return rows.length
    return ceil_div(rows.length + (runs.run - 1) * runs.is_ragged, runs.run)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _may_stage(rows: Rows, dtypes: Sequence[DataType]) -> bool:
    """Whether src and dst are each one row after another, from an aligned start."""
    (loop, *outer), bits = rows.loops, [dtypes[i].bits for i in (DST, SRC)]
    is_dense = all(
        rows.walks[i].jumps == (1,) and loop.strides[i] == rows.length for i in (DST, SRC)
    )
    is_aligned = all(rows.offsets[i] * bits[i] % (8 * ACCESS_BYTES) == 0 for i in (DST, SRC))
    return is_dense and is_aligned and not outer and min(bits) >= 8 and max(bits) <= 32


def shape_of(
    rows: Rows, runs: Runs, formula: Formula, dtypes: Sequence[DataType], card: Card
) -> Shape:
    """The smallest team that holds a row, or else one that takes turns."""
    run, places = runs.run, places_of(rows, runs)
    is_heavy = formula.real is DataType.f64 or sum(1 for _ in terms_of(formula)) > _MANY_TERMS
    is_narrow = run <= 2 and rows.length < _SHORTEST_RAGGED
    if is_narrow and not is_heavy and card.capability >= AMPERE and _may_stage(rows, dtypes):
        share = Share(2, 8 // run, run)  # so a block has a multiple of 16 rows
        return Shape(
            share, Team.of(1, _power_of_two(ceil_div(places, share.runs)), _BLOCKS[0]), True
        )
    elements = 8 if is_heavy else 32 if run >= 4 and rows.are_interleaved else 16 if run < 8 else 32
    accesses = elements // run
    widest = 1
    if rows.are_interleaved:  # enough teams side by side to use whole cache lines
        filling = min(WARP, _LINE_BYTES // dtypes[DST].bytes_for(run))
        widest = min(filling, _power_of_two(ceil_div(rows.loops[0].extent, run)))
    is_short = places <= (4 if rows.are_interleaved else 16)
    stacks = min(4, accesses) if is_short and not is_heavy else 1
    share = Share(stacks, accesses // stacks, run)
    members = _power_of_two(ceil_div(places, share.runs))
    for threads in _BLOCKS[: 1 if is_heavy else None]:
        for beside in widest, ceil_div(widest, 2):
            if beside * members <= threads:
                return Shape(share, Team.of(beside, members, threads))
    return Shape(share, Team.of(widest, threads // widest, threads))
