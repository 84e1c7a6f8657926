"""From a generator function to PTX, through numba-cuda, and on to a cubin. No GPU is needed.

This is the engine's only module that imports numba-cuda.
"""

import functools
import importlib.metadata
import re
from typing import Any, NamedTuple

from llvmlite import ir

from primlab.codegen.ir import I64
from primlab.engines.cuda.calls import Kernel
from primlab.engines.cuda.card import HOPPER, architecture
from primlab.engines.cuda.emitter import CudaEmitter
from primlab.engines.store import disk
from primlab.engines.store.build import build_hash
from primlab.locks import delays_fork

_ENTRY = "kernel"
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


@delays_fork
def _compiled(kernel: Kernel, output: str) -> Any:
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

    code, _ = cuda.compile(
        entry,
        types.void(words),
        device=False,
        abi="numba",
        output=output,
        cc=(*kernel.capability, "a") if kernel.capability == HOPPER else kernel.capability,
        launch_bounds=(kernel.threads, kernel.resident_blocks),
    )
    return code


@functools.lru_cache(maxsize=16)
def ptx(kernel: Kernel) -> str:
    text = _compiled(kernel, "ptx")
    (mangled,) = re.findall(r"\.entry (\w+)", text)
    return text.replace(mangled, _ENTRY)


@delays_fork
def assemble(kernel: Kernel) -> Assembled:
    from cuda.bindings import nvjitlink

    kind, source = nvjitlink.InputType.PTX, ptx(kernel).encode()
    # We keep the cubin ourselves, and one from the driver's cache would have no report.
    options = [f"-arch={architecture(kernel.capability)}", "-verbose", "-no-cache"]
    if b"setmaxnreg" in source:  # ignored in PTX, which nvJitLink never takes for a whole program
        kind, source = nvjitlink.InputType.LTOIR, _compiled(kernel, "ltoir")
        options.append("-lto")
    link = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(link, kind, source, len(source), kernel.name)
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


def entry_of(cubin: bytes) -> bytes:
    """The name of the function to launch. One that was linked from LTO IR keeps numba's."""
    mangled = re.search(rb"\.text\.(_ZN7primlab\w+)", cubin)
    return mangled[1] if mangled else _ENTRY.encode()


def cubin(kernel: Kernel) -> bytes:
    """From the disk cache, or else compiled and put there."""
    key = f"{kernel.key} {toolkit()}"
    if not (code := disk.read(key)):
        code = assemble(kernel).cubin
        disk.write(key, code)
    return code
