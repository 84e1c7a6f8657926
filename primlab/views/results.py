"""Results in words and as a table."""

from collections.abc import Iterator, Sequence
from html import escape

from primlab.measure.compare import NO_DIFFERENCE, Point, arrange, doubts, speedup
from primlab.measure.results import Results
from primlab.measure.timing import Timing
from primlab.views import picture
from primlab.words import aligned, seconds, three_digits

STYLE = """
.primlab-results { color: var(--jp-ui-font-color0, CanvasText); overflow-x: auto;
  font: 12px/1.45 var(--jp-ui-font-family, system-ui, sans-serif); }
.primlab-results .verdict { font-size: 13px; margin: 2px 0; }
.primlab-results .verdict:first-child { font-weight: 600; }
.primlab-results .doubt { margin: 4px 0; padding: 3px 10px; background: #ff980026;
  border-left: 3px solid var(--jp-warn-color1, #f57c00); }
.primlab-results .aside { margin: 4px 0;
  color: var(--jp-ui-font-color2, color-mix(in srgb, CanvasText 65%, Canvas)); }
.primlab-results summary { cursor: pointer; }
.primlab-results.primlab-results code { color: inherit; background: none; padding: 0;
  font: 11px var(--jp-code-font-family, ui-monospace, monospace); overflow-wrap: anywhere; }
.primlab-results.primlab-results table { border-collapse: collapse; margin: 4px 0;
  font-size: 12px; table-layout: auto; color: inherit; }
.primlab-results.primlab-results tr { background: none; }
.primlab-results.primlab-results :is(th, td) { padding: 2px 14px 2px 0; text-align: right;
  white-space: nowrap; border-bottom: 1px solid #8884; font-variant-numeric: tabular-nums; }
.primlab-results.primlab-results .words { text-align: left; white-space: normal; }
.primlab-results.primlab-results .name { text-align: left; }
.primlab-results a { color: var(--jp-content-link-color, LinkText); text-decoration: underline; }
.primlab-stale .primlab-results { opacity: 0.5; }
.primlab-results .wrong { color: var(--jp-error-color1, #d32f2f); font-weight: 600; }
"""
PLOTS = ("auto", "time", "GB/s", "GFLOP/s", "roofline")
_COLUMNS = (
    "median", "spread", "GB/s", "GFLOP/s", "speed", "threads", "transfers", "compile", "check",
)  # fmt: skip
_OPEN_ROWS = 6  # a longer table starts folded
_MOST_ROWS = 400
_LONGEST_NAME = 24  # a longer one may wrap


def _columns(results: Results) -> list[str]:
    has_transfers = any(row.transfer_s for row in results)
    return [name for name in _COLUMNS if name != "transfers" or has_transfers]


def _cells(point: Point, first: Timing | None, columns: Sequence[str]) -> list[str]:
    """One for each column, or one note. Speed is relative to the first row of the same case."""
    row = point.row
    if not row.timing:
        return [f"{row.status}: {row.note}"]
    spread = (row.timing.high - row.timing.low) / row.timing.median / 2
    ratio = speedup(row.timing, first) if first else 1
    cells = [
        seconds(row.timing.median),
        f"±{spread:.0%}" if spread < 1 else "wide",
        three_digits(row.gbps or 0),
        three_digits(row.gflops) if row.gflops else "",
        f"{three_digits(ratio)}\N{MULTIPLICATION SIGN}" if ratio else NO_DIFFERENCE,
        "GPU" if row.card else str(row.threads or ""),
        seconds(row.transfer_s) if row.transfer_s else "",
        seconds(row.compile_s) if row.compile_s >= 1e-3 else "",
        "checked" + " (sample)" * (row.compared < row.elements),
    ]
    return [cell for name, cell in zip(_COLUMNS, cells, strict=True) if name in columns]


def _lines(results: Results) -> Iterator[tuple[Point, list[str]]]:
    points = arrange(results.rows).points
    order = {case: place for place, case in enumerate(dict.fromkeys(p.case for p in points))}
    firsts, columns = dict[str, Timing](), _columns(results)
    for point in sorted(points, key=lambda point: order[point.case]):
        yield point, _cells(point, firsts.get(point.case), columns)
        if point.row.timing:
            firsts.setdefault(point.case, point.row.timing)


def as_text(results: Results) -> str:
    heads = ["", "", *_columns(results)]
    lines = [heads, *([p.case, p.who, *cells] for p, cells in _lines(results))]
    return "\n".join([aligned(lines), *results.summary()])


def _name_cell(name: str) -> str:
    return f'<td class="{"words" if len(name) > _LONGEST_NAME else "name"}">{escape(name)}</td>'


def table(results: Results) -> str:
    lines, columns = list(_lines(results))[:_MOST_ROWS], _columns(results)
    has_cases = any(point.case for point, _ in lines)
    heads = '<th class="words">problem</th>' * has_cases + '<th class="words">engine</th>'
    parts = [f"<tr>{heads}{''.join(f'<th>{name}</th>' for name in columns)}</tr>"]
    previous = None
    for point, cells in lines:
        names = [point.case * (point.case != previous)] * has_cases + [point.who]
        markup = "".join(_name_cell(name) for name in names)
        if len(cells) == 1:
            style = "wrong" if point.row.status == "wrong" else "aside"
            markup += f'<td colspan="{len(columns)}" class="words {style}">{escape(cells[0])}</td>'
        else:
            markup += "".join(f"<td>{cell}</td>" for cell in cells)
        parts.append(f'<tr title="{escape(point.row.repro)}">{markup}</tr>')
        previous = point.case
    left_out = len(results) - len(lines)
    more = f'<div class="aside">and {left_out} more rows, in to_frame()</div>' * bool(left_out)
    return f"<table>{''.join(parts)}</table>{more}"


def sentences(results: Results) -> str:
    styles = dict.fromkeys(doubts(results.rows), "doubt")
    lines = ((styles.get(line, "verdict"), escape(line)) for line in results.summary())
    return "".join(f'<div class="{style}">{line}</div>' for style, line in lines)


def plot_markup(results: Results, y: str = "auto") -> str:
    """The plot, unless nothing was timed."""
    if not any(row.timing for row in results):
        return ""
    return results.plot(y)._repr_html_() or ""


def to_html(results: Results, plot: str | None = None) -> str:
    """`plot` is markup that has been drawn already."""
    body = table(results)
    if len(results) > _OPEN_ROWS and all(row.timing for row in results):
        body = (
            f"<details><summary>Table: {len(results)} rows, all checked</summary>{body}</details>"
        )
    repros = {row.repro for row in results}
    line = f"<code>{escape(results[0].repro)}</code>" if repros else ""
    line += f" and {len(repros) - 1} more" * (len(repros) > 1)
    plot = plot_markup(results) if plot is None else plot
    return framed(f'{sentences(results)}{plot}{body}<div class="aside">{line}</div>')


def framed(markup: str) -> str:
    return f"<style>{STYLE}</style>{picture.framed(markup, 'primlab-results')}"
