"""Fitting one box of a loop plan to a kernel: its routes, its tile and its number of blocks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from primlab.codegen.loops import Access, Box, Loop
from primlab.kernels.cuda.buffers import run_alignment
from primlab.kernels.cuda.calls import ACCESS_BYTES, WARP
from primlab.kernels.cuda.stream.kernels import Axes, Grid, Staging, Structure
from primlab.kernels.cuda.stream.routes import THREADS, Nest, Place, Route
from primlab.kernels.cuda.stream.sweep import Bounds
from primlab.memory.dims import ceil_div, round_up
from primlab.memory.dtypes import DataType

_BANK_BYTES = 4
_LINE_BYTES = 128  # of the caches


class Launch(NamedTuple):
    arguments: tuple[Any, ...]  # those after the places
    blocks: int
    shared_bytes: int = 0


class Fitting(NamedTuple):
    structure: Structure
    dtypes: Sequence[DataType]  # for each operand
    places: Sequence[Place]
    box: Box
    depth: int  # the loops that the kernel has code for

    def direct(self) -> Launch:
        lane, run = self.box.lane, self.structure.share.run
        outer = [loop for loop in (self.box.row, *self.box.outer) if loop.extent > 1]
        outer.sort(key=lambda loop: loop.strides[0])
        # If dst has gaps between its rows, let each row start a new run.
        widths = lane.extent, round_up(lane.extent, run) if lane.extent > run else lane.extent
        routes = [self._route([lane._replace(extent=w), *outer], self.depth) for w in widths]
        route = next((route for route in routes if route.walks[0].is_whole), routes[0])
        count = route.periods[0].value * math.prod(loop.extent for loop in outer)
        blocks = ceil_div(count, THREADS * self.structure.share.elements)
        return Launch((route, Bounds(count, lane.extent, self.box.valid)), blocks)

    def tiled(self) -> Launch:
        return min(map(self._tiled, self._tile_shapes()), key=self._cost)

    def _is_aligned(self, operand: int, alignment: int, grid: Sequence[Loop]) -> bool:
        starts = self.places[operand].start, *(loop.strides[operand] for loop in grid)
        return all(start % alignment == 0 for start in starts)

    def _route(self, loops: Sequence[Loop], depth: int, grid: Sequence[Loop] = ()) -> Route:
        nest, run, wholes = Nest.of(loops, depth), self.structure.share.run, []
        for operand, access in enumerate(self.structure.accesses):
            is_single = access is Access.broadcast
            alignment = 1 if is_single else run_alignment(self.dtypes[operand], run)
            is_whole = nest.is_whole(operand, access, run, alignment)
            wholes.append(is_whole and self._is_aligned(operand, alignment, grid))
        return nest.route(run, wholes)

    @property
    def _axes(self) -> Axes:
        once = Loop((), 1, (0,) * len(self.places))
        return Axes(self.box.lane, self.box.row, (once, *self.box.outer)[-1])

    def _tile_shapes(self) -> Iterator[Axes]:
        """Each side is a power of two, all of its loop, or what the other side leaves room for."""
        room, box = THREADS * self.structure.share.elements, Axes(*(x.extent for x in self._axes))

        def sides(extent: int, most: int) -> list[int]:
            fitting = most, most - most % WARP, 1 << most.bit_length() - 1
            enough = extent, 1 << (extent - 1).bit_length()
            return sorted(
                {side for side in (*fitting, *enough) if 0 < side <= min(most, enough[1])}
            )

        widths = {*sides(box.columns, room // min(box.rows, room))}
        widths |= {side for most in (32, 64, 128, 256) for side in sides(box.columns, most)}
        for columns in sorted(widths):
            for rows in sides(box.rows, room // columns):
                planes = min(box.planes, room // (columns * rows)) if rows == box.rows else 1
                yield Axes(columns, rows, planes)

    def _grid_loops(self, tile: Axes) -> list[Loop]:
        """Three more strides, after the operands' own, track the corner of the tile."""
        loops = []
        for axis, (loop, size) in enumerate(zip(self._axes, tile, strict=True)):
            strides = *loop.strides, *(int(other == axis) for other in range(len(tile)))
            loops.append(Loop((), ceil_div(loop.extent, size), tuple(s * size for s in strides)))
        loops += (x._replace(strides=(*x.strides, 0, 0, 0)) for x in reversed(self.box.outer[:-1]))
        return [loop for loop in loops if loop.extent > 1]

    def _tiled(self, tile: Axes) -> Launch:
        grid_loops, count = self._grid_loops(tile), len(self.places)
        strides = [Axes(*(loop.strides[i] for loop in self._axes)) for i in range(count)]
        stagings, shared_bytes = [], 0
        for load in self.structure.staged:
            share, source = self.structure.staging_share(load.dtype), strides[load.operand]
            # Columns an odd number of banks apart can be read across without a conflict.
            banks = ceil_div(load.dtype.bytes_for(tile.rows), _BANK_BYTES) | 1
            pitch = banks * _BANK_BYTES // load.dtype.bytes_for(1)
            shared = strides[load.operand] = Axes(pitch, 1, pitch * tile.columns)
            columns, rows, planes = _tile_loops(tile, [source, shared])
            nest = Nest.of([rows, columns, planes][: 2 + (tile.planes > 1)], len(tile))
            is_whole = nest.is_whole(0, Access.contiguous, share.run, share.run)
            is_whole &= self._is_aligned(load.operand, share.run, grid_loops)
            size = pitch * ceil_div(THREADS * share.elements, tile.rows)
            route = nest.route(share.run, [is_whole, False])
            stagings.append(Staging(route, Place(shared_bytes, 0, size - 1), source))
            shared_bytes += round_up(load.dtype.bytes_for(size), ACCESS_BYTES)
        loops = _tile_loops(tile, strides)[: 2 + (tile.planes > 1)]
        route = self._route(loops, len(tile), grid_loops)
        tiles = Nest.of(grid_loops or [Loop((), 1, (0,) * (count + len(tile)))], self.depth)
        corner, box = Axes(*tiles.jumps[count:]), Axes(*(loop.extent for loop in self._axes))
        grid = Grid(tiles.divisors, tiles.jumps[:count], corner, tile, box, self.box.valid)
        blocks = math.prod(loop.extent for loop in grid_loops)
        return Launch((route, grid, tuple(stagings)), blocks, shared_bytes)

    def _cost(self, launch: Launch) -> float:
        """A guide to the time: few blocks, with few instructions and long stretches of memory."""
        route, grid, stagings = launch.arguments
        sides = (route, self.dtypes[0]), (stagings[0].route, self.structure.staged[0].dtype)
        block = 1.0
        for side, dtype in sides:
            leader = side.walks[0]
            breaks = (
                p.value for p, jump in zip(side.periods, leader.jumps[1:], strict=True) if jump
            )
            stretch = dtype.bytes_for(next(breaks, math.prod(grid.tile)))
            block += 0.25 * _LINE_BYTES / stretch
            block += 0.1 * (not leader.is_whole) + (0.15 if leader.is_whole else 0.4) * (
                not side.is_linear
            )
        return launch.blocks * block


def _tile_loops(tile: Axes, strides: Sequence[Axes]) -> list[Loop]:
    """`strides` has those of each operand."""
    return [Loop((), size, own) for size, own in zip(tile, zip(*strides, strict=True), strict=True)]
