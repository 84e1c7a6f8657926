"""Convolution and pooling as functions on arrays, with torch's conventions."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab.errors import InvalidArguments, Unimplemented, quoted, unknown
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims, format_dims
from primlab.memory.dtypes import DataType
from primlab.ops import Conv, Pool
from primlab.ops.entries import spatial_axes
from primlab.ops.spatial import Sliding
from primlab.ops.torch_pooling import TorchPool, overhang
from primlab.runtime.arrays.call import ArrayCall
from primlab.runtime.arrays.options import array_function
from primlab.runtime.arrays.replay import Trace
from primlab.runtime.engines import ONEDNN, find_engine

_AVERAGES = ("avg", "mean", "average")


@array_function(Conv, "dir", "oc", "kernel", "padding_right", "strides")
def conv(
    src: Any,
    wei: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    **options: Any,
) -> Trace:
    """As torch's `conv1d`, `conv2d` and `conv3d`. `wei` is (oc, ic / groups, kernel...).

    >>> conv([[1.0, 2.0, 3.0, 4.0]], [[[1.0, 1.0]]], stride=2).tolist()
    [[3.0, 7.0]]

    `src` is (n, ic, spatial...), or lacks the batch. `stride`, `padding` and `dilation` are one
    number, or one for each spatial dim. `padding` may be "valid", or with a stride of 1 "same". A
    `dilation` of 1 is dense.

    A channels-last `src` keeps that order of dims, as `nhwc.transpose(0, 3, 1, 2)` does. It is
    read with no copy, and the result is channels-last too.
    """
    call = ArrayCall(Conv, options, {"src": src, "wei": wei}, ("src", "wei", "bia"), bia=bias)
    if not 3 <= call.ranks["wei"] <= 5:
        raise InvalidArguments(
            f"wei is (oc, ic / groups, kernel...) with 1 to 3 spatial dims, but it has "
            f"{call.ranks['wei']} dims"
        )
    (oc, ic, *kernel), (count,) = call.md("wei").dims, _numbers("groups", groups, 1, 1)
    channels = _batched(call, len(kernel)).dims[1]
    if channels % count or oc % count:
        raise InvalidArguments(
            f"the groups must divide the channels of src and of the result, but groups is {count} "
            f"and the channels are {channels} and {oc}"
        )
    if ic * count != channels:
        raise InvalidArguments(
            f"wei is {format_dims(call.md('wei').dims)}, so it takes {ic} channels for each group, "
            f"{ic * count} in all, but src has {channels}"
        )
    found = _window(call, oc, _slidings(call, kernel, stride, padding, dilation))
    if bias is not None:
        if call.ranks["bia"] != 1 or call.md("bia").dims != (oc,):
            raise InvalidArguments(f"bias must be a vector of {oc}: one for each output channel")
        found["bia_dt"] = call.md("bia").dtype
    if count > 1:
        call.reshape("wei", (count, oc // count, ic, *kernel), call.md("wei").dtype)
    tag = _image_tag(call.md("src"))
    found |= {"oc": oc, "groups": count * (count > 1), "stag": tag, "wtag": call.md("wei").tag}
    dst = DataType.s32 if call.common_type.is_integer else call.common_type
    return call.array(("src",), found | {"dtag": tag}, dst=dst)


@array_function(Pool, "dir", "padding_right")
def pool(
    src: Any,
    alg: str = "max",
    kernel: Any = 2,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    **options: Any,
) -> Trace:
    """The "max" or "avg" of each window, as torch's `max_pool2d`, `avg_pool2d` and their kin.

    `src` is (n, c, spatial...). It may lack the batch if `kernel` has a number for each spatial
    dim: with one number, three dims are read as (n, c, w). `stride` is by default the kernel.
    `padding` and `dilation` are as in `conv`, and the result lies as `src` does.

    `ceil_mode` keeps a last window that overhangs, and an average does not count the overhang.
    `count_include_pad` says whether it counts padding as zeros. A max passes on NaN and -inf. A
    `Pool` problem has oneDNN's rules instead.
    """
    average = "avg_p" if count_include_pad else "avg_np"
    alg = average if str(alg).lower() in _AVERAGES else str(alg).lower()
    if alg not in Pool.alg.syntax.choices:
        raise unknown("pooling algorithm", alg, ("max", "avg"))
    call = ArrayCall(TorchPool, options, {"src": src})
    count = len(taps := _numbers("kernel", kernel, 1))
    count = count if count > 1 else min(max(1, call.ranks["src"] - 2), 3)
    channels, taps = _batched(call, count).dims[1], _numbers("kernel", taps, 1, count)
    stride = taps if stride is None else stride
    slidings = _slidings(call, taps, stride, padding, dilation, bool(ceil_mode))
    if not isinstance(padding, str) and any(own.padding > own.kernel // 2 for own in slidings):
        raise InvalidArguments(
            f"padding is {quoted(padding)} and the kernel {format_dims(taps)}, but a pool's "
            "padding must be at most half its kernel"
        )
    is_onednn = find_engine(options.get("engine")) is ONEDNN
    if is_onednn and alg == "avg_p" and any(map(overhang, slidings)):
        raise Unimplemented(
            "oneDNN's average counts what ceil_mode lets a window overhang, and torch's does not: "
            'use engine="cpu"'
        )
    found = {"alg": alg, "tag": _image_tag(call.md("src"))}
    return call.array(("src",), _window(call, channels, slidings) | found)


def _numbers(name: str, value: Any, lowest: int, count: int = 0) -> Dims:
    """One integer or several. With a `count`, one stands for so many."""
    try:
        numbers = tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        numbers = ()
    if not numbers or min(numbers) < lowest:
        hint = ": as in torch, 1 is dense" * (name == "dilation")
        raise InvalidArguments(f"{name} takes integers from {lowest} up, not {quoted(value)}{hint}")
    if len(numbers) not in ((1, count) if count else (1, 2, 3)):
        each = f", or one for each of the {count or '1 to 3'} spatial dims" * (count != 1)
        raise InvalidArguments(f"{name} takes one number{each}, not {quoted(value)}")
    return numbers * max(1, count // len(numbers))


def _batched(call: ArrayCall, count: int) -> MemoryDesc:
    """How src lies, once it has a batch."""
    md = call.md("src")
    if md.encoding:
        raise InvalidArguments("a window does not slide over a sparse matrix: pass its .toarray()")
    if call.ranks["src"] not in (count + 1, count + 2):
        space = ", ".join(spatial_axes(count))
        raise InvalidArguments(
            f"for this kernel src must be (n, c, {space}) or (c, {space}), but it has "
            f"{call.ranks['src']} dims"
        )
    if call.ranks["src"] == count + 1:
        call.reshape("src", (1, *md.dims), md.dtype)
    return call.md("src")


def _slidings(
    call: ArrayCall,
    kernel: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool = False,
) -> list[Sliding]:
    count, word = len(kernel), padding if isinstance(padding, str) else None
    if word not in (None, "valid", "same"):
        raise InvalidArguments(f'padding is numbers, "valid" or "same", not {quoted(padding)}')
    if not all(kernel):
        raise InvalidArguments(f"the kernel is {format_dims(tuple(kernel))}, so it has no taps")
    strides, steps = _numbers("stride", stride, 1, count), _numbers("dilation", dilation, 1, count)
    if word == "same" and max(strides) > 1:
        raise InvalidArguments('padding="same" keeps the size, so it needs stride=1')
    pads = _numbers("padding", 0 if word else padding, 0, count)
    columns = zip(call.md("src").dims[2:], kernel, strides, pads, steps, strict=True)
    slidings = [Sliding(size, size, k, s, p, step - 1) for size, k, s, p, step in columns]
    if word == "same":
        return [own._replace(padding=(own.reach - 1) // 2) for own in slidings]
    slidings = [own.padded_evenly(ceil_mode) for own in slidings]
    for axis, own in zip(spatial_axes(count), slidings, strict=True):
        (own if own.output > 0 else own.padded_evenly()).check(axis)
    return slidings


def _window(call: ArrayCall, channels: int, slidings: Sequence[Sliding]) -> dict[str, Any]:
    """The problem's options. The result lacks the batch if src did."""
    if call.ranks["src"] == len(slidings) + 1:
        call.drop_batch((channels, *(own.output for own in slidings)))
    keys = "kernel", "stride", "padding", "padding_right", "dilation"
    return {"dir": "FWD_I"} | {key: tuple(getattr(own, key) for own in slidings) for key in keys}


def _image_tag(md: MemoryDesc) -> str:
    """Dims of size 1 leave a layout open, but the result may have more there."""
    if md.inner_blks:
        return md.tag
    is_last = md.strides[1] <= md.strides[-1] and math.prod(md.dims[2:]) > 1
    is_last &= md.strides[1] < max(md.strides[2:])
    usual = ("axb", "abx") if is_last else ("abx", "axb")
    fitting = (tag for tag in usual if MemoryDesc(md.dims, md.dtype, tag) == md or not md.is_dense)
    return next(fitting, md.tag)
