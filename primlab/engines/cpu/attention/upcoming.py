"""The cache lines that a thread needs soon, which the hot loop prefetches a few at a time.

Copies alone would wait for memory, and so would a burst of prefetches.
"""

from primlab.codegen.ir import Value, Variable
from primlab.codegen.loops import Access
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.tensors import Tensor
from primlab.memory.buffer import ALIGNMENT

MOST_LINES = 1024


class Upcoming:
    def __init__(self, e: CpuEmitter, address: Value) -> None:
        self.e, self._list, self._count = e, e.pointer(address), Variable(e.integer(0))

    def add(self, line: Tensor, first: Value | int, count: Value) -> None:
        """Some elements along a tensor. What the list has no room for is left out."""
        if line.structure.access is not Access.contiguous:
            return
        e, run = self.e, line.at(line.structure.along, first).buffer
        start = run.at(e.integer(0)).address.rounded_down(ALIGNMENT)
        stop = run.at(count).address.at_most(start + (MOST_LINES - self._count.value) * ALIGNMENT)
        with e.loop(start, stop, ALIGNMENT, may_unroll=False) as address:
            self._list[self._count.value] = address
            self._count.value += 1

    def halves(self) -> tuple[tuple[Value, Value], tuple[Value, Value]]:
        """The address and the length of each half of the list."""
        count, half = self._count.value, (self._count.value + 1) // 2
        return (self._list.address, half), ((self._list + half).address, count - half)
