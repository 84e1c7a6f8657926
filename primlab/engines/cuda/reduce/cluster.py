"""How the blocks of a cluster tell each other their totals. It needs Hopper or a later card.

A cluster's blocks run at the same time, and can write into each other's shared memory. Each has an
inbox there, with a barrier that counts the bytes that are still to come. That is a tenth quicker
than plain stores and the cluster's own barrier, which needs a fence on all of memory.
"""

from typing import NamedTuple

from primlab.codegen.ir import Value, bits_of
from primlab.engines.cuda.emitter import CudaEmitter

BARRIER_BYTES = 8

_EXPECT = """mbarrier.init.shared::cta.b64 [$0], 1; fence.mbarrier_init.release.cluster;
mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"""
_SEND = """{ .reg .b32 place, barrier;
mapa.shared::cluster.u32 barrier, $1, $0; mapa.shared::cluster.u32 place, $2, $0;
st.async.shared::cluster.mbarrier::complete_tx::bytes.TYPE [place], $3, [barrier]; }"""
_RECEIVE = """{ .reg .pred is_full;
again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 is_full, [$0], 0;
@!is_full bra again; }"""


class Inbox(NamedTuple):
    """It is filled once. A block ends only after that, so nothing is sent to one that is gone."""

    e: CudaEmitter
    barrier: Value  # its offset in shared memory, which is the same in every block

    @property
    def start(self) -> Value:
        return self.barrier + BARRIER_BYTES

    def open(self, size: Value) -> None:
        """For so many bytes. All threads must come here, and then to `wait_for_others`."""
        with self.e.when(self.e.thread.equals(0)):
            self.e.ptx(_EXPECT, self.e.shared_address(self.barrier), size)
        self.e.ptx("barrier.cluster.arrive.relaxed;")

    def wait_for_others(self) -> None:
        """Until every block has opened its own."""
        self.e.ptx("barrier.cluster.wait;")

    def send(self, block: Value, offset: Value, value: Value) -> None:
        """To one of the cluster's blocks, which are counted from 0."""
        addresses = map(self.e.shared_address, (self.barrier, offset))
        self.e.ptx(_SEND.replace("TYPE", f"f{bits_of(value.element)}"), block, *addresses, value)

    def wait_until_full(self) -> None:
        self.e.ptx(_RECEIVE, self.e.shared_address(self.barrier))
