"""Fitting a loop plan to this CPU: tile sizes, threads, and the map kernel's table."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from primlab import host
from primlab.codegen.loops import Access, Box, Loop, plan_loops
from primlab.engines.cpu import launching
from primlab.engines.cpu.compiler import Routine, load
from primlab.engines.cpu.map.kernel import BoxHeader, Header, Line, emit_map
from primlab.engines.cpu.map.tiles import NARROW, STRIP, MapStructure
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.engines.outline import For, Nest, Outline, Use, on_threads
from primlab.engines.plan import Launch
from primlab.memory.buffer import ALIGNMENT, Memory
from primlab.memory.dims import ceil_div, part_size_within, round_up, shape_of
from primlab.ops.arguments import NUMBERING, Argument, Role
from primlab.ops.program import Program, copy_program

_TILE_SIZE = 4096  # elements: small enough to share out evenly, large enough to hide the set-up
_CONFLICT_BYTES = 2048  # columns a multiple of this apart compete for the same few cache sets


class TileShape(NamedTuple):
    rows: int
    columns: int


class Map:
    """One launch of a map kernel over some arguments."""

    def __init__(
        self,
        program: Program,
        arguments: Mapping[str, Argument],
        target: Target,
        threads: int,
        knobs: Knobs,
        *,
        padding_only: bool = False,
    ) -> None:
        self.program, self._padding_only = program, padding_only
        self.operands = program.arguments(arguments)
        self.loops = plan_loops(self.operands, padding_only=padding_only)
        dtypes = tuple(operand.md.dtype for operand in self.operands)
        structure = MapStructure(program.formula, dtypes, self.loops.accesses)
        self.routines = (Routine(emit_map, structure, target),)

        elements = sum(box.count_with_padding for box in self.loops.boxes)
        seconds = elements * launching.SECONDS_AN_INSTRUCTION * program.formula.weight
        # The parts of a concat share a launch and the caches, so each is planned as the whole.
        dst = self.operands[0]
        self._parts = dst.md.count / math.prod(shape_of(dst.part)) if dst.part else 1
        usual = launching.threads_for(seconds * self._parts, threads)
        self.threads = launching.chosen_threads(usual, threads, knobs.claim())
        strided = elements * len(structure.operands(Access.strided))
        self.seconds = seconds + strided * launching.SECONDS_A_STRIDED_ELEMENT
        self.scratch_bytes = 0
        self._can_interleave = structure.can_interleave
        self._transposed = structure.operands(Access.transposed)
        self.tiles = list(map(self._tile, self.loops.boxes))
        tiled = zip(self.loops.boxes, self.tiles, strict=True)
        self._tile_loops = [_tile_loops(box, tile, bool(self._transposed)) for box, tile in tiled]

    def _tile(self, box: Box) -> TileShape:
        if not self._transposed:
            return _plain_tile(box)
        first = self._transposed[0]
        return _transposed_tile(
            box, self.operands[first].md.dtype.bytes_for(box.lane.strides[first])
        )

    @classmethod
    def zero_pad(cls, output: Argument, target: Target, threads: int, knobs: Knobs) -> "Map":
        program = copy_program(output.md.dtype, output.name, output.name)
        return cls(program, {output.name: output}, target, threads, knobs, padding_only=True)

    def outline(self, axes: Sequence[str]) -> Outline:
        boxes, (routine,) = self.loops.boxes, self.routines
        nests = [self._nest(box, tile, axes) for box, tile in zip(boxes, self.tiles, strict=True)]
        if self._padding_only:
            return Outline(nests=nests, routines={"zero_pad": routine.listing})
        summary = (
            f"Each element is computed by itself, {on_threads(self.threads)}, with "
            f"{routine.target.lanes} lanes in a vector. The loops follow the layout of "
            f"{self.operands[0].name}, and merge where every operand runs on."
        )
        if len(boxes) > 1:
            summary += " A dim that does not fill its last block needs nests of its own."
        lanes = min(routine.target.lanes, boxes[0].valid) if boxes else 0
        strides = boxes[0].lane.strides if lanes else [None] * len(self.operands)
        uses = {
            own.name: Use(str(access), stride, int(own.is_input))
            for own, access, stride in zip(self.operands, self.loops.accesses, strides, strict=True)
        }
        return Outline(summary, lanes, nests, uses)

    def _nest(self, box: Box, tile: TileShape, axes: Sequence[str]) -> Nest:
        title = "The loops" if box.valid else "Clearing the padding"
        if len(self.loops.boxes) > 1:
            corner = zip(axes, self.operands[0].md.index(box.offsets[0]), strict=False)
            title += " from " + ", ".join(f"{axis}={i}" for axis, i in corner)
        caption = f"{box.count_with_padding:,} elements, in tiles of {tile.rows} by {tile.columns}"
        outer = (loop for loop in (*box.outer, box.row) if loop.extent > 1)
        padding = box.lane.extent - box.valid
        note = f"vector, {padding} padding" if box.valid and padding > 0 else "vector"
        steps = [For.of(loop, axes, self.operands) for loop in outer]
        steps.append(For.of(box.lane, axes, self.operands, note))
        return Nest(title, caption, steps, [operand.name for operand in self.operands])

    def can_join(self, other: object) -> bool:
        """Whether one launch serves both: they write parts of one tensor with the same code."""
        return (
            isinstance(other, Map)
            and all(own.operands[0].part for own in (self, other))
            and (self.routines, self.program.parameters)
            == (other.routines, other.program.parameters)
        )

    def bind(self, memories: Mapping[str, Memory], scratch: int, *joined: "Map") -> Launch:
        maps = self, *joined
        nests = (nest for own in maps for nest in own._tile_loops)
        header = Header(sum(len(own.tiles) for own in maps), max(map(len, nests), default=1))
        boxes = [own._boxes(memories, header.depth) for own in maps]
        table = launching.table_of([header, [*map(float, self.program.parameters)], boxes])
        kernel, seconds = load(*self.routines), sum(own.seconds for own in maps)
        return launching.launcher(kernel, table, self.threads, seconds, *memories.values())

    def _boxes(self, memories: Mapping[str, Memory], depth: int) -> list[object]:
        """The entries of its boxes in the launch table."""
        addresses = [
            0 if name == NUMBERING else memories[name].address for name in self.program.operands
        ]
        once, entries = Line(1, (0,) * (len(addresses) + 2)), list[object]()
        for box, tile, nest in zip(self.loops.boxes, self.tiles, self._tile_loops, strict=True):
            within = (Loop((), 1, box.offsets), box.lane, box.row)
            entries += (
                self._box_header(box, tile, nest, addresses),
                addresses,
                [Line(loop.extent, (*loop.strides, 0, 0)) for loop in within],
                [Line(loop.extent, loop.strides) for loop in nest] + [once] * (depth - len(nest)),
            )
        return entries

    def _box_header(
        self, box: Box, tile: TileShape, nest: list[Loop], addresses: list[int]
    ) -> BoxHeader:
        dst = self.operands[0].md
        is_read = addresses[0] in addresses[1:] or self.operands[0].role is Role.both
        line = ALIGNMENT * 8 // dst.dtype.bits
        starts = box.offsets[0], *(loop.strides[0] for loop in (*nest, box.row) if loop.extent > 1)
        fills_lines = addresses[0] % ALIGNMENT == 0 and all(start % line == 0 for start in starts)
        traffic = dst.size + self._parts * sum(operand.md.size for operand in self.operands[1:])
        outgrows_cache = traffic > host.caches().l3 and dst.size > host.caches().l3 // 4
        rows_touch = box.row.strides[0] == box.lane.extent == tile.columns
        streaming = outgrows_cache and fills_lines and not is_read and box.lane.extent >= line
        return BoxHeader(
            tiles=math.prod(loop.extent for loop in nest),
            valid=box.valid,
            tile_rows=tile.rows,
            tile_columns=tile.columns,
            streaming=streaming,
            from_memory=traffic > host.caches().l3 // 2,
            may_overrun=rows_touch and box.lane.strides[0] == 1 and not is_read,
            interleaves=self._interleaves(box),
        )

    def _interleaves(self, box: Box) -> bool:
        strides = enumerate(zip(box.row.strides, box.lane.strides, strict=True))
        follow_on = (row == lane * box.valid or i in self._transposed for i, (row, lane) in strides)
        return self._can_interleave and box.lane.extent == box.valid in NARROW and all(follow_on)


def _even_step(extent: int, limit: int, multiple: int) -> int:
    """The size of equal parts of at most `limit`, or all of `extent` if that fits."""
    return extent if extent <= limit else part_size_within(extent, limit, multiple)


def _plain_tile(box: Box) -> TileShape:
    columns = _even_step(box.lane.extent, _TILE_SIZE, 128)
    return TileShape(_even_step(box.row.extent, _TILE_SIZE // columns, 1), columns)


def _transposed_tile(box: Box, column_bytes: int) -> TileShape:
    """Wide, so that dst is written in long runs, unless the source's columns suffer for it."""
    rows, columns = box.row.extent, box.lane.extent
    one_strip = column_bytes % _CONFLICT_BYTES == 0 or rows < 4 * STRIP  # short columns adjoin
    columns = _even_step(columns, 2 * STRIP - 1 if one_strip else _TILE_SIZE // STRIP, STRIP)
    width = columns if columns in NARROW else round_up(columns, STRIP)
    return TileShape(_even_step(rows, _TILE_SIZE // width, STRIP), columns)


def _tile_loops(box: Box, tile: TileShape, is_transposed: bool) -> list[Loop]:
    """The loops over tiles, innermost first, with the strides of a tile's first row and column."""

    def over_tiles(loop: Loop, step: int, tracked: Sequence[int]) -> Loop:
        strides = (stride * step for stride in (*loop.strides, *tracked))
        return Loop(loop.digits, ceil_div(loop.extent, step), tuple(strides))

    nest = [over_tiles(box.lane, tile.columns, (0, 1)), over_tiles(box.row, tile.rows, (1, 0))]
    if is_transposed:  # go on down the same columns, which the source holds in a run
        nest.reverse()
    nest += (over_tiles(loop, 1, (0, 0)) for loop in reversed(box.outer))
    return [loop for loop in nest if loop.extent > 1] or nest[:1]
