"""Pieces of HTML that several views share."""

from collections.abc import Iterable, Sequence
from html import escape

from primlab.views.picture import STYLE, framed


def row(tag: str, cells: Iterable[str], style: str = "") -> str:
    """A table's row of `th` or `td` cells, which are markup."""
    start = f'<{tag} class="{style}">' if style else f"<{tag}>"
    return f"<tr>{''.join(f'{start}{cell}</{tag}>' for cell in cells)}</tr>"


def table(head: Sequence[str], rows: Iterable[Sequence[object]], style: str = "") -> str:
    """Its cells are text."""
    lines = [("th", head), *(("td", cells) for cells in rows)]
    body = (row(tag, (escape(str(cell)) for cell in cells), style) for tag, cells in lines)
    return f"<table>{''.join(body)}</table>"


def card(title: str, body: str) -> str:
    """Markup under a title, with the styles that it needs."""
    return f"<style>{STYLE}</style>" + framed(f'<div class="title">{escape(title)}</div>{body}')
