"""Pooling: the largest or the average of each window, for each channel on its own.

    dst[n, c, oh] = max or mean of src[n, c, oh * stride + kh * step - padding] over kh

The step between taps is `dilation + 1`. Padding is never the largest.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.errors import InvalidArguments
from primlab.memory.dims import Dims, Window, format_dims
from primlab.ops.arguments import source_and_result
from primlab.ops.descriptor import Descriptor, Working
from primlab.ops.entries import spatial_axes
from primlab.ops.formula import Term, Total, apply
from primlab.ops.index_map import IndexMap
from primlab.ops.options import DTYPE, PROPAGATIONS, TAG, Option, direction, one_of, per_tensor
from primlab.ops.points import Points
from primlab.ops.program import Pass, Writer
from primlab.ops.reference import Reader
from primlab.ops.spatial import Sliding, WindowProblem
from primlab.ops.stencil import Stencil, Taps

_LIBRARY_NAMES = {
    "max": "pooling_max",
    "avg_np": "pooling_avg_exclude_padding",
    "avg_p": "pooling_avg_include_padding",
}
_SHORT_NAMES = {long: short for short, long in _LIBRARY_NAMES.items()}
_DIVISORS = {
    "avg_np": "The divisor counts only the taps inside src.",
    "avg_p": "The divisor is the whole kernel, so padding counts as 0.",
}


@dataclass(frozen=True)
class PoolingDescriptor(Descriptor):
    """A row is the taps of one window."""

    kind = "pooling"
    keeps_s32 = True
    post_op_kinds: ClassVar[tuple[str, ...]] = ("eltwise", "binary")

    slidings: tuple[Sliding, ...] = ()

    @property
    def library_alg(self) -> str:
        return _LIBRARY_NAMES[str(self.alg)]

    @property
    def _space(self) -> dict[str, Sliding]:
        return dict(zip(spatial_axes(len(self.slidings)), self.slidings, strict=True))

    def _map_over(self, letter: str, indices: dict[str, list[Any]], fill: float) -> IndexMap:
        """With a loop over the places of the input (i) or of the output (o)."""
        space = self._space.items()
        places = {letter + axis: s.input if letter == "i" else s.output for axis, s in space}
        taps = {f"k{axis}": sliding.kernel for axis, sliding in space}
        sizes = dict(zip("nc", self.tensors[0].md.dims, strict=False)) | places | taps
        whole = {name: ["n", "c", *(own or places)] for name, own in indices.items()}
        return IndexMap.of(sizes, whole, taps, fill)

    def _forward_map(self, result: str) -> IndexMap:
        under = [sliding.under(f"o{axis}", f"k{axis}") for axis, sliding in self._space.items()]
        return self._map_over(
            "o", {"src": under, result: []}, -math.inf if self.alg == "max" else 0
        )

    def _index_map(self) -> IndexMap:
        return self._forward_map("dst")

    def _operation_flops(self) -> int:
        planes = math.prod(self.output.md.dims[:2])
        return planes * math.prod(sliding.output * sliding.kernel for sliding in self.slidings)

    def _indices_read(self, name: str) -> Dims:
        return tuple(own.covered for own in self.slidings) if name == "src" else ()

    @property
    def _lowest(self) -> float:
        """Where a max starts, as in oneDNN."""
        return max(self.output.md.dtype.lowest, self.compute_type.lowest)

    def _forward_stencil(self) -> Stencil:
        taps = tuple(sliding.taps_under() for sliding in self.slidings)
        if self.alg == "max":
            return Stencil(self.args["src"], taps, "max", self.compute_type, initial=self._lowest)
        is_mean = self.alg == "avg_np"
        return Stencil(self.args["src"], taps, "mean" if is_mean else "add", self.compute_type)

    def _stencil(self) -> Stencil:
        return self._forward_stencil()

    @property
    def _is_global(self) -> bool:
        """Whether one window covers each plane, so that this is a reduction."""
        is_whole = all(
            (s.output, s.kernel, s.padding, s.dilation) == (1, s.input, 0, 0) for s in self.slidings
        )
        return is_whole and not self.is_backward and self.index_map.depth > 1

    def passes(self) -> Sequence[Pass]:
        if self._is_global:
            dims = self.args["src"].md.dims
            rows = IndexMap.broadcasting(dims, self.tensors, range(2, len(dims)))
            write = Writer(self, index_map=rows)
            return [write.finish(self._folded_plane(write))]
        write = Writer(self)
        x = Total() / write.parameter(self.index_map.depth) if self.alg == "avg_p" else Total()
        return [write.finish_stencil(x, self._stencil())]

    def _folded_plane(self, write: Writer) -> Term:
        if self.alg != "max":
            return write.mean(write.load("src"))
        largest = write.fold("max", write.load("src"))
        return apply("select", self._lowest, largest, apply("lt", largest, self._lowest))

    def _divisor(self, at: Points, name: str) -> Any:
        """Of the windows whose results a tensor holds at these points."""
        if self.alg == "avg_p":
            return self.index_map.depth
        places = (index.at(at.grid) for index in self.index_map.indices[name][2:])
        counts = map(_taps_inside, self.slidings, places)
        return math.prod(np.maximum(count, 1) for count in counts)

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "dst", window)
        if self.alg == "max":
            y = np.maximum(at.fold(np.maximum, lambda at: at("src")), self._lowest)
        else:
            y = at.sum(lambda at: at("src")) / self._divisor(at, "dst")
        return at.result(y, "dst", window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        points, result = Points.behind(read, "dst", at), self.compute(read, at).item()
        inside = math.prod(map(_taps_inside, self.slidings, (part.start for part in at[2:])))
        kernel = format_dims(tuple(sliding.kernel for sliding in self.slidings))
        taps = f"the {inside:,} of src in a window of {kernel}"
        if self.alg == "max":
            yield Working("max", f"the largest of {taps}", (), result, "Padding is skipped.")
            return
        total, alg = points.sum(lambda at: at("src")).item(), str(self.alg)
        count = np.asarray(self._divisor(points, "dst")).item()
        yield Working("sum", taps, (), total, "The window is summed.")
        yield Working(alg, f"{{}} / {count}", (total,), result, _DIVISORS[alg], lambda x: x / count)


def _taps_inside(sliding: Sliding, places: Any) -> Any:
    start, step = places * sliding.stride - sliding.padding, sliding.dilation + 1
    before = np.clip(-(start // step), 0, sliding.kernel)
    return np.clip(-((start - sliding.input) // step), 0, sliding.kernel) - before


@dataclass(frozen=True)
class PoolingBackwardDescriptor(PoolingDescriptor):
    """A row is the windows that hold one element of src, each by the tap that meets it.

    A max gives its gradient to the first of its largest elements, or to its last NaN, as in torch.
    oneDNN keeps that choice in a workspace; here it is found again from src.
    """

    post_op_kinds = ()

    def _index_map(self) -> IndexMap:
        over = [sliding.over(f"i{axis}", f"k{axis}") for axis, sliding in self._space.items()]
        indices = {own.name: over if own.name == "diff_dst" else [] for own in self.tensors}
        return self._map_over("i", indices, 0)

    def _stencil(self) -> Stencil:
        def taps(sliding: Sliding) -> Taps:
            if self.alg != "avg_np":
                return sliding.taps_over()
            windows = sliding.taps_under()
            return sliding.taps_over(functools.cache(lambda place: 1 / windows.at(place).length))

        chooser = self._forward_stencil() if self.alg == "max" else None
        source, along = self.args["diff_dst"], tuple(map(taps, self.slidings))
        return Stencil(source, along, "add", self.compute_type, chooser=chooser)

    def _tap_numbers(self, at: Points) -> np.ndarray:
        taps = [at.grid[f"k{axis}"] for axis in self._space]
        return np.ravel_multi_index(taps, [sliding.kernel for sliding in self.slidings])

    def _choices(self, read: Reader, window: Window) -> np.ndarray:
        """The number of the tap that each window takes."""
        exact, index_map = Reader(self, read.memories), self._forward_map("diff_dst")
        at = Points.behind(exact, "diff_dst", window, index_map)
        largest = at.fold(np.maximum, lambda at: at("src"))

        def rank(at: Points) -> np.ndarray:
            x, number = at("src"), self._tap_numbers(at)
            is_inside = at.gathered("src", lambda *_: np.ones(1)) > 0
            return np.where(
                np.isnan(x), number, np.where(is_inside & (x == largest), -number, -np.inf)
            )

        return at.window_of(np.abs(at.fold(np.maximum, rank)), "diff_dst", window)

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "diff_src", window)
        if self.alg != "max":
            total = at.sum(lambda at: at("diff_dst") / self._divisor(at, "diff_dst"))
            return at.result(total, "diff_src", window)
        readers = *window[:2], *map(_windows_near, self.slidings, window[2:])
        choices = self._choices(read, readers)

        def chosen(name: str, part: Window) -> np.ndarray:
            """A tap that meets no window asks for place 0, and its answer is not used."""
            pairs = zip(part, readers, strict=True)
            return choices[np.ix_(*(np.clip(p, r[0], r[-1]) - r.start for p, r in pairs))]

        def share(at: Points) -> Any:
            is_chosen = at.gathered("diff_dst", chosen) == self._tap_numbers(at)
            return np.where(is_chosen, at("diff_dst"), 0)

        return at.result(at.sum(share), "diff_src", window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        if self.alg == "max":
            words = "diff_dst of the windows whose largest element this is"
            rule = "Of equal elements, the first takes the gradient."
        else:
            words = "diff_dst / divisor of the windows that hold this element"
            rule = _DIVISORS[str(self.alg)]
        yield Working("sum", words, (), self.compute(read, at).item(), rule)


def _windows_near(sliding: Sliding, indices: range) -> range:
    """The places of all the windows that reach over some indices."""
    ends = indices[0] - sliding.reach + 1, indices[-1]
    first, last = np.clip(
        (np.array(ends) + sliding.padding) // sliding.stride, 0, sliding.output - 1
    )
    return range(first, last + 1)


def _check_no_window_is_empty(axis: str, sliding: Sliding) -> None:
    """A window is empty if it lies in the padding, or if its taps step over all of src."""
    size, places, kernel, stride, _, gaps, _ = sliding
    if gaps < size:
        is_full = _taps_inside(sliding, np.array([0, places - 1])).all()
    else:  # each window has at most one tap inside, and taps and places can be counted either way
        swapped = sliding._replace(kernel=places, stride=gaps + 1, dilation=stride - 1)
        counted = swapped if kernel < places else sliding
        is_full = _taps_inside(counted, np.arange(min(kernel, places))).sum() == places
    if not is_full:
        raise InvalidArguments(
            f"along {axis}, a window has only padding under its taps: avg_np divides by the taps "
            "inside src, so each window needs one. Use less padding, or avg_p"
        )


_ALGORITHM = one_of(
    "pooling algorithm", _LIBRARY_NAMES, lambda word: _SHORT_NAMES.get(word.lower(), word.lower())
)


class Pool(WindowProblem):
    """`Pool((8, 64, 112, 112), kernel=3, stride=2, padding=1, tag="nhwc")`"""

    driver = "pool"
    example = "--dir=FWD_I mb1ic3ih7oh4kh3sh2ph1"
    presets: ClassVar = {
        "ResNet-50: max pooling": "--dir=FWD_I --tag=nhwc mb8ic64ih112kh3sh2ph1",
        "MobileNetV2: global average": "--dir=FWD_I --tag=nhwc --alg=avg_np mb32ic1280ih7kh7",
        "U-Net: downsampling": "--dir=FWD_I mb1ic64ih568kh2sh2",
    }
    logged_as = ("pooling", "pooling_v2")  # the second in oneDNN 2

    dir = direction()
    dt = Option(
        "--dt", per_tensor(DTYPE, "src", "dst"), "f32", "data types", basic=True, of=("src", "dst")
    )
    tag = Option("--tag", TAG, "abx", "layout, of src and dst", basic=True, of=("src",))
    alg = Option(
        "--alg",
        _ALGORITHM,
        "max",
        "algorithm; avg_np leaves padding out of the average",
        basic=True,
    )

    def _describe(self, attributes: Attributes) -> Descriptor:
        slidings, (dims,) = self._checked_slidings(), self.dims
        for axis, sliding in zip(spatial_axes(len(slidings)), slidings, strict=True):
            if not sliding.input:
                raise InvalidArguments(f"i{axis} must be at least 1")
            if self.alg == "avg_np":
                _check_no_window_is_empty(axis, sliding)
        shapes = dims, (*dims[:2], *(sliding.output for sliding in slidings))
        is_backward = self.dir == "BWD_D"
        tensors = source_and_result(shapes, self.dt, self.tag, is_backward)
        if is_backward and self.alg == "max":
            tensors = source_and_result(shapes, self.dt, self.tag)[0], *tensors
        kind = PoolingBackwardDescriptor if is_backward else PoolingDescriptor
        return kind(tensors, attributes, self.alg, PROPAGATIONS[self.dir], slidings=slidings)
