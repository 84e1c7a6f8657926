"""The window picture: src, the kernel and dst, cell for cell, and one window in memory."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dims import Dims, format_dims
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.views import svg
from primlab.views.layout import grid
from primlab.views.layout.grid import key_of
from primlab.views.layout.links import Along, as_slice
from primlab.views.picture import DETAIL, READOUT, WIDTH, Block, Picture, Span, Spot, Text
from primlab.views.svg import Cell, Figure
from primlab.views.window import planes, sizes
from primlab.views.window.cache_lines import MOST_ELEMENTS, Comparison, channel_colour
from primlab.views.window.field import Dim, Field, ScalingDim, Side, has_window, inside
from primlab.words import counted

_HEIGHT = 216
_CELL_SIZES = 9, 24
_CHANNELS = 8  # drawn of each tensor


class _Room(NamedTuple):
    """How much of one dim is drawn."""

    places: int
    whole: int  # or all of them, if there are no more than this
    usual: int  # indices under those places
    most: int  # and under a large window


class _Joined(NamedTuple):
    """What goes with one index along one dim."""

    part: range  # of the other tensor
    words: str
    drawn: Sequence[object]  # its indices in the plane, with the padding, or its keys in the strip
    taps: Sequence[str]


_ROOMS = {
    1: [_Room(12, 16, 24, 32)],
    2: [_Room(4, 8, 13, 16), _Room(6, 8, 15, 32)],
    3: [_Room(2, 2, 4, 4), _Room(3, 4, 7, 7), _Room(3, 4, 7, 7)],
}


def window_picture(
    problem: Problem,
    descriptor: Descriptor,
    starts: Mapping[str, int] | None = None,
    pin: tuple[str, Dims] | None = None,
) -> Picture:
    """`pin` is a tensor and an index. The cost follows the visible cells."""
    if not has_window(problem):
        words = "Convolution, deconvolution, pooling and resampling have one."
        return Picture([Text(f"{problem.driver} has no window", "heading"), Text(words)])
    field = Field(descriptor)
    blocks: list[Block] = [sizes.heading(field)]
    formulas = *sizes.output_size(problem, field), *sizes.as_matmul(field)
    if 0 in field.src.dims + field.dst.dims:
        return Picture([*blocks, *formulas, Text("A dim is 0, so there are no cells to draw.")])
    view = _View(field, starts or {}, pin)
    spans = [span for span in view.spans if span.is_partial]
    blocks += READOUT, view.figures(), *formulas, *view.in_memory()
    blocks += grid.part_note(spans)
    return Picture(blocks, view.spots(), view.key(field.placed, view.focus[field.placed]), spans)


def _covered(dim: Dim, places: range) -> range:
    """The indices under some places, and those up to the next place that nothing reads."""
    first = dim.taps(places[0])[0]
    after = dim.size if places.stop == dim.places else dim.taps(places.stop)[0]
    return range(first if places.start else min(0, first), max(after, dim.taps(places[-1])[-1] + 1))


def _extent(dim: Dim, room: _Room) -> int:
    """More of a long dim would only repeat the pattern, and slow the browser down."""
    most = dim.places if dim.places <= room.whole else room.places
    for count in range(most, 1, -1):
        if len(_covered(dim, range(count))) <= room.usual:
            return count
    return min(dim.places, 2 if 2 * dim.kernel <= room.most else 1)


def _shown(dim: Dim, places: range, most: int, pin: int | None) -> Along:
    """Of a wide window only the taps, and of a large one only the first taps and the last."""
    if len(covered := _covered(dim, places)) <= most:
        return covered
    taps = {i for place in places for i in planes.abridged(dim.taps(place), most)}
    shown = planes.abridged(sorted(taps), most)
    return shown if pin is None else sorted({*shown, pin})


def _typical(dim: Dim, places: range) -> int:
    return max(places[1:] or places, key=lambda place: len(inside(dim.taps(place), dim.size)))


def _place_near(dim: Dim, index: int) -> int:
    """The last place that starts at an index or before it."""
    return max(0, bisect.bisect_right(range(dim.places), index, key=lambda p: dim.taps(p)[0]) - 1)


class _View:
    """The part that is drawn. Each tensor's plane and strip cross at its `focus`."""

    def __init__(
        self, field: Field, starts: Mapping[str, int], pin: tuple[str, Dims] | None
    ) -> None:
        self.field, slid, placed = field, field.slid, field.placed
        self.pinned = {
            side: pin[1]
            for side in (slid, placed)
            if pin and pin[0] == side.name and grid.is_inside(pin[1], side.dims)
        }
        group_size = min(_CHANNELS // 2, max(slid.group_size, placed.group_size))
        group = next((at[1] // side.group_size for side, at in self.pinned.items()), None)
        axis, extent = "g" if field.weights else "c", min(field.groups, _CHANNELS // group_size)
        self.spans = [grid.span_of(axis, field.groups, extent, 1, starts.get(axis, 0), group)]
        rooms = _ROOMS[len(field.dims)]
        self.spans += (self._span(d, room, starts) for d, room in enumerate(rooms))
        groups, *places = (span.indices for span in self.spans)
        pins = self.pinned[slid][2:] if slid in self.pinned else [None] * len(rooms)
        self.along: dict[Side, Sequence[Along]] = {
            placed: places,
            slid: list(map(_shown, field.dims, places, (room.most for room in rooms), pins)),
        }
        self.taps = [
            planes.abridged(range(dim.kernel), min(room.most, 16))
            for dim, room in zip(field.dims, rooms, strict=True)
        ]
        self.focus = self._foci(groups[0] if group is None else group, places) | self.pinned
        self.channels = {
            side: [
                c
                for g in groups
                for c in planes.abridged(side.channels(g), max(2, _CHANNELS // extent), at[1])
            ]
            for side, at in self.focus.items()
        }
        self._keys = {
            side: {at: self.key(side, (*self.focus[side][:2], *at)) for at in self._cells(side)}
            for side in (slid, placed)
        }
        self.memory = self._comparison()
        self._joined = functools.cache(self._joined_along)

    def _comparison(self) -> Comparison | None:
        """Of the window of each cell that is drawn."""
        field, slid, placed = self.field, self.field.slid, self.field.placed
        if slid.group_size * math.prod(min(d.kernel, d.size) for d in field.dims) > MOST_ELEMENTS:
            return None
        n, c, *position = self.focus[placed]
        indices = [(n, c, *at) for at in self._cells(placed)]
        indices += ((n, own, *position) for own in self.channels[placed])
        windows = dict.fromkeys(field.partners(placed, index) for index in indices)
        return Comparison(field.descriptor.args[slid.name].md, field.axes, windows)

    def _span(self, d: int, room: _Room, starts: Mapping[str, int]) -> Span:
        field, dim = self.field, self.field.dims[d]
        axis = "oi"[field.is_transposed] + field.axes[d]
        elements = field.slid.group_size * math.prod(own.kernel for own in field.dims)
        affordable = max(1, int((MOST_ELEMENTS / elements) ** (1 / len(field.dims))))
        extent = min(_extent(dim, room), affordable)
        span = grid.span_of(axis, dim.places, extent, 1, starts.get(axis, 0), None)
        for side, index in self.pinned.items():
            i = index[2 + d]
            if side is field.placed:
                return grid.span_of(axis, dim.places, extent, 1, span.start, i)
            if i not in _covered(dim, span.indices):
                return grid.span_of(axis, dim.places, extent, 1, span.start, _place_near(dim, i))
        return span

    def _foci(self, group: int, places: Sequence[range]) -> dict[Side, Dims]:
        """A place whose window is whole, if one is drawn, and the element where it starts."""
        field = self.field
        n = next((index[0] for index in self.pinned.values()), 0)
        place = list(map(_typical, field.dims, places))
        pairs = zip(field.dims, place, strict=True)
        under = [min(max(0, dim.taps(p)[0]), dim.size - 1) for dim, p in pairs]
        return {
            side: (n, group * side.group_size, *position)
            for side, position in ((field.placed, place), (field.slid, under))
        }

    def _cells(self, side: Side) -> Iterable[Dims]:
        return itertools.product(*self.along[side])

    @staticmethod
    def key(side: Side, index: Dims) -> str:
        if grid.is_inside(index, side.dims):
            return f"{side.name} {key_of(index)}"
        return f"padding {key_of(index[2:])}"

    def _channel_key(self, side: Side, c: int) -> str:
        n, _, *position = self.focus[side]
        return f"{side.name} {key_of((n, c, *position))} channel"

    def figures(self) -> list[Figure]:
        field = self.field
        shapes = [*self.along.values(), *[self.taps] * bool(field.weights)]
        columns = sum(len(own[-1]) * (len(own[0]) if len(own) == 3 else 1) for own in shapes)
        rows = max(len(own[-2]) if len(own) > 1 else 1 for own in shapes)
        fitting = min((WIDTH - 260) // columns, _HEIGHT // rows)
        size = min(max(_CELL_SIZES[0], fitting), _CELL_SIZES[1])
        src, dst = (self._tensor(side, size) for side in (field.src, field.dst))
        return [src, self._kernel(size), dst] if field.weights else [src, dst]

    def _tensor(self, side: Side, size: int) -> Figure:
        def cell_at(at: Dims) -> Cell:
            key = self._keys[side][at]
            return Cell(key, kind="padding" if key.startswith("padding") else "plain")

        def channel(c: int) -> Cell:
            return Cell(self._channel_key(side, c), str(c), channel_colour(c), "data", "channel")

        names, along = self.field.axes, self.along[side]
        body, width, height = planes.plane(names, along, size, cell_at)
        left = planes.margin(names, along)
        strip, right = planes.strip(self.channels[side], side.group_size, left, height + 8, channel)
        caption = f"Channel {self.focus[side][1]}"
        if 'class="padding"' in body:
            caption += f"; hatched is {'cut off' if self.field.is_transposed else 'padding'}"
        title = f"{side.name} {format_dims(side.dims)}"
        return Figure(body + strip, max(width, right), height + 30, title, caption)

    def _kernel(self, size: int) -> Figure:
        name = self.field.weights
        names = [f"k{axis}" for axis in self.field.axes]
        body, width, height = planes.plane(
            names, self.taps, size, lambda tap: Cell(f"tap {key_of(tap)}", kind="plain")
        )
        dims = self.field.descriptor.args[name].md.dims
        title = f"{name} {format_dims(dims)}"
        return Figure(body, max(width, svg.text_width(title, 14.5)), height, title, "The taps")

    def in_memory(self) -> Iterator[Block]:
        if not self.memory:
            yield Text(f"The cache lines of more than {MOST_ELEMENTS:,} elements are not counted.")
            return
        dtype = self.field.descriptor.args[self.field.slid.name].md.dtype
        words = [
            f"A row is a {ALIGNMENT}-byte cache line of {self.memory.per_line} {dtype}, and a "
            "colour is a channel. The next window reuses many lines, so a count is not a time.",
            "A kernel can take the windows of neighbouring channels together: the second bar "
            "counts their lines." * self.memory.has_neighbours,
        ]
        yield from (DETAIL, Text(" ".join(words).strip(), "aside"))

    def spots(self) -> dict[str, Spot]:
        field, spots = self.field, {}
        for side in field.placed, field.slid:
            n, c, *position = self.focus[side]
            for at, key in self._keys[side].items():
                is_padding = key.startswith("padding")
                spots[key] = self._padding(at) if is_padding else self._spot(side, (n, c, *at))
            for c in self.channels[side]:
                spot = self._spot(side, (n, c, *position))
                own = self._visible(side, [range(i, i + 1) for i in position])
                spots[self._channel_key(side, c)] = spot._replace(links=[*spot.links, *own])
        for tap in itertools.product(*self.taps) if field.weights else ():
            spots[f"tap {key_of(tap)}"] = self._tap(tap)
        return spots

    def _visible(self, side: Side, parts: Iterable[Along]) -> list[str]:
        pairs = zip(self.along[side], parts, strict=True)
        cells = itertools.product(*([i for i in own if i in part] for own, part in pairs))
        return [self._keys[side][at] for at in cells]

    @functools.cached_property
    def _channel_keys(self) -> dict[Side, dict[int, str]]:
        return {s: {c: self._channel_key(s, c) for c in own} for s, own in self.channels.items()}

    def _joined_along(self, side: Side, d: int, i: int) -> _Joined:
        field, other = self.field, self.field.other(side)
        part = field.partners_along(side, d, i)
        words = as_slice(part, other.dims[d]) if part else ""
        if d < 2:
            keys = [key for c, key in self._channel_keys[other].items() if d and c in part]
            return _Joined(part, words, keys, [])
        dim, taps = field.dims[d - 2], self.taps[d - 2] * bool(field.weights)
        if side is field.placed:
            reached, taps = dim.taps(i), [tap for tap in taps if dim.taps(i)[tap] in part]
        else:
            reached, taps = part, [tap for tap in taps if i in _met_by(dim, tap)]
        drawn = [j for j in self.along[other][d - 2] if j in reached]
        return _Joined(part, words, drawn, [*map(str, taps)])

    def _spot(self, side: Side, index: Dims) -> Spot:
        field, other = self.field, self.field.other(side)
        joined = [self._joined(side, d, i) for d, i in enumerate(index)]
        parts, words, drawn, taps = zip(*joined, strict=True)
        links = [self._keys[other][at] for at in itertools.product(*drawn[2:])]
        links += (f"tap {','.join(tap)}" for tap in itertools.product(*taps[2:]))
        links.append(self._channel_keys[side][index[1]])
        element = f"{side.name}{list(index)}"
        note = f"{element} {field.verb(side)} "
        if count := math.prod(map(len, parts)):
            links += drawn[1]
            factors = counted(len(parts[1]), "channel"), *(str(len(part)) for part in parts[2:])
            note += f"**{other.name}[{', '.join(words)}]**\n"
            note += f"{f' {sizes.TIMES} '.join(factors)} = {counted(count, 'element')}"
        else:
            note += f"no element of {other.name}\n"
        if side is field.slid:
            return Spot(note, links)
        title = f"**In memory**, the window of {element} touches these cache lines of {other.name}:"
        detail: list[Block] = [Text(title), self.memory.figures(parts)] if self.memory else []
        return Spot(note + self._remark(index[2:], parts), links, detail)

    def _remark(self, place: Dims, parts: Sequence[range]) -> str:
        """On the taps in the padding, or the weights of an interpolation."""
        pairs = list(zip(self.field.dims, place, strict=True))
        weights = [
            f"{', '.join(f'{w:.3g}' for w in dim.scaling.reach(i, True).coefficients)} along {axis}"
            for (dim, i), axis in zip(pairs, self.field.axes, strict=True)
            if isinstance(dim, ScalingDim) and dim.is_linear
        ]
        taps = math.prod(len(dim.taps(i)) for dim, i in pairs)
        outside = taps - math.prod(map(len, parts[2:]))
        if weights:
            return f", weighted {' and '.join(weights)}"
        return f"{'; ' * (outside < taps)}padding is under {outside} of {taps} taps" * bool(outside)

    def _padding(self, at: Dims) -> Spot:
        field = self.field
        meanings = {"max": "is never the largest", "avg_np": "is left out of the average"}
        meaning = meanings.get(str(field.descriptor.alg), "counts as 0")
        if field.descriptor.output.name == field.slid.name:
            meaning = "drops what would go there"
        holders = (dim.holders(i) for dim, i in zip(field.dims, at, strict=True))
        note = f"({grid.named(field.axes, at)}) is padding\nIt takes no memory, and {meaning}."
        return Spot(note, self._visible(field.placed, holders))

    def _tap(self, tap: Dims) -> Spot:
        field, slid = self.field, self.field.slid
        met = list(map(_met_by, field.dims, tap))
        parts = [range(n) for n in slid.dims[:2]] + list(map(inside, met, slid.dims[2:]))
        partners = "only padding"
        if all(parts):
            partners = f"**{slid.name}[{', '.join(map(as_slice, parts, slid.dims))}]**"
        note = f"{field.weights}[..., {', '.join(map(str, tap))}] meets {partners}"
        return Spot(f"{note}\nas the window visits every place", self._visible(slid, met))


@functools.lru_cache(256)
def _met_by(dim: Dim, tap: int) -> range:
    """The indices that one tap meets, place after place."""
    first, second = dim.taps(0)[tap], dim.taps(1)[tap]
    return range(first, dim.taps(dim.places)[tap], second - first)
