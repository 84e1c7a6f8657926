"""A table as a figure, so that it saves as SVG with the rest of a picture."""

import textwrap
from collections.abc import Container, Iterable, Sequence
from html import escape
from typing import NamedTuple

from primlab.views import svg
from primlab.views.svg import Figure

LINE = 15
HEAD = 17
_SIZE = 10.5  # of the style `small`
_PAD = 5
_WIDEST = 280  # of a column of a plain table


class Column(NamedTuple):
    head: str
    width: float
    style: str = "start"  # or "end"; add "mono" or "faint"


class Row(NamedTuple):
    cells: Sequence[object]
    key: str = ""  # of the spot that pointing at it shows
    action: str = ""  # what a click sends
    is_marked: bool = False
    indent: float = 0  # of the first cell


def column_for(head: str, cells: Sequence[object], style: str = "start") -> Column:
    """A column in which nothing wraps."""
    longest = max(map(len, [head, *map(str, cells)]))
    return Column(head, round(svg.text_width("x" * longest, _SIZE + 0.2)) + 2 * _PAD + 1, style)


def columns_for(heads: Sequence[str], styles: Sequence[str], rows: Sequence[Row]) -> list[Column]:
    return [
        column_for(head, [row.cells[place] for row in rows], style)
        for place, (head, style) in enumerate(zip(heads, styles, strict=True))
    ]


def table(
    columns: Sequence[Column], rows: Sequence[Row], title: str = "", caption: str = ""
) -> Figure:
    """Text that is too long for its column wraps."""
    width = sum(column.width for column in columns)
    lefts = [sum(column.width for column in columns[:place]) for place in range(len(columns))]

    def words(place: int, y: float, line: str, style: str, indent: float = 0) -> str:
        column, left = columns[place], lefts[place]
        x = left + column.width - _PAD if "end" in style else left + _PAD + indent
        return svg.text(x, y, line, f"small {style}")

    parts = [
        words(place, HEAD - 5, column.head, f"{column.style.split()[0]} faint")
        for place, column in enumerate(columns)
    ]
    y, rules = HEAD, [f"M0 {HEAD}H{width:g}"]
    for row in rows:
        cells = [_wrapped(str(cell), col) for cell, col in zip(row.cells, columns, strict=True)]
        height = LINE * max(map(len, cells)) + 2
        parts.append(_backing(row, (0.5, y + 0.5, width - 1, height - 1)))
        parts += (
            words(
                place,
                y + LINE * number + 12,
                line,
                columns[place].style + " strong" * row.is_marked,
                row.indent * (place == 0),
            )
            for place, lines in enumerate(cells)
            for number, line in enumerate(lines)
        )
        y += height
        rules.append(f"M0 {y}H{width:g}")
    return Figure(svg.path(rules, "rule") + "".join(parts), width, y + 1, title, caption)


def plain_table(
    heads: Sequence[str], lines: Iterable[Sequence[str]], numeric: Container[int] = ()
) -> Figure:
    """Each column is as wide as its text, within reason. `numeric` ones are set to the right."""
    rows = list(map(Row, lines))
    styles = ["end" if place in numeric else "start" for place in range(len(heads))]
    columns = columns_for(heads, styles, rows)
    return table([column._replace(width=min(column.width, _WIDEST)) for column in columns], rows)


def _wrapped(words: str, column: Column) -> list[str]:
    letter = svg.text_width("x", _SIZE + 0.1 if "mono" in column.style else _SIZE - 1)
    most = max(1, int((column.width - 2 * _PAD) / letter))
    return [words] if len(words) <= most else textwrap.wrap(words, most)


def _backing(row: Row, box: svg.Box) -> str:
    if not (row.key or row.action or row.is_marked):
        return ""
    extra = f' data-key="{escape(row.key)}"' * bool(row.key)
    if row.action:
        extra += svg.button(row.action, row.cells[0], row.is_marked)
    if row.is_marked:
        return svg.rect(box, "card on", 3, extra)
    return svg.rect(box, "", 3, f' fill-opacity="0"{extra}')
