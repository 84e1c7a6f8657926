"""The timed lines of a log: one at a time as records, and summed up as rows."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from primlab import host
from primlab.errors import unknown
from primlab.interop.verbose.call import Call
from primlab.interop.verbose.transcript import Transcript
from primlab.memory.desc import MemoryDesc
from primlab.ops.problem import Problem
from primlab.ops.reorder import Reorder

T = TypeVar("T")
GROUPINGS = ("problem", "primitive", "implementation", "shape")


class Lazy(Sequence[T]):
    """A sequence that makes each item when it is asked for, so a million take no room."""

    def __init__(self, count: int, make: Callable[[int], T]) -> None:
        self._places, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, place: Any) -> Any:
        chosen = self._places[place]
        return list(map(self._make, chosen)) if isinstance(place, slice) else self._make(chosen)

    def __iter__(self) -> Iterator[T]:
        return map(self._make, self._places)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return "[" + ",\n ".join([*map(repr, self[:5]), *["..."] * (len(self) > 5)]) + "]"


@dataclass(frozen=True)
class _OfCall:
    call: Call
    threads: int | None = field(default=None, kw_only=True)  # the log's count, if it gives one

    @property
    def kind(self) -> str:
        return self.call.kind

    @property
    def impl(self) -> str:
        return self.call.impl

    @property
    def shape(self) -> str:
        return self.call.shape

    @property
    def problem(self) -> Problem | None:
        """It runs here, on the log's threads. Their count is left out if it is the default."""
        is_default = self.threads == host.default_threads()
        problem = self.call.problem if is_default else self.problem_with_threads
        return problem.replace(oflag="") if isinstance(problem, Reorder) else problem

    @property
    def problem_with_threads(self) -> Problem | None:
        """For a batch file, which may run on another machine."""
        problem = self.call.problem
        if problem and self.threads and self.call.engine == "cpu":
            return problem.replace(ctx_init=str(self.threads), ctx_exe=str(self.threads))
        return problem

    @property
    def tensors(self) -> dict[str, MemoryDesc]:
        return self.call.tensors


@dataclass(frozen=True, repr=False)
class Record(_OfCall):
    """One timed line. `operation` is `exec`, `create:cache_miss`, `graph:exec` or the like."""

    operation: str
    time_ms: float
    timestamp_ms: float | None
    line: int

    def __repr__(self) -> str:
        return f"<{self.operation} {self.kind} {self.impl} {self.shape}: {self.time_ms:g} ms>"


@dataclass(frozen=True, repr=False, eq=False)
class Row(_OfCall):
    """The executions that have something in common. `call` is the one that took most in all."""

    label: str
    count: int
    time_ms: float
    share: float
    reference_ms: float
    first_line: int
    last_line: int
    calls: "Sequence[Row]"  # its problems, slowest first; empty in a row that is one problem

    def __repr__(self) -> str:
        return f"<{self.label}: {self.time_ms:g} ms in the log, {self.count} calls>"


class Table:
    """A transcript's columns as arrays, with a place for each timed line."""

    def __init__(self, transcript: Transcript) -> None:
        texts = transcript.operations, transcript.heads, transcript.shapes
        self.operations, self._heads, self._shapes = (list(each.distinct) for each in texts)
        self.operation, self.head, self.shape = (np.asarray(each.places) for each in texts)
        self.line, self.time = np.asarray(transcript.line_numbers), np.asarray(transcript.times)
        self.stamp = np.asarray(transcript.stamps)
        self.threads = int(transcript.facts.get("threads", "0")) or None
        # A partition's time holds that of its primitives, so it counts only where they are absent.
        executed = "exec" if "exec" in self.operations else "graph:exec"
        self.executed = self.where(lambda operation: operation == executed)
        self.total_ms = math.fsum(self.time[self.executed])

    def where(self, test: Callable[[str], bool]) -> np.ndarray:
        """The places of the lines whose operation passes."""
        passes = np.array(list(map(test, self.operations)), bool)
        return np.flatnonzero(passes[self.operation]).astype(np.intc)

    def call(self, place: int) -> Call:
        return Call.parse(self._heads[self.head[place]], self._shapes[self.shape[place]])

    def calls_of(self, shapes: Container[str]) -> Iterator[Call]:
        """Each different call that has one of the shapes."""
        is_wanted = np.array([shape in shapes for shape in self._shapes], bool)
        places = np.flatnonzero(is_wanted[self.shape])
        _, firsts = np.unique(self.keys("problem", places), return_index=True)
        return map(self.call, places[firsts])

    @property
    def kinds(self) -> set[str]:
        return {call.kind for call in self._implementations[0]}

    @property
    def has_backward(self) -> bool:
        return any(head.split(",", 4)[3].startswith("backward") for head in self._heads)

    def descriptors(self, head: int) -> str:
        return self._heads[head].split(",", 5)[4]

    def record(self, place: int) -> Record:
        operation, stamp = self.operations[self.operation[place]], float(self.stamp[place])
        known = None if math.isnan(stamp) else stamp
        time, line = float(self.time[place]), int(self.line[place])
        return Record(self.call(place), operation, time, known, line, threads=self.threads)

    @cached_property
    def _implementations(self) -> tuple[list[Call], np.ndarray]:
        """A bare call for each kind and implementation, and which of them each line has."""
        seen: dict[tuple[str, ...], int] = {}
        pairs = (tuple(head.split(",", 3)[1:3]) for head in self._heads)
        codes = np.fromiter((seen.setdefault(pair, len(seen)) for pair in pairs), np.intc)
        return [Call("", kind, impl, "", "", "", "", "") for kind, impl in seen], codes[self.head]

    def column(self, value: Callable[[Call], object], dtype: type = bool) -> np.ndarray:
        """For each line, a value that follows from its kind and implementation."""
        calls, codes = self._implementations
        return np.array(list(map(value, calls)), dtype)[codes]

    @cached_property
    def is_reference(self) -> np.ndarray:
        return self.column(lambda call: call.is_reference)

    def rows(self, by: str, places: np.ndarray) -> Sequence[Row]:
        """The lines at `places` in groups, the slowest group first."""
        if by not in GROUPINGS:
            raise unknown("grouping", by, GROUPINGS)
        gathered, edges, sums, order = self._ranked(by, places)

        def row(rank: int) -> Row:
            group = order[rank]
            members = gathered[edges[group] : edges[group + 1]]
            calls = () if by == "problem" else self.rows("problem", members)
            call, time = calls[0].call if calls else self.call(members[0]), float(sums[group])
            slow = float(self.time[members[self.is_reference[members]]].sum())
            share = time / self.total_ms if self.total_ms else 0.0
            first, last = self.line[members[[0, -1]]].tolist()
            totals = len(members), time, share, slow
            return Row(call, _label(by, call), *totals, first, last, calls, threads=self.threads)

        return Lazy(len(sums), row)

    def _ranked(self, by: str, places: np.ndarray) -> tuple[np.ndarray, ...]:
        """The places by group, the groups' edges and times, and their order, the slowest first."""
        gathered, edges = _grouped(places, self.keys(by, places))
        sums = np.add.reduceat(self.time[gathered], edges[:-1])
        return gathered, edges, sums, np.argsort(-sums, kind="stable").astype(np.intc)

    def ranks(self, by: str, places: np.ndarray) -> np.ndarray:
        """For each of the places, which ascend, the place of its row among `rows`."""
        gathered, edges, _, order = self._ranked(by, places)
        return np.repeat(np.argsort(order), np.diff(edges))[np.argsort(gathered)]

    def keys(self, by: str, places: np.ndarray) -> np.ndarray:
        """Numbers that are equal for the lines of one row."""
        if by == "primitive":
            kinds: dict[str, int] = {}
            codes = self.column(lambda call: kinds.setdefault(call.kind, len(kinds)), np.intc)
            return codes[places]
        if by == "implementation":
            return self._implementations[1][places]
        if by == "shape":
            return self.shape[places]
        return self.head[places] * np.int64(len(self._shapes)) + self.shape[places]


def _grouped(places: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places sorted by key, and the edges between the runs of one key."""
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    is_edge = np.ones(len(keys) + 1, bool)
    is_edge[1:-1] = keys[1:] != keys[:-1]
    return places[order], np.flatnonzero(is_edge).astype(np.intc)


def _label(by: str, call: Call) -> str:
    words = {
        "primitive": [call.kind],
        "implementation": [call.kind, call.impl],
        "shape": [call.shape],
    }
    return " ".join(words.get(by, [call.kind, call.impl, call.shape]))
