"""Softmax: `dst = exp(src - max) / sum(exp(src - max))` along one axis, or its logarithm."""

from dataclasses import dataclass

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.attributes.text import parse_integer
from primlab.errors import InvalidArguments
from primlab.memory.dims import WINDOW_SIZE, Dims, Window, format_dims, window_shape, windows
from primlab.ops.arguments import require_common_scales, require_real_tag, tensor
from primlab.ops.descriptor import Descriptor
from primlab.ops.options import DTYPE, FLAG, TAG, Option, Syntax, direction, one_of, propagation
from primlab.ops.problem import Problem
from primlab.ops.reference import Reader

_ALGORITHMS = {"SOFTMAX": "softmax_accurate", "LOGSOFTMAX": "softmax_log"}  # benchdnn's: oneDNN's
_SPELLINGS = {theirs: ours for ours, theirs in _ALGORITHMS.items()}
_ALGORITHM = one_of("softmax algorithm", _ALGORITHMS, lambda w: _SPELLINGS.get(w.lower(), w))
_AXIS = Syntax(lambda word: parse_integer(word, lowest=-(2**31)))  # `describe` explains a wrong one


@dataclass(frozen=True)
class SoftmaxDescriptor(Descriptor):
    """A row is the elements that differ only along `axis`.

    As in oneDNN, the scale of src multiplies the result, not src.
    """

    kind = "softmax"
    post_op_kinds = ("eltwise", "binary")
    scaled = ("src", "dst")

    axis: int = 1

    @property
    def is_log(self) -> bool:
        return self.alg == "softmax_log"

    @property
    def row_length(self) -> int:
        return self.dst.dims[self.axis]

    def _operation_flops(self) -> int:
        return 5 * self.dst.count  # max, subtract, exp, add, and divide or subtract

    @property
    def window_shape(self) -> Dims:
        """Whole rows, unless one alone is too long."""
        dims, axis = self.dst.dims, self.axis
        length = max(1, min(self.row_length, WINDOW_SIZE))
        rows = window_shape((*dims[:axis], 1, *dims[axis + 1 :]), WINDOW_SIZE // length)
        return (*rows[:axis], length, *rows[axis + 1 :])

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        rows = self._along(window, range(self.row_length))
        if rows == window:
            largest, total = self._statistics(read, rows)
        elif rows in read.notes:  # in place, earlier windows have overwritten part of these rows
            largest, total = read.notes[rows]
        else:
            largest, total = read.notes[rows] = self._statistics(read, rows)
        x = read("src", window).astype(np.float64) - largest
        y = (x - np.log(total) if self.is_log else np.exp(x) / total).astype(read.real)
        return y * read("scales.src", window) if read.has("scales.src") else y

    def _statistics(self, read: Reader, rows: Window) -> tuple[np.ndarray, np.ndarray]:
        """Of each row: its largest value, and the sum of `exp(src - largest)`."""
        step = max(1, WINDOW_SIZE * self.row_length // int(np.prod([len(part) for part in rows])))
        parts = [self._along(rows, part) for (part,) in windows((self.row_length,), (step,))]
        peaks = [read("src", part).max(self.axis, keepdims=True) for part in parts]
        largest = np.max(peaks, axis=0).astype(np.float64)
        sums = [np.exp(read("src", part) - largest).sum(self.axis, keepdims=True) for part in parts]
        return largest, np.sum(sums, axis=0)

    def _along(self, window: Window, part: range) -> Window:
        return (*window[: self.axis], part, *window[self.axis + 1 :])


class Softmax(Problem):
    """`Softmax((8, 12, 384, 384), axis=3, sdt="bf16", ddt="bf16")`"""

    driver = "softmax"
    example = "--dir=FWD_I --axis=3 1x2x4x6"

    dir = direction()
    sdt = Option("--sdt", DTYPE, "f32", "src type", basic=True)
    ddt = Option("--ddt", DTYPE, "f32", "dst type", basic=True)
    stag = Option("--stag", TAG, "abx", "src layout", basic=True)
    dtag = Option("--dtag", TAG, "any", "dst layout; any takes that of src", basic=True)
    alg = Option("--alg", _ALGORITHM, "SOFTMAX", "softmax, or its logarithm", basic=True)
    axis = Option("--axis", _AXIS, "1", "the dim that a row lies along, from 0", basic=True)
    inplace = Option("--inplace", FLAG, "false", "write dst over src")

    def _describe(self, attributes: Attributes) -> Descriptor:
        prop_kind, (dims,) = propagation(self.dir), self.dims
        if self.axis not in range(self.ndims):
            raise InvalidArguments(
                f"--axis={self.axis} is no dim of {format_dims(dims)}: "
                f"they count from 0, so the last is --axis={self.ndims - 1}"
            )
        require_real_tag("src", self.stag)
        require_common_scales(attributes)
        src = tensor("src", dims, self.sdt, self.stag)
        dst = tensor("dst", dims, self.ddt, self.dtag, like=src.md)
        return SoftmaxDescriptor(
            (src, dst), attributes, _ALGORITHMS[self.alg], prop_kind, self.inplace, self.axis
        )
