"""Records a CUDA kernel without a GPU: its arrays, and the functions of `numba.cuda`."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from primlab.errors import Unimplemented
from primlab.memory.dims import ceil_div, dense_strides
from primlab.runtime.grids import SHUFFLES, WARP, GridLaunch
from primlab.tracing.limits import MOST_ACCESSES
from primlab.tracing.lockstep import Lockstep
from primlab.tracing.recording import (
    SHIFT,
    Array,
    KernelArgument,
    Recording,
    Site,
    Warps,
    dtype_of,
    is_number_type,
    out_of_bounds,
    unused_name,
)

_BATCH = 1 << 15  # threads that run together
_LEAST_COUNT = 16  # what an access counts for towards the limit, however few threads make it
_ATOMICS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "max": max,
    "min": min,
    "and_": operator.and_,
    "or_": operator.or_,
    "xor": operator.xor,
    "exch": lambda _, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
}
_WAITS = {"syncthreads", "syncwarp", "threadfence", "threadfence_block", "threadfence_system"}
_DIM3 = {"threadIdx", "blockIdx", "blockDim", "gridDim"}


@dataclass(eq=False)
class Buffer:
    name: str
    values: np.ndarray
    number: int | None  # among the arrays; a thread's local array has none, being in registers
    sharers: int = 0  # how many threads have one copy of it; 0 for all
    length: int = 0  # of a copy


class View(NamedTuple):
    """An array as the kernel sees it. All but its buffer may differ from thread to thread."""

    buffer: Buffer
    start: Any
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    is_flat: bool = False  # one index counts through all its dims


@dataclass(frozen=True)
class CudaName:
    """A name in `numba.cuda`, such as `shared.array`."""

    path: str


class GridRecorder(Lockstep):
    """Threads are numbered through the grid, with each block starting a new warp."""

    def __init__(
        self, launch: GridLaunch, arrays: list[Array], arguments: Sequence[KernelArgument]
    ) -> None:
        super().__init__()
        self.arrays, self._launch = arrays, launch
        # A block's threads, rounded up to whole warps.
        self._pitch = ceil_div(math.prod(launch.block), WARP) * WARP
        self._arguments = [
            View(
                Buffer(array.name, flat, number),
                int(places.flat[0]) - (number << SHIFT) if places.size else 0,
                places.shape,
                tuple(stride // places.itemsize for stride in places.strides),
            )
            for number, (array, (_, places, flat)) in enumerate(zip(arrays, arguments, strict=True))
        ]
        self._sites: dict[Site, int] = {}
        self._log: list[tuple[int, np.ndarray, Any]] = []  # a site, its threads and their offsets
        self._count = 0
        self._numbers: dict[int, int] = {}  # of the shared and constant arrays, by an id
        self._declared: dict[int, View] = {}  # in this batch, by the id of their statement
        self._batch = range(0)
        cuda = sys.modules["numba.cuda"]
        known = {*_WAITS, *SHUFFLES, *_DIM3, "grid", "gridsize", "shared", "local", "atomic"}
        self._names = {id(getattr(cuda, name)): CudaName(name) for name in known & {*dir(cuda)}}
        self._names[id(cuda)] = CudaName("")

    def run(self) -> None:
        blocks, at_once = math.prod(self._launch.grid), max(1, _BATCH // self._pitch)
        for first in range(0, blocks, at_once):
            self._batch, self._declared = range(first, min(first + at_once, blocks)), {}
            starts = np.array(self._batch)[:, None] * self._pitch
            self.threads = (starts + np.arange(math.prod(self._launch.block))).ravel()
            with np.errstate(all="ignore"):
                self.call(self._launch.kernel.py_func, *self._arguments)

    def count(self) -> int:
        return self._count

    def where(self, _: BaseException) -> tuple[CodeType, int] | None:
        return (self.code, self.statement.loc.line) if self.code and self.statement else None

    def recording(self) -> Recording:
        """A block's requests follow each other, and its warps take turns."""
        none = [np.zeros(0, np.int64)]
        sizes = [len(threads) for _, threads, _ in self._log]
        threads = np.concatenate(none + [threads for _, threads, _ in self._log])
        offset = np.concatenate(none + [offsets for _, _, offsets in self._log])
        order = np.argsort(threads // self._pitch, kind="stable")
        step, threads = np.repeat(np.arange(len(sizes)), sizes)[order], threads[order]
        warp = threads // WARP
        starts = np.flatnonzero(np.diff(step, prepend=-1) | np.diff(warp, prepend=-1))
        site = np.array([site for site, _, _ in self._log], np.int64)[step]
        warps = Warps(starts, warp[starts], threads % WARP, self._pitch // WARP)
        return Recording(self.arrays, list(self._sites), site, offset[order], warps)

    def outside(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = getattr(self.statement.value, "name", "constant")
            number = self._number(id(value), Array.scratch(name, value.shape, value.itemsize))
            return View(Buffer(name, value.ravel(), number), 0, *_dense(value.shape))
        return self._names.get(id(value), value)

    def _number(self, key: int, array: Array) -> int:
        if key not in self._numbers:
            self._numbers[key], array.name = len(self.arrays), unused_name(array.name, self.arrays)
            self.arrays.append(array)
        return self._numbers[key]

    def attribute(self, value: Any, name: str) -> Any:
        if isinstance(value, View):
            return self._of_view(value, name)
        if isinstance(value, np.ndarray | np.generic) and name == "view":
            return functools.partial(lambda kind: value.view(dtype_of(kind)))
        if not isinstance(value, CudaName):
            return super().attribute(value, name)
        if value.path in _DIM3:
            return self._dim3(value.path, "xyz".index(name))
        if name in ("laneid", "warpsize"):
            return self.threads % WARP if name == "laneid" else WARP
        found = getattr(sys.modules["numba.cuda"], name, None)
        return found if is_number_type(found) else CudaName(f"{value.path}.{name}".lstrip("."))

    def _dim3(self, which: str, axis: int) -> Any:
        sizes = self._launch.block if which in ("threadIdx", "blockDim") else self._launch.grid
        if which.endswith("Dim"):
            return sizes[axis]
        rank = self.threads % self._pitch if which == "threadIdx" else self.threads // self._pitch
        return rank // math.prod(sizes[:axis]) % sizes[axis] if sizes[axis] > 1 else 0

    def _of_view(self, view: View, name: str) -> Any:
        buffer, _, shape, strides, _ = view
        facts = {
            "shape": shape,
            "ndim": len(shape),
            "size": math.prod(shape),
            "dtype": buffer.values.dtype.type,
            "itemsize": buffer.values.itemsize,
            "strides": tuple(stride * buffer.values.itemsize for stride in strides),
            "T": view._replace(shape=shape[::-1], strides=strides[::-1]),
            "flat": view._replace(is_flat=True),
            "reshape": functools.partial(_reshaped, view),
            "ravel": functools.partial(_raveled, view),
        }
        if name not in facts:
            raise Unimplemented(f"a trace cannot follow {buffer.name}.{name} in a CUDA kernel")
        return facts[name]

    def apply(self, function: Any, *args: Any, **options: Any) -> Any:
        if function is len and isinstance(args[0], View):
            return args[0].shape[0]
        if isinstance(function, functools.partial):
            return function(*args)
        if not isinstance(function, CudaName):
            return super().apply(function, *args, **options)
        space, _, name = function.path.rpartition(".")
        if name in _WAITS:
            return None
        if name in ("grid", "gridsize"):
            found = [self._in_grid(axis, name == "gridsize") for axis in range(args[0])]
            return tuple(found) if found[1:] else found[0]
        if name in SHUFFLES:
            return self._shuffled(args[1], SHUFFLES[name](self.threads % WARP, args[2]))
        if name == "array":
            return self._declare(space == "shared", *args, **options)
        if space == "atomic" and name in _ATOMICS:
            return self._atomic(_ATOMICS[name], *args)
        if name in ("syncthreads_count", "syncthreads_and", "syncthreads_or"):
            return self._vote(name, args[0], self.threads // self._pitch)
        if name in ("all_sync", "any_sync", "ballot_sync"):
            return self._vote(name, args[1], self.threads // WARP)
        if name == "activemask":
            return self._vote("ballot_sync", True, self.threads // WARP)
        if name == "selp":
            return np.where(*args)[()]
        if name == "fma":
            return args[0] * args[1] + args[2]
        raise Unimplemented(f"a trace cannot follow cuda.{function.path}()")

    def _in_grid(self, axis: int, is_size: bool) -> Any:
        if is_size:
            return self._launch.grid[axis] * self._launch.block[axis]
        block = self._dim3("blockIdx", axis) * self._launch.block[axis]
        return block + self._dim3("threadIdx", axis)

    def _shuffled(self, value: Any, lanes: np.ndarray) -> Any:
        """A thread that names a lane which is not there keeps its own value."""
        wanted = self.threads // WARP * WARP + lanes
        at = np.searchsorted(self.threads, wanted).clip(max=len(self.threads) - 1)
        is_there = (self.threads[at] == wanted) & (lanes >= 0) & (lanes < WARP)
        return np.where(is_there, np.broadcast_to(value, at.shape)[at], value)

    def _vote(self, name: str, holds: Any, groups: np.ndarray) -> np.ndarray:
        groups, holds = groups - groups[0], np.broadcast_to(holds != 0, groups.shape)
        weights = holds << self.threads % WARP if name == "ballot_sync" else holds
        total = np.bincount(groups, weights).astype(np.int64)[groups]
        if name in ("syncthreads_and", "all_sync"):
            return total == np.bincount(groups)[groups]
        return total > 0 if name in ("syncthreads_or", "any_sync") else total

    def _declare(self, is_shared: bool, shape: Any, dtype: Any, alignment: int = 0) -> View:
        key, dtype = id(self.statement), dtype_of(dtype)
        if key not in self._declared:
            if shape == 0:  # dynamic shared memory
                shape = self._launch.shared_bytes // dtype.itemsize
            shape = tuple(np.atleast_1d(shape).tolist())
            name, length, number = self._assigned_name(), math.prod(shape), None
            sharers = self._pitch if is_shared else 1
            if (size := len(self._batch) * self._pitch // sharers * length) > 16 * MOST_ACCESSES:
                raise Unimplemented(f"{name} is too large for shared or local memory")
            if is_shared:
                array = Array.scratch(name, shape, dtype.itemsize)
                array.is_shared, number = True, self._number(key, array)
            buffer = Buffer(name, np.zeros(size, dtype), number, sharers, length)
            self._declared[key] = View(buffer, 0, *_dense(shape))
        return self._declared[key]

    def _assigned_name(self) -> str:
        name = self.statement.target.unversioned_name
        return f"line {self.statement.loc.line}" if name.startswith("$") else name

    def load(self, value: Any, index: Any) -> Any:
        if not isinstance(value, View):
            return super().load(value, index)
        part = _indexed(value, index)
        return part if part.shape else part.buffer.values[self._access(part, is_store=False)]

    def store(self, target: Any, index: Any, value: Any) -> None:
        if not isinstance(target, View):
            raise TypeError(f"a {type(target).__name__} cannot be assigned to")
        part = _indexed(target, index)
        if part.shape:
            for at in range(part.shape[0]):
                is_along = isinstance(value, View) and len(value.shape) == len(part.shape)
                self.store(part, at, self.load(value, at) if is_along else value)
        else:
            part.buffer.values[self._access(part, is_store=True)] = np.asarray(value)

    def _atomic(self, update: Callable[..., Any], view: View, index: Any, *values: Any) -> Any:
        memory, at = view.buffer.values, self._access(_indexed(view, index), is_store=True)
        before = np.empty(len(at), memory.dtype)
        for thread, (place, *own) in enumerate(zip(*np.broadcast_arrays(at, *values), strict=True)):
            before[thread] = memory[place]
            memory[place] = update(memory[place], *own)
        return before

    def _access(self, element: View, is_store: bool) -> np.ndarray:
        """Record the access, and give each thread's index into the buffer's values."""
        buffer, offsets = element[:2]
        if not isinstance(offsets, np.ndarray):
            offsets = np.full(len(self.threads), offsets)
        if buffer.number is not None and self.code:
            site = Site(self.code, self.statement.loc.line, buffer.number, is_store)
            self._log.append(
                (self._sites.setdefault(site, len(self._sites)), self.threads, offsets)
            )
            self._count += max(len(offsets), _LEAST_COUNT)
        if not buffer.sharers:
            return offsets
        copy = (self.threads - self._batch.start * self._pitch) // buffer.sharers
        return offsets + copy * buffer.length


def _dense(shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return shape, dense_strides(shape)


def _reshaped(view: View, *shape: Any) -> View:
    steps = zip(view.shape, view.strides, dense_strides(view.shape), strict=True)
    if any(size > 1 and stride != dense for size, stride, dense in steps):
        raise TypeError(f"only a contiguous array can be reshaped, and {view.buffer.name} is not")
    shape = np.broadcast_to(0, math.prod(view.shape)).reshape(*shape).shape
    return View(view.buffer, view.start, *_dense(shape))


def _raveled(view: View, order: str = "C") -> View:
    if order == "K":  # as it lies in memory
        strides, shape = zip(*sorted(zip(view.strides, view.shape, strict=True))[::-1], strict=True)
        view = view._replace(shape=shape, strides=strides)
    return _reshaped(view, -1)


def _indexed(view: View, index: Any) -> View:
    buffer, start, shape, strides, is_flat = view
    index = np.unravel_index(index, shape) if is_flat else index
    parts = index if type(index) is tuple else (index,)
    if len(parts) > len(shape):
        raise IndexError(f"{buffer.name} has {len(shape)} dims, but {len(parts)} indices are given")
    kept: list[tuple[Any, Any]] = []
    for part, size, stride in zip(parts, shape, strides, strict=False):
        if isinstance(part, slice):
            first, count, step = _sliced(part, size)
            start = start + first * stride
            kept.append((count, step * stride))
            continue
        if isinstance(part, np.ndarray):
            part = part.astype(np.int64, casting="same_kind", copy=False)
            is_plain = not (part.view(np.uint64) >= size).any()  # a negative one is huge as this
        else:
            is_plain = type(size) is int and 0 <= operator.index(part) < size
        if not is_plain:
            if np.any(is_outside := (part < -size) | (part >= size)):
                thread = int(np.argmax(is_outside))
                own = [[x[thread] if np.ndim(x) else x for x in xs] for xs in (parts, shape)]
                raise out_of_bounds(buffer.name, *own)
            part = part + size * (part < 0)
        start = start + part * stride
    kept += zip(shape[len(parts) :], strides[len(parts) :], strict=True)
    return View(buffer, start, tuple(n for n, _ in kept), tuple(step for _, step in kept))


def _sliced(part: slice, size: Any) -> tuple[Any, Any, Any]:
    """Its first index, its length and its step."""
    step = 1 if part.step is None else part.step
    if np.any(step < 1):
        raise Unimplemented("a trace cannot follow a slice that runs backwards in a CUDA kernel")
    first, stop = (
        default if bound is None else np.clip(bound + size * (bound < 0), 0, size)
        for bound, default in ((part.start, 0), (part.stop, size))
    )
    return first, np.maximum(0, -((first - stop) // step)), step
