"""Matrix products, attention and convolutions."""

import functools

import torch
from torch import Tensor, backends

from primlab.interop.torch.layer import (
    Entry,
    Layer,
    Op,
    dims,
    dt,
    layer,
    layouts,
    per_dim,
    ranked,
    require,
    tag,
    unexpanded,
)
from primlab.ops import Attention, Conv, Deconv, Matmul


def _fpmath(src: Tensor, kind: str) -> str:
    """The narrower type that torch's settings let an f32 "matmul" or "conv" use."""
    on_card = backends.cudnn if kind == "conv" else backends.cuda
    allowed = getattr(on_card if src.is_cuda else backends.mkldnn, kind).fp32_precision
    return allowed if src.dtype == torch.float32 and allowed in ("tf32", "bf16") else "strict"


def _matmul(op: Op, src: Tensor, wei: Tensor, added: Tensor | None = None, then: str = "") -> Layer:
    """`beta * added + alpha * src @ wei`, and `then` a post-op."""
    dst, alpha, beta = op.result, getattr(op, "alpha", 1), getattr(op, "beta", 0)
    if wei.ndim == 1:
        wei, dst, added = wei[:, None], dst[:, None], None if added is None else added[..., None]
    options = layouts("any", stag=src, wtag=wei, dtag=dst)
    options["fpmath"] = _fpmath(src, "matmul")
    steps, bias, old = [f"linear:{alpha}"] * (alpha != 1), None, None
    if added is not None and alpha == beta == 1:
        bias = unexpanded(ranked(added, dst.ndim))
        mask = sum(1 << d for d, size in enumerate(bias.shape) if size > 1)
        options |= {"bia_dt": dt(bias), "bia_mask": mask}
    elif added is not None and beta:
        old = added.expand_as(dst)
        steps.append(f"sum:{beta}")
    post_ops = "+".join(filter(None, (*steps, then)))
    problem = Matmul(dims(src), dims(wei), dt=dt(src, wei, dst), post_ops=post_ops, **options)
    return layer(problem, dst, src=src, wei=wei, bia=bias, dst=old)


def _addmm_activation(op: Op) -> Layer:
    gelu = "gelu_tanh" if op.result.is_cuda else "gelu_erf"  # cuBLAS has only the first
    return _matmul(op, op.mat1, op.mat2, op.self, gelu if op.use_gelu else "relu")


def _attention(op: Op, mask: Tensor | None = None, corner: str = "top_left") -> Layer:
    require(not op.dropout_p, "attention with dropout")
    query, key, value, dst = op.query, op.key.mT, op.value, op.result[0]
    shapes = [dims(query), dims(key), dims(value)]
    options = layouts("abx", qtag=query, ktag=key, vtag=value, dtag=dst)
    strides: tuple[int, ...] = ()
    if mask is not None:
        mask = unexpanded(ranked(mask, query.ndim))
        shapes.append(dims(mask))
        options |= {"mask": "buffer", "mdt": dt(mask)}
        strides = () if mask.is_contiguous() else mask.stride()
    options["strides"] = (*options["strides"], strides)
    if op.is_causal:
        options["mask"] = f"causal_{corner if query.shape[-2] != key.shape[-1] else 'top_left'}"
    if op.scale is not None and abs(op.scale * query.shape[-1] ** 0.5 - 1) > 1e-12:
        options["scale"] = f"mul:{op.scale}"
    problem = Attention(*shapes, dt=dt(query, key, value, dst), **options)
    return layer(problem, dst, query=query, key=key, value=value, mask=mask)


def _weights(op: Op, weight: Tensor) -> Tensor:
    """(groups, oc, ic, kernel...). torch has no dim for the groups, and ic first if transposed."""
    grouped = weight.unflatten(0, (op.groups, -1))
    grouped = grouped.transpose(1, 2) if op.transposed else grouped
    return grouped if op.groups > 1 else grouped[0]


def _convolution(op: Op, src: Tensor, wei: Tensor, dst: Tensor, **options: str) -> Conv | Deconv:
    count = src.ndim - 2
    padding = per_dim(op.padding, count)
    extra = per_dim(op.output_padding, count) if op.transposed else (0,) * count
    right = tuple(left - more for left, more in zip(padding, extra, strict=True))
    return (Deconv if op.transposed else Conv)(
        dims(src),
        oc=dst.shape[1],
        groups=op.groups * (op.groups > 1),
        kernel=dims(wei)[-count:],
        stride=per_dim(op.stride, count),
        padding=padding,
        padding_right=() if right == padding else right,
        dilation=tuple(step - 1 for step in per_dim(op.dilation, count)),
        dt=dt(src, wei, dst),
        stag=tag(src),
        wtag=tag(wei),
        dtag=tag(dst),
        fpmath=_fpmath(src, "conv"),
        **options,
    )


def _forward(op: Op) -> Layer:
    wei = _weights(op, op.weight)
    bias = {} if op.bias is None else {"bia_dt": dt(op.bias)}
    problem = _convolution(op, op.input, wei, op.result, dir="FWD_I", **bias)
    return layer(problem, op.result, src=op.input, wei=wei, bia=op.bias)


def _backward(op: Op) -> list[Layer]:
    """One op in torch, and a problem each for the gradients of the data and of the weights."""
    wanted = zip(op.result, op.output_mask, strict=True)
    diff_src, diff_wei, diff_bias = (made if is_wanted else None for made, is_wanted in wanted)
    require(diff_wei is not None or diff_bias is None, "convolution for a bias's gradient alone")
    window = op.stride, op.padding, op.dilation, op.transposed, op.output_padding, op.groups
    given = op.grad_output, op.input, op.weight, op.bias_sizes, *window
    again = functools.partial(torch.ops.aten.convolution_backward, *given)
    parts = []
    if diff_src is not None:
        wei = _weights(op, op.weight)
        problem = _convolution(op, diff_src, wei, op.grad_output, dir="BWD_D")
        part = layer(problem, {"diff_src": diff_src}, diff_dst=op.grad_output, wei=wei)
        parts.append(part._replace(alone=lambda: again([True, False, False])))
    if diff_wei is not None:
        diff_wei = _weights(op, diff_wei)
        made = {"diff_wei": diff_wei, "diff_bias": diff_bias}
        bias = {"dir": "BWD_W"} if diff_bias is None else {"dir": "BWD_WB", "bia_dt": dt(diff_bias)}
        problem = _convolution(op, op.input, diff_wei, op.grad_output, **bias)
        part = layer(problem, made, src=op.input, diff_dst=op.grad_output)
        parts.append(part._replace(alone=lambda: again([False, *op.output_mask[1:]])))
    return parts


ENTRIES: dict[str, Entry] = {
    "mm": lambda op: _matmul(op, op.self, op.mat2),
    "bmm": lambda op: _matmul(op, op.self, op.mat2),
    "mv": lambda op: _matmul(op, op.self, op.vec),
    "addmm": lambda op: _matmul(op, op.mat1, op.mat2, op.self),
    "addmv": lambda op: _matmul(op, op.mat, op.vec, op.self),
    "baddbmm": lambda op: _matmul(op, op.batch1, op.batch2, op.self),
    "_addmm_activation": _addmm_activation,
    "_scaled_dot_product_flash_attention_for_cpu": lambda op: _attention(op, op.attn_mask),
    "_scaled_dot_product_flash_attention": lambda op: _attention(op, corner="bottom_right"),
    "_scaled_dot_product_efficient_attention": lambda op: _attention(op, op.attn_bias),
    "_scaled_dot_product_cudnn_attention": lambda op: _attention(op, op.attn_bias),
    "convolution": _forward,
    "_convolution": _forward,
    "convolution_backward": _backward,
}
