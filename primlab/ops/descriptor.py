"""A descriptor: a problem checked and normalised. Kernels and caches see only this."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from primlab.attributes.algorithms import check_parameters
from primlab.attributes.bundle import Attributes
from primlab.attributes.post_ops import EltwiseOp, SumOp
from primlab.errors import InvalidArguments, Unimplemented
from primlab.memory.desc import MemoryDesc, expanded_dims
from primlab.memory.dims import Dims, Window, format_dims, window_shape
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument, Role, attribute_arguments
from primlab.ops.formula import Term
from primlab.ops.index_map import Index, IndexMap
from primlab.ops.program import Pass, Writer

if TYPE_CHECKING:
    from primlab.ops.reference import Reader


class CannotBeInPlace(InvalidArguments):
    """dst does not fit the buffer of the first source."""


class Cost(NamedTuple):
    """The least that one execution does: arithmetic operations, and bytes read or written."""

    flops: int
    bytes: int


class Working(NamedTuple):
    """One step inside the operation, for one element."""

    name: str
    arithmetic: str  # with a {} for each of `terms`
    terms: tuple[float, ...]
    value: float
    rule: str  # the step in general
    redo: Callable[..., float] | None = None  # the value, from the terms


@dataclass(frozen=True)
class Descriptor:
    """A subclass declares its index map and the attributes that it takes, and says twice what it
    computes: as a `formula` for the kernels, and in NumPy for the reference that checks them.

    The first output among the tensors is the result, which the attributes apply to.
    """

    kind: ClassVar[str]
    post_op_kinds: ClassVar[tuple[str, ...]] = ()
    scaled: ClassVar[tuple[str, ...]] = ()  # the tensors that may have a scale
    shifted: ClassVar[tuple[str, ...]] = ()  # and those that may have a zero point
    takes_dropout: ClassVar[bool] = False
    only_moves: ClassVar[bool] = False  # it has no arithmetic of its own
    is_contraction: ClassVar[bool] = False  # it sums the products of its first two tensors
    keeps_s32: ClassVar[bool] = False  # from s32 to s32, it loses no digit
    flops_a_point: ClassVar[int] = 1  # of the index map
    has_open_layouts: ClassVar[bool] = False  # the implementation settles `any`, not a rule

    tensors: tuple[Argument, ...]
    attributes: Attributes
    alg: str | None = None
    prop_kind: str = "undef"
    inplace: bool = False  # the result is written over the input that is `overwritten`

    def __post_init__(self) -> None:
        """Settle what follows from the attributes and the index map."""
        first = self._first_output()
        indices, result, dims = self.index_map.indices, first.name, first.md.dims
        has_sum = any(isinstance(op, SumOp) for op in self.attributes.post_ops)

        def settled(argument: Argument) -> Argument:
            own, other = indices[argument.name], indices[result]
            by_dim = zip(own, argument.md.dims, other, dims, strict=False)
            follows = len(own) == len(other) and all(
                i == Index() or (i, m) == (j, n) for i, m, j, n in by_dim
            )
            role = Role.both if has_sum and argument.name == result else argument.role
            return replace(argument, role=role, spans=result if follows else argument.name)

        object.__setattr__(self, "tensors", tuple(map(settled, self.tensors)))

    @functools.cached_property
    def index_map(self) -> IndexMap:
        return self._index_map()

    def _index_map(self) -> IndexMap:
        """By default each tensor is read at the result's own index, or broadcast."""
        return IndexMap.broadcasting(self._first_output().md.dims, self.tensors)

    def _first_output(self) -> Argument:
        """Unlike `output`, it is not kept, so it may be asked before the tensors are settled."""
        for argument in self.tensors:
            if argument.is_output:
                return argument
        raise InvalidArguments(f"{type(self).__name__} has no output: give it dst.as_output()")

    @functools.cached_property
    def args(self) -> dict[str, Argument]:
        """Every argument by name: the tensors, then those of the attributes."""
        own = {argument.name: argument for argument in self.tensors}
        added = attribute_arguments(self.attributes, own, self.output)
        return own | {argument.name: argument for argument in added}

    @functools.cached_property
    def output(self) -> Argument:
        """The result: dst, or in a backward pass a gradient."""
        return self._first_output()

    @property
    def outputs(self) -> list[Argument]:
        return [argument for argument in self.args.values() if argument.is_output]

    @functools.cached_property
    def has_results(self) -> bool:
        """An empty batch still has gradients for its weights: zeros."""
        return any(output.md.count for output in self.outputs)

    @property
    def is_backward(self) -> bool:
        return self.prop_kind.startswith("backward")

    @property
    def measures_spread(self) -> bool:
        """Whether it sums deviations from a mean, whose digits a large mean puts at risk."""
        return False

    @property
    def shares_statistics_over(self) -> tuple[str, ...]:
        """In a norm, the axes along which elements share a mean, even one that is given."""
        return ()

    def sources_of(self, output: str) -> dict[str, bool]:
        """The arguments that an output depends on. True where each element needs a whole row."""
        in_a_row = bool(set(self.index_map.axes_of(output)) & set(self.index_map.reduced))
        whole = tuple(self.index_map.sizes)
        return {
            name: in_a_row and "." not in name and self.index_map.axes_of(name) == whole
            for name, argument in self.args.items()
            if not argument.is_output and (output == self.output.name or "." not in name)
        }

    @property
    def parameters(self) -> dict[str, float | str]:
        """The numbers and words that a subclass adds as fields, such as `alpha` or `axis`."""
        own = fields(self)[len(fields(Descriptor)) :]
        values = ((field.name, getattr(self, field.name)) for field in own)
        return {name: value for name, value in values if isinstance(value, int | float | str)}

    @property
    def library_alg(self) -> str | None:
        """The algorithm's name in oneDNN's API and logs."""
        return self.alg

    @property
    def auxiliary(self) -> dict[str, float | str]:
        """The field of that name in a verbose line."""
        return ({"alg": self.library_alg} if self.library_alg else {}) | self.parameters

    @property
    def outer_scales(self) -> list[str]:
        """The source scales that multiply the operation's result, not its sources."""
        return []

    @property
    def compute_type(self) -> DataType:
        """The type that arithmetic is done in. An f64 holds every s32, and an f32 does not."""
        dtypes = {argument.md.dtype for argument in self.tensors}
        is_whole = self.keeps_s32 and dtypes == {DataType.s32} and self.is_unaltered
        return DataType.f64 if is_whole or DataType.f64 in dtypes else DataType.f32

    @property
    def accumulator(self) -> DataType:
        """The type of the sums."""
        return self.compute_type

    @property
    def overwritten(self) -> str | None:
        """The input whose buffer is also the result's."""
        if not self.inplace:
            return None
        return "diff_dst" if self.is_backward else self.tensors[0].name

    @property
    def is_unaltered(self) -> bool:
        """Whether the operation's result goes to dst with no arithmetic after it."""
        attributes = self.attributes
        after = attributes.post_ops or attributes.dropout or attributes.stochastic_rounding
        return not (after or attributes.scales or "zero_points.dst" in self.args)

    @property
    def is_exact(self) -> bool:
        """Whether the result is stored as it is, without passing through a float."""
        return False

    @property
    def n_inputs(self) -> int:
        operands = sum(name.startswith("post_ops.") for name in self.args)
        return sum(argument.role is Role.input for argument in self.tensors) + operands

    @property
    def n_outputs(self) -> int:
        """As in oneDNN, a dropout mask is not counted."""
        return sum(argument.is_output for argument in self.tensors)

    @property
    def cost(self) -> Cost:
        flops = self._operation_flops() + self.output.md.count * len(self.attributes.post_ops)
        return Cost(flops, sum(map(self._bytes_moved, self.args.values())))

    def _bytes_moved(self, argument: Argument) -> int:
        size = _bytes_touched(argument.md) * (argument.is_input + argument.is_output)
        if size and not argument.is_output and (read := self._indices_read(argument.name)):
            return size * math.prod(read) // math.prod(argument.md.dims[2:])
        return size

    def _indices_read(self, name: str) -> Dims:
        """How many along each spatial dim, for an input of which windows may skip some."""
        return ()

    def _operation_flops(self) -> int:
        return 0 if self.only_moves else self.index_map.points * self.flops_a_point

    def formula(self, write: Writer) -> Term:
        """What the kernels compute, before dropout, post-ops and the scale of dst."""
        raise Unimplemented(f"it has no kernel for {self.kind}")

    def passes(self) -> Sequence[Pass]:
        """The formula over the index map. A primitive that needs several passes overrides this."""
        write = Writer(self)
        return [write.finish(self.formula(write))]

    def row_dims(self, name: str) -> Dims:
        """The dims of an output along which elements share their work, as in a softmax's row."""
        return self.index_map.row_dims(self.args[name].spans)

    def window_shape(self, name: str) -> Dims:
        """A part of an output that the reference computes quickly and in little memory.

        It holds whole rows, unless one alone is too long.
        """
        dims, along = self.args[name].md.dims, self.row_dims(name)
        order = sorted(range(len(dims)), key=along.__contains__)
        shape = window_shape(tuple(dims[d] for d in order))
        return tuple(shape[order.index(d)] for d in range(len(dims)))

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        """The NumPy reference of `formula`, on a window of the result."""
        raise NotImplementedError

    def compute_other(self, read: Reader, name: str, window: Window) -> np.ndarray:
        """The reference of a further output, such as a mean."""
        raise NotImplementedError

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        """The steps of `compute` for one element, if they are worth showing one by one."""
        return iter(())

    def with_default_algorithm(self) -> Self:
        """With `auto` settled, for an implementation that has no faster way to choose."""
        return self

    def with_layout(self, name: str, tag: str) -> Self:
        """A copy in which an implementation has chosen the layout for an `any` tensor."""
        md = self.args[name].md
        return self._with_md(name, MemoryDesc(md.dims, md.dtype, tag))

    def _with_md(self, name: str, md: MemoryDesc) -> Self:
        tensors = (replace(own, md=md) if own.name == name else own for own in self.tensors)
        return replace(self, tensors=tuple(tensors))

    def checked(self) -> Self:
        self._check_attributes()
        for argument in self.args.values():
            md = argument.md
            if argument.is_output and expanded_dims(md):
                raise InvalidArguments(
                    f"{argument.name}: with the strides {format_dims(md.strides)} its elements "
                    "overlap; an output needs a place for each"
                )
        result, first = self.output, self.args.get(self.overwritten or "")
        if first and first.md != result.md:
            raise CannotBeInPlace(
                f"in place, {result.name} is the buffer of {first.name}, so their dims, types and "
                f"layouts must be the same, not {result.md!r} and {first.md!r}"
            )
        return self

    def _check_attributes(self) -> None:
        attributes = self.attributes
        for what, entries, allowed in (
            ("scale", attributes.scales, self.scaled),
            ("zero point", attributes.zero_points, self.shifted),
        ):
            for entry in entries:
                if entry.tensor not in allowed:
                    raise InvalidArguments(
                        f"{entry.tensor} takes no {what} here; "
                        f"the tensors that do: {', '.join(allowed) or 'none'}"
                    )
                if entry.dtype.is_integer != (what == "zero point"):
                    raise InvalidArguments(
                        f"the {what} of {entry.tensor} cannot be {entry.dtype}: "
                        "scales have a float type, and zero points an integer type"
                    )
        if attributes.dropout and not self.takes_dropout:
            raise Unimplemented("dropout is for matmul only")
        for op in attributes.post_ops:
            if op.kind not in self.post_op_kinds:
                raise Unimplemented(
                    f"oneDNN allows no {op.kind} post-op here ({op}); "
                    f"the kinds that it allows: {', '.join(self.post_op_kinds) or 'none'}"
                )
            if isinstance(op, EltwiseOp):
                check_parameters(op.alg, op.alpha, op.beta)
            if isinstance(op, SumOp) and op.dtype and op.dtype.bits != self.output.md.dtype.bits:
                raise InvalidArguments(
                    f"{op} reads dst, which is {self.output.md.dtype}, as {op.dtype}: "
                    "the two types must have the same size"
                )


def _bytes_touched(md: MemoryDesc) -> int:
    return min(md.size, md.dtype.bytes_for(math.prod(md.padded_dims))) if md.strides else md.size
