"""The CUDA driver: whether there is a usable card, its context, its memory and copies.

The engine uses the first visible card, in the primary context, which torch and CuPy use too.
Nothing is loaded until it is needed.
"""

import contextlib
import functools
import importlib.util
import re
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from primlab.engines.cuda.card import Card
from primlab.errors import NotEnoughMemory, PrimlabError, Unimplemented
from primlab.host import pip_command
from primlab.locks import delays_fork
from primlab.memory.dims import round_up
from primlab.words import format_bytes

DEFAULT_STREAM = 0
_OLDEST_CARD = (7, 5)  # that CUDA 13 compiles for
_OLDEST_NUMBA_CUDA = (0, 30)
_OLDEST_CUDA = 12
_NUMPY = "numpy<2.5"
_NVVM_WHEELS = {12: "nvidia-cuda-nvcc-cu12", 13: "nvidia-nvvm"}
_ROOM = "use smaller dims or a narrower data type, or free other arrays on the GPU"
_FORKED = "CUDA does not work in a child forked after its first use: use the spawn start method"
_NOT_INITIALIZED = "CUDA_ERROR_NOT_INITIALIZED"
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
    if result[0].name == _NOT_INITIALIZED:  # it was, or there would be no card
        raise DeviceError(_FORKED)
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


def _install(cuda: int = 13) -> str:
    """The command for the packages of an extra. primlab itself is on no index to be asked for."""
    oldest = "{}.{}".format(*_OLDEST_NUMBA_CUDA)
    return pip_command("install", f"numba-cuda[cu{cuda}]>={oldest}", _NUMPY)


def _without_cuda_13(command: str) -> str:
    """Its libraries are loaded in preference to CUDA 12's."""
    return f"{pip_command('uninstall', _NVVM_WHEELS[13], 'nvidia-nvjitlink')} && {command}"


def _linker_release() -> tuple[int, int]:
    return importlib.import_module("cuda.bindings.nvjitlink").version()


def why_no_compiler() -> str | None:
    """The reason and the cure, if kernels cannot even be compiled here. That needs no GPU."""
    if not importlib.util.find_spec("numba_cuda"):
        where = "for Linux or Windows, with Python up to 3.14"
        return f"the cuda extra ({where}) is not installed: {_install()}"
    if np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
        cure = pip_command("install", _NUMPY)
        return f"numba-cuda does not work with NumPy {np.__version__}: {cure}"
    from importlib import metadata

    version = metadata.version("numba-cuda")  # one that came with the machine may be older
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_NUMBA_CUDA:
        return f"numba-cuda {version} is too old: {_install()}"
    try:
        nvvm, linker = _nvvm_release(), _linker_release()
    except (ImportError, RuntimeError):
        cuda = int(metadata.version("cuda-bindings").partition(".")[0])
        return f"numba-cuda is there, but CUDA's libraries are not: {_install(cuda)}"
    return _why_mismatched(nvvm, linker) if nvvm > linker else None


@functools.cache
@delays_fork
def _nvvm_release() -> tuple[int, int]:
    """The CUDA release of the NVVM that loads. It tells that only in the PTX that it writes."""
    from cuda.bindings import nvvm

    empty = (
        b'target triple = "nvptx64-nvidia-cuda"\n'
        b'target datalayout = "e-i64:64-i128:128-v16:16-v32:32-n16:32:64"\n'
        b"!nvvmir.version = !{!0}\n"
        b"!0 = !{i32 2, i32 0}\n"
    )
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, empty, len(empty), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    finally:
        nvvm.destroy_program(program)
    ((major, minor),) = re.findall(rb"release (\d+)\.(\d+)", ptx)
    return int(major), int(minor)


def _why_mismatched(nvvm: tuple[int, int], linker: tuple[int, int]) -> str:
    """torch pins nvJitLink, so the cure is an older NVVM."""
    newer, older = ("{}.{}".format(*release) for release in (nvvm, linker))
    cure = pip_command("install", f"{_NVVM_WHEELS[linker[0]]}=={older}.*")
    cure = cure if nvvm[0] == linker[0] else _without_cuda_13(cure)
    return (
        f"nvJitLink {older} cannot assemble what NVVM {newer} writes, as happens when torch is "
        f"installed after the cuda extra. Run this, and restart Python: {cure}"
    )


@functools.cache
def _found() -> Card | str:
    if reason := why_no_compiler():
        return reason
    cu = api()
    needed = max(cu.CUDA_VERSION // 1000, _linker_release()[0])
    cure = f"install an NVIDIA driver for CUDA {needed}"
    try:
        _, version = cu.cuDriverGetVersion()
    except RuntimeError:
        return f"there is no NVIDIA driver: use a machine with an NVIDIA GPU, and {cure}"
    if version and (major := version // 1000) < needed:
        has = f"the driver is for CUDA {major}.{version % 1000 // 10}"
        if major < _OLDEST_CUDA:
            return f"{has}, too old: {cure}"
        return (
            f"{has}, but the packages are for CUDA {needed}. "
            f"Run this, and restart Python: {_without_cuda_13(_install(major))}"
        )
    (status,) = cu.cuInit(0)
    if status.name == "CUDA_ERROR_NO_DEVICE":
        return "the driver finds no GPU: see what nvidia-smi lists, and check CUDA_VISIBLE_DEVICES"
    if status.name == _NOT_INITIALIZED:
        return _FORKED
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
    with context() as cu:
        if size:
            checked(cu.cuMemcpyAsync(target, source, size, stream), "copying")
        checked(cu.cuStreamSynchronize(stream), "finishing its work")


def wait(stream: int) -> None:
    with context() as cu:
        checked(cu.cuStreamSynchronize(stream), "finishing its work")
