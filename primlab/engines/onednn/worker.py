"""The worker process: it answers requests, each the name of a method of `Service`."""

import ctypes
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from primlab import workers
from primlab.engines.onednn import layouts, primitives
from primlab.engines.onednn.api import Api, Handle
from primlab.engines.onednn.execution import Bound, Compiled
from primlab.engines.onednn.library import Library
from primlab.engines.onednn.signatures import argument_number
from primlab.memory.buffer import ALIGNMENT, aligned_bytes
from primlab.memory.desc import MemoryDesc
from primlab.ops.descriptor import Descriptor

Span = tuple[int, int]  # the address and size of a buffer in the user's process
TAKEN = "primlab,taken"  # printed among oneDNN's reasons, where an implementation took the problem
_WARM_UP = 0.5e-3  # seconds
_QUICK = 5e-3


class Offer(NamedTuple):
    """An implementation that takes a problem."""

    impl: str
    layouts: dict[str, MemoryDesc]  # those that it chose for `any`
    scratch_bytes: int
    threads: int
    alg: str | None = None  # with `auto` settled


class Service:
    """Objects go by numbers that the client gives them."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._objects: dict[int, Any] = {}
        # Jobs that share a buffer in the user's process share its copy here.
        self._copies: weakref.WeakValueDictionary[Span, np.ndarray] = weakref.WeakValueDictionary()
        self._last_seconds = 0.0

    def version(self) -> tuple[int, int, int]:
        return self._api.version

    def library(self) -> Library:
        return self._api.library()

    def live_handles(self) -> int:
        return self._api.live_handles

    def forget(self, numbers: Sequence[int]) -> None:
        for number in numbers:
            del self._objects[number]

    def offers(self, descriptor: Descriptor, threads: int) -> list[Offer]:
        threads = self._api.use_threads(threads)
        if descriptor.kind == "zero_pad":
            return [Offer("zero_pad", {}, 0, threads)]
        found = []
        for pd in primitives.walk(self._api, descriptor):
            print(TAKEN, flush=True)
            found.append(self._offer(pd, descriptor, threads))
        return found

    def _offer(self, pd: Handle, descriptor: Descriptor, threads: int) -> Offer:
        api, chosen = self._api, {}

        def md_of(name: str) -> Any:
            return primitives.argument_md(api, pd, argument_number(descriptor, name))

        for name, argument in descriptor.args.items():
            is_open = primitives.is_left_to_library(argument) and argument.md.count
            if is_open and (md := layouts.from_library(api, md_of(name), argument.md)):
                chosen[name] = md
        own = api.ask("primitive_desc_query", ctypes.c_int64, pd, "query_memory_consumption_s64", 0)
        users = layouts.size_of(api, md_of("scratchpad"))
        alg = primitives.algorithm_of(api, pd, descriptor)
        return Offer(primitives.name_of(api, pd), chosen, own + users, threads, alg)

    def compile(self, number: int, descriptor: Descriptor, threads: int, impl: str) -> None:
        self._objects[number] = Compiled(self._api, descriptor, threads, impl)

    def bind(
        self, number: int, compiled: int, tensors: Mapping[str, tuple[MemoryDesc, Sequence[Span]]]
    ) -> None:
        copies = {
            name: (md, [self._copy_of(span) for span in spans])
            for name, (md, spans) in tensors.items()
        }
        self._objects[number] = Bound(self._api, self._objects[compiled], copies)

    def _copy_of(self, span: Span) -> np.ndarray:
        """It comes from the allocator of every `Memory`, so it has the same alignment and pages."""
        if (copy := self._copies.get(span)) is None:
            # oneDNN counts the gap after a strided tensor's last element, and may read ahead.
            copy = self._copies[span] = aligned_bytes(span[1] + ALIGNMENT)
        return copy

    def write(self, span: Span, start: int, data: bytes) -> None:
        self._copies[span][start : start + len(data)] = np.frombuffer(data, np.uint8)

    def read(self, span: Span, start: int, stop: int) -> bytes:
        return self._copies[span][start:stop].tobytes()

    def run(self, number: int) -> None:
        job = self._objects[number]
        self._api.use_threads(job.threads)
        for step in *job.before, job.execute, *job.after:
            step()

    def time(self, numbers: Sequence[int], calls: int, is_warm: bool) -> float:
        """The seconds for `calls` executions of some jobs in a row."""
        jobs = [self._objects[number] for number in numbers]
        self._api.use_threads(jobs[0].threads)
        steps = [job.execute for job in jobs]
        # The request has just disturbed the threads and their caches. A kernel in the user's own
        # process suffers no such thing between samples, so a quick one is warmed up again.
        if is_warm and self._last_seconds < _QUICK:
            deadline = time.perf_counter() + _WARM_UP
            while time.perf_counter() < deadline:
                _seconds_for(steps)
        seconds = _seconds_for(steps * calls)
        self._last_seconds = seconds / calls
        return seconds


def _seconds_for(steps: Sequence[Callable[[], None]]) -> float:
    start = time.perf_counter()
    for step in steps:
        step()
    return time.perf_counter() - start


def serve(loaded: ctypes.CDLL, replies: BinaryIO) -> None:
    service = Service(Api(loaded))

    def answer(method: str, arguments: Sequence[object], dropped: Sequence[int]) -> object:
        service.forget(dropped)
        return getattr(service, method)(*arguments)

    workers.serve(answer, replies)
