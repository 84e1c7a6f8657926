"""Pictures of a graph, of its partitions and of one partition. The cost follows the visible ops."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape

from primlab.graph.backend import Group
from primlab.graph.execution import Compiled
from primlab.graph.model import Graph
from primlab.graph.operands import Settled
from primlab.graph.partitioning import Partition, Partitions
from primlab.graph.parts import Tensor, format_shape
from primlab.views import svg
from primlab.views.graph.drawing import GREY, Region, regions_figure, short
from primlab.views.layout.tag_reading import layout_name
from primlab.views.numbers import percent
from primlab.views.picture import WIDTH, Block, Picture, Span, Text, live
from primlab.views.svg import Figure
from primlab.views.table import Row, columns_for, table
from primlab.words import counted, format_bytes

MOST_OPS = 14  # drawn at once
FIRST_OP = "first op"  # the axis of the window
_MOST_TENSORS = 40
_MARKS = 200  # of the overview
_COLOURS = {"dnnl_backend": "#4491ef", "compiler_backend": "#f4a81d", "fake_backend": GREY}
_OTHER_COLOURS = "#00cb92", "#e170b4", "#a177e3", "#acc740"
_KEY = "A solid arrow is a tensor in memory. A dotted one is fused away and never stored."


def verbatim(words: str, most: int = 60) -> str:
    """A user's text for a `Text`, which would take its backticks and asterisks as marks."""
    return short(words, most).replace("`", "\u02cb").replace("*", "\u2217")


def colour_of(backend: str, backend_id: int) -> str:
    return _COLOURS.get(backend, _OTHER_COLOURS[backend_id % len(_OTHER_COLOURS)])


def graph_picture(graph: Graph) -> Picture:
    counts = {"op": graph.ops, "input": graph.inputs, "output": graph.outputs}
    listing = ", ".join(counted(len(things), noun) for noun, things in counts.items())
    heading = Text(f"**{verbatim(graph.name)}**: {listing}", "heading")
    drawn = _windowed([Region(graph.ops, graph.tensors)], graph.outputs, 0)
    return Picture([heading, *drawn.blocks])


def partitions_picture(
    parts: Partitions, start: int = 0, chosen: int | None = None, settled: Settled | None = None
) -> Picture:
    """The ops from the place `start` on. With a `chosen` partition, each region is a button.

    `settled` has the layouts that compiling chose.
    """
    regions = [
        _region(part, f"{place} · ", settled or {})._replace(
            action=str(place) * (chosen is not None), is_chosen=place == chosen
        )
        for place, part in enumerate(parts)
    ]
    ops = counted(sum(len(part.ops) for part in parts), "op")
    name = verbatim(parts.graph.name)
    heading = Text(f"**{name}**: {ops} in {counted(len(parts), 'partition')}", "heading")
    drawn = _windowed(regions, parts.graph.outputs, start)
    shares = Counter(part.backend for part in parts)
    listing = ", ".join(f"{count:,} of {verbatim(name)}" for name, count in shares.items())
    notes = [Text(f"Partitions: {listing}.")] * bool(drawn.spans)
    notes += [Text(saving(parts))] * bool(parts)
    key = [Text(_KEY + live(" Click a partition.") * (chosen is not None), "aside")] * bool(parts)
    return Picture([heading, *notes, *drawn.blocks, *key], spans=drawn.spans)


def partition_picture(part: Partition) -> Picture:
    region = _region(part, "", {})._replace(note="")
    drawn = _windowed([region], (), 0)
    heading = Text(f"A partition of {counted(len(part.ops), 'op')}", "heading")
    return Picture([heading, *drawn.blocks, *facts(part), [tensor_table(part, {})]])


def facts(part: Partition) -> list[Block]:
    """Why it goes no further, and what runs it."""
    blocks: list[Block] = [Text(f"**Why it ends here.** {verbatim(part.reason, 400)}")]
    if part.problem:
        blocks.append(Text(f"**One primitive runs it:** `{part.problem.repro()}`"))
    elif part.supported:
        blocks.append(Text("**It has no repro line,** since it is not one primitive."))
    return blocks


def tensor_table(part: Partition, settled: Settled, chosen: str | None = None) -> Figure:
    """`settled` has the layouts that compiling chose. With `chosen`, stored rows are buttons."""
    stored = {tensor.name for tensor in part.outputs}
    inner = [t for op in part.ops for t in op.outputs if t.name not in stored]
    roles = [("reads", t) for t in part.inputs] + [("writes", t) for t in part.outputs]
    roles += [("fused away", tensor) for tensor in inner]
    rows = []
    for place, (role, given) in enumerate(roles[:_MOST_TENSORS]):
        tensor, is_stored = settled.get(given.name, given), role != "fused away"
        cells = (
            short(tensor.name, 28),
            role + ", constant" * tensor.constant,
            format_shape(tensor.shape),
            tensor.dtype,
            _layout(given, tensor) if is_stored else "",
            format_bytes(_size(tensor)),
        )
        action = str(place) * (is_stored and chosen is not None)
        rows.append(Row(cells, action=action, is_marked=tensor.name == chosen))
    heads = "tensor", "role", "shape", "type", "layout", "size"
    columns = columns_for(heads, [*["start"] * 5, "end"], rows)
    columns = [column._replace(width=round(column.width * 1.08)) for column in columns]  # for bold
    if len(roles) > len(rows):
        return table(columns, rows, f"The first {len(rows)} of {len(roles)} tensors")
    return table(columns, rows)


def bytes_moved(parts: Sequence[Partition]) -> tuple[int, int]:
    """By one run of the partitions, and of a kernel for each op. Constant ops run beforehand."""
    live = [part for part in parts if not all(t.constant for t in part.outputs)]
    ops = (op for part in live for op in part.ops if not all(t.constant for t in op.outputs))
    fused = sum(_size(t) for part in live for t in (*part.inputs, *part.outputs))
    unfused = sum(
        _size(t) for op in ops for t in {t.name: t for t in op.inputs + op.outputs}.values()
    )
    return fused, unfused


def saving(parts: Partitions) -> str:
    """Only the fusion policy tells what fusion saves."""
    fused, unfused = bytes_moved(parts)
    if parts.policy != "fusion":
        return f"Op by op, a run reads and writes {format_bytes(fused)}."
    if all(len(part.ops) == 1 for part in parts):
        return f"No ops are fused: a run reads and writes {format_bytes(fused)}."
    if fused >= unfused:
        return f"Fusion saves no bytes here: a run reads and writes {format_bytes(fused)}."
    share = percent(1 - fused / unfused)
    return (
        f"**Fusion saves {format_bytes(unfused - fused)}** ({share}): a run reads "
        f"and writes {format_bytes(fused)}, against {format_bytes(unfused)} op by op."
    )


def compiled_picture(compiled: Compiled) -> Picture:
    regions = [
        _region(part, f"{place} · ", compiled.tensors)
        for place, part in enumerate(compiled.partitions)
    ]
    once = sum(reorder.once for reorder in compiled.reorders)
    each = counted(len(compiled.reorders) - once, "reorder")
    words = f"**Compiled for {compiled.engine}**: {each} in each run, and {once:,} of constants"
    drawn = _windowed(regions, compiled.outputs, 0)
    reused, apart = compiled.buffer_bytes
    sizes = f"{format_bytes(reused)}, in place of {format_bytes(apart)}"
    note = [Text(f"The tensors between kernels reuse buffers of {sizes}.")] * (reused < apart)
    return Picture([Text(words, "heading"), *note, *drawn.blocks])


def _size(tensor: Tensor) -> int:
    """Without padding or gaps."""
    return tensor.md.dtype.bytes_for(math.prod(tensor.shape))


def _layout(given: Tensor, settled: Tensor) -> str:
    layout = layout_name(settled.md)
    if settled.layout_id is not None:
        layout = f"opaque id {settled.layout_id}, {layout}"
    return "any → " * (given.layout_type == "any" != settled.layout_type) + layout


def _region(part: Group, prefix: str, settled: Settled) -> Region:
    title = prefix + short(part.backend, 20) + ": unsupported" * (not part.supported)
    stored = {tensor.name for tensor in part.outputs}
    colour = colour_of(part.backend, part.backend_id)
    known = (settled.get(tensor.name, tensor) for tensor in part.outputs)
    layouts = {t.name: f"id {t.layout_id} {short(t.md.tag)}" for t in known if t.layout_id}
    return Region(part.ops, stored, title, part.reason, colour, part.supported, layouts=layouts)


def _windowed(regions: Sequence[Region], outputs: Sequence[Tensor], start: int) -> Picture:
    total, names = sum(len(region.ops) for region in regions), {t.name for t in outputs}
    if not total:
        return Picture([Text("There are no ops yet.", "aside")])
    if total <= MOST_OPS:
        return Picture([[regions_figure(regions, names)]])
    start = max(0, min(start, total - MOST_OPS))
    words = f"This is a window: ops {start:,} to {start + MOST_OPS - 1:,} of {total:,}."
    if not any(region.action for region in regions):
        words += " `pl.explore(graph)` can move it."
    figure = regions_figure(list(_cut(regions, start)), names)
    blocks: list[Block] = [Text(words), [_overview(regions, start, total)], [figure]]
    return Picture(blocks, spans=[Span(FIRST_OP, start, MOST_OPS, total)])


def _cut(regions: Sequence[Region], start: int) -> Iterator[Region]:
    for region in regions:
        if ops := region.ops[max(0, start) : max(0, start + MOST_OPS)]:
            share = f"Showing {len(ops)} of its {len(region.ops)} ops. " * (
                len(ops) < len(region.ops)
            )
            yield region._replace(ops=ops, note=share + region.note)
        start -= len(region.ops)


def _overview(regions: Sequence[Region], start: int, total: int) -> Figure:
    """All the ops in a strip, with a frame around the window."""
    owners = [place for place, region in enumerate(regions) for _ in region.ops]
    marks = min(total, _MARKS)
    pitch, x, parts = (WIDTH - 4) / marks, 2.0, []
    for place, run in itertools.groupby(owners[at * total // marks] for at in range(marks)):
        region, width = regions[place], pitch * len(list(run))
        extra = f' fill="{region.colour}"' + f' data-action="{region.action}"' * bool(region.action)
        mark = svg.rect((round(x, 1), 4, round(width - 1, 1), 14), "data", 1, extra)
        parts.append(f"<g><title>{escape(region.title)}</title>{mark}</g>")
        x += width
    left, width = (round(ops / total * (WIDTH - 4), 1) for ops in (start, MOST_OPS))
    steps = f"M{left + 1:g} 1h{width + 1:g}v20h{-width - 1:g}z"
    frame = f'<path d="{steps}" class="edge" stroke-width="2"/>'
    return Figure("".join(parts) + frame, WIDTH, 22)
