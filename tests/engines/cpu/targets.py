"""What the CPU's kernels are tested for, and on how many random problems."""

import os

from primlab.engines.cpu.target import Target

ISAS = ["avx512", "avx2", "portable"]
SCALE = int(os.environ.get("PRIMLAB_TEST_SCALE", 1))  # so many times as many random problems
FOREIGN_TARGETS = {
    "linux arm64": Target("portable", "aarch64-unknown-linux-gnu", "neoverse-n1", frozenset()),
    "macos arm64": Target("portable", "arm64-apple-darwin", "apple-m1", frozenset()),
    "windows": Target("portable", "x86_64-pc-windows-msvc", "x86-64", frozenset()),
    "avx512": Target(
        "avx512", "x86_64-unknown-linux-gnu", "znver4", frozenset({"+avx512vnni", "+avx512bf16"})
    ),
    "avxvnni": Target("avx2", "x86_64-unknown-linux-gnu", "alderlake", frozenset({"+avxvnni"})),
}
