"""Every schedule that the CPU's planners accept is right, and the others are refused."""

import random

import numpy as np
import pytest

import primlab as pl
from primlab import host
from primlab.engines.cpu.target import current_target
from primlab.errors import ImpossibleSchedule
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_layers import layer_problems
from tests.engines.cpu.random_problems import matmul_problems, stream_problems
from tests.engines.cpu.random_rows import row_problems
from tests.engines.cpu.random_stencils import STENCILS, stencil_problems
from tests.engines.cpu.random_winograd import winograd_problems
from tests.engines.cpu.targets import ISAS, SCALE
from tests.engines.random_schedules import random_schedule

MATMUL = "--matmul 100x200:200x120"
FAMILIES = {
    "matmul": matmul_problems,
    "layer": lambda seed: layer_problems(seed, 2),
    "winograd": lambda seed: winograd_problems(seed, 2),
    "stencil": lambda seed: stencil_problems(list(STENCILS)[seed % len(STENCILS)], seed, 3),
    "other": lambda seed: [*list(stream_problems(seed))[:1], *row_problems("reduction", seed)],
}
CONTRACTIONS = [
    MATMUL,
    "--matmul --wtag=ab 3x200:200x120",
    "--matmul --dt=u8:s8:s32 100x200:200x2",
    "--matmul --dt=f32:s4:f32 --attr-fpmath=strict:true 7x200:200x120",
    "--conv mb2ic16ih14oc48kh3ph1",
    "--conv --dir=BWD_D mb2ic48ih14oc32kh3sh2ph1",
    "--conv --dir=BWD_W mb2ic16ih14oc48kh3ph1",
    "--conv --alg=wino mb2ic64ih14oc48kh3ph1",
    "--conv g64mb2ic64ih14oc64kh3ph1",
    "--conv --dir=BWD_W g64mb2ic64ih14oc64kh3ph1",
]


def assert_any_schedule_is_right(family, seed):
    rng = random.Random(seed)
    for problem in FAMILIES[family](seed):
        problem = problem.replace(ctx_exe=rng.choice("123"))
        assert_right(problem, schedule=random_schedule(rng, problem, impl="simd"))


@pytest.mark.parametrize(
    ("family", "seed"),
    [
        pytest.param(family, seed, marks=[pytest.mark.slow] * (seed > 0 or family != "layer"))
        for seed in range(2 * SCALE)
        for family in FAMILIES
    ],
)
def test_any_schedule_is_right(family, seed, use_isa):
    use_isa(ISAS[seed % 2 * 2])
    assert_any_schedule_is_right(family, seed)


@pytest.mark.parametrize("line", CONTRACTIONS)
def test_four_knobs_change_what_runs(line):
    def what_runs(pd):
        outline = pd._plan.outline()
        return (
            pd._plan.routines,
            outline.summary,
            [(nest.caption, nest.steps) for nest in outline.nests],
        )

    line = pl.parse(line).replace(ctx_exe="2")
    usual, working = pl.create(line), set()
    for name, knob in usual.knobs.items():
        assert knob.value == usual.schedule[name] in knob.choices
        for value in set(knob.choices) - {knob.value}:
            pd = pl.create(line, schedule={name: value})
            assert (pd.impl, pd.schedule[name]) == (usual.impl, value)
            assert pd.cache_blob_id.compare(usual.cache_blob_id).differences.keys() >= {"schedule"}
            working |= {name} if what_runs(pd) != what_runs(usual) else set()
    assert len(working) >= 4


@pytest.mark.parametrize(
    ("line", "schedule", "reason"),
    [
        (MATMUL, {"blok_k": 64}, "did you mean block_k"),
        (MATMUL, {"block_k": "64"}, "a whole number"),
        (MATMUL, {"block_k": 64.0}, "a whole number"),
        (MATMUL, {"tile_m": True}, "a whole number"),
        (MATMUL, {"tile_m": 0}, "a whole number"),
        (MATMUL, {"block_k": 50}, "multiple of 16, such as 64"),
        (MATMUL, {"block_k": 1 << 40}, "at most"),
        (MATMUL, {"tile_m": 12, "tile_n": 64}, "registers"),
        (MATMUL, {"loop_order": "kmn"}, "'mnk', 'nmk'"),
        (MATMUL, {"threads": 10_000}, "may use"),
        (MATMUL, {"split_k": 3, "block_k": 64}, "fill only 2"),
        (MATMUL, ["block_k"], "is a dict"),
        ("--matmul --wtag=ab 100x200:200x120", {"pack_wei": False}, "cannot read"),
        ("--matmul --stag=ba 100x200:200x120", {"tile_m": 5}, "must divide 48"),
        ("--matmul --wtag=ab 3x200:200x120", {"tile_m": 4}, "unknown knob"),
        ("--matmul 4096x100000:100000x4096", {"block_m": 4096, "block_n": 4096}, "cancelled"),
        ("--conv --dir=BWD_W g8mb64ic8ih99oc8kh3", {"block_h": 1, "block_w": 1}, "drift"),
        ("--matmul --impl=ref 4x4:4x4", {"threads": 1}, "no knobs"),
    ],
)
def test_an_impossible_schedule_is_refused_with_the_reason(line, schedule, reason):
    with pytest.raises(ImpossibleSchedule, match=reason):
        pl.create(line, schedule=schedule)


def test_one_side_of_the_tile_makes_room_for_the_other():
    target = current_target()
    pd = pl.create(MATMUL, schedule={"tile_m": np.int64(target.registers - 2)})
    assert pd.schedule["tile_n"] == target.lanes
    assert type(pd.schedule["tile_m"]) is int


@pytest.mark.parametrize("schedule", [{"block_k": 16}, {"block_k": 4096, "split_k": 3}])
def test_a_long_sum_stays_accurate(schedule):
    k = 300_000
    inputs = {"src": np.full((9, k), 0.1, "f4"), "wei": np.ones((k, 9), "f4")}
    dst = pl.run(f"--matmul --wtag=ab 9x{k}:{k}x9", inputs, schedule=schedule)["dst"]
    np.testing.assert_allclose(dst, k * float(np.float32(0.1)), rtol=1e-4)


def test_the_other_phases_follow_what_was_changed():
    pd = pl.create("--conv --dir=BWD_D mb2ic48ih14oc32kh3sh2ph1", schedule={"block_k": 16})
    assert [kernel.blocking.blocks.depth for kernel in pd._plan.passes] == [16] * 4


def test_the_primitive_cache_and_blobs_tell_schedules_apart():
    usual, changed = pl.create(MATMUL), pl.create(MATMUL, schedule={"block_k": 32})
    pl.primitive_cache.clear()
    blob = pl.Primitive(usual).blob
    pl.Primitive(changed), pl.Primitive(pl.create(MATMUL, schedule=changed.schedule))
    assert (pl.primitive_cache.misses, pl.primitive_cache.hits) == (2, 1)
    with pytest.raises(pl.InvalidArguments):
        pl.Primitive(changed, blob)


def test_run_time_dims_keep_what_was_asked():
    line = "--matmul --wtag=ab --runtime_dims_masks=1:0 40x200:200x120"
    inputs = {"src": np.ones((77, 200), "f4"), "wei": np.ones((200, 120), "f4")}
    assert (pl.run(line, inputs, schedule={"block_k": 32})["dst"] == 200).all()
    inputs["src"] = inputs["src"][:2]
    with pytest.raises(ImpossibleSchedule, match="loop_order"):
        pl.run(line, inputs, schedule={"loop_order": "mnk"})


@pytest.mark.parametrize("line", ["--eltwise 64x9999", "--softmax 640x999", "--pool ic64ih99kh3"])
def test_the_other_kernels_have_their_split_over_threads(line):
    threads = min(2, host.max_threads())
    problem = pl.parse(line).replace(ctx_exe=str(threads))
    assert pl.create(problem).schedule["threads"] == threads
    assert pl.create(problem, schedule={"threads": 1})._plan.passes[0].threads == 1
