"""Running a kernel on the thread pool, in slices short enough to cancel.

A kernel is a routine `(table, thread, part, parts)`. Its work is cut into `parts`, and one call
does one of them with the scratch memory of `thread`. Its other arguments are in the table.
"""

import contextlib
import ctypes
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

import numpy as np

from primlab.cancel import checkpoint
from primlab.codegen.arguments import Address, Table, leaves, word_of
from primlab.engines.cpu import pool
from primlab.engines.cpu.compiler import Loaded
from primlab.engines.knobs import Knobs
from primlab.engines.plan import Launch
from primlab.locks import new_lock
from primlab.memory.buffer import Memory

_SECONDS_WORTH_A_THREAD = 4e-6  # a launch on the pool costs about this much more
_SECONDS_A_SLICE = 0.02  # at full speed; a slow path may take ten times as long
SECONDS_AN_INSTRUCTION = 3e-11  # roughly, for each element and unit of a formula's weight
SECONDS_A_VECTOR = 2e-10  # roughly, for each vector of multiply-adds
SECONDS_A_STRIDED_ELEMENT = 2e-9  # each may miss the caches, which slices must allow for
_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_FIRST_PART = pool.Work._fields.index("first_part")
_collected: ContextVar[list[np.ndarray]] = ContextVar("collected")


def threads_for(seconds: float, available: int) -> int:
    """How many threads pay off for work that takes one thread about so long."""
    return max(1, min(available, int(seconds / _SECONDS_WORTH_A_THREAD)))


def offered_threads(seconds: float, available: int, knobs: Knobs) -> int:
    """The threads to cut the work up for. `chosen_threads` lowers it if the pieces are fewer."""
    return min(available, knobs.peek("threads", threads_for(seconds, available)))


def chosen_threads(offered: int, available: int, knobs: Knobs, pieces: int = sys.maxsize) -> int:
    def why_not(threads: int) -> str | None:
        if threads > available:
            return f"the problem may use {available}: raise ctx_exe, if the machine has more"
        return f"the work comes in only {pieces} of its blocks" if threads > pieces else None

    tried = [*(1 << n for n in range(available.bit_length())), available]
    about = "Threads that share out the work."
    return knobs.choose("threads", max(1, min(offered, pieces)), about, tried, why_not)


def table_of(arguments: Any, memories: Mapping[str, Memory] = MappingProxyType({})) -> np.ndarray:
    """The words of a tree of arguments, followed by those of each `Table` in it.

    An array among the leaves is passed by its address, so the caller keeps it alive.
    """
    words, links = leaves(arguments), []
    for place, leaf in enumerate(words):  # which goes on to the words that it appends
        if type(leaf) is int and leaf >= 0:
            continue
        if isinstance(leaf, Table):
            links.append(place)
            words[place] = 8 * len(words)
            words += leaves(leaf.entries)
        elif isinstance(leaf, Address):
            words[place] = memories[leaf.buffer].address + leaf.offset
        elif isinstance(leaf, np.ndarray):
            words[place] = leaf.ctypes.data
        else:
            words[place] = word_of(leaf)
    table = np.array(words, np.uint64).view(np.int64)
    if links:
        table[links] += table.ctypes.data
    _collected.get([]).append(table)
    return table


def parts_for(threads: int, seconds: float) -> int:
    """How many parts work is cut into: one for each thread in each slice."""
    return threads * max(1, math.ceil(seconds / threads / _SECONDS_A_SLICE))


@contextlib.contextmanager
def collecting_tables() -> Iterator[list[np.ndarray]]:
    """Gives a list of all that `table_of` makes meanwhile."""
    token = _collected.set([])
    try:
        yield _collected.get()
    finally:
        _collected.reset(token)


def launcher(
    kernel: Loaded, table: np.ndarray, threads: int, seconds: float, *kept: object
) -> Launch:
    """One execution of a kernel that takes one thread about `seconds`.

    `kept` is whatever else the table points to.
    """
    parts, table_address = parts_for(threads, seconds), table.ctypes.data
    call, own_lock = _KERNEL(kernel.address), new_lock()  # a job has one scratchpad
    work = table_of(pool.Work(kernel.address, table_address, 0, parts, threads))
    on_pool = pool.runner(work, kernel.target) if threads > 1 else None
    # Converted once: ctypes would otherwise spend as long on them as a small kernel runs.
    alone = tuple(map(ctypes.c_int64, (table_address, 0, 0, 1)))

    def run_slice(first: int) -> None:
        if on_pool:
            work[_FIRST_PART] = first
            on_pool()
        else:
            call(table_address, 0, first, parts)

    def launch() -> None:
        with own_lock:
            if parts == 1:
                call(*alone)
                return
            run_slice(0)
            for first in range(threads, parts, threads):
                checkpoint()
                run_slice(first)

    launch.kept = kernel, table, kept  # type: ignore[attr-defined]
    return launch


def in_turn(launches: Iterable[Launch]) -> Launch:
    steps, lock = list(launches), new_lock()  # one reads what another writes

    def launch_all() -> None:
        with lock:
            for launch in steps:
                launch()

    return steps[0] if len(steps) == 1 else launch_all
