"""Two uses of shared memory: staging short rows, and keeping long ones between two readings."""

from collections.abc import Iterator
from typing import Any

from primlab.codegen.ir import I8, I32, I64, Value, bits_of
from primlab.codegen.loops import Access
from primlab.engines.cuda.buffers import Buffer, word_type
from primlab.engines.cuda.calls import ACCESS_BYTES
from primlab.engines.cuda.card import AMPERE
from primlab.engines.cuda.reduce.folding import Turn
from primlab.engines.cuda.reduce.fragments import Fragment, Run
from primlab.ops.formula import Load

_TURNS_AHEAD = 6


class Stretch:
    """`count` elements of a buffer from `first` on, and their copy at a place in shared memory.

    Rows of 5 or 197 elements allow no wide access. But a block's rows together are one aligned
    stretch of memory, which it can move 16 bytes at a time.
    """

    def __init__(self, buffer: Buffer, first: Value, count: Value, place: Any) -> None:
        self._e, self._start, self._place = buffer.e, buffer.at(first), place
        self._bytes = count * (buffer.dtype.bits // 8)
        self._whole = self._bytes.rounded_down(ACCESS_BYTES)  # the rest goes byte by byte
        moved = buffer.address - self._start + buffer.e.integer(place).to(I64)
        self.copy = buffer._replace(address=moved, is_shared=True)  # it takes the same offsets

    def fetch(self, threads: Value) -> None:
        """Start the copy. The caller waits for it."""
        e = self._e
        with e.loop(e.thread * ACCESS_BYTES, self._whole, threads * ACCESS_BYTES) as at:
            e.copy_async(at + self._place, self._start + at.to(I64), e.integer(ACCESS_BYTES))
        with e.when((at := self._whole + e.thread) < self._bytes):
            e.store_shared(at + self._place, *e.load(self._start + at.to(I64), I8))

    def put_back(self, threads: Value) -> None:
        e = self._e
        with e.loop(e.thread * ACCESS_BYTES, self._whole, threads * ACCESS_BYTES) as at:
            e.store(self._start + at.to(I64), *e.load_shared(at + self._place, I32, 4))
        with e.when((at := self._whole + e.thread) < self._bytes):
            e.store(self._start + at.to(I64), *e.load_shared(at + self._place, I8))


class KeptTurns:
    """A block's part of its rows. A thread reads only what it fetched, so it waits for no other."""

    def __init__(self, fragment: Fragment, start: Value) -> None:
        self._fragment, self._start = fragment, start
        self._is_async = fragment.e.capability >= AMPERE
        self._shapes: dict[Load, tuple[Any, int]] = {}  # the type and the number of a run's words

    def _places(self, number: Value) -> Iterator[tuple[Load, list[Value]]]:
        fragment, start = self._fragment, self._start
        shape, threads = fragment.structure.shape, fragment.grid.groups.threads
        runs, turn = shape.stacks * shape.runs, number - fragment.turns[0]
        slots = [(turn * runs + run) * threads + fragment.e.thread for run in range(runs)]
        for load in fragment.structure.kept_loads:
            size = shape.kept_bytes(load.dtype) // runs
            yield load, [start + slot * size for slot in slots]
            start += fragment.grid.turns * threads * (runs * size)

    def start(self) -> None:
        """The copies run some turns ahead of the folds, which keeps the memory busy."""
        first, _ = self._fragment.turns
        with self._fragment.e.loop(first, first + _TURNS_AHEAD, may_unroll=False) as number:
            self._fetch(number)

    def wait_for(self, number: Value) -> None:
        """Call it for each turn in order."""
        self._fetch(number + _TURNS_AHEAD)
        if self._is_async:
            self._fragment.e.ptx(f"cp.async.wait_group {_TURNS_AHEAD};")

    def _fetch(self, number: Value) -> None:
        fragment, (first, count) = self._fragment, self._fragment.turns
        with fragment.e.when(number < first + count):
            runs = list(fragment.runs(number))
            for load, places in self._places(number):
                copy = self._copy_async if self._allows_async(load) else self._copy
                copy(load, runs, places)
        if self._is_async:  # even an empty group, since the wait counts them
            fragment.e.ptx("cp.async.commit_group;")

    def _allows_async(self, load: Load) -> bool:
        structure, run = self._fragment.structure, self._fragment.structure.shape.run
        is_whole = run == 1 or structure.operands[load.operand].access is Access.contiguous
        return is_whole and run * load.dtype.bits >= 32 and self._is_async

    def _copy_async(self, load: Load, runs: list[Run], places: list[Value]) -> None:
        fragment, e, count = self._fragment, self._fragment.e, self._fragment.structure.shape.run
        element, size = word_type(load.dtype, count), load.dtype.bytes_for(count)
        self._shapes[load] = element, size * 8 // bits_of(element)
        for place, run in zip(places, runs, strict=True):
            at = fragment.buffers[load.operand].at(fragment.first_offset(load.operand, run))
            e.copy_async(place, at, e.integer(size), through_l1=size < ACCESS_BYTES, width=size)

    def _copy(self, load: Load, runs: list[Run], places: list[Value]) -> None:
        words = [self._fragment.words(load, run) for run in runs]
        self._shapes[load] = words[0][0].element, len(words[0])
        for place, own in zip(places, words, strict=True):
            self._fragment.e.store_shared(place, *own)

    def turn(self, number: Value) -> Turn:
        turn = Turn(self._fragment, self._fragment.runs(number))
        for load, places in self._places(number):
            shape = self._shapes[load]
            turn.words[load] = [self._fragment.e.load_shared(place, *shape) for place in places]
        return turn
