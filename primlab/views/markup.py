"""Pieces of HTML that several views share."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from primlab.views.picture import STYLE, framed

SHEET = re.compile(r"<style>(.*?)</style>", re.DOTALL)


def row(tag: str, cells: Iterable[str], styles: Sequence[str] = (), extra: str = "") -> str:
    """A table's row of `th` or `td` cells, which are markup. `styles` are those of the first."""
    starts = (f'<{tag} class="{style}">' for style in styles)
    body = "".join(f"{next(starts, f'<{tag}>')}{cell}</{tag}>" for cell in cells)
    return f"<tr{extra}>{body}</tr>"


def table(head: Sequence[str], rows: Iterable[Sequence[object]], styles: Sequence[str] = ()) -> str:
    """Its cells are text."""
    lines = [("th", head), *(("td", cells) for cells in rows)]
    body = (row(tag, (escape(str(cell)) for cell in cells), styles) for tag, cells in lines)
    return f"<table>{''.join(body)}</table>"


def card(title: str, body: str) -> str:
    """Markup under a title, with the styles that it needs."""
    return f"<style>{STYLE}</style>" + framed(f'<div class="title">{escape(title)}</div>{body}')


def without_input(markup: str) -> str:
    """Without the attributes that make an element a button, for when nothing would answer it."""
    return re.sub(r' (?:(?:data-action|tabindex|aria-pressed)="[^"<>]*"|role="button")', "", markup)
