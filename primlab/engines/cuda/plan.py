"""The implementations of the cuda engine as plans. Only binding one needs a GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from primlab.codegen.arguments import leaves
from primlab.engines.cuda import compiler, driver
from primlab.engines.cuda.attention.plan import Attention
from primlab.engines.cuda.calls import Call, Kernel, TensorMap
from primlab.engines.cuda.card import Card, architecture
from primlab.engines.cuda.contract.plan import IMPLEMENTATIONS as CONTRACTS
from primlab.engines.cuda.contract.plan import candidates
from primlab.engines.cuda.launch import CudaLaunch, movable
from primlab.engines.cuda.loading import Code, code_of
from primlab.engines.cuda.map.plan import Map
from primlab.engines.cuda.reduce.plan import Reduce
from primlab.engines.cuda.stencil.correlate import Correlate
from primlab.engines.cuda.stencil.plan import Fold, with_settled_weights
from primlab.engines.knobs import Knobs
from primlab.engines.outline import Grid, Listing, Outline, joined
from primlab.engines.passes import GeneratedPlan, Scheduled
from primlab.engines.plan import Launch, MovableLaunch, Plan
from primlab.errors import Unimplemented
from primlab.memory.buffer import Memory
from primlab.ops.arguments import Argument
from primlab.ops.attention_descriptor import AttentionDescriptor
from primlab.ops.contraction import Contraction
from primlab.ops.descriptor import Descriptor
from primlab.ops.group_norm import GroupNormDescriptor
from primlab.ops.program import Pass, Schedule


class Launches(Scheduled, Protocol):
    """The calls of one pass."""

    @property
    def calls(self) -> Sequence[Call]: ...


def implementations(
    descriptor: Descriptor, card: Card
) -> Iterator[tuple[str, Callable[..., Plan]]]:
    """In dispatch order: a name, and what makes the plan or declines."""
    is_stencil = _is_stencil(descriptor)
    others = [] if is_stencil else ["rows" if descriptor.index_map.reduced else "stream"]
    if isinstance(descriptor, AttentionDescriptor):
        others = ["flash"]
    if isinstance(descriptor, Contraction):
        others = candidates(descriptor)
    for name in *["stencil"] * is_stencil, *others:
        plan = functools.partial(CudaPlan, card=card, name=name)
        yield f"{name}:{architecture(card.capability)}", plan


def _is_stencil(descriptor: Descriptor) -> bool:
    try:
        return any(one.stencil for one in descriptor.passes())
    except Unimplemented:  # each implementation will decline with this reason
        return False


class CudaPlan(GeneratedPlan[Launches]):
    memory_engine = "cuda"

    def __init__(
        self,
        descriptor: Descriptor,
        threads: int,
        card: Card,
        name: str,
        knobs: Knobs | None = None,
    ) -> None:
        """One thread of the host launches everything, whatever `threads` allows."""
        if any(argument.md.encoding for argument in descriptor.tensors):
            raise Unimplemented("it takes no sparse matrix: use the cpu engine")
        self.card, self._name = card, name
        self._code: list[Code] = []
        super().__init__(descriptor, 1, knobs)

    def _passes_of(self, descriptor: Descriptor) -> Sequence[Pass]:
        """If the chip can hold a whole group, a group norm needs only one pass."""
        if isinstance(descriptor, GroupNormDescriptor) and descriptor.index_map.points:
            with contextlib.suppress(Unimplemented):  # blocked channels cannot be split into groups
                (one,) = descriptor.row_passes()
                if one.schedule == "reduce" and Reduce(one, self.card).reads_once:
                    return [one]
        return descriptor.passes()

    def _schedules(self) -> Mapping[Schedule, Callable[[Pass], Iterator[Launches]]]:
        plain: dict[Schedule, Callable[[Pass], Iterator[Launches]]]
        plain = {"map": self._map, "reduce": self._reduce}
        if self._name == "stencil":
            return {**plain, "stencil": self._stencil, "correlate": self._correlate}
        return {**plain, "contract": self._contract, "attention": self._attention}

    def _zero_pad(self, output: Argument) -> Launches:
        return Map.zero_pad(output, self.card)

    def _with_code(self, kernel: Launches, outline: Outline) -> Outline:
        calls = kernel.calls if self.calls else ()
        outline.grids = [
            Grid(c.kernel.name, c.blocks, c.kernel.threads, c.shared_bytes) for c in calls
        ]
        # The kernel with the most shared memory does the work: others prepare or finish it.
        busiest_first = sorted(calls, key=lambda call: -call.shared_bytes)
        listings = [Outline(routines={c.kernel.name: _listing(c.kernel)}) for c in busiest_first]
        outline.routines = joined(listings).routines
        if any(isinstance(leaf, TensorMap) for call in calls for leaf in leaves(call.arguments)):
            outline.remarks.append("No warp loads the tiles of a factor that TMA copies.")
        sharing = f"{self.card.multiprocessors} multiprocessors of the {self.card.name}"
        outline.remarks.append(f"The {sharing} share out the blocks.")
        return outline

    def _map(self, one: Pass) -> Iterator[Launches]:
        yield Map(one.program, one.arguments, self.card)

    def _reduce(self, one: Pass) -> Iterator[Launches]:
        yield Reduce(one, self.card)

    def _stencil(self, one: Pass) -> Iterator[Launches]:
        assert one.stencil
        self.descriptor, stencil = with_settled_weights(self.descriptor, one.stencil)
        yield Fold(one.program, stencil, self.card, self.knobs)

    def _correlate(self, one: Pass) -> Iterator[Launches]:
        assert one.stencil
        shares = Correlate(self.descriptor, one.stencil, self.card, self.knobs)
        self._temporaries[shares.sums.name] = shares.sums.md
        yield shares
        yield Reduce(shares.total, self.card)

    def _attention(self, one: Pass) -> Iterator[Launches]:
        assert one.attend
        yield Attention(one.attend, self.card, self.knobs)

    def _contract(self, one: Pass) -> Iterator[Launches]:
        assert isinstance(self.descriptor, Contraction)
        contract = CONTRACTS[self._name](self.descriptor, one.program, self.card, knobs=self.knobs)
        self.descriptor = contract.descriptor
        yield contract

    @functools.cached_property
    def device(self) -> str:  # type: ignore[override]
        """The whole card, since the choice of kernels depends on its sizes."""
        card = self.card
        sizes = f"{card.multiprocessors} multiprocessors"
        return f"{card.name}, {architecture(card.capability)}, {sizes}, {compiler.toolkit()}"

    @functools.cached_property
    def calls(self) -> tuple[Call, ...]:
        if not self.descriptor.has_results:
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

    @property
    def _written(self) -> list[str]:
        return [argument.name for argument in self.descriptor.outputs]

    def bind(self, memories: Mapping[str, Memory]) -> Launch:
        return CudaLaunch(self.calls, self._scratchpad.with_temporaries(memories), self._written)

    def movable(self, memories: Mapping[str, Memory]) -> MovableLaunch:
        return movable(self.calls, memories, self._written, self._scratchpad)


def _listing(kernel: Kernel) -> Listing:
    def ptx() -> str:
        if reason := driver.why_no_compiler():
            raise Unimplemented(f"there is no PTX, since {reason}")
        return compiler.ptx(kernel)

    return Listing(kernel, kernel.name, ptx, lambda: compiler.assemble(kernel).report)
