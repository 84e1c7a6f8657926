"""A contraction's blocks, drawn on its operands: the whole matmul, and then one block enlarged."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from primlab.engines.outline import Blocking, Cut
from primlab.memory.dims import ceil_div
from primlab.views import svg
from primlab.views.picture import Block, Spot, Text
from primlab.views.svg import Figure
from primlab.words import counted, listed

_MOST_PARTS = 10  # along one dim; of more, those in the middle are left out
_SIDE, _DEEPEST, _NARROWEST, _LEAST_PART = 150, 110, 26, 13  # pixels
_GAP, _LEFT_OUT, _LINE = 8, 12, 13
_COLOURS = "#4491ef", "#f4a81d", "#00cb92", "#c371cf"  # of threads, which are numbered too


class _Part(NamedTuple):
    """One block along one dim."""

    number: int
    indices: range
    start: float  # in pixels
    extent: float


def blocks_of(blocking: Blocking | None, spots: dict[str, Spot]) -> list[Block]:
    """The two figures, under a line that says which matmul they are of."""
    if blocking is None or not all(sizes := [extent.size for extent in blocking.extents]):
        return []
    outer, inner = blocking.outer, blocking.inner
    figures = [_figure(blocking, sizes, outer, "outer", blocking.owner, spots)]
    if inner:
        sizes = [*map(min, sizes, (*outer.sizes[:2], inner.sizes[2]))]
        figures.append(_figure(blocking, sizes, inner, "inner", None, spots))
    dims = [
        f"{letter} = {extent.size:,}"
        + f" over {extent}" * (str(extent) not in ("", letter.lower()))
        for letter, extent in zip("MNK", blocking.extents, strict=True)
    ]
    first = f" The first of {blocking.batch:,} such matmuls is drawn." * (blocking.batch > 1)
    return [Text(f"The matmul has {listed(dims)}.{first}", "aside"), figures]


def _parts(size: int, step: int, pixels: float, start: float) -> list[_Part]:
    """As wide as their share of `size`, but never too narrow for a number."""
    count = ceil_div(size, step)
    numbers = range(count) if count <= _MOST_PARTS else [*range(_MOST_PARTS - 2), count - 1]
    shown = [range(n * step, min(size, (n + 1) * step)) for n in numbers]
    scale, parts = pixels / sum(map(len, shown)), []
    for place, (number, indices) in enumerate(zip(numbers, shown, strict=True)):
        start += _LEFT_OUT * (number > place)
        parts.append(_Part(number, indices, start, max(_LEAST_PART, round(len(indices) * scale))))
        start += parts[-1].extent
    return parts


def _end(parts: Sequence[_Part]) -> float:
    return parts[-1].start + parts[-1].extent


def _span(letter: str, part: _Part) -> str:
    return f"{letter} {part.indices[0]:,} to {part.indices[-1]:,}"


def _figure(
    blocking: Blocking,
    sizes: Sequence[int],
    cut: Cut,
    key: str,
    owner: Callable[[int, int], int] | None,
    spots: dict[str, Spot],
) -> Figure:
    """Left lies beside the result and right above it, so a block's factors are in line with it."""
    (m, n, k), (left, right, result) = sizes, blocking.operands
    height, width, depth = (max(_NARROWEST, size * _SIDE / max(m, n)) for size in sizes)
    depth = min(depth, _DEEPEST)
    across, down = (_parts(k, cut.sizes[2], depth, start) for start in (0, _LINE + 8))
    columns = _parts(n, cut.sizes[1], width, _end(across) + _GAP)
    rows = _parts(m, cut.sizes[0], height, _end(down) + _GAP)

    def cell(name: str, row: _Part, column: _Part, **looks: str) -> tuple[svg.Box, svg.Cell]:
        box = column.start, row.start, column.extent, row.extent
        return box, svg.Cell(f"{key} {name} {row.number} {column.number}", **looks)

    def factor(name: str, row: _Part, column: _Part, letters: str) -> tuple[svg.Box, svg.Cell]:
        is_first = not (row if name == left else column).number
        placed = cell(name, row, column, colour=_COLOURS[0], kind="data" if is_first else "plain")
        where = f"{_span(letters[0], row)}, {_span(letters[1], column)}"
        spots[placed[1].key] = Spot(f"**{name}**: {where}")
        return placed

    placed = [factor(left, *pair, "MK") for pair in itertools.product(rows, across)]
    placed += [factor(right, *pair, "KN") for pair in itertools.product(down, columns)]
    for row, column in itertools.product(rows, columns):
        thread = owner(row.number, column.number) if owner else 0
        kind = "data" if owner or not (row.number or column.number) else "plain"
        label = str(thread) if owner else ""
        colour = _COLOURS[thread % len(_COLOURS)]
        placed.append(cell(result, row, column, label=label, colour=colour, kind=kind))
        spots[placed[-1][1].key] = Spot(
            f"**A {cut.name} of {result}**: {_span('M', row)}, {_span('N', column)}"
            + f", on thread {thread}" * bool(owner)
            + f"\nIt sums over the lit parts of {left} and {right}.",
            [f"{key} {left} {row.number} {own.number}" for own in across]
            + [f"{key} {right} {own.number} {column.number}" for own in down],
        )

    side, bottom = _end(columns), _end(rows)
    labels = cut.labels
    first_row, first_column, first_step = rows[0], columns[0], down[0]
    brackets = (
        f"M{side + 2} {first_row.start + 1}h4v{first_row.extent - 2}h-4",
        f"M{first_column.start + 1} {first_step.start - 2}v-4h{first_column.extent - 2}v4",
        f"M{side + 2} {first_step.start + 1}h4v{first_step.extent - 2}h-4",
    )
    beside, strong = side + 10, "small strong start"
    body = [
        svg.cells(placed),
        svg.path(brackets, "edge"),
        svg.text(beside, first_row.start + first_row.extent / 2 + 4, labels[0], strong),
        svg.text(first_column.start, _LINE - 3, labels[1], strong),
        svg.text(beside, first_step.start + first_step.extent / 2 + 4, labels[2], strong),
        *_named(left, m, k, 0, bottom + _LINE, "start"),
        *_named(result, m, n, max(first_column.start, _name_width(m, k)), bottom + _LINE, "start"),
        *_named(right, k, n, first_column.start - 5, _end(down) - _LINE - 3, "end"),
        *_left_out(columns, (down, rows), is_across=True),
        *_left_out(across, (rows,), is_across=True),
        *_left_out(rows, (across, columns), is_across=False),
        *_left_out(down, (columns,), is_across=False),
    ]
    indent = max(0, _name_width(k, n) - first_column.start)  # room for the name of right
    reach = beside + max(svg.text_width(label, 11) for label in labels)
    count = counted(ceil_div(m, cut.sizes[0]) * ceil_div(n, cut.sizes[1]), cut.name)
    title = f"{result if key == 'outer' else f'One {blocking.outer.name}'} in {count}"
    moved = f'<g transform="translate({indent:g} 0)">{"".join(body)}</g>'
    return Figure(moved, indent + reach, bottom + 2 * _LINE + 3, title, cut.caption)


def _name_width(rows: int, columns: int) -> float:
    return svg.text_width(f"{rows:,} x {columns:,}", 10) + 6


def _named(name: str, rows: int, columns: int, x: float, y: float, anchor: str) -> list[str]:
    return [
        svg.text(x, y, name, f"small mono {anchor}"),
        svg.text(x, y + _LINE - 1, f"{rows:,} x {columns:,}", f"faint {anchor}"),
    ]


def _left_out(
    parts: Sequence[_Part], others: Sequence[Sequence[_Part]], is_across: bool
) -> list[str]:
    """Dotted lines through the gap where parts are left out, in each operand that has the dim."""
    if parts[-1].number < len(parts):
        return []
    at = parts[-1].start - _LEFT_OUT / 2
    steps = (
        f"M{at} {own[0].start}V{_end(own)}" if is_across else f"M{own[0].start} {at}H{_end(own)}"
        for own in others
    )
    return [svg.path(steps, "skip")]
