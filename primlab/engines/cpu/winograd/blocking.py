"""The sizes of the blocks, and what they cost."""

from typing import NamedTuple

from primlab.engines.cpu import sharing
from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.cpu.winograd.table import MAX_DEPTH, STAGE_ROW, Areas, Blocks, Shape
from primlab.engines.knobs import Extent, Knobs
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dims import ceil_div, part_size, part_size_within, round_up
from primlab.ops.winograd import Winograd

_COLUMNS = 32
_MOST_TILES = 132  # that share one transform of the weights
_FEWEST_TILES = 24
_PATCHES_BYTES = 4 << 20  # of one thread
_LONGEST_SPAN = 512  # columns, so that an item is soon over and a launch can be cancelled


class Prices(NamedTuple):
    """What one vector of one position costs, in vector multiply-adds of the hot loop."""

    patch: float
    weight: float
    total: float


class Blocking(NamedTuple):
    blocks: Blocks
    areas: Areas
    cost: float  # of the busiest thread, in vector multiply-adds


def _odd_lines(size: int) -> int:
    """An odd number of cache lines, so that matrices written together use different sets."""
    return (ceil_div(size, ALIGNMENT) | 1) * ALIGNMENT


def extents_of(shape: Shape, is_swapped: bool) -> tuple[Extent, ...]:
    """M, N and K of the matmul at each position."""
    across, summed = ("ic", "oc") if is_swapped else ("oc", "ic")
    sizes = {"tiles": shape.tiles, across: shape.columns, summed: shape.depth}
    return tuple(Extent((name,), size) for name, size in sizes.items())


def blocking_of(
    shape: Shape,
    winograd: Winograd,
    arithmetic: Arithmetic,
    prices: Prices,
    threads: int,
    knobs: Knobs,
    extents: tuple[Extent, ...],
) -> Blocking:
    """Threads that split the tiles each transform all weights, and those that split the columns
    each transform all patches. It takes the cheapest mix."""
    lanes, width, positions = arithmetic.lanes, arithmetic.panel_width, winograd.positions
    depth = part_size_within(shape.depth, MAX_DEPTH, 16)
    about = "Channels along {} whose weights are transformed and summed at once."
    depth = knobs.block("block_k", depth, about, extents[2], 16, MAX_DEPTH)
    depth_blocks = ceil_div(max(1, shape.depth), depth)
    fitting = _PATCHES_BYTES // (4 * positions * depth * depth_blocks)
    fewest_down = ceil_div(max(1, shape.tiles), max(_FEWEST_TILES, min(_MOST_TILES, fitting)))
    fewest_across = ceil_div(max(1, shape.columns), _LONGEST_SPAN)

    def split(down: int, across: int) -> tuple[float, int, int, int]:
        tiles = part_size(shape.tiles, down, 2)
        span = part_size(shape.columns, across, width)
        return priced(tiles, span)

    def priced(tiles: int, span: int) -> tuple[float, int, int, int]:
        items = shape.groups * ceil_div(shape.tiles, tiles) * ceil_div(shape.columns, span)
        vectors = ceil_div(min(span, shape.columns), lanes)
        rows = tiles + 2 * (tiles % arithmetic.rows == 2)  # two rows wait for each other's sums
        item = vectors * (shape.depth * (rows + prices.weight) + tiles * prices.total)
        item += tiles * ceil_div(shape.depth, lanes) * prices.patch
        return ceil_div(items, threads) * positions * item, items, tiles, span

    def excess(plan: tuple[float, int, int, int]) -> float:
        _, items, tiles, span = plan
        busiest = ceil_div(items, threads) * min(tiles, shape.tiles) * min(span, shape.columns)
        return busiest * threads / max(1, shape.groups * shape.tiles * shape.columns)

    plans = sorted(
        split(down, across)
        for across in range(
            fewest_across, fewest_across + min(threads, ceil_div(shape.columns, width)) + 1
        )
        for down in range(fewest_down, fewest_down + threads)
    )
    _, _, tiles, span = sharing.quickest(plans, threads, lambda plan: plan[0], excess)
    about = "Length of the block that a thread takes at once, along {}."
    tiles = knobs.block("block_m", tiles, about, extents[0], 2, 4 * _MOST_TILES, step=6)
    span = knobs.block("block_n", span, about, extents[1], width, _LONGEST_SPAN)
    cost, items, _, _ = priced(tiles, span)
    rows = tiles + arithmetic.rows % 2  # of totals: the hot loop may do a last row twice
    columns = min(span, round_up(_COLUMNS, width))
    steps = [_odd_lines(4 * size) for size in (tiles * depth, depth * columns, rows * columns)]
    patches = round_up(4 * STAGE_ROW * winograd.patch, ALIGNMENT)
    weights = patches + depth_blocks * positions * steps[0]
    totals = weights + positions * steps[1]
    end = totals + positions * steps[2]
    areas = Areas(patches, steps[0], weights, steps[1], totals, steps[2], end)
    return Blocking(Blocks(items, tiles, span, columns, depth), areas, cost)
