"""Attention in NumPy, step by step, and in torch as `scaled_dot_product_attention`."""

import math
from typing import Any

import numpy as np

from primlab.measure.baselines.layer import Arrays, Call, Layer
from primlab.ops.attention_descriptor import AttentionDescriptor
from primlab.ops.attention_pass import Attend
from primlab.words import listed


def _grouped_product(x: np.ndarray, shared: np.ndarray, out: np.ndarray) -> None:
    """Each head of `shared` serves a group of those of `x`. Splitting a dim copies nothing."""
    if x.ndim > 2:
        x, out = (y.reshape(*y.shape[:-3], shared.shape[-3], -1, *y.shape[-2:]) for y in (x, out))
        shared = shared[..., np.newaxis, :, :]
    np.matmul(x, shared, out=out)


def _numpy(descriptor: AttentionDescriptor, a: Arrays, _: Any) -> Call:
    attend, dst, mask = descriptor.attend, a["dst"], a.get("mask")
    scores = np.empty((*attend.batch, attend.queries, attend.keys), dst.dtype)
    hidden = [mask == 0] if attend.is_mask_boolean else []
    if attend.diagonal is not None:
        hidden.append(~np.tri(attend.queries, attend.keys, attend.diagonal, bool))
    lowest = np.finfo(dst.dtype).min

    def call() -> Arrays:
        _grouped_product(a["query"], a["key"], scores)
        np.multiply(scores, attend.scale, out=scores)
        if mask is not None and not attend.is_mask_boolean:
            np.add(scores, mask, out=scores)
        for where in hidden:
            np.copyto(scores, -np.inf, where=where)
        np.subtract(scores, scores.max(-1, keepdims=True, initial=lowest), out=scores)
        _grouped_product(np.exp(scores, out=scores), a["value"], dst)
        return {"dst": np.divide(dst, np.maximum(scores.sum(-1, keepdims=True), 1), out=dst)}

    return call


def _needs_buffer(attend: Attend) -> bool:
    """Whether a causal mask hides keys in a way that `is_causal` cannot say."""
    hides = attend.keys_seen(0) < attend.keys
    return hides and (attend.diagonal != 0 or attend.mask is not None)


def _torch(descriptor: AttentionDescriptor, a: Arrays, torch: Any) -> Call:
    """Its fused kernels want four dims, one batch, and each head's vector contiguous."""
    attend, outer = descriptor.attend, descriptor.attend.batch[:-1]

    def four_dims(x: Any) -> Any:
        if math.prod(x.shape[:-3]) > 1:
            x = x.expand(*outer, *x.shape[-3:])
        x = x.reshape(-1, *(1, *x.shape)[-3:])
        return x if x.stride(-1) == 1 else x.clone(memory_format=torch.contiguous_format)

    sources = (four_dims(x) for x in (a["query"], a["key"].mT, a["value"]))
    q, k, v = (x.expand(math.prod(outer), -1, -1, -1) for x in sources)
    mask = a.get("mask")
    if mask is not None:
        mask = four_dims(mask != 0 if attend.is_mask_boolean else mask.to(q.dtype))
    if _needs_buffer(attend):
        seen = q.new_ones((attend.queries, attend.keys), dtype=torch.bool).tril(attend.diagonal)
        if mask is None:
            mask = seen
        else:
            mask = mask & seen if attend.is_mask_boolean else torch.where(seen, mask, -math.inf)
    options = {
        "is_causal": mask is None and attend.keys_seen(0) < attend.keys,
        "scale": attend.scale,
        "enable_gqa": not q.shape[1] == k.shape[1] == v.shape[1],
    }
    function, dims = torch.nn.functional.scaled_dot_product_attention, attend.dst.md.dims
    return lambda: {"dst": function(q, k, v, mask, **options).reshape(dims)}


def _remarks(descriptor: AttentionDescriptor) -> list[str]:
    attend = descriptor.attend
    vectors = (attend.query, -1), (attend.key, -2), (attend.value, -1)
    moved = listed([own.name for own, d in vectors if attend.strides(own)[d] > 1])
    remarks = [f"it gets {moved} with each vector contiguous, outside the timing"] * bool(moved)
    return remarks + ["it gets the causal mask as a buffer"] * _needs_buffer(attend)


def _scores(descriptor: AttentionDescriptor) -> int:
    attend = descriptor.attend
    return attend.heads * attend.queries * attend.keys


def _torch_scratch(descriptor: AttentionDescriptor, backend: str) -> int:
    """Its math backend holds the scores twice, in f32. Unequal head sizes may end up there."""
    attend = descriptor.attend
    is_math = backend == "math" or (not backend and attend.head_size != attend.value_size)
    masks = attend.queries * attend.keys * _needs_buffer(attend)
    return 5 * _scores(descriptor) if is_math else 4 * masks


_LAYER = Layer(
    _numpy,
    _torch,
    parameters=("mask",),
    narrowed_by_torch=("mask",),
    numpy_scratch=lambda descriptor: 2 * _scores(descriptor),
    torch_scratch=_torch_scratch,
    torch_remarks=_remarks,
)
LAYERS = {AttentionDescriptor: _LAYER}
