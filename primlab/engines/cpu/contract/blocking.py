"""Block sizes from the caches, and the scratch memory that they need."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from primlab import host
from primlab.codegen.indexing import MAX_LANES
from primlab.codegen.matrices import DEPTH, LEFT, RIGHT, Operands, Shape
from primlab.engines.cpu import sharing
from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.cpu.contract.finish import ROW_SUM_BYTES
from primlab.engines.cpu.contract.quantized import AREA_BYTES, DEEPEST
from primlab.engines.cpu.contract.table import Areas, Blocks
from primlab.engines.cpu.contract.thin import ThinStructure
from primlab.engines.cpu.sums import SPAN
from primlab.engines.knobs import Extent, Knobs
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dims import ceil_div, part_size, part_size_within, round_up
from primlab.memory.dtypes import DataType

_MAX_ROWS = 1056  # of an item: enough that packing right again is cheap
_MAX_PRODUCTS = 4e9  # of an item, so that a slice of the work stays short
_THIN_COST = 16  # of reading an element, in products
_STRIDED_COST = 128  # more, for each of its value, zero point and scale that is gathered
_PACK_COST = 8  # packing a word takes about as long as this many multiply-adds
_SHORTLIST, _MOST_DEALT = 64, 32  # block sizes, and items a thread, that are priced one by one
_STEPS_A_SPAN = 32  # each step of K is summed apart, so these add up with little drift
_THIN_BYTES = 16 << 10  # for each of the two things that `thin` keeps in L1
_LONGEST = 4096  # of a block that is asked for: it bounds the scratch, and the terms of one f32 sum


class Blocking(NamedTuple):
    blocks: Blocks
    areas: Areas

    def with_stage(self) -> "Blocking":
        """With room to rearrange a quantized factor, in the last area."""
        return self._replace(areas=self.areas._replace(end=self.areas.staged + AREA_BYTES))


class BlockKnobs(NamedTuple):
    """Chooses the blocks along M, N and K."""

    knobs: Knobs
    extents: tuple[Extent, ...]

    def depth(self, usual: int, multiple: int, most: int = _LONGEST) -> int:
        about = "Terms along {} that are summed before the next block is read."
        return self.knobs.block("block_k", usual, about, self.extents[2], multiple, most)

    def side(self, dim: int, usual: int, multiple: int, line_cost: float, step: int = 0) -> int:
        """The rows or the columns of an item. Each costs at least `line_cost` products."""
        extent, longest = self.extents[dim], int(4 * _MAX_PRODUCTS / max(1, line_cost))

        def why_not(size: int) -> str | None:
            is_slow = min(size, extent.size) > max(longest, multiple)
            return "a block would take too long to be cancelled" if is_slow else None

        about = f"{('Rows', 'Columns')[dim]} of the block that a thread takes at once, along {{}}."
        name = f"block_{'mn'[dim]}"
        return self.knobs.block(name, usual, about, extent, multiple, _LONGEST, why_not, step)


def _item_count(shape: Shape, rows: int, columns: int) -> int:
    return shape.batch * ceil_div(shape.m, rows) * ceil_div(shape.n, columns)


def _even_sizes(size: int, limit: int, multiple: int, threads: int) -> set[int]:
    """The block sizes within a limit that may share out evenly among so many threads."""
    fewest = ceil_div(max(1, size), part_size_within(size, limit, multiple))
    if threads > sharing.TUNED_THREADS:  # then every size is a candidate
        return set(range(multiple, part_size(size, fewest, multiple) + 1, multiple))
    return {part_size(size, parts, multiple) for parts in range(fewest, fewest + 2 * threads)}


def _cost(rows: Any, columns: Any, pack_cost: int = _PACK_COST) -> Any:
    """The cost of one term of an item's sums, in multiply-adds."""
    return rows * columns + pack_cost * (rows + columns)


def _rough_cost(shape: Shape, threads: int, rows: Any, columns: Any, pack_cost: int) -> Any:
    """The busiest thread's cost, if each gets its share of the smaller items at the edges."""
    m, n = max(1, shape.m), max(1, shape.n)
    mean = _cost(m / ceil_div(m, rows), n / ceil_div(n, columns), pack_cost)
    rounds = ceil_div(_item_count(shape, rows, columns), threads)
    return _cost(np.minimum(rows, m), np.minimum(columns, n), pack_cost) + (rounds - 1) * mean


def step_cost(
    shape: Shape, threads: int, rows: int, columns: int, pack_cost: int = _PACK_COST
) -> float:
    """The busiest thread's cost, with the items dealt out round-robin, as the driver does."""
    count = _item_count(shape, rows, columns)
    if not 0 < count <= _MOST_DEALT * threads:
        return _rough_cost(shape, threads, rows, columns, pack_cost)
    heights = np.minimum(rows, np.arange(shape.m, 0, -rows))
    widths = np.minimum(columns, np.arange(shape.n, 0, -columns))
    costs = np.tile(_cost(heights, widths[:, None], pack_cost).ravel(), shape.batch)
    return float(np.bincount(np.arange(count) % threads, costs).max())


def _shared_out(shape: Shape, threads: int, *choices: set[int]) -> tuple[int, ...]:
    """Rows and columns of an item, so that the slowest thread ends soonest.

    Many threads get few items each, so it matters who gets the smaller ones.
    """

    def if_all_whole(item: tuple[int, ...]) -> int:
        return ceil_div(_item_count(shape, *item), threads) * _cost(*item)

    def excess(item: tuple[int, ...]) -> float:
        busiest = step_cost(shape, threads, item[0], item[1], pack_cost=0)
        return busiest * threads / max(1, math.prod(shape[:3]))

    if threads <= sharing.TUNED_THREADS:
        return min(sorted(itertools.product(*choices)), key=if_all_whole)
    rows, columns = (own.ravel() for own in np.meshgrid(*map(sorted, choices)))
    rough = _rough_cost(shape, threads, rows.astype(float), columns.astype(float), _PACK_COST)
    items = [(int(rows[i]), int(columns[i])) for i in np.argsort(rough, kind="stable")[:_SHORTLIST]]
    time = functools.partial(step_cost, shape, threads)
    return sharing.quickest(items, threads, lambda item: time(*item), excess)


def _areas(slots: int, **sizes: int) -> Areas:
    """Lay out areas of so many bytes, each from a cache line. Those not named are empty."""
    sizes["origins"] = (slots + 2) * 8
    padded = (round_up(sizes.get(name, 0), ALIGNMENT) for name in Areas._fields[:-1])
    return Areas(0, *itertools.accumulate(padded))


def line_bytes(words: int, arithmetic: Arithmetic, width: int = 1) -> int:
    """The distance between packed rows or panels: room for a tail, and never a power of two."""
    return (words + MAX_LANES) * width * arithmetic.word_bytes


def packed_blocking(
    shape: Shape,
    arithmetic: Arithmetic,
    strip: int,
    packs_right: bool,
    threads: int,
    slots: int,
    interleaved: int,
    block_knobs: BlockKnobs,
) -> Blocking:
    """A strip of left takes a third of L1, and a block of right half of L2."""
    caches, word, group = host.caches(), arithmetic.word_bytes, arithmetic.group
    height = arithmetic.rows
    is_reused = shape.n > arithmetic.panel_width  # else a strip is read once, so make it long
    most_words = min(512, caches.l1 // 3 // (height * word)) if is_reused else 512
    is_streamed = shape.m <= height and not packs_right
    if is_streamed:  # right is read once, which is quickest in long runs
        most_words = caches.l1 // 2 // (max(1, shape.m) * word)
    depth = part_size_within(shape.k, most_words * group, MAX_LANES * group)
    depth = block_knobs.depth(depth, MAX_LANES * group)
    words, multiple = depth // group, math.lcm(MAX_LANES, arithmetic.panel_width)
    # If left stays in L2, wide blocks save nothing, and right's source needs room beside its copy.
    keeps_left = packs_right and shape.m * shape.k * word <= caches.l2 // 4
    room = caches.l2 // (4 if keeps_left else 2)
    most_columns = max(multiple, min(1024, room // (1 if is_streamed else words * word)))
    most_rows = min(_MAX_ROWS, int(_MAX_PRODUCTS / most_columns / max(1, shape.k)))
    if interleaved > 1:  # the rows of all of them stay in L2
        most_rows = min(most_rows, caches.l2 // 2 // (interleaved * max(1, shape.n) * word))
    downs = _even_sizes(shape.m, most_rows, strip, threads)
    acrosses = _even_sizes(shape.n, most_columns, multiple, threads)
    peeked = {block_knobs.knobs.peek("block_n", 1)} - {1}
    rows, _ = _shared_out(shape, threads, downs, peeked or acrosses)
    rows = block_knobs.side(0, rows, 1 if strip == height else MAX_LANES, multiple * shape.k, strip)
    line_cost = min(rows, shape.m) * shape.k
    if rows not in downs:  # it was asked for, and may be too long for such columns
        most_columns = min(most_columns, int(_MAX_PRODUCTS / max(1, line_cost)))
        acrosses = _even_sizes(shape.n, most_columns, multiple, threads)
    columns = block_knobs.side(
        1, _shared_out(shape, threads, {rows}, acrosses)[1], multiple, line_cost
    )

    tile_rows = round_up(rows, strip) if shape.k > depth else height
    tile_stride = (columns + MAX_LANES) * word
    items = _item_count(shape, rows, columns)
    span = depth * _STEPS_A_SPAN if arithmetic.total is DataType.f32 else max(1, shape.k)
    blocks = Blocks(
        *shape[1:], rows, columns, depth, span, items, strip, tile_stride, tile_rows, height
    )
    areas = _areas(
        slots,
        left=line_bytes(words, arithmetic, strip),
        right=line_bytes(words, arithmetic, columns) * packs_right,
        lines=line_bytes(words, arithmetic, arithmetic.lanes) * packs_right,
        totals=tile_rows * tile_stride,
        carried=2 * tile_rows * tile_stride * (shape.k > span),
        row_sums=tile_rows * ROW_SUM_BYTES * arithmetic.needs_compensation,
        column_sums=2 * tile_stride * arithmetic.needs_compensation,
    )
    return Blocking(blocks, areas)


def thin_blocking(
    operands: Operands,
    word: int,
    thin: ThinStructure,
    threads: int,
    slots: int,
    block_knobs: BlockKnobs,
) -> Blocking:
    """An item has all of the few lines. Their numbers stay in L1, and so do their sums."""
    big_is_left = thin.big_is_left
    shape, big = operands.shape, LEFT if big_is_left else RIGHT
    few, many = (shape.n, shape.m) if big_is_left else (shape.m, shape.n)
    few = max(1, few)
    fits = _THIN_BYTES // word // few
    if thin.quantized:  # it is slow enough for L2 to keep up
        fits = max(fits, DEEPEST)
    line_cost = (_THIN_COST + operands.strided_parts(big) * _STRIDED_COST) * max(1, shape.k)
    limit = min(fits // (4 if big_is_left else 1), int(_MAX_PRODUCTS / line_cost))
    parts = ceil_div(max(1, many), max(MAX_LANES, limit))
    step = part_size(many, round_up(parts, threads // math.gcd(threads, shape.batch)), MAX_LANES)
    step = block_knobs.side(0 if big_is_left else 1, step, MAX_LANES, line_cost)
    rows, columns = (step, few) if big_is_left else (few, step)
    deepest = fits if operands.alongs[big] == DEPTH else min(fits, SPAN)  # lanes share a sum
    most = _LONGEST if operands.alongs[big] == DEPTH else 4 * SPAN
    usual = part_size_within(shape.k, deepest, MAX_LANES)
    if thin.quantized:  # whole stages, which seldom cut a group
        usual, most = min(DEEPEST, round_up(max(1, shape.k), MAX_LANES)), 4 * SPAN
    depth = block_knobs.depth(usual, MAX_LANES, most)
    tile_stride = round_up(columns, MAX_LANES) * word
    items = _item_count(shape, rows, columns)
    blocks = Blocks(*shape[1:], rows, columns, depth, depth, items, rows, tile_stride, rows)
    sums = few * step * word
    areas = _areas(
        slots, left=few * depth * word, lines=sums, totals=rows * tile_stride, carried=2 * sums
    )
    return Blocking(blocks, areas)


def sparse_blocking(
    shape: Shape, word: int, threads: int, slots: int, block_knobs: BlockKnobs
) -> Blocking:
    """Many small items, since some rows hold more nonzeros than others."""
    rows = part_size_within(shape.m, min(32, ceil_div(shape.m, 4 * threads)), 1)
    columns = part_size_within(shape.n, 256, 4 * MAX_LANES)
    rows = block_knobs.side(0, rows, 1, columns * shape.k)
    columns = block_knobs.side(1, columns, 4 * MAX_LANES, min(rows, shape.m) * shape.k)
    items = _item_count(shape, rows, columns)
    blocks = Blocks(*shape[1:], rows, columns, 1, SPAN, items, rows, columns * word, rows)
    return Blocking(blocks, _areas(slots, totals=rows * columns * word, carried=columns * 8))
