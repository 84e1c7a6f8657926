"""What changed between two runs: the verdict, the changes by kind, and the largest one by one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape

from primlab.measure.diffs.changes import NOISE, Change, RunDiff
from primlab.views import markup
from primlab.views.numbers import duration
from primlab.views.picture import Block, Text
from primlab.views.results.pieces import framed, sentences
from primlab.views.svg import Figure
from primlab.views.table import plain_table
from primlab.words import aligned, counted, printable

_SHOWN = 12
_MOST_KINDS = 8
_LONGEST = 70  # characters of a value, such as the name of a GPU's kernel
_BAR = 40  # pixels to either side


def _signed(ms: float) -> str:
    return ("+" if ms > 0 else "-") * bool(ms) + duration(abs(ms))


def _amounts(diff: RunDiff, rows: Sequence[Change]) -> list[str]:
    """A share of a difference that is itself noise would mean nothing."""
    was, now = sum(row.before_ms for row in rows), sum(row.after_ms for row in rows)
    times = [duration(ms) if ms else "" for ms in (was, now)]
    share = [f"{round(100 * sum(row.share for row in rows))}%"] * bool(diff.speedup)
    return [*times, _signed(sum(row.difference_ms for row in rows)), *share]


def _short(value: object) -> str:
    text = f"{value:g}" if isinstance(value, int | float) else printable(str(value)) or "none"
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "..."


def _what(row: Change) -> str:
    if not (row.before and row.after):
        return f"{row.what} ({_short(row.item.layout)})" if row.item.layout else row.what
    said = (f"{name} {_short(a)} → {_short(b)}" for name, (a, b) in row.fields.items())
    return "; ".join(said) + f" (time {NOISE})" * (not row.is_clear) if row.fields else "time only"


Line = tuple[list[str], Sequence[Change]]


def _by_kind(diff: RunDiff) -> Iterator[Line]:
    groups: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for row in diff:
        if row.what != NOISE:
            groups[row.op, row.what].append(row)
    ranked = sorted(groups.items(), key=lambda own: -abs(sum(r.difference_ms for r in own[1])))
    for (op, what), rows in ranked[:_MOST_KINDS]:
        said = "time only" if what == "time" else what if not rows[0].fields else f"changed {what}"
        yield [f"{printable(op)}, {counted(len(rows), 'row')}", said], rows
    yield from _rest(diff, [row for _, rows in ranked[_MOST_KINDS:] for row in rows])


def _one_by_one(diff: RunDiff) -> Iterator[Line]:
    changed = [row for row in diff if row.what != NOISE]
    for row in changed[:_SHOWN]:
        name = " ".join(filter(None, (row.module, row.op, _short(row.item.shape or " ").strip())))
        yield [printable(name), _what(row)], [row]
    yield from _rest(diff, changed[_SHOWN:])


def _rest(diff: RunDiff, smaller: Sequence[Change]) -> Iterator[Line]:
    if smaller:
        yield [counted(len(smaller), "more row"), "smaller changes"], smaller
    if same := [row for row in diff if row.what == NOISE]:
        yield [counted(len(same), "row"), f"the same, and {NOISE}"], same
    yield ["the whole", ""], diff.rows


def _tables(diff: RunDiff) -> Iterator[tuple[list[str], list[Line]]]:
    amounts = ["before", "after", "difference", *["explains"] * bool(diff.speedup)]
    if sum(row.what != NOISE for row in diff) > _SHOWN:
        yield ["by op", "change", *amounts], list(_by_kind(diff))
    yield ["row", "change", *amounts], list(_one_by_one(diff))


def text_tables(diff: RunDiff) -> str:
    tables = (
        aligned([[*head[2:], *head[:2]], *([*_amounts(diff, r), *words] for words, r in lines)])
        for head, lines in _tables(diff)
    )
    return "\n\n".join(tables).replace("→", "->")


def as_text(diff: RunDiff) -> str:
    verdict, *rest = diff.summary()
    return "\n".join([verdict, "", text_tables(diff), "", *rest])


def _table(diff: RunDiff, head: Sequence[str], lines: Sequence[Line]) -> str:
    def line(tag: str, texts: Sequence[str], bar: str = "") -> str:
        cells = (escape(text).replace(":", ":<wbr>").replace("_", "_<wbr>") for text in texts)
        return markup.row(tag, [*cells, bar], ["words"] * 2)

    differences = [sum(row.difference_ms for row in rows) for _, rows in lines]
    largest = max(map(abs, differences)) or 1
    parts = [line("th", head)]
    for (words, rows), ms in zip(lines, differences, strict=True):
        is_clear = diff.speedup if rows is diff.rows else any(row.is_clear for row in rows)
        colour = "#8888" if not is_clear else "#f44336aa" if ms > 0 else "#2196f3aa"
        width = _BAR * abs(ms) / largest
        place = f"width:{width:.1f}px;margin-left:{_BAR - width * (ms < 0):.1f}px"
        bar = f'<div style="height:10px;background:{colour};{place}"></div>'
        parts.append(line("td", [*words, *_amounts(diff, rows)], bar))
    return f"<table>{''.join(parts)}</table>"


def tables(diff: RunDiff) -> str:
    first, *rest = (_table(diff, *table) for table in _tables(diff))
    return first + "".join(f"<details><summary>Row by row</summary>{t}</details>" for t in rest)


def table_figure(diff: RunDiff) -> Figure:
    """The first table, for an image."""
    head, lines = next(_tables(diff))
    cells = ([*words, *_amounts(diff, rows)] for words, rows in lines)
    return plain_table(head, cells, range(2, len(head)))


def diff_blocks(diff: RunDiff) -> list[Block]:
    verdict = Text(diff.summary()[0], "title"), *map(Text, diff.doubts)
    return [*verdict, [table_figure(diff)], Text(diff.whose, "aside")]


def to_html(diff: RunDiff) -> str:
    verdict = sentences([diff.summary()[0], *diff.doubts], diff.doubts)
    return framed(f'{verdict}{tables(diff)}<div class="aside">{escape(diff.whose)}</div>')
