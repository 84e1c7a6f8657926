"""An opaque layout id, split into its bits."""

from primlab.errors import InvalidArguments
from primlab.graph.layout_ids import BACKEND_BITS, decode_layout_id, layout_of
from primlab.graph.registry import backends
from primlab.memory.dims import format_dims
from primlab.views import svg
from primlab.views.graph.drawing import GREY, short
from primlab.views.graph.partitions import colour_of
from primlab.views.picture import Picture, Text
from primlab.views.svg import Figure
from primlab.words import format_bytes

_BIT = 26
_LEAST_INDEX_BITS = 8
_GAP = 10


def layout_id_picture(layout_id: int) -> Picture:
    index, backend_id = decode_layout_id(layout_id)
    name = next((backend.name for backend in backends() if backend.id == backend_id), "")
    try:
        md = layout_of(layout_id)
        meaning = (
            f"That backend's table has {format_dims(md.dims)} {md.dtype} as **{md.tag}** there, "
            f"which takes {format_bytes(md.size)}."
        )
    except InvalidArguments:
        meaning = "No layout has this id so far: ids come from compiling a partition."
    sum_ = f"{index} << {BACKEND_BITS} | {backend_id}"
    heading = Text(f"Layout id **{layout_id}** is `{sum_}`", "heading")
    return Picture([heading, [_bits(index, backend_id, name)], Text(meaning)])


def _bits(index: int, backend_id: int, name: str) -> Figure:
    owner, colour = short(name) or "not registered", colour_of(name, backend_id)
    fields = (
        (f"{index:0{_LEAST_INDEX_BITS}b}", GREY, f"layout index {index}", "in the backend's table"),
        (f"{backend_id:0{BACKEND_BITS}b}", colour, f"backend id {backend_id}", owner),
    )
    parts, x, place = list[str](), 1, sum(len(field[0]) for field in fields)
    for bits, colour, title, note in fields:
        width = _BIT * len(bits)
        parts += (
            svg.path([f"M{x} 43v5h{width - 2}v-5"], "edge"),
            svg.text(x + width / 2, 63, title, "medium strong"),
            svg.text(x + width / 2, 77, note, "small faint"),
        )
        for bit in bits:
            place -= 1
            parts += (
                svg.text(x + _BIT / 2 - 1, 9, place, "faint"),
                svg.rect((x, 13, _BIT - 2, 26), "data", 3, f' fill="{colour}"'),
                svg.text(x + _BIT / 2 - 1, 31, bit, "large mono" + " strong" * (bit == "1")),
            )
            x += _BIT
        x += _GAP
    return Figure("".join(parts), x + _GAP, 82)
