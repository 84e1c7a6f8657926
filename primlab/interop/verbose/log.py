"""`read_verbose`, and the log that it gives."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np

from primlab.display import Displayable, view
from primlab.errors import unknown
from primlab.interop.verbose import findings, refusals, sources
from primlab.interop.verbose.call import Call
from primlab.interop.verbose.findings import Finding
from primlab.interop.verbose.reader import read_parts
from primlab.interop.verbose.table import Lazy, Record, Row, Table
from primlab.interop.verbose.transcript import Refusal, Transcript
from primlab.ops import PROBLEMS, logged_as

MOST_IN_BATCH = 10_000
_ANY_TAG = "--allow-enum-tags-only=0"  # a log may hold tags that have no name in oneDNN's enum


class Log(Displayable):
    """What oneDNN printed. Every time in it is the log's own: nothing is run or measured here.

    - `records` has each timed line, with `operation`, `time_ms`, `timestamp_ms` and `line`.
    - `time_ms` and `executions` are the totals.
    - `info` has the version, instruction set and threads, and `messages` oneDNN's errors, warnings
      and failed checks.
    - `refused` has the calls that were declined and never ran, with `kind`, `call` and `reasons`.
    - `unread_count` counts the oneDNN lines that were not understood, and `unread` has the first
      100 with their numbers. `joined_count` counts the wrapped lines that were joined.
    - `why_empty` has the likely reasons, if there are no executions.
    """

    def __init__(self, transcript: Transcript, name: str = "") -> None:
        self._table = Table(transcript)
        self._passed_over = transcript.passed_over
        self.name = name
        self.records: Sequence[Record] = Lazy(len(self._table.time), self._table.record)
        self.time_ms = self._table.total_ms
        self.executions = len(self._table.executed)
        self.info = transcript.facts
        self.messages = dict(transcript.messages)
        self.unread, self.unread_count = transcript.unread, transcript.unread_count
        self.joined_count = transcript.joined_count
        self.why_unread = list(findings.why_unread(transcript))
        self.why_empty = [] if self.executions else list(findings.why_empty(transcript))
        self.refused: list[Refusal] = refusals.never_run(transcript, self._table)

    def __repr__(self) -> str:
        return view("log.text:as_text")(self)

    def by(self, grouping: str = "problem") -> Sequence[Row]:
        """Executions by `problem`, `primitive`, `implementation` or `shape`, slowest first.

        A row has `count`, `time_ms`, `share`, `first_line`, `last_line` and its `calls`.
        """
        return self._table.rows(grouping, self._table.executed)

    def ranks(self) -> list[int]:
        """For each execution in turn, the place of its row in `by("problem")`."""
        return self._table.ranks("problem", self._table.executed).tolist()

    def times_ms(self) -> np.ndarray:
        """The time of each execution in turn."""
        return self._table.time[self._table.executed]

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """Those found of `reference`, `reorders`, `round trips`, `weights` and `cache misses`.

        Each has `time_ms`, `share`, `count`, `advice`, and its slowest row as `worst`.
        """
        return {finding.topic: finding for finding in findings.find(self._table)}

    @property
    def operations(self) -> list[str]:
        """The operations that the records have."""
        return self._table.operations

    @property
    def span_ms(self) -> float | None:
        """From the start of the first execution to the end of the last, if there are timestamps."""
        runs = self._table.executed
        starts = self._table.stamp[runs]
        if not len(runs) or np.isnan(starts).any():
            return None
        return float((starts + self._table.time[runs]).max() - starts.min())

    @property
    def coverage(self) -> float | None:
        """The share of `span_ms` in which something was executing, if the log can tell."""
        if not (span := self.span_ms) or self.executions < 2:
            return None
        runs = self._table.executed
        runs = runs[np.argsort(self._table.stamp[runs], kind="stable")]
        starts = self._table.stamp[runs] - self._table.stamp[runs[0]]
        # Threads and processes overlap, so take away the gaps rather than add up the times.
        ends = np.maximum.accumulate(starts + self._table.time[runs])
        return max(0.0, 1 - float(np.maximum(starts[1:] - ends[:-1], 0).sum()) / span)

    def passed_over(self, entry: Record | Row) -> dict[str, str]:
        """Why other implementations declined a call, in a log that has `dispatch` lines."""
        refusal = self._passed_over.get(entry.call.request)
        return dict(refusal.reasons) if refusal else {}

    def to_batch(self, driver: str | None = None) -> str:
        """The problems as a benchdnn batch file: the slowest 10,000, slowest first."""
        kinds = self._table.column(lambda call: driver_of(call) in _drivers(driver))
        runs = self._table.executed
        return batch_of(self._table.rows("problem", runs[kinds[runs]]), driver)


def driver_of(call: Call) -> str:
    primitive = logged_as(call.kind)
    return primitive.driver if primitive else ""


def _drivers(driver: str | None) -> Iterable[str]:
    if driver is not None and driver not in PROBLEMS:
        raise unknown("driver", driver, PROBLEMS)
    return [driver] if driver else PROBLEMS


def batch_of(rows: Sequence[Row], driver: str | None = None) -> str:
    """benchdnn takes its driver from the command line, so a batch for one leaves it out.

    A batch for all names the driver on each line, which only primlab reads.
    """
    drivers = _drivers(driver)
    command = f"benchdnn --{driver}" if driver else "primlab benchdnn"
    lines = [f"# Problems from a oneDNN log. To run them: {command} --batch=FILE"]
    for row in rows[:MOST_IN_BATCH]:
        if driver_of(row.call) in drivers:
            said = f"in the log: {row.time_ms:g} ms in {row.count} calls of {row.kind} {row.impl}"
            lines += (f"# {' '.join(words.split())}" for words in (said, *row.call.notes))
            if problem := row.problem_with_threads:
                flag, options = problem.repro().split(" ", 1)
                lines.append(f"{flag} " * (not driver) + f"--reset {_ANY_TAG} {options}")
    if len(rows) > MOST_IN_BATCH:
        lines.append(f"# {len(rows) - MOST_IN_BATCH} faster problems are left out")
    return "\n".join(lines) + "\n"


def read_verbose(source: str | os.PathLike[str] | bytes | IO[Any], encoding: str = "utf-8") -> Log:
    """Read `ONEDNN_VERBOSE` output: the text itself, a file's name or path, bytes or an open file.

    Other output may be mixed in, and a file may be compressed. PowerShell's `>` writes files that
    need `encoding="utf-16"`.
    """
    path = sources.path_of(source)
    return Log(read_parts(sources.parts_of(path or source, encoding)), path.name if path else "")
