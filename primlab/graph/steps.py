"""What a partition is compiled to: one kernel, and the tensor behind each of its arguments."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from primlab.engines.plan import Launch
from primlab.errors import InvalidArguments, about
from primlab.graph.operands import Operand, Settled
from primlab.graph.ops.lowering import Lowering
from primlab.graph.parts import Tensor
from primlab.graph.values import logical, stored_values
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dtypes import DataType
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import create
from primlab.runtime.primitive import Primitive

IN_PYTHON = "python"  # the `impl` of a backend's own `run`


class Step(NamedTuple):
    impl: str
    operands: Mapping[str, Operand]  # by argument
    layouts: Mapping[str, MemoryDesc]  # by argument, as the kernel wants it
    bind: Callable[[Mapping[str, Memory]], Launch]
    written: Collection[str]  # the arguments that are outputs
    problem: Problem | None = None
    is_main: bool = False  # of its partition, although a later step may write the result

    @property
    def outputs(self) -> list[Tensor]:
        return [operand.tensor for name, operand in self.operands.items() if name in self.written]


class Recipe(ABC):
    """How to compile a partition, once the layouts of its inputs are settled."""

    def problem(self, settled: Settled) -> Problem | None:
        return None

    @property
    def scalars(self) -> Sequence[Tensor]:
        """The inputs whose values shape its steps."""
        return ()

    def given(self, numbers: Mapping[str, float]) -> Recipe:
        """The recipe for these values of its `scalars`."""
        return self

    @property
    def loosely_rounded(self) -> Mapping[str, DataType]:
        """The tensors inside that its kernel may round in its own way, each to some type."""
        return {}

    @abstractmethod
    def steps(self, settled: Settled, engine: str) -> Iterator[Step]:
        """Usually one. A later one sees the layouts that those before it have settled."""


def primitive_step(
    problem: Problem, engine: str, operands: Mapping[str, Operand], values: Mapping[str, Any]
) -> Step:
    """`values` has the scales and zero points that the problem's line does not."""
    primitive = Primitive(create(problem, engine))
    descriptor = primitive.pd.descriptor
    layouts = {name: argument.md for name, argument in descriptor.args.items()}

    def bind(memories: Mapping[str, Memory]) -> Launch:
        others = {**memories, **values}
        out = others.pop(descriptor.output.name)
        return primitive.bind(others, out=out)

    written = [output.name for output in descriptor.outputs]
    return Step(primitive.pd.impl, operands, layouts, bind, written, problem)


def layouts_of(operands: Mapping[str, Operand], settled: Settled) -> dict[str, MemoryDesc]:
    return {name: operand.layout(settled) for name, operand in operands.items()}


def lowered_step(lowering: Lowering, settled: Settled, engine: str) -> Step:
    problem = lowering.problem(layouts_of(lowering.operands, settled))
    return primitive_step(problem, engine, lowering.operands, {})


@dataclass(frozen=True)
class HostRecipe(Recipe):
    """A backend's `run` method. On cuda, each call copies its tensors to the host and back."""

    run: Callable[..., Any]
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]

    def steps(self, settled: Settled, engine: str) -> Iterator[Step]:
        tensors = {t.name: settled.get(t.name, t) for t in (*self.inputs, *self.outputs)}
        operands = {name: Operand.whole(tensor) for name, tensor in tensors.items()}
        layouts = {n: t.plain_md if t.layout_type == "any" else t.md for n, t in tensors.items()}
        written = [tensor.name for tensor in self.outputs]
        yield Step(IN_PYTHON, operands, layouts, lambda given: lambda: self._call(given), written)

    def _call(self, memories: Mapping[str, Memory]) -> None:
        results = self.run(*(_read_only(logical(t, memories[t.name])) for t in self.inputs))
        if not isinstance(results, tuple):
            results = () if results is None else (results,)
        if len(results) != len(self.outputs):
            raise InvalidArguments(
                f"a backend's run gave {len(results)} arrays for {len(self.outputs)} outputs: "
                "give one for each of partition.outputs, as a tuple"
            )
        for tensor, result in zip(self.outputs, results, strict=True):
            with about(f"what a backend's run gave for {tensor.name}"):
                memories[tensor.name].fill(stored_values(tensor, result))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
