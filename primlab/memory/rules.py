"""The dims, strides and sparse sizes that a descriptor may have."""

import math
from collections.abc import Iterable

from primlab.errors import InvalidArguments
from primlab.memory.dims import Dims, format_dims, integers
from primlab.memory.dtypes import DataType
from primlab.memory.tags import MAX_DIMS


def checked_dims(values: Iterable[int]) -> Dims:
    dims = integers(values, "dims")
    if len(dims) > MAX_DIMS:
        raise InvalidArguments(f"{len(dims)} dims are too many: a tensor has at most {MAX_DIMS}")
    if any(size < 0 for size in dims):
        raise InvalidArguments(f"dims cannot be negative, but these are {dims}")
    return dims


def checked_strides(dims: Dims, values: Iterable[int]) -> Dims:
    strides = integers(values, "strides")
    if len(strides) != len(dims) or min(strides) < 0:
        raise InvalidArguments(
            f"the strides {strides} do not fit {format_dims(dims)}: give one a dim, none negative"
        )
    covered = 1
    for stride, size in sorted(zip(strides, dims, strict=True)):
        if stride and size > 1 and 0 not in dims:
            if stride < covered:
                raise InvalidArguments(
                    f"the strides {format_dims(strides)} overlap on {format_dims(dims)}: "
                    f"the stride {stride} must be at least {covered}, to clear the dims inside it"
                )
            covered = stride * size
    return strides


def check_sparse(dims: Dims, encoding: str, nnz: int) -> None:
    if encoding == "csr" and len(dims) != 2:
        raise InvalidArguments(f"csr is for 2 dims, not {format_dims(dims)}: use coo")
    limit = min(math.prod(dims), int(DataType.s32.highest))
    if not 0 <= integers([nnz], "nnz")[0] <= limit or max(dims) > DataType.s32.highest:
        raise InvalidArguments(
            f"{format_dims(dims)} with nnz {nnz}: indices are s32, and nnz is from 0 to {limit}"
        )
