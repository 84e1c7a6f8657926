"""Cutting a box into tiles, one for each block."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from primlab.codegen.indexing import offset_at
from primlab.codegen.ir import Value
from primlab.codegen.loops import Box, Loop
from primlab.engines.cuda.calls import Divisor
from primlab.engines.cuda.map.routes import Nest
from primlab.memory.dims import ceil_div

_BANKS, BANK_BYTES = 32, 4  # of shared memory
SHARED_BYTES = 48 << 10  # what a block can have on any card


class Axes(NamedTuple):
    """The three loops that a tile spans."""

    columns: Any  # dst is contiguous along these,
    rows: Any  # and a transposed source along these
    planes: Any

    @classmethod
    def of(cls, box: Box) -> "Axes":
        once = Loop((), 1, (0,) * len(box.offsets))
        return cls(box.lane, box.row, (once, *box.outer)[-1])

    def dot(self, other: "Axes") -> Any:
        return self.columns * other.columns + self.rows * other.rows + self.planes * other.planes

    def times(self, factor: Any) -> "Axes":
        return Axes(*(own * factor for own in self))

    def is_within(self, sizes: "Axes") -> Any:
        columns, rows, planes = (at < size for at, size in zip(self, sizes, strict=True))
        return columns & rows & planes

    def by_source(self, is_transposed: bool) -> "Axes":
        """With the axis first along which a source is contiguous. Twice gives the same again."""
        return Axes(self.rows, self.columns, self.planes) if is_transposed else self


UNITS = Axes(1, 0, 0), Axes(0, 1, 0), Axes(0, 0, 1)


class Grid(NamedTuple):
    """The loops over tiles, whose flat index is the number of the block."""

    periods: tuple[Divisor, ...]
    jumps: tuple[tuple[Any, ...], ...]  # for each operand
    corner: Axes  # the jumps of a tile's first column, row and plane
    tile: Axes
    box: Axes
    valid: Any  # the columns of the box that hold data

    @classmethod
    def of(cls, box: Box, tile: Axes, depth: int) -> "Grid":
        tiles, count = Nest.of(grid_loops(box, tile), depth), len(box.offsets)
        return cls(
            periods=tuple(map(Divisor.of, tiles.periods)),
            jumps=tiles.jumps[:count],
            corner=Axes(*tiles.jumps[count:]),
            tile=tile,
            box=Axes(*(loop.extent for loop in Axes.of(box))),
            valid=box.valid,
        )

    def real(self, block: Value) -> tuple[Axes, Value]:
        """The sizes of the part of a tile that is in the box, and its columns that hold data."""
        corner = Axes(*(offset_at(block, self.periods, jumps) for jumps in self.corner))
        sides = zip(self.box, corner, self.tile, strict=True)
        real = Axes(*((end - at).at_most(size) for end, at, size in sides))
        return real, (self.valid - corner.columns).at_most(real.columns)


def grid_loops(box: Box, tile: Axes) -> list[Loop]:
    """Three more strides, after the operands' own, track the corner of the tile."""
    loops = []
    for loop, size, unit in zip(Axes.of(box), tile, UNITS, strict=True):
        strides = *loop.strides, *unit
        loops.append(Loop((), ceil_div(loop.extent, size), tuple(s * size for s in strides)))
    loops += (loop._replace(strides=(*loop.strides, 0, 0, 0)) for loop in reversed(box.outer[:-1]))
    return [loop for loop in loops if loop.extent > 1] or [Loop((), 1, (0,) * len(strides))]


def tile_count(box: Box, tile: Axes) -> int:
    return math.prod(loop.extent for loop in grid_loops(box, tile))


def conflicts(offsets: Iterable[int]) -> int:
    """The turns that shared memory takes to serve a warp: a bank gives one word in each."""
    words = {offset // BANK_BYTES for offset in offsets}
    return max(Counter(word % _BANKS for word in words).values(), default=1)
