import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlab as pl
from primlab.check.execution import check
from primlab.engines.cuda import compiler, driver, loading
from primlab.engines.cuda.card import HOPPER, Card
from primlab.engines.cuda.memory import DeviceMemory
from primlab.engines.cuda.plan import CudaPlan

X = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)
RELU = "--eltwise --alg=relu 4x6"
ADD = "--binary --attr-post-ops=sum 4x6:4x6"


def primitive(line):
    return pl.Primitive(pl.create(line, "cuda"))


def test_gpu_is_another_name_for_the_engine(cuda, monkeypatch, capsys):
    monkeypatch.setenv("PRIMLAB_VERBOSE", "profile_exec")
    job = pl.prepare(RELU, {"src": X}, "gpu")
    job()
    assert (job.pd.engine, job.pd.engine_kind) == ("cuda", "gpu")
    assert job.pd.impl.startswith("stream:sm_")
    assert ",exec,gpu,eltwise,stream:sm_" in capsys.readouterr().out
    assert np.array_equal(job.outputs()["dst"], X.clip(0))


def test_a_call_copies_nothing_once_arrays_are_bound(emulated):
    x = X.copy()
    job = pl.prepare(RELU, {"src": x}, "cuda")
    emulated.copies.clear()
    x[:] = 1
    job()
    assert (len(emulated.launches), emulated.copies) == (1, [])
    assert np.array_equal(job.outputs()["dst"], X.clip(0))
    job.memories["src"].fill(-X)
    job()
    assert np.array_equal(job.outputs()["dst"], (-X).clip(0))


def test_the_callers_memories_are_used_as_they_are(cuda):
    src, out = pl.Memory.from_numpy(X.copy()), np.ones_like(X)
    job = primitive(ADD).bind({"src0": src, "src1": X}, out=out)
    job()
    assert np.array_equal(out, 2 * X + 1)
    src.fill(-X)
    out[:] = 5
    job()
    assert (out == 5).all()


def test_in_place_changes_a_memory_but_spares_an_array(cuda):
    memory, array = pl.Memory.from_numpy(X.copy()), X.copy()
    for src in memory, array:
        result = pl.run("--eltwise --alg=relu --inplace=true 4x6", {"src": src}, "cuda")["dst"]
        assert np.array_equal(result, X.clip(0))
    assert np.array_equal(memory, X.clip(0))
    assert np.array_equal(array, X)
    primitive("--eltwise --alg=relu --inplace=true 4x6").bind({"src": array}, out=array)()
    assert np.array_equal(array, X.clip(0))


@pytest.mark.parametrize("is_on_card", [False, True])
def test_two_jobs_fill_the_halves_of_one_buffer(cuda, is_on_card):
    whole = pl.Memory.from_numpy(np.full((4, 13), 7, np.float32))
    if is_on_card:
        whole = pl.prepare("--eltwise 4x13", {"src": whole.to_numpy()}, "cuda").memories["src"]
    copy = primitive("--reorder --strides=:13x1 4x6")
    halves = [whole.viewed(whole.md.submemory((4, 6), (0, left))) for left in (0, 7)]
    for job in [copy.bind({"src": x}, out) for x, out in zip((X, -X), halves, strict=True)]:
        job()
    assert np.array_equal(whole, np.hstack([X, np.full((4, 1), 7), -X]))


def test_reorder_and_zero_pad_give_the_bytes_that_the_cpu_gives(cuda):
    blocked = pl.reorder(X, "aB4b", engine="cuda")
    assert blocked.engine == "cpu"
    assert np.array_equal(blocked.buffer, pl.reorder(X, "aB4b", impl="ref").buffer)
    clean = blocked.buffer.copy()
    blocked.write((range(4), range(6, 8)), np.ones(1))
    pl.run(pl.ZeroPad((4, 6), tag="aB4b"), {"dst": blocked}, "cuda")
    assert np.array_equal(blocked.buffer, clean)


@pytest.mark.parametrize(("dtype", "tag"), [("f32", "aBc16b"), ("s4", "abc"), ("u8", "cba")])
def test_a_box_is_read_and_written_without_the_bytes_between(dtype, tag, cuda, monkeypatch):
    md, window = pl.MemoryDesc((3, 30, 20001), dtype, tag), (range(3), range(9, 12), range(5, 9))
    expected = np.random.default_rng(0).integers(0, 7, md.dims)
    memory, sizes, copy = DeviceMemory(md), [], driver.copy
    memory.fill(expected)
    monkeypatch.setattr(driver, "copy", lambda *own: sizes.append(own[2]) or copy(*own))
    assert np.array_equal(memory.read(window), expected[:, 9:12, 5:9])
    assert sum(sizes) < md.size / 10
    expected[:, 9:12, 5:9] = 7
    memory.write(window, np.array(7))
    assert np.array_equal(memory.to_numpy(), expected)


def test_one_jobs_output_reaches_the_next_without_leaving_the_card(emulated):
    first = pl.prepare("--reorder --dtag=aB4b 4x6", {"src": X}, "cuda")
    emulated.copies.clear()
    second = pl.prepare("--eltwise --tag=aB4b 4x6", {"src": first.memories["dst"]}, "cuda")
    first()
    second()
    assert emulated.copies == []
    assert np.array_equal(second.outputs()["dst"], X.clip(0))
    assert np.array_equal(pl.eltwise(first.memories["dst"], "relu"), X.clip(0))
    with pytest.raises(pl.InvalidArguments, match='src is on the GPU: use engine="cuda"'):
        pl.run("--eltwise --tag=aB4b 4x6", {"src": first.memories["dst"]})


@pytest.mark.parametrize(
    "line", [ADD, "--reorder --ddt=s4 --dtag=aB4b 3x7", "--eltwise 0x3", "--zeropad 4x6"]
)
def test_a_check_reads_and_writes_memories_on_the_card(cuda, line):
    job = pl.prepare(line, engine="cuda")
    assert check(job).passed
    assert job.memories["dst"].engine == "cuda"
    assert job.memories["dst"]._repr_html_()


def test_the_bytes_of_a_memory_on_the_card_are_a_copy_that_says_so(cuda):
    memory = pl.prepare(RELU, {"src": X}, "cuda").memories["src"]
    assert memory.buffer.tobytes() == X.tobytes()
    with pytest.raises(ValueError, match="read-only"):
        memory.buffer[0] = 1


def test_runtime_dims_and_a_users_scratchpad(cuda):
    line = "--matmul --runtime_dims_masks=1:0 --attr-scratchpad=user 2x6:6x4"
    pd = pl.create(line, "cuda")
    inputs = {"src": X, "wei": X.T, "scratchpad": np.empty(1 << 20, np.uint8)}
    job = pl.Primitive(pd).bind(inputs)
    job()
    assert np.array_equal(job.outputs()["dst"], X @ X.T)


def test_sparse_is_declined_with_the_way_out(cuda):
    with pytest.raises(pl.Unimplemented, match="no sparse matrix: use the cpu engine"):
        pl.create("--matmul --encoding=csr+0.9:: 8x8:8x8", "cuda")


def test_a_job_runs_on_any_thread(cuda):
    job = pl.prepare(ADD, {"src0": X, "src1": X, "dst": 0 * X}, "cuda")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: job(), range(6)))
    assert np.array_equal(job.outputs()["dst"], 12 * X)


def test_memory_and_code_leave_the_card_with_their_last_user(emulated):
    job = pl.prepare(RELU, engine="cuda")
    assert (len(emulated.allocations), len(emulated.modules)) == (2, 1)
    del job
    assert (len(emulated.allocations), len(emulated.modules)) == (0, 1)
    pl.primitive_cache.clear()
    assert not emulated.modules


def test_a_blob_spares_the_compiler(cuda, monkeypatch):
    first = primitive(RELU)
    blob, fields = first.blob, first.pd.cache_blob_id.fields
    assert (fields["engine kind"], fields["threads"]) == ("gpu", "0")
    assert cuda.name in fields["device"]
    del first
    pl.primitive_cache.clear()
    gc.collect()
    monkeypatch.delattr(compiler, "cubin")
    monkeypatch.setattr(loading, "_held", {})
    assert check(pl.Primitive(pl.create(RELU, "cuda"), blob).bind()).passed


def test_a_made_up_card_needs_no_gpu_and_a_kept_cubin_needs_no_numba(missing):
    if reason := driver.why_no_compiler():
        missing(reason)
    card = Card("made up", HOPPER, 132, 227 << 10, 50 << 20)
    plan = CudaPlan(pl.parse(RELU).describe(), 1, card, "stream")
    plan.compile()
    assert plan.code[0].startswith(b"\x7fELF")
    script = f"""
import sys, primlab as pl
from primlab.engines.cuda.plan import Card, CudaPlan
plan = CudaPlan(pl.parse({RELU!r}).describe(), 1, {card}, "stream")
plan.compile()
assert "numba" not in sys.modules
sys.stdout.buffer.write(plan.code[0])
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == plan.code[0]


def test_too_much_is_refused_early_and_the_next_run_works(cuda):
    with pytest.raises(pl.InvalidArguments, match=r"needs 8 TB of GPU memory, but .* is free"):
        pl.run("--eltwise 1000000x1000000", engine="cuda")
    with pytest.raises(pl.InvalidArguments, match="ran out of memory while allocating 1 TB"):
        driver.Allocation(10**12)
    assert check(pl.prepare(RELU, engine="cuda")).passed


def test_a_failed_launch_names_the_kernel(cuda):
    pd = pl.create(RELU, "cuda")
    (call,) = pd._plan.calls
    pd._plan.calls = (call._replace(shared_bytes=1 << 20),)
    with pytest.raises(pl.PrimlabError, match=f"preparing the kernel {call.kernel.name} .CUDA_ERR"):
        pl.Primitive(pd).bind()()
    assert check(pl.prepare(RELU, engine="cuda")).passed
