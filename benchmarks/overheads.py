"""What a kernel costs apart from its work, and how time grows: python benchmarks/overheads.py

With any of `numpy`, `cpu` and `cuda` (torch's devices), only the array functions are timed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

import primlab as pl
from primlab.measure.rows import Machine

KERNELS = (
    "--binary --stag=aBx8b:any --alg=mul --attr-post-ops=relu 8x22x46x34:1x22x1x1",
    "--reorder --stag=nchw --dtag=nhwc 32x256x56x56",
    "--matmul --wtag=ba --attr-post-ops=sum 256x768:768x3072",
    "--matmul --dt=u8:s8:u8 --wtag=ab --bia_dt=f32 --attr-post-ops=gelu_erf 256x768:768x3072",
)
TINY = ("--binary 8:8", "--matmul 4x4:4x4")
AGAINST_NUMPY = (
    "--matmul --stag=ab --wtag=ab --dtag=ab 1024x1024:1024x1024",
    "--binary 32x256x56x56:1x256x1x1",
    "--reorder --stag=nchw --dtag=nhwc 32x256x56x56",
)
GROWING = {"--matmul --wtag=ab 500x500:500x500": "mkn", "--reorder --dtag=axb 16x256x56x56": "nc"}
NEW_PROCESS = """
import sys, time, primlab as pl
start = time.perf_counter()
pd = pl.create(sys.argv[1])
created = time.perf_counter()
primitive = pl.Primitive(pd)
compiled = time.perf_counter()
primitive.bind()
print(created - start, compiled - created, time.perf_counter() - compiled)
"""


def start_ms(line: str, cache: str) -> list[float]:
    """The times of a new process's first `create`, `Primitive` and `bind`."""
    command = [sys.executable, "-c", NEW_PROCESS, line]
    settings = os.environ | {"PRIMLAB_CACHE_DIR": cache}
    return [float(word) * 1e3 for word in subprocess.check_output(command, env=settings).split()]


def seconds(problem: object, engines: tuple[str, ...] = ("cpu",)) -> list[float]:
    return [row.timing.median for row in pl.bench(problem, engines, max_ms=300)]


def array_calls(new: Callable[..., Any]) -> dict[str, Callable[[], object]]:
    """Each array function on tiny arrays, so that nearly all of its time is Python's."""
    x, y, row, out, wide = new(8, 8), new(8, 8), new(8), new(8, 8), new(8, 16)[:, :8]
    image, filters = new(1, 8, 4, 4), new(8, 8, 3, 3)
    q, k, v, mask = new(2, 8, 8), new(2, 8, 8), new(2, 8, 8), new(8, dtype=bool)
    u8, s8, scales = new(8, 8, dtype=np.uint8), new(8, 8, dtype=np.int8), {"scales.wei": row}
    s32, blocked = new(8, 8, dtype=np.int32), pl.reorder(x, "aB16b")
    t32, s64, t64 = new(8, 8, dtype=np.int32), new(8, 8, dtype=np.int64), new(8, 8, dtype=np.int64)
    turned, shifted, half = x.T, new(9, 9)[1:, 1:], new(8, 8, dtype=np.float16)
    return {
        "binary": lambda: pl.binary(x, y),
        "binary with a number": lambda: pl.binary(x, 0.5, "mul"),
        "binary into out": lambda: pl.binary(x, y, out=out),
        "binary of int32": lambda: pl.binary(s32, t32),
        "binary of int64": lambda: pl.binary(s64, t64),
        "binary of uint8 that widens": lambda: pl.binary(u8, 255),
        "binary in place": lambda: pl.binary(x, y, inplace=True),
        "binary into an out of another type": lambda: pl.binary(x, y, out=half),
        "binary of a slice": lambda: pl.binary(wide, y),
        "binary of an unaligned slice": lambda: pl.binary(shifted, y),
        "eltwise of a transpose": lambda: pl.eltwise(turned, "relu"),
        "eltwise": lambda: pl.eltwise(x, "relu"),
        "eltwise of a slice": lambda: pl.eltwise(wide, "relu"),
        "matmul with bias and relu": lambda: pl.matmul(x, y, row, post_ops="relu"),
        "matmul of int8 with scales": lambda: pl.matmul(u8, s8, scales="wei:per_oc", inputs=scales),
        "reorder": lambda: pl.reorder(x, "ba"),
        "softmax": lambda: pl.softmax(x),
        "reduce": lambda: pl.reduce(x, "sum", 1),
        "layer_norm": lambda: pl.layer_norm(x, row, row),
        "conv": lambda: pl.conv(image, filters, row),
        "pool": lambda: pl.pool(image, "max", 2),
        "attention with a mask": lambda: pl.attention(q, k, v, mask),
        "zero_pad": lambda: pl.zero_pad(blocked),
    }


def print_array_calls(device: str) -> None:
    """On NumPy's arrays, or on torch's tensors on a device."""

    def new(*shape: int, dtype: Any = np.float32) -> Any:
        array = np.ones(shape, dtype)
        return array if device == "numpy" else __import__("torch").tensor(array, device=device)

    for name, call in array_calls(new).items():
        try:
            call()
            micros = statistics.median(timeit.repeat(call, number=20, repeat=15)) / 20 * 1e6
            print(f"called again in {micros:.1f} us  {name}, {device}")
        except pl.Unimplemented as refusal:
            print(f"{name}, {device}: {refusal}")


def main() -> None:
    print(Machine.here())
    for device in sys.argv[1:] or ["numpy", *["cpu"] * bool(find_spec("torch"))]:
        print_array_calls(device)
    if sys.argv[1:]:
        return
    for line in KERNELS:
        with tempfile.TemporaryDirectory() as cache:
            (_, cold, _), *later = (start_ms(line, cache) for _ in range(4))
        create, warm, bind = map(statistics.median, zip(*later, strict=True))
        print(f"compiled in {cold:.0f} ms, loaded in {warm:.1f} ms", end=" ")
        print(f"(first create {create:.0f} ms, first bind {bind:.0f} ms)  {line}")
    for line in TINY:
        print(f"a call takes {seconds(line)[0] * 1e6:.1f} us  {line}")
    for line in AGAINST_NUMPY:
        ours, numpy = seconds(line, ("cpu", "numpy"))
        print(f"{numpy / ours:.2f} times NumPy's speed  {line}")
    for line, axes in GROWING.items():
        problem = pl.parse(line)
        grown = [problem.with_size(axis, 10 * problem.sizes()[axis]) for axis in axes]
        base, *times = seconds([problem, *grown])
        ratios = (f"{axis}: {time / base:.1f}" for axis, time in zip(axes, times, strict=True))
        print(f"time with one axis ten times as long, {', '.join(ratios)}  {line}")


if __name__ == "__main__":
    main()
