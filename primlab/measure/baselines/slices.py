"""A long operation as several short ones, which Cancel can come between."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from primlab.measure.baselines import pieces
from primlab.measure.baselines.program import Operation
from primlab.memory.buffer import Memory
from primlab.memory.dims import padding_windows, slices_of, whole, window_shape, windows

Views = dict[str, np.ndarray]


def slices(op: Operation, known: Mapping[str, Memory], size: int) -> Iterator[Views]:
    """`size` is in elements, or for a product in flops."""
    if op.is_product:
        return _product_slices(op, known, size)
    return (_elementwise_slices if op.axis is None else _row_slices)(op, known, size)


def padding_of(dst: Memory) -> Iterator[np.ndarray]:
    md, steps = dst.md, pieces.block_steps([dst.md])
    for slab in padding_windows(md.dims, md.padded_dims, lambda dims: [whole(dims)]):
        yield from (pieces.view(dst, piece, md.dims) for piece in pieces.pieces(slab, steps))


def _elementwise_slices(
    op: Operation, known: Mapping[str, Memory], elements: int
) -> Iterator[Views]:
    """They take in the padding if all the arrays have it, since whole blocks are quicker."""
    memories, md = {name: known[name] for name in op.arrays}, known[op.result].md
    dims = tuple(
        min(m.md.padded_dims[d] for m in memories.values() if m.md.dims[d] == size)
        for d, size in enumerate(md.dims)
    )
    steps = pieces.block_steps([memory.md for memory in memories.values()])
    order = md.layout.order  # slices follow the result's addresses
    sides = window_shape(tuple(dims[d] for d in order), elements)
    for window in windows(dims, tuple(sides[order.index(d)] for d in range(md.ndims))):
        for piece in pieces.pieces(window, steps):
            yield {name: pieces.view(memory, piece, md.dims) for name, memory in memories.items()}


def _row_slices(op: Operation, known: Mapping[str, Memory], elements: int) -> Iterator[Views]:
    """Dims are in the order of the addresses, so that each slice is contiguous, as torch wants."""
    order = known[op.result].md.layout.order
    arrays = {name: known[name].to_numpy().transpose(order) for name in op.arrays}
    shape, place = arrays[op.result].shape, order.index(op.axis)
    outer, slab = shape[:place], math.prod(shape[place:])
    for window in windows(outer, window_shape(outer, max(1, elements // slab))):
        yield {name: array[slices_of(window)] for name, array in arrays.items()}


def _product_slices(op: Operation, known: Mapping[str, Memory], flops: int) -> Iterator[Views]:
    arrays = {name: known[name].to_numpy() for name in op.arrays}
    rows, weights = arrays[op.result].shape[:-1], str(op.arguments[-1])
    row_flops = max(1, 2 * math.prod(arrays[weights].shape[-2:]))
    for window in windows(rows, window_shape(rows, max(1, flops // row_flops))):
        views = {}
        for name, array in arrays.items():
            cuts = slices_of(window[:-1] if name == weights else window)
            kept = (cut if array.shape[d] != 1 else slice(None) for d, cut in enumerate(cuts))
            views[name] = array[tuple(kept)]
        yield views
