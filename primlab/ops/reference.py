"""The NumPy reference: oneDNN's order of arithmetic, one window of dst at a time.

It is the check on the kernels, so it shares no arithmetic with them.
"""

from collections.abc import Mapping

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
    """

    def __init__(
        self, descriptor: Descriptor, memories: Mapping[str, Memory], nudge: float = 0.0
    ) -> None:
        self.descriptor, self.memories, self.nudge = descriptor, memories, nudge
        self.real = descriptor.compute_type.numpy.type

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

    def eltwise(self, alg: str, x: np.ndarray, alpha: float, beta: float) -> np.ndarray:
        return functions.eltwise(alg, x, self.real(alpha), self.real(beta), self.nudge)


def evaluate(read: Reader, window: Window) -> dict[str, np.ndarray]:
    """Each output on a window of dst, in its own type."""
    descriptor, outputs = read.descriptor, {}
    attributes, dtype = descriptor.attributes, descriptor.dst.dtype
    with np.errstate(all="ignore"):
        x = descriptor.compute(read, window)
        if dropout := attributes.dropout:
            keep = _uniform(read, window, dropout.seed) >= np.float32(dropout.p)
            x = np.where(keep, x * read.real(dropout.scale), read.real(0))
            outputs["dropout.mask"] = keep.astype(np.uint8)
        for place, op in enumerate(attributes.post_ops):
            x = _post_op(read, window, f"post_ops.{place}", op, x)
        if read.has("scales.dst"):
            x = x / read("scales.dst", window)
        if read.has("zero_points.dst"):
            x = x + read("zero_points.dst", window)
        if attributes.stochastic_rounding:
            seed = int(read.raw("rounding.seed", window).item()) % 2**32
            step = dtype.spacing(x)
            x = np.floor(x / step + _uniform(read, window, seed)) * step
    return {"dst": dtype.convert(np.broadcast_to(x, shape_of(window))), **outputs}


def _post_op(read: Reader, window: Window, name: str, op: PostOp, x: np.ndarray) -> np.ndarray:
    if isinstance(op, SumOp):
        dst = read.memories["dst"]
        old = Memory(dst.md.with_dtype(op.dtype or dst.md.dtype), dst.buffer).read(window)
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
