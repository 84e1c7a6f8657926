"""`read_verbose`, and the log that it gives."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np

from primlab.display import Displayable, view
from primlab.errors import InvalidArguments, quoted, unknown
from primlab.formats.verbose_call import Call
from primlab.formats.verbose_reader import Transcript, read_parts
from primlab.logs import findings
from primlab.logs.findings import Finding
from primlab.logs.table import Lazy, Record, Row, Table
from primlab.ops import PROBLEMS, logged_as

MOST_IN_BATCH = 10_000
_ANY_TAG = "--allow-enum-tags-only=0"  # a log may hold tags that have no name in oneDNN's enum
_PART = 1 << 16  # characters that are read at once


class Log(Displayable):
    """What oneDNN printed. Every time in it is the log's own: nothing is run or measured here."""

    def __init__(self, transcript: Transcript, name: str = "", may_be_a_name: bool = False) -> None:
        self._table = Table(transcript)
        self._passed_over = transcript.passed_over
        self.name = name
        self.records: Sequence[Record] = Lazy(len(self._table.time), self._table.record)
        self.time_ms = self._table.total_ms
        self.executions = len(self._table.executed)
        self.info = transcript.facts
        self.messages = dict(transcript.messages)
        self.unread, self.unread_count = transcript.unread, transcript.unread_count
        self.why_empty = (
            [] if self.executions else list(findings.why_empty(transcript, may_be_a_name))
        )

    def __repr__(self) -> str:
        return view("log_text:as_text")(self)

    def by(self, grouping: str = "problem") -> Sequence[Row]:
        """Executions by `problem`, `primitive`, `implementation` or `shape`, slowest first."""
        return self._table.rows(grouping, self._table.executed)

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """Those found of `reference`, `reorders`, `round trips`, `weights` and `cache misses`."""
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

    def passed_over(self, entry: Record | Row) -> dict[str, str]:
        """Why other implementations declined a call, in a log that has `dispatch` lines."""
        return dict(self._passed_over.get(entry.call.request, {}))

    def to_batch(self, driver: str | None = None) -> str:
        """The problems as a benchdnn batch file, slowest first."""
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
            if problem := row.problem:
                flag, options = problem.repro().split(" ", 1)
                lines.append(f"{flag} " * (not driver) + f"--reset {_ANY_TAG} {options}")
    if len(rows) > MOST_IN_BATCH:
        lines.append(f"# {len(rows) - MOST_IN_BATCH} faster problems are left out")
    return "\n".join(lines) + "\n"


def read_verbose(source: str | os.PathLike[str] | bytes | IO[Any], encoding: str = "utf-8") -> Log:
    """Read `ONEDNN_VERBOSE` output: the text itself, a `pathlib.Path`, bytes or a binary file.

    Other output may be mixed in. PowerShell's `>` writes files that need `encoding="utf-16"`.
    """
    if isinstance(source, str):
        is_one_line = bool(source) and "\n" not in source
        return Log(read_parts(_parts_of(source)), may_be_a_name=is_one_line)
    if isinstance(source, bytes):
        return read_verbose(io.BytesIO(source), encoding)
    if isinstance(source, io.TextIOBase):
        return read_verbose(source.read())
    if isinstance(source, io.IOBase):
        return Log(read_parts(_decoded(source, encoding)))
    if not isinstance(source, os.PathLike):
        raise InvalidArguments(f"cannot read {quoted(source)}: pass a log's text or a pathlib.Path")
    try:
        with open(source, "rb") as file:
            return Log(read_parts(_decoded(file, encoding)), os.path.basename(source))
    except OSError as error:
        raise InvalidArguments(f"cannot read {os.fspath(source)}: {error.strerror}") from None


def _parts_of(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start + _PART) + 1 or len(text)
        yield text[start:end].replace("\r\n", "\n").replace("\r", "\n")
        start = end


def _decoded(file: Any, encoding: str) -> Iterator[str]:
    try:
        text = io.TextIOWrapper(file, encoding, errors="replace")  # other programs print anything
    except (LookupError, TypeError):
        raise unknown("encoding", encoding, ("utf-8", "utf-16", "latin-1")) from None
    try:
        while part := text.read(_PART):
            yield part + text.readline()
    except UnicodeError as error:
        raise InvalidArguments(f"the log is not {encoding} ({error}): try utf-8") from None
    finally:
        if not file.closed:
            text.detach()  # the file stays its owner's
