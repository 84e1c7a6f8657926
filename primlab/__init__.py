"""primlab: see, run and time tensor primitives as oneDNN defines them."""

from primlab.errors import InvalidArguments, PrimlabError, Unimplemented
from primlab.formats.benchdnn import parse, parse_all
from primlab.memory.buffer import Memory
from primlab.memory.desc import MemoryDesc
from primlab.memory.dims import RUNTIME_DIM
from primlab.ops import Binary, Eltwise, Matmul, Reorder, ZeroPad
from primlab.runtime.arrays import binary, eltwise, matmul, reorder, zero_pad
from primlab.runtime.dispatch import create
from primlab.runtime.primitive import Primitive, prepare, run
from primlab.version import __version__

__all__ = [
    "RUNTIME_DIM",
    "Binary",
    "Eltwise",
    "InvalidArguments",
    "Matmul",
    "Memory",
    "MemoryDesc",
    "Primitive",
    "PrimlabError",
    "Reorder",
    "Unimplemented",
    "ZeroPad",
    "__version__",
    "binary",
    "create",
    "eltwise",
    "matmul",
    "parse",
    "parse_all",
    "prepare",
    "reorder",
    "run",
    "zero_pad",
]
