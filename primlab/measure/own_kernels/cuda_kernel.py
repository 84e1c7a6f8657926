"""A `@cuda.jit` kernel as a contender: timed on a GPU, and only checked without one."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from primlab.errors import Unimplemented
from primlab.locks import imported
from primlab.measure.card import StreamLaunch
from primlab.measure.contender import Runner
from primlab.measure.own_kernels.own_kernel import Kernel, OwnKernel, as_array
from primlab.memory.buffer import Memory
from primlab.ops.changes import shrunk
from primlab.ops.problem import Problem
from primlab.runtime.engines import CUDA
from primlab.runtime.grids import DEFAULT_GRID, GridLaunch, launch_of, python_of

_MOST_STEPS, _MOST_THREADS = 1 << 20, 1 << 14  # that the simulator is given
_STREAM = 0  # numba's default, and the engine's


class CudaKernel(OwnKernel):
    """Calls `kernel[grid, block](*inputs, *outputs)`."""

    seeks_races = False  # in the simulator, which that slows down

    def __init__(self, problem: Problem, kernel: Kernel) -> None:
        super().__init__(problem, python_of(kernel))
        self.kernel, self.impl, self.threads = kernel, "numba-cuda", 1
        if CUDA.why_unavailable():
            self.impl, self.is_timed = "simulator", False
            self.note = "in numba's simulator and not timed, as there is no GPU to use"
            if _steps(problem) > _MOST_STEPS:
                raise _too_large("this shape", for_simulator(problem))
        else:
            self.card = CUDA.card_name

    def bind(self, memories: Mapping[str, Memory]) -> Runner:
        own = [memories[name] for name in self._names]
        # Those for a GPU only give shapes and strides, so their pages are never touched.
        on_host = [Memory(memory.md) for memory in own] if self.card else own
        arrays = list(map(as_array, on_host))
        launch = launch_of(self.kernel, arrays)
        if launch.is_default:
            self.suspicion = DEFAULT_GRID
        if not self.card:
            if launch.threads > _MOST_THREADS:
                most = _result_count(self.problem) * _MOST_THREADS // launch.threads // 2
                raise _too_large(
                    f"its grid of {launch.threads:,} threads",
                    shrunk(self.problem, _result_count, most),
                )
            outputs = [
                n for n, name in enumerate(self._names) if self.descriptor.args[name].is_output
            ]
            simulate = imported("primlab.runtime.simulator").simulate
            run = functools.partial(simulate, launch, arrays, outputs * self.seeks_races)
            run = functools.partial(self._sparing_inputs, run, memories)
            return Runner(self.descriptor, memories, run, setting=self._setting)
        with self._setting():
            views = [
                _device_array(array, memory.address - twin.address, memory)
                for array, memory, twin in zip(arrays, own, on_host, strict=True)
            ]
            start = time.perf_counter()
            enqueue = _compiled(launch, views)
        remote = StreamLaunch(lambda: contextlib.nullcontext(_STREAM), enqueue, enqueue)
        seconds = time.perf_counter() - start
        return Runner(self.descriptor, memories, remote, seconds, self._setting, [remote])

    def compile_without_card(self) -> None:
        """The simulator runs Python, and so hides typing errors. For the first run's worker."""
        from numba import cuda, typeof

        if not (capability := CUDA.capability_without_card()):
            return
        card = SimpleNamespace(compute_capability=capability)
        cuda.dispatcher.get_current_device = lambda: card  # a device function asks for it
        mds = (self.descriptor.args[name].md for name in self._names)
        types = tuple(typeof(as_array(Memory(md))) for md in mds)
        with self._setting():
            cuda.compile_ptx(python_of(self.kernel), types, cc=capability)


def for_simulator(problem: Problem) -> Problem:
    """The problem, or a smaller one if it would take the simulator too long."""
    is_small = _steps(problem) <= _MOST_STEPS
    return problem if is_small else shrunk(problem, _steps, _MOST_STEPS // 4)


def _steps(problem: Problem) -> int:
    """The simulator's work, roughly. A thread costs many steps, and a tile is worked on whole."""
    descriptor = problem.describe()
    elements = sum(argument.md.count for argument in descriptor.args.values())
    tile = descriptor.index_map.depth * 4096 * descriptor.is_contraction
    return descriptor.index_map.points + 32 * elements + tile


def _result_count(problem: Problem) -> int:
    """The rows that are folded, or else the elements. A grid grows with these."""
    index_map = problem.describe().index_map
    return index_map.points // max(index_map.depth, 1)


def _too_large(what: str, smaller: Problem) -> Unimplemented:
    return Unimplemented(
        f"there is no GPU to use, and {what} is too large for numba's simulator: try {smaller}"
    )


def _device_array(like: np.ndarray, offset: int, owner: Memory) -> Any:
    """numba's array for the bytes on the GPU that lie `offset` after those of `like`."""
    from numba import cuda

    interface = like.__array_interface__ | {"data": (like.ctypes.data + offset, False)}
    return cuda.from_cuda_array_interface(interface, owner)


def _compiled(launch: GridLaunch, arrays: list[Any]) -> Callable[[], None]:
    """Compile the kernel, and give a function that puts one launch of it on the stream."""
    kernel = launch.kernel
    if not launch.threads:
        return lambda: None
    with contextlib.suppress(RuntimeError):  # one with declared signatures is compiled already
        kernel.compile(tuple(map(kernel.typeof_pyval, arrays)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*low occupancy")  # the user has chosen a small problem
        configured = kernel[launch.grid, launch.block, _STREAM, launch.shared_bytes]
    return functools.partial(configured, *arrays)
