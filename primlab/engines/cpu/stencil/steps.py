"""One step of a stencil kernel, and the tables that its routine reads."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from primlab.codegen.loops import Access
from primlab.engines.cpu import launching
from primlab.engines.cpu.stencil.spans import Span
from primlab.engines.cpu.stencil.table import (
    DIMS,
    LONE_VECTORS,
    PLACES,
    VECTORS,
    Band,
    Dim,
    Folding,
    Header,
    Location,
    StepStructure,
)
from primlab.engines.cpu.stencil.views import View
from primlab.memory.buffer import Memory
from primlab.memory.dims import Dims, ceil_div, round_up
from primlab.ops.arguments import NUMBERING
from primlab.ops.formula import Formula, loads_of
from primlab.ops.stencil import Reach


class Channels(NamedTuple):
    total: int
    chunk: int  # of one item: whole vectors
    lanes: int


class StencilStep(NamedTuple):
    formula: Formula
    operands: Sequence[View]
    spans: Sequence[Sequence[Span]]  # along each dim, one for each that the items have
    channels: Channels
    parameters: Sequence[float] = ()
    is_per_chunk: bool = False
    streaming: bool = False
    # If it folds a source:
    folding: Folding | None = None
    source: View | None = None
    source_steps: Dims = (0,) * DIMS  # from tap to tap, in elements of the source
    tap_strides: Dims = (0,) * DIMS  # in the weights, from one tap number to the next
    tap_steps: Dims = (1,) * DIMS  # in tap numbers
    weights: int = 0  # where they start in scratch memory
    initial: float = 0.0  # of each total
    most_taps: Dims = (0,) * DIMS
    taps: int = 0  # where their list goes in scratch memory
    is_in_order: bool = False

    @property
    def views(self) -> list[View]:
        return [*self.operands, self.source] if self.source else list(self.operands)

    @property
    def structure(self) -> StepStructure:
        total, _, lanes = self.channels
        dtypes = tuple(view.dtype for view in self.operands)
        accesses = tuple(view.access(total, lanes) for view in self.operands)
        is_dense = all(view.is_dense(total) for view in self.views)
        pairs = zip(self.operands, accesses, strict=True)
        may_overhang = all(view.is_local or own is not Access.contiguous for view, own in pairs)
        layout = accesses, lanes, is_dense, may_overhang
        return StepStructure(self.formula, dtypes, *layout, self.folding)

    def table(self, memories: Mapping[str, Memory], kept: list[object]) -> np.ndarray:
        """The arrays that it points to are added to `kept`."""
        (total, chunk, lanes), structure = self.channels, self.structure
        locations = []
        for view, access in zip(self.views, (*structure.accesses, Access.contiguous), strict=False):
            kept.append(channels := view.table(total, lanes, access))
            has_buffer = not view.is_local and view.name != NUMBERING
            address = memories[view.name].address if has_buffer else view.start
            locations.append(Location(address, view.is_local, channels, view.batch.rule()))
        is_local, address = locations[0].is_local, locations[0].address
        header = Header(
            channels=total,
            room=round_up(total, lanes) if is_local else total,
            chunk=chunk,
            weights=self.weights,
            taps=self.taps,
            most_lone=self._most_lone(structure),
            is_in_order=self.is_in_order,
            streaming=self.streaming and address % (VECTORS * lanes * 4) == 0,
            initial=float(self.initial),
        )
        weight_steps = [a * b for a, b in zip(self.tap_strides, self.tap_steps, strict=True)]
        dims = [
            Dim(self._spans(d, kept), most, self.source_steps[d], weight_steps[d])
            for d, most in enumerate(self.most_taps)
        ]
        table = launching.table_of([header, [*map(float, self.parameters)], locations, dims])
        kept.append(table)
        return table

    def _most_lone(self, structure: StepStructure) -> int:
        if any(load.operand == 0 for load in loads_of(self.formula)):
            return PLACES  # no place may be written twice
        if Access.transposed in structure.accesses:
            return 0
        vectors = self.channels.chunk // self.channels.lanes
        return ceil_div(vectors, VECTORS) * 5 // (ceil_div(vectors, LONE_VECTORS) * 4)

    def _spans(self, dim: int, kept: list[object]) -> np.ndarray:
        known: dict[Hashable, np.ndarray] = {}
        spans, records = self.spans[dim], []
        for span in spans:
            phases = (span.places.start % view.periods[dim] for view in self.operands)
            if (key := (id(span.reaches), len(span.places), *phases)) not in known:
                known[key] = self._bands(dim, span, kept)
            records.append((known[key].ctypes.data, len(known[key])))
        firsts = np.array([(span.places.start, span.read.start) for span in spans])
        starts = [
            view.spatial[dim](firsts[:, int(view is self.source)] * (not view.is_local))
            for view in self.views
        ]
        kept.append(table := np.column_stack([records, *starts]).astype(np.int64))
        return table

    def _bands(self, dim: int, span: Span, kept: list[object]) -> np.ndarray:
        places, folding = np.arange(span.places.start, span.places.stop), self.folding
        along = [view.spatial[dim] for view in self.operands]
        columns = [offsets(places) - offsets(span.places.start) for offsets in along]
        reaches = span.reaches or (Reach(0, 0),) * len(places)
        if self.source:
            columns.append(self.source.spatial[dim](np.array([r.first for r in reaches], np.int64)))
        addresses = np.zeros(len(places), np.int64)
        if folding and folding.has_coefficients:
            each = [reach.coefficients or (1.0,) * reach.length for reach in reaches]
            shares = np.array([x for own in each for x in own], folding.accumulator.numpy)
            kept.append(shares)
            addresses += shares.ctypes.data + shares.itemsize * np.cumsum([0, *map(len, each)])[:-1]
        records = np.column_stack([*columns, addresses])
        members: dict[tuple[int, int], list[int]] = {}
        for place, reach in enumerate(reaches):
            members.setdefault((reach.length, reach.tap * self.tap_strides[dim]), []).append(place)
        bands = []
        for (taps, first_tap), own in members.items():
            kept.append(chosen := np.ascontiguousarray(records[own], np.int64))
            is_run = dim == DIMS - 1 and own[-1] - own[0] == len(own) - 1
            bands.append(Band(chosen.ctypes.data, len(own), taps, first_tap, is_run))
        kept.append(table := np.array(bands, np.int64))
        return table
