"""From a generator function to PTX, through numba-cuda, and on to a cubin. No GPU is needed.

This is the only module that imports numba-cuda.
"""

import functools
import importlib.metadata
import re
import threading
from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.ir import I64
from primlab.kernels.cuda.calls import Kernel
from primlab.kernels.cuda.card import HOPPER, architecture
from primlab.kernels.cuda.emitter import CudaEmitter
from primlab.kernels.store import disk
from primlab.kernels.store.build import build_hash

ENTRY = "kernel"  # the one function of each cubin
_LOCK = threading.RLock()
build_hash()  # now, while the files are the ones being imported


class Assembled(NamedTuple):
    cubin: bytes
    report: str  # the assembler's: registers, spills, and warnings about speed


@functools.cache
def toolkit() -> str:
    """The versions that decide a cubin, beyond those in the build hash."""
    from cuda.bindings import nvjitlink

    major, minor = nvjitlink.version()
    return f"CUDA {major}.{minor}, numba-cuda {importlib.metadata.version('numba-cuda')}"


@functools.lru_cache(maxsize=16)
def ptx(kernel: Kernel) -> str:
    from numba import cuda
    from numba.cuda import cgutils, types
    from numba.cuda.extending import intrinsic

    words = types.UniTuple(types.int64, kernel.word_count)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        shape = ir.FunctionType(ir.VoidType(), [I64] * kernel.word_count)
        function = ir.Function(builder.module, shape, kernel.name)
        function.linkage = "internal"
        function.attributes.add("alwaysinline")
        kernel.write(CudaEmitter(function, kernel.capability))
        builder.call(function, cgutils.unpack_tuple(builder, arguments[0]))
        return context.get_dummy_value()

    @intrinsic
    def body(typing_context: Any, arguments: Any) -> Any:
        return types.void(words), generate

    def entry(arguments: Any) -> None:
        body(arguments)

    with _LOCK:
        text, _ = cuda.compile_ptx(
            entry,
            types.void(words),
            cc=(*kernel.capability, "a") if kernel.capability == HOPPER else kernel.capability,
            launch_bounds=(kernel.threads, kernel.resident_blocks),
        )
    (mangled,) = re.findall(r"\.entry (\w+)", text)
    return text.replace(mangled, ENTRY)


def assemble(kernel: Kernel) -> Assembled:
    from cuda.bindings import nvjitlink

    source, options = ptx(kernel).encode(), [f"-arch={architecture(kernel.capability)}", "-verbose"]
    link = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(link, nvjitlink.InputType.PTX, source, len(source), kernel.name)
        nvjitlink.complete(link)
        code = bytearray(nvjitlink.get_linked_cubin_size(link))
        nvjitlink.get_linked_cubin(link, code)
        report = bytearray(nvjitlink.get_info_log_size(link))
        nvjitlink.get_info_log(link, report)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(link))
        nvjitlink.get_error_log(link, log)
        error.add_note(log.decode())
        raise
    finally:
        nvjitlink.destroy(link)
    return Assembled(bytes(code), report.decode().rstrip("\0"))


def cubin(kernel: Kernel) -> bytes:
    """From the disk cache, or else compiled and put there."""
    key = f"{kernel.key} {toolkit()}"
    if not (code := disk.read(key)):
        code = assemble(kernel).cubin
        disk.write(key, code)
    return code
