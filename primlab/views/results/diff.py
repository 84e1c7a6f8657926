"""Two problems side by side."""

from collections.abc import Iterable
from html import escape

from primlab.runtime.diff import Diff, Field
from primlab.views.markup import table
from primlab.views.picture import Picture, Text
from primlab.views.results.pieces import framed
from primlab.views.table import plain_table
from primlab.words import aligned

_HEAD = "field", "first", "second"
_ABSENT = "-"
_SAME = "The two problems are the same in every field."


def _cells(field: Field) -> list[str]:
    return [field.name, field.first or _ABSENT, field.second or _ABSENT]


def _verdict(diff: Diff) -> str:
    return {0: _SAME, 1: "One field differs."}.get(len(diff), f"{len(diff)} fields differ.")


def as_text(diff: Diff) -> str:
    return aligned([_HEAD, *map(_cells, diff)]) if diff else _SAME


def _table(fields: Iterable[Field]) -> str:
    return table(_HEAD, map(_cells, fields), ["words"] * 3)


def to_html(diff: Diff) -> str:
    same = [field for field in diff.fields if field.first and not field.differs]
    lines = (
        f'<div class="aside">{name}: <code>{escape(str(problem))}</code></div>'
        for name, problem in (("first", diff.first), ("second", diff.second))
    )
    return framed(
        f'<div class="verdict">{_verdict(diff)}</div>{_table(diff) * bool(diff)}'
        f"<details><summary>The same in both: {len(same)}</summary>{_table(same)}</details>"
        + "".join(lines)
    )


def diff_picture(diff: Diff) -> Picture:
    lines = Text(f"first: {diff.first}\nsecond: {diff.second}", "aside")
    fields = [[plain_table(_HEAD, map(_cells, diff))]] * bool(diff)
    return Picture([Text(_verdict(diff), "heading"), *fields, lines])
