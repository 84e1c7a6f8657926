"""The kinds of op, under oneDNN's names. Each is one record, in the file of its family."""

from primlab.graph.ops import (
    binary,
    conversions,
    convolution,
    eltwise,
    indices,
    interpolate,
    matmul,
    moves,
    norms,
    pooling,
    reductions,
    softmax,
)
from primlab.graph.ops.kind import Kind

_FAMILIES = (
    matmul,
    binary,
    eltwise,
    softmax,
    conversions,
    moves,
    indices,
    reductions,
    norms,
    convolution,
    pooling,
    interpolate,
)
KINDS: dict[str, Kind] = {kind.name: kind for family in _FAMILIES for kind in family.KINDS}


def spelled(kind: str) -> str:
    """oneDNN's spelling of a kind that primlab knows: `SoftMax` for `softmax`."""
    if kind in KINDS:
        return kind
    return next((name for name in KINDS if name.lower() == kind.lower()), kind)
