"""How the threads of a kernel share a loop nest. All of it is launch arguments, not code.

The steps of a nest are numbered by one flat index, and a thread takes *runs* of them. With loops
of 49 and 8 steps, and an operand whose strides are 0 and 1, and 20 in a third loop,

    offset = 0 * index + 1 * (index // 49) + 12 * (index // 392)

49 and 392 are the *periods*. 0, 1 and 12 are the *jumps*: what a step of a loop adds, beyond going
on as the loops inside it did. A dense operand never jumps, so its runs may cross the ends of rows.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from primlab.codegen.indexing import offset_at
from primlab.codegen.ir import Value
from primlab.codegen.loops import Access, Loop
from primlab.engines.cuda.calls import Divisor
from primlab.memory.dims import ceil_div

THREADS = 256  # of a block
_SPACINGS = 256, 128, 64, 32  # from a block down to a warp


class Share(NamedTuple):
    """One thread's elements. It loads them all before it uses any, to hide the latency."""

    runs: int
    run: int  # elements; a power of two

    @property
    def elements(self) -> int:
        return self.runs * self.run

    def first_index(self, thread: Any, number: int, spacing: Any) -> Any:
        """Where a run starts in its block. Each `spacing` threads interleave their runs."""
        place = thread & (spacing - 1)
        return (thread - place + number * THREADS) * self.run + place


class SmallDivisor(NamedTuple):
    """Within a tile, numbers are so small that one multiplication divides them exactly."""

    value: Any
    inverse: Any

    @classmethod
    def of(cls, value: int) -> "SmallDivisor":
        """Dividing by 0 gives 0, and leaves all as the remainder."""
        return cls(value, value and ceil_div(2**31, value))

    def divmod(self, x: Any) -> tuple[Any, Any]:
        """For an i32 whose product with the divisor is below 2**31."""
        if isinstance(x, Value):
            quotient = x.e.high_product(x + x, self.inverse)  # type: ignore[attr-defined]
        else:
            quotient = x * self.inverse >> 31
        return quotient, x - quotient * self.value


Period = Divisor | SmallDivisor


class Place(NamedTuple):
    """Where an operand is. Offsets count elements from an aligned address, and fit an i32."""

    address: Any
    start: Any
    last: Any  # the greatest offset that may be read


class Offsets(NamedTuple):
    """How one operand follows the flat index."""

    jumps: tuple[Any, ...]
    step: Any  # between the elements of a run, if the route is linear
    is_whole: Any  # whether one access serves a run: a vector, or one element for all of it


class Route(NamedTuple):
    """A run is neighbouring elements, if the leading operand can take those as a vector.

    If not, its elements are a warp or more apart, so that a warp's single accesses still coalesce.
    """

    periods: tuple[Period, ...]
    spacing: Any  # between the indices of a run
    is_linear: Any  # whether the offsets of each run are evenly spaced, which saves dividing
    column: Offsets  # the counter of the innermost loop, as if it were an operand
    walks: tuple[Offsets, ...]


class Nest(NamedTuple):
    periods: tuple[int, ...]
    jumps: tuple[tuple[int, ...], ...]  # for each operand

    @classmethod
    def of(cls, loops: Sequence[Loop], depth: int) -> "Nest":
        """`loops` starts at the innermost. Loops that change nothing fill it up to `depth`."""
        extents = [loop.extent for loop in loops] + [1] * (depth - len(loops))
        jumps = []
        for strides in zip(*(loop.strides for loop in loops), strict=True):
            onward = (0, *map(operator.mul, strides, extents))
            jumps.append((*map(operator.sub, strides, onward), *[0] * (depth - len(loops))))
        return cls(tuple(itertools.accumulate(extents[:-1], operator.mul)), tuple(jumps))

    def breaks(self, operand: int) -> list[int]:
        """The periods at which an operand's offsets stop going on evenly."""
        return list(itertools.compress(self.periods, self.jumps[operand][1:]))

    def is_whole(self, operand: int, access: Access, run: int, alignment: int) -> bool:
        """Whether one access serves each run, given an aligned start."""
        stride, *jumps = self.jumps[operand]
        if any(period % run for period in self.breaks(operand)):
            return False
        if access is Access.broadcast:
            return stride == 0
        is_aligned = all(jump % alignment == 0 for jump in jumps)
        return access is Access.contiguous and stride == 1 and is_aligned

    def route(self, run: int, wholes: Sequence[bool], divisor: type[Period]) -> Route:
        """The first operand leads."""
        breaks = {self.periods[0]}.union(*map(self.breaks, range(len(wholes))))

        def is_linear(spacing: int) -> bool:
            return all(spacing % period == 0 or period % (run * spacing) == 0 for period in breaks)

        spacing = 1 if wholes[0] else next(filter(is_linear, _SPACINGS), THREADS)

        def walk(jumps: tuple[int, ...], is_whole: bool) -> Offsets:
            step = offset_at(spacing, self.periods, jumps)
            return Offsets(jumps, step, int(is_whole and wholes[0]))

        column, walks = walk((1, -self.periods[0]), False), tuple(map(walk, self.jumps, wholes))
        periods: tuple[Any, ...] = tuple(map(divisor.of, self.periods))
        return Route(periods, spacing, int(is_linear(spacing)), column, walks)
