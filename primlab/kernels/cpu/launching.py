"""Running a kernel on numba's thread pool, in slices short enough to cancel.

A kernel is a routine `(table, thread, part, parts)`. Its work is cut into `parts`, and one call
does one of them with the scratch memory of `thread`. All else is in the table of integers.
"""

import ctypes
import functools
import math
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from primlab.cancel import checkpoint
from primlab.codegen.ir import Value
from primlab.kernels.cpu.compiler import Loaded, Routine, load
from primlab.kernels.cpu.emitter import CpuEmitter
from primlab.kernels.cpu.target import Target
from primlab.kernels.plan import Launch

_SECONDS_WORTH_A_THREAD = 4e-6  # a launch on the pool costs about this much more
_SECONDS_A_SLICE = 0.02  # at full speed; a slow path may take ten times as long
SECONDS_AN_INSTRUCTION = 3e-11  # roughly, for each element and unit of a formula's weight
SECONDS_A_STRIDED_ELEMENT = 2e-9  # each may miss the caches, which slices must allow for
# GNU OpenMP's own default spins for milliseconds. Once another program takes a core, a thread then
# spins on the very core that the thread it waits for needs, and each launch takes that long.
_SPINS = "10000"
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_PARALLEL_FOR = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7, ctypes.c_int)


class _Pool:
    lock = threading.Lock()  # numba's workqueue layer aborts the process on concurrent launches
    is_usable = True


def _pool_has_started() -> bool:
    """By primlab, or by the user's own numba code."""
    try:
        return "numba" in sys.modules and bool(sys.modules["numba"].threading_layer())
    except ValueError:
        return False


def _leave_pool_behind() -> None:
    """A forked child has none of its parent's threads, and GNU OpenMP would abort it."""
    _Pool.lock, _Pool.is_usable = threading.Lock(), not _pool_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_pool_behind)


class _Slice(NamedTuple):
    """What the pool's threads need to know. numba reads the first three as a ufunc's arguments."""

    first_thread: Any
    threads: Any
    step: Any
    kernel: Any
    table: Any
    first_part: Any
    parts: Any


def emit_fan_out(
    e: CpuEmitter, _: None, firsts: Value, counts: Value, steps: Value, data: Value
) -> None:
    """The loop that numba calls on each thread, with that thread's share of the range."""
    work, first = e.pointer(data).record(_Slice), e.pointer(firsts)[0]
    with e.loop(first, first + e.pointer(counts)[0]) as thread:
        e.run(work.kernel, work.table, thread, work.first_part + thread, work.parts)


@functools.cache
def _start_pool() -> tuple[Callable[..., None], int]:
    """The function that `numba.prange` compiles down to, and how many threads it may be given.

    Calling it directly spares each new installation the seconds that compiling a `prange` takes.
    """
    import numba

    is_tuned = "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ
    if not is_tuned:
        os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        numba.get_num_threads()  # starts the pool, and registers the symbol
    finally:
        if not is_tuned:
            del os.environ["GOMP_SPINCOUNT"]  # other programs keep their own default
    parallel_for = _PARALLEL_FOR(llvm.address_of_symbol("numba_parallel_for"))
    return parallel_for, numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]


def fan_out_routine(target: Target) -> Routine:
    return Routine(emit_fan_out, None, target)


def threads_for(seconds: float, available: int) -> int:
    """How many threads pay off for work that takes one thread about so long."""
    return max(1, min(available, int(seconds / _SECONDS_WORTH_A_THREAD)))


def float_bits(value: float) -> int:
    """An f64 as an entry of a table."""
    return struct.unpack("q", struct.pack("d", value))[0]


def table_of(entries: Iterable[int]) -> np.ndarray:
    return np.fromiter(entries, np.int64)


def launcher(
    kernel: Loaded, table: np.ndarray, threads: int, seconds: float, *kept: object
) -> Launch:
    """One execution of a kernel that takes one thread about `seconds`.

    `kept` is whatever else the table points to.
    """
    slices = max(1, math.ceil(seconds / threads / _SECONDS_A_SLICE))
    parts, table_address = slices * threads, table.ctypes.data
    call, own_lock = _KERNEL(kernel.address), threading.Lock()  # a job has one scratchpad
    fan_out = load(fan_out_routine(kernel.target))
    with _Pool.lock:
        parallel_for, pool_size = _start_pool()
    work = table_of(_Slice(0, threads, 1, kernel.address, table_address, 0, parts))
    first_part = _Slice._fields.index("first_part")
    firsts, counts, steps = (work[place:].ctypes.data for place in range(3))
    loop = fan_out.address, firsts, counts, steps, work.ctypes.data, 0, 1  # no inner dim, one array
    # Converted once: ctypes would otherwise spend as long on them as a small kernel runs.
    arguments = (*map(ctypes.c_int64, loop), min(threads, pool_size))
    alone = tuple(map(ctypes.c_int64, (table_address, 0, 0, 1)))

    def run_slice(first: int) -> None:
        if threads > 1 and _Pool.is_usable:
            work[first_part] = first
            with _Pool.lock:
                parallel_for(*arguments)
        else:
            for part in range(first, first + threads):
                call(table_address, 0, part, parts)

    def launch() -> None:
        with own_lock:
            if parts == 1:
                call(*alone)
                return
            run_slice(0)
            for first in range(threads, parts, threads):
                checkpoint()
                run_slice(first)

    launch.kept = kernel, fan_out, table, kept  # type: ignore[attr-defined]
    return launch


def in_turn(launches: Iterable[Launch]) -> Launch:
    steps, lock = list(launches), threading.Lock()  # one reads what another writes

    def launch_all() -> None:
        with lock:
            for launch in steps:
                launch()

    return steps[0] if len(steps) == 1 else launch_all
