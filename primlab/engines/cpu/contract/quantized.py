"""A factor of 4-bit or 8-bit integers in a sum of f32, as in weight-only quantization.

It is read as *words*: 32 bits with 8 or 4 values that follow each other along K. A panel has the
words of 16 lines side by side, which is the tag `BA16b8a` or `BA16b4a`. So a lane keeps to one
line, and to one scale and zero point for a whole group. A plain layout is rearranged into panels a
*stage* at a time, which stays in L1 and keeps its narrow type.

A value becomes an exact f32, less its zero point, in two or three instructions.

- At most 16 rows: each value is unpacked in a register and meets up to 4 rows there: 8 with
  AVX-512, and 2 on x86 without AVX2. A group's sum is multiplied by its scale once, unless the
  activations are so huge that it could overflow first. Signed weights with no zero point take the
  fewest instructions.
- More rows: a block is unpacked and scaled into f32 panels once, and meets all the rows in the f32
  tile.
- `any` weights: they resolve to panels of words, `BA16b8a` or `BA16b4a`, and are read in place.
- `ab` or `ba` weights: up to 16 KiB at a time are first rearranged into such panels, in their own
  type.
- Other tags, groups that end inside a word, or over 16 rows with dst in column order: the general
  paths convert each value as they read it, which is slower.
"""

import math
from typing import NamedTuple

from primlab.codegen.conversions import is_signed_integer
from primlab.codegen.indexing import MAX_LANES, Axis
from primlab.codegen.loops import Access
from primlab.codegen.matrices import DEPTH, OUTER, SCALES, ZERO_POINTS, Operands
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dtypes import DataType

WIDTH = MAX_LANES  # lines of a panel, so that a row of its words is one cache line
STAGE_BYTES = 16 << 10
AREA_BYTES = STAGE_BYTES + 2 * ALIGNMENT  # of a stage, with a margin at each end
DEEPEST = 1024  # of a stage
ACROSS_DEPTH = 64  # of a stage, if the factor lies across K


class Quantized(NamedTuple):
    """How such a factor lies."""

    dtype: DataType
    along: int | None  # the axis that is contiguous, or None if it lies in panels
    zero_point_group: int  # values along K that share one, or 0 if all do
    scale_group: int
    is_symmetric: bool  # signed, with no zero points

    @property
    def per_word(self) -> int:
        return 32 // self.dtype.bits

    @property
    def group(self) -> int:
        return math.gcd(self.zero_point_group, self.scale_group)

    @property
    def stage(self) -> tuple[int, int]:
        """Its lines and its depth. Both ways, memory is read in runs of several cache lines."""
        if self.along == OUTER:
            return STAGE_BYTES * 8 // self.dtype.bits // ACROSS_DEPTH, ACROSS_DEPTH
        return WIDTH, DEEPEST


def is_quantized(dtype: DataType, total: DataType) -> bool:
    return dtype.is_integer and dtype.bits <= 8 and total is DataType.f32


def _group_of(axis: Axis) -> int:
    if any(axis.within):
        return 1
    return len(axis.within) if axis.stride else 0


def quantized_of(
    operands: Operands, slot: int, total: DataType, in_panels: bool
) -> Quantized | None:
    """None for any other type, for other blocks or strides, and if a group ends inside a word."""
    values, along = operands.slots[slot], operands.alongs[slot]
    parts = [operands.slots.get(slot + part) for part in (ZERO_POINTS, SCALES)]
    axes = [axis for own in (values, *parts) if own for axis in own.axes]
    if not is_quantized(values.dtype, total) or any(a.access is Access.listed for a in axes):
        return None
    is_plain = all(axis.is_linear for axis in values.axes) and values.axes[along].stride == 1
    zero_points, scales = (_group_of(own.axes[DEPTH]) if own else 0 for own in parts)
    is_symmetric = is_signed_integer(values.dtype) and parts[0] is None
    found = Quantized(values.dtype, None if in_panels else along, zero_points, scales, is_symmetric)
    return found if (in_panels or is_plain) and found.group % found.per_word == 0 else None
