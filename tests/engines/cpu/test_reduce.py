import numpy as np
import pytest

import primlab as pl
from primlab import host
from primlab.engines.cpu.reduce import tiling
from primlab.engines.cpu.simd import SimdPlan
from primlab.engines.cpu.target import current_target
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_rows import KINDS, row_problems
from tests.engines.cpu.standardize import Standardize
from tests.engines.cpu.targets import ISAS, SCALE
from tests.engines.softmax_cases import RARE, assert_extremes_match


def planned(problem, threads):
    return SimdPlan(pl.create(problem).descriptor, threads, current_target())


def cut_small(monkeypatch):
    """Small problems then have many chunks and parts."""
    for name in "LONGEST_KEPT", "CHUNK", "CHUNK_ACROSS", "TILE_ACROSS", "TASK":
        monkeypatch.setattr(tiling, name, 64)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6 * SCALE))]
)
@pytest.mark.parametrize("kind", KINDS)
def test_random_problems_agree_with_the_reference(kind, seed, use_isa, monkeypatch):
    variant = seed + list(KINDS).index(kind)
    use_isa(ISAS[variant % 3])
    if variant % 2:
        cut_small(monkeypatch)
    for problem in row_problems(kind, seed):
        assert_right(problem)


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize("dims", [(40, 37, 3), (300, 5, 10), (2100, 2, 49)])
def test_rows_that_take_several_columns(dims, is_cut, monkeypatch):
    if is_cut:
        cut_small(monkeypatch)
    problem = Standardize(dims, mask=0b101, post_ops="add:f32:2")
    assert pl.create(problem)._plan.passes[0].tiling.width == dims[2]
    assert_right(problem)


@pytest.mark.parametrize("line", [*RARE, "--axis=0 70x3000"])
def test_rare_cases(line):
    assert_right(pl.parse(f"--softmax {line}"))


def test_rows_of_one_element_whose_folds_read_only_operands_of_the_row():
    assert_right(pl.parse("--gnorm --dir=BWD_D --flags=C mb3g4ic40"))


@pytest.mark.parametrize("alg", ["SOFTMAX", "LOGSOFTMAX"])
@pytest.mark.parametrize(("length", "axis"), [(2, 1), (301, 1), (40, 0), (9000, 1), (9000, 0)])
def test_infinite_and_huge_values(length, axis, alg, monkeypatch):
    monkeypatch.setattr(tiling, "LONGEST_KEPT", 4096)
    monkeypatch.setattr(tiling, "TASK", 2048)
    assert_extremes_match("cpu", length, axis, alg)


@pytest.mark.parametrize(
    "problem",
    [
        *(pl.Softmax(dims, axis=1) for dims in [(40, 48), (2, 5, 80), (2, 50)]),
        Standardize((3, 5, 4096), mask=0b101),
        Standardize((300, 8, 10), mask=0b101, post_ops="add:f32:2"),
    ],
    ids=str,
)
def test_stores_that_bypass_the_cache(problem, monkeypatch):
    monkeypatch.setattr(host, "caches", lambda: host.Caches(l3=256))
    assert_right(problem)


@pytest.mark.parametrize(
    "make",
    [
        lambda dims: pl.Softmax(dims, axis=3),
        lambda dims: pl.LayerNorm(dims, flags="CH"),
        lambda dims: pl.Reduction(dims, (*dims[:3], 1)),
    ],
)
def test_sizes_share_a_kernel(make):
    sizes = (2, 12, 9, 21), (8, 3, 77, 4096), (1, 1, 64, 50257)
    assert len({pl.create(make(dims))._plan.routines for dims in sizes}) == 1


@pytest.mark.parametrize(
    "line",
    [
        "--softmax --axis=0 {n}",
        "--softmax --axis=0 {n}x64",
        "--lnorm --dir=FWD_I 3x{n}",
        "--lnorm --dir=FWD_I {n}x96",
        "--reduction {n}x100:1x100",
        "--reduction {n}x7x7:1x7x1",
    ],
)
def test_scratch_stops_growing(line):
    for n in 2**24, 2**28:
        assert planned(pl.parse(line.format(n=n)), threads=8).scratch_bytes < 2**21


def test_a_long_row_is_cut_into_tasks_that_can_be_cancelled():
    (kernel,) = planned(pl.Reduction((2**30,), (1,)), threads=1).passes
    assert 2**30 / kernel.tasks <= tiling.TASK


@pytest.mark.slow
@pytest.mark.parametrize("channels", [1, 20])
def test_statistics_of_a_hundred_million_elements_with_a_large_mean(channels):
    piece = np.random.default_rng(0).normal(10_000, 1, (100_000, channels)).astype(np.float32)
    x = np.tile(piece, (1000 // channels, 1))
    problem = pl.BatchNorm(x.shape, inplace=True)
    got = pl.run(problem, {"src": x}, impl="simd")
    np.testing.assert_allclose(got["mean"], piece.mean(0, np.float64), rtol=2**-23)
    np.testing.assert_allclose(got["variance"], piece.var(0, np.float64), rtol=2e-6)
