import contextlib
import itertools
import math

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cuda import compiler, driver
from primlab.engines.cuda.card import AMPERE, HOPPER, Card
from primlab.engines.cuda.plan import CudaPlan
from primlab.engines.cuda.reduce.plan import Reduce
from primlab.engines.cuda.reduce.shapes import Path
from tests.engines.cpu import random_rows
from tests.engines.cpu.standardize import Standardize
from tests.engines.cuda.on_card import assert_right
from tests.engines.softmax_cases import RARE, assert_extremes_match

HAS_GPU = not driver.why_unavailable()


BF16 = "--sdt=bf16 --ddt=bf16"


def made_up(capability=HOPPER):
    return Card("made up", capability, 132, 163 << 10, 40 << 20)


def planned(line, capability=HOPPER):
    return Reduce(pl.parse(line).describe().passes()[0], made_up(capability))


def emulating(card):
    from tests.engines.cuda import fake_driver

    return fake_driver.installed(card)


@pytest.fixture
def clusters(cuda):
    """A card that has them: the real one if it does."""
    with contextlib.nullcontext() if cuda.cluster_blocks > 1 else emulating(made_up()):
        yield


def long_shapes(rng, rank):
    for lengths in [4096, 5000, 7001], [20_000, 50_001]:
        dims = [rng.choice([1, 2, 3, 4, 8]) for _ in range(rank)]
        dims[rng.randrange(rank)] = rng.choice(lengths)
        if math.prod(dims) < 2_000_000:
            yield dims


@pytest.mark.parametrize("seed", range(20 if HAS_GPU else 1))
@pytest.mark.parametrize(
    "kind", random_rows.KINDS if HAS_GPU else ["softmax", "reduction", "lnorm", "standardize"]
)
def test_random_problems_agree_with_the_reference(kind, seed, cuda):
    for problem in random_rows.row_problems(kind, seed):
        assert_right(problem)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("kind", ["reduction", "lnorm", "gnorm", "l2norm", "standardize"])
def test_random_problems_with_a_long_dim(kind, seed, gpu, monkeypatch):
    monkeypatch.setattr(random_rows, "shapes", long_shapes)
    for problem in random_rows.row_problems(kind, seed):
        assert_right(problem)


@pytest.mark.parametrize("line", RARE if HAS_GPU else RARE[:-2])
def test_rare_cases(line, cuda):
    assert_right(f"--softmax {line}")


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("--softmax --inplace=true 99x21", Path.staged),
        ("--reduction 99x21:99x1", Path.staged),
        ("--softmax --sdt=bf16 --ddt=bf16 --inplace=true {many}x20001", Path.kept),
        ("--lnorm --dir=BWD_D --dt=bf16 --inplace=true {many}x9000", Path.kept),
        ("--lnorm --flags=CH {many}x{long}", Path.alone),
        ("--reduction --alg=max 3x2000:3x1", Path.alone),
        ("--softmax --attr-post-ops=add:f32:per_oc 1x{long}", Path.split),
        ("--lnorm --flags=CH 1x{long}0", Path.split),
        ("--reduction --attr-post-ops=sum 30000x8:1x8", Path.split),
        ("--bnorm mb9ic2ih50", Path.split),
    ],
)
def test_rows_that_do_not_go_straight_to_registers(line, path, cuda):
    long = 30000 * cuda.cluster_blocks + 1
    job = assert_right(line.format(many=cuda.multiprocessors // 2, long=long))
    assert job.pd._plan.passes[0].nests[0].path is path


@pytest.mark.parametrize(
    "line",
    [
        f"--softmax {BF16} --inplace=true 3x50257",
        "--lnorm --flags=CH 2x20001",
        *(
            pytest.param(line, marks=pytest.mark.slow)
            for line in [
                "--softmax --alg=LOGSOFTMAX 9x128256",
                f"--softmax {BF16} --dir=BWD_D 3x32000",
                "--softmax --sdt=f64 --ddt=f64 2x9001",
                "--softmax --sdt=s8 --ddt=u4 --attr-scales=src:common:16 3x40003",
                "--softmax --sdt=bf16 --attr-post-ops=add:f32:per_oc 3x20001",
                "--softmax --stag=ba --dtag=ab 3x20001",
                "--softmax --axis=1 33x600x68",
                f"--softmax {BF16} --axis=1 64x601x35",
                "--lnorm --dir=BWD_D --dt=bf16 --inplace=true 3x20000",
                "--gnorm --dt=bf16 --flags=CH --attr-post-ops=swish:1 g2mb2ic20ih64",
                "--gnorm --flags=CH g2mb2ic12ih55",
            ]
        ),
    ],
)
def test_rows_that_a_cluster_holds(line, clusters):
    (call,) = assert_right(line).pd._plan.calls
    assert call.cluster > 1


@pytest.mark.slow
@pytest.mark.parametrize("alg", ["SOFTMAX", "LOGSOFTMAX"])
def test_infinite_and_huge_values_in_a_cluster(alg, clusters):
    assert_extremes_match("cuda", 20001, 1, alg)


@pytest.mark.slow
def test_statistics_of_a_cluster(clusters):
    assert_true_statistics(pl.LayerNorm((3, 40001)), 1)


def test_a_cluster_gives_the_same_bits_each_time(gpu):
    """All the rows are alike, and every fourth is aligned alike."""
    x = np.tile(np.random.default_rng(0).standard_normal(50257, np.float32), (512, 1))
    first, second = (pl.softmax(x, engine="cuda") for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first[4:], first[:-4])


@pytest.mark.parametrize("capability", [(7, 5), AMPERE, HOPPER, (12, 0)])
def test_every_turn_has_a_block_that_the_card_can_run(capability):
    card = made_up(capability)
    for rows, length in itertools.product([1, 70, 9999], [9001, 32000, 50257, 151936, 262144]):
        (nest,) = planned(f"--softmax {rows}x{length}", capability).nests
        turn = nest.groups.members * math.prod(nest.structure.shape)
        assert (nest.parts - 1) * nest.turns * turn < length < nest.parts * nest.turns * turn + 4
        for call in nest.calls:
            assert call.cluster <= card.cluster_blocks
            assert call.shared_bytes <= card.shared_bytes // 2
        if capability == HOPPER and rows > 1:
            assert nest.path is Path.kept


@pytest.mark.slow
def test_a_card_with_no_asynchronous_copy_keeps_rows(emulated):
    with emulating(emulated.card._replace(capability=(7, 5))):
        plan = assert_right("--softmax 3x17001").pd._plan
        assert plan.passes[0].nests[0].path is Path.kept
        assert "cp.async" not in compiler.ptx(plan.calls[0].kernel)


@pytest.mark.parametrize("length", [257, 263, 1031])
def test_rows_that_start_and_end_anywhere_in_a_run(length, cuda):
    assert_right(f"--softmax {BF16} --inplace=true 9x{length}")


@pytest.mark.parametrize(
    ("options", "is_one"),
    [
        ("g32mb16ic320ih64", True),
        ("--tag=axb g32mb16ic320ih64", False),
        ("--tag=aBx16b g32mb16ic320ih64", False),
        ("g1mb16ic320ih64", False),
    ],
)
def test_a_group_norm_is_one_launch_if_the_chip_holds_a_group(options, is_one):
    plan = CudaPlan(pl.parse(f"--gnorm --flags=CH {options}").describe(), 1, made_up(), "rows")
    assert (len(plan.calls) == 1) == is_one


@pytest.mark.parametrize(("length", "axis"), [(301, 1), (5000, 0)])
def test_infinite_and_huge_values(length, axis, cuda):
    for alg in ["SOFTMAX", "LOGSOFTMAX"] if HAS_GPU else ["SOFTMAX"]:
        assert_extremes_match("cuda", length, axis, alg)


def assert_true_statistics(problem, axes):
    """The mean is ten thousand times the deviation, and drifts along the tensor."""
    x = np.random.default_rng(0).standard_normal(problem.dims[0], np.float32)
    x += np.linspace(1e4, 1e4 + 3, x.size, dtype=np.float32).reshape(x.shape)
    got = pl.run(problem, {"src": x}, engine="cuda")
    mean, variance = x.mean(axes, np.float64), x.var(axes, np.float64)
    np.testing.assert_allclose(got["mean"], mean, 1.2e-7)
    np.testing.assert_allclose(got["variance"], variance, 2e-6)


@pytest.mark.parametrize("dims", [(3, 1000), (1, 40000)])
def test_statistics_of_data_with_a_large_mean(dims, cuda):
    assert_true_statistics(pl.LayerNorm(dims), 1)


@pytest.mark.parametrize(
    ("line", "axes"),
    [
        ("--lnorm 1x100000000", 1),
        ("--bnorm mb100ic1ih1000", (0, 2, 3)),
        ("--bnorm --tag=axb mb25ic4ih1000", (0, 2, 3)),
    ],
)
def test_statistics_of_a_hundred_million_elements(line, axes, gpu):
    assert_true_statistics(pl.parse(line), axes)


@pytest.mark.parametrize("shape", [(10**8, 1), (10**7, 12)])
def test_a_long_sum_is_accurate_and_the_same_each_time(shape, gpu):
    problem = pl.Reduction(shape, (1, shape[1]), alg="mean")
    inputs = {"src": np.full(shape, 10000.1, np.float32)}
    first, second = (pl.run(problem, inputs, engine="cuda")["dst"] for _ in range(2))
    np.testing.assert_allclose(first, 10000.1, 2e-6)
    np.testing.assert_array_equal(first, second)


def test_a_thread_that_takes_hundreds_of_turns(cuda):
    line = f"--lnorm --dt=f64 {cuda.multiprocessors // 2}x1100000"
    assert assert_right(line).pd._plan.passes[0].nests[0].turns > 256


@pytest.mark.parametrize(
    "line", ["--reduction {n}x64:1x64", "--reduction 4x{n}:4x1", "--lnorm 3x{n}"]
)
def test_the_card_is_filled_and_scratch_does_not_grow(line):
    for plan in (planned(line.format(n=n)) for n in (10**7, 10**9)):
        assert plan.calls[0].blocks >= 250
        assert plan.scratch_bytes < 1 << 20


@pytest.mark.parametrize(
    "line",
    [
        "--softmax --attr-post-ops=mul:f32:1 3x301",
        "--softmax --attr-post-ops=mul:f32:1 3x260",
        "--softmax 2x21x12",
        "--softmax 12x9",
        "--reduction 3x5x8:1x5x1",
    ],
)
def test_the_picture_of_a_warp_is_what_its_threads_do(line, assert_true_picture):
    plan, arguments = planned(line), pl.parse(line).describe().args
    sizes = {name: argument.md.size for name, argument in arguments.items()}
    assert_true_picture(plan.calls, sizes, plan.warp_accesses())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--lnorm 64x768", "64 threads share each row. It is read once, and held in registers."),
        ("--softmax 999x50000", "read once, and held in shared memory. A cluster of 7 blocks"),
        ("--softmax 999x500000", "It is read twice."),
        ("--reduction 99999x64:1x64", "not kept. A second launch merges"),
    ],
)
def test_a_pass_tells_how_it_reads_its_rows(line, words):
    assert words in planned(line).outline("nc").summary


def test_sizes_share_a_kernel():
    calls = [planned(f"--softmax --axis=3 {dims}").calls for dims in ("2x12x9x128", "8x3x77x2048")]
    assert len({call.kernel for (call,) in calls}) == 1


def test_too_many_rows_are_declined():
    with pytest.raises(pl.Unimplemented, match="not 4294967296 of 2: use the cpu engine"):
        planned("--softmax --axis=2 --sdt=u8 --ddt=u8 65536x65536x2")


@pytest.mark.parametrize("tag", ["abx", "adbc"])
def test_rows_of_several_extents_that_are_stored(tag, cuda):
    """In adbc, four elements of a row are followed by four of the next."""
    for dims in (2, 3, 4, 700), (2, 3, 4, 6000):
        assert_right(Standardize(dims, mask=0b1100, stag=tag))


@pytest.mark.parametrize("capability", [AMPERE, HOPPER])
def test_cubins_move_16_bytes_at_once_and_spill_nothing(capability, emulated):
    (call,) = planned("--softmax --sdt=bf16 --ddt=bf16 512x1024", capability).calls
    ptx = compiler.ptx(call.kernel)
    assert ptx.count("ld.global") == ptx.count("ld.global.v4") == ptx.count("st.global.v4") == 4
    assert " 0 bytes spill stores" in compiler.assemble(call.kernel).report
