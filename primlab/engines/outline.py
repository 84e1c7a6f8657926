"""What a plan will do, as data. Each kernel describes itself so, and the Kernel panel draws it."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from primlab.codegen.loops import Digit, Loop
from primlab.engines.knobs import Extent
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims
from primlab.ops.arguments import Argument


class For(NamedTuple):
    """One loop of a nest."""

    over: str
    turns: int  # its trip count
    note: str = ""
    strides: Dims = ()  # in elements, for each of the nest's operands

    @classmethod
    def of(
        cls, loop: Loop, axes: Sequence[str], operands: Sequence[Argument], note: str = ""
    ) -> "For":
        """A planned loop, named for what it counts, such as `h, w, c in block`."""
        blocked = {
            d
            for operand in operands
            for d, size in enumerate(operand.md.dims)
            if size > 1 and (d in operand.md.inner_idxs or operand.group(d) > 1)
        }

        def part(digit: Digit) -> str:
            axis = axes[digit.dim]
            if digit.step > 1:
                return f"{axis}/{digit.step}"
            return f"{axis} in block" if digit.dim in blocked else axis

        return cls(", ".join(map(part, loop.digits)), loop.extent, note, loop.strides)


class Nest(NamedTuple):
    title: str
    caption: str
    steps: Sequence[For]  # outermost first
    operands: Sequence[str] = ()


class Use(NamedTuple):
    """How a kernel gets at one tensor."""

    access: str
    lane_stride: int | None = None  # elements from one lane of a vector to the next
    readings: int = 1  # how many times it reads all of it; 0 if it only writes


class WarpAccess(NamedTuple):
    """One load or store of a warp."""

    starts: tuple[int | None, ...]  # each thread's byte in the buffer; None if it sits out
    size: int  # the bytes of each thread
    is_store: bool


class Grid(NamedTuple):
    """One launch on a GPU."""

    kernel: str
    blocks: int
    threads: int  # of a block
    shared_bytes: int


class Listing(NamedTuple):
    """The code of one routine. Its functions compile it."""

    key: Hashable  # equal keys mean the same code
    name: str
    text: Callable[[], str]
    report: Callable[[], str] | None = None  # the assembler's, if the text is PTX


class Cut(NamedTuple):
    """One level of a contraction's blocking. Each triple is for M, N and K."""

    name: str  # of a piece of the result
    sizes: tuple[int, int, int]
    labels: tuple[str, str, str]  # the knob behind each size, with its value
    caption: str


class Blocking(NamedTuple):
    """How a contraction is cut up, as the matmul that it is."""

    operands: Sequence[str]  # left, right and the result
    extents: Sequence[Extent]
    batch: int  # of such matmuls
    outer: Cut
    inner: Cut | None = None  # of one outer piece
    owner: Callable[[int, int], int] | None = None  # the thread of an outer piece, by its place


@dataclass
class Outline:
    """A kernel fills in what it has. With no `summary`, it only completes the one before it."""

    summary: str = ""  # a line for each pass
    lanes: int = 0  # of a vector, that the first nest fills
    nests: list[Nest] = field(default_factory=list)
    uses: dict[str, Use] = field(default_factory=dict)
    routines: dict[str, Listing] = field(default_factory=dict)  # the busiest first
    temporaries: dict[str, MemoryDesc] = field(default_factory=dict)
    blocking: Blocking | None = None
    # On a GPU:
    grids: list[Grid] = field(default_factory=list)
    accesses: dict[str, WarpAccess] = field(default_factory=dict)  # the first to each tensor
    facts: dict[str, str] = field(default_factory=dict)  # the planner's choices
    remarks: list[str] = field(default_factory=list)


def on_threads(count: int) -> str:
    return "on one thread" if count == 1 else f"on {count} threads"


def joined(parts: Sequence[Outline]) -> Outline:
    """The outline of kernels that run in turn."""
    summaries = [part.summary for part in parts if part.summary]
    whole = Outline("\n".join(_numbered(summaries) if len(summaries) > 1 else summaries))
    number = 0
    for part in parts:
        number += bool(part.summary)
        prefix = f"Pass {number}: " * (len(summaries) > 1)
        whole.nests += (nest._replace(title=prefix + nest.title) for nest in part.nests)
        whole.lanes = whole.lanes or part.lanes
        whole.blocking = whole.blocking or part.blocking
        for name, use in part.uses.items() if part.summary else ():
            first = whole.uses.get(name, use._replace(readings=0))
            stride = first.lane_stride if name in whole.uses or part.lanes == whole.lanes else None
            whole.uses[name] = Use(first.access, stride, first.readings + use.readings)
        for name, listing in part.routines.items():
            if listing.key not in (known.key for known in whole.routines.values()):
                names = itertools.chain([name], (f"{name} {n}" for n in itertools.count(2)))
                whole.routines[next(own for own in names if own not in whole.routines)] = listing
        whole.accesses |= {n: a for n, a in part.accesses.items() if n not in whole.accesses}
        whole.facts |= {prefix + choice: value for choice, value in part.facts.items()}
        whole.grids += part.grids
        whole.remarks += (remark for remark in part.remarks if remark not in whole.remarks)
    return whole


def _numbered(summaries: Sequence[str]) -> list[str]:
    """Passes in a row that do the same share a line."""
    lines, last = [], 0
    for summary, run in itertools.groupby(summaries):
        first, last = last + 1, last + len(list(run))
        which = f"Pass {last}" if first == last else f"Passes {first} to {last}"
        lines.append(f"**{which}.** {summary}")
    return lines
