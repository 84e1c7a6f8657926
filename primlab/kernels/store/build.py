"""What decides the code that the generators make, apart from the problem and the device."""

import functools
import hashlib
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
_GENERATORS = ("codegen/*.py", "kernels/**/*.py", "memory/dtypes.py")


def _compiler_versions() -> str:
    import llvmlite
    import llvmlite.binding as llvm

    return f"{metadata.version('numba')} {llvmlite.__version__} {llvm.llvm_version_info}"


@functools.cache
def build_hash() -> str:
    """Changes with the source of the generators, and with the versions of numba and LLVM."""
    digest = hashlib.sha256(_compiler_versions().encode())
    for pattern in _GENERATORS:
        for path in sorted(_PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]
