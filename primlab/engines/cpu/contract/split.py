"""A long sum with few results, as in a gradient of weights, shared among threads along K.

In a first launch `keep` stands in for `finish`, and puts each part's totals aside. In a second,
`merge` adds them up in a fixed order, and the real `finish` follows.
"""

from collections.abc import Callable

from primlab.codegen.indexing import MAX_LANES
from primlab.codegen.ir import F32, F64, Pointer, Value, Variable
from primlab.codegen.matrices import Shape
from primlab.engines.cpu.contract.table import Blocks, LaunchTable
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.memory.dims import ceil_div, part_size, round_up

_KEPT_A_THREAD = 1 << 16  # totals, which bounds the scratch memory
_MOST_PARTS = 256
_KEEPING_COST = 64  # of a total that goes to another core and is added there, in multiply-adds
_MERGED_A_THREAD = 1 << 17  # totals that are worth a thread in the second launch


def _results(shape: Shape) -> int:
    return max(1, shape.batch * shape.m * shape.n)


def most_parts(shape: Shape, threads: int) -> int:
    if _results(shape) <= _KEPT_A_THREAD:
        return _MOST_PARTS
    room = _KEPT_A_THREAD * threads * min(4, threads // 2)  # few threads find enough blocks
    return max(1, min(_MOST_PARTS, room // _results(shape)))


def usual_parts(shape: Shape, depth: int, threads: int, step_cost: Callable[[int], float]) -> int:
    """Each part goes to a group of threads, which share out its results as a matmul's do.

    `step_cost` tells what a term costs the busiest thread, in a group of so many.
    """

    def time(parts: int) -> float:
        keeping = _KEEPING_COST * _results(shape) * parts / threads * (parts > 1)
        return part_size(shape.k, parts, depth) * step_cost(threads // parts) + keeping

    fewest = 2 if _results(shape) <= _KEPT_A_THREAD else 1
    counts = {threads // group for group in range(1, threads + 1)}
    possible = (parts for parts in sorted(counts) if fewest <= parts <= most_parts(shape, threads))
    return min(possible, key=time, default=1)


def merging(shape: Shape, blocks: Blocks, parts: int, threads: int) -> tuple[Blocks, int]:
    """The blocks and the threads of the second launch. The first may have but one block."""
    threads = max(1, min(threads, _results(shape) * parts // _MERGED_A_THREAD))
    if threads == 1:
        return blocks, 1
    rows = min(blocks.rows, part_size(shape.m, 4 * threads, 1))
    items = shape.batch * ceil_div(shape.m, rows) * ceil_div(shape.n, blocks.columns)
    return blocks._replace(rows=rows, items=items), threads


def kept_bytes(shape: Shape, parts: int) -> int:
    return 4 * parts * shape.batch * shape.m * round_up(shape.n, MAX_LANES)


def _kept_row(launch: LaunchTable, part: Value, m: Value, n_first: Value) -> Pointer:
    blocks, matrix = launch.blocks, launch.current[0]
    row = (matrix * launch.calls.splits + part) * blocks.m + m
    pitch = (blocks.n + (MAX_LANES - 1)).rounded_down(MAX_LANES)
    return launch.e.pointer(launch.calls.kept, F32) + (row * pitch + n_first)


def emit_keep(
    e: CpuEmitter,
    _: None,
    table: Value,
    scratch: Value,
    totals: Value,
    row_sums: Value,
    m_first: Value,
    rows: Value,
    n_first: Value,
    columns: Value,
) -> None:
    launch = LaunchTable(e, table, scratch)
    with e.loop(0, rows) as i:
        row = e.pointer(totals + i * launch.blocks.tile_stride, F32)
        kept = _kept_row(launch, launch.current[1], m_first + i, n_first)
        with e.loop(0, columns, e.lanes, may_unroll=False) as j:
            (kept + j).store((row + j).load(e.lanes))


def emit_merge(
    e: CpuEmitter,
    _: None,
    table: Value,
    scratch: Value,
    m_first: Value,
    rows: Value,
    n_first: Value,
    columns: Value,
) -> None:
    launch = LaunchTable(e, table, scratch)
    with e.loop(0, rows) as i, e.loop(0, columns, e.lanes) as j:
        total = Variable(e.constant(0, F64, e.lanes))
        with e.loop(0, launch.calls.splits, may_unroll=False) as part:
            total.value += (_kept_row(launch, part, m_first + i, n_first) + j).load(e.lanes).to(F64)
        row = launch.area(launch.areas.totals + i * launch.blocks.tile_stride, F32)
        (row + j).store(total.value.to(F32))
