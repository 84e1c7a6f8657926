"""Fitting a stencil to this CPU: its weights, the order of its places, and its stores."""

import math
from collections.abc import Sequence

from primlab import host
from primlab.codegen.loops import Access
from primlab.engines.cpu.stencil.items import (
    EXACT_IN_F32,
    MUCH_REUSE,
    Spans,
    StencilKernel,
    storing,
)
from primlab.engines.cpu.stencil.spans import spans_of
from primlab.engines.cpu.stencil.steps import StencilStep
from primlab.engines.cpu.stencil.table import DENSE_VECTORS, VECTORS, Folding
from primlab.engines.cpu.stencil.views import View, padded, weights_view
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.errors import Unimplemented
from primlab.memory.dims import dense_strides
from primlab.memory.tags import LETTERS
from primlab.ops.arguments import Argument, Role
from primlab.ops.descriptor import Descriptor
from primlab.ops.formula import Formula, Total
from primlab.ops.program import Program
from primlab.ops.stencil import Stencil, Taps

_IN_L2_BYTES = 1 << 20


def with_blocked_weights(descriptor: Descriptor, name: str, target: Target) -> Descriptor:
    """Resolve `any` weights to a vector of groups at each tap, as in Goihw8g."""
    weights = descriptor.args[name]
    if weights.given.format_kind != "any":
        return descriptor
    letters, is_one_each = LETTERS[1 : weights.md.ndims], weights.md.dims[1:3] == (1, 1)
    return descriptor.with_layout(
        name, f"A{letters}{target.lanes}a" if is_one_each else f"{letters[2:]}abc"
    )


class Fold(StencilKernel):
    """A stencil's result, through the formula."""

    def __init__(
        self, program: Program, stencil: Stencil, target: Target, threads: int, knobs: Knobs
    ) -> None:
        operands = [stencil.operands[name] for name in program.operands]
        super().__init__(stencil, operands[0], target, threads, knobs)
        step = self._fold(stencil, self.spans, program.formula, list(map(self._view, operands)))
        step = step._replace(parameters=program.parameters, streaming=self._streams(operands[0]))
        if stencil.weights:
            kernel = [
                [range(t.kernel)] * len(own) for t, own in zip(self.taps, self.spans, strict=True)
            ]
            weights = self._copy([weights_view(stencil.weights)], self.real, kernel)
            self.steps.append(weights._replace(is_per_chunk=True))
            staged = weights.operands[0]
            step = step._replace(weights=staged.start, tap_strides=staged.strides())
        if stencil.chooser:
            step = self._with_choices(step, stencil.chooser)
        self.steps.append(step._replace(is_in_order=self._goes_in_order(step)))

    def _goes_in_order(self, step: StencilStep) -> bool:
        """Hardware prefetches best when memory is read in order, which tiles of places upset."""
        across, (_, chunk, lanes) = self.taps[-1], self.channels
        if self.stencil.weights and across.advance == across.step == across.period:
            # Tiles share their loads, which is worth more unless there are few taps.
            is_light = self._depth < MUCH_REUSE and self.stencil.source.md.size > _IN_L2_BYTES
            return step.structure.is_dense and is_light and chunk >= DENSE_VECTORS * lanes
        return self._is_wide(step)

    def _fold(
        self, stencil: Stencil, spans: Spans, formula: Formula, operands: Sequence[View]
    ) -> StencilStep:
        source, taps = self._source(stencil, spans), padded(stencil.taps, Taps.identity(1))
        has_weights, has_coefficients = bool(stencil.weights), stencil.has_coefficients
        return StencilStep(
            formula,
            operands,
            spans,
            self.channels,
            folding=Folding(stencil.fold, source.dtype, self.real, has_weights, has_coefficients),
            source=source,
            source_steps=tuple(t.step * s for t, s in zip(taps, source.strides(), strict=True)),
            tap_steps=tuple(t.tap_step for t in taps),
            initial=stencil.initial,
            **self._tap_list(tuple(own.most for own in taps)),
        )

    def _with_choices(self, step: StencilStep, chooser: Stencil) -> StencilStep:
        """Add the step that finds which tap each window took, for the windows of one item."""
        taps, real = padded(chooser.taps, Taps.identity(1)), self.real
        kernel = tuple(own.kernel for own in taps)
        if math.prod(kernel) > EXACT_IN_F32:
            raise Unimplemented(f"a window has more than {EXACT_IN_F32} taps")
        windows = [[span.read for span in own] for own in self.spans]
        choices = self._allocate("choices", real, tuple(max(1, *map(len, own)) for own in windows))
        spans, numbers = list(map(spans_of, taps, windows)), dense_strides(kernel)
        choose = self._fold(chooser, spans, storing(Total(), real, real), [choices])
        assert choose.source
        assert step.source
        folding = Folding("choose", choose.source.dtype, real)
        choose = choose._replace(folding=folding, initial=-math.inf)
        self.steps.append(choose._replace(tap_strides=numbers, is_in_order=self._is_wide(choose)))
        folding, distance = Folding("chosen", real, real), choices.start - step.source.start
        return step._replace(folding=folding, tap_strides=numbers, weights=distance)

    def _streams(self, result: Argument) -> bool:
        """Whether the result outgrows the caches, and each tile writes whole lines of it."""
        md, (total, _, lanes), cache = result.md, self.channels, host.caches().l3
        view, pair = self._view(result), VECTORS * lanes
        strides = total, view.batch.stride, *view.strides(), md.offset0
        is_aligned = (
            view.batch.is_linear and set(view.periods) == {1} and not any(s % pair for s in strides)
        )
        is_large = md.size + self.stencil.source.md.size > cache and md.size > cache // 4
        fills_lines = is_aligned and view.access(total, pair) is Access.contiguous
        return is_large and fills_lines and result.role is Role.output and md.dtype.bits == 32
