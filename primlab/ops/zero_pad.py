"""Zero-pad: clears the padding of a blocked tensor and leaves its values alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.memory.dims import Window
from primlab.ops.arguments import Role, settled_tensor
from primlab.ops.descriptor import Cost, Descriptor
from primlab.ops.options import DTYPE, TAG, Option
from primlab.ops.problem import Problem
from primlab.ops.program import Pass
from primlab.ops.reference import Reader


@dataclass(frozen=True)
class ZeroPadDescriptor(Descriptor):
    kind = "zero_pad"
    only_moves = True

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def cost(self) -> Cost:
        return Cost(
            0,
            self.output.md.dtype.bytes_for(
                math.prod(self.output.md.padded_dims) - self.output.md.count
            ),
        )

    def passes(self) -> Sequence[Pass]:
        return []  # an engine clears the padding of every output that no map has written

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        return read.raw("dst", window)


class ZeroPad(Problem):
    """`ZeroPad((1, 3, 8, 8), tag="nChw16c")`. Its one argument is `dst`."""

    driver = "zeropad"
    shape_names = ("dst",)
    example = "--tag=aBx8b 1x5x3x3"
    logged_as = ("zero_pad",)

    dt = Option("--dt", DTYPE, "f32", "the type", basic=True, of=("dst",))
    tag = Option("--tag", TAG, "abx", "the layout", basic=True, of=("dst",))

    def _describe(self, attributes: Attributes) -> Descriptor:
        dst = replace(settled_tensor("dst", self.dims[0], self.dt, self.tag), role=Role.both)
        return ZeroPadDescriptor((dst,), attributes)
