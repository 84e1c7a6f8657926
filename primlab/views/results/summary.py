"""Results in words and as a table."""

from collections.abc import Sequence
from html import escape

from primlab.measure.arrangement import Point, are_types, arrange, swept_knobs
from primlab.measure.compare import speed_cell
from primlab.measure.results import Results
from primlab.views import markup
from primlab.views.results.pieces import framed, sentences
from primlab.words import aligned, relative, seconds, three_digits

PLOTS = ("auto", "time", "GB/s", "GFLOP/s", "roofline")
_COLUMNS = (
    "median", "spread", "GB/s", "GFLOP/s", "speed", "error", "max error", "threads",
    "transfers", "compile", "check",
)  # fmt: skip
_OPEN_ROWS = 6  # a longer table starts folded
_MOST_ROWS = 400
_LONGEST_NAME = 24  # a longer one may wrap


def _swept_kernel(points: Sequence[Point]) -> str:
    """Its name, if the rows differ only in their schedules."""
    is_one = len({(point.series, point.row.repro) for point in points}) == 1
    return points[0].series if is_one and swept_knobs([point.row for point in points]) else ""


def _baselines(points: Sequence[Point], same_dims: bool) -> tuple[str, dict[str, Point]]:
    """The baseline's name, and for each case its row.

    Variants of one problem share the first row. Otherwise each case has its own, of one series.
    """
    timed = [point for point in points if point.row.timing]
    if len(timed) < 2:
        return "", {}
    first = timed[0]
    if same_dims:
        is_one = are_types([p.row for p in points]) and len({p.series for p in points}) == 1
        who = "" if is_one or _swept_kernel(points) else first.who
        name = ", ".join(filter(None, (who, first.case)))
        return name, {point.case: first for point in timed}
    own = {point.case: point for point in timed if point.series == first.series}
    is_met = any(point.series != first.series and point.case in own for point in timed)
    return (first.series, own) if is_met else ("", {})


def _cells(point: Point, baseline: Point | None) -> dict[str, str]:
    row = point.row
    errors = {"error": relative(row.error), "max error": relative(row.max_error)}
    if not row.timing:
        return errors | {"median": "not timed", "check": "checked (emulated)"}
    spread = (row.timing.high - row.timing.low) / row.timing.median / 2
    remarks = ["sample"] * (row.compared < row.elements) + ["see note"] * bool(row.note)
    return errors | {
        "median": seconds(row.timing.median),
        "spread": (f"±{spread:.0%}" if spread < 1 else "wide") + ", busy" * row.busy,
        "GB/s": three_digits(row.gbps or 0),
        "GFLOP/s": three_digits(row.gflops) if row.gflops else "",
        "speed": speed_cell(row, baseline.row) if baseline else "",
        "threads": "GPU" if row.card else str(row.threads or ""),
        "transfers": seconds(row.transfer_s) if row.transfer_s else "",
        "compile": seconds(row.compile_s) if row.compile_s >= 1e-3 else "",
        "check": "checked" + f" ({', '.join(remarks)})" * bool(remarks),
    }


def _lines(results: Results) -> tuple[list[str], list[tuple[Point, list[str]]]]:
    """The headings, and for each row a cell under each of them, or one note."""
    points, _, same_dims = arrange(results.rows)
    name, baselines = _baselines(points, same_dims)
    has = {"speed": bool(baselines), "transfers": any(row.transfer_s for row in results)}
    has |= dict.fromkeys(("error", "max error"), any(r.error is not None for r in results))
    has |= dict.fromkeys(
        ("GB/s", "GFLOP/s", "transfers", "compile") * are_types(results.rows), False
    )
    columns = [column for column in _COLUMNS if has.get(column, True)]
    order = {case: place for place, case in enumerate(dict.fromkeys(p.case for p in points))}
    lines = []
    for point in sorted(points, key=lambda point: order[point.case]):
        if point.row.timing or point.row.error is not None:
            cells = _cells(point, baselines.get(point.case))
            lines.append((point, [cells.get(column, "") for column in columns]))
        else:
            lines.append((point, [f"{point.row.status}: {point.row.note}"]))
    return [f"speed against {name}" if c == "speed" else c for c in columns], lines


def as_text(results: Results) -> str:
    columns, lines = _lines(results)
    body = ([point.case, point.who, *cells] for point, cells in lines)
    return "\n".join([aligned([["", "", *columns], *body]), *results.summary()])


def _name_cell(name: str) -> str:
    return f'<td class="{"words" if len(name) > _LONGEST_NAME else "name"}">{escape(name)}</td>'


def table(results: Results) -> str:
    columns, lines = _lines(results)
    del lines[_MOST_ROWS:]
    has_cases = any(point.case for point, _ in lines)
    heads = ["type" if are_types(results.rows) else "problem"] * has_cases + ["engine"]
    if kernel := _swept_kernel([point for point, _ in lines]):
        heads = [f"schedule of {kernel}"]
    parts = [markup.row("th", map(escape, [*heads, *columns]), ["words"] * len(heads))]
    previous = None
    for point, cells in lines:
        names = [point.case * (point.case != previous)] * has_cases + [point.who] * (not kernel)
        line = "".join(_name_cell(name) for name in names)
        if len(cells) == 1:
            style = "wrong" if point.row.status in ("wrong", "failed") else "aside"
            line += f'<td colspan="{len(columns)}" class="words {style}">{escape(cells[0])}</td>'
        else:
            line += "".join(f"<td>{cell}</td>" for cell in cells)
        parts.append(f'<tr title="{escape(point.row.repro)}">{line}</tr>')
        previous = point.case
    left_out = len(results) - len(lines)
    more = f'<div class="aside">and {left_out} more rows, in to_frame()</div>' * bool(left_out)
    return f"<table>{''.join(parts)}</table>{more}"


def plot_markup(results: Results, y: str = "auto") -> str:
    """The plot, unless nothing was timed."""
    if not any(row.timing for row in results):
        return ""
    return results.plot(y)._repr_html_() or ""


def to_html(results: Results, plot: str | None = None) -> str:
    """`plot` is markup that has been drawn already."""
    body = table(results)
    if len(results) > _OPEN_ROWS and all(row.timing and row.error is None for row in results):
        body = (
            f"<details><summary>Table: {len(results)} rows, all checked</summary>{body}</details>"
        )
    repros = {row.repro for row in results}
    line = f"<code>{escape(results[0].repro)}</code>" if repros else ""
    line += f" and {len(repros) - 1} more" * (len(repros) > 1)
    plot = plot_markup(results) if plot is None else plot
    verdict = sentences(results.summary(), results._doubts())
    return framed(f'{verdict}{plot}{body}<div class="aside">{line}</div>')
