"""The grid and the block that a `@cuda.jit` kernel is launched with."""

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from primlab.errors import InvalidArguments, Unimplemented

Sizes = float | Sequence[float] | Callable[..., Any]
Dim3 = tuple[int, int, int]
_Kernel = TypeVar("_Kernel")

WARP = 32
# The lane that each of `cuda`'s shuffles reads, from the thread's own lane and its last argument.
SHUFFLES: dict[str, Callable[[Any, Any], Any]] = {
    "shfl_sync": lambda _, lane: lane % WARP,
    "shfl_up_sync": operator.sub,
    "shfl_down_sync": operator.add,
    "shfl_xor_sync": operator.xor,
}
_LARGEST_GRID, _LARGEST_BLOCK, _MOST_THREADS = (2**31 - 1, 65535, 65535), (1024, 1024, 64), 1024
DEFAULT_GRID = (
    "it names no grid, so it got a thread for each element of dst, with x along the last dim and "
    "y along the one before: put @pl.launch(grid=..., block=...) above @cuda.jit to choose"
)


class GridLaunch(NamedTuple):
    """`kernel[grid, block, 0, shared_bytes]`, in numba's words."""

    kernel: Any
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0  # of dynamic shared memory
    is_default: bool = False

    @property
    def threads(self) -> int:
        return math.prod(self.grid) * math.prod(self.block)


def launch(grid: Sizes, block: Sizes) -> Callable[[_Kernel], _Kernel]:
    """Above `@cuda.jit`, it tells `bench` and `trace` how to launch the kernel.

    `grid` counts blocks, and `block` the threads of one. Each is a number, a tuple (x, y, z) or a
    function that gives one from any of the kernel's arrays, which it takes by name. Fractions are
    rounded up, so `launch(grid=lambda dst: dst.size / 256, block=256)` has a thread for each
    element. The kernel stays numba's own dispatcher.
    """

    def mark(kernel: Any) -> Any:
        if not is_cuda(kernel) or kernel is not dispatcher_of(kernel):
            raise InvalidArguments("@pl.launch(...) goes on the line above @cuda.jit")
        if hasattr(kernel.py_func, "launch_sizes"):
            raise InvalidArguments("it has a grid already: for another, use kernel[grid, block]")
        kernel.py_func.launch_sizes = grid, block  # there it survives pickling
        return kernel

    return mark


def is_cuda(kernel: object) -> bool:
    """Whether it is a `@cuda.jit` function, with or without `[grid, block]`."""
    return type(dispatcher_of(kernel)).__name__ in ("CUDADispatcher", "FakeCUDAKernel")


def dispatcher_of(kernel: Any) -> Any:
    """The kernel without any `[grid, block]`."""
    return kernel.dispatcher if hasattr(kernel, "griddim") else kernel


def python_of(kernel: Any) -> Any:
    """The function under numba's decorator. Anything else as it is."""
    return getattr(dispatcher_of(kernel), "py_func", kernel)


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and attributes that a function and its inner functions use."""
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from names_in(inner)


def launch_of(kernel: Any, arrays: Sequence[np.ndarray]) -> GridLaunch:
    """For these arrays, of which only the shapes need be real."""
    names = inspect.signature(python_of(kernel)).parameters
    named = dict(zip(names, arrays, strict=False))
    if hasattr(kernel, "griddim"):
        found = GridLaunch(kernel.dispatcher, kernel.griddim, kernel.blockdim, kernel.sharedmem)
    elif hasattr(kernel.py_func, "launch_sizes"):
        grid, block = (_dim3(sizes, named) for sizes in kernel.py_func.launch_sizes)
        found = GridLaunch(kernel, grid, block)
    else:
        *rest, rows, columns = 1, 1, *named.get("dst", arrays[-1]).shape
        block = (256, 1, 1) if len(rest) < 2 else (32, 8, 1)
        grid = _dim3((columns / block[0], rows / block[1], math.prod(rest)), named)
        found = GridLaunch(kernel, grid, block, is_default=True)
    if not 0 < math.prod(found.block) <= _MOST_THREADS or found.block[2] > _LARGEST_BLOCK[2]:
        raise Unimplemented(
            f"its block is {found.block}, but CUDA takes 1 to {_MOST_THREADS} threads in a block, "
            f"and at most {_LARGEST_BLOCK[2]} along z"
        )
    if any(size > most for size, most in zip(found.grid, _LARGEST_GRID, strict=True)):
        raise Unimplemented(
            f"its grid is {found.grid}, but CUDA's largest is {_LARGEST_GRID}: "
            "put the longest dim along x"
        )
    return found


def _dim3(sizes: Any, arrays: Mapping[str, np.ndarray]) -> Dim3:
    try:
        if callable(sizes):
            sizes = sizes(**{name: arrays[name] for name in inspect.signature(sizes).parameters})
        given = np.atleast_1d(sizes).tolist()
        x, y, z = map(math.ceil, given + [1] * (3 - len(given)))
    except Exception as error:
        raise InvalidArguments(
            "the grid and the block of @pl.launch are each one to three numbers, or a function of "
            f"any of ({', '.join(arrays)}) that gives them. {type(error).__name__}: {error}"
        ) from error
    if min(x, y, z) < 0:
        raise InvalidArguments(f"@pl.launch takes no negative sizes, as in {(x, y, z)}")
    return x, y, z
