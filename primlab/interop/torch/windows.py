"""Pooling and interpolation. An op whose name ends in _backward has the same entry."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

from primlab.interop.torch.layer import (
    Entry,
    Layer,
    Op,
    dims,
    dt,
    layer,
    per_dim,
    ranked,
    require,
    tag,
)
from primlab.ops import Pool, Resampling
from primlab.ops.problem import Problem


def _ends(op: Op, count: int) -> tuple[Tensor, Tensor]:
    """src and dst, or their gradients, each with a batch."""
    result = op.result if isinstance(op.result, Tensor) else op.result[0]
    src, dst = (result, op.grad_output) if hasattr(op, "grad_output") else (op.self, result)
    return ranked(src, count + 2), ranked(dst, count + 2)


def _layer(op: Op, make: Callable[..., Problem], src: Tensor, dst: Tensor, alg: str) -> Layer:
    if not hasattr(op, "grad_output"):
        return layer(make(dims(src), dir="FWD_I", alg=alg, tag=tag(src)), dst, src=src)
    problem = make(dims(src), dir="BWD_D", alg=alg, tag=tag(src))
    chosen_from = ranked(op.self, src.ndim) if alg == "max" else None
    return layer(problem, {"diff_src": src}, diff_dst=dst, src=chosen_from)


def _pool(alg: str, count: int, op: Op) -> Layer:
    src, dst = _ends(op, count)
    given = op.kernel_size, op.stride or op.kernel_size, op.padding, getattr(op, "dilation", [1])
    kernel, stride, padding, step = (per_dim(values, count) for values in given)
    columns = zip(src.shape[2:], dst.shape[2:], kernel, stride, padding, step, strict=True)
    # With ceil_mode, the last window may overhang the padding.
    right = tuple(max(p, (o - 1) * s + (k - 1) * d + 1 - i - p) for i, o, k, s, p, d in columns)
    if alg == "avg":
        require(op.divisor_override is None, "average with a divisor of one's own")
        alg = "avg_p" if op.count_include_pad and any(padding) else "avg_np"
        require(alg == "avg_np" or right == padding, "average that counts only some of its padding")
    make = partial(Pool, dt=dt(src), kernel=kernel, stride=stride, padding=padding)
    uneven = () if right == padding else right  # or it would not follow an edit of the padding
    make = partial(make, padding_right=uneven, dilation=tuple(d - 1 for d in step))
    return _layer(op, make, src, dst, alg)


def _adaptive(alg: str, count: int, op: Op) -> Layer:
    src, dst = _ends(op, count)
    sizes = list(zip(src.shape[2:], dst.shape[2:], strict=True))
    require(all(i % o == 0 for i, o in sizes), "pooling whose windows are spaced unevenly")
    kernel = tuple(i // o for i, o in sizes)
    return _layer(op, partial(Pool, dt=dt(src), kernel=kernel, stride=kernel), src, dst, alg)


def _interpolation(alg: str, count: int, op: Op) -> Layer:
    src, dst = _ends(op, count)
    sizes = list(zip(src.shape[2:], dst.shape[2:], strict=True))
    factors = [value for name, value in vars(op).items() if name.startswith("scales")]
    require(not getattr(op, "align_corners", False), "interpolation with align_corners")
    is_whole = (f is None or f * i == o for f, (i, o) in zip(factors, sizes, strict=True))
    require(all(is_whole), "interpolation by a factor that is not the ratio of the sizes")
    if alg == "floor":  # torch's "nearest" rounds down, which is the same for whole factors
        require(all(o % i == 0 for i, o in sizes), 'interpolation that rounds as "nearest" does')
    make = partial(Resampling, sdt=dt(src), ddt=dt(dst), output=dims(dst)[2:])
    return _layer(op, make, src, dst, "linear" if alg == "linear" else "nearest")


_FORWARD: dict[str, Entry] = {
    "max_pool2d_with_indices": partial(_pool, "max", 2),
    "max_pool3d_with_indices": partial(_pool, "max", 3),
    "avg_pool2d": partial(_pool, "avg", 2),
    "avg_pool3d": partial(_pool, "avg", 3),
    "adaptive_max_pool2d": partial(_adaptive, "max", 2),
    "adaptive_max_pool3d": partial(_adaptive, "max", 3),
    "_adaptive_avg_pool2d": partial(_adaptive, "avg_np", 2),
    "_adaptive_avg_pool3d": partial(_adaptive, "avg_np", 3),
    "upsample_nearest1d": partial(_interpolation, "floor", 1),
    "upsample_nearest2d": partial(_interpolation, "floor", 2),
    "upsample_nearest3d": partial(_interpolation, "floor", 3),
    "_upsample_nearest_exact1d": partial(_interpolation, "nearest", 1),
    "_upsample_nearest_exact2d": partial(_interpolation, "nearest", 2),
    "_upsample_nearest_exact3d": partial(_interpolation, "nearest", 3),
    "upsample_linear1d": partial(_interpolation, "linear", 1),
    "upsample_bilinear2d": partial(_interpolation, "linear", 2),
    "upsample_trilinear3d": partial(_interpolation, "linear", 3),
}
ENTRIES = _FORWARD | {f"{name}_backward": entry for name, entry in _FORWARD.items()}
