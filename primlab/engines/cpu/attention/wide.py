"""A step with vectors across the rows.

It computes the mirror image, `K @ Q'` and then `V' @ weights`. So only Q is packed into panels,
once for an item, and each lane has a softmax of its own.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from primlab.codegen.approximations import decay
from primlab.codegen.conversions import decode
from primlab.codegen.ir import F32, I32, Pointer, Value, Variable
from primlab.codegen.loops import Access
from primlab.engines.cpu.attention.table import (
    COLUMN,
    LINE,
    LOWEST,
    MASK,
    MAXIMUM,
    QUERY,
    RESULT,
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
from primlab.engines.cpu.attention.upcoming import Upcoming
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import Tensor, TensorStructure

_INTERLEAVED = 4  # vectors whose exp is in flight together


class PackStructure(NamedTuple):
    query: TensorStructure
    width: int  # of a panel


class WideStructure(NamedTuple):
    tensors: Structure
    query: TensorStructure
    result: TensorStructure
    width: int


def _each_column(
    item: Item,
    place: int,
    structure: TensorStructure,
    row: Value,
    columns: tuple[Value, Value],
    body: Callable[[Value, Value], None],
) -> None:
    """`body(j, codes)` for a count of columns from a first, with a vector of rows in the lanes."""
    e, (first, count) = item.e, columns
    lines = [item.line(place, structure, row + lane) for lane in range(e.lanes)]

    def element(line: Tensor, j: Value) -> Value:
        return line.buffer.element(line.offset(COLUMN, first + j))

    start, *others = (line.buffer.at(first).address for line in lines)
    is_broadcast = functools.reduce(operator.and_, map(start.equals, others))
    with e.either(is_broadcast) as (alike, apart):
        with alike, e.loop(0, count, may_unroll=False) as j:
            body(j, element(lines[0], j).spread(e.lanes))
        with apart:
            whole = e.integer(0)
            if structure.access is Access.contiguous:
                bits = structure.dtype.bits  # narrow codes are transposed a word at a time
                whole = count.rounded_down(128 // bits)
                with e.loop(0, whole, 128 // bits, may_unroll=False) as j:
                    places = (e.pointer(line.buffer.at(first + j).address, I32) for line in lines)
                    words = e.transposed([place.load(4) for place in places])
                    for i, (word, at) in enumerate(itertools.product(words, range(0, 32, bits))):
                        body(j + i, (word >> at) & (2**bits - 1))
            with e.loop(whole, count, may_unroll=False) as j:
                body(j, e.vector([element(line, j) for line in lines]))


def emit_pack_queries(
    e: CpuEmitter, structure: PackStructure, table: Value, scratch: Value, number: Value
) -> None:
    item, (query, width) = Item(e, table, number), structure
    depth, scale = item.shape.depth, item.query_scale
    with e.loop(0, item.rows, e.lanes) as row:
        panel = item.floats(scratch + item.areas.queries) + row.rounded_down(width) * depth

        def put(j: Value, codes: Value) -> None:
            (panel + row % width + j * width).store(decode(codes, query.dtype, F32) * scale)

        _each_column(item, QUERY, query, row, (e.integer(0), depth), put)


def _stage(e: CpuEmitter, block: Block, to: Pointer) -> Value:
    """Copy it as f32, the way round that it lies. Gives the pitch."""
    pitch = pitch_of(block.length)
    with e.loop(0, block.lines) as i:
        line, row = block.line(i), to + i * pitch
        e.sweep(block.length, LINE, lambda j, live: (row + j).store(read(line, j, LINE, live)))
    return pitch


def _list_prefetches(
    upcoming: Upcoming, item: Item, structure: WideStructure, row: Value, first: Value, keys: Value
) -> None:
    """What one panel prefetches: its mask, and its part of what the next step reads and writes."""
    e, shape, tensors, width = item.e, item.shape, structure.tensors, structure.width
    end = (row + width).at_most(item.rows)
    if tensors.mask:
        with e.loop(row, end) as i:
            upcoming.add(item.line(MASK, tensors.mask, i), first, keys)
    is_last = first + keys >= item.keys
    number = e.where(is_last, item.number + 1, item.number).at_most(item.blocks.items - 1)
    following, first = Item(e, item.table, number), e.where(is_last, 0, first + keys)
    keys = (following.keys - first).at_most(item.blocks.keys)
    for block in following.blocks_of(tensors, first, keys):
        with e.loop(*(block.lines * edge // item.rows for edge in (row, end))) as i:
            upcoming.add(block.line(i), 0, block.length)
    with e.when(is_last), e.loop(row, end) as i:
        upcoming.add(item.line(RESULT, structure.result, i), 0, shape.columns)
        upcoming.add(following.line(QUERY, structure.query, i), 0, shape.depth)


def _mask(
    item: Item, mask: TensorStructure, scores: Pointer, width: int, row: Value, *keys: Value
) -> None:
    e, (first, count) = item.e, keys
    with e.loop(0, (item.rows - row).at_most(width), e.lanes) as at:

        def apply(j: Value, codes: Value) -> None:
            place = scores + at + j * width
            place.store(masked(place.load(e.lanes), codes, mask))

        _each_column(item, MASK, mask, row + at, (first, count), apply)


def _online_softmax(
    e: CpuEmitter, scores: Pointer, width: int, count: Value, statistics: Pointer
) -> Value:
    """Turn a panel of scores into weights. Gives the factors for the totals so far."""
    together = max(1, _INTERLEAVED * e.lanes // width)
    lanes, maximum, total = together * width, statistics + MAXIMUM * width, statistics + SUM * width
    (scores + count * width).store(e.constant(-math.inf, F32, lanes))
    largest = Variable(e.joined([maximum.load(width)] * together))
    with e.loop(0, count, together, may_unroll=False) as j:
        largest.value = e.larger(largest.value, (scores + j * width).load(lanes))
    old, new = maximum.load(width), e.folded(largest.value, width, e.larger)
    maximum.store(new)
    sums = Variable(e.constant(0, F32, width))
    with e.loop(0, count, together, may_unroll=False) as j:
        weights = decay((scores + j * width).load(lanes) - e.joined([new] * together))
        (scores + j * width).store(weights)
        sums.value += e.folded(weights, width)
    factors = decay(old - new)
    total.store(e.fma(total.load(width), factors, sums.value))
    return factors


def emit_wide(
    e: CpuEmitter,
    structure: WideStructure,
    table: Value,
    scratch: Value,
    number: Value,
    first: Value,
    keys: Value,
    is_fresh: Value,
    _totals: Value,
) -> None:
    item, tensors, width = Item(e, table, number), structure.tensors, structure.width
    shape, areas, calls = item.shape, item.areas, item.calls
    queries, scores, panels, staged_keys, staged_values = (
        item.floats(scratch + area)
        for area in (areas.queries, areas.scores, areas.panels, areas.keys, areas.values)
    )
    key, value = item.blocks_of(tensors, first, keys)
    key_pitch, value_pitch = _stage(e, key, staged_keys), _stage(e, value, staged_values)
    factors = e.local(F32, width)
    with e.blocks(0, item.rows, width) as (row, rows):
        totals, vectors = panels + row * totals_pitch(shape), (rows + (e.lanes - 1)) // e.lanes
        statistics = totals + padded(shape.columns) * width
        with e.when(is_fresh > 0):
            with e.loop(0, padded(shape.columns) + (SUM + 1), may_unroll=False) as j:
                (totals + j * width).store(e.constant(0, F32, width))
            (statistics + MAXIMUM * width).store(e.constant(LOWEST, F32, width))

        count = item.seen(row + (width - 1), first, keys)
        with e.when(count > 0):
            panel, upcoming = queries + row * shape.depth, Upcoming(e, scratch + areas.upcoming)
            _list_prefetches(upcoming, item, structure, row, first, keys)
            early, late = upcoming.halves()
            seen = staged_keys, key_pitch, count
            e.run(calls.score, *seen, panel, vectors, shape.depth, scores, 0, *early)
            item.scale_scores(scores, count * width)
            if tensors.mask:
                _mask(item, tensors.mask, scores, width, row, first, count)
            with e.loop(item.seen(row, first, keys), count) as j:  # along the diagonal
                blind = (first + j - shape.diagonal) * shape.group - (item.first_row + row)
                place = scores + j * width
                place.store(e.where(e.first_lanes(blind, width), -math.inf, place.load(width)))
            factors.store(_online_softmax(e, scores, width, count, statistics))
            values = staged_values, value_pitch, shape.columns
            e.run(calls.weigh, *values, scores, vectors, count, totals, factors, *late)


def emit_settle(
    e: CpuEmitter, width: int, table: Value, scratch: Value, number: Value, totals: Value
) -> None:
    """Transpose the panels of totals into rows."""
    item = Item(e, table, number)
    pitch = totals_pitch(item.shape)
    with e.loop(0, item.rows, 4) as row:
        panel = item.floats(scratch + item.areas.panels) + row.rounded_down(width) * pitch
        with e.loop(0, padded(item.shape.columns) + (SUM + 1), e.lanes, may_unroll=False) as j:
            start = panel + row % width + j * width
            fours = [(start + lane * width).load(4) for lane in range(e.lanes)]
            for i, line in enumerate(e.transposed(fours)):
                (item.floats(totals) + (row + i) * pitch + j).store(line)
