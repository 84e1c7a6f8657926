"""A `@cuda.jit` kernel run as Python on NumPy arrays, with numba's simulator as its `cuda`.

numba switches its simulator on for a whole process, lets threads race, and has no warp shuffles.
Here it serves one launch, whose threads take turns from barrier to barrier. So a run can be
repeated, and can be searched for data races.
"""

import functools
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numba
import numpy as np
from numba import cuda
from numba.cuda.simulator.kernelapi import Dim3, FakeCUDAModule

from primlab.cancel import Cancelled, checkpoint
from primlab.errors import Unimplemented
from primlab.runtime.grids import SHUFFLES, WARP, GridLaunch, names_in
from primlab.runtime.races import Races, Turn

_MOST_SHARED = 48 << 10  # CUDA's limit for arrays whose size is fixed in the kernel
# By id: what a kernel may take with `from numba.cuda import ...`.
_IMPORTABLE = {
    id(value): name
    for name, value in vars(cuda).items()
    if "sync" in name or name in ("grid", "gridsize", "shared", "local", "atomic", "activemask")
}


@dataclass
class _Thread:
    rank: int
    index: Dim3
    turn: SimpleQueue[None] = field(default_factory=SimpleQueue)
    waits_for: str = ""  # "warp" or "block"
    offer: Any = None  # what it shows to those that wait with it


def _unwritten(shape: Any, dtype: Any, alignment: int | None = None) -> np.ndarray:
    """All bits are set, so a float that is read before it is written is NaN."""
    array = np.empty(shape, getattr(dtype, "name", dtype))
    array.view(np.uint8).fill(0xFF)
    return array


class _Cuda(FakeCUDAModule):
    """What `cuda` means to the thread whose turn it is."""

    threadIdx = property(lambda self: self._now.index)
    blockIdx = property(lambda self: self._block_index)
    laneid = property(lambda self: self._now.rank % WARP)
    cg = property(lambda self: self.__getattr__("cg"))

    def __init__(self, launch: GridLaunch) -> None:
        super().__init__(launch.grid, launch.block, launch.shared_bytes)
        self._launch, self._twins = launch, dict[Any, FunctionType]()
        self._local = SimpleNamespace(array=_unwritten)
        self._shared = SimpleNamespace(array=self._shared_array)
        self._back, self._is_over = SimpleQueue[None](), False
        self._error: Exception | None = None
        self._used: set[str] = set()  # the names in the kernel and its device functions
        self._races: Races | None = None
        for name in SHUFFLES:
            setattr(self, name, functools.partial(self._shuffle, name))

    def __getattr__(self, name: str) -> Any:
        """What only the simulator lacks is no fault of the kernel's."""
        value = getattr(cuda, name)
        if not hasattr(value, "cast_python_value"):  # a type, such as `cuda.float32`
            raise Unimplemented(f"there is no GPU to use, and the simulator lacks cuda.{name}")
        return value

    def _watched(self, array: np.ndarray) -> np.ndarray:
        return self._races.watched(array) if self._races else array

    def _shared_array(self, shape: Any, dtype: Any, alignment: int | None = None) -> np.ndarray:
        if shape == 0:
            return self._dynamic.view(getattr(dtype, "name", dtype))
        caller = sys._getframe(1)
        if (place := (caller.f_code, caller.f_lineno, caller.f_lasti)) not in self._arrays:
            self._arrays[place] = self._watched(_unwritten(shape, dtype))
            if (size := sum(own.nbytes for own in self._arrays.values())) > _MOST_SHARED:
                raise ValueError(
                    f"a block's shared arrays may take {_MOST_SHARED:,} bytes, not {size:,}"
                )
        return self._arrays[place]

    def syncthreads(self) -> None:
        self._wait("block")

    def syncthreads_count(self, value: Any) -> int:
        return sum(map(bool, self._wait("block", value).values()))

    def syncthreads_and(self, value: Any) -> int:
        return int(all(self._wait("block", value).values()))

    def syncthreads_or(self, value: Any) -> int:
        return int(any(self._wait("block", value).values()))

    def syncwarp(self, mask: int = -1) -> None:
        self._wait("warp")

    def ballot_sync(self, mask: int, holds: Any) -> int:
        offers, first = self._wait("warp", holds), self._now.rank - self.laneid
        return mask & sum(1 << lane for lane in range(WARP) if offers.get(first + lane))

    def any_sync(self, mask: int, holds: Any) -> bool:
        return bool(self.ballot_sync(mask, holds))

    def all_sync(self, mask: int, holds: Any) -> bool:
        return not self.ballot_sync(mask, not holds)

    def activemask(self) -> int:
        return self.ballot_sync(-1, True)

    def _shuffle(self, name: str, mask: int, value: Any, argument: int) -> Any:
        """A lane beyond the warp gives the thread's own value, and an absent one no number."""
        lane = SHUFFLES[name](self.laneid, argument)
        offers, first = self._wait("warp", value), self._now.rank - self.laneid
        return offers.get(first + lane, np.nan) if 0 <= lane < WARP else value

    def _wait(self, scope: str, offer: Any = None) -> dict[int, Any]:
        thread = self._now
        thread.waits_for, thread.offer = scope, offer
        self._back.put(None)
        thread.turn.get()
        if self._is_over:
            raise Cancelled("the launch is over")
        return self._offers

    def _twin(self, value: Any) -> Any:
        """A kernel or device function as Python that sees this `cuda`, however it imports it."""
        if isinstance(value, ModuleType):
            if value is numba:
                return SimpleNamespace(**vars(numba) | {"cuda": self})
            return self if value is cuda else value
        if not hasattr(value, "py_func"):
            if name := _IMPORTABLE.get(id(value)):
                self._used.add(name)
            return getattr(self, name) if name else value
        if (function := value.py_func) not in self._twins:
            code, names = function.__code__, dict(function.__globals__)
            cells = tuple(type(cell)() for cell in function.__closure__ or ())
            self._twins[function] = FunctionType(code, names, None, function.__defaults__, cells)
            self._used |= (used := set(names_in(code)))
            names |= {name: self._twin(names[name]) for name in used & names.keys()}
            for cell, own in zip(cells, function.__closure__ or (), strict=True):
                cell.cell_contents = self._twin(own.cell_contents)
        return self._twins[function]

    def run(self, arrays: Sequence[Any], watched: Collection[int]) -> None:
        if watched:
            self._races = races = Races()
            own = self.atomic
            atomics = {name: getattr(own, name) for name in dir(own) if name[0] != "_"}
            self._atomic = SimpleNamespace(
                **{name: functools.partial(races.atomic, own) for name, own in atomics.items()}
            )
            arrays = [races.watched(a) if n in watched else a for n, a in enumerate(arrays)]
        kernel = self._twin(self._launch.kernel)
        may_wait = any("sync" in name or name == "activemask" for name in self._used)
        if self._races:  # with a fence and an atomic, blocks can wait for each other
            self._races.across_blocks = "threadfence" not in self._used

        def body() -> None:
            try:
                with np.errstate(all="ignore"):
                    kernel(*arrays)
            except Exception as error:
                error.add_note(f"in thread {self.threadIdx} of block {self.blockIdx}")
                self._error = self._error or error
            self._back.put(None)

        def start() -> None:
            threading.Thread(target=body, daemon=True).start()

        threads = [_Thread(*pair) for pair in enumerate(_indices(self._launch.block))]
        try:
            for index in _indices(self._launch.grid):
                self._block_index = index
                self._run_block(threads, start if may_wait else body)
        finally:
            self._is_over = True
            for thread in threads:
                if thread.waits_for:
                    thread.turn.put(None)

    def _run_block(self, threads: list[_Thread], start: Callable[[], None]) -> None:
        self._arrays: dict[object, np.ndarray] = {}
        self._dynamic = self._watched(_unwritten(self._launch.shared_bytes, np.uint8))
        due, barriers, meetings = threads, 0, 0
        while due:
            self._offers = {thread.rank: thread.offer for thread in due}
            for self._now in due:
                checkpoint()
                if self._races:
                    warp = self._now.rank // WARP
                    self._races.turn = Turn(self.blockIdx, self.threadIdx, warp, barriers, meetings)
                has_started, self._now.waits_for = self._now.waits_for, ""
                if has_started:
                    self._now.turn.put(None)
                else:
                    start()
                self._back.get()
                if self._error:
                    raise self._error
            waiting = [thread for thread in threads if thread.waits_for]
            due = [thread for thread in waiting if thread.waits_for == "warp"] or waiting
            barriers, meetings = barriers + (due is waiting), meetings + 1


def _indices(sizes: tuple[int, int, int]) -> list[Dim3]:
    return [Dim3(x, y, z) for z, y, x in np.ndindex(sizes[::-1])]


def simulate(launch: GridLaunch, arrays: Sequence[Any], watched: Collection[int] = ()) -> None:
    """What the kernel raises, such as `IndexError`, comes with a note that names the thread.

    With the places of some arrays as `watched`, a race on them or on shared memory is an error.
    """
    _Cuda(launch).run(arrays, watched)
