"""A contender that computes one problem with several primitives, on buffers made beforehand."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from primlab.measure.contender import Contender, EngineContender, Runner
from primlab.memory.buffer import Memory, bytes_needed
from primlab.memory.desc import MemoryDesc
from primlab.ops import Reorder
from primlab.ops.convolution import ConvolutionPass
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem


class Chain(Contender):
    """Primitives in a row. Each names the memories for its arguments: the problem's, or others."""

    def __init__(self, problem: Problem, engine: str, impl: str | None) -> None:
        self.problem, self._engine, self._impl = problem, engine, impl
        self._links: list[tuple[EngineContender, Mapping[str, str]]] = []
        self._temporaries: dict[str, MemoryDesc] = {}

    def _add(self, problem: Problem, wiring: Mapping[str, str]) -> EngineContender:
        """An argument that `wiring` leaves out gets the memory of its own name, if there is one."""
        shared = ("ctx_init", "ctx_exe", "impl", "skip_impl")
        settings: dict[str, Any] = {key: getattr(self.problem, key) for key in shared}
        problem = problem._from_parsed(problem.dims, "", vars(problem) | settings)
        link = EngineContender(problem, self._engine, self._impl)
        self._links.append((link, wiring))
        self.impl = " + ".join(dict.fromkeys(link.impl for link, _ in self._links))
        self.threads, self.card, self.may_saturate = link.threads, link.card, link.may_saturate
        self.note, self.suspicion = self.note or link.note, self.suspicion or link.suspicion
        self.scratch_bytes += link.scratch_bytes
        return link

    @property
    def kinds(self) -> list[str]:
        """The primitives that it runs, in order."""
        return [link.descriptor.kind for link, _ in self._links]

    def accuracy_note(self) -> str:
        return "; ".join(filter(None, (link.accuracy_note() for link, _ in self._links)))

    def _temporary(self, name: str, md: MemoryDesc) -> str:
        if name not in self._temporaries:
            self._temporaries[name] = md
            self.scratch_bytes += bytes_needed(md)
        return name

    def _with_temporaries(self, memories: Mapping[str, Memory]) -> dict[str, Memory]:
        kind = type(memories[self.descriptor.output.name])  # on the host or on a GPU
        return {**memories, **{name: kind(md) for name, md in self._temporaries.items()}}

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        known, runners = self._with_temporaries(memories), []
        for link, wiring in self._links:
            sources = {name: wiring.get(name, name) for name in link.descriptor.args}
            runners.append(link.bind({n: known[s] for n, s in sources.items() if s in known}))
        launches = [runner.launch for runner in runners]

        def launch() -> None:
            for step in launches:
                step()

        seconds = sum(runner.compile_seconds for runner in runners)
        remotes = [remote for runner in runners for remote in runner.remotes]
        return Runner(self.descriptor, memories, launch, seconds, remotes=remotes)


def with_algorithm(descriptor: Descriptor, running: Descriptor) -> Descriptor:
    """`auto` may choose another for the primitive that runs, and the check goes by that one."""
    if isinstance(descriptor, ConvolutionPass) and isinstance(running, ConvolutionPass):
        return replace(descriptor, alg=running.alg, winograd=running.winograd)
    return descriptor


def reorder_between(source: MemoryDesc, target: MemoryDesc) -> Problem:
    return Reorder(
        source.dims, sdt=source.dtype, ddt=target.dtype, stag=source.tag, dtag=target.tag
    )
