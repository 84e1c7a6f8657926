"""Which problems `unpack` takes, and the sizes that it runs them with."""

import math
from collections.abc import Iterator, Sequence

from primlab.codegen.matrices import DEPTH, SCALES
from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.calls import WARP, Call, Divisor
from primlab.engines.cuda.card import ADA, HOPPER, Card
from primlab.engines.cuda.contract import hopper, mma
from primlab.engines.cuda.contract.epilogue import Ending
from primlab.engines.cuda.contract.factors import FP8, NARROW, Panel, keeps_fp8
from primlab.engines.cuda.contract.grid import Grid
from primlab.engines.cuda.contract.operands import VALUES, Nest, Operands
from primlab.engines.cuda.contract.tiling import Chooser, Tile, Tiling, fewest_slices
from primlab.engines.cuda.contract.unpack.kernel import emit_unpack, ending_bytes
from primlab.engines.cuda.contract.unpack.stages import Grouped
from primlab.engines.cuda.contract.unpack.structure import PIECE, WARP_COLUMNS, UnpackStructure
from primlab.engines.cuda.contract.views import Source
from primlab.engines.cuda.contract.warp import Touch
from primlab.errors import Unimplemented
from primlab.memory.dims import ceil_div
from primlab.memory.dtypes import DataType
from primlab.ops.contraction import Contraction

_HALVES = DataType.bf16, DataType.f16
_WARP_DEPTHS = 128, 64
# For the rows of a tile: its columns, the warps, and the stages if there is room for them.
# Two blocks of 128 rows share a multiprocessor, so that one multiplies while the other unpacks.
_USUAL = {8: (128, 16, 4), 16: (128, 16, 4), 32: (128, 8, 4), 64: (128, 4, 4), 128: (128, 4, 2)}
_LEAST_WGMMA_ROWS = 32
_LEAST_SLICE = 1024  # of K, to be worth a second kernel
_MANY_ROWS = 1024  # beyond which widening the weights once costs less than doing so in every tile


def has_packed_weights(descriptor: Contraction) -> bool:
    """Whether it is a matmul of floats by weights of at most 8 bits."""
    src, wei = (descriptor.args[name].md.dtype for name in descriptor.factors)
    return wei.bits <= 8 and not src.is_integer and not Nest.of(descriptor).sliding


def unpacked_types(descriptor: Contraction, card: Card) -> dict[str, DataType]:
    """The type in which each factor is loaded. Only a src in fp8 is widened first."""
    args, (src, wei) = descriptor.args, descriptor.factors
    given, weights = args[src].md.dtype, args[wei].md.dtype
    half = DataType.f16 if given in FP8 else given
    if half not in _HALVES or weights not in NARROW or descriptor.accumulator is not DataType.f32:
        raise Unimplemented("it multiplies bf16, f16 or fp8 by 4-bit or 8-bit weights, in f32")
    if weights is DataType.f8_e4m3 and card.capability < ADA:
        raise Unimplemented(f"cards before sm_89 have no instruction that widens {weights}")
    if not descriptor.k:
        raise Unimplemented("K is 0, so there is nothing to multiply")
    if f"zero_points.{src}" in args or descriptor.varies_along_k(f"scales.{src}"):
        raise Unimplemented(f"it multiplies {src} as it is, with no zero points or scales along K")
    has_points = f"zero_points.{wei}" in args
    if has_points and not weights.is_integer:
        raise Unimplemented("it subtracts zero points only from integers")
    varying = [n for n in (f"scales.{wei}", f"zero_points.{wei}") if descriptor.varies_along_k(n)]
    for name in varying:
        if (group := _group_of(descriptor, name)) % PIECE:
            raise Unimplemented(f"{name} has groups of {group} along K, not a multiple of {PIECE}")
    if not (varying or has_points):  # then the other tensor core kernels take it too
        if keeps_fp8(descriptor, card):
            raise Unimplemented("--attr-acc-mode lets the tensor cores take fp8 as it is")
        if args[src].md.count > _MANY_ROWS * descriptor.k and args[wei].md.ndims < 3:
            raise Unimplemented(f"with over {_MANY_ROWS} rows and no groups, {wei} is widened once")
    return {src: half, wei: weights}


def _group_of(descriptor: Contraction, name: str) -> int:
    argument = descriptor.args[name]
    first, *others = descriptor.index_map.row_dims(argument.spans)
    return 1 if others else argument.group(first)


def _grouped(source: Source, group: int, k: int) -> Grouped:
    stride = (source.offset(0, group) or 0) - (source.offset(0, 0) or 0) if group else 0
    return Grouped(source.view, Divisor.of(group or k), stride)


class Unpack:
    """The planning side."""

    require = staticmethod(mma.Mma.require)

    def __init__(
        self, descriptor: Contraction, operands: Operands, panels: Sequence[Panel], chooser: Chooser
    ) -> None:
        self.operands, self.panels, self.card = operands, panels, chooser.card
        self._parts = {p: own for p, own in operands.factors[1].parts.items() if p != VALUES}
        self._groups = [
            _group_of(descriptor, own.name) * descriptor.varies_along_k(own.name)
            for own in self._parts.values()
        ]
        structure = self._sized(chooser, self._rows(chooser, descriptor.attributes.fpmath.mode))
        tile, (batch, m, n, k) = structure.tile, operands.shape
        tiles = batch * ceil_div(m, tile.rows) * ceil_div(n, tile.columns)
        filling = min(self.card.multiprocessors // tiles, k // _LEAST_SLICE)
        slices = max(filling, fewest_slices(k, chooser.total))
        self.tiling = chooser.shared_out(Tiling(tile, slices, warps=structure.warps))
        usual = min(_USUAL[tile.rows][2], self.card.shared_bytes // structure.stage_bytes)
        self.structure = structure._replace(stages=chooser.stages(usual, structure.stage_bytes))

    def _rows(self, chooser: Chooser, fpmath: str) -> int:
        half, m, scales = self.panels[0].dtype, chooser.shape.m, self._parts.get(SCALES)
        # Other scales could underflow in f16.
        may_round = not scales or (
            fpmath in (half, "any") and half in (DataType.bf16, scales.dtype)
        )

        def why_not(rows: int) -> str | None:
            if rows == 128 and self.card.capability != HOPPER:
                return "only wgmma leaves enough registers for so many rows"
            if rows == 128 and not may_round:
                needs = f"--attr-fpmath={half}:true" + " and f16 scales" * (half is DataType.f16)
                return f"so many rows need scaled weights that are rounded, and so {needs}"
            if rows == 8 < m:
                return "it is only for up to 8 rows in all"
            return None if rows in _USUAL else f"it takes {', '.join(map(str, _USUAL))}"

        sizes, along = [rows for rows in _USUAL if not why_not(rows)], chooser.extents[0]
        usual = next((rows for rows in sizes if rows >= m), sizes[-1])
        about = f"Rows of the tile that a block of threads computes, along {along}."
        return chooser.knobs.choose("tile_m", usual, about, sizes, why_not, along)

    def _sized(self, chooser: Chooser, rows: int) -> UnpackStructure:
        """Each knob narrows down the possible kernels, of which the first is the usual one."""
        (src, wei), knobs, (_, across, down) = self.panels, chooser.knobs, chooser.extents
        parts = tuple((part, own.dtype) for part, own in self._parts.items())
        common = math.gcd(*self._groups, _WARP_DEPTHS[0]) * any(self._groups)
        is_ragged = any(own.length % access_elements(own.dtype) for own in self.panels)
        given = src.dtype, wei.dtype, wei.along, parts, common, is_ragged
        kernels = [
            UnpackStructure(tile, *given, warps, wgmma)
            for tile, warps in _shapes(rows)
            for wgmma in ((False, True) if rows < 128 else (True,))
            if not wgmma or (self.card.capability == HOPPER and tile.columns >= 4 * WARP_COLUMNS)
        ]
        columns, warps, _ = _USUAL[rows]
        pool = sorted(
            (own for own in kernels if 2 * own.stage_bytes <= self.card.shared_bytes),
            key=lambda own: (
                3 * own.stage_bytes > self.card.shared_bytes,
                own.tile.columns != columns,
                abs(own.warps - warps),
                own.uses_wgmma != (rows >= _LEAST_WGMMA_ROWS),
            ),
        )
        for name, read, about, along in (
            (
                "tile_n",
                lambda own: own.tile.columns,
                f"Columns of the tile, along {across}.",
                across,
            ),
            ("warps", lambda own: own.warps, "Warps of a block. Each takes 32 columns.", None),
            ("tile_k", lambda own: own.tile.depth, f"Terms along {down} in one step.", down),
            ("wgmma", lambda own: own.uses_wgmma, "Whether it uses wgmma, or mma.sync.", None),
        ):
            value = knobs.choose(name, read(pool[0]), about, map(read, pool), along=along)
            pool = [own for own in pool if read(own) == value]
        return pool[0]

    @property
    def facts(self) -> dict[str, str]:
        own, total = self.structure, DataType.f32
        halves = own.half, own.half
        name = hopper.instruction(own.tile.rows, halves, total)
        facts = {
            "instruction": name if own.uses_wgmma else mma.instruction(halves, total),
            "wei is unpacked": f"from {own.weights} to {own.half}, in registers",
        }
        if SCALES in self._parts:
            rounded = f"the weights, which are then rounded to {own.half}"
            facts["scales multiply"] = rounded if own.scales_weights else "each group's sum, in f32"
        return facts

    @property
    def warp_share(self) -> tuple[int, ...]:
        return self.tiling.tile.rows, WARP_COLUMNS, self.structure.warp_depth

    @property
    def patch_columns(self) -> int:
        return WARP_COLUMNS

    def first_loads(self) -> Iterator[Touch]:
        for panel, box in zip(self.panels, self.structure.boxes, strict=True):
            each, offsets = access_elements(box.dtype), []
            for line, chunk in (divmod(thread, box.chunks) for thread in range(WARP)):
                indices = (line, chunk * each)[:: 1 if box.along == DEPTH else -1]
                is_inside = line < min(panel.lines, box.lines) and chunk * each < panel.length
                offsets.append(panel.source.offset(*indices) if is_inside else None)
            yield Touch(panel.source, offsets, each)
        for source in self._parts.values():
            each, last = 32 // source.dtype.bits, self.operands.shape.n - 1
            starts = (source.offset(min(thread, last), 0) or 0 for thread in range(WARP))
            yield Touch(source, [start - start % each for start in starts], each)

    def call(self, ending: Ending) -> Call:
        own, shape = self.structure, self.operands.shape
        grid, views = Grid.of(shape, self.tiling), tuple(p.source.view for p in self.panels)
        pairs = zip(self._parts.values(), self._groups, strict=True)
        return Call.of(
            emit_unpack,
            (own, ending.structure),
            (grid, ending.arguments(grid.n), views, tuple(_grouped(*p, shape.k) for p in pairs)),
            capability=self.card.capability,
            threads=own.warps * WARP,
            blocks=grid.tiles,
            shared_bytes=max(own.stages * own.stage_bytes, ending_bytes(own)),
            resident_blocks=2 if own.warps == 8 and own.tile.rows <= 16 else 1,
        )


def _shapes(rows: int) -> Iterator[tuple[Tile, int]]:
    """Tiles with their warps. More rows take more registers, and so leave room for fewer warps."""
    for columns in 128, 256, 64:
        for warps in (4, 8, 16) if rows <= 16 else (4, 8):
            shares = warps * WARP_COLUMNS // columns
            if shares == 1 or (shares and rows <= 32):
                yield from ((Tile(rows, columns, shares * depth), warps) for depth in _WARP_DEPTHS)
