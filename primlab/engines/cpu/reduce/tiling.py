"""Cutting the rows of a reduce pass into tiles, chunks and parts, for the caches and threads."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from primlab.codegen.rows import Extent, Rows
from primlab.engines.cpu import sharing
from primlab.memory.dims import Dims, ceil_div, part_size_within, round_up

VECTOR = 16  # no vector register has more lanes
# In elements:
LONGEST_KEPT = 2**21  # of a tile; beyond it, a heavy term is computed twice
TILE = 2048  # of short rows: they stay in L1
TILE_ACROSS = 16384  # larger, since short lines would waste the memory's time
CHUNK = 8192  # of a long row
CHUNK_ACROSS = 32768
TASK = 2**23  # a longer one would delay Cancel
_SHORTEST_LINE, _LINE, _LINE_READ_ONCE = 64, 512, 2048  # across rows

_MOST_LINES, _MOST_REPEATS = 4096, 512  # of a chunk: f32 totals over more would drift
_RECOMPUTING = 1.5  # the most that computing exp twice slows softmax, against keeping it
_MOST_TASKS = 256  # where each leaves its states in scratch


class Tiling(NamedTuple):
    is_across: bool
    width: int  # the columns that a row takes, which are its first extent if there are several
    extents: tuple[Extent, ...]  # the rest
    tile_rows: int
    tiles: int
    chunk: Dims  # its positions along each extent
    parts: int  # of a row
    is_kept: bool

    @property
    def chunks(self) -> Dims:
        """The number of chunks along each extent."""
        pairs = zip(self.extents, self.chunk, strict=True)
        return tuple(ceil_div(extent.length, size) for extent, size in pairs)

    @property
    def entries(self) -> int:
        return self.tile_rows * self.width

    @property
    def columns(self) -> int:
        return self.entries if self.is_across else self.chunk[0]

    @property
    def lines(self) -> int:
        return math.prod(self.chunk) * self.entries // self.columns


def width_of(rows: Rows, per_row: tuple[int, ...]) -> int:
    """A short first extent that runs on into the next row, as in group norm on nhwc, makes poor
    vectors. Lines then cross the rows, if they are enough to pay for merging each row's columns.
    """
    (length, walks, _), inner = rows.extents[0], rows.loops[0]
    runs_on = all(
        place in per_row or inner.strides[place] == length * walk.jumps[0]
        for place, walk in enumerate(walks)
    )
    pays = length < _SHORTEST_LINE and rows.length // length >= 4 * length
    return length if rows.extents[0].is_linear and inner.extent > 1 and runs_on and pays else 1


def goes_across(rows: Rows) -> bool:
    """As the data lie, unless those lines are so short that gathering long ones is quicker."""
    inner, length = rows.loops[0].extent, rows.extents[0].length
    if rows.are_interleaved:
        return inner > 6 or length < 2 * VECTOR
    return length <= 12 and inner >= VECTOR and length == rows.length


def tiling_of(
    rows: Rows, width: int, is_across: bool, threads: int, *, reads_once: bool, would_keep: bool
) -> Tiling:
    extents, length = rows.extents[width > 1 :], rows.length // width
    whole = tuple(extent.length for extent in extents)
    inner, *outer = (loop.extent for loop in rows.loops)
    multiple = VECTOR // math.gcd(VECTOR, width) if is_across else 1

    def with_tiles_of(entries: int) -> Tiling:
        most = round_up(ceil_div(entries, width), multiple)
        size = inner if inner <= most else part_size_within(inner, most, multiple)
        tiles = ceil_div(inner, size) * math.prod(outer)
        return Tiling(is_across, width, extents, size, tiles, whole, 1, False)

    def excess(tiling: Tiling) -> float:
        """A bound on the work of the busiest thread, over an equal share."""
        chunks = math.prod(tiling.chunks)
        rounds = ceil_div(tiling.tiles * tiling.parts, threads)
        run = ceil_div(min(rounds, tiling.parts) * chunks, tiling.parts) * math.prod(tiling.chunk)
        busiest = tiling.tile_rows * min(run, length) * max(1, rounds / tiling.parts)
        return busiest * threads / max(1, inner * math.prod(outer) * length)

    shortest = (_LINE_READ_ONCE if reads_once else _SHORTEST_LINE) if is_across else 1
    entries = max((TILE_ACROSS if is_across else TILE) // length, shortest)
    entries = min(entries, ceil_div(rows.number * width, threads))
    narrower = _shrinking(entries, max(entries // 4, _SHORTEST_LINE if is_across else 1))
    tiling = sharing.first_even(map(with_tiles_of, narrower), threads, excess)
    if would_keep and width == 1:
        longest = LONGEST_KEPT // round_up(tiling.tile_rows, multiple)
        has_idle_threads = 3 * tiling.tiles <= threads  # worth computing the term twice
        if threads > sharing.TUNED_THREADS and not is_across:
            has_idle_threads = length > CHUNK and excess(tiling) > _RECOMPUTING
        if _chunk(tiling, longest) == whole and not has_idle_threads:
            return tiling._replace(is_kept=True)

    if length <= (TILE_ACROSS // _SHORTEST_LINE if is_across else CHUNK):
        longest, parts = length, 1
    else:  # lines are as long as the cache allows, and threads share the length of the rows
        tiling = with_tiles_of(max(shortest, _LINE) if is_across else 1)
        parts = _parts(tiling.tiles, tiling.entries * length, threads)
        size = CHUNK_ACROSS * (_LINE_READ_ONCE // _LINE) ** reads_once if is_across else CHUNK
        longest = min(ceil_div(size, tiling.entries), ceil_div(length, parts))

    def with_chunks_of(positions: int) -> Tiling:
        cut = tiling._replace(chunk=_chunk(tiling, positions))
        return cut._replace(parts=min(parts, math.prod(cut.chunks)))

    shorter = _shrinking(longest, longest // 8 if parts > 1 else longest)
    return sharing.first_even(map(with_chunks_of, shorter), threads, excess)


def _shrinking(size: int, least: int) -> Iterator[int]:
    yield size
    while (size := size * 7 // 8) >= max(1, least):
        yield size


def _parts(tiles: int, elements: int, threads: int) -> int:
    """Enough for equal shares, and for short tasks."""
    even = threads // math.gcd(tiles, threads) if tiles < 4 * threads else 1
    short = min(ceil_div(elements, TASK), _MOST_TASKS // tiles)
    return round_up(max(1, short), even)


def _chunk(tiling: Tiling, longest: int) -> Dims:
    """At most about so many positions of a row. Each chunk starts a block of every operand."""

    def within(extent: Extent, most: int, multiple: int) -> int:
        blocks = math.lcm(multiple, *(step for walk in extent.walks for step in walk.steps))
        if extent.length <= most:
            return extent.length
        return min(extent.length, part_size_within(extent.length, most, blocks))

    first, *others = tiling.extents
    longest = min(longest, _MOST_LINES) if tiling.is_across else longest
    sizes = [within(first, longest, 1 if tiling.is_across else 4 * VECTOR)]
    sizes += (within(own, min(longest // sizes[0], _MOST_REPEATS), 1) for own in others[:1])
    return *sizes, *(1 for _ in others[1:])
