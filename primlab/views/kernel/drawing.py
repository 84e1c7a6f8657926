"""The kernel picture: a plan's loops, and the memory that they touch."""

from dataclasses import replace

from primlab.engines.outline import Nest, Outline, Use
from primlab.memory.dims import ceil_div
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views import svg, table
from primlab.views.kernel.blocks import blocks_of
from primlab.views.kernel.planning import named
from primlab.views.kernel.traffic import LINE_BITS, Traffic, one_pass, traffic_of
from primlab.views.numbers import percent
from primlab.views.picture import GUTTER, READOUT, WIDTH, Block, Picture, Span, Spot, Text, live
from primlab.views.svg import Figure
from primlab.views.table import Column, Row, column_for, columns_for
from primlab.words import format_bytes

_ROOM = WIDTH - 10
_MOST_OPERANDS = 6
_INDENT = 10
_ACCESSES = {
    "contiguous": "The lanes lie side by side, so a vector is one load or store.",
    "broadcast": "One element serves all the lanes.",
    "transposed": "Each lane lies apart. Tiles are transposed, so a line is fetched once a tile.",
    "strided": "Each lane lies apart, and is loaded or stored by itself.",
    "once a row": "It has one element for each row that is reduced.",
    "packed": "Each block is first copied into the order that the registers want.",
    "in place": "It is read where it lies, with no copy.",
}


def kernel_picture(pd: PrimitiveDesc, outline: Outline, first: int = 0) -> Picture:
    """Of many loop nests, as many as fit in a row are drawn, from `first` on."""
    spots: dict[str, Spot] = {}
    traffic = traffic_of(pd.descriptor)
    moved = sum(each.moved * _ways(pd, name) for name, each in traffic.items())
    traffic |= {name: one_pass(md) for name, md in outline.temporaries.items()}
    flops = pd.cost.flops
    blocks: list[Block] = [
        traffic_heading(pd, moved),
        *map(Text, outline.summary.splitlines()),
        *blocks_of(outline.blocking, spots),
    ]
    spans = []
    if count := len(outline.nests):
        widths = (_nest(nest, "", {}).width for nest in outline.nests[:3])
        in_row = 2 if max(widths) * 2 + GUTTER <= WIDTH * 1.1 else 1
        shown = min(count, 2 * in_row)
        first = max(0, min(first, count - shown))
        figures = [_nest(outline.nests[n], f"loop {n}", spots) for n in range(first, first + shown)]
        blocks += (figures[start : start + in_row] for start in range(0, shown, in_row))
        if shown < count:
            spans.append(Span("nest", first, shown, count))
            more = live(" The slider shows the others.")
            blocks.append(Text(f"These are {shown} of {count} nests.{more}", "aside"))
    work = f"{flops:,} operations, {flops / moved:.3g} a byte. " if flops and moved else ""
    method = "These are predictions from the layouts, with each line fetched once."
    note = Text(work + method + scratch_note(pd), "aside")
    blocks += [_traffic(pd, outline, traffic, spots)], note, READOUT
    spots["example"] = spots[f"arg {next(iter(traffic))}"]  # its note, with no row lit
    return Picture(blocks, spots, "example", spans)


def traffic_heading(pd: PrimitiveDesc, size: int) -> Text:
    words = f"{named(pd)} moves at least **{format_bytes(size)}** for this {pd.kind}"
    return Text(words, "heading")


def scratch_note(pd: PrimitiveDesc) -> str:
    return f" It needs {format_bytes(pd.scratch_bytes)} of scratch." * bool(pd.scratch_bytes)


def _ways(pd: PrimitiveDesc, name: str) -> int:
    argument = pd.descriptor.args[name]
    return argument.is_input + argument.is_output


def _way(pd: PrimitiveDesc, name: str, use: Use) -> str:
    read = "read" + f" {use.readings} times" * (use.readings > 1)
    if (argument := pd.descriptor.args.get(name)) is None:
        return f"temporary: written, {read}"
    return ", ".join([read] * argument.is_input + ["written"] * argument.is_output)


def _nest(nest: Nest, key: str, spots: dict[str, Spot]) -> Figure:
    operands, rows = nest.operands[:_MOST_OPERANDS], []
    for depth, step in enumerate(nest.steps):
        strides = step.strides[:_MOST_OPERANDS]
        cells = f"for {step.over}", f"{step.turns:,}", *strides, step.note
        rows.append(Row(cells, f"{key} {depth}", indent=depth * _INDENT))
        moves = ", ".join(
            f"{name} moves {stride}" if stride else f"{name} stays"
            for name, stride in zip(nest.operands, step.strides, strict=True)
        )
        spots[rows[-1].key] = Spot(
            f"**{step.turns:,} turns** over {step.over}\n"
            + (f"Each turn, in elements: {moves}" if moves else step.note)
        )
    styles = "start mono", *["end mono"] * (1 + len(operands)), "start faint"
    heads = "loop", "turns", *operands, ""
    columns = columns_for(heads, styles, rows)
    widest = max(column_for("", row.cells[:1]).width + row.indent for row in rows)
    columns[0] = columns[0]._replace(width=widest)
    return table.table(
        columns, rows, nest.title, nest.caption + "; strides by operand" * bool(operands)
    )


def _traffic(
    pd: PrimitiveDesc, outline: Outline, traffic: dict[str, Traffic], spots: dict[str, Spot]
) -> Figure:
    rows, uses = [], [outline.uses.get(name, Use("")) for name in traffic]
    for (name, each), use in zip(traffic.items(), uses, strict=True):
        useful = percent(each.data / each.moved) if each.moved else ""
        sizes = format_bytes(each.data), f"{each.lines:,}", useful
        rows.append(Row((name, _way(pd, name, use), *sizes, use.access, ""), f"arg {name}"))
        spots[f"arg {name}"] = Spot(
            f"**{name}**: {each.data:,} bytes of data in {each.lines:,} lines of 64 bytes\n"
            + _ACCESSES.get(use.access, "")
        )
    heads = "argument", "is", "data", "cache lines", "useful", "access" * bool(outline.uses)
    styles = "start mono", "start", "end", "end", "end", "start"
    columns = columns_for(heads, styles, rows)
    left = sum(column.width for column in columns)
    head = f"the cache lines that one vector of {outline.lanes} lies in" * bool(outline.lanes)
    columns.append(Column(head, max(260, _ROOM - left) if head else 10))
    caption = "Memory moves in whole cache lines, so padding and gaps cost as much as data"
    figure = table.table(columns, rows, "Predicted traffic", caption)
    mds = {name: own.md for name, own in pd.descriptor.args.items()} | outline.temporaries
    strips = (
        _strip(
            (left + 5, table.HEAD + place * (table.LINE + 2) + 3, columns[-1].width - 10, 11),
            outline.lanes,
            use.lane_stride,
            mds[name].dtype.bits,
        )
        for place, (name, use) in enumerate(zip(traffic, uses, strict=True))
        if use.lane_stride is not None
    )
    return replace(figure, body=figure.body + "".join(strips))


def _strip(box: svg.Box, lanes: int, stride: int, bits: int) -> str:
    """The cache lines that the lanes of one vector lie in, with the lanes filled."""
    left, top, room, height = box
    places = sorted({divmod(lane * stride * bits, LINE_BITS) for lane in range(lanes)})
    lines = sorted({line for line, _ in places})
    pitch = min(132, room // max(len(lines), ceil_div(lanes, 8)))
    width = pitch - 4
    parts = [
        svg.rect((left + n * pitch, top, width, height), "card", 1, svg.INERT)
        for n in range(len(lines))
    ]
    for line, bit in places:
        x = left + lines.index(line) * pitch + width * bit / LINE_BITS
        lane = round(x, 1), top, max(1.5, round(width * bits / LINE_BITS - 1, 1)), height
        parts.append(svg.rect(lane, "", 0, f' fill="{svg.hue(0, 1)}"{svg.INERT}'))
    return "".join(parts)
