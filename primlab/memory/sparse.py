"""Sparse encodings: between the coordinates of the values and the buffers that hold them."""

import math
import sys
from collections.abc import Sequence

import numpy as np

from primlab.errors import InvalidArguments
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Window, ceil_div, format_dims, shape_of


def is_scipy(value: object) -> bool:
    module = sys.modules.get("scipy.sparse")  # whoever holds such a matrix has imported it
    return module is not None and bool(module.issparse(value))


def row_pointers(rows: np.ndarray, count: int) -> np.ndarray:
    """Where each of `count` rows starts among entries sorted by row, and where the last ends."""
    return np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=count))])


def encode(md: MemoryDesc, coordinates: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """The contents of the buffers that follow the values."""
    if md.encoding == "coo":
        return coordinates
    if md.encoding == "csr":
        return coordinates[1], row_pointers(coordinates[0], md.dims[0])
    places = np.ravel_multi_index(tuple(coordinates), md.dims)
    bits = np.zeros(ceil_div(md.count, 8), np.uint8)
    np.bitwise_or.at(bits, places >> 3, (1 << (places & 7)).astype(np.uint8))
    return row_pointers(places // max(1, md.dims[-1]), math.prod(md.dims[:-1]))[:-1], bits


def decode(md: MemoryDesc, buffers: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The coordinates that the buffers hold. Users can write to those, so they are checked."""
    broken = InvalidArguments(
        f"the {md.encoding} buffers do not describe {md.nnz} entries of {format_dims(md.dims)}"
    )
    if md.encoding == "packed":
        places = np.flatnonzero(np.unpackbits(buffers[1], count=md.count, bitorder="little"))
        coordinates = np.unravel_index(places, md.dims)
    elif md.encoding == "csr":
        columns, pointers = buffers
        lengths: np.ndarray = np.diff(pointers.astype(np.int64))
        if pointers[0] != 0 or pointers[-1] != md.nnz or (lengths < 0).any():
            raise broken
        coordinates = np.repeat(np.arange(md.dims[0]), lengths), columns.astype(np.int64)
    else:
        coordinates = tuple(buffer.astype(np.int64) for buffer in buffers)
    for along, size in zip(coordinates, md.dims, strict=True):
        if len(along) != md.nnz or ((along < 0) | (along >= size)).any():
            raise broken
    return coordinates


def densify(coordinates: Sequence[np.ndarray], values: np.ndarray, window: Window) -> np.ndarray:
    """One window of a sparse tensor. Entries that share an index add up."""
    inside = np.ones(len(values), bool)
    for along, part in zip(coordinates, window, strict=True):
        inside &= (along >= part.start) & (along < part.stop)
    dense = np.zeros(shape_of(window))
    at = tuple(along[inside] - part.start for along, part in zip(coordinates, window, strict=True))
    np.add.at(dense, at, values[inside].astype(np.float64))
    return dense
