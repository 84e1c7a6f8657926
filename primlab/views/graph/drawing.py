"""Ops as boxes, tensors as arrows, and partitions as labelled regions around them."""

import textwrap
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from primlab.graph.parts import Op, Tensor, format_shape
from primlab.views import svg
from primlab.views.graph import dag
from primlab.views.picture import WIDTH
from primlab.views.svg import Figure
from primlab.words import printable

GREY = "#888888"
_LABELS = 236  # the width of the regions' labels
_MARGIN = 12
_LINE = 13
_COLUMNS = 41  # of a note
_ARROW = 14
_MOST_BESIDE = 3


class Region(NamedTuple):
    """Without a title, its ops are drawn bare."""

    ops: Sequence[Op]
    stored: Collection[str]  # the tensors that it writes to memory
    title: str = ""
    note: str = ""
    colour: str = GREY
    is_supported: bool = True
    action: str = ""  # what a click sends
    is_chosen: bool = False
    layouts: Mapping[str, str] = {}  # by tensor, in words


def short(words: str, most: int = 22) -> str:
    """A user's name on one line. Both ends stay, since generated names differ at the end."""
    if len(words) > most:
        words = f"{words[: most // 2]}…{words[-(most - 1 - most // 2) :]}"
    return printable(words)


def regions_figure(regions: Sequence[Region], outputs: Collection[str]) -> Figure:
    """`outputs` names the tensors to mark as such. What no drawn op makes is named at the side."""
    makers = {t.name: op for region in regions for op in region.ops for t in op.outputs}
    boxes: dict[Hashable, _Box] = {
        op: _Box(op, makers, region, outputs) for region in regions for op in region.ops
    }
    labels = _LABELS * any(region.title for region in regions)
    notes = [
        textwrap.wrap(short(r.note, 400), _COLUMNS, max_lines=6, break_on_hyphens=False)
        for r in regions
    ]
    placed = dag.place(
        [[boxes[op].node for op in region.ops] for region in regions],
        WIDTH - labels + 60,
        [30 + _LINE * len(lines) for lines in notes],
    )
    drawn = placed.right - placed.left + 2 * _MARGIN
    width = round(max(labels + drawn, WIDTH if labels else 0))
    axis = round(labels + (width - labels - drawn) / 2 + _MARGIN - placed.left)
    bands = (
        _band(region, lines, top, bottom, width)
        for region, lines, (top, bottom) in zip(regions, notes, placed.bands, strict=True)
    )
    parts = [_edge(e.path, *e.end, boxes[e.source].is_stored) for e in placed.edges]
    sources = {edge.source for edge in placed.edges}
    parts += (box.markup(*placed.places[op], op in sources) for op, box in boxes.items())
    body = f'{"".join(bands)}<g transform="translate({axis} 0)">{"".join(parts)}</g>'
    return Figure(body, width, placed.bands[-1][1] + 2)


def _band(region: Region, note: Sequence[str], top: float, bottom: float, width: float) -> str:
    if not region.title:
        return ""
    box = 1, top + 1, width - 2, bottom - top - 1
    extra = (
        f' fill="{region.colour}" fill-opacity="{0.2 if region.is_chosen else 0.1}"'
        f' stroke="{region.colour}" stroke-width="{2.5 if region.is_chosen else 1}"'
    )
    extra += ' stroke-dasharray="6 4"' * (not region.is_supported)
    if region.action:
        extra += svg.button(region.action, region.title, region.is_chosen)
    title = "▸ " * region.is_chosen + region.title
    lines = (
        svg.text(_MARGIN, top + 34 + _LINE * place, line, "small start")
        for place, line in enumerate(note)
    )
    heading = svg.text(_MARGIN, top + 19, title, "medium strong start")
    return svg.rect(box, "", 7, extra) + heading + "".join(lines)


def _edge(steps: str, x: float, y: float, is_stored: bool) -> str:
    look = ' stroke-width="1.7"' if is_stored else ' stroke-dasharray="2 2"'
    return (
        f'<path d="{steps}V{y - 1:g}" class="edge"{look}/>'
        f'<path d="M{x - 3:g} {y - 5:g}l3 4l3 -4" class="edge" stroke-width="1.3"/>'
    )


def _described(tensor: Tensor, name: str) -> str:
    return f"{name}: " * bool(name) + f"{short(format_shape(tensor.shape), 30)} {tensor.dtype}"


def _input_label(tensor: Tensor) -> str:
    if tensor.value is not None and not tensor.shape:
        return f"{float(tensor.value):.4g}"
    return _described(tensor, short(tensor.name, 12)) + " const" * tensor.constant


def _width(words: str) -> float:
    return svg.text_width(words, 10)


class _Box:
    """One op, with the inputs that are named beside it and the label of its output."""

    def __init__(
        self, op: Op, makers: dict[str, Op], region: Region, outputs: Collection[str]
    ) -> None:
        self._op, self._region = op, region
        names = [tensor.name for tensor in op.outputs]
        self.is_stored = any(name in region.stored for name in names)
        self._kind, self._name = short(op.kind), short(op.name, 18)
        self._half = round(max(88, svg.text_width(self._kind, 12.5), _width(self._name)) / 2) + 6
        self._beside = [_input_label(t) for t in op.inputs if t.name not in makers]
        if len(self._beside) > _MOST_BESIDE:
            more = len(self._beside) - _MOST_BESIDE + 1
            self._beside[_MOST_BESIDE - 1 :] = [f"and {more} more"]
        self._below = "".join(
            _described(tensor, short(tensor.name, 12) * (tensor.name != op.name))
            for tensor in op.outputs[:1]
        )
        self._below += "".join(f", {region.layouts[n]}" for n in names[:1] if n in region.layouts)
        self._below += f" and {len(names) - 1} more" * (len(names) > 1)
        self._below += ", output" * any(name in outputs for name in names)
        left = self._half + max((_width(words) + _ARROW for words in self._beside), default=0)
        sources = dict.fromkeys(makers[t.name] for t in op.inputs if t.name in makers)
        self.node = dag.Node(op, list(sources), left, max(self._half, _width(self._below) + 8))

    def markup(self, x: float, y: float, has_edges: bool) -> str:
        region, left, bottom = self._region, x - self._half, y + dag.NODE_HEIGHT
        extra = f' fill="{region.colour}"' + f' data-action="{region.action}"' * bool(region.action)
        box = svg.rect((left, y, 2 * self._half, dag.NODE_HEIGHT), "data", 6, extra)
        parts = [
            f"<g><title>{escape(self._tip())}</title>{box}</g>",
            svg.text(x, y + 15, self._kind, "medium strong"),
            svg.text(x, y + 28, self._name, "small"),
            svg.text(
                x + 8, bottom + 12, self._below, "small start" + " faint" * (not self.is_stored)
            ),
            *self._inputs(left, y + dag.NODE_HEIGHT / 2),
        ]
        if self._op.outputs and not has_edges:
            parts.append(_edge(f"M{x:g} {bottom:g}", x, bottom + dag.STEM - 1, self.is_stored))
        return "".join(parts)

    def _inputs(self, left: float, middle: float) -> Iterator[str]:
        for place, words in enumerate(self._beside):
            y = middle + (place - (len(self._beside) - 1) / 2) * 12
            yield svg.text(left - _ARROW, y + 3.5, words, "small end")
            yield svg.path([f"M{left - _ARROW + 3:g} {y:g}H{left - 1:g}m-4 -3l4 3l-4 3"], "edge")

    def _tip(self) -> str:
        op = self._op
        made, read = ([short(t.name, 60) for t in ends] for ends in (op.outputs, op.inputs))
        attrs = (short(f"{name}={value}", 60) for name, value in op.attrs.items())
        call = f"{', '.join(made)} = {self._kind}({', '.join([*read, *attrs])})"
        return f"{short(op.name, 200)}\n{short(call, 400)}"
