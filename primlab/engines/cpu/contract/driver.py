"""The loops around the hot loop. They hold no type or layout, so one copy serves every matmul.

A block of right is packed once and stays in L2, while strips of left pass through L1.
"""

from typing import Any

from primlab.codegen.indexing import Rule
from primlab.codegen.ir import F32, I64, Pointer, Value, Variable
from primlab.codegen.matrices import LEFT, OUTER, RIGHT
from primlab.engines.cpu.contract.finish import ROW_SUM_BYTES
from primlab.engines.cpu.contract.lists import K, M, N
from primlab.engines.cpu.contract.stretches import write_stretches
from primlab.engines.cpu.contract.table import LaunchTable
from primlab.engines.cpu.contract.views import VIEW_SIZE
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.sums import carry


def emit_driver(
    e: CpuEmitter, _: None, table: Value, thread: Value, part: Value, parts: Value
) -> None:
    launch = LaunchTable(e, table)
    launch.scratch += thread * launch.areas.end
    blocks, calls = launch.blocks, launch.calls
    down = (blocks.m + blocks.rows - 1) // blocks.rows
    across = (blocks.n + blocks.columns - 1) // blocks.columns

    with e.loop(part, blocks.items, parts) as number:
        item, matrix = e.choose_all(
            calls.interleaved > 1,
            lambda: _interleaved_item(launch, number, part, parts),
            lambda: [number, number // (down * across)],
        )
        row, column = e.choose_all(
            calls.goes_across > 0,
            lambda: [item // across % down, item % across],
            lambda: [item % down, item // down % across],
        )
        m_first, n_first = row * blocks.rows, column * blocks.columns
        rows = (blocks.m - m_first).at_most(blocks.rows)
        columns = (blocks.n - n_first).at_most(blocks.columns)
        matrix, split = e.choose_all(
            calls.split_depth > 0,
            lambda: [matrix // calls.splits, matrix % calls.splits],
            lambda: [matrix, e.integer(0)],
        )
        launch.current[0], launch.current[1] = matrix, split
        _find_origins(launch, matrix)
        _locate(launch, M, m_first, rows, matrix)
        _locate(launch, N, n_first, columns, matrix)
        where = m_first, rows, n_first, columns
        with e.either(calls.nocopy.differs(0)) as (nocopy, packed):
            with nocopy:
                e.run(calls.nocopy, table, launch.scratch, *where)
                e.run(
                    calls.finish, table, launch.scratch, launch.area(launch.areas.totals), 0, *where
                )
            with packed:
                _multiply_blocks(launch, matrix, split * calls.split_depth, *where)


def _interleaved_item(launch: LaunchTable, number: Value, part: Value, parts: Value) -> list[Value]:
    """A block and a matrix. One part takes a block of every matrix, while it is in the cache."""
    count, own = launch.calls.interleaved, number // parts
    whole = launch.blocks.items - launch.blocks.items % (parts * count)
    place = launch.e.where(
        number < whole, (own // count * parts + part) * count + own % count, number
    )
    return [place // count, place % count]


def _find_origins(launch: LaunchTable, matrix: Value) -> None:
    """Where each tensor's matrix starts. A batch dim has its size, then a rule for each slot."""
    e, calls, origins = launch.e, launch.calls, launch.area(launch.areas.origins)
    with e.loop(0, calls.slots) as slot:
        origins[slot] = e.constant(0, I64)
    rest = Variable(matrix)
    with e.loop(0, calls.batch_rank) as dim:
        entry = e.pointer(calls.batch) + dim * (1 + calls.slots * len(Rule._fields))
        index = rest.value % entry[0]
        rest.value //= entry[0]
        with e.loop(0, calls.slots) as slot:
            origins[slot] += (entry + (1 + slot * len(Rule._fields))).record(Rule).offset(index)


def _locate(launch: LaunchTable, dim: int, first: Value, count: Value, matrix: Value) -> None:
    e, locate = launch.e, launch.lists.locate
    with e.when(locate.differs(0)):
        e.run(locate, launch.table, launch.scratch, dim, first, count, matrix)


def _multiply_blocks(
    launch: LaunchTable,
    number: Value,
    k_start: Value,
    m_first: Value,
    rows: Value,
    n_first: Value,
    columns: Value,
) -> None:
    e, blocks, calls, left, right = launch.e, launch.blocks, launch.calls, launch.left, launch.right
    context = launch.table, launch.scratch
    left_area, right_area = (
        launch.area(at).address for at in (launch.areas.left, launch.areas.right)
    )

    def matrix(slot: int, element: Value) -> Value:
        address = e.pointer(calls.views)[slot * VIEW_SIZE]
        return address + launch.area(launch.areas.origins)[slot] * element

    def multiply(*factors: Any, into: Pointer, stride: Any, upcoming: Any) -> None:
        e.run(calls.multiply, *factors, into, stride, into_span, *upcoming)

    def in_stretches(m: Value, *sizes: Value) -> list[Value]:
        """What `multiply` takes of a listed left: its stretches, and the upcoming rows."""
        stretches, start = launch.area(launch.lists.stretches), matrix(LEFT, left.element)
        write_stretches(launch, stretches, start, m, *sizes)
        return [
            stretches.address,
            start,
            (launch.listed(LEFT, OUTER) + (m + blocks.height)).address,
        ]

    # With K = 0 there is still one step, so that dst is written.
    k = e.where(calls.split_depth > 0, (blocks.k - k_start).at_most(calls.split_depth), blocks.k)
    with e.loop(0, k.at_least(1), blocks.depth) as done:
        k_first, depth = k_start + done, (k - done).at_most(blocks.depth)
        into_span, is_last = done % blocks.span, done + depth >= k
        must_carry = (k > blocks.span) & (is_last | (into_span + depth >= blocks.span))
        first_word, words = k_first // calls.group, (depth + calls.group - 1) // calls.group
        _locate(launch, K, k_first, depth, number)
        with e.when(right.pack.differs(0)):
            e.run(
                right.pack,
                *context,
                RIGHT,
                n_first,
                columns,
                k_first,
                depth,
                right_area,
                right.line,
            )
        in_place = matrix(RIGHT, right.element) + n_first // calls.panel_width * right.line
        panels = e.where(right.pack.differs(0), right_area, in_place + first_word * right.word)
        # `multiply` takes a factor as its address, two strides and its count of lines.
        right_block = panels, right.line, right.word, columns, words
        with e.when(calls.sums_columns > 0):
            ones, sums = (left.ones, 0, 0, 1), launch.area(launch.areas.column_sums)
            multiply(
                *ones, *right_block, into=sums, stride=blocks.tile_stride, upcoming=(panels, 0)
            )

        with e.blocks(m_first, rows, blocks.strip) as (first, count):
            with e.when(left.pack.differs(0)):
                e.run(left.pack, *context, LEFT, first, count, k_first, depth, left_area, left.line)
            source = matrix(LEFT, left.element) + first * left.source_line + k_first * left.element
            strip = e.where(left.pack.differs(0), left_area, source)
            upcoming = e.where(
                left.source_line > 0, source + blocks.height * left.source_line, strip
            )

            with e.blocks(first, count, blocks.height) as (m, height):
                rows_at, *ahead = e.choose_all(
                    launch.lists.in_place > 0,
                    lambda: in_stretches(m, height, k_first, depth),
                    lambda: [strip + (m - first) * left.line, upcoming, left.source_line],
                )
                left_rows = rows_at, left.line, left.word, height
                kept = e.where(blocks.tile_rows > blocks.height, m - m_first, 0)
                totals = launch.area(launch.areas.totals + kept * blocks.tile_stride)
                sums = launch.area(launch.areas.row_sums + kept * ROW_SUM_BYTES)
                multiply(
                    *left_rows,
                    *right_block,
                    into=totals,
                    stride=blocks.tile_stride,
                    upcoming=ahead,
                )
                with e.when(calls.sums_rows > 0):
                    ones = right.ones, 0, 0, 1
                    multiply(
                        *left_rows,
                        *ones,
                        words,
                        into=sums,
                        stride=ROW_SUM_BYTES,
                        upcoming=(strip, 0),
                    )
                with e.when(must_carry):
                    carried = launch.area(launch.areas.carried + 2 * kept * blocks.tile_stride)
                    floats, size = e.pointer(totals.address, F32), height * blocks.tile_stride // 4
                    carry(e, floats, size, carried.address, done < blocks.span)
                with e.when(is_last):
                    e.run(calls.finish, *context, totals, sums, m, height, n_first, columns)
