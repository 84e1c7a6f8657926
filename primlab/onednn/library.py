"""Finding libdnnl, and saying how to get it."""

import ctypes.util
import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from primlab.errors import Unimplemented

VARIABLE = "PRIMLAB_DNNL_LIBRARY"
CURE = (
    "install oneDNN 3 with `conda install -c conda-forge onednn`, "
    f"or set {VARIABLE} to the path of a libdnnl 3.x"
)
_IN_A_PREFIX = ("lib*/libdnnl.so*", "lib/libdnnl*.dylib", "Library/bin/dnnl.dll")


class Unavailable(Unimplemented):
    """There is no oneDNN that primlab can use."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}: {CURE}")
        self.reason = reason


class Library(NamedTuple):
    """What a loaded libdnnl says of itself."""

    path: str
    version: tuple[int, int, int]
    runtime: str  # of its threads: omp, tbb, seq...
    isa: str

    def __str__(self) -> str:
        return "oneDNN " + ".".join(map(str, self.version))


def find() -> str:
    """The library that the variable names, or else the environment's, or else the system's."""
    if chosen := os.environ.get(VARIABLE, "").strip():
        path = Path(chosen).expanduser()
        if not path.is_file():
            raise Unavailable(f"{VARIABLE} is {chosen}, which is not a file")
        return str(path.absolute())
    for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
        for pattern in _IN_A_PREFIX:
            if found := sorted(Path(prefix).glob(pattern)):
                return str(found[0])
    if name := _in_the_system():
        return name
    raise Unavailable("oneDNN is neither in this environment nor in the system")


@functools.cache
def _in_the_system() -> str | None:
    return ctypes.util.find_library("dnnl")  # slow: it starts other programs
