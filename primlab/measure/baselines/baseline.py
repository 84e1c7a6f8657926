"""A library's program bound to buffers, in slices that Cancel can come between."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from primlab.cancel import checkpoint
from primlab.measure.baselines import pieces
from primlab.measure.baselines.libraries import LIBRARIES
from primlab.measure.baselines.program import Operation, Program
from primlab.measure.contender import Contender, Runner, threads_for
from primlab.memory.buffer import Memory, bytes_needed
from primlab.memory.dims import slices_of, whole, window_shape, windows
from primlab.ops.problem import Problem

# Far beyond any cache, so that slicing changes no timing, yet a fraction of a second.
_SLICE_ELEMENTS = 1 << 24
_SLICE_FLOPS = 1 << 34
_PRODUCTS = ("matmul", "addmm")


class Baseline(Contender):
    """The problem in NumPy or torch, on the same layouts. `any` is plain."""

    def __init__(self, problem: Problem, library: str) -> None:
        self.problem, self.descriptor = problem, problem.describe()
        self._library = LIBRARIES[library]()
        self._program = program = Program(self.descriptor, self._library)
        self.impl = self._library.version
        is_threaded = self._library.is_tuned or self.descriptor.kind == "matmul"
        self.threads = threads_for(problem) if is_threaded else 1
        self.precision = program.real if program.real.bits == 16 else None
        unseen = min(self.descriptor.dst.count, _SLICE_ELEMENTS) * 8  # a library's own temporary
        self.scratch_bytes = sum(map(bytes_needed, program.temporaries.values())) + unseen
        self._functions = {op: self._library.function(op.function) for op in program.operations}
        self._steps = {
            op: pieces.block_steps([program.md(name) for name in _array_names(op)])
            for op in program.operations
        }

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        known = {**memories, **{n: Memory(md) for n, md in self._program.temporaries.items()}}
        calls = [call for op in self._program.operations for call in self._calls(op, known)]
        calls += _padding_calls(memories["dst"])

        def launch() -> None:
            for call in calls:
                checkpoint()
                call()

        setting = functools.partial(self._library.threads, self.threads)
        only = calls[0] if len(calls) == 1 else launch
        return Runner(self.descriptor, memories, only, setting=setting)

    def _calls(self, op: Operation, known: Mapping[str, Memory]) -> Iterator[Callable[[], object]]:
        library, real = self._library, self._program.real
        slices = _product_slices if op.function in _PRODUCTS else self._elementwise_slices
        for views in slices(op, known):
            arrays = {name: library.array(view) for name, view in views.items()}
            arguments = (
                arrays[a] if isinstance(a, str) else library.constant(op.function, a, real)
                for a in op.arguments
            )
            yield functools.partial(self._functions[op], *arguments, out=arrays[op.result])

    def _elementwise_slices(
        self, op: Operation, known: Mapping[str, Memory]
    ) -> Iterator[dict[str, np.ndarray]]:
        md = known[op.result].md
        order = md.layout.order  # slices follow the result's addresses
        sides = window_shape(tuple(md.dims[d] for d in order), _SLICE_ELEMENTS)
        for window in windows(md.dims, tuple(sides[order.index(d)] for d in range(md.ndims))):
            for piece in pieces.pieces(window, self._steps[op]):
                yield {name: pieces.view(known[name], piece, md.dims) for name in _array_names(op)}


def _array_names(op: Operation) -> list[str]:
    return [op.result, *(argument for argument in op.arguments if isinstance(argument, str))]


def _product_slices(op: Operation, known: Mapping[str, Memory]) -> Iterator[dict[str, np.ndarray]]:
    arrays = {name: known[name].to_numpy() for name in _array_names(op)}
    *rows, n = arrays[op.result].shape
    weights = str(op.arguments[-1])
    row_flops = max(1, 2 * n * arrays[weights].shape[-2])
    for window in windows(
        tuple(rows), window_shape(tuple(rows), max(1, _SLICE_FLOPS // row_flops))
    ):
        views = {}
        for name, array in arrays.items():
            cuts = zip(
                slices_of(window[: -1 if name == weights else None]), array.shape, strict=False
            )
            views[name] = array[tuple(slice(None) if size == 1 else cut for cut, size in cuts)]
        yield views


def _padding_calls(dst: Memory) -> Iterator[Callable[[], object]]:
    md, steps = dst.md, pieces.block_steps([dst.md])
    beyond = (range(size, padded) for size, padded in zip(md.dims, md.padded_dims, strict=True))
    box = whole(md.padded_dims)
    slabs = ((*box[:d], part, *box[d + 1 :]) for d, part in enumerate(beyond))
    for piece in itertools.chain.from_iterable(pieces.pieces(slab, steps) for slab in slabs):
        yield functools.partial(pieces.view(dst, piece, md.dims).fill, 0)
