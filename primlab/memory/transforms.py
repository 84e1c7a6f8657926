"""oneDNN's rules for cutting and reshaping a descriptor without moving data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from primlab.errors import InvalidArguments
from primlab.memory.dims import Dims, ceil_div, format_dims
from primlab.memory.tags import Block, Layout

if TYPE_CHECKING:
    from primlab.memory.desc import MemoryDesc


def submemory_padding(md: MemoryDesc, dims: Dims, offsets: Dims) -> Dims:
    """The padded dims of a box in `md`: it keeps the padding wherever it reaches the end."""
    if not len(dims) == len(offsets) == md.ndims:
        raise InvalidArguments(f"a submemory of {md!r} takes {md.ndims} dims and offsets")
    padded = []
    for d, (size, start) in enumerate(zip(dims, offsets, strict=True)):
        block, at_end = md.layout.block(d), start + size == md.dims[d]
        if start < 0 or start + size > md.dims[d]:
            raise InvalidArguments(
                f"{size} elements from index {start} do not fit into dim {d}, of size {md.dims[d]}"
            )
        if start % block or not (at_end or size % block == 0 or size < block):
            raise InvalidArguments(
                f"{size} elements from index {start} cut through the blocks of dim {d}: "
                f"start and end at multiples of {block}"
            )
        padded.append(md.padded_dims[d] - start if at_end else size)
    return tuple(padded)


def _groups(old: Dims, new: Dims) -> Iterator[tuple[list[int], list[int]]]:
    """Runs of old and of new dims that hold the same elements, last run first."""
    sources, targets = list(range(len(old))), list(range(len(new)))
    while sources or targets:
        source_is_one = bool(sources) and old[sources[-1]] == 1
        target_is_one = bool(targets) and new[targets[-1]] == 1
        if source_is_one != target_is_one:
            yield ([sources.pop()], []) if source_is_one else ([], [targets.pop()])
            continue
        taken, made = [sources.pop()], [targets.pop()]
        while difference := math.prod(old[d] for d in taken) - math.prod(new[d] for d in made):
            if difference < 0:
                taken.insert(0, sources.pop())
            else:
                made.insert(0, targets.pop())
        yield taken, made


def reshaped(md: MemoryDesc, dims: Dims) -> tuple[Dims, Dims, Layout]:
    """The padded dims, strides and layout of `md` seen as `dims`."""

    def refuse(reason: str) -> InvalidArguments:
        return InvalidArguments(
            f"cannot reshape {format_dims(md.dims)} {md.tag} to {format_dims(dims)} without "
            f"moving data: {reason}; reorder to abx first"
        )

    padded, strides, moved_to = list(dims), [0] * len(dims), {}
    stride = math.prod(md.inner_blks)
    for taken, made in _groups(md.dims, dims):
        if len(taken) == len(made) == 1:
            (source,), (target,) = taken, made
            moved_to[source] = target
            padded[target], strides[target] = md.padded_dims[source], md.strides[source]
            stride = md.strides[source] * ceil_div(padded[target], md.layout.block(source))
            continue
        if blocked := [d for d in taken if d in md.inner_idxs]:
            raise refuse(f"dim {blocked[0]} is blocked, so it cannot be split, merged or dropped")
        merged = [d for d in taken if md.dims[d] > 1]
        for outer, inner in itertools.pairwise(merged):
            if md.strides[outer] != md.strides[inner] * md.dims[inner]:
                raise refuse(f"dims {outer} and {inner} do not follow each other in memory")
        stride = md.strides[merged[-1]] if merged else stride
        for target in reversed(made):
            strides[target] = stride
            stride *= dims[target]
    order = sorted(range(len(dims)), key=lambda d: -strides[d])
    blocks = tuple(Block(size, moved_to[dim]) for size, dim in md.layout.blocks)
    return tuple(padded), tuple(strides), Layout(tuple(order), blocks)
