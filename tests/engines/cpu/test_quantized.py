"""Weights of 4 or 8 bits, with scales and zero points, are unpacked in registers."""

import random

import numpy as np
import pytest

import primlab as pl
from primlab.memory.dtypes import DataType
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_quantized import LAYOUTS, TYPES, quantized_problems
from tests.engines.cpu.targets import ISAS, SCALE
from tests.engines.random_schedules import random_schedule

GROUPED = "--matmul --attr-fpmath=strict:true --attr-scales=wei:per_ocic:f32:{}x1 --dt=f32:{}:f32"


def kernel_of(line):
    return pl.create(line)._plan.passes[0]


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(12 * SCALE)],
)
def test_random_problems(seed, use_isa):
    use_isa(ISAS[(seed + seed // 4 + seed // 12) % 2 * 2])
    for problem in quantized_problems(seed):
        assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_any_schedule_is_right(seed):
    rng = random.Random(seed)
    for problem in quantized_problems(100 + seed):
        assert_right(problem, schedule=random_schedule(rng, problem, impl="simd"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
def test_every_value_less_any_zero_point_is_exact(dtype):
    rng, limits = np.random.default_rng(0), DataType(dtype)
    wei = rng.integers(limits.lowest, limits.highest + 1, (16, 601))
    zero_points = rng.integers(-(2**22), 2**22, 601) >> rng.integers(0, 23, 601)
    inputs = {"src": np.eye(16, dtype="f4"), "wei": wei, "zero_points.wei": zero_points}
    options = {"dt": f"f32:{dtype}:f32", "zero_points": "wei:per_oc", "fpmath": "strict:true"}
    problem = pl.Matmul((16, 16), wei.shape, wtag=LAYOUTS[TYPES.index(dtype) % 2], **options)
    np.testing.assert_array_equal(pl.run(problem, inputs, impl="simd")["dst"], wei - zero_points)


@pytest.mark.parametrize("power", [-140, 79, 100])
def test_tiny_and_huge_activations_keep_their_value(power):
    wei = np.random.default_rng(0).integers(-8, 8, (40, 50))
    src = np.stack([np.full(40, 2.0**power), np.arange(40) * 2.0**-120]).astype("f4")
    problem = pl.Matmul(src.shape, wei.shape, dt="f32:s4:f32", fpmath="strict:true")
    got = pl.run(problem, {"src": src, "wei": wei}, impl="simd")["dst"]
    np.testing.assert_array_equal(got, src @ wei)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["s4", "u8"])
@pytest.mark.parametrize("rows", [2, 17])
def test_a_sum_does_not_overflow_before_its_scale(dtype, rows):
    wei = np.random.default_rng(0).integers(0, 8, (64, 20))
    src, scales = np.full((rows, 64), 2.0**126, "f4"), np.full((2, 20), 2.0**-10, "f4")
    problem = pl.parse(f"{GROUPED.format(32, dtype)} {rows}x64:64x20")
    got = pl.run(problem, {"src": src, "wei": wei, "scales.wei": scales}, impl="simd")["dst"]
    np.testing.assert_array_equal(got, src @ (wei * 2.0**-10))


@pytest.mark.parametrize(("dtype", "tag"), [("s4", "BA16b8a"), ("u8", "BA16b4a")])
def test_any_weights_are_read_where_they_lie(dtype, tag):
    kernel = kernel_of(f"{GROUPED.format(32, dtype)} 16x4096:4096x4096")
    assert kernel.descriptor.args["wei"].md == pl.MemoryDesc([4096, 4096], dtype, tag)
    assert kernel.thin.quantized.along is None
    assert "only in registers" in kernel.outline(()).summary


@pytest.mark.parametrize("wtag", ["any", "ab", "ba"])
@pytest.mark.parametrize(("rows", "is_thin"), [(1, True), (16, True), (17, False)])
def test_up_to_sixteen_rows_get_no_f32_copy(wtag, rows, is_thin):
    kernel = kernel_of(f"{GROUPED.format(128, 'u4')} --wtag={wtag} {rows}x1024:1024x999")
    assert kernel.quantized
    assert bool(kernel.thin) == is_thin


def test_a_group_that_ends_inside_a_word_takes_the_general_path():
    line = f"{GROUPED.format(12, 's4')} 2x48:48x40"
    assert not kernel_of(line).quantized
    assert_right(pl.parse(line))
