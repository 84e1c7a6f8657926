"""What differs between the rows of a result, and what their timings allow one to say."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from primlab.formats.benchdnn import parse
from primlab.measure.rows import GRAPH_LINE, Row
from primlab.measure.timing import Timing
from primlab.memory.dims import format_dims
from primlab.words import counted

NO_DIFFERENCE = "no clear difference"
_LEAST_RATIO = 1.05  # the placement of buffers alone can move a timing by a few percent
_FEWEST_SAMPLES = 3


@functools.lru_cache(4096)
def _parsed(repro: str) -> Any:
    """The problem. A graph counts as one that has a name, but no options or sizes."""
    if not repro.startswith(GRAPH_LINE):
        return parse(repro)
    name = repro.removeprefix(GRAPH_LINE)
    return SimpleNamespace(
        driver="graph", name=name, dims=(), threads=None, options=dict, sizes=dict
    )


def speedup(timing: Timing, other: Timing) -> float | None:
    """How many times as fast `timing` is as `other`, or None if the spreads leave that open."""
    ratio = other.median / timing.median
    overlap = timing.low <= other.high and other.low <= timing.high
    too_few = min(timing.samples, other.samples) < _FEWEST_SAMPLES
    return None if overlap or too_few or max(ratio, 1 / ratio) < _LEAST_RATIO else ratio


def times(ratio: float) -> str:
    return f"{ratio:.0f} times" if ratio >= 100 else f"{ratio:#.3g} times".replace(". ", " ")


def comparison(name: str, timing: Timing, other_name: str, other: Timing) -> str:
    ratio = speedup(timing, other)
    if ratio is None:
        return f"{NO_DIFFERENCE} between {name} and {other_name}"
    faster, slower = (name, other_name) if ratio > 1 else (other_name, name)
    return f"{faster} is {times(max(ratio, 1 / ratio))} as fast as {slower}"


class Point(NamedTuple):
    """A row in its place among the others."""

    row: Row
    series: str  # who ran: engine, implementation, variant, cache and run, as far as needed
    case: str  # what tells its problem from the others
    x: int = 0  # its place in a sweep

    @property
    def who(self) -> str:
        """The series, naming only this row's implementation among those that the series used."""
        impl = self.row.impl
        listed = rf"\((?:[^()]*, )?{re.escape(impl)}(?:, [^()]*)?\)"
        return re.sub(listed, lambda _: f"({impl})", self.series, count=1) if impl else self.series


class Arrangement(NamedTuple):
    points: list[Point]
    swept: str  # the axis or `threads`, if the rows are a sweep over one number
    same_dims: bool


def _words(repro: str) -> dict[str, str]:
    problem = _parsed(repro)
    words = {"name": problem.name, "driver": problem.driver}
    for key, option in problem.options().items():
        value = option.format(getattr(problem, key))
        words[key] = f"{key}={value}" if value else f"no {key}"
    words["ctx_exe"] = counted(problem.threads, "thread") if problem.threads else "all threads"
    return words | {"dims": ":".join(map(format_dims, problem.dims))}


def _numbers(repro: str) -> dict[str, int]:
    problem = _parsed(repro)
    return problem.sizes() | {"threads": problem.threads or 0}


def _varying(tables: Sequence[dict]) -> list[str]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if len({table.get(key) for table in tables}) > 1]


def _cases(repros: Sequence[str], without: str = "") -> dict[str, str]:
    """A short text for each problem that tells it from the others."""
    if len({_parsed(repro).driver for repro in repros}) > 1:
        return {repro: repro for repro in repros}
    words = [_words(repro) for repro in repros]
    if without == "dims":  # the other sizes may still differ
        sizes = (_parsed(repro).sizes() for repro in repros)
        words = [
            w | {a: f"{a}={n}" for a, n in s.items()} for w, s in zip(words, sizes, strict=True)
        ]
    keys = [key for key in _varying(words) if key != without]
    return {r: " ".join(filter(None, map(w.get, keys))) for r, w in zip(repros, words, strict=True)}


def _swept(rows: Sequence[Row]) -> str:
    """The one number that varies within each run, if there is one and it takes three values."""
    runs = defaultdict(list)
    for row in rows:
        runs[row.started].append(_numbers(row.repro))
    keys = {key for tables in runs.values() for key in _varying(tables)}
    if len(keys) != 1:
        return ""
    values = {_numbers(row.repro).get(*keys) for row in rows}
    return keys.pop() if len(values) >= 3 and all(values) else ""


def _series(rows: Sequence[Row]) -> list[str]:
    impls: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        impls[row.engine, row.variant] |= {row.impl: None} if row.impl else {}
    show_cache = any(row.cache == "cold" for row in rows)
    names = []
    for row in rows:
        impl = ", ".join(impls[row.engine, row.variant])
        engine = row.engine.partition(":")[0] if impl else row.engine
        who = "on " * bool(row.variant) + (f"{engine} ({impl})" if impl else engine)
        names.append(" ".join(filter(None, (row.cache * show_cache, row.variant, who))))
    return names


def arrange(rows: Sequence[Row]) -> Arrangement:
    """Give each row a series and a case, so that no two have the same of both."""
    repros = list(dict.fromkeys(row.repro for row in rows))
    same_dims = len({_parsed(repro).dims for repro in repros}) == 1
    # Rows that are all different variants are ways to do one job, whatever their lines say.
    is_one_job = same_dims and len({row.variant for row in rows} - {""}) == len(rows)
    cases = dict.fromkeys(repros, "") if is_one_job else _cases(repros)
    points = [Point(r, name, cases[r.repro]) for r, name in zip(rows, _series(rows), strict=True)]
    if (swept := _swept(rows)) and (lines := _along(points, swept)):
        return Arrangement(_numbered(lines), swept, same_dims)
    return Arrangement(_numbered(points), "", same_dims)


def _along(points: Sequence[Point], swept: str) -> list[Point]:
    """The points as lines over a number, with any other difference in the series' name.

    It gives nothing if two problems would then fall on the same spot.
    """
    levelled = {}
    for repro in {point.row.repro for point in points}:
        levelled[repro] = repro if swept == "threads" else str(_parsed(repro).with_size(swept, 2))
    rest = _cases(sorted({*levelled.values()}), "ctx_exe" if swept == "threads" else "dims")
    lines, spots = [], dict[tuple[str, int], str]()
    for row, series, _, _ in points:
        name = ", ".join(filter(None, (series, rest[levelled[row.repro]])))
        x = _numbers(row.repro)[swept]
        if spots.setdefault((name, x), row.repro) != row.repro:
            return []
        lines.append(Point(row, name, f"{swept}={x}", x))
    return lines


def _numbered(points: list[Point]) -> list[Point]:
    """Name the run, if two of them timed the same thing."""
    if len({(point.series, point.case) for point in points}) == len(points):
        return points
    runs = list(dict.fromkeys(point.row.started for point in points))
    if len(runs) > 1:
        points = [
            p._replace(series=f"{p.series}, run {runs.index(p.row.started) + 1}") for p in points
        ]
    seen: dict[tuple[str, str], int] = defaultdict(int)
    distinct = []
    for point in points:
        seen[point.series, point.case] += 1
        count = seen[point.series, point.case]
        distinct.append(point._replace(series=f"{point.series} #{count}") if count > 1 else point)
    return distinct


def findings(rows: Sequence[Row]) -> Iterator[str]:
    """The first series against each other one, and its quickest case against the next.

    Warm meets cold only once: any further series meets the first with the same caches.
    """
    arrangement = arrange(rows)
    timed: dict[str, dict[str, Timing]] = defaultdict(dict)
    caches: dict[str, str] = {}  # of each series
    for point in arrangement.points:
        if point.row.timing:
            timed[point.series][point.case] = point.row.timing
            caches[point.series] = point.row.cache
    if not timed:
        return
    (name, first), *others = timed.items()
    if arrangement.same_dims and len(first) > 1:
        best, second, *_ = sorted(first, key=lambda case: first[case].median)
        text = comparison(best, first[best], second, first[second])
        yield f"On {name}, {text}{', the two quickest' * (len(first) > 2)}."
    for other_name, other in others:
        leader = next(series for series in timed if caches[series] == caches[other_name])
        name = next(iter(timed)) if leader == other_name else leader
        first = timed[name]
        shared = [case for case in first if case in other]
        if len(shared) == 1:
            text = comparison(name, first[shared[0]], other_name, other[shared[0]])
            yield f"{text.replace(NO_DIFFERENCE, NO_DIFFERENCE.capitalize(), 1)}."
        elif shared:
            ratios = [speedup(first[case], other[case]) for case in shared]
            yield f"{name} against {other_name}, in {len(shared)} cases: {_tally(ratios)}."


def _tally(ratios: Sequence[float | None]) -> str:
    wins = sorted(ratio for ratio in ratios if ratio and ratio > 1)
    losses = sorted(1 / ratio for ratio in ratios if ratio and ratio < 1)
    parts = []
    for word, group in ("faster", wins), ("slower", losses):
        if group:
            span = f"{group[0]:#.3g} to " * (len(group) > 1) + times(group[-1])
            parts.append(f"{word} in {len(group)} ({span})")
    return ", ".join([*parts, *[f"{NO_DIFFERENCE} in {ratios.count(None)}"] * (None in ratios)])


def transfers(rows: Sequence[Row]) -> Iterator[str]:
    """What the GPU's timings leave out."""
    ratios = [row.transfer_s / row.timing.median for row in rows if row.timing and row.transfer_s]
    if ratios:
        low, high = times(min(ratios)), times(max(ratios))
        span = high if low == high else f"{low.removesuffix(' times')} to {high}"
        yield f"The GPU is timed on data that is there. Copying in and out takes {span} as long."


def doubts(rows: Sequence[Row]) -> Iterator[str]:
    if wrong := dict.fromkeys(row.engine for row in rows if row.status == "wrong"):
        yield f"Wrong results, which were not timed, came from {', '.join(wrong)}."
    if any(row.busy for row in rows):
        yield "The machine was busy, which can slow threaded kernels manyfold: run it again."
    if len({row.machine for row in rows}) > 1 or len({row.card for row in rows} - {""}) > 1:
        yield "These rows come from different machines or versions."
