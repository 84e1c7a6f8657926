"""How far rounding can move attention.

A row of dst is the mean `o` of the values `v`, with the weights `w = exp(score - largest)`. If each
weight moves by at most `m`, the mean moves by at most `sum(m * |v - o|) / sum(w - m)`. That holds
for any order of the keys, and so for an online softmax and for one that is split.
"""

import numpy as np

from primlab.check.intervals import approximation_of, roundings_of_sum, roundings_of_total, unit_of
from primlab.memory.dims import Window
from primlab.memory.dtypes import DataType
from primlab.ops.attention_descriptor import AttentionDescriptor, below_largest
from primlab.ops.reference import Reader

_STEPS = 4  # that round a score: the scale, the mask, the largest, and a change to base 2


def attention_error(
    descriptor: AttentionDescriptor, read: Reader, window: Window, x: np.ndarray, kept: DataType
) -> np.ndarray:
    """For the reference's `x`, if a kernel keeps the result of each step as `kept`.

    It is infinite where a product or a value is not finite, since a kernel may skip a hidden key
    or multiply it by 0. A score that is NaN and is not hidden must give NaN.
    """
    attend, real = descriptor.attend, descriptor.compute_type
    unit, relaxed = unit_of(real), _relaxed(descriptor)
    scores = descriptor.masked(read, window, descriptor.products(read, window))
    sizes, below = descriptor.products(read, window, np.abs), below_largest(scores)
    is_seen = ~np.isneginf(scores)

    slack = sizes * (roundings_of_sum(attend.head_size) * unit + relaxed + unit_of(kept))
    slack += _STEPS * unit_of(kept) * np.where(is_seen, np.abs(scores) - below, 0)
    slack += approximation_of(real)
    weights, least = np.exp(below), np.exp(below - slack).sum(-1, keepdims=True)
    # The weights are rounded to the type of the values, and small ones may be lost.
    narrow = attend.value.md.dtype
    tiny = max(2.0**narrow.min_exponent * unit_of(narrow), 2.0 ** (real.min_exponent + 1))
    relative = max(unit_of(narrow), unit_of(kept)) + relaxed
    relative += roundings_of_total(attend.keys) * unit
    moves = np.exp(below + slack) * (1 + relative) - weights + np.minimum(weights, tiny)

    moved, largest = np.abs(x) * moves.sum(-1, keepdims=True), np.zeros(x.shape)
    for keys, value in descriptor.along_keys(read, "value", window):
        moved = moved + moves[..., keys] @ np.abs(value)
        largest = np.maximum(largest, np.abs(value).max(-2, keepdims=True))
    # However the weights move, a mean stays among the values.
    error = np.fmin(moved / least, 2 * largest) * is_seen.any(-1, keepdims=True)
    is_finite = ((sizes < kept.highest) & (scores < np.inf)).all(-1, keepdims=True)
    is_finite = is_finite & (largest * weights.sum(-1, keepdims=True) < real.highest)
    is_nan = np.isnan(scores).any(-1, keepdims=True)
    return np.where(is_nan, 0, np.where(is_finite, error, np.inf))


def _relaxed(descriptor: AttentionDescriptor) -> float:
    """The error of a product that the math mode and the accumulation mode allow."""
    attributes = descriptor.attributes
    error = 2 * unit_of(DataType.bf16) * (attributes.fpmath.mode != "strict")
    return error + 2 * unit_of(DataType.f16) * (attributes.acc_mode in ("relaxed", "any", "f16"))
