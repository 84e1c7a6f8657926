"""Matmul with a sparse left factor: each nonzero adds a multiple of one line of right."""

from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.conversions import decode, real_type
from primlab.codegen.indexing import ViewStructure
from primlab.codegen.ir import Value, Variable
from primlab.codegen.matrices import LEFT, OUTER, RIGHT, FactorStructure
from primlab.engines.cpu.contract.table import LaunchTable
from primlab.engines.cpu.contract.views import Factor, View
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.sums import carry
from primlab.memory.buffer import Memory, coordinates_of
from primlab.memory.dtypes import DataType
from primlab.memory.sparse import row_pointers

_VECTORS = 4  # of totals that stay in registers through a row's nonzeros


class SparseStructure(NamedTuple):
    left: ViewStructure  # its offsets count rows, and index `Nonzeros.starts`
    right: FactorStructure
    total: DataType


class Nonzeros(NamedTuple):
    """The entries of any encoding, by row of left. In the table, the addresses of these."""

    starts: Any  # of each row
    depths: Any  # each entry's index along K
    places: Any  # where its value is


def nonzeros_of(memory: Memory, is_transposed: bool) -> Nonzeros:
    *batch, rows, depths = coordinates_of(memory)
    *shape, height, width = memory.md.dims
    if is_transposed:
        rows, depths, height = depths, rows, width
    lines = np.ravel_multi_index((*batch, rows), (*shape, height))
    places = np.argsort(lines, kind="stable")
    arrays = row_pointers(lines, int(np.prod([*shape, height]))), depths[places], places
    return Nonzeros(*(np.ascontiguousarray(array, np.int64) for array in arrays))


def emit_sparse(
    e: CpuEmitter,
    structure: SparseStructure,
    table: Value,
    scratch: Value,
    m_first: Value,
    rows: Value,
    n_first: Value,
    columns: Value,
) -> None:
    launch, real, lanes = LaunchTable(e, table, scratch), real_type(structure.total), e.lanes
    starts, depths, places = map(e.pointer, e.pointer(launch.calls.nonzeros).record(Nonzeros))
    left, right = View(launch, LEFT, structure.left), Factor(launch, RIGHT, structure.right, real)
    whole = columns - columns % (_VECTORS * lanes)

    with e.loop(0, rows) as i:
        row = left.origin + left.offset(OUTER, m_first + i)
        totals = launch.area(launch.areas.totals + i * launch.blocks.tile_stride, real)

        start, count = starts[row], starts[row + 1] - starts[row]
        span = launch.blocks.span if structure.total is DataType.f32 else count + 1

        def add_up(j: Value, vectors: int, live: Value | None) -> None:
            with e.loop(0, count.at_least(1), span) as done:  # an empty row is written too
                add_span(j, vectors, live, start + done, start + (done + span).at_most(count))
                with e.when(count > span):
                    carried = launch.area(launch.areas.carried).address
                    carry(e, totals + j, e.integer(vectors * lanes), carried, done < 1)

        def add_span(j: Value, vectors: int, live: Value | None, first: Value, end: Value) -> None:
            sums = [Variable(e.constant(0, real, lanes)) for _ in range(vectors)]
            with e.loop(first, end) as entry:
                value = decode(left.buffer.element(places[entry]), structure.left.dtype, real)
                line = right.line(OUTER, depths[entry])
                for v, total in enumerate(sums):
                    total.value = e.fma(
                        line.read(n_first + j + v * lanes, lanes, live), value, total.value
                    )
            for v, total in enumerate(sums):
                (totals + (j + v * lanes)).store(total.value)

        with e.loop(0, whole, _VECTORS * lanes) as j:
            add_up(j, _VECTORS, None)
        with e.blocks(whole, columns - whole, lanes) as (j, live):
            add_up(j, 1, live)
