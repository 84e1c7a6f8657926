"""The generator of map kernels, for any formula and any layouts.

The kernel walks its share of each box of a loop plan, a tile of rows by columns at a time.
"""

from typing import Any, NamedTuple

from primlab.codegen.arguments import word_count
from primlab.codegen.ir import Value, Variable
from primlab.engines.cpu.buffers import Buffer
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.map.tiles import MapStructure, Tile


class Header(NamedTuple):
    """The table starts with this and the parameters. Boxes follow."""

    boxes: Any
    depth: Any  # the loops over tiles that each box has


class BoxHeader(NamedTuple):
    """Then come the operands' addresses, and lines of an extent and strides: the start, the lane,
    the row and each tile loop.

    Beyond the operands' own, two more strides track a tile's first row and column.
    """

    tiles: Any
    valid: Any
    tile_rows: Any
    tile_columns: Any
    streaming: Any  # whether dst bypasses the caches
    from_memory: Any  # whether the operands are too large to be in the caches
    may_overrun: Any  # whether a row's last vector may spill into the next row, written after it
    interleaves: Any  # whether rows are narrow, and follow on in all but the transposed operands


class Line(NamedTuple):
    extent: Any
    strides: tuple[Any, ...]


def emit_map(
    e: CpuEmitter,
    structure: MapStructure,
    table: Value,
    thread: Value,
    part: Value,
    parts: Value,
) -> None:
    count, entries = len(structure.dtypes), e.pointer(table)
    head = Header, ("f64",) * structure.formula.parameter_count
    header, parameters = entries.record(head)
    entries += word_count(head)
    one_line = Line("i64", ("i64",) * (count + 2))
    box_head = BoxHeader, ("i64",) * count
    line_size, box_head_size = word_count(one_line), word_count(box_head)

    with e.loop(0, header.boxes) as number:
        record = entries + number * (box_head_size + (3 + header.depth) * line_size)
        box, addresses = record.record(box_head)
        buffers = [Buffer(e, *pair) for pair in zip(addresses, structure.dtypes, strict=True)]

        def line(place: Any) -> Line:
            return (record + box_head_size + place * line_size).record(one_line)

        start, lane, row, innermost = map(line, range(4))
        begin, end = box.tiles * part // parts, box.tiles * (part + 1) // parts
        # Divide only once for each run of the innermost tile loop.
        with e.loop(begin - begin % innermost.extent, end, innermost.extent) as run:
            offsets = [Variable(offset) for offset in start.strides]
            rest = Variable(run // innermost.extent)
            with e.loop(1, header.depth) as level:
                loop = line(3 + level)
                for offset, stride in zip(offsets, loop.strides, strict=True):
                    offset.value += rest.value % loop.extent * stride
                rest.value //= loop.extent
            with e.loop((begin - run).at_least(0), (end - run).at_most(innermost.extent)) as step:
                pairs = zip(offsets, innermost.strides, strict=True)
                *corner, top, left = (offset.value + step * stride for offset, stride in pairs)
                columns = (lane.extent - left).at_most(box.tile_columns)
                Tile(
                    e,
                    structure,
                    list(map(Buffer.moved, buffers, corner)),
                    parameters,
                    lane_strides=lane.strides,
                    row_strides=row.strides,
                    next_tile=innermost.strides,
                    rows=(row.extent - top).at_most(box.tile_rows),
                    columns=columns,
                    valid=(box.valid - left).at_most(columns).at_least(0),
                    streaming=box.streaming > 0,
                    from_memory=box.from_memory > 0,
                    may_overrun=box.may_overrun > 0,
                    interleaves=box.interleaves > 0,
                ).write()
        with e.when(box.streaming > 0):
            e.fence()
