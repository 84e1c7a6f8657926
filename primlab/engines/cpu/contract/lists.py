"""Writing out the offsets of a block of a listed dim, so that no hot loop divides.

Beside each offset stands the length of the *run* that starts there: how many elements follow on in
memory. A list of positions has runs too, of elements that are all padding or all not.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.arguments import Table
from primlab.codegen.indexing import MAX_LANES, Matrices
from primlab.codegen.ir import I32, Value, Variable
from primlab.codegen.matrices import DEPTH, INDEX, LEFT, OUTER, RIGHT, Operands
from primlab.engines.cpu.contract.loader import Digit, Listed, Padding
from primlab.engines.cpu.contract.stretches import STRETCH_WORDS
from primlab.engines.cpu.contract.table import (
    LOW_HALVES,
    POSITIONS,
    Blocks,
    LaunchTable,
    Lists,
    list_number,
)
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.memory.buffer import ALIGNMENT
from primlab.memory.dims import round_up

M, N, K = range(3)
_LONGEST_TABLE = 2048  # that digits are merged into
_LANES = 4
_NO_RUNS = -1
_PARTS = 3  # of a list's area: its entries, its runs and perhaps its low halves


class _Level(NamedTuple):
    """A digit as arguments: `i // period * stride + within[i % period + matrix * shift]`."""

    size: Any
    period: Any
    stride: Any
    shift: Any
    within: Any


class _Job(NamedTuple):
    """One list to write."""

    number: Any
    area: Any
    step: Any  # from one entry of a run to the next
    levels: Any  # the innermost first
    rank: Any


def _levels(listed: Listed) -> list[_Level]:
    """Short inner digits become one table, so that the kernel seldom divides."""
    levels: list[_Level] = []
    for size, stride, start, table, shift in reversed(listed.digits or [Digit(1)]):
        if table is None:
            table = start + stride * np.arange(min(size, _LONGEST_TABLE))
        level = _Level(size, len(table), stride * len(table), shift, table)
        last = levels[-1] if levels else None
        if last and not (shift or last.shift) and 0 < size * last.size <= _LONGEST_TABLE:
            table = np.add.outer(table[:size], levels.pop().within[: last.size]).ravel()
            level = _Level(len(table), len(table), 0, 0, table)
        levels.append(level)
    room = np.zeros(_LANES, np.int64)
    return [own._replace(within=np.concatenate([own.within, room])) for own in levels]


def comes_in_runs(listed: Listed, length: int) -> bool:
    """Whether each `length` entries of the list follow on in memory."""
    inner = _levels(listed)[0]
    if any(count % length for count in (inner.size, inner.period, inner.shift)):
        return False
    return bool((np.diff(inner.within[: inner.period].reshape(-1, length)) == 1).all())


class OffsetLists:
    """The lists that one launch needs. They follow the other areas of a thread's scratch."""

    def __init__(
        self, operands: Operands, read: Mapping[int, Matrices], padding: Padding | None
    ) -> None:
        """`read` has the slots that are read by their offsets."""
        self._padding, self._slots = padding, max(operands.slots) + 1
        self._spacing = 1
        self._wanted: list[tuple[int, int, int, Listed]] = []
        for slot, matrices in read.items():
            factor = LEFT if slot < RIGHT else RIGHT
            dims = (M, N) if slot >= INDEX else (M if factor == LEFT else N, K)
            along = 1 if slot >= INDEX else operands.alongs[factor]
            for axis, own in enumerate(matrices.axes):
                if isinstance(own, Listed):
                    step = 1 if axis == along else _NO_RUNS
                    if padding and (slot, axis, along) == (padding.slot, OUTER, OUTER):
                        step = self._spacing = 2 if own.digits[-1].stride == 2 else 1
                    self._wanted.append((dims[axis], list_number(slot, axis), step, own))
        if padding:
            for axis, dim in (OUTER, M if padding.slot == LEFT else N), (DEPTH, K):
                step = 0 if axis == operands.alongs[padding.slot] else _NO_RUNS
                number = list_number(POSITIONS, axis)
                self._wanted.append((dim, number, step, padding.positions[axis]))

    def __bool__(self) -> bool:
        return bool(self._wanted)

    def _pitch(self, blocks: Blocks) -> int:
        longest = max(blocks.rows, blocks.columns, blocks.depth)
        return round_up(8 * (longest + 2 * MAX_LANES), ALIGNMENT) + ALIGNMENT

    @property
    def _directory_bytes(self) -> int:
        return round_up(8 * list_number(self._slots, 0), ALIGNMENT) if self else 0

    def _list_bytes(self, blocks: Blocks) -> int:
        return self._directory_bytes + _PARTS * len(self._wanted) * self._pitch(blocks)

    def scratch_bytes(self, blocks: Blocks, has_stretches: bool) -> int:
        stretches = (1 + (blocks.depth if self._padding else 1)) * has_stretches
        return self._list_bytes(blocks) + round_up(8 * STRETCH_WORDS * stretches, ALIGNMENT)

    def arguments(
        self, blocks: Blocks, area: int, locate: int, in_place: bool, reach: int
    ) -> Lists:
        """It holds arrays, which must outlive the launch."""
        jobs: list[list[_Job]] = [[], [], []]
        pitch, padding = self._pitch(blocks), self._padding
        for place, (dim, number, step, listed) in enumerate(self._wanted):
            levels, start = _levels(listed), area + self._directory_bytes + _PARTS * place * pitch
            jobs[dim].append(_Job(number, start, step, Table(tuple(levels)), len(levels)))
        by_dim = Table(tuple((len(own), Table(tuple(own))) for own in jobs))
        bounds = padding[2:] if padding else (0, 0, 0, 0)
        pads_left = bool(padding and padding.slot == LEFT and padding.tops)
        zeros = np.zeros(blocks.depth * pads_left), area + self._list_bytes(blocks)
        return Lists(
            locate, in_place, by_dim, area, pitch, *bounds, pads_left, reach, self._spacing, *zeros
        )


def emit_locate(
    e: CpuEmitter,
    _: None,
    table: Value,
    scratch: Value,
    dim: Value,
    first: Value,
    count: Value,
    matrix: Value,
) -> None:
    """Write each list of a dim, for `count` indices from `first`."""
    launch = LaunchTable(e, table, scratch)
    lists, level_size = launch.lists, len(_Level._fields)
    job_count, jobs = (e.pointer(lists.jobs)[2 * dim + word] for word in range(2))

    with e.when(count > 0), e.loop(0, job_count) as place:
        job = (e.pointer(jobs) + place * len(_Job._fields)).record(_Job)
        entries, end = launch.area(job.area) + (0 - first), first + count
        launch.area(lists.directory)[job.number] = entries.address
        inner = e.pointer(job.levels).record(_Level)

        with e.loop(first - first % inner.size, end, inner.size) as start:
            base, rest = Variable(e.integer(0)), Variable(start // inner.size)
            with e.loop(1, job.rank) as depth:
                level = (e.pointer(job.levels) + depth * level_size).record(_Level)
                digit = rest.value % level.size
                rest.value //= level.size
                within = e.pointer(level.within)[digit % level.period + matrix * level.shift]
                base.value += digit // level.period * level.stride + within
            low, high = (first - start).at_least(0), (end - start).at_most(inner.size)
            with e.loop(low - low % inner.period, high, inner.period) as corner:
                origin = base.value + corner // inner.period * inner.stride
                source = e.pointer(inner.within) + (matrix * inner.shift - corner)
                stop = high.at_most(corner + inner.period)
                with e.loop(low.at_least(corner), stop, _LANES, may_unroll=False) as i:
                    (entries + (start + i)).store((source + i).load(_LANES) + origin)

        with e.when(job.step.differs(_NO_RUNS)):
            runs, length = e.pointer(entries.address + lists.pitch), Variable(e.integer(0))
            with e.loop(0, count, may_unroll=False) as back:
                i = end - 1 - back
                runs_on = (entries[i + 1] - entries[i]).equals(job.step)
                runs[i] = length.value = e.where(runs_on, length.value, 0) + 1

        with e.when(job.step.equals(0)):
            halves = launch.area(job.area + 2 * lists.pitch, I32) + (0 - first)
            launch.area(lists.directory)[LOW_HALVES] = halves.address
            with e.loop(first, end, _LANES, may_unroll=False) as i:
                (halves + i).store((entries + i).load(_LANES).to(I32))
