"""A picture: text and figures, with what each cell says when it is pointed at."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from importlib.resources import files
from typing import NamedTuple

from primlab.errors import InvalidArguments
from primlab.views import svg
from primlab.views.svg import Figure

WIDTH = 800  # what a panel has in a 1280-pixel window
GUTTER = 20
STYLE = files(__package__).joinpath("picture.css").read_text(encoding="utf-8")
_LARGEST_SCALE = 1.7
_CELL = re.compile(r'<image |<rect [^<>]*rx="2" class="(?!card|")')
_LIVE = re.compile("\2(.*?)\3")
_KEYS = re.compile(r'data-key="([^"]*)"(?: data-set="([^"]*)")?')


class Text(NamedTuple):
    """A paragraph, in which `code` and **bold** may be marked."""

    words: str
    style: str = "note"  # or "heading", "aside" or "readout"


READOUT = Text("", "readout")  # stands for the note of the cell that is lit
DETAIL = Text("", "detail")  # and for its detail, or else for that of the example
Block = Text | Sequence[Figure]


class Spot(NamedTuple):
    """What pointing at a cell shows: a note, and the keys of the other cells that light up."""

    note: str
    links: Sequence[str] = ()
    detail: Sequence[Block] = ()


class Span(NamedTuple):
    """The part of an axis that is drawn: `extent` of `size` indices, from `start` on."""

    axis: str
    start: int
    extent: int
    size: int
    step: int = 1  # `start` is a multiple of it, unless the span ends the axis

    @property
    def indices(self) -> range:
        return range(self.start, self.start + self.extent)

    @property
    def is_partial(self) -> bool:
        return self.extent < self.size


@dataclass(frozen=True)
class Picture:
    blocks: Sequence[Block]
    spots: dict[str, Spot] = field(default_factory=dict)
    example: str = ""  # the key of the cell that is lit while none is pinned
    spans: Sequence[Span] = ()  # of the axes that are not drawn whole
    style: str = ""  # what its figures need in a document, besides `STYLE`

    def markup(self, pinned: str = "") -> str:
        """HTML for a page that has `STYLE` already."""
        parts: list[str] = []
        for block in self._lit_blocks(pinned):
            if block is DETAIL:
                parts += '<div class="detail">', *fragments(self._detail(pinned)), "</div>"
            else:
                parts += fragments([block])
        return framed("".join(parts))

    def to_html(self, pinned: str = "") -> str:
        return f"<style>{STYLE}</style>{self.markup(pinned)}"

    def to_svg(self, pinned: str = "", bare: bool = False) -> str:
        """One document in the light theme's colours: few SVG editors know CSS variables.

        A bare one has the grids alone. It lights the example only to show what that is linked to.
        """
        is_lit = not bare or self.spots.get(self.example, Spot("")).links
        lit = (self if is_lit else replace(self, example=""))._lit_blocks(pinned)
        nested = (self._detail(pinned) if b is DETAIL else [b] for b in lit)
        blocks = list(itertools.chain(*nested))
        parts, y, width, margin = [], 0.0, 0.0 if bare else float(WIDTH), 6 if bare else 16
        for block in _grids(blocks) if bare else blocks:
            drawn = _svg_paragraph(block, WIDTH) if isinstance(block, Text) else _svg_row(block)
            if drawn.height:
                parts.append(_moved(drawn.body, 0, y))
                y, width = y + drawn.height + 8, max(width, drawn.width)
        style = re.sub(r"var\(--jp-[\w-]+, ([^)]+)\)", r"\1", STYLE + self.style)
        width, height = width + 2 * margin, y - 8 + 2 * margin
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" class="primlab-picture" width="{width:g}" '
            f'height="{height:g}" viewBox="0 0 {width:g} {height:g}"><style>{escape(style, False)}'
            f'</style><rect width="100%" height="100%" fill="white"/>'
            f"{_moved(''.join(parts), margin, margin)}</svg>"
        )

    def _detail(self, pinned: str) -> Sequence[Block]:
        return self.spots.get(pinned, Spot("")).detail or self.spots[self.example].detail

    def _lit_blocks(self, pinned: str) -> Iterator[Block]:
        key = pinned if pinned in self.spots else self.example
        spot = self.spots.get(key, Spot(""))
        levels = dict.fromkeys(spot.links, "linked") | {key: "self"}

        def lit(match: re.Match[str]) -> str:
            level = levels.get(match[1]) or levels.get(match[2])
            return f'{match[0]} data-lit="{level}"' if level else match[0]

        for block in self.blocks:
            if isinstance(block, Text):
                yield Text(spot.note, "readout") if block is READOUT else block
            else:
                yield [replace(f, body=_KEYS.sub(lit, f.body)) for f in block]


def _grids(blocks: Sequence[Block]) -> list[list[Figure]]:
    """The figures that have cells, or else all of them, without their titles."""
    titled = (block for block in blocks if not isinstance(block, Text))
    rows = [[replace(figure, title="", caption="") for figure in row] for row in titled]
    grids = [[figure for figure in row if _CELL.search(figure.body)] for row in rows]
    if not (kept := [*filter(None, grids)] or [*filter(None, rows)]):
        raise InvalidArguments("this picture is all text, so it has no bare grid")
    return kept


def live(words: str) -> str:
    """Words of a `Text` or a caption that hold only in a widget, such as what a click does."""
    return f"\2{words}\3" if words else ""


def framed(markup: str, style: str = "primlab-picture") -> str:
    """JupyterLab would otherwise typeset whatever stands between two dollar signs in a name."""
    return f'<div class="{style} mathjax_ignore">{markup}</div>'


def enlarged(figures: Sequence[Figure], height: float) -> list[Figure]:
    """Figures scaled up alike to fill a row, so that a toy tensor is not drawn tiny."""
    room = WIDTH - GUTTER * (len(figures) - 1)
    across = room / sum(figure.width for figure in figures)
    down = height / max(figure.height for figure in figures)
    scale = max(1, min(across, down, _LARGEST_SCALE))
    return [replace(figure, scale=round(scale, 2)) for figure in figures]


def marked(words: str) -> str:
    """The words of a `Text` as HTML."""
    coded = re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(words))
    coded = _LIVE.sub(r'<span class="live">\1</span>', coded)
    return re.sub(r"\*\*(.+?)\*\*", r"<b>\1</b>", coded)


def paragraph(block: Text) -> str:
    live = ' aria-live="polite"' * (block.style == "readout")
    return f'<div class="{block.style}"{live}>{marked(block.words)}</div>'


def _room(figure: Figure) -> float:
    heads = (figure.title, 13), (figure.caption, 10)
    return max(
        figure.width * figure.scale,
        *(svg.text_width(_plain(_LIVE.sub(r"\1", words)), size) for words, size in heads),
    )


def fragments(blocks: Sequence[Block]) -> Iterator[str]:
    """HTML in pieces, one for each paragraph and figure."""
    for block in blocks:
        yield from [paragraph(block)] if isinstance(block, Text) else _row(block)


def _row(figures: Sequence[Figure]) -> Iterator[str]:
    yield '<div class="figures">'
    for figure in figures:
        room = _room(figure)
        head = figure.title and (
            f'<div class="title">{marked(figure.title)}</div>'
            f'<div class="aside">{marked(figure.caption)}</div>'
        )
        # A figure shrinks by up to a fifth before the row wraps.
        yield (
            f'<div style="flex:{room:.0f} 1 {room * 0.8:.0f}px;max-width:{room:.0f}px">{head}'
            f"{svg.inline(figure, _plain(figure.title))}</div>"
        )
    yield "</div>"


def _plain(words: str) -> str:
    return _LIVE.sub("", words).replace("`", "").replace("**", "")


def _moved(body: str, x: float, y: float, scale: float = 1) -> str:
    return f'<g transform="translate({x:g} {y:g}) scale({scale:g})">{body}</g>'


def _svg_paragraph(block: Text, width: float) -> Figure:
    size, is_mono = {"heading": 15, "aside": 11}.get(block.style, 12), block.style == "readout"
    columns = max(1, int(width / svg.text_width("x", size if is_mono else size - 1.1)))
    paragraphs = _plain(block.words).splitlines()
    lines = [line for words in paragraphs for line in textwrap.wrap(words, columns)]
    body = "".join(
        svg.text(0, size + row * (size + 4), line, f"start {block.style}")
        for row, line in enumerate(lines)
    )
    return Figure(body, width, len(lines) * (size + 4))


def _svg_row(figures: Sequence[Figure]) -> Figure:
    heads = [
        (
            _svg_paragraph(Text(figure.title, "title"), _room(figure)),
            _svg_paragraph(Text(figure.caption, "aside"), _room(figure)),
        )
        for figure in figures
    ]
    top = max(title.height + caption.height for title, caption in heads)
    parts: list[str] = []
    x = 0.0
    for figure, (title, caption) in zip(figures, heads, strict=True):
        parts += _moved(title.body, x, 0), _moved(caption.body, x, title.height)
        parts.append(_moved(figure.body, x, top + 2, figure.scale))
        x += _room(figure) + GUTTER
    return Figure("".join(parts), x - GUTTER, top + max(f.height * f.scale for f in figures) + 2)
