"""The CUDA driver: whether there is a usable card, its context, its memory and copies.

The engine uses the first visible card, in the primary context, which torch and CuPy use too.
Nothing is loaded until it is needed.
"""

import contextlib
import functools
import importlib.util
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from primlab.errors import NotEnoughMemory, PrimlabError, Unimplemented
from primlab.host import format_bytes
from primlab.kernels.cuda.card import Card
from primlab.memory.dims import round_up

DEFAULT_STREAM = 0
_OLDEST_CARD = (7, 5)  # that CUDA 13 compiles for
_OLDEST_NUMBA_CUDA = (0, 30)
_INSTALL = "pip install 'primlab[cuda]'"
_ROOM = "use smaller dims or a narrower data type, or free other arrays on the GPU"
_OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


class DeviceError(PrimlabError, RuntimeError):
    """The driver refused a request, or a kernel failed."""


@functools.cache
def api() -> Any:
    from cuda.bindings import driver

    return driver


def checked(result: tuple[Any, ...], doing: str) -> Any:
    """The value of a call of the driver, which returns its status first."""
    if not result[0]:
        return result[1] if len(result) == 2 else result[1:]
    if result[0].name == _OUT_OF_MEMORY:
        raise NotEnoughMemory(f"the GPU ran out of memory while {doing}: {_ROOM}")
    raise DeviceError(
        f"the GPU failed while {doing} ({result[0].name}). "
        "If the next run fails too, CUDA has given up on this process: restart Python"
    )


def why_unavailable() -> str | None:
    """The reason and the cure, if the engine cannot run here. It does not import numba."""
    card = _found()
    return None if isinstance(card, Card) else card


def current_card() -> Card:
    card = _found()
    if not isinstance(card, Card):
        raise Unimplemented(f"the cuda engine cannot run here: {card}")
    return card


def why_no_compiler() -> str | None:
    """The reason and the cure, if kernels cannot even be compiled here. That needs no GPU."""
    if not importlib.util.find_spec("numba_cuda"):
        return f"the cuda extra is not installed: {_INSTALL} (Linux or Windows, with an NVIDIA GPU)"
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
        return f"numba-cuda does not work with NumPy {np.__version__}: pip install 'numpy<2.5'"
    from importlib import metadata

    version = metadata.version("numba-cuda")  # one that came with the machine may be older
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_NUMBA_CUDA:
        return f"numba-cuda {version} is too old: {_INSTALL}"
    try:
        importlib.import_module("cuda.bindings.nvjitlink").version()
    except (ImportError, RuntimeError):
        return f"numba-cuda is there, but CUDA's libraries are not: {_INSTALL}"
    return None


@functools.cache
def _found() -> Card | str:
    if reason := why_no_compiler():
        return reason
    cu = api()
    needed = cu.CUDA_VERSION // 1000
    cure = f"install an NVIDIA driver for CUDA {needed}"
    try:
        _, version = cu.cuDriverGetVersion()
    except RuntimeError:
        return f"there is no NVIDIA driver: use a machine with an NVIDIA GPU, and {cure}"
    if version and version // 1000 < needed:
        return f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}, too old: {cure}"
    (status,) = cu.cuInit(0)
    if status.name == "CUDA_ERROR_NO_DEVICE":
        return "the driver finds no GPU: see what nvidia-smi lists, and check CUDA_VISIBLE_DEVICES"
    if status:
        return f"the driver does not start ({status.name}): {cure}, and restart the machine"
    card = _first_card()
    if card.capability < _OLDEST_CARD:
        has, needs = ("{}.{}".format(*pair) for pair in (card.capability, _OLDEST_CARD))
        return f"the {card.name} has compute capability {has}: use a card with {needs} or more"
    return card


def _first_card() -> Card:
    cu, doing = api(), "describing itself"
    device = checked(cu.cuDeviceGet(0), doing)

    def ask(name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return checked(cu.cuDeviceGetAttribute(attribute, device), doing)

    return Card(
        checked(cu.cuDeviceGetName(256, device), doing).partition(b"\0")[0].decode(),
        (ask("COMPUTE_CAPABILITY_MAJOR"), ask("COMPUTE_CAPABILITY_MINOR")),
        ask("MULTIPROCESSOR_COUNT"),
        ask("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        ask("L2_CACHE_SIZE"),
    )


class Context:
    """`with context() as cu` makes the card current on this thread, for just so long."""

    def __init__(self) -> None:
        current_card()
        self._cu = cu = api()
        device = checked(cu.cuDeviceGet(0), "starting")
        self._handle = checked(cu.cuDevicePrimaryCtxRetain(device), "starting")

    def __enter__(self) -> Any:
        checked(self._cu.cuCtxPushCurrent(self._handle), "starting")
        return self._cu

    def __exit__(self, *error: object) -> None:
        self._cu.cuCtxPopCurrent()


@functools.cache
def context() -> Context:
    return Context()


def release_with(owner: object, release: Callable[[Any], object], handle: Any) -> None:
    """Call `release(handle)` when `owner` is gone. At exit, the driver does that for all."""
    own = context()

    def finalize() -> None:
        with contextlib.suppress(DeviceError), own:
            release(handle)

    weakref.finalize(owner, finalize).atexit = False


def free_memory() -> int:
    with context() as cu:
        return checked(cu.cuMemGetInfo(), "counting its memory")[0]


def require_memory(size: int, what: str) -> None:
    """Refuse `what` before it is allocated if its `size` bytes are not free on the card."""
    if size > (free := free_memory()):
        raise NotEnoughMemory(
            f"{what} needs {format_bytes(size)} of GPU memory, "
            f"but {format_bytes(free)} is free: {_ROOM}"
        )


class Allocation:
    """Zero bytes on the card, at an `address` that is a multiple of 256, while this value lives."""

    def __init__(self, size: int) -> None:
        size = round_up(max(size, 1), 4)  # a kernel changes half a byte through its whole word
        doing = f"allocating {format_bytes(size)}"
        with context() as cu:
            self.address = int(checked(cu.cuMemAlloc(size), doing))
            release_with(self, cu.cuMemFree, self.address)
            checked(cu.cuMemsetD8Async(self.address, 0, size, DEFAULT_STREAM), doing)
        wait(DEFAULT_STREAM)

    def __getstate__(self) -> None:
        raise Unimplemented("bytes on the GPU cannot be copied or pickled so: use .to_numpy()")


def enqueue_copy(target: int, source: int, size: int, stream: int) -> None:
    """Each address may be on the host or on the card."""
    if size:
        with context() as cu:
            checked(cu.cuMemcpyAsync(target, source, size, stream), "copying")


def copy(target: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None:
    enqueue_copy(target, source, size, stream)
    wait(stream)


def wait(stream: int) -> None:
    with context() as cu:
        checked(cu.cuStreamSynchronize(stream), "finishing its work")
