"""The layout picture: the logical view and the memory view of a tensor, cell for cell."""

import contextlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from primlab.errors import InvalidArguments
from primlab.memory.buffer import Memory
from primlab.memory.desc import Level, MemoryDesc
from primlab.memory.dims import Dims, Window, format_dims
from primlab.views import svg
from primlab.views.layout import addresses, grid, tag_reading
from primlab.views.layout.addresses import Addresses
from primlab.views.layout.grid import MOST_ALONG_AXIS, Grid, key_of
from primlab.views.layout.sparse import sparse_picture
from primlab.views.numbers import cell_text
from primlab.views.picture import GUTTER, READOUT, WIDTH, Block, Picture, Span, Spot, Text, enlarged
from primlab.views.svg import Cell, Figure

_HALF = (WIDTH - GUTTER) / 2
_HEIGHT = 412


@dataclass(frozen=True)
class Tensor:
    """A descriptor to draw, with what is known of it besides."""

    md: MemoryDesc
    name: str = ""
    axes: Sequence[str] = ()  # used unless the tag has named them
    notes: Sequence[str] = ()
    memory: Memory | None = None

    @property
    def axis_names(self) -> Sequence[str]:
        return tuple(self.md.layout.axes or self.axes or self.md.axes)


def layout_picture(
    tensor: Tensor,
    other: Tensor | None = None,
    starts: Mapping[str, int] | None = None,
    pin: Dims = (),
) -> Picture:
    """A tensor's layout, or two layouts of it side by side. The cost follows the visible cells.

    A large tensor is drawn as a window. It begins at `starts`, by axis, and moves to hold `pin`.
    """
    md = tensor.md
    if md.encoding:
        return sparse_picture(md, tensor.axis_names, tensor.memory, starts or {}, pin)
    if reason := _why_no_cells(md):
        dims = f"{format_dims(md.dims)} {md.dtype} as **{md.tag}**" if md.dims else "No tensor"
        return Picture([Text(dims, "heading"), Text(reason)])
    view = _View([tensor, other] if other else [tensor], starts or {}, pin)
    blocks = view.compared() if other else view.alone()
    spans = [span for span in view.spans if span.is_partial]
    return Picture([*blocks, *grid.part_note(spans)], view.spots, view.example, spans)


def _why_no_cells(md: MemoryDesc) -> str:
    if md.format_kind == "undef":
        return "This is the zero descriptor, which stands for an argument that is absent."
    if md.format_kind == "any":
        return "`any` leaves the layout to the primitive: `pl.create(problem).arg_md(name)` has it."
    if md.has_runtime_dims:
        return "The dims marked * are given at execution, so there are no offsets yet."
    return "A dim is 0, so the tensor has no elements and takes no memory." * (md.count == 0)


def _offsets(md: MemoryDesc, window: Window) -> list[int]:
    """The offset of each index in a window, in logical order."""
    offsets = [md.offset0]
    for d, part in enumerate(window):
        along = md.offsets_along(d, np.arange(part.start, part.stop)).tolist()
        offsets = [offset + step for offset in offsets for step in along]
    return offsets


@dataclass
class _View:
    """One window of a tensor, in one layout or two."""

    tensors: Sequence[Tensor]
    starts: Mapping[str, int]
    pin: Dims
    spots: dict[str, Spot] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._looks: dict[Dims, tuple[str, str, str]] = {}  # key, colour and kind
        self.mds = [tensor.md for tensor in self.tensors]
        self.md, self.axes = self.mds[0], self.tensors[0].axis_names
        self.sizes = tuple(map(max, zip(*(md.padded_dims for md in self.mds), strict=True)))
        self.blocks = tuple(map(max, zip(*map(tag_reading.block_sizes, self.mds), strict=True)))
        self.blocked = [d for d, block in enumerate(self.blocks) if block > 1]
        self.down, self.across = grid.plane_of(self.sizes, self.blocked)
        self.plane = [d for d in (self.across, self.down) if d is not None]
        self.facets = [d for d, n in enumerate(self.sizes) if n > 1 and d not in self.plane]
        channels = [1] * (1 in self.facets)
        self.coloured = [*self.blocked, *channels, *self.facets, self.plane[-1]][0]
        self.shape = grid.fitted(self.sizes, self.blocks, self._wishes(), self._fits)
        if self.shape[self.coloured] == 1:
            self.coloured = self.plane[-1]
        self.spans = [self._span(d) for d in range(self.md.ndims)]
        self.window = tuple(span.indices for span in self.spans)
        self.placed = [self._placed(md, self.window) for md in self.mds]

    def _wishes(self) -> list[dict[int, int]]:
        """Whole blocks first, then a little of each axis, the padding, and short axes whole.

        More of a long axis would only repeat the pattern, and slow the browser down.
        """
        short = [d for d in (*self.plane, *reversed(self.facets)) if self.sizes[d] <= 8]
        return [
            {d: self.blocks[d] for d in self.blocked},
            dict.fromkeys(self.plane, 2) | {self.coloured: 3},
            dict.fromkeys(self.blocked, MOST_ALONG_AXIS),
            *({d: 8} for d in short if d in self.plane),
            {self.across: 8},
            *({d: 8} for d in short),
            dict.fromkeys(self.plane, 2 if self.facets else 12),
        ]

    def _fits(self, shape: Dims) -> bool:
        window = tuple(map(range, shape))
        offsets = [_offsets(md, _within(window, md.padded_dims)) for md in self.mds]
        logical = self._grid(window, svg.cell_width([str(max(offsets[0]) - self.md.offset0)]))
        heights = [Addresses(*pair).height for pair in zip(self.mds, offsets, strict=True)]
        return logical.width <= _HALF + 30 and max(logical.height, *heights) <= _HEIGHT

    def _span(self, d: int) -> Span:
        size, extent, axis = self.sizes[d], self.shape[d], self.axes[d]
        step = math.gcd(self.blocks[d], extent)
        edge = self.md.dims[d] - 1  # a padded axis opens where its data ends
        start = self.starts.get(axis, (edge - edge % step) * (size > self.md.dims[d]))
        pin = self.pin[d] if grid.is_inside(self.pin, self.sizes) else None
        return grid.span_of(axis, size, extent, step, start, pin)

    def _grid(self, window: Window, cell_width: int) -> Grid:
        blocks = tag_reading.block_sizes(self.md)
        return Grid(self.axes, window, self.down, self.across, cell_width, _HALF + 30, blocks)

    @staticmethod
    def _placed(md: MemoryDesc, window: Window) -> dict[Dims, int]:
        window = _within(window, md.padded_dims)
        return dict(zip(itertools.product(*window), _offsets(md, window), strict=True))

    @property
    def example(self) -> str:
        """An element whose offset has many terms that are not 0."""
        index = [part.start for part in self.window]
        for d, step, count, _ in (*self.md.levels[::-1], Level(self.across, 1, 2, 0)):
            if count > 1 and index[d] + step < min(self.window[d].stop, self.md.dims[d]):
                index[d] += step
        return key_of(index)

    def alone(self) -> list[Block]:
        tensor, md, placed = self.tensors[0], self.md, self.placed[0]
        if tensor.memory is None:
            inner = next((lv.dim for lv in md.levels[::-1] if lv.count > 1 and lv.stride), -1)
            base = min(placed.values()) * (max(placed.values()) > 9999)  # keeps the labels short
            logical = {index: str(offset - base) for index, offset in placed.items()}
            stored = {index: str(index[inner]) for index in placed}
            shown = "offset" + f" less {base}" * bool(base), self.axes[inner]
        else:
            values = tensor.memory.read(self.window).astype(float).ravel().tolist()
            logical = stored = dict(zip(placed, map(cell_text, values), strict=True))
            shown = "value", "value"
        figures = [
            self._grid(self.window, svg.cell_width(logical.values())).draw(
                lambda index: self._cell(index, logical[index]),
                "Logical view",
                f"Cells show their {shown[0]}; {self._colouring}",
            ),
            self._memory(
                0, stored, "Memory view", f"In address order; cells show their {shown[1]}"
            ),
        ]
        return [
            tag_reading.heading(md, self.axes, tensor.name),
            *tag_reading.facts(md, self.axes),
            *self._linked(figures),
            [tag_reading.loop_nest(md, self.axes)],
            *map(Text, tensor.notes),
        ]

    def compared(self) -> list[Block]:
        first, second = self._names
        offsets = {i: at for i, at in self.placed[0].items() if grid.is_inside(i, self.md.dims)}
        if max(offsets.values(), default=0) > 999:  # too long for a cell
            shown = "Drawn cells are numbered"
            labels = {i: str(n) for n, i in enumerate(sorted(offsets, key=offsets.__getitem__))}
        else:
            shown, labels = "Cells show their offset", {i: str(at) for i, at in offsets.items()}
        captions = f"{shown}; {self._colouring}", "Each element keeps its number and its colour"
        figures = [
            self._memory(side, labels, f"{name} in memory", captions[side])
            for side, name in enumerate(self._names)
        ]
        blocks: list[Block] = []
        nests: list[Block] = []
        for name, tensor in zip(self._names, self.tensors, strict=True):
            blocks.append(tag_reading.heading(tensor.md, self.axes, tensor.name))
            nests += (
                Text(f"The loops of {name}", "title"),
                [tag_reading.loop_nest(tensor.md, self.axes)],
            )
            nests += tag_reading.facts(tensor.md, self.axes)
        if self.md.with_dtype("f32") == self.mds[1].with_dtype("f32"):
            blocks.append(Text(f"**{first} and {second} put every element at the same offset.**"))
        return blocks + self._linked(figures) + nests

    @cached_property
    def _names(self) -> list[str]:
        return [t.name or tag_reading.spellings(t.md, self.axes)[0] for t in self.tensors]

    @property
    def _colouring(self) -> str:
        return f"colour follows {self.axes[self.coloured]}"

    def _linked(self, figures: Sequence[Figure]) -> list[Block]:
        key = addresses.legend(self.mds, "".join(figure.body for figure in figures))
        return [READOUT, enlarged(figures, _HEIGHT), [key]]

    def _memory(self, side: int, labels: Mapping[Dims, str], title: str, caption: str) -> Figure:
        md, placed = self.mds[side], self.placed[side]
        sharing: dict[int, list[Dims]] = {}
        for index, offset in placed.items():
            sharing.setdefault(offset, []).append(index)
        rows = Addresses(md, sharing or [md.offset0])
        cells = {}
        for offset in rows.offsets():
            if indices := sharing.get(offset):
                cells[offset] = self._cell(indices[0], labels.get(indices[0], ""))
                if len(indices) > 1:
                    keys = list(map(key_of, indices))
                    for index in indices:
                        key = self._cell(index, "").key
                        self.spots[key] = self.spots[key]._replace(links=keys)
            elif (found := _index_at(md, offset)) is not None:
                cell = self._cell(found, "")
                cells[offset] = cell._replace(kind="other") if cell.kind == "data" else cell
            else:
                cells[offset] = Cell(f"gap {side} {offset}", kind="gap")
                note = f"No element lies at offset **{offset}**\n{addresses.place_of(md, offset)}"
                self.spots[cells[offset].key] = Spot(note)

        def first_index(offset: int) -> str:
            return "" if cells[offset].kind == "gap" else cells[offset].key

        column = (
            (",".join(self.axes), first_index) if len(self.mds) == 1 and md.ndims <= 6 else None
        )
        return rows.draw(cells, title, caption, column)

    def _cell(self, index: Dims, label: str) -> Cell:
        if index not in self._looks:
            key, d, is_data = key_of(index), self.coloured, grid.is_inside(index, self.md.dims)
            period = self.blocks[d] if self.blocks[d] > 1 else self.shape[d]
            self._looks[index] = key, svg.hue(index[d], period), "data" if is_data else "padding"
            self.spots[key] = Spot(self._note(index, is_data))
        key, colour, kind = self._looks[index]
        return Cell(key, label, colour, kind)

    def _note(self, index: Dims, is_data: bool) -> str:
        where = f"({grid.named(self.axes, index)})" + " is padding" * (not is_data)
        lines = []
        for side, md in enumerate(self.mds):
            name = f"{self._names[side]}: " if len(self.mds) > 1 else "offset = "
            if is_data or grid.is_inside(index, md.padded_dims):
                offset = (
                    self.placed[side][index] if index in self.placed[side] else md.offset(index)
                )
                total = tag_reading.offset_sum(md, index, offset)
                lines.append(f"{name}{total}  ({addresses.place_of(md, offset)})")
            else:
                lines.append(f"{name}has no place for it")
        return "\n".join([where, *lines])


def _within(window: Window, dims: Dims) -> Window:
    return tuple(range(p.start, min(p.stop, size)) for p, size in zip(window, dims, strict=True))


def _index_at(md: MemoryDesc, offset: int) -> Dims | None:
    with contextlib.suppress(InvalidArguments):
        return md.index(offset)
    return None
