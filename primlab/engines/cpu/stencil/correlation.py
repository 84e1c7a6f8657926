"""The gradient of a stencil's weights, as in a depthwise convolution backward by weights."""

from collections.abc import Mapping

from primlab.engines.cpu import launching
from primlab.engines.cpu.stencil.items import StencilKernel, storing
from primlab.engines.cpu.stencil.spans import Span, by_tap
from primlab.engines.cpu.stencil.steps import StencilStep
from primlab.engines.cpu.stencil.table import Folding, Item
from primlab.engines.cpu.stencil.views import View, tensor_view, weights_view
from primlab.engines.cpu.target import Target
from primlab.engines.knobs import Knobs
from primlab.engines.plan import Launch
from primlab.memory.buffer import Memory
from primlab.memory.dims import Dims, round_up
from primlab.ops.formula import Load, Total
from primlab.ops.stencil import Reach, Stencil


class Correlation(StencilKernel):
    """Each thread has its own sums, which are added last.

    It is a fold too: its places are the taps, and its weights are the other tensor.
    """

    def __init__(self, stencil: Stencil, target: Target, threads: int, knobs: Knobs) -> None:
        assert stencil.against
        assert stencil.weights
        super().__init__(stencil, stencil.against, target, threads, knobs)
        real, kernel = self.real, tuple(taps.kernel for taps in self.taps)
        pitch = round_up(self.channels.total, self.channels.lanes)
        sums = self._allocate("sums", real, kernel, pitch)
        self._sums_bytes = self.thread_bytes
        places = [[span.places for span in own] for own in self.spans]
        self.steps.append(self._copy([tensor_view(stencil.against)], real, places))
        against, source = self.steps[0].operands[0], self._source(stencil, self.spans)
        self.steps.append(
            StencilStep(
                storing(Total() + Load(0, real), real, real),
                [sums],
                list(map(by_tap, self.taps, self.spans)),
                self.channels,
                folding=Folding("add", source.dtype, real, has_weights=True),
                source=source,
                source_steps=tuple(
                    t.advance * s for t, s in zip(self.taps, source.strides(), strict=True)
                ),
                tap_strides=against.strides(),
                weights=against.start,
                **self._tap_list(self.box),
            )
        )
        self._last = self._over_threads(sums, weights_view(stencil.weights), kernel)
        self._spare.append(self._last)

    def _over_threads(self, sums: View, result: View, kernel: Dims) -> StencilStep:
        taps = self._tap_list((self.threads, 1, 1))  # before the size of scratch is read

        def span(size: int, taps: int) -> list[Span]:
            return [Span(range(size), range(size), tuple(Reach(k, taps) for k in range(size)))]

        return StencilStep(
            storing(Total(), result.dtype, self.real),
            [result],
            list(map(span, kernel, (self.threads, 1, 1))),
            self.channels,
            folding=Folding("add", self.real, self.real),
            source=sums,
            source_steps=(self.thread_bytes * 8 // self.real.bits, 0, 0),
            **taps,
        )

    def bind(self, memories: Mapping[str, Memory], scratch: int) -> Launch:
        scratchpad = memories["scratchpad"]
        used = scratchpad.buffer[scratch - scratchpad.address :][: self.scratch_bytes]
        sums = used.reshape(self.threads, -1)[:, : self._sums_bytes]
        chunks = Item(1, self._extents().chunk, 1, 1, 1)
        last = self._launch([self._last], chunks, memories, scratch, 1, 0.0)
        return launching.in_turn([lambda: sums.fill(0), super().bind(memories, scratch), last])
