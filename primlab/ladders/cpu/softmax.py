"""Softmax: `exp(x - max) / sum(exp(x - max))` along one axis, or the logarithm of that."""

import math
from collections.abc import Iterator

import numpy as np
from numba import njit, prange
from numpy import float32

from primlab.ladders.flat import MEMORY, MEMORY_FUNCTION
from primlab.ladders.recipe import Limit, Recipe, forward_only
from primlab.ops import Softmax
from primlab.ops.softmax import SoftmaxDescriptor

AXIS, INNER, IS_LOG = 1, 1, False


def limits(problem: Softmax) -> Iterator[Limit]:
    yield from forward_only(problem)
    if problem.alg == "SOFTMAX_INF_AS_ZERO":
        yield Limit(f"--alg={problem.alg}", problem.replace(alg=""))
    src, dst = (own.md for own in problem.describe().tensors)
    if src != dst:
        yield Limit("a dst in another layout than src", problem.replace(dtag=""))


def constants(descriptor: SoftmaxDescriptor) -> dict[str, object]:
    src, axis = descriptor.args["src"].md, descriptor.axis
    return {
        "AXIS": axis,
        "INNER": src.strides[axis] if src.dims[axis] > 1 else 1,
        "IS_LOG": descriptor.is_log,
        "MEMORY": MEMORY_FUNCTION,
    }


RECIPE = Recipe(__file__, ("dir", "stag", "dtag", "alg", "axis"), limits, constants)


@njit(nogil=True)
def naive(src, dst):
    """The definition: a row's largest element, its sum, and then each result.

    Subtracting the largest changes no result, and keeps exp from overflowing.
    """
    length = src.shape[AXIS]
    x = MEMORY(src).reshape(-1, length, INNER)  # INNER is 1 if a row lies in one piece
    y = MEMORY(dst).reshape(-1, length, INNER)
    for row in range(len(x) * INNER):
        i, j = row // INNER, row % INNER
        largest = x[i, 0, j]
        for k in range(length):
            largest = max(largest, x[i, k, j])
        total = float32(0)
        for k in range(length):
            total += math.exp(x[i, k, j] - largest)
        for k in range(length):
            z = x[i, k, j] - largest
            y[i, k, j] = z - math.log(total) if IS_LOG else math.exp(z) / total


@njit(nogil=True)
def exp_once(src, dst):
    """Less arithmetic: each exp is kept in dst, and one division serves the whole row."""
    length = src.shape[AXIS]
    x = MEMORY(src).reshape(-1, length, INNER)  # INNER is 1 if a row lies in one piece
    y = MEMORY(dst).reshape(-1, length, INNER)
    for row in range(len(x) * INNER):
        i, j = row // INNER, row % INNER
        largest = x[i, 0, j]
        for k in range(length):
            largest = max(largest, x[i, k, j])
        total = float32(0)
        for k in range(length):
            e = math.exp(x[i, k, j] - largest)
            y[i, k, j] = e
            total += e
        scale, log_total = float32(1) / total, math.log(total)
        for k in range(length):
            y[i, k, j] = x[i, k, j] - largest - log_total if IS_LOG else y[i, k, j] * scale


@njit(nogil=True, fastmath=True)
def vector_exp(src, dst):
    """Vectors: exp is written out, since a call to math.exp takes one number at a time.

    exp(z) is 2**n * exp(r), where n is the whole number nearest to z / log(2). The rest, r, is
    so small that six terms of its series do. fastmath lets the sum and the max use vectors too.
    """
    length = src.shape[AXIS]
    x = MEMORY(src).reshape(-1, length, INNER)  # INNER is 1 if a row lies in one piece
    y = MEMORY(dst).reshape(-1, length, INNER)
    for row in range(len(x) * INNER):
        i, j = row // INNER, row % INNER
        largest = x[i, 0, j]
        for k in range(length):
            largest = max(largest, x[i, k, j])
        total = float32(0)
        for k in range(length):
            z = x[i, k, j] - largest
            n = np.floor(z * float32(1 / math.log(2)) + float32(0.5))
            r = z - n * float32(math.log(2))
            series = float32(1 / 6) + r * (float32(1 / 24) + r * float32(1 / 120))
            series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * series))
            # A float32 keeps its exponent, plus 127, above 23 bits of fraction.
            power = np.int32((np.int32(max(n, float32(-127))) + 127) << 23).view(np.float32)
            e = series * power if n > -127 else float32(0)
            y[i, k, j] = e
            total += e
        scale, log_total = float32(1) / total, math.log(total)
        for k in range(length):
            y[i, k, j] = x[i, k, j] - largest - log_total if IS_LOG else y[i, k, j] * scale


@njit(nogil=True, fastmath=True, parallel=True)
def threads(src, dst):
    """Threads: the rows do not depend on each other, so prange deals them out to the cores."""
    length = src.shape[AXIS]
    x = MEMORY(src).reshape(-1, length, INNER)  # INNER is 1 if a row lies in one piece
    y = MEMORY(dst).reshape(-1, length, INNER)
    for row in prange(len(x) * INNER):
        i, j = row // INNER, row % INNER
        largest = x[i, 0, j]
        for k in range(length):
            largest = max(largest, x[i, k, j])
        total = float32(0)
        for k in range(length):
            z = x[i, k, j] - largest
            n = np.floor(z * float32(1 / math.log(2)) + float32(0.5))
            r = z - n * float32(math.log(2))
            series = float32(1 / 6) + r * (float32(1 / 24) + r * float32(1 / 120))
            series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * series))
            # A float32 keeps its exponent, plus 127, above 23 bits of fraction.
            power = np.int32((np.int32(max(n, float32(-127))) + 127) << 23).view(np.float32)
            e = series * power if n > -127 else float32(0)
            y[i, k, j] = e
            total += e
        scale, log_total = float32(1) / total, math.log(total)
        for k in range(length):
            y[i, k, j] = x[i, k, j] - largest - log_total if IS_LOG else y[i, k, j] * scale
