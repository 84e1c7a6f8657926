"""A log as HTML or as a picture. In a panel, a click on what has `data-action` selects a row."""

from collections.abc import Sequence
from html import escape

from primlab import host
from primlab.interop.verbose.findings import Finding
from primlab.interop.verbose.log import Log, driver_of
from primlab.interop.verbose.table import Row
from primlab.memory.dims import format_dims
from primlab.ops import PROBLEMS
from primlab.views import markup
from primlab.views.layout.drawing import Tensor
from primlab.views.log import pieces
from primlab.views.log import text as words
from primlab.views.log.pieces import action, div
from primlab.views.log.summary import Callout, Segment, Summary
from primlab.views.picture import Picture, Text, paragraph
from primlab.views.table import plain_table

_SEGMENTS = 6
_MOST_KINDS = 100


def to_html(log: Log, by: str = "problem", top: int = words.TOP) -> str:
    return pieces.standalone(summary(log).markup() + table(log, by, top) + leftovers(log))


def log_picture(log: Log, by: str, top: int) -> Picture:
    """The same for an image."""
    blocks = list(summary(log).blocks())
    if rows := log.by(by):
        lines = (
            [
                cell + " (slow)" * (name == "implementation" and row.call.is_reference)
                for name, cell in zip(words.heads(by), words.cells(row, by), strict=True)
            ]
            for row in rows[:top]
        )
        blocks.append([plain_table(words.heads(by), lines, range(4))])
        blocks.append(Text(_extent(top, len(rows)) + words.FROM_THE_LOG, "aside"))
    for title, entries in words.leftovers(log) if _are_leftovers_open(log) else ():
        blocks += Text(title, "title"), Text("\n".join(entries))
    return Picture(blocks, style=pieces.STYLE)


def summary(log: Log) -> Summary:
    """Its bar has the time by primitive, with reference code set apart."""
    segments: list[Segment] = []
    for row in log.by("primitive")[:_SEGMENTS]:
        segments.append(Segment(f"{row.kind}, reference", row.reference_ms, "reference"))
        segments.append(Segment(row.kind, row.time_ms - row.reference_ms, _tone(row.kind)))
    return Summary(
        words.headline(log),
        words.totals(log),
        log.time_ms,
        segments,
        list(map(_callout, log.findings.values())),
        remarks=" ".join(words.remarks(log)),
        why_empty=log.why_empty,
    )


def _tone(kind: str) -> str:
    return "reorder" if kind == "reorder" else "compute"


def _callout(finding: Finding) -> Callout:
    tone = "reference" if finding.topic == "reference" else "reorder"
    style = tone if finding.is_flagged else "other"
    style += " part" * (finding.topic in words.PARTS_OF_REORDERS)
    said = words.amount(finding), finding.title, words.extent(finding), finding.advice
    return Callout(style, *said, f"finding:{finding.topic}")


def table(log: Log, by: str, top: int, selected: int | None = None, is_live: bool = False) -> str:
    if not (rows := log.by(by)):
        return ""
    names, largest = words.heads(by), rows[0].time_ms or 1
    lines = [markup.row("th", names)]
    for place, row in enumerate(rows[:top]):
        cells = dict(zip(names, map(escape, words.cells(row, by)), strict=True))
        is_reference = row.reference_ms > row.time_ms / 2
        tone = "reference" if is_reference else _tone(row.kind)
        cells["share"] = pieces.meter(row.share, row.time_ms / largest, tone)
        if row.call.is_reference and "implementation" in cells:
            cells["implementation"] += ' <b class="reference">slow</b>'
        cells["shape"] = cells.get("shape", "").replace(":", ":<wbr>")
        styles = [name.split()[0] for name in names]
        state = f' aria-selected="{str(place == selected).lower()}" title="{escape(row.label)}"'
        lines.append(
            markup.row("td", (cells[n] for n in names), styles, action(f"row:{place}") + state)
        )
    shown = _extent(top, len(rows))
    if is_live and len(rows) > words.TOP:
        more = "Show more" if top == words.TOP else "Show fewer"
        shown += f'<a role="button"{action("more")}>{more}</a> · '
    return div("rows", f"<table>{''.join(lines)}</table>") + div(
        "aside", shown + escape(words.FROM_THE_LOG)
    )


def _extent(top: int, count: int) -> str:
    return f"The slowest {top:,} of {count:,}. " * (count > top)


def batches(scope: str, rows: Sequence[Row]) -> str:
    """A link for each driver among the rows, since benchdnn runs one driver at a time."""
    present = {driver_of(row.call) for row in rows[:_MOST_KINDS]}
    links = [
        f'<a role="link"{action(f"{scope}-batch:{driver}")}>{driver}</a>'
        for driver in PROBLEMS
        if driver in present
    ]
    return f"This {scope} as a benchdnn batch: {' '.join(links)}" if links else ""


def _are_leftovers_open(log: Log) -> bool:
    return not log.executions or bool(log.refused)


def leftovers(log: Log) -> str:
    return "".join(
        f"<details{' open' * _are_leftovers_open(log)}><summary>{escape(title)}</summary>"
        f"<pre>{escape(chr(10).join(lines))}</pre></details>"
        for title, lines in words.leftovers(log)
    )


def detail(log: Log, row: Row) -> str:
    """One problem: all that its lines say."""
    call = row.call
    title = f"<b>{escape(words.work(call))}</b> {escape(words.shape(call))}"
    title += f" on <code>{escape(call.impl or call.engine)}</code>"
    fields = call.engine, call.prop_kind, call.attributes, call.auxiliary, call.shape
    said = " · ".join(filter(None, (field.strip() for field in fields if field != "undef")))
    tensors = [
        (
            tensor.name,
            format_dims(tensor.dims) or "not given",
            tensor.memory.dtype,
            "any → " * tensor.memory.is_any + (tensor.memory.tag or tensor.memory.format_kind),
            f"strides {tensor.memory.strides}" * bool(tensor.memory.strides),
        )
        for tensor in call.logged_tensors
    ]
    tables = markup.table(("tensor", "dims", "type", "layout", ""), tensors) * bool(tensors)
    if reasons := log.passed_over(row):
        tables += markup.table(("passed over", "why"), reasons.items())
    parts = [div("heading", title), div("aside", escape(said)), div("facts", tables)]
    if problem := row.problem:
        parts.append(div("note", f"<code>{escape(problem.repro())}</code>"))
    notes = call.notes
    if problem and (problem.threads or 0) > host.max_threads():
        notes.append(f"The log had {problem.threads} threads. Here it gets {host.max_threads()}.")
    if call.is_reference and not reasons:
        notes.append("`ONEDNN_VERBOSE=dispatch,profile` logs why faster code was passed over.")
    return "".join([*parts, paragraph(Text(" ".join(notes), "aside"))])


def tensors_of(row: Row) -> dict[str, Tensor]:
    """The layouts that ran, to be drawn."""
    return {
        tensor.name: Tensor(md, tensor.name, tensor.axes if len(tensor.axes) == md.ndims else ())
        for tensor in row.call.logged_tensors
        if (md := tensor.md)
    }
