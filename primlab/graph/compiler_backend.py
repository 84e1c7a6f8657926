"""`compiler_backend`: which elementwise ops share one generated kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from primlab.graph.attention.pattern import attentions_in
from primlab.graph.backend import Backend, Claim
from primlab.graph.chains import chains_in
from primlab.graph.fused_kernel import FusedKernel
from primlab.graph.operands import channel_of
from primlab.graph.ops import KINDS
from primlab.graph.ops.elementwise import Elementwise
from primlab.graph.parts import Op
from primlab.graph.topology import Topology, boundary

# Beyond these, a kernel is slow to compile and runs out of registers.
MAX_OPS = 64
MAX_BUFFERS = 16


class CompilerBackend(Backend):
    name, priority = "compiler_backend", 2

    def claim(self, graph: Topology, free: Sequence[Op]) -> Iterable[Claim]:
        attending = {op for match in attentions_in(graph, free) for op in match.ops}
        free = [op for op in free if op not in attending]
        heavy = (own for own in chains_in(graph, free) if KINDS[own.anchor.kind].chooses_first)
        spoken_for = {op for chain in heavy for op in chain.ops}
        ops = [op for op in free if _is_elementwise(op) and op not in spoken_for]
        for group in _merged(graph, ops, _same_shape_groups(graph, ops)):
            if not any(len(chain.ops) == len(group) for chain in chains_in(graph, group)):
                outputs = boundary(graph, group)[1]
                yield Claim(group, _reason(graph, group), FusedKernel(group, outputs))


def _is_elementwise(op: Op) -> bool:
    return isinstance(KINDS.get(op.kind), Elementwise)


def _makers(graph: Topology, op: Op) -> list[Op]:
    return [maker for tensor in op.inputs if (maker := graph.producer(tensor))]


def _same_shape_groups(graph: Topology, ops: list[Op]) -> Iterator[list[Op]]:
    """Ops share a kernel only if as many other kernels lie before each: then none makes a cycle."""
    candidates, depths = set(ops), dict[Op, int]()

    def is_alike(first: Op, second: Op) -> bool:
        return {first, second} <= candidates and _domain(first) == _domain(second)

    for op in graph.ops if len(ops) > 1 else ():
        before = (depths[maker] + (not is_alike(maker, op)) for maker in _makers(graph, op))
        depths[op] = max(before, default=0)
    layers = defaultdict(list)
    for op in ops:
        layers[depths.get(op), _domain(op)].append(op)
    waiting = [group for layer in layers.values() for group in _connected(graph, layer)]
    while waiting:
        if _fits(graph, group := waiting.pop()):
            yield group
        else:
            half = len(group) // 2
            waiting += _connected(graph, group[:half]) + _connected(graph, group[half:])


def _domain(op: Op) -> tuple[object, ...]:
    """Constant ops run only once, so they keep apart from the others."""
    return op.output.shape, op.compute_type, op.output.constant


def _connected(graph: Topology, ops: list[Op]) -> list[list[Op]]:
    leaders = {op: op for op in ops}

    def leader(op: Op) -> Op:
        while leaders[op] is not op:
            leaders[op] = leaders[leaders[op]]
            op = leaders[op]
        return op

    for op in ops:
        for maker in filter(leaders.__contains__, _makers(graph, op)):
            leaders[leader(op)] = leader(maker)
    groups = defaultdict(list)
    for op in ops:
        groups[leader(op)].append(op)
    return list(groups.values())


def _fits(graph: Topology, group: list[Op]) -> bool:
    if len(group) > MAX_OPS:
        return False
    vectors = sum(2 for op in group if op.attrs.get("qtype") == "per_channel")
    return sum(map(len, boundary(graph, group))) + vectors <= MAX_BUFFERS


def _merged(graph: Topology, ops: list[Op], groups: Iterable[list[Op]]) -> list[list[Op]]:
    """A group that only one other reads joins that, even if it is smaller and so is broadcast."""
    places = {op: place for place, op in enumerate(ops)}
    by_last = {group[-1]: group for group in groups}
    owners = {op: last for last, group in by_last.items() for op in group}
    for last in sorted(by_last, key=places.__getitem__, reverse=True):
        outputs = boundary(graph, group := by_last[last])[1]
        readers = [(t, op) for t in outputs for op in graph.consumers(t) if owners.get(op) != last]
        targets = {owners.get(op) for _, op in readers}
        if len(targets) != 1 or not (target := targets.pop()) or any(map(graph.is_output, outputs)):
            continue
        is_by_channel = any(channel_of(op.attrs, op.output.shape, t.shape) for t, op in readers)
        both = sorted(group + by_last[target], key=places.__getitem__)
        if not is_by_channel and _domain(last)[1:] == _domain(target)[1:] and _fits(graph, both):
            by_last[target] = both
            owners |= dict.fromkeys(by_last.pop(last), target)
    return list(by_last.values())


def _reason(graph: Topology, group: list[Op]) -> str:
    inside = set(group)
    if len(group) == 1 and isinstance(kind := KINDS[group[0].kind], Elementwise):
        why = f"No primitive {kind.why_no_primitive()}"
    elif any(len(inside.intersection(graph.consumers(op.output))) > 1 for op in group):
        why = "Post-ops cannot branch"
    elif any(len(inside.intersection(_makers(graph, op))) > 1 for op in group):
        why = "Post-ops cannot join two branches"
    else:
        why = f"No primitive takes all {len(group)} of these ops"
    readers = (op for own in group for op in graph.consumers(own.output) if op not in inside)
    if (op := next(readers, None)) is None:
        return f"{why}, so one generated kernel runs up to the graph's output."
    if not _is_elementwise(op):
        return f"{why}, so one generated kernel runs up to {op.name}, which is not elementwise."
    return f"{why}, so one generated kernel runs up to {op.name}, which another kernel takes."
