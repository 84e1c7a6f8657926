"""`pl.attention` gives what torch's `scaled_dot_product_attention` gives."""

import inspect

import numpy as np
import pytest

import primlab as pl
from primlab.measure.baselines.libraries import Torch
from primlab.runtime.arrays.call import ArrayCall
from primlab.runtime.primitive import Primitive
from tests.engines.cuda.conftest import cuda, gpu  # noqa: F401
from tests.engines.cuda.test_foreign import Interface

X = np.ones((2, 3, 4), np.float32)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with Torch().threads(1):  # more would only wait for each other on such small tensors
        yield torch


def drawn(torch, seed):
    """The arguments of `pl.attention`, as tensors that lie in the ways of real models."""
    random, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def tensor(*shape):
        order = pick(range(len(shape)), random.permutation(len(shape)))
        gap = pick(0, 0, 3)
        whole = torch.randn([shape[d] + gap for d in order], generator=generator).to(dtype)
        return whole.permute(*np.argsort(order).tolist())[tuple(map(slice, shape))]

    dtype = pick(torch.float32, torch.float32, torch.bfloat16, torch.float16)
    rank, shared, group = pick(2, 3, 4, 4, 4, 5), pick(1, 2), pick(1, 1, 3, 4)
    queries, keys = pick(0, 1, 1, 7, 33, 70), pick(0, 1, 5, 33, 70, 300)
    size, batch = pick(1, 8, 24, 64, 256), [pick(1, 2, 3) for _ in range(rank - 3)]
    q, k, v = (
        tensor(*[pick(1, n, n) for n in batch], *[heads] * (rank > 2), length, width)
        for heads, length, width in (
            (shared * group, queries, size),
            (shared, keys, size),
            (shared, keys, pick(size, size, 5)),
        )
    )
    mask, kind = None, pick("", "", "boolean", "added", "-inf", "lowest")
    if kind:
        outer = np.broadcast_shapes(q.shape[:-3], k.shape[:-3])
        dims = [pick(1, n) for n in (*outer, *q.shape[-3:-1])]
        mask = tensor(*dims[pick(0, len(dims) - 1) :], keys)
        hidden = (mask < 0) | (mask[..., :1] < -0.5)  # whole rows too
        fills = {"-inf": -torch.inf, "lowest": torch.finfo(dtype).min}
        if kind in fills and (kind, dtype) != ("lowest", torch.float16):
            mask = mask.masked_fill(hidden, fills[kind])
        mask = ~hidden if kind == "boolean" else mask
    return q, k, v, mask, pick(False, False, True, "bottom_right"), pick(None, None, 0.05, -0.1)


def in_torch(torch, q, k, v, mask, causal, scale):
    queries, keys = q.shape[-2], k.shape[-2]
    added = torch.zeros(queries, keys, dtype=torch.float64)
    if mask is not None:
        added = added + (mask.double().log() if mask.dtype == torch.bool else mask)
    if causal:
        seen = torch.ones(queries, keys, dtype=bool).tril(0 if causal is True else keys - queries)
        added = added.masked_fill(~seen, -torch.inf)
    batch = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    q, k, v = (x.double().expand(*batch, *x.shape[-3:]) for x in (q, k, v))
    function = torch.nn.functional.scaled_dot_product_attention
    return function(q, k, v, added, scale=scale, enable_gqa=q.ndim > 2)


def assert_agreement(torch, seeds, move=lambda x: x, **options):
    for seed in seeds:
        arguments = drawn(torch, seed)
        got = pl.attention(*(move(x) if torch.is_tensor(x) else x for x in arguments), **options)
        expected, dtype = in_torch(torch, *arguments), arguments[0].dtype
        assert (got.dtype, got.shape) == (dtype, expected.shape), seed
        tolerance = max(2e-5, 3 * torch.finfo(dtype).eps)
        assert torch.allclose(got.cpu().double(), expected, tolerance, tolerance), seed


def test_the_reference_agrees_with_torch(torch):
    assert_agreement(torch, range(60), impl="ref")


@pytest.mark.slow
def test_the_cpu_engine_agrees_with_torch(torch):
    assert_agreement(torch, range(12))


@pytest.mark.slow
@pytest.mark.usefixtures("cuda")
def test_the_cuda_engine_agrees_with_torch(torch):
    assert_agreement(torch, range(6), engine="cuda")


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("first", range(6, 24, 3))
def test_tensors_on_a_card_agree_with_torch(torch, first):
    assert_agreement(torch, range(first, first + 3), lambda x: x.cuda())


@pytest.mark.slow  # torch's module takes seconds to import
@pytest.mark.parametrize(
    ("name", "causal"), [("upper_left", True), ("lower_right", "bottom_right")]
)
def test_a_causal_bias_of_torch_is_a_causal_mask(torch, name, causal):
    bias_of = getattr(pytest.importorskip("torch.nn.attention.bias"), f"causal_{name}")
    q, k = torch.randn(2, 9, 4, generator=torch.Generator().manual_seed(0)).split([3, 6], 1)
    got = pl.attention(q, k, k, bias_of(3, 6), scale=torch.tensor(0.25), impl="ref")
    assert torch.allclose(got.double(), in_torch(torch, q, k, k, None, causal, 0.25), atol=1e-6)
    with pytest.raises(pl.InvalidArguments, match="scores are 3x6"):
        pl.attention(q, k, k, bias_of(3, 5))
    with pytest.raises(pl.InvalidArguments, match="causal already"):
        pl.attention(q, k, k, bias_of(3, 6), causal=True)
    with pytest.raises(pl.InvalidArguments, match="has no elements"):
        pl.binary(torch.ones(3, 6), bias_of(3, 6), "add")


def test_the_views_that_a_model_passes_are_not_copied(monkeypatch):
    jobs, bound = [], Primitive._bound
    monkeypatch.setattr(Primitive, "_bound", lambda *a: jobs.append(bound(*a)) or jobs[-1])
    projected = np.random.default_rng(0).random((2, 5, 3, 4, 8), np.float32)
    q, k, v = (projected[:, :, place].swapaxes(1, 2) for place in range(3))
    mask = np.broadcast_to(np.arange(5) < 3, (2, 1, 5, 5))
    result = pl.attention(q[:1], k, v, mask, impl="ref")
    addresses = [jobs[0].memories[name].address for name in ("query", "key", "value", "mask")]
    assert addresses == [x.ctypes.data for x in (q, k, v, mask)]
    expected = pl.attention(q[[0, 0]], k[:, :, :3].copy(), v[:, :, :3].copy(), impl="ref")
    np.testing.assert_allclose(result, expected, 1e-6)


def test_lists_memories_and_doubles_are_taken():
    q, k, v = [[0, 0]], [[1, 2], [3, 4]], [[1], [4]]
    assert pl.attention(q, k, v, impl="ref").tolist() == [[2.5]]
    assert pl.attention(*map(np.int8, (q, k, v)), [False, True], impl="ref").tolist() == [[4]]
    assert pl.attention(*map(np.float64, (q, k, v))).dtype == np.float64
    keys = pl.Memory.from_numpy(k, pl.MemoryDesc((2, 2), "f32", "Ab4a"))
    result = pl.attention(np.float32(q), keys, np.float32(v), np.log([2, 1]), impl="ref")
    assert (result.dtype, result.item()) == (np.float32, pytest.approx(2))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X, X.mT, X), "both must end with the head size"),
        ((X[0, 0], X, X), "a length and a head size"),
        ((X, X, X, np.ones((3, 3), np.int64)), "mask != 0"),
        ((X, X, X, np.ones((2, 2, 3, 3))), "mask has 4 dims"),
        ((X, X, X, True), "did you mean causal="),
        ((X, X, X, None, "yes"), "causal is True"),
        ((X, X, X, None, False, float("nan")), "scale"),
    ],
)
def test_bad_arguments_are_refused(arguments, words):
    with pytest.raises(pl.InvalidArguments, match=words):
        pl.attention(*arguments)


@pytest.mark.usefixtures("cuda")
def test_views_on_a_card_are_transposed_and_expanded_in_place(monkeypatch):
    monkeypatch.setattr(ArrayCall, "array", lambda call, *_, **types: call.operands)
    operands = inspect.unwrap(pl.attention)
    base = np.random.default_rng(0).random((2, 5, 3, 8), np.float32)
    views = [lambda x: x[:1].swapaxes(1, 2), *[lambda x: x.swapaxes(1, 2)[:, 1:2]] * 2]
    arrays = [Interface(base, view) for view in views]
    on_card, on_host = operands(*arrays), operands(*(view(base) for view in views))
    assert [x.address for x in on_card.values()] == [x.address for x in arrays]
    assert on_host["query"].shape == (2, 3, 5, 8)
    for name, expected in on_host.items():
        np.testing.assert_array_equal(on_card[name].to_numpy(), expected)
