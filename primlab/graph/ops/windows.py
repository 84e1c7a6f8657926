"""What the ops on images share: their formats, and a window that slides over their spatial dims.

The window slides over one tensor, and has a place for each element of the other.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from primlab.errors import InvalidArguments
from primlab.graph.ops import promotion
from primlab.graph.ops.attrs import DATA_FORMAT, INTEGERS, Attribute, Attrs, word
from primlab.graph.ops.kind import CHANNELS_WHERE, OnFloats
from primlab.graph.ops.promotion import Given, Types
from primlab.graph.parts import format_shape
from primlab.memory.dims import Dims, Window
from primlab.ops.entries import spatial_axes
from primlab.ops.spatial import Sliding

Slices = tuple[Any, ...]


def _auto_pad(value: Any) -> str:
    """oneDNN's manual has the words in lower case, but its library and its files do not."""
    mode = str(value).upper()
    return word("None", "SAME_UPPER", "SAME_LOWER", "VALID").parse(mode.replace("NONE", "None"))


WINDOW = {
    "strides": INTEGERS,
    "pads_begin": INTEGERS,
    "pads_end": INTEGERS,
    "auto_pad": Attribute(_auto_pad, "None"),
    **DATA_FORMAT,
}
_PER_DIM = "kernel", "strides", "dilations", "pads_begin", "pads_end", "output_padding"


class OnImages(OnFloats):
    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        """As in torch, one number serves every spatial dim, and padding is even."""
        if "data_format" not in given:
            raise InvalidArguments(CHANNELS_WHERE)
        usual = {"strides": given.get("kernel", 1), "dilations": 1, "pads_begin": 0}
        usual["output_padding"] = 0
        usual |= {"pads_end": given.get("pads_begin", 0), **self.usual}
        attrs = self.parsed({k: v for k, v in usual.items() if k in self.attrs} | dict(given))
        single = (k for k in (*_PER_DIM, "sizes", "scales") if len(attrs.get(k, ())) == 1)
        return attrs | {name: attrs[name] * (len(shapes[0]) - 2) for name in single}

    def check_count(self, count: int) -> None:
        if self.shape_attr and count == max(self.input_counts) + 1:
            raise InvalidArguments(f"a shape is no input here: give it as {self.shape_attr}")
        super().check_count(count)

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        like, types = promotion.leading_type(given), promotion.adapted_types(given, asked)
        result = asked or (like if like and promotion.is_wide_float(like) else None)
        return self._reading([_AS_FLOAT.get(name, name) for name in types], result)


_AS_FLOAT = {"s32": "f64"} | dict.fromkeys(("s8", "u8", "s4", "u4"), "f32")


def data_axes(attrs: Attrs, shape: Dims) -> Dims:
    """The dims of an image in a primitive's order: batch, channels, then space."""
    if not 3 <= (rank := len(shape)) <= 5:
        raise InvalidArguments(
            f"{format_shape(shape)} is not a batch, channels and 1 to 3 spatial dims: "
            "add a StaticReshape"
        )
    return (
        tuple(range(rank)) if attrs["data_format"] == "NCX" else (0, rank - 1, *range(1, rank - 1))
    )


def picked(values: Sequence[Any], axes: Dims) -> tuple[Any, ...]:
    """A value for each dim of a tensor, put into a primitive's order."""
    return tuple(values[d] for d in axes)


def restored(values: Sequence[Any], axes: Dims) -> tuple[Any, ...]:
    """The inverse of `picked`."""
    return tuple(values[axes.index(d)] for d in range(len(axes)))


def slidings_of(
    attrs: Attrs, sizes: Dims, kernel: Dims, is_transposed: bool = False, is_ceil: bool = False
) -> list[Sliding]:
    """Along each spatial dim of a src with these sizes."""
    count, given = len(sizes), {**attrs, "kernel": kernel}
    given["dilations"] = attrs.get("dilations") or (1,) * count
    columns = []
    for name in _PER_DIM:
        values, lowest = given.get(name, ()), int("pad" not in name)
        if not (lowest or any(values)):  # a file may leave zeros out, or list twelve of them
            values = (0,) * count
        if len(values) != count or min(values) < lowest:
            raise InvalidArguments(
                f"{name} is {list(values)}, but each of the {count} spatial dims needs one "
                f"number from {lowest} up"
            )
        columns.append(values)
    slidings = []
    for axis, size, k, stride, step, left, right, extra in zip(
        spatial_axes(count), sizes, *columns, strict=True
    ):
        sliding = Sliding(size, 0, k, stride, left, step - 1, is_transposed)
        if (mode := attrs["auto_pad"]) != "None":
            last = stride if is_transposed else size % stride or stride
            total = max(0, sliding.reach - last) * (mode != "VALID")
            left = (total + (mode == "SAME_LOWER")) // 2
            sliding, right = sliding._replace(padding=left), total - left
        sliding = sliding.with_padding_right(right - extra * is_transposed + is_ceil * (stride - 1))
        if size < 1:
            raise InvalidArguments(f"along {axis} the size is 0, but a window needs 1 or more")
        sliding.check(axis, right)
        slidings.append(sliding)
    return slidings


def window_options(slidings: Sequence[Sliding]) -> dict[str, Dims]:
    """The options of a problem that has this window."""
    names = ["kernel", "stride", "padding", "dilation"]
    names += ["padding_right"] * any(s.with_padding_right(s.padding) != s for s in slidings)
    return {name: tuple(getattr(sliding, name) for sliding in slidings) for name in names}


def taps_of(
    slidings: Sequence[Sliding], places: Window, slid: Window
) -> Iterator[tuple[Slices, Slices, Slices]]:
    """Each tap, with the places at which it meets an element, and those elements.

    Each indexes the last dims of an array, from the corner of its window.
    """

    def along(s: Sliding, at: range, inside: range) -> Iterator[tuple[int, slice, slice]]:
        for tap in range(s.kernel):
            start = at.start * s.stride + tap * (s.dilation + 1) - s.padding - inside.start
            first = max(0, -(start // s.stride))
            stop = min(len(at), -((start - len(inside)) // s.stride))
            if first < stop:
                met = slice(start + first * s.stride, start + (stop - 1) * s.stride + 1, s.stride)
                yield tap, slice(first, stop), met

    for found in itertools.product(*map(along, slidings, places, slid)):
        tap, at, met = zip(*found, strict=True)
        yield (..., *tap), (..., *at), (..., *met)
