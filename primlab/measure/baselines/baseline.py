"""A library's program bound to buffers, in slices that Cancel can come between."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from primlab.cancel import checkpoint
from primlab.errors import Unimplemented
from primlab.measure.baselines import pieces
from primlab.measure.baselines.layer import Arrays, Layer, dims_by_stride
from primlab.measure.baselines.libraries import Library
from primlab.measure.baselines.program import Operation, Program
from primlab.measure.baselines.slices import Views, padding_of, slices
from primlab.measure.contender import Contender, Runner
from primlab.measure.timing import host_timer
from primlab.memory.buffer import Memory, bytes_needed
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import threads_of
from primlab.words import listed

# Far beyond any cache, so that slicing changes no timing, yet a fraction of a second.
_SLICE_ELEMENTS = 1 << 24
_SLICE_FLOPS = 1 << 34  # for each thread
_SLICE_SECONDS = 0.25
_TRIAL_FLOPS = 1 << 27
_Call = Callable[[], object]
_AsArray = Callable[[str, np.ndarray], Any]  # a view of the named memory as the library takes it


class Baseline(Contender):
    """The problem in NumPy or torch, on the same layouts. `any` is as `describe` has it."""

    def __init__(self, problem: Problem, library: Library) -> None:
        self.problem, self.descriptor = problem, problem.describe()
        self._library, self._program = library, Program(self.descriptor, library)
        program, is_attention = self._program, self.descriptor.kind == "sdpa"
        if library.backend and not is_attention:
            raise Unimplemented(f"{library.backend} is a backend of attention: leave it out")
        self.impl, self.note = library.version, program.note
        is_threaded = library.is_tuned or self.descriptor.is_contraction or is_attention
        self.threads = threads_of(problem) if is_threaded else 1
        self.precision = program.real if program.real.bits == 16 else None
        temporaries = sum(map(bytes_needed, program.temporaries.values()))
        self.scratch_bytes = temporaries + self._unseen_bytes()
        if program.layer and library.name == "torch":
            self._make_allowances_for_torch(program.layer)
        self._functions = {op: library.function(op.function) for op in program.operations}
        for op in program.operations:  # it declines blocks that do not nest
            pieces.block_steps([program.md(name) for name in op.arrays])

    def _unseen_bytes(self) -> int:
        """What the library allocates itself. A layer is not sliced, so that is whole tensors."""
        descriptor, layer, library = self.descriptor, self._program.layer, self._library
        if not layer:
            return min(descriptor.output.md.count, _SLICE_ELEMENTS) * 8
        count = 4 * max(own.md.count for own in descriptor.tensors)
        if library.name == "torch":
            count += layer.torch_scratch(descriptor, library.backend)
        else:
            count += layer.numpy_scratch(descriptor)
        return self._program.real.bytes_for(count)

    def _make_allowances_for_torch(self, layer: Layer) -> None:
        for remark in layer.torch_remarks(self.descriptor):
            self._remark(remark)
        self._leave_unchecked(layer.kept_by_torch)
        self._narrow(layer.narrowed_by_torch)
        if self.precision and self.descriptor.is_backward:
            self.suspicion = f"torch may keep a gradient's partial sums in {self.precision}"

    def _leave_unchecked(self, names: Sequence[str]) -> None:
        tensors = self.descriptor.tensors
        if kept := [own.name for own in tensors if own.is_output and own.name in names]:
            rest = tuple(own for own in tensors if own.name not in kept)
            self.descriptor = replace(self.descriptor, tensors=rest)
            self._remark(f"it keeps {listed(kept)} to itself, so only dst is checked")

    def _narrow(self, names: Sequence[str]) -> None:
        """It is given these in the type of its 16-bit data, and checked on what it is given."""
        real, args = self._program.real, self.descriptor.args
        if wide := [n for n in names if n in args and real.bits == 16 < args[n].md.dtype.bits]:
            for name in wide:
                self.descriptor = self.descriptor._with_md(name, args[name].md.with_dtype(real))
            self._remark(f"it has {listed(wide)} in {real}")

    def _remark(self, text: str) -> None:
        if text not in self.note:
            self.note = "; ".join(filter(None, (self.note, text)))

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        known = {**memories, **{n: Memory(md) for n, md in self._program.temporaries.items()}}
        launch, timed = self._launches(known, self._array)
        setting = functools.partial(self._library.threads, self.threads)
        return Runner(self.descriptor, memories, launch, setting=setting, timed=timed)

    def _launches(self, known: Mapping[str, Memory], array: _AsArray) -> tuple[_Call, _Call]:
        """What computes the outputs in their memories, and the part of it that is timed."""
        if layer := self._program.layer:
            arrays = {name: array(name, memory.to_numpy()) for name, memory in known.items()}
            return self._layer_launches(layer, arrays)
        calls = self._all_calls(known, array)

        def launch() -> None:
            for call in calls:
                checkpoint()
                call()

        only = calls[0] if len(calls) == 1 else launch
        return only, only

    def _layer_launches(self, layer: Layer, arrays: Arrays) -> tuple[_Call, _Call]:
        """A result that the library allocates is worked on where it is, and copied untimed."""
        program, library = self._program, self._library
        wiring, copy = program.wiring, library.function("copy")
        steps = [self._late_call(op) for op in program.operations]
        before, after = steps[: program.loads], steps[program.loads :]
        given = {name: arrays[own] for name, own in wiring.items() if own in arrays}
        spell, call = getattr(layer, library.name), None

        def timed() -> Arrays:
            nonlocal call
            for step in before:
                step(arrays)
            call = call or spell(self.descriptor, given, library.module)
            found = arrays | {wiring[name]: own for name, own in call().items()}
            for step in after:
                step(found)
            return found

        def launch() -> None:
            nonlocal call
            checkpoint()
            call = None  # the inputs may have changed since they were converted
            found = timed()
            for name in (own.name for own in self.descriptor.outputs):
                if found[name] is not arrays[name]:
                    copy(found[name], out=arrays[name])
                    if dims_by_stride(found[name]) != dims_by_stride(arrays[name]):
                        self._remark(f"it gives {name} in another layout, and no reorder is timed")

        return launch, timed

    def _arguments(self, op: Operation) -> list[Any]:
        """Arrays by name, and constants as the library takes them."""
        constant, real = self._library.constant, self._program.real
        return [a if isinstance(a, str) else constant(op.function, a, real) for a in op.arguments]

    def _late_call(self, op: Operation) -> Callable[[Arrays], object]:
        """An operation on whole arrays, which it looks up when it runs."""
        function, arguments = self._functions[op], self._arguments(op)
        return lambda arrays: function(
            *(arrays[a] if isinstance(a, str) else a for a in arguments), out=arrays[op.result]
        )

    def _array(self, name: str, view: np.ndarray) -> Any:
        return self._library.array(view)

    def _all_calls(self, known: Mapping[str, Memory], array: _AsArray) -> list[_Call]:
        calls: list[_Call] = []
        for op in self._program.operations:
            for views in slices(op, known, self._slice_size(op, known)):
                calls.append(self._call(op, views, array))
        zero = self._library.function("zero")
        return calls + [functools.partial(zero, array("dst", v)) for v in padding_of(known["dst"])]

    def _call(self, op: Operation, views: Views, array: _AsArray) -> _Call:
        arrays = {name: array(name, view) for name, view in views.items()}
        arguments = (arrays[a] if isinstance(a, str) else a for a in self._arguments(op))
        axis = [] if op.axis is None else [self._program.md(op.result).layout.order.index(op.axis)]
        return functools.partial(self._functions[op], *arguments, *axis, out=arrays[op.result])

    def _slice_size(self, op: Operation, known: Mapping[str, Memory]) -> int:
        """Where a CPU lacks 16-bit arithmetic, torch is up to 100 times slower: a trial tells."""
        if not op.is_product:
            return _SLICE_ELEMENTS
        usual = _SLICE_FLOPS * self.threads
        if self._program.real.bits > 16 or self.descriptor.cost.flops <= _TRIAL_FLOPS:
            return usual
        views = next(slices(op, known, _TRIAL_FLOPS))
        trial = host_timer(self._call(op, views, self._array))
        with self._library.threads(self.threads):
            seconds = min(trial(1), trial(1))
        return min(usual, int(_TRIAL_FLOPS * _SLICE_SECONDS / seconds))
