"""Choosing a tile, and whether to split K, by a rough count of cycles.

A large tile reads the least for each product, but a small problem then leaves multiprocessors idle.
Splitting K gives them work, at the price of a second kernel that adds the slices up.
"""

from collections.abc import Iterable
from typing import NamedTuple

from primlab.codegen.matrices import Shape
from primlab.kernels.cuda.card import Card
from primlab.memory.dims import ceil_div

_BYTES_A_CYCLE = 32  # that L2 gives each multiprocessor while all of them read
_STEP_CYCLES = 150  # the least that a step of K takes, for its barriers
_TILE_CYCLES = 1000  # to fill the pipeline
_TOTALS_A_CYCLE = 10  # that the epilogue finishes
_SECOND_KERNEL_CYCLES = 5000
_SLICES = (1, 2, 3, 4, 6, 8, 16, 32, 64, 128)


class Tile(NamedTuple):
    rows: int
    columns: int
    depth: int  # of one step along K

    def __str__(self) -> str:
        return "x".join(map(str, self))


class Tiling(NamedTuple):
    tile: Tile
    slices: int  # of K


def best_tiling(
    shape: Shape, tiles: Iterable[Tile], card: Card, element_bytes: int, products_a_cycle: int
) -> Tiling:
    def cycles(tiling: Tiling) -> float:
        (rows, columns, depth), slices = tiling
        count = shape.batch * ceil_div(shape.m, rows) * ceil_div(shape.n, columns) * slices
        read = (min(rows, shape.m) + min(columns, shape.n)) * depth * element_bytes
        step = max(rows * columns * depth / products_a_cycle, read / _BYTES_A_CYCLE, _STEP_CYCLES)
        tile = step * ceil_div(shape.k, depth * slices) + rows * columns / _TOTALS_A_CYCLE
        partial_bytes = 4 * slices * shape.batch * shape.m * shape.n
        adding = _SECOND_KERNEL_CYCLES + 2 * partial_bytes / _BYTES_A_CYCLE / card.multiprocessors
        return ceil_div(count, card.multiprocessors) * (tile + _TILE_CYCLES) + adding * (slices > 1)

    def has_no_empty_slice(tile: Tile, slices: int) -> bool:
        steps = ceil_div(shape.k, tile.depth)
        return slices == 1 or (slices - 1) * ceil_div(steps, slices) < steps

    tilings = (Tiling(t, s) for t in tiles for s in _SLICES if has_no_empty_slice(t, s))
    return min(tilings, key=cycles)
