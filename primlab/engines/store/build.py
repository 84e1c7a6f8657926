"""What decides the code that the generators make, apart from the problem and the device."""

import functools
import hashlib
import importlib.util
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]
# The generators also take constants from `ops` and `memory`, such as Winograd's matrices.
_GENERATORS = ("codegen/*.py", "engines/c*/**/*.py", "ops/*.py", "memory/*.py")


def _compiler_versions() -> str:
    import llvmlite
    import llvmlite.binding as llvm

    # Importing numba, or even the reader of package metadata, takes longer than loading a kernel.
    numba = importlib.util.find_spec("numba")
    assert numba is not None
    numba_version = Path(str(numba.origin)).with_name("_version.py").read_text()
    return f"{numba_version} {llvmlite.__version__} {llvm.llvm_version_info}"


@functools.cache
def build_hash() -> str:
    """Changes with the source of the generators, and with the versions of numba and LLVM."""
    digest = hashlib.sha256(_compiler_versions().encode())
    for pattern in _GENERATORS:
        for path in sorted(_PACKAGE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:32]
