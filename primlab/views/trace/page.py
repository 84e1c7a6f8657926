"""A trace as HTML that shows how it ended, and the data with which `player.js` plays it."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from primlab.memory.dims import format_dims
from primlab.tracing.trace import Trace
from primlab.views import picture, svg
from primlab.views.kernel.warp import Touch, warp_figure
from primlab.views.picture import Text, fragments, framed, paragraph
from primlab.views.table import plain_table
from primlab.views.trace.findings import findings
from primlab.views.trace.maps import COLOURS, Map, axes_of, logical_levels, maps_of
from primlab.words import printable

SCRIPT = files(__package__).joinpath("player.js").read_text(encoding="utf-8")
_STYLE = files(__package__).joinpath("trace.css").read_text(encoding="utf-8") + "".join(
    f".primlab-picture rect.{state}, .primlab-trace i.{state} "
    f"{{ fill: #{bytes(colour).hex()}; background: #{bytes(colour).hex()}; }}\n"
    for state, colour in COLOURS.items()
)
_CPU_KEY = {"hit": "hits", "mixed": "up to half miss", "miss": "most miss", "idle": "untouched"}
_CUDA_KEY = {
    "hit": "coalesced, no conflict",
    "mixed": "up to half are not",
    "miss": "mostly scattered or in conflict",
    "idle": "untouched",
}


class Page(NamedTuple):
    markup: str  # with its styles; it needs no script
    data: dict[str, Any]  # JSON values, for `play(element, data)` of `SCRIPT`


def to_html(trace: Trace) -> str:
    return page_of(trace).markup


def page_of(trace: Trace) -> Page:
    maps = _maps(trace)
    parts = [
        f'<div class="heading"><b>{escape(printable(trace.name))}</b> on '
        f"<code>{escape(trace.problem.repro())}</code></div>",
        paragraph(Text(findings(trace))),
        '<div class="controls"></div>',
        f'<div class="tables">{_listing(trace)}{_counts(trace)}</div>',
        f'<div class="request">{"".join(_worst_request(trace))}</div>',
        _key(_CPU_KEY if trace.cache else _CUDA_KEY),
        f'<div class="arrays">{"".join(_arrays(trace, maps))}</div>',
        paragraph(Text(_method(trace), "aside")),
    ]
    markup = framed("".join(parts), "primlab-picture primlab-trace")
    return Page(
        f"<style>{picture.STYLE}</style><style>{_STYLE}</style>{markup}", _data(trace, maps)
    )


def picture_of(trace: Trace) -> picture.Picture:
    """How it ended, for an image."""
    arrays, heads = trace.recording.arrays, ["array", *trace.costs]
    totals = ([name, *(f"{n:,}" for n in own.values())] for name, own in _totals(trace).items())
    figures = [
        [replace(f, title=f"{array.name}: {f.title}") for f, _ in own]
        for array, own in zip(arrays, _maps(trace), strict=True)
    ]
    marks, x = list[str](), 0.0
    for state, words in (_CPU_KEY if trace.cache else _CUDA_KEY).items():
        marks += svg.rect((x, 1, 11, 11), state, 1), svg.text(x + 15, 10, words, "start small")
        x += 25 + svg.text_width(words, 10.5)
    blocks: list[picture.Block] = [
        Text(f"{trace.name} on {trace.problem.repro()}", "heading"),
        Text(findings(trace)),
        [plain_table(heads, totals, range(1, len(heads)))],
        [svg.Figure("".join(marks), x, 13)],
        *filter(None, figures),  # an empty array has none
        Text(_method(trace), "aside"),
    ]
    return picture.Picture(blocks, style=_STYLE)


def _maps(trace: Trace) -> list[Sequence[Map]]:
    costly = np.repeat(trace.is_costly, trace.costs["accesses"])
    return [maps_of(trace, number, costly) for number in range(len(trace.recording.arrays))]


def _numbers(trace: Trace, counts: dict[str, int]) -> str:
    cells = (f"{counts[kind]:,}" if counts else "" for kind in trace.costs)
    return "".join(f'<td class="count">{cell}</td>' for cell in cells)


def _table(trace: Trace, rows: Iterable[str], style: str, before: str = "", after: str = "") -> str:
    head = before + "".join(f'<th class="count">{kind}</th>' for kind in trace.costs) + after
    body = "".join(f"<tr>{cells}</tr>" for cells in rows)
    whole = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="{style}">{whole}</div>'


def _listing(trace: Trace) -> str:
    rows = (
        f'{_numbers(trace, line.counts)}<td class="number">{line.number}</td><td class="code">'
        f"{escape(printable(line.text or line.function * bool(line.counts)))}</td>"
        for line in trace.listing.values()
    )
    return _table(trace, rows, "listing", after='<th colspan="2">line</th>')


def _totals(trace: Trace) -> dict[str, dict[str, int]]:
    """Each array's counts, by their kind."""
    counts = {kind: trace.counts(kind) for kind in trace.costs}
    names = (array.name for array in trace.recording.arrays)
    return {name: {kind: own[name] for kind, own in counts.items()} for name in names}


def _counts(trace: Trace) -> str:
    rows = (f"<td>{escape(n)}</td>{_numbers(trace, own)}" for n, own in _totals(trace).items())
    return _table(trace, rows, "totals", before="<th>array</th>")


def _worst_request(trace: Trace) -> Iterator[str]:
    """The player draws the current one in its place."""
    if (warps := trace.recording.warps) and trace.costs["sectors"].any():
        step = int(trace.costs["sectors"].argmax())
        own = slice(warps.starts[step], warps.starts[step] + trace.costs["accesses"][step])
        _, line, number, is_store = trace.recording.sites[trace.step_sites[step]]
        array, starts = trace.recording.arrays[number], trace.byte[own].tolist()
        by_lane = dict(zip(warps.lanes[own].tolist(), starts, strict=True))
        what = f"{array.name} is {'written' if is_store else 'read'}"
        touch = Touch(what, [by_lane.get(lane) for lane in range(32)], array.itemsize)
        title = f"The request with the most sectors, on line {line}"
        yield from fragments([[warp_figure([touch], {}, title)]])


def _key(words: dict[str, str]) -> str:
    entries = (f'<span><i class="{state}"></i>{text}</span>' for state, text in words.items())
    return f'<div class="key aside">{"".join(entries)}</div>'


def _arrays(trace: Trace, maps: Sequence[Sequence[Map]]) -> Iterator[str]:
    for array, own in zip(trace.recording.arrays, maps, strict=True):
        what = f"{format_dims(array.md.dims)} {array.md.tag}" + ", shared memory" * array.is_shared
        what += f", in place of {array.lies_on}" * bool(array.lies_on)
        yield f'<div class="array"><div><b>{escape(array.name)}</b> {escape(what)}</div>'
        for figure, _ in own:
            words = escape(": ".join(filter(None, (figure.title, figure.caption))))
            yield f'<div class="aside">{words}</div>'
            yield svg.inline(figure, f"{figure.title} of {array.name}", "img")
        yield "</div>"


def _method(trace: Trace) -> str:
    if cache := trace.cache:
        model = (
            f"on one thread, in an LRU cache of {cache.size:,} bytes: {cache.ways} ways, "
            f"{cache.line}-byte lines, no prefetching. The compiler may keep some in registers."
        )
    else:
        model = (
            "block by block, with no cache. Local arrays count as registers. The compiler may keep "
            "more there, or join loads."
        )
    return f"These are the source's accesses, {model} `trace.bench()` measures the time."


def _data(trace: Trace, maps: Sequence[Sequence[Map]]) -> dict[str, Any]:
    arrays, sites, site, offset, warps = trace.recording
    rows = {key: row for row, key in enumerate(trace.listing)}
    # Each offset as the step from its site's last one, which a loop repeats and so packs well.
    order = np.argsort(site.astype(np.min_scalar_type(len(sites))), kind="stable")
    is_same = np.diff(site[order], prepend=-1) == 0
    moves = np.empty_like(offset)
    moves[order] = np.where(is_same, np.diff(offset[order], prepend=0), offset[order])
    columns = {"site": trace.step_sites, "costly": trace.is_costly, "move": moves, **trace.costs}
    if warps:
        columns |= {"lane": warps.lanes, "warp": warps.numbers}
    return {
        "columns": {name: _packed(values) for name, values in columns.items()},
        "kinds": list(trace.costs),
        "colours": COLOURS,
        "cache": trace.cache and trace.cache._asdict(),
        "warpsInBlock": warps and warps.per_block,
        "sites": [
            {"array": array, "row": rows[code.co_filename, line], "isStore": is_store}
            for code, line, array, is_store in sites
        ],
        "arrays": [
            {
                "name": array.name,
                "length": array.length,
                "itemsize": array.itemsize,
                "isShared": array.is_shared,
                "address": trace.addresses.get(array.name, 0),
                "axes": axes_of(array),
                "dims": array.md.padded_dims,
                "base": array.md.offset0,
                "levels": logical_levels(array),
                "rasters": [raster and raster._asdict() for _, raster in own],
            }
            for array, own in zip(arrays, maps, strict=True)
        ],
    }


def _packed(values: np.ndarray) -> tuple[int, str]:
    """The bytes of each value, and all of them deflated, in base64."""
    size = 1 if np.abs(values).max(initial=0) < 128 else 4
    return size, base64.b64encode(zlib.compress(values.astype(f"<i{size}").tobytes(), 4)).decode()
