"""A repeated call on a library's arrays takes its bytes from that library's pool.

torch and CuPy need a real card. A made-up library works on the emulator too.
"""

import numpy as np
import pytest

import primlab as pl
from primlab.engines.cuda import driver
from primlab.memory import libraries
from tests.runtime.arrays.test_replay import (  # noqa: F401
    CALLS,
    INTEGER_CALLS,
    assert_history_is_forgotten,
    assert_replayed,
    maker,
    planned,
)

REPLAYED = [name for name in CALLS if "int64" not in name]  # which goes through the host
EMULATED = ["copied", "unaligned", "float condition", "int32", "narrowed", "copied out"]
EMULATED += ["with NumPy", "expanded and converted"]


class Array:
    """NumPy does the arithmetic on its addresses, and never reads them."""

    def __init__(self, view):
        self.view = view

    @property
    def __cuda_array_interface__(self):
        return self.view.__array_interface__

    def __getitem__(self, index):
        return Array(self.view[index])

    def __imul__(self, factor):
        self.view *= factor  # the emulator's card is the host
        return self

    def reshape(self, shape):
        return Array(self.view.reshape(shape))

    def expand(self, shape):
        return Array(np.broadcast_to(self.view, shape))

    def get(self):
        return self.view.copy(order="K")


class Span:
    def __init__(self, owner, address, shape, strides, dtype):
        self.owner, self.__array_interface__ = owner, np.empty(0, dtype).__array_interface__
        self.__array_interface__ |= {"data": (address, False), "shape": shape, "strides": strides}


class MadeUp(libraries.Library):
    name, kinds = __name__, (Array,)

    def read(self, array):
        return (array.view.dtype, array.view.shape, array.view.strides), array.view.ctypes.data

    def stream(self):
        return 7

    def wrap(self, memory):
        told = memory.__cuda_array_interface__
        layout = told["shape"], told["strides"], told["typestr"]
        return Array(np.asarray(Span(memory, memory.address, *layout)))

    def allocate(self, size):
        allocation = driver.Allocation(size)
        np.asarray(Span(None, allocation.address, (size,), None, "u1")).fill(255)
        return allocation, allocation.address

    def allocator(self, like):
        size, layout = like.view.nbytes, (like.view.shape, like.view.strides, like.view.dtype)

        def new():
            owner, address = self.allocate(size)
            return Array(np.asarray(Span(owner, address, *layout))), address

        return new

    def array(self, values):
        array, _ = self.allocator(Array(values))()
        array.view[...] = values
        return array


@pytest.fixture
def made_up(emulated, monkeypatch):
    monkeypatch.setattr(libraries, "LIBRARIES", [library := MadeUp()])
    return library.array


@pytest.fixture(params=["torch", "cupy"])
def to_card(request, gpu):
    """It also leaves the pool full of NaNs, which a new result or scratchpad then starts as."""
    library = pytest.importorskip(request.param)

    def uploaded(array):
        return library.asarray(array, **{"device": "cuda"} if request.param == "torch" else {})

    def to_card(array):
        kept = uploaded(array)
        [uploaded(np.full(1 << power, 255, np.uint8)) for power in (9, 9, 9, 12, 16, 20)]
        return kept

    return to_card


def downloaded(x):
    return x.get() if hasattr(x, "get") else np.asarray(x.cpu() if hasattr(x, "cpu") else x)


def assert_as_on_the_cpu(name, to_card, planned):  # noqa: F811
    assert_replayed(CALLS[name], planned, to_card, downloaded)
    got, want = CALLS[name](maker(3, to_card)), CALLS[name](maker(3))
    np.testing.assert_allclose(downloaded(got), np.asarray(want), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("name", REPLAYED)
def test_a_replay_gives_what_the_cpu_gives(name, to_card, planned):  # noqa: F811
    assert_as_on_the_cpu(name, to_card, planned)


@pytest.mark.slow
@pytest.mark.parametrize("name", EMULATED)
def test_copies_and_checks_are_replayed_on_the_emulator(name, made_up, planned):  # noqa: F811
    assert_as_on_the_cpu(name, made_up, planned)


@pytest.mark.parametrize("name", ["add", "div", "in place", "sum"])
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_earlier_values_change_no_result_type_or_refusal(name, dtype, to_card):
    assert_history_is_forgotten(INTEGER_CALLS[name], dtype, to_card, downloaded)


def assert_no_dims_are_kept(to_card):
    two, out, row = (to_card(np.array(x, "f4")) for x in (2, 0, [1, 2]))
    for _ in range(2):
        for got, want in [
            (pl.binary(two, 3, "mul"), 6),
            (pl.binary(two, two), 4),
            (pl.binary(two, row), [3, 4]),
            (pl.binary(two, 1, out=out), 3),
            (pl.reduce(two), 2),
            (pl.reduce(two, keepdims=True), 2),
        ]:
            assert downloaded(got).tolist() == want


def test_an_array_with_no_dims_gives_one(to_card):
    assert_no_dims_are_kept(to_card)


@pytest.mark.slow
def test_an_array_with_no_dims_gives_one_on_the_emulator(made_up):
    assert_no_dims_are_kept(made_up)


@pytest.mark.parametrize(("m", "k", "n"), [(200, 256, 136), (3, 8192, 37), (130, 101, 77)])
def test_tensor_maps_and_scratch_follow_the_arrays(m, k, n, to_card, planned):  # noqa: F811
    make, results = maker(0), []
    for _ in range(3):
        a, b = make(m, k, dtype="float16"), make(k, n, dtype="float16")
        arrays = to_card(a), to_card(b)
        results.append(
            (pl.matmul(*arrays, dt="f16:f16:f32"), a.astype("f4") @ b.astype("f4"), arrays)
        )
    assert len(planned) == 1
    for got, want, _ in results:
        np.testing.assert_array_equal(downloaded(got), want)
