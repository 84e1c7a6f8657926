"""What a thread of the first block touches first, worked out as the kernel does."""

from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.calls import WARP, Call
from primlab.engines.cuda.map.narrow.kernel import Narrow
from primlab.engines.cuda.map.tiles import Axes
from primlab.engines.cuda.map.warp import Touch, warp_access
from primlab.engines.outline import WarpAccess
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Load, loads_of


def first_narrow_accesses(call: Call, structure: Narrow) -> dict[int, WarpAccess]:
    """By operand: the first store of dst, and the first load of the others."""
    _, places, strides, grid, stagings, turns, ends = call.arguments
    real, run = Axes(*map(min, grid.tile, grid.box)), structure.run
    needed, dst = (
        real._replace(columns=min(real.columns, grid.valid)),
        (places[0].start, strides[0]),
    )

    def read(thread: int, load: Load) -> Touch:
        (_, start, last), own = places[load.operand], strides[load.operand]
        if load not in structure.staged:
            return min(start + turns.first_run(thread, *dst, run).at(0).dot(own), last), 1
        staging, width = stagings[structure.staged.index(load)], access_elements(load.dtype)
        own, sizes = (axes.by_source(structure.is_transposed(load)) for axes in (own, needed))
        for number in range(thread, staging.total, structure.threads):
            at, limits = staging.vector(number, start, own, sizes, width)
            if at.is_within(limits):
                return start + at.dot(own), width
        return None

    def write(thread: int) -> Touch:
        numbers = range(thread, ends.total, structure.threads)
        candidates = [ends.element(number, turns, *dst, real, run) for number in numbers]
        for one in turns.first_run(thread, *dst, run), *candidates:
            if one.is_within(real):
                return places[0].start + one.at(0).dot(strides[0]), one.length
        return None

    def access(operand: int, dtype: DataType, touches: list[Touch]) -> WarpAccess:
        return warp_access(touches, dtype, places[operand].address.offset, is_store=not operand)

    loads = loads_of(structure.formula) if grid.valid else []
    accesses = {
        x.operand: access(x.operand, x.dtype, [read(i, x) for i in range(WARP)]) for x in loads
    }
    return accesses | {0: access(0, structure.dtype, [*map(write, range(WARP))])}
