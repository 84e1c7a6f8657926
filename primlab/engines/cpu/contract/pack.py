"""Packing: a block of a factor, converted to words and laid out for `multiply`.

A *panel* holds `width` lines side by side, one row of words for each step along K, so that the hot
loop reads consecutive memory. Left can also be packed as plain *rows*, if it lies along K.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from primlab.codegen.conversions import real_type
from primlab.codegen.indexing import MAX_LANES
from primlab.codegen.ir import I32, Pointer, Value, Variable
from primlab.codegen.matrices import DEPTH, OUTER, ZERO_POINTS, FactorStructure
from primlab.engines.cpu.contract.arithmetic import Arithmetic, Product
from primlab.engines.cpu.contract.quantized import WIDTH, Quantized
from primlab.engines.cpu.contract.table import LaunchTable
from primlab.engines.cpu.contract.unpack import Reader
from primlab.engines.cpu.contract.views import Factor, FactorLine
from primlab.engines.cpu.emitter import CpuEmitter

_PREFETCH_LINES = 8  # how far ahead along K


class PackStructure(NamedTuple):
    factor: FactorStructure
    arithmetic: Arithmetic
    shift: int  # added to each value, to bring it into the range that the product takes
    width: int  # of a panel, or 0 for rows
    quantized: Quantized | None = None  # right, if it is unpacked from words


def _sweep(
    e: CpuEmitter,
    lines: list[FactorLine],
    first: Value,
    count: Value,
    lanes: int,
    body: Callable[[list[FactorLine], Value, Value | None], None],
) -> None:
    """Go along some lines a vector at a time. Inside a run of listed ones, nothing is checked."""
    if not lines[0].is_listed:
        e.sweep(count, lanes, functools.partial(body, lines))
        return
    done = Variable(e.integer(0))
    with e.until(lambda: done.value >= count):
        start, left = done.value, count - done.value
        runs = (line.run_from(first + start) for line in lines)
        whole = functools.reduce(Value.at_most, runs, left).rounded_down(lanes)
        with e.loop(start, start + whole, lanes, may_unroll=False) as j:
            body([line.within_run() for line in lines], j, None)
        with e.when(whole < 1), e.either(left >= lanes) as (full, tail):
            with full:
                body(lines, start, None)
            with tail:
                body(lines, start, left)
        done.value = start + whole.at_least(lanes)


def emit_pack(
    e: CpuEmitter,
    structure: PackStructure,
    table: Value,
    scratch: Value,
    slot: Value,
    first: Value,
    count: Value,
    k_first: Value,
    depth: Value,
    target: Value,
    stride: Value,
) -> None:
    """Pack `count` lines from `first`. `stride` is the bytes between rows, or between panels."""
    launch, arithmetic, width = (
        LaunchTable(e, table, scratch),
        structure.arithmetic,
        structure.width,
    )
    factor = Factor(launch, slot, structure.factor, real_type(arithmetic.total))
    group, words = arithmetic.group, (depth + (arithmetic.group - 1)) // arithmetic.group

    def packed(line: FactorLine, index: Value, lanes: int, live: Value | None) -> Value:
        """Each value in the low bits of a word."""
        x = line.read(index, lanes, live)
        # Padding must hold the zero point that is taken out after multiplying.
        restores = arithmetic.needs_compensation and ZERO_POINTS in line.parts
        if structure.shift or restores:
            x += line.part(ZERO_POINTS, index, lanes, live) if restores else 0
            x += structure.shift
            x = x if live is None else e.where(e.first_lanes(live, lanes), x, 0)
        if arithmetic.product is Product.bf16_pairs:
            return x.view(I32) >> 16
        return x.view(arithmetic.word)

    def copy_rows(start: Value, rows: Value, to: Value, pitch: Value) -> None:
        with e.loop(0, rows) as i:
            line, row = factor.line(DEPTH, start + i), e.pointer(to + i * pitch, arithmetic.packed)

            def body(lines: list[FactorLine], k: Value, live: Value | None) -> None:
                x = packed(lines[0], k_first + k, MAX_LANES, live)
                (row + k).store(x.to(arithmetic.packed))

            _sweep(e, [line], k_first, depth, MAX_LANES, body)

    def in_panel(line: Value) -> Pointer:
        return e.pointer(target + line // width * stride, arithmetic.word) + line % width

    def distance_ahead(k: Value) -> Value:
        """From a line to the one that is prefetched. A list ends with its block."""
        values, steps = factor.views[0], _PREFETCH_LINES * group
        if DEPTH not in values.lists:
            return values.offset(DEPTH, e.integer(steps))
        here, there = (k_first + (k + step).at_most(depth - 1) for step in (0, steps))
        return values.offset(DEPTH, there) - values.offset(DEPTH, here)

    def copy_panels() -> None:
        lanes = math.gcd(MAX_LANES, width)
        with e.loop(0, words) as w:
            places = [w * group + g for g in range(group)]
            lines = [factor.line(OUTER, k_first + k.at_most(depth - 1)) for k in places]
            aheads = [distance_ahead(k) for k in places]

            def body(lines: list[FactorLine], j: Value, live: Value | None) -> None:
                word = e.constant(0, arithmetic.word, lanes)
                for g, (k, line) in enumerate(zip(places, lines, strict=True)):
                    line.prefetch(first + j, aheads[g])
                    x = packed(line, first + j, lanes, live)
                    if group > 1:  # beyond the end of K the word is filled with zeros
                        bits = arithmetic.packed.width
                        x = (x & e.where(k < depth, e.constant(2**bits - 1, I32), 0)) << (g * bits)
                    word |= x
                (in_panel(j) + w * width).store(word)

            _sweep(e, lines, first, count, lanes, body)

    def transpose_rows_into_panels() -> None:
        lanes, rows = arithmetic.lanes, launch.area(launch.areas.lines, arithmetic.word)
        pitch = launch.blocks.depth // group + MAX_LANES
        with e.blocks(0, count, lanes) as (j, live):
            copy_rows(first + j, live, rows.address, pitch * arithmetic.word_bytes)
            panel = in_panel(j)
            with e.loop(0, words, 4) as w:
                fours = [(rows + (pitch * lane + w)).load(4) for lane in range(lanes)]
                for i, word in enumerate(e.transposed(fours)):
                    (panel + (w + i) * width).store(word)

    def unpack_words(quantized: Quantized) -> None:
        reader = Reader(launch, factor, quantized, launch.blocks.n)
        with reader.groups(first, count, k_first, depth) as own:
            places = [in_panel(own.first - first + j) for j in range(0, WIDTH, e.lanes)]

            def store(k: Value, place: int, values: list[Value]) -> None:
                for v, x in enumerate(values):
                    row = places[v] + (k - k_first) * width
                    (row + place * width).store(x * own.scales[v] if own.scales else x)

            own.unpack(store)

    if structure.quantized:
        unpack_words(structure.quantized)
    elif not width:
        copy_rows(first, count, target, stride)
    elif structure.factor.along == OUTER:
        copy_panels()
    else:
        transpose_rows_into_panels()
