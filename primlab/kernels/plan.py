"""What an implementation gives the runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from primlab.memory.buffer import Memory
from primlab.ops.descriptor import Descriptor

Launch = Callable[[], None]  # one execution


class Plan(ABC):
    """How one implementation will run one descriptor.

    Making a plan compiles nothing. It raises `Unimplemented`, with the reason, to decline.
    """

    def __init__(self, descriptor: Descriptor, threads: int) -> None:
        self.descriptor = descriptor  # with each `any` resolved as the implementation likes it
        self.threads = threads
        self.scratch_bytes = 0

    @abstractmethod
    def compile(self) -> None:
        """Make the machine code, unless it is there already."""

    @abstractmethod
    def bind(self, memories: Mapping[str, Memory]) -> Launch:
        """Fix the buffers: one for each argument, and `scratchpad` if the plan needs scratch."""
