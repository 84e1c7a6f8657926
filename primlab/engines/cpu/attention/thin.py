"""A step for rows too few to fill a panel, as when one token is decoded.

Its time is that of reading K and V, so they are read where they lie, in the direction that they
lie. The scores are a row each, with vectors along the keys.
"""

import math
from typing import NamedTuple

from primlab.codegen.approximations import decay
from primlab.codegen.ir import F32, Pointer, Value, Variable
from primlab.engines.cpu.attention.table import (
    COLUMN,
    LINE,
    LOWEST,
    MASK,
    MAXIMUM,
    QUERY,
    ROW,
    SUM,
    Block,
    Item,
    Structure,
    masked,
    padded,
    pitch_of,
    read,
    totals_pitch,
)
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import TensorStructure

TOGETHER = 4  # the most rows that meet a vector of K or V at once; scratch has whole such groups
_STREAMS = 8  # lines of K or V that are read side by side


class _Rows(NamedTuple):
    """A matrix in scratch."""

    start: Pointer
    pitch: Value

    def at(self, row: Value, column: Value | int = 0) -> Pointer:
        return self.start + row * self.pitch + column


def _prefetch(e: CpuEmitter, block: Block, line: Value, index: Value) -> None:
    """The same place in a later line."""
    later = block.line(line + _STREAMS)
    e.prefetch(later.buffer.at(later.offset(later.structure.along, index)))


def _add_multiples(
    e: CpuEmitter, left: _Rows, right: Block, totals: _Rows, rows: Value, height: int
) -> None:
    """Each line of right, times an element of left, is added to a row of totals."""
    lanes = e.wide_lanes
    with e.blocks(0, right.lines, _STREAMS) as (top, lines), e.loop(0, rows, height) as row:

        def add(j: Value, live: Value | None) -> None:
            sums = [Variable(e.constant(0, F32, lanes)) for _ in range(height)]
            with e.loop(top, top + lines, may_unroll=False) as k:
                _prefetch(e, right, k, j)
                x = read(right.line(k), j, lanes, live)
                for i, total in enumerate(sums):
                    total.value = e.fma(x, left.at(row + i)[k], total.value)
            for i, total in enumerate(sums):
                place = totals.at(row + i, j)
                place.store(place.load(lanes) + total.value)

        e.sweep(right.length, lanes, add)


def _add_dots(
    e: CpuEmitter, left: _Rows, right: Block, totals: _Rows, rows: Value, height: int
) -> None:
    """Four lines of right at a time, each times a row of left, give four totals."""
    with e.loop(0, right.lines, 4) as j, e.loop(0, rows, height) as row:
        lines = [(j + n).at_most(right.lines - 1) for n in range(4)]
        sums = [[Variable(e.constant(0, F32, e.lanes)) for _ in lines] for _ in range(height)]

        def add(k: Value, live: Value | None) -> None:
            lefts = [left.at(row + i, k).load(e.lanes) for i in range(height)]
            for n, line in enumerate(lines):
                _prefetch(e, right, line, k)
                x = read(right.line(line), k, e.lanes, live)
                for other, own in zip(lefts, sums, strict=True):
                    own[n].value = e.fma(x, other, own[n].value)

        e.sweep(right.length, e.lanes, add)
        for i, own in enumerate(sums):
            place = totals.at(row + i, j)
            place.store(place.load(4) + e.sums_of_four([total.value for total in own]))


def _add_product(item: Item, left: _Rows, right: Block, totals: _Rows, summed: int) -> None:
    """The sum runs along the dim `summed` of right."""
    e, is_along = item.e, right.tensor.structure.along == summed
    add, most = (_add_dots, 2) if is_along else (_add_multiples, TOGETHER)
    with e.either(item.rows.equals(1)) as branches:
        for branch, height in zip(branches, (1, most), strict=True):
            with branch:
                add(e, left, right, totals, item.rows, height)


def emit_copy_queries(
    e: CpuEmitter, query: TensorStructure, table: Value, scratch: Value, number: Value
) -> None:
    item = Item(e, table, number)
    rows = _Rows(item.floats(scratch + item.areas.queries), pitch_of(item.shape.depth))
    with e.loop(0, (item.rows + (TOGETHER - 1)).rounded_down(TOGETHER)) as row:
        line = item.line(QUERY, query, row)
        with e.blocks(0, item.shape.depth, LINE) as (j, live):
            x = read(line, j, LINE, live) * item.query_scale
            rows.at(row, j).store(e.where(e.first_lanes(live, LINE), x, 0))


def _online_softmax(
    item: Item,
    mask: TensorStructure | None,
    row: Value,
    scores: Pointer,
    totals: Pointer,
    *keys: Value,
) -> None:
    """Turn a row of scores into weights, and scale its totals so far to match."""
    e, (first, count) = item.e, keys
    statistics, seen = totals + padded(item.shape.columns), item.seen(row, first, count)
    line = item.line(MASK, mask, row) if mask else None
    old = statistics[MAXIMUM]
    largest, sums = Variable(old.spread(LINE)), Variable(e.constant(0, F32, LINE))

    def measure(j: Value, live: Value | None) -> None:
        x = (scores + j).load(LINE)
        x = masked(x, line.load(first + j, LINE, live), line.structure) if line else x
        x = e.where(e.first_lanes(seen - j, LINE), x, -math.inf)
        (scores + j).store(x)
        largest.value = e.larger(largest.value, x)

    e.sweep(count, LINE, measure)
    statistics[MAXIMUM] = new = e.folded(largest.value, 1, e.larger).lane(0)
    with e.loop(0, count, LINE, may_unroll=False) as j:
        weights = decay((scores + j).load(LINE) - new)
        (scores + j).store(weights)
        sums.value += weights
    factor = decay(old - new)
    statistics[SUM] = e.fma(statistics[SUM], factor, e.sum_of_lanes(sums.value))
    with e.loop(0, item.shape.columns, LINE, may_unroll=False) as j:
        (totals + j).store((totals + j).load(LINE) * factor)


def emit_thin(
    e: CpuEmitter,
    tensors: Structure,
    table: Value,
    scratch: Value,
    number: Value,
    first: Value,
    keys: Value,
    is_fresh: Value,
    address: Value,
) -> None:
    item = Item(e, table, number)
    shape, areas, zeros = item.shape, item.areas, e.constant(0, F32, LINE)
    queries = _Rows(item.floats(scratch + areas.queries), pitch_of(shape.depth))
    scores = _Rows(item.floats(scratch + areas.scores), pitch_of(item.blocks.keys + LINE))
    totals = _Rows(item.floats(address), totals_pitch(shape))
    with e.loop(0, (item.rows + (TOGETHER - 1)).rounded_down(TOGETHER)) as row:
        with e.loop(0, keys, LINE) as j:
            scores.at(row, j).store(zeros)
        with e.when(is_fresh > 0):
            with e.loop(0, totals.pitch, LINE) as j:
                totals.at(row, j).store(zeros)
            totals.at(row, padded(shape.columns))[MAXIMUM] = e.constant(LOWEST, F32)

    key, value = item.blocks_of(tensors, first, keys)
    _add_product(item, queries, key, scores, COLUMN)
    with e.loop(0, item.rows) as row:
        item.scale_scores(scores.at(row), keys)
        _online_softmax(item, tensors.mask, row, scores.at(row), totals.at(row), first, keys)
    _add_product(item, scores, value, totals, ROW)
