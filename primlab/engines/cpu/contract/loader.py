"""From a contraction's index map to matrices whose M, N and K are each made of several axes.

Where the axes of a dim run on in memory, it has one stride, as in a matmul. Otherwise it is
*listed*: the kernel writes out the offsets of the block in hand, and gathers by them.

Beside the offsets is a position that tells padding from data. For a convolution that means:

- f32 with channels last or in blocks: the hot loop reads src where it lies. At the border, a row in
  the padding reads zeros, and a tap that is padding for all six rows is left out.
- Other types: six rows at a time are gathered and converted. Padding holds the zero point. So an
  8-bit src is then widened to 16 bits even with VNNI, unless the zero point has src's type, and a
  zero point beyond 16 bits is refused.
- dst in nchw: the mirror image is computed, so vectors run along pixels, which are gathered into
  panels.
- `any` weights: they resolve to panels such as `Acdb16a`, or with dst in nchw to plain rows, and
  are read in place.
- Backward by data, and deconvolution: a stride splits the result into *phases*, each a launch over
  the taps that meet it. So no product with an inserted zero is computed. More than 4,096 phases are
  declined.
- Backward by weights: K is the batch and the pixels. Threads share out the weights or, if those are
  few, K or both: the last bits then depend on the number of threads. A reduce pass gives the bias.
- Groups: they are the matmul's batch. With channels last, a thread takes all the groups of some
  pixels in turn.
- Blocks along a spatial dim that the window slides over: that tensor is first copied to channels
  last, in scratch.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.indexing import Axis, Matrices, axis_of
from primlab.codegen.loops import Access
from primlab.codegen.matrices import (
    DEPTH,
    FIRST_OPERAND,
    INDEX,
    LEFT,
    OUTER,
    RIGHT,
    ZERO_POINTS,
    Operands,
    Shape,
    is_mirrored,
)
from primlab.codegen.phases import in_phase
from primlab.engines.knobs import Extent
from primlab.errors import Unimplemented
from primlab.memory.desc import MemoryDesc
from primlab.ops.arguments import Argument, numbering_of
from primlab.ops.contraction import Contraction, MatrixAxes
from primlab.ops.index_map import Box, Index
from primlab.ops.matmul import MatmulDescriptor
from primlab.ops.program import Program


class Digit(NamedTuple):
    """What one axis adds to an offset: `start + i * stride`, or else `table[i]`."""

    size: int
    stride: int = 0
    start: int = 0
    table: Any = None
    shift: int = 0  # each matrix of the batch begins so much further into the table


class Listed(NamedTuple):
    """In the place of an `Axis`: a dim whose offset is the sum of its digits, outermost first."""

    digits: tuple[Digit, ...]
    is_linear: bool = False
    access: Access = Access.listed
    stride: int = 0


class Padding(NamedTuple):
    """Where a window leaves its tensor.

    A *position* has a field of bits for each spatial dim, and is a sum over the axes as an offset
    is. A field's top bit is set from index 0 on, and with `beyond` added, from the dim's size on.
    """

    slot: int
    positions: tuple[Listed, Listed]
    tops: int
    beyond: int
    first: int  # the least that K adds to each field
    last: int  # and the most


class Roles(NamedTuple):
    """The matmul that the kernel computes. Vectors run along N, the innermost dim of the result."""

    left: str
    right: str
    axes: MatrixAxes  # each outermost first, as they lie in memory


def _own_axes(index: Index, axes: MatrixAxes) -> list[str]:
    return [axis for axis in index.axes if axis not in axes.batch]


def _outermost_first(descriptor: Contraction, name: str) -> list[str]:
    """A tensor's axes. A window's place counts as further inside than its tap."""
    indices, axes = descriptor.index_map.indices[name], descriptor.matrix_axes
    dims = dict.fromkeys(level.dim for level in reversed(descriptor.args[name].md.levels))
    return [axis for dim in dims for axis in _own_axes(indices[dim], axes)][::-1]


def windowed_factor(descriptor: Contraction) -> str | None:
    indices, axes = descriptor.index_map.indices, descriptor.matrix_axes
    for name in descriptor.factors:
        if any(len(_own_axes(index, axes)) > 1 for index in indices[name]):
            return name
    return None


def has_blocked_window(descriptor: Contraction, name: str) -> bool:
    """Whether a window slides over a blocked dim, so that offsets of place and tap do not add."""
    indices, axes = descriptor.index_map.indices[name], descriptor.matrix_axes
    return any(len(_own_axes(indices[d], axes)) > 1 for d in descriptor.args[name].md.inner_idxs)


def roles_of(descriptor: Contraction) -> Roles:
    """The layout of the weights, or of their gradient if that is `any`, decides nothing."""
    index_map, result, (left, right) = descriptor.index_map, descriptor.output, descriptor.factors
    windowed = windowed_factor(descriptor)
    if "wei" not in descriptor.factors and result.given.format_kind == "any":
        is_mirrored = windowed != left
    else:
        is_mirrored = _outermost_first(descriptor, result.name)[-1] in index_map.axes_of(left)
    axes = descriptor.matrix_axes
    if is_mirrored:
        left, right, axes = right, left, axes._replace(m=axes.n, n=axes.m)

    def ordered(own: tuple[str, ...], name: str) -> tuple[str, ...]:
        order = _outermost_first(descriptor, result.name if name == "wei" else name)
        return tuple(sorted(own, key=order.index))

    k = ordered(axes.k, windowed or descriptor.factors[0])
    return Roles(
        left, right, MatrixAxes(axes.batch, ordered(axes.m, left), ordered(axes.n, right), k)
    )


def extents_of(descriptor: Contraction) -> tuple[Extent, ...]:
    """M, N and K, each with its axes in the order in which the kernel goes through them."""
    named: Sequence[tuple[str, ...]]
    if isinstance(descriptor, MatmulDescriptor):
        named = [("n",), ("m",), ("k",)] if is_mirrored(descriptor) else [("m",), ("n",), ("k",)]
    else:
        named = list(roles_of(descriptor).axes[1:])
    sizes = descriptor.index_map.sizes
    return tuple(Extent(axes, math.prod(sizes[axis] for axis in axes)) for axes in named)


def _merged(digits: Sequence[Digit]) -> Axis | None:
    """The one stride that some digits come to, if they do."""
    if any(digit.start or digit.table is not None for digit in digits):
        return None
    if any(outer.stride != own.size * own.stride for outer, own in itertools.pairwise(digits)):
        return None
    return Axis.linear(digits[-1].stride if digits else 0)


class Loader:
    """The operands of one phase."""

    def __init__(self, descriptor: Contraction, roles: Roles, box: Box) -> None:
        self._descriptor, self._roles, self._box = descriptor, roles, box
        self._windowed = windowed_factor(descriptor)
        self._slot = LEFT if self._windowed == roles.left else RIGHT
        indices = descriptor.index_map.indices[self._windowed] if self._windowed else ()
        own = {dim: _own_axes(index, roles.axes) for dim, index in enumerate(indices)}
        self._windows = {dim: indices[dim] for dim, axes in own.items() if len(axes) > 1}
        sizes = descriptor.index_map.sizes
        self._single_taps = {i.axes[1] for i in self._windows.values() if sizes[i.axes[1]] == 1}

    def operands(self, program: Program) -> Operands:
        descriptor, (left, right, axes) = self._descriptor, self._roles
        args, result = descriptor.args, descriptor.output
        numbering = numbering_of(result.md.dims)
        is_numbered = descriptor.attributes.stochastic_rounding
        indices = descriptor.index_map.indices[result.name] if is_numbered else ()
        slots, alongs = {INDEX: self._matrices(numbering, axes.m, axes.n, indices)}, {}
        slots[INDEX] = slots[INDEX]._replace(name="")
        for place, name in enumerate(program.operands):
            slots[FIRST_OPERAND + place] = self._matrices(args[name], axes.m, axes.n)
        for slot, name, outer in (LEFT, left, axes.m), (RIGHT, right, axes.n):
            slots[slot] = self._matrices(args[name], outer, axes.k, is_factor=True)
            alongs[slot] = DEPTH if _outermost_first(descriptor, name)[-1] in axes.k else OUTER
            if zero_points := args.get(f"zero_points.{name}"):
                slots[slot + ZERO_POINTS] = self._matrices(zero_points, outer, axes.k)
        batch, m, n, k = (math.prod(len(self._box[axis]) for axis in own) for own in axes)
        k *= bool(args[left].md.count and args[right].md.count)  # else there is only padding
        counts = tuple(len(self._box[axis]) for axis in axes.batch)
        return Operands(slots, counts, Shape(batch, m, n, k), alongs)

    def padding(self) -> Padding | None:
        """None unless the window is more than one element that steps through all of the tensor."""
        if not self._windowed or self._is_pointwise:
            return None
        axes, dims = self._roles.axes, self._descriptor.args[self._windowed].md.dims
        digits = {axis: Digit(len(part)) for axis, part in self._box.items()}
        unit, tops, beyond, first, last = 1, 0, 0, 0, 0
        for dim, whole in self._windows.items():
            index = in_phase(whole, self._box)
            spans = {axis: step * max(0, len(self._box[axis]) - 1) for axis, step in index.terms}
            lowest = index.offset + sum(min(0, span) for span in spans.values())
            highest = index.offset + sum(max(0, span) for span in spans.values())
            if lowest >= 0 and highest < dims[dim]:
                continue
            top = 1 << (dims[dim] + max(-lowest, highest)).bit_length()
            for place, (axis, step) in enumerate(index.terms):
                start = (top + index.offset) * unit * (place == 0)
                digits[axis] = Digit(len(self._box[axis]), step * unit * bool(spans[axis]), start)
                if axis in axes.k:
                    first += start + min(0, spans[axis]) * unit
                    last += start + max(0, spans[axis]) * unit
            tops, beyond, unit = tops + top * unit, beyond - dims[dim] * unit, unit * 2 * top
        if unit >> 62:
            raise Unimplemented("the padded image is too large: its positions need over 62 bits")
        outer, depth = (
            Listed(tuple(digits[axis] for axis in own))
            for own in (axes.m if self._slot == LEFT else axes.n, axes.k)
        )
        return Padding(self._slot, (outer, depth), tops, beyond, first, last)

    @property
    def _is_pointwise(self) -> bool:
        sizes = self._descriptor.index_map.sizes
        dims = self._descriptor.args[self._windowed or ""].md.dims
        return all(
            (index.terms[0][1], index.offset, index.divisor) == (1, 0, 1)
            and index.axes[1] in self._single_taps
            and sizes[index.axes[0]] == dims[dim]
            for dim, index in self._windows.items()
        )

    def _matrices(
        self,
        argument: Argument,
        rows: Sequence[str],
        columns: Sequence[str],
        indices: Sequence[Index] | None = None,
        is_factor: bool = False,
    ) -> Matrices:
        if indices is None:
            indices = self._descriptor.index_map.index_of(argument)
        digits, batch = self._digits(argument, indices)
        dims = [
            [digits[axis] for axis in own if axis not in self._single_taps]
            for own in (rows, columns)
        ]
        merged = [_merged(own) for own in dims]
        if any(self._box[axis].step > 1 and digits[axis].stride for axis in rows):
            merged[0] = None  # even if this phase's rows run on, so that all share their code
        is_padded = argument.name == self._windowed and not self._is_pointwise
        if is_padded or (is_factor and None in merged):
            merged = [None, None]
        first, second = (
            Listed(tuple(own)) if axis is None else axis
            for axis, own in zip(merged, dims, strict=True)
        )
        axes: Any = first, second
        return Matrices(argument.name, argument.md.dtype, tuple(batch.values()), axes)

    def _digits(
        self, argument: Argument, indices: Sequence[Index]
    ) -> tuple[Mapping[str, Digit], Mapping[str, Axis]]:
        """For each axis of M, N and K, and for each of the batch."""
        md: MemoryDesc = argument.md
        digits = {axis: Digit(len(part)) for axis, part in self._box.items()}
        batch = dict.fromkeys(self._roles.axes.batch, Axis())
        for dim, whole in enumerate(indices):
            index, size = in_phase(whole, self._box), md.dims[dim] * argument.group(dim)
            own, steps = _own_axes(index, self._roles.axes), dict(index.terms)
            if len(own) > 1 and argument.name != self._windowed:
                raise Unimplemented(f"{argument.name} varies along a dim that a window slides over")
            along = axis_of(argument, dim, size) if index.terms else Axis()
            groups = [axis for axis in index.axes if axis in batch]
            if along.is_linear:
                batch |= {axis: Axis.linear(steps[axis] * along.stride) for axis in groups}
                for axis in own:
                    start = index.offset * along.stride * (axis == own[0])
                    digits[axis] = Digit(len(self._box[axis]), steps[axis] * along.stride, start)
            elif own:  # a group need not start where a block does
                (axis,) = own
                periods, rest = divmod(
                    np.arange(index.offset, size, steps[axis]), len(along.within)
                )
                table = periods * along.stride + np.array(along.within)[rest]
                shift = sum(steps[group] for group in groups)
                digits[axis] = Digit(len(self._box[axis]), table=table, shift=shift)
            else:
                batch |= dict.fromkeys(groups, along)
        return digits, batch
