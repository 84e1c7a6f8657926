"""Which elements share a mean: each kind of norm on the same small tensor."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from primlab.memory.dims import Dims, format_dims
from primlab.ops.descriptor import Descriptor
from primlab.views import svg
from primlab.views.layout.grid import CELL_HEIGHT, key_of, named
from primlab.views.picture import Block, Spot, Text
from primlab.views.svg import Cell, Figure

_DIMS = 2, 4, 2, 3
_GROUP = 2  # channels
_ELEMENTS = list(itertools.product(*map(range, _DIMS)))
_CELL = 16
_LEFT, _TOP, _GAP = 28, 54, 18
_WIDTH = 144


class _Kind(NamedTuple):
    name: str
    maker: str  # how to ask oneDNN for it
    over: str
    each: str
    statistic: Callable[..., Dims]  # the index of an element's mean


BATCH = _Kind("Batch norm", "bnorm", "n, h, w", "channel", lambda n, c, h, w: (c,))
LAYER = _Kind("Layer norm", "textbook: gnorm, g=1", "c, h, w", "sample", lambda n, *_: (n,))
GROUP = _Kind(
    "Group norm",
    "gnorm, g=2",
    "a group's c, h, w",
    "n, group",
    lambda n, c, *_: (n, c // _GROUP),
)
INSTANCE = _Kind("Instance norm", "gnorm, g=4", "h, w", "n, c", lambda n, c, *_: (n, c))
LAST_DIM = _Kind("Layer norm", "oneDNN's: lnorm", "the last dim, w", "n, c, h", lambda *at: at[:-1])
KINDS = BATCH, LAYER, GROUP, INSTANCE, LAST_DIM


def kind_of(descriptor: Descriptor) -> _Kind | None:
    """By which dims of the result lie within one set."""
    index_map, shared = descriptor.index_map, set(descriptor.shares_statistics_over)
    indices = index_map.indices[descriptor.output.name]
    within = [d for d, index in enumerate(indices) if shared >= set(index.axes)]
    if within == [0, *range(2, len(indices))]:
        return BATCH
    if len(indices) > 1 and len(indices[1].axes) == 2:
        groups, channels = (index_map.sizes[axis] for axis in indices[1].axes)
        return LAYER if groups == 1 else INSTANCE if channels == 1 else GROUP
    return LAST_DIM if within == [len(indices) - 1] else None


def blocks(descriptor: Descriptor) -> list[Block]:
    sizes, shared = descriptor.index_map.sizes, descriptor.shares_statistics_over
    kept = {axis: size for axis, size in sizes.items() if axis not in shared}
    count, current = math.prod(sizes[axis] for axis in shared), kind_of(descriptor)
    return [
        Text("Which elements share a mean and a variance", "heading"),
        Text(
            f"In this problem **{count:,}** elements along **{', '.join(shared)}** share one, "
            f"so the statistics have the shape **{format_dims(tuple(kept.values()))}**, "
            f"one for each {', '.join(kept)}. Below, five norms cut one {format_dims(_DIMS)} "
            "tensor into sets, each of one colour and number."
        ),
        [_figure(kind, kind is current) for kind in KINDS],
        Text(
            "oneDNN's layer norm, as in a transformer, is over the last dim alone. It is the "
            "textbook's once c, h and w are one dim. RMS norm has the same sets, and no mean.",
            "aside",
        ),
    ]


def _set_of(kind: _Kind, element: Dims) -> str:
    return f"set {KINDS.index(kind)} {key_of(kind.statistic(*element))}"


@functools.cache
def spots() -> dict[str, Spot]:
    found = {}
    for element in _ELEMENTS:
        n, c, h, _ = element
        first = c - c % _GROUP
        note = (
            f"x ({named('nchw', element)}) shares its mean with\nbatch **x[:, {c}]**, "
            f"layer **x[{n}]**, group **x[{n}, {first}:{first + _GROUP}]**, "
            f"instance **x[{n}, {c}]**, oneDNN's layer **x[{n}, {c}, {h}]**"
        )
        found[f"x {key_of(element)}"] = Spot(note, [_set_of(kind, element) for kind in KINDS])
    return found


@functools.cache
def _figure(kind: _Kind, is_current: bool) -> Figure:
    """A row is one channel of one sample, with its h and w laid out in a line."""
    samples, channels, rows, columns = _DIMS
    sets = sorted({kind.statistic(*element) for element in _ELEMENTS})
    step = {8: 3, 16: 5}.get(len(sets), 1)  # so that neighbours are far apart on the wheel
    band, pane = channels * CELL_HEIGHT + _GAP, columns * _CELL + 3
    bottom, middle = _TOP + samples * band - _GAP, _WIDTH / 2
    placed = []
    for element in _ELEMENTS:
        n, c, h, w = element
        number = sets.index(kind.statistic(*element))
        box = _LEFT + h * pane + w * _CELL, _TOP + n * band + c * CELL_HEIGHT, _CELL, CELL_HEIGHT
        colour, key = svg.hue(number * step, len(sets)), f"x {key_of(element)}"
        placed.append((box, Cell(key, str(number), colour, member_of=_set_of(kind, element))))
    shape = format_dims(tuple(i + 1 for i in sets[-1]))
    parts = [
        svg.rect((1, 1, _WIDTH - 2, bottom + 54), "card current" if is_current else "card", 6),
        svg.text(middle, 17, kind.name, "medium strong"),
        svg.text(middle, 31, kind.maker, "small faint"),
        svg.cells(placed),
        svg.text(middle, bottom + 15, f"over {kind.over}", "small strong"),
        svg.text(middle, bottom + 29, f"a mean per {kind.each}", "small"),
        svg.text(middle, bottom + 43, f"statistics: {shape}", "small"),
        svg.text(middle, bottom + 68, "this problem's kind" * is_current, "small strong accent"),
    ]
    for n in range(samples):
        top = _TOP + n * band
        parts.append(svg.text(_LEFT - 3, top - 4, f"n={n}", "end strong"))
        for h in range(rows):
            parts.append(svg.text(_LEFT + (h + 0.5) * pane - 1, top - 4, f"h={h}", "faint"))
        for c in range(channels):
            parts.append(svg.text(_LEFT - 3, top + c * CELL_HEIGHT + 11, f"c={c}", "end faint"))
    return Figure("".join(parts), _WIDTH, bottom + 72)
