"""The generators of the two map kernels. Each launch covers one box of a loop plan.

`direct` goes through the box in the order of dst. `transposing` is for a source that is contiguous
along another loop than dst: a block copies a tile of it to shared memory, and reads it back
in the order of dst.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from primlab.codegen.arguments import mapped
from primlab.codegen.conversions import code_type
from primlab.codegen.evaluation import evaluate
from primlab.codegen.indexing import offset_at
from primlab.codegen.ir import I32, Value
from primlab.codegen.loops import Access
from primlab.engines.cuda.buffers import access_elements
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.cuda.map.routes import THREADS, Place, Route, Share
from primlab.engines.cuda.map.sweep import Bounds, Sweep
from primlab.engines.cuda.map.tiles import Axes, Grid
from primlab.memory.dtypes import DataType
from primlab.ops.formula import Formula, Load, loads_of

LONGEST_TRANSPOSED_RUN = 8  # threads that start further apart collide in the banks of shared memory
Codes = Mapping[Load, Sequence[Value]]  # of a thread's elements


class Structure(NamedTuple):
    """All that the code depends on."""

    formula: Formula
    accesses: tuple[Access, ...]  # for each operand
    share: Share
    staged: tuple[Load, ...]  # what goes through shared memory

    def staging_share(self, dtype: DataType) -> Share:
        run = min(self.share.elements, access_elements(dtype), LONGEST_TRANSPOSED_RUN)
        return Share(self.share.elements // run, run)


class Staging(NamedTuple):
    """How one operand gets to shared memory."""

    route: Route  # down the rows first; its operands are the source and the tile
    tile_start: Any  # in shared memory
    strides: Axes  # of the source

    def last_offset(self, start: Any, tile: Axes) -> Any:
        return start + sum((size - 1) * step for size, step in zip(tile, self.strides, strict=True))


def as_i32(places: Sequence[Place], *trees: Any) -> tuple[Any, ...]:
    """Arguments arrive as i64. All but addresses fit an i32, which a GPU is quicker with."""
    places = [Place(address, start.to(I32), last.to(I32)) for address, start, last in places]
    return places, *mapped(lambda word: word.to(I32), trees)


def emit_direct(
    e: CudaEmitter,
    structure: Structure,
    parameters: Sequence[Value],
    places: Sequence[Place],
    route: Route,
    bounds: Bounds,
) -> None:
    places, route, bounds = as_i32(places, route, bounds)
    sweep = Sweep(e, structure.share, route, e.block * (THREADS * structure.share.elements))
    _compute(sweep, structure, parameters, places, bounds, read_staged=dict)


def emit_transposing(
    e: CudaEmitter,
    structure: Structure,
    parameters: Sequence[Value],
    places: Sequence[Place],
    route: Route,
    grid: Grid,
    stagings: Sequence[Staging],
) -> None:
    places, route, grid, stagings = as_i32(places, route, grid, stagings)
    places = [
        place._replace(start=place.start + offset_at(e.block, grid.periods, jumps))
        for place, jumps in zip(places, grid.jumps, strict=True)
    ]
    tile, (real, valid) = grid.tile, grid.real(e.block)
    count = ((real.planes - 1) * tile.rows + real.rows) * tile.columns
    sweep = Sweep(e, structure.share, route)

    def read_staged() -> Codes:
        staged = dict(zip(structure.staged, stagings, strict=True))
        needed = real._replace(columns=valid)
        for load, staging in staged.items():
            share = structure.staging_share(load.dtype)
            _stage(e, share, load.dtype, places[load.operand], staging, needed)
        e.sync()
        return {
            load: sweep.read_shared(load.dtype, staging.tile_start, route.walks[load.operand])
            for load, staging in staged.items()
        }

    _compute(sweep, structure, parameters, places, Bounds(count, real.columns, valid), read_staged)


def _stage(
    e: CudaEmitter, share: Share, dtype: DataType, source: Place, staging: Staging, needed: Axes
) -> None:
    """Copy a tile to shared memory, in the order that suits its source."""
    end = staging.last_offset(source.start, needed)
    last = (end | (share.run - 1)).at_most(source.last)  # fetch nothing past a ragged tile
    sweep, (from_source, to_tile) = Sweep(e, share, staging.route), staging.route.walks
    codes = sweep.read(dtype, Access.contiguous, source._replace(last=last), from_source)
    sweep.write_shared(dtype, staging.tile_start, to_tile, codes)


def _compute(
    sweep: Sweep,
    structure: Structure,
    parameters: Sequence[Value],
    places: Sequence[Place],
    bounds: Bounds,
    read_staged: Callable[[], Codes],
) -> None:
    """Read a thread's elements, apply the formula to each, and write them."""
    e, formula, walks = sweep.e, structure.formula, sweep.route.walks
    elements = range(structure.share.elements)

    def read(*accesses: Access) -> Codes:
        return {
            load: sweep.read(load.dtype, access, places[load.operand], walks[load.operand])
            for load in loads_of(formula)
            if (access := structure.accesses[load.operand]) in accesses
            and load not in structure.staged
        }

    def results() -> list[Value]:
        # The long waits come first, so that they overlap.
        codes = {**read(Access.contiguous), **read_staged()}
        codes |= read(Access.broadcast, Access.strided, Access.transposed)
        at = formula.numbering
        numbers = sweep.numbers(places[at], walks[at]) if at else []

        def finish(i: int) -> list[Value]:
            return evaluate(e, formula, parameters, lambda x: codes[x][i], index=lambda: numbers[i])

        return [code for i in elements for code in finish(i)]

    zeros = [e.constant(0, code_type(store.dtype)) for _ in elements for store in formula.stores]
    outputs = e.choose_all(bounds.valid > 0, results, lambda: zeros)
    for number, (operand, dtype, _) in enumerate(formula.stores):
        codes = outputs[number :: len(formula.stores)]
        if operand == 0:
            codes = _with_padding(sweep, codes, bounds)
        sweep.write(dtype, places[operand], walks[operand], codes, bounds.of_output(operand))


def _with_padding(sweep: Sweep, codes: list[Value], bounds: Bounds) -> list[Value]:
    has_padding = bounds.valid < bounds.columns
    return sweep.e.choose_all(
        has_padding, lambda: sweep.cleared(codes, bounds.valid), lambda: codes
    )
