"""The generator of a step: it walks the bands of one item in register tiles."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from primlab.codegen.ir import Value, Variable
from primlab.engines.cpu.buffers import Buffer
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.stencil.finish import Finish
from primlab.engines.cpu.stencil.fold import Folder, Window
from primlab.engines.cpu.stencil.table import (
    DENSE_VECTORS,
    LONE_VECTORS,
    PLACES,
    VECTORS,
    Band,
    Item,
    SpanHead,
    StepStructure,
)
from primlab.engines.cpu.stencil.tile import Places, Tile


def emit_step(
    e: CpuEmitter, structure: StepStructure, table: Value, scratch: Value, item: Value
) -> None:
    _StepWriter(e, structure, table, scratch, e.pointer(item).record(Item)).write()


class _StepWriter:
    def __init__(
        self, e: CpuEmitter, structure: StepStructure, table: Value, scratch: Value, item: Item
    ) -> None:
        self.e, self.structure, folding = e, structure, structure.folding
        self.header, parameters, views, dims = e.pointer(table).record(structure.signature)
        span = SpanHead, ("i64",) * structure.views
        size = len(SpanHead._fields) + structure.views
        pairs = zip(dims, item[2:], strict=True)
        self.spans, starts = zip(
            *((e.pointer(dim.spans) + number * size).record(span) for dim, number in pairs),
            strict=True,
        )
        dtypes = (*structure.dtypes, folding.source) if folding else structure.dtypes
        self.buffers = [
            Buffer(e, view.address + view.is_local * scratch, dtype).moved(
                sum(offsets, view.batch.offset(item.n))
            )
            for view, dtype, *offsets in zip(views, dtypes, *starts, strict=True)
        ]
        first = item.chunk * self.header.chunk
        self.tables = [e.pointer(view.channels) + first for view in views]
        self.channels = (self.header.channels - first).at_most(self.header.chunk)
        self.folder = folding and Folder(e, folding, self.header, dims, scratch)
        room, streaming = self.header.room - first, self.header.streaming > 0
        self.finish = Finish(e, structure, parameters, self.channels, room, streaming)

    def write(self) -> None:
        e, folder = self.e, self.folder
        with self._bands(2) as across:
            is_new = Variable(e.integer(1))
            with self._bands(1) as down:
                if folder and not folder.folding.has_coefficients:
                    # A window with fewer taps along its outermost dim takes a part of the list.
                    deepest, highest = (dim.most_taps for dim in folder.dims[:2])
                    with e.when(is_new.value > 0):
                        is_flat = deepest.equals(1)
                        folder.list_taps(deepest, e.where(is_flat, highest, down.taps), across.taps)
                        is_new.value = e.where(is_flat, e.integer(0), 1)
                with self._bands(0) as deep:
                    self._write_cell(deep, down, across)
        with e.when(self.header.streaming > 0):
            e.fence()

    def _write_cell(self, deep: Band, down: Band, across: Band) -> None:
        """The places that have the same taps."""
        e, bands, outer, inner = self.e, (deep, down, across), down, across
        has_coefficients = self.folder and self.folder.folding.has_coefficients
        if self.folder and not has_coefficients:  # in a narrow band, tiles run down the column
            goes_down = (across.size < PLACES) & (down.size >= PLACES)
            outer, inner = _either(goes_down, across, down), _either(goes_down, down, across)
        window = Window(math.prod(b.taps for b in bands), sum(b.first_tap for b in bands))
        with e.loop(0, deep.size) as plane, e.loop(0, outer.size) as row:
            ends = self._places(deep).at(plane), self._places(outer).at(row)
            moves = zip(self.buffers, *(end.offsets for end in ends), strict=True)
            buffers = [buffer.moved(first + second) for buffer, first, second in moves]
            if self.folder and has_coefficients:
                self.folder.list_taps(*(b.taps for b in bands), *(end.coefficients for end in ends))
            self._write_row(buffers, window, inner)

    @contextlib.contextmanager
    def _bands(self, dim: int) -> Iterator[Band]:
        span = self.spans[dim]
        with self.e.loop(0, span.size) as number:
            yield (self.e.pointer(span.bands) + number * len(Band._fields)).record(Band)

    def _places(self, band: Band) -> Places:
        return Places(self.e.pointer(band.places), self.structure.views)

    def _write_row(self, buffers: Sequence[Buffer], window: Window, band: Band) -> None:
        """The last tile steps back over places that are done, unless the rest is cheaper alone."""
        e, lanes, rest = self.e, self.structure.lanes, band.size & (PLACES - 1)
        is_lone = (rest <= self.header.most_lone) | (band.size < PLACES)
        tiled = e.where(self.header.is_in_order > 0, 0, band.size - e.where(is_lone, rest, 0))

        def write(first: Value, height: int, width: int, start: Any, stop: Any) -> None:
            places, is_dense = self._places(band).moved(first), width == DENSE_VECTORS
            with e.loop(start, stop, width * lanes) as channel:
                tile = Tile(buffers, self.tables, places, channel, height, width, lanes, is_dense)
                totals = self.folder.totals(tile, window) if self.folder else []
                self.finish.write(tile, totals, band.is_run > 0)

        with e.loop(0, tiled, PLACES) as first:
            write(first.at_most(band.size - PLACES), PLACES, VECTORS, 0, self.channels)
        dense = self.channels.rounded_down(DENSE_VECTORS * lanes) if self.structure.is_dense else 0
        with e.loop(tiled, band.size) as place:
            if self.structure.is_dense:
                write(place, 1, DENSE_VECTORS, 0, dense)
            write(place, 1, LONE_VECTORS, dense, self.channels)


def _either(condition: Value, chosen: Any, otherwise: Any) -> Band:
    return Band(
        *(condition.e.where(condition, *pair) for pair in zip(chosen, otherwise, strict=True))
    )
