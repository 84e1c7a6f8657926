"""The kernel that folds windows. A thread has some channels at a tile of places."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from primlab.codegen.conversions import code_type, real_type
from primlab.codegen.evaluation import evaluate
from primlab.codegen.ir import F32, I32, I64, Value, Variable
from primlab.engines.cuda.card import AMPERE
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.cuda.stencil.grid import Grid
from primlab.engines.cuda.stencil.taps import Found, Listed, Pattern, Read, Tiled
from primlab.engines.cuda.stencil.views import Form, Lanes, Place, Tensor, all_of, is_inside
from primlab.memory.dims import Dims
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Formula, Load, loads_of


class Inputs(NamedTuple):
    """What the taps read. One that is not there is `()`."""

    source: Any
    weights: Any = ()
    zero_point: Any = ()
    choices: Any = ()  # for each place of the source, the only tap that counts


class Structure(NamedTuple):
    """All that the code depends on."""

    fold: str  # a stencil's, or `choose`, whose total is the number of the tap that a max takes
    accumulator: DataType
    lanes: int
    patterns: tuple[Pattern | None, ...]  # for each spatial dim
    order: Dims  # of the grid's digits
    inputs: Inputs  # of forms
    formula: Formula
    operands: tuple[Form, ...]
    per_channel: tuple[int, ...]  # the operands that are the same at every place

    @property
    def shape(self) -> Dims:
        """The places of a tile along each dim."""
        return tuple(pattern.places if pattern else 1 for pattern in self.patterns)


class _Turn(NamedTuple):
    """One turn of the loops over the taps of the listed dims."""

    corner: list[Value]  # in the source
    taps: list[Value]  # 0 along a dim that has a pattern
    coefficient: Value | None


def emit_stencil(
    e: CudaEmitter,
    structure: Structure,
    grid: Grid,
    dims: Sequence[Tiled | Listed],
    inputs: Inputs,
    initial: Value,
    tap_strides: Sequence[Value],
    operands: Sequence[Place],
    parameters: Sequence[Value],
) -> None:
    has_work, lanes, tile = grid.locate(e, structure.order, structure.lanes)
    with e.when(has_work):
        pairs = zip(structure.inputs, inputs, strict=True)
        tensors = Inputs(*(form and Tensor(e, form, place, lanes) for form, place in pairs))
        totals = _Folder(e, structure, dims, tensors, tile, tap_strides).totals(initial)
        corner = [number * places for number, places in zip(tile, structure.shape, strict=True)]
        _finish(e, structure, lanes, dims, corner, totals, operands, parameters)


class _Folder:
    def __init__(
        self,
        e: CudaEmitter,
        structure: Structure,
        dims: Sequence[Any],
        tensors: Inputs,
        tile: Sequence[Value],
        tap_strides: Sequence[Value],
    ) -> None:
        self.e, self.structure, self.dims, self.tensors = e, structure, dims, tensors
        self.real, self.always = real_type(structure.accumulator), all_of(e, [])
        self.tap_strides = [stride.to(I32) for stride in tap_strides]
        self.reaches = [
            Found(number * dim.advance.to(I32) + dim.origin.to(I32), *[e.integer(0)] * 3)
            if pattern
            else dim.at(e, number)
            for pattern, dim, number in zip(structure.patterns, dims, tile, strict=True)
        ]
        zero_point = tensors.zero_point
        self.zero_points = zero_point and zero_point.numbers(
            zero_point.offset([]), self.always, self.real
        )

    def totals(self, initial: Value) -> dict[Dims, list[Value]]:
        """Fold the windows. Each place of the tile gets a total for each lane."""
        fold, lanes, initial = (
            self.structure.fold,
            range(self.structure.lanes),
            initial.to(self.real),
        )
        places = list(itertools.product(*map(range, self.structure.shape)))
        kept = {place: [Variable(initial) for _ in lanes] for place in places}
        first = self._number([reach.tap for reach in self.reaches])
        choices = [Variable(first) for _ in lanes if fold == "choose"]
        with self._turns() as turn:
            totals = {place: [own.value for own in kept[place]] for place in places}
            for place, number, xs, factors in self._terms(turn, initial):
                if choices:
                    for choice, x, best in zip(choices, xs, totals[place], strict=True):
                        choice.value = self.e.where((x > best) | x.differs(x), number, choice.value)
                totals[place] = list(map(self._step, totals[place], xs, factors))
            for place in places:
                for variable, total in zip(kept[place], totals[place], strict=True):
                    variable.value = total
        if fold == "mean":
            return {at: self._means(at, [own.value for own in kept[at]]) for at in places}
        return {place: [own.value for own in choices or kept[place]] for place in places}

    @contextlib.contextmanager
    def _turns(self) -> Iterator[_Turn]:
        e, corner, taps, coefficient = self.e, [], [], None
        with contextlib.ExitStack() as loops:
            for dim, (index, length, tap, shares) in zip(self.dims, self.reaches, strict=True):
                if isinstance(dim, Listed) and self.structure.fold != "pick":
                    j = loops.enter_context(e.loop(0, length, may_unroll=False))
                    index, tap = index + j * dim.step.to(I32), tap + j * dim.tap_step.to(I32)
                    if isinstance(dim.coefficients, Value):
                        bits = e.table_entry(dim.coefficients, shares + j)
                        share = bits.to(code_type(self.structure.accumulator)).view(self.real)
                        coefficient = share if coefficient is None else coefficient * share
                corner.append(index)
                taps.append(tap)
            yield _Turn(corner, taps, coefficient)

    def _is_inside(self, dim: int, read: Read) -> Value:
        if not self.structure.patterns[dim]:
            return self.always
        return is_inside(self.reaches[dim].first + read.move, self.dims[dim].size)

    def _number(self, taps: Sequence[Value]) -> Value:
        pairs = zip(taps, self.tap_strides, strict=False)
        return sum((tap * stride for tap, stride in pairs), self.e.integer(0))

    def _terms(
        self, turn: _Turn, initial: Value
    ) -> Iterator[tuple[Dims, Value, list[Value], Sequence[Value | None]]]:
        """A place, the number of its tap, what that reads, and the factors. Each loads once."""
        e, (_, weights, _, choices) = self.e, self.tensors
        factors: dict[Dims, Sequence[Value | None]] = {}
        patterns = [pattern or Pattern() for pattern in self.structure.patterns]
        for reads in itertools.product(*(pattern.reads for pattern in patterns)):
            moves = [read.move for read in reads]
            is_there = all_of(e, list(itertools.starmap(self._is_inside, enumerate(reads))))
            xs = self._read(turn.corner, moves, is_there, initial)
            chosen = choices and choices.codes(choices.offset(turn.corner, moves), is_there)
            for uses in itertools.product(*(read.uses for read in reads)):
                place, taps = zip(*uses, strict=True)
                if taps not in factors:
                    factors[taps] = (
                        weights.numbers(weights.offset(turn.taps, taps), self.always, self.real)
                        if weights
                        else [turn.coefficient] * len(xs)
                    )
                number = self._number(
                    [tap + more for tap, more in zip(turn.taps, taps, strict=True)]
                )
                counted = [
                    e.where(own.equals(number), x, 0) for own, x in zip(chosen, xs, strict=False)
                ]
                yield place, number, counted or xs, factors[taps]

    def _read(
        self, corner: Sequence[Value], moves: Sequence[int], is_there: Value, initial: Value
    ) -> list[Value]:
        """Outside the source, it gives numbers that leave a total as it is."""
        source = self.tensors.source
        xs = source.numbers(source.offset(corner, moves), is_there, self.real)
        if self.zero_points:
            xs = [x - zero for x, zero in zip(xs, self.zero_points, strict=True)]
        elif self.structure.fold != "max" and source.form.dtype is not DataType.e8m0:
            return xs  # the code 0 is the number 0
        return [self.e.where(is_there, x, initial) for x in xs]

    def _step(self, total: Value, x: Value, factor: Value | None) -> Value:
        e, fold = self.e, self.structure.fold
        if fold == "pick":
            return x
        if fold in ("add", "mean"):
            return total + x if factor is None else e.fma(x, factor, total)
        if self.real == F32 and e.capability >= AMPERE:
            return e.pure_ptx("max.NaN.f32 $0, $1, $2;", total, x, gives=F32)
        return e.where((x > total) | x.differs(x), x, total)

    def _means(self, place: Dims, totals: Sequence[Value]) -> list[Value]:
        count = self._count(place)
        if self.real != F32 or len(totals) == 1:
            return [total / count for total in totals]
        inverse = 1 / count
        return [self.e.quotient(total, count, inverse) for total in totals]

    def _count(self, place: Dims) -> Value:
        def length(dim: int) -> Value:
            if not (pattern := self.structure.patterns[dim]):
                return self.reaches[dim].length
            own = (read for read in pattern.reads if place[dim] in dict(read.uses))
            flags = (self._is_inside(dim, read).to(I32, signed=False) for read in own)
            return sum(flags, self.e.integer(0))

        return math.prod(length(dim).to(self.real) for dim in range(len(place)))  # type: ignore[return-value]


def _finish(
    e: CudaEmitter,
    structure: Structure,
    lanes: Lanes,
    dims: Sequence[Tiled | Listed],
    corner: Sequence[Value],
    totals: dict[Dims, list[Value]],
    places: Sequence[Place],
    parameters: Sequence[Value],
) -> None:
    """From the totals through the formula to the result."""
    formula, loads = structure.formula, loads_of(structure.formula)
    tensors = [Tensor(e, *pair, lanes) for pair in zip(structure.operands, places, strict=True)]

    def read(load: Load, place: Dims, is_there: Value) -> list[Value]:
        tensor = tensors[load.operand]
        return tensor.codes(tensor.offset(corner if place else [], place), is_there, load.dtype)

    def results(place: Dims, codes: dict[Load, list[Value]], lane: int) -> list[Value]:
        def index() -> Value:
            numbering = tensors[formula.numbering or 0]
            offsets = numbering.offsets(numbering.offset(corner, place))
            return offsets[lane % len(offsets)].to(I64)

        total = totals[place][lane].to(I32) if formula.is_exact else totals[place][lane]
        return evaluate(e, formula, parameters, lambda x: codes[x][lane], lambda: total, index)

    shared = {x: read(x, (), all_of(e, [])) for x in loads if x.operand in structure.per_channel}
    waiting = []
    for place in totals:  # all loads come before the first store, so that they overlap
        steps = zip(corner, place, dims, strict=True)
        is_there = all_of(e, [at + move < dim.places.to(I32) for at, move, dim in steps if move])
        own = {load: read(load, place, is_there) for load in loads if load not in shared}
        waiting.append((place, is_there, shared | own))
    for place, is_there, codes in waiting:
        by_lane = [results(place, codes, lane) for lane in range(lanes.width)]
        with e.when(is_there):
            for store, run in zip(formula.stores, zip(*by_lane, strict=True), strict=True):
                tensor = tensors[store.operand]
                tensor.write(tensor.offset(corner, place), run)
