"""The threads of a block that share a row, and how they combine their values."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from primlab.codegen.ir import Value, Variable, bits_of
from primlab.engines.cuda.calls import WARP
from primlab.engines.cuda.emitter import CudaEmitter

Combine = Callable[[Value, Value], Value]


class ThreadGroups(NamedTuple):
    """Some bits of a thread's number say which member it is, and the others of which group.

    With 8 groups side by side and 4 members in each, the bits are `gggmmggg`. Groups lie side by
    side where rows do, so that neighbouring threads always touch neighbouring memory.
    """

    beside: Any  # a power of two
    members: Any  # and another
    per_block: Any
    low_bits: Any
    member_bits: Any

    @classmethod
    def of(cls, beside: int, members: int, threads: int) -> "ThreadGroups":
        bits = beside.bit_length() - 1, members.bit_length() - 1
        return cls(beside, members, threads // members, *bits)

    @property
    def threads(self) -> Any:
        return self.per_block * self.members

    @property
    def mask(self) -> Any:
        return (self.members - 1) << self.low_bits

    def member(self, thread: Any) -> Any:
        return (thread & self.mask) >> self.low_bits

    def number(self, thread: Any) -> Any:
        high = thread >> self.member_bits >> self.low_bits
        return high << self.low_bits | thread & (self.beside - 1)

    @property
    def in_warp(self) -> "ThreadGroups":
        """In a kernel: the members of each group that are in one warp, as a group of their own."""
        bits = (WARP.bit_length() - 1 - self.low_bits).at_most(self.member_bits)
        members = bits.e.integer(1) << bits
        return ThreadGroups(self.beside, members, self.threads >> bits, self.low_bits, bits)

    def combined(
        self, e: CudaEmitter, values: Sequence[tuple[Value, Combine]], first_slot: int
    ) -> list[Value]:
        """Each value, combined over the group. All threads of the block must come here.

        Within a warp, partners swap values once for each member bit. A group of several warps then
        meets in shared memory, where each value has a slot with a place for every thread.
        """
        results = [(Variable(value), combine) for value, combine in values]
        for bit in 1, 2, 4, 8, 16:
            with e.when((self.mask & bit).differs(0)):
                for result, combine in results:
                    result.value = combine(result.value, e.from_lane(result.value, e.thread ^ bit))

        real, warp_bits = values[0][0].element, self.mask.rounded_down(WARP)

        def place(slot: int, thread: Value) -> Value:
            return (self.threads * slot + thread) * (bits_of(real) // 8)

        with e.when(warp_bits.differs(0)):
            first, step = e.thread - (e.thread & warp_bits), self.beside.at_least(WARP)
            for slot, (result, _) in enumerate(results, first_slot):
                e.store_shared(place(slot, e.thread), result.value)
            e.sync()
            for slot, (result, _) in enumerate(results, first_slot):
                (result.value,) = e.load_shared(place(slot, first), real)
            with e.loop(first + step, first + warp_bits + 1, step) as other:
                for slot, (result, combine) in enumerate(results, first_slot):
                    result.value = combine(result.value, *e.load_shared(place(slot, other), real))
        return [result.value for result, _ in results]
