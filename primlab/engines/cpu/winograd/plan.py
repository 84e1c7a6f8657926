"""A Winograd convolution at one size: its routines, its blocks and its launch table."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from primlab.codegen.arguments import Table
from primlab.codegen.loops import Access
from primlab.engines.cpu import launching
from primlab.engines.cpu.compiler import Routine, load
from primlab.engines.cpu.contract.arithmetic import Arithmetic, Product
from primlab.engines.cpu.contract.multiply import MultiplyStructure, emit_multiply, usual_unroll
from primlab.engines.cpu.contract.register_tile import chosen_unroll, with_chosen_tile
from primlab.engines.cpu.target import Target
from primlab.engines.cpu.tensors import Placed, TensorStructure
from primlab.engines.cpu.winograd import transforms
from primlab.engines.cpu.winograd.blocking import Prices, blocking_of, extents_of
from primlab.engines.cpu.winograd.driver import DriverStructure, emit_driver
from primlab.engines.cpu.winograd.finish import FinishStructure, emit_finish
from primlab.engines.cpu.winograd.outline import outline_of
from primlab.engines.cpu.winograd.stage import StageStructure, emit_stage
from primlab.engines.cpu.winograd.table import COLUMN, MAX_DEPTH, C, Calls, Shape, W
from primlab.engines.knobs import Knobs
from primlab.engines.outline import Outline
from primlab.engines.plan import Launch
from primlab.errors import Unimplemented
from primlab.memory.buffer import Memory
from primlab.memory.dims import ceil_div
from primlab.memory.dtypes import DataType
from primlab.ops.convolution import ConvolutionPass
from primlab.ops.program import Program


def arithmetic_on(target: Target) -> Arithmetic:
    return Arithmetic.on(target, Product.plain, DataType.f32)


class WinogradKernel:
    def __init__(
        self,
        descriptor: ConvolutionPass,
        program: Program,
        target: Target,
        threads: int,
        knobs: Knobs,
    ) -> None:
        assert descriptor.winograd
        self.descriptor, self.winograd, self.program = descriptor, descriptor.winograd, program
        self.correlation = correlation = descriptor.correlation
        self._target, knobs = target, knobs.claim()
        source, result = descriptor.args[correlation.source].md, descriptor.output.md
        down, across = (ceil_div(size, self.winograd.tile) for size in result.dims[2:])
        channels = correlation.groups, correlation.depth, correlation.columns
        space = *source.dims[2:], *result.dims[2:], *correlation.padding
        self.shape = Shape._make((*channels, *space, down, across, result.dims[0] * down * across))
        extents = extents_of(self.shape, correlation.is_swapped)
        self.arithmetic = with_chosen_tile(arithmetic_on(target), target, knobs, *extents[:2])
        if self.arithmetic.panel_width > MAX_DEPTH:
            raise Unimplemented(f"Winograd transforms at most {MAX_DEPTH} columns at once")
        self._unroll = chosen_unroll(usual_unroll(self.arithmetic, None), knobs)
        self._source = Placed(correlation.source, source, range(4))
        self._weights = self._placed_weights()
        self._operands = list(map(self._placed_operand, program.operands))
        self.stage, self.finish = self._stage_structure(), self._finish_structure()
        self.weights = self._weights.structure(COLUMN, target.lanes, target.lanes)

        planned = self.shape, self.winograd, self.arithmetic, self._prices()
        self.cost = blocking_of(*planned, 1, Knobs(), extents).cost
        finishing = result.count * program.formula.weight * launching.SECONDS_AN_INSTRUCTION
        self.seconds = self.cost * launching.SECONDS_A_VECTOR + finishing
        offered = launching.offered_threads(self.seconds, threads, knobs)
        self.blocks, self._areas, _ = blocking_of(*planned, offered, knobs, extents)
        self.threads = launching.chosen_threads(offered, threads, knobs, self.blocks.items)
        self.scratch_bytes = self.threads * self._areas.end

    def _placed_weights(self) -> Placed:
        md = self.descriptor.args["wei"].md
        *group, oc, ic, y, x = range(md.ndims)
        channels = (ic, oc) if self.correlation.is_swapped else (oc, ic)
        return Placed("wei", md, (0 if group else None, *channels, y, x))

    def _placed_operand(self, name: str) -> Placed:
        md = self.descriptor.args[name].md
        if name in ("bia", "scales.wei"):
            md = md.reshape((1, md.count, 1, 1))
        kept = {self.descriptor.output.name: range(4), "bia": [C]}.get(name, ())
        return Placed(name, md, [d if n != 1 or d in kept else None for d, n in enumerate(md.dims)])

    def _along_channels(self, tensor: Placed, group: int) -> TensorStructure:
        lanes = self._target.lanes
        return tensor.structure(C, group if self.correlation.groups > 1 else lanes, lanes)

    def _lies_along_w(self, tensor: Placed, group: int) -> bool:
        accesses = self._along_channels(tensor, group).access, tensor.structure(W).access
        return accesses == (Access.strided, Access.contiguous)

    def _stage_structure(self) -> StageStructure:
        source = self._source, self.correlation.depth
        return StageStructure(self._along_channels(*source), self._lies_along_w(*source))

    def _finish_structure(self) -> FinishStructure:
        group = self.correlation.columns
        along_w = self._lies_along_w(self._operands[0], group)
        operands = (
            own.structure(W) if along_w else self._along_channels(own, group)
            for own in self._operands
        )
        return FinishStructure(self.program.formula, tuple(operands))

    def _prices(self) -> Prices:
        """Measured with AVX2. A tensor that is taken lane by lane costs more with more lanes."""
        lanes, result = self._target.lanes, self.finish.operands[0]

        def by_lane(tensor: TensorStructure, price: float) -> float:
            is_whole = tensor.access is Access.contiguous and tensor.along != W
            return 0 if is_whole else price * lanes

        return Prices(
            patch=14 + by_lane(self.stage.source, 0.5 if self.stage.is_transposed else 1.5),
            weight=7 + by_lane(self.weights, 0.5),
            total=12 + by_lane(result, 1),
        )

    @property
    def named(self) -> dict[str, Routine]:
        """The busiest first."""
        winograd, width = self.winograd, self.arithmetic.panel_width
        weights = winograd, self.weights, self.correlation.is_flipped, width
        structures: dict[Callable[..., None], Hashable] = {
            emit_multiply: MultiplyStructure(self.arithmetic, None, unroll=self._unroll),
            transforms.emit_transform_patches: winograd,
            transforms.emit_transform_weights: transforms.WeightsStructure(*weights),
            transforms.emit_transform_totals: winograd,
            emit_stage: self.stage,
            emit_finish: self.finish,
            emit_driver: DriverStructure(winograd, width, self.arithmetic.rows),
        }
        routines = (Routine(emit, own, self._target) for emit, own in structures.items())
        return {routine.name: routine for routine in routines}

    @property
    def routines(self) -> tuple[Routine, ...]:
        return tuple(self.named.values())

    def outline(self, axes: Sequence[str]) -> Outline:
        return outline_of(self)

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch:
        loaded = {name: load(routine) for name, routine in self.named.items()}
        entries = tuple(own.entry() for own in (self._source, self._weights, *self._operands))
        calls = Calls(
            **{name: own.address for name, own in loaded.items() if name in Calls._fields},
            scratch=scratch,
            tensors=Table(entries),
            parameters=Table(tuple(map(float, self.program.parameters))),
        )
        table = launching.table_of((self.shape, self.blocks, self._areas, calls), memories)
        kept = loaded, entries, memories
        return launching.launcher(loaded["driver"], table, self.threads, self.seconds, kept)
