"""The hot loop: a few rows of left times panels of right, with every total in a register.

For each word along K it loads one row of a panel, spreads one word of each left row over a vector,
and multiplies all with all. Six rows by two vectors do 12 multiply-adds for 8 loads.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from primlab.codegen.conversions import decode, real_type
from primlab.codegen.ir import I16, Value, Variable
from primlab.engines.cpu.buffers import Buffer
from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.cpu.contract.stretches import HEADER_WORDS, STRETCH_WORDS, Stretch
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dtypes import DataType

_PREFETCH_BYTES = 4096
_STREAMS = 4  # panels that a single row meets at once: several streams get more bandwidth
UNROLL = 4


class MultiplyStructure(NamedTuple):
    arithmetic: Arithmetic
    narrow: DataType | None  # the type of right's panels, if they are widened as they are loaded
    is_listed: bool = False  # `left` is then the address of its stretches, and has no strides
    unroll: int = 1  # steps along K in one iteration of a whole tile's loop


def usual_unroll(arithmetic: Arithmetic, narrow: DataType | None) -> int:
    """With a narrow tile, the loop counter is a fifth of the instructions, so unrolling pays.

    Only plain f32 has enough free registers for all of it.
    """
    if arithmetic.vectors > 2:
        return 1
    return UNROLL if arithmetic.total is DataType.f32 and not narrow else UNROLL // 2


def emit_multiply(
    e: CpuEmitter,
    structure: MultiplyStructure,
    left: Value,
    row_stride: Value,
    left_stride: Value,
    rows: Value,
    right: Value,
    panel_stride: Value,
    right_stride: Value,
    columns: Value,
    words: Value,
    totals: Value,
    totals_stride: Value,
    accumulate: Value,
    upcoming: Value,
    upcoming_stride: Value,
) -> None:
    """Write, or add to, `rows` by `columns` totals. Strides are in bytes.

    Meanwhile it prefetches the `upcoming` rows of left, two with each panel. If left is listed,
    `upcoming` is where its matrix starts, and `upcoming_stride` the list of those rows. Its
    `left_stride` is a word if the list of K comes in runs that suit `unroll`, and else 0.
    """
    arithmetic, narrow, is_listed, unroll = structure
    tile_rows = arithmetic.rows
    lanes, real = arithmetic.lanes, real_type(arithmetic.total)
    values = lanes * arithmetic.group  # in a vector
    vector_bytes = values * narrow.bits // 8 if narrow else lanes * arithmetic.word_bytes

    def upcoming_row(row: Value) -> Value:
        if is_listed:
            return upcoming + e.pointer(upcoming_stride)[row] * arithmetic.word_bytes
        return upcoming + row * upcoming_stride

    def right_words(address: Value) -> Value:
        if narrow is None:
            return e.pointer(address, arithmetic.word).load(lanes)
        codes = Buffer(e, address, narrow).load(e.integer(0), values)
        widened = codes.to(I16) if narrow.is_integer else decode(codes, narrow, real)
        return widened.view(arithmetic.word)

    def tile(height: int, vectors: int, panel: Value, first_vector: Value) -> None:
        """All of K for `height` rows by some `vectors`, of one panel or of several."""
        places = [
            e.pointer(totals + i * totals_stride, real) + (first_vector + v) * lanes
            for i in range(height)
            for v in range(vectors)
        ]
        for place in places[:: max(1, 16 // lanes)]:
            e.prefetch(place)
        sums = [Variable(e.constant(0, real, lanes)) for _ in places]
        first_ahead = first_vector // arithmetic.vectors * 2
        ahead = [upcoming_row((first_ahead + i).at_most(tile_rows - 1)) for i in range(2)]
        word_bytes, each = arithmetic.word_bytes, arithmetic.vectors

        def vector_at(right_row: Value, v: int) -> Value:
            return right_row + panel_stride * (v // each) + v % each * vector_bytes

        def add(
            left_rows: list[Value], offset: Callable[[Value], Value], panel: Value, words: Value
        ) -> None:
            def step(left_offset: Value, right_row: Value) -> None:
                across = [right_words(vector_at(right_row, v)) for v in range(vectors)]
                for i in range(height):
                    source = e.pointer(left_rows[i] + left_offset, arithmetic.word)
                    word = source.load().spread(lanes)
                    for total, other in zip(sums[i * vectors :], across, strict=False):
                        total.value = arithmetic.multiply_add(e, total.value, word, other)

            done = e.integer(0)
            if height == tile_rows and unroll > 1:
                pitch = arithmetic.vectors * vector_bytes
                is_usual = right_stride.equals(pitch) & left_stride.equals(word_bytes)
                done = e.where(is_usual, words.rounded_down(unroll), 0)
                with e.loop(0, done, unroll, may_unroll=False) as w:
                    at = offset(w) if is_listed else w * word_bytes
                    for row in ahead * (unroll > 2):  # a shorter iteration has no slots free
                        e.prefetch(e.pointer(row + at), level=2)
                    for i in range(unroll):
                        step(at + i * word_bytes, panel + w * pitch + i * pitch)
            with e.loop(done, words) as w:
                if height < tile_rows:  # so few rows use up right faster than memory brings it
                    for v in range(0, vectors, min(each, max(1, ALIGNMENT // vector_bytes))):
                        later = vector_at(panel + w * right_stride, v) + _PREFETCH_BYTES
                        e.prefetch(e.pointer(later))
                elif vectors > 2:
                    for row in ahead:
                        e.prefetch(e.pointer(row + offset(w)), level=2)
                step(offset(w), panel + w * right_stride)

        if is_listed:
            first = (e.pointer(left) + HEADER_WORDS).address
            with e.loop(first, e.pointer(left)[0], 8 * STRETCH_WORDS) as address:
                stretch, starts = e.pointer(address).record((Stretch, ("i64",) * height))
                offsets, skipped = e.pointer(stretch.first), stretch.skipped * right_stride
                add(starts, lambda w: offsets[w] * word_bytes, panel + skipped, stretch.words)
        else:
            starts = [left + (rows - 1).at_most(i) * row_stride for i in range(height)]
            add(starts, lambda w: w * left_stride, panel, words)
        with e.when(accumulate > 0):
            for total, place in zip(sums, places, strict=True):
                total.value += place.load(lanes)
        for total, place in zip(sums, places, strict=True):
            place.store(total.value)

    vectors = (columns + (lanes - 1)) // lanes
    panels = vectors // arithmetic.vectors
    heights = sorted({*[1] * (not is_listed), *range(2, tile_rows, 2), tile_rows})
    for lower, height in itertools.pairwise((0, *heights)):
        with e.when((rows > lower) & (rows <= height)):  # an odd last row is done twice
            streamed = panels.rounded_down(_STREAMS) if height == 1 < tile_rows else 0
            if height == 1 < tile_rows:
                with e.loop(0, streamed, _STREAMS) as p:
                    wide = _STREAMS * arithmetic.vectors
                    tile(height, wide, right + p * panel_stride, p * arithmetic.vectors)
            with e.loop(streamed, panels) as p:
                tile(height, arithmetic.vectors, right + p * panel_stride, p * arithmetic.vectors)
            with e.loop(0, vectors % arithmetic.vectors) as v:
                panel = right + panels * panel_stride + v * vector_bytes
                tile(height, 1, panel, panels * arithmetic.vectors + v)
