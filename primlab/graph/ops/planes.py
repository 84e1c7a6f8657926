"""What pooling and Interpolate share: they work on each channel of each image alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primlab.check.intervals import Interval, unit_of
from primlab.graph.bounds import flushed
from primlab.graph.operands import Operand
from primlab.graph.ops.attrs import Attrs
from primlab.graph.ops.kind import Labels, Part, apart_from
from primlab.graph.ops.lowering import Layouts, Lowering, Takes, tag_of
from primlab.graph.ops.shapes import require_shape
from primlab.graph.ops.windows import OnImages, data_axes, picked, restored
from primlab.graph.parts import Op
from primlab.memory.dims import Dims
from primlab.ops.problem import Problem


@dataclass(frozen=True, eq=False, kw_only=True)
class OnPlanes(OnImages):
    """The result never falls when the last input rises."""

    reads: Sequence[str] = ("src",)

    @property
    def input_counts(self) -> Sequence[int]:  # type: ignore[override]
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
