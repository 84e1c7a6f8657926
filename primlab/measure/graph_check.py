"""Checking one execution of a graph against its evaluation in NumPy."""

import numpy as np

from primlab import host
from primlab.graph import reference
from primlab.graph.execution import GraphJob
from primlab.graph.kinds import CONVERSIONS
from primlab.graph.model import Graph
from primlab.memory.dims import slices_of, windows
from primlab.memory.dtypes import DataType

_JUMPING = (*CONVERSIONS, "GreaterEqual", "Round")  # a last bit can tip these
_TIPPED = 1e-3  # the share of elements that they may spoil
_LEAST_TOLERANCE = 1e-4


def disagreement(graph: Graph, job: GraphJob) -> str:
    """How a job on seeded inputs differs from NumPy's evaluation; nothing if they agree.

    Errors are judged against an output's largest value and the graph's narrowest type.
    """
    primitives = (part for part in job.compiled.partitions if part.problem)
    unrounded = {
        op.output.name
        for part in primitives
        for op in part.ops
        if op.kind not in CONVERSIONS and op.output not in part.outputs
        if op.output.dtype in ("f16", "bf16")
    }
    types = (op.output.md.dtype for op in graph.ops if op.output.dtype != "boolean")
    tolerance = max([_LEAST_TOLERANCE, *(4 * _step(dtype) for dtype in types)])
    may_tip = any(op.kind in _JUMPING for op in graph.ops)
    host.require_memory(_least_bytes(graph), "checking this graph against NumPy")
    got = job.outputs()
    for name, want in reference.evaluate(graph, None, unrounded).items():
        pair = np.atleast_1d(got[name], want)
        parts = [slices_of(window) for window in windows(pair[0].shape)]
        sizes = (np.abs(pair[1][part].astype(float)) for part in parts)
        largest = max((size[np.isfinite(size)].max(initial=0) for size in sizes), default=0)
        wrong = sum(_count_far(pair[0][at], pair[1][at], tolerance * largest) for at in parts)
        if wrong > may_tip * _TIPPED * want.size:
            return f"{wrong} of the {want.size} elements of {name} differ from NumPy's"
    return ""


def _least_bytes(graph: Graph) -> int:
    """NumPy has inputs and outputs of its own, and an op's result before and after rounding."""
    largest = max((op.compute_type.bytes_for(op.output.md.count) for op in graph.ops), default=0)
    return sum(tensor.plain_md.size for tensor in graph.inputs + graph.outputs) + largest


def _step(dtype: DataType) -> float:
    """The distance between the largest numbers of a type, as a share of them."""
    return 2.0 ** -(dtype.bits if dtype.is_integer else dtype.mantissa_bits)


def _count_far(got: np.ndarray, want: np.ndarray, limit: float) -> int:
    is_near = np.isclose(got.astype(float), want.astype(float), 0, limit, equal_nan=True)
    return int(np.count_nonzero(~is_near))
