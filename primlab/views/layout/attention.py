"""Attention's broadcast picture: the mask, the tiles that it spares, and the heads that share."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from primlab.errors import PrimlabError
from primlab.memory.dims import Dims, ceil_div, format_dims
from primlab.ops.arguments import Argument
from primlab.ops.attention_descriptor import AttentionDescriptor
from primlab.ops.attention_pass import Attend
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import create
from primlab.views import svg
from primlab.views.layout.grid import part_note, span_of
from primlab.views.layout.links import as_slice
from primlab.views.picture import READOUT, Block, Picture, Span, Spot, Text
from primlab.views.svg import Cell, Figure
from primlab.words import counted, listed

_EXTENTS = {"q": 12, "k": 16, "h": 32}  # the most that are drawn
_CELL, _HEAD = 21, 23
_LEFT, _TOP = 46, 28
_SIDE = 252  # of the map of tiles
_MOST_BANDS = 64  # rows or columns of tiles that are drawn one by one
_MOST_COUNTED = 1 << 20  # rows of tiles
_SEEN, _CUT = svg.hue(0, 16), "#d97400"  # the second is drawn solid, and so is darker in grey


def pinnable(attend: Attend) -> dict[str, Dims]:
    """What has cells: one head's scores, and the heads of each input."""
    heads = {own.name: own.md.dims[-3:-2] for own in (attend.query, attend.key, attend.value)}
    return {"scores": (attend.queries, attend.keys), **heads}


def attention_picture(
    problem: Problem,
    descriptor: AttentionDescriptor,
    starts: Mapping[str, int],
    pin: tuple[str, Dims] | None,
) -> Picture:
    attend, sizes = descriptor.attend, descriptor.index_map.sizes
    blocks: list[Block] = [Text("Which keys each query sees", "heading"), *_rules(descriptor)]
    if not attend.heads * attend.queries * attend.keys:
        return Picture([*blocks, Text("A dim is 0, so there are no cells to draw.")])
    pinned = dict(zip("qk", pin[1], strict=False)) if pin and pin[0] == "scores" else {}
    # The window opens where the diagonal enters.
    first = {"k": (attend.diagonal or 0) - 2, "q": -(attend.diagonal or 0) - 2, **starts}
    spans = {
        axis: span_of(axis, sizes[axis], min(most, sizes[axis]), 1, first.get(axis, 0), at)
        for axis, most in _EXTENTS.items()
        if axis in sizes
        for at in [pinned.get(axis)]
    }
    spots: dict[str, Spot] = {}
    figures, notes = [_scores(attend, spans["q"], spans["k"], spots)], []
    if attend.diagonal is not None and (tile := _tile_of(problem)):
        figures.append(_tiles(attend, *tile))
        notes.append(_skipping(attend, *tile))
    example = next(itertools.islice(spots, min(len(spots) - 1, 3 * spans["k"].extent + 1), None))
    blocks += figures, *notes, READOUT
    if "h" in spans:
        blocks += Text("Which heads share keys", "heading"), _sharing(attend)
        blocks.append([_heads(attend, spans["h"], spots)])
    windows = [span for span in spans.values() if span.is_partial]
    return Picture([*blocks, *part_note(windows)], spots, example, windows)


def _rules(descriptor: AttentionDescriptor) -> Iterator[Text]:
    attend, at = descriptor.attend, descriptor.index_map.statement
    yield Text(
        f"A score is {attend.scale:.4g} times the sum over **d** of `{at('query')} * {at('key')}`. "
        f"A softmax over **k** makes the scores into weights, and `{at('dst')}` is the weighted "
        f"sum of `{at('value')}`."
    )
    if attend.mask:
        own = descriptor.index_map.axes_of("mask")
        shared = [axis for axis in descriptor.index_map.sizes if axis not in (*own, "d", "v")]
        does = "hides a key where it is 0" if attend.is_mask_boolean else "is added to each score"
        broadcast = f" and is broadcast along **{listed(shared)}**" if shared else ""
        yield Text(f"`{at('mask')}` {does}. It is {format_dims(attend.mask.md.dims)}{broadcast}.")
    if attend.diagonal is not None:
        reach = f"q {'-+'[attend.diagonal > 0]} {abs(attend.diagonal)}" if attend.diagonal else "q"
        share = attend.pairs / max(1, attend.queries * attend.keys)
        empty = " A query that sees no key gives zeros." * (attend.diagonal < 0)
        yield Text(
            f"The causal mask takes no memory: a query sees a key if **k ≤ {reach}**, which leaves "
            f"{share:.0%} of the scores.{empty}"
        )
    elif not attend.mask:
        yield Text("There is no mask, so every query sees every key.")


def _scores(attend: Attend, down: Span, across: Span, spots: dict[str, Spot]) -> Figure:
    """Cells that read one element of a mask have its colour, and light up together."""
    placed, queries, keys = [], down.indices, across.indices
    width = max(_CELL, svg.cell_width([str(keys[-1])]))
    for (row, q), (column, k) in itertools.product(enumerate(queries), enumerate(keys)):
        key, seen = f"scores {q},{k}", attend.keys_seen(q)
        box = _LEFT + column * width, _TOP + row * _CELL, width, _CELL
        sight = f"query {q} sees " + (f"**key[..., {as_slice(range(seen), attend.keys)}]**")
        note = f"score (q={q}, k={k}){' is hidden' * (k >= seen)}\n"
        if k >= seen:
            cell = Cell(key, kind="padding")
            spot = Spot(note + (sight if seen else "so is its row"))
        elif attend.mask:
            i, j = (at % n for at, n in zip((q, k), attend.mask.md.dims[-2:], strict=True))
            element = f"mask {i},{j}"
            cell = Cell(key, "", svg.hue(i * 5 + j, 16), member_of=element)
            spot = Spot(f"{note}reads **mask[..., {i}, {j}]**", [element])
        else:
            cell = Cell(key, "", _SEEN)
            spot = Spot(note + sight, [f"scores {q},{other}" for other in keys if other < seen])
        placed.append((box, cell))
        spots[key] = spot
    right, bottom = _LEFT + len(keys) * width, _TOP + len(queries) * _CELL
    parts = [
        svg.cells(placed),
        svg.text(_LEFT, 10, "keys, k", "start strong"),
        svg.numbers(
            ((_LEFT + (n + 0.5) * width, _TOP - 4, k) for n, k in enumerate(keys)), "faint"
        ),
        *(
            svg.text(_LEFT - 4, _TOP + n * _CELL + 14, f"q={q}", "end faint")
            for n, q in enumerate(queries)
        ),
    ]
    captions = ["Hatched ones are hidden"] * (attend.keys_seen(0) < attend.keys)
    captions += ["Colours follow the mask's elements"] * bool(attend.mask)
    title = f"One head's scores, {attend.queries}x{attend.keys}"
    return Figure("".join(parts), right + 2, bottom + 2, title, ". ".join(captions))


def _tile_of(problem: Problem) -> tuple[int, int] | None:
    """The queries and the keys that the cpu engine's kernel takes at once."""
    try:
        schedule = create(problem).schedule
    except PrimlabError:
        return None
    return (int(schedule["queries"]), int(schedule["keys"])) if "keys" in schedule else None


def _tiles_run(attend: Attend, firsts: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """For the rows of tiles that start at some queries: how many their last query reaches."""
    seen = np.minimum(firsts + rows, attend.queries) + (attend.diagonal or 0)
    return -(-seen.clip(0, attend.keys) // columns)


def _skipping(attend: Attend, rows: int, columns: int) -> Text:
    down, across = ceil_div(attend.queries, rows), ceil_div(attend.keys, columns)
    words = f"The cpu kernel takes tiles of {rows} queries by {columns} keys here."
    if down > _MOST_COUNTED:
        return Text(words)
    run = int(_tiles_run(attend, np.arange(down) * rows, rows, columns).sum())
    return Text(
        f"{words} It **skips {down * across - run:,} of {counted(down * across, 'tile')}**, since "
        "all their scores are hidden. In a tile that the diagonal cuts, it may skip more."
    )


def _tiles(attend: Attend, rows: int, columns: int) -> Figure:
    """Of many rows of tiles, one stands for several."""
    x_of, y_of = _SIDE / attend.keys, _SIDE / attend.queries
    band = rows * ceil_div(ceil_div(attend.queries, rows), _MOST_BANDS)
    firsts = np.arange(0, attend.queries, band)
    parts = [svg.rect((0, _TOP, _SIDE, _SIDE), "other", 0)]
    for first, run in zip(firsts.tolist(), _tiles_run(attend, firsts, rows, columns), strict=True):
        seen, end = attend.keys_seen(first), min(int(run) * columns, attend.keys)
        whole = seen if seen == attend.keys else seen - seen % columns
        y, height = _TOP + first * y_of, min(band, attend.queries - first) * y_of
        for start, stop, style, colour in (0, whole, "data", _SEEN), (whole, end, "solid", _CUT):
            box = start * x_of, y, (stop - start) * x_of, height
            parts.append(svg.rect(box, style, 0, f' fill="{colour}"') * (stop > start))
    lines = [f"M0 {_TOP + first * y_of:g}h{_SIDE}" for first in firsts if band == rows]
    if attend.keys <= columns * _MOST_BANDS:
        lines += (f"M{k * x_of:g} {_TOP}v{_SIDE}" for k in range(0, attend.keys, columns))
    diagonal = (attend.diagonal or 0) + 0.5
    ends = max(0, -diagonal), min(attend.queries, attend.keys - diagonal)
    line = "L".join(f"{(q + diagonal) * x_of:g} {_TOP + q * y_of:g}" for q in ends)
    parts += svg.path(lines, "hatch"), svg.path(["M", line], "edge")
    legend = ("whole", "data", _SEEN), ("cut", "solid", _CUT), ("skipped", "other", "")
    for place, (words, style, colour) in enumerate(legend):
        parts.append(
            svg.rect((place * 84, 8, 12, 12), style, 2, f' fill="{colour}"' * bool(colour))
        )
        parts.append(svg.text(place * 84 + 17, 18, words, "start small"))
    caption = "Queries go down, and keys across"
    return Figure("".join(parts), _SIDE + 2, _TOP + _SIDE + 2, "All of them, in tiles", caption)


def _group(attend: Attend, tensor: Argument) -> int:
    return attend.sharing(tensor)[-1]


def _sharing(attend: Attend) -> Text:
    key, value = _group(attend, attend.key), _group(attend, attend.value)
    if key == value == 1:
        return Text("Each head of query has its own keys and values.")
    if key != value:
        return Text(f"A head of key serves {key} of query, and a head of value {value}.")
    return Text(
        f"Groups of **{key}** heads of query share one head of key and value, which therefore take "
        f"1/{key} of the memory."
    )


def _heads(attend: Attend, span: Span, spots: dict[str, Spot]) -> Figure:
    """Under the heads of query, each head of key and of value is as wide as its group."""
    heads, tensors = span.indices, (attend.query, attend.key, attend.value)
    placed, parts = [], []
    for row, tensor in enumerate(tensors):
        group, y = _group(attend, tensor), row * (_CELL + 3)
        parts.append(svg.text(_LEFT - 5, y + 14, tensor.name, "end small strong"))
        for own in range(heads[0] // group, heads[-1] // group + 1):
            under, key = [h for h in heads if h // group == own], f"{tensor.name} {own}"
            box = _LEFT + (under[0] - span.start) * _HEAD, y, len(under) * _HEAD, _CELL
            colour = svg.hue(under[0] // _group(attend, attend.key) * 5, 16)
            placed.append((box, Cell(key, str(own), colour)))
            links = [f"{each.name} {h // _group(attend, each)}" for each in tensors for h in under]
            served = as_slice(range(own * group, (own + 1) * group), span.size)
            read = (f"**{each.name} {own // _group(attend, each)}**" for each in tensors[1:])
            use = (
                f"is read by the heads **{served}** of query" if row else f"reads {listed([*read])}"
            )
            spots[key] = Spot(f"head {own} of {tensor.name}\n{use}", [*dict.fromkeys(links)])
    return Figure(svg.cells(placed) + "".join(parts), _LEFT + len(heads) * _HEAD, 3 * (_CELL + 3))
