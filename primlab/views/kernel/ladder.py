"""A ladder at the end of a cell: each rung's idea, which opens to show its source."""

from html import escape

from primlab.ladders.ladder import Ladder, idea_of
from primlab.ladders.source import preamble, source_of
from primlab.views import svg
from primlab.views.markup import card
from primlab.views.picture import WIDTH, Picture, Text


def ladder_html(ladder: Ladder) -> str:
    folds = [(name, idea_of(rung), source_of(rung)) for name, rung in ladder.items()]
    shared = "The imports, and the constants of this problem."
    folds.append(("preamble", shared, preamble(ladder.problem, ladder.engine)))
    body = "".join(
        f'<details><summary style="display:list-item;cursor:pointer"><code>{escape(name)}</code> '
        f'{escape(idea)}</summary><pre style="overflow-x:auto;margin:6px 0 10px 24px">'
        f"{escape(source)}</pre></details>"
        for name, idea, source in folds
    )
    line = f"<div><code>{escape(ladder.problem.repro())}</code></div>"
    return card(f"A ladder of {ladder.engine} kernels, from naive to fast", line + body)


def source_picture(title: str, source: str) -> Picture:
    lines = source.expandtabs(4).splitlines()
    width = max([WIDTH, *(svg.text_width(line, 10.6) for line in lines)])
    return Picture([Text(title, "heading"), [svg.listing([(line, "") for line in lines], width)]])
