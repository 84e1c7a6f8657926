"""One launch of a stencil kernel: its items, and the steps that each goes through.

Vectors run across the channels. A source that does not lie so is *staged*: a step copies the
item's piece of it into scratch memory, channels last. So are the weights.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from primlab.codegen.loops import Access
from primlab.engines.cpu import launching
from primlab.engines.cpu.compiler import Routine, load
from primlab.engines.cpu.stencil.blocking import Sizing
from primlab.engines.cpu.stencil.driver import Call, Work, emit_stencil
from primlab.engines.cpu.stencil.fold import TAP_WORDS
from primlab.engines.cpu.stencil.kernel import emit_step
from primlab.engines.cpu.stencil.outline import outline_of
from primlab.engines.cpu.stencil.spans import Span, cut, spans_of
from primlab.engines.cpu.stencil.steps import Channels, StencilStep
from primlab.engines.cpu.stencil.table import LONE_VECTORS, Item
from primlab.engines.cpu.stencil.views import View, padded, scratch_view, tensor_view
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.engines.outline import Outline
from primlab.engines.plan import Launch
from primlab.memory.buffer import ALIGNMENT, Memory
from primlab.memory.dims import Dims, ceil_div, dense_strides, round_up
from primlab.memory.dtypes import DataType
from primlab.ops.arguments import Argument
from primlab.ops.entries import spatial_axes
from primlab.ops.formula import Formula, Load, Store, Term
from primlab.ops.stencil import Stencil, Taps

Spans = Sequence[Sequence[Span]]
EXACT_IN_F32 = 2**24
_CROWDING_BYTES = 512  # places a multiple of this apart share a few sets of the L1 cache
MUCH_REUSE = 16  # taps for each element, from which a compact copy pays for itself


def storing(term: Term, dtype: DataType, real: DataType) -> Formula:
    is_copy = isinstance(term, Load) and term.dtype is dtype
    return Formula((Store(0, dtype, term),), real, is_copy, 0)


def _accumulator(stencil: Stencil) -> DataType:
    """Small integers are summed in f32, which is quicker, where that is exact."""
    if not (stencil.accumulator.is_integer and stencil.weights) or stencil.zero_point:
        return stencil.accumulator
    bits = stencil.source.md.dtype.bits + stencil.weights.md.dtype.bits
    is_exact = math.prod(taps.most for taps in stencil.taps) << bits <= EXACT_IN_F32
    return DataType.f32 if is_exact else stencil.accumulator


class StencilKernel:
    """One launch, in which each item goes through some steps."""

    def __init__(
        self, stencil: Stencil, placed: Argument, target: Target, threads: int, knobs: Knobs
    ) -> None:
        """`placed` is the tensor that has an element for each place."""
        self.stencil, self.target, self.real = stencil, target, _accumulator(stencil)
        self.taps = padded(stencil.taps, Taps.identity(1))
        self.batch, total = placed.md.dims[0], placed.md.dims[1] * placed.group(1)
        widths = [lanes for lanes in (16, 8, 4) if lanes <= target.lanes]
        view = tensor_view(placed)
        lanes = next((n for n in widths if view.access(total, n) is Access.contiguous), widths[0])
        self._merged = 0  # the channels of an image, if the batch has joined them to fill the lanes
        is_by_planes = view.access(total, lanes) is Access.transposed
        if is_by_planes and total < lanes and not stencil.weights:
            self._merged, self.batch, total = total, 1, self.batch * total
        self.channels = Channels(total, lanes, lanes)
        points = self.batch * round_up(total, lanes) * math.prod(t.places for t in self.taps)
        self._points, self._depth = points, math.prod(taps.most for taps in self.taps)
        knobs, usual = knobs.claim(), launching.threads_for(self._estimate(4), threads)
        self.threads = launching.chosen_threads(usual, threads, knobs)
        self.is_channels_last = view.strides()[-1] >= total
        self._packs = self._chosen_packing(knobs)
        is_staged = any(map(self._is_staged, filter(None, (stencil, stencil.chooser))))
        chunk, self.box = Sizing(
            self.batch,
            total,
            lanes,
            self.taps,
            padded(stencil.source.md.dims[2:], 1),
            self.is_channels_last,
            is_staged or bool(stencil.against),
            bool(stencil.weights and not stencil.against),
            self.threads,
        ).chosen(knobs, spatial_axes(len(stencil.taps)), is_summed=bool(stencil.against))
        self.channels = Channels(total, chunk, lanes)
        self.spans = [
            spans_of(t, cut(t.places, n)) for t, n in zip(self.taps, self.box, strict=True)
        ]
        self.steps: list[StencilStep] = []
        self._spare: list[StencilStep] = []  # compiled too, since other sizes will need them
        self.thread_bytes = self.scratch_bytes = 0

    def _view(self, argument: Argument) -> View:
        view = tensor_view(argument)
        return view.with_batch_as_channels(self._merged) if self._merged else view

    def _estimate(self, weight: int) -> float:
        return self._points * (self._depth + weight) * launching.SECONDS_AN_INSTRUCTION

    @property
    def seconds(self) -> float:
        return self._estimate(4 * len(self.steps) + self.steps[-1].formula.weight)

    @property
    def routines(self) -> tuple[Routine, ...]:
        own = (self._routine(step) for step in (*reversed(self.steps), *self._spare))
        return *own, Routine(emit_stencil, None, self.target)

    def _routine(self, step: StencilStep) -> Routine:
        return Routine(emit_step, step.structure, self.target)

    def _set_scratch(self, thread_bytes: int) -> None:
        self.thread_bytes, self.scratch_bytes = thread_bytes, thread_bytes * self.threads

    def _allocate(self, name: str, dtype: DataType, shape: Dims, chunk: int = 0) -> View:
        """A view in each thread's scratch, with a margin: a tile reads past the last channel."""
        chunk, start = chunk or self.channels.chunk, self.thread_bytes
        size = dtype.bytes_for(math.prod(shape) * chunk + LONE_VECTORS * self.channels.lanes)
        self._set_scratch(start + round_up(size, ALIGNMENT))
        return scratch_view(name, dtype, start, shape, chunk)

    def _tap_list(self, most: Dims) -> dict[str, Any]:
        """The fields of a step whose windows have at most so many taps along each dim."""
        return {"most_taps": most, "taps": self._allocate("", DataType.f64, most, TAP_WORDS).start}

    def _copy(
        self, views: Sequence[View], dtype: DataType, parts: Sequence[Sequence[range]]
    ) -> StencilStep:
        """The step that stages the first of some views, less the second if there is one."""
        shape = tuple(max(1, *map(len, own)) for own in parts)
        first, *others = (Load(place, view.dtype) for place, view in enumerate(views, 1))
        formula = storing(first - others[0] if others else first, dtype, self.real)
        spans = [[Span(part) for part in own] for own in parts]
        staged = self._allocate(views[0].name, dtype, shape)
        step = StencilStep(formula, [staged, *views], spans, self.channels)
        return step._replace(is_in_order=self._is_wide(step))

    def _is_wide(self, step: StencilStep) -> bool:
        """Whether each place has enough channels in a row to fill a tile."""
        _, chunk, lanes = self.channels
        return step.structure.is_dense and chunk >= LONE_VECTORS * lanes

    def _lies_in_vectors(self, stencil: Stencil) -> bool:
        """Whether the taps can read the source as it is, but for its sizes."""
        view, (total, _, lanes) = self._view(stencil.source), self.channels
        is_plain = view.dtype.bits >= 8 and set(view.periods) == {1}
        is_altered = stencil.zero_point or stencil.chooser
        return is_plain and not is_altered and view.access(total, lanes) is Access.contiguous

    def _must_stage(self, stencil: Stencil) -> bool:
        total, _, lanes = self.channels
        overhangs = stencil.source.md.padded_dims[1] < round_up(total, lanes)
        return overhangs or not self._lies_in_vectors(stencil)

    def _usually_stages(self, stencil: Stencil) -> bool:
        md, total = stencil.source.md, self.channels.total
        reads = math.prod(taps.places * taps.most for taps in stencil.taps)
        crowds_cache = self.is_channels_last and md.dtype.bytes_for(total) % _CROWDING_BYTES == 0
        is_reused = crowds_cache and reads >= MUCH_REUSE * math.prod(md.dims[2:])
        is_reused = is_reused and math.prod(taps.most for taps in stencil.taps) >= MUCH_REUSE
        return is_reused or self._must_stage(stencil)

    def _chosen_packing(self, knobs: Knobs) -> bool:
        name, must = self.stencil.source.name, self._must_stage(self.stencil)
        return knobs.choose(
            f"pack_{name}",
            self._usually_stages(self.stencil),
            f"Whether each block of {name} is first copied, channels last.",
            [False, True],
            lambda packs: f"{name} does not lie in vectors of channels" if must > packs else None,
        )

    def _is_staged(self, stencil: Stencil) -> bool:
        return self._packs if stencil is self.stencil else self._usually_stages(stencil)

    def _source(self, stencil: Stencil, spans: Spans) -> View:
        """What the taps read, after adding the step that stages it, if one is needed."""
        views = [self._view(own) for own in (stencil.source, stencil.zero_point) if own]
        dtype = views[0].dtype if self._lies_in_vectors(stencil) else self.real
        used = self.thread_bytes
        step = self._copy(views, dtype, [[span.read for span in own] for own in spans])
        if self._is_staged(stencil):
            self.steps.append(step)
            return step.operands[0]
        self._spare.append(step)
        self._set_scratch(used)
        return views[0]

    def _extents(self) -> Item:
        chunks = ceil_div(self.channels.total, self.channels.chunk)
        return Item(self.batch, chunks, *map(len, self.spans))

    def _launch(
        self,
        steps: Sequence[StencilStep],
        extents: Item,
        memories: Mapping[str, Memory],
        scratch: int,
        threads: int,
        seconds: float,
    ) -> Launch:
        kept: list[object] = [*memories.values()]
        calls = []
        for step in steps:
            kept.append(routine := load(self._routine(step)))
            calls.append(Call(routine.address, step.table(memories, kept), step.is_per_chunk))
        kept.append(listed := launching.table_of(calls))
        # As in memory, unless each new chunk needs its weights staged.
        is_chunk_last = self.is_channels_last and not any(step.is_per_chunk for step in steps)
        order = (0, 2, 3, 4, 1) if is_chunk_last else range(len(extents))
        strides = dict(zip(order, dense_strides(tuple(extents[i] for i in order)), strict=True))
        work = Work(math.prod(extents), scratch, self.thread_bytes, listed, len(calls))
        table = launching.table_of([work, extents, [strides[i] for i in sorted(strides)]])
        driver = load(Routine(emit_stencil, None, self.target))
        return launching.launcher(driver, table, threads, seconds, kept)

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch:
        extents = self._extents()
        return self._launch(self.steps, extents, memories, scratch, self.threads, self.seconds)

    def outline(self, axes: Sequence[str]) -> Outline:
        outline = outline_of(self.steps, self._extents(), self.box, self.stencil, self.threads)
        names = ["fold", *(f"stage {step.operands[0].name}" for step in self.steps[-2::-1])]
        outline.routines = {n: r.listing for n, r in zip(names, self.routines, strict=False)}
        return outline
