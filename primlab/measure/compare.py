"""What timings allow one to say. Every verdict, table and plot compares rows through `speedup`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from primlab.measure.rows import BACKEND_IMPL, Row
from primlab.measure.timing import Timing
from primlab.runtime.engines import find_engine
from primlab.words import listed, three_digits

NO_DIFFERENCE = "no clear difference"
NO_VERDICT = "no verdict"
BUSY = (
    "The machine was busy, which can slow a kernel manyfold, so the timings that it touched allow "
    f"{NO_VERDICT}: run it again when the machine is idle."
)
_LEAST_RATIO = 1.05  # the placement of buffers alone can move a timing by a few percent
_FEWEST_SAMPLES = 3
# If the medians' ratio exceeds the gap between the spreads by this factor, only the gap is claimed.
_LOOSEST = 1.5
_LIBRARIES = {"numpy": "NumPy", "torch": "torch"}


class Speedup(NamedTuple):
    """A clear difference: how many times as fast a row is as its baseline."""

    ratio: float  # below 1 if it is slower
    is_bound: bool  # the spreads are wide, and `ratio` is only the gap between them

    @property
    def factor(self) -> float:
        """Of the faster over the slower."""
        return max(self.ratio, 1 / self.ratio)

    @property
    def times(self) -> str:
        return "at least " * self.is_bound + times(self.factor)


class Timed(NamedTuple):
    """A timing that is not in a row, such as that of a whole model."""

    timing: Timing | None
    busy: bool = False


def why_no_verdict(*rows: Row | Timed) -> str:
    """What forbids comparing these timings, however far apart they lie. Empty if nothing does."""
    if any(row.busy for row in rows):
        return "the machine was busy"
    if any(row.timing and row.timing.samples < _FEWEST_SAMPLES for row in rows):
        return "it takes three passes of each to tell a change from noise"
    return ""


def undecided(*rows: Row | Timed) -> str:
    """The short words for timings between which `speedup` finds nothing."""
    return NO_VERDICT if why_no_verdict(*rows) else NO_DIFFERENCE


def speedup(row: Row | Timed, baseline: Row | Timed) -> Speedup | None:
    """None if there is no clear difference, or no verdict: `undecided` says which."""
    own, other = row.timing, baseline.timing
    if not (own and other and own.median and other.median) or why_no_verdict(row, baseline):
        return None
    ratio = other.median / own.median
    factor, gap = max(ratio, 1 / ratio), max(other.low / own.high, own.low / other.high)
    if gap <= 1 or factor < _LEAST_RATIO:
        return None
    if factor <= _LOOSEST * gap:
        return Speedup(ratio, False)
    return Speedup(gap if ratio > 1 else 1 / gap, True) if gap >= _LEAST_RATIO else None


def is_faster(row: Row, baseline: Row) -> bool:
    return (found := speedup(row, baseline)) is not None and found.ratio > 1


def leaders(rows: Sequence[Row]) -> list[Row]:
    """The quickest and those that it does not clearly beat. None, if that leaves nobody behind."""
    timed = [row for row in rows if row.timing]
    if not timed or any(row.busy for row in timed):
        return []
    quickest = min(timed, key=lambda row: row.timing or ())
    found = [row for row in timed if not is_faster(quickest, row)]
    return found if len(found) < len(timed) else []


def times(ratio: float) -> str:
    return f"{three_digits(ratio)} times"


def comparison(name: str, row: Row | Timed, other_name: str, other: Row | Timed) -> str:
    if reason := why_no_verdict(row, other):
        return f"{NO_VERDICT} between {name} and {other_name}, because {reason}"
    if not (found := speedup(row, other)):
        return f"{NO_DIFFERENCE} between {name} and {other_name}"
    faster, slower = (name, other_name) if found.ratio > 1 else (other_name, name)
    return f"{faster} is {found.times} as fast as {slower}"


def clause(name: str, row: Row | Timed, other_name: str, other: Row | Timed) -> str:
    """The `comparison`, always with a verb."""
    return "there is " * (not speedup(row, other)) + comparison(name, row, other_name, other)


def yes_or_no(row: Row | Timed, baseline: Row | Timed) -> str:
    """The first words of an answer to whether `row` is the faster one."""
    if found := speedup(row, baseline):
        return "Yes" if found.ratio > 1 else "No"
    return "Cannot tell" if why_no_verdict(row, baseline) else "Not clearly"


def speed_cell(row: Row, baseline: Row) -> str:
    """For a table whose heading names the baseline."""
    if row is baseline:
        return "baseline"
    if not (found := speedup(row, baseline)):
        return undecided(row, baseline)
    bound = ("at least " if found.ratio > 1 else "at most ") * found.is_bound
    return f"{bound}{three_digits(found.ratio)}\N{MULTIPLICATION SIGN}"


def maker_of(engine: str) -> str:
    """Who wrote the kernels of an engine or a baseline."""
    who = engine.partition(":")[0]
    found = find_engine(who)
    return found.maker if found else _LIBRARIES.get(who, f"your function {engine}")


def whose(rows: Sequence[Row]) -> Iterator[str]:
    """Who wrote the kernels that were timed."""
    impls: dict[str, dict[str, None]] = defaultdict(dict)
    for row in (row for row in rows if row.timing):
        maker = row.maker or maker_of(row.engine)
        for name in row.impl.split(" + "):
            impls["your code" if name.startswith(BACKEND_IMPL) else maker][name] = None
    if impls:
        makers = listed([f"{maker} ({', '.join(names)})" for maker, names in impls.items()])
        is_own = all(maker.startswith("primlab") for maker in impls)
        yield f"Timed: {makers}." + " oneDNN's or torch's may differ." * is_own
