"""The loops around the routines. They hold no type or layout.

An item transforms its patches once. Then it transforms the weights a block at a time, just before
they are multiplied, so the transformed weights, which are up to four times as large, never exist
as a whole.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from primlab.codegen.ir import Value
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.winograd.table import RUN, LaunchTable
from primlab.ops.winograd import TAPS, Winograd


class DriverStructure(NamedTuple):
    winograd: Winograd
    panel_width: int
    tile_rows: int


class _Run(NamedTuple):
    """Tiles side by side in one image."""

    place: Value  # of the first, among the item's tiles
    tiles: Value
    image: Value
    y: Value  # of the first result
    x: Value


class _Item:
    """Writes the work on a block of tiles, of one group."""

    def __init__(
        self, e: CpuEmitter, structure: DriverStructure, table: Value, thread: Value, item: Value
    ) -> None:
        self.e, self.table, (self.winograd, self.panel_width, self.tile_rows) = e, table, structure
        self.launch = launch = LaunchTable(e, table)
        shape, blocks = launch.shape, launch.blocks
        self.stage = launch.calls.scratch + thread * launch.areas.end
        self.patches, self.weights, self.totals = (
            self.stage + at
            for at in (launch.areas.patches, launch.areas.weights, launch.areas.totals)
        )
        across = (shape.columns + blocks.span - 1) // blocks.span
        down = (shape.tiles + blocks.tiles - 1) // blocks.tiles
        self.group = item // (across * down)
        self.first_column = item % across * blocks.span
        self.first_tile = item // across % down * blocks.tiles
        self.span = (shape.columns - self.first_column).at_most(blocks.span)
        self.tiles = (shape.tiles - self.first_tile).at_most(blocks.tiles)

    @contextlib.contextmanager
    def _runs(self) -> Iterator[_Run]:
        e, shape, side = self.e, self.launch.shape, self.winograd.tile
        first, stop, across = self.first_tile, self.first_tile + self.tiles, shape.tiles_across
        with e.loop(first // across, (stop + across - 1) // across) as row:
            start, end = (row * across).at_least(first), ((row + 1) * across).at_most(stop)
            image, y = row // shape.tiles_down, row % shape.tiles_down * side
            with e.blocks(start, end - start, RUN // side) as (tile, count):
                yield _Run(tile - first, count, image, y, (tile - row * across) * side)

    def _patches_from(self, channel: Value) -> Value:
        block_bytes = self.launch.areas.patches_step * self.winograd.positions
        return self.patches + channel // self.launch.blocks.depth * block_bytes

    def transform_patches(self) -> None:
        e, launch, winograd = self.e, self.launch, self.winograd
        shape, calls, tile_step = launch.shape, launch.calls, launch.blocks.depth * 4
        with self._runs() as run, e.blocks(0, shape.depth, launch.blocks.depth) as (first, depth):
            rows = run.y - shape.top, winograd.patch
            across = run.x - shape.left, run.tiles * winograd.tile + (TAPS - 1)
            channels = self.group * shape.depth + first, depth
            e.run(calls.stage, self.table, self.stage, run.image, *rows, *across, *channels)
            patches = self._patches_from(first) + run.place * tile_step
            steps = tile_step, launch.areas.patches_step
            e.run(calls.transform_patches, self.stage, run.tiles, depth, patches, *steps)

    def multiply(self, first_column: Value, columns: Value) -> None:
        e, launch = self.e, self.launch
        blocks, areas, calls = launch.blocks, launch.areas, launch.calls
        row_bytes = self.panel_width * 4
        tile_step, totals_step = blocks.depth * 4, blocks.columns * 4
        # With no channels there is still one step, so that the totals are cleared.
        with e.loop(0, launch.shape.depth.at_least(1), blocks.depth) as first:
            depth = (launch.shape.depth - first).at_most(blocks.depth)
            patches = self._patches_from(first)
            block = self.group, first_column, columns, first, depth
            e.run(calls.transform_weights, self.table, self.weights, *block)
            with (
                e.loop(0, self.winograd.positions) as position,
                e.blocks(0, self.tiles, self.tile_rows) as (tile, rows),
            ):
                left = patches + position * areas.patches_step + tile * tile_step
                right = self.weights + position * areas.weights_step
                totals = self.totals + position * areas.totals_step + tile * totals_step
                e.run(
                    calls.multiply,
                    *(left, tile_step, 4, rows),
                    *(right, blocks.depth * row_bytes, row_bytes, columns, depth),
                    *(totals, totals_step, first),
                    *(left + self.tile_rows * tile_step, tile_step),
                )

    def finish(self, first_column: Value, columns: Value) -> None:
        e, launch, side = self.e, self.launch, self.winograd.tile
        shape, calls, tile_step = launch.shape, launch.calls, launch.blocks.columns * 4
        with self._runs() as run:
            totals = self.totals + run.place * tile_step
            steps = tile_step, launch.areas.totals_step
            e.run(calls.transform_totals, self.stage, run.tiles, columns, totals, *steps)
            rows = run.y, (shape.height - run.y).at_most(side)
            across = run.x, (shape.width - run.x).at_most(run.tiles * side)
            channels = self.group * shape.columns + first_column, columns
            e.run(calls.finish, self.table, self.stage, run.image, *rows, *across, *channels)


def emit_driver(
    e: CpuEmitter,
    structure: DriverStructure,
    table: Value,
    thread: Value,
    part: Value,
    parts: Value,
) -> None:
    blocks = LaunchTable(e, table).blocks
    with e.loop(part, blocks.items, parts) as number:
        item = _Item(e, structure, table, thread, number)
        item.transform_patches()
        with e.blocks(item.first_column, item.span, blocks.columns) as columns:
            item.multiply(*columns)
            item.finish(*columns)
