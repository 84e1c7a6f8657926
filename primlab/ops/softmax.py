"""Softmax: `dst = exp(src - max) / sum(exp(src - max))` along one axis, or its logarithm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.memory.dims import Window
from primlab.ops.arguments import gradient, settled_tensor, tensor
from primlab.ops.descriptor import Descriptor, Working
from primlab.ops.formula import Shift, Term, apply
from primlab.ops.index_map import IndexMap
from primlab.ops.options import (
    AXIS,
    DTYPE,
    PROPAGATIONS,
    TAG,
    Option,
    direction,
    in_place,
    one_of,
    require_axis,
)
from primlab.ops.points import Points
from primlab.ops.problem import Problem
from primlab.ops.program import Writer
from primlab.ops.reference import Reader

_ALGORITHMS = {  # benchdnn's: oneDNN's
    "SOFTMAX": "softmax_accurate",
    "LOGSOFTMAX": "softmax_log",
    "SOFTMAX_INF_AS_ZERO": "softmax_accurate_inf_as_zero",
}
_SPELLINGS = {theirs: ours for ours, theirs in _ALGORITHMS.items()}
_ALGORITHM = one_of("softmax algorithm", _ALGORITHMS, lambda w: _SPELLINGS.get(w.lower(), w))
_TINY = 2.0**-100  # it is lost in any row's sum but 0, since the largest term is 1


@dataclass(frozen=True)
class SoftmaxDescriptor(Descriptor):
    """A row is the elements that differ only along `axis`.

    As in oneDNN, the scale of src multiplies the result, not src.
    """

    kind = "softmax"
    post_op_kinds: ClassVar[tuple[str, ...]] = ("eltwise", "binary")
    scaled: ClassVar[tuple[str, ...]] = ("src", "dst")
    flops_a_point = 5  # max, subtract, exp, add, and divide or subtract

    axis: int = 1

    @property
    def is_log(self) -> bool:
        return self.alg == "softmax_log"

    @property
    def inf_as_zero(self) -> bool:
        """Whether a row that is all -inf gives zeros, and not NaN."""
        return self.alg == "softmax_accurate_inf_as_zero"

    def _index_map(self) -> IndexMap:
        return IndexMap.broadcasting(self.tensors[0].md.dims, self.tensors, reduced=[self.axis])

    @property
    def outer_scales(self) -> list[str]:
        return ["scales.src"] * ("scales.src" in self.args)

    def formula(self, write: Writer) -> Term:
        x = write.load("src")
        below = x - write.pivot("max", x)  # so that exp cannot overflow
        term = apply("decay", below)
        total = write.fold("add", term, moved=lambda own: own * apply("decay", Shift()))
        total = total + _TINY if self.inf_as_zero else total
        y = below - apply("log", total) if self.is_log else term * (1 / total)
        return write.combined(y, "mul", "scales.src")

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "dst", window)
        largest, total = at.per_row(_statistics)
        x = at("src") - largest
        y = x - np.log(total) if self.is_log else np.exp(x) / total
        if self.inf_as_zero:
            y = np.where(largest < np.finfo(np.float64).min, 0, y)
        return at.result(y * at("scales.src") if read.has("scales.src") else y, "dst", window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        largest, total = (x.item() for x in Points.behind(read, "dst", at).per_row(_statistics))
        row = f"the {self.index_map.depth:,} along dim {self.axis}"
        rule = "The row's maximum is subtracted, so that exp cannot overflow."
        yield Working("max", f"the largest of {row}", (), largest, rule)
        yield Working("sum", f"exp(src - max) of {row}", (), total, "The whole row is summed.")
        terms, result = (read("src", at).item(), largest, total), self.compute(read, at).item()
        if self.is_log:
            rule = "The logarithm of softmax, without its underflow."
            words, redo = "{} - {} - log({})", lambda x, top, total: x - top - np.log(total)
            yield Working("logsoftmax", words, terms, result, rule, redo)
        else:
            words, redo = "exp({} - {}) / {}", lambda x, top, total: np.exp(x - top) / total
            yield Working("softmax", words, terms, result, "Each row sums to 1.", redo)


def _statistics(at: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each row's maximum, and its sum of `exp(src - maximum)`."""
    largest = at.fold(np.maximum, lambda at: at("src"))
    return largest, at.sum(lambda at: np.exp(at("src") - largest))


@dataclass(frozen=True)
class SoftmaxBackwardDescriptor(SoftmaxDescriptor):
    """From the forward pass's result, so src is not needed."""

    post_op_kinds = scaled = ()
    flops_a_point = 4

    def formula(self, write: Writer) -> Term:
        y, dy = write.load("dst"), write.load("diff_dst")
        if self.is_log:
            return dy - apply("exp", y) * write.fold("add", dy)
        return y * (dy - write.fold("add", y * dy))

    def sources_of(self, output: str) -> dict[str, bool]:
        return {"dst": not self.is_log, "diff_dst": True}

    def _row_total(self, at: Points) -> np.ndarray:
        return at.sum(lambda at: at("diff_dst") if self.is_log else at("dst") * at("diff_dst"))

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        at = Points.behind(read, "diff_src", window)
        y, dy, total = at("dst"), at("diff_dst"), at.per_row(self._row_total)
        dx = dy - np.exp(y) * total if self.is_log else y * (dy - total)
        return at.result(dx, "diff_src", window)

    def workings(self, read: Reader, at: Window) -> Iterator[Working]:
        total = Points.behind(read, "diff_src", at).per_row(self._row_total).item()
        row = f"the {self.index_map.depth:,} along dim {self.axis}"
        summed = "diff_dst" if self.is_log else "dst * diff_dst"
        rule = "Each element of src moves the whole row of dst."
        yield Working("sum", f"{summed} of {row}", (), total, rule)
        y, dy = (read(name, at).item() for name in ("dst", "diff_dst"))
        if self.is_log:
            words, terms, redo = "{} - exp({}) * {}", (dy, y), lambda a, b, t: a - np.exp(b) * t
        else:
            words, terms, redo = "{} * ({} - {})", (y, dy), lambda a, b, t: a * (b - t)
        result, rule = self.compute(read, at).item(), "A row's gradients sum to 0."
        yield Working("gradient", words, (*terms, total), result, rule, redo)


class Softmax(Problem):
    """`Softmax((8, 12, 384, 384), axis=3, sdt="bf16", ddt="bf16")`"""

    driver = "softmax"
    example = "--dir=FWD_I --axis=3 1x2x4x6"
    presets: ClassVar = {
        "BERT: attention weights": "--dir=FWD_I --axis=3 8x12x128x128",
        "GPT-2: log-probabilities of tokens": "--dir=FWD_I --alg=LOGSOFTMAX 64x50257",
    }
    logged_as = ("softmax_v2", "logsoftmax")  # in oneDNN 2
    takes_minibatch = True
    has_common_scales = True

    dir = direction()
    sdt = Option("--sdt", DTYPE, "f32", "src type", basic=True, of=("src",))
    ddt = Option("--ddt", DTYPE, "f32", "dst type", basic=True, of=("dst",))
    stag = Option("--stag", TAG, "abx", "src layout", basic=True, of=("src",))
    dtag = Option(
        "--dtag", TAG, "any", "dst layout; any takes that of src", basic=True, of=("dst",)
    )
    alg = Option("--alg", _ALGORITHM, "SOFTMAX", "the algorithm", basic=True)
    axis = Option("--axis", AXIS, "1", "the axis of a row, counted from 0", basic=True)
    inplace = in_place()

    def _describe(self, attributes: Attributes) -> Descriptor:
        prop_kind, (dims,) = PROPAGATIONS[self.dir], self.dims
        require_axis(self.axis, dims)
        src = settled_tensor("src", dims, self.sdt, self.stag)
        dst = tensor("dst", dims, self.ddt, self.dtag, like=src.md)
        rest = attributes, _ALGORITHMS[self.alg], prop_kind, self.inplace, self.axis
        if self.dir != "BWD_D":
            return SoftmaxDescriptor((src, dst.as_output()), *rest)
        dst = replace(dst, given=dst.md)  # the forward pass has settled it
        tensors = dst, gradient(dst), gradient(src, like=dst.md).as_output()
        return SoftmaxBackwardDescriptor(tensors, *rest)
