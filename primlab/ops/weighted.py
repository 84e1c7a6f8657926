"""What convolution, deconvolution and inner product share: weights, a bias and three passes.

forward              dst      = sum of src * wei, + bia
backward by data     diff_src = sum of diff_dst * wei
backward by weights  diff_wei = sum of src * diff_dst, and diff_bias = sum of diff_dst
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from primlab.attributes.bundle import Attributes
from primlab.attributes.post_ops import POST_OP_KINDS
from primlab.attributes.quantization import Quantization
from primlab.errors import InvalidArguments
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import Dims, Window
from primlab.memory.masks import mask_value
from primlab.ops.arguments import Argument, tensor
from primlab.ops.contraction import Contraction
from primlab.ops.descriptor import Descriptor
from primlab.ops.entries import parse_count
from primlab.ops.index_map import IndexMap
from primlab.ops.options import (
    DTYPE,
    OPTIONAL_DTYPE,
    PROPAGATIONS,
    TAG,
    Option,
    Syntax,
    direction,
    per_tensor,
)
from primlab.ops.points import Points
from primlab.ops.program import Pass, Writer
from primlab.ops.reference import Reader
from primlab.ops.spatial import SpatialProblem

TENSORS = ("src", "wei", "dst")
COUNT = Syntax(parse_count)


@dataclass(frozen=True)
class Forward(Contraction):
    post_op_kinds = POST_OP_KINDS
    scaled = TENSORS


@dataclass(frozen=True)
class BackwardData(Contraction):
    pass


@dataclass(frozen=True)
class BackwardWeights(Contraction):
    def _bias_map(self) -> IndexMap:
        diff_dst = self.args["diff_dst"]
        others = [d for d in range(diff_dst.md.ndims) if d != 1]
        over_dst = IndexMap.broadcasting(diff_dst.md.dims, [diff_dst], others)
        return replace(
            over_dst, indices={**over_dst.indices, "diff_bias": over_dst.indices["diff_dst"][1:2]}
        )

    def passes(self) -> Sequence[Pass]:
        if "diff_bias" not in self.args:
            return super().passes()
        write = Writer(self, "diff_bias", self._bias_map())
        return [*super().passes(), write.finish(write.fold("add", write.load("diff_dst")))]

    def compute_other(self, read: Reader, name: str, window: Window) -> np.ndarray:
        at = Points.behind(read, name, window, self._bias_map())
        return at.result(at.sum(lambda at: at("diff_dst")), name, window)


def _tag_option(flag: str, name: str) -> Option[str]:
    return Option(
        flag, TAG, "any", f"{name} layout; any lets the kernel choose", basic=True, of=(name,)
    )


class WeightedProblem(SpatialProblem):
    descriptors: ClassVar[tuple[type[Forward], type[BackwardData], type[BackwardWeights]]]
    usual_tag: ClassVar[str]  # of src and dst, if both are `any`

    dir = direction("BWD_D", "BWD_WB", "BWD_W", forward=("FWD_B", "FWD_D", "FWD_I"))
    dt = Option("--dt", per_tensor(DTYPE, *TENSORS), "f32", "data types", basic=True, of=TENSORS)
    bia_dt = Option(
        "--bia-dt", OPTIONAL_DTYPE, "undef", "gives any direction a bias of this type", "set"
    )
    stag = _tag_option("--stag", "src")
    wtag = _tag_option("--wtag", "wei")
    dtag = _tag_option("--dtag", "dst")
    oc = Option("oc", COUNT, "1", "the channels of dst")

    @classmethod
    def options(cls) -> dict[str, Option[Any]]:  # type: ignore[override]
        """Those of a subclass print after these."""
        declared = super().options()
        return {key: declared[key] for key in vars(WeightedProblem) if key in declared} | declared

    def sizes(self) -> dict[str, int]:
        return super().sizes() | {"oc": self.oc}

    def with_size(self, axis: str, size: int) -> Self:
        return self.replace(oc=size) if axis == "oc" else super().with_size(axis, size)

    def _usual_tags_of(self, tensor: str) -> tuple[str, ...]:
        """Of weights: the kernel's choice, then oihw, ohwi and hwio, with any groups."""
        if tensor != "wei":
            return *self._usual_tags, "any"
        is_grouped = self._weights_mask > 1
        return "any", "abx", *(("abxc", "xcab") if is_grouped else ("axb", "xba"))

    @property
    def _weights_mask(self) -> int:
        """The mask over the weights that gives one value for each output channel."""
        return 1

    def _policies(self, name: str) -> dict[str, int]:
        if name.startswith("scales."):
            return {"common": 0} | ({"per_oc": self._weights_mask} if name == "scales.wei" else {})
        is_zero_point = name.startswith("zero_points.")
        return {"common": 0, "per_dim_1": 2} if is_zero_point else super()._policies(name)

    def _quantization_mask(self, entry: Quantization) -> int:
        if entry.tensor == "wei" and entry.mask == "per_oc":
            return self._weights_mask
        return mask_value(entry.mask, self.ndims)

    def _descriptor(
        self,
        attributes: Attributes,
        wei_dims: Dims,
        dst_dims: Dims,
        strides: Sequence[Dims] = ((), (), ()),
        **fields: Any,
    ) -> Descriptor:
        allowed = {"src": 0, "wei": self._weights_mask, "dst": 2}
        for entry in attributes.scales:
            if int(entry.mask) & ~allowed.get(entry.tensor, -1) or entry.groups:
                raise InvalidArguments(
                    f"the scale of {entry.tensor} must not vary within a sum: use common, "
                    "or per_oc for wei"
                )
        shapes, tags = (self.dims[0], wei_dims, dst_dims), (self.stag, self.wtag, self.dtag)
        stated = next((tag for tag in (self.stag, self.dtag) if tag != "any"), self.usual_tag)

        def made(place: int, prefix: str = "") -> Argument:
            dims, is_alike = shapes[place], place != 1 and len(dst_dims) == self.ndims
            like = MemoryDesc(dims, tag=stated) if is_alike else None
            name, dtype = prefix + TENSORS[place], self.dt[place]
            if prefix and dtype.is_integer:
                raise InvalidArguments(f"a backward pass takes floats, but {name} is {dtype}")
            return tensor(name, dims, dtype, tags[place], like=like, strides=strides[place])

        has_bias = self.bia_dt or self.dir in ("FWD_B", "BWD_WB")
        bias_type = self.bia_dt or ("f32" if self.dt[1].is_integer else self.dt[1])
        bias = [tensor("bia", (self.oc,), bias_type, "any")] if has_bias else []
        forward, by_data, by_weights = self.descriptors
        fields["prop_kind"] = PROPAGATIONS[self.dir]
        if self.dir.startswith("FWD"):
            return forward((made(0), made(1), *bias, made(2).as_output()), attributes, **fields)
        if self.dir == "BWD_D":
            tensors = made(2, "diff_"), made(1), made(0, "diff_").as_output()
            return by_data(tensors, attributes, **fields)
        gradients = made(1, "diff_"), *(replace(own, name="diff_bias") for own in bias)
        outputs = (own.as_output() for own in gradients)
        return by_weights((made(0), made(2, "diff_"), *outputs), attributes, **fields)
