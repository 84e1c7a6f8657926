"""A user's own kernel as a contender."""

import contextlib
import functools
import inspect
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from primlab.cancel import without_checkpoints
from primlab.errors import PrimlabError, Unimplemented
from primlab.ladders.ladder import ladder
from primlab.measure.contender import Contender, Runner
from primlab.measure.own_kernels.faults import ChangedInput, blaming
from primlab.measure.own_kernels.reachable import is_compiled, reached_from
from primlab.measure.rows import LADDER_MAKER
from primlab.memory.buffer import Memory
from primlab.ops.descriptor import Descriptor
from primlab.ops.problem import Problem
from primlab.runtime.dispatch import threads_of
from primlab.runtime.grids import dispatcher_of, is_cuda, python_of

Kernel = Callable[..., object]


def kernel_name(kernel: Kernel) -> str:
    return getattr(dispatcher_of(kernel), "__name__", type(kernel).__name__)


def kernel_maker(kernel: Kernel, problem: Problem) -> str:
    is_ours = _is_rung(kernel, problem)
    return LADDER_MAKER if is_ours else f"your function {kernel_name(kernel)}"


def _is_rung(kernel: Kernel, problem: Problem) -> bool:
    """One of another problem's ladder is not: its constants may lead it out of bounds."""
    with contextlib.suppress(PrimlabError):
        engine = "cuda" if is_cuda(kernel) else "cpu"
        return is_compiled(kernel) and kernel in ladder(problem, engine).values()
    return False


class OwnKernel(Contender):
    """Calls `kernel(*inputs, *outputs)` on the problem's buffers."""

    shares_buffers = False  # a faulty kernel may write to its inputs

    def __init__(self, problem: Problem, kernel: Kernel) -> None:
        from numba.extending import is_jitted

        self.problem, self.descriptor, self.kernel = problem, problem.describe(), kernel
        self._is_jitted = is_jitted(kernel)
        self.impl = "numba" if self._is_jitted else "python"
        is_parallel = getattr(kernel, "targetoptions", {}).get("parallel")
        self.threads = threads_of(problem) if is_parallel else int(self._is_jitted)
        self._names = array_names(self.descriptor, kernel)

    @property
    def needs_guard(self) -> bool:
        """Plain Python cannot crash, and stays with the user's state that it may close over."""
        has_compiled_code = any(map(is_compiled, reached_from(self.kernel)))
        return has_compiled_code and not _is_rung(self.kernel, self.problem)

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        arrays = [as_array(memories[name]) for name in self._names]
        with self._setting():
            seconds = _compile(self.kernel, arrays) if self._is_jitted else 0.0
        launch = functools.partial(self.kernel, *arrays)
        once = launch if self._is_jitted else without_checkpoints()(launch)
        checked = functools.partial(self._sparing_inputs, once, memories)
        return Runner(self.descriptor, memories, checked, seconds, self._setting, timed=launch)

    def _sparing_inputs(self, launch: Callable[[], object], memories: Mapping[str, Memory]) -> None:
        """The check reads them afterwards, so a kernel that copies dst to src would pass it."""
        args, overwritten = self.descriptor.args, self.descriptor.overwritten
        inputs = [name for name in args if not args[name].is_output and name != overwritten]
        before = [zlib.crc32(memories[name].buffer.data) for name in inputs]
        launch()
        for name, checksum in zip(inputs, before, strict=True):
            if zlib.crc32(memories[name].buffer.data) != checksum:
                raise ChangedInput(
                    f"it writes to {name}, which is an input; "
                    f"the arrays come in the order ({', '.join(self._names)})"
                )

    @contextlib.contextmanager
    def _setting(self) -> Iterator[None]:
        threads = _numba_threads(self.threads) if self._is_jitted else contextlib.nullcontext()
        code = getattr(python_of(self.kernel), "__code__", None)
        with threads, blaming(code.co_filename if code else ""):
            yield


def array_names(descriptor: Descriptor, kernel: Kernel) -> list[str]:
    """The arguments that the kernel is called with, in order. One that cannot be is refused."""
    outputs = [own.name for own in descriptor.tensors if own.is_output]
    names = sorted(descriptor.args, key=outputs.__contains__)
    if any(argument.md.encoding for argument in descriptor.args.values()):
        raise Unimplemented("a kernel of your own is given dense arrays only")
    try:
        signature = inspect.signature(kernel)
        defaults = [signature.parameters[own].default for own in signature.bind(*names).arguments]
        fits = not any(isinstance(own, int | float | tuple) for own in defaults)  # as of `tile=32`
    except (TypeError, ValueError):
        fits = False
    if not fits:
        raise Unimplemented(f"for this problem it must take the arrays ({', '.join(names)})")
    return names


def as_array(memory: Memory) -> np.ndarray:
    """A plain layout in logical order, a blocked one as it lies; types that numba lacks as bits."""
    md = memory.md
    if md.dtype.bits == 4:
        return memory.buffer
    is_known = md.dtype.is_integer or md.dtype.bits >= 32
    dtype = md.dtype.numpy if is_known else np.dtype(f"u{md.dtype.bits // 8}")
    if not md.inner_blks:
        return memory.to_numpy().view(dtype)
    return memory.buffer.view(dtype).reshape([level.count for level in md.levels])


def _compile(kernel: Any, arrays: list[np.ndarray]) -> float:
    import numba

    start = time.perf_counter()
    kernel.get_call_template(tuple(map(numba.typeof, arrays)), {})  # it fills in the defaults
    return time.perf_counter() - start


@contextlib.contextmanager
def _numba_threads(count: int) -> Iterator[None]:
    import numba

    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        yield
    finally:
        numba.set_num_threads(before)
