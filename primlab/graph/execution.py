"""Compiled partitions, and jobs, which are those bound to buffers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from primlab.cancel import checkpoint
from primlab.display import Displayable
from primlab.engines.plan import Launch
from primlab.errors import Unimplemented, about
from primlab.graph import binding
from primlab.graph.backend import Group
from primlab.graph.bound_partition import BoundPartition
from primlab.graph.layout_ids import DNNL_BACKEND_ID
from primlab.graph.operands import Operand
from primlab.graph.ops.lowering import reorder_between
from primlab.graph.parts import Tensor
from primlab.graph.slots import Lifetime, Slots
from primlab.graph.steps import IN_PYTHON, Step
from primlab.memory.buffer import Memory, bytes_needed
from primlab.memory.desc import MemoryDesc
from primlab.ops.problem import Problem
from primlab.runtime.borrowing import following
from primlab.runtime.dispatch import create
from primlab.runtime.engines import ENGINES, engine_named
from primlab.runtime.primitive import Primitive


class Reordering(NamedTuple):
    """A copy between a tensor's layout and the one that a kernel wants."""

    tensor: str
    problem: Problem
    once: bool  # for a constant: when the job is bound, and never again


class _Hop(NamedTuple):
    near: MemoryDesc  # on the tensor's side
    far: MemoryDesc  # on the kernel's
    reorder: Primitive


class _Kernel(NamedTuple):
    step: Step
    hops: Mapping[str, Sequence[_Hop]]  # by argument


class Compiled(Displayable):
    """Partitions compiled for an engine. Each tensor that was `any` now has an opaque layout id."""

    def __init__(
        self,
        partitions: Sequence[Group],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        engine: str,
    ) -> None:
        self.partitions, self.engine = partitions, engine_named(engine).name
        if refused := next((part for part in partitions if not part.supported), None):
            cure = "Compile the other partitions one by one, or register a backend for it"
            if refused.switched_off:
                cure = f"Add {refused.switched_off[0]} to backends"
            raise Unimplemented(f"op {refused.ops[0].name}: {refused.reason} {cure}")
        settled = {t.name: t for t in (*inputs, *outputs) if t.layout_type != "any"}
        self.ops = tuple(op for part in partitions for op in part.ops)
        self._kernels = {part: list(self._compile(part, settled)) for part in partitions}
        self._main_steps = [_main_step(*pair) for pair in self._kernels.items()]
        for unread in (tensor for tensor in inputs if tensor.name not in settled):
            settled[unread.name] = unread.opaque(unread.plain_md, DNNL_BACKEND_ID)
        self.tensors: Mapping[str, Tensor] = MappingProxyType(settled)  # those with a buffer
        self.inputs = tuple(settled[tensor.name] for tensor in inputs)
        self.outputs = tuple(settled[tensor.name] for tensor in outputs)
        self._slots = Slots(self._lifetimes())

    def _compile(self, partition: Group, settled: dict[str, Tensor]) -> Iterator[_Kernel]:
        checkpoint()
        assert partition.recipe is not None
        with about(f"op {partition.ops[0].name}"):
            for step in partition.recipe.steps(settled, self.engine):
                hops = {}
                for argument, operand in step.operands.items():
                    tensor, wanted = operand.tensor, step.layouts[argument]
                    if tensor.name not in settled and tensor.layout_type == "any":
                        owner = partition.backend_id or DNNL_BACKEND_ID
                        tensor = tensor.opaque(operand.own(wanted), owner)
                    md = settled.setdefault(tensor.name, tensor).md
                    way = -1 if argument in step.written else 1
                    hops[argument] = [
                        _Hop(*ends, Primitive(create(reorder_between(*ends[::way]), self.engine)))
                        for ends in _route(operand, md, wanted)
                    ]
                yield _Kernel(step, hops)
                checkpoint()  # the next step compiles a kernel too

    def _lifetimes(self) -> dict[Hashable, Lifetime]:
        """Of the buffers that may be reused: tensors by name, and the copies that hops make.

        What a partition reads and writes lives through all its steps. Padding must stay zero, and
        a backend in Python may keep the arrays that it is given.
        """
        lives: dict[Hashable, Lifetime] = {}
        kept, time = {tensor.name for tensor in (*self.inputs, *self.outputs)}, 0

        def use(key: Hashable, md: MemoryDesc) -> None:
            if md.count and md.padded_dims == md.dims:
                lives[key] = Lifetime(md, lives[key].first if key in lives else time, time)

        for part, kernels in self._kernels.items():
            for step, hops in kernels:
                used = (*part.inputs, *part.outputs, *(x.tensor for x in step.operands.values()))
                for tensor in (self.tensors[own.name] for own in used):
                    use(tensor.name, tensor.md)
                    if tensor.constant or step.impl == IN_PYTHON:
                        kept.add(tensor.name)
                for argument, operand in step.operands.items():
                    if not (self.tensors[operand.tensor.name].constant or step.impl == IN_PYTHON):
                        for hop in hops[argument]:
                            use(hop, hop.far)
                time += 1
        return {key: life for key, life in lives.items() if key not in kept}

    def __repr__(self) -> str:
        kernels = f"{len(self.partitions)} partitions and {len(self.reorders)} reorders"
        return f"<Compiled for {self.engine}: {kernels}>"

    @property
    def impls(self) -> list[str]:
        """For each partition, the implementation that runs it."""
        return [step.impl for step in self._main_steps]

    @property
    def problems(self) -> list[Problem | None]:
        """For each partition, its problem in the layouts that were settled, if it has one."""
        return [step.problem for step in self._main_steps]

    @property
    def reorders(self) -> list[Reordering]:
        """The copies that had to be added, such as the packing of constant weights."""
        return [
            Reordering(tensor.name, hop.reorder.pd.problem, tensor.constant)
            for kernel in itertools.chain(*self._kernels.values())
            for argument, hops in kernel.hops.items()
            for tensor in [self.tensors[kernel.step.operands[argument].tensor.name]]
            for hop in hops
        ]

    @property
    def buffer_bytes(self) -> tuple[int, int]:
        """What the tensors between kernels take in reused buffers, and would take apart."""
        return sum(self._slots.sizes), self._slots.bytes_apart

    def bind(
        self,
        inputs: Mapping[Any, Any] | None = None,
        out: Mapping[Any, Any] | None = None,
        *,
        seeded: bool = False,
    ) -> GraphJob:
        """Fix the buffers, as `Primitive.bind` does, and do all that depends on constants alone.

        A key is a tensor, its name or its id. Give every input, or none to get seeded data; with
        `seeded`, the missing ones get it. `out` has arrays or memories for outputs. Another job's
        `memories` can be inputs: nothing is copied.
        """
        lent, export = binding.lent(self, inputs, out, seeded)
        return GraphJob(self, self._buffers(lent, []), export)

    def _buffers(self, lent: Mapping[str, Memory], spare: list[Memory]) -> dict[Any, Memory]:
        """By the name of a tensor, or by hop. The reused ones lie in `spare`, which may grow."""
        engine, kernels = ENGINES[self.engine], itertools.chain(*self._kernels.values())
        hops = [hop for kernel in kernels for own in kernel.hops.values() for hop in own]
        mds: dict[Any, MemoryDesc] = {name: tensor.md for name, tensor in self.tensors.items()}
        mds |= {hop: hop.far for hop in hops}
        own = (md for key, md in mds.items() if key not in lent and key not in self._slots)
        engine.require_memory(sum(map(bytes_needed, own)) + sum(self._slots.sizes), "this graph")
        buffers: dict[Any, Memory] = self._slots.memories(engine, spare)
        buffers |= {hop: engine.new_memory(hop.far) for hop in hops if hop not in buffers}
        return binding.memories_for(self, {**buffers, **lent})

    def _bound(self, buffers: Mapping[Any, Memory]) -> Iterator[BoundPartition]:
        """What each call must run. What depends on constants alone is run here."""
        spare: list[Memory] = []  # for partitions that are compiled again

        def launches(part: Group, numbers: Mapping[str, float]) -> list[Launch]:
            with about(f"op {part.ops[0].name}"):
                if not part.recipe or (recipe := part.recipe.given(numbers)) is part.recipe:
                    return self._launches_of(part, buffers)
                ends = [[self.tensors[t.name] for t in own] for own in (part.inputs, part.outputs)]
                lent = {t.name: buffers[t.name] for t in itertools.chain(*ends)}
            part = replace(part, _recipe=recipe)
            again = Compiled([part], ends[0], ends[1], self.engine)
            return again._launches_of(part, again._buffers(lent, spare))

        for part in self._kernels:
            scalars = {t: buffers[t.name] for t in (part.recipe.scalars if part.recipe else ())}
            yield BoundPartition(scalars, functools.partial(launches, part))

    def _launches_of(self, partition: Group, buffers: Mapping[Any, Memory]) -> list[Launch]:
        launches = []
        for kernel in self._kernels[partition]:
            for launch, is_constant in self._launches(partition, kernel, buffers):
                if is_constant:
                    launch()
                else:
                    launches.append(launch)
        return launches

    def _launches(
        self, partition: Group, kernel: _Kernel, buffers: Mapping[Any, Memory]
    ) -> Iterator[tuple[Launch, bool]]:
        """In order, each with whether its result is constant."""
        (step, hops), arguments = kernel, {}
        after: list[Launch] = []
        for argument, operand in step.operands.items():
            tensor = self.tensors[operand.tensor.name]
            memory = buffers[tensor.name]
            for hop in hops[argument]:
                own, memory = memory.viewed(hop.near), buffers[hop]
                if argument in step.written:
                    after.insert(0, hop.reorder.bind({"src": memory}, out=own))
                else:
                    yield hop.reorder.bind({"src": own}, out=memory), tensor.constant
            arguments[argument] = memory.viewed(step.layouts[argument])
        is_constant = bool(step.outputs) and all(tensor.constant for tensor in step.outputs)
        if not partition.outputs or any(tensor.md.count for tensor in partition.outputs):
            for launch in step.bind(arguments), *after:
                yield launch, is_constant


def _main_step(partition: Group, kernels: Sequence[_Kernel]) -> Step:
    """Any others only prepare its operands, or finish its work."""
    made, steps = {t.name for op in partition.ops for t in op.outputs}, [k.step for k in kernels]
    writing = (step for step in steps if any(tensor.name in made for tensor in step.outputs))
    return next((step for step in steps if step.is_main), None) or next(writing, steps[0])


def _route(
    operand: Operand, md: MemoryDesc, wanted: MemoryDesc
) -> Iterator[tuple[MemoryDesc, MemoryDesc]]:
    """The reorders from a tensor's layout to a kernel's. Usually there is none."""
    if not md.count:
        return
    if (seen := operand.seen(md)) is None:
        yield md, operand.tensor.plain_md
        seen = operand.seen(operand.tensor.plain_md)
    if seen is not None and seen != wanted:
        yield seen, wanted


class GraphJob:
    """Compiled partitions bound to buffers. Calling it is one execution of each."""

    def __init__(
        self, compiled: Compiled, buffers: Mapping[Any, Memory], export: binding.Exporter
    ) -> None:
        self.compiled, self._export, self._buffers = compiled, export, buffers
        # By tensor, in its real layout; but not those whose bytes are reused.
        self.memories = {n: buffers[n] for n in compiled.tensors if n not in compiled._slots}
        self._partitions = partitions = list[BoundPartition]()

        def run() -> None:
            for partition in partitions:
                partition()

        def bind() -> Launch:
            partitions[:] = compiled._bound(buffers)
            return run

        self._run = following(self.memories.values(), bind)

    @property
    def launches(self) -> list[Launch]:
        """What a call runs."""
        return [launch for partition in self._partitions for launch in partition.launches]

    def __call__(self) -> None:
        self._run()

    def __repr__(self) -> str:
        return f"<GraphJob on {self.compiled.engine}: {len(self.launches)} launches>"

    def outputs(self) -> dict[str, Any]:
        """By name, in logical order. As in `Job.outputs`, they may be views of the buffers."""
        return {
            tensor.name: self._export(tensor, self.memories[tensor.name])
            for tensor in self.compiled.outputs
        }
