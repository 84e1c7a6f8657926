"""Layer, RMS, group and batch norm, and their gradients.

They differ in which elements share statistics, and in the order of their inputs and outputs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from primlab import ops
from primlab.errors import InvalidArguments
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import DATA_FORMAT, INTEGER, NUMBER, TRUE, Attrs
from primlab.graph.ops.kind import CHANNELS_WHERE, Kind, Labels, OnFloats, apart_from
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, sum_of, tag_of
from primlab.graph.ops.promotion import Given, Types, common_type, own_type
from primlab.graph.ops.shapes import check_axis, require_shape
from primlab.graph.parts import BOOLEAN, Op, Tensor, format_shape
from primlab.memory.dims import Dims
from primlab.ops.problem import Problem

# Arguments go by the primitive's names. oneDNN Graph calls scale and shift gamma and beta.
_DATA = ("src", "dst", "diff_dst", "diff_src")
_WEIGHTS = ("scale", "shift", "diff_scale", "diff_shift")
_SPELLED = {"scale": "gamma", "shift": "beta", "old_mean": "mean", "old_variance": "variance"}
_SPELLED |= {"diff_scale": "diff_gamma", "diff_shift": "diff_beta"}


class _Rows(NamedTuple):
    """A shape for src in which statistics and weights broadcast."""

    dims: Dims
    shared: Sequence[int]  # the dims that share a mean
    channels: Sequence[int]  # the dims along which gamma varies

    def dims_of(self, name: str) -> Dims:
        """Of the argument with that name."""
        if name in _DATA:
            return self.dims
        if name in _WEIGHTS:
            return tuple(n if d in self.channels else 1 for d, n in enumerate(self.dims))
        return tuple(1 if d in self.shared else n for d, n in enumerate(self.dims))

    def mean(self, x: Any) -> Any:
        """Kernels may sum shifted values, so it divides first: no sum then counts as exact."""
        count = math.prod(self.dims[d] for d in self.shared)
        return np.add.reduce(x / count, tuple(self.shared), keepdims=True)

    def channel_sums(self, x: Any) -> Any:
        others = tuple(d for d in range(len(self.dims)) if d not in self.channels)
        return np.add.reduce(x, others, keepdims=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Norm(OnFloats):
    reads: Sequence[str]  # the last ones are optional
    writes: Sequence[str] = ("dst",)
    counts: Sequence[int]
    is_centred: bool = True

    @property
    def input_counts(self) -> Sequence[int]:  # type: ignore[override]
        return self.counts

    @property
    def other_outputs(self) -> Sequence[str]:  # type: ignore[override]
        return [_SPELLED.get(name, name) for name in self.writes[1:]]

    @property
    def positive_inputs(self) -> Sequence[int]:  # type: ignore[override]
        return [place for place, name in enumerate(self.reads) if name.endswith("variance")]

    @property
    def has_optional_outputs(self) -> bool:  # type: ignore[override]
        return "diff_dst" in self.reads

    def _rows(self, attrs: Attrs, src: Dims) -> _Rows:
        raise NotImplementedError

    def _allowed(self, attrs: Attrs, src: Dims, name: str) -> list[Dims]:
        """The shapes that a statistic or a weight may have. An output has the first."""
        raise NotImplementedError

    def completed(self, given: Attrs, shapes: Sequence[Dims]) -> Attrs:
        if "data_format" in self.attrs.keys() - given.keys() and (rank := len(shapes[0])) > 2:
            raise InvalidArguments(f"of {rank} dims, {CHANNELS_WHERE}")
        if "momentum" in self.attrs.keys() - given.keys():
            raise InvalidArguments(
                "give momentum, the share that the old statistics keep: 0.9 is torch's 0.1"
            )
        usual = {"epsilon": 1e-5, "keep_stats": False, "use_affine": self._has_scale(len(shapes))}
        return {name: value for name, value in usual.items() if name in self.attrs} | dict(given)

    def _has_scale(self, inputs: int) -> bool:
        return "scale" in self.reads[:inputs]

    def shapes(self, attrs: Attrs, *inputs: Dims) -> list[Dims]:
        src, has_scale = inputs[0], self._has_scale(len(inputs))
        if not 0 <= attrs["epsilon"] < math.inf:
            raise InvalidArguments(f"epsilon is finite and 0 or more, not {attrs['epsilon']:g}")
        if attrs.get("use_affine", has_scale) != has_scale:
            raise InvalidArguments("give gamma and beta if use_affine is true, and only then")

        def allowed(name: str) -> list[Dims]:
            own = self._allowed(attrs, src, name)
            return [src] if name in _DATA else own

        for name, shape in zip(self.reads, inputs, strict=False):
            require_shape(_SPELLED.get(name, name), shape, *allowed(name))
        if "diff_scale" in self.writes:
            return [src, *[inputs[self.reads.index("scale")]] * 2] if has_scale else [src]
        written = self.writes if attrs.get("keep_stats", True) else self.writes[:1]
        return [allowed(name)[0] for name in written]

    def _type(self, inputs: Sequence[str], asked: str | None) -> str:
        if inputs[0] == "f64" or asked == "f64":
            raise InvalidArguments(
                f"{self.name} keeps its statistics in f32: add a TypeCast to f32"
            )
        super()._type(inputs, asked)
        return self._kept(inputs[0], asked)

    def promoted(self, given: Given, attrs: Attrs, asked: str | None) -> Types:
        """Statistics and weights are f32 in the primitive, whatever the type of src."""
        src, *others = super().promoted(given[:1], attrs, asked).inputs
        for x in given[1:]:
            own = own_type(x) or "f32"
            others.append(own if own in (BOOLEAN, "bf16", "f16") else "f32")
        return self._reading([src, *others], asked)

    def _tensors(self, op: Op) -> dict[str, Tensor]:
        read = dict(zip(self.reads, op.inputs, strict=False))
        return read | dict(zip(self.writes, op.outputs, strict=False))

    def _options(self, op: Op) -> dict[str, str]:
        names = self._tensors(op)
        if "diff_dst" in names:
            dir = "BWD_DW" if "diff_scale" in names else "BWD_D"
            flags = "H" * ("diff_shift" in names)
        else:
            dir = "FWD_D" if len(op.outputs) > 1 else "FWD_I"
            flags = "G" * ("mean" in self.reads) + "H" * ("shift" in names)
        flags += "C" * ("scale" in names) + "M" * (not self.is_centred)
        return {"dir": dir, "flags": flags, "eps": repr(op.attrs["epsilon"])}

    def _arguments(self, op: Op) -> dict[str, Tensor]:
        """Those of the primitive. No gradient depends on beta."""
        unused = ("shift",) if "diff_dst" in self.reads else _RUNNING
        return {name: tensor for name, tensor in self._tensors(op).items() if name not in unused}

    def reference(self, op: Op, *inputs: Any) -> Sequence[Any]:
        attrs, shapes = op.attrs, [x.shape for x in inputs]
        rows = self._rows(attrs, shapes[0])
        v = {n: x.reshape(rows.dims_of(n)) for n, x in zip(self.reads, inputs, strict=False)}
        if "mean" not in v:
            v["mean"] = rows.mean(v["src"]) if self.is_centred else 0.0
            variance = rows.mean(np.square(v["src"] - v["mean"]))
            v["variance"] = np.maximum(variance, 0)  # an interval may reach below 0
        deviation = np.sqrt(v["variance"] + attrs["epsilon"])
        y = (v["src"] - v["mean"]) / deviation
        if "diff_dst" in v:
            dy = v["diff_dst"]
            scaled = dy * v.get("scale", 1.0)
            v["diff_src"] = (scaled - rows.mean(scaled) - y * rows.mean(scaled * y)) / deviation
            v["diff_scale"], v["diff_shift"] = rows.channel_sums(dy * y), rows.channel_sums(dy)
        else:
            v["dst"] = y * v.get("scale", 1.0) + v.get("shift", 0.0)
        for name in ("mean", "variance") * ("momentum" in attrs):
            kept = attrs["momentum"]
            v[f"running_{name}"] = kept * v[f"old_{name}"] + (1 - kept) * v[name]
        made = self.shapes(attrs, *shapes)[: len(op.outputs)]
        return [v[name].reshape(shape) for name, shape in zip(self.writes, made, strict=False)]


class _LayerNorm(_Norm):
    def lacking_output(self) -> str:
        return "" if self.is_centred else "second output, rrms"

    def _rows(self, attrs: Attrs, src: Dims) -> _Rows:
        check_axis(attrs["begin_norm_axis"], src)
        row = range(attrs["begin_norm_axis"] % len(src), len(src))
        return _Rows(src, row, row)

    def _allowed(self, attrs: Attrs, src: Dims, name: str) -> list[Dims]:
        rows = self._rows(attrs, src)
        if name not in _WEIGHTS:
            return [src[: rows.shared[0]], rows.dims_of(name)]
        return [row := src[rows.shared[0] :], (math.prod(row),), rows.dims_of(name)]

    def lower(self, op: Op) -> Lowering:
        shape, tensors = op.inputs[0].shape, self._arguments(op)
        axis = op.attrs["begin_norm_axis"] % len(shape)
        batch, width = shape[:axis] or (1,), (math.prod(shape[axis:]),)
        operands = {
            name: Operand.shaped(
                tensor, batch + width if name in _DATA else width if name in _WEIGHTS else batch
            )
            for name, tensor in tensors.items()
        }
        weights = {tensor.dtype for name, tensor in tensors.items() if name in _WEIGHTS}
        ss_dt = common_type([*weights] or ["f32"])

        def problem(md: Layouts) -> Problem:
            options = self._options(op) | _src_and_dst(md)
            return ops.LayerNorm(batch + width, ss_dt=ss_dt, **options)

        takes = Takes.nothing if "diff_dst" in tensors else _AFTER_A_NORM
        return Lowering("layer norm", operands, problem, takes, self.writes[0])

    def labels(self, op: Op) -> list[Labels]:
        batch = op.attrs["begin_norm_axis"] % len(op.output.shape)
        return [
            apart_from(rank := len(tensor.shape), range(0 if name in _WEIGHTS else batch, rank))
            for name, tensor in self._tensors(op).items()
        ]


class _ChannelNorm(_Norm):
    def _channel(self, attrs: Attrs, src: Dims) -> int:
        if not 2 <= len(src) <= 5:
            raise InvalidArguments(
                f"src is {format_shape(src)}, not a batch, channels and up to 3 spatial dims: "
                "add a StaticReshape"
            )
        return 1 if attrs["data_format"] == "NCX" else len(src) - 1

    def _operands(self, op: Op, least_rank: int = 2) -> dict[str, Operand]:
        """The primitive has the channels second."""
        channel = self._channel(op.attrs, src := op.inputs[0].shape)
        space = (d for d in range(1, len(src)) if d != channel)
        axes = 0, channel, *space, *[None] * (least_rank - len(src))
        return {
            name: Operand(tensor, axes) if name in _DATA else Operand.whole(tensor)
            for name, tensor in self._arguments(op).items()
        }


class _GroupNorm(_ChannelNorm):
    def _rows(self, attrs: Attrs, src: Dims) -> _Rows:
        at, groups = self._channel(attrs, src), attrs["groups"]
        dims = *src[:at], groups, src[at] // groups, *src[at + 1 :]
        return _Rows(dims, [d for d in range(1, len(dims)) if d != at], (at, at + 1))

    def _allowed(self, attrs: Attrs, src: Dims, name: str) -> list[Dims]:
        channels, groups = src[self._channel(attrs, src)], attrs["groups"]
        if groups < 1 or channels % groups:
            raise InvalidArguments(f"groups must divide the {channels} channels, unlike {groups}")
        return [(channels,) if name in _WEIGHTS else (src[0], groups)]

    def lower(self, op: Op) -> Lowering:
        def problem(md: Layouts) -> Problem:
            options = self._options(op) | _src_and_dst(md)
            return ops.GroupNorm(md["src"].dims, groups=op.attrs["groups"], **options)

        # oneDNN's group norm goes wrong without a spatial dim.
        return Lowering("group norm", self._operands(op, least_rank=3), problem, _AFTER_A_NORM)

    def labels(self, op: Op) -> list[Labels]:
        return [
            apart_from(rank := len(tensor.shape), range(name not in _WEIGHTS, rank))
            for name, tensor in self._tensors(op).items()
        ]


class _BatchNorm(_ChannelNorm):
    def _rows(self, attrs: Attrs, src: Dims) -> _Rows:
        at = self._channel(attrs, src)
        return _Rows(src, [d for d in range(len(src)) if d != at], [at])

    def _allowed(self, attrs: Attrs, src: Dims, name: str) -> list[Dims]:
        return [(src[self._channel(attrs, src)],)]

    def lower(self, op: Op) -> Lowering:
        def problem(md: Layouts) -> Problem:
            src, dtype = md["src"], common_type([md[name].dtype for name in md if name in _DATA])
            return ops.BatchNorm(src.dims, dt=dtype, tag=tag_of(src, "abx"), **self._options(op))

        whole = {name: Operand.whole(tensor) for name, tensor in self._tensors(op).items()}
        kept = op.attrs.get("momentum", 0)
        running = [
            sum_of([whole[f"old_{name}"], whole[name]], whole[f"running_{name}"], (kept, 1 - kept))
            for name in ("mean", "variance")
            if "momentum" in op.attrs
        ]
        takes = Takes.relu if self.writes == ("dst",) else Takes.nothing
        return Lowering(
            "batch norm", self._operands(op), problem, takes, self.writes[0], then=running
        )

    def labels(self, op: Op) -> list[Labels]:
        rows = self._rows(op.attrs, op.inputs[0].shape)
        data = apart_from(len(rows.dims), () if self.writes == ("dst",) else rows.shared)
        return [data if name in _DATA else rows.channels for name in self._tensors(op)]


def _src_and_dst(md: Layouts) -> dict[str, str]:
    src = md["src"]
    dst = md["diff_dst" if "diff_dst" in md else "dst"]
    return {"dt": f"{src.dtype}:{dst.dtype}", "tag": f"{tag_of(src, 'abx')}:{tag_of(dst)}"}


_AFTER_A_NORM = Takes.post_ops | Takes.cast | Takes.dst_scale
_RUNNING = "old_mean", "old_variance", "running_mean", "running_variance"
_EPSILON = {"epsilon": NUMBER.or_else(1e-5)}
_LAYER = {"begin_norm_axis": INTEGER.or_else(-1), **_EPSILON}
_BATCH = {"epsilon": NUMBER, **DATA_FORMAT}
_OPTIONAL = {"keep_stats": TRUE, "use_affine": TRUE}
_FORWARD: dict[str, Any] = {
    "reads": ("src", "scale", "shift"),
    "counts": (1, 3),
    "writes": ("dst", "mean", "variance"),
}
_BACKWARD: dict[str, Any] = {
    "reads": ("src", "diff_dst", "mean", "variance", "scale", "shift"),
    "writes": ("diff_src", "diff_scale", "diff_shift"),
}
KINDS: list[Kind] = [
    _LayerNorm("LayerNorm", _LAYER | _OPTIONAL, **_FORWARD),
    _LayerNorm("RMSNorm", _LAYER, reads=("src", "scale"), counts=(1, 2), is_centred=False),
    _LayerNorm("LayerNormBackward", _LAYER | {"use_affine": TRUE}, counts=(4, 5, 6), **_BACKWARD),
    _GroupNorm("GroupNorm", {"groups": INTEGER} | _EPSILON | _OPTIONAL | DATA_FORMAT, **_FORWARD),
    _BatchNorm(
        "BatchNormInference",
        _BATCH,
        reads=("src", "scale", "shift", "mean", "variance"),
        counts=(5,),
    ),
    _BatchNorm(
        "BatchNormForwardTraining",
        _BATCH | {"momentum": NUMBER.or_else(0.5)},
        reads=("src", "old_mean", "old_variance", "scale", "shift"),
        counts=(3, 5),
        writes=("dst", "running_mean", "running_variance", "mean", "variance"),
    ),
    _BatchNorm("BatchNormTrainingBackward", _BATCH, counts=(4, 5), **_BACKWARD),
]
