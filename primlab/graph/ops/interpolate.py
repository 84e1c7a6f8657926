"""Interpolate and its gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from primlab import ops
from primlab.check.intervals import roundings_of_total, unit_of
from primlab.errors import InvalidArguments
from primlab.graph.ops.attrs import DATA_FORMAT, INTEGERS, NUMBERS, Attrs, word
from primlab.graph.ops.kind import Kind
from primlab.graph.ops.lowering import Lowering, Takes
from primlab.graph.ops.planes import OnPlanes
from primlab.graph.ops.windows import data_axes, picked
from primlab.graph.parts import Op
from primlab.memory.dims import Dims, ceil_div
from primlab.ops.problem import Problem

_COORDINATES = "coordinate_transformation_mode"


class _Interpolate(OnPlanes):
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


_INTERPOLATE = {
    "mode": word("nearest", "linear", "bilinear", "trilinear"),
    _COORDINATES: word("half_pixel", "align_corners"),
    "sizes": INTEGERS.or_else(()),
    "scales": NUMBERS.or_else(()),
    **DATA_FORMAT,
}
KINDS: list[Kind] = [
    _Interpolate("Interpolate", _INTERPOLATE),
    _Interpolate("InterpolateBackward", _INTERPOLATE, reads=("src", "diff_dst")),
]
