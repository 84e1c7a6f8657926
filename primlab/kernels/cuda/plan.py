"""The implementations of the cuda engine as plans. Only binding one needs a GPU."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from primlab.codegen.formula import program_of
from primlab.errors import Unimplemented
from primlab.kernels.cuda import compiler
from primlab.kernels.cuda.calls import Call, Kernel
from primlab.kernels.cuda.card import Card, architecture
from primlab.kernels.cuda.launch import CudaLaunch
from primlab.kernels.cuda.loading import Code, code_of
from primlab.kernels.cuda.matmul.plan import IMPLEMENTATIONS as MATMULS
from primlab.kernels.cuda.memory import DeviceMemory
from primlab.kernels.cuda.softmax.plan import Softmax
from primlab.kernels.cuda.stream.plan import Stream
from primlab.kernels.plan import Launch, Plan
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.ops.descriptor import Descriptor


class Pass(Protocol):
    """A `Stream`, `Matmul` or `Softmax`. Most primitives are a single pass."""

    @property
    def calls(self) -> Sequence[Call]: ...


class _Work(NamedTuple):
    descriptor: Descriptor  # with each `any` resolved
    passes: list[Pass]
    scratch_bytes: int = 0


def _elementwise(descriptor: Descriptor, card: Card) -> _Work:
    return _Work(descriptor, [Stream(program_of(descriptor), descriptor.args, card)])


def _zero_pad(descriptor: Descriptor, card: Card) -> _Work:
    return _Work(descriptor, [Stream.zero_pad(descriptor.args["dst"], card)])


def _then_padding(make: Callable[[Any, Card], Any], descriptor: Descriptor, card: Card) -> _Work:
    """A pass that writes the data alone, and those that clear the padding after it."""
    first = make(descriptor, card)
    outputs = (arg for arg in first.descriptor.args.values() if arg.is_output)
    clearing = (Stream.zero_pad(arg, card) for arg in outputs if arg.md.inner_blks)
    return _Work(first.descriptor, [first, *clearing], first.scratch_bytes)


_Makers = Mapping[str, Callable[[Descriptor, Card], _Work]]  # by name, in dispatch order

# An elementwise primitive needs only its formula. Any other has its implementations here.
_BY_KIND: dict[str, _Makers] = {
    "matmul": {name: functools.partial(_then_padding, make) for name, make in MATMULS.items()},
    "softmax": {"rows": functools.partial(_then_padding, Softmax)},
    "zero_pad": {"stream": _zero_pad},
}


def _makers(descriptor: Descriptor) -> _Makers:
    return _BY_KIND.get(descriptor.kind, {"stream": _elementwise})


def implementations(
    descriptor: Descriptor, card: Card
) -> Iterator[tuple[str, Callable[[Descriptor, int], Plan]]]:
    """In dispatch order: a name, and what makes the plan or declines."""
    for name in _makers(descriptor):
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
        work = _makers(descriptor)[name](descriptor, card)
        self.descriptor, self.passes, self.scratch_bytes = work
        self._code: list[Code] = []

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
        return CudaLaunch(self.calls, memories, written)
