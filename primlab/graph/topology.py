"""The ops and tensors of a graph, and the edges between them. Backends see this much of it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

from primlab.attributes.modes import FpMath
from primlab.graph.ops import KINDS
from primlab.graph.parts import Op, Tensor


class Topology:
    def __init__(self, name: str = "graph", *, fpmath: str = "strict") -> None:
        self.name, self.fpmath = str(name), str(FpMath.parse(str(fpmath)))
        self._ops: list[Op] = []
        self._tensors: dict[str, Tensor] = {}
        self._producers: dict[str, Op] = {}
        self._consumers: dict[str, list[Op]] = {}
        self._kept: set[str] = set()
        self._next_id = 0

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(t.name for t in ends) for ends in (self.inputs, self.outputs))
        return f"<Graph {self.name}: {len(self._ops)} ops, ({inputs}) -> ({outputs})>"

    def __copy__(self) -> Self:
        """A graph that grows on its own. Tensors and ops are frozen, so the two share them."""
        other = object.__new__(type(self))
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        other._consumers = {name: list(ops) for name, ops in self._consumers.items()}
        return other

    @property
    def ops(self) -> tuple[Op, ...]:
        """In an order that can run."""
        return tuple(self._ops)

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        return MappingProxyType(self._tensors)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(t for t in self._tensors.values() if t.name not in self._producers)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        """What no op reads, and what `output` has marked."""
        return tuple(filter(self.is_output, self._tensors.values()))

    def is_output(self, tensor: Tensor) -> bool:
        name = tensor.name
        return name in self._kept or (name in self._producers and not self._consumers[name])

    def producer(self, tensor: Tensor) -> Op | None:
        return self._producers.get(tensor.name)

    def consumers(self, tensor: Tensor) -> Sequence[Op]:
        """An op that reads the tensor twice is there twice."""
        return self._consumers[tensor.name]

    def _add_tensor(self, tensor: Tensor) -> Tensor:
        self._tensors[tensor.name], self._consumers[tensor.name] = tensor, []
        self._next_id = max(self._next_id, tensor.id + 1)
        return tensor

    def _add_op(
        self,
        id: int,
        name: str,
        kind: str,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        attrs: dict[str, Any],
    ) -> Op:
        """Nothing fails here, so a refused op leaves the graph as it was."""
        is_constant = kind in KINDS and all(tensor.constant for tensor in inputs)
        made = tuple(replace(tensor, constant=is_constant) for tensor in outputs)
        op = Op(id, name, kind, tuple(inputs), made, attrs)
        for tensor in (*inputs, *made):
            if tensor.name not in self._tensors:
                self._add_tensor(tensor)
        for tensor in inputs:
            self._consumers[tensor.name].append(op)
        self._producers |= {tensor.name: op for tensor in made}
        self._ops.append(op)
        return op


def boundary(graph: Topology, ops: Sequence[Op]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """What a group of ops reads from the rest of the graph, and what is needed of it."""
    inside = set(ops)
    inputs = {t.name: t for op in ops for t in op.inputs if graph.producer(t) not in inside}
    made = (tensor for op in ops for tensor in op.outputs)
    outputs = (t for t in made if graph.is_output(t) or not inside.issuperset(graph.consumers(t)))
    return tuple(inputs.values()), tuple(outputs)
