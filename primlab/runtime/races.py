"""Finds data races in the simulator, whose threads take turns and so never lose an update."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class DataRace(Exception):
    """The result depends on which of two threads comes first."""


class Turn(NamedTuple):
    """A thread's run from one barrier or shuffle to the next."""

    block: object
    thread: object
    warp: int
    barriers: int  # that its block has passed
    meetings: int  # those, and the times that warps have met

    def follows(self, other: "Turn") -> bool:
        """On a GPU too, where `other` came earlier here."""
        in_warp = self.warp == other.warp and self.meetings > other.meetings
        is_later = self.thread is other.thread or self.barriers > other.barriers or in_warp
        return self.block is other.block and is_later


class _Access(NamedTuple):
    turn: Turn
    line: int
    is_atomic: bool


class _Element:
    def __init__(self) -> None:
        self.write: _Access | None = None  # the last
        self.reads: list[_Access] = []  # since then


class Races:
    """The accesses of one launch. The simulator sets `turn`."""

    turn: Turn
    across_blocks = True
    _atomic_line = 0  # of the atomic that is running

    def watched(self, array: np.ndarray) -> np.ndarray:
        view = array.view(_Watched)
        view.races, view.elements = self, {}
        return view

    def atomic(self, operation: Callable[..., Any], *args: Any) -> Any:
        self._atomic_line = sys._getframe(1).f_lineno
        try:
            return operation(*args)
        finally:
            self._atomic_line = 0

    def read(self, element: _Element) -> None:
        if (
            element.reads
            and element.reads[-1].turn is self.turn
            and not element.reads[-1].is_atomic
        ):
            return
        access = self._access()
        if element.write:
            self._require_order(access, "reads", element.write, "writes")
        # All threads may write one value, and each then read its own.
        if not element.write or element.write.turn is not self.turn:
            element.reads.append(access)

    def write(self, element: _Element, is_change: bool) -> None:
        access = self._access()
        for earlier in element.reads:
            self._require_order(access, "writes", earlier, "reads")
        if element.write and is_change:
            self._require_order(access, "writes", element.write, "writes")
        element.write, element.reads = access, []

    def _access(self) -> _Access:
        line = self._atomic_line or sys._getframe(3).f_lineno
        return _Access(self.turn, line, bool(self._atomic_line))

    def _require_order(self, access: _Access, verb: str, earlier: _Access, its_verb: str) -> None:
        other = earlier.turn
        if self.turn.follows(other) or (access.is_atomic and earlier.is_atomic):
            return
        if other.block is self.turn.block:
            who, cure = f"thread {other.thread}", "put cuda.syncthreads() between them"
        elif self.across_blocks:
            who, cure = f"block {other.block}", "give each block its own elements"
        else:
            return
        raise DataRace(
            f"it {verb} an element that {who} {its_verb} on line {earlier.line}, and on a GPU "
            f"either may come first: {cure}, or use only cuda.atomic on it"
        )


class _Watched(np.ndarray):
    races: Races
    elements: dict[int, _Element]  # by address; its views share them

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, _Watched):
            self.races = source.races
            self.elements = {} if self.base is None else source.elements

    @functools.cached_property
    def _by_index(self) -> dict[Any, _Element]:
        return {}

    def _element(self, index: Any) -> _Element:
        return self._by_index.get(index) or self._by_index.setdefault(index, self._find(index))

    def _find(self, index: Any) -> _Element:
        address, parts = self.ctypes.data, index if type(index) is tuple else (index,)
        for part, size, stride in zip(parts, self.shape, self.strides, strict=True):
            address += int(part) % size * stride
        return self.elements.setdefault(address, _Element())

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        if not isinstance(value, np.ndarray):
            self.races.read(self._element(index))
        return value

    def __setitem__(self, index: Any, value: Any) -> None:
        plain = self.view(np.ndarray)
        old = plain[index]
        if isinstance(old, np.ndarray):  # a slice
            part, old = self[index], old.copy()
            plain[index] = value
            for at in np.ndindex(old.shape):
                self.races.write(part._element(at), _differ(old[at], plain[index][at]))
        else:
            plain[index] = value
            self.races.write(self._element(index), _differ(old, plain[index]))


def _differ(old: Any, new: Any) -> bool:
    return old.tobytes() != new.tobytes()  # a NaN is the same as itself
