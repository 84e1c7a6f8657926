"""What both generators do with a descriptor's passes: each goes to its schedule, which makes
kernels of it. Those run in turn, and then the outputs' padding is cleared.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, Protocol, TypeVar

from primlab.engines.knobs import Knobs
from primlab.engines.outline import Outline, joined
from primlab.engines.plan import Plan
from primlab.errors import Unimplemented
from primlab.memory.buffer import ALIGNMENT, Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import round_up
from primlab.ops.arguments import Argument
from primlab.ops.descriptor import Descriptor
from primlab.ops.index_map import activation_axes
from primlab.ops.program import Pass, Schedule


class Scheduled(Protocol):
    """What a schedule makes of a pass. Those of a plan run in turn, and share scratch memory."""

    scratch_bytes: int

    def outline(self, axes: Sequence[str]) -> Outline:
        """`axes` has a name for each dim of the pass's loops."""


K = TypeVar("K", bound=Scheduled)


class GeneratedPlan(Plan, Generic[K]):
    def __init__(self, descriptor: Descriptor, threads: int, knobs: Knobs | None = None) -> None:
        descriptor = descriptor.with_default_algorithm()
        super().__init__(descriptor, threads, knobs)
        passes, schedules = self._passes_of(descriptor), self._schedules()
        self._temporaries = temporaries(descriptor, passes)
        self._with_axes: list[tuple[K, Sequence[str]]] = []
        for one in passes:
            is_stencil = one.stencil and one.stencil.schedule in schedules
            schedule = one.stencil.schedule if one.stencil and is_stencil else one.schedule
            if schedule not in schedules:
                raise Unimplemented(f"it has no {schedule} schedule")
            axes = one.axes or activation_axes(one.arguments[one.program.operands[0]].md.ndims)
            self._with_axes += ((kernel, axes) for kernel in schedules[schedule](one))
        for output in left_padded(self.descriptor, passes):
            indices = self.descriptor.index_map.index_of(output)
            self._with_axes.append((self._zero_pad(output), list(map(str, indices))))
        self.passes = [kernel for kernel, _ in self._with_axes]
        shared = max((kernel.scratch_bytes for kernel in self.passes), default=0)
        self._scratchpad = Scratchpad(shared, self._temporaries)
        self.scratch_bytes = self._scratchpad.size

    def _passes_of(self, descriptor: Descriptor) -> Sequence[Pass]:
        return descriptor.passes()

    @abstractmethod
    def _schedules(self) -> Mapping[Schedule, Callable[[Pass], Iterable[K]]]:
        """A schedule may add temporaries, and settle layouts by replacing the descriptor."""

    @abstractmethod
    def _zero_pad(self, output: Argument) -> K: ...

    @abstractmethod
    def _with_code(self, kernel: K, outline: Outline) -> Outline:
        """Add what the engine knows of any of its kernels."""

    def outline(self) -> Outline:
        parts = [self._with_code(kernel, kernel.outline(axes)) for kernel, axes in self._with_axes]
        whole = joined(parts)
        whole.summary = whole.summary or "It only clears the padding." * bool(parts)
        whole.temporaries = self._temporaries
        return whole


def temporaries(descriptor: Descriptor, passes: Sequence[Pass]) -> dict[str, MemoryDesc]:
    """The tensors that one pass leaves for another."""
    views = (view for one in passes for view in one.arguments.values())
    return {view.name: view.md for view in views if view.name not in descriptor.args}


def left_padded(descriptor: Descriptor, passes: Sequence[Pass]) -> list[Argument]:
    """The outputs whose padding is still to be cleared. A map clears that of its first."""
    firsts = (one.arguments[one.program.operands[0]] for one in passes if one.schedule == "map")
    cleared = {(view.name, view.md) for view in firsts}
    blocked = (output for output in descriptor.outputs if output.md.inner_blks)
    return [output for output in blocked if (output.name, output.md) not in cleared]


class Scratchpad:
    """It starts with what the kernels use in turn. The temporaries follow."""

    def __init__(self, shared_bytes: int, tensors: Mapping[str, MemoryDesc]) -> None:
        self._places, end = {}, shared_bytes
        for name, md in tensors.items():
            self._places[name] = md, round_up(end, ALIGNMENT)
            end = round_up(end, ALIGNMENT) + md.size
        self.size = end

    def with_temporaries(self, memories: Mapping[str, Memory], start: int = 0) -> dict[str, Memory]:
        """`start` bytes of the `scratchpad` among the memories are left out."""
        places = self._places.items()
        views = {name: memories["scratchpad"].viewed(md, start + at) for name, (md, at) in places}
        return {**memories, **views}
