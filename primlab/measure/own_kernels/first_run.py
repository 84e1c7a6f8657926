"""The first run of a user's kernel: in a worker process, with every index checked.

The worker runs it on all the values that it will meet in the user's process. So a crash or an
endless loop, even one that needs certain values, happens where it can be stopped.
"""

import contextlib
import inspect
import linecache
import pickle
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from primlab.errors import Unimplemented
from primlab.measure.buffers import Buffers
from primlab.measure.own_kernels.cuda_kernel import CudaKernel
from primlab.measure.own_kernels.faults import KernelFailed, NotCompiled
from primlab.measure.own_kernels.misuse import misuse
from primlab.measure.own_kernels.own_kernel import OwnKernel
from primlab.measure.own_kernels.reachable import is_compiled, reached_from
from primlab.measure.trials import try_out
from primlab.workers import Crashed, Worker

# What the kernel prints is dropped: it prints again in the user's process, unless it never ends.
_BOOT = """
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
from primlab import workers
from primlab.measure.own_kernels import bounds_check, first_run
workers.serve(first_run.rehearse, replies)
"""
# For a compiled kernel, whose behaviour is fixed: its suspicion on each problem that it passed.
_passed: weakref.WeakKeyDictionary[Any, dict[str, str]] = weakref.WeakKeyDictionary()


class Guard:
    """One worker for as many kernels as it survives. A new one sees the user's modules afresh."""

    _worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            self._worker.stop()
        self._worker = None

    def run(self, contender: OwnKernel, waiting: Callable[[float], object]) -> None:
        """Raises `KernelFailed`. `waiting` is told the seconds that have passed."""
        kernel, line = contender.kernel, contender.problem.repro()
        is_repeatable = is_compiled(kernel) and not contender.inputs
        passed = _passed.setdefault(kernel, {}) if is_repeatable else {}
        try:
            if line not in passed:
                passed[line] = self._ask(contender, waiting)
            contender.suspicion = passed[line]
        except (NotCompiled, Unimplemented) as obstacle:
            # If the fault is the kernel's, it shows again in the user's process, and safely.
            unguarded = f"its first run had no guard, since another process failed ({obstacle})"
            contender.note = "; ".join(filter(None, (contender.note, unguarded)))

    def _ask(self, contender: OwnKernel, waiting: Callable[[float], object]) -> str:
        worker = self._worker = self._worker or Worker("it", _BOOT, {"NUMBA_BOUNDSCHECK": "1"})
        # The sources of notebook cells and of the editor are nowhere on disk.
        cells = {f: own for f, own in linecache.cache.copy().items() if own[1:2] == (None,)}
        packed, start = _packed(contender), time.perf_counter()
        try:
            return worker.ask(packed, cells, waiting=lambda: waiting(time.perf_counter() - start))
        except Crashed:
            self._worker = None
            last_words = "".join(f" ({line})" for line in worker.printed.strip().splitlines()[-1:])
            fate = f"it crashed: the process of its first run {worker.fate}{last_words}"
            raise KernelFailed(fate) from None
        except KernelFailed:
            if contender.card:  # a fault there spoils the context for the next kernel
                self.__exit__()
            raise


@contextlib.contextmanager
def _in_transit() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Unimplemented(f"{type(error).__name__}: {error}") from None


def _packed(contender: OwnKernel) -> bytes:
    """The kernel's own module is not imported again, which would repeat all that it does."""
    from numba import cloudpickle
    from numba.core.typing.templates import builtin_registry

    home = getattr(contender.kernel, "__module__", None)
    own = [
        f for f in reached_from(contender.kernel) if inspect.isfunction(f) and f.__module__ == home
    ]
    overloads = [  # as of `register_jitable`
        (function, template._overload_func, template._jit_options)
        for function, kind in builtin_registry.globals
        if inspect.isfunction(function) and function in own
        for template in kind.templates
        if hasattr(template, "_overload_func")
    ]
    with _in_transit(), contextlib.ExitStack() as undo:
        if own and (module := sys.modules.get(str(home))):
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return cloudpickle.dumps((contender, overloads))


def _watching_card() -> contextlib.AbstractContextManager[None]:
    from primlab.measure.own_kernels import bounds_check_cuda

    return bounds_check_cuda.watching()


def rehearse(packed: bytes, cells: dict[str, Any]) -> str:
    """In the worker. Gives what may explain a wrong result; the user's process judges that."""
    from numba.extending import overload

    from primlab.measure.own_kernels import bounds_check

    linecache.cache.update(cells)
    bounds_check.forget()
    with _in_transit():
        contender, overloads = pickle.loads(packed)
        for function, implementation, options in overloads:
            overload(function, options, strict=False)(implementation)
    if isinstance(contender, CudaKernel) and not contender.card:
        try:
            contender.compile_without_card()
        except NotCompiled as refusal:  # the user's process would not see it again
            raise KernelFailed(str(refusal)) from None
    try:
        with _watching_card() if contender.card else contextlib.nullcontext():
            try_out(contender)
            if isinstance(contender, CudaKernel):
                contender.seeks_races = True
            suspicion = misuse(Buffers().bind(contender))
    except NotCompiled:
        raise
    except KernelFailed as failure:
        if fault := bounds_check.out_of_bounds():
            raise KernelFailed(fault) from None
        raise type(failure)(bounds_check.located(str(failure))) from None
    if fault := bounds_check.out_of_bounds():
        raise KernelFailed(fault)
    return "; ".join(filter(None, (bounds_check.wrapped(), suspicion)))
