"""MaxPool, AvgPool and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab import ops
from primlab.check.intervals import roundings_of_total
from primlab.errors import InvalidArguments, Unimplemented
from primlab.graph.ops.attrs import FLAG, INTEGERS, Attrs, word
from primlab.graph.ops.kind import Kind
from primlab.graph.ops.lowering import Lowering, Takes
from primlab.graph.ops.planes import OnPlanes
from primlab.graph.ops.windows import WINDOW, slidings_of, taps_of, window_options
from primlab.graph.parts import Op
from primlab.memory.dims import Dims, whole
from primlab.ops.problem import Problem
from primlab.ops.spatial import Sliding


class _Pool(OnPlanes):
    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        return self._kept(super()._type(inputs, None), asked)

    def _window(self, attrs: Attrs, src: Dims, dst: Dims) -> tuple[list[Sliding], str]:
        """With the algorithm. A gradient has no rounding_type, but its diff_dst tells."""
        slidings = floor = slidings_of(attrs, src, attrs["kernel"], is_ceil=_overhangs(attrs, src))
        if attrs.get("rounding_type") == "ceil" or (self._is_backward and dst != _places(floor)):
            ceil = slidings_of(attrs, src, attrs["kernel"], is_ceil=True)
            slidings = floor if self._is_backward and dst != _places(ceil) else ceil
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
        return _places(self._window(attrs, src, stated)[0])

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


def _places(slidings: Sequence[Sliding]) -> Dims:
    return tuple(sliding.output for sliding in slidings)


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


_POOL = WINDOW | {"kernel": INTEGERS}
_MAX = _POOL | {"dilations": INTEGERS.or_else(())}
_AVERAGE = _POOL | {"exclude_pad": FLAG}
_ROUNDING = {"rounding_type": word("floor", "ceil")}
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
]
