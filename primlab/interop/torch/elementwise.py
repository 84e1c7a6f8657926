"""Eltwise and binary ops, copies and concatenation."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from primlab.interop.torch.layer import (
    FLOATS,
    Entry,
    Layer,
    Op,
    any_type,
    dims,
    dt,
    layer,
    layouts,
    ranked,
    require,
    tag,
    unexpanded,
)
from primlab.ops import Binary, Concat, Eltwise, Prelu, Reorder


def _eltwise(op: Op, alg: str, alpha: Any = 0, beta: Any = 0) -> Layer:
    require(all(isinstance(x, int | float) for x in (alpha, beta)), f"{alg} with such parameters")
    result = ranked(op.result, 1)
    make = partial(Eltwise, dims(result), dt=dt(result), alg=alg, alpha=alpha, beta=beta)
    if not hasattr(op, "grad_output"):
        src = ranked(op.self, 1)
        problem = make(dir="FWD_I", dt=dt(src), tag=tag(src), inplace=op.inplace)
        return layer(problem, result, src=src)
    kept = ranked(op.output if hasattr(op, "output") else op.self, 1)
    inputs = {"dst" if alg.endswith("_dst") else "src": kept, "diff_dst": ranked(op.grad_output, 1)}
    return layer(make(dir="BWD_D", tag=tag(kept)), {"diff_src": result}, **inputs)


def _plain(alg: str, alpha: float = 0, beta: float = 0) -> Entry:
    return lambda op: _eltwise(op, alg, alpha, beta)


def _gelu(op: Op) -> Layer:
    return _eltwise(op, "gelu_tanh" if op.approximate == "tanh" else "gelu_erf")


def _elu(op: Op) -> Layer:
    require(op.scale == op.input_scale == 1, "scaled elu")
    if hasattr(op, "is_result"):
        op.output = op.self_or_result
    return _eltwise(op, "elu_dst" if getattr(op, "is_result", False) else "elu", op.alpha)


def _leaky_relu(op: Op) -> Layer:
    return _eltwise(op, "relu" + "_dst" * getattr(op, "self_is_result", False), op.negative_slope)


def _softplus(op: Op) -> Layer:
    require(op.threshold >= 20, "softplus that turns linear early")  # past 20, f32 cannot tell
    return _eltwise(op, "soft_relu", op.beta)


def _threshold_backward(op: Op) -> Layer:
    require(op.threshold == 0, "threshold but 0")
    return _eltwise(op, "relu")


def _clamp(op: Op) -> Layer:
    low, high = getattr(op, "min", None), getattr(op, "max", None)
    return _eltwise(
        op, "clip", -math.inf if low is None else low, math.inf if high is None else high
    )


def _pow(op: Op) -> Layer:
    require(not isinstance(op.exponent, Tensor), "power with a tensor of exponents")
    return _eltwise(op, "square") if op.exponent == 2 else _eltwise(op, "pow", 1, op.exponent)


def _operand(value: Any, result: Tensor) -> Tensor:
    """A number is a tensor of one element, with the precision that torch computes in."""
    if isinstance(value, Tensor) and (value.ndim or value.device == result.device):
        return ranked(value, result.ndim)
    require(not isinstance(value, complex), "complex numbers")
    dtype = torch.float64 if result.dtype == torch.float64 else torch.float32
    return ranked(torch.as_tensor(value, dtype=dtype, device=result.device), result.ndim)


def _binary(op: Op, alg: str, first: Any, second: Any, when: Any = None, **options: Any) -> Layer:
    dst = ranked(op.result, 1)
    sources = [_operand(own, dst) for own in (first, second, when) if own is not None]
    compact = [unexpanded(source) for source in sources]
    if torch.broadcast_shapes(*map(dims, compact)) == dst.shape:
        sources = compact
    src0, src1, *condition = sources
    is_comparison = dst.dtype == torch.bool and alg in ("ge", "gt", "le", "lt", "eq", "ne")
    if is_comparison:  # which torch makes in the type that the two promote to
        common = torch.result_type(first, second)
        require(common in FLOATS, f"arithmetic like torch's on {common}")
        src0, src1 = (own.to(common) if own.numel() == 1 else own for own in (src0, src1))
    found = layouts("any", first=src0, second=src1, dtag=dst)
    tags = found.pop("first").replace("any", "abx"), found.pop("second"), *map(tag, condition)
    problem = Binary(
        *map(dims, sources),
        alg=alg,
        sdt=[any_type(own) if own.dtype == torch.bool else dt(own) for own in (src0, src1)],
        ddt="u8" if is_comparison else dt(dst),
        stag=tags,
        inplace=op.inplace and first is op.self and "post_ops" not in options,
        **found,
        **options,
    )
    return layer(problem, dst, src0=src0, src1=src1, src2=condition[0] if condition else None)


def _arithmetic(alg: str, op: Op, is_swapped: bool = False) -> Layer:
    require(getattr(op, "rounding_mode", None) is None, "division that rounds")
    alpha, pair = getattr(op, "alpha", 1), (op.self, op.other)
    scales = f"src1:common:{alpha}" if alpha != 1 else ""
    return _binary(op, alg, *(pair[::-1] if is_swapped else pair), scales=scales)


def _added_to(alg: str, op: Op) -> Layer:
    """`self + value * (tensor1 alg tensor2)`"""
    post_ops = f"linear:{op.value}+" * (op.value != 1) + "sum"
    found = _binary(op, alg, op.tensor1, op.tensor2, post_ops=post_ops)
    return found._replace(inputs={**found.inputs, "dst": op.self.expand_as(found.outputs["dst"])})


def _lerp(op: Op) -> Layer:
    require(not isinstance(op.weight, Tensor), "lerp with a tensor of weights")
    scales = f"src0:common:{1 - op.weight}+src1:common:{op.weight}"
    return _binary(op, "add", op.self, op.end, scales=scales)


def _split_heads(op: Op) -> Layer:
    """Adds the bias to the queries, keys and values, scales the first, and puts the heads first."""
    src = op.qkv.unflatten(-1, (3, op.num_heads, -1))  # (batch, token, 3, head, size)
    bias, dst = (
        op.qkv_bias.view(1, 1, *src.shape[2:]),
        torch.stack(op.result).permute(1, 3, 0, 2, 4),
    )
    factors = torch.tensor([src.shape[-1] ** -0.5, 1, 1], dtype=torch.float32, device=src.device)
    found = _binary(Op(result=dst, inplace=False), "add", src, bias, post_ops="mul:f32:4")
    return found._replace(inputs={**found.inputs, "post_ops.0": factors.view(1, 1, 3, 1, 1)})


def _prelu(op: Op) -> Layer:
    src, wei = ranked(op.self, 1), unexpanded(ranked(op.weight, op.self.ndim))
    problem = Prelu(dims(src), dims(wei), sdt=dt(src, wei), stag=(tag(src), "abx"))
    return layer(problem, ranked(op.result, 1), src=src, wei=wei)


def _copy(op: Op, src: Any) -> Layer:
    dst = ranked(op.result, 1)
    require(isinstance(src, Tensor) and src.device == dst.device, "copy between devices")
    require(src.dtype == dst.dtype or dst.dtype in FLOATS, f"cast like torch's to {dst.dtype}")
    src = src.expand_as(dst)
    options = layouts("abx", stag=src, dtag=dst)
    return layer(Reorder(dims(dst), sdt=any_type(src), ddt=any_type(dst), **options), dst, src=src)


def _pixels(deep: Tensor, wide: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    """Both ends of a pixel shuffle as (..., channel, down, across, row, column)."""
    wide = wide.unflatten(-1, (-1, factor)).unflatten(-3, (-1, factor))
    return deep.unflatten(-3, (-1, factor, factor)), wide.movedim((-3, -1), (-4, -3))


def _pixel_shuffle(op: Op) -> Layer:
    src, dst = _pixels(op.self, op.result, op.upscale_factor)
    return _copy(Op(result=dst), src)


def _pixel_unshuffle(op: Op) -> Layer:
    dst, src = _pixels(op.result, op.self, op.downscale_factor)
    return _copy(Op(result=dst), src)


def _channel_shuffle(op: Op) -> Layer:
    src = op.self.unflatten(1, (op.groups, -1)).transpose(1, 2)
    return _copy(Op(result=op.result.unflatten(1, (-1, op.groups))), src)


def _fill(op: Op) -> Layer:
    """A copy of one element to all."""
    return _copy(op, op.result[(0,) * op.result.ndim].clone())


def _cat(op: Op) -> Layer:
    dst, sources = op.result, [source for source in op.tensors if source.numel()]
    if len(sources) == 1:
        return _copy(op, sources[0])
    require(all(source.dtype == dst.dtype for source in sources), "concat of mixed types")
    options = {"sdt": any_type(dst), "ddt": any_type(dst), "axis": op.dim % dst.ndim}
    problem = Concat(*map(dims, sources), stag=tuple(map(tag, sources)), dtag=tag(dst), **options)
    return layer(problem, dst, **{f"src{place}": own for place, own in enumerate(sources)})


_BOTH_WAYS: dict[str, Entry] = {
    "gelu": _gelu,
    "silu": _plain("swish", 1),
    "mish": _plain("mish"),
    "elu": _elu,
    "leaky_relu": _leaky_relu,
    "softplus": _softplus,
    "hardsigmoid": _plain("hardsigmoid", 1 / 6, 0.5),
    "hardswish": _plain("hardswish", 1 / 6, 0.5),
    "hardtanh": lambda op: _eltwise(op, "clip_v2", op.min_val, op.max_val),
}
ENTRIES: dict[str, Entry] = {
    **_BOTH_WAYS,
    **{f"{name}_backward": entry for name, entry in _BOTH_WAYS.items()},
    **{name: _plain(name) for name in ("relu", "tanh", "abs", "sqrt", "exp", "log")},
    "threshold_backward": _threshold_backward,
    "tanh_backward": _plain("tanh_dst"),
    "sigmoid": _plain("logistic"),
    "sigmoid_backward": _plain("logistic_dst"),
    "neg": _plain("linear", -1),
    "rsqrt": _plain("pow", 1, -0.5),
    "reciprocal": _plain("pow", 1, -1),
    "pow": _pow,
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _clamp),
    **{name: partial(_arithmetic, name) for name in ("add", "sub", "mul", "div")},
    **{name: partial(_arithmetic, name) for name in ("ge", "gt", "le", "lt", "eq", "ne")},
    "rsub": partial(_arithmetic, "sub", is_swapped=True),
    "maximum": partial(_arithmetic, "max"),
    "minimum": partial(_arithmetic, "min"),
    "addcmul": partial(_added_to, "mul"),
    "addcdiv": partial(_added_to, "div"),
    "lerp": _lerp,
    "where": lambda op: _binary(op, "select", op.self, op.other, op.condition),
    "masked_fill": lambda op: _binary(op, "select", op.value, op.self, op.mask),
    "_transform_bias_rescale_qkv": _split_heads,
    "_prelu_kernel": _prelu,
    "clone": lambda op: _copy(op, op.self),
    "_to_copy": lambda op: _copy(op, op.self),
    "copy": lambda op: _copy(op, op.src),
    **dict.fromkeys(("fill", "zero", "full", "zeros", "ones"), _fill),
    **dict.fromkeys(("full_like", "zeros_like", "ones_like", "new_zeros"), _fill),
    "cat": _cat,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "channel_shuffle": _channel_shuffle,
}
