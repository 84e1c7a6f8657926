"""Group norm: in each sample, a group of channels shares statistics, over space.

With a group for each channel it is instance norm, and with one group a layer norm over all of a
sample.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from primlab.attributes.bundle import Attributes
from primlab.attributes.text import parse_integer
from primlab.errors import InvalidArguments, Unimplemented
from primlab.ops.arguments import tensor
from primlab.ops.channel_norm import (
    ChannelNorm,
    ChannelNormBackward,
    ChannelNormDescriptor,
    ChannelNormForward,
)
from primlab.ops.descriptor import Descriptor
from primlab.ops.index_map import Index, activation_axes
from primlab.ops.norm import DEFAULT_EPS, EPS, Axes, SrcDstNorm, flags_option
from primlab.ops.options import DTYPE, TAG, Option, Syntax, direction, in_place, per_tensor
from primlab.ops.program import Pass

_BOTH = ("src", "dst")
_GROUPS = Syntax(lambda word: parse_integer(word, lowest=1))
_MOST_TEMPORARIES = 1 << 18  # elements of each


@dataclass(frozen=True)
class _GroupNorm(ChannelNormDescriptor):
    kind = "group_normalization"

    groups: int = 1

    @property
    def axes(self) -> Axes:
        """Here `c` counts the channels of one group."""
        batch, channels, *space = dims = self.tensors[0].md.dims
        spatial, width = activation_axes(len(dims))[2:], channels // self.groups
        sizes = {"n": batch, "g": self.groups, "c": width, **dict(zip(spatial, space, strict=True))}
        channel = Index.of(g=width, c=1)
        return Axes(sizes, ["n", channel, *spatial], ["n", "g"], channel)

    def _passes(self) -> Sequence[Pass]:
        """Temporaries are per sample and channel. If that is many, a row is a whole group."""
        batch, channels, *_ = self.tensors[0].md.dims
        if batch * channels > _MOST_TEMPORARIES:
            with contextlib.suppress(Unimplemented):  # blocked channels cannot be split into groups
                return self.row_passes()
        return super()._passes()


class GroupNormDescriptor(_GroupNorm, ChannelNormForward):
    def _measured_factors(self) -> list[Pass]:
        """A group's variance is that within its channels, plus that between them."""
        first = self._over_tensor("channel_mean")
        channel = first.moments(first.load("src"))
        first.store("channel_variance", channel.variance)
        write = self._over_channels("factor", "c")
        _, mean, between = write.moments(write.load("channel_mean"))
        within = write.mean(write.load("channel_variance"))
        return [first.finish(channel.mean), self._factors(write, mean, within + between)]


class GroupNormBackwardDescriptor(_GroupNorm, ChannelNormBackward):
    pass


class GroupNorm(ChannelNorm, SrcDstNorm):
    """`GroupNorm((2, 320, 64, 64), groups=32, flags="CH", eps=1e-5)`"""

    driver = "gnorm"
    example = "--dir=FWD_I --flags=CH mb2g2ic8ih3"
    presets: ClassVar = {
        "Stable Diffusion: group norm, SiLU": (
            "--dir=FWD_I --tag=nhwc --flags=CH --attr-post-ops=swish:1 mb2g32ic320ih64eps1e-05"
        ),
        "CycleGAN: instance norm": "--dir=FWD_I mb1g256ic256ih64eps1e-05",
    }
    logged_as = (_GroupNorm.kind,)
    descriptors = GroupNormDescriptor, GroupNormBackwardDescriptor
    statistic_axes = ("n", "g")
    required_entries: ClassVar = {"ic": "channels", "g": "number of groups"}

    dir = direction("BWD_D", "BWD_DW")
    dt = Option("--dt", per_tensor(DTYPE, *_BOTH), "f32", "data types", basic=True, of=_BOTH)
    tag = Option(
        "--tag",
        per_tensor(TAG, *_BOTH),
        "abx:any",
        "layouts; any takes that of src",
        basic=True,
        of=_BOTH,
    )
    flags = flags_option("GCH")
    inplace = in_place()
    groups = Option("g", _GROUPS, "1", "groups; they must divide the channels", basic=True)
    eps = Option("eps", EPS, DEFAULT_EPS, "added to the variance")

    @property
    def _channel_entries(self) -> str:
        return f"g{self.groups}{super()._channel_entries}"

    def sizes(self) -> dict[str, int]:
        return super().sizes() | {"g": self.groups}

    def with_size(self, axis: str, size: int) -> Self:
        return self.replace(groups=size) if axis == "g" else super().with_size(axis, size)

    def _describe(self, attributes: Attributes) -> Descriptor:
        batch, channels, *_ = self.dims[0]
        if channels % self.groups:
            raise InvalidArguments(
                f"the groups must divide the channels, but {self.groups} does not divide {channels}"
            )
        statistic = tensor("mean", (batch, self.groups), "f32", "ab")
        return self._descriptor(attributes, *self._src_and_dst(), statistic, groups=self.groups)
