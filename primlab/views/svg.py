"""The SVG elements that pictures are made of. `picture.css` styles their classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

Box = tuple[float, float, float, float]  # x, y, width, height

DIGIT_WIDTH = 5.8  # of the small type in cells and ticks
# A wheel of hues of like strength. Cells are translucent, so it serves light and dark themes.
_WHEEL = (
    "#4491ef", "#00a3e5", "#00b4d2", "#00c2b5", "#00cb92", "#71cd6b", "#acc740", "#d7ba13",
    "#f4a81d", "#ff9447", "#ff826f", "#f77693", "#e170b4", "#c371cf", "#a177e3", "#7982ee",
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


def hue(place: int, period: int) -> str:
    """The colour of one of `period` things, spread over the wheel."""
    period = max(3, min(period, len(_WHEEL)))
    return _WHEEL[place % period * len(_WHEEL) // period]


def cell_width(labels: Iterable[str]) -> int:
    return max(17, round(max(map(len, labels), default=0) * DIGIT_WIDTH) + 5)


def text(x: float, y: float, words: object, style: str = "") -> str:
    """Text that is centred on `x`, unless its style has `start` or `end`."""
    return f'<text x="{x:g}" y="{y:g}" class="{style}">{escape(str(words))}</text>'


def rect(box: Box, style: str, radius: float = 2, extra: str = "") -> str:
    x, y, width, height = box
    return (
        f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="{radius:g}" '
        f'class="{style}"{extra}/>'
    )


def path(steps: Iterable[str], style: str) -> str:
    return f'<path d="{d}" class="{style}"/>' if (d := "".join(steps)) else ""


def cells(placed: Iterable[tuple[Box, Cell]]) -> str:
    """Cells with their labels. Padding is hatched, so that no meaning rests on colour."""
    boxes, labels, hatches = [], [], []
    for (x, y, width, height), cell in placed:
        inner = x + 0.5, y + 0.5, width - 1, height - 1
        extra = f' data-key="{cell.key}"' * bool(cell.key)
        extra += f' fill="{cell.colour}"' * (cell.kind == "data")
        boxes.append(rect(inner, cell.kind, extra=extra))
        if cell.kind == "padding":
            hatches.append(_hatch(inner))
        elif cell.label:
            labels.append(text(x + width / 2, y + height / 2 + 3.2, cell.label))
    return "".join(boxes) + path(hatches, "hatch") + "".join(labels)


def _hatch(box: Box) -> str:
    # Plain strokes: a <pattern> needs an id, and those clash between the outputs of one page.
    x, y, width, height = box
    strokes = []
    for reach in range(4, int(width + height), 6):
        left, right = max(0, reach - height), min(width, reach)
        strokes.append(f"M{x + left:g} {y + reach - left:g}L{x + right:g} {y + reach - right:g}")
    return "".join(strokes)


def text_width(words: str, size: float) -> float:
    """A generous estimate, since the viewer picks the font."""
    return len(words) * size * 0.6
