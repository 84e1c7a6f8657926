"""Plans for more threads than this machine may have. Nothing is timed."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import primlab as pl
from primlab import host
from primlab.engines.cpu import pool
from primlab.engines.cpu.contract import split
from primlab.engines.cpu.contract.plan import Contract
from primlab.engines.cpu.simd import SimdPlan
from primlab.engines.cpu.target import Target
from primlab.interop.benchdnn.reader import parse_all
from tests.engines.cpu import shares
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.targets import SCALE

SPEED_LIST = Path(__file__).parents[3] / "benchmarks" / "cpu.batch"
MACHINES = {
    "avx2": host.Caches(32 << 10, 512 << 10, 32 << 20),
    "avx512": host.Caches(48 << 10, 2 << 20, 96 << 20),
}


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(host, "max_threads", lambda: 64)


def assert_shared_well(problems, isa, threads, monkeypatch):
    monkeypatch.setattr(host, "caches", lambda: MACHINES[isa])
    target, large = Target(isa, "x86_64-unknown-linux-gnu", "x86-64", frozenset()), 0
    for problem in problems:
        for kernel in SimdPlan(problem.describe(), threads, target).passes:
            if kernel.seconds < 50e-6 * threads:
                continue
            busiest, grains = shares.busiest(kernel), shares.grains(kernel) / threads
            large += grains >= 100
            if grains >= 4:
                assert busiest * threads <= (1.15 if grains >= 100 else 1.5), problem
            if isinstance(kernel, Contract) and not kernel.nocopy:
                packing = shares.packing(kernel, threads)
                assert packing < 3, problem
                for other in shares.coarser(kernel):
                    is_as_even = shares.busiest(other) <= busiest
                    assert not is_as_even or packing < 1.25 * shares.packing(other, threads), (
                        problem
                    )
    assert large > len(problems) // 10


@pytest.mark.parametrize(
    ("isa", "threads"),
    [
        ("avx2", 64),
        ("avx512", 16),
        pytest.param("avx2", 16, marks=pytest.mark.slow),
        pytest.param("avx512", 64, marks=pytest.mark.slow),
    ],
)
def test_the_speed_list_is_shared_evenly(isa, threads, monkeypatch):
    assert_shared_well(parse_all(SPEED_LIST.read_text()), isa, threads, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("isa", MACHINES)
def test_random_problems_are_shared_evenly(isa, threads, monkeypatch):
    problems = [own for seed in range(12 * SCALE) for own in shares.large_problems(seed)]
    assert_shared_well(problems, isa, threads, monkeypatch)


def test_a_gradient_of_few_weights_is_cut_both_ways_and_merged_on_threads():
    problem = pl.parse("--conv --dir=BWD_W --stag=axb --dtag=axb mb8ic128ih28oc128kh3ph1")
    (kernel,) = pl.create(problem.replace(ctx_exe=64))._plan.passes
    blocks = kernel.blocking.blocks
    assert kernel.splits > 1
    assert blocks.items > 1
    thinner, threads = split.merging(kernel.operands.shape, blocks, kernel.splits, kernel.threads)
    assert thinner.items >= threads > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "--reorder --dtag=axb 9x70x61x61",
        "--softmax --axis=1 3x21x131x131",
        "--matmul --wtag=abc 3x203x300:3x300x333",
        "--pool --tag=axb mb5ic64ih91kh3ph1",
    ],
)
def test_the_shares_are_what_the_kernels_write(line, monkeypatch):
    written = []

    def one_by_one(table, target):
        def run():
            work = pool.Work(*table.tolist())
            kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(work.kernel)
            for thread in range(work.threads):
                dst[:] = np.nan
                kernel(work.table, thread, work.first_part + thread, work.parts)
                written.append(np.count_nonzero(~np.isnan(dst)))

        return run

    monkeypatch.setattr(pool, "runner", one_by_one)
    pd = pl.create(pl.parse(line).replace(ctx_exe=16))
    job = pl.Primitive(pd, guarded=False).bind()
    dst = job.memories["dst"].buffer[: pd.descriptor.output.md.size].view(np.float32)
    job()
    work = shares.work_of(*pd._plan.passes)
    assert written == pytest.approx(work * dst.size / work.sum())


@pytest.mark.slow
@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize(
    "line",
    [
        "--binary --stag=aBx8b:aBx8b 9x70x131x131:1x70x1x1",
        "--softmax 7x200003",
        "--softmax --axis=1 4x21x128x128",
        "--bnorm --tag=axb mb3ic720ih46",
        "--bnorm --tag=aBx16b mb7ic72ih68",
        "--reduction --alg=sum 2939x1511:1x1511",
        "--matmul --wtag=ab 777x301:301x333",
        "--matmul --wtag=ba 5x1031:1031x3242",
        "--conv --stag=axb --dtag=axb g8mb2ic128ih28oc128kh3ph1",
        "--conv --dir=BWD_W --stag=axb --dtag=axb mb8ic128ih20oc120kh3ph1",
        "--conv --dir=BWD_WB --stag=aBx16b --dtag=aBx16b mb14ic24ih31oc72kh3ph1",
        "--conv --dir=BWD_W --stag=abx --dtag=abx --dt=bf16 g2mb9ic56ih45oc104kh3ph1",
        "--conv --alg=wino --stag=axb --dtag=axb mb3ic72ih46oc112kh3ph1",
        "--conv --dir=BWD_W --stag=axb --dtag=axb g72mb7ic72ih68oc72kh3ph1",
        "--pool --tag=abx mb5ic40ih174kh3sh2ph1",
        "--sdpa --mask=causal_top_left 1x13x227x64:1x13x64x227:1x13x227x64",
        "--sdpa 1x32x1x128:1x8x128x4096:1x8x4096x128",
    ],
)
def test_results_are_right(line, threads):
    problem = pl.parse(line).replace(ctx_exe=threads)
    assert max(kernel.threads for kernel in pl.create(problem)._plan.passes) > threads // 2
    assert_right(problem)
