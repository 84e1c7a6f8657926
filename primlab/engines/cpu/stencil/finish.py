"""From a tile's totals through the formula to the result."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from primlab.codegen.evaluation import Evaluation
from primlab.codegen.ir import I32, Pointer, Value
from primlab.codegen.loops import Access
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.stencil.table import PLACES, StepStructure
from primlab.engines.cpu.stencil.tile import Tile
from primlab.ops.formula import Load

_LIGHT_WEIGHT = 16  # of a formula that is written out for each register


class Finish(NamedTuple):
    e: CpuEmitter
    structure: StepStructure
    parameters: Sequence[Value]
    channels: Value  # of the chunk
    room: Value
    streaming: Value

    def write(self, tile: Tile, totals: Sequence[Value], is_run: Value) -> None:
        accesses = self.structure.accesses
        is_light = self.structure.formula.weight <= _LIGHT_WEIGHT and Access.strided not in accesses
        is_transposed = Access.transposed in accesses
        if not is_light or (is_transposed and tile.height != PLACES):
            self._write_in_turn(tile, totals)
            return
        if tile.is_dense:
            self._write_at_once(tile, totals)
            return
        is_whole = tile.channel + tile.width * tile.lanes <= self.channels
        if is_transposed:
            is_whole = is_run if self.structure.may_overhang else is_whole & is_run
        with self.e.usually(is_whole) as (whole, partial):
            with whole:
                self._write_at_once(tile, totals)
            with partial:
                self._write_in_turn(tile, totals)

    def _codes(
        self, total: Value | None, load: Callable[[Load], Value], index: Callable[[], Value] | None
    ) -> Value:
        formula, lanes = self.structure.formula, self.structure.lanes
        supply = None if total is None else lambda _: total.to(I32) if formula.is_exact else total
        values = Evaluation(self.e, formula.real, self.parameters, load, supply, index)
        codes = (
            values(formula.stores[0].term) if formula.real.is_integer else values.stores(formula)[0]
        )
        return codes.spread(lanes)

    def _load(
        self, tile: Tile, term: Load, place: Any, vector: Any, count: Value | None = None
    ) -> Value:
        view, access = term.operand, self.structure.accesses[term.operand]
        buffer = tile.buffer(view, place).viewed_as(term.dtype)
        if access is Access.broadcast:
            return buffer.element(tile.offset(view, 0))
        if access is Access.contiguous:
            return buffer.load(tile.offset(view, vector), tile.lanes, count)
        return buffer.gather(lambda lane: tile.offset(view, vector, lane), tile.lanes)

    def _write_at_once(self, tile: Tile, totals: Sequence[Value]) -> None:
        """An operand that runs along the width is read or written four places a channel."""
        e, lanes, accesses = self.e, tile.lanes, self.structure.accesses
        by_place: dict[tuple[Load, int], list[Value]] = {}

        def codes_at(slot: int, place: int, vector: int) -> Value:
            def load(term: Load) -> Value:
                if accesses[term.operand] is not Access.transposed:
                    return self._load(tile, term, place, vector)
                if (term, vector) not in by_place:
                    buffer = tile.buffer(term.operand, 0).viewed_as(term.dtype)
                    offsets = (tile.offset(term.operand, vector, lane) for lane in range(lanes))
                    by_place[term, vector] = e.transposed(
                        [buffer.load(at, PLACES) for at in offsets]
                    )
                return by_place[term, vector][place]

            return self._codes(totals[slot] if totals else None, load, None)

        codes = {at: codes_at(slot, *at) for slot, at in enumerate(tile.slots)}
        # What overhangs lands on the last channel or vector, so those are stored after it.
        dst = [tile.buffer(0, place) for place in range(tile.height)]
        if accesses[0] is Access.transposed:
            for vector in reversed(range(tile.width)):
                rows = [codes[place, vector] for place in range(PLACES)]
                for lane, four in reversed(list(enumerate(_columns(e, rows)))):
                    dst[0].store(four, tile.offset(0, vector, lane))
            return
        offsets = [tile.offset(0, vector) for vector in range(tile.width)]
        has_transposed = Access.transposed in accesses
        if has_transposed or self.structure.dtypes[0].bits < 32 or not totals:
            ordered = reversed(codes.items()) if has_transposed else codes.items()
            for (place, vector), own in ordered:
                dst[place].store(own, offsets[vector])
            return
        with e.either(self.streaming) as branches:
            for branch, store in zip(branches, (e.store_nontemporal, Pointer.store), strict=True):
                with branch:
                    for (place, vector), own in codes.items():
                        store(dst[place].at(offsets[vector]), own)

    def _write_in_turn(self, tile: Tile, totals: Sequence[Value]) -> None:
        """A loop with the formula once in it, which takes any layout and a last, partial vector."""
        e, lanes, numbering = self.e, tile.lanes, self.structure.formula.numbering
        spilled = e.local(totals[0].element if totals else I32, len(totals) * lanes)
        for slot, total in enumerate(totals):
            (spilled + slot * lanes).store(total)
        vectors = ((self.channels - tile.channel + (lanes - 1)) // lanes).at_most(tile.width)
        with (
            e.loop(0, tile.height, may_unroll=False) as place,
            e.loop(0, vectors, may_unroll=False) as vector,
        ):
            first = tile.channel + vector * lanes
            count = (self.channels - first).at_most(lanes)

            def index() -> Value:
                """The numbering has one byte an element, from address 0."""
                assert numbering is not None
                start = tile.buffer(numbering, place).at(e.integer(0)).address
                return (tile.tables[numbering] + first).load(lanes) + start

            at = spilled + (place * tile.width + vector) * lanes
            own = at.load(lanes) if totals else None
            codes = self._codes(own, lambda x: self._load(tile, x, place, vector, count), index)
            dst = tile.buffer(0, place)
            if self.structure.accesses[0] is Access.contiguous:
                dst.store(codes, tile.offset(0, vector), self.room - first)
            else:
                dst.scatter(codes, lambda lane: tile.offset(0, vector, lane), count)


def _columns(e: CpuEmitter, rows: Sequence[Value]) -> list[Value]:
    """From a vector of channels for each of four places, the four places of each channel."""
    quarters = [range(first, first + 4) for first in range(0, rows[0].lanes, 4)]
    by_place = e.transposed([row.shuffle(quarter) for quarter in quarters for row in rows])
    return [vector.shuffle(quarter) for quarter in quarters for vector in by_place]
