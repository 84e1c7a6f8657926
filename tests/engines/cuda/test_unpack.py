"""4-bit and 8-bit weights on the tensor cores. The emulator runs both of the instructions."""

import random
import re

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cuda import compiler
from primlab.engines.cuda.card import ADA, AMPERE, HOPPER
from primlab.errors import ImpossibleSchedule, Unimplemented
from primlab.memory.dtypes import DataType
from tests.engines.cuda import test_schedules
from tests.engines.cuda.on_card import assert_right
from tests.engines.cuda.test_contract import A100, H100, HAS_CARD, SCALE, T4, planned
from tests.engines.random_schedules import random_schedule

GROUPS = "--attr-scales=wei:per_ocic:bf16:128x1"
INT4 = f"--dt=bf16:s4:bf16 --attr-fpmath=bf16:true {GROUPS}"
WEIGHTS = ("s4", "u4", "s8", "u8"), ("f8_e4m3", "f8_e5m2", "f4_e2m1", "f4_e3m0")
ENDINGS = "", "--bia_dt=f32 --attr-post-ops=sum+relu", "--attr-post-ops=mul:bf16:per_tensor"


@pytest.fixture
def card(cuda):
    """The real card, or else an emulated Hopper."""
    if cuda.capability < AMPERE:
        pytest.skip("this card has no mma")
    if HAS_CARD:
        yield cuda
        return
    from tests.engines.cuda import fake_driver

    with fake_driver.installed(cuda._replace(capability=HOPPER)) as fake:
        yield fake.card


def random_line(seed):
    """Eight seeds have each pair of types, and the next eight the other layouts. Floats follow."""
    rng = random.Random(seed)
    half, weights = ("bf16", "f16")[seed // 4 % 2], WEIGHTS[seed // 16 % 2][seed % 4]
    src = rng.choice([half, "f8_e4m3"]) if "f8" in weights else half
    wtag = "abc" if (seed + seed // 4 + seed // 8) % 2 else rng.choice(["acb", "acb", "any"])
    m = rng.choice([1, 5, 13, 30, 70, 130, *[300] * HAS_CARD])
    n = rng.choice([2, 32, 70, 96, 160, *[544, 1001] * HAS_CARD])
    group = rng.choice([32, 64, 96, 128, 256])
    k = group * rng.randint(1, (2048 if HAS_CARD else 384) // group)
    policies = [f"per_ocic:{{}}:{group}x1"] * 3 + [f"per_tensor:{{}}:{group}x{2 - n % 2}"]
    scales = rng.choice(policies).format(rng.choice([half, half, "f32", "e8m0"]))
    points = rng.choice(policies).format(rng.choice([weights, "s4", "u8", "s32"]))
    if rng.random() < 0.2:
        k, scales, points = k + rng.randint(1, 31), "per_oc", f"per_oc:{weights}"
    options = [
        f"--dt={src}:{weights}:{rng.choice([half, 'f32', 'f32'])} --wtag={wtag}",
        f"--stag={rng.choice(['abc', 'abc', 'acb'])} --dtag={rng.choice(['abc', 'abc', 'acb'])}",
        f"--attr-fpmath={rng.choice([half, 'strict'])}:true",
        f"--attr-scales=wei:{scales}" * (rng.random() < 0.9),
        f"--attr-zero-points=wei:{points}" * (rng.random() < 0.6 and "f" not in weights),
        rng.choice(ENDINGS),
    ]
    left, right = rng.choice([(1, 1), (1, 1), (2, 1), (1, 2), (2, 2)])
    return f"--matmul {' '.join(options)} {left}x{m}x{k}:{right}x{k}x{n}"


def assert_exact(job, src, wei, scales, points):
    given = {"src": src, "wei": wei, "scales.wei": scales, "zero_points.wei": points}
    for name, values in given.items():
        job.memories[name].fill(values)
    job()
    assert job.pd.impl.startswith("unpack")
    scales, points = (own.repeat(len(wei) // len(own), 0) for own in (scales, points))
    np.testing.assert_array_equal(job.outputs()["dst"], src @ ((wei - points) * scales))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16 * SCALE) if HAS_CARD else [*range(8), *range(18, 22)])
def test_random_problems_and_schedules_agree_with_the_reference(seed, card):
    line = random_line(seed)
    assert_right(line, "unpack", random_schedule(random.Random(seed), line, "cuda", "unpack"))


@pytest.mark.parametrize(
    ("half", "weights", "wtag", "rows"),
    [
        ("bf16", "s4", "ab", 3),
        pytest.param("bf16", "u8", "ba", 128, marks=pytest.mark.slow),
        pytest.param("bf16", "s8", "ab", 64, marks=pytest.mark.slow),
        pytest.param("f16", "u4", "ab", 128, marks=pytest.mark.slow),
    ],
)
def test_every_weight_and_zero_point_is_exact(half, weights, wtag, rows, card):
    """Small integers and scales that are powers of two leave no room for rounding."""
    k, n = (2048, 1056) if HAS_CARD else (192, 96)
    line = f"--matmul --dt={half}:{weights}:f32 --wtag={wtag} --attr-fpmath={half}:true "
    line += f"--attr-scales=wei:per_ocic:{half}:64x1 "
    line += f"--attr-zero-points=wei:per_ocic:{weights}:32x1 {rows}x{k}:{k}x{n}"
    job = pl.prepare(line, engine="cuda")
    rng = np.random.default_rng(0)
    ends = int(DataType(weights).lowest), int(DataType(weights).highest) + 1
    src, scales = rng.integers(-2, 3, (rows, k)), 2.0 ** rng.integers(-1, 2, (k // 64, n))
    wei, points = rng.integers(*ends, (k, n)), rng.integers(*ends, (k // 32, n))
    assert_exact(job, src, wei, scales, points)


@pytest.mark.slow
@pytest.mark.parametrize("half", ["bf16", "f16"])
@pytest.mark.parametrize("weights", WEIGHTS[1])
def test_every_code_of_a_small_float_is_widened_exactly(half, weights, card):
    """Each column has one code, subnormals, infinities and NaN included."""
    if weights == "f8_e4m3" and card.capability < ADA:
        pytest.skip("this card cannot widen it")
    dtype, wtag = DataType(weights), "ab" if half == "bf16" else "ba"
    line = f"--matmul --dt={half}:{weights}:f32 --wtag={wtag} 1x32:32x256"
    job, n = pl.prepare(line, engine="cuda", impl="unpack"), np.arange(256)
    codes = n.astype(np.uint8).view(dtype.numpy) if dtype.bits == 8 else dtype.convert(n / 4 - 32)
    wei = np.zeros((32, 256), np.float32)
    wei[n % 31, n] = codes
    job.memories["src"].fill(np.ones((1, 32)))
    job.memories["wei"].fill(wei)
    job()
    np.testing.assert_array_equal(job.outputs()["dst"][0], codes.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("half", "weights", "rows"), [("bf16", "u8", 3), ("f16", "s4", 40), ("bf16", "s4", 70)]
)
def test_a_zero_point_may_lie_far_outside_the_weights(half, weights, rows, card):
    line = f"--matmul --dt={half}:{weights}:f32 --attr-fpmath={half}:true "
    line += f"--attr-scales=wei:per_ocic:{half}:32x1 --attr-zero-points=wei:per_ocic:s32:32x1 "
    job, rng = pl.prepare(f"{line} {rows}x128:128x96", engine="cuda"), np.random.default_rng(0)
    src, scales = rng.integers(-2, 3, (rows, 128)), 2.0 ** rng.integers(-1, 2, (4, 96))
    wei = rng.integers(DataType(weights).lowest, DataType(weights).highest + 1, (128, 96))
    points = rng.integers(0, 8, (4, 96))
    points[1:, 37:45] = -2, 257, -250, 249, 2041, -2042, 10001, -9999
    assert_exact(job, src, wei, scales, points)


@pytest.mark.parametrize(
    ("options", "card", "reason"),
    [
        (f"--dt=f32:s4:f32 {GROUPS}", H100, "bf16, f16 or fp8"),
        (f"--dt=bf16:s4:bf16 {GROUPS}", T4, "needs sm_80"),
        ("--dt=bf16:s4:bf16 --attr-scales=wei:per_ocic:bf16:16x1", H100, "groups of 16"),
        ("--dt=bf16:s4:bf16 --attr-scales=src:per_ocic:bf16:1x32", H100, "src as it is"),
        ("--dt=bf16:f8_e4m3:bf16", A100, "before sm_89"),
        ("--dt=f8_e4m3:f8_e4m3:bf16 --attr-acc-mode=relaxed", H100, "fp8 as it is"),
    ],
)
def test_it_declines_with_a_reason(options, card, reason):
    with pytest.raises(Unimplemented, match=reason):
        planned(f"{options} 4x256:256x64", "unpack", card)
    assert planned(f"{options} 4x256:256x64", "tiled", card).calls


@pytest.mark.parametrize(
    ("options", "is_rounded"),
    [
        (INT4, True),
        (f"--dt=bf16:s4:bf16 --attr-fpmath=strict:true {GROUPS}", False),
        (f"--dt=f16:s4:f16 --attr-fpmath=f16:true {GROUPS}", False),
    ],
)
def test_only_fpmath_lets_scaled_weights_be_rounded(options, is_rounded):
    line = f"--matmul {options} 512x1024:1024x512"
    usual = test_schedules.planned(line, "unpack", {})
    assert usual.schedule["wgmma"]
    assert ("rounded" in str(usual._plan.outline())) == is_rounded
    if not is_rounded:
        with pytest.raises(ImpossibleSchedule, match="--attr-fpmath"):
            test_schedules.planned(line, "unpack", {"tile_m": 128})


@pytest.mark.parametrize("wtag", ["ab", "ba", "any"])
@pytest.mark.parametrize("dims", ["1x4096:4096x14336", "8x14336:14336x4096", "512x4096:4096x14336"])
def test_the_weights_are_not_copied_and_the_card_is_filled(dims, wtag):
    first, *others = planned(f"{INT4} --wtag={wtag} {dims}", "unpack").calls
    assert first.kernel.name == "unpack"
    assert first.blocks > 0.8 * H100.multiprocessors
    assert all(call.kernel.name == "add_slices" for call in others)


@pytest.mark.slow
def test_the_picture_of_a_warp_is_what_its_threads_do(assert_true_picture):
    plan = planned(f"{INT4} --attr-zero-points=wei:per_oc:s4 3x256:256x96", "unpack", A100)
    sizes = {name: argument.md.size for name, argument in plan.descriptor.args.items()}
    accesses = plan.warp_accesses()
    assert accesses.keys() == sizes.keys()
    assert_true_picture(plan.calls, sizes, accesses)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "card", "schedule", "instruction"),
    [
        (16, H100, {}, "mma.sync"),
        (8, A100, {}, "mma.sync"),
        (64, H100, {"wgmma": False}, "mma.sync"),
        (64, H100, {}, "m64n64k16"),
        (512, H100, {}, "m64n128k16"),
    ],
)
def test_it_builds_to_a_cubin_without_spills(rows, card, schedule, instruction):
    pytest.importorskip("numba_cuda")
    line = f"--matmul {INT4} {rows}x4096:4096x14336"
    kernel = test_schedules.planned(line, "unpack", schedule, card)._plan.calls[0].kernel
    report = compiler.assemble(kernel).report
    assert instruction in compiler.ptx(kernel)
    assert not re.search(r"Performance Loss|[1-9]\d* bytes spill", report), report
