"""`simd`: generated vector code on threads, with the post-ops fused."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from primlab.codegen.formula import program_of
from primlab.kernels.cpu import launching
from primlab.kernels.cpu.compiler import Loaded, Routine, load
from primlab.kernels.cpu.matmul.plan import matmul_passes
from primlab.kernels.cpu.stream_plan import Stream
from primlab.kernels.cpu.target import Target
from primlab.kernels.plan import Launch, Plan
from primlab.memory.buffer import ALIGNMENT, Memory
from primlab.memory.dims import round_up
from primlab.ops.descriptor import Descriptor
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.zero_pad import ZeroPadDescriptor


class Pass(Protocol):
    """One launch of a kernel. Most primitives are a single pass."""

    scratch_bytes: int

    @property
    def routines(self) -> tuple[Routine, ...]: ...

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch: ...


class SimdPlan(Plan):
    def __init__(self, descriptor: Descriptor, threads: int, target: Target) -> None:
        self.passes: list[Pass]
        if isinstance(descriptor, MatmulDescriptor):
            descriptor, passes = matmul_passes(descriptor, target, threads)
            self.passes = [*passes]
        elif isinstance(descriptor, ZeroPadDescriptor):
            self.passes = [Stream.zero_pad(descriptor.args["dst"], target, threads)]
        else:
            self.passes = [Stream(program_of(descriptor), descriptor.args, target, threads)]
        super().__init__(descriptor, threads)
        self.device, self._fan_out = target.description, launching.fan_out_routine(target)
        self._loaded: list[Loaded] = []
        needed = max(one.scratch_bytes for one in self.passes)  # passes run one after the other
        self.scratch_bytes = needed and needed + ALIGNMENT  # a user's scratchpad may start anywhere

    @property
    def routines(self) -> tuple[Routine, ...]:
        return tuple(dict.fromkeys(routine for one in self.passes for routine in one.routines))

    def compile(self) -> None:
        self._loaded = list(map(load, (*self.routines, self._fan_out)))

    def adopt(self, code: Sequence[bytes]) -> None:
        pairs = zip((*self.routines, self._fan_out), code, strict=True)
        self._loaded = [load(routine, piece) for routine, piece in pairs]

    @property
    def code(self) -> list[bytes]:
        return [loaded.code for loaded in self._loaded]

    def bind(self, memories: Mapping[str, Memory]) -> Launch:
        scratch = round_up(memories["scratchpad"].address, ALIGNMENT) if self.scratch_bytes else 0
        launches = [one.bind(memories, scratch) for one in self.passes]

        def launch_all() -> None:
            for launch in launches:
                launch()

        return launches[0] if len(launches) == 1 else launch_all
