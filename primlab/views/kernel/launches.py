"""The kernel picture of a GPU: its launches, and what one warp touches."""

from primlab.engines.outline import Outline
from primlab.runtime.primitive_desc import PrimitiveDesc
from primlab.views.kernel.blocks import blocks_of
from primlab.views.kernel.drawing import scratch_note, traffic_heading
from primlab.views.kernel.planning import caveats
from primlab.views.kernel.warp import Touch, warp_figure
from primlab.views.picture import READOUT, Block, Picture, Spot, Text
from primlab.views.svg import Figure
from primlab.views.table import Row, columns_for, table
from primlab.words import format_bytes

_MOST_LAUNCHES = 6
_MOST_TOUCHES = 6


def launch_picture(pd: PrimitiveDesc, outline: Outline) -> Picture:
    spots: dict[str, Spot] = {}
    blocks: list[Block] = [traffic_heading(pd, pd.cost.bytes), *caveats(pd.engine)]
    if not outline.grids:
        return Picture([*blocks, Text("There is nothing to do, so nothing is launched.")])
    blocks += map(Text, outline.summary.splitlines())
    cuts: dict[str, Spot] = {}
    blocks += blocks_of(outline.blocking, cuts)
    if touches := _touches(pd, outline):
        title = "What the first warp touches, in one instruction for each argument"
        blocks += [warp_figure(touches, spots, title)], READOUT
        spots["example"] = next(iter(spots.values()), Spot(""))  # its note, with no thread lit
    elif cuts:
        blocks.append(READOUT)
    blocks.append([_launches(outline), *_facts(outline)])
    blocks.append(Text(" ".join(outline.remarks) + scratch_note(pd), "aside"))
    return Picture(blocks, {"example": Spot("")} | spots | cuts, "example")


def _touches(pd: PrimitiveDesc, outline: Outline) -> list[Touch]:
    """Of the largest arguments: the loads, then the stores."""
    sizes = {name: own.md.size for name, own in pd.descriptor.args.items()}
    names = [name for name in outline.accesses if name in sizes]
    largest = sorted(names, key=lambda name: -sizes[name])[:_MOST_TOUCHES]
    return [
        Touch(f"{name} is {'written' if access.is_store else 'read'}", access.starts, access.size)
        for name, access in sorted(outline.accesses.items(), key=lambda pair: pair[1].is_store)
        if name in largest
    ]


def _launches(outline: Outline) -> Figure:
    rows = []
    for grid in outline.grids[:_MOST_LAUNCHES]:
        shared = format_bytes(grid.shared_bytes) if grid.shared_bytes else "none"
        rows.append(Row((grid.kernel, f"{grid.blocks:,}", grid.threads, shared)))
    heads, more = ["kernel", "blocks", "threads", "shared memory"], len(outline.grids) - len(rows)
    note = "In order; threads are those of one block" + f"; {more} more follow" * bool(more)
    return table(columns_for(heads, ["start mono", *["end"] * 3], rows), rows, "Launches", note)


def _facts(outline: Outline) -> list[Figure]:
    rows = list(map(Row, outline.facts.items()))
    note = "From the sizes, the layouts and the card"
    columns = columns_for(["choice", "value"], ["start"] * 2, rows)
    return [table(columns, rows, "The plan", note)] if rows else []
