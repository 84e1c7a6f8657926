"""Reading and writing matrices of any type and layout from generated code."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.arguments import word_count
from primlab.codegen.conversions import decode
from primlab.codegen.indexing import Rule, ViewStructure
from primlab.codegen.ir import I32, I64, Pointer, Value
from primlab.codegen.loops import Access
from primlab.codegen.matrices import SCALES, ZERO_POINTS, FactorStructure
from primlab.engines.cpu.buffers import Buffer
from primlab.engines.cpu.contract.table import POSITIONS, LaunchTable

_SLOT = "i64", (Rule, Rule)  # a tensor's address, and a rule for each axis
VIEW_SIZE = word_count(_SLOT)
_SHORTEST_RUN = 8  # that is read as a vector, so that blocks of 8 channels are


class View:
    """The current matrix of one slot."""

    def __init__(self, launch: LaunchTable, slot: Any, structure: ViewStructure) -> None:
        self.e, self.launch, self.structure = launch.e, launch, structure
        entry = self.e.pointer(launch.calls.views) + slot * VIEW_SIZE
        address, self.rules = entry.record(_SLOT)
        self.buffer = Buffer(self.e, address, structure.dtype)
        self.origin = launch.area(launch.areas.origins)[slot]
        self.lists = {
            axis: launch.listed(slot, axis)
            for axis, access in enumerate(structure.accesses)
            if access is Access.listed
        }

    def offset(self, axis: int, index: Value) -> Value:
        if axis in self.lists:
            return self.lists[axis][index]
        if not self.structure.is_linear[axis]:
            return self.rules[axis].offset(index)
        known = {Access.broadcast: 0, Access.contiguous: 1}
        return index * known.get(self.structure.accesses[axis], self.rules[axis].stride)

    def offsets(self, axis: int, index: Value, lanes: int) -> Value:
        if axis in self.lists:
            return (self.lists[axis] + index).load(lanes)
        return self.offset(axis, self.e.lane_numbers(lanes, I64) + index)

    def line(self, along: int, at: Value) -> "Line":
        """The row or column that runs along an axis, with the other axis fixed `at` an index."""
        start = self.origin + self.offset(1 - along, at)
        return Line(self, along, self.buffer.moved(start), start)


def _pieces(index: Value, lanes: int, count: Value | None) -> list[tuple[Value, int, Value | None]]:
    """A vector as shorter ones, each of which may be a run of its own."""
    each = min(lanes, _SHORTEST_RUN)
    return [
        (index + first, each, None if count is None else (count - first).at_least(0).at_most(each))
        for first in range(0, lanes, each)
    ]


class Line(NamedTuple):
    view: View
    along: int
    buffer: Buffer  # from the start of the line
    start: Value  # its offset
    is_run: bool = False  # it is listed, but is only read within one run

    def offset(self, index: Value) -> Value:
        return self.view.offset(self.along, index)

    def run_from(self, index: Value) -> Value:
        """How many elements of a listed line follow each other in memory."""
        return self.view.launch.runs(self.view.lists[self.along])[index]

    def runs_on(self, index: Value, lanes: int, count: Value | None) -> Value:
        return self.run_from(index) >= (lanes if count is None else count)

    def load(self, index: Value, lanes: int, count: Value | None = None) -> Value:
        """Codes from `index` on; a scalar if they are all the same, or if `lanes` is 0."""
        access = self.view.structure.accesses[self.along]
        if access is Access.broadcast or not lanes:
            return self.buffer.element(self.offset(index))
        if access is Access.contiguous or self.is_run:
            return self.buffer.load(self.offset(index), lanes, count)
        if access is Access.listed:
            pieces = _pieces(index, lanes, count)
            return self.view.e.joined([self._load_listed(*piece) for piece in pieces])
        return self._gather(index, lanes, count)

    def _gather(self, index: Value, lanes: int, count: Value | None) -> Value:
        return self.buffer.gather(lambda lane: self.offset(index + lane), lanes, count)

    def _load_listed(self, index: Value, lanes: int, count: Value | None) -> Value:
        return self.view.e.choose(
            self.runs_on(index, lanes, count),
            lambda: self.buffer.load(self.offset(index), lanes, count),
            lambda: self._gather(index, lanes, count),
        )

    def store(self, codes: Value, index: Value, count: Value | None) -> None:
        access = self.view.structure.accesses[self.along]
        if access is Access.contiguous:
            self.buffer.store(codes, self.offset(index), count)
        elif access is Access.listed:
            for place, (first, lanes, live) in enumerate(_pieces(index, codes.lanes, count)):
                piece = codes.shuffle(range(place * lanes, (place + 1) * lanes))
                with self.view.e.either(self.runs_on(first, lanes, live)) as (whole, by_lanes):
                    with whole:
                        self.buffer.store(piece, self.offset(first), live)
                    with by_lanes:
                        self._scatter(piece, first, live)
        else:
            self._scatter(codes, index, count)

    def _scatter(self, codes: Value, index: Value, count: Value | None) -> None:
        self.buffer.scatter(codes, lambda lane: self.offset(index + lane), count)


Numbers = Callable[[Value, Value, int, Value | None], Value]  # of codes at an index, lanes, count


class PaddedLine(NamedTuple):
    """A line of a factor that is read through a window."""

    line: Line
    position: Value  # what the fixed axis adds to each
    positions: Pointer

    def read(self, index: Value, lanes: int, count: Value | None, numbers: Numbers) -> Value:
        """The `numbers` of the codes, and 0 for padding and from `count` on."""
        e, launch = self.line.view.e, self.line.view.launch

        def in_pieces() -> Value:
            return e.joined([self._piece(*own, numbers) for own in _pieces(index, lanes, count)])

        def at_once() -> Value:
            positions = (launch.low_halves() + index).load(lanes)
            positions += self.position.to(I32)
            x = numbers(self._run(index, lanes), index, lanes, None)
            return e.where(launch.is_inside(positions, positions), x, 0)

        if count is not None:
            return in_pieces()
        is_small = launch.lists.tops < 2**32
        return e.choose(self._is_run(index, lanes, None) & is_small, at_once, in_pieces)

    def run_from(self, index: Value) -> Value:
        """How many elements have one position, or 0 if it is padding."""
        launch, position = self.line.view.launch, self.position + self.positions[index]
        length = launch.runs(self.positions)[index]
        is_dense = launch.is_inside(position, position) & launch.lists.spacing.equals(1)
        return launch.e.where(is_dense, length, 0)

    def _is_run(self, index: Value, lanes: int, count: Value | None) -> Value:
        """A run is loaded whole, with what lies where its padding would, if that is in bounds."""
        first, lists = self.line.start + self.line.offset(index), self.line.view.launch.lists
        is_in_bounds = (first >= 0) & (first <= lists.reach - lanes * lists.spacing)
        return self.line.runs_on(index, lanes, count) & is_in_bounds

    def _run(self, index: Value, lanes: int) -> Value:
        view, buffer, first = self.line.view, self.line.buffer, self.line.offset(index)
        codes = buffer.load(first, lanes)

        def every_other() -> Value:
            return codes.shuffle(range(0, 2 * lanes, 2), buffer.load(first + lanes, lanes))

        return view.e.choose(view.launch.lists.spacing > 1, every_other, lambda: codes)

    def _piece(self, index: Value, lanes: int, count: Value | None, numbers: Numbers) -> Value:
        line, view, e = self.line, self.line.view, self.line.view.e
        positions = (self.positions + index).load(lanes) + self.position
        wanted = view.launch.is_inside(positions, positions)
        wanted = wanted if count is None else wanted & e.first_lanes(count, lanes)

        def by_lanes() -> Value:
            offsets = e.local(I64, lanes)
            offsets.store(e.where(wanted, view.offsets(line.along, index, lanes) + line.start, 0))
            return view.buffer.gather(offsets.__getitem__, lanes)

        is_run = self._is_run(index, lanes, count)
        codes = e.choose(is_run, lambda: self._run(index, lanes), by_lanes)
        return e.where(wanted, numbers(codes, index, lanes, count), 0)


class Factor:
    """Left or right, as the numbers that are multiplied: less zero points, and scaled."""

    def __init__(
        self, launch: LaunchTable, slot: Any, structure: FactorStructure, real: ir.Type
    ) -> None:
        self.real = real
        parts = {0: structure.values, ZERO_POINTS: structure.zero_points, SCALES: structure.scales}
        self.views = {part: View(launch, slot + part, own) for part, own in parts.items() if own}
        self._positions = [
            launch.listed(POSITIONS, axis) for axis in range(2 * structure.is_padded)
        ]

    def line(self, along: int, at: Value) -> "FactorLine":
        parts, padded = {part: view.line(along, at) for part, view in self.views.items()}, None
        if self._positions:
            padded = PaddedLine(parts[0], self._positions[1 - along][at], self._positions[along])
        return FactorLine(parts, self.real, padded)


class FactorLine(NamedTuple):
    parts: dict[int, Line]
    real: ir.Type
    padded: PaddedLine | None

    def read(self, index: Value, lanes: int, count: Value | None = None) -> Value:
        """Numbers from `index` on. Lanes from `count` on are zero."""
        if self.padded:
            return self.padded.read(index, lanes, count, self._numbers)
        x = self._numbers(self.parts[0].load(index, lanes, count), index, lanes, count)
        return x if count is None else x.e.where(x.e.first_lanes(count, lanes), x, 0)

    @property
    def is_listed(self) -> bool:
        return self.parts[0].along in self.parts[0].view.lists

    def run_from(self, index: Value) -> Value:
        """How many values of a listed line are data, and follow each other in memory."""
        length = self.parts[0].run_from(index)
        return length.at_most(self.padded.run_from(index)) if self.padded else length

    def within_run(self) -> "FactorLine":
        return FactorLine(self.parts | {0: self.parts[0]._replace(is_run=True)}, self.real, None)

    def part(self, part: int, index: Value, lanes: int, count: Value | None) -> Value:
        """The zero points or the scales."""
        line = self.parts[part]
        return decode(line.load(index, lanes, count), line.buffer.dtype, self.real)

    def _numbers(self, codes: Value, index: Value, lanes: int, count: Value | None) -> Value:
        x = decode(codes, self.parts[0].buffer.dtype, self.real).spread(lanes)
        if ZERO_POINTS in self.parts:
            x -= self.part(ZERO_POINTS, index, lanes, count)
        if SCALES in self.parts:
            x *= self.part(SCALES, index, lanes, count)
        return x

    def prefetch(self, index: Value, ahead: Any = 0) -> None:
        """Ask for the values at `index`, `ahead` elements further on in memory."""
        values = self.parts[0]
        values.buffer.e.prefetch(values.buffer.at(values.offset(index) + ahead))
