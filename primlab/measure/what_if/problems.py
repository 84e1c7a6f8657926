"""What if: the one-step changes of a problem, ranked by what real oneDNN makes of them."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlab import host
from primlab.display import Displayable, view
from primlab.errors import Unimplemented
from primlab.interop.verbose.call import is_reference
from primlab.measure.compare import NO_VERDICT, is_faster, speedup, undecided, why_no_verdict
from primlab.measure.contender import EngineContender
from primlab.measure.findings import doubts
from primlab.measure.results import Results
from primlab.measure.rows import Row
from primlab.measure.session import Entry, enter, measure, peak_bytes
from primlab.measure.timing import Effort, Timing
from primlab.ops.changes import Change, changes
from primlab.ops.problem import Problem
from primlab.runtime.engines import ONEDNN
from primlab.words import counted

MAX_MS = 100.0
MOST_TIMED = 32
_ENGINE = ONEDNN.name
_ORIGINAL = "as it is"
_AS_FAST = "as fast as the original"


class Outcome(NamedTuple):
    """What oneDNN makes of one problem."""

    change: str
    problem: Problem
    keeps_values: bool  # whether it computes the same, from data that is laid out anew
    impl: str  # empty if oneDNN does not take it
    timing: Timing | None
    speedup: float | None  # over the problem as it is; None if there is no clear difference
    note: str  # why it has no timing, or else what a reader of the timing must know

    @property
    def is_reference(self) -> bool:
        return is_reference(self.problem.driver, self.impl)


@dataclass(frozen=True, repr=False)
class WhatIf(Displayable):
    """The problem as it is, and its changes: the fastest first, and reference code last.

    Each outcome has `change`, `problem`, `keeps_values`, `impl`, `is_reference`, `timing`,
    `speedup` and `note`, which gives the reason if there is no timing. `original` is the problem as
    it is, and `reasons` its `pd.rejected`. `library` is the version that the advice holds for, and
    `results` has the timings.
    """

    original: Outcome
    reasons: dict[str, str]  # oneDNN's, for what it passed over on the problem as it is
    outcomes: tuple[Outcome, ...]
    library: str  # the version and instruction set that all this holds for
    results: Results

    def __len__(self) -> int:
        return len(self.outcomes)

    def __iter__(self) -> Iterator[Outcome]:
        return iter(self.outcomes)

    def __getitem__(self, place: int) -> Outcome:
        return self.outcomes[place]

    def __repr__(self) -> str:
        return view("results.what_if:as_text")(self)

    @property
    def best(self) -> Outcome | None:
        """The fastest change that clearly helps, preferring one that keeps the values."""
        return next(iter(self._leaders()), None)

    def _row(self, outcome: Outcome) -> Row | None:
        return next((r for r in self.results if r.variant == outcome.change and r.timing), None)

    def _leaders(self) -> list[Outcome]:
        """The helpful changes that none is clearly faster than.

        They come in the order that they were tried, so that chance does not pick the best.
        """
        helpful = [
            outcome
            for outcome in self.outcomes
            if outcome.timing and (not self.original.timing or (outcome.speedup or 0) > 1)
        ]
        by_change = {o.change: o for o in [o for o in helpful if o.keeps_values] or helpful}
        rows = [row for row in self.results if row.variant in by_change]
        return [by_change[r.variant] for r in rows if not any(is_faster(o, r) for o in rows)]

    def summary(self) -> list[str]:
        """The advice in sentences, then any reason to doubt it."""
        return [self._dispatch(), *self._advice(), *self._doubts()]

    def _doubts(self) -> list[str]:
        return list(doubts(self.results.rows))

    def _dispatch(self) -> str:
        if not (impl := self.original.impl):
            return f"{self.library} does not take this problem."
        kind = ", a reference implementation" * self.original.is_reference
        return f"{self.library} runs this problem on {impl}{kind}."

    def _advice(self) -> Iterator[str]:
        if not (leaders := self._leaders()):
            if reason := why_no_verdict(*self.results):
                yield f"There is {NO_VERDICT} on the one-step changes, because {reason}."
            else:
                yield "No one-step change is clearly faster."
            yield from self._ways_out()
            return
        best, *level = leaders
        row, baseline = self._row(best), self._row(self.original)
        text = f"{best.change}, which gets {best.impl}"
        if not (row and baseline and (found := speedup(row, baseline))):
            yield f"It has no timing to compare with. A change that runs: {text}."
        elif best.keeps_values:
            yield f"The best change that keeps the values: {text} and is {found.times} {_AS_FAST}."
        else:
            text += f" and is {found.times} {_AS_FAST}"
            yield f"Only changes of what it computes help. The best: {text}."
        if level:
            others = counted(len(level), "other change")
            rows = filter(None, map(self._row, leaders))
            yield f"There is {undecided(*rows)} between that and {others}."

    def _ways_out(self) -> Iterator[str]:
        """What dispatch alone tells, whatever the timings are worth."""
        optimised = {o.change: o for o in self.outcomes if o.timing and not o.is_reference}
        tried = [optimised[row.variant] for row in self.results if row.variant in optimised]
        if self.original.is_reference and tried:
            first = tried[0]
            yield f"An optimised implementation takes it with {first.change}: {first.impl}."


def what_if_problem(problem: Problem, effort: Effort) -> WhatIf:
    tried = [Change(_ORIGINAL, problem, True), *changes(problem)]
    library = ONEDNN.library
    entries = [
        enter(c.problem, _ENGINE, c.text, functools.partial(EngineContender, c.problem, _ENGINE))
        for c in tried
    ]
    notes = _reasons_not_to_time(entries)
    timed = [entry for entry in entries if entry.variant not in notes]
    if not timed:
        raise Unimplemented(f"neither it nor any one-step change can be timed: {notes[_ORIGINAL]}")
    fit_together = peak_bytes(timed) < host.free_memory() // 2
    rows = measure([timed] if fit_together else [[entry] for entry in timed], effort)
    by_change = {row.variant: row for row in rows}
    base = by_change.get(_ORIGINAL)
    original, *outcomes = (
        _outcome(change, entry, by_change.get(change.text), notes.get(change.text, ""), base)
        for change, entry in zip(tried, entries, strict=True)
    )
    first = entries[0].contender
    max_ms = effort.max_ms
    call = f"pl.what_if({str(problem)!r}" + f", max_ms={max_ms!r}" * (max_ms != MAX_MS) + ")"
    return WhatIf(
        original,
        dict(first.pd.rejected) if isinstance(first, EngineContender) else {},
        tuple(sorted(outcomes, key=_rank)),
        f"{library} ({library.isa})",
        Results(rows, code=f"import primlab as pl\n\nresults = {call}.results"),
    )


def _impl(entry: Entry) -> str:
    return "" if isinstance(entry.contender, str) else entry.contender.impl


def _gets_reference(entry: Entry) -> bool:
    return is_reference(entry.problem.driver, _impl(entry))


def _reasons_not_to_time(entries: Sequence[Entry]) -> dict[str, str]:
    has_optimised = any(_impl(entry) and not _gets_reference(entry) for entry in entries)
    notes, free = {}, host.free_memory()
    for place, entry in enumerate(entries):
        if isinstance(entry.contender, str):
            notes[entry.variant] = entry.contender
        elif place and has_optimised and _gets_reference(entry):
            notes[entry.variant] = "not timed: a reference implementation"
        elif peak_bytes([entry]) > free:
            notes[entry.variant] = "not timed: it does not fit into the free memory"
        elif place - len(notes) > MOST_TIMED:
            notes[entry.variant] = f"not timed: the limit is {MOST_TIMED} changes"
    return notes


def _outcome(change: Change, entry: Entry, row: Row | None, note: str, base: Row | None) -> Outcome:
    timing = row.timing if row else None
    if row:
        note = "a wrong result: " * (row.status == "wrong") + row.note
    found = speedup(row, base) if row and base else None
    return Outcome(*change, _impl(entry), timing, found.ratio if found else None, note)


def _rank(outcome: Outcome) -> tuple[bool, bool, float]:
    seconds = outcome.timing.median if outcome.timing else math.inf
    return not outcome.impl, outcome.is_reference, seconds
