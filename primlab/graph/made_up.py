"""The inputs for which arbitrary data would make no sense, told by the ops that read them."""

import math
from collections.abc import Sequence

from primlab.graph.ops import KINDS
from primlab.graph.parts import Op
from primlab.graph.values import InputHints

HIDERS = "Select", "Maximum"  # they have a scalar that stands for a hidden score
KEEPERS = "TypeCast", "StaticReshape"  # they leave each score as it is
ON_SCORES = "Multiply", "Divide", "Add", "Subtract", *HIDERS, *KEEPERS


def hints_for(ops: Sequence[Op]) -> InputHints:
    known = (op for op in ops if op.kind in KINDS)
    positive = {op.inputs[at].name for op in known for at in KINDS[op.kind].positive_inputs}
    numbers, scores = _lengths(ops), set()
    for op in reversed(ops):
        if op.kind == "SoftMax" or (op.kind in ON_SCORES and op.output.name in scores):
            scores |= {tensor.name for tensor in op.inputs}
            floats = (t for t in op.inputs if t.dtype in ("f32", "bf16", "f16"))
            names = [t.name for t in floats if t.md.count == 1 < op.output.md.count]
            positive.update(names * (op.kind in ("Multiply", "Divide")))
            numbers |= dict.fromkeys(names * (op.kind in HIDERS), -math.inf)
    return InputHints(positive, numbers)


def _lengths(ops: Sequence[Op]) -> dict[str, float]:
    """As in `row + keys - queries >= column`, or `row >= column + queries - keys`."""
    lengths: dict[str, float] = {}
    axes: dict[str, int] = {}  # of the indices of rows, -2, and of columns, -1
    for op in ops:
        if op.kind == "GenIndex" and (rank := len(op.output.shape)) > 1:
            if (axis := op.attrs["axis"] % rank - rank) >= -2:
                axes[op.output.name] = axis
        elif op.kind in ("Add", "Subtract", "TypeCast") and op.inputs[0].name in axes:
            axis = axes[op.output.name] = axes[op.inputs[0].name]
            length = op.output.shape[axis if op.kind == "Subtract" else -3 - axis]
            lengths |= {t.name: length for t in op.inputs[1:] if t.md.count == 1}
    return lengths
