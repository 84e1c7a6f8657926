"""What the first warp of a launch touches, worked out from its arguments as the kernel does."""

from typing import NamedTuple

from primlab.codegen.indexing import offset_at
from primlab.codegen.loops import Access
from primlab.engines.cuda.calls import ACCESS_BYTES, WARP, Call
from primlab.engines.cuda.map.kernels import Structure
from primlab.engines.cuda.map.routes import Offsets, Place, Route, Share
from primlab.engines.cuda.map.sweep import Bounds
from primlab.engines.cuda.map.tiles import Axes
from primlab.engines.outline import WarpAccess
from primlab.memory.dims import ceil_div
from primlab.memory.dtypes import DataType
from primlab.ops.formula import loads_of

Touch = tuple[int, int] | None  # the offset and the number of elements, if a thread has any


class _Thread(NamedTuple):
    number: int
    share: Share
    route: Route

    def first(self, run: int = 0) -> int:
        return self.share.first_index(self.number, run, self.route.spacing)

    def offset(self, walk: Offsets, run: int = 0) -> int:
        periods = [period.value for period in self.route.periods]
        return offset_at(self.first(run), periods, walk.jumps)

    def read(self, access: Access, place: Place, walk: Offsets) -> Touch:
        offsets = [place.start + self.offset(walk, run) for run in range(self.share.runs)]
        heads = [offset if offset <= place.last else 0 for offset in offsets]
        is_long = self.route.spacing == 1 and self.route.periods[0].value >= self.share.run
        if access is Access.broadcast and (walk.is_whole or is_long):
            return heads[0], 1
        if walk.is_whole and max(heads) + self.share.run - 1 <= place.last:
            return heads[0], self.share.run
        return min(offsets[0], place.last), 1

    def write(self, place: Place, walk: Offsets, bounds: Bounds) -> Touch:
        first, column, run = self.first(), self.offset(self.route.column), self.share.run
        if first >= bounds.count or column >= bounds.columns:
            return None
        fits_row = bounds.columns == self.route.periods[0].value or (
            self.route.is_linear and column + run <= bounds.columns
        )
        is_whole = walk.is_whole and fits_row and first + run <= bounds.count
        return place.start + self.offset(walk), run if is_whole else 1


def warp_access(touches: list[Touch], dtype: DataType, start: int, is_store: bool) -> WarpAccess:
    """The access of thread 0. Threads that need one of another size make it at another time."""
    count = touches[0][1] if touches[0] else 1
    starts = (
        start + touch[0] * dtype.bits // 8 if touch and touch[1] == count else None
        for touch in touches
    )
    return WarpAccess(tuple(starts), min(ACCESS_BYTES, ceil_div(count * dtype.bits, 8)), is_store)


def first_accesses(call: Call, structure: Structure) -> dict[int, WarpAccess]:
    """By operand: its first store if it is written, or else its first load, if there is any."""
    _, places, route, *rest = call.arguments
    if structure.staged:
        grid, stagings = rest
        real = Axes(*map(min, grid.tile, grid.box))
        count = ((real.planes - 1) * grid.tile.rows + real.rows) * grid.tile.columns
        bounds = Bounds(count, real.columns, min(grid.valid, real.columns))
    else:
        (bounds,) = rest

    accesses = {}
    for load in loads_of(structure.formula) if bounds.valid else ():
        share, own_route, place = structure.share, route, places[load.operand]
        walk = route.walks[load.operand]
        if load in structure.staged:
            staging = stagings[structure.staged.index(load)]
            share, own_route = structure.staging_share(load.dtype), staging.route
            walk, needed = own_route.walks[0], real._replace(columns=bounds.valid)
            end = staging.last_offset(place.start, needed) | (share.run - 1)
            place = place._replace(last=min(place.last, end))
        access = structure.accesses[load.operand]
        touches = [_Thread(i, share, own_route).read(access, place, walk) for i in range(WARP)]
        accesses[load.operand] = warp_access(
            touches, load.dtype, place.address.offset, is_store=False
        )
    threads = [_Thread(i, structure.share, route) for i in range(WARP)]
    for operand, dtype, _ in structure.formula.stores:
        own, place = bounds.of_output(operand), places[operand]
        touches = [thread.write(place, route.walks[operand], own) for thread in threads]
        accesses[operand] = warp_access(touches, dtype, place.address.offset, is_store=True)
    return accesses
