"""The generator of the narrow map kernel.

A block copies a tile of each large source to shared memory as it lies, 16 bytes at a time. Its
threads then pick their elements from there in the order of dst. A byte leaves time for only a few
instructions, so no offset is worked out more than once: see `Turns`.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from primlab.codegen.conversions import code_type, decode
from primlab.codegen.evaluation import Evaluation
from primlab.codegen.indexing import offset_at
from primlab.codegen.ir import F32, I8, I32, I64, Value, Variable
from primlab.codegen.loops import Access
from primlab.engines.cuda.buffers import Buffer, access_elements, packed
from primlab.engines.cuda.calls import ACCESS_BYTES
from primlab.engines.cuda.card import AMPERE
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.cuda.map.kernels import Codes, as_i32
from primlab.engines.cuda.map.narrow.geometry import Ends, Run, Staging, Turns
from primlab.engines.cuda.map.narrow.quantizing import final_division, is_moderate
from primlab.engines.cuda.map.routes import Place
from primlab.engines.cuda.map.sweep import within
from primlab.engines.cuda.map.tiles import Axes, Grid
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Apply, Formula, Load, loads_of

_STILL = Axes(0, 0, 0)


class Narrow(NamedTuple):
    """All that the code depends on."""

    formula: Formula
    accesses: tuple[Access, ...]  # for each operand
    threads: int
    run: int  # elements; a power of two
    staged: tuple[Load, ...]  # what goes through shared memory
    scalars: tuple[Load, ...]

    @property
    def dtype(self) -> DataType:
        """Of dst, which is the only output."""
        return self.formula.stores[0].dtype

    @property
    def gathered(self) -> list[Load]:
        """What is read from its buffer an element at a time, such as a scale for each channel."""
        return [x for x in loads_of(self.formula) if x not in self.staged + self.scalars]

    @property
    def division(self) -> Apply | None:
        """One by a scale whose inverse a thread can keep."""
        division = final_division(self.formula)
        return division if division and division.inputs[1] not in self.staged else None

    def is_transposed(self, load: Load) -> bool:
        return self.accesses[load.operand] is Access.transposed


def emit_narrow(
    e: CudaEmitter,
    structure: Narrow,
    parameters: Sequence[Value],
    places: Sequence[Place],
    strides: Sequence[Axes],
    grid: Grid,
    stagings: Sequence[Staging],
    turns: Turns,
    ends: Ends,
) -> None:
    places, strides, grid, stagings, turns, ends = as_i32(
        places, strides, grid, stagings, turns, ends
    )
    tile = _Tile(e, structure, parameters, places, strides, grid, stagings)
    for load in structure.staged:
        tile.fetch(load)
    run = turns.first_run(e.thread, tile.starts[0], strides[0], structure.run)
    steady = tile.gather(run)  # before the wait, so that the two overlap
    if e.capability >= AMPERE:
        e.ptx("cp.async.commit_group;")
        e.ptx("cp.async.wait_group 0;")
    e.sync()
    with e.when(run.is_within(tile.real)):
        tile.write_runs(run, steady)
    with e.loop(e.thread, ends.total, structure.threads, may_unroll=False) as number:
        end = ends.element(number, turns, tile.starts[0], strides[0], tile.real, run.length)
        with e.when(end.is_within(tile.real)):
            tile.write_element(end)


class _Tile:
    """One block's part of the box. Places count from its corner, and a `move` adds to them."""

    def __init__(
        self,
        e: CudaEmitter,
        structure: Narrow,
        parameters: Sequence[Value],
        places: Sequence[Place],
        strides: Sequence[Axes],
        grid: Grid,
        stagings: Sequence[Staging],
    ) -> None:
        self.e, self.structure, self.parameters, self.places = e, structure, parameters, places
        self.strides, self.dst = strides, Buffer(e, places[0].address, structure.dtype)
        self.stagings = dict(zip(structure.staged, stagings, strict=True))
        self.starts = [
            place.start + offset_at(e.block, grid.periods, jumps)
            for place, jumps in zip(places, grid.jumps, strict=True)
        ]
        self.real, self.valid = grid.real(e.block)
        self.scalars = {
            x: self._buffer(x).element(places[x.operand].start) for x in structure.scalars
        }

    def _buffer(self, load: Load) -> Buffer:
        return Buffer(self.e, self.places[load.operand].address, load.dtype)

    def _offset(self, operand: int, at: Axes, move: Axes = _STILL) -> Value:
        strides = self.strides[operand]
        return self.starts[operand] + at.dot(strides) + move.dot(strides)

    def _in_shared(self, load: Load, at: Axes) -> Value:
        """In bytes."""
        staging = self.stagings[load]
        first = self.starts[load.operand] & access_elements(load.dtype) - 1
        return staging.start + (first + staging.offset(at, self.structure.run)) * (
            load.dtype.bits // 8
        )

    def fetch(self, load: Load) -> None:
        """Start to copy a source's tile."""
        e, staging, size = self.e, self.stagings[load], load.dtype.bits // 8
        is_transposed, start = self.structure.is_transposed(load), self.starts[load.operand]
        strides = self.strides[load.operand].by_source(is_transposed)._replace(columns=1)
        needed = self.real._replace(columns=self.valid).by_source(is_transposed)
        axis, width, last = staging.axis, ACCESS_BYTES // size, self.places[load.operand].last
        step = axis.times(staging.step)
        step_in_shared = staging.offset(step.by_source(is_transposed), self.structure.run) * size
        with e.loop(e.thread, staging.total, self.structure.threads, may_unroll=False) as number:
            at, limits = staging.vector(number, start, strides, needed, width)
            head = self._in_shared(load, at._replace(columns=0).by_source(is_transposed))
            target, source = Variable(head + at.columns * size), Variable(start + at.dot(strides))
            turns = e.loop(axis.dot(at), axis.dot(limits), staging.step, may_unroll=False)
            with e.when(at.is_within(limits) & (self.valid > 0)), turns:
                count = (last - source.value).at_most(width - 1).at_least(-1) + 1  # in the buffer
                _copy(e, target.value, self._buffer(load).at(source.value), count * size)
                target.value += step_in_shared
                source.value += step.dot(strides)

    def gather(self, run: Run, move: Axes = _STILL) -> Codes:
        def read(load: Load, at: Axes) -> Value:
            last = self.places[load.operand].last
            return self._buffer(load).element(
                within(self._offset(load.operand, at, move), last, last)
            )

        return {load: [read(load, at) for at in run.elements] for load in self.structure.gathered}

    def _locate(self, load: Load, run: Run) -> list[Value]:
        """Each element's place in shared memory. Padding has none, and reads a valid column."""
        staging, last = self.stagings[load], (self.valid - 1).at_least(0)

        def evenly() -> list[Value]:
            first, pitch = self._in_shared(load, run.at(0)), staging.pitches.columns
            return [first + pitch * load.dtype.bytes_for(i) for i in range(run.length)]

        def singly() -> list[Value]:
            places = (at._replace(columns=at.columns.at_most(last)) for at in run.elements)
            return [self._in_shared(load, at) for at in places]

        if run.length == 1:
            return singly()
        return self.e.choose_all(staging.is_linear.differs(0), evenly, singly)

    def _read(self, load: Load, place: Value, count: int = 1) -> list[Value]:
        """From shared memory."""
        e, zero = self.e, self.e.integer(0)
        buffer = Buffer(e, place.to(I64), load.dtype, is_shared=True)
        if count == 1:
            return [buffer.element(zero)]
        if load.dtype is not DataType.s8 or self.structure.formula.is_exact:
            return buffer.load(zero, count)
        # Extend the sign of a byte in one instruction, where LLVM would shift twice.
        words, text = buffer.load_words(zero, count), "bfe.s32 $0, $1, $2, 8;"
        return [e.pure_ptx(text, word, at, gives=I32) for word in words for at in (0, 8, 16, 24)]

    def _results(self, codes: Codes, count: int, inverses: Sequence[Value] = ()) -> list[Value]:
        """The codes of a run of dst. `inverses` are those of its scales, if they are known."""
        formula, division = self.structure.formula, self.structure.division
        results = []
        for i in range(count):
            known = self.scalars | {load: own[i] for load, own in codes.items()}
            value = Evaluation(self.e, formula.real, self.parameters, known.__getitem__)
            if division and inverses:
                x, scale = map(value, division.inputs)
                value.knowing([(division, self.e.quotient(x, scale, inverses[i]))])
            results += value.stores(formula)
        return results

    def _masks(self, run: Run) -> list[Value]:
        """For each word of a run of dst, the bits that are not padding."""
        e, dtype = self.e, self.structure.dtype
        ones = e.constant(-1, code_type(dtype))
        return e.choose_all(
            self.valid < self.real.columns,
            lambda: packed(
                [e.where(at.columns < self.valid, ones, 0) for at in run.elements], dtype
            ),
            lambda: packed([ones] * run.length, dtype),
        )

    def write_runs(self, run: Run, steady: Codes) -> None:
        """All turns of a thread. `steady` is what it gathered for the first."""
        e, structure, is_quick = self.e, self.structure, run.turns.is_quick.differs(0)
        scales = []
        if structure.division:
            load = structure.division.inputs[1]
            assert isinstance(load, Load)
            codes = steady.get(load) or [self.scalars[load]] * run.length
            scales = [decode(code, load.dtype, F32) for code in codes]
            is_quick = functools.reduce(operator.and_, map(is_moderate, scales), is_quick)
        if not (steady or scales) and all(map(structure.is_transposed, structure.staged)):
            self._loop(run, None)  # both loops would be the same
            return
        with e.either(is_quick) as (quick, general):
            with quick:
                self._loop(run, steady, [1 / scale for scale in scales])
            with general:
                self._loop(run, None)

    def _loop(self, run: Run, steady: Codes | None, inverses: Sequence[Value] = ()) -> None:
        """The quick loop is given what it would gather, and reads vectors where it can."""
        e, turns, structure, masks = self.e, run.turns, self.structure, self._masks(run)
        step = turns.axis.times(turns.step.value)
        left = turns.axis.dot(self.real) - turns.axis.dot(run.at(run.length - 1))
        counts = {
            x: 1 if steady is None or structure.is_transposed(x) else run.length
            for x in self.stagings
        }
        places = {
            x: self._locate(x, run._replace(length=run.length // n)) for x, n in counts.items()
        }
        with e.loop(0, turns.step.divmod(left + turns.step.value - 1)[0], may_unroll=False) as turn:
            move = step.times(turn)
            codes = dict(self.gather(run, move) if steady is None else steady)
            for load, staging in self.stagings.items():
                pace = staging.offset(step, run.length) * (load.dtype.bits // 8)
                moved = (_advanced(e, at, turn, pace) for at in places[load])
                codes[load] = [x for at in moved for x in self._read(load, at, counts[load])]
            words = packed(self._results(codes, run.length, inverses), structure.dtype)
            words = [word & mask for word, mask in zip(words, masks, strict=True)]
            self.dst.store_words(self._offset(0, run.at(0), move), words)

    def write_element(self, end: Run) -> None:
        codes = {x: self._read(x, self._locate(x, end)[0]) for x in self.stagings}
        (code,), at = self._results({**codes, **self.gather(end)}, 1), end.at(0)
        self.dst.set_element(self._offset(0, at), self.e.where(at.columns < self.valid, code, 0))


def _advanced(e: CudaEmitter, place: Value, turn: Value, pace: Value) -> Value:
    """In shared memory. Left to LLVM, this takes two instructions for each element."""
    address = e.pure_ptx(
        "mad.lo.s32 $0, $1, $2, $3;", turn, pace, e.shared_address(place), gives=I32
    )
    return address - e.shared_address(0)


def _copy(e: CudaEmitter, target: Value, source: Value, size: Value) -> None:
    """Up to a vector, to shared memory."""
    if e.capability >= AMPERE:
        e.copy_async(target, source, size)
        return
    with e.either(size.equals(ACCESS_BYTES)) as (whole, by_byte):
        with whole:
            e.store_shared(target, *e.load(source, I32, 4))
        with by_byte, e.loop(0, size, may_unroll=False) as at:
            e.store_shared(target + at, *e.load(source + at.to(I64), I8))
