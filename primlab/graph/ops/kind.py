"""The record of one kind of op: all that the rest of the package knows of it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from primlab.check.intervals import Interval
from primlab.errors import InvalidArguments
from primlab.graph.bounds import derived
from primlab.graph.ops.attrs import Attribute, Attrs, checked_attrs
from primlab.graph.ops.lowering import Lowering
from primlab.graph.ops.promotion import Given, Types, adapted_types, common_type, is_integer
from primlab.graph.parts import BOOLEAN, Op
from primlab.memory.dims import Dims, Window, whole
from primlab.memory.dtypes import DataType

Labels = Sequence[Hashable]  # one for each dim of a tensor
CHANNELS_WHERE = (
    'say where the channels are: data_format="NCX" has them second, as in torch, and "NXC" last, '
    "which is oneDNN's default"
)


class Part(NamedTuple):
    """A window of one output, and those of the inputs that it depends on."""

    place: int
    made: Window
    read: Sequence[Window]
    fpmath: str = "strict"


@dataclass(frozen=True, eq=False)
class Kind:
    """A subclass writes `shapes`, `reference` and `lower`. The rest has defaults."""

    name: str
    attrs: Mapping[str, Attribute] = field(default_factory=dict)
    _: KW_ONLY
    usual: Attrs = field(default_factory=dict)  # torch's values, for an op built in Python
    layout: str = "any"  # of its output, unless the user gives one
    shape_attr: str = ""  # the attribute that holds its output's shape, if the inputs do not tell

    input_counts: ClassVar[Sequence[int]] = (1,)
    other_outputs: ClassVar[Sequence[str]] = ()  # the names of those after the first
    has_optional_outputs: ClassVar[bool] = False  # a file may leave out the last ones
    positive_inputs: ClassVar[Sequence[int]] = ()  # for which made-up data must be so
    takes_booleans: ClassVar[bool] = False
    only_moves: ClassVar[bool] = False  # values, so that it rounds nothing
    always_rounds: ClassVar[bool] = False  # to its output's type, even inside a kernel
    chooses_first: ClassVar[bool] = True  # its post-ops, since no other kernel can take it in

    def parsed(self, given: Attrs) -> dict[str, Any]:
        return checked_attrs(self.name, self.attrs, given)

    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        """The attributes of an op that is built in Python. It may refuse to guess one."""
        return {**self.usual, **given}

    def check_count(self, count: int) -> None:
        if count not in (counts := self.input_counts):
            wanted = " or ".join(map(str, counts)) if len(counts) < 9 else "1 or more"
            raise InvalidArguments(
                f"{self.name} takes {wanted} input{'s' * (wanted != '1')}, not {count}"
            )

    def lacking_output(self) -> str:
        """A further output that oneDNN has and primlab lacks."""
        return ""

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        """Of the outputs. It refuses inputs and attributes that do not fit."""
        return [inputs[0]]

    def shapes_in_file(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        """With any outputs that only a file can ask for."""
        return self.shapes(attrs, *inputs)

    def output_type(self, inputs: Sequence[str], asked: str | None) -> str:
        """Of the first output, as in oneDNN. `asked` is the type that the user gave, if any."""
        if BOOLEAN in inputs and not self.takes_booleans:
            raise InvalidArguments(
                f"{self.name} takes numbers, not booleans: put a TypeCast before it"
            )
        return self._type(inputs, asked)

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        if asked == BOOLEAN:
            raise InvalidArguments(f"{self.name} gives numbers: a boolean comes from GreaterEqual")
        return asked or common_type(inputs)

    def _kept(self, own: str, asked: str | None) -> str:
        if asked not in (None, own):
            raise InvalidArguments(f"{self.name} keeps the type {own}: for {asked}, add a TypeCast")
        return own

    def other_type(self, inputs: Sequence[str]) -> str:
        """Of the other outputs, unless a file says otherwise."""
        return "f32"

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        """The types of an op that is built in Python."""
        return self._reading(adapted_types(given, asked), asked)

    def _reading(self, inputs: list[str], asked: str | None) -> Types:
        result = self.output_type(inputs, asked)
        return Types(inputs, result, result)

    def lower(self, op: Op) -> Lowering | None:
        """The primitive for the op on its own, if there is one."""
        raise NotImplementedError

    def flops(self, op: Op) -> int:
        return max(tensor.md.count for tensor in (*op.inputs, *op.outputs))

    def depth(self, op: Op, place: int) -> int:
        """If that input holds weights, the length of the sums that it enters."""
        return 1

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        """The outputs in NumPy. The inputs may be windows, as `labels` allows, and intervals."""
        raise NotImplementedError

    def reference_type(self, op: Op) -> DataType:
        return DataType.f64

    def result_type(self, op: Op) -> DataType:
        """What a result passes through on its way to the output's type."""
        return op.compute_type

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        """What a correct kernel may give, before it rounds to the output's type."""
        return derived(lambda *x: self.reference(op, *x)[part.place], inputs, op.compute_type)

    def labels(self, op: Op) -> list[Labels]:
        """For each input and output. Dims with one label run together, and None is needed whole."""
        return [[None] * len(tensor.shape) for tensor in (*op.inputs, *op.outputs)]

    def part(self, op: Op, place: int, window: Window) -> Part:
        """The least that must be computed and read for a window of an output."""
        labels, at = self.labels(op), len(op.inputs) + place
        dims = zip(labels[at], window, op.outputs[place].shape, strict=True)
        # A dim of size 1 may hold a sum over the others with its label.
        ranges = {k: part for k, part, size in dims if k is not None and size != 1}
        windows = [
            tuple(
                ranges.get(label, full) if len(full) > 1 else full
                for label, full in zip(own, whole(tensor.shape), strict=True)
            )
            for own, tensor in zip(labels, (*op.inputs, *op.outputs), strict=True)
        ]
        return Part(place, windows[at], windows[: len(op.inputs)])


class OnFloats(Kind):
    """A kind that oneDNN has only for floats. In Python, integers are cast first."""

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        if wrong := next(filter(is_integer, inputs), None):
            raise InvalidArguments(f"{self.name} takes floats, not {wrong}: add a TypeCast")
        return super()._type(inputs, asked)

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        types = adapted_types(given, asked)
        return self._reading(["f32" if is_integer(t) and t != BOOLEAN else t for t in types], asked)


def apart_from(rank: int, dims: Sequence[int]) -> Labels:
    """The labels of a tensor that is needed whole along some dims."""
    return [None if d in dims else d for d in range(rank)]


def along(vector: Any, x: np.ndarray, axis: int) -> np.ndarray:
    shape = [-1 if d == axis % x.ndim else 1 for d in range(x.ndim)]
    return np.asarray(vector, x.dtype).reshape(shape)
