"""Matmul with a few rows or columns. Each value of the big factor is used only those few times, so
packing it would be pure loss: it is streamed once, in whichever direction it lies.
"""

import itertools
from typing import NamedTuple

from primlab.codegen.conversions import real_type
from primlab.codegen.ir import F32, Pointer, Value, Variable
from primlab.codegen.matrices import DEPTH, LEFT, OUTER, RIGHT, SCALES, FactorStructure
from primlab.engines.cpu.contract.quantized import WIDTH, Quantized
from primlab.engines.cpu.contract.table import LaunchTable
from primlab.engines.cpu.contract.unpack import Group, Reader
from primlab.engines.cpu.contract.views import Factor, FactorLine
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.sums import carry
from primlab.engines.cpu.target import Target
from primlab.memory.dtypes import DataType

_MOST_FEW, _MOST_FEW_QUANTIZED = 8, 16
_MODERATE = 2.0**80  # below it, products with the values of `unpack_raised` cannot overflow
_CHAINS = 4  # independent sums at the least, so that a multiply-add need not wait for the last


class ThinStructure(NamedTuple):
    big: FactorStructure
    few: FactorStructure
    big_is_left: bool
    total: DataType
    streams: int = 4  # lines of the big factor that are read side by side
    quantized: Quantized | None = None  # the big factor, if it is unpacked in registers
    height: int = 0  # then so many of the few lines meet it at once

    @property
    def most_few(self) -> int:
        return _MOST_FEW_QUANTIZED if self.quantized else _MOST_FEW


def usual_height(target: Target) -> int:
    """The sums take half of the registers, since unpacking needs the rest."""
    return min(_MOST_FEW, target.registers // 2 * target.lanes // WIDTH)


def emit_thin(
    e: CpuEmitter,
    structure: ThinStructure,
    table: Value,
    scratch: Value,
    m_first: Value,
    rows: Value,
    n_first: Value,
    columns: Value,
) -> None:
    launch, real = LaunchTable(e, table, scratch), real_type(structure.total)
    left, right = (LEFT, m_first, rows), (RIGHT, n_first, columns)
    big_slot, first, count = left if structure.big_is_left else right
    few_slot, few_first, few_count = right if structure.big_is_left else left
    few = Factor(launch, few_slot, structure.few, real)
    totals = launch.area(launch.areas.totals, real)
    totals_pitch = launch.blocks.tile_stride // (structure.total.bits // 8)
    block = _Block(
        e,
        Factor(launch, big_slot, structure.big, real),
        first,
        count,
        few_count,
        numbers=launch.area(launch.areas.left, real),
        numbers_pitch=launch.blocks.depth,
        sums=launch.area(launch.areas.lines, real) if structure.big_is_left else totals,
        sums_pitch=launch.blocks.rows if structure.big_is_left else totals_pitch,
        streams=structure.streams,
    )
    all_k, all_sums = launch.blocks.k, few_count * block.sums_pitch

    def clear() -> None:
        with e.loop(0, all_sums, e.lanes) as j:
            (block.sums + j).store(e.constant(0, real, e.lanes))

    clear()
    with e.blocks(0, all_k, launch.blocks.depth) as (k_first, depth):
        with e.loop(0, few_count) as i:
            line = few.line(DEPTH, few_first + i)
            with e.blocks(0, depth, WIDTH) as (k, live):  # zeros follow the last number
                block.number_at(i, k).store(line.read(k_first + k, WIDTH, live))
        if structure.quantized:
            lines = launch.blocks.m if structure.big_is_left else launch.blocks.n
            reader = Reader(launch, block.big, structure.quantized, lines)
            block.add_unpacked(reader, k_first, depth, structure.height)
        elif structure.big.along == DEPTH:
            block.add_dot_products(k_first, depth)
        else:
            block.add_scaled_lines(k_first, depth)
        if structure.total is DataType.f32:
            carry(e, block.sums, all_sums, launch.area(launch.areas.carried).address, k_first < 1)
            with e.when(k_first + depth < all_k):
                clear()
    if structure.big_is_left:
        with e.loop(0, count) as j, e.loop(0, few_count) as i:
            totals[j * totals_pitch + i] = block.sum_at(i, j).load()


class _Block(NamedTuple):
    """`count` lines of the big factor from `first`, and the few lines of the other as numbers."""

    e: CpuEmitter
    big: Factor
    first: Value
    count: Value  # type: ignore[assignment]
    few_count: Value
    numbers: Pointer
    numbers_pitch: Value
    sums: Pointer
    sums_pitch: Value
    streams: int

    def number_at(self, few: Value, k: Value) -> Pointer:
        return self.numbers + (few * self.numbers_pitch + k)

    def sum_at(self, few: Value, line: Value) -> Pointer:
        return self.sums + (few * self.sums_pitch + line)

    def add_scaled_lines(self, k_first: Value, depth: Value) -> None:
        """The big factor lies across K: add a multiple of each of its lines to the sums."""
        e, wide = self.e, self.e.wide_lanes

        def add(
            lines: list[FactorLine], k: Value, j: Value, lanes: int, live: Value | None
        ) -> None:
            vectors = [line.read(self.first + j, lanes, live) for line in lines]
            with e.loop(0, self.few_count) as i:
                total = self.sum_at(i, j).load(lanes)
                for step, vector in enumerate(vectors):
                    total = e.fma(vector, self.number_at(i, k + step).load(), total)
                self.sum_at(i, j).store(total)

        with e.blocks(0, depth, self.streams) as (k, steps):
            whole = e.where(steps < self.streams, 0, self.count.rounded_down(wide))
            with e.when(whole > 0):
                lines = [self.big.line(OUTER, k_first + k + step) for step in range(self.streams)]
                ahead = self.big.views[0].offset(DEPTH, e.integer(self.streams))
                with e.loop(0, whole, wide) as j:
                    for line in lines:
                        line.prefetch(self.first + j, ahead)
                    add(lines, k, j, wide, None)
            with (
                e.blocks(whole, self.count - whole, e.lanes) as (j, live),
                e.loop(0, steps) as step,
            ):
                add([self.big.line(OUTER, k_first + k + step)], k + step, j, e.lanes, live)

    def add_unpacked(self, reader: Reader, k_first: Value, depth: Value, most: int) -> None:
        """The big factor is quantized: multiply each group with `most` of the few at a time."""
        e = self.e

        def add(group: Group, most: int, is_raised: bool, scales_first: bool) -> None:
            heights = sorted({most, *(1 << n for n in range(most.bit_length()))})
            with e.blocks(0, self.few_count, most) as (i, live):
                for lower, height in itertools.pairwise((0, *heights)):
                    with e.when((live > lower) & (live <= height)):
                        self._add_tile(group, k_first, i, live, height, is_raised, scales_first)

        is_symmetric, has_scales = reader.structure.is_symmetric, SCALES in self.big.views
        are_moderate = self._are_moderate(depth) if is_symmetric or has_scales else None
        with reader.groups(self.first, self.count, k_first, depth) as group:
            if are_moderate is None:
                add(group, most, is_raised=False, scales_first=False)
            else:
                with e.usually(are_moderate) as (moderate, huge):
                    with moderate:
                        add(group, most, is_raised=is_symmetric, scales_first=False)
                    with huge:  # a sum might overflow before its scale makes it small
                        add(group, 1, is_raised=False, scales_first=True)

    def _are_moderate(self, depth: Value) -> Value:
        """Whether all of the small factor is below `_MODERATE`. NaN stays NaN either way."""
        e = self.e
        largest = Variable(e.constant(0, F32, WIDTH))
        with e.loop(0, self.few_count) as i, e.loop(0, depth, WIDTH, may_unroll=False) as k:
            largest.value = e.larger(largest.value, abs(self.number_at(i, k).load(WIDTH)))
        return e.folded(largest.value, 1, e.larger).lane(0) < _MODERATE

    def _add_tile(
        self,
        group: Group,
        k_first: Value,
        i: Value,
        live: Value,
        height: int,
        is_raised: bool,
        scales_first: bool,
    ) -> None:
        """Its sums stay in registers, and are usually scaled once, at the end of the group."""
        e, lanes, vectors = self.e, self.e.lanes, WIDTH // self.e.lanes
        rows = [i + (live - 1).at_most(row) for row in range(height)]  # the last may be repeated
        numbers = [self.number_at(row, -k_first) for row in rows]
        chains = max(1, _CHAINS // (height * vectors))
        sums = [
            [[Variable(e.constant(0, F32, lanes)) for _ in range(vectors)] for _ in range(chains)]
            for _ in rows
        ]

        def add(k: Value, place: int, values: list[Value]) -> None:
            if group.scales and scales_first:
                values = [x * scale for x, scale in zip(values, group.scales, strict=True)]
            for row, own in zip(numbers, sums, strict=True):
                number = (row + k + place).load().spread(lanes)
                for total, value in zip(own[place % chains], values, strict=True):
                    total.value = e.pinned(e.fma(value, number, total.value))

        (group.unpack_raised if is_raised else group.unpack)(add)
        unit = 2.0 ** (group.dtype.bits - 32) if is_raised else 1
        for row, own in enumerate(sums):
            with e.when(live > row):
                for v, parts in enumerate(zip(*own, strict=True)):
                    place = self.sum_at(i + row, group.first - self.first + v * lanes)
                    total = sum((part.value for part in parts[1:]), parts[0].value)
                    scale = group.scales[v] if group.scales and not scales_first else 1
                    place.store(e.fma(total * unit, scale, place.load(lanes)))

    def _add_dot_tiles(self, k_first: Value, depth: Value, height: int) -> None:
        """Each value that is read meets `height` of the few lines."""
        e, real = self.e, self.big.real
        lanes, wide = e.lanes, e.wide_lanes  # a narrow type is converted two vectors at once
        streams = min(self.streams, e.target.registers // 2 // height)
        with (
            e.blocks(0, self.count, streams) as (j, live),
            e.loop(0, self.few_count, height) as i,
        ):
            rows = [(i + row).at_most(self.few_count - 1) for row in range(height)]
            places = [self.first + j + (live - 1).at_most(step) for step in range(streams)]
            lines = [self.big.line(DEPTH, place) for place in places]
            sums = [[Variable(e.constant(0, real, lanes)) for _ in lines] for _ in rows]

            def add(k: Value, width: int) -> None:
                vectors = [line.read(k_first + k, width) for line in lines]
                for first in range(0, width, lanes):
                    parts = [vector.shuffle(range(first, first + lanes)) for vector in vectors]
                    for row, own in zip(rows, sums, strict=True):
                        numbers = (self.number_at(row, k) + first).load(lanes)
                        for total, part in zip(own, parts, strict=True):
                            total.value = e.fma(part, numbers, total.value)

            with e.loop(0, depth.rounded_down(wide), wide, may_unroll=False) as k:
                add(k, wide)
            if wide > lanes:
                with e.when((depth & lanes) > 0):
                    add(depth.rounded_down(wide), lanes)
            totals = [total.value for own in sums for total in own]
            fours = (e.sums_of_four((totals * 4)[t : t + 4]) for t in range(0, len(totals), 4))
            folded = e.joined(list(fours))
            for row in range(height):
                with e.when(i + row < self.few_count):
                    place, own = self.sum_at(i + row, j), range(row * streams, (row + 1) * streams)
                    place.store(place.load(streams) + folded.shuffle(own))

    def add_dot_products(self, k_first: Value, depth: Value) -> None:
        """The big factor lies along K: multiply its lines with up to four of the few at a time."""
        e, lanes = self.e, self.e.lanes
        whole = depth.rounded_down(lanes)
        for height, fewest, most in (1, 1, 1), (2, 2, 2), (4, 3, _MOST_FEW):
            with e.when((self.few_count >= fewest) & (self.few_count <= most)):
                self._add_dot_tiles(k_first, whole, height)
        with e.when(whole < depth), e.loop(0, self.count) as j:
            rest = self.big.line(DEPTH, self.first + j).read(k_first + whole, lanes, depth - whole)
            is_live = e.first_lanes(depth - whole, lanes)
            with e.loop(0, self.few_count) as i:
                products = e.where(is_live, rest * self.number_at(i, whole).load(lanes), 0)
                self.sum_at(i, j).store(self.sum_at(i, j).load() + e.sum_of_lanes(products))
