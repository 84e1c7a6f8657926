"""The logical view of a tensor of any rank: a plane of two axes, repeated along the others."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from primlab.errors import InvalidArguments
from primlab.memory.dims import Dims, ceil_div, format_dims, integers
from primlab.views import svg
from primlab.views.picture import Span, Text
from primlab.views.svg import Box, Cell, Figure

CELL_HEIGHT = 15
MOST_ALONG_AXIS = 32
_PANE_GAP = 8
_TICK_HEIGHT = 12


@dataclass(frozen=True)
class Grid:
    """The indices in `window`, as panes with the dim `down` for rows and `across` for columns.

    Panes follow each other along the last of the remaining dims. The others start a new band.
    """

    axes: Sequence[str]
    window: Sequence[Sequence[int]]
    down: int | None
    across: int
    cell_width: int
    room: float  # the width at which a band wraps
    blocks: Dims = ()  # the size of the boxes to outline, along each dim
    labelled: Sequence[int] = ()  # dims that get panes even if they have just one index

    @cached_property
    def _facets(self) -> list[int]:
        plane = self.down, self.across
        several = (d for d, part in enumerate(self.window) if len(part) > 1 or d in self.labelled)
        return [d for d in several if d not in plane]

    @property
    def _rows(self) -> Sequence[int]:
        return (0,) if self.down is None else self.window[self.down]

    def _longest_label(self, dims: Iterable[int]) -> float:
        label = " ".join(f"{self.axes[d]}={self.window[d][-1]}" for d in dims)
        return svg.text_width(label, 12.5)

    @cached_property
    def _margin(self) -> float:
        plane = [d for d in (self.down, self.across) if d is not None]
        labels = [
            *(self._longest_label([d]) for d in plane),
            self._longest_label(self._facets[:-1]),
        ]
        return round(max(labels)) + 5 + 3 * (len(self._facets) > 1)

    @cached_property
    def _column(self) -> int:
        return max(self.cell_width, svg.cell_width([str(self.window[self.across][-1])]))

    @cached_property
    def _pane(self) -> tuple[float, float]:
        width = max(
            len(self.window[self.across]) * self._column, self._longest_label(self._facets[-1:])
        )
        height = len(self._rows) * CELL_HEIGHT + _TICK_HEIGHT * (1 + bool(self._facets))
        return round(width) + _PANE_GAP, height + _PANE_GAP

    @cached_property
    def _panes_in_band(self) -> int:
        return len(self.window[self._facets[-1]]) if self._facets else 1

    @cached_property
    def _panes_in_row(self) -> int:
        fitting = int((self.room - self._margin + _PANE_GAP) // self._pane[0])
        return max(1, min(self._panes_in_band, fitting))

    @property
    def wraps(self) -> bool:
        return self._panes_in_row < self._panes_in_band

    @property
    def width(self) -> float:
        return self._margin + self._panes_in_row * self._pane[0] - _PANE_GAP + 1

    @property
    def height(self) -> float:
        bands = math.prod(len(self.window[d]) for d in self._facets[:-1])
        rows = bands * ceil_div(self._panes_in_band, self._panes_in_row)
        return rows * self._pane[1] - _PANE_GAP + 1

    def draw(self, cell_at: Callable[[Dims], Cell], title: str, caption: str) -> Figure:
        placed: list[tuple[Box, Cell]] = []
        marks: list[str] = []
        edges: list[str] = []
        row = -1
        index = [part[0] for part in self.window]
        panes = itertools.product(*(self.window[d] for d in self._facets))
        for number, pane in enumerate(panes):
            column = number % self._panes_in_band % self._panes_in_row
            row += column == 0
            left = self._margin + column * self._pane[0]
            top = row * self._pane[1] + _TICK_HEIGHT * (1 + bool(self._facets))
            for d, i in zip(self._facets, pane, strict=True):
                index[d] = i
            marks += self._labels(index, left, top, is_first=column == 0)
            edges += self._edges(left, top)
            for y, i in enumerate(self._rows):
                if self.down is not None:
                    index[self.down] = i
                for x, j in enumerate(self.window[self.across]):
                    index[self.across] = j
                    box = left + x * self._column, top + y * CELL_HEIGHT, self._column, CELL_HEIGHT
                    placed.append((box, cell_at(tuple(index))))
        body = svg.cells(placed) + svg.path(edges, "edge") + "".join(marks)
        return Figure(body, self.width, self.height, title, caption)

    def _labels(self, index: list[int], left: float, top: float, is_first: bool) -> Iterator[str]:
        names = [f"{self.axes[d]}={index[d]}" for d in self._facets]
        if names:
            yield svg.text(left + 1, top - 15, names[-1], "start small strong")
        ticks = enumerate(self.window[self.across])
        yield svg.numbers(
            ((left + (x + 0.5) * self._column, top - 3, i) for x, i in ticks), "faint"
        )
        if not is_first:
            return
        if names[:-1]:
            yield svg.text(left - 7, top - 15, " ".join(names[:-1]), "end small strong")
        yield svg.text(left - 3, top - 3, f"{self.axes[self.across]}=", "end")
        if self.down is not None:
            for y, i in enumerate(self._rows):
                label, style = (i, "end faint") if y else (f"{self.axes[self.down]}={i}", "end")
                yield svg.text(left - 3, top + y * CELL_HEIGHT + 11, label, style)

    def _edges(self, left: float, top: float) -> Iterator[str]:
        """The outlines of blocks. One that the window cuts stays open on that side."""
        if math.prod(self.blocks) == 1:
            return
        columns, rows = self.window[self.across], self._rows
        for x in _block_edges(columns, self.blocks[self.across]):
            yield f"M{left + x * self._column:g} {top:g}v{len(rows) * CELL_HEIGHT}"
        for y in _block_edges(rows, 1 if self.down is None else self.blocks[self.down]):
            yield f"M{left:g} {top + y * CELL_HEIGHT:g}h{len(columns) * self._column}"


def _block_edges(indices: Sequence[int], block: int) -> list[int]:
    return [place for place, i in enumerate((*indices, indices[-1] + 1)) if i % block == 0]


def plane_of(dims: Dims, preferred: Iterable[int] = ()) -> tuple[int | None, int]:
    """The dims for rows and for columns: the preferred ones, then the last that are not 1."""
    others = [d for d in reversed(range(len(dims))) if dims[d] > 1] or [len(dims) - 1]
    chosen = sorted(list(dict.fromkeys([*preferred, *others]))[:2])
    return (chosen[0], chosen[1]) if len(chosen) == 2 else (None, chosen[0])


def fitted(
    sizes: Dims,
    blocks: Dims,
    wishes: Iterable[Mapping[int, int]],
    fits: Callable[[Dims], bool],
    most_cells: int = 288,
) -> Dims:
    """The shape of a window that `fits`: the whole tensor, or else as much as the wishes get.

    A wish maps dims to extents. Its dims grow in turn, by whole blocks once they hold one.
    """
    if math.prod(sizes) <= 1.5 * most_cells and fits(sizes):  # a whole tensor is worth more cells
        return sizes
    shape = [1] * len(sizes)
    for wish in wishes:
        growing = list(wish)
        while growing:
            d = growing.pop(0)
            larger = shape.copy()
            larger[d] = (
                min(2 * shape[d], blocks[d]) if shape[d] < blocks[d] else shape[d] + blocks[d]
            )
            is_wanted = larger[d] <= min(wish[d], sizes[d], MOST_ALONG_AXIS)
            if is_wanted and math.prod(larger) <= most_cells and fits(tuple(larger)):
                shape = larger
                growing.append(d)
    return tuple(shape)


def span_of(axis: str, size: int, extent: int, step: int, start: int, pin: int | None) -> Span:
    """The span nearest to `start` that lies inside the axis and holds the pinned index."""

    def inside(start: int) -> int:
        return size - extent if start >= size - extent else max(0, start - start % step)

    start = inside(start)
    if pin is not None and not start <= pin < start + extent:
        start = inside(pin - pin % extent)
    return Span(axis, start, extent, size, step)


def part_note(spans: Sequence[Span]) -> list[Text]:
    """Says which part of a large tensor is drawn."""
    parts = [
        f"{axis} = {start}" + f" to {start + extent - 1}" * (extent > 1) + f" of {size}"
        for axis, start, extent, size, _ in spans
    ]
    return [Text(f"Drawn in part: {', '.join(parts)}.", "aside")] * bool(parts)


def key_of(index: Iterable[int]) -> str:
    return ",".join(map(str, index))


def named(axes: Sequence[str], index: Iterable[int]) -> str:
    return ", ".join([f"{axis}={i}" for axis, i in zip(axes, index, strict=True)])


def is_inside(index: Dims, dims: Dims) -> bool:
    return (
        len(index) == len(dims)
        and min(index, default=0) >= 0
        and all(map(operator.lt, index, dims))
    )


def checked_index(index: Iterable[int], dims: Dims) -> Dims:
    index = integers(index, "an index")
    if not is_inside(index, dims):
        raise InvalidArguments(
            f"the index {index} is outside {format_dims(dims)}: give one number a dim, from 0"
        )
    return index
