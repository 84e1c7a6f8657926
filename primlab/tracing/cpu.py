"""Runs a kernel's source as plain Python, on arrays that note what it does to them."""

import builtins
import dis
import functools
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from primlab.tracing.limits import MOST_ACCESSES
from primlab.tracing.numbers import call_math, cast_to
from primlab.tracing.recording import (
    SHIFT,
    Array,
    KernelArgument,
    Recording,
    Site,
    dtype_of,
    is_number_type,
    places_in,
    unused_name,
)
from primlab.tracing.watched import Watched, not_followed

_LIBRARIES = {"numpy", "numba", *sys.stdlib_module_names} - {"__main__"}
_MARK = "__traced__"  # among the globals of each function that is followed
_ONE_THREAD = {"get_num_threads": 1, "get_thread_id": 0}


class Recorder:
    """Records one run of a CPU kernel."""

    def __init__(
        self, kernel: Any, arrays: list[Array], arguments: Sequence[KernelArgument]
    ) -> None:
        self.arrays = arrays
        # Three entries an access: its place (inverted for a store), its instruction, its code.
        self.log: list[Any] = []
        self._followed: dict[int, tuple[Any, Any]] = {}  # by id: the original, kept alive, and ours
        self._made: dict[object, list[tuple[int, weakref.ref[np.ndarray]]]] = {}
        self._arguments = [
            Watched(self, array.name, each.values, each.places)
            for array, each in zip(arrays, arguments, strict=True)
        ]
        self._kernel = kernel

    def run(self) -> None:
        with np.errstate(all="ignore"):
            self.follow(self._kernel)(*self._arguments)

    def count(self) -> int:
        return len(self.log) // 3

    def where(self, error: BaseException) -> tuple[CodeType, int] | None:
        """The innermost line of the user's at which an error was raised."""
        found, step = None, error.__traceback__
        while step:
            if _MARK in step.tb_frame.f_globals:
                # A jump back to the top of a loop may have no line.
                found = step.tb_frame.f_code, _line_at(step.tb_frame.f_code, step.tb_lasti)
            step = step.tb_next
        return found

    def recording(self) -> Recording:
        count = self.count()
        places = np.fromiter(self.log[0::3], np.int64, count)
        instructions = np.fromiter(self.log[1::3], np.int64, count)
        codes = np.fromiter(map(id, self.log[2::3]), np.int64, count)
        is_store = places < 0
        places[is_store] = ~places[is_store]
        # A code object holds its instructions, so no two sums of address and offset are equal.
        keys = (codes + instructions // 2) * 2 + is_store
        keys = keys * len(self.arrays) + (places >> SHIFT)
        site = np.searchsorted(known := np.unique(keys), keys)
        examples = np.zeros(len(known), np.int64)
        examples[site] = np.arange(count)
        sites = []
        for at in examples.tolist():
            _, instruction, code = self.log[3 * at : 3 * at + 3]
            array = int(places[at] >> SHIFT)
            sites.append(Site(code, _line_at(code, instruction), array, bool(is_store[at])))
        self.log.clear()  # the watched arrays and this refer to each other, so it would linger
        return Recording(self.arrays, sites, site, places & (1 << SHIFT) - 1)

    def note(self, *streams: np.ndarray) -> None:
        """Accesses to whole arrays, element by element, from the line that is running."""
        frame = _users_frame()
        places = np.stack(np.broadcast_arrays(*streams), axis=-1) if streams[1:] else streams[0]
        entries = [None, frame.f_lasti, frame.f_code] * min(places.size, MOST_ACCESSES + 1)
        entries[0::3] = places.flat[: MOST_ACCESSES + 1].tolist()
        self.log += entries

    def made(self, values: np.ndarray, is_written: bool) -> Watched:
        """An array that the running line has made.

        It reuses the address of a dead array from the same line, as malloc would.
        """
        frame = _users_frame()
        name = _assigned_name(frame.f_code, frame.f_lasti)
        replaced = getattr(frame.f_locals.get(name), "values", None)
        slots = self._made.setdefault((frame.f_code, frame.f_lasti, values.itemsize), [])
        free = [slot for slot in slots if slot[1]() is None or slot[1]() is replaced]
        if free:
            slots.remove(free[0])
        number = free[0][0] if free else len(self.arrays)
        watched = self._watch(name or f"temp{frame.f_lineno}", values, number)
        slots.append((number, weakref.ref(watched.values)))
        if is_written:
            self.note(~watched.places)
        return watched

    def _watch(self, name: str, values: np.ndarray, number: int) -> Watched:
        if values.size > MOST_ACCESSES:
            raise not_followed(f"an array of {values.size:,} elements")
        if values.dtype.kind not in "biuf":
            raise not_followed(f"an array of {values.dtype}")
        values = np.array(values, order="A")
        if number == len(self.arrays):
            self.arrays.append(Array.scratch(unused_name(name, self.arrays), (0,), values.itemsize))
        known = self.arrays[number]
        if values.shape != known.md.dims and values.size:
            shape = values.shape[:: 1 if values.flags.c_contiguous else -1]
            if known.length:  # one slot, several shapes
                shape = (max(known.length, values.size),)
            self.arrays[number] = Array.scratch(known.name, shape, values.itemsize)
        return Watched(self, known.name, values, places_in(values, values, number))

    def follow(self, value: Any, name: str = "") -> Any:
        """What stands in for a value that the kernel takes from outside."""
        if id(value) not in self._followed:
            self._followed[id(value)] = value, self._stand_in(value, name)
        return self._followed[id(value)][1]

    def _stand_in(self, value: Any, name: str) -> Any:
        if isinstance(value, ModuleType):
            return _Module(value, self)
        if isinstance(value, np.ndarray):
            return self._watch(name, value, len(self.arrays))
        if type(value) is tuple:
            return tuple(self.follow(each, name) for each in value)
        if isinstance(value, functools.partial):
            return functools.partial(self.follow(value.func), *value.args, **value.keywords)
        if is_number_type(value):
            return cast_to(dtype_of(value))
        if value is np.ndenumerate:
            return lambda array: zip(np.ndindex(array.shape), array.flat, strict=True)
        if not callable(value) or isinstance(value, type | np.ufunc):
            return value
        function = getattr(value, "py_func", value)
        library = (getattr(function, "__module__", "") or "").partition(".")[0]
        if library == "numpy":
            return functools.partial(self._call_numpy, value)
        if library == "math" and hasattr(np, value.__name__):
            return functools.partial(call_math, value)
        if library == "numba" and getattr(value, "__name__", "") in _ONE_THREAD:
            return lambda: _ONE_THREAD[value.__name__]
        if isinstance(function, FunctionType) and library not in _LIBRARIES:
            return self._rebuilt(value, function)
        return value

    def _rebuilt(self, value: Any, function: FunctionType) -> FunctionType:
        """A copy of a function, whose globals and closure hold stand-ins."""
        code = function.__code__
        scope = {_MARK: True, "__builtins__": vars(builtins) | {"__import__": self._import}}
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = FunctionType(code, scope, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        self._followed[id(value)] = value, copy  # it may call itself
        for name in dict.fromkeys(_global_names(code)):
            if name in function.__globals__:
                scope[name] = self.follow(function.__globals__[name], name)
        for name, cell, old in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            cell.cell_contents = self.follow(old.cell_contents, name)
        return copy

    def _import(self, *args: Any) -> Any:
        return self.follow(builtins.__import__(*args))

    def _call_numpy(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if args and isinstance(args[0], Watched):
            return args[0].apply(function, *args[1:], **options)
        result = function(*args, **options)
        if isinstance(result, np.ndarray):
            return self.made(result, is_written=function.__name__ != "empty")
        return result


class _Module:
    def __init__(self, module: ModuleType, recorder: Recorder) -> None:
        self.__module, self.__recorder = module, recorder

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = self.__recorder.follow(getattr(self.__module, name), name)
        return found


def _users_frame() -> FrameType:
    frame = sys._getframe(1)
    while _MARK not in frame.f_globals and frame.f_back:
        frame = frame.f_back
    return frame


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)


def _line_at(code: CodeType, instruction: int) -> int:
    lines = [line for start, _, line in code.co_lines() if line and start <= instruction]
    return lines[-1] if lines else code.co_firstlineno


@functools.lru_cache(maxsize=256)
def _assigned_name(code: CodeType, instruction: int) -> str:
    """The variable that takes an instruction's result, if one does."""
    later = (op for op in dis.get_instructions(code) if op.offset > instruction)
    op = next(op for op in later if op.opname != "CALL")
    if op.argval in ("reshape", "ravel", "transpose", "T"):  # a view of it is as good
        op = next((op for op in later if op.opname.startswith(("STORE", "RETURN", "POP"))), op)
    if not op.opname.startswith(("STORE_FAST", "STORE_DEREF")):
        return ""
    return op.argval if isinstance(op.argval, str) else op.argval[0]
