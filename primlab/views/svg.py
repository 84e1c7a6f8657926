"""The SVG elements that pictures are made of. `picture.css` styles their classes."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from primlab.words import printable

Box = tuple[float, float, float, float]  # x, y, width, height

DIGIT_WIDTH = 5.8  # of the small type in cells and ticks
_DIGIT_PITCH = 5.5
INERT = ' pointer-events="none"'  # for a mark that lies over something to point at
# One wheel of hues, deep and pale. Cells are translucent, so it serves light and dark themes.
_DEEP = (
    "#0978e6", "#0182b8", "#01849b", "#00877d", "#028961", "#078e09", "#687b00", "#857201",
    "#9c6900", "#be5f01", "#de4937", "#db456f", "#ca479b", "#af4dbd", "#8c57d5", "#6063e1",
)  # fmt: skip
_PALE = (
    "#88bcfe", "#61c5fe", "#00d9fc", "#02dfd0", "#05e0a2", "#6ed068", "#a9c62f", "#dabc02",
    "#fead0e", "#ffa56a", "#fea292", "#fd9fb1", "#ff9bd5", "#f29bff", "#c7a9fe", "#a8b3fe",
)  # fmt: skip


@dataclass(frozen=True)
class Figure:
    """SVG elements in a box of their own, under a title and a caption."""

    body: str
    width: float
    height: float
    title: str = ""
    caption: str = ""
    scale: float = 1


class Cell(NamedTuple):
    """One element of a tensor. Cells that have the same key light up together."""

    key: str
    label: str = ""
    colour: str = ""
    kind: str = "data"  # or "padding", "gap", "other" (outside the window) or "plain"
    member_of: str = ""  # a second key, by which a link lights a whole set


def hue(place: int, period: int) -> str:
    """The colour of one of `period` things, spread over the wheel.

    Deep and pale take turns, so that neighbours differ in grey and with any colour vision.
    """
    period, wheel = max(3, min(period, len(_DEEP))), _PALE if place % 2 else _DEEP
    return wheel[place % period * len(wheel) // period]


def cell_width(labels: Iterable[str]) -> int:
    return max(17, round(max(map(len, labels), default=0) * DIGIT_WIDTH) + 5)


def text(x: float, y: float, words: object, style: str = "") -> str:
    """Text that is centred on `x`, unless its style has `start` or `end`."""
    return f'<text x="{x:g}" y="{y:g}" class="{style}">{escape(printable(str(words)))}</text>'


def rect(box: Box, style: str, radius: float, extra: str = "") -> str:
    x, y, width, height = box
    return (
        f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="{radius:g}" '
        f'class="{style}"{extra}/>'
    )


def button(action: object, label: object, is_pressed: bool) -> str:
    """The attributes of an element whose click sends `action`."""
    return (
        f' data-action="{escape(str(action))}" role="button" tabindex="0"'
        f' aria-label="{escape(str(label))}" aria-pressed="{str(is_pressed).lower()}"'
    )


def path(steps: Iterable[str], style: str) -> str:
    return f'<path d="{d}" class="{style}"/>' if (d := "".join(steps)) else ""


def cells(placed: Iterable[tuple[Box, Cell]]) -> str:
    """Cells with their labels. Padding is hatched, so that no meaning rests on colour."""
    boxes, hatches, written = [], [], []
    for (x, y, width, height), (key, label, colour, kind, member_of) in placed:
        extra = f' data-key="{key}"' * bool(key) + f' data-set="{member_of}"' * bool(member_of)
        extra += f' fill="{colour}"' * (kind == "data")
        boxes.append(
            f'<rect x="{x + 0.5}" y="{y + 0.5}" {_cell_shape(width, height, kind)}{extra}/>'
        )
        if kind == "padding":
            hatches.append(f"M{x + 0.5} {y + 0.5}{_hatch(width - 1, height - 1)}")
        elif label:
            written.append((x + width / 2, y + height / 2 + 3.2, label))
    return "".join(boxes) + path(hatches, "hatch") + numbers(written)


def numbers(labels: Iterable[tuple[float, float, object]], style: str = "") -> str:
    """Short labels, each centred on its x and y.

    Those of a row share one element, with a place for each character: a browser takes several
    times as long over an element for each.
    """
    rows: dict[float, tuple[list[str], list[float]]] = {}
    for x, y, label in labels:
        words, (parts, places) = str(label), rows.setdefault(y, ([], []))
        first = x - _DIGIT_PITCH * (len(words) - 1) / 2
        parts.append(words)
        places += [first + _DIGIT_PITCH * place for place in range(len(words))]
    return "".join(
        f'<text x="{" ".join(map(str, places))}" y="{y:g}" class="{style}">'
        f"{escape(''.join(parts))}</text>"
        for y, (parts, places) in rows.items()
    )


def listing(lines: Sequence[tuple[str, str]], width: float) -> Figure:
    """Lines of code, each with its style. SVG drops leading spaces, so they become a distance."""
    body = "".join(
        text(
            6 * (len(line) - len(line.lstrip())),
            14 * row,
            line.strip(),
            f"start small mono {style}",
        )
        for row, (line, style) in enumerate(lines, 1)
    )
    return Figure(body, width, 14 * len(lines) + 4)


@functools.cache
def _cell_shape(width: float, height: float, kind: str) -> str:
    return f'width="{width - 1}" height="{height - 1}" rx="2" class="{kind}"'


@functools.cache
def _hatch(width: float, height: float) -> str:
    """Strokes from the top left corner on. A <pattern> needs an id, and ids clash on a page."""
    strokes, x, y = [], 0.0, 0.0
    for reach in range(4, int(width + height), 6):
        left, right = max(0, reach - height), min(width, reach)
        strokes.append(f"m{left - x} {reach - left - y}l{right - left} {left - right}")
        x, y = right, reach - right
    return "".join(strokes)


def text_width(words: str, size: float) -> float:
    """A generous estimate, since the viewer picks the font."""
    return len(words) * size * 0.6


def inline(figure: Figure, label: str, role: str = "group") -> str:
    """A figure as an element of a page."""
    return (
        f'<svg viewBox="0 0 {figure.width:g} {figure.height:g}" '
        f'width="{figure.width * figure.scale:.0f}" role="{role}" aria-label="{escape(label)}">'
        f"{figure.body}</svg>"
    )
