"""What takes part in a race."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import MappingProxyType

from primlab.engines.knobs import Schedule
from primlab.engines.plan import RemoteLaunch
from primlab.measure import amx
from primlab.measure.card import Transfers
from primlab.measure.timing import Timer, host_timer, remote_timer
from primlab.measure.winograd_error import algorithm_note
from primlab.memory.buffer import Memory
from primlab.memory.dtypes import DataType
from primlab.ops.convolution import ConvolutionDescriptor
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import create
from primlab.runtime.guard import require_checkable
from primlab.runtime.primitive import Primitive


@dataclass
class Runner:
    """A contender that is ready to be checked and timed."""

    descriptor: Descriptor
    memories: Mapping[str, Memory]
    launch: Callable[[], object]
    compile_seconds: float = 0.0
    # Entered around executions but outside the timing, as to set a library's thread count.
    setting: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext
    remotes: Sequence[RemoteLaunch] = ()  # the steps of `launch`, if they time themselves
    transfers: Transfers | None = None  # if it runs on a GPU
    timed: Callable[[], object] | None = None  # if only this part of `launch` counts

    def __call__(self) -> None:
        with self.setting():
            self.launch()

    def timer(self, evict: Callable[[], None] | None) -> Timer:
        """`evict` asks for cold caches."""
        if self.remotes:
            return remote_timer(self.remotes, evict, is_on_card=bool(self.transfers))
        clock = host_timer(self.timed or self.launch, evict)

        def timer(calls: int) -> float:
            with self.setting():
                return clock(calls)

        return timer


class Contender(ABC):
    """One way to compute one problem.

    Making one compiles and allocates nothing. It raises `Unimplemented`, with the reason, to
    decline.
    """

    problem: Problem
    descriptor: Descriptor
    impl: str
    threads: int  # that it may use, or 0 if that is not known
    scratch_bytes = 0  # what it allocates beyond the descriptor's arguments
    schedule: Schedule = MappingProxyType({})
    shares_buffers = True
    faces_trials = True  # or is checked only on the data that it is timed on, which is far quicker
    is_timed = True  # or only checked
    note = ""  # what a reader of its timing must know
    suspicion = ""  # what may explain a result that fails the check
    card = ""  # the GPU that it runs on, if any
    precision: DataType | None = None  # of results between steps, if not the compute type
    may_saturate = False  # whether its int8 products may be added in 16 bits
    inputs: Mapping[str, Memory] = {}  # the user's values, to be checked and timed on

    @abstractmethod
    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        """Compile, and fix the buffers: one for each argument of the descriptor."""

    def accuracy_note(self) -> str:
        """If it trades accuracy for speed, how much. It may run the kernel to find out."""
        return ""


class EngineContender(Contender):
    """A primitive on one of primlab's engines."""

    def __init__(
        self, problem: Problem, engine: str, impl: str | None = None, asked: Schedule | None = None
    ) -> None:
        self.problem, self.pd = problem, create(problem, engine, impl, schedule=asked)
        self.schedule = self.pd.schedule
        require_checkable(self.pd)
        self.descriptor, self.impl = self.pd.descriptor, self.pd.impl
        self.threads = int(self.pd.asked.get("threads", self.pd.threads))
        self.may_saturate = not self.pd._engine.is_own
        self.card = self.pd._engine.card_name
        if self.pd._engine.is_own and not self.card:
            self.note = amx.note(self.descriptor)
        is_convolution = isinstance(self.descriptor, ConvolutionDescriptor)
        if self.may_saturate and is_convolution and self.descriptor.args["src"].md.dtype == "s8":
            self.suspicion = "without VNNI, oneDNN halves the weights for an s8 src: try u8"
        self.scratch_bytes = self.pd._plan.scratch_bytes + self.pd._plan.bound_bytes

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        start = time.perf_counter()
        primitive = Primitive(self.pd, guarded=False)  # a wrong result is a verdict here
        seconds = time.perf_counter() - start
        inputs = dict(memories)
        out = inputs.pop(self.descriptor.output.name)
        job = primitive.bind(inputs, out=out)
        remotes = [job._remote] if job._remote else []
        return Runner(job.descriptor, job.memories, job, seconds, remotes=remotes)

    def accuracy_note(self) -> str:
        return algorithm_note(self.pd)
