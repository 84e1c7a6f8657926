"""A layout in words: its other names, its loops, and what it costs in bytes."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from primlab.errors import InvalidArguments
from primlab.memory.desc import Level, MemoryDesc
from primlab.memory.dims import format_dims
from primlab.memory.tags import LETTERS, parse_tag
from primlab.views import svg
from primlab.views.numbers import percent
from primlab.views.picture import WIDTH, Text
from primlab.views.svg import Figure
from primlab.words import format_bytes

_ACTIVATIONS = {2: "nc", 3: "ncw", 4: "nchw", 5: "ncdhw"}
_WEIGHTS = {2: ["oi"], 3: ["oiw"], 4: ["oihw"], 5: ["oidhw", "goihw"], 6: ["goidhw"]}
_CARD_HEIGHT = 50
_CARD_GAP = 14
_HINT_WIDTH = 170


def block_sizes(md: MemoryDesc) -> tuple[int, ...]:
    """How many indices of each dim one block holds."""
    steps = {level.dim: level.step for level in md.levels[: md.ndims]}
    return tuple(steps[d] for d in range(md.ndims))


def layout_name(md: MemoryDesc) -> str:
    """Its tag or its encoding, or its strides if it has gaps."""
    if md.format_kind != "blocked":
        return md.encoding or md.tag
    return md.tag if md.is_dense else f"strides {format_dims(md.strides)}"


def spellings(md: MemoryDesc, axes: Sequence[str]) -> list[str]:
    """The tags that mean this layout, the one in the names of `axes` first if there is one."""
    layout, letters, blocked = md.layout, md.tag, set(md.inner_idxs)
    orders = ["".join(axes), LETTERS]
    if blocked <= {1} and layout.order[0] == 0:
        orders.append(_ACTIVATIONS.get(md.ndims, LETTERS))
    if not blocked or (0 in blocked and md.ndims > 2):
        orders += _WEIGHTS.get(md.ndims, [])
    candidates = [layout.spell(order) for order in orders if len(order) >= md.ndims]
    if md.ndims > 2:
        candidates.append(letters.replace(LETTERS[2 : md.ndims], "x"))
    same = []
    for tag in dict.fromkeys(candidates):
        with contextlib.suppress(InvalidArguments):
            same += [tag] * (parse_tag(tag, md.ndims)[:2] == layout[:2])
    return same


def _nickname(md: MemoryDesc) -> str:
    order, dims = md.layout.order, tuple(range(md.ndims))
    if md.inner_blks or md.ndims < 2 or not md.is_dense:
        return ""
    if order == dims:
        return "row-major, NumPy's C order"
    if order == dims[::-1]:
        return "column-major, like NumPy's `x.T`"
    if order == (0, *dims[2:], 1):
        return "channels-last" + ", PyTorch's `channels_last`" * (md.ndims == 4)
    return ""


def heading(md: MemoryDesc, axes: Sequence[str], name: str = "") -> Text:
    tag, *aliases = spellings(md, axes)
    layout = " = ".join([f"**{tag}**", *(f"`{alias}`" for alias in aliases)])
    if not md.is_dense:
        layout = f"{tag} with " * bool(md.inner_blks) + f"strides **{format_dims(md.strides)}**"
    owner = f"{name}: " * bool(name)
    return Text(f"{owner}{format_dims(md.dims)} {md.dtype} as {layout}", "heading")


def facts(md: MemoryDesc, axes: Sequence[str]) -> Iterator[Text]:
    """What people are surprised by in this layout."""
    stored, size = math.prod(md.padded_dims), format_bytes(md.size)
    places = md.size * 8 // md.dtype.bits
    if stored > md.count:
        pads = zip(axes, md.dims, md.padded_dims, strict=True)
        growth = " and ".join(f"{axis} pads {old} to {new}" for axis, old, new in pads if old < new)
        share = percent((stored - md.count) / places)
        yield Text(
            f"**{growth}: {share} of {size} is padding** ({stored - md.count:,} elements). "
            "That is by design: blocks stay whole, filled up with zeros."
        )
    if gaps := md.size > md.dtype.bytes_for(stored):
        share = percent(1 - stored / places)
        yield Text(f"**{share} of {size} is gaps** that the strides step over.")
    if shared := [axes[lv.dim] for lv in md.levels if lv.stride == 0 and lv.count > 1]:
        yield Text(f"**The stride of {' and '.join(shared)} is 0**: its indices share one place.")
    if md.offset0:
        yield Text(f"It is part of a larger buffer, and starts at offset {md.offset0}.")
    if stored == md.count and not gaps and not shared:
        nickname = _nickname(md)
        moved = md.layout.order != tuple(range(md.ndims)) and not md.inner_blks
        yield Text(
            f"{size}, with no padding" + f": {nickname}" * bool(nickname) + "."
            + f" **The dims stay in the order {', '.join(axes)}**: only the strides differ." * moved
        )  # fmt: skip


def _loop(md: MemoryDesc, place: int, level: Level, axis: str) -> tuple[str, str]:
    """The part of the tag that stands for a loop, and the loop in words."""
    count, step, plural = level.count, level.step, "s" * (level.count != 1)
    each = f"each of {count} {axis}" if plural else f"the one {axis}"
    if place >= md.ndims:
        return f"{count}{axis}", f"{count} run{plural} of {step} {axis}" if step > 1 else each
    if level.dim in md.inner_idxs:
        return axis.upper(), f"{count} block{plural} of {step} {axis}"
    return axis, each


def loop_nest(md: MemoryDesc, axes: Sequence[str]) -> Figure:
    """A card for each part of the tag, from the outermost loop to the innermost."""
    parts, x, y, width = [], 1.0, 1.0, 0.0
    for place, level in enumerate(md.levels):
        token, words = _loop(md, place, level, axes[level.dim])
        lines = words, f"stride {level.stride}"
        card = round(max(svg.text_width(line, 9.6) for line in lines)) + 12
        if x + card > WIDTH:
            x, y = 1 + _CARD_GAP, y + _CARD_HEIGHT + 5
        if place:
            parts.append(svg.path([f"M{x - 9:g} {y + _CARD_HEIGHT / 2 - 4:g}l4 4l-4 4"], "edge"))
        middle = x + card / 2
        parts += (
            svg.rect((x, y, card, _CARD_HEIGHT), "card on" if place >= md.ndims else "card", 5),
            svg.text(middle, y + 17, token, "large mono strong"),
            svg.text(middle, y + 31, lines[0], "small"),
            svg.text(middle, y + 44, lines[1], "small faint"),
        )
        width, x = max(width, x + card + 1), x + card + _CARD_GAP
    hint = ["Nested loops, outermost first."]
    hint += ["The tinted ones fill one block."] * bool(md.inner_blks)
    height = y + _CARD_HEIGHT + 1
    if x + _HINT_WIDTH <= WIDTH:
        top = y + _CARD_HEIGHT / 2 + 11 - 7 * len(hint)
        parts += (svg.text(x, top + 14 * n, ln, "start small faint") for n, ln in enumerate(hint))
        return Figure("".join(parts), max(width, x + _HINT_WIDTH), height)
    parts.append(svg.text(1, height + 11, " ".join(hint), "start small faint"))
    return Figure("".join(parts), width, height + 14)


def offset_sum(md: MemoryDesc, index: Sequence[int], offset: int) -> str:
    """The offset of an index written out, with a term for each loop."""
    terms = [f"{index[d] // step % count}·{stride}" for d, step, count, stride in md.levels]
    return " + ".join([str(md.offset0)] * bool(md.offset0) + terms) + f" = **{offset}**"
