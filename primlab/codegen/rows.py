"""Any layout as rows along one axis, for a primitive that needs a whole row at once.

The loop planner finds the loops over the other dims. Along the axis, each operand has a `Walk`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from primlab.codegen.loops import Access, Loop, edges_along, offset_along, plan_loops
from primlab.memory.dims import Dims
from primlab.ops.arguments import Argument

DST, SRC = 0, 1  # among the operands


class Walk(NamedTuple):
    """Each time the position passes a multiple of a step, the offset grows by its jump.

    Along c of `nChw8c` with planes of 5 by 5, the next block is 200 on, not 8:
    `offset = c * 1 + (c // 8) * 192`. The steps are compiled in, and the jumps are arguments.
    """

    steps: Dims
    jumps: tuple[Any, ...]

    @classmethod
    def of(cls, operand: Argument, axis: int, length: int) -> "Walk":
        walk = cls((1,), (offset_along(operand, axis, 1),))
        for edge in sorted(edge for edge in edges_along(operand, axis) if 1 < edge < length):
            if jump := offset_along(operand, axis, edge) - walk.offset(edge):
                walk = cls((*walk.steps, edge), (*walk.jumps, jump))
        return walk

    def offset(self, position: Any) -> Any:
        """For a number, or a value of a kernel."""
        pairs = zip(self.steps, self.jumps, strict=True)
        return sum(position // step * jump for step, jump in pairs)


class Rows(NamedTuple):
    """The rows that one loop nest visits. Tuples have an entry for each operand."""

    length: int
    walks: tuple[Walk, ...]
    offsets: Dims
    loops: tuple[Loop, ...]  # innermost first; there is at least one

    @property
    def number(self) -> int:
        return math.prod(loop.extent for loop in self.loops)

    @property
    def are_interleaved(self) -> bool:
        """Whether the neighbour of an element in dst is in the next row, as in nchw over c."""
        inner = self.loops[0]
        return inner.extent > 1 and (
            self.length == 1 or inner.strides[DST] < self.walks[DST].jumps[0]
        )

    def access(self, operand: int, lanes: int, is_across: bool) -> Access:
        """For a vector along a row from a multiple of `lanes`, or else across neighbouring rows."""
        steps, jumps = self.walks[operand]
        if not is_across and any(step % lanes for step in steps[1:]):
            return Access.strided
        stride = self.loops[0].strides[operand] if is_across else jumps[0]
        return {0: Access.broadcast, 1: Access.contiguous}.get(stride, Access.strided)


def plan_rows(operands: Sequence[Argument], axis: int) -> list[Rows]:
    """Every row of the first operand. Its padding is left out."""
    length = operands[DST].md.dims[axis]
    if not operands[DST].md.count:
        return []
    walks = tuple(Walk.of(operand, axis, length) for operand in operands)
    nests = []
    for box in plan_loops(operands, without=axis).boxes:
        loops = [loop for loop in (box.lane, box.row, *box.outer) if loop.extent > 1]
        loops.sort(key=lambda loop: loop.strides[DST])
        nests.append(Rows(length, walks, box.offsets, tuple(loops or [box.row])))
    return nests
