"""What a backend is: something that claims ops, and can run what it has claimed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from primlab.graph.kinds import KINDS
from primlab.graph.parts import Op
from primlab.graph.steps import Recipe

if TYPE_CHECKING:
    from primlab.graph.model import Graph
    from primlab.graph.partitioning import Partition


class Claim(NamedTuple):
    """What the built-in backends give in place of a plain list of ops."""

    ops: Sequence[Op]
    reason: str  # why it goes no further
    recipe: Recipe | None = None


class Backend:
    """Subclass it: set `name` and `priority`, and write `claim` and `run`."""

    name: str
    priority: float
    id = 0  # from 1 to 15, once it is registered

    def claim(self, graph: Graph, free: Sequence[Op]) -> Iterable[Sequence[Op] | Claim]:
        """Groups of ops, each a partition. `free` has those on offer, in an order that can run."""
        return ()

    def run(self, partition: Partition, *inputs: Any) -> Any:
        """The partition's output from NumPy arrays for its inputs; a tuple if it has several.

        Without this method, the backend's partitions are unsupported.
        """
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Backend {self.name}: priority {self.priority:g}, id {self.id}>"


class FakeBackend(Backend):
    """Takes what is left, one op each, and hands it back to the framework as unsupported."""

    name, priority = "fake_backend", 0

    def claim(self, graph: Graph, free: Sequence[Op]) -> Iterable[Claim]:
        for op in free:
            who = (
                "No backend that is switched on takes this"
                if op.kind in KINDS
                else "primlab has no"
            )
            yield Claim([op], f"{who} {op.kind}, so the framework must run it.")
