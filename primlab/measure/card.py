"""What a contender on a GPU needs: copies of its memories, and the card's clock."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from primlab.engines.plan import RemoteLaunch
from primlab.memory.buffer import Memory
from primlab.ops.descriptor import Descriptor
from primlab.runtime.engines import CUDA


class Transfers:
    """Between the host's memories, which the check reads, and their twins on the GPU."""

    def __init__(
        self, descriptor: Descriptor, on_host: Mapping[str, Memory], on_card: Mapping[str, Memory]
    ) -> None:
        self._pairs = {name: (memory, on_card[name]) for name, memory in on_host.items()}
        self._written = [argument.name for argument in descriptor.outputs]
        self._read = [name for name, argument in descriptor.args.items() if argument.is_input]

    def upload(self, names: Iterable[str] | None = None) -> None:
        """By default the outputs go too, with whatever a check has put there."""
        for own, twin in map(self._pairs.__getitem__, self._pairs if names is None else names):
            CUDA.copy(twin, own)

    def download(self) -> None:
        for own, twin in map(self._pairs.__getitem__, self._written):
            CUDA.copy(own, twin)

    def seconds(self) -> float:
        """For one copy of the inputs to the card, and of the outputs back."""
        start = time.perf_counter()
        self.upload(self._read)
        self.download()
        return time.perf_counter() - start


class StreamLaunch(RemoteLaunch):
    """A library's calls on the stream that `on_stream` gives. Only `timed` of them counts.

    A library may be slow to launch, but the card's clock starts only when all is queued.
    """

    def __init__(
        self,
        on_stream: Callable[[], AbstractContextManager[int]],
        enqueue: Callable[[], object],
        timed: Callable[[], Any],
    ) -> None:
        self._on_stream, self._enqueue, self._timed = on_stream, enqueue, timed

    def __call__(self) -> None:
        with self._on_stream() as stream:
            self._enqueue()
            CUDA.wait(stream)

    def seconds(self, calls: int, is_warm: bool, then: Sequence[RemoteLaunch] = ()) -> float:
        with self._on_stream() as stream:
            return CUDA.seconds(self._timed, calls, is_warm, stream)
