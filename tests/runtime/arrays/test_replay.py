"""A call that is made again gives what a first call gives, whatever changes in between."""

import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from operator import imul

import numpy as np
import pytest

import primlab as pl
from primlab import host
from primlab.runtime.arrays import call as array_call
from primlab.runtime.arrays import functions
from tests.engines.cuda.conftest import cuda, emulated  # noqa: F401
from tests.engines.cuda.test_foreign import Interface

# Each takes what makes an array from a shape and a type.
CALLS = {
    "binary": lambda a: pl.binary(a(5, 9), a(9), "mul"),
    "number": lambda a: pl.binary(a(5, 9), 0.3, "mul"),
    "select": lambda a: pl.binary(a(5, 9), a(5, 9), "select", a(5, 9, dtype=bool)),
    "expanded condition": lambda a: pl.binary(
        a(5, 9), a(5, 9), "select", expanded(a(9, dtype=bool), 5, 9)
    ),
    "float condition": lambda a: pl.binary(a(5, 9), a(5, 9), "select", imul(a(5, 9), 0.01)),
    "sliced": lambda a: pl.binary(a(5, 18)[:, ::2], a(5, 9), "mul"),
    "eltwise": lambda a: pl.eltwise(a(5, 9), "elu", alpha=0.5),
    "copied": lambda a: pl.eltwise(a(5, 18)[:, 2:11], "elu"),
    "transposed": lambda a: pl.softmax(a(9, 5).T),
    "expanded": lambda a: pl.softmax(expanded(a(9), 5, 9)),
    "expanded and converted": lambda a: pl.binary(
        expanded(a(9), 5, 9), a(5, 9), sdt="f16:f32", ddt="f32"
    ),
    "unaligned": lambda a: pl.binary(a(6, 9)[1:], a(9), "mul", out=a(6, 9)[1:]),
    "in place": lambda a: pl.eltwise(a(5, 9), "elu", inplace=True),
    "copied out": lambda a: pl.eltwise(a(5, 9), "elu", out=a(5, 18, dtype="float16")[:, ::2]),
    "int32": lambda a: pl.binary(a(5, 9, dtype="int32"), a(9, dtype="int32"), "mul"),
    "int64": lambda a: pl.binary(a(5, 9, dtype="int64"), a(9, dtype="int64"), "mul"),
    "int64 sum": lambda a: pl.reduce(a(5, 9, dtype="int64")),
    "widened": lambda a: pl.binary(a(5, 9, dtype="uint8"), 100, "mul"),
    "narrowed": lambda a: pl.binary(a(5, 9, dtype="uint8"), a(5, 9, dtype="uint8")),
    "narrower out": lambda a: pl.binary(a(5, 9, dtype="int32"), 1, out=a(5, 9, dtype="int8")),
    "with NumPy": lambda a: pl.binary(a(5, 9), np.arange(9, dtype="f4"), "mul"),
    "out": lambda a: pl.eltwise(a(5, 9), "elu", out=a(5, 9)),
    "matmul": lambda a: pl.matmul(a(5, 9), a(7, 9).T, a(7), post_ops="relu"),
    "operands": lambda a: pl.matmul(
        a(5, 9), a(9, 7), post_ops="sum+mul", inputs={"dst": a(5, 7), "post_ops.1": a(7)}
    ),
    "int8": lambda a: pl.matmul(
        a(5, 9, dtype="uint8"),
        a(9, 7, dtype="int8"),
        a(7, dtype="int32"),
        scales="wei:per_oc",
        inputs={"scales.wei": a(7)},
    ),
    "reorder": lambda a: pl.reorder(a(5, 9), "aB4b"),
    "softmax": lambda a: pl.softmax(a(5, 9)),
    "reduce": lambda a: pl.reduce(a(5, 9), "sum", 1),
    "reduce all": lambda a: pl.reduce(a(5, 9), "sum"),
    "layer_norm": lambda a: pl.layer_norm(a(5, 9), a(9), a(9)),
    "two dims": lambda a: pl.layer_norm(a(2, 5, 9), a(5, 9), a(5, 9, dtype="float16")),
    "conv": lambda a: pl.conv(a(1, 3, 5, 5), a(4, 3, 3, 3), a(4), padding=1),
    "depthwise": lambda a: pl.conv(a(4, 5, 5), a(4, 1, 3, 3), groups=4),
    "pool": lambda a: pl.pool(a(1, 3, 6, 6), "max", (2, 2)),
    "attention": lambda a: pl.attention(a(2, 5, 8), a(1, 9, 8), a(1, 9, 8), a(9, dtype=bool)),
    "f64 mask": lambda a: pl.attention(a(2, 5, 8), a(2, 9, 8), a(2, 9, 8), a(9, dtype="float64")),
}
X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)


def expanded(x, *shape):
    return x.expand(shape) if hasattr(x, "expand") else np.broadcast_to(x, shape)


def cases(*names):
    quick = "binary", "number", "sliced", "eltwise", "copied", "out", "in place", "int32", "int64"
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in names]


def maker(seed, wrap=lambda array: array):
    """Its arrays are all aligned alike, and stay alive so that later ones lie elsewhere."""
    rng = np.random.default_rng(seed)

    def make(*shape, dtype="float32"):
        values = rng.integers(0, 2 if dtype is bool else 9, shape).astype(dtype)
        array = pl.Memory(pl.MemoryDesc((values.nbytes,), "u8")).buffer.view(dtype).reshape(shape)
        array[...] = values
        make.made.append(wrap(array))
        return make.made[-1]

    make.made = []
    return make


@pytest.fixture
def planned(monkeypatch):
    """Has an entry for each call that is planned and not replayed."""
    pl.primitive_cache.clear()
    calls, create, prepare = [], array_call.create, functions.prepare
    monkeypatch.setattr(array_call, "create", lambda *given: calls.append(0) or create(*given))
    monkeypatch.setattr(functions, "prepare", lambda *given: calls.append(0) or prepare(*given))
    return calls


def assert_replayed(call, planned, wrap, plain=np.asarray):
    first, second = maker(1, wrap), maker(2, wrap)
    earlier = call(first)
    kept = plain(earlier).copy()
    replayed = call(second)
    assert len(planned) == 1
    pl.primitive_cache.clear()
    fresh = call(maker(2, wrap))
    assert type(replayed) is type(fresh)
    np.testing.assert_array_equal(plain(replayed), plain(fresh), strict=True)
    np.testing.assert_array_equal(plain(earlier), kept)
    assert not np.array_equal(kept, plain(fresh))


@pytest.mark.parametrize("kind", ["numpy", "torch"])
@pytest.mark.parametrize("name", cases(*CALLS))
def test_a_replay_gives_what_a_first_call_gives(name, kind, planned, monkeypatch):
    def garbage(*layout, empty=np.empty, **more):
        array = empty(*layout, **more)
        if array.dtype == np.uint8:
            array.fill(255)
        return array

    monkeypatch.setattr(np, "empty", garbage)
    wrap = pytest.importorskip("torch").from_numpy if kind == "torch" else np.asarray
    assert_replayed(CALLS[name], planned, wrap)


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    "call",
    [
        lambda a: pl.reorder(a(5, 9), "aB4b"),
        lambda a: pl.binary(a(5, 9), 0.3, "mul", out=a(5, 9)),
        pytest.param(
            lambda a: pl.reduce(a(2, 40000), axes=1, keepdims=True, out=a(2, 1)),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_memories_on_a_card_are_replayed(call, planned):
    def on_card(array):
        memory = pl.reorder(Interface(array))
        planned[:] = planned[:-1]
        return memory

    assert_replayed(call, planned, on_card)


def test_zero_pad_is_replayed_but_not_on_bytes_that_are_read_only(planned):
    md = pl.MemoryDesc((1, 3), "u8", "aB4b")
    buffers = [pl.Memory(md).buffer for _ in range(3)]
    for buffer in buffers:
        buffer[:] = 7
    buffers[2].flags.writeable = False
    assert [pl.zero_pad(pl.Memory(md, buffer)) for buffer in buffers[:2]] == [None, None]
    assert len(planned) == 1
    with pytest.raises(pl.InvalidArguments, match="read-only"):
        pl.zero_pad(pl.Memory(md, buffers[2]))
    assert [buffer[3] for buffer in buffers] == [0, 0, 7]


def test_values_of_numbers_lists_and_options_count():
    for number in 2, 2.5, 0.0, -0.0, np.float32(3), np.float32(4), np.array(5, "f4"), [6], [7]:
        got, want = pl.binary(X, number, "mul"), X * np.float32(number)
        assert got.astype("f4").tobytes() == want.tobytes()
    alpha = np.array(0, np.float32)
    for alpha[()] in 0.5, 0.25:
        assert np.array_equal(pl.eltwise(X, "relu", alpha=alpha), np.maximum(X, alpha * X))
        assert pl.eltwise(alpha, "linear", alpha=alpha, beta=0) == alpha**2


@pytest.mark.parametrize("options", [{}, {"inplace": True}, {"ddt": "f16"}, {"stag": "ba"}])
def test_an_expanded_source_has_a_result_for_each_element(options):
    rows = np.broadcast_to(X[0], X.shape)
    for _ in range(2):
        got = pl.binary(rows, X, "mul", **options)
        assert np.array_equal(got, rows * X)
    assert got.flags.c_contiguous or options


def test_arrays_that_were_one_may_be_two():
    for first, second in (X, X), (X, -X), (X, X), (-X, X):
        assert np.array_equal(pl.binary(first, second, "mul"), first * second)


def test_out_may_come_to_overlap_or_be_read_only():
    whole = maker(0)(4096)
    for start in 2048, 2048, 16, 0, 0, 2048:
        src, out = whole[:2048], whole[start : start + 2048]
        want = src * 2
        assert pl.binary(src, 2, "mul", out=out) is out
        assert np.array_equal(out, want)
    out.flags.writeable = False
    with pytest.raises(pl.InvalidArguments, match="cannot be written"):
        pl.binary(src, 2, "mul", out=out)


def test_an_unaligned_array_is_not_taken_for_an_aligned_one():
    raw = maker(0)(64, dtype="uint8")
    for start in 0, 1, 0, 17:
        x = raw[start : start + 32].view(np.float32)
        x[:] = np.arange(8) - start
        assert np.array_equal(pl.eltwise(x, "abs"), abs(x))


@pytest.mark.parametrize(
    ("dtype", "values"),
    [("uint8", [1, 2, 200, 3, 127, 128]), ("int32", [1, 2, 2**24 + 1, 3, 2**31 - 1, -(2**31), 4])],
)
def test_integers_get_the_type_that_their_values_need(dtype, values, planned):
    for value in values:
        x = maker(0)(3, dtype=dtype)
        x[:] = value
        got = pl.binary(x, x)
        fits = np.iinfo(dtype).min <= 2 * value <= np.iinfo(dtype).max
        assert (got.tolist(), got.dtype == dtype) == ([2 * value] * 3, fits)
    assert len(planned) < len(values)


INTEGER_CALLS = {
    "add": lambda x, y: pl.binary(x, y),
    "div": lambda x, y: pl.binary(x, 3, "div"),
    "stated": lambda x, y: pl.binary(x, y, "sub", ddt="s8"),
    "product": lambda x, y: pl.reduce(x, "mul"),
    "out": lambda x, y: pl.binary(x, y, out=np.zeros(4, np.int16)),
    "in place": lambda x, y: pl.binary(x, y, "mul", inplace=True),
    "sum": lambda x, y: pl.binary(x, 1, post_ops="sum", inputs={"dst": y}),
    "operand": lambda x, y: pl.binary(x, 1, post_ops="add:s8", inputs={"post_ops.0": y}),
}


def assert_history_is_forgotten(call, dtype, wrap=np.asarray, plain=np.asarray):
    """Calls on integers of any size, each after the others and then as a first one."""

    def outcome(pair):
        try:
            result = plain(call(*map(wrap, pair)))
        except pl.InvalidArguments as refusal:
            return str(refusal)
        return result.dtype, result.tolist()

    rng, limits, pairs = np.random.default_rng(0), np.iinfo(dtype), []
    for bits in rng.choice([2, 6, 7, 8, 12, 15, 23, 24, 25, 30, 31, 52, 53], 40).tolist():
        pairs.append([maker(0)(4, dtype=dtype) for _ in range(2)])
        for x in pairs[-1]:
            x[:] = rng.integers(max(-(2**bits), limits.min), min(2**bits, limits.max), 4)
    pl.primitive_cache.clear()
    replayed = [*map(outcome, pairs)]
    assert replayed == [pl.primitive_cache.clear() or outcome(pair) for pair in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
@pytest.mark.parametrize("name", INTEGER_CALLS)
def test_earlier_values_change_no_result_type_or_refusal(name, dtype):
    assert_history_is_forgotten(INTEGER_CALLS[name], dtype)


@pytest.mark.slow
@pytest.mark.parametrize("alg", ["abs", "square"])
def test_a_memory_is_overwritten_with_its_own_result(alg):
    for value in -3, 30000, -30001, 4, -(2**12) - 1:
        memory = pl.Memory(pl.MemoryDesc((2,), "s32"))
        memory.fill([value, 1])
        want = [value**2 if alg == "square" else abs(value), 1]
        assert pl.eltwise(memory, alg, inplace=True).tolist() == memory.to_numpy().tolist() == want


@pytest.mark.slow
def test_one_large_value_among_many_is_seen():
    x = maker(0)(200, 100, dtype="int32").T
    for x[37, 150] in 1, 2**24 + 1, 2**31 - 1, -(2**24) - 3, 1:
        assert np.array_equal(pl.binary(x, 2), x.astype(np.int64) + 2)


def test_settings_are_followed(planned, monkeypatch, capsys):
    def is_planned():
        planned.clear()
        assert np.array_equal(pl.eltwise(X, "abs"), abs(X))
        return bool(planned)

    assert [is_planned(), is_planned()] == [True, False]
    monkeypatch.setattr(host, "default_threads", lambda: host.max_threads() + 1)
    assert [is_planned(), is_planned()] == [True, False]
    monkeypatch.setenv("PRIMLAB_ISA", "" if os.environ.get("PRIMLAB_ISA") else "portable")
    assert [is_planned(), is_planned()] == [True, False]
    monkeypatch.setenv("PRIMLAB_VERBOSE", "1")
    assert [is_planned(), is_planned()] == [True, True]
    assert capsys.readouterr().out.count(",exec,") == 2


def test_the_primitive_cache_counts_orders_and_bounds_replays(planned, monkeypatch):
    cache = pl.primitive_cache
    monkeypatch.setattr(cache, "capacity", 2)
    for rows in 1, 2, 1, 3, 1, 2:
        pl.eltwise(X[:rows], "abs")
    assert (len(planned), cache.hits, cache.misses) == (4, 2, 4)
    for number in range(5):
        pl.binary(X, number, "mul")
    assert len(cache._replays) == 2
    cache.capacity = 0
    pl.eltwise(X, "abs")
    assert not cache._replays


@pytest.mark.parametrize(
    "name",
    cases(
        "int8",
        "operands",
        "out",
        "copied",
        "conv",
        "attention",
        "in place",
        "int64",
        "narrower out",
    ),
)
def test_no_array_is_kept_alive(name):
    pl.primitive_cache.clear()
    for _ in range(2):
        make = maker(0)
        owners = [
            weakref.ref(array if array.base is None else array.base)
            for array in (CALLS[name](make), *make.made)
        ]
        make.made.clear()
        if any(owner() is not None for owner in owners):
            gc.collect()
        assert all(owner() is None for owner in owners)


def test_threads_and_a_forked_child_get_their_own_results():
    def is_right(seed):
        a, b = maker(seed)(64, 96), maker(seed + 1)(96, 80)
        return all(np.array_equal(pl.matmul(a, b), a @ b) for _ in range(20))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(8)))
    if hasattr(os, "fork"):
        if not (child := os.fork()):
            try:
                os._exit(not is_right(9))
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
