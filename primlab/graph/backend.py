"""What a backend is: something that claims ops, and can run what it has claimed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from primlab.graph.ops import KINDS
from primlab.graph.parts import Op, Tensor
from primlab.graph.steps import HostRecipe, Recipe
from primlab.graph.topology import Topology
from primlab.ops.problem import Problem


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

    def claim(self, graph: Topology, free: Sequence[Op]) -> Iterable[Sequence[Op] | Claim]:
        """Groups of ops, each a partition. `free` has those on offer, in an order that can run."""
        return ()

    def run(self, partition: Group, *inputs: Any) -> Any:
        """The partition's output from NumPy arrays for its inputs; a tuple if it has several.

        Without this method, the backend's partitions are unsupported.
        """
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Backend {self.name}: priority {self.priority:g}, id {self.id}>"


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """A partition as its backend and the compiler see it."""

    backend: str
    ops: tuple[Op, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    reason: str
    switched_off: tuple[str, ...]  # the backends that would run it, if it is unsupported
    _owner: Backend = field(kw_only=True)
    _recipe: Recipe | None = field(kw_only=True)

    @property
    def recipe(self) -> Recipe | None:
        if self._recipe or type(self._owner).run is Backend.run:
            return self._recipe
        return HostRecipe(functools.partial(self._owner.run, self), self.inputs, self.outputs)

    @property
    def backend_id(self) -> int:
        return self._owner.id

    @property
    def supported(self) -> bool:
        return self.recipe is not None

    @functools.cached_property
    def problem(self) -> Problem | None:
        """The one primitive that runs it, if `dnnl_backend` has it. `repro()` gives the line."""
        return self._recipe.problem({}) if self._recipe else None


class FakeBackend(Backend):
    """Takes what is left, one op each, and hands it back to the framework as unsupported."""

    name, priority = "fake_backend", 0

    def claim(self, graph: Topology, free: Sequence[Op]) -> Iterable[Claim]:
        for op in free:
            is_known = op.kind in KINDS
            who = "No backend that is switched on takes this" if is_known else "primlab has no"
            yield Claim([op], f"{who} {op.kind}, so the framework must run it.")
