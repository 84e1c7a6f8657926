"""Zero-pad: clears the padding of a blocked tensor and leaves its values alone."""

import math
from dataclasses import dataclass

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.memory.dims import Window
from primlab.ops.arguments import require_real_tag, tensor
from primlab.ops.descriptor import Cost, Descriptor
from primlab.ops.options import DTYPE, TAG, Option
from primlab.ops.problem import Problem
from primlab.ops.reference import Reader


@dataclass(frozen=True)
class ZeroPadDescriptor(Descriptor):
    kind = "zero_pad"
    only_moves = is_logged_as_data = True

    @property
    def reads_dst(self) -> bool:
        return True

    @property
    def is_exact(self) -> bool:
        return True

    @property
    def cost(self) -> Cost:
        return Cost(0, self.dst.dtype.bytes_for(math.prod(self.dst.padded_dims) - self.dst.count))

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
        require_real_tag("dst", self.tag)
        return ZeroPadDescriptor((tensor("dst", self.dims[0], self.dt, self.tag),), attributes)
