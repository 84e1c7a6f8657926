"""What differs between the rows of a result: who ran, on which problem, and what is swept."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

from primlab.engines.knobs import Setting, schedule_text
from primlab.interop.benchdnn.reader import parse
from primlab.measure.rows import GRAPH_LINE, Row
from primlab.memory.dims import format_dims
from primlab.words import counted


@functools.lru_cache(4096)
def _parsed(repro: str) -> Any:
    """The problem. A graph counts as one that has a name, but no options or sizes."""
    if not repro.startswith(GRAPH_LINE):
        return parse(repro)
    name = repro.removeprefix(GRAPH_LINE)
    return SimpleNamespace(
        driver="graph", name=name, dims=(), threads=None, options=dict, sizes=dict
    )


PLANNERS = "the planner's choice"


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


def _varying(tables: Sequence[Mapping]) -> list[str]:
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
    if len(keys) > 1:  # attention's keys follow its queries, if there are as many
        keys = {*[key for key in _numbers(rows[0].repro) if _resizes_all(key, keys, rows)][:1]}
    if len(keys) != 1:
        return ""
    values = {_numbers(row.repro).get(*keys) for row in rows}
    return keys.pop() if len(values) >= 3 and all(values) else ""


def _resizes_all(axis: str, others: Collection[str], rows: Sequence[Row]) -> bool:
    """Whether resizing along one axis gives its size to all the others too."""
    if axis == "threads" or any(axis not in _numbers(row.repro) for row in rows):
        return False
    resized = (_numbers(_resized(row.repro, axis, 2)) for row in rows)
    return all(numbers.get(other) == 2 for numbers in resized for other in others)


def _varied(rows: Sequence[Row]) -> list[list[str]]:
    """For each row, the knobs that its run set in several ways for its contender and problem."""
    groups = [(row.started, row.repro, row.engine, row.variant) for row in rows]
    asked = defaultdict(list)
    for group, row in zip(groups, rows, strict=True):
        asked[group].append(row.asked)
    varied = {group: _varying(tables) for group, tables in asked.items()}
    return [varied[group] for group in groups]


def swept_knobs(rows: Sequence[Row]) -> list[str]:
    return [*dict.fromkeys(knob for knobs in _varied(rows) for knob in knobs)]


def setting_of(row: Row, knob: str) -> Setting | None:
    return row.asked.get(knob, row.schedule.get(knob))


def _schedule_case(row: Row, varied: Sequence[str]) -> str:
    if asked := {knob: row.asked[knob] for knob in varied if knob in row.asked}:
        return schedule_text(asked)
    chosen = {knob: row.schedule[knob] for knob in varied if knob in row.schedule}
    return PLANNERS * bool(varied) + f" ({schedule_text(chosen)})" * (0 < len(chosen) <= 2)


def _series(rows: Sequence[Row], varied: Sequence[Sequence[str]]) -> list[str]:
    impls: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in rows:
        impls[row.engine, row.variant] |= {row.impl: None} if row.impl else {}
    show_cache = any(row.cache == "cold" for row in rows)
    names = []
    for row, knobs in zip(rows, varied, strict=True):
        impl = ", ".join(impls[row.engine, row.variant])
        engine = row.engine.partition(":")[0] if impl and not row.maker else row.engine
        who = "on " * bool(row.variant) + (f"{engine} ({impl})" if impl else engine)
        fixed = {knob: value for knob, value in row.asked.items() if knob not in knobs}
        who += f" with {schedule_text(fixed)}" * bool(fixed)
        names.append(" ".join(filter(None, (row.cache * show_cache, row.variant, who))))
    return names


def are_types(rows: Sequence[Row]) -> bool:
    """Whether each row is a problem in the type that its variant names, as `precision` gives."""
    return all(row.variant for row in rows) and any(row.error is not None for row in rows)


def _by_type(rows: Sequence[Row]) -> Arrangement:
    """A run's first line stands for its job, since a type may pad or restate it."""
    jobs = {row.started: row.repro for row in reversed(rows)}
    cases = _cases([*dict.fromkeys(jobs.values())])
    series = _series([replace(row, variant="") for row in rows], [[] for _ in rows])
    points = [
        Point(row, name, f"{row.variant} {cases[jobs[row.started]]}".strip())
        for row, name in zip(rows, series, strict=True)
    ]
    return Arrangement(_numbered(points), "", len(cases) == 1)


def arrange(rows: Sequence[Row]) -> Arrangement:
    """Give each row a series and a case, so that no two have the same of both."""
    if are_types(rows):
        return _by_type(rows)
    repros = list(dict.fromkeys(row.repro for row in rows))
    same_dims = len({_parsed(repro).dims for repro in repros}) == 1
    # Rows that are all different variants are ways to do one job, whatever their lines say.
    is_one_job = same_dims and len({row.variant for row in rows} - {""}) == len(rows)
    cases = dict.fromkeys(repros, "") if is_one_job else _cases(repros)
    swept = _swept(rows)
    varied = [[] for _ in rows] if swept else _varied(rows)  # along a size, a schedule is a line
    points = [
        Point(row, name, f"{cases[row.repro]} {_schedule_case(row, knobs)}".strip())
        for row, name, knobs in zip(rows, _series(rows, varied), varied, strict=True)
    ]
    if swept and (lines := _along(points, swept)):
        return Arrangement(_numbered(lines), swept, same_dims)
    return Arrangement(_numbered(points), "", same_dims)


def _along(points: Sequence[Point], swept: str) -> list[Point]:
    """The points as lines over a number, with any other difference in the series' name.

    It gives nothing if two problems would then fall on the same spot.
    """
    line_of = _line_problems([point.row for point in points], swept)
    repros = sorted({*line_of.values()})
    rest = _cases(repros, "ctx_exe" if swept == "threads" else "dims")
    if swept != "threads" and len({*rest.values()}) < len(repros):  # they differ in broadcast
        rest = {r: f"{rest[r]} {_shapes(r, swept)}".strip() for r in repros}
    lines, spots = [], dict[tuple[str, int], str]()
    for row, series, _, _ in points:
        name = ", ".join(filter(None, (series, rest[line_of[row]])))
        x = _numbers(row.repro)[swept]
        if spots.setdefault((name, x), row.repro) != row.repro:
            return []
        lines.append(Point(row, name, f"{swept}={x}", x))
    return lines


def _line_problems(rows: Sequence[Row], swept: str) -> dict[Row, str]:
    """For each row, a problem that stands for its whole line."""
    if swept == "threads":
        return {row: row.repro for row in rows}
    line_of = {row: _resized(row.repro, swept, 2) for row in rows}
    larger = {(row.started, line_of[row]) for row in rows if _numbers(row.repro)[swept] > 1}
    # At size 1, a tensor that follows the axis looks like one that is broadcast: the run tells.
    at_one = {(run, _resized(repro, swept, 1)): repro for run, repro in sorted(larger)}
    return {row: at_one.get((row.started, row.repro), line_of[row]) for row in rows}


def _resized(repro: str, axis: str, size: int) -> str:
    return str(_parsed(repro).with_size(axis, size))


def _shapes(repro: str, axis: str) -> str:
    """The dims with the axis by name, as in 4xCx14x14:1xCx1x1."""
    pairs = zip(_parsed(repro).dims, _parsed(repro).with_size(axis, 3).dims, strict=True)
    return ":".join(
        "x".join(str(a) if a == b else axis.upper() for a, b in zip(*pair, strict=True))
        for pair in pairs
    )


def _numbered(points: list[Point]) -> list[Point]:
    """Name the run, if two of them timed the same thing or they come from different machines."""
    is_one_machine = len({point.row.machine for point in points}) <= 1
    if is_one_machine and len({(point.series, point.case) for point in points}) == len(points):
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
