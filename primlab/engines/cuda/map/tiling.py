"""Choosing the tile of the transposing kernel. Its shape is a launch argument, so it fits the box.

A square tile suits large dims. Three channels get 3 by 1344, and small planes share a tile.
A tile has several planes only if it has all the rows.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from primlab.codegen.indexing import offset_at
from primlab.codegen.loops import Access, Loop
from primlab.engines.cuda.calls import ACCESS_BYTES, WARP
from primlab.engines.cuda.map.fitting import Fitting, Launch
from primlab.engines.cuda.map.kernels import Staging
from primlab.engines.cuda.map.routes import THREADS, Nest, Route, SmallDivisor
from primlab.engines.cuda.map.tiles import (
    BANK_BYTES,
    SHARED_BYTES,
    Axes,
    Grid,
    conflicts,
    grid_loops,
    tile_count,
)
from primlab.memory.dims import (
    ceil_div,
    power_of_two_at_least,
    power_of_two_at_most,
    round_up,
)
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Load

_WIDTHS = 32, 64, 128, 256
_FINALISTS = 3  # so many tiles are also tried with other gaps


class _Choice(NamedTuple):
    tile: Axes
    gap: int | None  # banks after each column in shared memory; None packs the columns


def transposing(fitting: Fitting) -> Launch:
    dtype = fitting.structure.staged[0].dtype

    def odd_gap(tile: Axes) -> int:
        """Columns that are an odd number of banks apart can be read across with no conflict."""
        return 1 - ceil_div(dtype.bytes_for(tile.rows), BANK_BYTES) % 2

    def cost(choice: _Choice) -> tuple[bool, float]:
        launch = _launch(fitting, choice)
        return launch.shared_bytes > SHARED_BYTES, launch.blocks * _block_cost(fitting, launch)

    choices = sorted((_Choice(tile, odd_gap(tile)) for tile in _tiles(fitting)), key=cost)
    best = choices[:_FINALISTS]
    variants = (_Choice(tile, gap) for tile, _ in best for gap in (0, 1, 2, None))
    return _launch(fitting, min(variants, key=cost))


def _sides(extent: int, most: int) -> set[int]:
    """All of a loop, or a power of two, or as much as there is room for."""
    covering = power_of_two_at_least(extent)
    sides = extent, covering, most, most - most % WARP, power_of_two_at_most(most)
    return {side for side in sides if 0 < side <= min(most, covering)}


def _tiles(fitting: Fitting) -> Iterator[Axes]:
    room = THREADS * fitting.structure.share.elements
    box = Axes(*(loop.extent for loop in Axes.of(fitting.box)))
    if fitting.box.count_with_padding <= room:
        yield box
        return
    limits = *_WIDTHS, max(1, room // box.rows)
    for columns in sorted({side for most in limits for side in _sides(box.columns, most)}):
        for rows in sorted(_sides(box.rows, room // columns)):
            planes = min(box.planes, room // (columns * rows)) if rows == box.rows else 1
            yield Axes(columns, rows, planes)


def _nest(tile: Axes, strides: Sequence[Axes], *, rows_first: bool = False) -> Nest:
    """The loops within a tile. `strides` has those of each operand."""
    by_axis = zip(tile, zip(*strides, strict=True), strict=True)
    columns, rows, planes = (Loop((), size, own) for size, own in by_axis)
    inner = [rows, columns] if rows_first else [columns, rows]
    return Nest.of(inner + [planes] * (tile.planes > 1), len(tile))


def _in_shared(dtype: DataType, choice: _Choice) -> Axes:
    """The strides of a tile in shared memory, in bytes."""
    pitch = dtype.bytes_for(choice.tile.rows)
    if choice.gap is not None:
        pitch = round_up(pitch, BANK_BYTES) + choice.gap * BANK_BYTES
    return Axes(pitch, dtype.bytes_for(1), pitch * choice.tile.columns)


def _room_in_shared(tile: Axes, strides: Axes, elements: int) -> int:
    """Threads past the end of a tile go on: writing more columns, reading more rows or planes."""
    written = ceil_div(elements, tile.rows) * strides.columns
    if tile.planes > 1:
        return max(written, ceil_div(elements, tile.columns * tile.rows) * strides.planes)
    read = (tile.columns - 1) * strides.columns + ceil_div(elements, tile.columns) * strides.rows
    return max(written, read)


def _launch(fitting: Fitting, choice: _Choice) -> Launch:
    structure, box, tile = fitting.structure, fitting.box, choice.tile
    axes, loops, count = Axes.of(box), grid_loops(box, tile), len(box.offsets)
    strides = [Axes(*(loop.strides[operand] for loop in axes)) for operand in range(count)]
    room, stagings, shared_bytes = THREADS * structure.share.elements, [], 0
    for load in structure.staged:
        source, shared = strides[load.operand], _in_shared(load.dtype, choice)
        strides[load.operand] = shared
        route = _staging_route(fitting, load, _nest(tile, [source, shared], rows_first=True), loops)
        stagings.append(Staging(route, shared_bytes, source))
        shared_bytes += round_up(_room_in_shared(tile, shared, room), ACCESS_BYTES)

    nest, grid = _nest(tile, strides), Grid.of(box, tile, fitting.depth)
    route = nest.route(structure.share.run, fitting.wholes(nest, loops), SmallDivisor)
    return Launch((route, grid, tuple(stagings)), tile_count(box, tile), shared_bytes)


def _staging_route(fitting: Fitting, load: Load, nest: Nest, grid: Sequence[Loop]) -> Route:
    run = fitting.structure.staging_share(load.dtype).run
    is_whole = nest.is_whole(0, Access.contiguous, run, run)
    is_whole &= fitting.is_aligned(load.operand, run, grid)
    return nest.route(run, [is_whole, False], SmallDivisor)


def _block_cost(fitting: Fitting, launch: Launch) -> float:
    """A guide to the time of one block, with weights from timings of many tiles on Hopper."""
    route, grid, (staging, *_) = launch.arguments
    structure = fitting.structure
    load = structure.staged[0]
    cost = 1.0
    for side, share, dtype, in_shared in (
        (staging.route, structure.staging_share(load.dtype), load.dtype, staging.route.walks[1]),
        (route, structure.share, fitting.dtypes[0], route.walks[load.operand]),
    ):
        leader, periods = side.walks[0], [period.value for period in side.periods]
        breaks = (period for period, jump in zip(periods, leader.jumps[1:], strict=True) if jump)
        stretch = dtype.bytes_for(next(breaks, math.prod(grid.tile)))  # of contiguous memory
        has_ragged_stores = side is route and not leader.is_whole
        cost += (48 if has_ragged_stores else 16) / stretch
        cost += 0 if leader.is_whole else 0.15
        cost += 0 if side.is_linear else 0.1 if leader.is_whole else 0.35
        firsts = share.first_index(np.arange(WARP), 0, side.spacing)
        cost += 0.06 * conflicts(offset_at(firsts, periods, in_shared.jumps).tolist())
    return cost
