"""The cells of a few tensors side by side, each linked to those that it reads or is read for."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from primlab.memory.dims import Dims, dense_strides, format_dims
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.views import svg
from primlab.views.layout import grid
from primlab.views.layout.grid import Grid, key_of
from primlab.views.layout.links import Along, Indexed, Link, as_slice
from primlab.views.layout.operands import dim_names, target_of
from primlab.views.picture import GUTTER, WIDTH, Span, Spot, Text, enlarged
from primlab.views.svg import Cell, Figure

_HEIGHT = 250
_STACKED_HEIGHT = 310  # where groups or parts lie one above the other
_CELL = 21  # room for three digits
_SMALL_CELL = 17
_PER_GROUP = 3  # indices drawn of a longer group or part: its first two and its last
_MOST_PEERS = 4

Paint = Callable[[Dims], tuple[str, str] | None]  # a cell's label and colour, if it has them


def drawn_with(descriptor: Descriptor, name: str) -> list[str]:
    """An argument, the tensor that it is set against, and those with axes of their own."""
    result = descriptor.output.name
    if name != result and name not in descriptor.sources_of(result):
        return [target_of(descriptor, name), name]
    peers = [
        own.name
        for own in descriptor.tensors
        if own.name != result and target_of(descriptor, own.name) == own.name
    ]
    target = target_of(descriptor, name)
    first = max(0, peers.index(target) + 1 - _MOST_PEERS) if target in peers else 0
    names = dict.fromkeys([*peers[first : first + _MOST_PEERS], target, name, result])
    is_extra = name not in peers and not descriptor.args[name].is_output
    return sorted(names, key=lambda own: (own == result, not (is_extra and own == name)))


class _Window:
    """The visible cells of one argument."""

    def __init__(self, tensor: Indexed, axes: Sequence[str], visible: Mapping[str, Along]) -> None:
        self.tensor, self.axes = tensor, axes
        self.along = [tensor.elements(d, visible) for d in range(len(axes))]
        self._keys: dict[tuple[Along, ...], list[str]] = {}

    def key(self, index: Sequence[int]) -> str:
        return f"{self.tensor.name} {key_of(index)}"

    @cached_property
    def cells(self) -> list[Dims]:
        return list(itertools.product(*self.along))

    def keys(self, parts: tuple[Along, ...]) -> list[str]:
        """Of the visible cells among these."""
        if parts not in self._keys:
            both = zip(self.along, parts, strict=True)
            shown = ([i for i in own if i in part] for own, part in both)
            self._keys[parts] = list(map(self.key, itertools.product(*shown)))
        return self._keys[parts]


class Feeding:
    """`name` is the argument whose cells give the others their colours."""

    def __init__(
        self,
        problem: Problem,
        descriptor: Descriptor,
        name: str,
        starts: Mapping[str, int],
        pin: tuple[str, Dims] | None,
    ) -> None:
        self.descriptor, self.name, self.result = descriptor, name, descriptor.output.name
        self.map, self.target = descriptor.index_map, target_of(descriptor, name)
        names = [own for own in drawn_with(descriptor, name) if descriptor.args[own].md.count]
        self.tensors = {own: Indexed(descriptor, own) for own in names}
        self.axes = {own: dim_names(problem, descriptor, own) for own in names}
        count = max(2, len(names))
        self.room = (WIDTH - GUTTER * (count - 1)) / count
        self.cell_width = _CELL if count == 2 else _SMALL_CELL
        self.groups = {
            index.axes[0]: own.argument.group(d)
            for own in self.tensors.values()
            for d, index in enumerate(own.indices)
            if own.argument.group(d) > 1 and index.terms
        }
        self.parts = self._parts()
        self.pinned = self._pinned_point(pin)
        self.height = _STACKED_HEIGHT if self._stacked(self.result) else _HEIGHT
        spans = [self._span(axis, extent, starts) for axis, extent in self._shape().items()]
        self.spans = [s for s in spans if s.is_partial and s.axis not in self.parts]
        self.visible = {span.axis: self._indices(span) for span in spans}
        self.windows = {own: self._window(own, self.visible) for own in names}

    def _parts(self) -> dict[str, list[range]]:
        """For each axis, the stretches of it that tensors have to themselves."""
        parts: dict[str, list[range]] = {}
        for name in self.tensors.keys() & self.map.indices.keys():
            for axis, stretch in self.tensors[name].stretches().items():
                parts.setdefault(axis, []).append(stretch)
        return parts

    def _stacked(self, name: str) -> list[int]:
        """The dims that are cut into groups or parts. They go down the page, to show the cuts."""
        indices = self.map.indices[self.descriptor.args[name].spans]
        return [
            d
            for d, index in enumerate(indices[:-1])
            if len(index.terms) > 1 or self.parts.keys() & index.axes
        ]

    def _window(self, name: str, visible: Mapping[str, Along]) -> _Window:
        return _Window(self.tensors[name], self.axes[name], visible)

    def _grid(self, window: _Window, visible: Mapping[str, Along]) -> Grid:
        last, tensor = len(window.axes) - 1, window.tensor
        down = max(self._stacked(tensor.name), default=last - 1) if last else None
        indices = enumerate(self.map.indices[tensor.argument.spans])
        alike = [d for d, index in indices if any(len(visible[a]) > 1 for a in index.axes)]
        return Grid(window.axes, window.along, down, last, self.cell_width, self.room, (), alike)

    def _pinned_point(self, pin: tuple[str, Dims] | None) -> dict[str, int]:
        tensor = self.tensors.get(pin[0]) if pin else None
        if not (pin and tensor and grid.is_inside(pin[1], tensor.dims)):
            return {}
        points = (tensor.points(d, i) for d, i in enumerate(pin[1]) if tensor.dims[d] > 1)
        return {axis: part[0] for each in points for axis, part in each.items() if part}

    def _shape(self) -> dict[str, int]:
        """How many indices of each axis fit. The mask has no say, so toggling moves nothing."""
        axes, sizes = list(self.map.sizes), tuple(self.map.sizes.values())
        largest = [name for name in self.tensors if name != self.name or name == self.target]
        if self.parts:  # the whole holds them all
            largest = [self.result]

        def fits(shape: Dims) -> bool:
            spans = map(Span, axes, itertools.repeat(0), shape, sizes)
            visible = {span.axis: self._indices(span) for span in spans}
            windows = (self._window(name, visible) for name in largest)
            grids = (self._grid(window, visible) for window in windows if all(window.along))
            return all(
                g.width <= self.room and g.height <= self.height and not g.wraps for g in grids
            )

        wishes = [dict.fromkeys(reversed(range(len(sizes))), most) for most in (2, 4, 12)]
        shape = grid.fitted(sizes, (1,) * len(sizes), wishes, fits, most_cells=2048)
        return dict(zip(axes, shape, strict=True))

    def _span(self, axis: str, extent: int, starts: Mapping[str, int]) -> Span:
        size, group = self.map.sizes[axis], self.groups.get(axis, 1)
        if extent == size:
            group = 1
        elif group > 1:
            extent = min(size, max(1, extent // min(group, _PER_GROUP)) * group)
        return grid.span_of(axis, size, extent, group, starts.get(axis, 0), self.pinned.get(axis))

    def _indices(self, span: Span) -> Along:
        group = span.step
        if span.axis in self.parts and span.is_partial:
            parts = self.parts[span.axis]
        elif group > _PER_GROUP:
            parts = [range(first, first + group) for first in span.indices[::group]]
        else:
            return span.indices
        drawn = {i for part in parts for i in (*part[:2], part[-1])}
        return tuple(sorted(drawn | {self.pinned.get(span.axis, min(drawn))}))

    def notes(self) -> Iterator[Text]:
        yield from grid.part_note(self.spans)
        for axis, part in self.visible.items():
            if not isinstance(part, range) and len(part) < self.map.sizes[axis]:
                what = "part" if axis in self.parts else "group"
                words = f"Of each {what} along {axis}, only the first two and the last are drawn."
                yield Text(words, "aside")

    @cached_property
    def _shows_rows(self) -> bool:
        """Whether the argument has every axis, and the result reads it row by row."""
        if self.name not in self.map.indices or self.descriptor.is_contraction:
            return False
        is_folded = self.name == self.target and not self.map.row_dims(self.result)
        by_rows = self.descriptor.sources_of(self.result).get(self.name) or is_folded
        is_full = self.map.axes_of(self.name) == tuple(self.map.sizes)
        return bool(self.map.reduced and is_full and by_rows)

    def example(self) -> str:
        """A cell of the argument, or of the result if that reads several."""
        is_plural = (self.name == self.target and not self.parts) or self._shows_rows
        window = self.windows.get(self.result if is_plural else self.name)
        if not (window and window.cells):
            return ""
        return window.key([along[min(1, len(along) - 1)] for along in window.along])

    def figures(self) -> list[Figure]:
        paints = self._by_row if self._shows_rows else self._by_cell
        if self.name == self.target and not self._shows_rows:
            paints = self._by_tensor
        figures = (
            self._figure(self.windows[name], paint, words) for name, paint, words in paints()
        )
        return enlarged([figure for figure in figures if figure], self.height)

    def _figure(self, window: _Window, paint: Paint, caption: str) -> Figure | None:
        def cell_at(index: Dims) -> Cell:
            look = paint(index)
            return Cell(window.key(index), *look) if look else Cell(window.key(index), kind="plain")

        if not window.cells:
            return None
        title = f"{window.tensor.name} {format_dims(window.tensor.dims)}"
        return self._grid(window, self.visible).draw(cell_at, title, caption)

    def _looks(self, cells: Sequence[Dims], dims: Dims) -> dict[Dims, tuple[str, str]]:
        """Each cell's place in logical order, or among the visible ones if that is too wide."""
        strides = dense_strides(dims)
        places = [sum(map(math.prod, zip(cell, strides, strict=True))) for cell in cells]
        if svg.cell_width(map(str, places)) > self.cell_width + 1:
            places = list(range(len(cells)))
        return {cell: (str(places[n]), svg.hue(n, len(cells))) for n, cell in enumerate(cells)}

    def _by_cell(self) -> Iterator[tuple[str, Paint, str]]:
        """A cell that goes with just one cell of the argument takes that cell's look."""
        own = self.windows[self.name]
        looks = self._looks(own.cells, own.tensor.dims)
        for name, window in self.windows.items():
            link = Link(window.tensor, own.tensor)

            def paint(index: Dims, link: Link = link) -> tuple[str, str] | None:
                return looks.get(_only(link(index)))

            if name == self.name:
                yield name, looks.get, "Its cells, numbered"
            elif name in (self.target, self.result) and any(map(paint, window.cells)):
                is_source = name in self._sources(self.name)
                yield name, paint, f"Which one each cell {'goes into' if is_source else 'reads'}"
            else:
                yield name, lambda _: None, self._caption(name)

    def _by_row(self) -> Iterator[tuple[str, Paint, str]]:
        kept = [axis for axis in self.map.sizes if axis not in self.map.reduced]
        rows = list(itertools.product(*(self.visible[axis] for axis in kept)))
        looks = self._looks(rows, tuple(self.map.sizes[axis] for axis in kept))
        for name, window in self.windows.items():

            def paint(index: Dims, own: Indexed = window.tensor) -> tuple[str, str] | None:
                at = {a: p for d, i in enumerate(index) for a, p in own.points(d, i).items()}
                return looks.get(_only([at.get(axis, ()) for axis in kept]))

            rows_along = f"Its rows along {', '.join(self.map.reduced)}, numbered"
            yield name, paint, "Which row each cell reads" if name == self.result else rows_along

    def _by_tensor(self) -> Iterator[tuple[str, Paint, str]]:
        """Each part of the result has the colour of its source. Otherwise one tensor stands out."""
        sources = [name for name in self.windows if name != self.result]
        coloured = sources if self.parts else [self.name]
        hues = {name: svg.hue(n, len(coloured)) for n, name in enumerate(coloured)}
        links = {name: Link(self.tensors[self.result], self.tensors[name]) for name in coloured}
        labels = {own.name: str(n) for n, own in enumerate(self.descriptor.tensors)}

        def of_source(index: Dims) -> tuple[str, str] | None:
            found = (name for name, link in links.items() if all(link(index)))
            return next(((labels[name], hues[name]) for name in found), None)

        for name in self.windows:
            if name == self.result and self.parts:
                yield name, of_source, "Which source each cell is from"
            else:
                look = (labels[name] * bool(self.parts), hues[name]) if name in hues else None
                yield name, lambda _, look=look: look, self._caption(name)  # type: ignore[misc]

    def _caption(self, name: str) -> str:
        if name == self.result:
            return "A row times a column" * self.descriptor.is_contraction
        if self.parts and name in self.map.indices:
            return "One part"
        folded = [axis for axis in self.map.axes_of(name) if axis in self.map.reduced]
        verb = "Summed" if self.descriptor.is_contraction else "Reduced"
        return f"{verb} over {', '.join(folded)}" * bool(folded)

    def _sources(self, name: str) -> Mapping[str, bool]:
        """Those of an output, or the scale and the zero point that an input is read with."""
        if self.descriptor.args[name].is_output:
            return self.descriptor.sources_of(name)
        own = (own for own in self.tensors.values() if own.argument.is_quantization)
        return {each.name: False for each in own if each.argument.spans == name}

    def spots(self) -> dict[str, Spot]:
        links: dict[str, list[tuple[str, Link]]] = {name: [] for name in self.tensors}
        for name, reader in self.tensors.items():
            for source, by_rows in self._sources(name).items():
                if read := self.tensors.get(source):
                    whole = self.map.reduced if by_rows else ()
                    links[name].append(("reads", Link(reader, read, whole)))
                    links[source].append(("is read for", Link(read, reader, whole)))
        return {
            window.key(index): self._spot(window, index, links[name])
            for name, window in self.windows.items()
            for index in window.cells
        }

    def _spot(self, window: _Window, index: Dims, links: Sequence[tuple[str, Link]]) -> Spot:
        keys: list[str] = []
        slices: dict[str, list[str]] = {}
        for verb, link in links:
            if all(parts := link(index)):
                keys += self.windows[link.end.name].keys(parts)
                fields = ", ".join(map(as_slice, parts, link.end.dims))
                slices.setdefault(verb, []).append(f"**{link.end.name}[{fields}]**")
        words = " and ".join(f"{verb} {', '.join(each)}" for verb, each in slices.items())
        return Spot(
            f"{window.tensor.name} ({grid.named(window.axes, index)})\n{words}".strip(), keys
        )


def _only(parts: Sequence[Along]) -> Dims:
    """The one index in each part, or else an index that no cell has."""
    return tuple([part[0] if len(part) == 1 else -1 for part in parts])
