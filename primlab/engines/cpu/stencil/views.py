"""Where the elements of a tensor lie, or those of its piece in scratch memory."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.indexing import MAX_LANES, Axis, axis_of
from primlab.codegen.loops import Access, edges_along, offset_along
from primlab.engines.cpu.stencil.table import DIMS, LONE_VECTORS
from primlab.memory.dims import Dims, dense_strides, round_up
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument

Offsets = Callable[[Any], Any]  # of an index, or of an array of them
_PROBE = 2 * MAX_LANES


class View(NamedTuple):
    name: str
    dtype: DataType
    channels: Offsets
    spatial: tuple[Offsets, ...]
    periods: Dims = (1,) * DIMS  # after which each dim's steps repeat: 1 unless it is blocked
    batch: Axis = Axis()
    channel_period: int = 1
    is_local: bool = False  # it is in scratch memory, where indices count from the item's first
    start: int = 0  # the byte at which it starts there

    def strides(self) -> Dims:
        return tuple(int(offsets(1) - offsets(0)) for offsets in self.spatial)

    def _first_offsets(self, channels: int) -> np.ndarray:
        """Enough to show the layout. They go on past a few channels, so that sizes share code."""
        count = min(channels, math.lcm(self.channel_period, MAX_LANES))
        return self.channels(np.arange(round_up(count, _PROBE) + _PROBE))

    def access(self, channels: int, lanes: int) -> Access:
        offsets = self._first_offsets(channels).reshape(-1, lanes)
        if (offsets == offsets[0, 0]).all():
            return Access.broadcast
        if (np.diff(offsets) == 1).all():
            return Access.contiguous
        is_along_width = self.strides()[-1] == self.periods[-1] == 1 and self.dtype.bits >= 8
        return Access.transposed if is_along_width else Access.strided

    def with_batch_as_channels(self, channels: int) -> "View":
        """As one image that has the channels of all, one image after the other."""
        stride, within = self.batch.stride, np.array(self.batch.within)
        period = len(within)

        def offsets(index: Any) -> Any:
            n, c = divmod(index, channels)
            return n // period * stride + within[n % period] + self.channels(c)

        return self._replace(channels=offsets, batch=Axis(), channel_period=channels * period)

    def is_dense(self, channels: int) -> bool:
        """Whether each channel follows the one before it, or all share one element."""
        steps = np.diff(self._first_offsets(channels))
        return self.is_local or bool((steps == 1).all() or not steps.any())

    def table(self, channels: int, lanes: int, access: Access) -> np.ndarray:
        """The offset of each channel. A tile that overhangs reads the last one again."""
        last = channels - 1 - (channels - 1) % lanes * (access is Access.contiguous)
        indices = np.arange(channels + LONE_VECTORS * lanes)
        return self.channels(np.where(indices < channels, indices, last))


def padded(values: Sequence[Any], absent: Any) -> tuple[Any, ...]:
    """An entry for each of the three dims."""
    return *[absent] * (DIMS - len(values)), *values


def _linear(stride: int) -> Offsets:
    return lambda index: index * stride


def _along(argument: Argument, dim: int, index: Any) -> Any:
    return index * 0 + offset_along(argument, dim, index)


def _spatial(argument: Argument, first: int) -> tuple[tuple[Offsets, ...], Dims]:
    dims = range(first, argument.md.ndims)
    offsets = [functools.partial(_along, argument, d) for d in dims]
    periods = [math.lcm(*edges_along(argument, d)) for d in dims]
    return padded(offsets, _linear(0)), padded(periods, 1)


def tensor_view(argument: Argument) -> View:
    """The view of a tensor with the dims (n, c, spatial...)."""
    md = argument.md
    batch = axis_of(argument, 0, md.dims[0]) if md.dims[0] > 1 else Axis()
    period = math.lcm(*edges_along(argument, 1))

    def channels(index: Any) -> Any:
        return _along(argument, 1, index) + md.offset0

    return View(argument.name, md.dtype, channels, *_spatial(argument, 2), batch, period)


def weights_view(argument: Argument) -> View:
    """The view of weights with the dims (g, oc, ic, kernel...), whose places are the taps."""
    md, inside = argument.md, argument.md.dims[1] * argument.md.dims[2]

    def channels(index: Any) -> Any:
        dim = 1 if md.dims[1] > 1 else 2
        return (
            md.offsets_along(0, index // inside)
            + md.offsets_along(dim, index % inside)
            + md.offset0
        )

    period = math.lcm(*edges_along(argument, 0)) * inside
    return View(argument.name, md.dtype, channels, *_spatial(argument, 3), Axis(), period)


def scratch_view(name: str, dtype: DataType, start: int, shape: Dims, chunk: int) -> View:
    """A view in scratch memory of `shape` places, each with the channels of one chunk."""
    strides = dense_strides((*shape, chunk))[:-1]
    spatial = tuple(map(_linear, strides))
    return View(name, dtype, lambda index: index % chunk, spatial, is_local=True, start=start)
