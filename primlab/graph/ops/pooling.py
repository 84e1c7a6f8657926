"""Pooling and Interpolate, which work on each channel of each image alone, and their gradients."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlab import ops
from primlab.check.intervals import Interval, roundings_of_total, unit_of
from primlab.errors import InvalidArguments, Unimplemented
from primlab.graph.bounds import flushed
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import DATA_FORMAT, FLAG, INTEGERS, NUMBERS, Attrs, word
from primlab.graph.ops.kind import Kind, Labels, Part, apart_from
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, tag_of
from primlab.graph.ops.shapes import require_shape
from primlab.graph.ops.windows import (
    WINDOW,
    OnImages,
    data_axes,
    picked,
    restored,
    slidings_of,
    taps_of,
    window_options,
)
from primlab.graph.parts import Op
from primlab.memory.dims import Dims, ceil_div, whole
from primlab.ops.problem import Problem
from primlab.ops.spatial import Sliding

_COORDINATES = "coordinate_transformation_mode"


@dataclass(frozen=True, eq=False, kw_only=True)
class _OnPlanes(OnImages):
    """The result never falls when the last input rises."""

    reads: Sequence[str] = ("src",)

    @property
    def inputs(self) -> Sequence[int]:  # type: ignore[override]
        return (len(self.reads),)

    @property
    def _is_backward(self) -> bool:
        return "diff_dst" in self.reads

    def _outputs(self, attrs: Attrs, src: Dims, stated: Dims) -> Dims:
        """The spatial dims of dst, from those of src and of any diff_dst."""
        raise NotImplementedError

    def _planes(self, op: Op, *inputs: np.ndarray) -> np.ndarray:
        """The result, with the spatial dims last as in the inputs."""
        raise NotImplementedError

    def _error(self, op: Op, *sizes: np.ndarray) -> Any:
        """In roundings, as `_planes` has its dims."""
        raise NotImplementedError

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        src = attrs[self.shape_attr] if self.shape_attr else inputs[0]
        dims = picked(src, axes := data_axes(attrs, src))
        stated = picked(inputs[-1], data_axes(attrs, inputs[-1]))[2:] * self._is_backward
        dst = restored((*dims[:2], *self._outputs(attrs, dims[2:], stated)), axes)
        if self._is_backward:
            require_shape("diff_dst", inputs[-1], dst)
        return [src if self._is_backward else dst]

    def _sizes(self, op: Op) -> Sequence[Dims]:
        """The spatial dims of src and of dst."""
        ends = (op.inputs[-1].shape, op.output.shape)[:: -1 if self._is_backward else 1]
        return [picked(shape, data_axes(op.attrs, shape))[2:] for shape in ends]

    def _lowering(self, op: Op, name: str, make: Any, takes: Takes, reads_src: bool) -> Lowering:
        """`make` gives the problem from the dims of src, the two types and other options."""
        axes, result = data_axes(op.attrs, op.output.shape), "diff_src" * self._is_backward or "dst"
        tensors = {**dict(zip(self.reads, op.inputs, strict=True)), result: op.output}
        if self._is_backward and not reads_src:
            tensors.pop("src", None)

        def problem(md: Layouts) -> Problem:
            src, dst = (md["diff_" * self._is_backward + own] for own in ("src", "dst"))
            tag = tag_of(md[self.reads[-1]], tag_of(md[result], "axb"))
            dir = "BWD_D" if self._is_backward else "FWD_I"
            return make(src.dims, src.dtype, dst.dtype, dir=dir, tag=tag)

        operands = {own: Operand(tensor, axes) for own, tensor in tensors.items()}
        takes = Takes.nothing if self._is_backward else takes
        return Lowering(name, operands, problem, takes, result)

    def labels(self, op: Op) -> list[Labels]:
        axes = data_axes(op.attrs, op.output.shape)
        return [apart_from(len(axes), axes[2:])] * (len(op.inputs) + 1)

    def _on_planes(self, op: Op, function: Any, inputs: Sequence[np.ndarray]) -> np.ndarray:
        axes = data_axes(op.attrs, op.output.shape)
        return function(op, *(x.transpose(axes) for x in inputs)).transpose(np.argsort(axes))

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        return [self._on_planes(op, self._planes, inputs)]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        src, x = [own.low for own in inputs[:-1]], inputs[-1]
        y = x.map(lambda end: self.reference(op, *src, end)[0])
        error = self._on_planes(op, self._error, [*src, x.magnitude]) * unit_of(op.compute_type)
        is_inexact = any((own.low != own.high).any() for own in inputs[:-1])
        is_free = ~np.isfinite(y.magnitude + error) | is_inexact
        return y.widened(error + flushed(op.compute_type) * (error > 0)).freed(is_free)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Pool(_OnPlanes):
    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return self._kept(super()._type(inputs, None), asked)

    def _window(self, attrs: Attrs, src: Dims, dst: Dims) -> tuple[list[Sliding], str]:
        """With the algorithm. A gradient has no rounding_type, but its diff_dst tells."""
        slidings = floor = slidings_of(attrs, src, attrs["kernel"], is_ceil=_overhangs(attrs, src))
        is_ceil = dst != tuple(s.output for s in floor) and self._is_backward
        if is_ceil or attrs.get("rounding_type") == "ceil":
            ceil = slidings_of(attrs, src, attrs["kernel"], is_ceil=True)
            slidings = ceil if not is_ceil or dst == tuple(s.output for s in ceil) else floor
        alg = {None: "max", True: "avg_np", False: "avg_p"}[attrs.get("exclude_pad")]
        if alg == "avg_p" and (slidings != floor or _overhangs(attrs, src)):
            if any(attrs["pads_begin"] + attrs["pads_end"]) or "SAME" in attrs["auto_pad"]:
                raise Unimplemented(
                    "with rounding_type ceil, a window reaches past the padding, and no primitive "
                    "counts the padding but not the rest: use exclude_pad, or floor"
                )
            alg = "avg_np"
        if alg != "avg_p" and not all(map(_meets_src, slidings)):
            raise InvalidArguments(
                "a window has only padding under its taps: use less padding, or rounding_type floor"
            )
        return slidings, alg

    def _outputs(self, attrs: Attrs, src: Dims, stated: Dims) -> Dims:
        return tuple(sliding.output for sliding in self._window(attrs, src, stated)[0])

    def lower(self, op: Op) -> Lowering:
        slidings, alg = self._window(op.attrs, *self._sizes(op))

        def make(dims: Dims, src: str, dst: str, **options: Any) -> Problem:
            options |= window_options(slidings)
            return ops.Pool(dims, dt=f"{src}:{dst}", alg=alg, **options)

        takes = Takes.post_ops | Takes.quantization_as_post_ops
        return self._lowering(op, "pooling", make, takes, reads_src=True)

    def flops(self, op: Op) -> int:
        dst = op.inputs[-1] if self._is_backward else op.output
        return dst.md.count * math.prod(op.attrs["kernel"])

    def _planes(self, op: Op, *inputs: np.ndarray) -> np.ndarray:
        (src, dst), x = self._sizes(op), inputs[-1]
        slidings, alg = self._window(op.attrs, src, dst)
        taps = [ends for _, *ends in taps_of(slidings, whole(dst), whole(src))]
        y = np.zeros((*x.shape[:2], *(src if self._is_backward else dst)))
        if alg == "max":
            lowest = max(op.output.md.dtype.lowest, op.compute_type.lowest)
            largest = np.full((*x.shape[:2], *dst), -np.inf if self._is_backward else lowest)
            for at, met in taps:
                np.maximum(largest[at], inputs[0][met], out=largest[at])
            if not self._is_backward:
                return largest
            chosen = np.full(largest.shape, -1)  # the first of the largest, or the last NaN
            for tap, (at, met) in enumerate(taps):
                is_first = (inputs[0][met] == largest[at]) & (chosen[at] < 0)
                chosen[at][is_first | np.isnan(inputs[0][met])] = tap
            for tap, (at, met) in enumerate(taps):
                y[met] += np.where(chosen[at] == tap, x[at], 0)
            return y
        count = np.full(dst, math.prod(op.attrs["kernel"]) * (alg == "avg_p"))
        for at, _ in taps * (alg == "avg_np"):
            count[at] += 1
        for at, met in taps:
            written, read = (met, at) if self._is_backward else (at, met)
            y[written] += x[read] / count[at]
        return y

    def _error(self, op: Op, *sizes: np.ndarray) -> Any:
        is_exact = self.name == "MaxPool"
        terms = math.prod(op.attrs["kernel"])
        return self._planes(op, *sizes) * (0 if is_exact else roundings_of_total(terms))


def _overhangs(attrs: Attrs, src: Dims) -> bool:
    """Whether the first window already needs what rounding_type ceil adds."""
    try:
        slidings_of(attrs, src, attrs["kernel"])
    except InvalidArguments:
        return attrs.get("rounding_type", "ceil") == "ceil"
    return False


def _meets_src(s: Sliding) -> bool:
    """At every place. Those in the middle can miss it only by stepping over it."""
    step = s.dilation + 1
    places = *range(min(s.output, s.input + 1) if step > s.input else 1), s.output - 1
    starts = (place * s.stride - s.padding for place in places)
    return all(max(at, at % step) < min(s.input, at + s.reach) for at in starts)


class _Interpolate(_OnPlanes):
    def parsed(self, given: Attrs) -> dict[str, Any]:
        return {name: value for name, value in super().parsed(given).items() if value != ()}

    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        attrs = super().completed(given, shapes)
        src = picked(shapes[0], data_axes(attrs, shapes[0]))[2:]
        dst = self._outputs(attrs, src, ())
        is_whole = all(
            n * scale % 1 == 0 for n, scale in zip(src, attrs.get("scales", ()), strict=False)
        )
        if attrs["mode"] == "nearest":
            is_whole = is_whole and not any(o % i for i, o in zip(src, dst, strict=True))
        if not is_whole and _COORDINATES not in given:
            raise InvalidArguments(
                f'torch reads other places at these sizes: pass {_COORDINATES}="half_pixel" for '
                "oneDNN's, which are those of torch's nearest-exact and recompute_scale_factor"
            )
        return attrs

    def check_count(self, count: int) -> None:
        if count == len(self.reads) + 1:
            raise InvalidArguments("the sizes decide a shape, so give them as the attribute sizes")
        super().check_count(count)

    def _outputs(self, attrs: Attrs, src: Dims, stated: Dims) -> Dims:
        given = [attrs[name] for name in ("sizes", "scales") if name in attrs]
        if [len(own) for own in given] != [len(src)]:
            raise InvalidArguments(f"give sizes or scales, with {len(src)} numbers: one a dim")
        with np.errstate(all="ignore"):
            sizes = attrs.get("sizes") or np.multiply(src, given[0], dtype=np.float32)
        if not all(1 <= size < math.inf for size in (*src, *sizes)):
            raise InvalidArguments("each spatial dim of src and of dst is finite and at least 1")
        return tuple(map(int, sizes))

    def lower(self, op: Op) -> Lowering | None:
        if op.attrs[_COORDINATES] == "align_corners":
            return None
        alg, output = "nearest" if op.attrs["mode"] == "nearest" else "linear", self._sizes(op)[1]

        def make(dims: Dims, src: str, dst: str, **options: Any) -> Problem:
            return ops.Resampling(dims, sdt=src, ddt=dst, alg=alg, output=output, **options)

        return self._lowering(op, "resampling", make, Takes.post_ops | Takes.cast, reads_src=False)

    def _planes(self, op: Op, *inputs: np.ndarray, slack: float = 0) -> np.ndarray:
        """With `slack`, each share is greater by that for each element of its dim."""
        x = inputs[-1]
        for d, (i, o) in enumerate(zip(*self._sizes(op), strict=True), 2):
            if op.attrs[_COORDINATES] == "align_corners":
                places = np.arange(o) * (i - 1) / max(o - 1, 1)
            else:
                places = np.clip((2 * np.arange(o) + 1) * i / (2 * o) - 0.5, 0, i - 1)
            taps: list[tuple[Any, Any]] = [(np.floor(places + 0.5), np.ones(o))]
            if op.attrs["mode"] != "nearest":
                left, share = np.divmod(places, 1)
                taps = [(left, 1 - share + slack * i), (left + (share > 0), share + slack * i)]
                taps += [(left + step, np.full(o, slack * i)) for step in (-1, 1) if slack]
            x = np.moveaxis(x, d, -1)
            y = np.zeros((*x.shape[:-1], i if self._is_backward else o))
            for index, share in taps:
                index = np.clip(index, 0, i - 1).astype(int)
                if self._is_backward:
                    np.add.at(y.T, index, (x * share).T)
                else:
                    y += np.where(share > 0, x[..., index] * share, 0)
            x = np.moveaxis(y, -1, d)
        return x

    def _error(self, op: Op, *sizes: np.ndarray) -> Any:
        """A library may find the places in the type of its arithmetic."""
        rounding, exact = unit_of(op.compute_type), self._planes(op, *sizes)
        pairs = zip(*self._sizes(op), strict=True)
        terms = math.prod(2 * ceil_div(o, i) if self._is_backward else 2 for i, o in pairs)
        moved = self._planes(op, *sizes, slack=4 * rounding) - exact
        return exact * roundings_of_total(terms) + moved / rounding


_POOL = WINDOW | {"kernel": INTEGERS}
_MAX = _POOL | {"dilations": INTEGERS.or_else(())}
_AVERAGE = _POOL | {"exclude_pad": FLAG}
_ROUNDING = {"rounding_type": word("floor", "ceil")}
_INTERPOLATE = {
    "mode": word("nearest", "linear", "bilinear", "trilinear"),
    _COORDINATES: word("half_pixel", "align_corners"),
    "sizes": INTEGERS.or_else(()),
    "scales": NUMBERS.or_else(()),
    **DATA_FORMAT,
}
_COUNTS_PADDING = {"exclude_pad": False}
KINDS: list[Kind] = [
    _Pool("MaxPool", _MAX | _ROUNDING),
    _Pool("MaxPoolBackward", _MAX, reads=("src", "diff_dst")),
    _Pool("AvgPool", _AVERAGE | _ROUNDING, usual=_COUNTS_PADDING),
    _Pool(
        "AvgPoolBackward",
        _AVERAGE | {"src_shape": INTEGERS},
        usual=_COUNTS_PADDING,
        reads=("diff_dst",),
        shape_attr="src_shape",
    ),
    _Interpolate("Interpolate", _INTERPOLATE),
    _Interpolate("InterpolateBackward", _INTERPOLATE, reads=("src", "diff_dst")),
]
