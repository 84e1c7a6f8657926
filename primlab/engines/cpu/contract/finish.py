"""The epilogue: from totals in scratch, through scales, bias and post-ops, into dst."""

from typing import NamedTuple

from primlab.codegen.conversions import real_type
from primlab.codegen.evaluation import evaluate
from primlab.codegen.indexing import ViewStructure
from primlab.codegen.ir import F64, I32, Pointer, Value
from primlab.codegen.matrices import FIRST_OPERAND, INDEX, LEFT, OUTER, RIGHT, ZERO_POINTS
from primlab.engines.cpu.contract.table import LaunchTable
from primlab.engines.cpu.contract.views import View
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Formula, Load

ROW_SUM_BYTES = 64  # `multiply` writes a whole vector for each row


class Excess(NamedTuple):
    """By how much the packed values of an integer factor are too large."""

    zero_points: ViewStructure | None = None
    shift: int = 0

    def __bool__(self) -> bool:
        return self.zero_points is not None or self.shift != 0


class FinishStructure(NamedTuple):
    formula: Formula
    operands: tuple[ViewStructure, ...]
    numbering: ViewStructure  # offsets that are the logical indices
    total: DataType
    left_excess: Excess
    right_excess: Excess


def emit_finish(
    e: CpuEmitter,
    structure: FinishStructure,
    table: Value,
    scratch: Value,
    totals: Value,
    row_sums: Value,
    m_first: Value,
    rows: Value,
    n_first: Value,
    columns: Value,
) -> None:
    """`row_sums` is 0 if zero points have been subtracted already."""
    launch, formula = LaunchTable(e, table, scratch), structure.formula
    views = [View(launch, FIRST_OPERAND + i, own) for i, own in enumerate(structure.operands)]
    parameters = [
        e.pointer(launch.calls.parameters, F64)[i] for i in range(formula.parameter_count)
    ]
    numbering, wide = View(launch, INDEX, structure.numbering), e.wide_lanes
    whole = columns.rounded_down(wide)

    with e.loop(0, rows) as i:
        row = e.pointer(totals + i * launch.blocks.tile_stride, real_type(structure.total))
        if structure.left_excess or structure.right_excess:
            with e.when(row_sums.differs(0)):
                row_sum = e.pointer(row_sums + i * ROW_SUM_BYTES, I32).load()
                _compensate(launch, structure, row, row_sum, m_first + i, n_first, columns)
        lines = [view.line(1, m_first + i) for view in views]

        def write(j: Value, lanes: int, live: Value | None) -> None:
            def load(term: Load) -> Value:
                line = lines[term.operand]
                line = line._replace(buffer=line.buffer.viewed_as(term.dtype))
                return line.load(n_first + j, lanes, live)

            def index() -> Value:
                return (
                    numbering.origin
                    + numbering.offset(0, m_first + i)
                    + numbering.offsets(1, n_first + j, lanes)
                )

            results = evaluate(e, formula, parameters, load, lambda: (row + j).load(lanes), index)
            for store, codes in zip(formula.stores, results, strict=True):
                lines[store.operand].store(codes, n_first + j, live)

        # The next call's rows arrive while it multiplies. A list has room to be read so far.
        below = (m_first + i + rows).at_most(launch.blocks.m - 1)
        upcoming = views[formula.stores[0].operand].line(1, below)
        with e.loop(0, whole, wide) as j:
            e.prefetch(upcoming.buffer.at(upcoming.offset(n_first + j)), level=2)
            write(j, wide, None)
        with e.blocks(whole, columns - whole, e.lanes) as (j, live):
            write(j, e.lanes, live)


def _compensate(
    launch: LaunchTable,
    structure: FinishStructure,
    row: Pointer,
    row_sum: Value,
    m: Value,
    n_first: Value,
    columns: Value,
) -> None:
    """sum((a - p) * (b - q)) = sum(a * b) - p * sum(b) - q * (sum(a) - K * p), exactly."""
    e = launch.e

    def amount(excess: Excess, slot: int, index: Value, lanes: int, live: Value | None) -> Value:
        if excess.zero_points is None:
            return e.constant(excess.shift, I32)
        line = View(launch, slot + ZERO_POINTS, excess.zero_points).line(OUTER, e.integer(0))
        return line.load(index, lanes, live) + excess.shift

    p = amount(structure.left_excess, LEFT, m, 0, None)
    true_row_sum = row_sum - launch.blocks.k.to(I32) * p
    with e.blocks(0, columns, e.lanes) as (j, live):
        column_sums = (launch.area(launch.areas.column_sums, I32) + j).load(e.lanes)
        q = amount(structure.right_excess, RIGHT, n_first + j, e.lanes, live)
        (row + j).store((row + j).load(e.lanes) - p * column_sums - q * true_row_sum)
