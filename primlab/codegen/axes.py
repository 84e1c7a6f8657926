"""Any layout as matrices: along each axis, a rule from index to offset."""

from typing import NamedTuple

import numpy as np

from primlab.codegen.loops import Access, edges_along, offset_along
from primlab.errors import Unimplemented
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument

MAX_LANES = 16  # no routine loads more at once, and each load starts at a multiple of its lanes
_MAX_PERIOD = 1 << 20  # of an axis, whose table has an entry for each index of one period


class Axis(NamedTuple):
    """offset(i) = i // len(within) * stride + within[i % len(within)]"""

    stride: int = 0
    within: tuple[int, ...] = (0,)
    access: Access = Access.broadcast

    @property
    def is_linear(self) -> bool:
        return len(self.within) == 1

    def offset(self, index: int) -> int:
        periods, rest = divmod(index, len(self.within))
        return periods * self.stride + self.within[rest]

    @classmethod
    def linear(cls, stride: int) -> "Axis":
        return cls(
            stride, (0,), {0: Access.broadcast, 1: Access.contiguous}.get(stride, Access.strided)
        )


class ViewStructure(NamedTuple):
    """What the generated code assumes of a matrix; a pair has an entry for each axis."""

    dtype: DataType
    is_linear: tuple[bool, ...]
    accesses: tuple[Access, ...]


class Matrices(NamedTuple):
    """An argument as a batch of matrices."""

    name: str  # empty if there is no buffer, only offsets
    dtype: DataType
    batch: tuple[Axis, ...]
    axes: tuple[Axis, Axis]

    @property
    def transposed(self) -> "Matrices":
        return self._replace(axes=(self.axes[1], self.axes[0]))

    def structure(self, vector_axis: int | None) -> ViewStructure:
        """Only of `vector_axis` is the access assumed, so that more sizes share the code."""
        accesses = (
            axis.access if place == vector_axis else Access.strided
            for place, axis in enumerate(self.axes)
        )
        return ViewStructure(self.dtype, tuple(a.is_linear for a in self.axes), tuple(accesses))


def axis_of(argument: Argument, dim: int, size: int) -> Axis:
    """An argument's offsets along a dim of the tensor that it spans, which has `size` there."""
    md = argument.md
    if size == 1 and argument.name == argument.spans:  # as for any other size, to share the code
        edges = {level.step for level in md.levels if level.dim == dim}
        offsets = {edge: md.offsets_along(dim, edge) for edge in edges | {1}}
    else:
        offsets = {
            edge: offset_along(argument, dim, edge) for edge in edges_along(argument, dim) | {1}
        }
    unit = Axis.linear(offsets[1])
    breaks = [edge for edge, offset in offsets.items() if offset != edge * unit.stride]
    if not breaks:
        return unit
    period = max(offsets)
    if min(period, size) > _MAX_PERIOD:
        raise Unimplemented(
            f"{argument.name} has blocks or groups of {period}, and the limit is {_MAX_PERIOD}"
        )
    indices = np.arange(min(period, max(2, size)))
    within = np.broadcast_to(offset_along(argument, dim, indices), indices.shape)  # type: ignore[arg-type]
    access = unit.access if min(breaks) % MAX_LANES == 0 else Access.strided
    return Axis(offsets[period], tuple(within.tolist()), access)


def matrices_of(argument: Argument, dims: tuple[int, ...]) -> Matrices:
    *batch, rows, columns = (axis_of(argument, d, size) for d, size in enumerate(dims))
    batch = [axis if size > 1 else Axis() for axis, size in zip(batch, dims, strict=False)]
    return Matrices(argument.name, argument.md.dtype, tuple(batch), (rows, columns))
