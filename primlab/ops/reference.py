"""The NumPy reference: oneDNN's order of arithmetic, one window of dst at a time.

It is the check on the kernels, so it shares no arithmetic with them.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from primlab.attributes.post_ops import BinaryOp, EltwiseOp, PostOp, SumOp
from primlab.memory.buffer import Memory
from primlab.memory.dims import Window, dense_strides, shape_of
from primlab.ops import functions
from primlab.ops.descriptor import Descriptor


class Reader:
    """The values of a primitive's arguments, by window of the tensor that each spans.

    `nudge` moves every result that kernels may approximate by that relative error. Evaluating with
    a small nudge each way shows how far off a correct kernel can be.

    A primitive keeps in `notes` what a window needs from beyond itself, such as the sum of a long
    row. That spares reading it again, and in place it may have been overwritten by then.
    """

    def __init__(
        self, descriptor: Descriptor, memories: Mapping[str, Memory], nudge: float = 0.0
    ) -> None:
        self.descriptor, self.memories, self.nudge = descriptor, memories, nudge
        self.real = descriptor.compute_type.numpy.type
        self.notes: dict[Window, Any] = {}

    def raw(self, name: str, window: Window) -> np.ndarray:
        """In the argument's own type, with size 1 along the dims that it is broadcast over."""
        argument = self.descriptor.args[name]
        places = [
            np.arange(part.start, part.stop) // argument.group(d) if size != 1 else np.arange(1)
            for d, (part, size) in enumerate(zip(window, argument.md.dims, strict=True))
        ]
        values = self.memories[name].read(tuple(range(at[0], at[-1] + 1) for at in places))
        for d, at in enumerate(places):
            if argument.group(d) > 1:
                values = values.take(at - at[0], d)
        return values

    def __call__(self, name: str, window: Window) -> np.ndarray:
        return self.raw(name, window).astype(self.real)

    def has(self, name: str) -> bool:
        return name in self.descriptor.args

    def shifted(self, name: str, window: Window) -> np.ndarray:
        """A source less its zero point."""
        values, zero_point = self(name, window), f"zero_points.{name}"
        return values - self(zero_point, window) if self.has(zero_point) else values

    def dequantized(self, name: str, window: Window) -> np.ndarray:
        values, scale = self.shifted(name, window), f"scales.{name}"
        return values * self(scale, window) if self.has(scale) else values

    def old_dst(self, op: SumOp, window: Window) -> np.ndarray:
        """What dst held before, read as the sum's type."""
        dst = self.memories["dst"]
        return dst.viewed(dst.md.with_dtype(op.dtype or dst.md.dtype)).read(window)

    def eltwise(self, alg: str, x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
        return functions.eltwise(alg, x, self.real(alpha), self.real(beta), self.nudge)


class Step(NamedTuple):
    """One stage between the operation's result and the conversion to the type of dst."""

    name: str  # of the attribute's argument, such as `post_ops.1` or `scales.dst`
    op: PostOp | None
    apply: Callable[[np.ndarray], np.ndarray]


def steps(read: Reader, window: Window) -> Iterator[Step]:
    """What follows the operation on a window of dst, in order."""
    attributes = read.descriptor.attributes
    if attributes.dropout:
        keep, scale = _kept(read, window), read.real(attributes.dropout.scale)
        yield Step("dropout.mask", None, lambda x: np.where(keep, x * scale, read.real(0)))
    for place, op in enumerate(attributes.post_ops):
        name = f"post_ops.{place}"
        yield Step(name, op, functools.partial(_post_op, read, window, name, op))
    if read.has("scales.dst"):
        yield Step("scales.dst", None, lambda x: x / read("scales.dst", window))
    if read.has("zero_points.dst"):
        yield Step("zero_points.dst", None, lambda x: x + read("zero_points.dst", window))
    if attributes.stochastic_rounding:
        yield Step("rounding.seed", None, functools.partial(_round_at_random, read, window))


def evaluate(read: Reader, window: Window) -> dict[str, np.ndarray]:
    """Each output on a window of dst, in its own type."""
    descriptor = read.descriptor
    with np.errstate(all="ignore"):
        x = descriptor.compute(read, window)
        for step in steps(read, window):
            x = step.apply(x)
    outputs = {"dst": descriptor.dst.dtype.convert(np.broadcast_to(x, shape_of(window)))}
    if descriptor.attributes.dropout:
        outputs["dropout.mask"] = _kept(read, window).astype(np.uint8)
    return outputs


def _kept(read: Reader, window: Window) -> np.ndarray:
    dropout = read.descriptor.attributes.dropout
    return _uniform(read, window, dropout.seed) >= np.float32(dropout.p)


def _round_at_random(read: Reader, window: Window, x: np.ndarray) -> np.ndarray:
    seed = int(read.raw("rounding.seed", window).item()) % 2**32
    step = read.descriptor.dst.dtype.spacing(x)
    return np.floor(x / step + _uniform(read, window, seed)) * step


def _post_op(read: Reader, window: Window, name: str, op: PostOp, x: np.ndarray) -> np.ndarray:
    if isinstance(op, SumOp):
        old = read.old_dst(op, window)
        return x + read.real(op.scale) * (old.astype(read.real) - read.real(op.zero_point))
    if isinstance(op, EltwiseOp):
        return read.eltwise(op.alg, x, op.alpha, op.beta)
    if isinstance(op, BinaryOp):
        return functions.binary(op.alg, x, read(name, window))
    return np.where(x > 0, x, x * read(name, window))


def _uniform(read: Reader, window: Window, seed: int) -> np.ndarray:
    """A number in [0, 1) for each element, which depends on its logical index and not on layout."""
    grids = np.ix_(*(np.arange(part.start, part.stop, dtype=np.uint64) for part in window))
    strides = dense_strides(read.descriptor.dst.dims)
    offsets = sum(grid * np.uint64(stride) for grid, stride in zip(grids, strides, strict=True))
    return (functions.philox(np.asarray(offsets), seed) >> 8).astype(np.float32) / 2**24
