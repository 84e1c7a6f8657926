"""The memories of a race: seeded, or filled from the user's own inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from primlab.engines.cpu.ref import ReferencePlan
from primlab.errors import InvalidArguments
from primlab.measure.card import Transfers
from primlab.measure.contender import Contender, Runner
from primlab.memory.buffer import Memory, bytes_needed, fill_repeating
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import windows
from primlab.ops.arguments import Argument, Role
from primlab.ops.problem import Problem
from primlab.runtime import binding, seeded
from primlab.runtime.arguments import check_names, given_arguments, inputs_of, require_inputs
from primlab.runtime.engines import CUDA
from primlab.runtime.room import bytes_to_allocate

_MOST_DRAWN = 1 << 22  # elements
_PERIOD = 1_048_573  # a prime, so that a wrong stride does not land on the same values


class Buffers:
    """Seeded memories. Contenders share them, so that none gains from luckier addresses."""

    def __init__(self) -> None:
        self._shared: dict[tuple[str, MemoryDesc], Memory] = {}
        self._twins: dict[Memory, Memory] = {}

    def bind(self, contender: Contender, memories: Mapping[str, Memory] | None = None) -> Runner:
        """Its memories are on the host. On a GPU, each call copies them there and back."""
        memories = memories or self.memories_for(contender)
        if not contender.card:
            return contender.bind(memories)
        for memory in {*memories.values()} - self._twins.keys():
            self._twins[memory] = CUDA.new_memory(memory.md)
        twins = {name: self._twins[memory] for name, memory in memories.items()}
        runner, transfers = contender.bind(twins), Transfers(contender.descriptor, memories, twins)

        def launch() -> None:
            transfers.upload()
            runner()
            transfers.download()

        return replace(runner, memories=memories, launch=launch, transfers=transfers)

    def memories_for(self, contender: Contender) -> dict[str, Memory]:
        keys = _shareable(contender)
        given = {name: self._shared[name, md] for name, md in keys if (name, md) in self._shared}
        for name in contender.inputs.keys() - given.keys():
            given[name] = _copy(contender.inputs[name], contender.descriptor.args[name].md)
        for name, md in keys:
            is_input = not contender.descriptor.args[name].is_output
            if name not in given and is_input and md.is_dense and md.count > _MOST_DRAWN:
                given[name] = _repeating(contender.descriptor.args[name])
        plan = ReferencePlan(contender.descriptor, 1)
        memories = binding.bind_memories(plan, given, None, contender.problem._common_values())
        self._shared |= {(name, md): memories[name] for name, md in keys}
        return memories

    @staticmethod
    def bytes_for(contenders: Iterable[Contender]) -> int:
        """What binding all of these allocates."""
        total, seen = 0, set[tuple[str, MemoryDesc]]()
        for contender in contenders:
            keys = _shareable(contender)
            total += bytes_to_allocate(ReferencePlan(contender.descriptor, 1))
            total += contender.scratch_bytes - sum(bytes_needed(md) for _, md in keys & seen)
            seen |= keys
        return total


def _copy(memory: Memory, md: MemoryDesc) -> Memory:
    if md.encoding:  # which no kernel of the user's is given
        return memory
    copy = Memory(md)
    for window in windows(md.dims):
        copy.write(window, memory.read(window))
    return copy


def _repeating(argument: Argument) -> Memory:
    """Seeded values that repeat in address order: drawing them all would outlast the timing."""
    period, memory = Memory(MemoryDesc((_PERIOD,), argument.md.dtype)), Memory(argument.md)
    seeded.fill(period, argument.name, argument.domain)
    fill_repeating(memory, period.to_numpy())
    return memory


def _shareable(contender: Contender) -> set[tuple[str, MemoryDesc]]:
    """Not a buffer that is both read and written, nor a scale, whose value is in the line."""
    descriptor = contender.descriptor
    private = {name for name, argument in descriptor.args.items() if argument.role is Role.both}
    private |= {descriptor.output.name, descriptor.overwritten} if descriptor.overwritten else set()
    return {
        (name, argument.md)
        for name, argument in descriptor.args.items()
        if contender.shares_buffers and not (name in private or argument.is_quantization)
    }


def checked_inputs(problem: Problem, inputs: Mapping[str, Any]) -> dict[str, Memory]:
    """Refuses what `pl.run` refuses. Contenders differ in layout, so a `Memory` may have any."""
    given, _ = given_arguments(inputs, None)
    descriptor = problem.describe()
    check_names(descriptor, given)
    if outputs := given.keys() - inputs_of(descriptor):
        raise InvalidArguments(f"{min(outputs)} is not an input: leave it out of inputs")
    for name, value in given.items():
        if isinstance(value, Memory) and not value.md.encoding:
            given[name] = value.on_host().to_numpy()
    if not given:
        return {}
    plan, common = ReferencePlan(descriptor, 1), problem._common_values()
    require_inputs(descriptor, {*given, *common})
    memories = binding.bind_memories(plan, given, None, common)
    return {name: memories[name] for name in given}
