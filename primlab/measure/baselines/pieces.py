"""Tensors of any layout as strided arrays: nChw8c is an array of the shape (n, C/8, 8, h, w).

A last block that is not full is a piece of its own, and so is each slice of a long operation.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from primlab.errors import Unimplemented
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims, Window


class Run(NamedTuple):
    """Indices along one dim, from `start` on: `count` places, `step` apart, for each level."""

    start: int
    counts: Dims
    steps: Dims


Piece = tuple[Run, ...]


def block_steps(mds: Sequence[MemoryDesc]) -> list[Dims]:
    """For each dim, the lengths at which any of the tensors starts a new block, longest first."""
    found = []
    for d in range(mds[0].ndims):
        levels = (lv for md in mds if md.padded_dims[d] > 1 for lv in md.levels if lv.dim == d)
        steps = sorted({1, *(level.step for level in levels)}, reverse=True)
        if any(outer % inner for outer, inner in itertools.pairwise(steps)):
            raise Unimplemented(f"blocks of {steps[0]} and {steps[1]} do not fit one array shape")
        found.append(tuple(steps))
    return found


def _runs(indices: range, steps: Dims) -> Iterator[Run]:
    at = indices.start
    while at < indices.stop:
        level = next(i for i, s in enumerate(steps) if at % s == 0 and at + s <= indices.stop)
        end = indices.stop
        if level:  # stay inside the block around it
            end = min(end, at - at % steps[level - 1] + steps[level - 1])
        inner = (outer // step for outer, step in itertools.pairwise(steps[level:]))
        counts = ((end - at) // steps[level], *inner)
        yield Run(at, counts, steps[level:])
        at += counts[0] * steps[level]


def pieces(window: Window, steps: Sequence[Dims]) -> Iterator[Piece]:
    """Cover a box of indices with pieces in which every tensor has fixed strides."""
    return itertools.product(*map(_runs, window, steps))


def view(memory: Memory, piece: Piece, dims: Dims) -> np.ndarray:
    """A piece of a tensor that is broadcast to `dims`."""
    md, size = memory.md, memory.md.dtype.numpy.itemsize
    offset, shape, strides = 0, list[int](), list[int]()
    for d, (start, counts, steps) in enumerate(piece):
        is_broadcast = md.dims[d] != dims[d]
        offset += 0 if is_broadcast else md.offsets_along(d, start)
        shape += [1] * len(counts) if is_broadcast else counts
        strides += [md.offsets_along(d, step) * size for step in steps]
    return np.ndarray(shape, md.dtype.numpy, memory.buffer, offset * size, strides)
