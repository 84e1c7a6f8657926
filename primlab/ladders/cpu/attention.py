"""Attention: each query's result is a mean of the values, weighted by a softmax of its scores."""

import math
from collections.abc import Iterator

import numpy as np
from numba import njit, prange
from numpy import float32, inf

from primlab.ladders.recipe import Function, Limit, Recipe
from primlab.ops import Attention
from primlab.ops.attention_descriptor import AttentionDescriptor

GROUP, DIAGONAL, SCALE, LOWEST = 1, 0, float32(1), np.finfo(float32).min


def MASK_AT(b: int, h: int, i: int, j: int) -> tuple[int, ...]:
    """What the name means in a ladder's file. A rung's has 0 where the mask is broadcast."""
    return b, h, i, j


def limits(problem: Attention) -> Iterator[Limit]:
    query, key, value, *mask = problem.dims
    if problem.ndims != 4:
        padded = [(1, 1, *own) for own in problem.dims]
        dims = [(math.prod(own[:-3]), *own[-3:]) for own in padded]
        plain = problem.replace(dims=dims, qtag="", ktag="", vtag="", dtag="")
        yield Limit(f"{problem.ndims} dims in place of 4", plain)
    elif key[:2] != value[:2] or key[0] != query[0]:
        heads = query[0], key[1]
        dims = [query, (*heads, *key[2:]), (*heads, *value[2:]), *mask]
        yield Limit("a broadcast key or value", problem.replace(dims=dims))


def constants(descriptor: AttentionDescriptor) -> dict[str, object]:
    attend = descriptor.attend
    found: dict[str, object] = {
        "GROUP": attend.query.md.dims[1] // attend.key.md.dims[1],
        "DIAGONAL": attend.keys if attend.diagonal is None else attend.diagonal,
        "SCALE": float32(attend.scale),
        "LOWEST": LOWEST,
    }
    if attend.mask:
        index = (
            a if size > 1 else "0" for a, size in zip("bhij", attend.mask.md.dims, strict=True)
        )
        found["MASK_AT"] = Function("b, h, i, j", f"return {', '.join(index)}")
    return found


_OPTIONS = "dir", "qtag", "ktag", "vtag", "dtag", "mask", "scale"
RECIPE = Recipe(__file__, _OPTIONS, limits, constants)


@njit(nogil=True)
def naive(query, key, value, mask, dst):
    """The definition: a head's whole matrix of scores, its softmax, and that times the values.

    GROUP heads share their keys and values. Query i sees the keys up to i + DIAGONAL.
    """
    B, H, Q, D = query.shape
    K, V = value.shape[2:]
    scores = np.empty((Q, K), float32)  # grows with the square of the length
    for head in range(B * H):
        b, h = head // H, head % H
        q, k, v = query[b, h], key[b, h // GROUP], value[b, h // GROUP]  # k is (D, K)
        for i in range(Q):
            for j in range(K):
                score = float32(0)
                for d in range(D):
                    score += q[i, d] * k[d, j]
                score *= SCALE
                score += mask[MASK_AT(b, h, i, j)]
                scores[i, j] = score if j <= i + DIAGONAL else float32(-inf)
        for i in range(Q):
            largest, total = LOWEST, float32(0)  # from -inf, a hidden row would give NaN
            for j in range(K):
                largest = max(largest, scores[i, j])
            for j in range(K):
                scores[i, j] = math.exp(scores[i, j] - largest)
                total += scores[i, j]
            for j in range(K):
                scores[i, j] /= max(total, float32(1))  # under 1 only if no key is seen
        for i in range(Q):
            for c in range(V):
                mean = float32(0)
                for j in range(K):
                    mean += scores[i, j] * v[j, c]
                dst[b, h, i, c] = mean


@njit(nogil=True)
def one_row(query, key, value, mask, dst):
    """One row at a time: a query is finished before the next starts, so one row of scores will do.

    That row stays in the cache, and it ends where a causal mask starts to hide the keys.
    """
    B, H, Q, D = query.shape
    K, V = value.shape[2:]
    scores, sums = np.empty(K, float32), np.empty(V, float32)
    for head in range(B * H):
        b, h = head // H, head % H
        q, k, v = query[b, h], key[b, h // GROUP], value[b, h // GROUP]  # k is (D, K)
        for i in range(Q):
            seen = min(K, i + DIAGONAL + 1)
            largest, total = LOWEST, float32(0)
            for j in range(seen):
                score = float32(0)
                for d in range(D):
                    score += q[i, d] * k[d, j]
                score *= SCALE
                score += mask[MASK_AT(b, h, i, j)]
                scores[j], largest = score, max(largest, score)
            sums[:] = 0
            for j in range(seen):
                weight = math.exp(scores[j] - largest)
                total += weight
                for c in range(V):
                    sums[c] += weight * v[j, c]
            for c in range(V):
                dst[b, h, i, c] = sums[c] / max(total, float32(1))


@njit(nogil=True)
def online_softmax(query, key, value, mask, dst):
    """The online softmax: each score is used at once, against the largest so far, and none is kept.

    When a larger one comes, exp(old - new) shrinks the sums to what they would have been with it.
    That saves no time yet, but the keys may now be taken a few at a time.
    """
    B, H, Q, D = query.shape
    K, V = value.shape[2:]
    sums = np.empty(V, float32)
    for head in range(B * H):
        b, h = head // H, head % H
        q, k, v = query[b, h], key[b, h // GROUP], value[b, h // GROUP]  # k is (D, K)
        for i in range(Q):
            largest, total = LOWEST, float32(0)
            sums[:] = 0
            for j in range(min(K, i + DIAGONAL + 1)):
                score = float32(0)
                for d in range(D):
                    score += q[i, d] * k[d, j]
                score *= SCALE
                score += mask[MASK_AT(b, h, i, j)]
                if score > largest:
                    shrink = math.exp(largest - score)
                    largest, total = score, total * shrink
                    for c in range(V):
                        sums[c] *= shrink
                weight = math.exp(score - largest)
                total += weight
                for c in range(V):
                    sums[c] += weight * v[j, c]
            for c in range(V):
                dst[b, h, i, c] = sums[c] / max(total, float32(1))


@njit(nogil=True, fastmath={"reassoc", "contract"})
def tiles(query, key, value, mask, dst):
    """Tiles: 128 keys and values are copied, and stay in the cache while 64 queries pass.

    Each inner loop runs along the tile, in vector code. Full fastmath would rule out a -inf mask.
    """
    B, H, Q, D = query.shape
    K, V = value.shape[2:]
    count = (Q + 63) // 64
    for task in range(B * H * count):
        b, h, i0 = task // count // H, task // count % H, task % count * 64
        q, k, v = query[b, h, i0 : i0 + 64], key[b, h // GROUP], value[b, h // GROUP]
        largest, total = np.full(len(q), LOWEST, float32), np.zeros(len(q), float32)
        scores, sums = np.empty(128, float32), np.zeros((len(q), V), float32)
        for j0 in range(0, min(K, i0 + len(q) + DIAGONAL), 128):  # hidden tiles are skipped
            keys = np.ascontiguousarray(k[:, j0 : j0 + 128])  # (D, 128)
            values = np.ascontiguousarray(v[j0 : j0 + 128].T)  # (V, 128)
            for i in range(len(q)):
                seen, new = min(keys.shape[1], i0 + i + DIAGONAL + 1 - j0), largest[i]
                scores[:] = 0
                for d in range(D):
                    factor = q[i, d]
                    for j in range(seen):
                        scores[j] += factor * keys[d, j]
                for j in range(seen):
                    scores[j] *= SCALE
                    scores[j] += mask[MASK_AT(b, h, i0 + i, j0 + j)]
                    new = max(new, scores[j])
                shrink = math.exp(largest[i] - new)  # once a tile, and no longer once a key
                largest[i], total[i] = new, total[i] * shrink
                for j in range(seen):
                    scores[j] = math.exp(scores[j] - new)
                    total[i] += scores[j]
                for c in range(V):
                    more = float32(0)
                    for j in range(seen):
                        more += scores[j] * values[c, j]
                    sums[i, c] = sums[i, c] * shrink + more
        for i in range(len(q)):
            for c in range(V):
                dst[b, h, i0 + i, c] = sums[i, c] / max(total[i], float32(1))


@njit(nogil=True, fastmath={"reassoc", "contract"}, parallel=True)
def threads(query, key, value, mask, dst):
    """Threads: prange deals the tiles of queries out to the cores, each with sums of its own."""
    B, H, Q, D = query.shape
    K, V = value.shape[2:]
    count = (Q + 63) // 64
    for task in prange(B * H * count):
        b, h, i0 = task // count // H, task // count % H, task % count * 64
        q, k, v = query[b, h, i0 : i0 + 64], key[b, h // GROUP], value[b, h // GROUP]
        largest, total = np.full(len(q), LOWEST, float32), np.zeros(len(q), float32)
        scores, sums = np.empty(128, float32), np.zeros((len(q), V), float32)
        for j0 in range(0, min(K, i0 + len(q) + DIAGONAL), 128):  # hidden tiles are skipped
            keys = np.ascontiguousarray(k[:, j0 : j0 + 128])  # (D, 128)
            values = np.ascontiguousarray(v[j0 : j0 + 128].T)  # (V, 128)
            for i in range(len(q)):
                seen, new = min(keys.shape[1], i0 + i + DIAGONAL + 1 - j0), largest[i]
                scores[:] = 0
                for d in range(D):
                    factor = q[i, d]
                    for j in range(seen):
                        scores[j] += factor * keys[d, j]
                for j in range(seen):
                    scores[j] *= SCALE
                    scores[j] += mask[MASK_AT(b, h, i0 + i, j0 + j)]
                    new = max(new, scores[j])
                shrink = math.exp(largest[i] - new)  # once a tile, and no longer once a key
                largest[i], total[i] = new, total[i] * shrink
                for j in range(seen):
                    scores[j] = math.exp(scores[j] - new)
                    total[i] += scores[j]
                for c in range(V):
                    more = float32(0)
                    for j in range(seen):
                        more += scores[j] * values[c, j]
                    sums[i, c] = sums[i, c] * shrink + more
        for i in range(len(q)):
            for c in range(V):
                dst[b, h, i0 + i, c] = sums[i, c] / max(total[i], float32(1))
