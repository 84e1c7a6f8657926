"""PReLU: a leaky ReLU whose slopes are a tensor, broadcast over src, and can be learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.errors import InvalidArguments
from primlab.memory.dims import Window
from primlab.ops.arguments import gradient, settled_tensor, tensor
from primlab.ops.descriptor import Descriptor
from primlab.ops.formula import Term, apply
from primlab.ops.index_map import IndexMap
from primlab.ops.options import DTYPE, PROPAGATIONS, TAG, Option, direction, per_tensor
from primlab.ops.points import Points
from primlab.ops.problem import Problem
from primlab.ops.program import Pass, Writer
from primlab.ops.reference import Reader

_TENSORS = ("src", "wei")


@dataclass(frozen=True)
class PreluDescriptor(Descriptor):
    kind = "prelu"

    def formula(self, write: Writer) -> Term:
        return apply("prelu", write.load("src"), write.load("wei"))

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        x = read("src", window)
        return np.where(x > 0, x, x * read("wei", window))


@dataclass(frozen=True)
class PreluBackwardDescriptor(Descriptor):
    """A row is the elements that share a slope. Its gradient is a sum over them."""

    kind = "prelu"
    flops_a_point = 3

    def _index_map(self) -> IndexMap:
        src, wei = (own.md.dims for own in self.tensors[:2])
        shared = [d for d in range(len(src)) if src[d] != wei[d]]
        return IndexMap.broadcasting(src, self.tensors, shared)

    def sources_of(self, output: str) -> dict[str, bool]:
        return dict.fromkeys(["diff_dst", "src", *["wei"] * (output == "diff_src")], False)

    def passes(self) -> Sequence[Pass]:
        data, weights = Writer(self), Writer(self, "diff_wei")
        x, dy = data.load("src"), data.load("diff_dst")
        diff_src = apply("select", dy, dy * data.load("wei"), apply("gt", x, 0))
        x, dy = weights.load("src"), weights.load("diff_dst")
        term = apply("select", 0, dy * x, apply("gt", x, 0))
        diff_wei = weights.fold("add", term) if self.index_map.reduced else term
        return data.finish(diff_src), weights.finish(diff_wei)

    def compute(self, read: Reader, window: Window) -> np.ndarray:
        dy = read("diff_dst", window)
        return np.where(read("src", window) > 0, dy, dy * read("wei", window))

    def compute_other(self, read: Reader, name: str, window: Window) -> np.ndarray:
        at = Points.behind(read, name, window)
        total = at.sum(lambda at: np.where((x := at("src")) > 0, 0, at("diff_dst") * x))
        return at.result(total, name, window)


class Prelu(Problem):
    """`Prelu((8, 64, 56, 56), (1, 64, 1, 1), stag="nhwc:any")`"""

    driver = "prelu"
    shape_names = _TENSORS
    example = "--dir=FWD_I 2x6x3x4:1x6x1x1"
    presets: ClassVar = {
        "ArcFace: a slope for each channel": "--dir=FWD_I --stag=nhwc:any 32x64x56x56:1x64x1x1",
        "ArcFace: gradients of the slopes": "--dir=BWD_DW 32x64x56x56:1x64x1x1",
    }

    dir = direction("BWD_DW")
    sdt = Option(
        "--sdt",
        per_tensor(DTYPE, *_TENSORS),
        "f32",
        "data types, of src and wei; dst has that of src",
        basic=True,
        of=_TENSORS,
    )
    stag = Option(
        "--stag",
        per_tensor(TAG, *_TENSORS),
        "abx:any",
        "layouts, of src and wei; dst has that of src",
        basic=True,
        of=_TENSORS,
    )

    @classmethod
    def _shape_counts(cls) -> range:
        return range(2, 3)

    def _describe(self, attributes: Attributes) -> Descriptor:
        for d, (size, slopes) in enumerate(zip(*self.dims, strict=True)):
            if slopes not in (size, 1):
                raise InvalidArguments(
                    f"dim {d} is {size} in src and {slopes} in wei: "
                    "each dim of wei is that of src, or 1 to share a slope along it"
                )
        src = settled_tensor("src", self.dims[0], self.sdt[0], self.stag[0])
        wei = tensor("wei", self.dims[1], self.sdt[1], self.stag[1], like=src.md)
        dst = tensor("dst", self.dims[0], self.sdt[0], self.stag[0])
        prop_kind = PROPAGATIONS[self.dir]
        if self.dir != "BWD_DW":
            return PreluDescriptor((src, wei, dst.as_output()), attributes, prop_kind=prop_kind)
        tensors = src, wei, gradient(dst), gradient(src).as_output(), gradient(wei).as_output()
        return PreluBackwardDescriptor(tensors, attributes, prop_kind=prop_kind)
