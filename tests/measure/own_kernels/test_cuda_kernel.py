"""A `@cuda.jit` kernel in a race: in the simulator, on the fake driver, and on a real card."""

import ctypes
import functools
import threading

import numpy as np
import pytest
from numba import cuda, float32

import primlab as pl
from primlab.engines.cuda import driver
from primlab.ladders.source import kernel_from, source_of
from primlab.measure.own_kernels import cuda_kernel
from primlab.measure.own_kernels.cuda_kernel import CudaKernel
from primlab.runtime.grids import launch_of
from primlab.runtime.races import DataRace
from primlab.runtime.simulator import simulate
from tests.engines.cuda.conftest import emulated, gpu  # noqa: F401

COPY = "--reorder --stag=ba --dtag=ab 9x35"
pytestmark = pytest.mark.filterwarnings("ignore:.*low occupancy")


@cuda.jit
def bare(src, dst):
    j, i = cuda.grid(2)
    if i < dst.shape[0] and j < dst.shape[1]:
        dst[i, j] = src[i, j]


@cuda.jit
def rows_along_x(src, dst):
    i, j = cuda.grid(2)
    if i < dst.shape[0] and j < dst.shape[1]:
        dst[i, j] = src[i, j]


@pl.launch(grid=lambda dst: (dst.shape[1] / 32, len(dst)), block=32)
@cuda.jit
def no_edge(src, dst):
    j, i = cuda.grid(2)
    dst[i, j] = 0


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(driver, "why_unavailable", lambda: "the test has none")


@pytest.fixture
def unguarded(monkeypatch):
    monkeypatch.setattr(CudaKernel, "needs_guard", False)


def run(kernel, *arrays):
    simulate(launch_of(kernel, arrays), arrays)


def test_each_way_to_give_a_grid():
    arrays = [np.empty((9, 35))] * 2
    assert launch_of(no_edge, arrays)[1:3] == ((2, 9, 1), (32, 1, 1))
    assert launch_of(bare[(3, 4), 64, 0, 16], arrays)[:4] == (bare, (3, 4, 1), (64, 1, 1), 16)
    assert launch_of(bare, arrays)[1:3] == ((2, 2, 1), (32, 8, 1))
    assert launch_of(bare, [np.empty(257)] * 2)[1:3] == ((2, 1, 1), (256, 1, 1))
    assert launch_of(bare, [np.empty((2, 3, 9, 5))] * 2).grid == (1, 2, 6)


@pytest.mark.parametrize(
    ("grid", "block", "words"),
    [
        ((1, 65536), 1, "CUDA's largest"),
        (1, (64, 32), "1 to 1024 threads"),
        (1, 0, "1 to 1024 threads"),
        (-1, 1, "negative"),
        ((1, 1, 1, 1), 1, "one to three numbers"),
        (lambda out: out.size, 1, r"any of \(src, dst\)"),
    ],
)
def test_an_impossible_launch_is_refused(grid, block, words):
    kernel = pl.launch(grid, block)(cuda.jit(lambda src, dst: None))
    with pytest.raises(pl.PrimlabError, match=words):
        launch_of(kernel, [np.empty(3)] * 2)


def test_launch_marks_only_a_kernel_that_has_no_grid():
    with pytest.raises(pl.InvalidArguments, match="line above"):
        pl.launch(1, 1)(lambda src, dst: None)
    with pytest.raises(pl.InvalidArguments, match="has a grid already"):
        pl.launch(1, 1)(no_edge)


def test_a_warp_shuffles_while_the_others_wait_at_a_barrier():
    @cuda.jit(device=True)
    def warp_sum(value):
        for bit in range(5):
            value += cuda.shfl_down_sync(0xFFFFFFFF, value, 16 >> bit)
        return value

    @cuda.jit
    def kernel(src, dst):
        total = cuda.shared.array(1, float32)
        me = cuda.threadIdx.x
        if me >= 32:
            value = warp_sum(src[me])
            if cuda.laneid == 0:
                total[0] = value
        cuda.syncthreads()
        dst[me] = total[0]

    src, dst = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    run(kernel[1, 64], src, dst)
    assert set(dst) == {src[32:].sum()}


def test_a_missing_barrier_reads_no_number():
    @cuda.jit
    def kernel(dst):
        tile = cuda.shared.array(2, float32)
        tile[cuda.threadIdx.x] = 1
        dst[cuda.grid(1)] = tile[1]

    run(kernel[2, 2], dst := np.zeros(4))
    np.testing.assert_array_equal(dst, [np.nan, 1, np.nan, 1])


SHARED = "s = cuda.shared.array(64, float32); t = cuda.threadIdx.x; s[t] = t\n    "


def watch(body, grid=1):
    kernel = kernel_from(f"@cuda.jit\ndef k(dst):\n    {SHARED}{body}", pl.parse(COPY), "cuda")
    simulate(launch_of(kernel[grid, 64], [dst := np.zeros((2, 64))]), [dst], watched=[0])
    return dst


@pytest.mark.parametrize(
    ("body", "grid", "words"),
    [
        ("dst[0, 0] += 1", 1, r"reads an element that thread \(0, 0, 0\) writes on line 4"),
        ("dst[0, t] = s[0]", 1, "reads .* writes on line 3.*syncthreads"),
        ("cuda.syncthreads(); s[t] = s[(t + 1) % 64]", 1, "writes .* reads on line 4"),
        ("cuda.syncwarp(); dst[0, t] = s[t % 32]", 1, "reads .* writes on line 3"),
        ("dst[0][-1] = dst.T[63, 0] + 1", 1, "reads .* writes"),
        ("dst[1] = t", 1, "writes .* writes"),
        ("dst[0, t] += 1", 2, r"block \(0, 0, 0\) writes"),
        ("dst[0, t] = 0; cuda.syncthreads(); cuda.atomic.add(dst, (0, t), 1)", 2, "block"),
    ],
)
def test_a_race_is_found_though_taking_turns_hides_it(body, grid, words):
    with pytest.raises(DataRace, match=words):
        watch(body, grid)


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ("cuda.atomic.add(dst, (0, 0), 1)", 128),
        ("cuda.syncthreads(); dst[cuda.blockIdx.x, t] = s[63 - t]", 63),
        ("cuda.syncwarp(); dst[0, t] = s[t ^ 1]", 1),
        ("dst[0, 0] = 5; s[t] = dst[0, 0]", 5),
        ("dst[0, t] = cuda.ballot_sync(cuda.activemask(), t % 32 in (1, 2))", 6),
        ("dst[0, t] = cuda.any_sync(-1, t == 3) + 2 * cuda.all_sync(-1, t != 3)", 1),
        ("def wait(): cuda.syncthreads()\n    wait(); dst[0, t] = s[63]", 63),
        ("dst[0, t] = numba.cuda.gridsize(1)", 128),
    ],
)
def test_what_is_in_order_is_no_race(body, first):
    assert watch(body, 2)[0, 0] == first


def test_names_may_be_imported_from_cuda_and_one_that_is_not_simulated_is_declined():
    grid, barrier = cuda.grid, cuda.syncthreads

    @cuda.jit
    def kernel(dst):
        barrier()
        dst[grid(1)] = 1

    run(kernel[2, 2], dst := np.zeros(4))
    assert dst.all()
    for body in "cuda.nanosleep(1)", "cuda.cg.this_grid().sync()":
        with pytest.raises(pl.Unimplemented, match="the simulator lacks cuda"):
            watch(body)


@pytest.mark.slow
def test_the_first_run_reports_a_race_with_its_line():
    if not driver.why_unavailable():
        pytest.skip("only the simulator looks for races")

    @pl.launch(grid=1, block=8)
    @cuda.jit
    def racy(src, dst):
        if cuda.threadIdx.x == 0:
            dst[0] = 0
        cuda.syncthreads()
        dst[0] += src[cuda.threadIdx.x]

    row, _ = pl.bench("--reduction 8:1", [racy, "numpy"], times=1)
    assert row.status == "failed"
    assert "(dst[0] += src[cuda.threadIdx.x]): DataRace" in row.note


def test_an_error_names_its_thread_and_ends_those_that_wait():
    @cuda.jit
    def kernel(dst):
        dst[cuda.grid(1)] = 1
        cuda.syncthreads()

    before = set(threading.enumerate())
    with pytest.raises(IndexError) as caught:
        run(kernel[2, 4], np.zeros(7))
    assert caught.value.__notes__ == ["in thread (3, 0, 0) of block (1, 0, 0)"]
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.usefixtures("no_gpu", "unguarded")
def test_without_a_gpu_it_is_checked_and_not_timed(tmp_path):
    results = pl.bench(COPY, [bare, bare[(2, 9), 32], rows_along_x, "numpy"], times=1)
    first, configured, wrong, numpy = results
    for row in first, configured:
        assert (row.status, row.timing, row.impl, row.card) == ("checked", None, "simulator", "")
    assert wrong.status == "wrong"
    assert "@pl.launch" in wrong.note
    assert numpy.timing
    assert "not timed" in str(results)
    assert "not timed" in results._repr_html_()
    for ending in "json", "csv":
        results.save(tmp_path / f"results.{ending}")
    assert pl.Results.load(tmp_path / "results.json").rows == results.rows


@pytest.mark.usefixtures("no_gpu", "unguarded")
def test_a_copy_the_wrong_way_does_not_pass():
    @cuda.jit
    def swapped(dst, src):
        bare(dst=dst, src=src)

    row, _ = pl.bench(COPY, [swapped[(2, 9), 32], "numpy"], times=1)
    assert (row.status, "writes to src" in row.note) == ("wrong", True)


@pytest.mark.usefixtures("no_gpu", "unguarded")
def test_a_race_with_nothing_timed_still_shows():
    results = pl.bench(COPY, bare, cache="both", roofline=True)
    assert [row.status for row in results] == ["checked"] * 2
    assert "not timed" in results._repr_html_()


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    "line", ["--matmul 4096x4096:4096x4096", "--matmul 1x9999:9999x1", "--conv mb8ic64ih56oc64kh3"]
)
def test_a_large_problem_is_refused_with_a_shape_that_fits(line):
    with pytest.raises(pl.Unimplemented, match="too large for numba's simulator") as caught:
        pl.bench(line, pl.ladder(line, "cuda"))
    _, smaller = str(caught.value).split("try ")  # once, for all the rungs
    assert not CudaKernel(pl.parse(smaller), pl.ladder(smaller, "cuda")["naive"]).is_timed


@pytest.mark.usefixtures("no_gpu", "unguarded")
def test_a_large_grid_is_refused():
    (row,) = pl.bench(COPY, bare[1000, 256])
    assert row.status == "declined"
    assert "256,000 threads" in row.note


@pytest.mark.usefixtures("unguarded")
def test_on_a_card_it_gets_the_cards_bytes_and_clock(emulated, monkeypatch):  # noqa: F811
    """The fake card's addresses are the host's, so the simulator can stand in for the launch."""

    def on_fake_card(interface, owner):
        address = interface["data"][0]
        data = (ctypes.c_char * len(emulated.allocations[address])).from_address(address)
        return np.ndarray(interface["shape"], interface["typestr"], data, 0, interface["strides"])

    monkeypatch.setattr(cuda, "from_cuda_array_interface", on_fake_card)
    monkeypatch.setattr(
        cuda_kernel, "_compiled", lambda *given: functools.partial(simulate, *given)
    )
    (row,) = pl.bench(COPY, bare, times=1)
    assert (row.status, row.card, row.impl) == ("checked", emulated.card.name, "numba-cuda")
    assert row.timing
    assert row.transfer_s
    assert any("delay" in kernel.name for kernel, _ in emulated.launches)


@pytest.mark.slow
def test_the_first_run_finds_a_bad_index_and_the_others_race_on():
    """On a card if there is one, or else in the simulator."""
    failed, *others = pl.bench(COPY, [no_edge, bare, bare[(2, 9), 32]], times=1)
    assert failed.status == "failed"
    assert "(dst[i, j] = 0)" in failed.note
    assert "out of bounds for axis 1" in failed.note
    for row in others:
        assert (row.status, bool(row.timing)) == ("checked", not driver.why_unavailable())
        assert "no guard" not in row.note


@pytest.mark.slow
def test_a_typing_error_shows_with_or_without_a_gpu(missing):
    if reason := driver.why_no_compiler():
        missing(reason)

    @cuda.jit(device=True)
    def same(x):
        return x

    @cuda.jit
    def mine(src, dst):
        dst[0, 0] = same(src[0, 0]) + len(src.tolist())  # Python would run it

    edited = kernel_from(source_of(pl.ladder(COPY, "cuda")["naive"]) + "#", pl.parse(COPY), "cuda")
    failed, right = pl.bench(COPY, [mine, edited], times=1)
    assert (failed.status, right.status) == ("failed", "checked")
    assert "(dst[0, 0] = same(" in failed.note
    assert "Unknown attribute 'tolist'" in failed.note


@pytest.mark.slow
def test_each_slip_of_a_learner_is_told_with_its_line(missing):
    if reason := driver.why_no_compiler():
        missing(reason)
    slips = {
        "t = np.zeros(3)": "numba has no zeros",
        "dst[:] = src + 1": "cannot make an array",
        "t = cuda.shared.array(len(src), float32)": "must be a constant",
        "t = cuda.threadidx.x": "no attribute 'threadidx'",
        "dst[0, 0] = np.exp(src[0, 0])": "no np.exp here",
    }
    sources = {slip: f"@cuda.jit\ndef k(src, dst):\n    n = 0\n    {slip}" for slip in slips}
    kernels = {slip: kernel_from(own, pl.parse(COPY), "cuda") for slip, own in sources.items()}
    *rows, _ = pl.bench(COPY, kernels | {"numpy": "numpy"}, times=1)
    for row, (slip, words) in zip(rows, slips.items(), strict=True):
        assert row.note.startswith(f"line 4 ({slip}): ")
        assert words in row.note


def test_more_shared_memory_than_a_gpu_gives_is_an_error():
    watch("cuda.shared.array(12_288 - 64, float32)")
    with pytest.raises(ValueError, match="49,152 bytes, not 49,156"):
        watch("cuda.shared.array(12_288 - 63, float32)")


@pytest.mark.usefixtures("gpu")
def test_the_first_run_on_a_card_checks_shared_memory_between_barriers():
    problem = pl.parse("--matmul 131x37:37x67")
    source = source_of(pl.ladder(problem, "cuda")["wide_loads"])
    narrow = source.replace("cuda.shared.array((16, 128),", "cuda.shared.array((16, 112),")
    edits = [kernel_from(own, problem, "cuda") for own in (narrow, source + "#")]
    failed, right = pl.bench(problem, edits, times=1)
    assert (failed.status, right.status, right.note) == ("failed", "checked", "")
    assert "(b[y, 16 * n + x] = " in failed.note
    assert "out of bounds for axis 1, whose size is 112" in failed.note


@pytest.mark.usefixtures("gpu")
def test_a_fault_on_a_card_spares_this_process():
    @pl.launch(grid=1, block=1)
    @cuda.jit
    def wild(src, dst):
        dst.flat[1 << 40] = 0  # numba checks no index of flat

    failed, tuned = pl.bench(COPY, [wild, "cuda"], times=1)
    assert (failed.status, tuned.status) == ("failed", "checked")
    assert tuned.timing
