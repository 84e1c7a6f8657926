"""Pooling and resampling in NumPy and torch."""

import math
from typing import Any

import numpy as np

from primlab.measure.baselines.layer import Arrays, Call, Layer
from primlab.measure.baselines.windows import padded, taps_of, windows_of
from primlab.ops.descriptor import Descriptor
from primlab.ops.pooling import PoolingBackwardDescriptor, PoolingDescriptor
from primlab.ops.resampling import ResamplingBackwardDescriptor, ResamplingDescriptor
from primlab.ops.spatial import Sliding

_MOST_TAPS = 16  # up to which a pass for each tap beats NumPy's reduction of short rows


def _numpy_refusal(descriptor: Descriptor) -> str:
    return "NumPy has no sensible way to take this gradient: time torch" * descriptor.is_backward


def _numpy_pooling(pool: PoolingDescriptor, a: Arrays, _: Any) -> Call:
    slidings, src, dst = pool.slidings, a["src"], a["dst"]
    fold, fill = (np.maximum, -np.inf) if pool.alg == "max" else (np.add, 0)

    def folded(x: np.ndarray, out: np.ndarray) -> np.ndarray:
        x = padded(x, slidings, fill)
        if pool.index_map.depth > _MOST_TAPS:
            return fold.reduce(windows_of(x, slidings), tuple(range(-len(slidings), 0)), out=out)
        first, *others = (view for _, view in taps_of(x, slidings))
        np.copyto(out, first)
        for view in others:
            fold(out, view, out=out)
        return out

    if pool.alg == "max":
        return lambda: {"dst": folded(src, dst)}
    inside = folded(np.ones_like(src[:1, :1]), np.empty_like(dst[:1, :1]))
    divisor = inside if pool.alg == "avg_np" else pool.index_map.depth
    return lambda: {"dst": np.divide(folded(src, dst), divisor, out=dst)}


def _ceil_mode(pool: PoolingDescriptor) -> bool | None:
    """The one with which torch has these windows, if any."""
    for mode in False, True:
        if all(own.padded_evenly(mode) == own for own in pool.slidings):
            return mode
    return None


def _pooling_refusal(pool: PoolingDescriptor, library: str) -> str:
    if library == "numpy":
        return _numpy_refusal(pool)
    if _ceil_mode(pool) is None or any(own.padding > own.kernel // 2 for own in pool.slidings):
        return "torch pads a pool alike at both ends, and by at most half the kernel"
    if pool.alg != "max" and any(own.dilation for own in pool.slidings):
        return "torch's average pooling has no dilation"
    is_odd = pool.output.md.dtype.bits == 16 or any(s.input < s.kernel for s in pool.slidings)
    if pool.alg != "max" and len(pool.slidings) == 3 and is_odd:
        return "the baseline's 3-D average takes f32 or f64, and a kernel that fits into src"
    return ""


def _torch_pooling(pool: PoolingDescriptor, a: Arrays, torch: Any) -> Call:
    """As in torch itself, one spatial dim is two, of which the first is 1."""
    is_line, result = len(pool.slidings) == 1, pool.output.name
    slidings = *[Sliding(1, 1, 1, 1, 0, 0)] * is_line, *pool.slidings
    a = {name: x.unsqueeze(2) if is_line else x for name, x in a.items()}
    _, _, kernel, stride, padding, gaps, _ = zip(*slidings, strict=True)
    aten, rank, mode = torch.ops.aten, len(slidings), _ceil_mode(pool)
    window: tuple[Any, ...]
    arguments: tuple[Any, ...]
    if pool.alg == "max":
        name, window = f"max_pool{rank}d", (kernel, stride, padding, [n + 1 for n in gaps], mode)
    else:
        whole = math.prod(kernel) if pool.alg == "avg_p" else None
        name, window = f"avg_pool{rank}d", (kernel, stride, padding, mode, bool(whole), whole)
    if not pool.is_backward:
        function, arguments = getattr(torch.nn.functional, name), (a["src"], *window)
    elif pool.alg == "max":
        _, choices = getattr(aten, f"{name}_with_indices")(a["src"], *window)
        function = getattr(aten, f"{name}_with_indices_backward").default
        arguments = a["diff_dst"], a["src"], *window, choices
    else:
        function = getattr(aten, f"{name}_backward").default
        arguments = a["diff_dst"], a["diff_src"], *window
    if is_line:
        return lambda: {result: function(*arguments).squeeze(2)}
    return lambda: {result: function(*arguments)}


def _nearest(size: int, count: int) -> np.ndarray:
    return (2 * np.arange(count) + 1) * size // (2 * count)


def _numpy_resampling(resampling: ResamplingDescriptor, a: Arrays, _: Any) -> Call:
    """One dim after the other."""
    src = a["src"]

    def along(x: np.ndarray, d: int, size: int, count: int) -> np.ndarray:
        before: Any = (slice(None),) * d
        if not resampling.is_linear:
            return x[(*before, _nearest(size, count))]
        place = np.clip((np.arange(count) + 0.5) * size / count - 0.5, 0, size - 1)
        share = (place % 1).astype(x.dtype).reshape(-1, *[1] * (x.ndim - d - 1))
        low, high = (x[(*before, near(place).astype(int))] for near in (np.floor, np.ceil))
        return low * (1 - share) + high * share

    def call() -> Arrays:
        y = src
        for d, scaling in enumerate(resampling.scalings, 2):
            y = along(y, d, *scaling)
        return {"dst": y}

    return call


def _resampling_refusal(resampling: ResamplingDescriptor, library: str) -> str:
    if library == "numpy":
        return _numpy_refusal(resampling)
    for size, count in () if resampling.is_linear else resampling.scalings:
        is_between = (count & -count) < (size & -size)  # some (o + 0.5) * size / count is whole
        if is_between and np.float32(size / count).item() * count != size:
            return (
                f"from {size} to {count}, a place lies midway between two elements, and torch "
                "leaves the choice to a rounding"
            )
    return ""


def _torch_resampling(resampling: ResamplingDescriptor, a: Arrays, torch: Any) -> Call:
    rank, sizes = len(resampling.scalings), [own.output for own in resampling.scalings]
    linear = ("linear", "bilinear", "trilinear")[rank - 1]
    if not resampling.is_backward:
        mode = linear if resampling.is_linear else "nearest-exact"
        return lambda: {"dst": torch.nn.functional.interpolate(a["src"], sizes, mode=mode)}
    name = f"upsample_{linear}" if resampling.is_linear else "_upsample_nearest_exact"
    backward = getattr(torch.ops.aten, f"{name}{rank}d_backward").default
    arguments = a["diff_dst"], sizes, a["diff_src"].shape, *[False] * resampling.is_linear
    return lambda: {"diff_src": backward(*arguments)}


_POOLING = Layer(_numpy_pooling, _torch_pooling, _pooling_refusal)
_RESAMPLING = Layer(_numpy_resampling, _torch_resampling, _resampling_refusal)
LAYERS = {
    PoolingDescriptor: _POOLING,
    PoolingBackwardDescriptor: _POOLING,
    ResamplingDescriptor: _RESAMPLING,
    ResamplingBackwardDescriptor: _RESAMPLING,
}
