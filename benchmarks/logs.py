"""Time and peak memory of reading a million verbose lines: `python -m benchmarks.logs [CASE]`.

Each case runs in a new process. It counts the imports, the reading and the whole summary.
"""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

LINES = 1_000_000
# How many different sizes the layers have, and whether Python holds the whole text.
CASES = {
    "repeated": (300, False),
    "repeated-text": (300, True),
    "distinct": (LINES, False),
    "distinct-text": (LINES, True),
}
_LAYER = (
    "reorder,jit:uni,undef,src:f32::blocked:abcd::f0 dst:f32::blocked:aBcd16b::f0,"
    "attr-scratchpad:user,,{n}x64x56x56",
    "convolution,jit:avx512_core,forward_training,src:f32:a:blocked:aBcd16b::f0 "
    "wei:f32:a:blocked:ABcd16b16a::f0 bia:undef::undef::: dst:f32:a:blocked:aBcd16b::f0,"
    "attr-scratchpad:user,alg:convolution_direct,"
    "mb{n}_ic64oc64_ih56oh56kh3sh1dh0ph1_iw56ow56kw3sw1dw0pw1",
    "reorder,jit:blk,undef,src:f32::blocked:aBcd16b::f0 dst:f32::blocked:abcd::f0,"
    "attr-scratchpad:user,,{n}x64x56x56",
    "matmul,ref:any,undef,src:bf16::blocked:ab::f0 wei:bf16::blocked:ba::f0 "
    "dst:bf16::blocked:ab::f0,attr-scratchpad:user attr-post-ops:sum,,{n}x768:768x3072",
)
_READ = """
import pathlib, resource, sys
import primlab as pl
def text_of(path):  # read_text would hold the bytes and the text at once
    text = ""
    with path.open() as file:
        for part in iter(lambda: file.read(1 << 20), ""):
            text += part
    return text
path = pathlib.Path(sys.argv[1])
log = pl.read_verbose(text_of(path) if sys.argv[2] == "True" else path)
repr(log)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
peak *= 1 if sys.platform == "darwin" else 1024
print(len(log.records), len(log.by("problem")), peak)
"""


def lines(sizes: int) -> Iterator[str]:
    seeded = random.Random(0)
    for place in range(LINES):
        call = _LAYER[place % len(_LAYER)].format(n=1 + place // len(_LAYER) % sizes)
        stamp = 1.7e12 + place
        yield f"onednn_verbose,v1,{stamp:f},primitive,exec,cpu,{call},{seeded.random():g}\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.log")
        for name in sys.argv[1:] or CASES:
            sizes, is_text = CASES[name]
            with path.open("w") as file:
                file.writelines(lines(sizes))
            start = time.perf_counter()
            printed = subprocess.check_output([sys.executable, "-c", _READ, path, str(is_text)])
            seconds = time.perf_counter() - start
            records, problems, peak = map(int, printed.split())
            print(
                f"{name:14} {path.stat().st_size / 1e6:.0f} MB, {records:,} lines, "
                f"{problems:,} problems: {seconds:.1f} s, peak {peak / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
