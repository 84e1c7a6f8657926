"""The instruction set that kernels are generated for."""

import functools
import hashlib
import os
from typing import NamedTuple

import llvmlite.binding as llvm

from primlab.errors import InvalidArguments, unknown
from primlab.locks import delays_fork

# What each instruction set needs. `portable` is plain vector IR, which LLVM lowers for any CPU.
_NEEDS = {
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma"},
    "portable": set(),
}
_LANES = {"avx512": 16, "avx2": 8, "portable": 4}
# The features to hide from LLVM when a newer CPU is asked to stand in for an older one.
_HIDDEN = {
    "avx512": (),
    "avx2": ("avx512", "avx10", "amx", "evex"),
    "portable": ("avx", "amx", "evex", "fma", "f16c", "vaes", "vpclmulqdq", "xop", "sha512", "sm"),
}


class Target(NamedTuple):
    isa: str
    triple: str
    cpu: str
    features: frozenset[str]  # each as "+name" or "-name"

    @property
    def lanes(self) -> int:
        """How many f32 values a vector register holds."""
        return _LANES[self.isa]

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm64(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and self.isa != "avx512" else 32

    @property
    def description(self) -> str:
        features = hashlib.sha256(",".join(sorted(self.features)).encode()).hexdigest()[:16]
        return f"{self.triple} {self.cpu} {self.isa} features:{features}"

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def gains_from_bf16_pairs(self) -> bool:
        """`vdpbf16ps` peaks at twice f32's rate on AMD's Zen, but at half of it on Intel's Sapphire
        Rapids. Widening to f32 is the safe choice for any other CPU."""
        return self.has("avx512bf16") and self.cpu.startswith("znver")


@functools.cache
@delays_fork
def _host(wanted: str) -> Target:
    llvm.initialize_native_target()
    features = llvm.get_host_cpu_features()
    present = {name for name, is_on in features.items() if is_on}
    possible = [isa for isa, needs in _NEEDS.items() if needs <= present]
    if wanted and wanted not in _NEEDS:
        raise unknown("PRIMLAB_ISA", wanted, _NEEDS)
    if wanted and wanted not in possible:
        raise InvalidArguments(f"PRIMLAB_ISA is {wanted}, but this CPU has only {possible}")
    isa = wanted or possible[0]
    hidden = _HIDDEN[isa] if isa != possible[0] else ()
    used = {name for name in present if not name.startswith(hidden)}
    flags = (f"+{name}" if name in used else f"-{name}" for name in features)
    return Target(isa, llvm.get_process_triple(), llvm.get_host_cpu_name(), frozenset(flags))


def best_target() -> Target:
    """All that this CPU has, whatever `PRIMLAB_ISA` says."""
    return _host("")


def current_target() -> Target:
    """This CPU's best instruction set, or the one that `PRIMLAB_ISA` names."""
    return _host(os.environ.get("PRIMLAB_ISA", "").lower())
