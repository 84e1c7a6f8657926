"""The layout picture of a sparse tensor: its entries, and the buffers that hold them."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from primlab.memory.buffer import Memory, coordinates_of
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims, Window, format_dims
from primlab.runtime import seeded
from primlab.views import svg
from primlab.views.layout import grid
from primlab.views.layout.grid import CELL_HEIGHT, Grid, key_of
from primlab.views.numbers import cell_text
from primlab.views.picture import READOUT, Block, Picture, Spot, Text, enlarged
from primlab.views.svg import Box, Cell, Figure
from primlab.words import format_bytes

_ROWS, _COLUMNS = 8, 12
_STRIP_WIDTH = 400
Strip = dict[int, Cell]  # the visible part of a buffer, by place


def sparse_picture(
    md: MemoryDesc,
    axes: Sequence[str],
    memory: Memory | None,
    starts: Mapping[str, int],
    pin: Dims,
) -> Picture:
    """A descriptor has no entries, so it is drawn with made-up ones, and says so."""
    dense = format_bytes(md.dtype.bytes_for(md.count))
    sizes = " + ".join(format_bytes(part.size) for part in md.parts)
    blocks: list[Block] = [
        Text(f"{format_dims(md.dims)} {md.dtype} as sparse **{md.encoding}**", "heading"),
        Text(
            f"**{md.nnz:,} of {md.count:,} elements are stored**, in {md.num_buffers} buffers: "
            f"{sizes}, against {dense} if dense."
        ),
    ]
    if not md.count:
        return Picture(blocks)
    shape = tuple(map(min, md.dims, ((1,) * md.ndims + (_ROWS, _COLUMNS))[-md.ndims :]))
    if memory is None:
        memory = _example(md, shape)
        blocks.append(
            Text(
                f"A descriptor has no entries, so this example of {format_dims(shape)} is made up.",
                "aside",
            )
        )
    dims, coordinates = memory.md.dims, coordinates_of(memory)
    first = [int(along[0]) if len(along) else 0 for along in coordinates]
    pins = pin if grid.is_inside(pin, dims) else (None,) * len(dims)
    spans = [
        grid.span_of(axis, size, extent, 1, starts.get(axis, i - i % extent), pinned)
        for axis, size, extent, i, pinned in zip(axes, dims, shape, first, pins, strict=True)
    ]
    window = tuple(span.indices for span in spans)
    entries = _entries(coordinates, window)
    figures, spots = _figures(memory, axes, window, entries)
    spans = [span for span in spans if span.is_partial]
    example = key_of([*entries][len(entries) // 2] if entries else [p[0] for p in window])
    blocks += READOUT, enlarged(figures, 330), *grid.part_note(spans)
    return Picture(blocks, spots, example, spans)


def _example(md: MemoryDesc, shape: Dims) -> Memory:
    count = math.prod(shape)
    nnz = md.nnz if shape == md.dims else min(count, max(6, count * md.nnz // md.count))
    return seeded.sparse(MemoryDesc(shape, md.dtype, encoding=md.encoding, nnz=nnz), "src")


def _entries(coordinates: Sequence[np.ndarray], window: Window) -> dict[Dims, int]:
    """The place among the values of each entry in the window."""
    inside = np.ones(len(coordinates[0]), bool)
    for along, part in zip(coordinates, window, strict=True):
        inside &= (along >= part.start) & (along < part.stop)
    places = np.flatnonzero(inside).tolist()
    return {tuple(int(along[place]) for along in coordinates): place for place in places}


def _figures(
    memory: Memory, axes: Sequence[str], window: Window, entries: dict[Dims, int]
) -> tuple[list[Figure], dict[str, Spot]]:
    md, parts = memory.md, memory.parts
    down = md.ndims - 2 if md.ndims > 1 else None

    def content(buffer: int, place: int) -> str:
        value = parts[buffer].read((range(place, place + 1),))[0]
        return cell_text(float(value)) if buffer == 0 else str(value)

    def colour(index: Dims) -> str:
        return svg.hue(index[down or 0], _ROWS)

    def of_entries(buffer: int) -> Strip:
        return {p: Cell(key_of(i), content(buffer, p), colour(i)) for i, p in entries.items()}

    strips = {"values": of_entries(0)}
    links: dict[Dims, list[str]] = {index: [] for index in itertools.product(*window)}
    spots: dict[str, Spot] = {}

    def add_shared(name: str, buffer: int, readers: dict[int, list[Dims]], meaning: str) -> None:
        """A buffer in which one place serves several elements."""
        strips[name] = {}
        for place, indices in sorted(readers.items()):
            key, label = f"{name} {place}", content(buffer, place)
            strips[name][place] = Cell(key, label, kind="plain")
            note = f"{name}[{place}] = **{label}**\n{meaning.format(place=place, bit=8 * place)}"
            spots[key] = Spot(note, [key_of(index) for index in indices])
            for index in indices:
                links[index].append(key)

    rows: dict[int, list[Dims]] = {}
    octets: dict[int, list[Dims]] = {}
    for index in links:
        flat = int(np.ravel_multi_index(index, md.dims))
        rows.setdefault(flat // md.dims[-1], []).append(index)
        octets.setdefault(flat // 8, []).append(index)
    if md.encoding == "coo":
        strips |= {f"{axis} indices": of_entries(d + 1) for d, axis in enumerate(axes)}
    elif md.encoding == "csr":
        strips[f"{axes[1]} indices"] = of_entries(1)
        rows[max(rows) + 1] = []
        add_shared("pointers", 2, rows, "So many values lie before row {place}")
    else:
        add_shared("pointers", 1, rows, "So many values lie before row {place}")
        add_shared("bitmap", 2, octets, "A bit for each element from {bit} on, lowest bit first")

    def cell_at(index: Dims) -> Cell:
        place, where = entries.get(index), f"({grid.named(axes, index)})"
        stored = "is 0 and not stored" if place is None else f"is values[**{place}**]"
        spots[key_of(index)] = Spot(f"{where}\n{stored}", links[index])
        if place is None:
            return Cell(key_of(index), kind="other")
        return Cell(key_of(index), str(place), colour(index))

    width = svg.cell_width(map(str, entries.values()))
    logical = Grid(axes, window, down, md.ndims - 1, width, _STRIP_WIDTH).draw(
        cell_at, "Logical view", "Entries show their place in values"
    )
    return [logical, _buffers(strips)], spots


def _buffers(strips: dict[str, Strip]) -> Figure:
    placed: list[tuple[Box, Cell]] = []
    marks, y, right = [], 0, 60
    width = svg.cell_width(
        word
        for strip in strips.values()
        for p, cell in strip.items()
        for word in (str(p), cell.label)
    )
    for name, strip in strips.items():
        marks.append(svg.text(0, y + 22, name, "start small"))
        for number, (place, cell) in enumerate(strip.items()):
            row, column = divmod(number, _STRIP_WIDTH // width)
            y += (CELL_HEIGHT + 14) * (row > 0 and column == 0)
            x = 62 + column * width
            placed.append(((x, y + 11, width, CELL_HEIGHT), cell))
            marks.append(svg.text(x + width / 2, y + 8, place, "faint"))
            right = max(right, x + width)
        y += CELL_HEIGHT + 19
    body = svg.cells(placed) + "".join(marks)
    return Figure(body, right + 1, y - 6, "Buffers", "Above each cell is its place")
