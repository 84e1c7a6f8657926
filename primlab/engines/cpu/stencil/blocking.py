"""How large an item is: its chunk of channels, and its box of places."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from primlab.engines.cpu.stencil.table import DENSE_VECTORS, LONE_VECTORS, PLACES, VECTORS
from primlab.engines.knobs import Extent, Knobs
from primlab.errors import Unimplemented
from primlab.memory.dims import Dims, ceil_div, part_size, part_size_within, round_up
from primlab.ops.stencil import Taps

ITEM_BYTES = 512 << 10  # of the source and the result together, which then stay in the L2 cache
STAGED_BYTES = 256 << 10
WEIGHTS_BYTES = 16 << 10  # of a chunk, which every tile reads, so they must stay in the L1 cache
_ITEMS_A_THREAD = 8
_LEAST_ITEM = 4096  # elements; in a smaller item, the set-up is much of the time
_MOST_PRODUCTS = 1 << 30  # of an item that is asked for, so that it can be cancelled
_LONGEST_SUM = 1 << 15  # terms in one f32 total


class Blocking(NamedTuple):
    chunk: int
    box: Dims


class Sizing(NamedTuple):
    """What the size of an item depends on."""

    batch: int
    channels: int
    lanes: int
    taps: Sequence[Taps]
    sizes: Dims  # of the source's spatial dims
    is_channels_last: bool
    is_staged: bool
    has_weights: bool
    threads: int

    def _read(self, box: Sequence[int]) -> int:
        """About how many places of the source a box reads."""
        return math.prod(
            min(
                size,
                ceil_div((length - 1) * size, taps.places) + max(0, taps.most - 1) * taps.step + 1,
            )
            for length, taps, size in zip(box, self.taps, self.sizes, strict=True)
        )

    def _chunk(self, budget: int) -> int:
        whole, pair = [taps.places for taps in self.taps], VECTORS * self.lanes
        if self.is_channels_last and not self.is_staged:  # whole places, for the longest runs
            limit = budget // (4 * self._read((1, 1, min(whole[-1], 2 * PLACES))))
        else:
            limit = budget // (4 * (math.prod(whole) + self._read(whole)))
            limit = max(limit, DENSE_VECTORS * self.lanes * self.is_channels_last)
            limit = min(limit, DENSE_VECTORS * self.lanes) if self.is_staged else limit
        if self.has_weights:
            limit = min(limit, WEIGHTS_BYTES // (4 * math.prod(taps.kernel for taps in self.taps)))
        unit = LONE_VECTORS * self.lanes if limit >= LONE_VECTORS * self.lanes else pair
        chunk = part_size_within(self.channels, max(unit, limit - limit % unit), unit)
        return min(chunk, round_up(self.channels, self.lanes))

    def chosen(self, knobs: Knobs, axes: str, *, is_summed: bool) -> Blocking:
        """`axes` names the real spatial dims. A gradient of weights `is_summed` over the boxes."""
        budget = STAGED_BYTES if self.is_staged else ITEM_BYTES
        about = "Length of the block that a thread takes at once, along {}."
        channels, usual_chunk = Extent(("c",), self.channels), self._chunk(budget)
        unit = VECTORS * self.lanes
        chunk = knobs.block("block_c", usual_chunk, about, channels, unit, _LONGEST_SUM)
        box = list(self._box(chunk, budget))
        for dim, axis in enumerate(axes, len(box) - len(axes)):
            along = Extent((axis,), self.taps[dim].places)
            box[dim] = knobs.block(f"block_{axis}", max(1, box[dim]), about, along, 1, _LONGEST_SUM)
        chosen = Blocking(chunk, tuple(box))
        if knobs.changed:
            self._check(chosen, Blocking(usual_chunk, self._box(usual_chunk, budget)), is_summed)
        return chosen

    def _check(self, chosen: Blocking, usual: Blocking, is_summed: bool) -> None:
        def places(own: Blocking) -> int:
            return math.prod(min(t.places, n) for t, n in zip(self.taps, own.box, strict=True))

        def products(own: Blocking) -> int:
            return (
                places(own) * min(own.chunk, self.channels) * math.prod(t.most for t in self.taps)
            )

        def terms(own: Blocking) -> int:
            everywhere = self.batch * math.prod(taps.places for taps in self.taps)
            return max(places(own), everywhere // max(1, places(own)))

        if products(chosen) > max(_MOST_PRODUCTS, 2 * products(usual)):
            raise Unimplemented("a block would take too long to be cancelled")
        if is_summed and terms(chosen) > max(_LONGEST_SUM, 2 * terms(usual)):
            raise Unimplemented(f"one f32 sum would have {terms(chosen)} terms, and drift")

    def _box(self, chunk: int, budget: int) -> Dims:
        box = [taps.places for taps in self.taps]
        planes = self.batch * ceil_div(self.channels, chunk)
        # A box that is much smaller than the window reads no less.
        most = max(budget // (4 * chunk), 2 * self._read((1, 1, 1)))

        def is_too_large() -> bool:
            items = planes * math.prod(
                ceil_div(t.places, n) for t, n in zip(self.taps, box, strict=True)
            )
            is_uneven = items % self.threads and items < _ITEMS_A_THREAD * self.threads
            is_coarse = is_uneven and math.prod(box) * chunk > 2 * _LEAST_ITEM
            return bool(is_coarse) or math.prod(box) + self._read(box) > most

        # Whole rows are cut last, but a box keeps enough of them to share what they read.
        for dim, least in (0, 2), (1, PLACES), (2, 4 * PLACES), (0, 1), (1, 1), (2, 1):
            taps = self.taps[dim]
            while box[dim] > least and is_too_large():
                parts = ceil_div(taps.places, max(least, box[dim] * 3 // 4))
                box[dim] = part_size(taps.places, parts, 1)
        for dim, taps in enumerate(self.taps):  # so that the spans of the interior are alike
            unit = math.lcm(taps.period, PLACES if dim == 2 else 1)
            if unit < box[dim] < taps.places:
                box[dim] = round_up(box[dim], unit)
        return tuple(box)
