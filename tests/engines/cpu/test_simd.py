import os
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest
import scipy.sparse

import primlab as pl
from primlab import host
from primlab.cancel import Cancelled, cancellable
from primlab.engines.cpu import compiler, launching
from primlab.engines.cpu.simd import SimdPlan
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_problems import matmul_problems, stream_problems
from tests.engines.cpu.targets import FOREIGN_TARGETS, ISAS, SCALE


@pytest.mark.parametrize("seed", range(60 * SCALE))
def test_map_kernels_agree_with_the_reference(seed, use_isa):
    use_isa(ISAS[seed % 3])
    for problem in stream_problems(seed):
        assert_right(problem)


@pytest.mark.parametrize("seed", range(30 * SCALE))
def test_matmul_agrees_with_the_reference(seed, use_isa):
    use_isa(ISAS[seed % 3])
    for problem in matmul_problems(seed):
        assert_right(problem)


@pytest.mark.parametrize(
    "line",
    [
        "--matmul --bia_dt=f32 --attr-post-ops=relu 5x0:0x7",
        "--matmul --wtag=ab 1x1:1x1",
        "--matmul --wtag=abc 9x1x40:1x40x33",
        "--matmul --dt=f64 --wtag=ba 30x300:300x21",
        "--matmul --strides=50x1:2x90:90x3 7x40:40x20",
        "--matmul --dt=u8:s8:s8 --attr-post-ops=sum:0.5:3:u8 7x40:40x20",
        "--matmul --dt=s32:s32:s32 7x40:40x20",
        "--matmul --encoding=csr+0.9:: --attr-post-ops=relu 70x90:90x50",
        "--matmul --encoding=:csr+0.9: --dt=u8:s8:s32 --attr-zero-points=src:common:3 40x90:90x50",
        "--reorder --strides=0x1:40x2 5x17",
        "--reorder --dtag=axb 2x3x41x41",
        "--reorder --dtag=axb 2x2x47x47",
        "--binary --stag=axb:abx 2x3x9x9:2x3x9x9",
        "--reorder --sdt=s4 --ddt=u4 --strides=19x1:21x1 70x19",
        "--reorder --sdt=s8 --attr-scales=src:per_tensor:f32:8x3 --stag=ba 32x27",
        "--binary --inplace=true --stag=axb:abx 2x3x9x9:1x3x1x1",
        "--binary --attr-post-ops=" + "+".join(["add:f32:2", "relu"] * 16) + " 3x20:3x20",
        "--zeropad --dt=u4 --tag=ABx4b16a4b 17x5x3",
    ],
)
def test_rare_cases(line):
    assert_right(pl.parse(line))


@pytest.mark.parametrize(
    "line",
    [
        "--binary 4x32x16x16:1x32x1x1",
        "--binary --ddt=bf16 4099:4099",
        "--reorder --dtag=aBx16b 2x19x30x30",
        "--reorder --stag=axb 2x40x16x16",
    ],
)
def test_stores_that_bypass_the_cache(line, monkeypatch):
    monkeypatch.setattr(host, "caches", lambda: host.Caches(l3=1024))
    assert_right(pl.parse(line))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("types", "wtag"), [("u8:s8", "any"), ("s8:u8", "ba"), ("s8:s8", "ab")])
def test_int8_matmul_is_exact_over_the_whole_range(isa, types, wtag, use_isa):
    use_isa(isa)
    rng = np.random.default_rng(0)
    extremes = {"u8": [0, 254, 255], "s8": [-128, -127, 127]}
    shapes = (13, 2051), (2051, 37)
    src, wei = (rng.choice(extremes[t], s) for t, s in zip(types.split(":"), shapes, strict=True))
    problem = pl.Matmul(
        *shapes, dt=f"{types}:s32", wtag=wtag, zero_points="src:common:-300+wei:per_oc"
    )
    shifts = rng.integers(-500, 500, 37)
    got = pl.run(problem, {"src": src, "wei": wei, "zero_points.wei": shifts}, impl="simd")["dst"]
    np.testing.assert_array_equal(got, (src + 300) @ (wei - shifts))


def test_a_sparse_matmul_that_could_not_be_dense():
    size, rng = 300_000, np.random.default_rng(0)
    entries = rng.integers(1, 9, 1000).astype(np.float32), rng.integers(size, size=(2, 1000))
    matrix = scipy.sparse.csr_array(entries, (size, size))
    dense = rng.integers(-9, 9, (size, 3)).astype(np.float32)
    np.testing.assert_array_equal(pl.matmul(matrix, dense, impl="simd"), matrix @ dense)
    np.testing.assert_array_equal(pl.matmul(dense.T, matrix, impl="simd"), dense.T @ matrix)


def test_offsets_past_two_to_the_31():
    far = 2**31 + 64
    if host.free_memory() < 2 * far:
        pytest.skip("needs 4 GB of address space that counts as free")
    src = pl.Memory(pl.MemoryDesc((2, 40), "u8", strides=(far, 1)), np.zeros(far + 40, np.uint8))
    values = np.arange(80, dtype=np.uint8).reshape(2, 40)
    src.to_numpy()[...] = values
    np.testing.assert_array_equal(pl.reorder(src, "ba", impl="simd").to_numpy(), values)
    wei = np.ones((40, 5), np.int8)
    np.testing.assert_array_equal(pl.matmul(src, wei, impl="simd"), values.astype(int) @ wei)


@pytest.mark.parametrize(
    "line",
    [
        "--matmul --wtag=ab --attr-post-ops=relu:{0} {0}x{1}:{1}x{2}",
        "--matmul --dt=u8:s8:f32 --bia_dt=f32 {0}x{1}:{1}x2{2}",
        "--binary --stag=aBx8b:any --attr-post-ops=relu {0}x2{1}x2{2}x3:1x2{1}x1x1",
        "--reorder --dtag=axb {0}x2{1}x2{2}x3",
    ],
)
def test_a_new_size_needs_no_new_code(line):
    sizes = [(1, 1, 1), (1, 500, 700), (700, 500, 1), (3, 7, 5), (640, 64, 64)]
    assert len({pl.create(line.format(*size))._plan.routines for size in sizes}) == 1


def test_create_compiles_nothing(monkeypatch):
    monkeypatch.setenv("PRIMLAB_CACHE_MB", "0")
    before = compiler.compiled_count()
    pd = pl.create("--eltwise --alg=mish --dt=f4_e3m0 --attr-post-ops=ne:e8m0 3x5")
    assert compiler.compiled_count() == before
    pl.Primitive(pd)
    assert compiler.compiled_count() > before


def test_long_work_is_sliced_and_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(launching, "_SECONDS_A_SLICE", 1e-6)
    for line in "--matmul 1500x40:40x1100", "--reorder --dtag=ba 300x301", "--softmax 300x301":
        assert_right(pl.parse(line))
        job, request = pl.prepare(line), threading.Event()
        request.set()
        with cancellable(request), pytest.raises(Cancelled):
            job()


@pytest.mark.parametrize(
    "line", ["--matmul --wtag=BA3a3b 1x4000:4000x4000", "--reorder --sdt=f64 --dtag=ba 4000x4000"]
)
def test_reading_lane_by_lane_gets_more_slices(line, monkeypatch):
    pd, checkpoints = pl.create(f"--ctx-exe=1 {line}"), []
    monkeypatch.setattr(launching, "checkpoint", lambda: checkpoints.append(True))
    memories = {name: pl.Memory(argument.md) for name, argument in pd.descriptor.args.items()}
    pl.Primitive(pd).bind(memories)()
    assert checkpoints


def test_a_job_holds_the_buffers_that_its_kernel_points_to():
    for line in "--binary 9x9:9x9", "--matmul 9x9:9x9":
        job = pl.prepare(line)
        buffer = weakref.ref(job.memories["dst"].buffer)
        job.memories.clear()
        assert buffer() is not None


def test_planning_refuses_a_table_as_large_as_the_problem():
    with pytest.raises(pl.Unimplemented, match="blocks or groups of 2000000"):
        pl.create("--matmul --wtag=AB2000000a2b 1x4000000:4000000x4", impl="simd")


def test_bf16_is_widened_where_its_dot_product_is_slow():
    descriptor, amd = pl.parse("--matmul --dt=bf16 9x9:9x9").describe(), FOREIGN_TARGETS["avx512"]
    plans = [SimdPlan(descriptor, 1, own) for own in (amd, amd._replace(cpu="sapphirerapids"))]
    code = compiler.assembly(plans[1].passes[0].named["multiply"])
    assert "vfmadd" in code
    assert "vdpbf16ps" not in code
    assert plans[0].device != plans[1].device
    assert not {own.key for own in plans[0].routines} & {own.key for own in plans[1].routines}


INT4 = "--matmul --dt=f16:s4:f32 --attr-fpmath=f16:true --attr-scales=wei:per_ocic:f16:32x1"


@pytest.mark.parametrize(
    ("name", "line", "instruction"),
    [
        ("linux arm64", "--matmul --wtag=ba --attr-post-ops=gelu_erf 9x9:9x9", "fmla"),
        ("linux arm64", "--matmul --dt=u8:s8:u8 9x9:9x9", "smull"),
        ("linux arm64", "--reorder --ddt=f16 --dtag=axb 2x9x9", "zip1"),
        ("macos arm64", "--binary --alg=mul --attr-post-ops=tanh 2x9:1x9", "fmul"),
        ("macos arm64", "--matmul --encoding=csr:: 9x9:9x9", "fmla"),
        ("windows", "--eltwise --alg=exp --dt=f16 99", "mulps"),
        ("avx512", "--matmul --dt=u8:s8:f32 9x9:9x9", "vpdpbusd"),
        ("avx512", "--matmul --dt=bf16 9x9:9x9", "vdpbf16ps"),
        pytest.param("avx512", "--sdpa --dt=bf16 9x9:9x9:9x9", "zmm", marks=pytest.mark.slow),
        pytest.param("linux arm64", "--sdpa --dt=f16 9x9:9x9:9x9", "fmla", marks=pytest.mark.slow),
        pytest.param("linux arm64", f"{INT4} --wtag=ab 2x64:64x9", "zip1", marks=pytest.mark.slow),
        pytest.param("avx512", f"{INT4} --wtag=ba 2x64:64x9", "zmm", marks=pytest.mark.slow),
        ("avx512", "--reorder --ddt=u8 99", "vcvtps2dq"),  # saturation relies on its NaN result
        ("avxvnni", "--matmul --dt=u8:s8:f32 9x9:9x9", "vpdpbusd"),
    ],
)
def test_kernels_are_generated_for_other_machines(name, line, instruction):
    plan = SimdPlan(pl.parse(line).describe(), 2, FOREIGN_TARGETS[name])
    text = "".join(map(compiler.assembly, plan.routines))
    assert instruction in text
    assert "hfsf2" not in text  # a helper that the JIT could not link


ADD = """
import gc, os, sys, numpy as np, primlab as pl

def add():
    x = np.ones((900, 900), np.float32)
    print((pl.binary(x, x) == 2).all(), flush=True)
"""
INTERRUPTED_COMPILE = """
import llvmlite.binding as llvm

def interrupt(machine, module):
    traceback_holder = [module]
    traceback_holder.append(traceback_holder)
    raise KeyboardInterrupt

gc.disable()
os.environ["PRIMLAB_CACHE_MB"] = "0"
emit_object, llvm.TargetMachine.emit_object = llvm.TargetMachine.emit_object, interrupt
try:
    add()
except KeyboardInterrupt:
    llvm.TargetMachine.emit_object = emit_object
gc.collect(0)
add()
assert "numba" not in sys.modules
"""


def test_the_process_survives_an_interrupted_compile_and_needs_no_numba():
    settings = os.environ | {"NUMBA_NUM_THREADS": "2"}
    command = [sys.executable, "-c", ADD + INTERRUPTED_COMPILE]
    child = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=60)
    assert (child.returncode, child.stdout.split()) == (0, ["True"]), child.stderr


@pytest.mark.parametrize("dtype", ["f8_e4m3", "f8_e5m2"])
def test_every_8_bit_float_is_decoded_exactly(dtype):
    src = pl.Memory(pl.MemoryDesc([256], dtype), np.arange(256, dtype=np.uint8))
    got = pl.run(f"--reorder --sdt={dtype} --ddt=f32 256", {"src": src})["dst"]
    expected = src.to_numpy().astype(np.float32)
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all()
