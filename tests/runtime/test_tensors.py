"""torch tensors go into every array function, and come out as tensors on their device."""

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cuda import driver
from primlab.runtime.primitive import Job

torch = pytest.importorskip("torch")
F = torch.nn.functional
IMAGE = 2, 4, 6, 8
TYPES = "bfloat16", "float16", "float8_e4m3fn", "int8", "int64", "bool"
QUICK = "binary", "reorder", "softmax", "reduce"  # to compile

# Each is ours and torch's. They take an image, and what makes any further tensor.
CALLS = {
    "binary": (lambda x, a: pl.binary(x, a(8), "mul"), lambda x, a: x * a(8)),
    "eltwise": (
        lambda x, a: pl.eltwise(x, "abs", post_ops="add", inputs={"post_ops.0": a(6, 1)}),
        lambda x, a: x.abs() + a(6, 1),
    ),
    "matmul": (lambda x, a: pl.matmul(x, a(8, 3), a(3)), lambda x, a: x @ a(8, 3) + a(3)),
    "reorder": (lambda x, a: torch.from_dlpack(pl.reorder(x, "acdb")), lambda x, a: x),
    "softmax": (lambda x, a: pl.softmax(x), lambda x, a: x.softmax(-1)),
    "reduce": (lambda x, a: pl.reduce(x, "max", (1, 2)), lambda x, a: x.amax((1, 2))),
    "layer_norm": (
        lambda x, a: pl.layer_norm(x, a(8), a(8)),
        lambda x, a: F.layer_norm(x, (8,), a(8), a(8)),
    ),
    "conv": (
        lambda x, a: pl.conv(x, a(3, 4, 3, 3), a(3)),
        lambda x, a: F.conv2d(x, a(3, 4, 3, 3), a(3)),
    ),
    "pool": (lambda x, a: pl.pool(x), lambda x, a: F.max_pool2d(x, 2)),
    "attention": (
        lambda x, a: pl.attention(x, a(*IMAGE), a(*IMAGE), a(6, 6)),
        lambda x, a: F.scaled_dot_product_attention(x, a(*IMAGE), a(*IMAGE), a(6, 6)),
    ),
}


def inferred(x):
    with torch.inference_mode():
        return x.clone()


# Each is done to every tensor of a call.
FORMS = {
    "plain": lambda x: x,
    "parameter": torch.nn.Parameter,
    "in a graph": lambda x: x.requires_grad_() * 1,
    "inference": inferred,
    "channels last": lambda x: x.to(memory_format=torch.channels_last) if x.ndim == 4 else x,
    "sliced": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    "expanded": lambda x: x[:1].expand(x.shape),
    **{name: lambda x, name=name: x.to(getattr(torch, name)) for name in TYPES},
}
USUAL = "plain", "parameter", "in a graph", "inference"  # which one kernel serves
SHARED = *USUAL, "channels last", "bfloat16", "float16", "float8_e4m3fn"
READS_GAPS = "binary", "matmul", "reorder", "attention"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and (driver.why_unavailable() or not torch.cuda.is_available()):
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def bound(monkeypatch):
    """The addresses that kernels were given."""
    pl.primitive_cache.clear()
    addresses, call = set(), Job.__call__

    def noted(job):
        addresses.update(memory.address for memory in job.memories.values())
        call(job)

    monkeypatch.setattr(Job, "__call__", noted)
    return addresses


def maker(seed, change):
    generator, made = torch.Generator().manual_seed(seed), []

    def make(*shape):
        made.append(change(torch.randint(0, 3, shape, generator=generator).float()))
        return made[-1]

    return make, made


def case(name, *form):
    is_quick = name in QUICK and {*form} <= {*USUAL}
    return pytest.param(name, *form, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "form"), [case(name, form) for name in CALLS for form in FORMS])
def test_any_tensor_gives_what_torch_gives(device, form, name, bound):
    ours, theirs = CALLS[name]
    for seed in range(2):  # the second call is mostly a replay
        make, made = maker(seed, lambda x: FORMS[form](x.to(device)))
        x = make(*IMAGE)
        if (device, name, form) == ("cuda", "attention", "int64"):  # which is held as f64
            with pytest.raises(pl.Unimplemented, match="takes no f64"):
                pl.attention(x, x, x)
            return
        if name == "attention" and not x.is_floating_point():
            got, want = (
                pl.attention(x, x, x),
                F.scaled_dot_product_attention(*[x.cpu().double()] * 3),
            )
        else:
            got = ours(x, make)
            doubles = iter([own.detach().cpu().double() for own in made])
            want = theirs(next(doubles), lambda *shape, rest=doubles: next(rest))
        assert (type(got), got.device, got.requires_grad) == (torch.Tensor, x.device, False)
        is_widened = (name, form) == ("attention", "float8_e4m3fn")
        if x.is_floating_point():
            assert got.dtype == (torch.bfloat16 if is_widened else x.dtype)
        else:
            is_f64 = (name, form) == ("reorder", "int64")  # a Memory has no int64
            is_real = is_f64 or name in ("softmax", "layer_norm", "attention")
            assert got.is_floating_point() == is_real
        error = max(torch.finfo(got.dtype).eps, 1e-5) if got.is_floating_point() else 0
        torch.testing.assert_close(got.cpu().double(), want, rtol=error, atol=error)
        has_gaps = form in ("sliced", "expanded")
        if not seed and (form in SHARED or (has_gaps and name in READS_GAPS)):
            assert x.data_ptr() in bound or is_widened
        if not seed and form in USUAL:
            assert {own.data_ptr() for own in (*made, got)} <= bound
        if form == "channels last" and name in ("binary", "eltwise", "conv", "pool"):
            assert got.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", [case(name) for name in CALLS if name != "reorder"])
def test_a_tensor_may_come_with_numpy_arrays(device, name):
    ours, _ = CALLS[name]
    want = ours((make := maker(0, torch.Tensor.numpy)[0])(*IMAGE), make)
    make = maker(0, torch.Tensor.numpy)[0]
    got = ours(torch.tensor(make(*IMAGE), device=device), make)
    assert got.device.type == device
    np.testing.assert_allclose(got.cpu(), want, 1e-5, 1e-5)


def test_tensors_with_no_dims_and_numbers(device):
    two, x = torch.tensor(2.0, device=device), torch.arange(4.0, device=device)
    for _ in range(2):
        for got, want in [
            (pl.binary(two, 3, "mul"), two * 3),
            (pl.binary(1, two, "sub"), 1 - two),
            (pl.binary(x, two.cpu(), "mul"), x * 2),
            (pl.eltwise(two, "square"), two * 2),
            (pl.eltwise(-x, "relu", alpha=two), -2 * x),
            (pl.softmax(two), two / 2),
            (pl.reduce(two), two),
            (pl.reduce(x), x.sum()),
            (pl.binary(x, x, scales="src1:common:5", inputs={"scales.src1": two}), 3 * x),
        ]:
            torch.testing.assert_close(got, want)


def test_masks_and_scales_are_shared(device, bound):
    x = torch.arange(-32.0, 32, device=device).reshape(8, 8)
    mask, scales, weights = x > 0, x[5] / 2, x.to(torch.int8)
    assert torch.equal(pl.binary(x, -x, "select", mask), x.abs())
    got = pl.matmul(weights, weights, scales="wei:per_oc", inputs={"scales.wei": scales})
    assert torch.equal(got.cpu(), x.cpu() @ x.cpu() * scales.cpu())
    assert {mask.data_ptr(), scales.data_ptr(), weights.data_ptr()} <= bound


def test_out_is_written_in_place_and_autograd_is_told(device, bound):
    x = torch.arange(-8.0, 8, device=device).reshape(4, 4)
    out, sums, weight = x * 0, x[0] * 0, torch.ones(4, 4, device=device, requires_grad=True)
    for scale in 1, 2:
        loss = (weight * out).sum()
        assert pl.eltwise(x * scale, "abs", out=out) is out
        assert torch.equal(out, x.abs() * scale)
        assert torch.equal(pl.reduce(out, axes=0, out=sums), out.sum(0))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert {out.data_ptr(), sums.data_ptr()} <= bound
    for other in x.clone().T, x.bfloat16(), inferred(x), torch.cat([x, x], 1)[:, ::2]:
        assert torch.equal(pl.eltwise(x, "abs", out=other).float(), x.abs())
    for refused, why in (out.requires_grad_(), "no gradient"), (x[0].expand(4, 4), "expanded"):
        with pytest.raises(pl.InvalidArguments, match=f"out: .*{why}"):
            pl.eltwise(x, "abs", out=refused)


def test_tensors_on_two_devices_are_refused(device):
    x, elsewhere = torch.ones(2, 2, device=device), "meta" if device == "cpu" else "cpu"
    with pytest.raises(pl.InvalidArguments, match=f"bia is on {elsewhere}.*move them to one"):
        pl.matmul(x, x, torch.ones(2, device=elsewhere))
    with pytest.raises(pl.InvalidArguments, match=f"out is on {device}.*move them to one"):
        pl.eltwise(x.to(elsewhere), "abs", out=x)


def test_a_tensor_that_is_lazily_negated_is_not_taken_for_a_plain_one():
    pairs = torch.tensor([1 + 2j, 3 - 4j])
    for x in pairs.imag, pairs.conj().imag, pairs.imag:
        assert torch.equal(pl.binary(x, 1), x + 1)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_calls_keep_to_the_current_stream(device):
    x = torch.zeros(64, 64, device=device)
    for value in range(1, 4):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)
            x.fill_(value)
            assert (pl.binary(x, x) == 2 * value).all()


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = torch.ones(4, 16)
    x.untyped_storage().resize_(0)
    with pytest.raises(pl.InvalidArguments, match="not in memory"):
        pl.eltwise(x, "relu")
