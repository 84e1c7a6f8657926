"""Layer, batch and group norm in NumPy and torch."""

import math
from typing import Any

import numpy as np

from primlab.measure.baselines.layer import Arrays, Call, Layer, Spelling
from primlab.ops.batch_norm import BatchNormBackwardDescriptor, BatchNormDescriptor
from primlab.ops.group_norm import GroupNormBackwardDescriptor, GroupNormDescriptor
from primlab.ops.layer_norm import LayerNormBackwardDescriptor, LayerNormDescriptor
from primlab.ops.norm import STATISTICS, WEIGHTS, NormDescriptor

_GRADIENTS = ("diff_src", "diff_scale", "diff_shift")


def _over_axes(norm: NormDescriptor, arrays: Arrays) -> tuple[Arrays, tuple[int, ...]]:
    """Views with a dim for each axis, such as (n, g, c, h, w), and the dims that share a mean."""
    sizes, views = norm.axes.sizes, {}
    for name, array in arrays.items():
        own = norm.index_map.axes_of(name)
        views[name] = array.reshape([size if axis in own else 1 for axis, size in sizes.items()])
    return views, tuple(d for d, axis in enumerate(sizes) if axis in norm.axes.shared)


def _affine(y: np.ndarray, a: Arrays, factor: np.ndarray, out: Any = None) -> np.ndarray:
    """From the centred src up to the relu. Small factors are multiplied with each other first."""
    factors: list[Any] = [factor, a["scale"]] if "scale" in a else [factor]
    if np.broadcast(*factors).size < y.size:
        factors = [math.prod(factors)]
    for own in factors:
        y = out = np.multiply(y, own, out=out)
    for name in filter(a.__contains__, ("shift", "src1")):
        y += a[name]
    return y


def _numpy_forward(norm: NormDescriptor, arrays: Arrays, _: Any) -> Call:
    a, shared = _over_axes(norm, arrays)
    a |= {name: a[name].astype(a["src"].dtype) for name in a.keys() & WEIGHTS}
    is_given = "G" in norm.flags

    def call() -> Arrays:
        y = a["src"]
        if "M" not in norm.flags:
            mean = a["mean"] if is_given else y.mean(shared, keepdims=True, out=a.get("mean"))
            y = np.subtract(y, mean, out=a["dst"])
        variance: Any = a.get("variance")
        if not is_given:
            variance = np.square(y).mean(shared, keepdims=True, out=variance)
        y = _affine(y, a, 1 / np.sqrt(variance + norm.eps), a["dst"])
        if norm.has_relu:
            np.maximum(y, 0, out=y)
        return {}

    return call


def _numpy_backward(norm: NormDescriptor, arrays: Arrays, _: Any) -> Call:
    a, shared = _over_axes(norm, arrays)
    a |= {name: a[name].astype(a["src"].dtype) for name in a.keys() & {"scale", "shift"}}
    factor, dims = 1 / np.sqrt(a["variance"] + norm.eps), arrays["src"].shape
    mask = _affine(a["src"] - a["mean"], a, factor) > 0 if norm.has_relu else None

    def call() -> Arrays:
        dy = a["diff_dst"] if mask is None else a["diff_dst"] * mask
        found = {"diff_src1": dy.reshape(dims)} if "diff_src1" in a else {}
        if "G" not in norm.flags or "diff_scale" in a:
            y = (a["src"] - a["mean"] if "mean" in a else a["src"]) * factor
        for name in a.keys() & _GRADIENTS[1:]:
            others = tuple(d for d, size in enumerate(a[name].shape) if size == 1)
            found[name] = (dy * y if name == "diff_scale" else dy).sum(others).reshape(-1)
        dx = dy * a["scale"] if "scale" in a else dy
        if "G" not in norm.flags:
            y *= (dx * y).mean(shared, keepdims=True)
            if "M" not in norm.flags:
                y += dx.mean(shared, keepdims=True)
            dx = np.subtract(dx, y, out=y)
        np.multiply(dx, factor, out=a["diff_src"])
        return found

    return call


def _wide(x: Any, torch: Any) -> Any:
    return torch.promote_types(x.dtype, torch.float32)


def _weight_type(x: Any, torch: Any) -> Any:
    """Beside 16-bit data, layer and group norm take f32 weights only on a CPU."""
    return x.dtype if x.is_cuda else _wide(x, torch)


def _weights(a: Arrays, dtype: Any) -> list[Any]:
    return [a[name].to(dtype) if name in a else None for name in ("scale", "shift")]


def _torch_layer_norm(norm: NormDescriptor, a: Arrays, torch: Any) -> Call:
    x, functional = a["src"], torch.nn.functional
    row, is_rms = x.shape[-1:], "M" in norm.flags
    scale, shift = _weights(a, x.dtype if is_rms else _weight_type(x, torch))
    if not is_rms:
        return lambda: {"dst": functional.layer_norm(x, row, scale, shift, norm.eps)}
    if shift is None:
        return lambda: {"dst": functional.rms_norm(x, row, scale, norm.eps)}
    return lambda: {"dst": functional.rms_norm(x, row, scale, norm.eps).add_(shift)}


def _torch_group_norm(norm: GroupNormDescriptor, a: Arrays, torch: Any) -> Call:
    x = a["src"]
    scale, shift = _weights(a, _weight_type(x, torch))
    return lambda: {"dst": torch.group_norm(x, norm.groups, scale, shift, norm.eps)}


def _torch_batch_norm(norm: NormDescriptor, a: Arrays, torch: Any) -> Call:
    x, is_given = a["src"], "G" in norm.flags or norm.is_backward
    dtype = _wide(x, torch)
    given = [a[name].to(dtype) if is_given else None for name in STATISTICS]
    arguments = x, *_weights(a, dtype), *given, not is_given, 0.0, norm.eps, True

    def call() -> Arrays:
        y = torch.batch_norm(*arguments)
        y = y.add_(a["src1"]) if "src1" in a else y
        return {"dst": y.relu_() if norm.has_relu else y}

    return call


def _saved(norm: NormDescriptor, a: Arrays, dtype: Any) -> list[Any]:
    """What a forward pass keeps for the backward one: the mean, and the inverse deviation."""
    inverse = (a["variance"].double() + norm.eps).rsqrt()
    return [own.to(dtype).contiguous() for own in (a["mean"], inverse)]


def _trained(a: Arrays, channels: int, dtype: Any) -> tuple[Any, list[bool]]:
    """The scale, without which torch gives no gradient of the shift, and the gradients wanted."""
    scale = a["scale"].to(dtype) if "scale" in a else a["src"].new_ones(channels, dtype=dtype)
    return scale, [name in a for name in _GRADIENTS]


def _named(gradients: Any, a: Arrays) -> Arrays:
    return {name: own for name, own in zip(_GRADIENTS, gradients, strict=True) if name in a}


def _torch_layer_norm_backward(norm: NormDescriptor, a: Arrays, torch: Any) -> Call:
    x, backward = a["src"], torch.ops.aten.native_layer_norm_backward.default
    scale, wanted = _trained(a, x.shape[-1], _weight_type(x, torch))
    saved = (own.unsqueeze(-1) for own in _saved(norm, a, _wide(x, torch)))
    arguments = x, x.shape[-1:], *saved, scale, torch.zeros_like(scale), wanted
    return lambda: _named(backward(a["diff_dst"].contiguous(), *arguments), a)


def _torch_group_norm_backward(norm: GroupNormBackwardDescriptor, a: Arrays, torch: Any) -> Call:
    x, backward = a["src"], torch.ops.aten.native_group_norm_backward.default
    (batch, channels, *space), dtype = x.shape, _weight_type(x, torch)
    scale, wanted = _trained(a, channels, dtype)
    rest = *_saved(norm, a, dtype), scale, batch, channels, math.prod(space), norm.groups, wanted
    # As autograd does, it brings both tensors into a layout that the kernel takes.
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    is_last = last and not (x.is_cuda or x.is_contiguous()) and x.is_contiguous(memory_format=last)
    layout = last if is_last else torch.contiguous_format
    tensors = a["diff_dst"], x
    return lambda: _named(
        backward(*(own.contiguous(memory_format=layout) for own in tensors), *rest), a
    )


def _torch_batch_norm_backward(norm: NormDescriptor, a: Arrays, torch: Any) -> Call:
    x, aten = a["src"], torch.ops.aten
    dtype = _wide(x, torch)
    scale, wanted = _trained(a, x.shape[1], dtype)
    statistics = *(a[name].to(dtype) for name in STATISTICS), *_saved(norm, a, dtype)
    rest = x, scale, *statistics, "G" not in norm.flags, norm.eps, wanted
    y = _torch_batch_norm(norm, a, torch)()["dst"] if norm.has_relu else None

    def call() -> Arrays:
        dy = a["diff_dst"] if y is None else aten.threshold_backward.default(a["diff_dst"], y, 0)
        found = _named(aten.native_batch_norm_backward.default(dy, *rest), a)
        return found | ({"diff_src1": dy} if "diff_src1" in a else {})

    return call


def _refusal(norm: NormDescriptor, library: str) -> str:
    is_narrow = norm.tensors[0].md.dtype.bits == norm.output.md.dtype.bits == 16
    if library == "torch" and is_narrow and ("A" in norm.flags or {"M", "H"} <= {*norm.flags}):
        return "torch adds in a kernel of its own, after a rounding to 16 bits that the norm lacks"
    if library == "torch" and "G" in norm.flags and norm.kind != "batch_normalization":
        return "of torch's norms, only batch norm takes given statistics (the flag G)"
    if library == "torch" and "M" in norm.flags and norm.is_backward:
        return "torch has no public backward pass of RMS norm that takes the statistics"
    return ""


def _norm(numpy: Spelling, torch: Spelling, narrowed: tuple[str, ...] = WEIGHTS) -> Layer:
    return Layer(numpy, torch, _refusal, (*STATISTICS, *WEIGHTS), narrowed, STATISTICS)


LAYERS = {
    LayerNormDescriptor: _norm(_numpy_forward, _torch_layer_norm),
    LayerNormBackwardDescriptor: _norm(_numpy_backward, _torch_layer_norm_backward),
    GroupNormDescriptor: _norm(_numpy_forward, _torch_group_norm),
    GroupNormBackwardDescriptor: _norm(_numpy_backward, _torch_group_norm_backward),
    BatchNormDescriptor: _norm(_numpy_forward, _torch_batch_norm, narrowed=()),
    BatchNormBackwardDescriptor: _norm(_numpy_backward, _torch_batch_norm_backward, narrowed=()),
}
