"""Resampling: src at another size, read at the nearest element or between its two neighbours.

Along each dim, the output's place `o` lies at `x = (o + 0.5) * I / O - 0.5` in the input, so that
the two cover the same span. Past the centres of the outermost elements, `x` stays at them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.errors import InvalidArguments, Unimplemented
from primlab.memory.dims import Dims, Window, ceil_div, format_dims
from primlab.ops.arguments import source_and_result
from primlab.ops.descriptor import Descriptor, Working
from primlab.ops.entries import spatial_axes
from primlab.ops.formula import Total
from primlab.ops.index_map import Index, IndexMap
from primlab.ops.options import DTYPE, PROPAGATIONS, TAG, Option, direction, one_of
from primlab.ops.points import Points
from primlab.ops.program import Pass, Writer
from primlab.ops.reference import Reader
from primlab.ops.spatial import SpatialProblem, per_dim
from primlab.ops.stencil import LONGEST_TABLE, Reach, Stencil, Taps


class Scaling(NamedTuple):
    """The sizes along one dim."""

    input: int
    output: int

    def reach(self, place: int, is_linear: bool) -> Reach:
        """What a place of the output reads. Whole numbers keep it exact."""
        unit, centre = 2 * self.output, (2 * place + 1) * self.input
        if not is_linear:
            return Reach(centre // unit, 1)
        left, past = divmod(min(max(0, centre - self.output), (self.input - 1) * unit), unit)
        shares = (1 - past / unit, past / unit) if past else (1.0,)
        return Reach(left, len(shares), 0, shares)

    def readers(self, index: int, is_linear: bool) -> Reach:
        """The inverse: the places of the output that read an index."""
        (size, places), unit = self, 2 * self.input
        if not is_linear:
            first, stop = (ceil_div(2 * places * i - size, unit) for i in (index, index + 1))
            return Reach(first, stop - first) if first < stop else Reach(0, 0)
        first = max(0, ((2 * index - 1) * places - size) // unit + 1)
        stop = min(places, ceil_div((2 * index + 3) * places - size, unit))
        reaches = (self.reach(place, is_linear) for place in range(first, stop))
        shares = tuple(reach.coefficients[index - reach.first] for reach in reaches)
        return Reach(first, len(shares), 0, shares) if shares else Reach(0, 0)

    def covered(self, is_linear: bool) -> int:
        """How many indices are read. A place that lies on an element reads no neighbour."""
        common = math.gcd(*self)
        on_elements = common * all(size // common % 2 for size in self)
        if is_linear and self.input > 2 * self.output:
            return 2 * self.output - on_elements
        return self.input if is_linear else min(self)

    def taps(self, is_linear: bool, is_backward: bool) -> Taps:
        size, places = self[::-1] if is_backward else self
        reach, common = self.readers if is_backward else self.reach, math.gcd(*self)
        if is_linear and is_backward and (shares := self.output // common) > LONGEST_TABLE:
            raise Unimplemented(
                f"{shares:,} places along a dim have shares of their own, "
                f"and the limit is {LONGEST_TABLE:,}"
            )
        clamped = 1 if is_backward else ceil_div(places, 2 * size)  # at each end
        interior = range(clamped * is_linear, places - clamped * is_linear)
        return Taps.tabulated(
            lambda place: reach(place, is_linear),
            places,
            interior,
            places // common,
            advance=size // common,
        )


def _rounded_down(offset: int, divisor: int, **steps: int) -> Index:
    common = math.gcd(divisor, *steps.values())
    index = Index.of(offset // common, **{axis: step // common for axis, step in steps.items()})
    return index._replace(divisor=divisor // common, rounds_down=divisor > common)


@dataclass(frozen=True)
class ResamplingDescriptor(Descriptor):
    """A row is the neighbours of one place. One that lies outside src has no weight."""

    kind = "resampling"
    keeps_s32 = True
    post_op_kinds: ClassVar[tuple[str, ...]] = ("sum", "eltwise", "binary")

    scalings: tuple[Scaling, ...] = ()

    @property
    def library_alg(self) -> str:
        return f"resampling_{self.alg}"

    @property
    def is_linear(self) -> bool:
        return self.alg == "linear"

    @property
    def only_moves(self) -> bool:  # type: ignore[override]
        return not (self.is_linear or self.is_backward)

    @property
    def _space(self) -> dict[str, Scaling]:
        return dict(zip(spatial_axes(len(self.scalings)), self.scalings, strict=True))

    def _operation_flops(self) -> int:
        places = math.prod((*self.output.md.dims[:2], *(own.output for own in self.scalings)))
        return places * (2 * 2 ** len(self.scalings) if self.is_linear else self.is_backward)

    def _indices_read(self, name: str) -> Dims:
        return tuple(own.covered(self.is_linear) for own in self.scalings) if name == "src" else ()

    def _reading(self, axis: str, i: int, o: int) -> tuple[Index, int]:
        """Where the source is read along a dim, and how many taps there are if it has any."""
        if self.is_linear:
            return _rounded_down(i - o, 2 * o, **{f"o{axis}": 2 * i, f"k{axis}": 2 * o}), 2
        return _rounded_down(i, 2 * o, **{f"o{axis}": 2 * i}), 0

    def _index_map(self) -> IndexMap:
        source, result = self.tensors
        names = "n", "c", *("oi"[self.is_backward] + axis for axis in self._space)
        readings = {axis: self._reading(axis, *own) for axis, own in self._space.items()}
        taps = {f"k{axis}": count for axis, (_, count) in readings.items() if count}
        read: list[Index | str] = ["n", "c", *(index for index, _ in readings.values())]
        sizes = dict(zip(names, result.md.dims, strict=True)) | taps
        return IndexMap.of(sizes, {source.name: read, result.name: names}, taps)

    def passes(self) -> Sequence[Pass]:
        taps = tuple(own.taps(self.is_linear, self.is_backward) for own in self.scalings)
        source, real = self.tensors[0], self.compute_type
        stencil = Stencil(source, taps, "pick" if self.only_moves else "add", real)
        return [Writer(self).finish_stencil(Total(), stencil)]

    def _weighted(self, at: Points) -> Any:
        """The source at these points, each times the share that dst takes of src there."""
        source, result = (self.index_map.indices[own.name][2:] for own in self.tensors)
        inputs, outputs = (result, source) if self.is_backward else (source, result)
        x = at(self.tensors[0].name)
        for (size, count), read, written in zip(self.scalings, inputs, outputs, strict=True):
            i, o = read.at(at.grid), written.at(at.grid)
            if not self.is_linear:
                x = np.where((2 * o + 1) * size // (2 * count) == i, x, 0)
                continue
            # A library may find the place in f32, and the check then allows for that.
            place = np.clip(at.read.number(o + 0.5) * size / count - 0.5, 0, size - 1)
            is_near = abs(np.clip((o + 0.5) * size / count - 0.5, 0, size - 1) - i) < 1
            x = np.where(is_near, x, 0) * np.maximum(1 - abs(place - i), 0)
        return x

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        name = self.output.name
        at = Points.behind(read, name, window)
        return at.result(at("src") if self.only_moves else at.sum(self._weighted), name, window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        pairs = zip(self.scalings, at[2:], strict=True)
        places = [(part.start + 0.5) * size / count - 0.5 for (size, count), part in pairs]
        where = ", ".join(f"{place:.4g}" for place in places)
        words = "src between the neighbours of" if self.is_linear else "src nearest to"
        rule = "Along each dim, the place o of dst lies at (o + 0.5) * I / O - 0.5 in src."
        yield Working(str(self.alg), f"{words} ({where})", (), self.compute(read, at).item(), rule)


@dataclass(frozen=True)
class ResamplingBackwardDescriptor(ResamplingDescriptor):
    """A row is the places of dst that may have read one element. Those that did not add nothing."""

    post_op_kinds = ()

    def _reading(self, axis: str, i: int, o: int) -> tuple[Index, int]:
        offset, span = (i - o, 2 * o) if self.is_linear else (i - 1, o)
        return _rounded_down(offset, 2 * i, **{f"i{axis}": 2 * o, f"k{axis}": 2 * i}), ceil_div(
            span, i
        )

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        words = f"diff_dst{' * weight' * self.is_linear} of the places that read this element"
        rule = "Each place of dst hands its gradient back to what it read."
        yield Working("sum", words, (), self.compute(read, at).item(), rule)


_ALGORITHM = one_of(
    "resampling algorithm",
    ("nearest", "linear"),
    lambda word: word.lower().removeprefix("resampling_"),
)


class Resampling(SpatialProblem):
    """`Resampling((2, 128, 64, 64), output=128, alg="linear", tag="nhwc")`"""

    driver = "resampling"
    example = "--dir=FWD_I --alg=linear mb1ic3ih4oh6"
    presets: ClassVar = {
        "U-Net: bilinear upsampling": "--dir=FWD_I --tag=nhwc --alg=linear mb2ic128ih64oh128",
        "ResNet-50 with FPN: top-down path": "--dir=FWD_I --attr-post-ops=sum mb2ic256ih25oh50",
    }
    spatial_letters = "io"

    dir = direction()
    sdt = Option("--sdt", DTYPE, "f32", "src type", basic=True, of=("src",))
    ddt = Option("--ddt", DTYPE, "f32", "dst type", basic=True, of=("dst",))
    tag = Option("--tag", TAG, "abx", "layout, of src and dst", basic=True, of=("src",))
    alg = Option(
        "--alg", _ALGORITHM, "nearest", "algorithm, for reading between elements", basic=True
    )
    output = Option("o", per_dim(0), "", "the spatial dims of dst; by default twice those of src")

    @property
    def scalings(self) -> tuple[Scaling, ...]:
        inputs = self.dims[0][2:]
        outputs = self._along_dims("output", self.output or tuple(2 * size for size in inputs))
        return tuple(map(Scaling, inputs, outputs))

    @classmethod
    def _spatial_values(cls, dims: list[dict[str, int]]) -> dict[str, Any]:
        outputs = tuple(dim["o"] for dim in dims)
        return {"output": outputs[:1] if len(set(outputs)) == 1 else outputs}

    def _spatial_entries(self, canonical: bool) -> list[Mapping[str, int]]:
        return [{"i": own.input, "o": own.output} for own in self.scalings]

    def _key(self) -> tuple[object, ...]:
        others = (getattr(self, key) for key in self.options() if key != "output")
        return self.driver, self.dims, self.name, self.scalings, *others

    @property
    def _outputs(self) -> dict[str, int]:
        pairs = zip(spatial_axes(self.ndims - 2), self.scalings, strict=True)
        return {f"o{axis}": own.output for axis, own in pairs}

    def sizes(self) -> dict[str, int]:
        return super().sizes() | self._outputs

    def with_size(self, axis: str, size: int) -> Self:
        if axis not in self._outputs:
            return super().with_size(axis, size)
        return self.replace(output=tuple((self._outputs | {axis: size}).values()))

    def _describe(self, attributes: Attributes) -> Descriptor:
        (dims,), scalings = self.dims, self.scalings
        dst: Dims = (*dims[:2], *(own.output for own in scalings))
        if not all(map(all, scalings)):
            raise InvalidArguments(
                f"src is {format_dims(dims)} and dst {format_dims(dst)}: "
                "each spatial dim of both must be at least 1"
            )
        is_backward = self.dir == "BWD_D"
        tensors = source_and_result((dims, dst), (self.sdt, self.ddt), self.tag, is_backward)
        kind = ResamplingBackwardDescriptor if is_backward else ResamplingDescriptor
        return kind(tensors, attributes, self.alg, PROPAGATIONS[self.dir], scalings=scalings)
