"""Convolution and ConvTranspose, and their gradients by data and by weights.

All six have the same products, and differ in which of src, wei and dst they sum into.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from primlab import ops
from primlab.check.intervals import Interval
from primlab.errors import InvalidArguments
from primlab.graph.bounds import product_bounds
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import INTEGER, INTEGERS, Attrs, word
from primlab.graph.ops.kind import Kind, Labels, Part, along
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
from primlab.graph.parts import Op, Tensor, format_shape
from primlab.memory.dims import Dims, Window, whole
from primlab.ops.entries import spatial_axes
from primlab.ops.problem import Problem
from primlab.ops.spatial import Sliding

_DIRECTIONS = {"dst": "FWD_I", "src": "BWD_D", "wei": "BWD_W"}
_FORWARD = Takes.weighted | Takes.batch_norm | Takes.blocks


class _Layer(NamedTuple):
    """The forward op. Shapes and axes go by src, wei and dst."""

    shapes: dict[str, Dims]
    axes: dict[str, Dims]  # for wei, torch's order, in which the first dim counts all groups
    slidings: Sequence[Sliding]

    def dims(self, name: str) -> Dims:
        return picked(self.shapes[name], self.axes[name])


@dataclass(frozen=True, eq=False, kw_only=True)
class _Convolution(OnImages):
    roles: tuple[str, str, str]  # of the two factors and the result, by their forward names
    is_transposed: bool = False

    @property
    def input_counts(self) -> Sequence[int]:  # type: ignore[override]
        return (2, 3) if self.roles[2] == "dst" else (2,)

    @property
    def _placed_and_slid(self) -> tuple[str, str]:
        return ("src", "dst") if self.is_transposed else ("dst", "src")

    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        torch = {"weights_format": "IOX" if self.is_transposed else "OIX"}
        is_torch = given.get("data_format") == "NCX"
        return super().completed({**torch, **given} if is_torch else given, shapes)

    def _layer(self, attrs: Attrs, inputs: Sequence[Dims]) -> _Layer:
        shapes, groups = dict(zip(self.roles[:2], inputs, strict=False)), attrs["groups"]
        if self.shape_attr:
            shapes[self.roles[2]] = attrs[self.shape_attr]
        data, wei, form = data_axes(attrs, inputs[0]), shapes["wei"], attrs["weights_format"]
        if {len(shape) for shape in shapes.values()} != {rank := len(data)}:
            listed = ", ".join(f"{name} is {format_shape(own)}" for name, own in shapes.items())
            raise InvalidArguments(f"{listed}, but all need {rank} dims")
        order = (rank - 1, rank - 2, *range(rank - 2)) if form[0] == "X" else tuple(range(rank))
        first, second, *_ = weights = picked(wei, order)
        if groups < 1 or first % groups:
            raise InvalidArguments(f"groups must divide the {first} channels, unlike {groups}")
        ic, oc = (first, second * groups) if self.is_transposed else (second * groups, first)
        name = "src" if "src" in shapes else "dst"
        batch, channels, *_ = dims = picked(shapes[name], data)
        if channels != (wanted := ic if name == "src" else oc):
            raise InvalidArguments(
                f"{name} is {format_shape(shapes[name])} in {attrs['data_format']}, so it has "
                f"{channels} channels, but weights of {format_shape(wei)} in {form} with "
                f"groups={groups} need {wanted}: check data_format and weights_format"
            )
        if self.is_transposed and "dst" in shapes:  # it tells the forward op's output_padding
            outputs = picked(shapes["dst"], data)[2:]
            pairs = zip(slidings_of(attrs, outputs, weights[2:]), outputs, strict=True)
            slidings = [s._replace(input=s.output, output=n, is_transposed=True) for s, n in pairs]
        else:
            slidings = slidings_of(attrs, dims[2:], weights[2:], self.is_transposed)
        found = {"wei": wei, "src": restored((batch, ic, *(s.input for s in slidings)), data)}
        found["dst"] = restored((batch, oc, *(s.output for s in slidings)), data)
        for name, shape in shapes.items():
            require_shape("diff_dst" if name == "dst" else name, shape, found[name])
        for bias in inputs[2:]:
            require_shape("the bias", bias, (oc,))
        return _Layer(found, {"src": data, "wei": order, "dst": data}, slidings)

    def _layer_of(self, op: Op) -> _Layer:
        return self._layer(op.attrs, [tensor.shape for tensor in op.inputs])

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        return [self._layer(attrs, inputs).shapes[self.roles[2]]]

    def lower(self, op: Op) -> Lowering:
        layer, groups, result = self._layer_of(op), op.attrs["groups"], self.roles[2]
        tensors = dict(zip(self.roles, (*op.inputs[:2], op.output), strict=True))
        gradients = () if result == "dst" else (result, "dst")
        names = {role: "diff_" * (role in gradients) + role for role in self.roles}
        operands = {names[role]: Operand(t, layer.axes[role]) for role, t in tensors.items()}
        operands[names["wei"]] = self._weights(tensors["wei"], layer.axes["wei"], groups)
        if len(op.inputs) == 3:
            operands["bia"] = Operand.whole(op.inputs[2])

        def problem(md: Layouts) -> Problem:
            src, wei, dst = (md[names[role]] for role in ("src", "wei", "dst"))
            options: dict[str, Any] = window_options(layer.slidings)
            options |= {"stag": tag_of(src), "wtag": tag_of(wei), "dtag": tag_of(dst)}
            options |= {"dir": _DIRECTIONS[result], "dt": f"{src.dtype}:{wei.dtype}:{dst.dtype}"}
            options |= {"bia_dt": md["bia"].dtype} if "bia" in md else {}
            make = ops.Deconv if self.is_transposed else ops.Conv
            return make(src.dims, oc=dst.dims[1], groups=groups * (groups > 1), **options)

        return Lowering(
            "deconvolution" if self.is_transposed else "convolution",
            operands,
            problem,
            _FORWARD if result == "dst" else Takes.fpmath,
            names[result],
            packed=["wei"] * (result != "wei"),
            columns=None if self.is_transposed and groups > 1 else 0,
        )

    def _weights(self, wei: Tensor, axes: Dims, groups: int) -> Operand:
        """A primitive's are (oc, ic, ...) either way, after a dim of groups if there are any."""
        shape, at, split = wei.shape, axes[0], None
        if groups > 1:
            split = *shape[:at], groups, shape[at] // groups, *shape[at + 1 :]
            axes = tuple(d + (d >= at) for d in axes)
        axes = (axes[1], axes[0], *axes[2:]) if self.is_transposed else axes
        return Operand(wei, (at,) * (groups > 1) + axes, split)

    def flops(self, op: Op) -> int:
        layer = self._layer_of(op)
        batch, _, *places = layer.dims(self._placed_and_slid[0])
        return 2 * math.prod((batch, *places, *layer.shapes["wei"]))

    def depth(self, op: Op, place: int) -> int:
        layer, (placed, _) = self._layer_of(op), self._placed_and_slid
        (first, second, *kernel), (batch, _, *places) = layer.dims("wei"), layer.dims(placed)
        channels = second if self.roles[2] == placed else first // op.attrs["groups"]
        terms = (batch, *places) if self.roles[2] == "wei" else (channels, *kernel)
        return math.prod(terms) if place == 1 else 1

    def labels(self, op: Op) -> list[Labels]:
        """`part` narrows the image that is read to what the windows reach."""
        layer, (placed, slid), result = self._layer_of(op), self._placed_and_slid, self.roles[2]
        space, batch = [None] * len(layer.slidings), None if result == "wei" else "n"
        cut = "c" if op.attrs["groups"] == 1 else None
        first, second = (None, cut) if result == slid else (cut, None)
        own = {placed: [batch, first], slid: [batch, second], "wei": [first, second]}
        own = {role: [*labels, *space] for role, labels in own.items()}
        own[result][2:] = space if result == "wei" else spatial_axes(len(space))
        a, b, y = (restored(own[role], layer.axes[role]) for role in self.roles)
        return [a, b, *[[cut]] * len(op.inputs[2:]), y]

    def part(self, op: Op, place: int, window: Window) -> Part:
        part, layer = super().part(op, place, window), self._layer_of(op)
        if self.roles[2] == "wei":
            return part
        axes, is_placed = layer.axes["src"], self.roles[2] == self._placed_and_slid[0]
        read, made = list(picked(part.read[0], axes)), picked(part.made, axes)
        for d, s in enumerate(layer.slidings, 2):
            first, last = made[d][0], made[d][-1]
            if is_placed:
                ends = first * s.stride - s.padding, last * s.stride - s.padding + s.reach - 1
            else:
                ends = (first + s.padding - s.reach + 1) // s.stride, (last + s.padding) // s.stride
            first, last = (min(max(end, 0), read[d][-1]) for end in ends)
            read[d] = range(first, last + 1)
        return part._replace(read=[restored(read, axes), *part.read[1:]])

    def _product(self, op: Op, windows: Sequence[Window], a: Any, b: Any) -> np.ndarray:
        """Of windows of the factors, for a window of the result: a matmul for each tap."""
        layer, groups = self._layer_of(op), op.attrs["groups"]
        placed, slid = self._placed_and_slid
        result = np.zeros(tuple(map(len, windows[2])))
        at, views = {}, {}
        for role, window, x in zip(self.roles, windows, (a, b, result), strict=True):
            at[role], x = picked(window, layer.axes[role])[2:], x.transpose(layer.axes[role])
            x = x if role == "wei" else x.swapaxes(0, 1)
            views[role] = x.reshape(groups, len(x) // groups, *x.shape[1:])  # still a view

        def matrices(x: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(x).reshape(*x.shape[:2], math.prod(x.shape[2:]))

        for tap, places, met in taps_of(layer.slidings, at[placed], at[slid]):
            y, x, w = views[placed][places], views[slid][met], views["wei"][tap]
            if self.roles[2] == placed:
                y += (matrices(w) @ matrices(x)).reshape(y.shape)
            elif self.roles[2] == slid:
                x += (matrices(w).swapaxes(1, 2) @ matrices(y)).reshape(x.shape)
            else:
                w += matrices(y) @ matrices(x).swapaxes(1, 2)
        return result

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        y = self._product(op, [whole(t.shape) for t in (*op.inputs[:2], op.output)], *inputs[:2])
        for bias in inputs[2:]:
            y += along(bias, y, _channel(op))
        return [y]

    def bounds(self, op: Op, inputs: Sequence[Interval], part: Part) -> Interval:
        product = functools.partial(self._product, op, [*part.read[:2], part.made])
        a, b, *biases = inputs
        biases = [own.map(lambda end: along(end, a.low, _channel(op))) for own in biases]
        return product_bounds(op, product, self.depth(op, 1), [a, b, *biases], part.fpmath)


def _channel(op: Op) -> int:
    return data_axes(op.attrs, op.output.shape)[1]


def _kind(name: str, roles: str, shape_attr: str = "", **more: Any) -> Kind:
    is_transposed, (a, b, y) = "Transpose" in name, roles.split()
    forms = word("XOI", "IOX") if is_transposed else word("XIO", "OIX")
    attrs = WINDOW | {"dilations": INTEGERS, "groups": INTEGER.or_else(1), "weights_format": forms}
    attrs |= more | ({shape_attr: INTEGERS} if shape_attr else {})
    return _Convolution(
        name, attrs, roles=(a, b, y), is_transposed=is_transposed, shape_attr=shape_attr
    )


_ZEROS = INTEGERS.or_else(())
KINDS: list[Kind] = [
    _kind("Convolution", "src wei dst"),
    _kind("ConvolutionBackwardData", "dst wei src", "dst_shape", output_padding=_ZEROS),
    _kind("ConvolutionBackwardWeights", "src dst wei", "weights_shape"),
    _kind("ConvTranspose", "src wei dst", output_padding=_ZEROS),
    _kind("ConvTransposeBackwardData", "dst wei src"),
    _kind("ConvTransposeBackwardWeights", "src dst wei", "weights_shape"),
]
