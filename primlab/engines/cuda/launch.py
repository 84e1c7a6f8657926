"""A plan's calls, bound to memories."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

from primlab.engines.cuda import clock, driver
from primlab.engines.cuda.calls import ACCESS_BYTES, Call
from primlab.engines.cuda.driver import DEFAULT_STREAM, checked
from primlab.engines.cuda.loading import Prepared
from primlab.engines.cuda.memory import DeviceMemory, StreamOf, allocate_on_card, library_among
from primlab.engines.passes import Scratchpad
from primlab.engines.plan import MovableLaunch, Placeholder, RemoteLaunch
from primlab.locks import new_lock
from primlab.memory.buffer import Memory

_MOST_GRAPHS = 256  # of a movable launch: one for each layer of a model that has its shapes


class CudaLaunch(RemoteLaunch):
    """Kernels need aligned bytes on the card. Any other memory has a stand-in there.

    A call copies each such memory to its stand-in, and the written ones back. An output goes both
    ways, since the gaps between its strides must come back unchanged.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        memories: Mapping[str, Memory],
        written: Collection[str],
    ) -> None:
        self._memories = dict(memories)
        self._stand_ins: dict[tuple[int, int], driver.Allocation] = {}  # by address and size
        self._addresses = {name: self._usable(memory) for name, memory in memories.items()}
        self._prepared = Prepared(calls, self._addresses)
        self._before, self._after = self._copies(memories), self._copies(written)
        self._streams = _streams_of(memories.values())
        self._context, self._lock = driver.context(), new_lock()
        self._has_inputs = not self._before

    def _usable(self, memory: Memory) -> int:
        if _is_usable(memory):
            return memory.address
        span = memory.address, memory.md.reach
        if span not in self._stand_ins:
            self._stand_ins[span] = driver.Allocation(memory.md.reach)
        return self._stand_ins[span].address

    def _copies(self, names: Collection[str]) -> set[tuple[int, int, int]]:
        """The stand-in's address, the memory's and the size, for those that have a stand-in."""
        pairs = ((self._addresses[name], self._memories[name]) for name in names)
        return {(used, own.address, own.md.reach) for used, own in pairs if used != own.address}

    def _copy_in(self, stream: int) -> None:
        for stand_in, own, size in self._before:
            driver.enqueue_copy(stand_in, own, size, stream)
        self._has_inputs = True

    def __call__(self) -> None:
        stream = _joined(self._streams)
        with self._lock, self._context as cu:
            self._copy_in(stream)
            self._prepared.enqueue(stream)
            for stand_in, own, size in self._after:
                driver.enqueue_copy(own, stand_in, size, stream)
            checked(cu.cuStreamSynchronize(stream), "running a kernel")

    def seconds(self, calls: int, is_warm: bool, then: Sequence[RemoteLaunch] = ()) -> float:
        launches = [launch for launch in (self, *then) if isinstance(launch, CudaLaunch)]
        stream = _joined(self._streams)
        for launch in launches:
            if not launch._has_inputs:
                launch._copy_in(stream)

        def enqueue() -> None:
            for launch in launches:
                launch._prepared.enqueue(stream)

        with self._lock:
            return clock.seconds(enqueue, calls, is_warm, stream)


def movable(
    calls: Sequence[Call],
    memories: Mapping[str, Memory],
    written: Collection[str],
    scratchpad: Scratchpad,
) -> MovableLaunch:
    """A CUDA graph has its addresses built in, so one is kept for each set that recurs.

    Each call has stand-ins of its own, where `CudaLaunch` would have them.
    """
    mds = {name: memory.md for name, memory in memories.items()}
    streams, context = _streams_of(memories.values()), driver.context()
    library = library_among(memories.values())
    spans: dict[tuple[int, int], list[int]] = {}  # of the memories that share a stand-in
    for place, memory in enumerate(memories.values()):
        if not _is_usable(memory):
            spans.setdefault((memory.address, memory.md.reach), []).append(place)
    outputs = {place for place, name in enumerate(memories) if name in written}

    @functools.lru_cache(_MOST_GRAPHS)
    def prepared(*addresses: int) -> Prepared:
        places = dict(zip(mds, map(Placeholder, mds.values(), addresses), strict=True))
        return Prepared(
            calls, {n: m.address for n, m in scratchpad.with_temporaries(places).items()}
        )

    def launch_at(addresses: Sequence[int]) -> None:
        stream, used, stand_ins = _joined(streams), list(addresses), []
        for (_, size), places in spans.items():
            owner, address = allocate_on_card(size, library)
            stand_ins.append((owner, address, size, places))
            driver.enqueue_copy(address, addresses[places[0]], size, stream)
            for place in places:
                used[place] = address
        graph = prepared(*used)
        with context as cu:
            graph.enqueue(stream)
            for _, address, size, places in stand_ins:
                if outputs.intersection(places):
                    driver.enqueue_copy(addresses[places[0]], address, size, stream)
            checked(cu.cuStreamSynchronize(stream), "running a kernel")

    return launch_at


def _is_usable(memory: Memory) -> bool:
    return isinstance(memory, DeviceMemory) and memory.address % ACCESS_BYTES == 0


def _streams_of(memories: Iterable[Memory]) -> list[StreamOf]:
    on_card = (memory for memory in memories if isinstance(memory, DeviceMemory))
    return list(dict.fromkeys(memory.stream for memory in on_card if memory.stream))


def _joined(streams: Sequence[StreamOf]) -> int:
    """The stream of the first borrowed array, once the work on those of the others is done."""
    if not streams:
        return DEFAULT_STREAM
    first = streams[0]()
    for other in streams[1:]:
        driver.wait(other())
    return first
