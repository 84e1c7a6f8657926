"""The loop along K, and the way from a warp's sums to the epilogue."""

from collections.abc import Sequence
from itertools import chain

from primlab.codegen.ir import F32, I32, Value, Variable
from primlab.codegen.matrices import SCALES, ZERO_POINTS
from primlab.engines.cuda.calls import ACCESS_BYTES, WARP
from primlab.engines.cuda.contract.epilogue import (
    PATCH_ROWS,
    Epilogue,
    EpilogueArguments,
    EpilogueStructure,
    Patch,
)
from primlab.engines.cuda.contract.grid import Grid, Place
from primlab.engines.cuda.contract.unpack.products import GroupProducts, Sums, WarpProducts
from primlab.engines.cuda.contract.unpack.stages import Copier, GroupCopier, Grouped, Span
from primlab.engines.cuda.contract.unpack.structure import PIECE, WARP_COLUMNS, UnpackStructure
from primlab.engines.cuda.contract.unpack.weights import SLOTS, Weights
from primlab.engines.cuda.contract.views import View
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.memory.dtypes import DataType

_PATCH_BYTES = DataType.f32.bytes_for(PATCH_ROWS * WARP_COLUMNS)


def ending_bytes(structure: UnpackStructure) -> int:
    """A patch for each warp, and the sums of those that do not have the first share."""
    others = (structure.shares - 1) * structure.tile.rows * structure.tile.columns
    return structure.warps * _PATCH_BYTES + DataType.f32.bytes_for(others)


class _Block:
    def __init__(
        self,
        e: CudaEmitter,
        structure: UnpackStructure,
        grid: Grid,
        views: Sequence[View],
        parts: Sequence[Grouped],
    ) -> None:
        self.e, self.structure, tile = e, structure, structure.tile
        self.place = place = grid.place(e.block, tile)
        self.warp = e.from_lane(e.thread // WARP, 0)  # shows the compiler that it does not diverge
        self.column = self.warp * WARP_COLUMNS % tile.columns
        self.share = self.warp * WARP_COLUMNS // tile.columns
        k = self.share * structure.warp_depth if structure.shares > 1 else e.integer(0)
        self.weights = Weights(e, structure, self.column, k)
        self.warp_products = WarpProducts(e, structure, k)
        self.products = (
            GroupProducts(e, structure, k) if structure.uses_wgmma else self.warp_products
        )
        k_end = (place.k + place.steps * tile.depth).at_most(grid.k.to(I32))
        rows = Span(place, place.row, grid.m.to(I32), k_end)
        columns = Span(place, place.column, grid.n.to(I32), k_end)
        factors = zip(structure.boxes, views, (rows, columns), strict=True)
        self.copiers = [Copier(e, structure, *own) for own in factors]
        self.groups = {
            structure.parts[i][0]: GroupCopier(e, structure, i, own, columns)
            for i, own in enumerate(parts)
        }

    def _where(self, step: Value) -> tuple[Value, Value]:
        """A step's first k, and its stage."""
        own = self.structure
        return self.place.k + step * own.tile.depth, step % own.stages * own.stage_bytes

    def fetch(self, step: Value) -> None:
        """Past the last step it reads nothing."""
        for copier in self.copiers:
            copier.fetch(*self._where(step))
        for own in self.groups.values():
            own.fetch(*self._where(step))
        self.e.ptx("cp.async.commit_group;")

    def multiply(self, step: Value, totals: Sums) -> Sums:
        e, structure, weights, products = self.e, self.structure, self.weights, self.products
        k_first, stage = self._where(step)
        scales_sums = SCALES in self.groups and not structure.scales_weights
        zeros = [[e.constant(0, F32)] * len(own) for own in totals]
        # Memory comes first, but wgmma can work while the threads start their copies.
        fetches_at = PIECE if structure.uses_wgmma else 0
        for run, first in enumerate(range(0, structure.warp_depth, structure.run)):
            numbers = {part: own.read(k_first, stage, run) for part, own in self.groups.items()}
            if structure.clamps_points:
                numbers[ZERO_POINTS] = self._clamped(numbers[ZERO_POINTS])
            scales = weights.by_slot(numbers.pop(SCALES)) if scales_sums else []
            pairs = {part: weights.by_slot(weights.twice(x)) for part, x in numbers.items()}
            less, times = (pairs.get(part, []) for part in (ZERO_POINTS, SCALES))
            sums = zeros if scales_sums else totals
            for k in range(first, first + structure.run, PIECE):
                if k == fetches_at:
                    self.fetch(step + (structure.stages - 1))
                sums = products.add(sums, weights.fragments(stage, k, less, times), stage, k)
            totals = _scaled(products.finished(sums), scales, totals) if scales_sums else sums
        return totals if scales_sums else products.finished(totals)

    def _clamped(self, point: Value) -> Value:
        lowest, highest = self.structure.exact_points
        return point.at_least(lowest).at_most(highest)

    def add_excess(self, step: Value, totals: list[list[Variable]]) -> None:
        """What clamping took off a zero point, times the sums of src. Real data has none.

        It has the sign of the weights' differences from the clamped point, so nothing cancels.
        """
        e, structure, (k_first, stage) = self.e, self.structure, self._where(step)
        ones = [[self.weights.twice(e.constant(1, F32))] * 4] * SLOTS
        for run, first in enumerate(range(0, structure.warp_depth, structure.run)):
            point = self.groups[ZERO_POINTS].read(k_first, stage, run)
            excess = self._clamped(point) - point
            with e.when(e.in_any_lane(excess.differs(0))):
                if SCALES in self.groups:
                    excess *= self.groups[SCALES].read(k_first, stage, run)
                sums = [[e.constant(0, F32)] * len(totals[0])]
                for k in range(first, first + structure.run, PIECE):
                    sums = self.warp_products.add(sums, ones, stage, k)
                _assign(totals, _scaled(sums * 2, self.weights.by_slot(excess), _values(totals)))

    def joined(self, totals: Sums) -> Sums:
        """The warps of the first share get the sums of all, added in order."""
        e, structure = self.e, self.structure
        if structure.shares == 1:
            return totals
        flat, columns = [x for own in totals for x in own], structure.tile.columns

        def slot(share: Value | int, first: int) -> Value:
            row = (share - 1) * (len(flat) // 4) + first // 4
            start = structure.warps * _PATCH_BYTES
            return (e.thread % columns + row * columns) * ACCESS_BYTES + start

        with e.when(self.share > 0):
            for first in range(0, len(flat), 4):
                e.store_shared(slot(self.share, first), *flat[first : first + 4])
        e.sync()
        for share in range(1, structure.shares):
            others = (e.load_shared(slot(share, i), F32, 4) for i in range(0, len(flat), 4))
            flat = [x + y for x, y in zip(flat, chain(*others), strict=True)]
        return [flat[: len(flat) // 2], flat[len(flat) // 2 :]]

    def write(self, totals: Sums, epilogue: Epilogue, place: Place) -> None:
        e, rows = self.e, self.structure.tile.rows
        patch = Patch(e, self.warp * _PATCH_BYTES, WARP_COLUMNS, DataType.f32)
        with e.loop(0, rows, PATCH_ROWS, may_unroll=False) as top:
            for first in range(0, rows, PATCH_ROWS):
                with e.when(top.equals(first)):
                    for pair, own in enumerate(totals):
                        for i, total in enumerate(own[first // 2 : (first + PATCH_ROWS) // 2]):
                            row = e.thread % 4 * 2 + (i // 4 * 8 + i % 2)
                            patch.put(row, self.weights.slot_column(_slot(pair, i)), [total])
            epilogue.drain(patch, place.row + top, place.column + self.column)


def _values(totals: list[list[Variable]]) -> Sums:
    return [[variable.value for variable in own] for own in totals]


def _assign(totals: list[list[Variable]], sums: Sums) -> None:
    for variable, value in zip(chain(*totals), chain(*sums), strict=True):
        variable.value = value


def _slot(pair: int, place: int) -> int:
    return 2 * pair + place // 2 % 2


def _scaled(sums: Sums, scales: Sequence[Value], totals: Sums) -> Sums:
    return [
        [x.e.fma(x, scales[_slot(pair, i)], totals[pair][i]) for i, x in enumerate(own)]
        for pair, own in enumerate(sums)
    ]


def emit_unpack(
    e: CudaEmitter,
    structures: tuple[UnpackStructure, EpilogueStructure],
    grid: Grid,
    ending: EpilogueArguments,
    views: Sequence[View],
    parts: Sequence[Grouped],
) -> None:
    structure = structures[0]
    block, zero = _Block(e, structure, grid, views, parts), e.constant(0, F32)
    totals = [[Variable(zero) for _ in range(structure.tile.rows // 2)] for _ in range(2)]
    with e.loop(0, structure.stages - 1, may_unroll=False) as step:
        block.fetch(step)
    with e.loop(0, block.place.steps, may_unroll=False) as step:
        e.ptx(f"cp.async.wait_group {structure.stages - 2};")
        block.products.publish()
        e.sync()  # this step's stage is full, and nobody reads the last one any more
        _assign(totals, block.multiply(step, _values(totals)))
        if structure.clamps_points:
            block.add_excess(step, totals)
    e.ptx("cp.async.wait_group 0;")
    e.sync()  # the ending takes the place of the stages
    sums = block.joined(_values(totals))
    with e.when(block.share.equals(0)):
        block.write(sums, Epilogue(e, structures[1], ending, grid, block.place.batch), block.place)
