"""Which problems the narrow kernel takes, and how it reads each of their operands."""

import math
from collections.abc import Sequence

from primlab.codegen.loops import Access, Box, LoopPlan
from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.calls import WARP
from primlab.engines.cuda.card import Card
from primlab.engines.cuda.map.kernels import LONGEST_TRANSPOSED_RUN
from primlab.engines.cuda.map.narrow.kernel import Narrow
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument
from primlab.ops.formula import Formula, loads_of, terms_of

FEWEST_ELEMENTS = 1 << 15  # for each multiprocessor; with fewer, working out the places is too dear
_MOST_STAGED, _MOST_GATHERED, _MOST_TERMS = 3, 4, 32  # for the registers to suffice
_MOST_BOXES = 16  # each takes some milliseconds to plan


def narrow_structure(
    formula: Formula, operands: Sequence[Argument], loops: LoopPlan, card: Card
) -> Narrow | None:
    """None where one of the other map kernels is as quick."""
    box = max(loops.boxes, key=lambda box: box.count_with_padding, default=None)
    fewest = FEWEST_ELEMENTS * card.multiprocessors
    if not box or box.count_with_padding < fewest:
        return None
    is_plain = (
        len(formula.stores) == 1 and not formula.numbering and formula.real is not DataType.f64
    )
    if not is_plain or loops.accesses[0] is not Access.contiguous:
        return None
    structure = _structure(formula, operands, loops.accesses)
    lane, run = box.lane.extent, structure.run
    is_mostly_runs = lane % run == 0 or lane >= 8 * run or box.row.strides[0] == lane
    fits = (
        0 < len(structure.staged) <= _MOST_STAGED
        and len(structure.gathered) <= _MOST_GATHERED
        and sum(1 for _ in terms_of(formula)) <= _MOST_TERMS
        and len(loops.boxes) <= _MOST_BOXES
    )
    bits = min(operand.md.dtype.bits for operand in operands[:2])  # dst and the first source
    is_narrow = bits == 8 or (bits == structure.dtype.bits == 16 and _is_awkward(structure, box))
    # While the data fits L2, the direct kernel keeps up, unless it must divide.
    is_direct = Access.transposed not in loops.accesses and not structure.division
    pays = not is_direct or box.count_with_padding >= 4 * fewest
    return structure if is_narrow and is_mostly_runs and fits and pays else None


def _structure(
    formula: Formula, operands: Sequence[Argument], accesses: tuple[Access, ...]
) -> Narrow:
    def spanned(operand: int) -> int:
        return sum(size > 1 for size in operands[operand].md.dims)

    def is_staged(operand: int) -> bool:
        """A vector that all rows share is not worth it."""
        is_large = spanned(operand) >= min(2, spanned(0)) and operands[operand].md.dtype.bits >= 8
        return accesses[operand] is Access.transposed or (
            accesses[operand] is Access.contiguous and is_large
        )

    staged = tuple(load for load in loads_of(formula) if is_staged(load.operand))
    scalars = tuple(x for x in loads_of(formula) if x not in staged and not spanned(x.operand))
    gathered = len(loads_of(formula)) - len(staged) - len(scalars)
    # A run stays within the innermost blocks. Each gathered operand holds a register an element.
    limits = [size for one in operands[:2] for size in one.md.inner_blks[-1:] if size == 4]
    limits += [4] * (gathered > 2)
    run = min(LONGEST_TRANSPOSED_RUN, access_elements(operands[0].md.dtype), *limits)
    threads = 256 if Access.transposed in accesses else 128  # a transpose needs a large tile
    return Narrow(formula, accesses, threads, run, staged, scalars)


def _is_awkward(structure: Narrow, box: Box) -> bool:
    """Whether rows are short or unaligned, where the other kernels take 16-bit types slowly."""
    lane = box.lane.extent
    if any(map(structure.is_transposed, structure.staged)):
        return lane < WARP or any(side % 8 for side in (lane, box.row.extent))
    accesses = (structure.accesses[load.operand] for load in structure.gathered)
    has_no_ends = lane // math.gcd(lane, structure.run) <= structure.threads  # a turn is whole rows
    return Access.contiguous in accesses and lane % 8 > 0 and has_no_ends
