"""Made-up arrays speak the two protocols on any card. torch and CuPy need a real one."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cuda import driver, foreign
from primlab.memory import dlpack
from tests.runtime.arrays.test_promotion import assert_exact_or_refused

X = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)
VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "unaligned": lambda x: x[1:, 1:],
    "every other": lambda x: x[:, ::2],
    "one column": lambda x: x[:, 3:4],
    "element": lambda x: x[3, 2, ...],
    "empty": lambda x: x[:0],
}
views = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


class Interface:
    """A view of an array that has been copied to the card."""

    def __init__(self, array, view=lambda x: x, stream=None):
        self.base, self.view, self.stream = array.copy(), view, stream
        self.allocation = driver.Allocation(array.nbytes)
        driver.copy(self.allocation.address, self.base.ctypes.data, array.nbytes)
        self.address = self.allocation.address + view(self.base).ctypes.data - self.base.ctypes.data

    def whole(self):
        driver.copy(self.base.ctypes.data, self.allocation.address, self.base.nbytes)
        return self.base

    @property
    def __cuda_array_interface__(self):
        told = self.view(self.base).__array_interface__
        return told | {"data": (self.address, False), "stream": self.stream}


class Packed(Interface):
    number = 0

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, stream):
        capsule = self.view(self.base).__dlpack__()
        dlpack.tensor_in(capsule).data = self.address
        return capsule


@pytest.mark.parametrize("view", ["transposed", "every other"])
def test_softmax_of_a_view_gives_what_the_reference_gives(cuda, view):
    expected = pl.softmax(VIEWS[view](X), 0, impl="ref")
    np.testing.assert_allclose(pl.softmax(Interface(X, VIEWS[view]), 0), expected, 1e-5)


def test_reduce_and_layer_norm_reshape_arrays_on_the_card(cuda):
    x, out = Interface(X, VIEWS["transposed"]), Interface(X[0])
    pl.reduce(x, axes=1, out=out)
    assert np.array_equal(out.whole(), X.sum(0))
    expected = pl.layer_norm(X.T, X.T, X.T, impl="ref")
    np.testing.assert_allclose(pl.layer_norm(x, x, X.T), expected, 1e-5, 1e-5)


@views
@pytest.mark.parametrize("kind", [Interface, Packed])
def test_any_view_gives_what_numpy_gives(cuda, kind, view):
    array = kind(X, view)
    assert np.array_equal(pl.binary(array, 2, "mul"), np.atleast_1d(2 * view(X)))


@pytest.mark.parametrize(
    ("array", "view"),
    [
        (X, lambda x: x[::-1, ::-1]),
        (X, lambda x: np.broadcast_to(x[0], x.shape)),
        (X.astype(np.int64), lambda x: x),
        (X.astype(np.float16), lambda x: x),
        (X > 0, lambda x: x),
        (X.T.copy(), lambda x: x.T),
    ],
)
def test_other_types_and_layouts_are_converted(cuda, array, view):
    result = pl.run("--eltwise 4x6", {"src": Interface(array, view)}, "cuda")["dst"]
    assert np.array_equal(result, view(array).clip(0))


def test_fitting_arrays_are_shared_and_their_streams_are_kept_to(emulated):
    src, out = Interface(X, stream=7), Interface(X, stream=9)
    emulated.copies.clear()
    job = pl.Primitive(pl.create("--eltwise 4x6", "cuda")).bind({"src": src}, out)
    job()
    assert (emulated.copies, len(emulated.allocations)) == ([], 2)
    assert [stream for _, stream in emulated.launches] == [7]
    assert emulated.waits[-2:] == [9, 7]
    assert np.array_equal(out.whole(), X.clip(0))


def test_an_unaligned_out_with_gaps_is_staged(cuda):
    out, expected = Interface(X, lambda x: x[1:, 1:4]), X.copy()
    pl.Primitive(pl.create("--reorder --strides=:6x1 3x3", "cuda")).bind({"src": X[:3, :3]}, out)()
    expected[1:, 1:4] = X[:3, :3]
    assert np.array_equal(out.whole(), expected)


def test_operands_are_reshaped_and_dst_is_spared_as_on_the_host(cuda):
    line = "--reorder --attr-scales=src:per_dim_1 --attr-post-ops=sum 4x6"
    inputs = {"src": X, "scales.src": np.float16([1, 2, 3, 4, 5, 6]), "dst": -X}
    on_card = {name: Interface(array) for name, array in inputs.items()}
    assert np.array_equal(pl.run(line, on_card, "cuda")["dst"], X * np.arange(6))
    assert np.array_equal(on_card["dst"].whole(), -X)
    chosen = pl.binary(Interface(X), Interface(X[0]), "select", Interface(X % 2 / 4))
    assert np.array_equal(chosen, np.where(X % 2, X, X[0]))


def test_a_bool_condition_and_an_expanded_source_are_not_copied(emulated):
    row = Interface(X, lambda x: np.broadcast_to(x[0], x.shape))
    mask, out = Interface(X % 2 > 0), Interface(X)
    pl.binary(row, Interface(-X), "select", mask, out=out)
    assert len(emulated.launches) == 1
    assert np.array_equal(out.whole(), np.where(X % 2, X[0], -X))


def test_an_expanded_array_is_converted_but_never_written(cuda):
    def expanded(row):
        return Interface(row, lambda x: np.lib.stride_tricks.as_strided(x, X.shape, (0, 4)))

    total = pl.binary(expanded(X[0]), Interface(X), sdt="f16:f32", ddt="f32")
    assert np.array_equal(total, X[0] + X)
    line, last = "--binary --strides=0x1:: 4x6:4x6", X[-1]
    assert np.array_equal(pl.run(line, {"src0": Interface(X), "src1": X}, "cuda")["dst"], last + X)
    with pytest.raises(pl.InvalidArguments, match="out: an expanded array cannot be written"):
        pl.eltwise(Interface(X), "relu", out=expanded(X[0]))


def test_refusals(cuda):
    relu, array = pl.Primitive(pl.create("--eltwise 4x6", "cuda")), Interface(X)
    elsewhere = Packed(X)
    elsewhere.number = 1
    masked = SimpleNamespace(__cuda_array_interface__={"mask": array})
    for inputs, out, message in [
        ({"src": Interface(X.T.copy())}, None, "src: the array is 6x4, but the tensor is 4x6"),
        ({"src": Interface(X + 1j)}, None, "src: an array must hold real numbers"),
        ({"src": elsewhere}, None, "src: the array is on GPU 1"),
        ({"src": masked}, None, "src: a masked array"),
        ({}, Interface(X.astype(np.float16)), "out: dst is .* pass a writable array"),
        ({}, Interface(X, lambda x: x[::-1]), "out: dst is .* pass a writable array"),
    ]:
        with pytest.raises(pl.InvalidArguments, match=message):
            relu.bind(inputs, out)
    with pytest.raises(pl.InvalidArguments, match='src is on the GPU: use engine="cuda"'):
        pl.eltwise(array, "relu", engine="cpu", impl="ref")
    square = Interface(X[:, :4])
    with pytest.raises(pl.InvalidArguments, match="dst shares memory with src"):
        pl.Primitive(pl.create("--reorder --stag=ba 4x4", "cuda")).bind(
            {"src": foreign.DeviceArray(square).viewed(pl.MemoryDesc((4, 4), "f32", "ba"))},
            square,
        )


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@views
def test_torch_and_cupy_get_their_own_kind_back(torch, cupy, view):
    tensor = pl.binary(view(torch.tensor(X, device="cuda", requires_grad=True)), 2, "mul")
    array = pl.binary(view(cupy.asarray(X)), 2, "mul")
    for result in tensor.cpu().numpy(), array.get():
        assert np.array_equal(result, 2 * view(X))


def test_views_that_dlpack_describes_badly(torch, cupy):
    assert np.array_equal(pl.eltwise(cupy.asarray(X)[::-1, ::-2], "abs").get(), abs(X[::-1, ::-2]))
    negated = (1j * torch.tensor(X, device="cuda")).conj().imag
    with pytest.raises(pl.InvalidArguments, match="resolve_neg"):
        pl.eltwise(negated, "relu")


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int8"])
def test_narrow_tensors_are_shared_both_ways(torch, name):
    x = torch.tensor(X / 3, device="cuda").to(getattr(torch, name))
    dtype = foreign.DeviceArray(x).md.dtype
    job = pl.prepare(pl.Eltwise((4, 6), dt=dtype), {"src": x}, "cuda")
    job()
    result = job.outputs()["dst"]
    assert (job.memories["src"].address, result.dtype) == (x.data_ptr(), x.dtype)
    assert result.data_ptr() == job.memories["dst"].address
    del job
    assert torch.equal(result.float(), x.float().relu())


def test_torch_matmul_blocked_layouts_and_out(torch):
    a = torch.tensor(X, device="cuda").bfloat16()
    assert torch.equal(pl.matmul(a, a.T, a[0, :4]), torch.addmm(a[0, :4], a, a.T))
    blocked = pl.reorder(a, "aB4b")
    assert (blocked.engine, blocked.md.tag) == ("cuda", "aB4b")
    assert torch.equal(pl.binary(blocked, a, "add"), 2 * a)
    assert torch.equal(pl.binary(a, a, "sub", ddt="s4"), torch.zeros_like(a, dtype=torch.int8))
    assert torch.equal(torch.as_tensor(pl.reorder(a, "ba", ddt="f32"), device="cuda"), a.float())
    out = torch.empty(4, 6, device="cuda")
    pl.Primitive(pl.create("--eltwise 4x6", "cuda")).bind({"src": a}, out)()
    assert torch.equal(out, a.float().relu())


def test_a_job_waits_for_a_busy_torch_stream(torch):
    x = torch.zeros(4, 6, device="cuda")
    job = pl.prepare("--eltwise 4x6", {"src": x}, "cuda")
    job()
    x.fill_(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(3)
        job()
        assert torch.cuda.current_stream().query()
    assert (job.outputs()["dst"] == 3).all()


def test_a_job_waits_for_a_busy_cupy_stream(torch, cupy):
    x, y = torch.zeros(4, 6, device="cuda"), cupy.zeros((4, 6), "f4")
    job = pl.prepare("--binary 4x6:4x6", {"src0": x, "src1": y}, "cuda")
    job()
    y.fill(1)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(10**8)
        y.fill(3)
        job()
    assert (job.outputs()["dst"] == 3).all()


def test_the_old_dst_may_be_another_view_of_out(cuda):
    square = np.arange(80 * 80, dtype=np.float32).reshape(80, 80)
    out = Interface(square)
    transposed = copy.copy(out)
    transposed.view = np.transpose
    pd = pl.create("--reorder --attr-post-ops=sum 80x80", "cuda")
    pl.Primitive(pd).bind({"dst": transposed}, out, seeded=True)
    np.testing.assert_array_equal(out.whole(), square.T)


def test_a_seed_on_the_card_keeps_its_32_bits(cuda):
    line, halves = "--reorder --ddt=s8 --attr-rounding-mode=dst:stochastic 64", np.full(64, 0.5)
    want = pl.run(line, {"src": halves, "rounding.seed": -5}, impl="ref")["dst"]
    for seed in np.array(2**32 - 5), np.array([-5], np.int32):
        got = pl.run(line, {"src": halves, "rounding.seed": Interface(seed)}, "cuda")["dst"]
        np.testing.assert_array_equal(got, want)


def test_a_deep_copy_gets_no_address_that_it_does_not_own(cuda):
    with pytest.raises(pl.Unimplemented, match="to_numpy"):
        copy.deepcopy(pl.reorder(Interface(X)))


def test_filling_an_input_spares_the_array_on_the_card(cuda):
    array = Interface(X)
    job = pl.prepare("--eltwise 4x6", {"src": array}, "cuda")
    job.memories["src"].fill(-X)
    job()
    assert np.array_equal(job.outputs()["dst"], (-X).clip(0))
    assert np.array_equal(array.whole(), X)


def test_integers_are_exact_on_the_card_and_out_receives_them(cuda):
    x = np.int32([123456789, -16777217])
    out = Interface(x * 0)
    np.testing.assert_array_equal(pl.binary(Interface(x), 1), x + 1, strict=True)
    assert pl.binary(x, 1, out=out) is out
    assert np.array_equal(out.whole(), x + 1)


def test_a_memory_on_the_card_speaks_dlpack(cuda):
    memory = pl.reorder(Interface(X), "ba", ddt="bf16")
    seen = foreign.DeviceArray(memory)
    assert (seen.md, seen.address) == (memory.md, memory.address)


@pytest.mark.slow
def test_any_integers_are_exact_on_the_card(cuda):
    assert_exact_or_refused(12, engine="cuda")
    src = np.full((2, 2048), 127, np.int8)
    got = pl.matmul(Interface(src), Interface(src.T.copy()), np.int32([1, 3]), post_ops="relu")
    assert got.tolist() == [[2048 * 127**2 + 1, 2048 * 127**2 + 3]] * 2
