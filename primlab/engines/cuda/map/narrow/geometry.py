"""The geometry of the narrow map kernel. All of it is launch arguments, not code.

A *line* is a stretch of a tile that is contiguous in memory. Lines may start anywhere, so a source
is fetched as the aligned vectors that cover its lines. A line of dst is cut into aligned runs, and
two *ends* that are written an element at a time.

The methods take numbers on the host, or values in a kernel.
"""

from typing import Any, NamedTuple

from primlab.codegen.ir import Value
from primlab.engines.cuda.map.routes import SmallDivisor
from primlab.engines.cuda.map.tiles import Axes

_FAR = 1 << 20  # a plane that no tile has: that of a thread with no run


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if isinstance(condition, Value):
        return condition.e.where(condition, chosen, otherwise)
    return chosen if condition else otherwise


def _least(x: Any, y: Any) -> Any:
    return _where(x < y, x, y)


class Staging(NamedTuple):
    """The copy of one source's tile in shared memory. Offsets count its elements.

    An element keeps its place within a vector, so the pitches match the strides modulo a vector.
    """

    start: Any  # in bytes
    pitches: Axes
    skew: Any  # a gap after each run of columns, so that the threads of a warp use different banks
    group: Any  # the rows in one line; or the columns, if the source is transposed
    vectors: SmallDivisor  # of a line, in one turn
    lines: SmallDivisor  # of a plane, in one turn
    total: Any  # vectors in one turn
    axis: Axes  # 1 for that of the turns, `by_source`
    step: Any
    is_linear: Any  # whether the elements of each run of dst are evenly spaced here

    def offset(self, at: Axes, run: int) -> Any:
        return at.dot(self.pitches) + at.columns // run * self.skew

    def vector(
        self, number: Any, start: Any, strides: Axes, needed: Axes, width: int
    ) -> tuple[Axes, Axes]:
        """Where a vector of `width` elements starts in the first turn, and the limits of that.

        The axes are `by_source`, and `start` is the tile's. A vector may start before its line.
        """
        line, place = self.vectors.divmod(number)
        plane, line = self.lines.divmod(line)
        head = Axes(0, line * self.group, plane)
        distance = place * width - (start + head.dot(strides) & width - 1)
        length = (_least(needed.rows, self.group) - 1) * strides.rows + needed.columns
        return head._replace(columns=distance), needed._replace(columns=length)


class Turns(NamedTuple):
    """A thread takes one run in each turn. From turn to turn, all move equally far along one axis.

    So it works out the places of its elements once, however the rows of the tile cut its run.
    """

    runs: SmallDivisor  # of a line, in one turn
    lines: SmallDivisor  # of a plane, in one turn
    planes: Any  # in one turn; 0 if there are no runs, only ends
    wrap: SmallDivisor  # the columns, if a line of dst is a whole plane; 0 if it is a row
    axis: Axes  # 1 for that of the turns
    step: SmallDivisor
    # Whether what is gathered stays the same in all turns, and a run of each contiguous source is
    # an aligned vector.
    is_quick: Any

    def first_run(self, thread: Any, start: Any, strides: Axes, run: int) -> "Run":
        """`start` and `strides` are those of dst."""
        line, place = self.runs.divmod(thread)
        plane, row = self.lines.divmod(line)
        head = Axes(0, row, _where(plane < self.planes, plane, _FAR))
        return Run(self, head, (-(start + head.dot(strides)) & run - 1) + place * run, run)


class Run(NamedTuple):
    """Neighbouring elements of a line of dst."""

    turns: Turns
    head: Axes  # of the line
    distance: Any  # from there
    length: int

    def at(self, place: int) -> Axes:
        rows, column = self.turns.wrap.divmod(self.distance + place)
        return Axes(column, self.head.rows + rows, self.head.planes)

    @property
    def elements(self) -> list[Axes]:
        return [self.at(place) for place in range(self.length)]

    def is_within(self, real: Axes) -> Any:
        return self.at(self.length - 1).is_within(real)


class Ends(NamedTuple):
    """The elements that are in no run."""

    slots: SmallDivisor  # enough for those of any line
    lines: SmallDivisor  # of a plane
    total: Any  # slots

    def element(
        self, number: Any, turns: Turns, start: Any, strides: Axes, real: Axes, run: int
    ) -> Run:
        """It is outside the `real` part of the tile if the slot is empty."""
        line, slot = self.slots.divmod(number)
        plane, row = self.lines.divmod(line)
        head = Axes(0, row, plane)
        length = _where(turns.wrap.value > 0, real.rows * real.columns, real.columns)
        lead = _least(-(start + head.dot(strides)) & run - 1, length)
        in_runs = _where(turns.planes > 0, length - lead & -run, 0)
        return Run(turns, head, _where(slot < lead, slot, slot + in_runs), 1)
