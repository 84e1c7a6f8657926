"""Fused attention. A real card gets more and larger problems than the emulator."""

import itertools
import random

import numpy as np
import pytest

import primlab as pl
from primlab.check.execution import check
from primlab.engines.cuda import compiler, driver
from primlab.engines.cuda.card import HOPPER
from primlab.errors import ImpossibleSchedule
from tests.engines.cuda.test_contract import A100, H100, HAS_CARD, SCALE, T4
from tests.engines.cuda.test_schedules import planned
from tests.engines.random_schedules import random_schedule

BF16 = "--dt=bf16 --ktag=abdc"
CAUSAL = ["causal_top_left", "causal_bottom_right"]


@pytest.fixture(params=[False, True], ids=["wgmma_off", "wgmma_on"])
def wgmma(request, cuda):
    """The knob, as a schedule. If it is on, the emulator is a Hopper."""
    if not request.param or cuda.capability == HOPPER:
        yield {"wgmma": request.param}
        return
    if HAS_CARD:
        pytest.skip("this card has no wgmma")
    from tests.engines.cuda import fake_driver

    with fake_driver.installed(cuda._replace(capability=HOPPER)):
        yield {"wgmma": True}


def line(batch, heads, shared, queries, keys, size, options=BF16):
    shapes = (heads, queries, size), (shared, size, keys), (shared, keys, size)
    return f"--sdpa {options} " + ":".join("x".join(map(str, (batch, *own))) for own in shapes)


def assert_right(problem, schedule=None):
    result = check(pl.prepare(problem, engine="cuda", schedule=schedule))
    assert result.passed, f"{schedule} on {problem}: {result.message}"


def random_problem(rng, suits_wgmma):
    pick, growth = rng.choice, 5 if HAS_CARD else 1
    batch, shared, group = pick([1, 2] if HAS_CARD else [1]), pick([1, 2]), pick([1, 1, 2, 3])
    queries, keys = pick([1, 5, 16 * growth, 37 * growth]), pick([1, 24, 75, 136]) * growth
    depth = pick([1, 8, 20, 32, 64, 80, 256 if HAS_CARD else 16])
    columns, heads = pick([depth, depth, 5, 48]), shared * group
    types = ["bf16", "bf16", "f16", "f32", "bf16:f32:f16:f32"]
    if suits_wgmma:
        columns, types = pick([50, 64, 128, 192 if HAS_CARD else 64]), ["bf16", "f16"]
    shapes = [
        (batch, heads, queries, depth),
        (pick([batch, 1]), shared, depth, keys),
        (batch, pick([shared, shared, 1, heads]), keys, columns),
    ]
    options = [f"--dt={pick(types)}"]
    options += [f"--{t}tag={pick(['abcd', 'abcd', 'acbd', 'abdc', 'acdb'])}" for t in "qvd"]
    options += [f"--ktag={pick(['abcd', 'abdc', 'adbc'])}", f"--mask={pick(['none', *CAUSAL])}"]
    if mask_type := pick([None, None, None, "f32", "bf16", "u8"]):
        options[-1] = f"--mask={pick(['buffer', *CAUSAL])} --mdt={mask_type}"
        shapes.append([pick([size, size, 1]) for size in (batch, heads, queries, keys)])
    options += [f"--scale={pick(['library', 'library', 'mul:-0.7', 'div:3'])}"]
    dims = ":".join("x".join(map(str, shape)) for shape in shapes)
    return pl.parse(f"--sdpa {' '.join(options)} {dims}")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10 * SCALE))
def test_random_problems_with_random_schedules(seed, wgmma):
    rng = random.Random(seed)
    problem = random_problem(rng, wgmma["wgmma"])
    assert_right(problem, random_schedule(rng, problem, "cuda", turns=seed % 2 * 4, fixed=wgmma))


@pytest.mark.parametrize(
    ("problem", "schedule"),
    [
        (line(1, 2, 1, 40, 150, 32, f"{BF16} --mask=causal_bottom_right"), {"queries": 128}),
        (line(1, 4, 1, 1, 330, 16, "--dt=f16"), {"keys": 16, "split_k": 11}),
        (line(1, 3, 3, 20, 40, 12, "--mask=causal_top_left"), {"keys": 16, "stages": 1}),
    ],
)
def test_each_path(problem, schedule, cuda):
    assert_right(problem, schedule)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "schedule"),
    [
        (line(1, 1, 1, 64, 64, 64), {}),
        (line(1, 1, 1, 70, 300, 128), {"queries": 128, "keys": 128}),
        (line(1, 1, 1, 20, 136, 128, "--dt=f16 --vtag=abdc"), {"keys": 128}),
        (line(1, 2, 1, 40, 330, 64, f"{BF16} --mask=causal_top_left"), {"keys": 64, "split_k": 2}),
        (line(1, 1, 1, 90, 20, 64, f"{BF16} --mask=causal_bottom_right"), {"stages": 3}),
    ],
    ids=["one_step", "two_panels", "transposed", "an_empty_part", "rows_that_see_nothing"],
)
def test_both_instructions_read_every_tile(problem, schedule, wgmma):
    assert_right(problem, schedule | wgmma)


@pytest.mark.slow
def test_the_totals_follow_scores_that_keep_growing(wgmma):
    """Only some rows grow, so the threads of a warp disagree on whether to scale."""
    job = pl.prepare(line(1, 1, 1, 64, 320, 64), engine="cuda", schedule=wgmma)
    rng, query, key = np.random.default_rng(0), np.zeros((64, 64)), np.zeros((64, 320))
    query[:, 0], key[0] = rng.integers(-2, 3, 64), np.arange(320) // 4
    value = rng.integers(-4, 5, (320, 64))
    for name, numbers in {"query": query, "key": key, "value": value}.items():
        job.memories[name].fill(numbers[None, None])
    job()
    weights = np.exp(query @ key / 8)
    expected = weights @ value / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(np.float32(job.outputs()["dst"][0, 0]), expected, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    "problem",
    [
        line(0, 2, 2, 20, 9, 8),
        line(1, 2, 2, 0, 9, 8),
        line(1, 2, 2, 20, 0, 8),
        "--sdpa 2x3x4x2x8:2x1x2x8x9:1x3x4x9x5",
        "--sdpa --dt=bf16 --strides=9x1:1x8:9x1:9x1: 20x8:8x9:9x8",
        line(1, 4, 2, 20, 9, 8, "--ktag=aBcd8b --dtag=abCd8c"),
    ],
)
def test_unusual_problems(problem, cuda):
    assert_right(problem)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_rows_that_see_little_or_nothing_and_scores_that_are_huge(dtype, cuda):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(n, 8)).astype(dtype) for n in (4, 400, 400))
    mask = np.full((4, 400), -np.inf, np.float32)
    mask[1], mask[2, -1], mask[3, 0] = np.finfo(np.float32).min, 0, 0
    got, tolerance = pl.attention(q, k, v, mask, engine="cuda"), 4 * np.finfo(dtype).eps
    np.testing.assert_array_equal(got[0], 0)
    np.testing.assert_allclose(got[1:], [v.mean(0), v[-1], v[0]], tolerance, tolerance)
    got = pl.attention(q, k, v, scale=1e12, engine="cuda")
    np.testing.assert_allclose(got, v[(np.float64(q) @ k.T).argmax(1)], tolerance)
    k[300, 3] = np.nan
    assert np.isnan(pl.attention(q, k, v, engine="cuda")).all()


@pytest.mark.slow
def test_a_card_without_cp_async_gets_the_same(emulated):
    from tests.engines.cuda import fake_driver

    with fake_driver.installed(T4):
        assert_right(line(1, 2, 1, 20, 70, 16))


@pytest.mark.parametrize(
    ("problem", "schedule"),
    [
        (line(2, 8, 8, 1100, 1100, 128, f"{BF16} --mask=causal_top_left"), {}),
        (line(8, 12, 12, 512, 512, 64), {}),
        (line(1, 32, 8, 1, 8200, 128), {}),
        (line(2, 8, 2, 300, 1000, 128, "--dt=f16"), {"queries": 256, "stages": 4}),
        (line(2, 8, 2, 300, 1000, 128), {"queries": 128, "keys": 128, "stages": 3}),
        (line(2, 4, 4, 300, 1000, 96, "--ktag=abdc --mask=causal_bottom_right"), {}),
    ],
)
def test_a_full_card_waits_for_its_copies(problem, schedule, gpu, wgmma):
    """The emulator copies at once, so only a card can show a wait that is missing."""
    try:
        assert_right(problem, schedule | wgmma)
    except ImpossibleSchedule as refusal:
        pytest.skip(str(refusal))


@pytest.mark.slow
@pytest.mark.parametrize(("card", "uses_wgmma"), [(A100, False), (H100, False), (H100, True)])
@pytest.mark.parametrize("size", [64, 128])
def test_the_usual_head_sizes_spill_nothing(card, uses_wgmma, size, missing):
    if reason := driver.why_no_compiler():
        missing(reason)
    for problem in line(8, 16, 16, 4096, 4096, size), line(1, 32, 8, 1, 32768, size):
        for kernel in planned(problem, None, {"wgmma": uses_wgmma}, card)._plan.kernels:
            report = compiler.assemble(kernel).report
            assert " 0 bytes spill stores" in report
            assert "Performance Loss" not in report, report  # as when it serializes wgmma


def test_every_card_has_a_tile_for_every_head_size():
    for card, size, dtype in itertools.product([T4, A100, H100], [1, 80, 256], ["f32", "bf16"]):
        problem = line(8, 16, 16, 999, 999, size, f"--dt={dtype} --mask=buffer")
        (call,) = planned(problem, None, card=card)._plan.calls
        assert call.shared_bytes <= card.shared_bytes


def test_hopper_takes_wgmma_wherever_it_fits():
    def is_taken(queries, size, card=H100, schedule=None):
        return planned(line(8, 16, 16, queries, 999, size), None, schedule, card).schedule["wgmma"]

    assert all(is_taken(queries, size) for queries in (33, 999) for size in (64, 128, 256))
    assert not any([is_taken(32, 128), is_taken(999, 80), is_taken(999, 128, A100)])
    assert not is_taken(999, 128, schedule={"keys": 32})


def test_new_lengths_and_a_causal_mask_need_no_new_kernel():
    causal = line(5, 32, 8, 777, 3001, 128, f"{BF16} --mask=causal_bottom_right")
    first, second = (planned(own, None) for own in (line(8, 16, 16, 4096, 4096, 128), causal))
    assert first._plan.kernels == second._plan.kernels


def test_only_few_rows_are_split_and_scratch_does_not_grow_with_the_keys():
    short, long = (planned(line(1, 32, 8, 1, keys, 128), None) for keys in (2**15, 2**20))
    assert short._plan.calls[0].blocks >= H100.multiprocessors
    assert 0 < long.scratch_bytes <= 1.1 * short.scratch_bytes
    assert planned(line(1, 2, 2, 2**18, 2**18, 128), None).scratch_bytes == 0
    summary = short._plan.outline().summary
    assert "4 heads share" in summary
    assert "merges" in summary


@pytest.mark.parametrize(
    ("problem", "schedule", "reason"),
    [
        (line(1, 1, 1, 4, 4, 4, "--dt=f64"), None, "takes no f64"),
        (line(1, 1, 1, 4, 4, 257), None, "head sizes of 1 to 256"),
        (line(1, 1, 1, 999, 999, 128), {"queries": 48}, "it takes 16, 32"),
        (line(1, 1, 1, 999, 999, 128), {"queries": 64, "warps": 8}, "16 or 32 queries"),
        (line(1, 1, 1, 999, 999, 256), {"queries": 256}, "impossible"),
        (line(1, 1, 1, 999, 999, 128), {"keys": 128, "stages": 4}, "shared memory"),
        (line(1, 1, 1, 999, 999, 80), {"wgmma": True}, "multiple of 64"),
        (line(1, 1, 1, 999, 999, 64, "--dt=f32"), {"wgmma": True}, "all in bf16"),
        (line(1, 1, 1, 999, 999, 64), {"wgmma": True, "keys": 32}, "64 or 128 keys"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_reason(problem, schedule, reason):
    with pytest.raises(pl.Unimplemented, match=reason):
        planned(problem, None, schedule)
