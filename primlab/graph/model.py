"""A graph of ops on logical tensors, built one op at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from primlab.display import Displayable
from primlab.errors import InvalidArguments, about, quoted, unknown
from primlab.graph import export, reference
from primlab.graph.execution import Compiled
from primlab.graph.ops import KINDS, promotion, spelled
from primlab.graph.ops.attrs import in_f32
from primlab.graph.ops.conversions import CAST
from primlab.graph.ops.kind import Kind
from primlab.graph.partitioning import Backends, Partitions, partition
from primlab.graph.parts import Layout, Op, Tensor, checked_dtype
from primlab.graph.topology import Topology
from primlab.memory.arrays import real_array
from primlab.memory.dims import Dims
from primlab.memory.rules import checked_dims


class Graph(Displayable, Topology):
    """Ops under oneDNN Graph's names. Each output's shape is inferred as its op is added.

    >>> graph = Graph()
    >>> x, w = graph.input("x", (64, 128)), graph.input("w", (128, 32), constant=True)
    >>> graph.op("ReLU", graph.op("MatMul", x, w), name="y")
    <Tensor y: 64x32 f32 any>
    >>> print(graph.partitions()[0].problem)
    --matmul --stag=abx --attr-post-ops=relu 64x128:128x32
    """

    def input(
        self,
        name: str,
        shape: Iterable[int],
        dtype: Any = "f32",
        layout: Layout = "abx",
        *,
        constant: bool = False,
    ) -> Tensor:
        """Add an input. Its layout is a tag, strides, `any` or an opaque layout id.

        A constant keeps its values from call to call, so it is packed only once.
        """
        with about(f"input {name}"):
            tensor = self._new(name, checked_dims(shape), checked_dtype(dtype), layout)
            return self._add_tensor(replace(tensor, constant=bool(constant)))

    def op(
        self,
        kind: str,
        *inputs: Any,
        name: str | None = None,
        dtype: Any = None,
        layout: Layout | None = None,
        **attrs: Any,
    ) -> Any:
        """Add an op, and give its output, which has the op's name and by default the layout `any`.

        An op with several outputs gives a tuple; `name`, `dtype` and `layout` are of the first.
        An input is a tensor of this graph, or else a number or an array, which becomes a constant.
        Integers are cast or widened where oneDNN would lose digits or fractions.
        A kind that primlab cannot run, such as Sort, needs its output's `shape`. For any other
        kind, a stated one is checked.
        """
        if not isinstance(kind, str):
            raise InvalidArguments(f'a kind is a name, such as "MatMul", not {quoted(kind)}')
        kind = spelled(kind)
        name = self._unused(f"{kind.lower()}_{len(self._ops)}") if name is None else name
        with about(f"op {name}"):
            operands = list(map(self._operand, inputs))
            dtype = None if dtype is None else checked_dtype(dtype)
            if record := KINDS.get(kind):
                attrs, shapes, types = _checked(record, operands, attrs, dtype)
            elif "shape" in attrs:
                shapes = [checked_dims(attrs.pop("shape"))]
                types = promotion.guessed(operands, dtype)
            else:
                raise InvalidArguments(
                    f"{unknown('op kind', kind, KINDS)} "
                    "An op of another kind needs its output's shape, as in shape=(2, 3)"
                )
            if layout is None:
                layout = record.layout if record else "any"
            output = self._new(name, shapes[0], types.result, layout, len(inputs))
            if types.finished_by:
                first = self.op(kind, *operands[:-1], name=self._unused(f"{name}.sum"), **attrs)
                ending: dict[str, Any] = {"name": name, "dtype": types.result, "layout": layout}
                return self.op(types.finished_by, first, operands[-1], **ending)
            made = self._add_converted(kind, operands, attrs, types, output, shapes[1:])
            return made if len(made) > 1 else made[0]

    def output(self, *tensors: Tensor) -> None:
        """Keep tensors as outputs although other ops read them: oneDNN's End op."""
        self._kept |= {self._own(tensor).name for tensor in tensors}

    def partitions(self, policy: str = "fusion", backends: Backends = None) -> Partitions:
        """Let each backend claim ops, by falling priority. They come in an order that can run.

        The policy is `fusion` or `one-op-each`, which oneDNN calls `debug`. `backends` names
        those that take part; `fake_backend` always does.
        """
        return partition(self, policy, backends)

    def compile(
        self, engine: str = "cpu", policy: str = "fusion", backends: Backends = None
    ) -> Compiled:
        """Compile every partition, each for the layouts that those before it have chosen."""
        parts = self.partitions(policy, backends)
        return Compiled(parts, self.inputs, self.outputs, engine)

    def run(
        self,
        inputs: Mapping[Any, Any] | None = None,
        engine: str = "cpu",
        policy: str = "fusion",
        backends: Backends = None,
        *,
        seeded: bool = False,
    ) -> dict[str, Any]:
        """Compile, bind and execute once. Gives the outputs by name, in logical order.

        Give every input, or none to get seeded data. With `seeded`, the missing ones get it.
        """
        job = self.compile(engine, policy, backends).bind(inputs, seeded=seeded)
        job()
        return job.outputs()

    def evaluate(
        self, inputs: Mapping[Any, Any] | None = None, *, seeded: bool = False
    ) -> dict[str, Any]:
        """What `run` should give, computed op by op in NumPy."""
        return reference.evaluate(self, inputs, seeded)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a oneDNN graph JSON file. It keeps the ids of tensors, but not their names."""
        export.save(self, path)

    def _unused(self, name: str) -> str:
        while name in self._tensors:
            name += "_"
        return name

    def _own(self, tensor: Any) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise InvalidArguments(f"{quoted(tensor)} is no tensor: pass what input or op gave")
        if self._tensors.get(tensor.name) is not tensor:
            raise InvalidArguments(
                f"the tensor {tensor.name} dangles: it is not of this graph, so nothing here makes "
                "it; add it with input"
            )
        return tensor

    def _operand(self, value: Any) -> Tensor | np.ndarray:
        if isinstance(value, Tensor | str):
            return self._own(value)
        array = real_array(value).copy()
        array.flags.writeable = False
        checked_dims(array.shape)
        return array

    def _add_converted(
        self,
        kind: str,
        operands: Sequence[Tensor | np.ndarray],
        attrs: dict[str, Any],
        types: promotion.Types,
        output: Tensor,
        others: Sequence[Dims],
    ) -> tuple[Tensor, ...]:
        """Add an op with its constants, and with the casts that its types call for."""

        def add(kind: str, inputs: Sequence[Tensor], made: list[Tensor], attrs: Any = ()) -> Op:
            first = max(made[0].id, self._next_id)
            made = [replace(tensor, id=first + place) for place, tensor in enumerate(made)]
            return self._add_op(len(self._ops), made[0].name, kind, inputs, made, dict(attrs))

        def new(suffix: object, shape: Dims, dtype: str, layout: str = "any") -> Tensor:
            return self._new(self._unused(f"{output.name}.{suffix}"), shape, dtype, layout)

        inputs = []
        for place, (x, dtype) in enumerate(zip(operands, types.inputs, strict=True)):
            if not isinstance(x, Tensor):
                held = replace(new(place, x.shape, dtype, "abx"), constant=True, value=x)
                x = self._add_tensor(held)
            elif x.dtype != dtype:
                x = add(CAST.name, [x], [new(place, x.shape, dtype)]).output
            inputs.append(x)
        rest = [
            new(KINDS[kind].other_outputs[place], shape, KINDS[kind].other_type(types.inputs))
            for place, shape in enumerate(others)
        ]
        if types.output == types.result:
            return add(kind, inputs, [output, *rest], attrs).outputs
        wide = add(kind, inputs, [new(types.output, output.shape, types.output), *rest], attrs)
        return add(CAST.name, [wide.output], [output]).output, *wide.outputs[1:]

    def _new(self, name: str, shape: Dims, dtype: str, layout: Layout, later: int = 0) -> Tensor:
        if not (isinstance(name, str) and name):
            raise InvalidArguments(f"a name is some text, not {quoted(name)}")
        if name in self._tensors:
            raise InvalidArguments(f"the graph has a tensor {name} already: choose another name")
        return Tensor.of(self._next_id + later, name, shape, dtype, layout)


def _checked(
    kind: Kind, operands: promotion.Given, given: dict[str, Any], dtype: str | None
) -> tuple[dict[str, Any], list[Dims], promotion.Types]:
    """The attributes, the shapes of the outputs and the types of an op of a known kind."""
    kind.check_count(len(inputs := [x.shape for x in operands]))
    stated = None if "shape" in kind.attrs else given.pop("shape", None)
    attrs = kind.parsed(kind.completed(given, inputs))
    shapes, types = kind.shapes(attrs, *inputs), kind.promoted(operands, attrs, dtype)
    if stated is not None and checked_dims(stated) != shapes[0]:
        raise InvalidArguments(
            f"its output has the shape {shapes[0]}, not {stated}: leave that out"
        )
    if "f64" not in (*types.inputs, types.output):
        attrs = in_f32(attrs)
        kind.shapes(attrs, *inputs)  # a scale may be infinite in f32
    return attrs, shapes, types
