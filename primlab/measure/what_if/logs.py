"""Does channels-last help a whole log, and does fusing? Its problems are timed both ways."""

import functools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlab.cancel import OutOfTime, checkpoint, until
from primlab.display import Displayable, view
from primlab.errors import InvalidArguments, NotEnoughMemory, Unimplemented, quoted, unknown
from primlab.interop.verbose.call import is_reference
from primlab.interop.verbose.log import Log
from primlab.interop.verbose.rewrites.fusion import fused
from primlab.interop.verbose.rewrites.layers import Layer, Rewrite, Run, Substitution, layers_of
from primlab.interop.verbose.rewrites.layout import channels_last
from primlab.measure import progress
from primlab.measure.answers import CHANNELS_LAST, FUSING
from primlab.measure.chains.unfused import Unfused
from primlab.measure.compare import clause, speedup, whose, yes_or_no
from primlab.measure.contender import Contender, EngineContender
from primlab.measure.findings import doubts
from primlab.measure.results import Results
from primlab.measure.rows import Row
from primlab.measure.session import enter, measure, own_turn
from primlab.measure.timing import Effort, Timing
from primlab.runtime.dispatch import create
from primlab.runtime.engines import ENGINES, ONEDNN, find_engine
from primlab.words import counted

MAX_S = 60.0
_LEAST_COVERED = 0.9  # oneDNN is chosen if it has fast code for this share of the costliest rows
_FEWEST_CALLS = 12  # that checking and timing make
_SLOW_FLOPS = 20e9  # a cautious rate, to guess whether a row fits into the time that is left
_SMALL_SHARE = 0.05  # of the log's time, which may stay untimed if no difference is found
_OUT_OF_TIME = "the time limit"
_OTHER_CPU = "oneDNN has only reference code for it on this CPU"
# What a question calls the side that does it and the side that does not. One of them is the log.
_NAMES = {
    (CHANNELS_LAST, False): ("channels-last", "the log's layouts"),
    (CHANNELS_LAST, True): ("the log, which is channels-last already,", "channels-first"),
    (FUSING, False): ("fusing", "the log's separate steps"),
    (FUSING, True): ("the log, which is fused already,", "its post-ops run one by one"),
}


class Part(NamedTuple):
    """A step that was timed. Its seconds are those of all its calls, on this machine."""

    step: Substitution
    logged_s: float
    changed_s: float


class Answer(NamedTuple):
    question: str
    verdict: tuple[str, ...]
    speedup: float | None = None  # of doing it over not, in what was timed; None if unclear
    share: float = 0.0  # of the log's time, that was timed
    parts: tuple[Part, ...] = ()  # those that the change touches, the largest difference first


@dataclass(frozen=True, repr=False)
class LogWhatIf(Displayable):
    channels_last: Answer
    fusing: Answer
    results: Results  # each problem that was tried

    def __iter__(self) -> Iterator[Answer]:
        return iter((self.channels_last, self.fusing))

    def __repr__(self) -> str:
        return view("log.answers:as_text")(self)

    def summary(self) -> list[str]:
        """Each question and its verdict, then whose kernels were timed, and any reason to doubt."""
        lines = (line for answer in self for line in (answer.question, *answer.verdict))
        return [*lines, *self._scope(), *self._doubts()]

    def _scope(self) -> list[str]:
        outside = "Work outside oneDNN is not in a log, though a change of layout affects it too."
        return [*makers, outside] if (makers := list(whose(self.results.rows))) else []

    def _doubts(self) -> list[str]:
        return list(doubts(self.results.rows))


def what_if_log(log: Log, engine: str | None, effort: Effort, max_s: float) -> LogWhatIf:
    if not (isinstance(max_s, int | float) and max_s > 0):
        raise InvalidArguments(f"max_s is a time above 0, not {quoted(max_s)}")
    if engine is not None and not find_engine(engine):
        raise unknown("engine", engine, ENGINES)
    if not (layers := layers_of(log)):
        raise InvalidArguments("the log has no execution of a problem that primlab can run")
    asked = {CHANNELS_LAST: channels_last(layers), FUSING: fused(log, layers)}
    heats: dict[int, list[Substitution]] = defaultdict(list)
    for step in (step for rewrite in asked.values() for step in rewrite.steps):
        heats[_heat_of(step)].append(step)
    timer = _Timer(engine or (_engine_for(layers) if heats else "cpu"), effort)
    timer.time_all(heats, max_s)
    first, second = (_answer(question, own, log, timer) for question, own in asked.items())
    rows = (row for heat in timer.rows.values() for row in heat.values())
    return LogWhatIf(first, second, Results(tuple(rows)))


def _heat_of(step: Substitution) -> int:
    """The reorders that a change adds come first, so that no time limit leaves them out."""
    return step.layer.rank if step.logged else -1


def _falls_to_reference(layer: Layer, impl: str) -> bool:
    return is_reference(layer.row.kind, impl) and not layer.row.call.is_reference


def _engine_for(layers: Sequence[Layer]) -> str:
    """oneDNN, unless it is absent or lacks fast code here for what another CPU has logged."""

    def is_taken(layer: Layer) -> bool:
        try:
            return not _falls_to_reference(layer, create(layer.problem, ONEDNN.name).impl)
        except Unimplemented:
            return False

    costliest = layers[:20]
    taken = sum(layer.row.time_ms for layer in costliest if is_taken(layer))
    return (
        ONEDNN.name if taken > _LEAST_COVERED * sum(own.row.time_ms for own in costliest) else "cpu"
    )


class _Term(NamedTuple):
    """A timed row in a sum over the log."""

    row: Row
    calls: int
    is_shared: bool  # both sides of the question have it


class _Timer:
    """Times heats until a deadline. What a step runs as logged and as changed races together."""

    def __init__(self, engine: str, effort: Effort) -> None:
        self._engine, self._effort = engine, effort
        self.rows: dict[int, dict[Run, Row]] = {}
        self._skipped: dict[int, str] = {}

    def time_all(self, heats: Mapping[int, Sequence[Substitution]], max_s: float) -> None:
        with own_turn() as report:
            deadline = time.perf_counter() + max_s
            for done, (heat, steps) in enumerate(sorted(heats.items())):
                checkpoint()

                def relay(_: float, text: str, done: int = done) -> None:
                    spent = 1 - max(0, deadline - time.perf_counter()) / max_s
                    report(max(done / len(heats), spent), f"{done + 1} of {len(heats)}: {text}")

                try:
                    with progress.listening(relay), until(deadline):
                        self._time(heat, steps, deadline)
                except OutOfTime:
                    self._skipped[heat] = _OUT_OF_TIME
                except NotEnoughMemory:
                    self._skipped[heat] = "too little free memory"

    def _time(self, heat: int, steps: Sequence[Substitution], deadline: float) -> None:
        runs = {run: step for step in steps for run in (*step.logged, *step.changed)}
        needed = sum(self._least_seconds(run, step) for run, step in runs.items())
        if time.perf_counter() + needed > deadline:
            raise OutOfTime  # one execution cannot be stopped, and a cheaper row may yet fit
        entries = [
            enter(
                run.problem,
                self._engine,
                "unfused" * run.is_unfused,
                functools.partial(self._contender, run, step.layer),
            )
            for run, step in runs.items()
        ]
        if all(isinstance(entry.contender, str) for entry in entries):
            self._skipped[heat] = str(entries[0].contender)
        else:
            self.rows[heat] = dict(zip(runs, measure([entries], self._effort), strict=True))

    def _least_seconds(self, run: Run, step: Substitution) -> float:
        row, flops = step.layer.row, run.problem.describe().cost.flops
        each = max(row.time_ms / row.count / 1e3 * bool(step.logged), flops / _SLOW_FLOPS)
        return _FEWEST_CALLS * each + self._effort.max_ms / 1e3

    def _contender(self, run: Run, layer: Layer) -> Contender:
        contender = (Unfused if run.is_unfused else EngineContender)(run.problem, self._engine)
        if self._engine != ONEDNN.name and "ref" in contender.impl.split(" + "):
            raise Unimplemented("primlab has no tuned kernel for it")
        if run == Run(layer.problem) and _falls_to_reference(layer, contender.impl):
            raise Unimplemented(_OTHER_CPU)
        contender.faces_trials = False
        return contender

    def why_untimed(self, step: Substitution) -> str:
        if (heat := _heat_of(step)) in self._skipped:
            return self._skipped[heat]
        for run in *step.logged, *step.changed:
            if not (row := self.rows[heat][run]).timing:
                return "a wrong result" if row.status == "wrong" else row.note
        return ""

    def weighted(self, step: Substitution, runs: Sequence[Run]) -> list[_Term]:
        rows = self.rows[_heat_of(step)]
        return [_Term(rows[run], step.calls, step.logged == step.changed) for run in runs]


def _total(terms: Sequence[_Term]) -> Row:
    """The spreads add up, but for those of rows that both sides share, which cancel."""
    sums = [0.0] * (len(Timing._fields) - 1)
    for row, calls, is_shared in terms:
        assert row.timing
        for place, seconds in enumerate(row.timing[:-1]):
            sums[place] += calls * (row.timing.median if is_shared else seconds)
    samples = min(row.timing.samples for row, *_ in terms if row.timing)
    busy = any(row.busy for row, *_ in terms)
    return replace(terms[0][0], timing=Timing._make([*sums, samples]), busy=busy)


def _seconds(terms: Sequence[_Term]) -> float:
    return math.fsum(row.timing.median * calls for row, calls, _ in terms if row.timing)


def _answer(question: str, rewrite: Rewrite, log: Log, timer: _Timer) -> Answer:
    if rewrite.why_none:
        return Answer(question, (rewrite.why_none,))
    timed = [step for step in rewrite.steps if not timer.why_untimed(step)]
    whole = log.time_ms or 1
    share = min(1, sum(step.time_ms for step in timed) / whole)
    reasons: dict[str, float] = defaultdict(float)
    open_share = max(0, 1 - sum(step.time_ms for step in rewrite.steps) / whole)
    for step in rewrite.steps:
        if reason := timer.why_untimed(step):
            reasons[reason] += step.time_ms
            open_share += step.time_ms / whole * (step.logged != step.changed)
    extent = _extent(share, reasons)
    logged, changed = (
        [term for step in timed for term in timer.weighted(step, getattr(step, side))]
        for side in ("logged", "changed")
    )
    touched = [step for step in timed if step.logged != step.changed]
    if not (logged and changed and touched):
        return Answer(question, ("Too little was timed to say.", extent), share=share)
    before, after = _total(logged), _total(changed)
    doing, not_doing = (before, after) if rewrite.is_undoing else (after, before)
    name, other = _NAMES[question, rewrite.is_undoing]
    finding = clause(name, doing, other, not_doing).removesuffix(",")
    found = speedup(doing, not_doing)
    # The answer must hold even if the untimed steps that change took no time, or twice as long.
    margin = share * abs(1 - _seconds(changed) / _seconds(logged)) if found else _SMALL_SHARE
    headline = (
        f"{yes_or_no(doing, not_doing)}: {finding}."
        if open_share < margin
        else f"Too little was timed to say. In what was, {finding}."
    )
    parts = (
        Part(s, _seconds(timer.weighted(s, s.logged)), _seconds(timer.weighted(s, s.changed)))
        for s in touched
    )
    return Answer(
        question,
        (headline, *_what_changes(question, rewrite, touched), extent),
        found.ratio if found else None,
        share,
        tuple(sorted(parts, key=lambda part: -abs(part.logged_s - part.changed_s))),
    )


def _what_changes(
    question: str, rewrite: Rewrite, touched: Sequence[Substitution]
) -> Iterator[str]:
    if question == CHANNELS_LAST and not rewrite.is_undoing:
        spared = sum(step.calls for step in touched if not step.changed)
        added = sum(step.calls for step in touched if not step.logged)
        yield (
            f"That counts {counted(spared, 'reorder')} spared between layers, and {added:,} added "
            "where the data comes in and goes out."
        )
    elif not rewrite.is_undoing:
        spared = sum(step.calls * (len(step.logged) - 1) for step in touched)
        yield (
            f"That spares {counted(spared, 'execution')}. It assumes that a step reads the result "
            "of the line before it, and that nothing else does."
        )


def _extent(share: float, reasons: Mapping[str, float]) -> str:
    percent = math.floor(share * 100 + 1e-6)
    text = f"Problems with {percent}% of the log's time were timed, each weighted by its count."
    if not reasons:
        return text
    reason = max(reasons, key=reasons.__getitem__)
    cure = " (max_s)" * (reason == _OUT_OF_TIME)
    return f"{text} The main reason for the rest: {reason.rstrip('.')}{cure}."
