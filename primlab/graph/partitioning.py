"""Cutting a graph into partitions: each backend in turn claims what is still free."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from primlab.display import Displayable
from primlab.errors import InvalidArguments, about, quoted, unknown
from primlab.graph import registry
from primlab.graph.backend import Backend, Claim, FakeBackend, Group
from primlab.graph.execution import Compiled
from primlab.graph.ordering import runnable_order
from primlab.graph.parts import Op, Tensor
from primlab.graph.topology import Topology, boundary

Backends = Iterable[str | Backend] | None
POLICIES = ("fusion", "one-op-each", "debug")
_ALONE = "The policy gives each op a partition of its own."
_WOULD_CYCLE = "Fused with its neighbours, it would wait for a partition that waits for it."


class Partition(Displayable, Group):
    """Ops that one backend runs together. `reason` says in a sentence why it goes no further."""

    def compile(self, engine: str = "cpu", inputs: Iterable[Tensor] = ()) -> Compiled:
        """`inputs` settles layouts that are `any`: pass the `outputs` of compiled partitions."""
        given = {tensor.name: tensor for tensor in _tensors(inputs)}
        for own in self.inputs:
            other = given.get(own.name, own)
            if (other.shape, other.dtype) != (own.shape, own.dtype):
                raise InvalidArguments(f"the partition takes {own!r}, not {other!r}")
        settled = [given.get(tensor.name, tensor) for tensor in self.inputs]
        return Compiled([self], settled, self.outputs, engine)

    def __repr__(self) -> str:
        kinds = ", ".join(op.kind for op in self.ops)
        return f"<Partition of {self.backend}: {kinds}{' (unsupported)' * (not self.supported)}>"


def _tensors(given: Any) -> list[Tensor]:
    tensors = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise InvalidArguments(f"inputs are tensors, such as compiled.outputs, not {quoted(given)}")
    return tensors


class Partitions(Displayable, list[Partition]):
    """A list that also knows its `graph` and `policy`, so that it can draw itself."""

    def __init__(self, parts: Iterable[Partition], graph: Topology, policy: str) -> None:
        super().__init__(parts)
        self.graph: Any = graph  # a whole Graph, a class that stands above this module
        self.policy = policy


class _Held(NamedTuple):
    claim: Claim
    backend: Backend
    switched_off: tuple[str, ...] = ()


def partition(graph: Topology, policy: str, chosen: Backends) -> Partitions:
    if not isinstance(policy, str) or (policy := policy.replace("_", "-")) not in POLICIES:
        raise unknown("policy", policy, POLICIES)
    places = {op: place for place, op in enumerate(graph.ops)}
    held: list[_Held] = []
    taking_part = _taking_part(chosen)
    idle = [b for b in registry.backends() if b.name not in {on.name for on in taking_part}]
    for backend in taking_part:
        taken = {op for one in held for op in one.claim.ops}
        free = [op for op in places if op not in taken]
        with about(backend.name):
            if policy == "fusion":
                new = list(_claims(backend, graph, free, places))
            else:
                new = list(_one_each(backend, graph, free, places, _ALONE))
            while stuck := _in_a_cycle(graph, held, new, places):
                new.remove(stuck)
                new += _one_each(backend, graph, stuck.claim.ops, places, _WOULD_CYCLE)
        held += new
    held = [_with_cure(graph, one, idle) for one in held]
    held.sort(key=lambda one: places[one.claim.ops[0]])
    order, _ = runnable_order(_needs(graph, [one.claim.ops for one in held]))
    parts = (
        Partition(b.name, tuple(ops), *boundary(graph, ops), why, off, _owner=b, _recipe=recipe)
        for (ops, why, recipe), b, off in map(held.__getitem__, order)
    )
    return Partitions(parts, graph, "fusion" if policy == "fusion" else "one-op-each")


def _with_cure(graph: Topology, held: _Held, idle: Sequence[Backend]) -> _Held:
    """If an op is left over since a backend is switched off, its reason names that backend."""
    if not isinstance(held.backend, FakeBackend):
        return held
    ops = tuple(held.claim.ops)
    names: tuple[str, ...] = ()
    for backend in idle:
        with contextlib.suppress(Exception):  # it may be off because it is broken
            names += (backend.name,) * any(backend.claim(graph, ops) or ())
    if not names:
        return held
    reason = f"{' or '.join(names)} would take this {ops[0].kind}, but is switched off."
    return held._replace(claim=held.claim._replace(reason=reason), switched_off=names)


def _taking_part(chosen: Backends) -> list[Backend]:
    known = {backend.name: backend for backend in registry.backends()}
    fake = known[FakeBackend.name]
    if chosen is None:
        chosen = known
    is_one = isinstance(chosen, str) or not isinstance(chosen, Iterable)
    found = {}
    for entry in [chosen] if is_one else chosen:
        if isinstance(entry, str) and entry not in known:
            raise unknown("backend", entry, known)
        backend = known[entry] if isinstance(entry, str) else registry.checked_backend(entry)
        found[backend.name] = backend
    others = (backend for backend in found.values() if backend is not fake)
    return [*sorted(others, key=lambda backend: -backend.priority), fake]


def _claims(
    backend: Backend, graph: Topology, free: Sequence[Op], places: Mapping[Op, int]
) -> Iterator[_Held]:
    left = set(free)
    for claim in backend.claim(graph, tuple(free)) or ():
        if not isinstance(claim, Claim):
            ops = list(claim) if isinstance(claim, Iterable) else [claim]
            claim = Claim(ops, f"This is the group that {backend.name} claimed.")
        for op in claim.ops:
            if not isinstance(op, Op) or op not in left:
                raise InvalidArguments(
                    f"it claims {quoted(op)}, which is not free: claim ops on offer, each once"
                )
            left.remove(op)
        if claim.ops:
            yield _Held(claim._replace(ops=sorted(claim.ops, key=places.__getitem__)), backend)


def _one_each(
    backend: Backend, graph: Topology, free: Sequence[Op], places: Mapping[Op, int], reason: str
) -> Iterator[_Held]:
    for op in free:
        for claim, *_ in _claims(backend, graph, [op], places):
            is_fake = isinstance(backend, FakeBackend)
            yield _Held(claim if is_fake else claim._replace(reason=reason), backend)


def _needs(graph: Topology, groups: Sequence[Sequence[Op]]) -> list[set[int]]:
    owners = {op: place for place, ops in enumerate(groups) for op in ops}
    return [
        {owners[maker] for op in ops for t in op.inputs if (maker := graph.producer(t))} - {place}
        for place, ops in enumerate(groups)
    ]


def _in_a_cycle(
    graph: Topology, old: list[_Held], new: list[_Held], places: Mapping[Op, int]
) -> _Held | None:
    """A new group that waits for a partition that waits for it."""
    groups = [one.claim.ops for one in (*new, *old)]
    taken = {op for ops in groups for op in ops}
    _, cycle = runnable_order(_needs(graph, groups + [[op] for op in places if op not in taken]))
    return next((new[at] for at in cycle if at < len(new) and len(groups[at]) > 1), None)
