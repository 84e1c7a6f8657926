"""The threads that kernels run on.

numba's pool is left to the user's own code. On GNU OpenMP, starting it dooms every later fork, and
its workqueue layer aborts the process when two threads launch at once.

Each worker is a native thread with a mailbox, and never runs Python. The caller posts a part to
each, does the first part itself, and then takes back any part whose worker has not woken yet.
"""

import contextlib
import ctypes
import enum
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from primlab.codegen.ir import I32, Pointer, Value
from primlab.engines.cpu.compiler import Loaded, Routine, load
from primlab.engines.cpu.emitter import CpuEmitter
from primlab.engines.cpu.target import Target
from primlab.locks import after_fork, new_lock
from primlab.memory.buffer import aligned_bytes

# Polls of a mailbox before sleeping. With many more, a thread on a busy machine would spin on the
# very core that the thread it waits for needs.
_SPINS = 10_000
_IDLE, _POSTED, _RUNNING = range(3)
_MAILBOX_BYTES = 128  # no two share a cache line
_ORDER = "seq_cst"


class Work(NamedTuple):
    """One launch, as a table of integers. Thread `i` does the part `first_part + i`."""

    kernel: Any
    table: Any
    first_part: Any
    parts: Any
    threads: Any


class _Field(enum.IntEnum):
    """The integers of a mailbox. Each side's flag says that it sleeps on the lock that follows."""

    STATE = 0
    WORK = 1
    THREAD = 2
    WORKER_SLEEPS = 3
    WORKER_LOCK = 4
    CALLER_SLEEPS = 5
    CALLER_LOCK = 6
    ACQUIRE = 7  # the addresses of two functions on such locks
    RELEASE = 8


class _Mailbox:
    """Writes what the two sides do with a mailbox."""

    def __init__(self, e: CpuEmitter, address: Value) -> None:
        self.e, self.fields = e, e.pointer(address)

    def _at(self, field: _Field) -> Pointer:
        return self.fields + int(field)

    def read(self, field: _Field) -> Value:
        word = self._at(field)
        return Value(self.e, self.e.builder.load_atomic(word.raw, _ORDER, 8, typ=word.element))

    def swap(self, field: _Field, new: Any) -> Value:
        word, value = self._at(field).raw, self.e.integer(new).raw
        return Value(self.e, self.e.builder.atomic_rmw("xchg", word, value, _ORDER))

    def claim(self) -> Value:
        """Whether this side is the one to get the posted part."""
        builder, (old, new) = self.e.builder, map(self.e.integer, (_POSTED, _RUNNING))
        outcome = builder.cmpxchg(self._at(_Field.STATE).raw, old.raw, new.raw, _ORDER)
        return Value(self.e, builder.extract_value(outcome, 1))

    def do_part(self) -> None:
        _do_part(self.e, self.read(_Field.WORK), self.read(_Field.THREAD))
        self.swap(_Field.STATE, _IDLE)

    def wake(self, sleeps: _Field) -> None:
        with self.e.when(self.read(sleeps) > 0), self.e.when(self.swap(sleeps, 0) > 0):
            self.e.run(self.read(_Field.RELEASE), self.read(_Field(sleeps + 1)))

    def wait_for(self, state: int, sleeps: _Field) -> None:
        e = self.e

        def is_there() -> Value:
            return self.read(_Field.STATE).equals(state)

        with _forever(e) as leave:
            with e.loop(0, _SPINS, may_unroll=False):
                with e.when(is_there()):
                    leave()
                _pause(e)
            self.swap(sleeps, 1)
            # If the other side has cleared the flag, it releases the lock, which must be taken.
            with e.when(is_there()), e.when(self.swap(sleeps, 0) > 0):
                leave()
            e.run(self.read(_Field.ACQUIRE), self.read(_Field(sleeps + 1)), 1)


@contextlib.contextmanager
def _forever(e: CpuEmitter) -> Iterator[Callable[[], object]]:
    """`while True`. It gives what writes a `break`."""
    again, done = map(e.builder.append_basic_block, ("again", "done"))
    e.builder.branch(again)
    e.builder.position_at_end(again)
    yield lambda: e.builder.branch(done)
    e.builder.branch(again)
    e.builder.position_at_end(done)


def _pause(e: CpuEmitter) -> None:
    if e.target.is_x86:
        e.call("llvm.x86.sse2.pause", None)
    elif e.target.is_arm64:
        e.call("llvm.aarch64.isb", None, e.constant(15, I32))


def _do_part(e: CpuEmitter, address: Value, thread: Any) -> None:
    work = e.pointer(address).record(Work)
    e.run(work.kernel, work.table, thread, work.first_part + thread, work.parts)


def emit_worker(e: CpuEmitter, _: None, address: Value) -> None:
    mailbox = _Mailbox(e, address)
    with _forever(e):
        mailbox.wait_for(_POSTED, _Field.WORKER_SLEEPS)
        with e.when(mailbox.claim()):
            mailbox.do_part()
            mailbox.wake(_Field.CALLER_SLEEPS)


def emit_fan_out(e: CpuEmitter, _: None, mailboxes: Value, work: Value) -> None:
    workers = e.pointer(work).record(Work).threads - 1

    @contextlib.contextmanager
    def each() -> Iterator[_Mailbox]:
        with e.loop(0, workers) as place:
            yield _Mailbox(e, e.pointer(mailboxes)[place])

    with each() as mailbox:
        mailbox.fields[int(_Field.WORK)] = work
        mailbox.swap(_Field.STATE, _POSTED)
        mailbox.wake(_Field.WORKER_SLEEPS)
    _do_part(e, work, 0)
    with each() as mailbox, e.when(mailbox.claim()):
        mailbox.do_part()
    with each() as mailbox:
        mailbox.wait_for(_IDLE, _Field.CALLER_SLEEPS)


def routines(target: Target) -> tuple[Routine, Routine]:
    return Routine(emit_worker, None, target), Routine(emit_fan_out, None, target)


def _python(name: str, result: Any, *arguments: Any) -> Any:
    """Of Python's stable C API, whose threads and locks work on every system and need no GIL."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_POINTER = ctypes.c_void_p
_keep_forever = _python("Py_IncRef", None, ctypes.py_object)
_start_thread = _python("PyThread_start_new_thread", ctypes.c_ulong, _POINTER, _POINTER)
_allocate_lock = _python("PyThread_allocate_lock", _POINTER)
_acquire = _python("PyThread_acquire_lock", ctypes.c_int, _POINTER, ctypes.c_int)
_release = _python("PyThread_release_lock", None, _POINTER)
_FAN_OUT = ctypes.CFUNCTYPE(None, _POINTER, _POINTER)


def _start_worker(code: Loaded, thread: int) -> int:
    """Gives the address of its mailbox. Should no thread start, the caller does its parts."""
    mailbox = aligned_bytes(_MAILBOX_BYTES).view(np.int64)
    mailbox[_Field.THREAD] = thread
    for field, function in (_Field.ACQUIRE, _acquire), (_Field.RELEASE, _release):
        mailbox[field] = ctypes.cast(function, _POINTER).value or 0
    for field in _Field.WORKER_LOCK, _Field.CALLER_LOCK:
        mailbox[field] = lock = _allocate_lock()
        _acquire(lock, 1)
    _keep_forever((code, mailbox))  # the worker outlives even the interpreter
    _start_thread(code.address, mailbox.ctypes.data)
    return mailbox.ctypes.data


class _Pool:
    """It grows as launches need, and serves one at a time."""

    def __init__(self) -> None:
        self.lock = new_lock()
        self.empty()

    def empty(self) -> None:
        self.mailboxes: ctypes.Array[ctypes.c_void_p] = (_POINTER * 0)()

    def grow(self, code: Loaded, workers: int) -> None:
        while (count := len(self.mailboxes) + 1) <= workers:
            self.mailboxes = (_POINTER * count)(*self.mailboxes, _start_worker(code, count))


_pool = _Pool()
after_fork(_pool.empty)  # a child has none of its parent's threads


def runner(work: np.ndarray, target: Target) -> Callable[[], None]:
    """What does the `Work` in this table on the pool, and returns when all of it is done."""
    worker, fan_out = map(load, routines(target))
    call, address = _FAN_OUT(fan_out.address), _POINTER(work.ctypes.data)
    workers = int(Work(*work).threads) - 1

    def run() -> None:
        with _pool.lock:
            if len(_pool.mailboxes) < workers:
                _pool.grow(worker, workers)
            call(_pool.mailboxes, address)

    run.kept = fan_out, work  # type: ignore[attr-defined]
    return run
