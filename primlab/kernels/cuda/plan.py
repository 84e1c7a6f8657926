"""The implementations of the cuda engine as plans. Only binding one needs a GPU."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from primlab.codegen.formula import program_of
from primlab.errors import Unimplemented
from primlab.kernels.cuda import compiler
from primlab.kernels.cuda.calls import Call, Kernel
from primlab.kernels.cuda.card import Card, architecture
from primlab.kernels.cuda.launch import CudaLaunch
from primlab.kernels.cuda.loading import Code, code_of
from primlab.kernels.cuda.matmul.plan import IMPLEMENTATIONS
from primlab.kernels.cuda.memory import DeviceMemory
from primlab.kernels.cuda.stream.plan import Stream
from primlab.kernels.plan import Launch, Plan
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.ops.descriptor import Descriptor
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.zero_pad import ZeroPadDescriptor


class Pass(Protocol):
    """A `Stream` or a `Matmul`. Most primitives are a single pass."""

    @property
    def calls(self) -> Sequence[Call]: ...


def implementations(
    descriptor: Descriptor, card: Card
) -> Iterator[tuple[str, Callable[[Descriptor, int], Plan]]]:
    """In dispatch order: a name, and what makes the plan or declines."""
    for name in IMPLEMENTATIONS if isinstance(descriptor, MatmulDescriptor) else ["stream"]:
        plan = functools.partial(CudaPlan, card=card, name=name)
        yield f"{name}:{architecture(card.capability)}", plan


class CudaPlan(Plan):
    memory_engine = "cuda"

    def __init__(self, descriptor: Descriptor, threads: int, card: Card, name: str) -> None:
        """One thread of the host launches everything, whatever `threads` allows."""
        super().__init__(descriptor, 1)
        if any(argument.md.encoding for argument in descriptor.tensors):
            raise Unimplemented("it takes no sparse matrix: use the cpu engine")
        self.card = card
        self.passes: list[Pass] = []
        self._code: list[Code] = []
        if isinstance(descriptor, MatmulDescriptor):
            matmul = IMPLEMENTATIONS[name](descriptor, card)
            self.descriptor, self.scratch_bytes = matmul.descriptor, matmul.scratch_bytes
            outputs = (arg for arg in self.descriptor.args.values() if arg.is_output)
            self.passes.append(matmul)
            self.passes += (Stream.zero_pad(arg, card) for arg in outputs if arg.md.inner_blks)
        elif isinstance(descriptor, ZeroPadDescriptor):
            self.passes.append(Stream.zero_pad(descriptor.args["dst"], card))
        else:
            self.passes.append(Stream(program_of(descriptor), descriptor.args, card))

    @functools.cached_property
    def device(self) -> str:  # type: ignore[override]
        """The whole card, since the choice of kernels depends on its sizes."""
        card = self.card
        sizes = f"{card.multiprocessors} multiprocessors"
        return f"{card.name}, {architecture(card.capability)}, {sizes}, {compiler.toolkit()}"

    @functools.cached_property
    def calls(self) -> tuple[Call, ...]:
        if not self.descriptor.dst.count:
            return ()
        return tuple(call for one in self.passes for call in one.calls)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """In the order of `code`."""
        return tuple(dict.fromkeys(call.kernel for call in self.calls))

    def compile(self) -> None:
        self._code = list(map(code_of, self.kernels))

    def adopt(self, code: Sequence[bytes]) -> None:
        self._code = [code_of(*pair) for pair in zip(self.kernels, code, strict=True)]

    @property
    def code(self) -> list[bytes]:
        return [code.cubin for code in self._code]

    def new_memory(self, md: MemoryDesc) -> Memory:
        return DeviceMemory(md)

    def resident(self, memory: Memory) -> Memory:
        return DeviceMemory.copy_of(memory)

    def bind(self, memories: Mapping[str, Memory]) -> Launch:
        arguments = self.descriptor.args
        written = [name for name, argument in arguments.items() if argument.is_output]
        read = [*arguments.keys() - written, *["dst"] * self.descriptor.reads_dst]
        return CudaLaunch(self.calls, memories, read, written)
