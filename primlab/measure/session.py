"""One measurement from start to end: budget, bind, check, then time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from primlab import host
from primlab.cancel import checkpoint
from primlab.check.execution import Check, check, working_bytes
from primlab.engines.knobs import Schedule
from primlab.errors import Unimplemented, about
from primlab.measure import progress
from primlab.measure.buffers import Buffers
from primlab.measure.contender import Contender, EngineContender, Runner
from primlab.measure.exclusive import exclusive
from primlab.measure.load import Watch
from primlab.measure.own_kernels.faults import KernelFailed
from primlab.measure.own_kernels.first_run import Guard
from primlab.measure.own_kernels.own_kernel import OwnKernel
from primlab.measure.rows import Machine, Row
from primlab.measure.timing import Effort, Evictor, Timer, eviction_bytes, race
from primlab.measure.trials import try_out
from primlab.ops.problem import Problem

# A heat is a batch of neighbouring problems that are in memory together and are timed in turns.
_HEAT_PROBLEMS = 8
_HEAT_BYTES = 2 << 30

TimerMaker = Callable[[Evictor | None], Timer]  # an evictor asks for cold caches


class Entry(NamedTuple):
    """A place in the results, with its contender or the reason why there is none."""

    problem: Problem
    engine: str
    variant: str
    contender: Contender | str
    maker: str = ""  # as in a `Row`
    asked: Schedule = MappingProxyType({})
    status: str = "declined"  # if there is no contender

    def without(self, error: Unimplemented | KernelFailed) -> "Entry":
        """It cannot run after all, as when it crashes, and leaves the race to the others."""
        status = error.status if isinstance(error, KernelFailed) else "declined"
        return self._replace(contender=str(error), status=status)


def enter(problem: Problem, engine: str, variant: str, make: Callable[[], Contender]) -> Entry:
    checkpoint()
    try:
        return Entry(problem, engine, variant, make())
    except Unimplemented as refusal:
        return Entry(problem, engine, variant, str(refusal))


def enter_schedule(problem: Problem, engine: str, asked: Schedule) -> Entry:
    """The `engine` may name an implementation, as in `cuda:mma`."""
    name, _, impl = engine.partition(":")
    entry = enter(problem, engine, "", lambda: EngineContender(problem, name, impl, asked))
    return entry._replace(asked=asked)


def _contenders(entries: Sequence[Entry]) -> list[Contender]:
    return [entry.contender for entry in entries if isinstance(entry.contender, Contender)]


def peak_bytes(entries: Sequence[Entry], caches: Sequence[str] = ()) -> int:
    """The most memory that timing these together takes."""
    checking = max((working_bytes(own.descriptor) for own in _contenders(entries)), default=0)
    passing = checking + eviction_bytes() * ("cold" in caches)
    return Buffers.bytes_for(_contenders(entries)) + passing


@contextmanager
def own_turn() -> Iterator[progress.Listener]:
    """Wait for other measurements to end. Gives the listener that progress goes to."""
    with progress.reporter() as report, exclusive(lambda: report(0, progress.WAITING)):
        yield report


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def measure(
    groups: Sequence[Sequence[Entry]], effort: Effort, caches: Sequence[str] = ("warm",)
) -> tuple[Row, ...]:
    """A row for each entry and state of the cache. The entries of a group always race together."""
    if not any(map(_contenders, groups)):
        raise _all_declined(groups[0])
    _require_memory(max(groups, key=peak_bytes), caches)
    rows: list[Row] = []
    with own_turn() as report:
        started, total = now(), sum(map(len, groups))
        with Guard() as guard:
            groups = [[_guarded(entry, guard, report) for entry in group] for group in groups]
        for heat in _heats(groups, caches):
            before, size = len(rows) / len(caches) / total, len(heat) / total

            def report_heat(share: float, text: str, at: float = before, of: float = size) -> None:
                report(at + share * of, text)

            rows += _run_heat(heat, effort, caches, started, report_heat)
    failed = [row for row in rows if row.status == "failed"]
    if failed and all(row.status in ("failed", "declined") for row in rows):
        first = failed[0]
        raise KernelFailed(f"your kernel {first.engine} failed on {first.repro}: {first.note}")
    return tuple(rows)


def _all_declined(entries: Sequence[Entry]) -> Unimplemented:
    """Each reason once, after the names of those who give it."""
    names: dict[object, dict[str, None]] = {}
    for entry in entries:
        names.setdefault(entry.contender, {})[entry.engine] = None
    reasons = "; ".join(f"{', '.join(own)}: {reason}" for reason, own in names.items())
    return Unimplemented(f"nothing can run {entries[0].problem}. {reasons}")


def _guarded(entry: Entry, guard: Guard, report: progress.Listener) -> Entry:
    if isinstance(own := entry.contender, OwnKernel) and own.needs_guard:
        try:
            guard.run(own, lambda s: report(0, f"checked first run of {entry.engine}, {s:.0f} s"))
        except KernelFailed as failure:
            return entry.without(failure)
    return entry


def _require_memory(entries: Sequence[Entry], caches: Sequence[str]) -> None:
    with about(str(entries[0].problem)):
        host.require_memory(peak_bytes(entries, caches), "checking and timing it")


def _heats(groups: Sequence[Sequence[Entry]], caches: Sequence[str]) -> Iterator[list[Entry]]:
    room = min(_HEAT_BYTES, host.free_memory() // 2)
    heat: list[Entry] = []
    count = 0
    for group in groups:
        if heat and (count == _HEAT_PROBLEMS or peak_bytes([*heat, *group], caches) > room):
            yield heat
            heat, count = [], 0
        heat, count = [*heat, *group], count + 1
    yield heat


def _run_heat(
    heat: Sequence[Entry],
    effort: Effort,
    caches: Sequence[str],
    started: str,
    report: progress.Listener,
) -> list[Row]:
    _require_memory(heat, caches)  # again, as the wait may have been long
    buffers, stages, timed = Buffers(), 1 + len(caches), list[int]()
    rows, makers, tried = list[Row](), dict[int, TimerMaker](), []
    for place, entry in enumerate(heat):  # first, so that their memory is free again
        report(place / len(heat) / stages / 2, f"compiling and checking {entry.engine}")
        checkpoint()
        tried.append(_after_trials(entry))
    for place, (entry, trials) in enumerate(tried):
        report((1 + place / len(heat)) / stages / 2, f"checking {entry.engine}")
        try:
            row, runner = _checked_row(entry, trials, buffers, started)
        except KernelFailed as failure:
            row, runner = _checked_row(entry := entry.without(failure), None, buffers, started)
        rows.append(_with_note(row, entry.contender))
        makers |= {place: partial(_tracked_timer, runner.timer, place, timed)} if runner else {}
    while True:
        try:
            return with_timings(rows, makers, effort, caches, report)
        except KernelFailed as failure:  # the rest start again
            place = timed[-1]
            rows[place] = replace(rows[place], status="failed", note=str(failure))
            del makers[place]


def _tracked_timer(make: TimerMaker, place: int, timed: list[int], evict: Evictor | None) -> Timer:
    """A timer that puts its place into `timed`, which tells whose kernel it was if one fails."""
    timer = make(evict)

    def tracked(calls: int) -> float:
        timed[:] = [place]
        return timer(calls)

    return tracked


def _after_trials(entry: Entry) -> tuple[Entry, tuple[Check, float] | None]:
    """The entry, with its verdict and compile time if it ran."""
    try:
        return entry, None if isinstance(entry.contender, str) else try_out(entry.contender)
    except (Unimplemented, KernelFailed) as error:
        return entry.without(error), None


def _with_note(row: Row, contender: Contender | str) -> Row:
    if isinstance(contender, str):
        return row
    is_wrong = row.status == "wrong"
    notes = (row.note, contender.suspicion) if is_wrong else (contender.note, row.note)
    return replace(row, note="; ".join(filter(None, notes)))


def with_timings(
    rows: Sequence[Row],
    makers: Mapping[int, TimerMaker],
    effort: Effort,
    caches: Sequence[str],
    report: progress.Listener,
) -> list[Row]:
    """Each row in each state of the cache. Those whose place is in `makers` race each other.

    For `report`, checking was the first stage and each state of the cache is another.
    """
    stages = 1 + len(caches)
    effort = effort.on_card() if any(row.card for row in rows) else effort
    timed = {
        (place, cache): replace(row, cache=cache)
        for place, row in enumerate(rows)
        for cache in caches
    }
    for stage, cache in enumerate(caches if makers else (), 1):

        def report_burst(share: float, stage: int = stage, cache: str = cache) -> None:
            report((stage + share) / stages, f"timing, {cache} cache")

        report_burst(0)
        evict = Evictor() if cache == "cold" else None
        timers = [make(evict) for make in makers.values()]
        watch = Watch()
        timings = race(timers, replace(effort, cold=cache == "cold"), report_burst)
        load = watch.load()
        for place, timing in zip(makers, timings, strict=True):
            row = timed[place, cache]
            busy = not row.card and load.disturbs(row.threads)  # a GPU has its own clock
            timed[place, cache] = replace(row, timing=timing, busy=busy)
    return list(timed.values())


def _checked_row(
    entry: Entry, trials: tuple[Check, float] | None, buffers: Buffers, started: str
) -> tuple[Row, Runner | None]:
    """The entry's row without a timing, and its runner if that gives the right result."""
    problem, engine, variant, contender, maker, asked, status = entry
    row = Row(
        repro=problem.repro(),
        engine=engine,
        maker=maker,
        asked=dict(asked),
        variant=variant,
        status=status,
        started=started,
        machine=Machine.here(),
    )
    if isinstance(contender, str) or trials is None:
        return replace(row, note=str(contender)), None
    checkpoint()
    runner = buffers.bind(contender)
    verdict, cost = check(runner, contender.precision), problem.describe().cost
    tried, compile_seconds = trials
    worst = tried if verdict.passed else verdict
    row = replace(
        row,
        impl=contender.impl,
        schedule=dict(contender.schedule),
        threads=contender.threads,
        status="checked" if worst.passed else "wrong",
        note=worst.message if worst.passed else f"{worst.message}; {worst.wrong} wrong in all",
        compile_s=compile_seconds,
        flops=cost.flops,
        bytes=cost.bytes,
        compared=verdict.compared,
        elements=verdict.total,
        card=contender.card,
        transfer_s=runner.transfers.seconds() if runner.transfers else 0.0,
    )
    return row, runner if worst.passed and contender.is_timed else None
