"""The hot loop: a staged block of K or V times a panel, in the register tile of a matmul.

A *panel* holds a few vectors of rows side by side, for each place along the sum. K and V are the
factor whose elements are spread over the lanes, so they can lie either way round.
"""

from typing import NamedTuple

from primlab.codegen.ir import F32, Pointer, Value, Variable
from primlab.engines.cpu.contract.arithmetic import Arithmetic
from primlab.engines.cpu.contract.multiply import UNROLL
from primlab.engines.cpu.emitter import CpuEmitter

TILE_ROWS, _SHORT = 6, 4  # with fewer rows, the multiply-adds would wait for each other


class ProductStructure(NamedTuple):
    arithmetic: Arithmetic
    lies_along_sum: bool  # of the staged block
    accumulates: bool


def emit_product(
    e: CpuEmitter,
    structure: ProductStructure,
    staged: Value,
    pitch: Value,
    count: Value,
    panel: Value,
    vectors: Value,
    depth: Value,
    totals: Value,
    factors: Value,
    upcoming: Value,
    lines: Value,
) -> None:
    """Write `count` rows of a panel of totals, or up to three more.

    If it accumulates, what they held is multiplied by a row of `factors` and added. Meanwhile
    it prefetches the `lines` whose addresses are listed at `upcoming`.
    """
    arithmetic, lies_along_sum, accumulates = structure
    lanes, width = arithmetic.lanes, arithmetic.panel_width
    left, right = e.pointer(staged, F32), e.pointer(panel, F32)
    rate = (lines << 16) // count.at_least(1) + 1  # for each row, in fixed point

    def tile(first: Value, height: int, across: range) -> None:
        wanted = ((first + height) * rate >> 16).at_most(lines)
        with e.loop(first * rate >> 16, wanted, may_unroll=False) as n:
            e.prefetch(e.pointer(e.pointer(upcoming)[n]), level=2)
        sums = [[Variable(e.constant(0, F32, lanes)) for _ in across] for _ in range(height)]
        starts = [left + (first + i) * (pitch if lies_along_sum else 1) for i in range(height)]

        def add(k: Value, ahead: int) -> None:
            others = [(right + k * width + (ahead * width + at)).load(lanes) for at in across]
            for i, row in enumerate(sums):
                place: Pointer = (
                    starts[i] + k + ahead if lies_along_sum else starts[0] + (k + ahead) * pitch + i
                )
                x = place.load().spread(lanes)
                for total, other in zip(row, others, strict=True):
                    total.value = arithmetic.multiply_add(e, total.value, x, other)

        unroll = UNROLL if len(across) == arithmetic.vectors == 2 else 1
        whole = depth.rounded_down(unroll)
        with e.loop(0, whole, unroll, may_unroll=False) as k:
            for ahead in range(unroll):
                add(k, ahead)
        if unroll > 1:
            with e.loop(whole, depth, may_unroll=False) as k:
                add(k, 0)
        for v, at in enumerate(across):
            factor = (e.pointer(factors, F32) + at).load(lanes) if accumulates else None
            for i, row in enumerate(sums):
                place, new = e.pointer(totals, F32) + first * width + (i * width + at), row[v].value
                place.store(new if factor is None else e.fma(place.load(lanes), factor, new))

    even = (count + 1).rounded_down(2).at_least(_SHORT)
    tall = even - even // 2 % 3 * 2 % 3 * _SHORT  # rows in whole tiles; up to two short follow
    for used in range(1, arithmetic.vectors + 1):
        with e.when(vectors.equals(used)):
            for start, stop, height in (0, tall, TILE_ROWS), (tall, even, _SHORT):
                with e.loop(start, stop, height) as first:
                    tile(first, height, range(0, used * lanes, lanes))
