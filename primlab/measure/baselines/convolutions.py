"""Convolution, deconvolution and inner product in NumPy and torch, in every direction."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab.measure.baselines.layer import Arrays, Call, Layer, dims_by_stride
from primlab.measure.baselines.windows import padded, taps_of, windows_of
from primlab.ops.contraction import Contraction
from primlab.ops.convolution import Conv, ConvolutionPass
from primlab.ops.inner_product import InnerProduct
from primlab.ops.spatial import Sliding


def _tensors(a: Arrays) -> list[Any]:
    """src, wei and dst, or their gradients."""
    return [a[name] if name in a else a[f"diff_{name}"] for name in ("src", "wei", "dst")]


def _refusal(descriptor: Contraction, library: str) -> str:
    is_integer = any(descriptor.args[name].md.dtype.is_integer for name in descriptor.factors)
    if is_integer or descriptor.outer_scales or "zero_points.src" in descriptor.args:
        return (
            "its plain calls take floats without scales, and an emulation would not show the "
            "speed of a quantized kernel: time onednn"
        )
    return ""


def _numpy_convolution(conv: ConvolutionPass, a: Arrays, _: Any) -> Call:
    """The window slides over one tensor, and has a place for each element of the other."""
    (src, wei, dst), slidings, result = _tensors(a), conv.slidings, conv.output.name
    wei = wei if wei.ndim > src.ndim else wei[None]
    groups, space = len(wei), tuple(range(2, src.ndim))
    places, taps = "xyz"[: len(space)], "uvw"[: len(space)]
    slid, placed, channels = (dst, src, "sp") if conv.is_transposed else (src, dst, "ps")
    on_slid, on_placed, on_wei = f"ngs{places}{taps}", f"ngp{places}", f"g{channels}{taps}"

    def grouped(x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), groups, -1, *x.shape[2:])

    def windows() -> np.ndarray:
        return grouped(windows_of(padded(slid, slidings), slidings))

    def gather() -> np.ndarray:
        y = np.einsum(f"{on_slid},{on_wei}->{on_placed}", windows(), wei, optimize=True)
        return y.reshape(placed.shape)

    def scatter() -> np.ndarray:
        terms = np.einsum(f"{on_placed},{on_wei}->{on_slid}", grouped(placed), wei, optimize=True)
        total = padded(np.zeros_like(slid), slidings)
        for tap, view in taps_of(grouped(total), slidings):
            view += terms[(..., *tap)]
        inside: Any = ..., *_inside([s.padding for s in slidings], slid.shape)
        return total[inside]

    def by_weights() -> Arrays:
        y = np.einsum(f"{on_slid},{on_placed}->{on_wei}", windows(), grouped(placed), optimize=True)
        bias = {"diff_bias": dst.sum((0, *space))} if "diff_bias" in a else {}
        return {result: y.reshape(a[result].shape), **bias}

    def call() -> Arrays:
        y = scatter() if a[result] is slid else gather()
        if "bia" in a:
            y += a["bia"].reshape(-1, *[1] * len(space))
        return {result: y}

    return by_weights if result == "diff_wei" else call


def _unfolded_count(conv: ConvolutionPass) -> int:
    """The elements of all the windows, which NumPy copies into one matrix."""
    wei = next(own.md.dims for own in conv.tensors if own.name.endswith("wei"))
    return conv.products // wei[-len(conv.slidings) - 2 + conv.is_transposed]


def _inside(starts: Sequence[int], shape: Sequence[int]) -> list[slice]:
    return [slice(start, start + size) for start, size in zip(starts, shape[2:], strict=True)]


def _torch_padding(sliding: Sliding) -> tuple[int, int, int, int]:
    """torch pads both ends alike: that, its output padding, and what is left for each end."""
    left, right = sliding.padding, sliding.padding_right
    if -sliding.stride < right - left <= 0:
        return left, (left - right) * sliding.is_transposed, 0, 0
    both = min(left, max(right, 0))
    return both, max(-right, 0) * sliding.is_transposed, left - both, max(right, 0) - both


def _torch_weights(conv: ConvolutionPass, wei: Any, src: Any, torch: Any) -> Any:
    """With the groups merged into the first dim, and channels-last if src is, as in a module."""
    wei = wei if wei.ndim > src.ndim else wei[None]
    wei = (wei.transpose(1, 2) if conv.is_transposed else wei).flatten(0, 1)
    last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(src.ndim)
    is_last = last and dims_by_stride(src)[:1] == [1]
    return wei.clone(memory_format=last if is_last else torch.contiguous_format)


def _torch_convolution(conv: ConvolutionPass, a: Arrays, torch: Any) -> Call:
    """These are the calls behind `F.conv2d` and its kin, and behind their gradients."""
    (src, wei, dst), slidings, result = _tensors(a), conv.slidings, conv.output.name
    groups = len(wei) if wei.ndim > src.ndim else 1
    weights, bias = _torch_weights(conv, wei, src, torch), a.get("bia")
    bias = None if bias is None else bias.to(src.dtype)
    padding, extra, left, right = zip(*map(_torch_padding, slidings), strict=True)
    strides, steps = [s.stride for s in slidings], [s.dilation + 1 for s in slidings]
    window = strides, padding, steps, conv.is_transposed, extra, groups
    ends = [end for pair in zip(left[::-1], right[::-1], strict=True) for end in pair]
    is_uneven, inside = any(ends), _inside(left, (dst if conv.is_transposed else src).shape)

    def pad(x: Any, is_slid: bool) -> Any:
        return torch.nn.functional.pad(x, ends) if is_uneven and is_slid else x

    def cut(y: Any, is_slid: bool) -> Any:
        return y[(..., *inside)] if is_uneven and is_slid else y

    def forward() -> Arrays:
        y = torch.convolution(pad(src, not conv.is_transposed), weights, bias, *window)
        return {"dst": cut(y, conv.is_transposed)}

    if not conv.is_backward:
        return forward
    saved, backward = pad(src, not conv.is_transposed), torch.ops.aten.convolution_backward.default
    wanted = [name in a for name in ("diff_src", "diff_wei", "diff_bias")]

    def call() -> Arrays:
        dy = pad(dst, conv.is_transposed)
        dx, dw, db = backward(dy, saved, weights, dst.shape[1:2], *window, wanted)
        if result == "diff_src":
            return {result: cut(dx, not conv.is_transposed)}
        dw = dw.unflatten(0, (groups, -1))
        dw = dw.transpose(1, 2) if conv.is_transposed else dw
        by_bias = {"diff_bias": db} if "diff_bias" in a else {}
        return {result: dw if wei.ndim > src.ndim else dw[0], **by_bias}

    return call


def _inner_product(descriptor: Contraction, a: Arrays, module: Any) -> Call:
    """A sample is flattened in the order that it lies, and the weights are put in that order."""
    (src, wei, dst), result = _tensors(a), descriptor.output.name
    lying = dims_by_stride(src)[::-1]
    order = [0, *sorted(range(1, src.ndim), key=lambda d: lying.index(d) if d in lying else 0)]
    natural, sample = list(range(src.ndim)), [src.shape[d] for d in order[1:]]

    def flat(x: Any) -> Any:
        return module.moveaxis(x, order, natural).reshape(len(x), math.prod(sample))

    def shaped(y: Any) -> Any:
        return module.moveaxis(y.reshape(len(y), *sample), natural, order)

    x, w, bias = flat(src), flat(wei), a.get("bia")
    if result == "diff_src":
        return lambda: {result: shaped(dst @ w)}
    if result == "diff_wei":
        has_bias = "diff_bias" in a
        return lambda: {result: shaped(dst.T @ x)} | ({"diff_bias": dst.sum(0)} if has_bias else {})
    if module is not np:
        bias = None if bias is None else bias.to(src.dtype)
        return lambda: {result: module.nn.functional.linear(x, w, bias)}

    def call() -> Arrays:
        y = np.matmul(x, w.T, out=dst)
        return {result: y if bias is None else np.add(y, bias, out=y)}

    return call


def _remarks(descriptor: Contraction) -> list[str]:
    weights = descriptor.args.get("wei")
    is_laid_out = bool(weights and weights.given.tag != "any")
    remarks = ["it lays out wei as it likes, outside the timing"] * is_laid_out
    return remarks + ["it chooses its own algorithm"] * (descriptor.alg == "wino")


_BIAS = "bia", "diff_bias"
_layer = functools.partial(
    Layer, refusal=_refusal, parameters=_BIAS, narrowed_by_torch=_BIAS, torch_remarks=_remarks
)
_CONVOLUTION = _layer(_numpy_convolution, _torch_convolution, numpy_scratch=_unfolded_count)
LAYERS: dict[type, Layer] = dict.fromkeys(Conv.descriptors, _CONVOLUTION)
LAYERS |= dict.fromkeys(InnerProduct.descriptors, _layer(_inner_product, _inner_product))
