import itertools
import threading

import numpy as np
import pytest

import primlab as pl
from primlab import cancel, host
from primlab.engines.cpu import compiler, launching
from primlab.engines.cpu.attention import plan
from primlab.engines.cpu.target import current_target
from primlab.engines.knobs import Knobs
from primlab.errors import ImpossibleSchedule
from tests.engines.cpu.guarded import assert_right
from tests.engines.cpu.random_attention import attention_problems
from tests.engines.cpu.targets import ISAS


def line(batch, heads, shared, queries, keys, size, options=""):
    shapes = (heads, queries, size), (shared, size, keys), (shared, keys, size)
    return f"--sdpa {options} " + ":".join("x".join(map(str, (batch, *own))) for own in shapes)


@pytest.fixture
def cut_finely(monkeypatch):
    """Small problems are then shared, sliced and summed in spans, as large ones are."""
    monkeypatch.setattr(host, "max_threads", lambda: 5)
    monkeypatch.setattr(host, "default_threads", lambda: 5)
    monkeypatch.setattr(launching, "_SECONDS_WORTH_A_THREAD", 1e-8)
    monkeypatch.setattr(launching, "_SECONDS_A_SLICE", 5e-6)
    monkeypatch.setattr(plan, "_SPAN", 32)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed != 3)) for seed in range(9)]
)
def test_random_problems(seed, use_isa, request):
    use_isa(ISAS[seed % 3])
    if seed % 2 == 0:
        request.getfixturevalue("cut_finely")
    for problem in attention_problems(seed):
        assert_right(problem)


@pytest.mark.parametrize("vectors", ["across", "along"])
@pytest.mark.parametrize("mask", ["none", "causal_top_left", "causal_bottom_right"])
@pytest.mark.usefixtures("cut_finely")
def test_every_schedule_gives_the_same(vectors, mask):
    problem = line(1, 6, 2, 41, 33 if mask == "causal_bottom_right" else 99, 12, f"--mask={mask}")
    expected, merges = pl.run(problem, impl="ref")["dst"], set()
    for queries, keys, split_keys in itertools.product([1, 7, 64], [1, 13, 200], [False, True]):
        schedule = {"vectors": vectors, "queries": queries, "keys": keys, "split_keys": split_keys}
        pd = pl.create(problem, schedule=schedule)
        assert pd.schedule == schedule
        merges.add((split_keys, pd._plan.passes[0].merges))
        job = pl.Primitive(pd).bind(seeded=True)
        job()
        np.testing.assert_allclose(job.memories["dst"].to_numpy(), expected, 1e-5, 1e-5)
    assert (True, True) in merges
    assert (False, True) not in merges


def test_a_step_too_long_to_cancel_is_refused():
    with pytest.raises(ImpossibleSchedule, match="4096 at most"):
        pl.create(line(1, 1, 1, 8, 10**5, 8), schedule={"keys": 10**5})


@pytest.mark.parametrize(
    "problem",
    [
        line(0, 2, 2, 20, 9, 8),
        line(1, 2, 2, 0, 9, 8),
        line(1, 2, 2, 20, 0, 8),
        line(1, 2, 2, 1, 0, 8),
        line(1, 300, 1, 2, 9, 8),
        line(1, 1, 1, 20, 9, 300),
        "--sdpa 20x0:0x9:9x5",
        "--sdpa 2x3x4x20x8:2x1x2x8x9:1x3x4x9x5",
        pytest.param(
            line(1, 4, 2, 20, 9, 8, "--ktag=aBcd8b --dtag=abCd8c"), marks=pytest.mark.slow
        ),
    ],
)
def test_unusual_problems(problem):
    assert_right(pl.parse(problem))


def test_f64_is_left_to_the_reference():
    assert pl.create(line(1, 1, 1, 4, 4, 4, "--dt=f64")).impl == "ref"


@pytest.mark.parametrize("queries", [4, 20])
@pytest.mark.usefixtures("cut_finely")
def test_rows_that_see_little_or_nothing(queries):
    rng = np.random.default_rng(0)
    q, k, v = (rng.normal(size=(n, 8)).astype(np.float32) for n in (queries, 2500, 2500))
    mask = np.full((queries, 2500), -np.inf, np.float32)
    mask[1], mask[2, -1], mask[3, 0] = np.finfo(np.float32).min, 0, 0
    got = pl.attention(q, k, v, mask)
    np.testing.assert_array_equal(np.delete(got, [1, 2, 3], 0), 0)
    np.testing.assert_allclose(got[1:4], [v.mean(0), v[-1], v[0]], 1e-5, 1e-6)
    k[1700, 3] = np.nan
    assert np.isnan(pl.attention(q, k, v)).all()


@pytest.mark.parametrize("queries", [1, 16])
def test_a_million_keys_keep_their_accuracy(queries):
    """Constant terms are the worst for a running total."""
    q, k = np.ones((queries, 2), np.float32), np.zeros((10**6, 2), np.float32)
    k[1::2] = -0.3
    got = pl.attention(q, k, np.full((10**6, 2), 0.1, np.float32))
    np.testing.assert_allclose(got, 0.1, 1e-5)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("scale", [100.0, -100.0])
def test_a_large_scale_does_not_make_the_queries_overflow(queries, scale):
    random = np.random.default_rng(0)
    q, k, v = (random.normal(size=(1, 1, n, 16)).astype(np.float32) for n in (queries, 50, 50))
    got = pl.attention(q * 2.0**124, k * 2.0**-120 * 2.0**-11, v, scale=scale)
    np.testing.assert_allclose(got, pl.attention(q, k, v, scale=scale / 128, impl="ref"), atol=1e-4)


def test_new_lengths_compile_nothing():
    kept, before = pl.Primitive(pl.create(line(1, 2, 2, 40, 40, 8))), compiler.compiled_count()
    for sizes in (1, 8, 2, 1, 700, 64), (2, 3, 3, 90, 17, 20, "--mask=causal_top_left"):
        assert_right(pl.parse(line(*sizes)))
    assert compiler.compiled_count() == before
    del kept  # which held its routines until now


def test_scratch_does_not_grow_with_the_lengths():
    short, long = (pl.create(line(1, 2, 2, n, n, 128)).scratch_bytes for n in (2**14, 2**18))
    assert 0 < long <= 1.1 * short


def test_cancel_acts_inside_one_block_of_queries(monkeypatch):
    monkeypatch.setattr(launching, "_SECONDS_A_SLICE", 1e-5)
    job = pl.Primitive(pl.create(line(1, 1, 1, 16, 20_000, 8))).bind(seeded=True)
    job()
    dst, request = job.memories["dst"], threading.Event()
    expected, dst.buffer[:] = dst.to_numpy().copy(), 0
    request.set()
    with cancel.cancellable(request), pytest.raises(cancel.Cancelled):
        job()
    assert not dst.buffer.any()
    job()
    np.testing.assert_array_equal(dst.to_numpy(), expected)


def test_the_outline_names_what_is_special():
    outline = pl.create(line(1, 8, 2, 2048, 2048, 64, "--mask=causal_top_left"))._plan.outline()
    assert "4 heads share" in outline.summary
    assert "diagonal" in outline.summary
    assert outline.uses["key"].access == "packed"
    outline = pl.create(line(1, 8, 2, 1, 2048, 64))._plan.outline()
    assert "diagonal" not in outline.summary
    assert outline.uses["key"] == ("in place", None, 1)


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("mask", ["none", "causal_top_left", "causal_bottom_right"])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 12, 12, 512, 512, 64),
        (8, 12, 12, 197, 197, 64),
        (1, 8, 8, 2048, 2048, 128),
        (1, 1, 1, 3000, 3000, 80),
        (1, 28, 4, 700, 1900, 128),
        (100, 7, 7, 49, 49, 32),
        (1, 32, 8, 1, 4096, 128),
        (1, 1, 1, 1, 100_000, 128),
        (1, 5, 5, 100, 9000, 96),
    ],
)
def test_many_threads_get_equal_shares_and_pack_little(sizes, mask, threads, use_isa):
    use_isa("avx2")  # this counts scores, and wider tiles also spend time past the diagonal
    attend = pl.parse(line(*sizes, f"--mask={mask}")).describe().attend
    kernel = plan.AttentionKernel(attend, current_target(), threads, Knobs())
    group, height = kernel.shape.group, kernel.blocking.rows
    seen = np.repeat([attend.keys_seen(i) for i in range(attend.queries)], group)
    items = np.split(seen, range(height, len(seen), height)) * (attend.heads // group)
    scores, packed_rows, read_keys = [], 0, 0
    for start, end in itertools.pairwise(kernel.cuts):
        scores.append(0)
        for number in range(start.item, end.item + bool(end.key)):
            first = start.key if number == start.item else 0
            stop = end.key if number == end.item else attend.keys
            own = np.clip(items[number], first, stop) - first
            scores[-1] += own.sum()
            packed_rows, read_keys = packed_rows + len(own), read_keys + own.max()

    assert sum(scores) == attend.heads * attend.pairs
    is_large = sum(scores) >= 100_000
    assert kernel.threads == threads or not is_large
    assert max(scores) <= 1.15 * sum(scores) / kernel.threads or not is_large
    # Only a cut packs queries again. A key that is read serves many rows, or all that there are.
    assert packed_rows <= attend.heads * attend.queries + (threads - 1) * height
    assert read_keys <= attend.heads // group * attend.keys * max(1, len(seen) / 48)
