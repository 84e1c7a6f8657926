"""The memory descriptor: where each element of a tensor lies."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from primlab.display import Displayable
from primlab.errors import InvalidArguments, quoted, unknown
from primlab.memory import transforms
from primlab.memory.dims import RUNTIME_DIM, Dims, ceil_div, format_dims, integers, round_up
from primlab.memory.dtypes import DataType
from primlab.memory.rules import check_sparse, checked_dims, checked_strides
from primlab.memory.tags import LETTERS, Block, Layout, parse_tag, without_prefixes

ENCODINGS = ("csr", "coo", "packed")
_MAX_ELEMENTS = 2**60  # so that byte offsets fit in 64 bits


class Level(NamedTuple):
    """One loop of a layout: `count` places, `stride` elements apart, `step` indices each."""

    dim: int
    step: int
    count: int  # type: ignore[assignment]
    stride: int


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MemoryDesc(Displayable):
    """Dims, a data type and a layout, given as a tag, as strides or as a sparse encoding.

    Dims are always in logical order. Channels-last is a tag, not another shape:

    >>> MemoryDesc((1, 3, 4, 5), "f32", "nhwc").strides
    (60, 1, 15, 3)

    A blocked dim is padded to whole blocks. Its stride leads from one block to the next:

    >>> md = MemoryDesc((2, 17, 5, 4), "f32", "nChw8c")
    >>> md.padded_dims, md.strides, md.offset((0, 9, 1, 2))
    ((2, 24, 5, 4), (480, 160, 32, 8), 209)

    The type is oneDNN's, NumPy's or torch's: "f32", `np.float32` and `torch.float32` agree.
    `padded_dims`, `strides` and `offset0` count elements. `inner_nblks`, `inner_blks` and
    `inner_idxs` give the number of inner blocks, their sizes and their dims. `format_kind` is
    "blocked" (which includes plain layouts), "any", "sparse" or "undef". A sparse tensor has an
    `encoding`, `nnz` entries and `num_buffers` buffers.
    """

    dims: Dims
    dtype: DataType
    format_kind: str
    padded_dims: Dims
    strides: Dims
    layout: Layout
    offset0: int
    encoding: str | None
    nnz: int

    def __init__(
        self,
        dims: Iterable[int],
        dtype: str | np.dtype = "f32",
        tag: str | None = None,
        *,
        strides: Iterable[int] | None = None,
        encoding: str | None = None,
        nnz: int = 0,
    ) -> None:
        dims, tag = checked_dims(dims), None if tag is None else without_prefixes(str(tag))
        if sum(choice is not None for choice in (tag, strides, encoding)) > 1:
            raise InvalidArguments("give one of a tag, strides and an encoding, not several")
        vars(self).update(
            dims=dims,
            dtype=DataType.parse(dtype),
            format_kind="blocked",
            padded_dims=dims,
            strides=(),
            layout=Layout(()),
            offset0=0,
            encoding=None,
            nnz=0,
        )
        if not dims or tag == "any":
            vars(self).update(format_kind="any" if dims else "undef")
        elif encoding is not None:
            if encoding not in ENCODINGS:
                raise unknown("sparse encoding", encoding, ENCODINGS)
            check_sparse(dims, encoding, nnz)
            vars(self).update(format_kind="sparse", encoding=encoding, nnz=int(nnz))
        elif strides is not None:
            strides = checked_strides(dims, strides)
            order = sorted(range(len(dims)), key=lambda d: (-strides[d], dims[d] == 1))
            vars(self).update(strides=strides, layout=Layout(tuple(order)))
        else:
            layout = parse_tag("abx" if tag is None else tag, len(dims))
            vars(self).update(_dense(dims, layout))
        if max(self._extent, math.prod(max(1, size) for size in dims)) > _MAX_ELEMENTS:
            raise InvalidArguments(
                f"{format_dims(dims)} spans more than 2**60 elements: use smaller dims or strides"
            )

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update({name: getattr(self, name) for name in self.__dataclass_fields__})
        vars(changed).update(changes)
        return changed

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        """As in oneDNN, a stride that is never taken makes no difference."""
        taken = [level for level in self.levels if level.count > 1]
        placement = (self.padded_dims, self.offset0, self.layout.blocks, frozenset(taken))
        return self.dims, self.dtype, self.format_kind, self.encoding, self.nnz, placement

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        if self.format_kind == "undef":
            return "MemoryDesc(())"
        if self.encoding:
            layout = f"encoding={self.encoding!r}, nnz={self.nnz}"
        elif self.format_kind == "any" or self.is_dense or self.has_runtime_dims:
            layout = repr(self.tag)
        else:
            layout = f"{self.tag!r}, " * bool(self.inner_blks) + f"strides={self.strides}"
        offset = f", offset0={self.offset0}" * bool(self.offset0)
        dims = str(self.dims).replace(str(RUNTIME_DIM), "RUNTIME_DIM")
        return f"MemoryDesc({dims}, {self.dtype!r}, {layout}{offset})"

    @property
    def ndims(self) -> int:
        return len(self.dims)

    @property
    def count(self) -> int:
        """The number of logical elements."""
        return math.prod(self.dims)

    @property
    def padded_offsets(self) -> Dims:
        """Always zeros: padding comes after the data."""
        return (0,) * self.ndims

    @property
    def inner_nblks(self) -> int:
        return len(self.layout.blocks)

    @property
    def inner_blks(self) -> Dims:
        return tuple(block.size for block in self.layout.blocks)

    @property
    def inner_idxs(self) -> Dims:
        return tuple(block.dim for block in self.layout.blocks)

    @property
    def tag(self) -> str:
        """The layout in letters, such as `aBcd8b`; else `any`, `sparse` or `undef`."""
        return self.layout.spell() if self.format_kind == "blocked" else self.format_kind

    @property
    def axes(self) -> str:
        """A letter for each dim: those of the tag if it was a name, else `abc...`."""
        return self.layout.axes or LETTERS[: self.ndims]

    @property
    def has_runtime_dims(self) -> bool:
        return RUNTIME_DIM in self.dims

    @property
    def is_dense(self) -> bool:
        """Whether the strides are those of the tag, with no gaps."""
        if self.format_kind != "blocked" or self.has_runtime_dims:
            return False
        return self._with(**_dense(self.dims, self.layout)) == self

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        """The layout as a loop nest, outermost first."""
        steps, inner, stride = [1] * self.ndims, [], 1
        for size, dim in reversed(self.layout.blocks):
            inner.append(Level(dim, steps[dim], size, stride))
            steps[dim] *= size
            stride *= size
        outer = [
            Level(d, steps[d], ceil_div(self.padded_dims[d], steps[d]), self.strides[d])
            for d in self.layout.order
        ]
        return (*outer, *reversed(inner))

    @property
    def _extent(self) -> int:
        if self.format_kind != "blocked" or 0 in self.dims or self.has_runtime_dims:
            return 0
        return max([1, *(level.count * level.stride for level in self.levels if level.count > 1)])

    @cached_property
    def size(self) -> int:
        """Bytes, as oneDNN counts them: with padding and gaps, but without `offset0`."""
        if self.encoding:
            return sum(part.size for part in self.parts)
        return self.dtype.bytes_for(self._extent)

    @cached_property
    def reach(self) -> int:
        """Bytes from the start of the buffer to the end of the last element."""
        if self.encoding or 0 in self.dims:
            return self.size
        last = self.offset([size - 1 for size in self.padded_dims])
        return self.dtype.bytes_for(last + 1)

    @property
    def parts(self) -> tuple["MemoryDesc", ...]:
        """A descriptor for each buffer. A sparse tensor has its values first.

        CSR adds column indices and row pointers, and COO the indices along each dim. `packed` adds
        the place of each row's first value and a bit for each element, set where there is a value.
        """
        if not self.encoding:
            return (self,)
        rows = math.prod(self.dims[:-1])
        indices = MemoryDesc((self.nnz,), "s32")
        metadata = {
            "csr": (indices, MemoryDesc((rows + 1,), "s32")),
            "coo": (indices,) * self.ndims,
            "packed": (MemoryDesc((rows,), "s32"), MemoryDesc((ceil_div(self.count, 8),), "u8")),
        }
        return MemoryDesc((self.nnz,), self.dtype), *metadata[self.encoding]

    def offsets_along(self, dim: int, indices: Any) -> Any:
        """What an index along one dim, or an array of them, adds to the offset."""
        outer, *blocks = (level for level in self.levels if level.dim == dim)
        inside = sum(indices // level.step % level.count * level.stride for level in blocks)
        return indices // outer.step * outer.stride + inside

    def offset(self, index: Iterable[int]) -> int:
        """Where a logical index lies, in elements, `offset0` included. Padding has offsets too."""
        require_layout(self, "offsets")
        index = integers(index, "an index")
        inside = (0 <= i < size for i, size in zip(index, self.padded_dims, strict=False))
        if len(index) != self.ndims or not all(inside):
            raise InvalidArguments(f"the index {index} is outside {format_dims(self.padded_dims)}")
        return self.offset0 + sum(self.offsets_along(d, i) for d, i in enumerate(index))

    def index(self, offset: int) -> Dims:
        """The index at an offset: the inverse of `offset`. In padding it lies beyond `dims`."""
        require_layout(self, "offsets")
        (rest,) = integers([offset], "an offset")
        rest -= self.offset0
        index = [0] * self.ndims
        for level in sorted(self.levels, key=lambda level: -level.stride):
            if level.count > 1 and level.stride:
                place = max(0, min(rest // level.stride, level.count - 1))
                index[level.dim] += place * level.step
                rest -= place * level.stride
        if rest or any(i >= size for i, size in zip(index, self.padded_dims, strict=True)):
            raise InvalidArguments(
                f"no element lies at offset {offset}: it is in a gap or outside the tensor"
            )
        return tuple(index)

    def submemory(self, dims: Iterable[int], offsets: Iterable[int]) -> Self:
        """The box of `dims` that starts at the index `offsets`, in the same buffer."""
        require_layout(self, "submemory")
        dims, offsets = checked_dims(dims), integers(offsets, "offsets")
        padded_dims = transforms.submemory_padding(self, dims, offsets)
        start = sum(self.offsets_along(d, i) for d, i in enumerate(offsets))
        return self._with(dims=dims, padded_dims=padded_dims, offset0=self.offset0 + start)

    def reshape(self, dims: Iterable[int]) -> Self:
        """The same bytes with other dims. As in oneDNN, it is refused if data had to move."""
        dims = checked_dims(dims)
        if not dims or math.prod(dims) != self.count:
            raise InvalidArguments(
                f"cannot reshape {format_dims(self.dims)} ({self.count} elements) "
                f"to {format_dims(dims)} ({math.prod(dims)} elements)"
            )
        if self.format_kind == "any":
            return self._with(dims=dims, padded_dims=dims)
        require_layout(self, "reshape")
        if self.count == 0:
            return type(self)(dims, self.dtype)
        padded_dims, strides, layout = transforms.reshaped(self, dims)
        return self._with(dims=dims, padded_dims=padded_dims, strides=strides, layout=layout)

    def permute_axes(self, permutation: Iterable[int]) -> Self:
        """The same bytes with dim `d` moved to place `permutation[d]`.

        That is the inverse of what `numpy.transpose` takes.
        """
        if self.format_kind != "any":
            require_layout(self, "permute_axes")
        target = integers(permutation, "a permutation")
        if sorted(target) != list(range(self.ndims)):
            raise InvalidArguments(f"{target} is not a permutation of 0 to {self.ndims - 1}")

        def moved(values: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(values[target.index(d)] for d in range(len(values)))

        order, blocks, axes = self.layout
        layout = Layout(
            tuple(target[d] for d in order),
            tuple(Block(size, target[dim]) for size, dim in blocks),
            "".join(moved(axes)),
        )
        return self._with(
            dims=moved(self.dims),
            padded_dims=moved(self.padded_dims),
            strides=moved(self.strides),
            layout=layout,
        )

    def with_dtype(self, dtype: str) -> Self:
        return self._with(dtype=DataType.parse(dtype))

    def query(self, name: str, index: int = 0) -> object:
        """A property by oneDNN's name for it. `index` picks the buffer for `data_type`."""
        name = str(name).removeprefix("dnnl_query_")
        if name == "data_type":
            if index not in range(len(self.parts)):
                raise InvalidArguments(f"no buffer {quoted(index)}: there are {len(self.parts)}")
            return self.parts[index].dtype
        if name not in _QUERIES:
            raise unknown("query", name, ["data_type", *_QUERIES])
        return getattr(self, _QUERIES[name])

    @property
    def num_buffers(self) -> int:
        return len(self.parts)


_QUERIES = {
    "ndims_s32": "ndims",
    "dims": "dims",
    "padded_dims": "padded_dims",
    "padded_offsets": "padded_offsets",
    "strides": "strides",
    "inner_nblks_s32": "inner_nblks",
    "inner_blks": "inner_blks",
    "inner_idxs": "inner_idxs",
    "submemory_offset_s64": "offset0",
    "format_kind": "format_kind",
    "sparse_encoding": "encoding",
    "nnz_s64": "nnz",
    "num_handles_s32": "num_buffers",
}


def require_layout(md: MemoryDesc, purpose: str) -> None:
    if md.format_kind != "blocked" or md.has_runtime_dims:
        raise InvalidArguments(
            f"{md!r} has no fixed, dense layout, so no {purpose}: give a tag or strides"
        )


def with_layout_of(md: MemoryDesc, other: MemoryDesc) -> MemoryDesc:
    """The dims of `md`, densely in the order and blocks of `other`: what `any` resolves to.

    As in oneDNN, of dims that have the same stride in `other`, the largest in `md` is outermost.
    """
    outer = md._with(**_dense(md.dims, other.layout)).levels[: md.ndims]
    ranked = sorted(
        outer,
        key=lambda lv: (-other.strides[lv.dim], -max(1, lv.count), lv.dim * (lv.count > 1)),
    )
    layout = other.layout._replace(order=tuple(level.dim for level in ranked))
    return md._with(format_kind="blocked", **_dense(md.dims, layout))


def with_unit_dims(md: MemoryDesc, is_new: Sequence[bool]) -> MemoryDesc:
    """The same bytes, with a dim of size 1 at each place that is marked."""
    old = [d for d, new in enumerate(is_new) if not new]

    def spread(values: Dims, new: int) -> Dims:
        return tuple(values[old.index(d)] if d in old else new for d in range(len(is_new)))

    order = *(d for d, new in enumerate(is_new) if new), *(old[d] for d in md.layout.order)
    blocks = tuple(Block(size, old[dim]) for size, dim in md.layout.blocks)
    return md._with(
        dims=spread(md.dims, 1),
        padded_dims=spread(md.padded_dims, 1),
        strides=spread(md.strides, max(1, md._extent)),
        layout=Layout(order, blocks),
    )


def expanded_dims(md: MemoryDesc) -> set[int]:
    """Those along which a stride of 0 gives several elements one place."""
    return {level.dim for level in md.levels if level.count > 1 and not level.stride}


def at_origin(md: MemoryDesc) -> MemoryDesc:
    """The same layout for a buffer that starts at the first element."""
    return md._with(offset0=0)


def with_runtime_dims(md: MemoryDesc, mask: int) -> MemoryDesc:
    """The descriptor as oneDNN reports it when the dims in `mask` are given at execution."""
    hidden = [d for d in range(md.ndims) if mask >> d & 1]
    if not hidden:
        return md
    dims, padded, strides = list(md.dims), list(md.padded_dims), list(md.strides)
    for d in hidden:
        dims[d] = padded[d] = RUNTIME_DIM
        if strides:
            for outer in md.layout.order[: md.layout.order.index(d)]:
                strides[outer] = RUNTIME_DIM
    return md._with(dims=tuple(dims), padded_dims=tuple(padded), strides=tuple(strides))


def _dense(dims: Dims, layout: Layout) -> dict[str, Any]:
    blocks = [layout.block(d) for d in range(len(dims))]
    padded_dims = tuple(map(round_up, dims, blocks))
    strides, stride = [0] * len(dims), math.prod(blocks)
    for d in reversed(layout.order):
        strides[d] = stride
        stride *= max(1, padded_dims[d] // blocks[d])
    return {"padded_dims": padded_dims, "strides": tuple(strides), "layout": layout}
